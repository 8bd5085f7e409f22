//! Statements on `nacos_partition_leases` and `nacos_partition_nodes`.

use crate::cluster::{LabeledProfile, NodeLabel, NodeProfile, NodeReport, Renewal};
use crate::model::NodeId;
use crate::sql::{Script, Sql, SqlDialect, sql};

/// Marks the lease of an evicted node, which keeps its rows while it has reservations.
pub(crate) const EVICTED_COUNTER: i64 = -2;

/// A node without a lease row, such as one of format 1, appears as one that does not renew.
pub(crate) const PEERS_QUERY: &str = "SELECT n.id, n.joined, COALESCE(l.counter, -1), n.profile, \
    CASE WHEN l.counter < 0 THEN l.reserved END \
    FROM nacos_partition_nodes n LEFT JOIN nacos_partition_leases l ON l.id = n.id";

pub(crate) fn build_lease_insert(
    dialect: SqlDialect,
    node: NodeId,
    profile: &NodeProfile,
    label: &NodeLabel,
) -> Script {
    let mut script = dialect.build_begin(None);
    script.push(sql!(
        "INSERT INTO nacos_partition_leases (id, counter) VALUES ({node}, 0)",
        node
    ));
    script.push(sql!(
        "INSERT INTO nacos_partition_nodes (id, joined, profile, stats) \
         VALUES ({node}, {now}, {profile}, '{{}}')",
        node,
        now = dialect.get_now_expression(),
        profile = dialect.quote_json(&LabeledProfile { profile, label })
    ));
    script.with("COMMIT")
}

/// Ends with [`PEERS_QUERY`].
pub(crate) fn build_renewal(
    dialect: SqlDialect,
    node: NodeId,
    renewal: &Renewal,
    label: &NodeLabel,
) -> Script {
    let previous = renewal.get_previous_counters();
    let build_update = |assignment: Sql| {
        sql!(
            "UPDATE nacos_partition_leases SET counter = {counter}{assignment} \
             WHERE id = {node} AND counter BETWEEN {min} AND {max}",
            counter = renewal.counter,
            assignment,
            node,
            min = *previous.start(),
            max = *previous.end()
        )
    };
    let Some(NodeReport {
        profile,
        stats,
        reservations,
    }) = &renewal.report
    else {
        let update = build_update("".into());
        return dialect.build_preamble().with(update).with(PEERS_QUERY);
    };
    let assignment = match reservations.is_empty() {
        true => ", reserved = NULL".into(),
        false => sql!(
            ", reserved = {reserved}, reserved_at = {now}",
            reserved = dialect.quote_json(reservations),
            now = dialect.get_now_expression()
        ),
    };
    let mut script = dialect.build_begin(None);
    script.push(build_update(assignment));
    script.push(sql!(
        "UPDATE nacos_partition_nodes SET profile = {profile}, stats = {stats} WHERE id = {node}",
        profile = dialect.quote_json(&LabeledProfile { profile, label }),
        stats = dialect.quote_json(stats),
        node
    ));
    script.with("COMMIT").with(PEERS_QUERY)
}

/// Ends the lease unless its counter differs from `counter`. The statement at the first returned
/// index selects the node's row, and one of the other two then affects a row.
pub(crate) fn build_eviction(
    dialect: SqlDialect,
    node: NodeId,
    counter: i64,
) -> (Script, [usize; 3]) {
    let mut script = dialect.build_begin(None);
    let select_index = script.push(sql!(
        "SELECT joined, profile FROM nacos_partition_nodes WHERE id = {node}",
        node
    ));
    let condition = sql!("id = {node} AND counter = {counter}", node, counter);
    script.push(sql!(
        "DELETE FROM nacos_partition_leases WHERE {condition} AND reserved IS NULL",
        condition
    ));
    let update = sql!(
        "UPDATE nacos_partition_leases SET counter = {EVICTED_COUNTER} WHERE {condition}",
        EVICTED_COUNTER,
        condition
    );
    let indexes = [
        select_index,
        script.push(update),
        script.push(build_node_delete(node)),
    ];
    (script.with("COMMIT"), indexes)
}

pub(crate) fn build_lease_delete(dialect: SqlDialect, node: NodeId) -> Script {
    let delete = sql!("DELETE FROM nacos_partition_leases WHERE id = {node}", node);
    let script = dialect.build_begin(None).with(delete);
    script.with(build_node_delete(node)).with("COMMIT")
}

fn build_node_delete(node: NodeId) -> Sql {
    sql!(
        "DELETE FROM nacos_partition_nodes WHERE id = {node} \
         AND NOT EXISTS (SELECT 1 FROM nacos_partition_leases l WHERE l.id = {node})",
        node
    )
}
