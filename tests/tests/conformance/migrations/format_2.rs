//! The tables of `tests/fixtures/format-2`, and the jobs that wrote them.

use std::time::{Duration, UNIX_EPOCH};

use super::tools::run_command;
use crate::support::*;

on_every_database!(jobs_of_format_2_continue);

// The ledger holds rows 1 to 300, in a bitmap.
job!(stored_backfill(i64) in "stored_orders");
// Row 3 is parked, row 5 is skipped, and `to_key` is tuned to 301.
job!(stored_settle(i64) in "stored_orders", filter = "settled = 0", set = "settled = 1");
// The ledger holds 200 sparse keys, in lists.
job!(stored_export(i64) in "stored_events");
// Row 2 is parked under the closed round 1, and a round is queued for 2027-01-01.
job!(stored_accrue(i64) in "stored_orders", filter = "id <= 4", manual);

// The ledger holds the rows of tenants 1 to 3.
#[partitioned_job(table = "stored_lines", key = "tenant, code")]
async fn stored_invoice(
    key: Key,
    State(mock): State<MockHandler>,
    context: JobContext,
) -> anyhow::Result<Outcome> {
    mock.handle(key, context, None).await
}

/// The application's tables, as they were before the jobs ran.
async fn create_tables(db: &Db) {
    db.exec(
        "CREATE TABLE stored_orders (id BIGINT PRIMARY KEY, settled INT NOT NULL DEFAULT 0);
         CREATE TABLE stored_events (id BIGINT PRIMARY KEY);
         CREATE TABLE stored_lines (tenant BIGINT, code VARCHAR(9), PRIMARY KEY (tenant, code));
         INSERT INTO stored_lines VALUES (1, 'a'), (2, 'b'), (3, 'c')",
    )
    .await;
    db.insert_series("stored_orders", 1..=300, &[("id", "n")])
        .await;
    db.insert_series("stored_events", 1..=200, &[("id", "n * 1000003")])
        .await;
}

async fn jobs_of_format_2_continue(db: Db) {
    create_tables(&db).await;
    let dumps = [
        include_str!("../../../fixtures/format-2/postgres.sql"),
        include_str!("../../../fixtures/format-2/mysql.sql"),
        include_str!("../../../fixtures/format-2/sqlite.sql"),
    ];
    db.exec(choose_for_dialect(&db, dumps)).await;
    db.exec(
        "INSERT INTO stored_orders (id) VALUES (301), (302);
         INSERT INTO stored_events VALUES (5000000);
         INSERT INTO stored_lines VALUES (2, 'a')",
    )
    .await;

    if is_mysql_5_7(&db).await {
        // It digests a zero differently from the server that wrote the checkpoint.
        db.exec("UPDATE nacos_partition_jobs SET mark = NULL").await;
    }

    for (name, expected) in [
        ("stored_backfill", &["301", "302"][..]),
        ("stored_export", &["5000000"]),
        ("stored_invoice", &[&Key::from((2, "a")).to_string()]),
    ] {
        let job = Job::new(&db, name);
        job.drain().await;
        let keys = job.get_calls().into_iter().flat_map(|call| call.keys);
        let mut keys = Vec::from_iter(keys.map(|key| key.to_string()));
        keys.sort();
        assert_eq!(keys, expected);
    }

    db.exec("UPDATE stored_orders SET settled = 1 WHERE id NOT IN (3, 5, 301, 302)")
        .await;
    let settle = Job::new(&db, "stored_settle");
    assert_eq!(settle.drain_and_count_parked().await, 1);
    assert_eq!(settle.get_handled_ids(), [301]);
    for (arguments, words) in [
        (&["parked", "stored_settle"][..], "order 3 is invalid"),
        (
            &["parked", "stored_settle", "--skipped"],
            "order 5 is invalid",
        ),
        (&["audit", "stored_settle"], "to_key=301"),
        (
            &["parked", "stored_accrue", "--round", "1"],
            "order 2 is invalid",
        ),
    ] {
        assert_contains_all(&run_command(&db, arguments).await, &[words]);
    }

    run_command(&db, &["retry", "stored_accrue", "--round", "1"]).await;
    let accrue = Job::new(&db, "stored_accrue");
    let _node = accrue.start().await;
    accrue.wait_for_call_count(5).await;
    let describe_call = |call: &Call| (call.context.round().unwrap().number, call.get_id());
    let mut calls = Vec::from_iter(accrue.get_calls().iter().map(describe_call));
    calls.sort_unstable();
    assert_eq!(calls, [(1, 2), (2, 1), (2, 2), (2, 3), (2, 4)]);
    let queued_time = UNIX_EPOCH + Duration::from_secs(1_798_761_600);
    assert_eq!(
        accrue.get_calls_for(1)[0].context.scheduled_at(),
        Some(queued_time)
    );
}
