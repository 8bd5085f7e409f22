//! Keeping the units of an evicted node's long calls from other nodes, so that those calls can
//! outlast a lapse of its lease.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Claim, ClusterSnapshot, JobLink};
use crate::model::{JobId, NodeId, Unit};

/// The units of one job that a renewal lists as running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reservation {
    pub fingerprint: u64,
    /// How long after the eviction no other node may start `units`.
    pub duration_ms: u64,
    /// Sorted.
    pub units: Vec<Unit>,
    /// For each of `units`, how long its call has run. Only `explain` reads it.
    #[serde(default)]
    pub ages_secs: Vec<u64>,
}

/// All of one node's reservations.
pub(crate) type Reservations = BTreeMap<JobId, Reservation>;

/// Times each evicted node's reservations by this node's own clock.
pub(super) struct ReservationTracker {
    /// This process's previous identity, of which it knows whether the calls have ended.
    previous_node: Option<NodeId>,
    first_read_at: BTreeMap<NodeId, Instant>,
}

impl ReservationTracker {
    pub fn new(previous_node: Option<NodeId>) -> Self {
        Self {
            previous_node,
            first_read_at: BTreeMap::new(),
        }
    }

    /// Adds each reservation that is in force to `snapshot`, as the claim of a node that is
    /// stopping. Returns the nodes whose reservations have all ended.
    pub fn apply_reservations(
        &mut self,
        jobs: &[impl JobLink],
        snapshot: &mut ClusterSnapshot,
        now: Instant,
    ) -> Vec<NodeId> {
        let previous_reads = std::mem::take(&mut self.first_read_at);
        let mut released_nodes = Vec::new();
        for (node, mut reservations) in std::mem::take(&mut snapshot.reservations) {
            let read_at = previous_reads.get(&node).map_or(now, |read_at| *read_at);
            self.first_read_at.insert(node, read_at);
            reservations.retain(|_, it| now - read_at < Duration::from_millis(it.duration_ms));
            let has_reserved_call = |job: &_| JobLink::get_health(job, now).has_reserved_call;
            if self.previous_node == Some(node) && !jobs.iter().any(has_reserved_call) {
                reservations.clear();
            }
            if reservations.is_empty() {
                released_nodes.push(node);
            }
            for (job, reservation) in reservations {
                let claims = snapshot.claims.entry(job).or_default();
                let claim = claims.entry(node).or_insert(Claim {
                    is_active: false,
                    ..Claim::new(reservation.fingerprint)
                });
                claim.in_flight_units.extend(reservation.units);
            }
        }
        released_nodes
    }
}
