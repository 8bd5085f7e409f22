use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::controller::MIN_RATE;
use super::*;
use crate::engine::Readiness;
use crate::engine::tests::fixture::Fixture;
use crate::model::{Signal, SignalState, ThrottleLimit};

const STEP: Duration = Duration::from_millis(250);
const FULL_RATE: f64 = 90_000.0;
const LIMITS: SignalLimits = SignalLimits {
    max_replica_lag: Duration::from_secs(5),
    max_active_sessions: 100,
};

/// One node that always has a backlog.
struct TestNode {
    evaluator: SignalEvaluator,
    controller: RateController,
    limits: SignalLimits,
    load: JobLoad,
    assessment: Assessment,
    limit: Option<ThrottleLimit>,
    now: Instant,
}

impl TestNode {
    fn new(fraction: f64) -> Self {
        let now = Instant::now();
        Self {
            evaluator: SignalEvaluator::default(),
            controller: RateController::new(now),
            limits: LIMITS,
            load: JobLoad {
                fraction,
                ..JobLoad::default()
            },
            assessment: Assessment::default(),
            limit: None,
            now,
        }
    }

    fn get_rate(&self) -> f64 {
        let full_rate = FULL_RATE * self.load.fraction;
        (self.limit).map_or(full_rate, |it| it.rows_per_second.min(full_rate))
    }

    /// Runs for one step, and then takes `reading`.
    fn run_step(&mut self, reading: Reading) {
        self.run_step_with_readings(vec![reading]);
    }

    fn run_step_with_readings(&mut self, readings: Vec<Reading>) {
        self.load.row_count += (self.get_rate() * STEP.as_secs_f64()) as u64;
        self.now += STEP;
        self.assessment = (self.evaluator).assess_readings(readings, self.limits, self.now);
        self.limit = (self.controller).update_limit(&self.assessment, self.load, self.now);
    }

    fn run_for(&mut self, seconds: u32, signal: Signal, value: Option<u64>) {
        let reading = Reading::new(signal, value.ok_or("denied".into()));
        (0..4 * seconds).for_each(|_| self.run_step(reading.clone()));
    }

    fn list_states(&self) -> Vec<SignalState> {
        Vec::from_iter(self.assessment.signals.iter().map(|it| it.state))
    }
}

/// Returns the highest lag in seconds, and the part of its capacity that the replica used.
/// `resolution` is that of the reported lag, in milliseconds. The replica applies once in
/// `period` steps.
fn simulate_replica(
    fractions: &[f64],
    apply_rate: f64,
    resolution: u64,
    period: u32,
) -> (f64, f64) {
    let mut nodes = Vec::from_iter(fractions.iter().map(|it| TestNode::new(*it)));
    let (step_count, step_seconds) = (160, STEP.as_secs_f64());
    // The start time, the size and the unapplied part of each step's writes.
    let (mut log, mut applied_count, mut max_lag) = (VecDeque::new(), 0.0, 0.0f64);
    for step in 0..step_count {
        let row_count = nodes.iter().map(TestNode::get_rate).sum::<f64>() * step_seconds;
        let time = f64::from(step) * step_seconds;
        log.push_back((time, row_count, row_count));
        let step_budget = if step % period == 0 { period } else { 0 };
        let mut capacity = apply_rate * step_seconds * f64::from(step_budget);
        while let Some((_, _, unapplied)) = log.front_mut().filter(|_| capacity > 0.0) {
            let count = capacity.min(*unapplied);
            (capacity, applied_count) = (capacity - count, applied_count + count);
            *unapplied -= count;
            log.pop_front_if(|(_, _, unapplied)| *unapplied <= 0.0);
        }
        let lag = log.front().map_or(0.0, |(started_at, size, unapplied)| {
            time - started_at + step_seconds * unapplied / size
        });
        max_lag = max_lag.max(lag);
        let reported = (lag * 1000.0) as u64 / resolution * resolution;
        for node in &mut nodes {
            node.run_step(Reading::new(Signal::ReplicaLag, Ok(reported)));
        }
    }
    let capacity = apply_rate * step_seconds * f64::from(step_count);
    (max_lag, applied_count / capacity)
}

#[test]
fn slow_replica_stays_busy_with_bounded_lag() {
    for fractions in [&[1.0][..], &[0.5, 0.3, 0.2]] {
        for (resolution, period) in [(1, 1), (1000, 1), (1, 4), (1000, 4)] {
            for (divisor, expected_lag) in [(1.2, 8.0), (3.0, 8.0), (4.0, 10.0), (10.0, 25.0)] {
                let (lag, usage) =
                    simulate_replica(fractions, FULL_RATE / divisor, resolution, period);
                assert!(
                    lag < expected_lag && usage > 0.95,
                    "lag={lag} usage={usage} divisor={divisor} resolution={resolution} period={period}"
                );
            }
        }
    }
}

