//! Running a plain `fn`. An executor keeps its thread while rows are queued, since moving each call
//! to a thread would cost more than a short call does.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{CallResult, ExecutionGrant, Executor};
use crate::engine::HandlerResult;
use crate::job::PreparedCall;
use crate::runtime::JobHandle;
use crate::runtime::supervisor::describe_panic;

/// The deadline and the token of the call that the thread is in.
type RunningCall = Mutex<Option<(Instant, Arc<CancellationToken>)>>;

/// Returns when no more rows may start. A thread cannot be stopped, so a call that times out only
/// has its token cancelled, and its row stays in flight until it returns.
pub(super) async fn run_on_thread(job: &Arc<JobHandle>, index: usize) {
    let running_call = Arc::new(RunningCall::default());
    let (mut executor, shared_call) = (Executor::new(job.clone(), index), running_call.clone());
    let thread = tokio::task::spawn_blocking(move || {
        while let Some(grant) = executor.start_batch() {
            let result = call_handler(&mut executor, &grant, &shared_call);
            executor.finish_batch(&grant, result);
        }
    });
    tokio::select! {
        joined = thread => joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())),
        () = cancel_overdue_calls(&running_call, job) => {}
    }
}

fn call_handler(
    executor: &mut Executor,
    grant: &ExecutionGrant,
    running_call: &RunningCall,
) -> HandlerResult {
    let (handler, token, span) = match executor.prepare_call(grant, None) {
        Ok((PreparedCall::Blocking(handler), token, span)) => (handler, token, span),
        Ok(_) => unreachable!("only a plain `fn` gets a thread"),
        Err(outcome) => return HandlerResult::Unusable(outcome),
    };
    let started_at = Instant::now();
    *running_call.lock() = Some((started_at + grant.timeout, token));
    let reply = span.in_scope(|| catch_unwind(AssertUnwindSafe(handler)));
    *running_call.lock() = None;
    executor
        .job
        .reporter
        .metrics
        .handler_seconds
        .record(started_at.elapsed());
    grant.build_result(reply.map_or_else(
        |panic| CallResult::Aborted(describe_panic(&*panic)),
        CallResult::Returned,
    ))
}

/// Never returns.
async fn cancel_overdue_calls(running_call: &RunningCall, job: &JobHandle) {
    // The thread starts its next call unobserved, and `timeout` may have been lowered by then.
    const MAX_SLEEP: Duration = Duration::from_secs(1);
    loop {
        let now = Instant::now();
        let next_check = now + job.get_settings().timeout.min(MAX_SLEEP);
        let next_check = match &*running_call.lock() {
            Some((deadline, _)) if now < *deadline => next_check.min(*deadline),
            overdue => {
                overdue.iter().for_each(|(_, token)| token.cancel());
                next_check
            }
        };
        tokio::time::sleep_until(next_check.into()).await;
    }
}
