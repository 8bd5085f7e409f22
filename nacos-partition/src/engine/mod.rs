//! One job on one node, as a state machine: which rows to read, start, commit and retry.
//!
//! Nothing here does I/O or reads a clock. A driver polls [`JobEngine`] for commands and returns
//! their results as events. Executors call its batch methods around each handler call.

mod admission;
mod assignment;
mod balancer;
mod calls;
mod command;
mod completer;
mod config;
mod crashes;
mod drain;
mod drain_waiter;
mod execution;
mod fairness;
mod fetcher;
mod intake;
mod leader;
mod ordering;
mod page_size;
mod pipeline;
mod queue;
mod refresh;
mod retry;
mod retry_poller;
mod scan;
mod settings;
mod shards;
#[cfg(test)]
pub(crate) mod tests;
mod throttle;
mod turn;
mod wait_time;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use admission::{FailureSource, RateLimiter};
pub(crate) use assignment::OwnerEpoch;
pub(crate) use calls::HOOK_INDEX;
pub(crate) use command::{Command, Event, Operation, Requester, Response, RoundClosure, Sweep};
pub(crate) use config::EngineConfig;
pub(crate) use drain::RetryWait;
pub(crate) use drain_waiter::DrainResult;
pub(crate) use execution::{Batch, HandlerResult, Readiness};
pub(crate) use page_size::{MemoryBudget, PAGE_BYTES};
pub(crate) use pipeline::{OutcomeSink, Wakeups};
pub(crate) use retry::PendingCompletion;
pub(crate) use shards::ProgressBuilder;
pub(crate) use throttle::{
    Assessment, JobLoad, RateController, Reading, SignalEvaluator, SignalLimits, ThrottleGate,
};
pub(crate) use turn::Turn;

use crate::cluster::{
    ClusterEvent, JobHealth, JobStats, Ownership, Reservation, Slots, StartPermission, Timer,
};
use crate::model::{LEADER_UNIT, Missed, RoundNumber};
use balancer::Balancer;
use drain_waiter::DrainWaiter;
use fairness::TenantReader;
use leader::Leader;
use ordering::GroupReader;
use pipeline::Pipeline;
use retry_poller::RetryPoller;
use scan::{DueScheduler, Prober, ScanScheduler};
use wait_time::WaitTracker;

/// The longest interval between polls, which show the session that the driver is responsive.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);

/// An error is shown to operators for this long after its last occurrence.
const ERROR_DISPLAY_TIME: Duration = Duration::from_secs(15);

/// `R` is the row payload, which the engine never inspects.
pub(crate) struct JobEngine<R> {
    pipeline: Pipeline<R>,
    scheduler: ScanScheduler,
    /// For a job with `due`, it replaces `scheduler`.
    due_scheduler: Option<DueScheduler<R>>,
    prober: Prober,
    retry_poller: RetryPoller,
    group_reader: GroupReader,
    tenant_reader: TenantReader,
    balancer: Balancer,
    leader: Leader,
    wait_tracker: WaitTracker,
    drain_waiter: Option<DrainWaiter>,
    /// Only a shard needs one.
    turn: Turn,
    /// The operations and commits that have not been answered.
    pending_command_count: usize,
    polled_at: Instant,
    next_deadline: Option<Instant>,
    /// The latest expiry, of the lease or of the reservations, at which calls were cancelled.
    handled_expiry: Option<Instant>,
    last_error: Option<(Instant, String)>,
}

impl<R> JobEngine<R> {
    pub fn new(config: EngineConfig, sink: Arc<dyn OutcomeSink>, now: Instant) -> Self {
        Self {
            scheduler: ScanScheduler::new(&config, now),
            due_scheduler: config.spec.due.is_some().then(|| DueScheduler::new(now)),
            prober: Prober::default(),
            retry_poller: RetryPoller::default(),
            group_reader: GroupReader::default(),
            tenant_reader: TenantReader::new(now),
            balancer: Balancer::new(now),
            leader: Leader::new(&config, now),
            drain_waiter: None,
            wait_tracker: WaitTracker::new(now),
            pipeline: Pipeline::new(config, sink, now),
            turn: Turn::Released,
            pending_command_count: 0,
            polled_at: now,
            next_deadline: None,
            handled_expiry: None,
            last_error: None,
        }
    }

