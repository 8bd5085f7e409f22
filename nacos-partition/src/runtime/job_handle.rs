//! A job's engine under its mutex, which the job's driver, its executors and the session share.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::metrics::JobMetrics;
use super::reporting::{JobReporter, TrialSink};
use super::shard_set::JobSignals;
use super::{DatabaseLimits, NodeMetrics, ShardSet};
use crate::cluster::{ClusterEvent, JobHealth, JobLink, JobStats, Ownership, Reservation};
use crate::db::{DbError, Row};
use crate::engine::{DrainResult, EngineConfig, Event, JobEngine, OwnerEpoch, RetryWait};
use crate::job::{ContextScope, Descriptor, Handler, Hook, Round, States};
use crate::model::{JobId, JobOptions, JobRole, RowAction, SettingsReport, ShardName, TunedValues};
use crate::storage::Table;

/// Everything that start-up determines about a job, or about its root or one of its shards.
pub(crate) struct PreparedJob {
    pub descriptor: &'static Descriptor,
    pub handler: Handler,
    pub hook: Option<Hook>,
    pub table: Table,
    pub states: Arc<States>,
    /// Its settings and its schedule are those of start-up, like `options` and `tuned_values`.
    pub config: EngineConfig,
    pub options: Arc<JobOptions>,
    pub tuned_values: TunedValues,
    pub shard: Option<PreparedShard>,
}

impl PreparedJob {
    /// The part of a handler's context that all calls under `epoch` share.
    pub(super) fn build_scope(&self, epoch: &OwnerEpoch) -> ContextScope {
        let (number, shard) = (epoch.round.0.cast_unsigned(), self.shard.as_ref());
        let scheduled_at =
            SystemTime::UNIX_EPOCH + Duration::from_millis(epoch.scheduled_at.cast_unsigned());
        ContextScope {
            job: self.descriptor.name,
            table: self.table.format_name().into(),
            database: shard
                .and_then(|it| it.name.database.as_deref())
                .map(Into::into),
            is_sharded: shard.is_some_and(|it| it.is_sharded),
            node: epoch.node.to_string().into(),
            round: self.config.schedule.is_some().then_some(Round {
                number,
                scheduled_at,
            }),
            fencing_token: epoch.token.0.cast_unsigned(),
            reset_count: number,
            repeats_keys: self.table.reuses_keys
                && self.config.schedule.is_none()
                && self.table.spec.kind.get_action() == Some(&RowAction::Delete),
            is_dry_run: false,
        }
    }
}

pub(crate) struct PreparedShard {
    pub name: ShardName,
    /// In the job's list of shards.
    pub index: usize,
    /// False if the job has `database` and no `shards`.
    pub is_sharded: bool,
}

/// What all handles of a node share.
pub(crate) struct NodeContext {
    pub metrics: Arc<NodeMetrics>,
    pub trial_sink: Option<TrialSink>,
    /// Those that have a driver, in all databases.
    pub handles: Mutex<Vec<Weak<JobHandle>>>,
}

impl NodeContext {
    pub fn list_handles(&self) -> Vec<Arc<JobHandle>> {
        Vec::from_iter(self.handles.lock().iter().filter_map(Weak::upgrade))
    }
}

pub(super) struct JobState {
    pub engine: JobEngine<Row>,
    /// By executor index, the parent of the call's token. It is replaced when it is cancelled.
    pub cancellations: Vec<Arc<CancellationToken>>,
    /// Set while a shard is in [`JobSignals::ready_shards`].
    pub listed_index: Option<usize>,
    /// How long handlers have held SQLite's write lock since they last yielded it.
    pub write_lock_time: Duration,
}

impl JobState {
    pub fn get_cancellation(&mut self, index: usize) -> Arc<CancellationToken> {
        let length = self.cancellations.len().max(index + 1);
        self.cancellations.resize_with(length, Arc::default);
        self.cancellations[index].clone()
    }
}

