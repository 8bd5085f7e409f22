//! What the `nacos-partition` command does, from Rust: see [`Control`].
//!
//! The results serialize to the JSON that the command prints. Times are Unix milliseconds by the
//! database's clock.

mod actions;
mod audit;
mod doctor;
mod migrate;
mod tune;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Mutex;

pub use audit::AuditList;
pub use doctor::{Check, CheckLevel, DoctorReport, ShardCheck};
pub use tune::Tuning;

pub use crate::model::{
    RoundCause, SettingSource, Signal, SignalState, SignalStatus, ThrottleLimit, ThrottleStatus,
};
pub use crate::status::{
    ActionResult, DatabaseStatus, Explanation, FailedRowEntry, FailedRowPage, FailedRowQuery,
    IdleReason, IdleStatus, JobState, JobStatus, Liveness, MemberStatus, NodeStatus, Progress,
    ProgressBasis, RoundList, RoundRecord, RoundStatus, RowDivision, RowOwner, RowSet, RowState,
    RowStats, RunningCall, Setting, Status,
};
use crate::status::{CountLimits, NodeTables, StatusReader, StoredJob, run_query};
pub use crate::storage::{
    ActionChannel, ActionOutcome, ActionSource, AuditEntry, ConditionValue, Count, FailedRow,
    FailureStatus, FilterCondition,
};
use crate::storage::{Databases, MetadataState};
use crate::threads::SERVICE;
use crate::{Config, Error, Key};

/// Inspects and steers a cluster through its databases, also while no node runs.
///
/// A `job` is named as [`get_status`](Self::get_status) names it. Each change reaches every node
/// and is kept in the [audit list](Self::list_audit_entries). The methods work on any async
/// runtime, and a change that has started goes on if its future is dropped.
///
/// ```no_run
/// use nacos_partition::control::{FailedRowQuery, FailureStatus, RowSet};
/// use nacos_partition::{Config, Control};
///
/// # async fn retry_timeouts() -> Result<(), nacos_partition::Error> {
/// let control = Control::connect(&Config::load()?).await?;
/// let query = FailedRowQuery::new(FailureStatus::Parked).with_job("send_receipt");
/// for entry in control.list_failed_rows(query).await?.rows {
///     if entry.row.error.contains("timed out") {
///         control.retry_rows(&entry.job, RowSet::from(&entry.row)).await?;
///     }
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Control {
    shared: Arc<SharedState>,
    source: ActionSource,
}

struct SharedState {
    databases: Arc<Databases>,
    reader: Mutex<StatusReader>,
    /// Set by an action, so that the next status does not use cached counts.
    are_counts_stale: AtomicBool,
}

impl Control {
    /// Connects to the databases of `config`. It needs none of the jobs' code, and creates no table.
    ///
    /// # Errors
    ///
    /// [`Error::Database`] if `[database]` cannot be reached, or lacks this release's tables.
    pub async fn connect(config: &Config) -> Result<Self, Error> {
        let databases = run_on_service(connect_to_cluster(config.clone())).await?;
        Ok(Self::new(
            databases,
            NodeTables::default(),
            CountLimits::COMMAND,
        ))
    }

    pub(crate) fn new(databases: Arc<Databases>, tables: NodeTables, limits: CountLimits) -> Self {
        let shared = SharedState {
            reader: Mutex::new(StatusReader::new(databases.clone(), tables, limits)),
            databases,
            are_counts_stale: AtomicBool::new(false),
        };
        Self {
            shared: Arc::new(shared),
            source: ActionSource::from_process(ActionChannel::Rust),
        }
    }

    /// A clone whose actions are recorded under `user`, in place of the process's account.
    #[must_use]
    pub fn with_user(&self, user: impl Into<String>) -> Self {
        self.with_source(ActionSource {
            user: Some(user.into()),
            ..self.source.clone()
        })
    }

    pub(crate) fn with_source(&self, source: ActionSource) -> Self {
        let shared = self.shared.clone();
        Self { shared, source }
    }

