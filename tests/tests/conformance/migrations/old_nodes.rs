//! Nodes of format 1 that are running, frozen or starting during an upgrade. Each is represented
//! by its rows in the fixture and by the statements that commit c6040e8 sends.

use super::fixture::load_fixture;
use super::tools::*;
use crate::support::*;

on_databases!([sqlite, postgres, mysql]:
    node_waits_while_format_1_lease_is_renewed,
    frozen_format_1_node_is_fenced_and_cannot_rejoin,
    format_1_node_that_joins_during_upgrade_keeps_its_rows_until_it_leaves,
);

const RENEW: &str = "UPDATE nacos_partition_nodes SET counter = counter + 1";
const READ_PEERS: &str = "SELECT id, joined, counter, profile FROM nacos_partition_nodes";
const JOIN: &str = "INSERT INTO nacos_partition_nodes VALUES (7, 0, 0, '{}', '{}')";

async fn node_waits_while_format_1_lease_is_renewed(db: Db) {
    load_fixture(&db).await;
    db.insert_series("legacy_orders", 11..=11, &[("id", "n")])
        .await;
    let schema = select_schema(&db).await;
    let mut leases = connect_to_table(&db, "nodes").await;
    let node_id: i64 = leases.query_strings(READ_PEERS).await[0].parse().unwrap();
    let node_id = format!("{node_id:016x}");
    let (job, logs) = (Job::new(&db, "legacy_backfill"), Logs::capture(Level::WARN));
    let run_old_nodes = async {
        // For longer than the lease of 4 s, and than the interval of 10 s between two reports.
        while logs.find_lines(&["waiting", "format 1", &node_id]).len() < 2 {
            leases.exec(RENEW).await;
            sleep_millis(100).await;
        }
        assert_eq!(leases.query_strings(READ_PEERS).await.len(), 2);
        assert_eq!(select_schema(&db).await, schema);
        assert_eq!(job.get_calls().len(), 0);
    };
    tokio::join!(job.drain(), run_old_nodes);
    assert_eq!(job.get_handled_ids(), [11]);
}

async fn frozen_format_1_node_is_fenced_and_cannot_rejoin(db: Db) {
    // A completion commits only if its node's claim exists.
    const CLAIM_COUNT: &str = "SELECT COUNT(*) FROM nacos_partition_claims";
    load_fixture(&db).await;
    assert_eq!(db.query_int(CLAIM_COUNT).await, 6);
    run_command(&db, &["migrate"]).await;
    assert_eq!(db.query_int(CLAIM_COUNT).await, 0);
    let mut leases = connect_to_table(&db, "nodes").await;
    for statement in [RENEW, READ_PEERS, JOIN] {
        assert!(
            leases.try_query_strings(statement).await.is_err(),
            "{statement}"
        );
    }
}

async fn format_1_node_that_joins_during_upgrade_keeps_its_rows_until_it_leaves(db: Db) {
    load_fixture(&db).await;
    db.insert_series("legacy_orders", 11..=20, &[("id", "n")])
        .await;
    let mut leases = connect_to_table(&db, "nodes").await;
    // The state after a join between the last read of the leases and the DDL.
    leases
        .exec(
            "UPDATE nacos_partition_nodes SET profile = REPLACE(profile, '4000', '3600000');
             ALTER TABLE nacos_partition_nodes DROP COLUMN counter",
        )
        .await;
    let old_ids = leases
        .query_strings("SELECT id FROM nacos_partition_nodes")
        .await;
    let job = Job::new(&db, "legacy_backfill");
    let node = job.start().await;
    sleep_millis(1500).await;
    assert_eq!(job.get_calls().len(), 0);

    let old_ids = old_ids.join(", ");
    let leave = format!("DELETE FROM nacos_partition_nodes WHERE id IN ({old_ids})");
    leases.exec(&leave).await;
    node.finish().await;
    assert_eq!(job.get_handled_ids(), collect_ids(11..=20));
}
