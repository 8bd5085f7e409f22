//! What an alert reports about a job.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The kind of a [`Condition`]. It is stored, and sent to a generic webhook.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum AlertEvent {
    Paused,
    Failing,
    RowsParked,
    RoundOverdue,
    RoundParked,
    Lag,
    NodeEvicted,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Condition {
    Paused {
        reason: String,
    },
    /// Without an error, the circuit breaker is open.
    Failing {
        error: Option<String>,
    },
    RowsParked {
        row_count: u64,
        /// The key and the error of one of them.
        example: Option<(String, String)>,
    },
    RoundOverdue {
        round: i64,
    },
    RoundParked {
        round: i64,
        row_count: u64,
    },
    Lag {
        age: Duration,
        max_lag: Duration,
    },
    NodeEvicted {
        evicted_at: i64,
        nodes: Vec<String>,
    },
}

impl Condition {
    pub fn get_event(&self) -> AlertEvent {
        match self {
            Self::Paused { .. } => AlertEvent::Paused,
            Self::Failing { .. } => AlertEvent::Failing,
            Self::RowsParked { .. } => AlertEvent::RowsParked,
            Self::RoundOverdue { .. } => AlertEvent::RoundOverdue,
            Self::RoundParked { .. } => AlertEvent::RoundParked,
            Self::Lag { .. } => AlertEvent::Lag,
            Self::NodeEvicted { .. } => AlertEvent::NodeEvicted,
        }
    }

    /// A condition that lasts is reported again when its level has risen.
    pub fn get_level(&self) -> u64 {
        match self {
            Self::RowsParked { row_count, .. } | Self::RoundParked { row_count, .. } => *row_count,
            Self::NodeEvicted { evicted_at, .. } => evicted_at.unsigned_abs(),
            _ => 0,
        }
    }
}

/// One job at one time.
#[derive(Clone, Debug, Default)]
pub(super) struct Observation {
    pub conditions: Vec<Condition>,
    /// The events that cannot be tested now, and so have not recovered.
    pub unknown_events: Vec<AlertEvent>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Change {
    Firing(Condition),
    Recovered(AlertEvent),
}