pub(crate) struct JobHandle {
    pub prepared: PreparedJob,
    /// Set for a root, whose executors run the rows of these.
    pub shards: Option<ShardSet>,
    /// Set for a shard.
    pub(super) limits: Option<Arc<DatabaseLimits>>,
    node: Arc<NodeContext>,
    /// Never locked across an `await`.
    state: Mutex<JobState>,
    /// The current options of a job or a root. It is locked before `state`.
    pub(super) options: Mutex<Arc<JobOptions>>,
    pub(super) settings_report: Mutex<SettingsReport>,
    pub(super) reporter: Arc<JobReporter>,
    pub(super) driver_signal: Notify,
    pub(super) signals: Arc<JobSignals>,
    pub(super) refresh_signal: Arc<Notify>,
    /// Whether the job is stopping, runs nothing, and has no outcome left that can commit.
    pub is_stopped: watch::Sender<bool>,
    pub(super) drain_results: watch::Sender<Option<DrainResult>>,
    /// Ends the driver and the executors.
    pub halted: CancellationToken,
    /// Ends each executor after its current call, when the driver has panicked.
    pub(super) executors_halted: CancellationToken,
}

impl JobHandle {
    /// The handle of a job, or of its root. `refresh_signal` is that of its session.
    pub fn new(
        prepared: PreparedJob,
        node: &Arc<NodeContext>,
        refresh_signal: Arc<Notify>,
    ) -> Arc<Self> {
        let reporter = JobReporter {
            job: prepared.descriptor.name,
            table: prepared.descriptor.table,
            shard: None,
            metrics: Arc::new(JobMetrics::new(&node.metrics, &prepared)),
            warnings: Arc::default(),
            alerts: Arc::default(),
            trial_sink: node.trial_sink.clone(),
        };
        Arc::new(Self::build_handle(prepared, node, refresh_signal, reporter))
    }

    /// The handle of one of this root's shards.
    pub fn create_shard(
        &self,
        prepared: PreparedJob,
        limits: Arc<DatabaseLimits>,
        refresh_signal: Arc<Notify>,
    ) -> Arc<Self> {
        let reporter = JobReporter {
            shard: prepared.shard.as_ref().map(|shard| shard.name.to_string()),
            ..JobReporter::clone(&self.reporter)
        };
        let mut shard = Self::build_handle(prepared, &self.node, refresh_signal, reporter);
        (shard.limits, shard.signals) = (Some(limits), self.signals.clone());
        Arc::new(shard)
    }

    fn build_handle(
        prepared: PreparedJob,
        node: &Arc<NodeContext>,
        refresh_signal: Arc<Notify>,
        reporter: JobReporter,
    ) -> Self {
        let (reporter, spec) = (Arc::new(reporter), &prepared.config.spec);
        let state = JobState {
            engine: JobEngine::new(prepared.config.clone(), reporter.clone(), Instant::now()),
            cancellations: Vec::new(),
            listed_index: None,
            write_lock_time: Duration::ZERO,
        };
        Self {
            shards: match &spec.role {
                JobRole::Root(layout) => Some(ShardSet::new(layout.list_shards(&spec.table))),
                _ => None,
            },
            options: Mutex::new(prepared.options.clone()),
            settings_report: Mutex::default(),
            prepared,
            limits: None,
            node: node.clone(),
            state: Mutex::new(state),
            reporter,
            driver_signal: Notify::new(),
            signals: Arc::default(),
            refresh_signal,
            is_stopped: watch::Sender::new(false),
            drain_results: watch::Sender::new(None),
            halted: CancellationToken::new(),
            executors_halted: CancellationToken::new(),
        }
    }

