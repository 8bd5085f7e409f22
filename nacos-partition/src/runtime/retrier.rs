//! The timeout and the back-off of an operation that is retried until it succeeds.

use std::time::{Duration, Instant};

use crate::db::{DbResult, run_with_timeout};
use crate::model::Backoff;

const MIN_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_TIMEOUT: Duration = Duration::from_hours(1);

/// The timeout is short, so that a lost reply costs little, and grows for slow statements.
#[derive(Debug, Default)]
pub(super) struct Retrier {
    timeout: Duration,
    failure_count: u32,
}

impl Retrier {
    pub async fn run_attempt<T>(
        &mut self,
        operation: impl Future<Output = DbResult<T>>,
    ) -> DbResult<T> {
        let started_at = Instant::now();
        let result =
            run_with_timeout(self.timeout.clamp(MIN_TIMEOUT, MAX_TIMEOUT), operation).await;
        self.timeout = (started_at.elapsed() * 2).max(self.timeout * 9 / 10);
        if result.is_ok() {
            self.failure_count = 0;
        }
        result
    }

    /// Gives the next attempt at least `timeout`.
    pub fn extend_timeout(&mut self, timeout: Duration) {
        self.timeout = self.timeout.max(timeout);
    }

    pub async fn back_off(&mut self) {
        self.failure_count = self.failure_count.saturating_add(1);
        tokio::time::sleep(Backoff::DATABASE.get_delay(self.failure_count)).await;
    }
}
