//! The statements on leases and claims.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Database, Transaction};
use crate::cluster::{Claim, ClaimWrite, ClusterSnapshot, NodeProfile, Peer, Renewal};
use crate::model::{BatchNumber, FencingToken, JobRecord, NodeId};
use crate::simulation::clock::Millis;
use crate::simulation::scenario::JOB_ID;

#[derive(Clone, Debug)]
pub struct ClaimRow {
    pub claim: Claim,
    sequence: i64,
    pub(super) batch_number: BatchNumber,
    /// The batched completion that has passed the fence and has not committed.
    pub(super) lock: Option<Transaction>,
}

impl Database {
    pub fn insert_lease(&mut self, id: NodeId, profile: NodeProfile, now: Millis) {
        self.peers.push(Peer {
            id,
            joined: now as i64,
            counter: 0,
            lease: Duration::from_millis(profile.lease_ms),
            address: profile.address,
            weight: profile.weight,
            view: profile.view,
        });
    }

    pub fn renew_lease(&mut self, id: NodeId, renewal: Renewal) {
        let is_target = |peer: &&mut Peer| {
            peer.id == id && renewal.get_previous_counters().contains(&peer.counter)
        };
        let Some(peer) = self.peers.iter_mut().find(is_target) else {
            return;
        };
        peer.counter = renewal.counter;
        if let Some(report) = renewal.report {
            (peer.weight, peer.view) = (report.profile.weight, report.profile.view);
            self.reservations.insert(id, report.reservations);
        }
    }

    /// `None` if node `id` has no lease.
    pub fn read_leases(&self, id: NodeId) -> Option<Vec<Peer>> {
        let has_lease = self.peers.iter().any(|peer| peer.id == id);
        has_lease.then(|| self.peers.clone())
    }

    /// Returns whether the node had a lease with that `counter`.
    pub fn evict_node(&mut self, id: NodeId, counter: i64) -> bool {
        let is_target = |peer: &mut Peer| (peer.id, peer.counter) == (id, counter);
        self.peers.extract_if(.., is_target).count() > 0
    }

    pub fn delete_lease(&mut self, id: NodeId) {
        self.peers.retain(|peer| peer.id != id);
        self.reservations.remove(&id);
    }

    pub fn delete_evicted_claim(&mut self, id: NodeId, now: Millis) {
        if self.claims.remove(&id).is_some() && self.evicted_at.is_none_or(|it| now > it + 500) {
            self.record_until = self.evicted_at.replace(now).map_or(0, |_| now + 60_000);
        }
    }

    pub fn insert_claim(&mut self, id: NodeId, claim: Claim) {
        let row = ClaimRow {
            claim,
            sequence: 0,
            batch_number: BatchNumber(0),
            lock: None,
        };
        self.claims.insert(id, row);
    }

    /// Returns whether the claim was updated.
    pub fn write_claim(&mut self, id: NodeId, write: ClaimWrite) -> bool {
        let Some(row) = self
            .claims
            .get_mut(&id)
            .filter(|row| row.sequence < write.sequence)
        else {
            return false;
        };
        (row.sequence, row.claim) = (write.sequence, write.claim);
        true
    }

    pub fn read_cluster(&self, now: Millis) -> ClusterSnapshot {
        let claims = self.claims.iter().map(|(id, row)| (*id, row.claim.clone()));
        let job = JobRecord {
            records_attempts: now < self.record_until,
            ..self.job.clone()
        };
        let mut reservations = self.reservations.clone();
        reservations
            .retain(|id, it| !it.is_empty() && self.peers.iter().all(|peer| peer.id != *id));
        ClusterSnapshot {
            reservations,
            claims: BTreeMap::from([(JOB_ID, claims.collect())]),
            jobs: BTreeMap::from([(JOB_ID, job)]),
            peers: self.peers.clone(),
        }
    }

    pub fn draw_token(&mut self) -> FencingToken {
        self.last_token += 1;
        FencingToken(self.last_token)
    }
}
