//! The states and the filter's conditions that `explain` reports.

use nacos_partition::control::{ConditionValue, Explanation, RowSet, RowState};
use nacos_partition::{Config, Control, partitioned_job};
use nacos_partition_tests::{Db, on_databases, on_every_database, wait_until};

use crate::fixture::{Cluster, assert_contains};

on_every_database!(
    each_top_level_condition_has_its_value,
    running_row_names_its_node_and_duration,
    rows_that_wait_have_distinct_states,
    row_of_killed_node_is_not_running,
);
on_databases!([postgres, mysql]:
    row_locked_by_another_transaction_is_locked,
);
on_databases!([postgres]:
    own_handler_lock_is_running_and_condition_error_is_isolated,
);

#[partitioned_job(
    table = "orders",
    key = "id",
    filter = "status = 'new' AND id BETWEEN 2 AND 9 -- AND a comment
              AND (NULLIF(account, 0) > 1 OR fault = 'a AND b')",
    set = "status = 'done'",
    due = "account",
    due_unit = "s"
)]
async fn conditional(_id: i64) {}

#[partitioned_job(
    table = "orders",
    key = "id",
    filter = "status = 'new' AND 1 / (id - 2) < 0",
    set = "status = 'done'"
)]
async fn holds_lock(_id: i64, _conn: &mut sqlx::PgConnection) {
    std::future::pending().await
}

pub async fn wait_for_state(
    control: &Control,
    job: &str,
    key: i64,
    expected: RowState,
) -> Explanation {
    let mut latest: Option<Explanation> = None;
    wait_until(&format!("row {key} of {job} is {expected:?}"), async || {
        let row = control.explain_row(job, key, None).await.unwrap();
        if latest.as_ref().is_none_or(|it| it.state != row.state) {
            println!("{row:?}");
        }
        latest.insert(row).state == expected
    })
    .await;
    latest.unwrap()
}

async fn get_state(control: &Control, job: &str, key: i64) -> RowState {
    control.explain_row(job, key, None).await.unwrap().state
}

async fn each_top_level_condition_has_its_value(db: Db) {
    let cluster = Cluster::new(db, 0).await;
    let node = cluster.start(&["conditional"]).await;
    node.shutdown().await;
    let insert = "INSERT INTO orders (id, account) VALUES (1, 0), (2, 5), (3, 4000000000)";
    cluster.db.exec(insert).await;
    let control = node.control();

    let row = control.explain_row("conditional", 1, None).await.unwrap();
    assert_eq!(row.state, RowState::NotWork);
    assert_eq!(
        Vec::from_iter(row.conditions.iter().map(|it| (&*it.sql, it.value))),
        [
            ("status = 'new'", ConditionValue::True),
            ("id BETWEEN 2 AND 9", ConditionValue::False),
            (
                "(NULLIF(account, 0) > 1 OR fault = 'a AND b')",
                ConditionValue::Null
            ),
        ]
    );
    assert_eq!(
        get_state(&control, "conditional", 2).await,
        RowState::Queued
    );
    let row = control.explain_row("conditional", 3, None).await.unwrap();
    assert_eq!(
        (row.state, row.due_at.map(|at| at / 1_000_000)),
        (RowState::NotDue, Some(4_000_000))
    );
    let row = control.explain_row("conditional", 4, None).await.unwrap();
    assert_eq!((row.state, row.conditions.len()), (RowState::Missing, 0));
    let text = cluster
        .run_expecting_success(&["explain", "conditional", "1"])
        .await;
    assert_contains(&text, "state   not work");
    assert_contains(&text, "false  id BETWEEN 2 AND 9\n");
}

async fn running_row_names_its_node_and_duration(db: Db) {
    let cluster = Cluster::new(db, 2).await;
    cluster.configure(cluster.db.get_url(), "[jobs.gated]\nconcurrency = 1");
    let node = cluster.start(&["gated"]).await;
    let control = node.control();
    let first = wait_for_state(&control, "gated", 1, RowState::Running).await;
    let call = first.running.unwrap();
    assert_eq!(call.node, node.id().unwrap().to_string());
    assert!(call.host.is_some() && call.host == first.owner.unwrap().host);
    wait_until("the duration has increased", async || {
        let row = control.explain_row("gated", 1, None).await.unwrap();
        row.running
            .is_some_and(|it| it.duration_ms > call.duration_ms)
    })
    .await;
    assert_eq!(get_state(&control, "gated", 2).await, RowState::Queued);
    assert_contains(
        &cluster
            .run_expecting_success(&["explain", "gated", "1"])
            .await,
        "running for ",
    );
    cluster.handled.release_handlers();
    wait_for_state(&control, "gated", 1, RowState::NotWork).await;
    node.shutdown().await;
}

