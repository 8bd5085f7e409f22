//! Each node's share of a job, and the reason that it is idle.

use std::collections::BTreeMap;

use super::liveness::LivenessTracker;
use super::{Count, IdleReason, IdleStatus, Liveness, MemberStatus, RowStats, StoredJob};
use crate::cluster::{Claim, ClusterSnapshot, JobStats, NodeLabel, Peer, Slots};
use crate::model::{JobId, NodeId, Partitioner, Share, ThrottleStatus};

/// The slot assignment that the nodes compute from the same `snapshot`.
pub(crate) fn compute_slots(job: &StoredJob, snapshot: &ClusterSnapshot) -> Slots {
    let Some(claims) = snapshot.claims.get(&job.id) else {
        return Slots::default();
    };
    let is_hashed = |claim: &Claim| {
        claim
            .share
            .as_ref()
            .is_some_and(|share| share.partitioner == Partitioner::Hash)
    };
    let partitioner = if claims.values().any(is_hashed) {
        Partitioner::Hash
    } else {
        Partitioner::Modulo
    };
    Slots::from_claims(&snapshot.peers, claims, partitioner, None)
}

/// The state of one job at one instant.
pub(super) struct JobSnapshot<'a> {
    pub job: &'a StoredJob,
    pub rows: &'a RowStats,
    pub slots: &'a Slots,
    pub snapshot: &'a ClusterSnapshot,
    pub reports: &'a BTreeMap<NodeId, BTreeMap<JobId, JobStats>>,
    pub labels: &'a BTreeMap<NodeId, NodeLabel>,
    pub liveness_tracker: &'a LivenessTracker,
}

impl JobSnapshot<'_> {
    /// In slot order, then those without a slot.
    pub fn list_members(&self) -> Vec<MemberStatus> {
        let mut members: Vec<_> = self
            .snapshot
            .peers
            .iter()
            .filter_map(|peer| self.build_member_status(peer))
            .collect();
        members.sort_by_key(|member| member.slots.as_ref().map_or(u32::MAX, |slots| slots.start));
        members
    }

    fn get_claim(&self, node: NodeId) -> Option<&Claim> {
        self.snapshot.claims.get(&self.job.id)?.get(&node)
    }

    fn build_member_status(&self, peer: &Peer) -> Option<MemberStatus> {
        let claim = self.get_claim(peer.id)?;
        let report = self
            .reports
            .get(&peer.id)
            .and_then(|jobs| jobs.get(&self.job.id));
        let mut stats = report.cloned().unwrap_or_default();
        if self.liveness_tracker.get_liveness(peer.id) == Liveness::Down {
            (stats.rate, stats.in_flight) = (0.0, 0);
            (stats.oldest_waiting_ms, stats.oldest_running_ms) = (None, None);
            stats.throttle.clear();
        }
        let limits = stats
            .throttle
            .iter()
            .filter_map(ThrottleStatus::format_limit);
        let limits = Vec::from_iter(limits).join("; ");
        let label = self.labels.get(&peer.id).cloned().unwrap_or_default();
        let backlog = self.rows.get_backlog_part(label.instance);
        let idle = self.get_idle_reason(peer, claim, backlog, &stats, &limits);
        Some(MemberStatus {
            node: peer.id.to_string(),
            address: peer.address,
            slots: self.slots.get_slots_of(peer.id),
            host: label.host,
            backlog,
            rate: stats.rate,
            mean_rate: stats.mean_rate,
            in_flight: stats.in_flight,
            done: stats.done,
            failed: stats.failed,
            throttle: stats.throttle.clone(),
            oldest_waiting_ms: stats.oldest_waiting_ms,
            oldest_running_ms: stats.oldest_running_ms,
            idle: idle.map(|(reason, message)| IdleStatus {
                reason,
                message: message.into(),
            }),
        })
    }

    fn get_idle_reason<'a>(
        &self,
        peer: &Peer,
        claim: &Claim,
        own_backlog: Count,
        stats: &'a JobStats,
        throttle_limits: &'a str,
    ) -> Option<(IdleReason, &'a str)> {
        if self.liveness_tracker.get_liveness(peer.id) == Liveness::Down {
            return Some((IdleReason::Down, "down: it has stopped renewing its lease"));
        }
        if !claim.is_active {
            return Some((IdleReason::Stopping, "stopping"));
        }
        let Some(share) = self.slots.get_share_of(peer.id) else {
            return Some(self.get_no_slot_reason(peer, claim));
        };
        let RowStats {
            backlog,
            retrying,
            parked,
            ..
        } = self.rows;
        let (has_retrying, has_parked) =
            (retrying.get_rows() > Some(0), parked.get_rows() > Some(0));
        let may_be_blocked = self.job.spec.ordered_by.is_some() && (has_retrying || has_parked);
        Some(match &stats.last_error {
            _ if self.job.record.pause_reason.is_some() => {
                (IdleReason::Paused, "the job is paused")
            }
            Some(error) => (IdleReason::Error, error),
            None if stats.is_circuit_open => (
                IdleReason::CircuitOpen,
                "slowed down, because nearly every row fails",
            ),
            None if !throttle_limits.is_empty()
                && (stats.in_flight > 0 || stats.oldest_waiting_ms.is_some()) =>
            {
                (IdleReason::Throttled, throttle_limits)
            }
            None if stats.in_flight > 0 => return None,
            None if !self.owns_share(peer.id, claim, &share) => (
                IdleReason::HandOver,
                "waiting for its slots to be handed over",
            ),
            None if self.job.is_between_rounds() => {
                (IdleReason::BetweenRounds, "waiting for the next round")
            }
            None if stats.rate >= 0.1 => return None,
            None if backlog.get_rows() > Some(0) && backlog.get_rows() <= retrying.get_rows() => (
                IdleReason::Retrying,
                "every row left is waiting for its next try",
            ),
            None if may_be_blocked && own_backlog != Count::Exact(0) => (
                IdleReason::Blocked,
                "its rows wait behind a failed row of their group",
            ),
            None if has_parked => (
                IdleReason::Parked,
                "no row in its slots is ready, and the job has parked rows",
            ),
            None => (IdleReason::NoWork, "no row in its slots is ready"),
        })
    }

    /// Whether `node` has claimed `share`, and every other node has released it.
    fn owns_share(&self, node: NodeId, claim: &Claim, share: &Share) -> bool {
        let others = self.snapshot.peers.iter().filter(|peer| peer.id != node);
        let mut other_shares = others.filter_map(|peer| self.get_claim(peer.id)?.share.as_ref());
        claim.share.as_ref() == Some(share) && !other_shares.any(|other| other.may_overlap(share))
    }

    fn get_no_slot_reason(&self, peer: &Peer, claim: &Claim) -> (IdleReason, &'static str) {
        let active_claim = self
            .slots
            .members()
            .next()
            .and_then(|(member, _)| self.get_claim(member.id));
        if peer.weight == 0.0 {
            (
                IdleReason::NoWeight,
                "its weight is 0, in `node.weight` or in Nacos",
            )
        } else if active_claim.is_some_and(|other| other.fingerprint != claim.fingerprint) {
            (
                IdleReason::OtherDefinition,
                "older nodes run the job with another key, order or mode; it starts when they stop",
            )
        } else {
            (
                IdleReason::NotInNacos,
                "Nacos lists it as offline, or not at all",
            )
        }
    }
}
