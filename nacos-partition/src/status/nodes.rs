//! The nodes of a status: those with a lease, and those that were evicted in the last hour.

use std::collections::BTreeMap;
use std::time::Instant;

use super::liveness::LivenessTracker;
use super::{Liveness, NodeStatus};
use crate::cluster::{NodeLabel, Peer};
use crate::model::NodeId;
use crate::storage::EvictedNode;

/// `now` is the database's clock.
pub(super) fn list_nodes(
    peers: &[Peer],
    labels: &BTreeMap<NodeId, NodeLabel>,
    evictions: Vec<(i64, EvictedNode)>,
    liveness_tracker: &LivenessTracker,
    now: i64,
) -> Vec<NodeStatus> {
    let convert_instant = |at: Instant| now - at.elapsed().as_millis() as i64;
    let build_leased = |peer: &Peer| NodeStatus {
        id: peer.id.to_string(),
        address: peer.address,
        host: labels.get(&peer.id).and_then(|label| label.host.clone()),
        state: liveness_tracker.get_liveness(peer.id),
        down_since: liveness_tracker.get_down_time(peer.id).map(convert_instant),
        joined_at: peer.joined,
        reaches_nacos: peer.address.map(|_| peer.view.is_some()),
    };
    let build_evicted = |(evicted_at, node): (i64, EvictedNode)| NodeStatus {
        id: node.id.to_string(),
        address: node.profile.address,
        host: node.profile.label.host,
        state: Liveness::Down,
        down_since: Some(evicted_at - node.profile.lease_ms.cast_signed()),
        joined_at: node.joined,
        reaches_nacos: None,
    };
    let evictions = evictions
        .into_iter()
        .filter(|(_, node)| peers.iter().all(|peer| peer.id != node.id));
    peers
        .iter()
        .map(build_leased)
        .chain(evictions.map(build_evicted))
        .collect()
}
