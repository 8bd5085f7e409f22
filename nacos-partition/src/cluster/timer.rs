//! Collects the deadlines that a state machine checks while it is polled.

use std::time::Instant;

/// Every time comparison of a poll goes through here, so no deadline can be forgotten.
#[derive(Debug)]
pub(crate) struct Timer {
    pub now: Instant,
    /// The earliest deadline that was checked and had not passed.
    pub next_deadline: Option<Instant>,
}

impl Timer {
    pub fn new(now: Instant) -> Self {
        let next_deadline = None;
        Self { now, next_deadline }
    }

    /// Whether `deadline` has passed. If not, the state machine is polled again when it does.
    pub fn is_due(&mut self, deadline: Instant) -> bool {
        if deadline > self.now {
            self.next_deadline = Some(self.next_deadline.map_or(deadline, |it| it.min(deadline)));
        }
        deadline <= self.now
    }
}
