//! The part of a job's stored row that every node follows.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    IssuedRound, KeyKind, ParentCursors, Phase, RoundAgenda, RoundCause, RoundEntry, RoundNumber,
    RowSelection, TunedValues,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RoundStage {
    #[default]
    Closed,
    Open,
    /// No row is left to start. Each node reports when it has none in flight.
    Closing,
}

/// The open round, or else the latest. Times are Unix milliseconds by the database's clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RoundState {
    pub number: RoundNumber,
    pub stage: RoundStage,
    pub scheduled_at: i64,
    /// The table's highest key when the round opened.
    #[serde(rename = "top")]
    pub highest_key: Option<String>,
    /// The scheduled time up to which rounds have been opened or skipped.
    pub served_until: Option<i64>,
    pub next_at: Option<i64>,
    /// The row counts of the latest round that closed.
    pub done: u64,
    pub parked: u64,
    /// `None` before the first round, and if format 1 opened it.
    #[serde(default)]
    pub started_at: Option<i64>,
    #[serde(default)]
    pub cause: RoundCause,
    /// Whether the deadline had passed when the round began to close.
    #[serde(default)]
    pub is_overdue: bool,
    /// Whether the round began to close with untried rows behind a failed one. That row may stop
    /// being work, so the closure parks every untried row.
    #[serde(default)]
    pub has_blocked_rows: bool,
    #[serde(default)]
    pub parent_cursors: ParentCursors,
    /// While `retry --round` has an old round open again, the state to return to.
    #[serde(default)]
    pub suspended: Option<Box<RoundState>>,
    /// A root's earlier rounds that wait for a shard, oldest first.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub unfinished: Box<[IssuedRound]>,
    /// How many numbers lie between a shard's open round and its previous one.
    #[serde(default)]
    pub omitted_count: u32,
    /// The fingerprint of the schedule that gave `next_at`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<u32>,
}

impl RoundState {
    pub fn is_rerun(&self) -> bool {
        self.suspended.is_some()
    }

    /// When the open round is overdue, given the job's `deadline` option.
    pub fn get_deadline(&self, deadline: Option<Duration>) -> Option<i64> {
        let started_at = self.started_at.unwrap_or(self.scheduled_at);
        let add_deadline = |it: Duration| started_at.saturating_add(it.as_millis() as i64);
        deadline.map(add_deadline).or(self.next_at)
    }

    /// The highest round that has closed.
    pub fn get_closed_number(&self) -> RoundNumber {
        match (&self.suspended, self.list_issued_rounds().next()) {
            (Some(latest), _) => latest.number,
            (None, Some(oldest)) => {
                RoundNumber(oldest.number.0 - 1 - i64::from(self.omitted_count))
            }
            (None, None) => self.number,
        }
    }

    /// The highest round that has opened. It differs from `number` during a re-run.
    pub fn get_highest_number(&self) -> RoundNumber {
        self.suspended.as_deref().unwrap_or(self).number
    }

    /// Continues from `other`, which is the same job's state with or without shards, unless that
    /// is behind. Idempotency keys and dependent jobs need the round numbers to increase.
    pub fn continue_from(&mut self, other: &Self) {
        if other.get_highest_number() < self.get_highest_number() {
            return;
        }
        self.served_until = self.served_until.max(other.served_until);
        self.parent_cursors.clone_from(&other.parent_cursors);
        if self.stage == RoundStage::Closed {
            self.number = other.get_highest_number();
        }
    }

    /// The entry of the oldest round that has not closed, or else of the latest.
    pub fn build_entry(&self, done: u64) -> RoundEntry {
        let round = self
            .unfinished
            .first()
            .copied()
            .unwrap_or(self.get_latest_round());
        RoundEntry {
            number: round.number,
            scheduled_at: round.scheduled_at,
            started_at: round.started_at,
            cause: round.cause,
            done,
            ..RoundEntry::default()
        }
    }

    /// The state after the round of [`build_entry`](Self::build_entry) has closed with these counts.
    pub fn build_closed_state(&self, done: u64, parked: u64) -> Self {
        match self.suspended.as_deref() {
            Some(latest) => Self {
                done: latest.done
                    + if latest.number == self.number {
                        done
                    } else {
                        0
                    },
                parent_cursors: self.parent_cursors.clone(),
                ..latest.clone()
            },
            None if let [_, later @ ..] = &self.unfinished[..] => Self {
                unfinished: later.into(),
                done,
                parked,
                ..self.clone()
            },
            None => Self {
                stage: RoundStage::Closed,
                omitted_count: 0,
                started_at: self.started_at.or(Some(self.scheduled_at)),
                is_overdue: false,
                has_blocked_rows: false,
                done,
                parked,
                ..self.clone()
            },
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct JobRecord {
    pub is_hashed: bool,
    /// Whether nodes have been evicted repeatedly, so that a row may be crashing them.
    pub records_attempts: bool,
    pub pause_reason: Option<String>,
    /// Whether an operator has requested a round.
    pub is_triggered: bool,
    pub phase: Phase,
    pub round: RoundState,
    /// Increases with each command that may let a round open, and so wakes the leader.
    pub request_count: i64,
    /// Empty for a shard.
    pub tuned_values: TunedValues,
    /// Read only by `Operation::ReadJobRecord`, and empty elsewhere.
    pub agenda: Box<RoundAgenda>,
}

impl JobRecord {
    /// Selects all of the job's work, on any node, including rows that wait for a retry.
    pub fn select_all_work(&self, key_kind: KeyKind) -> RowSelection {
        let highest_key = self.round.highest_key.as_deref();
        RowSelection {
            round: self.round.number,
            round_end: highest_key.and_then(|text| key_kind.parse_key(text)),
            is_rerun: self.round.is_rerun(),
            ignores_key_range: false,
            max_key: None,
            share: None,
            includes_waiting: true,
        }
    }
}
