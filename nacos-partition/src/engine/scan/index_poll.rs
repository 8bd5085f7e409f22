//! Retrying the seek from the table's start while full passes are slow, so that a job whose filter
//! has an index returns to it as soon as the index is fast again.

use std::time::{Duration, Instant};

use crate::model::SeekPlan;

/// The delay after a slow seek is at most this multiple of the time that it wasted.
const DELAY_FACTOR: u32 = 400;

pub(super) struct IndexPoll {
    /// The plan of every seek. It alternates for as long as seeks are slow.
    pub plan: SeekPlan,
    pub due_at: Instant,
    /// When the current series of slow seeks began.
    slow_since: Option<Instant>,
    has_been_fast: bool,
}

impl IndexPoll {
    pub fn new(now: Instant) -> Self {
        Self {
            plan: SeekPlan::default(),
            due_at: now,
            slow_since: None,
            has_been_fast: false,
        }
    }

    /// Records a seek from the table's start. One that timed out has wasted its whole time.
    pub fn record_seek(
        &mut self,
        wasted_time: Duration,
        is_truncated: bool,
        poll: Duration,
        now: Instant,
    ) {
        let slow_time = now - *self.slow_since.get_or_insert(now);
        if wasted_time.is_zero() {
            (self.slow_since, self.has_been_fast) = (None, true);
        }
        self.plan = match self.plan {
            // Sorting a whole backlog for each page would be quadratic.
            _ if is_truncated => SeekPlan::KeyOrder,
            plan if wasted_time.is_zero() => plan,
            SeekPlan::KeyOrder => SeekPlan::FilterIndex,
            SeekPlan::FilterIndex => SeekPlan::KeyOrder,
        };
        // A seek that has been fast before probably has an index, and will be fast again.
        let max_delay = if self.has_been_fast {
            slow_time / 8
        } else {
            slow_time * 2
        };
        self.due_at = now + (wasted_time * DELAY_FACTOR).min(max_delay).max(poll);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SEEK_TIMEOUT;

    const POLL: Duration = Duration::from_millis(150);

    /// Lets every seek time out for `duration`, and returns their number and the last delay.
    fn time_out_seeks(poll: &mut IndexPoll, duration: Duration) -> (u32, Duration) {
        let (end, mut count) = (poll.due_at + duration, 0);
        loop {
            let now = poll.due_at + SEEK_TIMEOUT;
            poll.record_seek(SEEK_TIMEOUT, false, POLL, now);
            count += 1;
            if poll.due_at > end {
                return (count, poll.due_at - now);
            }
        }
    }

    #[test]
    fn seek_that_was_fast_is_retried_soon_after_ten_slow_seconds() {
        let now = Instant::now();
        let mut poll = IndexPoll::new(now);
        poll.record_seek(Duration::ZERO, false, POLL, now);
        assert!(time_out_seeks(&mut poll, Duration::from_secs(10)).1 < Duration::from_millis(1500));
    }

    #[test]
    fn seek_without_an_index_costs_under_half_a_percent() {
        let (count, delay) =
            time_out_seeks(&mut IndexPoll::new(Instant::now()), Duration::from_mins(10));
        assert!(SEEK_TIMEOUT * count < Duration::from_secs(3));
        assert_eq!(delay, SEEK_TIMEOUT * DELAY_FACTOR);
    }

    #[test]
    fn slow_seek_switches_the_plan_and_a_fast_one_keeps_it() {
        let now = Instant::now();
        let mut poll = IndexPoll::new(now);
        for wasted_time in [SEEK_TIMEOUT, Duration::ZERO] {
            poll.record_seek(wasted_time, false, POLL, now);
            assert_eq!(poll.plan, SeekPlan::FilterIndex);
        }
        poll.record_seek(Duration::ZERO, true, POLL, now);
        assert_eq!(poll.plan, SeekPlan::KeyOrder);
    }
}