    /// Call until it returns `None`, after every event, wake-up and deadline.
    pub fn poll_command(&mut self, now: Instant) -> Option<Command> {
        let timer = &mut Timer::new(now);
        self.polled_at = now;
        timer.is_due(now + HEARTBEAT_INTERVAL.min(self.pipeline.config.lease / 4));
        self.cancel_expired_calls(timer);
        let pipeline = &mut self.pipeline;
        if let Some(due_scheduler) = &mut self.due_scheduler {
            due_scheduler.poll_release(pipeline, timer);
        }
        let is_shard = pipeline.config.is_shard();
        let may_read = !is_shard || self.turn.allows_reads(now);
        let command = pipeline.poll_command(timer);
        let command = command.or_else(|| may_read.then(|| self.poll_readers(timer))?);
        let pipeline = &mut self.pipeline;
        let scan = self.scheduler.get_progress(timer);
        let command = command
            .or_else(|| self.balancer.poll_command(pipeline, scan, timer))
            .or_else(|| self.leader.poll_command(pipeline, may_read, timer))
            .or_else(|| self.drain_waiter.as_mut()?.poll_command(pipeline, timer));
        if let Some(Command::Execute(_, Operation::CloseRound(_))) = command {
            let units = std::iter::once(LEADER_UNIT);
            pipeline.calls.begin_call(HOOK_INDEX, units, now);
        }
        match command {
            Some(Command::Execute(..) | Command::Commit(_)) => self.pending_command_count += 1,
            None if is_shard => self.turn = self.turn.advance(self.get_activity(now), timer),
            _ => {}
        }
        self.next_deadline = timer.next_deadline;
        command
    }

    fn poll_readers(&mut self, timer: &mut Timer) -> Option<Command> {
        let (pipeline, now) = (&mut self.pipeline, timer.now);
        let scans_keys = (self.due_scheduler.as_ref()).is_none_or(|it| it.needs_key_scan);
        let full_scan_at = scans_keys.then_some(self.scheduler.full_scan_at);
        self.wait_tracker.update_age(pipeline, full_scan_at, now);
        (self.due_scheduler.as_mut())
            .and_then(|it| it.poll_command(pipeline, timer))
            .or_else(|| scans_keys.then(|| self.scheduler.poll_command(pipeline, timer))?)
            .or_else(|| self.tenant_reader.poll_command(pipeline, timer))
            .or_else(|| self.retry_poller.poll_command(pipeline, timer))
            .or_else(|| self.prober.poll_command(pipeline, now))
            .or_else(|| self.group_reader.poll_command(pipeline, now))
    }

    /// A lapse cancels the calls that are not reserved, and the reservations' end cancels the rest.
    fn cancel_expired_calls(&mut self, timer: &mut Timer) {
        let pipeline = &mut self.pipeline;
        let lease_expiry = pipeline.assignment.ownership.get_lease_expiry();
        let Some(lease_expiry) = lease_expiry.filter(|expiry| timer.is_due(*expiry)) else {
            return;
        };
        let reservation_expiry = lease_expiry + pipeline.calls.get_reservation_time();
        let (expiry, spared_indexes) = match timer.is_due(reservation_expiry) {
            true => (reservation_expiry, Vec::new()),
            false => (lease_expiry, pipeline.calls.list_reserved_indexes()),
        };
        if self.handled_expiry.replace(expiry) != Some(expiry) {
            pipeline.cancel_handlers(spared_indexes, timer.now);
        }
    }

    /// When [`poll_command`](Self::poll_command) must be called again if nothing else happens.
    pub fn get_next_deadline(&self) -> Option<Instant> {
        self.next_deadline
    }

    pub fn handle_event(&mut self, mut event: Event<R>, now: Instant) {
        let pipeline = &mut self.pipeline;
        if let Event::OperationFinished(..) | Event::CommitFinished(_) = event {
            self.pending_command_count -= 1;
        }
        if let Event::OperationFinished(_, Response::JobRecord(record, _)) = &mut event {
            let missed = pipeline
                .config
                .schedule
                .as_ref()
                .map_or(Missed::Latest, |it| it.1);
            pipeline.assignment.links.add_root_state(record, missed);
        }
        if let Event::OperationFinished(requester, response) = &event {
            self.wait_tracker.record_response(*requester, response, now);
        }
        match event {
            Event::OperationFinished(requester, response) => match requester {
                Requester::Scheduler => self.scheduler.handle_response(pipeline, response, now),
                Requester::DueScheduler(cursor) => {
                    if let Some(due_scheduler) = &mut self.due_scheduler {
                        due_scheduler.handle_response(pipeline, cursor, response, now);
                    }
                }
                Requester::Fetcher(reason) => {
                    fetcher::handle_response(pipeline, reason, response, now)
                }
                Requester::Refresher => refresh::handle_response(pipeline, response, now),
                Requester::CrashDetector => crashes::handle_response(pipeline, response),
                Requester::RetryPoller => {
                    self.retry_poller.handle_response(pipeline, response, now)
                }
                Requester::Prober => self.prober.handle_response(pipeline, response, now),
                Requester::GroupReader => {
                    self.group_reader.handle_response(pipeline, response, now)
                }
                Requester::TenantReader => {
                    self.tenant_reader.handle_response(pipeline, response, now)
                }
                Requester::Balancer => self.balancer.handle_response(pipeline, response, now),
                Requester::Leader => {
                    pipeline.calls.end_call(HOOK_INDEX);
                    self.leader.handle_response(pipeline, response, now)
                }
                Requester::DrainWaiter => {
                    let waiter = self.drain_waiter.as_mut();
                    let command = waiter.and_then(|it| it.handle_response(pipeline, response, now));
                    self.drain_waiter
                        .take_if(|_| matches!(command, Some(Command::FinishDrain(_))));
                    pipeline.outbox.extend(command);
                }
            },
            Event::CommitFinished(result) => completer::handle_result(pipeline, result, now),
            Event::PrimaryChanged => self.leader.has_primary_changed = true,
            Event::RowsWritten => pipeline.is_poll_requested = true,
            Event::TablePolled {
                has_match: true, ..
            } => self.scheduler.resume_polls(now),
            Event::TablePolled { sent_at, .. } => {
                (self.scheduler).postpone_polls(sent_at, pipeline.config.settings.poll)
            }
            Event::DrainRequested(retry_wait) => {
                self.drain_waiter
                    .get_or_insert_with(|| DrainWaiter::new(retry_wait, now));
            }
            Event::StopRequested => {
                pipeline.assignment.ownership.deactivate_claim();
                pipeline.drop_queued_rows(now);
            }
            Event::GraceExpired => pipeline.cancel_handlers(Vec::new(), now),
        }
        pipeline.wakeups.driver = true;
    }

