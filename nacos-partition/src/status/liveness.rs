//! Tells live nodes from dead ones by their lease counters. A dead node's row stays until another
//! node evicts it, so with every node down the rows prove nothing.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Liveness;
use crate::cluster::Peer;
use crate::model::NodeId;

/// A counter that moved during a longer interval between observations may have stopped since.
pub(super) const MAX_OBSERVATION_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct LivenessTracker {
    counters: BTreeMap<NodeId, CounterState>,
    last_observed_at: Option<Instant>,
}

#[derive(Clone, Copy)]
struct CounterState {
    counter: i64,
    since: Instant,
    state: Liveness,
    /// Whether `counter` was seen to replace another.
    has_changed: bool,
}

impl LivenessTracker {
    pub fn observe_peers(&mut self, peers: &[Peer], now: Instant) {
        let is_continuous = self
            .last_observed_at
            .replace(now)
            .is_some_and(|last| now - last <= MAX_OBSERVATION_INTERVAL);
        let observed = |peer: &Peer| {
            let fresh = |state| CounterState {
                counter: peer.counter,
                since: now,
                state,
                has_changed: self.counters.contains_key(&peer.id),
            };
            match self.counters.get(&peer.id) {
                Some(&observed)
                    if observed.counter == peer.counter && now - observed.since >= peer.lease =>
                {
                    CounterState {
                        state: Liveness::Down,
                        ..observed
                    }
                }
                Some(&observed) if observed.counter == peer.counter => observed,
                Some(_) if is_continuous => fresh(Liveness::Up),
                _ => fresh(Liveness::Unknown),
            }
        };
        self.counters = peers.iter().map(|peer| (peer.id, observed(peer))).collect();
    }

    /// When the last renewal of a node that is down was first seen, if an earlier one was seen too.
    pub fn get_down_time(&self, node: NodeId) -> Option<Instant> {
        let observed = self.counters.get(&node)?;
        (observed.state == Liveness::Down && observed.has_changed).then_some(observed.since)
    }

    pub fn get_liveness(&self, node: NodeId) -> Liveness {
        self.counters
            .get(&node)
            .map_or(Liveness::Unknown, |observed| observed.state)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_is_up_only_while_its_counter_increases() {
        let (start, id, mut liveness_tracker) =
            (Instant::now(), NodeId(1), LivenessTracker::default());
        let mut observe = |second, counter| {
            let lease = Duration::from_secs(4);
            let peer = Peer {
                id,
                joined: 0,
                counter,
                lease,
                address: None,
                weight: 1.0,
                view: None,
            };
            liveness_tracker.observe_peers(&[peer], start + Duration::from_secs(second));
            liveness_tracker.get_liveness(id)
        };
        assert_eq!(observe(0, 7), Liveness::Unknown);
        assert_eq!(observe(1, 8), Liveness::Up);
        assert_eq!(observe(4, 8), Liveness::Up);
        assert_eq!(observe(5, 8), Liveness::Down);
        assert_eq!(observe(6, 9), Liveness::Up);
        assert_eq!(observe(60, 20), Liveness::Unknown);
    }
}
