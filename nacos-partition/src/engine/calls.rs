//! The calls that are running, and which of them are reserved, so that they outlast a lapse.

use std::time::{Duration, Instant};

use super::EngineConfig;
use crate::cluster::{Reservation, Timer};
use crate::model::Unit;

/// The index under which `after_round` runs. Executors have the indexes from 1.
pub(crate) const HOOK_INDEX: usize = 0;

/// A renewal lists the calls of at least this age.
const MIN_RESERVED_AGE: Duration = Duration::from_millis(300);

/// An older call brings the renewal forward, so that it is reserved within a second of its start.
const MAX_UNRESERVED_AGE: Duration = Duration::from_millis(650);

/// Covers a stall of 20 s and the reconnection after it.
const MAX_RESERVATION_TIME: Duration = Duration::from_secs(30);

/// Keeps a renewal well below MySQL's `max_allowed_packet`.
const MAX_RESERVED_UNITS: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
enum CallState {
    Unlisted,
    /// In a renewal that has not been acknowledged.
    Listed,
    Reserved,
}

struct Call {
    started_at: Instant,
    state: CallState,
    /// Whether it has outlasted the job's `timeout`, as a plain `fn` can.
    is_overdue: bool,
    /// Empty after the call has ended. The buffer is reused.
    units: Vec<Unit>,
}

impl Call {
    fn is_running(&self) -> bool {
        !self.units.is_empty()
    }

    /// Each unit, with the call's age in seconds.
    fn list_unit_ages(&self, now: Instant) -> impl Iterator<Item = (Unit, u64)> {
        let age = (now - self.started_at).as_secs();
        self.units.iter().map(move |unit| (*unit, age))
    }
}

pub(super) struct RunningCalls {
    /// By executor index, up to the highest that has started a call.
    calls: Vec<Call>,
    listed_at: Instant,
    /// The duration in the latest renewal that was sent.
    listed_time: Duration,
    /// The shortest duration that the database may hold, since `timeout` can change.
    reservation_time: Duration,
}

fn compute_reservation_time(config: &EngineConfig) -> Duration {
    MAX_RESERVATION_TIME.min(config.settings.timeout)
}

impl RunningCalls {
    pub fn new(config: &EngineConfig, now: Instant) -> Self {
        Self {
            calls: Vec::new(),
            listed_at: now,
            listed_time: compute_reservation_time(config),
            reservation_time: compute_reservation_time(config),
        }
    }

    /// How long a reserved call may outlast the lease.
    pub fn get_reservation_time(&self) -> Duration {
        self.reservation_time
    }

    pub fn begin_call(&mut self, index: usize, units: impl Iterator<Item = Unit>, now: Instant) {
        let build_call = || Call {
            started_at: now,
            state: CallState::Unlisted,
            is_overdue: false,
            units: Vec::new(),
        };
        (self.calls).resize_with(self.calls.len().max(index + 1), build_call);
        let call = &mut self.calls[index];
        (call.started_at, call.is_overdue) = (now, false);
        call.units.extend(units);
    }

    pub fn end_call(&mut self, index: usize) {
        if let Some(call) = self.calls.get_mut(index) {
            call.state = CallState::Unlisted;
            call.units.clear();
        }
    }

    #[cfg(test)]
    pub fn is_running(&self, index: usize) -> bool {
        self.calls.get(index).is_some_and(Call::is_running)
    }

    /// Returns whether a running call has become overdue.
    pub fn mark_overdue_calls(&mut self, timeout: Duration, timer: &mut Timer) -> bool {
        let count = self.count_handler_calls();
        for call in self.calls.iter_mut().filter(|call| call.is_running()) {
            let deadline = call.started_at.checked_add(timeout);
            call.is_overdue = deadline.is_some_and(|deadline| timer.is_due(deadline));
        }
        self.count_handler_calls() < count
    }

    /// The number of running calls, apart from `after_round` and those that are marked overdue.
    pub fn count_handler_calls(&self) -> usize {
        let calls = self.calls.iter().skip(HOOK_INDEX + 1);
        calls
            .filter(|call| call.is_running() && !call.is_overdue)
            .count()
    }

    /// When the longest running handler call started.
    pub fn get_oldest_start(&self) -> Option<Instant> {
        let calls = self.calls.iter().skip(HOOK_INDEX + 1);
        let running = calls.filter(|call| call.is_running());
        running.map(|call| call.started_at).min()
    }

    /// What the next renewal must list. It includes each call that an earlier one has listed.
    pub fn list_reservation(&mut self, config: &EngineConfig, now: Instant) -> Option<Reservation> {
        (self.listed_at, self.listed_time) = (now, compute_reservation_time(config));
        self.reservation_time = self.reservation_time.min(self.listed_time);
        let running = self.calls.iter_mut().filter(|call| call.is_running());
        let (unlisted, listed): (Vec<_>, Vec<_>) =
            running.partition(|call| call.state == CallState::Unlisted);
        let mut units = Vec::from_iter(listed.iter().flat_map(|call| call.list_unit_ages(now)));
        for call in unlisted {
            if now >= call.started_at + MIN_RESERVED_AGE
                && units.len() + call.units.len() <= MAX_RESERVED_UNITS
            {
                call.state = CallState::Listed;
                units.extend(call.list_unit_ages(now));
            }
        }
        units.sort_unstable();
        let (units, ages_secs): (Vec<_>, _) = units.into_iter().unzip();
        (!units.is_empty()).then_some(Reservation {
            fingerprint: config.fingerprint,
            duration_ms: self.listed_time.as_millis() as u64,
            units,
            ages_secs,
        })
    }

    /// When the next renewal must be sent for the sake of the calls that it has yet to list.
    pub fn get_listing_deadline(&self, now: Instant) -> Instant {
        let is_new =
            |call: &&Call| call.is_running() && call.started_at + MIN_RESERVED_AGE > self.listed_at;
        let start_times = self.calls.iter().filter(is_new).map(|call| call.started_at);
        start_times.min().unwrap_or(now) + MAX_UNRESERVED_AGE
    }

    /// The renewal that followed [`list_reservation`](Self::list_reservation) has succeeded.
    pub fn acknowledge_reservation(&mut self) {
        self.reservation_time = self.listed_time;
        for call in &mut self.calls {
            if call.state == CallState::Listed {
                call.state = CallState::Reserved;
            }
        }
    }

    pub fn list_reserved_indexes(&self) -> Vec<usize> {
        let is_reserved = |index: &usize| self.calls[*index].state == CallState::Reserved;
        (0..self.calls.len()).filter(is_reserved).collect()
    }
}
