//! Calls a job's handler on the rows that are work, outside the cluster, and commits nothing.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::PreparedJob;
use super::executor::{CallResult, begin_transaction, run_with_cancellation};
use super::supervisor::describe_panic;
use crate::db::{DbConnection, DbError, DbResult, PooledConnection, Row, run_with_timeout};
use crate::engine::{OwnerEpoch, PAGE_BYTES, RateLimiter};
use crate::job::{CallInput, ContextScope, JobContext};
use crate::model::{
    ErrorKind, FencingToken, Key, NodeId, Outcome, Projection, Reply, RoundNumber, RoundStage,
    RowItem, RowQuery, RowSelection, ScanRequest,
};
use crate::storage::{DryRunCursor, HandlerTransaction};
use crate::threads::HANDLERS;

const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(10);

/// The rows that a job would handle now.
struct WorkSelection {
    selection: RowSelection,
    /// Whether the job has run before, so that its ledger and failure records apply.
    uses_history: bool,
    epoch: OwnerEpoch,
}

/// The dry run of one job, over its table or one shard after another.
pub(crate) struct DryRunner<F> {
    record_outcome: F,
    /// Set by the first table, and shared by the job's shards.
    rate_limiter: Option<RateLimiter>,
    calls: JoinSet<DbResult<Vec<(Key, Outcome)>>>,
}

impl<F: FnMut(&PreparedJob, Key, Outcome)> DryRunner<F> {
    pub fn new(record_outcome: F) -> Self {
        Self {
            record_outcome,
            rate_limiter: None,
            calls: JoinSet::new(),
        }
    }

    /// `job` is a job without shards, or a shard.
    pub async fn run_table(&mut self, job: PreparedJob) -> DbResult<()> {
        let Some(work) = run_with_timeout(STATEMENT_TIMEOUT, select_work(&job)).await? else {
            return Ok(());
        };
        let (job, epoch) = (Arc::new(job), Arc::new(work.epoch));
        let scope = Arc::new(ContextScope {
            is_dry_run: true,
            ..job.build_scope(&epoch)
        });
        let settings = &job.options.settings;
        let build_limiter = || RateLimiter::new(settings.rate, Instant::now());
        let rate_limiter = self.rate_limiter.get_or_insert_with(build_limiter).clone();
        // One row at a time, in key order, keeps the order of every group.
        let concurrency = job.table.group.as_ref().map_or(settings.concurrency, |_| 1);
        let row_limit = settings
            .rate
            .map_or(usize::MAX, |it| it.per_second.ceil() as usize);
        let batch_size = settings.batch_size.min(row_limit);
        let request = ScanRequest {
            selection: work.selection,
            query: RowQuery::Keys(Vec::new()),
            // A page has no more rows than can start at once, so that they are current.
            limit: (concurrency * batch_size)
                .min(row_limit)
                .min(4096)
                .max(batch_size),
            projection: match job.handler.takes_keys {
                true => Projection::Keys,
                false => Projection::Rows(PAGE_BYTES),
            },
        };
        let mut cursor = DryRunCursor::default();
        while !cursor.has_ended {
            let read =
                (job.table.get_rows()).read_dry_run_page(&request, &mut cursor, work.uses_history);
            let page = run_with_timeout(STATEMENT_TIMEOUT, read).await?;
            let mut items = Vec::new();
            for row in page.rows {
                match row.defect {
                    Some(defect) => {
                        (self.record_outcome)(&job, row.key, Outcome::Park(defect.into_message()))
                    }
                    None => items.push(RowItem {
                        key: row.key,
                        row: row.row,
                    }),
                }
            }
            while !items.is_empty() {
                let batch = Vec::from_iter(items.drain(..batch_size.min(items.len())));
                self.wait_for_calls(&job, concurrency - 1).await?;
                if let Some(start_at) = rate_limiter.get_next_start_time() {
                    sleep_until(start_at.into()).await;
                }
                rate_limiter.admit_call(Instant::now(), |_| batch.len());
                let call = run_batch(job.clone(), epoch.clone(), scope.clone(), batch);
                self.calls.spawn_on(call, HANDLERS.handle());
            }
        }
        self.wait_for_calls(&job, 0).await
    }

    /// Records outcomes until at most `call_count` calls are running.
    async fn wait_for_calls(&mut self, job: &PreparedJob, call_count: usize) -> DbResult<()> {
        while self.calls.len() > call_count
            && let Some(result) = self.calls.join_next().await
        {
            let outcomes = result.unwrap_or_else(|it| std::panic::resume_unwind(it.into_panic()));
            for (key, outcome) in outcomes? {
                (self.record_outcome)(job, key, outcome);
            }
        }
        Ok(())
    }
}

