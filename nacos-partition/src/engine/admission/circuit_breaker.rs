//! Slows a job to single rows while nearly every row fails.

use std::time::{Duration, Instant};

/// A first-time failure adds one to the score, and a success subtracts this.
const SUCCESS_CREDIT: u32 = 8;

const FIRST_DELAY: Duration = Duration::from_millis(10);
const MAX_DELAY: Duration = Duration::from_secs(1);

/// Scored separately, since every handler can succeed while every completion is rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureSource {
    Handler,
    Completion,
}

#[derive(Debug)]
struct OpenState {
    source: FailureSource,
    delay: Duration,
    next_start_at: Instant,
}

#[derive(Debug)]
pub(crate) struct CircuitBreaker {
    threshold: u32,
    scores: [u32; 2],
    open: Option<OpenState>,
    /// Counts the calls that started while the breaker was open.
    pub probe_count: u64,
    /// Counts how often the breaker has closed.
    pub recovery_count: u64,
}

impl CircuitBreaker {
    pub fn new(threshold: u32) -> Self {
        Self {
            threshold,
            scores: [0; 2],
            open: None,
            probe_count: 0,
            recovery_count: 0,
        }
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn get_next_start_time(&self) -> Option<Instant> {
        Some(self.open.as_ref()?.next_start_at)
    }

    pub fn record_start(&mut self, now: Instant) {
        if let Some(open) = &mut self.open {
            open.delay = (open.delay * 5 / 4).min(MAX_DELAY);
            open.next_start_at = now + open.delay;
            self.probe_count += 1;
        }
    }

    /// Returns whether the breaker has closed.
    pub fn record_success(&mut self, source: FailureSource) -> bool {
        let score = &mut self.scores[source as usize];
        *score = score.saturating_sub(SUCCESS_CREDIT);
        let has_closed = self.open.take_if(|open| open.source == source).is_some();
        if has_closed {
            *score = self.threshold / 2;
            self.recovery_count += 1;
        }
        has_closed
    }

    /// Returns whether the breaker has opened. Call it only for rows that had not failed before:
    /// a few failing rows are no outage, and their back-off spaces them already.
    pub fn record_failure(&mut self, source: FailureSource, now: Instant) -> bool {
        let score = &mut self.scores[source as usize];
        *score = score.saturating_add(1).min(self.threshold);
        let has_opened = *score == self.threshold && self.open.is_none();
        if has_opened {
            self.open = Some(OpenState {
                source,
                delay: FIRST_DELAY,
                next_start_at: now + FIRST_DELAY,
            });
        }
        has_opened
    }
}

#[cfg(test)]
mod tests {
    use super::FailureSource::{Completion, Handler};
    use super::*;

    #[test]
    fn breaker_stays_closed_while_a_quarter_of_the_calls_succeed() {
        let (now, mut breaker) = (Instant::now(), CircuitBreaker::new(50));
        for _ in 0..250 {
            breaker.record_success(Handler);
            assert!((0..3).all(|_| !breaker.record_failure(Handler, now)));
        }
        assert!((0..50).any(|_| breaker.record_failure(Handler, now)));
        assert_eq!(breaker.get_next_start_time(), Some(now + FIRST_DELAY));
        assert!(breaker.record_success(Handler));
        assert_eq!(breaker.get_next_start_time(), None);
    }

    #[test]
    fn handler_success_does_not_close_a_breaker_opened_by_completions() {
        let (now, mut breaker) = (Instant::now(), CircuitBreaker::new(50));
        for _ in 0..50 {
            breaker.record_success(Handler);
            breaker.record_failure(Completion, now);
        }
        assert!(!breaker.record_success(Handler) && breaker.is_open());
        assert!(breaker.record_success(Completion));
    }
}
