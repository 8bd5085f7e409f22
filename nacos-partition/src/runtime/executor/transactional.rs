//! Running a handler inside the transaction that completes its rows.

use std::time::{Duration, Instant};

use super::{CallResult, ExecutionGrant, Executor};
use crate::db::{DbResult, Driver, PooledConnection};
use crate::engine::{HandlerResult, OwnerEpoch};
use crate::model::{ErrorKind, JobRole, Outcome, Reply};
use crate::runtime::retrier::Retrier;
use crate::runtime::{JobHandle, PreparedJob};
use crate::sql::{LOCK_TIMEOUT, TransactionLimits};
use crate::storage::HandlerTransaction;

/// SQLite has one writer. After holding its lock for this long, handlers yield it to other writers.
const MAX_WRITE_LOCK_TIME: Duration = Duration::from_millis(100);
const WRITE_LOCK_YIELD_TIME: Duration = Duration::from_millis(7);

/// How long a commit may continue after the lease has lapsed or `shutdown_grace` has expired.
const CANCELLED_COMMIT_TIMEOUT: Duration = Duration::from_secs(3);

/// The state in which a transaction has left its connection.
enum ConnectionState {
    Idle,
    /// In a transaction in which no user code is running, so it can be rolled back and reused.
    InTransaction,
    /// Possibly in the middle of a statement, so it must be closed.
    Unknown,
}

/// The server's limit on each statement and idle period. It expires after the handler's timeout.
fn get_server_timeout(handler_timeout: Duration) -> Duration {
    handler_timeout + Duration::from_secs(2)
}

pub(in crate::runtime) fn begin_transaction<'a>(
    job: &'a PreparedJob,
    epoch: &OwnerEpoch,
    handler_timeout: Duration,
) -> HandlerTransaction<'a> {
    let timeout = get_server_timeout(handler_timeout);
    let limits = TransactionLimits {
        node: epoch.node,
        idle_timeout: timeout,
        statement_timeout: Some(timeout),
    };
    HandlerTransaction::new(&job.table, limits, epoch.round)
}

/// Takes a connection and then rows, so that no row counts as started while it waits.
pub(super) async fn run_transaction(executor: &mut Executor, retrier: &mut Retrier) {
    let job = &executor.job.clone();
    let table = &job.prepared.table;
    let job_id = match table.spec.role {
        JobRole::Shard(root) => root,
        _ => table.job_id,
    };
    let mut connection = match table.database.handlers.acquire_for_job(job_id).await {
        Ok(connection) => connection,
        Err(error) => {
            job.report_database_error("connect", &error);
            return retrier.back_off().await;
        }
    };
    let Some(grant) = &executor.start_batch() else {
        return connection.release();
    };
    let (mut transaction, started_at) = (
        begin_transaction(&job.prepared, &grant.epoch, grant.timeout),
        Instant::now(),
    );
    let lock = retrier.run_attempt(lock_rows(
        executor,
        grant,
        &mut transaction,
        &mut connection,
    ));
    let (result, has_locked) = match grant.cancellation.run_until_cancelled(lock).await {
        Some(Ok(())) => (
            call_and_commit(executor, grant, &transaction, &mut connection, retrier).await,
            true,
        ),
        Some(Err(error)) if !error.is_unique_violation() => (Err(error), false),
        _ => {
            executor.finish_batch(grant, HandlerResult::Interrupted);
            (Ok(ConnectionState::InTransaction), false)
        }
    };
    drop(transaction);
    match result {
        Ok(ConnectionState::Idle) => {
            if table.database.driver == Driver::Sqlite
                && must_yield_write_lock(job, started_at.elapsed())
            {
                tokio::time::sleep(WRITE_LOCK_YIELD_TIME).await;
            }
            connection.release();
        }
        Ok(ConnectionState::InTransaction) => connection.recycle(),
        Ok(ConnectionState::Unknown) => {}
        Err(error) => {
            connection.recycle();
            let is_caused_by_rows = match error.get_kind() {
                ErrorKind::LockConflict | ErrorKind::ConnectionLost => false,
                ErrorKind::Timeout => has_locked,
                ErrorKind::Rejected => {
                    has_locked || !table.get_page_reader().check_statement_error(&error)
                }
            };
            if is_caused_by_rows {
                let outcome = Outcome::Retry(format!("the transaction failed: {}", error));
                return executor.finish_batch(grant, HandlerResult::Unusable(outcome));
            }
            job.report_database_error("lock or complete rows", &error);
            executor.finish_batch(grant, HandlerResult::Interrupted);
            retrier.back_off().await;
        }
    }
}

