//! Running `after_round`, and closing the round.

use std::sync::Arc;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::JobHandle;
use super::executor::{CallResult, begin_transaction, run_with_cancellation};
use super::retrier::Retrier;
use crate::db::{DbError, DbResult, Row, run_with_timeout};
use crate::engine::{OwnerEpoch, Response, RoundClosure};
use crate::job::{JobContext, RoundSummary};
use crate::model::{Outcome, Reply};
use crate::sql::LOCK_TIMEOUT;
use crate::storage::{RoundArchive, STARTUP_TIMEOUT};
use crate::threads::HANDLERS;

#[derive(Debug, thiserror::Error)]
enum CloseError {
    #[error(transparent)]
    Database(#[from] DbError),
    #[error("it was cancelled")]
    Cancelled,
    #[error("`after_round` failed: {0}")]
    HookFailed(String),
}

pub(super) async fn close_round(
    job: &Arc<JobHandle>,
    closure: RoundClosure,
    cancellation: Arc<CancellationToken>,
) -> Response<Row> {
    let (mut task, handle) = (JoinSet::new(), job.clone());
    // User code runs only on the handlers' runtime.
    task.spawn_on(
        async move { run_hook_and_commit(&handle, &closure, &cancellation).await },
        HANDLERS.handle(),
    );
    let Err(error) = task.join_all().await.remove(0) else {
        return Response::Finished;
    };
    let message = format!("could not close the round: {error}");
    job.signals.closure_error.set(message.clone()).ok();
    job.report_error(message);
    Response::Failed
}

#[cfg(feature = "testing")]
impl JobHandle {
    /// Waits until the job or one of its shards has failed to close a round on this node.
    pub async fn wait_for_closure_error(&self) -> &str {
        self.signals.closure_error.wait().await
    }
}

/// Repeats `attempt` until it succeeds, with a timeout that grows.
async fn retry_until_cancelled<T, F: Future<Output = DbResult<T>>>(
    job: &JobHandle,
    cancellation: &CancellationToken,
    attempt: impl Fn() -> F,
) -> Result<T, CloseError> {
    let mut retrier = Retrier::default();
    let attempts = async {
        loop {
            match retrier.run_attempt(attempt()).await {
                Ok(value) => return value,
                Err(error) => job.report_database_error("close the round", &error),
            }
            retrier.back_off().await;
        }
    };
    let result = cancellation.run_until_cancelled(attempts).await;
    result.ok_or(CloseError::Cancelled)
}

async fn run_hook_and_commit(
    job: &JobHandle,
    closure: &RoundClosure,
    cancellation: &CancellationToken,
) -> Result<(), CloseError> {
    let RoundClosure {
        record,
        done,
        attempt,
        ..
    } = closure;
    let (prepared, round) = (&job.prepared, &record.round);
    let rounds = prepared.table.get_rounds();
    let hook = prepared.hook.as_ref().filter(|_| !round.is_rerun());
    let mut entry = round.build_entry(*done);
    let (rows, parked_keys) = match &job.shards {
        // One attempt, so that a database which has just failed does not delay the next round.
        Some(shards) => {
            let read_totals = async {
                let counts = shards.sum_rounds(&[entry.number]).await?;
                let counts = counts.into_values().next().unwrap_or_default();
                (entry.done, entry.parked, entry.skipped) =
                    (counts.done, counts.parked, counts.skipped);
                match hook.is_some() && counts.parked > 0 {
                    true => shards.list_parked_keys(entry.number).await,
                    false => Ok(Vec::new()),
                }
            };
            let timeout = STARTUP_TIMEOUT * *attempt;
            (
                Default::default(),
                run_with_timeout(timeout, read_totals).await?,
            )
        }
        None => {
            let list_rows = || rounds.list_unfinished_rows(record);
            let rows = retry_until_cancelled(job, cancellation, list_rows).await?;
            let keys = [&rows.failed[..], &rows.blocked].concat();
            (rows, keys)
        }
    };
    let (done, parked) = (entry.done, entry.parked.max(parked_keys.len() as u64));
    let epoch = OwnerEpoch {
        round: entry.number,
        scheduled_at: entry.scheduled_at,
        ..*closure.epoch
    };
    let (scope, timeout) = (prepared.build_scope(&epoch), job.get_settings().timeout);
    let (mut transaction, mut connection) = (begin_transaction(prepared, &epoch, timeout), None);
    if let (Some(hook), Some(scope_round)) = (hook, scope.round) {
        if hook.requirements.connection.is_some() {
            let pool = &prepared.table.database.handlers;
            let connection = connection.insert(pool.acquire().await?);
            Retrier::default()
                .run_attempt(transaction.begin_without_rows(connection))
                .await?;
        }
        let token = cancellation.child_token();
        let context = JobContext::new(Arc::new(scope), None, *attempt, token.clone());
        let run = hook.prepare_call(
            RoundSummary::new(scope_round, done, parked),
            context.with_parked_keys(parked_keys),
            &prepared.states,
            connection.as_deref_mut(),
        );
        match run_with_cancellation(run, timeout, &token).await {
            CallResult::Returned(Reply::All(Outcome::Retry(error)))
            | CallResult::Aborted(error) => {
                return Err(match cancellation.is_cancelled() {
                    true => CloseError::Cancelled,
                    false => CloseError::HookFailed(error),
                });
            }
            CallResult::Returned(_) => {}
        }
    }
    let archive = RoundArchive {
        phase: record.phase,
        entry: &entry,
        rows: &rows,
        next_state: &round.build_closed_state(done, parked),
    };
    let has_closed = match connection {
        Some(mut connection) => {
            // The hook's deferred constraints and triggers run here, so the job's `timeout` applies.
            let lock_timeout = timeout.max(LOCK_TIMEOUT);
            let commit = transaction.commit_round(&mut connection, &archive, lock_timeout);
            let commit = run_with_timeout(lock_timeout + STARTUP_TIMEOUT, commit);
            let result = cancellation.run_until_cancelled(commit).await;
            let has_closed = result.ok_or(CloseError::Cancelled)??;
            connection.release();
            has_closed
        }
        // The hook has had its effect, so only this write is retried.
        None => retry_until_cancelled(job, cancellation, || rounds.close_round(&archive)).await?,
    };
    if has_closed && (prepared.shard.is_none() || round.is_rerun()) {
        let (job, shard, rerun) = (
            job.get_name(),
            job.reporter.shard.as_deref(),
            round.is_rerun(),
        );
        tracing::info!(
            job,
            shard,
            round = entry.number.0,
            done,
            parked,
            rerun,
            "a round has closed"
        );
    }
    Ok(())
}
