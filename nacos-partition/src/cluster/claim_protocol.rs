//! Moving each job's claim towards its share: write the claim, then read the others.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::exclusion::update_permissions;
use super::ownership::ClaimRead;
use super::reservation::ReservationTracker;
use super::{
    ClaimWrite, ClusterEvent, ClusterSnapshot, JobLink, Ownership, PendingGrant, SessionCommand,
    SessionResponse, Timer,
};
use crate::model::NodeId;

const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(200);
const HANDOVER_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The least idle interval for each claim that a cycle reads, so that the cost of a node's polling
/// does not grow with the number of shards. A hand-over polls forty times as often.
const IDLE_TIME_PER_CLAIM: Duration = Duration::from_micros(500);
const MAX_IDLE_POLL_INTERVAL: Duration = Duration::from_secs(5);

/// The same for the first claims, as those of many jobs are. Commands still apply within a second.
const IDLE_TIME_PER_FIRST_CLAIM: Duration = Duration::from_millis(2);
const FIRST_CLAIM_COUNT: usize = 400;

/// The least idle interval of a session that reads `claim_count` claims in each cycle.
pub(crate) fn compute_paced_interval(claim_count: usize) -> Duration {
    let min_interval = IDLE_TIME_PER_FIRST_CLAIM * claim_count.min(FIRST_CLAIM_COUNT) as u32;
    (IDLE_TIME_PER_CLAIM * claim_count as u32).clamp(min_interval, MAX_IDLE_POLL_INTERVAL)
}

/// Each cycle reads the cluster, writes the changed claims, draws tokens for the new grants, and
/// deletes the claims and the expired reservations of evicted nodes.
pub(super) struct ClaimProtocol {
    node: NodeId,
    min_idle_interval: Duration,
    /// The idle interval that the size of the latest snapshot calls for.
    paced_interval: Duration,
    interval: Duration,
    /// When the next cycle starts; `None` during a cycle.
    next_cycle_at: Option<Instant>,
    is_refresh_requested: bool,
    is_awaiting_response: bool,
    /// The work that is left in this cycle. Numbers are indexes into the session's jobs.
    reads: Vec<Option<ClaimRead>>,
    writes: Vec<(usize, ClaimWrite)>,
    grants: Vec<(usize, PendingGrant)>,
    evicted_nodes: BTreeSet<NodeId>,
    released_nodes: Vec<NodeId>,
    reservations: ReservationTracker,
    has_written: bool,
    previous_cycle_has_written: bool,
}

impl ClaimProtocol {
    pub fn new(node: NodeId, previous_node: Option<NodeId>, lease: Duration, now: Instant) -> Self {
        Self {
            node,
            min_idle_interval: IDLE_POLL_INTERVAL.min(lease / 8),
            paced_interval: Duration::ZERO,
            interval: HANDOVER_POLL_INTERVAL,
            next_cycle_at: Some(now),
            is_refresh_requested: false,
            is_awaiting_response: false,
            reads: Vec::new(),
            writes: Vec::new(),
            grants: Vec::new(),
            evicted_nodes: BTreeSet::new(),
            released_nodes: Vec::new(),
            reservations: ReservationTracker::new(previous_node),
            has_written: false,
            previous_cycle_has_written: false,
        }
    }

    pub fn request_refresh(&mut self) {
        self.is_refresh_requested = true;
    }

    /// A node has joined or left, which a paced poll would notice late.
    pub fn handle_peer_change(&mut self) {
        self.is_refresh_requested |= self.paced_interval > self.min_idle_interval;
    }

