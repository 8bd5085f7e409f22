//! Which node sends a job's alerts: the oldest that has `[[alerts]]` for it. Performs no I/O.

use std::collections::{BTreeMap, BTreeSet};

use crate::cluster::{JobStats, Peer};
use crate::model::{JobId, NodeId};

/// A node reports its jobs after a second, which is fewer renewals than this under any lease.
/// A later report is empty only for a session that runs nothing but shards.
const MAX_UNREPORTED_RENEWALS: i64 = 50;

/// A node's `[[alerts]]` do not change, so its report is needed only once.
#[derive(Default)]
pub(super) struct SenderElection {
    /// The nodes that are older than this one, each with the jobs whose alerts it can send. Those
    /// are `None` until it has reported them. The map is `None` while this node has no lease.
    older_nodes: Option<BTreeMap<NodeId, Option<BTreeSet<JobId>>>>,
}

impl SenderElection {
    /// Returns whether [`record_reports`](Self::record_reports) must follow.
    pub fn record_peers(&mut self, peers: &[Peer], own_id: NodeId) -> bool {
        let mut previous = self.older_nodes.take().unwrap_or_default();
        let Some(own) = peers.iter().find(|peer| peer.id == own_id) else {
            return false;
        };
        let is_older = |peer: &&Peer| (peer.joined, peer.id) < (own.joined, own.id);
        let build_entry = |peer: &Peer| (peer.id, previous.remove(&peer.id).flatten());
        let older_nodes = peers.iter().filter(is_older).map(build_entry).collect();
        (self.older_nodes.insert(older_nodes).values()).any(Option::is_none)
    }

    /// `reports` must have been read after `peers`.
    pub fn record_reports(
        &mut self,
        peers: &[Peer],
        reports: &BTreeMap<NodeId, BTreeMap<JobId, JobStats>>,
    ) {
        for peer in peers {
            if let Some(job_ids) = (self.older_nodes.as_mut()).and_then(|it| it.get_mut(&peer.id))
                && let Some(report) = reports.get(&peer.id)
                && (!report.is_empty() || peer.counter > MAX_UNREPORTED_RENEWALS)
            {
                let alerted_jobs = report.iter().filter(|(_, stats)| stats.sends_alerts);
                *job_ids = Some(alerted_jobs.map(|(id, _)| *id).collect());
            }
        }
    }

    /// False while an older node has yet to report.
    pub fn is_sender(&self, job_id: JobId) -> bool {
        let lacks_job = |job_ids: &Option<BTreeSet<_>>| {
            job_ids.as_ref().is_some_and(|it| !it.contains(&job_id))
        };
        (self.older_nodes.as_ref()).is_some_and(|nodes| nodes.values().all(lacks_job))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const OWN_ID: NodeId = NodeId(5);

    fn build_peers(ids: &[i64], counter: i64) -> Vec<Peer> {
        let build_peer = |&id| Peer {
            id: NodeId(id),
            joined: id,
            counter,
            lease: Duration::from_secs(4),
            address: None,
            weight: 1.0,
            view: None,
        };
        ids.iter().map(build_peer).collect()
    }

    /// Records the report of node 1, as pairs of a job's id and `sends_alerts`.
    fn record_report(election: &mut SenderElection, peers: &[Peer], jobs: &[(i64, bool)]) {
        let build_entry = |&(id, sends_alerts)| {
            let stats = JobStats {
                sends_alerts,
                ..JobStats::default()
            };
            (JobId(id), stats)
        };
        let report = jobs.iter().map(build_entry).collect();
        assert!(election.record_peers(peers, OWN_ID));
        election.record_reports(peers, &[(NodeId(1), report)].into());
    }

    fn list_elected_jobs(election: &SenderElection) -> Vec<i64> {
        Vec::from_iter((1..=3).filter(|id| election.is_sender(JobId(*id))))
    }

    #[test]
    fn reports_are_read_only_until_each_older_node_has_reported() {
        let (mut election, peers) = (SenderElection::default(), build_peers(&[1, 5], 1));
        record_report(&mut election, &peers, &[]);
        assert_eq!(list_elected_jobs(&election), [0; 0]);
        record_report(&mut election, &peers, &[(1, true), (2, false)]);
        for (ids, expected_jobs) in [
            (&[1, 5][..], &[2, 3][..]),
            (&[1, 5, 9], &[2, 3]),
            (&[5, 9], &[1, 2, 3]),
            (&[9], &[]),
        ] {
            assert!(!election.record_peers(&build_peers(ids, 2), OWN_ID));
            assert_eq!(list_elected_jobs(&election), expected_jobs);
        }
    }

    #[test]
    fn session_that_runs_only_shards_is_not_elected() {
        let peers = build_peers(&[1, 5], MAX_UNREPORTED_RENEWALS + 1);
        let mut election = SenderElection::default();
        record_report(&mut election, &peers, &[]);
        assert_eq!(list_elected_jobs(&election), [1, 2, 3]);
    }
}
