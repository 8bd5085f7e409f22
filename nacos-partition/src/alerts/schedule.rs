//! When one destination gets a message about a job. Times are Unix milliseconds by the database's clock.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::condition::{AlertEvent, Change, Observation};

/// A change waits for this long, so that related changes share its message.
const GROUPING_DELAY_MS: i64 = 2_000;

/// The minimum time between two messages about a job.
const MESSAGE_INTERVAL_MS: i64 = 60_000;

/// What a destination has been told about a job. It is stored, so that another node can continue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct AlertRecord {
    pub sent_at: i64,
    /// The level of each event that has not recovered.
    pub levels: BTreeMap<AlertEvent, u64>,
}

impl AlertRecord {
    pub fn apply_changes(&mut self, changes: &[Change], now: i64) {
        self.sent_at = now;
        for change in changes {
            match change {
                Change::Firing(it) => self.levels.insert(it.get_event(), it.get_level()),
                Change::Recovered(event) => self.levels.remove(event),
            };
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct PendingChanges {
    pub changes: Vec<Change>,
    /// If not, the changes can still join a message that another job causes.
    pub is_due: bool,
}

#[derive(Default)]
pub(super) struct JobSchedule {
    changed_at: Option<i64>,
    /// Since when each event has been below its recorded level.
    lowered_at: BTreeMap<AlertEvent, i64>,
}

impl JobSchedule {
    /// Returns the changes that may be sent now. It lowers the levels in `record` that have stayed
    /// too high, so that further rows are reported after some were retried.
    pub fn poll_changes(
        &mut self,
        record: &mut AlertRecord,
        observation: &Observation,
        now: i64,
    ) -> Option<PendingChanges> {
        let (mut changes, mut lowered_at) = (Vec::new(), std::mem::take(&mut self.lowered_at));
        for condition in &observation.conditions {
            let (event, level) = (condition.get_event(), condition.get_level());
            match record.levels.get_mut(&event) {
                Some(recorded) if level == *recorded => {}
                Some(recorded) if level < *recorded => {
                    let since = lowered_at.remove(&event).unwrap_or(now);
                    self.lowered_at.insert(event, since);
                    if now - since >= MESSAGE_INTERVAL_MS {
                        *recorded = level;
                    }
                }
                _ => changes.push(Change::Firing(condition.clone())),
            }
        }
        let has_recovered = |event: &AlertEvent| {
            !observation.unknown_events.contains(event)
                && (observation.conditions.iter()).all(|it| it.get_event() != *event)
        };
        let recovered_events = record.levels.keys().copied().filter(has_recovered);
        changes.extend(recovered_events.map(Change::Recovered));
        self.changed_at = (!changes.is_empty()).then(|| self.changed_at.unwrap_or(now));
        // The distances are absolute, in case the clock has been set back.
        let is_due = (now - self.changed_at?).abs() >= GROUPING_DELAY_MS;
        ((now - record.sent_at).abs() >= MESSAGE_INTERVAL_MS)
            .then_some(PendingChanges { changes, is_due })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::alerts::condition::Condition;

    #[derive(Default)]
    struct Destination {
        schedule: JobSchedule,
        record: AlertRecord,
        second: i64,
    }

    impl Destination {
        /// Polls once a second, and returns each message with its time.
        fn observe_for(&mut self, seconds: i64, observation: &Observation) -> Vec<(i64, Change)> {
            let mut messages = Vec::new();
            for _ in 0..seconds {
                let now = 1_700_000_000_000 + self.second * 1000;
                let pending = (self.schedule).poll_changes(&mut self.record, observation, now);
                if let Some(pending) = pending.filter(|it| it.is_due) {
                    self.record.apply_changes(&pending.changes, now);
                    messages.extend(pending.changes.into_iter().map(|it| (self.second, it)));
                }
                self.second += 1;
            }
            messages
        }

        fn observe_parked(&mut self, seconds: i64, row_count: u64) -> Vec<(i64, Change)> {
            let observation = Observation {
                conditions: Vec::from_iter((row_count > 0).then(|| build_condition(row_count))),
                ..Observation::default()
            };
            self.observe_for(seconds, &observation)
        }
    }

    fn build_condition(row_count: u64) -> Condition {
        let example = None;
        Condition::RowsParked { row_count, example }
    }

    fn build_message(second: i64, row_count: u64) -> [(i64, Change); 1] {
        [(second, Change::Firing(build_condition(row_count)))]
    }

    #[test]
    fn changes_are_grouped_and_sent_at_most_once_a_minute() {
        let mut destination = Destination::default();
        assert_eq!(destination.observe_parked(2, 1), []);
        assert_eq!(destination.observe_parked(8, 5), build_message(2, 5));
        assert_eq!(destination.observe_parked(10, 6), []);
        assert_eq!(destination.observe_parked(580, 9), build_message(62, 9));
        let recovery = Change::Recovered(AlertEvent::RowsParked);
        assert_eq!(destination.observe_parked(600, 0), [(602, recovery)]);
    }

    #[test]
    fn momentary_change_sends_nothing() {
        let mut destination = Destination::default();
        for row_count in [1, 0, 1, 0, 0, 1] {
            assert_eq!(destination.observe_parked(2, row_count), []);
        }
    }

    #[test]
    fn count_is_reported_again_only_after_it_has_stayed_lower() {
        let mut destination = Destination::default();
        assert_eq!(destination.observe_parked(100, 9), build_message(2, 9));
        for row_count in [8, 9, 8, 9] {
            assert_eq!(destination.observe_parked(50, row_count), []);
        }
        assert_eq!(destination.observe_parked(100, 1), []);
        assert_eq!(destination.observe_parked(100, 2), build_message(402, 2));
    }

    #[test]
    fn unknown_event_has_not_recovered() {
        let mut destination = Destination::default();
        destination.observe_parked(100, 1);
        let unknown = Observation {
            unknown_events: vec![AlertEvent::RowsParked],
            ..Observation::default()
        };
        assert_eq!(destination.observe_for(100, &unknown), []);
        assert_eq!(destination.observe_parked(100, 1), []);
    }
}
