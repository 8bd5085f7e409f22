//! The two runtimes that all nodes of a process share. Neither is ever shut down.

use once_cell::sync::Lazy;
use tokio::runtime::{Builder, Runtime};

/// Runs handlers. Connections that they open in the application's pools belong to it, and would
/// break if it ended with a node.
pub(crate) static HANDLERS: Lazy<Runtime> = Lazy::new(|| {
    let mut builder = Builder::new_multi_thread();
    // Each plain handler takes a thread, and `concurrency` is what limits them.
    build_runtime(
        builder
            .thread_name("np-handler")
            .max_blocking_threads(1 << 16),
    )
});

/// Drives the library's own sockets and timers. It runs no user code, so none can block it.
pub(crate) static SERVICE: Lazy<Runtime> = Lazy::new(|| {
    build_runtime(
        Builder::new_multi_thread()
            .thread_name("np-service")
            .worker_threads(1),
    )
});

fn build_runtime(builder: &mut Builder) -> Runtime {
    builder
        .enable_all()
        .build()
        .expect("the process can start a thread")
}

/// Runs `future` on a thread of its own, with the sockets and timers of [`SERVICE`].
pub(crate) fn spawn_thread(
    name: String,
    future: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<std::thread::JoinHandle<()>> {
    let future = Box::pin(future);
    std::thread::Builder::new()
        .name(name)
        .spawn(|| SERVICE.block_on(future))
}

/// Waits for `future` from any thread.
pub(crate) fn block_on<T: Send>(future: impl Future<Output = T> + Send) -> T {
    // The caller may be inside a runtime, where blocking on another would panic.
    let result = std::thread::scope(|scope| scope.spawn(|| SERVICE.block_on(future)).join());
    result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
