//! Rows behind the scan's position that come to match the filter.
//!
//! Each test makes several rows match one after another, within one timeout. A job that has
//! fallen back to rare full passes needs tens of seconds for each row, and exceeds that timeout.

use std::ops::RangeInclusive;

use crate::support::*;

job!(cancel_invoice(i64) in "invoices", filter = "status = 'unpaid' AND expire_at <= 1000", set = "status = 'cancelled'");
job!(
    expire_unindexed(i64),
    filter = "LOWER(UPPER(status)) = 'new'",
    set = "status = 'done'",
    max_delay = "1s"
);
job!(deliver(String) in "messages", filter = "status = 'new'", once, concurrency = 4);

on_databases!([postgres, mysql]:
    indexed_filter_finds_old_rows_while_a_snapshot_is_open,
    indexed_filter_finds_old_rows_after_slow_reads,
);
on_databases!([sqlite, postgres, mysql]:
    max_delay_bounds_the_wait_without_an_index,
    scan_wraps_while_rising_text_keys_arrive_faster_than_they_are_handled,
);

/// Creates paid invoices, of which the first 20 are unpaid and have not expired.
async fn create_invoices(db: &Db, row_count: i64) {
    db.exec("CREATE TABLE invoices (id BIGINT PRIMARY KEY, status VARCHAR(20) NOT NULL, expire_at BIGINT NOT NULL)").await;
    let columns = [
        ("id", "n"),
        ("status", "CASE WHEN n <= 20 THEN 'unpaid' ELSE 'paid' END"),
        ("expire_at", "2000"),
    ];
    db.insert_series("invoices", 1..=row_count, &columns).await;
    db.exec("CREATE INDEX invoices_due ON invoices (status, expire_at)")
        .await;
    db.exec(choose_for_dialect(
        db,
        ["ANALYZE invoices", "ANALYZE TABLE invoices", "ANALYZE"],
    ))
    .await;
}

/// Lets each invoice expire when the previous one has been handled.
async fn assert_invoices_are_cancelled(db: &Db, job: &Job, ids: RangeInclusive<i64>) {
    run_with_timeout(&format!("invoices {ids:?} are cancelled"), async {
        for id in ids.clone() {
            db.exec(&format!(
                "UPDATE invoices SET expire_at = 0 WHERE id = {id}"
            ))
            .await;
            job.wait_for_call(id).await;
        }
    })
    .await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=*ids.end()));
}

async fn indexed_filter_finds_old_rows_while_a_snapshot_is_open(db: Db) {
    create_invoices(&db, 100_000).await;
    let job = Job::new(&db, "cancel_invoice");
    let _node = job.start().await;
    assert_invoices_are_cancelled(&db, &job, 1..=1).await;

    let mut report = db.open_connection().await;
    let begin = choose_for_dialect(
        &db,
        [
            "BEGIN ISOLATION LEVEL REPEATABLE READ",
            "START TRANSACTION WITH CONSISTENT SNAPSHOT",
            "",
        ],
    );
    report
        .exec(&format!("{begin}; SELECT id FROM invoices WHERE id = 1"))
        .await;
    // The snapshot keeps their dead index entries, so MariaDB's planner prefers the primary key.
    db.exec(
        "BEGIN;
         INSERT INTO invoices SELECT id + 100000, 'unpaid', 0 FROM invoices WHERE id <= 20000;
         UPDATE invoices SET status = 'paid' WHERE id > 100000;
         COMMIT",
    )
    .await;

    assert_invoices_are_cancelled(&db, &job, 2..=10).await;
}

async fn indexed_filter_finds_old_rows_after_slow_reads(db: Db) {
    create_invoices(&db, 100_000).await;
    let job = Job::new(&db, "cancel_invoice");
    let _node = job.start().await;
    let mut application = db.open_connection().await;
    let (lock, unlock) = match db.get_dialect() {
        Dialect::Postgres => ("BEGIN; LOCK TABLE invoices", "COMMIT"),
        _ => ("LOCK TABLES invoices WRITE", "UNLOCK TABLES"),
    };
    // Every read waits for longer than the seek's timeout, during several passes.
    for _ in 0..100 {
        application.exec(lock).await;
        sleep_millis(120).await;
        application.exec(unlock).await;
    }
    assert_invoices_are_cancelled(&db, &job, 1..=5).await;
}

async fn max_delay_bounds_the_wait_without_an_index(db: Db) {
    create_empty_orders(&db).await;
    db.insert_series("orders", 1..=100_000, &[("id", "n"), ("status", "'done'")])
        .await;
    let job = Job::new(&db, "expire_unindexed");
    let _node = job.start().await;
    run_with_timeout("orders 1 to 12 are handled", async {
        for id in 1..=12 {
            db.exec(&format!("UPDATE orders SET status = 'new' WHERE id = {id}"))
                .await;
            job.wait_for_call(id).await;
        }
    })
    .await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=12));
}

async fn scan_wraps_while_rising_text_keys_arrive_faster_than_they_are_handled(db: Db) {
    db.exec(
        "CREATE TABLE messages (id VARCHAR(20) PRIMARY KEY, status VARCHAR(20) NOT NULL DEFAULT 'new');
         INSERT INTO messages VALUES ('0', 'draft')",
    )
    .await;
    // More than the largest page, so that no read reaches the end of the table.
    let insert_messages = async |first: i64| {
        db.insert_series("messages", first..=first + 4999, &[("id", "n")])
            .await
    };
    let mut first_id = 1_000_000;
    insert_messages(first_id).await;
    let job = Job::new(&db, "deliver").with_script(|_| vec![Sleep(10)]);
    let _node = job.start().await;
    job.wait_for_call_count(1).await;
    db.exec("UPDATE messages SET status = 'new' WHERE id = '0'")
        .await;
    wait_until("message 0 is handled", async || {
        sleep_millis(2000).await;
        first_id += 5000;
        insert_messages(first_id).await;
        // The earlier messages expire, so that the test does not have to wait for all of them.
        db.exec(&format!(
            "UPDATE messages SET status = 'expired' WHERE id >= '{}' AND id < '{first_id}'",
            first_id - 5000
        ))
        .await;
        job.get_calls().iter().any(|call| call.get_id() == 0)
    })
    .await;
}
