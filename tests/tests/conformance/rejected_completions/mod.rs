//! Completions that the database rejects: the handler is not repeated, and other rows commit.

mod encodings;
mod policies;
mod probe;
mod transactional;

use serde_json::{Value, json};

use crate::support::*;

job!(
    checked_set(Order),
    filter = "status = 'new'",
    set = "status = 'done'"
);
job!(checked_delete(i64), filter = "status = 'new'", delete);
job!(
    checked_round(i64),
    every = "1h",
    set = "status = 'done'",
    filter = "status = 'new'"
);
job!(
    checked_sync(Order),
    filter = "status = 'new'",
    set = "status = 'done'",
    repeat_if_changed
);
job!(
    checked_batch(Vec<i64>),
    filter = "status = 'new'",
    set = "status = 'done'",
    batch_size = 2000
);
job!(
    assign_slot(Vec<i64>),
    filter = "status = 'new'",
    set = "status = 'done', account = amount"
);
job!(
    overflowing_filter(i64),
    filter = "status = 'new' AND ABS(amount) > 0",
    set = "status = 'done'"
);
job!(
    record_session_postgres(i64),
    filter = "status = 'new'",
    set = "status = 'done', account = pg_backend_pid()"
);
job!(
    record_session_mysql(i64),
    filter = "status = 'new'",
    set = "status = 'done', account = CONNECTION_ID()"
);

on_every_database!(
    check_violation_retries_only_the_completion_and_then_parks,
    foreign_key_violation_retries_only_the_delete,
    trigger_error_retries_only_the_completion,
    unique_violation_within_one_batch_rejects_only_the_later_rows,
    filter_error_at_completion_does_not_repeat_the_handler,
    rejected_completion_survives_restart_without_handler_call,
    row_that_matches_again_after_rejected_completion_runs_the_handler,
    operator_retry_of_rejected_completion_skips_the_handler,
    rejected_row_with_repeat_if_changed_runs_again_only_after_an_edit,
    rejected_completion_in_round_is_not_counted_as_done,
    frequent_rejections_repeat_no_row_and_reuse_the_connection,
    batch_with_more_rejections_than_one_transaction_reports_is_fully_processed,
);
on_databases!([postgres, pgbouncer, sqlite]: deferred_foreign_key_violation_retries_only_the_delete);
on_databases!([postgres, pgbouncer]: isolation_of_many_rejections_commits_few_subtransactions);
on_databases!([sqlite]: trigger_that_rolls_back_the_transaction_rejects_only_its_row);

/// Creates `orders` and `effects`. A CHECK rejects any other status than `new` where `condition` holds.
async fn create_checked_orders(db: &Db, row_count: i64, condition: &str) {
    db.exec(&format!(
        "CREATE TABLE orders (
           id BIGINT PRIMARY KEY, status VARCHAR(20) DEFAULT 'new', amount BIGINT DEFAULT 10,
           account BIGINT, CONSTRAINT stays_new CHECK (status = 'new' OR NOT ({condition}))
         );
         CREATE TABLE effects (id BIGINT)"
    ))
    .await;
    enforce_check_on_mysql_5_7(
        db,
        "orders",
        "stays_new",
        &format!("status = 'new' OR NOT ({condition})"),
    )
    .await;
    insert_orders(db, 1..=row_count).await;
}

/// Makes `refunds` reference order 2.
async fn create_foreign_key(db: &Db, options: &str) {
    db.exec(&format!(
        "CREATE TABLE refunds (order_id BIGINT, FOREIGN KEY (order_id) REFERENCES orders (id) {options});
         INSERT INTO refunds VALUES (2)"
    ))
    .await;
}

/// Sends an operator's command to a node that was started with `admin.listen`.
async fn send_command(node: &RunningNode, command: Value) {
    let url = format!("http://{}/api/steer", node.admin_addr().unwrap());
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let response = client.post(url).json(&command).send().await.unwrap();
    let status = response.status();
    assert!(status.is_success(), "{}", response.text().await.unwrap());
}

const ADMIN_LISTEN: &str = "admin.listen = '127.0.0.1:0'";

/// Runs `job_name` on orders 1 to 5, and expects order 2 to be parked after three completions.
async fn assert_order_two_is_parked(db: &Db, job_name: &'static str, expected_cause: &str) {
    let job = Job::new(db, job_name)
        .with_short_backoff()
        .with_job_setting("max_attempts = 3");
    assert_eq!(job.drain_and_count_parked().await, 1);
    assert_eq!(job.get_handled_ids(), collect_ids(1..=5));
    assert_eq!(select_order_ids(db, "status = 'new'").await, [2]);
    let attempts = "SELECT attempts FROM nacos_partition_failures";
    assert_eq!(db.query_ints(attempts).await, [3]);
    assert_contains_all(
        &select_parked_errors(db).await[0].to_lowercase(),
        &["could not complete the row", expected_cause],
    );
}

