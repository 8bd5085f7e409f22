//! Deciding when the load calls for another division of the rows, and when it no longer does.
//!
//! Each node reports its load in its claim. The first member with a backlog proposes a division in
//! its own, and later withdraws it. The claims make any sequence of divisions safe.

mod sampler;

use std::time::{Duration, Instant};

use super::assignment::Assignment;
use super::fetcher::FetchReason;
use super::scan::ScanProgress;
use super::{Command, Pipeline, Requester, Response};
use crate::cluster::Timer;
use crate::model::{Division, Load, Partitioner, reduce_weights};
use sampler::{BacklogSampler, Layout, SamplerProgress};

/// A load is reported once it has lasted this long, so that a trickle of rows writes no claims.
const REPORT_DELAY: Duration = Duration::from_millis(150);

/// By then every other node has reported a backlog that began at the same time, given its `poll`.
const REPORT_LATENCY: Duration = Duration::from_millis(500);

/// How long nodes must have been idle beside a backlog, and their least part of the slots.
const MIN_IMBALANCE_TIME: Duration = Duration::from_millis(100);
const MIN_IDLE_FRACTION: f64 = 0.1;

/// About what it costs the nodes to pass a finished row again.
const RESCAN_TIME_PER_ROW: Duration = Duration::from_micros(1);

/// A shorter backlog keeps the usual division.
const FIRST_REBALANCING_DELAY: Duration = Duration::from_secs(1);

/// Repeated rebalancing waits ever longer, up to this time, in case the backlog cannot be moved.
const MAX_REBALANCING_DELAY: Duration = Duration::from_secs(10);

/// How long all nodes are idle before a division is withdrawn. It doubles if one is needed again soon.
const MIN_HOLD_TIME: Duration = Duration::from_secs(1);
const MAX_HOLD_TIME: Duration = Duration::from_secs(64);

/// How much longer nodes without a backlog keep a division by being busy, as during a hand-over.
const MAX_BUSY_TIME: Duration = Duration::from_secs(3);

/// The least delay after a sample or a new scan of the table, as a multiple of its duration.
const COST_DELAY_FACTOR: u32 = 30;
const MIN_SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Balancer {
    busy_since: Option<Instant>,
    backlog_since: Option<Instant>,
    /// Since when rows have always been waiting for a handler.
    saturated_since: Option<Instant>,
    /// Since when other nodes are idle beside this node's backlog.
    imbalanced_since: Option<Instant>,
    /// Since when all nodes are idle under this node's division.
    all_idle_since: Option<Instant>,
    backlog_ended_at: Option<Instant>,
    /// With the time at which it began.
    sampler: Option<(BacklogSampler, Instant)>,
    next_sample_at: Instant,
    hold_time: Duration,
    withdrawn_at: Option<Instant>,
}

/// Keeps in `since` the time from which `condition` has held, and returns it.
fn track_condition(since: &mut Option<Instant>, condition: bool, now: Instant) -> Option<Instant> {
    *since = condition.then(|| since.unwrap_or(now));
    *since
}

/// How long a backlog lasts before this node proposes any division. `None` if it has no slot.
fn compute_proposal_delay(assignment: &Assignment, scan: &ScanProgress<'_>) -> Option<Duration> {
    // Each change has the table scanned again, so it waits for as long as that takes.
    Some(match assignment.slots.own()?.start {
        0 => scan.full_pass_cost,
        _ => scan.full_pass_cost.max(REPORT_LATENCY),
    })
}

/// How long a division stays in force before it is rebalanced.
fn compute_rebalancing_delay(assignment: &Assignment) -> Duration {
    let Some(division) = assignment.slots.get_division() else {
        return FIRST_REBALANCING_DELAY;
    };
    let exponent = division.sequence.saturating_sub(2).min(9);
    MAX_REBALANCING_DELAY.min(REPORT_LATENCY.mul_f64(1.5f64.powi(exponent as i32)))
}

/// An imbalance must outlast the new scan of the table that rebalancing would cause.
fn compute_min_imbalance_time(assignment: &Assignment, scan: &ScanProgress<'_>) -> Duration {
    let finished_count = scan.row_count.saturating_mul(assignment.loads.len() as u32);
    MIN_IMBALANCE_TIME.max(scan.full_pass_cost + RESCAN_TIME_PER_ROW * finished_count)
}