#[test]
fn constant_lag_below_the_limit_sets_no_limit() {
    let mut node = TestNode::new(1.0);
    for _ in 0..60 {
        node.run_for(1, Signal::ReplicaLag, Some(4500));
        assert_eq!((node.limit, node.list_states()), (None, vec![]));
    }
}

#[test]
fn constant_lag_below_the_limit_does_not_delay_the_recovery_from_an_overload() {
    let mut node = TestNode::new(1.0);
    for (seconds, session_count, expected_limit) in [(20, 101, Some(MIN_RATE)), (13, 3, None)] {
        for _ in 0..4 * seconds {
            node.run_step_with_readings(vec![
                Reading::new(Signal::ReplicaLag, Ok(4500)),
                Reading::new(Signal::ActiveSessions, Ok(session_count)),
            ]);
        }
        assert_eq!(node.limit.map(|it| it.rows_per_second), expected_limit);
    }
}

#[test]
fn delayed_replica_below_the_limit_sets_no_limit_after_a_start() {
    let mut node = TestNode::new(1.0);
    node.limits.max_replica_lag = Duration::from_hours(2);
    // The replica applies one commit each second, an hour late.
    for step in 0..400 {
        let lag = 3_600_000 + step % 4 * 250;
        node.run_step(Reading::new(Signal::ReplicaLag, Ok(lag)));
        assert_eq!(node.limit, None, "step={step}");
    }
}

#[test]
fn limit_stays_finite_during_a_long_release_delay() {
    let mut node = TestNode::new(1.0);
    node.limits.max_replica_lag = Duration::from_hours(2);
    node.run_for(1, Signal::ReplicaLag, Some(8_000_000));
    node.run_for(1100, Signal::ReplicaLag, Some(600_000));
    assert!(node.limit.unwrap().rows_per_second.is_finite());
}

#[test]
fn stopped_replica_leaves_the_minimum_rate_until_it_has_caught_up() {
    let mut node = TestNode::new(0.25);
    node.run_for(10, Signal::ReplicaLag, Some(0));
    for step in 1..=400 {
        node.run_step(Reading::new(Signal::ReplicaLag, Ok(step * 250)));
        assert!(step < 16 || node.get_rate() == MIN_RATE / 4.0, "{step}");
    }
    assert_eq!(node.limit.unwrap().signal, Signal::ReplicaLag);
    node.run_for(13, Signal::ReplicaLag, Some(0));
    assert_eq!(node.limit, None);
}

#[test]
fn constant_lag_far_above_the_limit_never_repeats_an_earlier_rate() {
    let mut node = TestNode::new(1.0);
    node.run_for(30, Signal::ReplicaLag, Some(0));
    for _ in 0..60 {
        node.run_for(1, Signal::ReplicaLag, Some(10_000));
        assert_eq!(node.get_rate(), MIN_RATE);
    }
}

#[test]
fn unchanged_replay_position_counts_as_lag() {
    let mut node = TestNode::new(1.0);
    let reading = Reading {
        replay_position: Some(7),
        ..Reading::new(Signal::ReplicaLag, Ok(1))
    };
    (0..41).for_each(|_| node.run_step(reading.clone()));
    assert_eq!(node.assessment.signals[0].value, Some(10_000));
    assert_eq!(node.get_rate(), MIN_RATE);
}

#[test]
fn unknown_lag_is_reported_and_keeps_the_limit_for_a_while() {
    let mut node = TestNode::new(1.0);
    node.run_for(5, Signal::ReplicaLag, None);
    assert_eq!(node.limit, None);
    assert_eq!(node.list_states(), [SignalState::Unknown]);
    node.run_for(5, Signal::ReplicaLag, Some(60_000));
    node.run_for(9, Signal::ReplicaLag, None);
    assert_eq!(node.get_rate(), MIN_RATE);
    node.run_for(15, Signal::ReplicaLag, None);
    assert_eq!(node.limit, None);
}

