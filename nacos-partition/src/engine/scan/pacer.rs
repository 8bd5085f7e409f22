//! When to scan a range of keys: at every poll if that is cheap, else with proportional delays.

use std::time::{Duration, Instant};

use super::ScanCursor;
use super::scheduler::IDLE_DELAY_FACTOR;
use crate::model::Key;

/// The time that a pass may take without being delayed, and what each row that it finds adds.
const FREE_TIME: Duration = Duration::from_millis(4);
const FREE_TIME_PER_ROW: Duration = Duration::from_micros(50);

/// A pass that has just found this many rows is in a backlog.
const MIN_BACKLOG_ROWS: usize = 128;

/// The part of `elapsed` that is not justified by the rows that were found.
pub(super) fn get_wasted_time(elapsed: Duration, row_count: u32, round_trip: Duration) -> Duration {
    elapsed.saturating_sub(FREE_TIME + round_trip + FREE_TIME_PER_ROW * row_count)
}

pub(super) struct ScanPacer {
    pub pass: Option<ScanPass>,
    /// When the next step or the next pass may begin.
    pub due_at: Instant,
    /// The time from the start of the latest pass to `due_at`.
    pub delay: Duration,
    /// The earliest time to which a notification brings the next pass forward.
    wake_at: Instant,
    /// The delay as a multiple of the wasted time.
    delay_factor: u32,
    pub max_delay: Duration,
    /// What the previous pass wasted. One slow pass may be chance, so only a second is delayed.
    wasted_time: Duration,
}

/// A pass in progress, and its cost so far.
pub(super) struct ScanPass {
    pub cursor: ScanCursor,
    pub started_at: Instant,
    /// Where the pass ends, if that is before the table's end.
    pub max_key: Option<Key>,
    urgent_range: Option<UrgentRange>,
    total_time: Duration,
    /// The part of `total_time` in steps that found no new row.
    empty_scan_time: Duration,
    row_count: u32,
    /// The new rows of the latest two steps. One alone may have been the rest of a block.
    recent_row_counts: [usize; 2],
}

/// The keys that are scanned without delays, because this node has just gained rows among them.
pub(super) enum UrgentRange {
    All,
    Through(Key),
}

impl ScanPass {
    pub fn new(position: Option<Key>, urgent_range: Option<UrgentRange>, now: Instant) -> Self {
        Self {
            cursor: ScanCursor::new(position),
            started_at: now,
            max_key: None,
            urgent_range,
            total_time: Duration::ZERO,
            empty_scan_time: Duration::ZERO,
            row_count: 0,
            recent_row_counts: [0; 2],
        }
    }

    pub fn has_ended(&self) -> bool {
        let has_passed_max_key = self.max_key.as_ref().is_some_and(|it| self.has_passed(it));
        self.cursor.has_ended || has_passed_max_key
    }

    pub fn get_row_count(&self) -> u32 {
        self.row_count
    }

    pub fn is_in_backlog(&self) -> bool {
        self.recent_row_counts.iter().sum::<usize>() >= MIN_BACKLOG_ROWS
    }

    pub fn is_urgent(&self) -> bool {
        match &self.urgent_range {
            Some(UrgentRange::Through(key)) => !self.has_passed(key),
            range => range.is_some(),
        }
    }

    fn has_passed(&self, key: &Key) -> bool {
        key.is_comparable() && self.cursor.position.as_ref() >= Some(key)
    }
}

impl ScanPacer {
    pub fn new(delay_factor: u32, max_delay: Duration, now: Instant) -> Self {
        Self {
            pass: None,
            due_at: now,
            delay: Duration::ZERO,
            wake_at: now,
            delay_factor,
            max_delay,
            wasted_time: Duration::ZERO,
        }
    }

    /// Has every key scanned again without delays, and returns the range of the pass that must
    /// follow. A pass that is not delayed continues, or repeated requests could starve the table's end.
    pub fn request_full_scan(&mut self, now: Instant) -> UrgentRange {
        self.pass.take_if(|_| self.due_at > now);
        let position = self.pass.as_mut().and_then(|pass| {
            (pass.urgent_range, pass.max_key) = (Some(UrgentRange::All), None);
            pass.cursor.position.clone()
        });
        position.map_or(UrgentRange::All, UrgentRange::Through)
    }

    /// Only a step that found no new row is followed by a delay.
    pub fn record_step(&mut self, elapsed: Duration, row_count: usize, round_trip: Duration) {
        let Some(pass) = &mut self.pass else { return };
        pass.total_time += elapsed;
        pass.recent_row_counts = [pass.recent_row_counts[1], row_count];
        pass.row_count = pass.row_count.saturating_add(row_count as u32);
        if row_count == 0 {
            pass.empty_scan_time += elapsed;
            let wasted_time = get_wasted_time(pass.empty_scan_time, pass.row_count, round_trip);
            self.set_delay(wasted_time);
        }
    }

    /// About how long a pass spends on keys that are not work.
    pub fn estimate_pass_cost(&self) -> Duration {
        let pass = self.pass.as_ref();
        pass.map_or(Duration::ZERO, |it| it.empty_scan_time)
            .max(self.wasted_time)
    }

