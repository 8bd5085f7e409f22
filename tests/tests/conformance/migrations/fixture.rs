//! The database of `tests/fixtures/format-1`, and the jobs that wrote it.

use super::tools::{connect_to_table, run_command};
use crate::support::*;

// The ledger holds rows 1 to 10.
job!(legacy_backfill(i64) in "legacy_orders", filter = "id <= 20", once);
// Row 3 is parked, row 4 is retrying after one attempt, and row 5 is skipped.
job!(legacy_settle(i64) in "legacy_orders", filter = "settled = 0", set = "settled = 1");
// Paused by an operator.
job!(legacy_notify(i64) in "legacy_orders", filter = "notified = 0", set = "notified = 1");
// Hashed. The ledger holds the even ids from 2 to 60.
job!(legacy_export(i64) in "legacy_events");
// Round 1 is open, and rows 1 to 6 of 10 are done.
job!(legacy_accrue(i64) in "legacy_orders", every = "24h");

/// Includes the leases and claims of the two killed nodes.
pub async fn load_fixture(db: &Db) {
    let dumps = [
        include_str!("../../../fixtures/format-1/postgres.sql"),
        include_str!("../../../fixtures/format-1/mysql.sql"),
        include_str!("../../../fixtures/format-1/sqlite.sql"),
    ];
    db.exec(choose_for_dialect(db, dumps)).await;
    if db.get_dialect() == Dialect::Sqlite {
        let dump = include_str!("../../../fixtures/format-1/sqlite-leases.sql");
        connect_to_table(db, "nodes").await.exec(dump).await;
    }
}

/// As after a graceful stop, so that the upgrade waits for no lease.
pub async fn load_fixture_without_nodes(db: &Db) {
    load_fixture(db).await;
    let mut connection = connect_to_table(db, "nodes").await;
    connection.exec("DELETE FROM nacos_partition_nodes").await;
    db.exec("DELETE FROM nacos_partition_claims").await;
}

/// Everything that format 1 stores about jobs and rows.
pub async fn select_history(db: &Db) -> Vec<String> {
    let mut history = Vec::new();
    for (columns, source) in [
        (
            "id, definition, token, hashed, paused, triggered, phase, rounds, mark",
            "jobs",
        ),
        ("job, round_no, n", "ledger WHERE job <> 0"),
        (
            "job, n, attempts, pauses, next_at, skipped, error, failed_at",
            "failures",
        ),
    ] {
        let query =
            format!("SELECT CONCAT_WS(' ', {columns}) FROM nacos_partition_{source} ORDER BY 1");
        history.extend(db.query_strings(&query).await);
    }
    assert_eq!(history.len(), 5 + 46 + 3);
    history
}

/// Runs every job of the fixture, and checks that no row is repeated or lost.
pub async fn assert_jobs_continue(db: &Db) {
    db.insert_series("legacy_orders", 11..=12, &[("id", "n")])
        .await;
    db.insert_series("legacy_events", 61..=62, &[("id", "n")])
        .await;

    let backfill = Job::new(db, "legacy_backfill");
    backfill.drain().await;
    assert_eq!(backfill.get_handled_ids(), [11, 12]);

    let export = Job::new(db, "legacy_export");
    let node = export.start().await;
    node.finish().await;
    assert!(node.slots("legacy_export").unwrap().is_hashed());
    assert_eq!(export.get_handled_ids(), [61, 62]);

    db.exec("UPDATE nacos_partition_failures SET next_at = 0 WHERE next_at IS NOT NULL")
        .await;
    let settle = Job::new(db, "legacy_settle");
    assert_eq!(settle.drain_and_count_parked().await, 1);
    assert_eq!(settle.get_handled_ids(), [4, 11, 12]);
    assert_eq!(settle.get_attempts(4), [2]);
    let parked = run_command(db, &["parked", "legacy_settle"]).await;
    assert_contains_all(&parked, &["order 3 is invalid"]);
    let skipped = run_command(db, &["parked", "legacy_settle", "--skipped"]).await;
    assert_contains_all(&skipped, &["order 5 is invalid"]);

    let notify = Job::new(db, "legacy_notify");
    let error = notify.start().await.run_until_done().await.unwrap_err();
    assert_contains_all(&error.to_string(), &["mail server maintenance"]);
    assert_eq!(notify.get_calls().len(), 0);
    run_command(db, &["resume", "legacy_notify"]).await;
    notify.drain().await;
    assert_eq!(notify.get_handled_ids(), [11, 12]);

    // Round 2 may start too, since its scheduled time is stored in the fixture.
    let accrue = Job::new(db, "legacy_accrue");
    accrue.drain().await;
    let mut calls = accrue.get_calls();
    calls.retain(|call| call.context.round().unwrap().number == 1);
    let mut ids: Vec<i64> = calls.iter().map(Call::get_id).collect();
    ids.sort_unstable();
    assert_eq!(ids, [7, 8, 9, 10]);
}
