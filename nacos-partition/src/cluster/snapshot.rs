//! What nodes publish to each other through the database.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::{Claim, Peer, Reservations};
use crate::model::{JobId, JobRecord, NodeId, SettingsReport, ThrottleStatus};

/// The part of a node's stored row that decides its share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeProfile {
    pub lease_ms: u64,
    pub address: Option<SocketAddr>,
    pub weight: f64,
    pub view: Option<BTreeMap<NodeId, f64>>,
}

/// What a node reports about one job, for operators. Counts are since its process started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct JobStats {
    pub done: u64,
    pub failed: u64,
    /// Rows done per second since the previous report.
    pub rate: f64,
    /// The same over a longer time: see [`RateWindow`](super::rate_window::RateWindow).
    pub mean_rate: f64,
    pub in_flight: u64,
    #[serde(rename = "slowed")]
    pub is_circuit_open: bool,
    /// The latest error from the database or the table, while it recurs.
    #[serde(rename = "trouble")]
    pub last_error: Option<String>,
    #[serde(skip_serializing_if = "SettingsReport::is_empty")]
    pub settings: SettingsReport,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub throttle: Vec<ThrottleStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_waiting_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_running_ms: Option<u64>,
    /// Whether the node has an `[[alerts]]` for the job.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sends_alerts: bool,
}

/// What a renewal writes besides the counter, when it has changed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NodeReport {
    pub profile: NodeProfile,
    pub stats: BTreeMap<JobId, JobStats>,
    pub reservations: Reservations,
}

/// Sets the lease's counter, unless that is as high already, so a delayed renewal changes nothing.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Renewal {
    pub counter: i64,
    /// Without one, the renewal applies only if the previous one is stored.
    pub report: Option<NodeReport>,
}

impl Renewal {
    /// The stored counters that this renewal replaces.
    pub fn get_previous_counters(&self) -> std::ops::RangeInclusive<i64> {
        self.report.as_ref().map_or(self.counter - 1, |_| 0)..=self.counter - 1
    }
}

/// The cluster, as one node read it.
#[derive(Clone, Debug, Default)]
pub(crate) struct ClusterSnapshot {
    pub claims: BTreeMap<JobId, BTreeMap<NodeId, Claim>>,
    pub jobs: BTreeMap<JobId, JobRecord>,
    /// Read after the claims, so a claim whose node is missing here belongs to an evicted node.
    pub peers: Vec<Peer>,
    /// Those of evicted nodes, read together with `peers`.
    pub reservations: BTreeMap<NodeId, Reservations>,
}

impl ClusterSnapshot {
    pub fn has_lease(&self, node: NodeId) -> bool {
        self.peers.iter().any(|peer| peer.id == node)
    }
}

/// A claim and the sequence number that keeps a delayed write from replacing a newer one.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ClaimWrite {
    pub job: JobId,
    pub sequence: i64,
    pub claim: Claim,
}
