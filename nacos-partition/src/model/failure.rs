//! The stored state of rows that wait for a retry, are parked, or were skipped by an operator.

use std::time::Duration;

use super::{Key, Unit};

/// A row that was in flight in this many crashes runs alone on its node.
pub(crate) const SUSPECT_CRASH_COUNT: u8 = 2;
/// A row is parked once it has also crashed twice alone.
pub(crate) const MAX_CRASH_COUNT: u8 = SUSPECT_CRASH_COUNT + 2;
pub(crate) const CRASH_ERROR: &str = "the process crashed repeatedly while the handler ran, twice \
    with this row alone; look for an abort, a stack overflow or an out-of-memory kill";

/// The `handled_version` of a row that changed during its handler. It is no row's version, so the
/// handler runs again, unless the job has since been given `repeat_if_changed = false`.
pub(crate) const CHANGED_VERSION: u64 = u64::MAX;

/// A row's failure record, as a read by key returns it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RetryState {
    pub attempts: u32,
    /// How often the row was still work after its handler had succeeded.
    pub repeat_count: u32,
    /// The number of consecutive recorded attempts that have no outcome.
    pub crash_count: u8,
    /// Identifies the process that recorded the latest of them.
    pub recorder: u32,
    /// False while the row waits, and when it is parked or skipped.
    pub is_due: bool,
    /// Parked or skipped: only an operator makes the row due again.
    pub is_stopped: bool,
    /// The row version on which the handler succeeded, if only the completion is outstanding.
    pub handled_version: Option<u64>,
}

/// The failure record to write for a row that is not done.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Failure {
    pub key: Key,
    pub attempts: u32,
    pub repeat_count: u32,
    /// `None` parks the row.
    pub delay: Option<Duration>,
    pub error: String,
    pub handled_version: Option<u64>,
    /// The version of the row that was read. It is not stored.
    pub version: u64,
}

impl Failure {
    /// Any other failure shows that the process has survived the call.
    pub fn get_crash_count(&self) -> u8 {
        if self.error == CRASH_ERROR {
            MAX_CRASH_COUNT
        } else {
            0
        }
    }
}

/// Attempts that are recorded before their calls.
#[derive(Debug, PartialEq)]
pub(crate) struct Attempts {
    pub keys: Vec<Key>,
    /// What [`RetryState::crash_count`] becomes, and remains if the process crashes.
    pub crash_count: u8,
    pub recorder: u32,
}

/// The time at which a row became due, and its key.
pub(crate) type DueFailure = (i64, Key);

/// One page of the rows, on any node, whose retry is due.
#[derive(Debug, Default)]
pub(crate) struct DueFailures {
    pub keys: Vec<Key>,
    /// Where the next page starts, if this one is full.
    pub cursor: Option<DueFailure>,
    /// If no row is due, the time until the first one is.
    pub next_due_in: Option<Duration>,
}

/// Which of the rows that wait for a retry are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WaitingRows {
    None,
    NotDue,
    All,
}

/// One unit for each failed row that is still work.
#[derive(Debug, Default)]
pub(crate) struct FailedUnits {
    pub parked: Vec<Unit>,
    pub waiting: Vec<Unit>,
}
