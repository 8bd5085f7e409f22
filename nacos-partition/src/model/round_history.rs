//! Closed rounds, and the requests for rounds that no timetable causes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{IssuedRound, Key, RoundNumber};

/// Why a round was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RoundCause {
    /// The job's `cron` or `every`.
    #[default]
    Schedule,
    /// The `trigger` command.
    Operator,
    /// The jobs in its `after` finished a round.
    After,
}

/// One round in a job's history. Times are Unix milliseconds by the database's clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(crate) struct RoundEntry {
    pub number: RoundNumber,
    pub scheduled_at: i64,
    /// `None` for a round that format 1 opened.
    pub started_at: Option<i64>,
    /// `None` until the round first closes.
    pub ended_at: Option<i64>,
    #[serde(rename = "trigger")]
    pub cause: RoundCause,
    pub done: u64,
    pub parked: u64,
    pub skipped: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct RoundCounts {
    pub done: u64,
    pub parked: u64,
    pub skipped: u64,
}

impl RoundCounts {
    pub fn add_counts(&mut self, other: Self) {
        self.done += other.done;
        self.parked += other.parked;
        self.skipped += other.skipped;
    }
}

/// The rows that are still work when a round closes.
#[derive(Debug, Default)]
pub(crate) struct UnfinishedRows {
    /// Parked or waiting for a retry.
    pub failed: Vec<Key>,
    pub skipped: Vec<Key>,
    /// Without a failure record, because a failed row blocks their `ordered_by` group.
    pub blocked: Vec<Key>,
}

/// What is waiting to open a round.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct RoundAgenda {
    /// The oldest round with rows that `retry --round` has requested.
    pub rerun: Option<RoundEntry>,
    /// The earliest time that `trigger --at` has requested.
    pub trigger_at: Option<i64>,
    pub release: Option<Release>,
    /// The rows that are parked under the latest round, if that is in the history.
    pub parked_count: Option<u64>,
    /// For a shard, the root's round that it runs next.
    pub issued: Option<IssuedRound>,
    /// For a shard, whether the root's open round no longer waits for retries.
    pub is_root_overdue: bool,
}

impl RoundAgenda {
    pub fn has_operator_request(&self) -> bool {
        self.rerun.is_some() || self.trigger_at.is_some()
    }

    pub fn has_request(&self) -> bool {
        self.has_operator_request() || self.release.is_some() || self.issued.is_some()
    }
}

/// Which rounds of one job in `after` have not led to a dependent round yet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ParentCursor {
    /// Every round above this one.
    pub position: RoundNumber,
    /// These rounds below `position`.
    pub pending: Vec<RoundNumber>,
}

/// By the job's name in `after`.
pub(crate) type ParentCursors = BTreeMap<String, ParentCursor>;

/// A dependent round whose parent rounds are complete.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Release {
    pub scheduled_at: i64,
    /// The cursors once the parent rounds are consumed.
    pub cursors: ParentCursors,
    /// Whether `trigger --at` has already run a round for `scheduled_at`.
    pub is_duplicate: bool,
}

/// One job in `after`, with the rounds that its cursor selects.
#[derive(Debug, Default)]
pub(crate) struct ParentRounds {
    pub name: String,
    pub cursor: ParentCursor,
    pub next_at: Option<i64>,
    pub rounds: Vec<RoundEntry>,
    /// The scheduled times of the rounds that this job's own `after` has yet to open.
    pub deferred_times: BTreeSet<i64>,
}