impl Balancer {
    pub fn new(now: Instant) -> Self {
        Self {
            busy_since: None,
            backlog_since: None,
            saturated_since: None,
            imbalanced_since: None,
            all_idle_since: None,
            backlog_ended_at: None,
            sampler: None,
            next_sample_at: now,
            hold_time: MIN_HOLD_TIME,
            withdrawn_at: None,
        }
    }

    pub fn poll_command<R>(
        &mut self,
        pipeline: &mut Pipeline<R>,
        scan: ScanProgress<'_>,
        timer: &mut Timer,
    ) -> Option<Command> {
        let (now, large_backlog) = (timer.now, pipeline.config.large_backlog?);
        if self.report_load(pipeline, &scan, timer) {
            return Some(Command::RefreshCluster);
        }
        if self.should_withdraw(pipeline, &scan, timer) {
            pipeline.assignment.ownership.propose_division(None);
            return Some(Command::RefreshCluster);
        }
        let (assignment, config) = (&pipeline.assignment, &pipeline.config);
        let is_imbalanced =
            self.backlog_since.is_some() && assignment.get_idle_fraction() >= MIN_IDLE_FRACTION;
        let imbalanced_since = track_condition(&mut self.imbalanced_since, is_imbalanced, now);
        let stable_since = self.backlog_since?.max(assignment.slots_changed_at?);
        if self.sampler.is_some()
            || !assignment.may_propose()
            || !timer.is_due(stable_since + compute_proposal_delay(assignment, &scan)?)
        {
            return None;
        }
        let delay = compute_rebalancing_delay(assignment) + config.settings.poll;
        let rebalance_at =
            imbalanced_since.map(|since| since + compute_min_imbalance_time(assignment, &scan));
        let mut has_lasted = |since: Option<Instant>| {
            (since.zip(rebalance_at))
                .is_some_and(|(since, at)| timer.is_due(at.max(since.max(stable_since) + delay)))
        };
        // More nodes do not speed up a backlog that waits for the database, unless few of them have it.
        let is_saturated = has_lasted(self.saturated_since);
        let is_concentrated = assignment.get_idle_fraction() >= 0.5 && has_lasted(imbalanced_since);
        let has_ranges = matches!(assignment.slots.get_partitioner(), Partitioner::Ranges(_));
        let may_sample = (!assignment.slots.has_blocks() || (has_ranges && is_concentrated))
            && timer.is_due(self.next_sample_at);
        match scan.backlog_position.filter(|_| config.supports_blocks()) {
            Some(position) if is_saturated || may_sample => {
                let mut sampler =
                    BacklogSampler::new(pipeline, position.clone(), large_backlog, is_saturated);
                let operation = sampler.build_listing(config);
                self.sampler = Some((sampler, now));
                Some(Command::Execute(Requester::Balancer, operation))
            }
            _ => is_saturated.then(|| self.propose_division(pipeline, None, true, now)),
        }
    }

    /// Returns whether it has reported a new backlog, which the other nodes should see soon.
    fn report_load<R>(
        &mut self,
        pipeline: &mut Pipeline<R>,
        scan: &ScanProgress<'_>,
        timer: &mut Timer,
    ) -> bool {
        let (assignment, now) = (&mut pipeline.assignment, timer.now);
        let waiting_count =
            assignment.get_queued_count() + pipeline.fetcher.count_keys(FetchReason::Scan);
        let is_runnable = assignment.is_shared() && assignment.is_runnable(now);
        let has_backlog = is_runnable
            && (scan.backlog_position.is_some()
                || waiting_count >= pipeline.config.settings.get_row_capacity());
        let is_busy = has_backlog
            || (assignment.is_shared() && !assignment.ownership.is_settled())
            || (is_runnable && (waiting_count > 0 || scan.is_urgent));
        track_condition(
            &mut self.saturated_since,
            assignment.get_queued_count() > 0,
            now,
        );
        let starts = [
            (
                Load::Backlog,
                track_condition(&mut self.backlog_since, has_backlog, now),
            ),
            (
                Load::Busy,
                track_condition(&mut self.busy_since, is_busy, now),
            ),
        ];
        let mut has_lasted = |since: Instant| timer.is_due(since + REPORT_DELAY);
        let lasting = starts
            .into_iter()
            .find(|(_, since)| since.is_some_and(&mut has_lasted));
        let load = lasting.map_or(Load::Idle, |(load, _)| load);
        assignment.ownership.report_load(load) != load && load == Load::Backlog
    }

