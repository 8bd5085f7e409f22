//! Running an `async fn` under the job's timeout.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::{CallResult, ExecutionGrant, Executor};
use crate::db::DbConnection;
use crate::job::PreparedCall;
use crate::model::Outcome;
use crate::runtime::supervisor::describe_panic;

impl Executor {
    /// The error is the outcome of rows that cannot be decoded.
    pub(super) async fn call_async(
        &mut self,
        grant: &ExecutionGrant,
        connection: Option<&mut DbConnection>,
    ) -> Result<CallResult, Outcome> {
        let (run, token, span) = self.prepare_call(grant, connection)?;
        let started_at = Instant::now();
        let result = run_with_cancellation(run, grant.timeout, &token)
            .instrument(span)
            .await;
        self.job
            .reporter
            .metrics
            .handler_seconds
            .record(started_at.elapsed());
        Ok(result)
    }
}

/// Runs user code until it returns, or until `timeout` or a cancellation of its `token`.
pub(in crate::runtime) async fn run_with_cancellation(
    run: PreparedCall<'_>,
    timeout: Duration,
    token: &CancellationToken,
) -> CallResult {
    let cancelled = async {
        tokio::time::timeout(timeout, token.cancelled()).await.ok();
        token.cancel();
    };
    let result = match run {
        PreparedCall::Async(mut handler) => {
            let result = tokio::select! {
                biased;
                reply = AssertUnwindSafe(&mut handler).catch_unwind() => reply.map_err(|panic| describe_panic(&*panic)),
                () = cancelled => Err(format!("timed out after {}", humantime::format_duration(timeout))),
            };
            // Dropping an unfinished handler runs the destructors of its values, which may panic.
            match (result, catch_unwind(AssertUnwindSafe(|| drop(handler)))) {
                (Err(error), Err(panic)) => {
                    Err(format!("{error}, and then {}", describe_panic(&*panic)))
                }
                (result, _) => result,
            }
        }
        // A plain `after_round`. Its thread cannot be stopped, so it is awaited.
        PreparedCall::Blocking(handler) => {
            let span = Span::current();
            let thread = tokio::task::spawn_blocking(move || {
                span.in_scope(|| catch_unwind(AssertUnwindSafe(handler)))
            });
            tokio::select! {
                biased;
                joined = thread => joined.map_err(|error| error.to_string()).and_then(|it| it.map_err(|panic| describe_panic(&*panic))),
                never = cancelled.then(|()| std::future::pending()) => never,
            }
        }
    };
    result.map_or_else(CallResult::Aborted, CallResult::Returned)
}
