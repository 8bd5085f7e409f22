//! Which rows of a job with `due` to list next, and when to pass them on.
//!
//! At each poll, the head lists the rows that are due or will be before the next polls, and
//! releases each at its time. It starts as far in the past as is cheap. Ranges that have become
//! slow, because of dead index entries or finished rows, are listed beside it at a paced rate.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::due_clock::DueClock;
use super::pacer::get_wasted_time;
use super::scheduler::{IDLE_DELAY_FACTOR, MAX_PAGE_KEYS};
use crate::cluster::{TableRead, Timer};
use crate::engine::fetcher::FetchReason;
use crate::engine::{Command, Operation, Pipeline, Requester, Response};
use crate::model::{
    DUE_LISTING_TIMEOUT, DuePage, DueRequest, DueStart, DueTime, ScannedRow, Share,
};

/// How far before the previous poll each range starts. `None` is the oldest row.
const RANGE_AGES: [Option<Duration>; 4] = [
    None,
    Some(Duration::from_mins(2)),
    Some(Duration::from_secs(5)),
    Some(Duration::from_millis(250)),
];
const FULL_RANGE: usize = 0;
const LATEST_RANGE: usize = RANGE_AGES.len() - 1;

/// How often a cheap range is listed behind a head that is in a backlog.
const BACKLOG_INTERVAL: Duration = Duration::from_secs(1);

/// Rows that become due within this time of a release share the next one, and so one fetch.
const RELEASE_INTERVAL: Duration = Duration::from_millis(5);

const MIN_PAGE_KEYS: usize = 1024;

/// The fastest listing is taken as the round trip, unless it is so slow that it may be a scan.
const MAX_ROUND_TRIP: Duration = Duration::from_millis(10);

/// The two passes that can run at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum DueCursor {
    Head,
    Behind,
}

#[derive(Clone, Copy)]
struct DueRange {
    /// What the latest pass wasted, or zero if it was cheap. The head lists the widest cheap range.
    wasted_time: Duration,
    /// When [`DueCursor::Behind`] may list it.
    due_at: Instant,
}

struct DuePass {
    range: usize,
    start: DueStart,
    /// The time of the first row of the latest page.
    page_start: Option<DueTime>,
    wasted_time: Duration,
    read: Option<TableRead>,
}

pub(crate) struct DueScheduler<R> {
    ranges: [DueRange; RANGE_AGES.len()],
    /// By [`DueCursor`].
    passes: [Option<DuePass>; 2],
    /// The rows of the head's latest page that are not due yet.
    upcoming: VecDeque<(DueTime, ScannedRow<R>)>,
    clock: DueClock,
    /// When the head last listed every row that was due.
    covered_at: Instant,
    poll_at: Instant,
    /// The time between polls if even the latest range is slow, else zero.
    poll_delay: Duration,
    release_at: Instant,
    round_trip: Duration,
    /// Set from a listing's timeout until a full pass succeeds. A scan in key order then runs too.
    pub needs_key_scan: bool,
    pub full_scan_at: Instant,
}

impl<R> DueScheduler<R> {
    pub fn new(now: Instant) -> Self {
        let range = DueRange {
            wasted_time: Duration::ZERO,
            due_at: now + BACKLOG_INTERVAL,
        };
        Self {
            ranges: [range; RANGE_AGES.len()],
            passes: [None, None],
            upcoming: VecDeque::new(),
            clock: DueClock::new(now),
            covered_at: now,
            poll_at: now,
            poll_delay: Duration::ZERO,
            release_at: now,
            round_trip: MAX_ROUND_TRIP,
            needs_key_scan: false,
            full_scan_at: now,
        }
    }

    /// Call when `poll` or `max_delay` has changed. Each range is listed by `limit`.
    pub fn limit_delays(&mut self, limit: Instant) {
        (self.poll_at, self.poll_delay) = (self.poll_at.min(limit), Duration::ZERO);
        for range in &mut self.ranges {
            range.due_at = range.due_at.min(limit);
        }
    }

    /// Passes on the upcoming rows whose time has come. Call before polling `pipeline`.
    pub(in crate::engine) fn poll_release(
        &mut self,
        pipeline: &mut Pipeline<R>,
        timer: &mut Timer,
    ) {
        while let Some((time, _)) = self.upcoming.front()
            && timer.is_due(self.clock.get_instant(*time).max(self.release_at))
        {
            self.release_rows(pipeline, timer.now);
        }
    }

    fn release_rows(&mut self, pipeline: &mut Pipeline<R>, now: Instant) {
        let is_due = |(time, _): &mut (DueTime, _)| self.clock.get_instant(*time) <= now;
        let rows = std::iter::from_fn(|| self.upcoming.pop_front_if(is_due));
        let rows = Vec::from_iter(rows.map(|(_, row)| row));
        if rows.is_empty() {
            return;
        }
        // Only keys are accepted. The read that queues a row tests again that it is due.
        let read = pipeline.assignment.ownership.begin_read(now);
        pipeline.accept_rows(read, rows, FetchReason::Scan, false, now);
        self.release_at = now + RELEASE_INTERVAL;
    }