    fn should_withdraw<R>(
        &mut self,
        pipeline: &Pipeline<R>,
        scan: &ScanProgress<'_>,
        timer: &mut Timer,
    ) -> bool {
        let assignment = &pipeline.assignment;
        let has_proposal = assignment.ownership.get_proposal().is_some();
        let are_all_idle = has_proposal && assignment.loads.values().all(Load::is_idle);
        let idle_since = track_condition(&mut self.all_idle_since, are_all_idle, timer.now);
        let hold_time = self.hold_time.max(scan.full_pass_cost * COST_DELAY_FACTOR);
        let has_ended = has_proposal && !assignment.has_backlog();
        let ended_at = track_condition(&mut self.backlog_ended_at, has_ended, timer.now);
        let has_expired = [idle_since, ended_at.map(|time| time + MAX_BUSY_TIME)]
            .into_iter()
            .flatten()
            .any(|since| timer.is_due(since + hold_time));
        if has_expired {
            self.withdrawn_at = Some(timer.now);
        }
        has_expired || (has_proposal && !assignment.is_shared())
    }

    pub fn handle_response<R>(
        &mut self,
        pipeline: &mut Pipeline<R>,
        response: Response<R>,
        now: Instant,
    ) {
        let Some((mut sampler, started_at)) = self.sampler.take() else {
            return;
        };
        let layout = match sampler.handle_response(pipeline, response, now) {
            SamplerProgress::Continue(operation) => {
                self.sampler = Some((sampler, started_at));
                let command = Command::Execute(Requester::Balancer, operation);
                return pipeline.outbox.push_back(command);
            }
            SamplerProgress::Finished(layout) => layout,
        };
        self.next_sample_at = now + MIN_SAMPLE_INTERVAL.max((now - started_at) * COST_DELAY_FACTOR);
        let assignment = &pipeline.assignment;
        let is_current = sampler.division.as_ref() == assignment.slots.get_division()
            && assignment.may_propose();
        let must_rebalance = sampler.is_rebalancing && self.imbalanced_since.is_some();
        let needs_blocks = layout.is_some() && !sampler.is_rebalancing;
        if is_current && (must_rebalance || needs_blocks) {
            let command = self.propose_division(pipeline, layout, must_rebalance, now);
            pipeline.outbox.push_back(command);
        }
    }

    /// Without a `layout`, the backlog is small, and a new hash spreads what is left of it.
    fn propose_division<R>(
        &mut self,
        pipeline: &mut Pipeline<R>,
        layout: Option<Layout>,
        is_rebalancing: bool,
        now: Instant,
    ) -> Command {
        if let Some(withdrawn_at) = self.withdrawn_at.take() {
            self.hold_time = match now - withdrawn_at < MAX_HOLD_TIME {
                true => (self.hold_time * 2).min(MAX_HOLD_TIME),
                false => MIN_HOLD_TIME,
            };
        }
        let assignment = &mut pipeline.assignment;
        let previous = assignment.slots.get_division();
        let sequence = previous.map_or(1, |it| it.sequence.saturating_add(1));
        let own_id = assignment.slots.get_own_id();
        let members = assignment.loads.iter().map(|(node, load)| {
            let has_backlog = *load == Load::Backlog || Some(*node) == own_id;
            (*node, is_rebalancing && has_backlog)
        });
        let (partitioner, boundaries) = match layout {
            None => (Partitioner::create_rehash(sequence), Vec::new()),
            Some(Layout::Blocks(size)) => (Partitioner::Blocks(size), Vec::new()),
            Some(Layout::Ranges(boundaries)) => {
                (Partitioner::create_ranges(&boundaries), boundaries)
            }
        };
        let division = Division {
            sequence,
            partitioner,
            boundaries,
            reductions: reduce_weights(previous, members),
        };
        assignment.ownership.propose_division(Some(division));
        self.imbalanced_since = None;
        Command::RefreshCluster
    }
}
