//! Estimating how long the oldest row has waited to start. Rows have no timestamp, so it follows
//! the scan: when all that a complete pass found has started, the remaining rows are newer.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::fetcher::FetchReason;
use super::scan::DueCursor;
use super::{Pipeline, Requester, Response};
use crate::model::{RoundStage, Share};

/// After a full page, a backlog lasts until the queue has been empty at this many samples.
const EMPTY_SAMPLE_COUNT: u32 = 4;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct WaitTracker {
    /// A time, and the age that the oldest waiting row had then.
    oldest: Option<(Instant, Duration)>,
    /// The end of each pass, and the number of started rows at which none of its rows waits.
    passes: VecDeque<(Instant, u64)>,
    full_scan_at: Instant,
    /// The rows of the current pass. With `ordered_by`, they are not all queued.
    listed_count: usize,
    is_page_full: bool,
    /// Above zero while the table may have rows that the scan has not reached.
    remaining_sample_count: u32,
    sampled_at: Instant,
}

impl WaitTracker {
    pub fn new(now: Instant) -> Self {
        Self {
            oldest: None,
            passes: VecDeque::new(),
            full_scan_at: now,
            listed_count: 0,
            is_page_full: false,
            remaining_sample_count: 0,
            sampled_at: now,
        }
    }

    pub fn get_oldest_age(&self, now: Instant) -> Option<Duration> {
        self.oldest.map(|(at, age)| age + (now - at))
    }

    pub fn record_response<R>(&mut self, from: Requester, response: &Response<R>, now: Instant) {
        match (from, response) {
            (Requester::Scheduler, Response::Page(page)) => {
                self.listed_count += page.rows.len();
                self.is_page_full = page.is_truncated;
                if page.is_truncated {
                    self.remaining_sample_count = EMPTY_SAMPLE_COUNT;
                }
            }
            // The listing is in the order of the due times, which are in microseconds.
            (Requester::DueScheduler(DueCursor::Head), Response::DuePage(page)) => {
                let overdue = page.rows.first().map(|(time, _)| page.threshold - time);
                let micros = overdue.and_then(|micros| u64::try_from(micros).ok());
                self.oldest = micros.map(|micros| (now, Duration::from_micros(micros)));
            }
            _ => {}
        }
    }

    /// Call when the engine may read. `full_scan_at` is `None` while due times give the age.
    pub fn update_age<R>(
        &mut self,
        pipeline: &Pipeline<R>,
        full_scan_at: Option<Instant>,
        now: Instant,
    ) {
        let assignment = &pipeline.assignment;
        if !assignment.is_runnable(now) {
            let record = &assignment.record;
            let is_suspended = record.pause_reason.is_some()
                || (pipeline.config.schedule.is_some() && record.round.stage != RoundStage::Open);
            // A hand-over or a lapse interrupts the scan, but not the wait.
            if assignment.ownership.get_share().is_none() || is_suspended {
                *self = Self::new(now);
            }
            self.full_scan_at = now;
            return;
        }
        let Some(full_scan_at) = full_scan_at else {
            return;
        };
        let started_count =
            pipeline.done_count + pipeline.failed_count + assignment.get_in_flight_count() as u64;
        let waiting_count = assignment.get_queued_count()
            + pipeline.fetcher.count_keys(FetchReason::Scan)
            + pipeline.groups.get_group_count();
        if full_scan_at > self.full_scan_at {
            let share = assignment.ownership.get_share();
            let listed_count = match pipeline.config.is_ordered() {
                true => self.listed_count as f64 * share.map_or(0.0, Share::get_fraction),
                false => 0.0,
            };
            let target = started_count + (waiting_count as u64).max(listed_count as u64);
            self.passes.pop_back_if(|(_, last)| *last >= target);
            self.passes.push_back((full_scan_at, target));
            (self.full_scan_at, self.listed_count) = (full_scan_at, 0);
            (self.is_page_full, self.remaining_sample_count) = (false, 0);
        }
        while let Some((at, _)) = self.passes.pop_front_if(|it| it.1 <= started_count) {
            self.oldest = Some((at, Duration::ZERO));
        }
        let is_empty = waiting_count == 0 && !self.is_page_full;
        if is_empty && now - self.sampled_at >= SAMPLE_INTERVAL {
            self.sampled_at = now;
            self.remaining_sample_count = self.remaining_sample_count.saturating_sub(1);
        }
        // A group's next row is read only after the previous one has committed.
        let has_group = pipeline.config.is_ordered() && !assignment.is_idle();
        if is_empty && self.remaining_sample_count == 0 && !has_group {
            self.oldest = None;
            self.passes.clear();
        } else {
            self.oldest.get_or_insert((now, Duration::ZERO));
        }
    }
}
