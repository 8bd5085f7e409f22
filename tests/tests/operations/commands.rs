//! The commands that control jobs: `pause`, `resume`, `retry`, `skip`, `trigger` and `forget`.

use nacos_partition_tests::{Db, Dialect, on_every_database};

use crate::fixture::{Cluster, assert_contains};

on_every_database!(
    pause_persists_across_restarts_until_resume,
    table_reset_during_pause_is_detected,
    retry_applies_to_one_row_or_all_except_skipped,
    skipping_parked_row_unblocks_its_group,
    skip_removes_row_from_node_queue,
    row_that_has_not_failed_can_be_skipped_and_retried,
    trigger_starts_round_immediately,
    forget_resets_handled_rows_after_confirmation,
    job_with_dropped_table_can_be_listed_and_forgotten,
);

async fn pause_persists_across_restarts_until_resume(db: Db) {
    let cluster = Cluster::new(db, 0).await;
    cluster.register(&["settle"]).await;
    cluster
        .run_expecting_success(&["pause", "settle", "--reason", "the bank's down"])
        .await;
    cluster.insert_orders(1..=5).await;

    // The other job shows that the node has had time to reach these rows.
    let node = cluster.start(&["settle", "archive"]).await;
    cluster
        .wait_for_job_status("archive", |job| job["members"][0]["done"] == 5)
        .await;
    let job = cluster
        .wait_for_job_status("settle", |job| job["backlog"]["rows"] == 5)
        .await;
    assert_eq!(
        [&job["state"], &job["paused"]],
        ["paused", "the bank's down"]
    );

    cluster.run_expecting_success(&["resume", "settle"]).await;
    cluster
        .wait_for_job_status("settle", |job| job["backlog"]["rows"] == 0)
        .await;
    cluster
        .assert_rejected(
            &["pause", "settle", "--reason", &"x".repeat(501)],
            "limit of 500 bytes",
        )
        .await;
    node.shutdown().await;
}

async fn table_reset_during_pause_is_detected(db: Db) {
    let cluster = Cluster::new(db, 20).await;
    let node = cluster.start(&["archive"]).await;
    cluster.wait_for_handled_count(20).await;
    cluster
        .run_expecting_success(&["pause", "archive", "--reason", "reloading"])
        .await;
    // Nodes apply a command within this time.
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    cluster.db.exec("DELETE FROM orders").await;
    cluster.insert_orders(1..=5).await;
    cluster.set_handler_error("TRUE", "another row").await;

    cluster.run_expecting_success(&["resume", "archive"]).await;
    let is_reset_detected = |job: &serde_json::Value| {
        job["paused"]
            .as_str()
            .is_some_and(|reason| reason.contains("truncated"))
    };
    cluster
        .wait_for_job_status("archive", is_reset_detected)
        .await;
    node.shutdown().await;
}

async fn retry_applies_to_one_row_or_all_except_skipped(db: Db) {
    let cluster = Cluster::new(db, 4).await;
    cluster.set_handler_error("TRUE", "broken").await;
    let node = cluster.start(&["settle"]).await;
    cluster
        .wait_for_job_status("settle", |job| job["parked"]["rows"] == 4)
        .await;
    cluster.set_handler_error("TRUE", "").await;

    cluster
        .run_expecting_success(&["retry", "settle", "2"])
        .await;
    cluster
        .wait_for_job_status("settle", |job| {
            job["parked"]["rows"] == 3 && job["backlog"]["rows"] == 0
        })
        .await;
    assert_eq!(cluster.handled.get_keys(), [2]);
    cluster
        .assert_rejected(&["retry", "settle", "2"], "row 2 is not parked")
        .await;
    assert_eq!(cluster.run(&["retry", "settle"]).await.exit_code, 2);

    cluster
        .run_expecting_success(&["skip", "settle", "4"])
        .await;
    assert_contains(
        &cluster
            .run_expecting_success(&["retry", "settle", "--all"])
            .await,
        "2 row(s)",
    );
    cluster.wait_for_handled_count(3).await;
    assert_eq!(
        cluster.run_json(&["parked", "--skipped"]).await["rows"][0]["key"],
        "4"
    );
    cluster
        .run_expecting_success(&["retry", "settle", "4"])
        .await;
    cluster.wait_for_handled_count(4).await;
    node.shutdown().await;
}

