//! Delaying polls that would repeat other work: a shared poll, or the read of rows in flight.

use std::time::{Duration, Instant};

use super::{CycleStep, FULL_RANGE, ScanScheduler, TAIL_RANGE};
use crate::engine::Pipeline;

/// While this many outcomes wait for their commit, a new pass would mostly read their rows again.
const MIN_COMMIT_BACKLOG: usize = 1024;

/// The longest that such a backlog delays a new pass. It never delays the tail range.
const MAX_PASS_DELAY: Duration = Duration::from_secs(2);

impl ScanScheduler {
    /// Delays `range`, or the index poll for `None`, if it would begin a pass behind many outcomes.
    pub(super) fn delay_new_pass<R>(
        &mut self,
        range: Option<usize>,
        pipeline: &Pipeline<R>,
        now: Instant,
    ) {
        let due_at = match range {
            None => &mut self.index_poll.due_at,
            Some(index) if index != TAIL_RANGE && self.ranges[index].pass.is_none() => {
                &mut self.ranges[index].due_at
            }
            Some(_) => return,
        };
        let assignment = &pipeline.assignment;
        let has_blocks = assignment.slots.get_partitioner().has_integer_blocks();
        if range.is_none() && has_blocks && assignment.has_backlog() {
            // The index poll would pass all rows that wait in other nodes' blocks.
            *due_at = (now + pipeline.config.settings.poll).max(*due_at);
        } else if pipeline.completer.count_pending_outcomes() < MIN_COMMIT_BACKLOG {
            self.delayed_since = None;
        } else if now - *self.delayed_since.get_or_insert(now) < MAX_PASS_DELAY {
            *due_at = (now + pipeline.config.settings.poll).max(*due_at);
        }
    }

    /// Call when `poll` or `max_delay` has changed. Each range takes its next step by `limit`.
    pub fn limit_delays(&mut self, max_delay: Duration, limit: Instant) {
        for range in &mut self.ranges {
            (range.max_delay, range.due_at) = (max_delay, range.due_at.min(limit));
        }
        self.index_poll.due_at = self.index_poll.due_at.min(limit);
    }

    /// Whether it is between passes, which it rarely is if they are slow.
    pub fn is_idle(&self) -> bool {
        self.step == CycleStep::Sleep
            && self.pending.is_none()
            && self.ranges.iter().all(|range| range.pass.is_none())
    }

    /// Whether a full pass is made at every poll.
    pub fn is_cheap(&self, poll: Duration) -> bool {
        self.ranges[FULL_RANGE].delay <= poll
    }

    /// Call after a shared poll has found no row, and will be repeated after `poll`.
    pub fn postpone_polls(&mut self, sent_at: Instant, poll: Duration) {
        if self.is_idle() {
            (self.full_scan_at, self.is_postponed) = (self.full_scan_at.max(sent_at), true);
            let ranges = self.ranges.iter_mut().map(|range| &mut range.due_at);
            for due_at in ranges.chain([&mut self.index_poll.due_at]) {
                *due_at = (sent_at + poll + poll / 2).max(*due_at);
            }
        }
    }

    /// Call after a shared poll has found a row. One that stays, such as a parked row, adds no polls.
    pub fn resume_polls(&mut self, now: Instant) {
        if std::mem::take(&mut self.is_postponed) {
            self.ranges[FULL_RANGE].due_at = now;
        }
    }
}
