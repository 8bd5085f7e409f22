//! The rate of one job in one database, on one node.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::signals::LagState;
use super::{Assessment, JobLoad};
use crate::model::{Signal, ThrottleLimit};

/// Rows per second for the whole job, below which only `throttle.query` takes it.
pub(super) const MIN_RATE: f64 = 200.0;

/// Keeps a limit finite while it doubles for a long release delay, since JSON has no infinity.
const MAX_RATE: f64 = 1e9;

/// Each second, the limit is divided by this during an overload, and multiplied by it afterwards.
const RATE_FACTOR: f64 = 2.0;

/// Once no signal is high, the limit ends when the job has used less than this part of it for
/// [`RELEASE_DELAY`]. A limit for replica lag also lasts twice the lag, which shows a burst that late.
const MIN_UTILIZATION: f64 = 0.8;
const RELEASE_DELAY: Duration = Duration::from_secs(2);

/// The number of samples in a period of `max_replica_lag`, at most.
const SAMPLES_PER_LAG_LIMIT: u32 = 25;

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    written_count: f64,
    /// How many of the written rows the slowest replica had applied.
    applied_count: f64,
}

pub(crate) struct RateController {
    limit: Option<ThrottleLimit>,
    updated_at: Instant,
    row_count: u64,
    /// When a signal was last high, or the job last used its limit.
    needed_at: Instant,
    /// Oldest first.
    samples: VecDeque<Sample>,
}

impl RateController {
    pub fn new(now: Instant) -> Self {
        Self {
            limit: None,
            updated_at: now,
            row_count: 0,
            needed_at: now,
            samples: VecDeque::new(),
        }
    }

    /// Returns the limit until the next call.
    pub fn update_limit(
        &mut self,
        assessment: &Assessment,
        load: JobLoad,
        now: Instant,
    ) -> Option<ThrottleLimit> {
        let seconds = (now - std::mem::replace(&mut self.updated_at, now)).as_secs_f64();
        let row_count = load.row_count - std::mem::replace(&mut self.row_count, load.row_count);
        let job_rate = row_count as f64 / seconds.max(f64::EPSILON);
        let (previous, lag) = (self.limit.take(), assessment.lag);
        let replica_rate = lag.map(|lag| self.compute_replica_rate(lag, now));
        // A lag that is not high must not prolong the limit of another signal.
        let has_lag_limit = previous.is_some_and(|limit| limit.signal == Signal::ReplicaLag);
        let lag = lag.filter(|lag| lag.is_high || has_lag_limit);
        if load.is_exempt {
            return None;
        }
        let previous_rate = previous.map(|limit| limit.rows_per_second);
        let is_high = assessment.overload.is_some() || lag.is_some_and(|lag| lag.is_high);
        if is_high || previous_rate.is_some_and(|rate| job_rate >= rate * MIN_UTILIZATION) {
            self.needed_at = now;
        }
        let release_delay = RELEASE_DELAY + lag.map_or_default(|lag| 2 * lag.lag);
        if is_high || (previous.is_some() && now - self.needed_at < release_delay) {
            let factor = RATE_FACTOR.powf(seconds.min(1.0));
            let is_lagging = lag.is_some_and(|lag| lag.lag > lag.limit / 10);
            let general_limit = match (assessment.overload, previous) {
                (Some(signal), None) => Some((signal, job_rate / RATE_FACTOR)),
                (Some(signal), Some(limit)) => Some((signal, limit.rows_per_second / factor)),
                (None, Some(limit)) if limit.signal != Signal::ReplicaLag => {
                    Some((limit.signal, limit.rows_per_second * factor))
                }
                // A replica that has caught up shows only a lower bound of its speed.
                (None, Some(limit)) if !is_lagging => {
                    let rate = limit.rows_per_second * factor;
                    Some((limit.signal, rate.max(replica_rate.unwrap_or(0.0))))
                }
                _ => None,
            };
            let lag_limit = replica_rate.filter(|_| is_lagging);
            let limits = (lag_limit.map(|rate| (Signal::ReplicaLag, rate)))
                .into_iter()
                .chain(general_limit);
            // A node without a share needs a positive limit, since zero is a pause.
            let min_rate = (MIN_RATE * load.fraction).max(1.0);
            self.limit =
                (limits.min_by(|a, b| a.1.total_cmp(&b.1))).map(|(signal, rate)| ThrottleLimit {
                    signal,
                    rows_per_second: rate.max(min_rate).ceil().min(MAX_RATE),
                });
        }
        let pause = ThrottleLimit {
            signal: Signal::Query,
            rows_per_second: 0.0,
        };
        assessment.is_paused.then_some(pause).or(self.limit)
    }

    /// The rate at which this job's unapplied rows approach what the replica applies within the
    /// limit. Following the lag itself would oscillate, since it shows a change only after one lag.
    fn compute_replica_rate(&mut self, state: LagState, now: Instant) -> f64 {
        let LagState { lag, limit, .. } = state;
        let mut current = Sample {
            at: now,
            written_count: self.row_count as f64,
            applied_count: 0.0,
        };
        current.applied_count = self.interpolate_written_count(current, lag);
        let samples = &mut self.samples;
        if (samples.back()).is_none_or(|last| now - last.at >= limit / SAMPLES_PER_LAG_LIMIT) {
            samples.push_back(current);
        }
        while samples.get(1).is_some_and(|it| now - it.at > 3 * limit) {
            samples.pop_front();
        }
        let earlier = samples.iter().rfind(|it| now - it.at >= limit * 3 / 5);
        let earlier = earlier.unwrap_or(&samples[0]);
        let seconds = (now - earlier.at).as_secs_f64().max(f64::EPSILON);
        let apply_rate = (current.applied_count - earlier.applied_count).max(0.0) / seconds;
        let unapplied_count = current.written_count - current.applied_count;
        // The second term is larger if other writers cause the lag.
        let backlog = unapplied_count.max(apply_rate * lag.as_secs_f64());
        apply_rate + (apply_rate - backlog / limit.as_secs_f64())
    }

    /// The number of rows that had been written `age` before `current`.
    fn interpolate_written_count(&self, current: Sample, age: Duration) -> f64 {
        let mut later = current;
        for sample in self.samples.iter().rev() {
            if let Some(offset) = (current.at - sample.at).checked_sub(age)
                && sample.at < later.at
            {
                let fraction = offset.div_duration_f64(later.at - sample.at);
                let row_count = later.written_count - sample.written_count;
                return sample.written_count + fraction * row_count;
            }
            later = *sample;
        }
        later.written_count
    }
}
