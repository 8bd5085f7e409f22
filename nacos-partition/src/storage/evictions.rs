//! The nodes that were evicted in the last hour, for operators. No node depends on these rows.

use crate::cluster::NodeSummary;
use crate::db::{DbResult, Row};
use crate::model::NodeId;
use crate::sql::statements::metadata::evictions;
use crate::storage::database::decode_json;
use crate::storage::leases::Leases;

/// What the row of a node held before its eviction.
pub(crate) struct EvictedNode {
    pub id: NodeId,
    pub joined: i64,
    pub profile: NodeSummary,
}

impl Leases<'_> {
    pub async fn record_eviction(self, node: &EvictedNode) -> DbResult<()> {
        let script =
            evictions::build_eviction_insert(self.dialect, node.id, node.joined, &node.profile);
        self.writes.run(script).await.map(drop)
    }

    /// Newest first, each with the time of its eviction.
    pub async fn list_evictions(self) -> DbResult<Vec<(i64, EvictedNode)>> {
        let decode_eviction = |row: &Row| {
            let node = EvictedNode {
                id: NodeId(row.get_i64(0)?),
                joined: row.get_i64(2)?,
                profile: decode_json(row, 3)?,
            };
            Ok((row.get_i64(1)?, node))
        };
        let rows = self
            .read_rows(evictions::build_evictions_select(self.dialect))
            .await?;
        rows.iter().map(decode_eviction).collect()
    }
}