async fn check_violation_retries_only_the_completion_and_then_parks(db: Db) {
    create_checked_orders(&db, 5, "id = 2").await;
    assert_order_two_is_parked(&db, "checked_set", "stays_new").await;
}

async fn foreign_key_violation_retries_only_the_delete(db: Db) {
    create_orders(&db, 1..=5).await;
    create_foreign_key(&db, "").await;
    assert_order_two_is_parked(&db, "checked_delete", "foreign key").await;
}

async fn deferred_foreign_key_violation_retries_only_the_delete(db: Db) {
    create_orders(&db, 1..=5).await;
    create_foreign_key(&db, "DEFERRABLE INITIALLY DEFERRED").await;
    assert_order_two_is_parked(&db, "checked_delete", "foreign key").await;
}

async fn trigger_error_retries_only_the_completion(db: Db) {
    create_orders(&db, 1..=5).await;
    let triggers = [
        "CREATE FUNCTION reject() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'frozen'; END $$;
         CREATE TRIGGER reject AFTER UPDATE ON orders
           FOR EACH ROW WHEN (OLD.id = 2) EXECUTE FUNCTION reject()",
        "CREATE TRIGGER reject AFTER UPDATE ON orders FOR EACH ROW BEGIN
           IF OLD.id = 2 THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'frozen'; END IF; END",
        // `FAIL` keeps the statement's earlier changes.
        "CREATE TRIGGER reject AFTER UPDATE ON orders WHEN OLD.id = 2
           BEGIN SELECT RAISE(FAIL, 'frozen'); END",
    ];
    db.exec(choose_for_dialect(&db, triggers)).await;
    assert_order_two_is_parked(&db, "checked_set", "frozen").await;
}

async fn trigger_that_rolls_back_the_transaction_rejects_only_its_row(db: Db) {
    create_orders(&db, 1..=5).await;
    db.exec(
        "CREATE TRIGGER reject AFTER UPDATE ON orders WHEN OLD.id = 2
           BEGIN SELECT RAISE(ROLLBACK, 'frozen'); END",
    )
    .await;
    assert_order_two_is_parked(&db, "checked_set", "frozen").await;
}

async fn unique_violation_within_one_batch_rejects_only_the_later_rows(db: Db) {
    create_orders(&db, 1..=40).await;
    db.exec(
        "CREATE UNIQUE INDEX one_slot ON orders (account);
         UPDATE orders SET amount = id % 37",
    )
    .await;
    let job = Job::new(&db, "assign_slot")
        .with_short_backoff()
        .with_job_setting("concurrency = 1")
        .with_job_setting("max_attempts = 2");
    assert_eq!(job.drain_and_count_parked().await, 3);
    assert_eq!(job.get_handled_ids(), collect_ids(1..=40));
    assert_eq!(select_order_ids(&db, "status = 'new'").await, [38, 39, 40]);
}

async fn filter_error_at_completion_does_not_repeat_the_handler(db: Db) {
    create_orders(&db, 1..=5).await;
    let overflow = format!("UPDATE orders SET amount = {} WHERE id = 2", i64::MIN);
    let job = Job::new(&db, "overflowing_filter")
        .with_short_backoff()
        .with_job_setting("max_attempts = 1000000")
        .with_first_call(2, move || vec![Sql(overflow.clone())]);
    let node = job.start().await;
    let rejected = "nacos_partition_failures WHERE n = 2 AND handled_version IS NOT NULL";
    wait_for_row_count(&db, rejected, 1).await;
    wait_for_pending_ids(&db, &[2]).await;

    db.exec("UPDATE orders SET amount = 10 WHERE id = 2").await;
    node.finish().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=5));
    assert_eq!(select_order_ids(&db, "status = 'new'").await, [0; 0]);
}

async fn rejected_completion_survives_restart_without_handler_call(db: Db) {
    create_orders(&db, 1..=5).await;
    create_foreign_key(&db, "").await;
    let job = Job::new(&db, "checked_delete").with_job_setting("backoff = '1h..1h'");
    let node = job.start().await;
    let waiting = "nacos_partition_failures WHERE attempts = 1 AND next_at > failed_at + 1000000";
    wait_for_row_count(&db, waiting, 1).await;
    node.stop().await;

    db.exec("DELETE FROM refunds; UPDATE nacos_partition_failures SET next_at = 0")
        .await;
    job.drain().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=5));
    assert_eq!(select_order_ids(&db, "TRUE").await, [0; 0]);
    wait_for_row_count(&db, "nacos_partition_failures", 0).await;
}

