//! Turns a panic in any of a node's tasks into a graceful stop that reports it.

use std::any::Any;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use once_cell::sync::OnceCell;
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub(crate) struct Supervisor {
    /// Cancelled when a stop is requested, or a task has panicked.
    pub stopping: CancellationToken,
    first_failure: OnceCell<String>,
}

impl Supervisor {
    /// Returns whether `task` finished without a panic.
    pub async fn run_task(&self, name: &str, task: impl Future<Output = ()>) -> bool {
        let Err(panic) = AssertUnwindSafe(task).catch_unwind().await else {
            return true;
        };
        self.record_failure(&format!("{name} {}", describe_panic(&*panic)));
        false
    }

    /// Stops the node, which then reports the first `cause`.
    pub fn record_failure(&self, cause: &str) {
        let message = format!("the node has stopped because {cause}");
        tracing::error!("{message}");
        self.first_failure.get_or_init(|| message);
        self.stopping.cancel();
    }

    pub fn get_failure(&self) -> Option<&String> {
        self.first_failure.get()
    }
}

pub(super) fn describe_panic(panic: &(dyn Any + Send)) -> String {
    let message = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    format!("panicked: {}", message.unwrap_or("with no message"))
}
