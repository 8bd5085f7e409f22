//! When a lease is valid, and when another node may be evicted. No wall clock is trusted.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::model::NodeId;

/// A lease holder, as stored in the database.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Peer {
    pub id: NodeId,
    /// Orders nodes by age; taken from the database's clock.
    pub joined: i64,
    pub counter: i64,
    pub lease: Duration,
    /// Its Nacos instance, if it uses Nacos.
    pub address: Option<SocketAddr>,
    pub weight: f64,
    /// The weight that its Nacos list gives each node, or `None` if it has no current list.
    pub view: Option<BTreeMap<NodeId, f64>>,
}

/// Until when a renewal lets its holder run rows. The last quarter is for cancelling handlers.
pub(crate) fn get_lease_expiry(sent_at: Instant, lease: Duration) -> Instant {
    sent_at + lease * 3 / 4
}

/// Detects nodes whose counter has not changed for a whole lease.
#[derive(Debug, Default)]
pub(crate) struct FailureDetector {
    /// Each counter, and when its value was first read.
    counters: BTreeMap<NodeId, (i64, Instant)>,
    last_read_at: Option<Instant>,
}

impl FailureDetector {
    /// Takes the result of a read that was sent at `sent_at` and answered at `now`.
    /// Returns the nodes to evict, each with the counter that it must still have.
    pub fn observe_peers(
        &mut self,
        peers: &[Peer],
        own_lease: Duration,
        sent_at: Instant,
        now: Instant,
    ) -> Vec<(NodeId, i64)> {
        // Whatever delayed this node's renewals may have delayed those of its peers.
        if self
            .last_read_at
            .is_some_and(|last| now - last > own_lease / 2)
        {
            self.counters.clear();
        }
        self.last_read_at = Some(now);
        let previous = std::mem::take(&mut self.counters);
        let mut expired = Vec::new();
        for peer in peers {
            let since = match previous.get(&peer.id) {
                Some(&(counter, since)) if counter == peer.counter => since,
                _ => now,
            };
            self.counters.insert(peer.id, (peer.counter, since));
            if sent_at >= since + peer.lease {
                expired.push((peer.id, peer.counter));
            }
        }
        expired
    }

    /// The earliest time at which one of `peers` could be evicted.
    pub fn get_next_deadline(&self, peers: &[Peer]) -> Option<Instant> {
        let get_deadline = |peer: &Peer| Some(self.counters.get(&peer.id)?.1 + peer.lease);
        peers.iter().filter_map(get_deadline).min()
    }
}
