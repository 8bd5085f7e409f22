//! Renewing this node's lease, and evicting the nodes that have stopped renewing theirs.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::lease::{FailureDetector, get_lease_expiry};
use super::monitor_list::AbsenceTracker;
use super::rate_window::RateWindow;
use super::{
    ClusterEvent, JobLink, JobStats, NodeProfile, NodeReport, Peer, Renewal, SessionCommand, Timer,
};
use crate::model::{JobId, NodeId};

const STATS_INTERVAL: Duration = Duration::from_secs(1);

enum PendingOperation {
    Renewal(NodeReport),
    Read,
    Eviction,
}

/// Reads the leases every twelfth of a lease. Every second read is also a renewal.
pub(super) struct LeaseProtocol {
    node: NodeId,
    lease: Duration,
    /// The counter of the latest renewal that was sent.
    counter: i64,
    pub expiry: Instant,
    pending: Option<PendingOperation>,
    /// When the latest renewal or read was sent.
    sent_at: Option<Instant>,
    /// The latest renewal's send time and report, unless an operation has failed since.
    last_renewal: Option<(Instant, NodeReport)>,
    peers: Vec<Peer>,
    expired_peers: Vec<(NodeId, i64)>,
    failure_detector: FailureDetector,
    absence_tracker: AbsenceTracker,
    stats: BTreeMap<JobId, JobStats>,
    stats_sampled_at: Instant,
    rate_windows: BTreeMap<JobId, RateWindow>,
}

impl LeaseProtocol {
    pub fn new(node: NodeId, lease: Duration, expiry: Instant, now: Instant) -> Self {
        Self {
            node,
            lease,
            counter: 0,
            expiry,
            pending: None,
            sent_at: None,
            last_renewal: None,
            peers: Vec::new(),
            expired_peers: Vec::new(),
            failure_detector: FailureDetector::default(),
            absence_tracker: AbsenceTracker::default(),
            stats: BTreeMap::new(),
            stats_sampled_at: now,
            rate_windows: BTreeMap::new(),
        }
    }

    pub fn poll_command(
        &mut self,
        jobs: &[impl JobLink],
        profile: &NodeProfile,
        nacos_weights: Option<&BTreeMap<SocketAddr, f64>>,
        timer: &mut Timer,
    ) -> Option<SessionCommand> {
        let now = timer.now;
        if self.pending.is_some() {
            return None;
        }
        if let Some((node, counter)) = self.expired_peers.pop() {
            self.pending = Some(PendingOperation::Eviction);
            return Some(SessionCommand::EvictPeer(node, counter));
        }
        let health = Vec::from_iter(jobs.iter().map(|job| job.get_health(now)));
        let listing_deadline = health.iter().map(|it| it.listing_deadline).min();
        let has_unlisted_call = listing_deadline.is_some_and(|deadline| timer.is_due(deadline));
        if !timer.is_due(self.get_next_read_time().unwrap_or(now)) && !has_unlisted_call {
            return None;
        }
        self.sent_at = Some(now);
        // A node with a stalled job must lose its rows, even if this state machine still runs.
        if !health.iter().all(|it| it.is_responsive) {
            timer.is_due(now + self.lease / 12);
            return None;
        }
        // A lost reply times out early. If the next request fails too, the database may be slow.
        let timeout = match &self.last_renewal {
            Some((sent_at, _)) if now < *sent_at + self.lease / 8 && !has_unlisted_call => {
                self.pending = Some(PendingOperation::Read);
                return Some(SessionCommand::ReadLeases(self.lease / 3));
            }
            Some(_) => self.lease / 3,
            None => self.lease * 3 / 4,
        };
        self.sample_stats(jobs, now);
        let view = self
            .absence_tracker
            .build_view(&self.peers, nacos_weights, now);
        let report = NodeReport {
            profile: NodeProfile { view, ..*profile },
            stats: self.stats.clone(),
            reservations: jobs
                .iter()
                .filter_map(|job| Some((job.get_job_id(), job.list_reservation(now)?)))
                .collect(),
        };
        let is_stored = self
            .last_renewal
            .as_ref()
            .is_some_and(|(_, last)| *last == report);
        self.counter += 1;
        let renewal = Renewal {
            counter: self.counter,
            report: (!is_stored).then(|| report.clone()),
        };
        self.pending = Some(PendingOperation::Renewal(report));
        Some(SessionCommand::RenewLease(renewal, timeout))
    }

    /// Returns whether a node has joined or left.
    pub fn handle_leases(
        &mut self,
        jobs: &[impl JobLink],
        peers: Option<Vec<Peer>>,
        now: Instant,
    ) -> bool {
        let pending = self.pending.take();
        // Another counter means that a failover has lost a renewal, and possibly its report.
        let is_current = |peer: &Peer| (peer.id, peer.counter) == (self.node, self.counter);
        let peers = peers.filter(|peers| peers.iter().any(is_current));
        let (Some(peers), Some(sent_at)) = (peers, self.sent_at) else {
            self.last_renewal = None;
            return false;
        };
        if let Some(PendingOperation::Renewal(report)) = pending {
            self.last_renewal = Some((sent_at, report));
            self.expiry = get_lease_expiry(sent_at, self.lease);
            for job in jobs {
                job.send_event(ClusterEvent::LeaseRenewed(self.expiry), now);
            }
        }
        self.expired_peers = self
            .failure_detector
            .observe_peers(&peers, self.lease, sent_at, now);
        let list_ids = |peers: &[Peer]| BTreeSet::from_iter(peers.iter().map(|peer| peer.id));
        list_ids(&peers) != list_ids(&std::mem::replace(&mut self.peers, peers))
    }

    pub fn handle_peer_evicted(&mut self, has_succeeded: bool) {
        self.pending = None;
        if !has_succeeded {
            self.expired_peers.clear();
        }
    }

    fn get_next_read_time(&self) -> Option<Instant> {
        let sent_at = self.sent_at?;
        let periodic = sent_at + self.lease / 12;
        let eviction = self.failure_detector.get_next_deadline(&self.peers);
        Some(
            eviction
                .filter(|at| *at > sent_at)
                .map_or(periodic, |at| at.min(periodic)),
        )
    }

    fn sample_stats(&mut self, jobs: &[impl JobLink], now: Instant) {
        let elapsed = now - self.stats_sampled_at;
        if elapsed < STATS_INTERVAL {
            return;
        }
        self.stats_sampled_at = now;
        // A root reports the sum of its shards.
        for job in jobs
            .iter()
            .filter(|job| !job.with_ownership(|it| it.is_shard()))
        {
            let (id, mut stats) = (job.get_job_id(), job.get_stats(now));
            let done_count = self.stats.get(&id).map_or(0, |last| stats.done - last.done);
            stats.rate = (done_count as f64 / elapsed.as_secs_f64() * 10.0).round() / 10.0;
            stats.mean_rate = self
                .rate_windows
                .entry(id)
                .or_default()
                .add_sample(stats.done, now);
            self.stats.insert(id, stats);
        }
    }
}
