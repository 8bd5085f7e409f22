//! Detecting a handler that writes its own row, which would make every row run twice.

use std::time::{Duration, Instant};

use crate::engine::PendingCompletion;
use crate::model::{CHANGED_VERSION, CommitReport, Failure};

/// The job pauses after this many changed rows, if they are nearly all of its rows.
const PAUSE_THRESHOLD: u64 = 20;

/// From this many, retries wait for the rows that are running, which may reach the threshold.
const HOLD_THRESHOLD: u64 = 3;

/// Every node reads a pause within this time.
const PAUSE_PROPAGATION_TIME: Duration = Duration::from_secs(2);

pub(crate) const PAUSE_REASON: &str = "nearly every row changed while its handler ran, and would \
    run again; if the handler updates its own row, add `repeat_if_changed = false` to the job, or \
    write through a connection argument";

/// Counts since the node started or the job was last paused. A handler writes its row from the first
/// call on, whereas one bulk update is outweighed by the rows before it.
#[derive(Default)]
pub(crate) struct ChangeMonitor {
    row_count: u64,
    changed_count: u64,
    paused_at: Option<Instant>,
}

impl ChangeMonitor {
    /// Counts the rows whose handler has succeeded for the first time.
    pub fn record_commit(&mut self, rows: &[PendingCompletion], report: &CommitReport) {
        let is_first_success = |row: &&PendingCompletion| {
            let repeat_count = row.metadata.retry_state.map_or(0, |it| it.repeat_count);
            row.failure.is_none() && repeat_count == 0
        };
        self.row_count += rows.iter().filter(is_first_success).count() as u64;
        let is_first_change =
            |it: &&Failure| it.repeat_count == 1 && it.handled_version == Some(CHANGED_VERSION);
        self.changed_count += report.recorded.iter().filter(is_first_change).count() as u64;
    }

    fn has_reached(&self, threshold: u64) -> bool {
        self.changed_count >= threshold && 10 * self.changed_count >= 9 * self.row_count
    }

    pub fn should_pause(&self) -> bool {
        self.has_reached(PAUSE_THRESHOLD)
    }

    /// Whether rows that are due must wait, because the job is pausing or may be about to.
    pub fn holds_retries(&self, is_idle: bool, now: Instant) -> bool {
        (!is_idle && self.has_reached(HOLD_THRESHOLD))
            || (self.paused_at).is_some_and(|at| now < at + PAUSE_PROPAGATION_TIME)
    }

    /// This node has written the pause.
    pub fn record_pause(&mut self, now: Instant) {
        self.reset_counts();
        self.paused_at = Some(now);
    }

    pub fn reset_counts(&mut self) {
        (self.row_count, self.changed_count) = (0, 0);
    }
}