/// For a scheduled job: what its open round has left, or else the rows of a new round, which omits
/// those that are parked for crashes.
async fn select_work(job: &PreparedJob) -> DbResult<Option<WorkSelection>> {
    let (table, database) = (&job.table, &job.table.database);
    let stored = database.get_jobs().find_job(table.job_id).await?;
    if stored.is_none() && job.descriptor.skip_existing {
        return Ok(None);
    }
    let uses_history = stored.is_some();
    let record = stored.map_or_default(|(.., record)| record);
    let (mut selection, mut scheduled_at) =
        (table.select_all_work(&record), record.round.scheduled_at);
    if table.spec.kind.is_scheduled() && record.round.stage == RoundStage::Closed {
        selection.round = RoundNumber(record.round.get_highest_number().0 + 1);
        selection.round_end = table.get_rows().read_highest_key().await?;
        scheduled_at = database.get_inspector().read_clock().await?;
    }
    let epoch = OwnerEpoch {
        node: NodeId(fastrand::i64(1..)),
        // Every node has a higher token.
        token: FencingToken(0),
        round: selection.round,
        scheduled_at,
    };
    Ok(Some(WorkSelection {
        selection,
        uses_history,
        epoch,
    }))
}

async fn run_batch(
    job: Arc<PreparedJob>,
    epoch: Arc<OwnerEpoch>,
    scope: Arc<ContextScope>,
    items: Vec<RowItem<Row>>,
) -> DbResult<Vec<(Key, Outcome)>> {
    let result = match job.handler.requirements.connection {
        None => call_handler(&job, scope, &items, None).await,
        Some(_) => {
            let mut transaction = begin_transaction(&job, &epoch, job.options.settings.timeout);
            let mut connection = job.table.database.handlers.acquire().await?;
            run_with_timeout(
                STATEMENT_TIMEOUT,
                begin_with_retries(&mut transaction, &mut connection),
            )
            .await?;
            let result = call_handler(&job, scope, &items, Some(&mut connection)).await;
            // Only for a done row, since a deadlock that fails a call ends a MySQL transaction too.
            if let CallResult::Returned(reply) = &result
                && reply.get_outcomes().contains(&Outcome::Done)
            {
                let undo = transaction.undo_dry_run_writes(&mut connection);
                if let Ok(false) = run_with_timeout(STATEMENT_TIMEOUT, undo).await {
                    return Err(DbError::Setup(format!(
                        "the handler of row {} ended its transaction, so its writes may have been \
                         committed; remove `COMMIT`, and on MySQL each statement that implies it",
                        items[0].key
                    )));
                }
            }
            // Otherwise the connection is closed, which rolls back too.
            if matches!(result, CallResult::Returned(_))
                && run_with_timeout(STATEMENT_TIMEOUT, transaction.roll_back(&mut connection))
                    .await
                    .is_ok()
            {
                connection.release();
            }
            result
        }
    };
    let reply = match result {
        CallResult::Returned(reply) => reply,
        CallResult::Aborted(error) => Reply::All(Outcome::Retry(error)),
    };
    let items = items.into_iter().enumerate();
    Ok(items
        .map(|(index, item)| (item.key, reply.get_outcome(index).clone()))
        .collect())
}

/// SQLite's transaction waits for the other writers.
async fn begin_with_retries(
    transaction: &mut HandlerTransaction<'_>,
    connection: &mut PooledConnection,
) -> DbResult<()> {
    loop {
        match transaction.begin_dry_run(connection).await {
            Err(error) if error.get_kind() == ErrorKind::LockConflict => {
                sleep(LOCK_RETRY_DELAY).await
            }
            result => return result,
        }
    }
}

async fn call_handler(
    job: &PreparedJob,
    scope: Arc<ContextScope>,
    items: &[RowItem<Row>],
    connection: Option<&mut DbConnection>,
) -> CallResult {
    let (token, key) = (CancellationToken::new(), &items[0].key);
    // A plain `fn` sees the token if the dry run is dropped.
    let _guard = token.clone().drop_guard();
    let span = tracing::info_span!("job", job = job.descriptor.name, %key, dry_run = true);
    let call = CallInput {
        items,
        context: JobContext::new(scope, Some(key.clone()), 1, token.clone()),
        states: &job.states,
        connection,
    };
    let error = match catch_unwind(AssertUnwindSafe(|| job.handler.prepare_call(call))) {
        Ok(Ok(run)) => {
            let timeout = job.options.settings.timeout;
            return run_with_cancellation(run, timeout, &token)
                .instrument(span)
                .await;
        }
        Ok(Err(error)) => format!("could not decode the row: {error}"),
        Err(panic) => describe_panic(&*panic),
    };
    CallResult::Returned(Reply::All(Outcome::Retry(error)))
}
