//! The path from a page of rows to their committed outcomes, which the engine's parts share.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::{FxHashMap, FxHashSet};

use super::admission::{CircuitBreaker, FailureSource, RateLimiter};
use super::assignment::Assignment;
use super::calls::RunningCalls;
use super::completer::{self, Completer};
use super::crashes::{self, CrashDetector};
use super::fairness::Backlog;
use super::fetcher::{self, Fetcher};
use super::ordering::GroupQueue;
use super::page_size::{MAX_PAGE_ROWS, PageSizer};
use super::queue::{QueueEnd, QueueKind, QueuedRow, RowMetadata, RowQueue};
use super::refresh::{self, Refresher};
use super::retry::{Outage, RetryPolicy};
use super::{Command, EngineConfig, OwnerEpoch, PendingCompletion};
use crate::cluster::{TableRead, Timer};
use crate::model::{CommitReport, Key, Outcome, RowSelection};

/// Receives what the engine has done, for logs, metrics and `testing::Trial`.
pub(crate) trait OutcomeSink: Send + Sync {
    /// The outcomes of `rows` have committed.
    fn record_outcomes(&self, rows: &[PendingCompletion]);
    /// This node's share has changed.
    fn record_handover(&self) {}
    /// The circuit breaker has opened.
    fn record_circuit_opened(&self, _source: FailureSource) {}
}

/// Which tasks have been given work.
#[derive(Debug, Default)]
pub(crate) struct Wakeups {
    pub driver: bool,
    /// The driver of a shard's root.
    pub root: bool,
    pub executor_count: usize,
}

pub(super) struct Pipeline<R> {
    pub config: EngineConfig,
    pub assignment: Assignment,
    pub fetcher: Fetcher,
    pub groups: GroupQueue,
    /// The groups that the tenant reader has found. They do not wait behind those of the scan.
    pub tenant_groups: GroupQueue,
    pub backlog: Backlog,
    pub queue: RowQueue<R>,
    pub refresher: Refresher<R>,
    pub page_sizer: PageSizer,
    pub rate_limiter: RateLimiter,
    /// Has a rate only while the database is overloaded.
    pub throttle: RateLimiter,
    pub breaker: CircuitBreaker,
    pub crashes: CrashDetector,
    pub calls: RunningCalls,
    pub retry_policy: RetryPolicy,
    pub completer: Completer,
    pub sink: Arc<dyn OutcomeSink>,

    /// The queue that the previous call took its rows from.
    pub last_queue_kind: QueueKind,
    /// Set when rows behind the scan's cursor may have become startable.
    pub is_full_scan_requested: bool,
    pub is_poll_requested: bool,
    /// When to look for failed rows that are due.
    pub retry_poll_at: Instant,
    pub outbox: VecDeque<Command>,
    pub wakeups: Wakeups,
    pub done_count: u64,
    pub failed_count: u64,
}

impl<R> Pipeline<R> {
    pub fn new(config: EngineConfig, sink: Arc<dyn OutcomeSink>, now: Instant) -> Self {
        let settings = &config.settings;
        Self {
            assignment: Assignment::new(&config),
            fetcher: Fetcher::default(),
            groups: GroupQueue::default(),
            tenant_groups: GroupQueue::default(),
            backlog: Backlog::default(),
            queue: RowQueue::default(),
            refresher: Refresher::new(now),
            page_sizer: PageSizer::new(settings, config.memory_budget.clone()),
            rate_limiter: RateLimiter::new(settings.rate, now),
            throttle: RateLimiter::new(None, now),
            breaker: CircuitBreaker::new(settings.failure_threshold),
            crashes: CrashDetector::default(),
            calls: RunningCalls::new(&config, now),
            retry_policy: RetryPolicy::new(settings, config.seed),
            completer: Completer::new(now),
            config,
            sink,
            last_queue_kind: QueueKind::New,
            is_full_scan_requested: true,
            is_poll_requested: false,
            retry_poll_at: now,
            outbox: VecDeque::new(),
            wakeups: Wakeups::default(),
            done_count: 0,
            failed_count: 0,
        }
    }

