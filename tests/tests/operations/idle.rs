//! The idle reasons that `status` reports. `down`, `no_weight` and `retrying` are in `status.rs`.

use nacos_partition::Node;
use nacos_partition_tests::{Db, Dialect, get_service_address, on_databases};
use serde_json::Value;

use crate::fixture::{Cluster, assert_contains};

on_databases!([sqlite]:
    idle_reason_is_null_while_working_then_no_work_then_paused,
    scheduled_job_with_closed_round_reports_between_rounds,
    stopping_node_with_row_in_flight_reports_stopping,
    job_with_only_failing_rows_reports_slowed,
    newer_node_with_different_definition_reports_other_definition,
);
on_databases!([postgres]: new_node_behind_locked_claim_reports_hand_over);
on_databases!([sqlite, postgres, mysql]: database_error_is_reported_with_server_message);

fn find_member<'a>(job: &'a Value, node: &str) -> &'a Value {
    let mut members = job["members"].as_array().unwrap().iter();
    let found = members.find(|member| member["node"] == node);
    found.unwrap_or(&Value::Null)
}

fn get_node_id(node: &Node) -> String {
    node.id().unwrap().to_string()
}

/// Returns the job's status once the idle reason of `node` is `reason`.
async fn wait_for_idle_reason(cluster: &Cluster, job: &str, node: &str, reason: &str) -> Value {
    cluster
        .wait_for_job_status(job, |job| {
            find_member(job, node)["idle"]["reason"] == reason
        })
        .await
}

async fn idle_reason_is_null_while_working_then_no_work_then_paused(db: Db) {
    let cluster = Cluster::new(db, 1).await;
    let node = cluster.start(&["gated"]).await;
    let job = cluster
        .wait_for_job_status("gated", |job| job["members"][0]["in_flight"] == 1)
        .await;
    assert_eq!(job["members"][0]["idle"], Value::Null);
    assert_eq!(job["state"], "running");

    cluster.handled.release_handlers();
    let job = wait_for_idle_reason(&cluster, "gated", &get_node_id(&node), "no_work").await;
    assert_eq!(job["state"], "idle");

    cluster.run_expecting_success(&["pause", "gated"]).await;
    let job = wait_for_idle_reason(&cluster, "gated", &get_node_id(&node), "paused").await;
    assert_eq!(job["state"], "paused");
    node.shutdown().await;
}

async fn scheduled_job_with_closed_round_reports_between_rounds(db: Db) {
    let cluster = Cluster::new(db, 3).await;
    let node = cluster.start(&["hourly"]).await;
    cluster.wait_for_handled_count(3).await;
    let job = wait_for_idle_reason(&cluster, "hourly", &get_node_id(&node), "between_rounds").await;
    assert_eq!(job["state"], "idle");
    assert_eq!(job["round"]["open"], false);
    node.shutdown().await;
}

async fn stopping_node_with_row_in_flight_reports_stopping(db: Db) {
    let cluster = Cluster::new(db, 1).await;
    cluster.configure(cluster.db.get_url(), "[node]\nshutdown_grace = '10m'");
    let node = cluster.start(&["gated"]).await;
    cluster.wait_for_handled_count(1).await;
    let id = get_node_id(&node);
    let observe = async {
        let job = wait_for_idle_reason(&cluster, "gated", &id, "stopping").await;
        assert_eq!(job["members"][0]["slots"], Value::Null);
        cluster.handled.release_handlers();
    };
    tokio::join!(node.shutdown(), observe);
}

async fn new_node_behind_locked_claim_reports_hand_over(db: Db) {
    let cluster = Cluster::new(db, 0).await;
    let old = cluster.start(&["settle"]).await;
    wait_for_idle_reason(&cluster, "settle", &get_node_id(&old), "no_work").await;
    let mut lock = cluster.db.open_connection().await;
    lock.exec("BEGIN; SELECT 1 FROM nacos_partition_claims FOR UPDATE")
        .await;

    let new = cluster.start(&["settle"]).await;
    wait_for_idle_reason(&cluster, "settle", &get_node_id(&new), "hand_over").await;
    lock.exec("COMMIT").await;
    wait_for_idle_reason(&cluster, "settle", &get_node_id(&new), "no_work").await;
    tokio::join!(old.shutdown(), new.shutdown());
}

async fn job_with_only_failing_rows_reports_slowed(db: Db) {
    let cluster = Cluster::new(db, 500).await;
    cluster.set_handler_error("TRUE", "503").await;
    let node = cluster.start(&["long_backoff"]).await;
    let job = wait_for_idle_reason(&cluster, "long_backoff", &get_node_id(&node), "slowed").await;
    assert_eq!(job["state"], "failing");
    node.shutdown().await;
}

async fn newer_node_with_different_definition_reports_other_definition(db: Db) {
    let cluster = Cluster::new(db, 0).await;
    let older = cluster.spawn_external_node("mail", "mails").await;
    let node = cluster.start(&["mail"]).await;
    let job = wait_for_idle_reason(&cluster, "mail", &get_node_id(&node), "other_definition").await;
    assert_eq!(find_member(&job, &get_node_id(&node))["slots"], Value::Null);

    drop(older);
    wait_for_idle_reason(&cluster, "mail", &get_node_id(&node), "no_work").await;
    node.shutdown().await;
}

async fn database_error_is_reported_with_server_message(db: Db) {
    let cluster = Cluster::new(db, 0).await;
    let node = cluster.start(&["settle"]).await;
    cluster
        .db
        .exec("ALTER TABLE orders RENAME COLUMN status TO stage")
        .await;
    cluster.insert_orders(1..=1).await;
    let job = wait_for_idle_reason(&cluster, "settle", &get_node_id(&node), "trouble").await;
    assert_eq!(job["state"], "failing");
    assert_contains(
        job["members"][0]["idle"]["message"].as_str().unwrap(),
        "status",
    );
    node.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Nacos: run tests/run"]
async fn node_unlisted_in_nacos_has_no_slot() {
    let cluster = Cluster::new(Db::new(Dialect::Sqlite).await, 0).await;
    let settings = format!(
        "[nacos]\nserver_addr = '{}'\nservice = 'idle-{}'\n[node]\nregister = false\nport = 9001",
        get_service_address("TEST_NACOS_ADDR"),
        fastrand::u64(..)
    );
    cluster.configure(cluster.db.get_url(), &settings);
    let node = cluster.start(&["settle"]).await;
    let job = wait_for_idle_reason(&cluster, "settle", &get_node_id(&node), "not_in_nacos").await;
    assert_eq!(job["members"][0]["slots"], Value::Null);
    assert_eq!(job["state"], "stopped");
    node.shutdown().await;
}