async fn row_that_matches_again_after_rejected_completion_runs_the_handler(db: Db) {
    create_checked_orders(&db, 2, "status = 'done' AND amount = 10").await;
    let job = Job::new(&db, "checked_set").with_job_setting("backoff = '1h..1h'");
    let _node = job.start().await;
    wait_for_row_count(&db, "nacos_partition_failures", 2).await;
    db.exec("UPDATE orders SET status = 'cancelled' WHERE id = 1")
        .await;
    wait_for_row_count(&db, "nacos_partition_failures", 1).await;

    db.exec("UPDATE orders SET status = 'new', amount = 99 WHERE id = 1")
        .await;
    wait_for_pending_ids(&db, &[2]).await;
    assert_eq!(job.get_handled_ids(), [1, 1, 2]);
}

async fn operator_retry_of_rejected_completion_skips_the_handler(db: Db) {
    create_orders(&db, 1..=5).await;
    create_foreign_key(&db, "").await;
    let job = Job::new(&db, "checked_delete")
        .with_setting(ADMIN_LISTEN)
        .with_job_setting("max_attempts = 1");
    let node = job.start().await;
    wait_for_row_count(&db, "nacos_partition_failures WHERE next_at IS NULL", 1).await;

    db.exec("DELETE FROM refunds").await;
    let retry = json!({ "job": job.get_name(), "action": "retry", "keys": ["2"] });
    send_command(&node, retry).await;
    wait_for_pending_ids(&db, &[]).await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=5));
}

async fn rejected_row_with_repeat_if_changed_runs_again_only_after_an_edit(db: Db) {
    create_checked_orders(&db, 3, "id = 2 AND amount = 10").await;
    let job = Job::new(&db, "checked_sync")
        .with_short_backoff()
        .with_job_setting("max_attempts = 1000000");
    let node = job.start().await;
    wait_for_row_count(&db, "nacos_partition_failures WHERE attempts >= 3", 1).await;
    assert_eq!(job.get_handled_ids(), [1, 2, 3]);

    db.exec("UPDATE orders SET amount = 99 WHERE id = 2").await;
    node.finish().await;
    let amounts = job.get_calls_for(2).into_iter().map(|call| call.amount);
    assert_eq!(Vec::from_iter(amounts.flatten()), [10, 99]);
    assert_eq!(select_order_ids(&db, "status = 'done'").await, [1, 2, 3]);
}

async fn rejected_completion_in_round_is_not_counted_as_done(db: Db) {
    create_checked_orders(&db, 5, "id = 2 AND amount = 10").await;
    let job = Job::new(&db, "checked_round")
        .with_short_backoff()
        .with_job_setting("max_attempts = 1000000");
    let node = job.start().await;
    wait_for_row_count(&db, "nacos_partition_failures WHERE attempts >= 3", 1).await;
    db.exec("UPDATE orders SET amount = 99 WHERE id = 2").await;
    node.finish().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=5));
    assert_eq!(select_order_ids(&db, "status = 'new'").await, [0; 0]);
}

async fn frequent_rejections_repeat_no_row_and_reuse_the_connection(db: Db) {
    const ROW_COUNT: i64 = 10_000;
    create_checked_orders(&db, ROW_COUNT, "id % 100 = 0").await;
    let job_names = [
        "record_session_postgres",
        "record_session_mysql",
        "checked_set",
    ];
    let job = JobsByDialect(job_names)
        .for_database(&db)
        .with_short_backoff()
        .with_job_setting("max_attempts = 2");
    assert_eq!(job.drain_and_count_parked().await, 100);
    assert!(job.get_handled_ids() == collect_ids(1..=ROW_COUNT));
    let rejected_ids = Vec::from_iter((100..=ROW_COUNT).step_by(100));
    assert_eq!(select_order_ids(&db, "status = 'new'").await, rejected_ids);
    // A pooler, or a timeout on a loaded machine, adds a few sessions.
    let session_count = db
        .query_int("SELECT COUNT(DISTINCT account) FROM orders")
        .await;
    assert!(session_count <= 25, "{session_count} sessions");
}

async fn batch_with_more_rejections_than_one_transaction_reports_is_fully_processed(db: Db) {
    create_checked_orders(&db, 1500, "id % 2 = 0").await;
    let job = Job::new(&db, "checked_batch").with_job_setting("max_attempts = 1");
    assert_eq!(job.drain_and_count_parked().await, 750);
    assert_eq!(job.get_handled_ids(), collect_ids(1..=1500));
    let odd_ids = Vec::from_iter((1..=1500).step_by(2));
    assert_eq!(select_order_ids(&db, "status = 'done'").await, odd_ids);
}

async fn isolation_of_many_rejections_commits_few_subtransactions(db: Db) {
    create_checked_orders(&db, 2000, "id % 10 = 0").await;
    let job = Job::new(&db, "checked_batch").with_job_setting("max_attempts = 1");
    assert_eq!(job.drain_and_count_parked().await, 200);
    let writers = "SELECT COUNT(DISTINCT xmin::text) FROM orders WHERE status = 'done'";
    let subtransaction_count = db.query_int(writers).await;
    assert!(subtransaction_count < 64, "{subtransaction_count}");
}