    pub fn get_name(&self) -> &'static str {
        self.prepared.descriptor.name
    }

    /// Tells the other nodes that this one can send the job's alerts.
    pub fn enable_alerts(&self) {
        self.signals.sends_alerts.store(true, Ordering::Relaxed);
    }

    /// Calls `access`, and then wakes the tasks that it has given work to.
    pub(super) fn with_state<T>(&self, access: impl FnOnce(&mut JobState) -> T) -> T {
        let mut state = self.state.lock();
        let result = access(&mut state);
        let wakeups = state.engine.take_wakeups();
        if let Some(shard) = &self.prepared.shard {
            if wakeups.executor_count > 0 && state.listed_index.replace(shard.index).is_none() {
                self.signals.ready_shards.lock().push_back(shard.index);
            }
            if wakeups.root {
                self.signals.root.notify_one();
            }
        }
        let concurrency = state.engine.get_settings().concurrency;
        drop(state);
        if wakeups.driver {
            self.driver_signal.notify_one();
        }
        for _ in 0..wakeups.executor_count.min(concurrency) {
            self.signals.executor.notify_one();
        }
        result
    }

    pub fn with_engine<T>(&self, access: impl FnOnce(&mut JobEngine<Row>) -> T) -> T {
        self.with_state(|state| access(&mut state.engine))
    }

    pub fn handle_event(&self, event: Event<Row>) {
        self.with_engine(|engine| engine.handle_event(event, Instant::now()));
    }

    /// After [`Event::StopRequested`], waits until the job's share can be released.
    pub async fn wait_until_stopped(&self) {
        self.is_stopped
            .subscribe()
            .wait_for(|is_stopped| *is_stopped)
            .await
            .ok();
    }

    /// Waits until no node has work left for the job.
    pub async fn wait_until_drained(&self, retry_wait: RetryWait) -> DrainResult {
        let mut results = self.drain_results.subscribe();
        self.handle_event(Event::DrainRequested(retry_wait));
        results.changed().await.ok();
        let result = results.borrow().clone();
        result.expect("the driver sends only results")
    }

    pub(super) fn report_database_error(&self, step: &str, error: &DbError) {
        self.report_error(error.get_kind().format_message(step, &error.to_string()));
    }

    /// Logs `message`, and stores it as the last error that `status` shows.
    pub fn report_error(&self, mut message: String) {
        if let Some(shard) = &self.reporter.shard {
            message = format!("shard `{shard}`: {message}");
        }
        if let Some(unlogged) = self.reporter.warnings.admit_message() {
            tracing::warn!(job = self.get_name(), unlogged, "{message}");
        }
        self.with_engine(|engine| engine.report_error(message, Instant::now()));
    }
}

impl JobLink for Arc<JobHandle> {
    fn list_node_jobs(jobs: &[Self]) -> Vec<Self> {
        jobs.first().map_or_default(|job| job.node.list_handles())
    }

    fn get_job_id(&self) -> JobId {
        self.prepared.config.id
    }

    fn with_ownership<T>(&self, access: impl FnOnce(&mut Ownership) -> T) -> T {
        self.with_engine(|engine| access(engine.get_ownership()))
    }

    fn send_event(&self, event: ClusterEvent<'_>, now: Instant) {
        self.with_engine(|engine| engine.handle_cluster_event(event, now));
    }

    fn get_health(&self, now: Instant) -> JobHealth {
        let mut health = self.with_engine(|engine| engine.get_health(now));
        // After a panic of the driver, the lease must last until the running handlers have ended.
        health.is_responsive |= self.executors_halted.is_cancelled();
        health
    }

    fn get_stats(&self, now: Instant) -> JobStats {
        let mut stats = self.with_engine(|engine| engine.get_stats(now));
        stats.settings = self.settings_report.lock().clone();
        if let Some(shards) = &self.shards {
            shards.add_stats(&mut stats, now);
        }
        stats.sends_alerts = self.signals.sends_alerts.load(Ordering::Relaxed);
        stats.throttle = Vec::from_iter(self.signals.throttle_statuses.lock().values().cloned());
        stats
    }

    fn list_reservation(&self, now: Instant) -> Option<Reservation> {
        self.with_engine(|engine| engine.list_reservation(now))
    }
}