async fn skipping_parked_row_unblocks_its_group(db: Db) {
    let cluster = Cluster::new(db, 4).await;
    cluster.set_handler_error("id = 2", "broken").await;
    let node = cluster.start(&["in_order"]).await;
    cluster
        .wait_for_job_status("in_order", |job| job["parked"]["rows"] == 1)
        .await;
    assert_eq!(
        cluster.run_json(&["explain", "in_order", "4"]).await["behind"],
        "2"
    );

    cluster
        .run_expecting_success(&["skip", "in_order", "2"])
        .await;
    cluster.wait_for_handled_count(3).await;
    assert_eq!(cluster.handled.get_keys(), [1, 3, 4]);
    node.shutdown().await;
}

async fn row_that_has_not_failed_can_be_skipped_and_retried(db: Db) {
    let cluster = Cluster::new(db, 0).await;
    cluster.register(&["settle"]).await;
    cluster.insert_orders(1..=3).await;
    cluster
        .run_expecting_success(&["skip", "settle", "2"])
        .await;
    cluster
        .assert_rejected(&["skip", "settle", "9"], "row 9 is not work")
        .await;
    let node = cluster.start(&["settle"]).await;
    cluster
        .wait_for_job_status("settle", |job| job["backlog"]["rows"] == 0)
        .await;
    assert_eq!(cluster.handled.get_keys(), [1, 3]);
    cluster
        .run_expecting_success(&["retry", "settle", "2"])
        .await;
    cluster.wait_for_handled_count(3).await;
    node.shutdown().await;
}

async fn skip_removes_row_from_node_queue(db: Db) {
    let cluster = Cluster::new(db, 2).await;
    cluster.configure(cluster.db.get_url(), "[jobs.gated]\nconcurrency = 1");
    cluster.set_handler_error("TRUE", "not yet").await;
    cluster.register(&["tag"]).await;
    cluster.run_expecting_success(&["pause", "tag"]).await;
    cluster.db.exec("INSERT INTO tags VALUES ('a')").await;
    let node = cluster.start(&["gated", "tag"]).await;
    cluster
        .wait_for_job_status("gated", |job| job["retrying"]["rows"] == 2)
        .await;

    // Both rows become due together, so one runs and the other waits in the queue.
    cluster.set_handler_error("TRUE", "").await;
    cluster
        .run_expecting_success(&["retry", "gated", "--all"])
        .await;
    cluster.wait_for_handled_count(1).await;
    let running = cluster.handled.get_keys()[0];
    let queued = (3 - running).to_string();
    cluster
        .run_expecting_success(&["skip", "gated", &queued])
        .await;
    // A node reads the state of all its jobs together, so once it has resumed `tag` it has seen the
    // skip.
    cluster.run_expecting_success(&["resume", "tag"]).await;
    cluster
        .wait_for_job_status("tag", |job| job["parked"]["rows"] == 1)
        .await;

    cluster.handled.release_handlers();
    cluster
        .wait_for_job_status("gated", |job| job["backlog"]["rows"] == 0)
        .await;
    cluster.insert_orders(3..=3).await;
    cluster.wait_for_handled_count(2).await;
    node.shutdown().await;
    assert_eq!(cluster.handled.get_keys(), [running, 3]);
}

