//! Statements on `nacos_partition_evictions`.

use crate::cluster::NodeSummary;
use crate::model::NodeId;
use crate::sql::{Script, Sql, SqlDialect, sql};

const RETENTION_MILLIS: i64 = 3600 * 1000;
/// Bounds the list while nodes crash in a loop.
const MAX_LISTED_COUNT: u32 = 100;

/// Records an eviction, and deletes the expired ones.
pub(crate) fn build_eviction_insert(
    dialect: SqlDialect,
    node: NodeId,
    joined: i64,
    profile: &NodeSummary,
) -> Script {
    let now = dialect.get_now_expression();
    let insert = dialect.build_insert_ignore(&sql!(
        "nacos_partition_evictions (node, evicted_at, joined, profile) \
         VALUES ({node}, {now}, {joined}, {profile})",
        node,
        now,
        joined,
        profile = dialect.quote_json(profile)
    ));
    dialect.build_preamble().with(insert).with(sql!(
        "DELETE FROM nacos_partition_evictions WHERE evicted_at < {now} - {RETENTION_MILLIS}",
        now,
        RETENTION_MILLIS
    ))
}

pub(crate) fn build_evictions_select(dialect: SqlDialect) -> Sql {
    sql!(
        "SELECT node, evicted_at, joined, profile FROM nacos_partition_evictions \
         WHERE evicted_at >= {now} - {RETENTION_MILLIS} ORDER BY evicted_at DESC LIMIT {MAX_LISTED_COUNT}",
        now = dialect.get_now_expression(),
        RETENTION_MILLIS,
        MAX_LISTED_COUNT
    )
}