    pub(in crate::engine) fn poll_command(
        &mut self,
        pipeline: &mut Pipeline<R>,
        timer: &mut Timer,
    ) -> Option<Command> {
        if !pipeline.assignment.is_runnable(timer.now) {
            self.full_scan_at = timer.now;
            return None;
        }
        if !pipeline.groups.has_capacity() {
            return None;
        }
        let cursor = match self.prepare_head(pipeline, timer) {
            true => DueCursor::Head,
            false => (self.prepare_behind(pipeline, timer)).then_some(DueCursor::Behind)?,
        };
        let (read, selection) = pipeline.begin_read(timer.now);
        let fraction = match &selection.share {
            _ if pipeline.config.is_partitioned_in_sql() => 1.0,
            share => share.as_ref().map_or(1.0, Share::get_fraction),
        };
        let key_count = (2 * pipeline.get_page_size()) as f64 / fraction;
        let limit = (key_count as usize).clamp(MIN_PAGE_KEYS, MAX_PAGE_KEYS);
        let poll = pipeline.config.settings.poll;
        let (before, lookahead) = match cursor {
            // The next poll is at most two intervals away.
            DueCursor::Head => (None, 2 * self.poll_delay.max(poll) + poll),
            DueCursor::Behind => (self.get_backlog_time(), Duration::ZERO),
        };
        let pass = self.passes[cursor as usize].as_mut()?;
        pass.read = Some(read);
        let request = DueRequest {
            selection,
            start: pass.start.clone(),
            before,
            lookahead,
            limit,
        };
        let requester = Requester::DueScheduler(cursor);
        Some(Command::Execute(
            requester,
            Operation::ListDueRows(request.into()),
        ))
    }

    /// The position of the head, if it has more overdue rows to list.
    fn get_backlog_time(&self) -> Option<DueTime> {
        let head = self.passes[DueCursor::Head as usize].as_ref()?;
        head.page_start.filter(|_| self.upcoming.is_empty())
    }

    /// Starts the head's next pass if it is time, and returns whether the head reads now.
    fn prepare_head(&mut self, pipeline: &mut Pipeline<R>, timer: &mut Timer) -> bool {
        let (now, head) = (timer.now, &mut self.passes[DueCursor::Head as usize]);
        if head.as_ref().is_some_and(|pass| pass.read.is_some()) {
            return false;
        }
        // While the key scan runs, these requests are left to it.
        if !self.needs_key_scan {
            if std::mem::take(&mut pipeline.is_full_scan_requested) {
                self.ranges[FULL_RANGE].wasted_time = Duration::ZERO;
                (*head, self.poll_at) = (None, now);
            }
            if std::mem::take(&mut pipeline.is_poll_requested) && self.poll_delay.is_zero() {
                self.poll_at = now;
            }
        }
        if pipeline.fetcher.count_keys(FetchReason::Scan) > pipeline.get_page_size() {
            return false;
        }
        if head.is_some() && self.upcoming.is_empty() {
            return true;
        }
        if !timer.is_due(self.poll_at) {
            return false;
        }
        let cheap_range = self.ranges.iter().position(|it| it.wasted_time.is_zero());
        self.begin_pass(DueCursor::Head, cheap_range.unwrap_or(LATEST_RANGE), now);
        true
    }

    /// The same for the widest range that the head does not cover.
    fn prepare_behind(&mut self, pipeline: &Pipeline<R>, timer: &mut Timer) -> bool {
        if !pipeline.fetcher.is_idle(FetchReason::Revisit) {
            return false;
        }
        if let Some(pass) = &self.passes[DueCursor::Behind as usize] {
            return pass.read.is_none();
        }
        let is_in_backlog = self.get_backlog_time().is_some();
        let range = self.ranges[..LATEST_RANGE].iter().position(|range| {
            (is_in_backlog || !range.wasted_time.is_zero()) && timer.is_due(range.due_at)
        });
        let Some(range) = range else { return false };
        self.begin_pass(DueCursor::Behind, range, timer.now);
        true
    }

    fn begin_pass(&mut self, cursor: DueCursor, range: usize, now: Instant) {
        let get_start = |age| DueStart::Age(age + (now - self.covered_at));
        self.passes[cursor as usize] = Some(DuePass {
            range,
            start: RANGE_AGES[range].map_or(DueStart::Oldest, get_start),
            page_start: None,
            wasted_time: Duration::ZERO,
            read: None,
        });
    }

