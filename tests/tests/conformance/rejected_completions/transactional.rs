//! Rejected and slow completions of handlers that take a connection.

use nacos_partition_tests::Connection;

use super::{create_checked_orders, create_foreign_key};
use crate::support::*;

transactional!(
    SET = [checked_postgres, checked_mysql, checked_sqlite](Order),
    filter = "status = 'new'",
    set = "status = 'done'"
);
transactional!(
    BATCH_DELETE = [bulk_delete_postgres, bulk_delete_mysql, bulk_delete_sqlite](Vec<i64>),
    filter = "status = 'new'",
    delete
);

on_every_database!(
    check_violation_rolls_back_the_handler_and_parks_after_one_call,
    foreign_key_violation_halves_the_batch_and_parks_one_row,
    error_ignored_by_the_handler_is_a_failed_attempt,
);
on_databases!([postgres, pgbouncer, sqlite]: deferred_violation_at_commit_parks_one_row);
on_servers!(
    slow_trigger_within_the_job_timeout_causes_one_call,
    completion_that_exceeds_the_job_timeout_is_a_failed_attempt,
    completion_that_waits_for_a_lock_is_reported_and_causes_one_call,
    lock_wait_that_exceeds_the_job_timeout_uses_no_attempt,
);

/// The transactional `set` job.
pub fn build_set_job(db: &Db) -> Job {
    SET.for_database(db)
}

async fn check_violation_rolls_back_the_handler_and_parks_after_one_call(db: Db) {
    create_checked_orders(&db, 5, "id = 2").await;
    let job = SET.for_database(&db).with_short_backoff();
    assert_eq!(job.drain_and_count_parked().await, 1);
    assert_eq!(job.get_handled_ids(), collect_ids(1..=5));
    assert_eq!(select_order_ids(&db, "status = 'done'").await, [1, 3, 4, 5]);
    assert_eq!(select_effects(&db).await, [1, 3, 4, 5]);
    assert_contains_all(&select_parked_errors(&db).await[0], &["stays_new"]);
    // The handler's writes are gone, so an operator's retry must call it again.
    let handled = "SELECT COUNT(handled_version) FROM nacos_partition_failures";
    assert_eq!(db.query_int(handled).await, 0);
}

async fn assert_batch_parks_referenced_order(db: &Db, foreign_key_options: &str) {
    create_orders(db, 1..=8).await;
    create_foreign_key(db, foreign_key_options).await;
    let job = BATCH_DELETE.for_database(db).with_short_backoff();
    assert_eq!(job.drain_and_count_parked().await, 1);
    assert_eq!(select_effects(db).await, collect_ids_except(1..=8, &[2]));
    assert_eq!(select_order_ids(db, "TRUE").await, [2]);
    let calls = job.get_calls_for(2);
    assert_eq!(calls.iter().filter(|call| call.keys.len() == 1).count(), 1);
    let error = select_parked_errors(db).await[0].to_lowercase();
    assert_contains_all(&error, &["foreign key"]);
}

async fn foreign_key_violation_halves_the_batch_and_parks_one_row(db: Db) {
    assert_batch_parks_referenced_order(&db, "").await;
}

async fn deferred_violation_at_commit_parks_one_row(db: Db) {
    assert_batch_parks_referenced_order(&db, "DEFERRABLE INITIALLY DEFERRED").await;
}

async fn error_ignored_by_the_handler_is_a_failed_attempt(db: Db) {
    create_orders(&db, 1..=1).await;
    let statements = [
        "SELECT 1 / 0",
        "ROLLBACK",
        "INSERT OR ROLLBACK INTO orders (id) VALUES (1)",
    ];
    let abort = choose_for_dialect(&db, statements);
    let job = SET
        .for_database(&db)
        .with_short_backoff()
        .with_job_setting("max_attempts = 3")
        .with_script(move |_| vec![SqlIgnoringError(abort.into())]);
    assert_eq!(job.drain_and_count_parked().await, 1);
    assert_eq!(job.get_attempts(1), [1, 2, 3]);
}

async fn create_slow_trigger(db: &Db, seconds: u32) {
    db.exec(&match db.get_dialect() {
        Dialect::Postgres => format!(
            "CREATE FUNCTION delay() RETURNS trigger LANGUAGE plpgsql
               AS 'BEGIN PERFORM pg_sleep({seconds}); RETURN NEW; END';
             CREATE TRIGGER delay BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION delay()"
        ),
        _ => format!(
            "CREATE TRIGGER delay BEFORE UPDATE ON orders FOR EACH ROW SET @slept = SLEEP({seconds})"
        ),
    })
    .await;
}

async fn slow_trigger_within_the_job_timeout_causes_one_call(db: Db) {
    create_orders(&db, 1..=1).await;
    create_slow_trigger(&db, 4).await;
    let job = SET.for_database(&db);
    job.drain().await;
    assert_eq!(job.get_attempts(1), [1]);
    assert_eq!(select_effects(&db).await, [1]);
}

async fn completion_that_exceeds_the_job_timeout_is_a_failed_attempt(db: Db) {
    create_orders(&db, 1..=1).await;
    create_slow_trigger(&db, 6).await;
    let job = SET
        .for_database(&db)
        .with_short_backoff()
        .with_job_setting("timeout = '1s'")
        .with_job_setting("max_attempts = 2");
    assert_eq!(job.drain_and_count_parked().await, 1);
    assert_eq!(job.get_attempts(1), [1, 2]);
    assert_eq!(select_effects(&db).await, [0; 0]);
}

/// Makes each completion wait for a row lock, which the returned connection holds.
async fn block_completions(db: &Db) -> Connection {
    db.exec("CREATE TABLE totals (id INT PRIMARY KEY, n INT); INSERT INTO totals VALUES (1, 0)")
        .await;
    let triggers = [
        "CREATE FUNCTION add() RETURNS trigger LANGUAGE plpgsql
           AS 'BEGIN UPDATE totals SET n = n + 1; RETURN NEW; END';
         CREATE TRIGGER total AFTER UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION add()",
        "CREATE TRIGGER total AFTER UPDATE ON orders FOR EACH ROW UPDATE totals SET n = n + 1",
        "",
    ];
    db.exec(choose_for_dialect(db, triggers)).await;
    let mut application = db.open_connection().await;
    application.exec("BEGIN; UPDATE totals SET n = 0").await;
    application
}

async fn completion_that_waits_for_a_lock_is_reported_and_causes_one_call(db: Db) {
    let logs = Logs::capture(Level::WARN);
    create_orders(&db, 1..=1).await;
    let mut application = block_completions(&db).await;
    let job = SET.for_database(&db);
    let node = job.start().await;
    logs.wait_for_line(&[job.get_name(), "waiting for a database lock"])
        .await;
    // Longer than the library's other statements wait.
    sleep_millis(3000).await;
    application.exec("COMMIT").await;
    node.finish().await;
    assert_eq!(job.get_attempts(1), [1]);
    assert_eq!(select_effects(&db).await, [1]);
}

async fn lock_wait_that_exceeds_the_job_timeout_uses_no_attempt(db: Db) {
    create_orders(&db, 1..=1).await;
    let mut application = block_completions(&db).await;
    let job = (SET.for_database(&db))
        .with_job_setting("timeout = '3s'")
        .with_job_setting("max_attempts = 1");
    let node = job.start().await;
    job.wait_for_call_count(2).await;
    application.exec("COMMIT").await;
    node.finish().await;
    assert_eq!(select_effects(&db).await, [1]);
}
