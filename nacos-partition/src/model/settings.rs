//! A job's tuning options, after their layers and the defaults have been merged.

use std::time::Duration;

use super::Backoff;

/// Rows started across the cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rate {
    pub per_second: f64,
}

#[derive(Clone, Debug)]
pub(crate) struct JobSettings {
    pub concurrency: usize,
    /// One, unless the handler takes batches.
    pub batch_size: usize,
    pub poll: Duration,
    /// The longest interval between two scans of the same key.
    pub max_delay: Duration,
    pub timeout: Duration,
    /// From a round's start. `None` means until the next round is due.
    pub deadline: Option<Duration>,
    pub max_attempts: u32,
    pub backoff: Backoff,
    pub rate: Option<Rate>,
    /// Whether the job slows down while its database is overloaded.
    pub throttle: bool,
    /// The age of the oldest row above which an alert is sent.
    pub max_lag: Option<Duration>,
    /// The failure score at which the circuit breaker opens.
    pub failure_threshold: u32,
    /// Counts the changes of `from_key` and `to_key`, which the engine does not otherwise know.
    pub key_range_revision: u32,
}

impl Default for JobSettings {
    fn default() -> Self {
        Self {
            concurrency: 16,
            batch_size: 1,
            poll: Duration::from_millis(150),
            max_delay: Duration::from_mins(5),
            timeout: Duration::from_mins(5),
            deadline: None,
            max_attempts: 25,
            backoff: Backoff::new(Duration::from_secs(1), Duration::from_hours(1)),
            rate: None,
            throttle: true,
            max_lag: None,
            failure_threshold: 50,
            key_range_revision: 0,
        }
    }
}

impl JobSettings {
    /// The number of rows that keeps every executor busy.
    pub fn get_row_capacity(&self) -> usize {
        self.concurrency * self.batch_size
    }
}
