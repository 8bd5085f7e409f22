//! Deciding from a database's readings whether it is overloaded.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use crate::model::{Signal, SignalState, SignalStatus};

/// A replica's lag stays at its last value for this long after it has become unknown.
const UNKNOWN_LAG_TIMEOUT: Duration = Duration::from_secs(10);

/// Latency is high above both this multiple of the usual latency and [`MIN_HIGH_LATENCY`].
const LATENCY_FACTOR: u64 = 10;

/// In milliseconds. It is above the scheduling delays of a host that the node itself saturates.
const MIN_HIGH_LATENCY: u64 = 100;

/// Every reading in this time must be slow.
const SLOW_PERIOD: Duration = Duration::from_secs(5);

/// The usual latency is the lowest in the current and the previous period of this length, so a
/// lasting change, such as a failover to another region, becomes usual.
const BASELINE_PERIOD: Duration = Duration::from_mins(5);

#[derive(Clone, Copy, Debug)]
pub(crate) struct SignalLimits {
    pub max_replica_lag: Duration,
    pub max_active_sessions: u64,
}

/// One reading of a signal. With several replicas, it can have both a value and a problem.
#[derive(Clone, Debug)]
pub(crate) struct Reading {
    pub signal: Signal,
    pub value: Option<u64>,
    pub problem: Option<String>,
    pub has_timed_out: bool,
    /// The lowest log position among the replicas that have not applied all that was sent.
    pub replay_position: Option<i64>,
}

