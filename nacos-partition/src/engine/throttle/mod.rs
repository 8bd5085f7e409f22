//! Slowing jobs while their database is overloaded.
//!
//! Each node has a [`SignalEvaluator`] for each database, and a [`RateController`] for each job in
//! it. Nodes do not coordinate: each one scales its own rate by the same signals.

mod controller;
mod signals;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

pub(crate) use controller::RateController;
pub(crate) use signals::{Assessment, Reading, SignalEvaluator, SignalLimits};

use super::JobEngine;
use super::admission::RateLimiter;
use crate::model::{Rate, Share};

/// A pause is a start time that is this far ahead.
const PAUSE_DURATION: Duration = Duration::from_hours(365 * 24);

/// What a job's engines in one database have done, and may do.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct JobLoad {
    /// The outcomes that have committed since the process started.
    pub row_count: u64,
    /// This node's largest fraction of any of the tables.
    pub fraction: f64,
    pub is_exempt: bool,
}

/// Applies one rate to all of a job's engines in one database.
pub(crate) struct ThrottleGate {
    limiter: RateLimiter,
    rows_per_second: Option<f64>,
}

impl ThrottleGate {
    pub fn new(now: Instant) -> Self {
        Self {
            limiter: RateLimiter::new(None, now),
            rows_per_second: None,
        }
    }

    /// Zero pauses the engines. Returns whether each needs [`JobEngine::set_throttle`] again.
    pub fn set_rate(&mut self, rows_per_second: Option<f64>, now: Instant) -> bool {
        let previous = std::mem::replace(&mut self.rows_per_second, rows_per_second);
        if previous == rows_per_second {
            return false;
        }
        let start_at = match (previous, rows_per_second) {
            (_, Some(0.0)) => now + PAUSE_DURATION,
            (Some(0.0), _) => now,
            _ => self.limiter.get_next_start_time().unwrap_or(now),
        };
        let rate = rows_per_second.map(|per_second| Rate { per_second });
        self.limiter = RateLimiter::new(rate, start_at);
        true
    }
}

impl<R> JobEngine<R> {
    pub fn add_load(&self, load: &mut JobLoad) {
        let pipeline = &self.pipeline;
        let share = pipeline.assignment.ownership.get_share();
        load.row_count += pipeline.done_count + pipeline.failed_count;
        load.fraction = load.fraction.max(share.map_or(0.0, Share::get_fraction));
        load.is_exempt = !pipeline.config.settings.throttle;
    }

    pub fn set_throttle(&mut self, gate: &ThrottleGate) {
        self.pipeline.throttle = gate.limiter.clone();
        self.pipeline.wake_all_executors();
    }
}