    pub fn handle_cluster_event(&mut self, event: ClusterEvent<'_>, now: Instant) {
        if assignment::handle_cluster_event(&mut self.pipeline, event, now) {
            self.pipeline.wakeups.driver = true;
        }
    }

    /// The tasks that the calls since the previous one have given work to.
    pub fn take_wakeups(&mut self) -> Wakeups {
        std::mem::take(&mut self.pipeline.wakeups)
    }

    /// Shows `message` to operators.
    pub fn report_error(&mut self, message: String, now: Instant) {
        self.last_error = Some((now, message));
    }

    pub fn get_health(&self, now: Instant) -> JobHealth {
        let pipeline = &self.pipeline;
        JobHealth {
            is_responsive: now - self.polled_at < pipeline.config.lease,
            is_changing: pipeline.assignment.is_changing(),
            listing_deadline: pipeline.calls.get_listing_deadline(now),
            has_reserved_call: !pipeline.calls.list_reserved_indexes().is_empty(),
            call_count: pipeline.calls.count_handler_calls(),
            has_suspect: crashes::has_suspect(pipeline, now),
            is_restricted: pipeline.crashes.permission != StartPermission::Shared,
        }
    }

    pub fn get_stats(&self, now: Instant) -> JobStats {
        let (pipeline, last_error) = (&self.pipeline, self.last_error.as_ref());
        let recent_error = last_error.filter(|(at, _)| now - *at < ERROR_DISPLAY_TIME);
        let to_millis = |age: Duration| age.as_millis() as u64;
        JobStats {
            done: pipeline.done_count,
            failed: pipeline.failed_count,
            rate: 0.0,
            in_flight: pipeline.assignment.get_in_flight_count() as u64,
            is_circuit_open: pipeline.breaker.is_open(),
            last_error: recent_error.map(|(_, message)| message.clone()),
            settings: Default::default(),
            oldest_waiting_ms: (self.wait_tracker.get_oldest_age(now)).map(to_millis),
            oldest_running_ms: (pipeline.calls.get_oldest_start()).map(|at| to_millis(now - at)),
            ..JobStats::default()
        }
    }

    pub fn list_reservation(&mut self, now: Instant) -> Option<Reservation> {
        let Pipeline { calls, config, .. } = &mut self.pipeline;
        calls.list_reservation(config, now)
    }

    pub fn get_ownership(&mut self) -> &mut Ownership {
        &mut self.pipeline.assignment.ownership
    }

    pub fn get_slots(&self) -> &Slots {
        &self.pipeline.assignment.slots
    }

    /// The ledger's round, unless the job is paused or has no rows.
    pub fn get_running_round(&self) -> Option<RoundNumber> {
        let record = &self.pipeline.assignment.record;
        (record.pause_reason.is_none() && !self.pipeline.config.is_root())
            .then_some(record.round.number)
    }

    /// The time since the whole table was last scanned, while the job could start rows.
    pub fn get_full_scan_age(&self, now: Instant) -> Duration {
        let (by_key, due_scheduler) = (self.scheduler.full_scan_at, self.due_scheduler.as_ref());
        now - due_scheduler.map_or(by_key, |it| it.full_scan_at.max(by_key))
    }

    /// Whether a stop was requested, nothing is running, and every outcome has committed.
    pub fn is_stopped(&self) -> bool {
        let ownership = &self.pipeline.assignment.ownership;
        !ownership.is_active() && ownership.get_held_count() == 0
    }
}