    pub fn poll_command(&mut self, timer: &mut Timer) -> Option<Command> {
        if self.assignment.is_idle() {
            self.page_sizer.release_memory();
            self.assignment.ownership.release_memory();
        }
        (self.outbox.pop_front())
            .or_else(|| completer::poll_command(self, timer))
            .or_else(|| refresh::poll_command(self, timer.now))
            .or_else(|| crashes::poll_command(self, timer))
            .or_else(|| fetcher::poll_command(self, timer))
    }

    /// While the breaker is open, a short queue leaves the rest of the table to the prober.
    pub fn get_page_size(&self) -> usize {
        let limit = if self.breaker.is_open() {
            8
        } else {
            usize::MAX
        };
        self.page_sizer.get_page_size().min(limit)
    }

    /// Whether a read for the queue of this `kind` should be sent.
    pub fn needs_rows(&self, kind: QueueKind) -> bool {
        if self.config.is_ordered() {
            return self.groups.has_capacity();
        }
        let row_count = self.queue[kind].len() - self.queue.get_tenant_read_count(kind);
        row_count <= self.get_page_size() / 2 && self.has_capacity()
    }

    /// Whether memory and the completer's backlog allow more rows to be read.
    pub fn has_capacity(&self) -> bool {
        self.has_tenant_capacity()
            && self.completer.get_buffered_count() <= 2 * self.page_sizer.get_max_rows()
    }

    /// The same for the tenant reader. Its limit is above the backlog that the scan can cause, so
    /// that a small tenant does not wait for one commit of the scan's rows at each read.
    pub fn has_tenant_capacity(&self) -> bool {
        self.queue.get_byte_count() <= self.page_sizer.get_max_bytes()
            && self.completer.get_buffered_count() <= 4 * self.page_sizer.get_max_rows()
            && self.completer.get_deferred_count() <= 2 * MAX_PAGE_ROWS
            && !self.refresher.is_active()
    }

    /// Call just before reading the table.
    pub fn begin_read(&mut self, now: Instant) -> (TableRead, RowSelection) {
        let Assignment {
            ownership, record, ..
        } = &mut self.assignment;
        let selection = RowSelection {
            share: ownership.get_share().cloned(),
            includes_waiting: false,
            ..record.select_all_work(self.config.key_kind)
        };
        (ownership.begin_read(now), selection)
    }

    /// When the rate limiters and the circuit breaker allow the next call.
    pub fn get_next_start_time(&self) -> Option<Instant> {
        (self.rate_limiter.get_next_start_time())
            .max(self.throttle.get_next_start_time())
            .max(self.breaker.get_next_start_time())
    }

    pub fn get_outage(&self) -> Outage {
        match self.breaker.is_open() {
            false => Outage::None,
            true if self.queue[QueueKind::New].is_empty() => Outage::WithoutNewRows,
            true => Outage::WithNewRows,
        }
    }

    pub fn build_completion(
        &mut self,
        key: Key,
        metadata: RowMetadata,
        epoch: &Arc<OwnerEpoch>,
        outcome: Outcome,
    ) -> PendingCompletion {
        let outage = self.get_outage();
        let failure = self
            .retry_policy
            .build_failure(&key, &metadata, outcome, outage);
        PendingCompletion {
            key,
            metadata,
            epoch: epoch.clone(),
            failure,
        }
    }

    /// Returns a started row to the front of the queue, for a batch of at most `batch_limit` rows.
    pub fn requeue_row(
        &mut self,
        (item, metadata): QueuedRow<R>,
        batch_limit: usize,
        now: Instant,
    ) {
        if self
            .assignment
            .ownership
            .requeue_unit(metadata.unit, metadata.generation)
        {
            self.queue.push_row(
                (
                    item,
                    RowMetadata {
                        batch_limit,
                        ..metadata
                    },
                ),
                QueueEnd::Front,
            );
            self.wakeups.executor_count += 1;
        } else {
            self.abandon_row(item.key, metadata, now);
        }
    }

