//! Maps each of the engine's operations to the storage call that performs it.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::JobHandle;
use super::retrier::Retrier;
use super::round_closure::close_round;
use super::shard_totals::update_root_history;
use crate::db::{DbResult, Row};
use crate::engine::{Operation, Requester, Response, Sweep};
use crate::model::{CommitRequest, CommitResult, ErrorKind, SKEW_SAMPLE_SIZE};
use crate::sql::TransactionLimits;

/// Isolating rejected rows takes up to one statement for each row.
const ISOLATION_TIME_PER_ROW: Duration = Duration::from_millis(2);

/// A failure is reported, and returned after a back-off.
pub(super) async fn run_operation(
    job: &Arc<JobHandle>,
    retrier: &mut Retrier,
    requester: Requester,
    operation: Operation,
    cancellation: Arc<CancellationToken>,
) -> Response<Row> {
    if let Operation::CloseRound(closure) = operation {
        return close_round(job, closure, cancellation).await;
    }
    let step = match requester {
        Requester::Leader => "maintain the job",
        Requester::RetryPoller => "read failures",
        Requester::CrashDetector => "record attempts",
        Requester::DrainWaiter => "look for remaining work",
        _ => "read the table",
    };
    let attempt = async {
        match retrier.run_attempt(execute_operation(job, operation)).await {
            Ok(response) => return response,
            Err(error) => job.report_database_error(step, &error),
        }
        retrier.back_off().await;
        Response::Failed
    };
    match requester {
        Requester::Leader => cancellation
            .run_until_cancelled(attempt)
            .await
            .unwrap_or(Response::Failed),
        _ => attempt.await,
    }
}