async fn trigger_starts_round_immediately(db: Db) {
    let cluster = Cluster::new(db, 3).await;
    cluster.set_handler_error("id = 3", "not yet").await;
    let node = cluster.start(&["hourly"]).await;
    let job = cluster
        .wait_for_job_status("hourly", |job| {
            job["retrying"]["rows"] == 1 && job["round"]["done"]["rows"] == 2
        })
        .await;
    assert_eq!(job["round"]["open"], true);
    cluster.set_handler_error("TRUE", "").await;
    cluster
        .run_expecting_success(&["retry", "hourly", "--all"])
        .await;
    let job = cluster
        .wait_for_job_status("hourly", |job| job["round"]["open"] == false)
        .await;
    assert_eq!(job["round"]["number"], 1);
    cluster
        .assert_rejected(&["retry", "hourly", "--all"], "--round N")
        .await;

    cluster.run_expecting_success(&["trigger", "hourly"]).await;
    cluster
        .wait_for_job_status("hourly", |job| {
            job["round"]["number"] == 2 && job["round"]["open"] == false
        })
        .await;
    assert_eq!(cluster.handled.get_keys().len(), 6);
    node.shutdown().await;
}

async fn forget_resets_handled_rows_after_confirmation(db: Db) {
    let cluster = Cluster::new(db, 4).await;
    cluster.set_handler_error("id = 4", "broken").await;
    let node = cluster.start(&["archive"]).await;
    cluster
        .wait_for_job_status("archive", |job| job["backlog"]["rows"] == 0)
        .await;
    cluster.set_handler_error("TRUE", "").await;
    cluster
        .assert_rejected(&["trigger", "archive"], "it has no schedule")
        .await;

    let old_ledger = "SELECT COUNT(*) FROM nacos_partition_ledger WHERE job <> 0 AND round_no = 0";
    cluster
        .assert_rejected(&["forget", "archive"], "nothing was dropped")
        .await;
    assert_eq!(
        cluster
            .run_with_input(&["forget", "archive"], "y\n")
            .await
            .exit_code,
        1
    );
    assert_eq!(cluster.db.query_int(old_ledger).await, 3);

    assert_eq!(
        cluster
            .run_with_input(&["forget", "archive"], "archive\n")
            .await
            .exit_code,
        0
    );
    assert_eq!(cluster.db.query_int(old_ledger).await, 0);
    cluster
        .wait_for_job_status("archive", |job| {
            job["backlog"]["rows"] == 0 && job["parked"]["rows"] == 0
        })
        .await;
    node.shutdown().await;
    let mut keys = cluster.handled.get_keys();
    keys.sort();
    assert_eq!(keys, [1, 1, 2, 2, 3, 3, 4]);
}

async fn job_with_dropped_table_can_be_listed_and_forgotten(db: Db) {
    let cluster = Cluster::new(db, 3).await;
    cluster.run_until_done(&["archive"]).await;
    cluster.db.exec("DROP TABLE orders").await;
    let token = cluster
        .db
        .query_int("SELECT token FROM nacos_partition_jobs")
        .await;

    assert_contains(
        &cluster.run_expecting_success(&["status"]).await,
        "table `orders` does not exist",
    );
    cluster
        .run_expecting_success(&["forget", "archive", "--yes"])
        .await;
    assert_eq!(
        cluster
            .db
            .query_int("SELECT COUNT(*) FROM nacos_partition_ledger WHERE job <> 0")
            .await,
        0
    );
    assert_eq!(
        cluster
            .db
            .query_int("SELECT token FROM nacos_partition_jobs")
            .await,
        token
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn printed_trigger_sql_can_be_installed() {
    let cluster = Cluster::new(Db::new(Dialect::Postgres).await, 0).await;
    cluster.register(&["settle"]).await;
    cluster
        .db
        .exec(
            &cluster
                .run_expecting_success(&["trigger-sql", "settle"])
                .await,
        )
        .await;
    assert!(
        cluster
            .db
            .query_int("SELECT COUNT(*) FROM pg_trigger WHERE tgrelid = 'orders'::regclass")
            .await
            > 0
    );
}