    pub fn poll_command(
        &mut self,
        jobs: &[impl JobLink],
        timer: &mut Timer,
    ) -> Option<SessionCommand> {
        if self.is_awaiting_response {
            return None;
        }
        let command = if let Some(next_cycle_at) = self.next_cycle_at {
            if !std::mem::take(&mut self.is_refresh_requested) && !timer.is_due(next_cycle_at) {
                return None;
            }
            self.next_cycle_at = None;
            self.reads = Vec::from_iter(
                jobs.iter()
                    .map(|job| job.with_ownership(|it| it.begin_claim_read())),
            );
            SessionCommand::ReadCluster
        } else if !self.writes.is_empty() {
            SessionCommand::WriteClaims(
                self.writes.iter().map(|(_, write)| write.clone()).collect(),
            )
        } else if !self.grants.is_empty() {
            let ids = self
                .grants
                .iter()
                .map(|(index, _)| jobs[*index].get_job_id());
            SessionCommand::DrawTokens(ids.collect())
        } else if let Some(node) = self.evicted_nodes.pop_first() {
            SessionCommand::DeleteEvictedClaims(node)
        } else if let Some(node) = self.released_nodes.pop() {
            SessionCommand::DeleteReservations(node)
        } else {
            self.finish_cycle(jobs, timer.now);
            return self.poll_command(jobs, timer);
        };
        self.is_awaiting_response = true;
        Some(command)
    }

    pub fn handle_response(
        &mut self,
        jobs: &[impl JobLink],
        response: SessionResponse,
        now: Instant,
    ) {
        self.is_awaiting_response = false;
        match response {
            SessionResponse::ClusterRead(Some(snapshot)) => {
                self.apply_snapshot(jobs, snapshot, now)
            }
            SessionResponse::ClaimsWritten(Some(())) => {
                self.has_written = true;
                for (index, write) in self.writes.drain(..) {
                    jobs[index]
                        .with_ownership(|it| it.acknowledge_claim(write.sequence, write.claim));
                }
            }
            SessionResponse::TokensDrawn(Some(tokens)) => {
                for ((index, grant), token) in self.grants.drain(..).zip(tokens) {
                    jobs[index]
                        .send_event(ClusterEvent::OwnershipGranted(self.node, grant, token), now);
                }
            }
            SessionResponse::RecordsDeleted(result) => self.has_written |= result.is_some(),
            _ => {
                self.writes.clear();
                self.grants.clear();
                self.next_cycle_at = Some(now + self.min_idle_interval);
            }
        }
    }

    fn apply_snapshot(
        &mut self,
        jobs: &[impl JobLink],
        mut snapshot: ClusterSnapshot,
        now: Instant,
    ) {
        let claimants = snapshot.claims.values().flat_map(|it| it.keys().copied());
        self.paced_interval = compute_paced_interval(claimants.clone().count());
        self.evicted_nodes = claimants
            .filter(|node| !snapshot.has_lease(*node))
            .collect();
        self.released_nodes = self
            .reservations
            .apply_reservations(jobs, &mut snapshot, now);
        for (index, (job, read)) in jobs.iter().zip(self.reads.drain(..)).enumerate() {
            job.send_event(ClusterEvent::ClusterRead(self.node, &snapshot), now);
            let id = job.get_job_id();
            let others = snapshot.claims[&id]
                .iter()
                .filter(|(node, _)| **node != self.node);
            let others = others.map(|(_, claim)| claim);
            let grant =
                read.and_then(|read| job.with_ownership(|it| it.finish_claim_read(read, others)));
            self.grants.extend(grant.map(|grant| (index, grant)));
            if let Some((sequence, claim)) = job.with_ownership(Ownership::poll_claim) {
                let job = id;
                self.writes.push((
                    index,
                    ClaimWrite {
                        job,
                        sequence,
                        claim,
                    },
                ));
            }
        }
        update_permissions(jobs, now);
    }

    fn finish_cycle(&mut self, jobs: &[impl JobLink], now: Instant) {
        let has_written = std::mem::take(&mut self.has_written);
        let had_written = std::mem::replace(&mut self.previous_cycle_has_written, has_written);
        let is_changing = || jobs.iter().any(|job| job.get_health(now).is_changing);
        let idle_interval = self.min_idle_interval.max(self.paced_interval);
        let handover_interval = HANDOVER_POLL_INTERVAL.max(self.paced_interval / 40);
        self.interval = match (has_written, had_written) {
            // The next read may grant ownership.
            (true, false) => Duration::ZERO,
            // A claim is rewritten as its in-flight units finish, which must not become a busy loop.
            (true, true) => handover_interval,
            _ if !is_changing() => idle_interval,
            (false, true) => handover_interval,
            (false, false) => (self.interval * 6 / 5).min(idle_interval),
        };
        self.next_cycle_at = Some(now + self.interval);
    }
}