async fn execute_operation(job: &JobHandle, operation: Operation) -> DbResult<Response<Row>> {
    let table = &job.prepared.table;
    match operation {
        Operation::ReadRows(request) => {
            let detector = table.get_reset_detector();
            let page = match detector.is_affected_by_restarts() {
                true => Box::pin(detector.scan_checked_rows(&request)).await?,
                false => table.get_rows().scan_rows(&request).await?,
            };
            return Ok(page.map_or(Response::SeekTimedOut, Response::Page));
        }
        Operation::ListDueRows(request) => {
            let page = table.get_rows().list_due_rows(&request).await?;
            return Ok(page.map_or(Response::SeekTimedOut, Response::DuePage));
        }
        Operation::ReadTenantRows(request) => {
            let rows = table.get_rows().read_tenant_rows(&request).await?;
            return Ok(rows.map_or(Response::SeekTimedOut, Response::TenantRows));
        }
        Operation::ReadHighestKey => {
            return table
                .get_rows()
                .read_highest_key()
                .await
                .map(Response::HighestKey);
        }
        Operation::SampleKeys => {
            let [_, highest_keys] = table.get_rows().read_end_keys(SKEW_SAMPLE_SIZE).await?;
            return Ok(Response::KeySample(highest_keys));
        }
        Operation::ReadDueFailures(cursor) => {
            return table
                .get_failures()
                .read_due_failures(cursor.as_ref())
                .await
                .map(Response::DueFailures);
        }
        Operation::ListFailedUnits(selection, waiting_rows) => {
            return table
                .get_failures()
                .list_failed_units(&selection, waiting_rows)
                .await
                .map(Response::FailedUnits);
        }
        Operation::ReadJobRecord => {
            let (record, database_time) = table.get_rounds().read_record_with_agenda().await?;
            return Ok(Response::JobRecord(record, database_time));
        }
        Operation::DeleteOldRounds(round, phase) => {
            let deleted_count = table.get_ledger().drop_closed_rounds(round, phase).await?;
            if deleted_count == 0 {
                let latest = crate::model::RoundNumber(round.0 - 1);
                let dropped = table.get_rounds().prune_history(latest).await?;
                if dropped > 0 {
                    tracing::warn!(
                        job = job.get_name(),
                        dropped,
                        "dropped the oldest record of rows that are parked under too many rounds"
                    );
                }
            }
            return Ok(Response::RowCount(deleted_count));
        }
        Operation::CountDoneRows(round) => {
            return table
                .get_ledger()
                .count_keys(round)
                .await
                .map(Response::RowCount);
        }
        Operation::Sweep(sweep, cursor) => {
            let get_limits = |node| TransactionLimits {
                node,
                idle_timeout: job.prepared.config.lease,
                statement_timeout: None,
            };
            let (cursor, deleted_count) = match sweep {
                Sweep::Failures => table.get_failures().sweep_failures(cursor.as_ref()).await?,
                Sweep::LedgerBlocks(round, node) => {
                    let ledger = table.get_ledger();
                    ledger
                        .sweep_blocks(round, cursor.as_ref(), get_limits(node))
                        .await?
                }
                Sweep::Ledger(round, node) => {
                    let ledger = table.get_ledger();
                    let (cursor, swept_count) = ledger
                        .sweep_keys(round, cursor.as_ref(), get_limits(node))
                        .await?;
                    // A reset starts a new round, and leaves the entries of the previous one.
                    let jobs = table.database.get_jobs();
                    let obsolete_count = match round.0 {
                        0 => 0,
                        _ => jobs.drop_rounds_before(table.job_id, round).await?,
                    };
                    (cursor, swept_count + obsolete_count as usize)
                }
            };
            return Ok(Response::Swept(cursor, deleted_count));
        }
        Operation::ClearFailures(keys) => table.get_failures().clear_missing_rows(&keys).await?,
        Operation::CancelAttempt(key, recorder) => {
            table.get_failures().cancel_attempt(&key, recorder).await?
        }
        Operation::RecordAttempts(attempts) => {
            table.get_failures().record_attempts(&attempts).await?
        }
        Operation::UpdateRound(phase, round) => {
            table.get_rounds().update_round(phase, &round).await?;
        }
        Operation::OpenRound(phase, mut round, clears_trigger) => {
            round.highest_key = table
                .get_rows()
                .read_highest_key()
                .await?
                .map(|key| table.key.kind.format_key(&key));
            if table
                .get_rounds()
                .open_round(phase, &round, clears_trigger)
                .await?
                && job.prepared.shard.is_none()
            {
                tracing::info!(
                    job = job.get_name(),
                    round = round.number.0,
                    "a round has opened"
                );
            }
        }
        Operation::SumShardRounds => update_root_history(job).await?,
        Operation::EnableHashing => table.get_rounds().enable_hashing().await?,
        Operation::PauseJob(problem) => table.pause_with_problem(problem).await?,
        Operation::InspectTable(round) => {
            if !table.get_catalog().pause_if_unsupported().await? {
                table.get_reset_detector().detect_table_reset(round).await?;
            }
        }
        Operation::CheckKeys => match table.get_key_checks().check_keys().await? {
            ControlFlow::Continue(cursor) => return Ok(Response::Swept(cursor, 0)),
            ControlFlow::Break(message) => job.report_error(message),
        },
        Operation::CloseRound(_) => unreachable!("`run_operation` executes it, without a timeout"),
    }
    Ok(Response::Finished)
}

/// The two steps have separate timeouts, since only the second can leave the result unknown.
pub(super) async fn commit_plan(
    job: &JobHandle,
    retrier: &mut Retrier,
    request: &CommitRequest,
) -> CommitResult {
    let build_failure =
        |error: crate::db::DbError| CommitResult::Failed(error.get_kind(), error.to_string());
    if request.lock_before_write {
        retrier.extend_timeout(ISOLATION_TIME_PER_ROW * request.plan.done.len() as u32);
    }
    let write = job
        .prepared
        .table
        .get_completions()
        .write_plan(request, job.prepared.config.lease);
    let (transaction, report) = match retrier.run_attempt(write).await {
        Ok(Some(written)) => written,
        Ok(None) => return CommitResult::Fenced,
        Err(error) => return build_failure(error),
    };
    match retrier.run_attempt(transaction.commit()).await {
        Ok(()) => CommitResult::Committed(report),
        Err(error) if error.get_kind() == ErrorKind::ConnectionLost => {
            job.report_database_error("commit outcomes", &error);
            CommitResult::Unknown(report)
        }
        Err(error) => build_failure(error),
    }
}
