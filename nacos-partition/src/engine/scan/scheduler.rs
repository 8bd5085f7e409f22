//! Which range of keys to scan next.
//!
//! If a pass over the whole table is cheap, it is made at every poll. Otherwise the scan follows
//! the table's tail, and the further back a range starts, the longer the delays between its steps.

mod delays;

use std::time::{Duration, Instant};

use super::index_poll::IndexPoll;
use super::pacer::{ScanPacer, ScanPass, UrgentRange, get_wasted_time};
use super::watermarks::{self, HighWatermarks};
use crate::cluster::{TableRead, Timer};
use crate::engine::fetcher::FetchReason;
use crate::engine::queue::QueueKind;
use crate::engine::{Command, EngineConfig, Operation, Pipeline, Requester, Response};
use crate::model::{Key, Page, Projection, RowQuery, SEEK_TIMEOUT, ScanRequest, Share};

/// Each range starts at the highest key of this long ago.
const RANGE_AGES: [Duration; 4] = [
    Duration::MAX,
    watermarks::RETENTION,
    Duration::from_secs(5),
    Duration::ZERO,
];
const FULL_RANGE: usize = 0;
const TAIL_RANGE: usize = RANGE_AGES.len() - 1;

/// Delay after an empty scan step, as a multiple of its duration. Does not apply to the tail range.
pub(super) const IDLE_DELAY_FACTOR: u32 = 30;

/// The same for the full range of integer keys. Other keys may be inserted in any order, so that
/// only a full pass finds new rows.
const INTEGER_FULL_RANGE_DELAY_FACTOR: u32 = 400;

/// While full passes are cheap, the highest key is read only in case they become slow.
const POLLS_PER_KEY_READ: u32 = 6;

/// A pass that has lasted this long excludes newer keys, so that the next pass can start.
const LONG_PASS: Duration = Duration::from_secs(10);

/// The most keys in one read, where most of them belong to other nodes.
pub(super) const MAX_PAGE_KEYS: usize = 16_384;

/// The position in a cycle, which reads the highest key and then takes one step of each range.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CycleStep {
    Sleep,
    IndexPoll,
    Range(usize),
}

enum PendingRead {
    /// With the time at which it was sent, and whether it is the poll of the tail range.
    HighestKey(Instant, bool),
    Rows(PendingPage),
}

struct PendingPage {
    /// `None` for the index poll.
    range: Option<usize>,
    read: TableRead,
    limit: usize,
    has_columns: bool,
    is_seek_from_start: bool,
    /// How long the queue was full before the read.
    wait_time: Duration,
}

/// What the scan shows of this node's load.
pub(crate) struct ScanProgress<'a> {
    /// The cursor of a pass that is finding rows.
    pub backlog_position: Option<&'a Key>,
    /// Whether rows that this node has gained have yet to be looked for.
    pub is_urgent: bool,
    pub full_pass_cost: Duration,
    /// The rows that the current full pass has found.
    pub row_count: u32,
}

pub(crate) struct ScanScheduler {
    ranges: [ScanPacer; RANGE_AGES.len()],
    watermarks: HighWatermarks,
    index_poll: IndexPoll,
    /// The full pass that follows the current one.
    next_full_pass: Option<UrgentRange>,
    /// The share that the full pass began with, if it is one of blocks.
    block_share: Option<Share>,
    step: CycleStep,
    pending: Option<PendingRead>,
    waiting_since: Option<Instant>,
    /// When a backlog of outcomes first delayed the next full pass.
    delayed_since: Option<Instant>,
    /// Whether the latest shared poll has postponed the ranges.
    is_postponed: bool,
    pub full_scan_at: Instant,
}

impl ScanScheduler {
    pub fn new(config: &EngineConfig, now: Instant) -> Self {
        let get_delay_factor = |range| match range {
            TAIL_RANGE => 0,
            FULL_RANGE if config.key_kind.is_integer() => INTEGER_FULL_RANGE_DELAY_FACTOR,
            _ => IDLE_DELAY_FACTOR,
        };
        let max_delay = config.settings.max_delay;
        Self {
            ranges: std::array::from_fn(|range| {
                ScanPacer::new(get_delay_factor(range), max_delay, now)
            }),
            watermarks: HighWatermarks::default(),
            index_poll: IndexPoll::new(now),
            next_full_pass: None,
            block_share: None,
            step: CycleStep::Sleep,
            pending: None,
            waiting_since: None,
            delayed_since: None,
            is_postponed: false,
            full_scan_at: now,
        }
    }