impl Reading {
    pub fn new(signal: Signal, result: Result<u64, String>) -> Self {
        Self {
            signal,
            value: result.as_ref().ok().copied(),
            problem: result.err(),
            has_timed_out: false,
            replay_position: None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct LagState {
    pub lag: Duration,
    pub limit: Duration,
    pub is_high: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Assessment {
    /// The signals that are not healthy.
    pub signals: Vec<SignalStatus>,
    pub is_paused: bool,
    /// Whether a signal may be about to become high, so that the next reading should follow soon.
    pub is_elevated: bool,
    pub(super) lag: Option<LagState>,
    /// A high signal that says nothing about which rate is sustainable.
    pub(super) overload: Option<Signal>,
}

#[derive(Default)]
pub(crate) struct SignalEvaluator {
    /// The value of each signal's latest reading that has not timed out.
    last_values: HashMap<Signal, Option<u64>>,
    /// The recent lags, oldest first.
    lags: VecDeque<(Instant, Duration)>,
    last_lag: Option<(Instant, LagState)>,
    /// The latest replay position, and when it was first read.
    replay: Option<(i64, Instant)>,
    had_many_sessions: bool,
    /// The start of the current baseline period, and the lowest latency in it and before it.
    baseline: Option<(Instant, [u64; 2])>,
    slow_since: Option<Instant>,
    is_paused: bool,
}

impl SignalEvaluator {
    /// `readings` has one entry for each signal that applies to the database.
    pub fn assess_readings(
        &mut self,
        readings: Vec<Reading>,
        limits: SignalLimits,
        now: Instant,
    ) -> Assessment {
        let mut assessment = Assessment::default();
        let was_paused = std::mem::take(&mut self.is_paused);
        for mut reading in readings {
            // The worst overload makes readings time out, which must not end a limit.
            if reading.has_timed_out {
                let last_value = self.last_values.get(&reading.signal).copied();
                reading.value = reading.value.max(last_value.flatten());
            }
            let exceeded_limit = match reading.signal {
                Signal::ReplicaLag => {
                    self.assess_lag(&mut reading, limits.max_replica_lag, &mut assessment, now)
                }
                Signal::ActiveSessions => {
                    let limit = limits.max_active_sessions;
                    let has_many = reading.value.is_some_and(|count| count > limit);
                    assessment.is_elevated |= has_many;
                    let had_many = std::mem::replace(&mut self.had_many_sessions, has_many);
                    (has_many && had_many).then_some(limit)
                }
                Signal::Latency => self.assess_latency(&reading, now),
                Signal::Query => {
                    // An error must not end a pause that an operator has requested.
                    self.is_paused = reading.value.map_or(was_paused, |value| value > 0);
                    (reading.value > Some(0)).then_some(0)
                }
            };
            if !reading.has_timed_out {
                self.last_values.insert(reading.signal, reading.value);
            }
            let state = match (exceeded_limit, &reading.problem) {
                (Some(_), _) => SignalState::High,
                (None, Some(_)) => SignalState::Unknown,
                (None, None) => continue,
            };
            if let (SignalState::High, Signal::ActiveSessions | Signal::Latency) =
                (state, reading.signal)
            {
                assessment.overload = Some(reading.signal);
            }
            assessment.signals.push(SignalStatus {
                signal: reading.signal,
                state,
                value: exceeded_limit.and(reading.value),
                limit: exceeded_limit,
                problem: reading.problem,
            });
        }
        assessment.is_paused = self.is_paused;
        assessment
    }

    /// Returns the limit in milliseconds if the lag is high.
    fn assess_lag(
        &mut self,
        reading: &mut Reading,
        limit: Duration,
        assessment: &mut Assessment,
        now: Instant,
    ) -> Option<u64> {
        let Some(reported_lag) = reading.value.map(Duration::from_millis) else {
            let recent = (self.last_lag).filter(|(at, _)| now - *at < UNKNOWN_LAG_TIMEOUT);
            assessment.lag = recent.map(|(_, state)| state);
            return None;
        };
        // PostgreSQL keeps reporting the last lag of a replica that has stopped replying.
        self.replay = reading.replay_position.map(|position| {
            let unchanged = self.replay.filter(|(previous, _)| *previous == position);
            unchanged.unwrap_or((position, now))
        });
        let lag = reported_lag.max(self.replay.map_or_default(|(_, since)| now - since));
        reading.value = Some(lag.as_millis() as u64);

        self.lags.push_back((now, lag));
        let window = (limit / 3).min(Duration::from_mins(1));
        while self.lags.get(1).is_some_and(|(at, _)| now - *at >= window) {
            self.lags.pop_front();
        }
        // The lag is the age of the write that is being applied. A replica that applies a third of
        // a second's writes each second needs three times as long for the newest write.
        let (earlier_at, earlier_lag) = self.lags[0];
        // Over less than `window`, the gap between two commits would read as a stopped replica.
        let period = (now - earlier_at).max(window);
        let apply_speed = 1.0 - lag.saturating_sub(earlier_lag).div_duration_f64(period);
        let is_high = lag > limit.mul_f64(apply_speed.max(1.0 / 3.0));
        let state = LagState {
            lag,
            limit,
            is_high,
        };
        (self.last_lag, assessment.lag) = (Some((now, state)), Some(state));
        assessment.is_elevated |= lag > limit / 20;
        is_high.then_some(limit.as_millis() as u64)
    }

    /// Returns the limit if the latency is high. A refused connection is no overload, so a reading
    /// without a value is not slow. One that has timed out is, and never becomes the usual latency.
    fn assess_latency(&mut self, reading: &Reading, now: Instant) -> Option<u64> {
        let slow_since = self.slow_since.take().unwrap_or(now);
        let latency = reading.value?;
        if !reading.has_timed_out {
            let (started_at, lowest) = self.baseline.get_or_insert((now, [latency; 2]));
            if now - *started_at >= BASELINE_PERIOD {
                (*started_at, *lowest) = (now, [latency, lowest[0]]);
            }
            lowest[0] = lowest[0].min(latency);
        }
        let usual_latency = (self.baseline).map_or(0, |(_, lowest)| lowest[0].min(lowest[1]));
        let limit = (usual_latency * LATENCY_FACTOR).max(MIN_HIGH_LATENCY);
        self.slow_since = (latency > limit || reading.has_timed_out).then_some(slow_since);
        (now - self.slow_since? >= SLOW_PERIOD).then_some(limit)
    }
}