    /// Returns when the pass started.
    pub fn finish_pass(&mut self, round_trip: Duration) -> Option<Instant> {
        let pass = self.pass.as_ref()?;
        let wasted_time = get_wasted_time(pass.total_time, pass.row_count, round_trip);
        self.set_delay(wasted_time);
        self.wasted_time = wasted_time;
        let pass = self.pass.take()?;
        // Notifications can be far more frequent than polls, so their passes have no free time.
        let empty_time = get_wasted_time(pass.total_time + FREE_TIME, pass.row_count, round_trip);
        self.wake_at = pass.started_at + empty_time * self.delay_factor.min(IDLE_DELAY_FACTOR);
        Some(pass.started_at)
    }

    /// Brings the next pass forward, unless the range is too slow to be scanned at every `poll`.
    pub fn request_poll(&mut self, poll: Duration, now: Instant) {
        if self.delay <= poll {
            self.due_at = self.due_at.min(self.wake_at.max(now));
        }
    }

    /// Discards the pass and its history, after the range was scanned cheaply by other means.
    pub fn reset_delay(&mut self, due_at: Instant) {
        *self = Self {
            wake_at: self.wake_at,
            ..Self::new(self.delay_factor, self.max_delay, due_at)
        };
    }

    fn set_delay(&mut self, wasted_time: Duration) {
        let Some(pass) = &self.pass else { return };
        // A pass that is not delayed reaches each key earlier, so its length is kept in reserve.
        let max_delay = self.max_delay.saturating_sub(self.wasted_time).mul_f64(0.9);
        let full_delay = (self.wasted_time * self.delay_factor).min(max_delay);
        self.delay = match wasted_time {
            _ if pass.is_urgent() => Duration::ZERO,
            time if time < self.wasted_time => {
                full_delay.mul_f64(time.div_duration_f64(self.wasted_time))
            }
            _ => full_delay,
        };
        self.due_at = pass.started_at + self.delay;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: Duration = Duration::from_millis(104);
    const ZERO: Duration = Duration::ZERO;

    /// A pacer in the middle of a pass, after a pass that wasted ten steps.
    fn build_pacer_after_slow_pass(max_delay: Duration, now: Instant) -> ScanPacer {
        let mut pacer = ScanPacer::new(10, max_delay, now);
        pacer.pass = Some(ScanPass::new(None, None, now));
        pacer.record_step(STEP * 10, 0, ZERO);
        pacer.finish_pass(ZERO);
        assert_eq!(pacer.due_at, now, "the first slow pass is not delayed");
        pacer.pass = Some(ScanPass::new(Some(7.into()), None, now));
        pacer
    }

    #[test]
    fn second_slow_pass_is_delayed_after_each_empty_step() {
        let now = Instant::now();
        let mut pacer = build_pacer_after_slow_pass(Duration::from_hours(1), now);
        for expected_seconds in [1.0, 2.04] {
            pacer.record_step(STEP, 0, ZERO);
            assert!(((pacer.due_at - now).as_secs_f64() - expected_seconds).abs() < 1e-6);
        }
    }

    #[test]
    fn delays_of_a_pass_stay_within_max_delay() {
        let (now, max_delay) = (Instant::now(), Duration::from_secs(3));
        let mut pacer = build_pacer_after_slow_pass(max_delay, now);
        pacer.record_step(STEP * 20, 0, ZERO);
        pacer.finish_pass(ZERO);
        assert!(pacer.due_at > now + max_delay / 2 && pacer.due_at + STEP * 10 < now + max_delay);
    }

    #[test]
    fn steps_that_find_rows_are_never_delayed() {
        let now = Instant::now();
        let mut pacer = build_pacer_after_slow_pass(Duration::from_hours(1), now);
        (0..100).for_each(|_| pacer.record_step(STEP, 1, ZERO));
        pacer.record_step(FREE_TIME, 0, ZERO);
        assert_eq!(pacer.due_at, now);
    }

    #[test]
    fn full_scan_request_replaces_a_delayed_pass() {
        let now = Instant::now();
        let mut pacer = build_pacer_after_slow_pass(Duration::from_hours(1), now);
        pacer.record_step(STEP, 0, ZERO);
        assert!(matches!(pacer.request_full_scan(now), UrgentRange::All));
        assert!(pacer.pass.is_none());
    }

    #[test]
    fn full_scan_request_makes_a_running_pass_wrap_without_delays() {
        let now = Instant::now();
        let mut pacer = build_pacer_after_slow_pass(Duration::from_hours(1), now);
        let urgent_range = pacer.request_full_scan(now);
        pacer.record_step(STEP, 0, ZERO);
        pacer.finish_pass(ZERO);
        assert_eq!(pacer.due_at, now);

        pacer.pass = Some(ScanPass::new(None, Some(urgent_range), now));
        for (position, is_delayed) in [(6, false), (7, true)] {
            pacer.pass.as_mut().unwrap().cursor.position = Some(position.into());
            pacer.record_step(STEP, 0, ZERO);
            assert_eq!(pacer.due_at > now, is_delayed);
        }
    }
}
