//! The nodes' leases.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::cluster::{Claim, NodeProfile, Peer, Renewal, Reservations};
use crate::db::{DbResult, Row};
use crate::model::{ErrorKind, JobId, NodeId};
use crate::sql::Script;
use crate::sql::statements::metadata::claims::build_claims_insert;
use crate::sql::statements::metadata::leases::{self, EVICTED_COUNTER, PEERS_QUERY};
use crate::storage::database::decode_json;
use crate::storage::{Database, EvictedNode, define_view};

fn is_evicted(row: &&Row) -> bool {
    row.get_i64(2)
        .is_ok_and(|counter| counter == EVICTED_COUNTER)
}

/// Decodes the lease holders in the result of [`PEERS_QUERY`].
pub(super) fn decode_peers(rows: &[Row]) -> DbResult<Vec<Peer>> {
    let decode_peer = |row: &Row| {
        let profile: NodeProfile = decode_json(row, 3)?;
        Ok(Peer {
            id: NodeId(row.get_i64(0)?),
            joined: row.get_i64(1)?,
            counter: row.get_i64(2)?,
            lease: Duration::from_millis(profile.lease_ms),
            address: profile.address,
            weight: profile.weight,
            view: profile.view,
        })
    };
    rows.iter()
        .filter(|row| !is_evicted(row))
        .map(decode_peer)
        .collect()
}

/// Decodes the evicted nodes in that result.
pub(super) fn decode_reservations(rows: &[Row]) -> DbResult<BTreeMap<NodeId, Reservations>> {
    let decode_node = |row: &Row| Ok((NodeId(row.get_i64(0)?), decode_json(row, 4)?));
    rows.iter().filter(is_evicted).map(decode_node).collect()
}

define_view! {
    /// The leases of all nodes.
    Leases = Database::get_leases
}

impl Leases<'_> {
    /// Inserts the node's lease, and then its first claim on each job. If a table was dropped,
    /// recreates it for the next attempt.
    pub async fn join_cluster(
        self,
        node: NodeId,
        profile: &NodeProfile,
        claims: &[(JobId, Claim)],
    ) -> DbResult<()> {
        let dialect = self.dialect;
        let insert = async {
            let lease_insert = leases::build_lease_insert(dialect, node, profile, &self.node_label);
            self.lease.run(lease_insert).await?;
            let script = dialect.build_standalone(build_claims_insert(dialect, node, claims));
            self.control.run(script).await.map(drop)
        };
        let result = insert.await;
        if matches!(&result, Err(error) if error.get_kind() == ErrorKind::Rejected) {
            self.get_migrator().repair_schema().await?;
        }
        result
    }

    /// Renews the lease and reads all leases. `None` means that this node was evicted.
    pub async fn renew_lease(self, node: NodeId, renewal: &Renewal) -> DbResult<Option<Vec<Peer>>> {
        let script = leases::build_renewal(self.dialect, node, renewal, &self.node_label);
        self.query_peers(node, script).await
    }

    /// Like [`renew_lease`](Self::renew_lease), but does not extend the lease.
    pub async fn read_leases(self, node: NodeId) -> DbResult<Option<Vec<Peer>>> {
        let script = self.dialect.build_preamble().with(PEERS_QUERY);
        self.query_peers(node, script).await
    }

    /// Runs a script that ends with [`PEERS_QUERY`]. `None` means that `node` has no lease.
    async fn query_peers(self, node: NodeId, script: Script) -> DbResult<Option<Vec<Peer>>> {
        let peers = decode_peers(&self.lease.query(script).await?.rows)?;
        let has_lease = |peer: &Peer| peer.id == node && peer.counter >= 0;
        Ok(peers.iter().any(has_lease).then_some(peers))
    }

    /// Ends a lease, and returns its node, if its counter still equals `counter`.
    pub async fn evict_node(self, id: NodeId, counter: i64) -> DbResult<Option<EvictedNode>> {
        let (script, [select_index, indexes @ ..]) =
            leases::build_eviction(self.dialect, id, counter);
        let results = self.lease.run(script).await?;
        let is_evicted = indexes.iter().any(|&it| results[it].affected_rows == 1);
        let decode_node = |row: &Row| {
            let (joined, profile) = (row.get_i64(0)?, decode_json(row, 1)?);
            Ok(EvictedNode {
                id,
                joined,
                profile,
            })
        };
        let row = results[select_index].rows.first().filter(|_| is_evicted);
        row.map(decode_node).transpose()
    }

    /// Deletes the node's lease with its reservations.
    pub async fn delete_lease(self, node: NodeId) -> DbResult<()> {
        let script = leases::build_lease_delete(self.dialect, node);
        self.lease.run(script).await.map(drop)
    }

    /// Deletes the node's claims and lease. No handler may be running.
    pub async fn leave_cluster(self, node: NodeId) -> DbResult<()> {
        self.get_claims().delete_claims(node).await?;
        self.delete_lease(node).await
    }

    pub async fn read_peers(self) -> DbResult<Vec<Peer>> {
        let script = self.dialect.build_preamble().with(PEERS_QUERY);
        decode_peers(&self.nodes.query(script).await?.rows)
    }
}