async fn row_of_killed_node_is_not_running(db: Db) {
    let cluster = Cluster::new(db, 0).await;
    // Longer than `status` watches a lease.
    cluster.configure(cluster.db.get_url(), "[node]\nlease = '6s'");
    let mut process = cluster.spawn_external_node("mail", "mails").await;
    let insert = "INSERT INTO mails (id, ms) VALUES (1, 600000)";
    cluster.db.exec(insert).await;
    let config = Config::for_database(cluster.db.get_url()).unwrap();
    let control = Control::connect(&config).await.unwrap();
    let row = wait_for_state(&control, "mail", 1, RowState::Running).await;
    process.kill().await.unwrap();

    // No node is left to evict it, so its lease still lists the call.
    let node = row.running.unwrap().node;
    let row = wait_for_state(&control, "mail", 1, RowState::Queued).await;
    assert!(row.running.is_none());
    assert_contains(&row.problems.concat(), &format!("node {node} was running"));
    control.close().await;
}

async fn rows_that_wait_have_distinct_states(db: Db) {
    let cluster = Cluster::new(db, 3).await;
    cluster.set_handler_error("id = 2", "broken").await;
    let node = cluster.start(&["in_order", "hourly"]).await;
    let control = node.control();
    wait_for_state(&control, "in_order", 2, RowState::Parked).await;
    assert_eq!(get_state(&control, "in_order", 3).await, RowState::Blocked);
    wait_for_state(&control, "hourly", 2, RowState::Retrying).await;
    wait_for_state(&control, "hourly", 3, RowState::Done).await;
    cluster.insert_orders(4..=4).await;
    assert_eq!(get_state(&control, "hourly", 4).await, RowState::NextRound);

    let job = cluster
        .wait_for_job_status("in_order", |job| job["state"] == "blocked")
        .await;
    assert_eq!(job["members"][0]["idle"]["reason"], "blocked");
    cluster
        .wait_for_job_status("hourly", |job| job["state"] == "waiting")
        .await;
    control
        .skip_rows("in_order", RowSet::from_keys([2]))
        .await
        .unwrap();
    assert_eq!(get_state(&control, "in_order", 2).await, RowState::Skipped);
    cluster
        .wait_for_job_status("in_order", |job| job["state"] == "idle")
        .await;
    node.shutdown().await;
}

async fn row_locked_by_another_transaction_is_locked(db: Db) {
    let cluster = Cluster::new(db, 2).await;
    let mut application = cluster.db.open_connection().await;
    application
        .exec("BEGIN; UPDATE orders SET account = 1 WHERE id = 1")
        .await;
    let node = cluster.start(&["settle"]).await;
    let control = node.control();
    wait_for_state(&control, "settle", 1, RowState::Locked).await;
    wait_for_state(&control, "settle", 2, RowState::NotWork).await;
    application.exec("ROLLBACK").await;
    wait_for_state(&control, "settle", 1, RowState::NotWork).await;
    node.shutdown().await;
}

async fn own_handler_lock_is_running_and_condition_error_is_isolated(db: Db) {
    let cluster = Cluster::new(db, 1).await;
    cluster.configure(cluster.db.get_url(), "[node]\nshutdown_grace = '100ms'");
    let node = cluster.start(&["holds_lock"]).await;
    let control = node.control();
    wait_for_state(&control, "holds_lock", 1, RowState::Running).await;
    node.shutdown().await;

    cluster.insert_orders(2..=2).await;
    let row = control.explain_row("holds_lock", 2, None).await.unwrap();
    let [status, division] = &row.conditions[..] else {
        panic!("{row:?}");
    };
    assert_eq!(
        [status.value, division.value],
        [ConditionValue::True, ConditionValue::Error]
    );
    assert_contains(division.error.as_deref().unwrap(), "division by zero");
}
