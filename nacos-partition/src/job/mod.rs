//! Job definitions: options, handlers, and their argument and return types.

pub(crate) mod argument;
mod context;
mod descriptor;
mod handler;
mod hook;
pub(crate) mod input;
pub(crate) mod output;
mod state;
#[cfg(all(test, feature = "sqlite"))]
mod tests;

pub use argument::Requirements;
pub(crate) use context::ContextScope;
pub use context::{JobContext, Round, RoundSummary};
pub(crate) use descriptor::list_registered_jobs;
pub use descriptor::{Completion, Descriptor, Partition};
pub use handler::{CallInput, Handler, PreparedCall};
pub use hook::Hook;
pub use input::Item;
pub use state::{State, States};