    /// Releases a started row that has no outcome, and has it read again.
    pub fn abandon_row(&mut self, key: Key, metadata: RowMetadata, now: Instant) {
        self.assignment.ownership.finish_unit(metadata.unit);
        self.fetcher.schedule_revisit(key, now);
        if self.config.is_ordered() {
            self.groups.defer_group(metadata.unit, metadata.group);
        }
        self.wakeups.driver = true;
    }

    /// Releases `rows`, whose plan has committed with `report`.
    pub fn release_rows(
        &mut self,
        mut rows: Vec<PendingCompletion>,
        report: CommitReport,
        now: Instant,
    ) {
        let mut recorded =
            FxHashMap::from_iter(report.recorded.into_iter().map(|it| (it.key.clone(), it)));
        let rejected = FxHashSet::from_iter(report.rejected.into_iter().map(|(key, _)| key));
        self.page_sizer
            .record_accepted_outcomes(rows.len().saturating_sub(rejected.len()));
        for row in &mut rows {
            if !recorded.is_empty()
                && let Some(failure) = recorded.remove(&row.key)
            {
                row.failure = Some(Box::new(failure));
            }
            self.assignment.ownership.finish_unit(row.metadata.unit);
            if self.config.is_ordered() {
                let groups = match row.metadata.is_from_tenant_read {
                    true => &mut self.tenant_groups,
                    false => &mut self.groups,
                };
                groups.push_group(row.metadata.unit, row.metadata.group.take(), QueueEnd::Back);
            }
            let Some(failure) = &row.failure else {
                self.done_count += 1;
                self.record_success(FailureSource::Completion);
                continue;
            };
            self.failed_count += u64::from(row.has_failed());
            if let Some(due_at) = failure.delay.and_then(|delay| now.checked_add(delay)) {
                self.retry_poll_at = self.retry_poll_at.min(due_at);
                self.wakeups.driver = true;
            }
            if row.metadata.get_attempts() == 0 && rejected.contains(&row.key) {
                self.record_failure(FailureSource::Completion, now);
            }
        }
        self.sink.record_outcomes(&rows);
        // Waking the driver for each handler's transaction would slow a busy job.
        self.wakeups.driver |=
            self.assignment.is_idle() || self.config.is_ordered() || self.breaker.is_open();
    }

    pub fn record_success(&mut self, source: FailureSource) {
        if self.breaker.record_success(source) {
            tracing::debug!(job = self.config.spec.name, "circuit breaker closed");
            self.wake_all_executors();
            self.wakeups.driver = true;
        }
    }

    pub fn record_failure(&mut self, source: FailureSource, now: Instant) {
        if self.breaker.record_failure(source, now) {
            self.sink.record_circuit_opened(source);
            self.drop_queued_rows(now);
        }
    }

    pub fn wake_all_executors(&mut self) {
        self.wakeups.executor_count += self.assignment.get_queued_count();
    }

    /// Drops the rows that have not started, and has them read again.
    pub fn drop_queued_rows(&mut self, now: Instant) {
        self.assignment.ownership.invalidate_queue();
        self.queue = RowQueue::default();
        self.groups = GroupQueue::default();
        self.tenant_groups = GroupQueue::default();
        self.fetcher.clear_keys();
        self.refresher.cancel_refresh();
        self.request_full_scan(now);
    }

    pub fn request_full_scan(&mut self, now: Instant) {
        self.is_full_scan_requested = true;
        self.retry_poll_at = now;
        self.wakeups.driver = true;
    }

    /// The cancelled rows use no attempt.
    pub fn cancel_handlers(&mut self, spared_indexes: Vec<usize>, now: Instant) {
        self.drop_queued_rows(now);
        self.outbox
            .push_front(Command::CancelHandlers { spared_indexes });
    }
}
