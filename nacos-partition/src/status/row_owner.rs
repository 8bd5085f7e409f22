//! The node that a row belongs to, and the one that is running it.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::Serialize;

use super::{StoredJob, compute_slots};
use crate::cluster::NodeLabel;
use crate::db::DbResult;
use crate::model::{Key, NodeId, RowSelection, Unit};
use crate::storage::Table;

/// The node that a row belongs to.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RowOwner {
    /// The node's id in the row's database.
    pub node: String,
    /// Its Nacos instance.
    pub address: Option<SocketAddr>,
    /// Its host name.
    pub host: Option<String>,
    /// The row's slot, or the node's first while each node has one range of keys.
    pub slot: u32,
    /// The number of slots.
    #[serde(rename = "slots")]
    pub slot_count: u32,
}

/// The handler call that has a row.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RunningCall {
    /// The node's id in the row's database.
    pub node: String,
    /// Its host name.
    pub host: Option<String>,
    /// The call's age at the node's latest renewal, rounded down to seconds.
    pub duration_ms: u64,
}

/// Adds to `problems` each node that went down while it ran `unit`.
pub(super) async fn find_running_call(
    job: &StoredJob,
    unit: Option<Unit>,
    labels: &BTreeMap<NodeId, NodeLabel>,
    problems: &mut Vec<String>,
) -> DbResult<Option<RunningCall>> {
    let listings = job.database.get_inspector().read_listed_calls().await?;
    Ok(listings.iter().find_map(|calls| {
        let (node, reservation) = (calls.node, calls.reservations.get(&job.id)?);
        let index = reservation.units.binary_search(&unit?).ok()?;
        if calls.is_node_down {
            problems.push(format!("node {node} was running the row, and is down"));
            return None;
        }
        Some(RunningCall {
            node: node.to_string(),
            host: labels.get(&node).and_then(|label| label.host.clone()),
            duration_ms: reservation.ages_secs.get(index)? * 1000,
        })
    }))
}

pub(super) async fn find_owner(
    job: &StoredJob,
    table: &Table,
    key: &Key,
    unit: Option<Unit>,
    labels: &BTreeMap<NodeId, NodeLabel>,
) -> DbResult<Option<RowOwner>> {
    let Some(unit) = unit else {
        return Ok(None);
    };
    let snapshot = job.database.get_claims().read_snapshot(&[job.id]).await?;
    let (slots, claims) = (compute_slots(job, &snapshot), snapshot.claims.get(&job.id));
    for peer in &snapshot.peers {
        let share = match job.shard {
            // A shard's slots depend on the other shards, so its claims are read instead.
            Some(_) => claims.and_then(|it| it.get(&peer.id)?.share.clone()),
            None => slots.get_share_of(peer.id),
        };
        let Some(share) = share.filter(|share| share.contains_unit(unit)) else {
            continue;
        };
        let slot = share.partitioner.get_slot(unit, share.count);
        let selection = RowSelection {
            share: Some(share.clone()),
            ..table.select_all_work(&job.record)
        };
        if slot.is_some() || table.get_inspector().is_in_share(key, &selection).await? {
            return Ok(Some(RowOwner {
                node: peer.id.to_string(),
                address: peer.address,
                host: labels.get(&peer.id).and_then(|label| label.host.clone()),
                slot: slot.unwrap_or(share.slots.start),
                slot_count: share.count,
            }));
        }
    }
    Ok(None)
}