    pub fn get_progress(&self, timer: &mut Timer) -> ScanProgress<'_> {
        let due_ranges = self
            .ranges
            .iter()
            .filter(|range| range.pass.is_some() && timer.is_due(range.due_at));
        let mut passes = due_ranges.flat_map(|range| &range.pass);
        let full_range = &self.ranges[FULL_RANGE];
        ScanProgress {
            backlog_position: (passes.find(|pass| pass.get_row_count() > 0))
                .and_then(|pass| pass.cursor.position.as_ref()),
            is_urgent: self.next_full_pass.is_some()
                || full_range.pass.as_ref().is_some_and(ScanPass::is_urgent),
            full_pass_cost: full_range.estimate_pass_cost(),
            row_count: full_range.pass.as_ref().map_or(0, ScanPass::get_row_count),
        }
    }

    pub(in crate::engine) fn poll_command<R>(
        &mut self,
        pipeline: &mut Pipeline<R>,
        timer: &mut Timer,
    ) -> Option<Command> {
        let (now, poll) = (timer.now, pipeline.config.settings.poll);
        if !pipeline.assignment.is_runnable(now) {
            self.full_scan_at = now;
            return None;
        }
        let handover_deadline = pipeline.assignment.get_handover_deadline();
        if self.pending.is_some()
            || !pipeline.fetcher.is_idle(FetchReason::Scan)
            || handover_deadline.is_some_and(|deadline| !timer.is_due(deadline))
        {
            return None;
        }
        let operation = loop {
            let (range, next_step) = match self.step {
                CycleStep::Sleep => match self.begin_cycle(pipeline, timer)? {
                    Some(operation) => break operation,
                    None => continue,
                },
                CycleStep::IndexPoll => (None, CycleStep::Range(FULL_RANGE)),
                CycleStep::Range(TAIL_RANGE) => (Some(TAIL_RANGE), CycleStep::Sleep),
                CycleStep::Range(range) => (Some(range), CycleStep::Range(range + 1)),
            };
            self.delay_new_pass(range, pipeline, now);
            let is_due = match range {
                Some(range) => self.activate_range(range, poll, now),
                None => self.needs_index_poll(poll) && self.index_poll.due_at <= now,
            };
            if is_due && !pipeline.needs_rows(QueueKind::New) {
                self.waiting_since.get_or_insert(now);
                return None;
            }
            self.step = next_step;
            if is_due {
                break Operation::ReadRows(self.begin_page(pipeline, range, now));
            }
        };
        Some(Command::Execute(Requester::Scheduler, operation))
    }

    /// Returns `None` if no cycle is due, else the read of the highest key if one is needed.
    fn begin_cycle<R>(
        &mut self,
        pipeline: &mut Pipeline<R>,
        timer: &mut Timer,
    ) -> Option<Option<Operation>> {
        let (now, poll) = (timer.now, pipeline.config.settings.poll);
        if std::mem::take(&mut pipeline.is_poll_requested) {
            (self.ranges.iter_mut()).for_each(|range| range.request_poll(poll, now));
        }
        let full_range = &mut self.ranges[FULL_RANGE];
        if std::mem::take(&mut pipeline.is_full_scan_requested) {
            let share = pipeline.assignment.ownership.get_share();
            let block_share = share.filter(|it| it.partitioner.is_contiguous()).cloned();
            // The oldest rows would otherwise wait for the whole backlog.
            if block_share != self.block_share {
                (full_range.pass, self.block_share) = (None, block_share);
            }
            self.next_full_pass = Some(full_range.request_full_scan(now));
        }
        if full_range.pass.is_none() && self.next_full_pass.is_some() {
            full_range.pass = Some(ScanPass::new(None, self.next_full_pass.take(), now));
            full_range.due_at = now;
        }
        let index_poll = self
            .needs_index_poll(poll)
            .then_some(self.index_poll.due_at);
        let deadlines = self.ranges.iter().map(|range| range.due_at);
        if !timer.is_due(deadlines.chain(index_poll).min()?) {
            return None;
        }
        self.step = CycleStep::IndexPoll;
        // If only the tail is due, this read is the poll. It costs half of an empty seek.
        let tail = &self.ranges[TAIL_RANGE];
        let is_tail_poll =
            tail.pass.is_none() && tail.due_at <= now && self.ranges[FULL_RANGE].due_at > now;
        let max_key_age = (POLLS_PER_KEY_READ * poll).max(Duration::from_secs(1));
        let needs_key = is_tail_poll || self.watermarks.is_older_than(max_key_age, now);
        self.pending = needs_key.then_some(PendingRead::HighestKey(now, is_tail_poll));
        Some(needs_key.then_some(Operation::ReadHighestKey))
    }

    /// Whether the full range neither starts with a working seek at every poll, nor is finding rows.
    fn needs_index_poll(&self, poll: Duration) -> bool {
        let full_range = &self.ranges[FULL_RANGE];
        let has_timed_out = |pass: &ScanPass| pass.cursor.seek_timeout_count > 0;
        let pass = full_range.pass.as_ref();
        (full_range.delay > poll || pass.is_some_and(has_timed_out))
            && !pass.is_some_and(ScanPass::is_in_backlog)
    }

    fn get_pass(&mut self, range: Option<usize>) -> Option<&mut ScanPass> {
        self.ranges[range?].pass.as_mut()
    }

    /// Whether the range is due and has a pass to continue. One that a wider pass has reached has none.
    fn activate_range(&mut self, index: usize, poll: Duration, now: Instant) -> bool {
        let (wider_ranges, others) = self.ranges.split_at_mut(index);
        let range = &mut others[0];
        if range.due_at > now {
            return false;
        }
        let get_start = |index: usize| self.watermarks.get_key_at_age(RANGE_AGES[index], now);
        let position = match &range.pass {
            Some(pass) => pass.cursor.position.clone(),
            None if index == FULL_RANGE => None,
            None => get_start(index),
        };
        let due_ranges = wider_ranges.iter().filter(|wider| wider.due_at <= now);
        // For keys other than numbers this order only approximates the database's. An error costs a
        // second read of the range, or leaves it to the wider pass.
        let is_overtaken = due_ranges
            .flat_map(|wider| &wider.pass)
            .any(|pass| pass.cursor.position >= position);
        let equals_next_range = range.pass.is_none()
            && (1..TAIL_RANGE).contains(&index)
            && position == get_start(index + 1);
        if is_overtaken || equals_next_range {
            (range.pass, range.due_at) = (None, now + poll);
            return false;
        }
        range
            .pass
            .get_or_insert_with(|| ScanPass::new(position, None, now));
        true
    }

    fn begin_page<R>(
        &mut self,
        pipeline: &mut Pipeline<R>,
        range: Option<usize>,
        now: Instant,
    ) -> ScanRequest {
        let (page_size, (read, mut selection)) =
            (pipeline.get_page_size(), pipeline.begin_read(now));
        let (config, plan) = (&pipeline.config, self.index_poll.plan);
        // Where SQL cannot select this node's rows, only keys are read at first.
        let fraction = match &selection.share {
            Some(share) if share.bounds.is_none() => share.get_fraction(),
            _ => 1.0,
        };
        let key_count = ((page_size as f64 / fraction) as usize).min(MAX_PAGE_KEYS);
        let (limit, projection) =
            match config.is_partitioned_in_sql() || (fraction == 1.0 && !config.is_ordered()) {
                true => (page_size, config.projection),
                false => (key_count.max(page_size), Projection::Keys),
            };
        let wait_time = now - self.waiting_since.take().unwrap_or(now);
        let request = match self.get_pass(range) {
            Some(pass) => {
                selection.max_key = pass.max_key.clone();
                // Only a seek from the table's start measures the plans.
                let plan = match pass.cursor.position {
                    None => plan,
                    Some(_) => Default::default(),
                };
                pass.cursor
                    .build_request(config, selection, limit, projection, plan)
            }
            None => ScanRequest {
                selection,
                query: RowQuery::Seek { after: None, plan },
                limit,
                projection: Projection::Keys,
            },
        };
        self.pending = Some(PendingRead::Rows(PendingPage {
            range,
            read,
            limit,
            has_columns: request.projection == config.projection,
            is_seek_from_start: matches!(request.query, RowQuery::Seek { after: None, .. }),
            wait_time,
        }));
        request
    }

    pub(in crate::engine) fn handle_response<R>(
        &mut self,
        pipeline: &mut Pipeline<R>,
        response: Response<R>,
        now: Instant,
    ) {
        let poll = pipeline.config.settings.poll;
        match (self.pending.take(), response) {
            (Some(PendingRead::HighestKey(sent_at, is_tail_poll)), Response::HighestKey(key)) => {
                let tail_age = RANGE_AGES[TAIL_RANGE];
                if is_tail_poll && key == self.watermarks.get_key_at_age(tail_age, now) {
                    self.ranges[TAIL_RANGE].due_at = sent_at + poll;
                }
                self.watermarks.record_key(key, sent_at, now);
            }
            (Some(PendingRead::Rows(pending)), Response::Page(page)) => {
                self.handle_page(pipeline, pending, page, now)
            }
            (Some(PendingRead::Rows(pending)), response) => {
                let has_seek_timed_out = matches!(response, Response::SeekTimedOut);
                match self.get_pass(pending.range) {
                    Some(pass) if has_seek_timed_out => pass.cursor.handle_seek_timeout(),
                    Some(pass) => pass.cursor.handle_failure(),
                    None => {}
                }
                if has_seek_timed_out && pending.is_seek_from_start {
                    self.index_poll.record_seek(SEEK_TIMEOUT, false, poll, now);
                }
                pipeline.assignment.ownership.finish_read(pending.read);
            }
            _ => {}
        }
    }

    fn handle_page<R>(
        &mut self,
        pipeline: &mut Pipeline<R>,
        pending: PendingPage,
        page: Page<R>,
        now: Instant,
    ) {
        let (poll, round_trip) = (pipeline.config.settings.poll, self.watermarks.round_trip);
        let (sent_at, is_truncated) = (pending.read.sent_at, page.is_truncated);
        let seek_time = (now - sent_at).min(SEEK_TIMEOUT);
        let wasted_time = get_wasted_time(seek_time, page.rows.len() as u32, round_trip);
        if pending.is_seek_from_start {
            self.index_poll
                .record_seek(wasted_time, is_truncated, poll, now);
        }
        if page.rows.len() * 2 > pending.limit {
            pipeline.page_sizer.adapt_to_wait(pending.wait_time);
        }
        let pass = self.get_pass(pending.range);
        let database_time = pass.map(|pass| pass.cursor.handle_page(&page, now - sent_at));
        let new_row_count = pipeline.accept_rows(
            pending.read,
            page.rows,
            FetchReason::Scan,
            pending.has_columns,
            now,
        );
        match pending.range.zip(database_time) {
            Some((range, time)) => {
                self.ranges[range].record_step(time, new_row_count, round_trip);
                self.finish_step(range, sent_at + poll, now);
            }
            // The index poll has found a backlog behind the delayed cursor.
            None if is_truncated => {
                pipeline.is_full_scan_requested |=
                    new_row_count > 0 && self.ranges[FULL_RANGE].due_at > now;
            }
            None => {
                self.full_scan_at = now;
                if wasted_time.is_zero() {
                    self.ranges[FULL_RANGE].reset_delay(sent_at + poll);
                }
            }
        }
    }

    fn finish_step(&mut self, index: usize, next_poll_at: Instant, now: Instant) {
        let Some(pass) = &mut self.ranges[index].pass else {
            return;
        };
        let has_reached_table_end = pass.cursor.has_ended && pass.max_key.is_none();
        if !pass.has_ended() {
            if now - pass.started_at > LONG_PASS && pass.max_key.is_none() {
                pass.max_key = self.watermarks.get_latest_key().cloned();
            }
            return;
        }
        if let Some(started_at) = self.ranges[index].finish_pass(self.watermarks.round_trip) {
            self.watermarks.record_pass(started_at, now);
        }
        if has_reached_table_end {
            for range in &mut self.ranges[index..] {
                range.due_at = range.due_at.max(next_poll_at);
            }
        }
        if index == FULL_RANGE {
            (self.full_scan_at, self.delayed_since) = (now, None);
        }
    }
}
