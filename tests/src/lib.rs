//! Support code for the tests and benchmarks. Its functions panic on failure.

pub mod cluster;
mod database;
mod proxy;
mod services;
mod splitting_proxy;
mod wait;

pub use database::{Connection, Db, Dialect, TABLES};
pub use proxy::{Fault, Proxy};
pub use services::{PASSWORD, Server, ServerKind, USERNAME, get_service_address};
pub use splitting_proxy::{SplittingProxy, SplittingRule};
pub use wait::{WAIT_TIMEOUT, run_with_timeout, wait_until};