    /// Closes the idle connections, as before the process exits. A later call opens new ones.
    pub async fn close(&self) {
        let databases = self.shared.databases.clone();
        SERVICE
            .spawn(async move { databases.close().await })
            .await
            .ok();
    }

    /// Every job and node. It watches the leases for up to 5 s, to tell which nodes are up. Row
    /// counts are cached for 20 times as long as they took, up to 10 s.
    pub async fn get_status(&self) -> Result<Status, Error> {
        self.read_status(None).await
    }

    /// [`get_status`](Self::get_status) with `job` as its only job.
    pub async fn get_job_status(&self, job: &str) -> Result<Status, Error> {
        self.read_status(Some(job.into())).await
    }

    async fn read_status(&self, job: Option<String>) -> Result<Status, Error> {
        let shared = self.shared.clone();
        run_on_service(async move {
            let mut reader = shared.reader.lock().await;
            if shared.are_counts_stale.swap(false, Ordering::Relaxed) {
                reader.invalidate_counts();
            }
            reader.read_status(job.as_deref()).await
        })
        .await
    }

    /// The state of one row. Give a composite key as a tuple. `shard` names a shard or a database,
    /// and is needed if several shards have the key.
    pub async fn explain_row(
        &self,
        job: &str,
        key: impl Into<Key>,
        shard: Option<&str>,
    ) -> Result<Explanation, Error> {
        let (key, shard) = (key.into(), shard.map(String::from));
        let explain =
            move |job: StoredJob| async move { job.explain_row(key, shard.as_deref()).await };
        self.run_on_job(job, explain).await
    }

    /// One page of parked, retrying or skipped rows.
    pub async fn list_failed_rows(&self, query: FailedRowQuery) -> Result<FailedRowPage, Error> {
        let databases = self.shared.databases.clone();
        run_on_service(async move { query.read_page(&databases).await }).await
    }

    /// The latest `limit` rounds of a scheduled job.
    pub async fn list_rounds(&self, job: &str, limit: u32) -> Result<RoundList, Error> {
        let list = move |job: StoredJob| async move { job.list_rounds(limit).await };
        self.run_on_job(job, list).await
    }

    /// The PostgreSQL triggers that wake `job`. With shards in several databases, `shard` must
    /// name one of them.
    pub async fn build_trigger_sql(&self, job: &str, shard: Option<&str>) -> Result<String, Error> {
        let shard = shard.map(String::from);
        let build =
            move |job: StoredJob| async move { job.build_wake_triggers(shard.as_deref()).await };
        self.run_on_job(job, build).await
    }

    /// Runs `operation` on the job with the label `job`.
    pub(crate) async fn run_on_job<T, F>(
        &self,
        job: &str,
        operation: impl FnOnce(StoredJob) -> F + Send + 'static,
    ) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send,
    {
        let (databases, label) = (self.shared.databases.clone(), job.to_owned());
        run_on_service(async move {
            operation(StoredJob::find_by_label(&databases, &label).await?).await
        })
        .await
    }
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut output = f.debug_struct("Control");
        output.field("source", &self.source).finish_non_exhaustive()
    }
}

/// A connection belongs to the runtime that opened it, and the caller's may end before the pool.
async fn run_on_service<T: Send + 'static>(
    operation: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    let result = SERVICE.spawn(operation).await;
    result.map_err(|error| Error::Node(format!("the control operation failed: {error}")))?
}

/// Connects to a database that has the metadata tables.
async fn connect_to_cluster(config: Config) -> Result<Arc<Databases>, Error> {
    let databases = Arc::new(Databases::new(&config, false).await?);
    let (database, url) = (databases.get_default(), config.database.get_redacted_url());
    let read = database.get_inspector().read_metadata_state();
    if let MetadataState::Missing(problem) =
        run_query("read the nacos_partition tables", read).await?
    {
        return Err(Error::Database(format!(
            "the nacos_partition tables in {url} cannot be read: {problem}. The first node to start \
             creates them; check that `database.url` is the one that the nodes use"
        )));
    }
    let result = database.get_migrator().check_format().await;
    result.map_err(|problem| Error::Database(format!("database {url}: {problem}")))?;
    Ok(databases)
}