impl RoundEntry {
    pub fn get_counts(&self) -> RoundCounts {
        RoundCounts {
            done: self.done,
            parked: self.parked,
            skipped: self.skipped,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.ended_at.is_some() && self.parked == 0
    }
}

/// In the order of `scheduled_at`, the parents' rounds form groups, each of which ends as soon as
/// it has a round of every parent. Returns the first group whose rounds are all complete.
pub(crate) fn find_release(parents: &[ParentRounds]) -> Option<Release> {
    let mut rounds = Vec::new();
    for (index, parent) in parents.iter().enumerate() {
        rounds.extend(parent.rounds.iter().map(|round| (index, round)));
    }
    rounds.sort_by_key(|(_, round)| round.scheduled_at);
    let mut group: Vec<Vec<&RoundEntry>> = vec![Vec::new(); parents.len()];
    for simultaneous in rounds.chunk_by(|a, b| a.1.scheduled_at == b.1.scheduled_at) {
        let scheduled_at = simultaneous[0].1.scheduled_at;
        for &(index, round) in simultaneous {
            group[index].push(round);
        }
        // A parent that is behind its schedule has yet to open a round of this group.
        let is_late = |parent: &ParentRounds| parent.next_at.is_some_and(|at| at <= scheduled_at);
        // A deferred round may open after later ones, so it counts as an incomplete round.
        let is_deferred = |index: usize| {
            parents[index].deferred_times.contains(&scheduled_at)
                && simultaneous.iter().all(|it| it.0 != index)
        };
        let is_missing = |index: usize| group[index].is_empty() && !is_deferred(index);
        if (0..parents.len()).any(is_missing) || parents.iter().any(is_late) {
            continue;
        }
        if !(0..parents.len()).any(is_deferred)
            && group.iter().flatten().all(|round| round.is_complete())
        {
            let cursors = parents.iter().zip(&group);
            return Some(Release {
                scheduled_at,
                cursors: cursors.map(|(it, used)| it.advance_cursor(used)).collect(),
                is_duplicate: false,
            });
        }
        group.iter_mut().for_each(Vec::clear);
    }
    None
}

impl ParentRounds {
    fn advance_cursor(&self, consumed: &[&RoundEntry]) -> (String, ParentCursor) {
        let consumed = Vec::from_iter(consumed.iter().map(|round| round.number));
        let position = consumed
            .iter()
            .copied()
            .fold(self.cursor.position, Ord::max);
        let numbers = self.rounds.iter().map(|round| round.number);
        let pending = numbers.filter(|number| *number < position && !consumed.contains(number));
        let pending = pending.collect();
        (self.name.clone(), ParentCursor { position, pending })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each of `rounds` is a scheduled time and a parked count. They are numbered from 1.
    fn build_parent(name: &str, rounds: &[(i64, u64)]) -> ParentRounds {
        let build_entry = |(number, &(scheduled_at, parked))| RoundEntry {
            number: RoundNumber(number),
            scheduled_at,
            ended_at: Some(scheduled_at),
            parked,
            ..RoundEntry::default()
        };
        ParentRounds {
            name: name.into(),
            rounds: (1..).zip(rounds).map(build_entry).collect(),
            ..ParentRounds::default()
        }
    }

    fn find_release_time(parents: &[ParentRounds]) -> Option<i64> {
        find_release(parents).map(|release| release.scheduled_at)
    }

    #[test]
    fn incomplete_round_stays_pending_while_a_later_one_is_released() {
        let accrue = build_parent("accrue", &[(10, 5), (20, 0)]);
        let release = find_release(&[accrue, build_parent("fees", &[(10, 0), (20, 0)])]).unwrap();
        let expected = ParentCursor {
            position: RoundNumber(2),
            pending: vec![RoundNumber(1)],
        };
        assert_eq!(release.scheduled_at, 20);
        assert_eq!(Vec::from_iter(release.cursors.values()), [&expected; 2]);
    }

    #[test]
    fn complete_rounds_of_different_nights_release_nothing() {
        let accrue = build_parent("accrue", &[(10, 5), (20, 0)]);
        let fees = build_parent("fees", &[(10, 0), (20, 1)]);
        assert_eq!(find_release_time(&[accrue, fees]), None);
    }

    #[test]
    fn parents_with_different_schedules_release_at_the_later_time() {
        let hourly = build_parent("hourly", &[(1, 0), (2, 0), (4, 0)]);
        let daily = build_parent("daily", &[(3, 0)]);
        assert_eq!(find_release_time(&[hourly, daily]), Some(3));
    }

    #[test]
    fn deferred_round_keeps_its_night_out_of_a_later_group() {
        for parked_count in [0, 5] {
            let accrue = build_parent("accrue", &[(10, parked_count), (20, 0)]);
            let mut fees = build_parent("fees", &[(20, 0)]);
            fees.deferred_times.insert(10);
            let release = find_release(&[accrue, fees]).unwrap();
            assert_eq!(release.scheduled_at, 20);
            assert_eq!(release.cursors["accrue"].pending, [RoundNumber(1)]);
        }
    }

    #[test]
    fn earlier_round_does_not_replace_a_deferred_round() {
        let mut fees = build_parent("fees", &[(5, 0)]);
        fees.deferred_times.insert(10);
        let accrue = build_parent("accrue", &[(10, 0)]);
        assert_eq!(find_release_time(&[accrue, fees]), None);
    }

    #[test]
    fn parent_behind_its_schedule_holds_the_release() {
        let mut fees = build_parent("fees", &[(5, 0)]);
        fees.next_at = Some(10);
        let accrue = build_parent("accrue", &[(10, 0)]);
        assert_eq!(find_release_time(&[accrue, fees]), None);
    }
}
