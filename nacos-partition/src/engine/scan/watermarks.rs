//! The table's highest key over the last minutes, which tells a scan where the recent rows begin.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::model::Key;

/// How long watermarks are kept.
pub(super) const RETENTION: Duration = Duration::from_secs(120);

/// A key of `None` is that of an empty table.
type Watermark = (Instant, Option<Key>);

#[derive(Default)]
pub(super) struct HighWatermarks {
    /// Oldest first. A key is added when a pass has scanned beyond it.
    scanned: VecDeque<Watermark>,
    /// Each later key, with when it was first read.
    unscanned: VecDeque<Watermark>,
    latest: Option<Watermark>,
    /// The time that reading the highest key took, which is mostly network latency.
    pub round_trip: Duration,
}

impl HighWatermarks {
    pub fn record_key(&mut self, key: Option<Key>, sent_at: Instant, now: Instant) {
        self.round_trip = now - sent_at;
        let watermark = (now, key);
        match self.latest.replace(watermark.clone()) {
            None => self.scanned.push_back(watermark),
            Some((_, previous)) if previous != watermark.1 => self.unscanned.push_back(watermark),
            Some(_) => {}
        }
    }

    pub fn is_older_than(&self, age: Duration, now: Instant) -> bool {
        self.latest.as_ref().is_none_or(|(at, _)| now - *at > age)
    }

    pub fn get_latest_key(&self) -> Option<&Key> {
        self.latest.as_ref()?.1.as_ref()
    }

    /// The highest key that had been scanned `age` ago, or the oldest that is known.
    pub fn get_key_at_age(&self, age: Duration, now: Instant) -> Option<Key> {
        let old_enough = self.scanned.iter().rfind(|(at, _)| now - *at >= age);
        old_enough.or(self.scanned.front())?.1.clone()
    }

    /// A pass has scanned every key that existed when it started.
    pub fn record_pass(&mut self, started_at: Instant, now: Instant) {
        let count = self.unscanned.partition_point(|(at, _)| *at <= started_at);
        if let Some((_, key)) = self.unscanned.drain(..count).next_back() {
            self.scanned.push_back((now, key));
        }
        while let Some((at, _)) = self.scanned.get(1)
            && now - *at > RETENTION
        {
            self.scanned.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_pass_advances_the_tail_to_its_starting_key_and_never_back() {
        let (start, mut watermarks) = (Instant::now(), HighWatermarks::default());
        let at = |seconds| start + Duration::from_secs(seconds);
        for (second, key) in (0..).zip([1, 2, 1000, 1000, 1001]) {
            watermarks.record_key(Some(key.into()), at(second), at(second));
        }
        assert_eq!(
            watermarks.get_key_at_age(Duration::ZERO, at(5)),
            Some(1.into())
        );
        for started_at in [at(2), at(1)] {
            watermarks.record_pass(started_at, at(5));
            assert_eq!(
                watermarks.get_key_at_age(Duration::ZERO, at(5)),
                Some(1000.into())
            );
        }
    }
}