/// Begins the transaction, and leaves in the batch the rows that it has locked, with current values.
async fn lock_rows(
    executor: &mut Executor,
    grant: &ExecutionGrant,
    transaction: &mut HandlerTransaction<'_>,
    connection: &mut PooledConnection,
) -> DbResult<()> {
    let Executor { job, batch, .. } = executor;
    let rows = batch.items.iter().zip(&batch.metadata);
    let versions = Vec::from_iter(
        rows.map(|(item, metadata)| (&item.key, item.row.is_some().then_some(metadata.version))),
    );
    let mut locked = transaction
        .begin(connection, &versions, !job.prepared.handler.takes_keys)
        .await?;
    let finish_rows = |mut rows, result| {
        job.with_engine(|engine| {
            engine.finish_batch(&mut rows, &grant.epoch, result, Instant::now())
        })
    };
    for (key, cause) in locked.rejected {
        finish_rows(
            batch.extract_rows(|item| item.key == key),
            HandlerResult::Unusable(Outcome::Park(cause)),
        );
    }
    if batch.items.len() > locked.rows.len() {
        // These rows are locked by another transaction, or no longer work. Another read will tell.
        finish_rows(
            batch.extract_rows(|item| !locked.rows.contains_key(&item.key)),
            HandlerResult::Interrupted,
        );
    }
    for item in &mut batch.items {
        item.row = locked.rows.remove(&item.key).flatten().or(item.row.take());
    }
    Ok(())
}

/// After an error, the batch has not been finished.
async fn call_and_commit(
    executor: &mut Executor,
    grant: &ExecutionGrant,
    transaction: &HandlerTransaction<'_>,
    connection: &mut PooledConnection,
    retrier: &mut Retrier,
) -> DbResult<ConnectionState> {
    let may_call = !executor.batch.items.is_empty()
        && executor
            .job
            .with_engine(|engine| engine.has_lease(Instant::now()))
        && !grant.cancellation.is_cancelled();
    let result = match may_call {
        false => HandlerResult::Interrupted,
        true => match executor.call_async(grant, Some(connection)).await {
            Ok(CallResult::Returned(reply))
                if !reply.get_outcomes().iter().any(Outcome::is_failure) =>
            {
                return commit_reply(executor, grant, transaction, connection, &reply).await;
            }
            Ok(aborted @ CallResult::Aborted(_)) => {
                executor.finish_batch(grant, grant.build_result(aborted));
                return Ok(ConnectionState::Unknown);
            }
            Ok(failed) => grant.build_result(failed),
            Err(outcome) => HandlerResult::Unusable(outcome),
        },
    };
    let rollback = retrier.run_attempt(transaction.roll_back(connection)).await;
    executor.finish_batch(grant, result);
    Ok(rollback.map_or(ConnectionState::Unknown, |()| ConnectionState::Idle))
}

async fn commit_reply(
    executor: &mut Executor,
    grant: &ExecutionGrant,
    transaction: &HandlerTransaction<'_>,
    connection: &mut PooledConnection,
    reply: &Reply,
) -> DbResult<ConnectionState> {
    let Executor { job, batch, .. } = executor;
    let (rows, plan) = job
        .with_engine(|engine| engine.plan_transaction(batch, &grant.epoch, reply, Instant::now()));
    // The handler has run, and a lock timeout would make it run again.
    let lock_timeout = grant.timeout.max(LOCK_TIMEOUT);
    let timeout = get_server_timeout(grant.timeout);
    let cancelled = async {
        grant.cancellation.cancelled().await;
        tokio::time::sleep(CANCELLED_COMMIT_TIMEOUT).await;
    };
    let (result, state) = tokio::select! {
        biased;
        commit = transaction.commit(connection, &plan, lock_timeout) => match commit? {
            Some(report) => {
                job.with_engine(|engine| engine.finish_transaction(batch, rows, report, Instant::now()));
                return Ok(ConnectionState::Idle);
            }
            None => (HandlerResult::Interrupted, ConnectionState::Idle),
        },
        () = report_wait_until_timeout(job, timeout) => {
            let error = format!("the completion timed out after {timeout:?}; raise `timeout`");
            (HandlerResult::Unusable(Outcome::Retry(error)), ConnectionState::Unknown)
        }
        () = cancelled => (HandlerResult::Interrupted, ConnectionState::Unknown),
    };
    executor.finish_batch(grant, result);
    Ok(state)
}

/// Returns after `timeout`, and until then reports the unfinished completion every [`LOCK_TIMEOUT`].
async fn report_wait_until_timeout(job: &JobHandle, timeout: Duration) {
    let mut elapsed = Duration::ZERO;
    while elapsed + LOCK_TIMEOUT < timeout {
        tokio::time::sleep(LOCK_TIMEOUT).await;
        elapsed += LOCK_TIMEOUT;
        let cause = format!("no reply after {elapsed:?}; a slow trigger can also cause this");
        job.report_error(ErrorKind::LockConflict.format_message("complete rows", &cause));
    }
    tokio::time::sleep(timeout - elapsed).await;
}

fn must_yield_write_lock(job: &JobHandle, lock_time: Duration) -> bool {
    job.with_state(|state| {
        state.write_lock_time += lock_time;
        let must_yield = state.write_lock_time >= MAX_WRITE_LOCK_TIME;
        if must_yield {
            state.write_lock_time = Duration::ZERO;
        }
        must_yield
    })
}