#[test]
fn many_sessions_lower_the_rate_to_the_minimum_unless_they_are_momentary() {
    let mut node = TestNode::new(1.0);
    for count in [500, 100, 500, 3] {
        node.run_step(Reading::new(Signal::ActiveSessions, Ok(count)));
        assert_eq!(node.limit, None);
    }
    node.run_for(1, Signal::ActiveSessions, Some(101));
    assert!((FULL_RATE / 4.0..FULL_RATE / 2.0).contains(&node.get_rate()));
    node.run_for(20, Signal::ActiveSessions, Some(101));
    assert_eq!(node.get_rate(), MIN_RATE);
    node.run_for(13, Signal::ActiveSessions, Some(3));
    assert_eq!(node.limit, None);
}

#[test]
fn latency_is_high_only_while_every_reading_is_far_above_the_usual() {
    let mut node = TestNode::new(1.0);
    node.run_for(1, Signal::Latency, Some(0));
    // A saturated host, slow periods with one fast reading, and an outage.
    for (seconds, latency) in [(60, Some(90)), (4, Some(900)), (1, Some(2)), (60, None)] {
        node.run_for(seconds, Signal::Latency, latency);
        assert_eq!(node.limit, None);
    }
    node.run_for(20, Signal::Latency, Some(150));
    assert_eq!(node.limit.unwrap().signal, Signal::Latency);
    assert_eq!(node.get_rate(), MIN_RATE);
    // The new latency becomes the usual one.
    node.run_for(600, Signal::Latency, Some(150));
    assert_eq!(node.limit, None);
}

#[test]
fn signal_that_times_out_keeps_its_last_value() {
    for signal in [Signal::ReplicaLag, Signal::ActiveSessions] {
        let mut node = TestNode::new(1.0);
        let timeout = Reading {
            has_timed_out: true,
            ..Reading::new(signal, Err("timed out".into()))
        };
        for (value, expected_state, expected_rate) in [
            (1, SignalState::Unknown, FULL_RATE),
            (60_000, SignalState::High, MIN_RATE),
        ] {
            node.run_step(Reading::new(signal, Ok(value)));
            (0..240).for_each(|_| node.run_step(timeout.clone()));
            assert_eq!(node.list_states(), [expected_state], "{signal}");
            assert_eq!(node.get_rate(), expected_rate, "{signal}");
        }
    }
}

#[test]
fn latency_that_times_out_never_becomes_the_usual_one() {
    let mut node = TestNode::new(1.0);
    let timeout = Reading {
        has_timed_out: true,
        ..Reading::new(Signal::Latency, Ok(3000))
    };
    (0..4 * 900).for_each(|_| node.run_step(timeout.clone()));
    assert_eq!(node.get_rate(), MIN_RATE);
    node.run_for(13, Signal::Latency, Some(1));
    assert_eq!(node.limit, None);
}

#[test]
fn query_pauses_and_keeps_its_last_result_while_it_fails() {
    let mut node = TestNode::new(1.0);
    for (result, expected_rate) in [
        (None, FULL_RATE),
        (Some(1), 0.0),
        (None, 0.0),
        (Some(0), FULL_RATE),
    ] {
        node.run_for(30, Signal::Query, result);
        assert_eq!(node.get_rate(), expected_rate);
    }
}

#[test]
fn exempt_job_has_no_limit() {
    let mut node = TestNode::new(1.0);
    node.run_for(1, Signal::Query, Some(1));
    node.load.is_exempt = true;
    for signal in [Signal::Query, Signal::ReplicaLag] {
        node.run_for(1, signal, Some(60_000));
        assert_eq!(node.limit, None);
    }
}

#[test]
fn gate_spaces_calls_and_wakes_executors_after_a_pause() {
    let mut fixture = Fixture::with_rows(1..=10, |_| {});
    let (now, mut gate) = (fixture.now, ThrottleGate::new(fixture.now));
    let mut set_rate = |fixture: &mut Fixture, rate| {
        if gate.set_rate(rate, now) {
            fixture.engine.set_throttle(&gate);
        }
    };
    let start_batch = |fixture: &mut Fixture| {
        let mut batch = crate::engine::Batch::new(None);
        fixture.engine.start_batch(&mut batch, now).is_some()
    };
    set_rate(&mut fixture, Some(0.0));
    assert!(!start_batch(&mut fixture));
    fixture.engine.take_wakeups();
    set_rate(&mut fixture, Some(1.0));
    assert!(fixture.engine.take_wakeups().executor_count > 0);
    set_rate(&mut fixture, Some(4.0));
    assert!(start_batch(&mut fixture));
    let expected = Readiness::DelayedUntil(now + STEP);
    assert_eq!(fixture.engine.get_readiness(now), expected);
    set_rate(&mut fixture, None);
    assert!((0..9).all(|_| start_batch(&mut fixture)));
}