    pub(in crate::engine) fn handle_response(
        &mut self,
        pipeline: &mut Pipeline<R>,
        cursor: DueCursor,
        response: Response<R>,
        now: Instant,
    ) {
        let Some(mut pass) = self.passes[cursor as usize].take() else {
            return;
        };
        let read = pass.read.take().expect("a response answers a read");
        let sent_at = read.sent_at;
        let (page, has_more) = match response {
            Response::DuePage(page) => {
                self.round_trip = self.round_trip.min(now - sent_at);
                let row_count = count_new_units(pipeline, &read, &page);
                pass.wasted_time += get_wasted_time(now - sent_at, row_count, self.round_trip);
                let has_more = page.is_truncated && pass.advance_start(&page);
                (page, has_more)
            }
            response => {
                match response {
                    Response::SeekTimedOut => self.handle_timeout(pipeline, cursor, &pass, now),
                    _ => self.passes[cursor as usize] = Some(pass),
                }
                return pipeline.assignment.ownership.finish_read(read);
            }
        };
        if !has_more || (page.rows.last()).is_some_and(|(time, _)| *time > page.threshold) {
            self.record_pass(pipeline, cursor, &pass, sent_at);
            // Further pages continue at the present.
            (pass.range, pass.wasted_time) = (LATEST_RANGE, Duration::ZERO);
        }
        self.passes[cursor as usize] = has_more.then_some(pass);
        if cursor == DueCursor::Behind {
            let rows = page.rows.into_iter().map(|(_, row)| row).collect();
            pipeline.accept_rows(read, rows, FetchReason::Revisit, false, now);
            return;
        }
        pipeline.assignment.ownership.finish_read(read);
        self.upcoming = page.rows.into();
        if !self.upcoming.is_empty() {
            self.clock.record_reading(page.threshold, sent_at, now);
            self.release_rows(pipeline, now);
        }
    }

    fn handle_timeout(
        &mut self,
        pipeline: &mut Pipeline<R>,
        cursor: DueCursor,
        pass: &DuePass,
        now: Instant,
    ) {
        pipeline.is_full_scan_requested |= !std::mem::replace(&mut self.needs_key_scan, true);
        for range in FULL_RANGE..=pass.range {
            self.record_cost(pipeline, range, DUE_LISTING_TIMEOUT, now);
        }
        if cursor == DueCursor::Head {
            self.schedule_poll(pipeline, pass.range, now);
        }
    }

    /// `pass` has listed every row of its range that was due at `sent_at`.
    fn record_pass(
        &mut self,
        pipeline: &Pipeline<R>,
        cursor: DueCursor,
        pass: &DuePass,
        sent_at: Instant,
    ) {
        // A range is cheap if pacing would not delay it beyond the next poll.
        let is_cheap = pass.wasted_time * IDLE_DELAY_FACTOR <= pipeline.config.settings.poll;
        let (last_range, wasted_time) = match is_cheap {
            true => (LATEST_RANGE, Duration::ZERO),
            false => (pass.range, pass.wasted_time),
        };
        for range in pass.range..=last_range {
            self.record_cost(pipeline, range, wasted_time, sent_at);
        }
        if pass.range == FULL_RANGE {
            (self.full_scan_at, self.needs_key_scan) = (sent_at, false);
        }
        if cursor == DueCursor::Head {
            self.schedule_poll(pipeline, pass.range, sent_at);
        }
    }

    /// One slow pass may be chance, so only a second is followed by a long delay.
    fn record_cost(&mut self, pipeline: &Pipeline<R>, range: usize, time: Duration, at: Instant) {
        let (settings, range) = (&pipeline.config.settings, &mut self.ranges[range]);
        let delay = match time.is_zero() {
            true => BACKLOG_INTERVAL,
            false => time.min(range.wasted_time) * IDLE_DELAY_FACTOR,
        };
        range.due_at = at + delay.max(settings.poll).min(settings.max_delay);
        range.wasted_time = time;
    }

    /// The interval at most doubles, so that it stays within the previous lookahead.
    fn schedule_poll(&mut self, pipeline: &Pipeline<R>, range: usize, at: Instant) {
        let (poll, latest) = (pipeline.config.settings.poll, self.ranges[LATEST_RANGE]);
        self.poll_delay = match range == LATEST_RANGE && !latest.wasted_time.is_zero() {
            true => (latest.due_at - at).min(2 * self.poll_delay.max(poll)),
            false => Duration::ZERO,
        };
        (self.covered_at, self.poll_at) = (at, at + self.poll_delay.max(poll));
    }
}

impl DuePass {
    /// Moves the start past `page`. Returns false if that is no progress, as happens where the
    /// database does not compare a value as it sorts it, such as a fraction in SQLite's integers.
    fn advance_start<R>(&mut self, page: &DuePage<R>) -> bool {
        let (Some((first_time, _)), Some((time, row))) = (page.rows.first(), page.rows.last())
        else {
            return false;
        };
        self.page_start = Some(*first_time);
        match std::mem::replace(&mut self.start, DueStart::After(*time, row.key.clone())) {
            DueStart::After(old_time, old_key) => {
                old_time < *time || (old_time == *time && old_key != row.key)
            }
            _ => true,
        }
    }
}

/// The rows or groups of `page` that this node can queue, which justify the time of the read.
fn count_new_units<R>(pipeline: &Pipeline<R>, read: &TableRead, page: &DuePage<R>) -> u32 {
    let ownership = &pipeline.assignment.ownership;
    let units = page.rows.iter().map(|(_, row)| row.unit);
    let is_new = |unit: &_| read.contains_unit(*unit) && !ownership.holds_unit(*unit);
    FxHashSet::from_iter(units.filter(is_new)).len() as u32
}
