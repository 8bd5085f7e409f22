//! Keeps a node to its share of the job's `rate`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::model::{Rate, Share};

/// Unused time that later calls may use, since timers fire late.
const BURST: Duration = Duration::from_millis(50);

/// Clones share their state, as a job's shards on one node do. Without a rate there is none.
#[derive(Clone, Debug)]
pub(crate) struct RateLimiter(Option<Arc<Mutex<State>>>);

#[derive(Debug)]
struct State {
    rate: Rate,
    /// This node's part of the rate, in rows per second, once it has a share.
    own_rate: Option<f64>,
    next_start_at: Instant,
}

impl RateLimiter {
    pub fn new(rate: Option<Rate>, now: Instant) -> Self {
        let build_state = |rate| State {
            rate,
            own_rate: None,
            next_start_at: now,
        };
        Self(rate.map(build_state).map(Mutex::new).map(Arc::new))
    }

    /// The first share also staggers the nodes' first calls by their slots.
    pub fn set_share(&self, share: &Share, now: Instant) {
        let Some(state) = &self.0 else { return };
        let mut state = state.lock();
        let own_rate = state.rate.per_second * share.get_fraction();
        if state.own_rate.replace(own_rate).is_none() {
            let offset = f64::from(share.slots.start) / f64::from(share.count);
            state.next_start_at = now + Duration::from_secs_f64(offset / own_rate);
        }
    }

    pub fn get_next_start_time(&self) -> Option<Instant> {
        Some(self.0.as_ref()?.lock().next_start_at)
    }

    /// If a call may start, passes `start_rows` the most rows that it may take, which is one second
    /// of the rate, and records the count that it returns.
    pub fn admit_call(&self, now: Instant, start_rows: impl FnOnce(usize) -> usize) {
        let Some(state) = &self.0 else {
            start_rows(usize::MAX);
            return;
        };
        let mut state = state.lock();
        let rate = state.own_rate.unwrap_or(state.rate.per_second);
        if state.next_start_at <= now {
            let row_count = start_rows(rate.ceil() as usize);
            let start = (state.next_start_at).max(now.checked_sub(BURST).unwrap_or(now));
            state.next_start_at = start + Duration::from_secs_f64(row_count as f64 / rate);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Partitioner;

    #[test]
    fn node_with_a_third_of_the_slots_uses_a_third_of_the_rate() {
        let start = Instant::now();
        let limiter = RateLimiter::new(Some(Rate { per_second: 300.0 }), start);
        limiter.set_share(
            &Share {
                partitioner: Partitioner::Modulo,
                count: 3,
                slots: 0..1,
                bounds: None,
            },
            start,
        );
        let get_next_start = || limiter.get_next_start_time().unwrap();
        for _ in 0..1000 {
            limiter.clone().admit_call(get_next_start(), |row_limit| {
                assert_eq!(row_limit, 100);
                1
            });
        }
        assert!(((get_next_start() - start).as_secs_f64() - 10.0).abs() < 0.01);
        limiter.admit_call(start, |_| panic!("the call is not due"));
    }
}
