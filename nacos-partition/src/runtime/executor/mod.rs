//! Running handlers. Each of a job's `concurrency` executors takes the next rows as soon as it is
//! free, so a slow row delays no other.

mod blocking;
mod future;
mod selection;
mod transactional;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::JobHandle;
use super::retrier::Retrier;
use super::supervisor::describe_panic;
use crate::db::{DbConnection, Row};
use crate::engine::{Batch, HandlerResult, OwnerEpoch};
use crate::job::{CallInput, ContextScope, JobContext, PreparedCall};
use crate::model::{Outcome, Reply};
pub(super) use future::run_with_cancellation;
pub(super) use transactional::begin_transaction;

pub(super) enum CallResult {
    Returned(Reply),
    /// The handler panicked or was dropped, possibly in the middle of a statement.
    Aborted(String),
}

/// The permission to run the rows of one batch.
struct ExecutionGrant {
    epoch: Arc<OwnerEpoch>,
    /// Cancelled when the call may no longer run under the lease, or `shutdown_grace` expires.
    cancellation: Arc<CancellationToken>,
    /// The job's `timeout` when the call started.
    timeout: Duration,
}

impl ExecutionGrant {
    fn build_result(&self, result: CallResult) -> HandlerResult {
        let reply = match result {
            CallResult::Returned(reply) => reply,
            CallResult::Aborted(error) => Reply::All(Outcome::Retry(error)),
        };
        // Reading the token takes a lock, which a plain success does not need.
        match reply != Reply::All(Outcome::Done) && self.cancellation.is_cancelled() {
            true => HandlerResult::Cancelled(reply),
            false => HandlerResult::Replied(reply),
        }
    }
}

/// What an executor keeps from call to call.
struct Executor {
    job: Arc<JobHandle>,
    index: usize,
    batch: Batch<Row>,
    /// Set by the first call on a shard.
    slice_end: Option<Instant>,
    /// The previous call's scope, and the epoch that it was built from.
    scope: Option<(Arc<ContextScope>, Arc<OwnerEpoch>)>,
    /// The previous call's token, and its parent.
    token: Option<(Arc<CancellationToken>, Arc<CancellationToken>)>,
}

/// A call that has not started, with its token and its span.
type StartedCall<'a> = (PreparedCall<'a>, Arc<CancellationToken>, Span);

/// An executor that has run one shard's rows for this long selects a shard again.
const SHARD_TIME_SLICE: Duration = Duration::from_millis(10);

pub(super) async fn run_executor(job: Arc<JobHandle>, index: usize) {
    let (mut executor, mut retrier) = (Executor::new(job.clone(), index), Retrier::default());
    let handler = &job.prepared.handler;
    while let Some((source, permit)) = selection::wait_for_rows(&job, index).await {
        if !Arc::ptr_eq(source, &executor.job) {
            executor = Executor::new(source.clone(), index);
        }
        executor.slice_end = None;
        if handler.requirements.connection.is_some() {
            Box::pin(transactional::run_transaction(&mut executor, &mut retrier)).await;
        } else if handler.is_blocking {
            blocking::run_on_thread(source, index).await;
        } else {
            while let Some(grant) = executor.start_batch() {
                let result = executor
                    .call_async(&grant, None)
                    .await
                    .map(|it| grant.build_result(it));
                executor.finish_batch(&grant, result.unwrap_or_else(HandlerResult::Unusable));
                tokio::task::coop::consume_budget().await;
            }
        }
        // This executor may go on to another database.
        if permit.map(drop).is_some() {
            job.signals.executor.notify_one();
        }
    }
}

impl Executor {
    fn new(job: Arc<JobHandle>, index: usize) -> Self {
        Self {
            job,
            index,
            batch: Batch::new(Some(index)),
            slice_end: None,
            scope: None,
            token: None,
        }
    }

    fn start_batch(&mut self) -> Option<ExecutionGrant> {
        let now = Instant::now();
        if self.job.limits.is_some() && *self.slice_end.get_or_insert(now + SHARD_TIME_SLICE) <= now
        {
            return None;
        }
        self.job.with_state(|state| {
            let epoch = state.engine.start_batch(&mut self.batch, now)?;
            Some(ExecutionGrant {
                epoch,
                cancellation: state.get_cancellation(self.index),
                timeout: state.engine.get_settings().timeout,
            })
        })
    }

    fn finish_batch(&mut self, grant: &ExecutionGrant, result: HandlerResult) {
        let now = Instant::now();
        self.job
            .with_engine(|engine| engine.finish_batch(&mut self.batch, &grant.epoch, result, now));
    }

    /// Decodes the batch. The error is the outcome of rows that cannot be decoded.
    fn prepare_call<'a>(
        &'a mut self,
        grant: &ExecutionGrant,
        connection: Option<&'a mut DbConnection>,
    ) -> Result<StartedCall<'a>, Outcome> {
        // Creating a child token takes locks, so one that no handler has kept is reused.
        self.token.take_if(|(token, parent)| {
            Arc::strong_count(token) > 1
                || !Arc::ptr_eq(parent, &grant.cancellation)
                || token.is_cancelled()
        });
        let build_token = || {
            (
                Arc::new(grant.cancellation.child_token()),
                grant.cancellation.clone(),
            )
        };
        let token = self.token.get_or_insert_with(build_token).0.clone();
        self.scope
            .take_if(|(_, epoch)| !Arc::ptr_eq(epoch, &grant.epoch));
        let build_scope = || {
            (
                Arc::new(self.job.prepared.build_scope(&grant.epoch)),
                grant.epoch.clone(),
            )
        };
        let scope = self.scope.get_or_insert_with(build_scope).0.clone();

        let (
            Batch {
                items, metadata, ..
            },
            prepared,
        ) = (&self.batch, &self.job.prepared);
        let attempt = 1 + metadata
            .iter()
            .map(|it| it.get_attempts())
            .max()
            .unwrap_or(0);
        let key = &items[0].key;
        let (job, shard) = (self.job.get_name(), self.job.reporter.shard.as_deref());
        let span = tracing::info_span!("job", job, shard, %key, attempt);
        let context = JobContext::new(scope, Some(key.clone()), attempt, token.clone());
        let call = CallInput {
            items,
            context,
            states: &prepared.states,
            connection,
        };
        match catch_unwind(AssertUnwindSafe(|| prepared.handler.prepare_call(call))) {
            Ok(Ok(run)) => Ok((run, token, span)),
            Ok(Err(error)) => Err(Outcome::Retry(format!("could not decode the row: {error}"))),
            Err(panic) => Err(Outcome::Retry(describe_panic(&*panic))),
        }
    }
}
