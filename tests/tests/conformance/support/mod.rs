//! A job under test: a table, a scripted handler that records its calls, and nodes to run it.

#[macro_use]
mod macros;
mod job;
mod log;
mod mock_handler;
mod tx;

use std::ops::RangeInclusive;
use std::time::Duration;

pub use job::{Job, JobsByDialect, RunningNode};
pub use log::Logs;
pub use mock_handler::{Call, Input, MockHandler, Order, Step, Step::*};
pub use nacos_partition::{Error, JobContext, Key, Outcome, State, partitioned_job};
pub use nacos_partition_tests::{
    Db, Dialect, on_databases, on_every_database, run_with_timeout, wait_until,
};
pub use tracing::Level;
pub use tx::Tx;

/// Creates `orders` with `ids`, and `effects`, which has no key so that a repeated effect is
/// visible.
pub async fn create_orders(db: &Db, ids: RangeInclusive<i64>) {
    create_empty_orders(db).await;
    insert_orders(db, ids).await;
}

/// Like [`create_orders`], for a test that adds rows once its nodes have divided the table.
pub async fn create_empty_orders(db: &Db) {
    db.exec(
        "CREATE TABLE orders (
           id BIGINT PRIMARY KEY,
           status VARCHAR(20) NOT NULL DEFAULT 'new',
           amount BIGINT NOT NULL DEFAULT 10,
           account BIGINT
         );
         CREATE TABLE effects (id BIGINT NOT NULL)",
    )
    .await;
}

pub async fn insert_orders(db: &Db, ids: RangeInclusive<i64>) {
    db.insert_series("orders", ids, &[("id", "n")]).await;
}

/// The ids of the orders that meet `condition`, in order.
pub async fn select_order_ids(db: &Db, condition: &str) -> Vec<i64> {
    db.query_ints(&format!(
        "SELECT id FROM orders WHERE {condition} ORDER BY id"
    ))
    .await
}

/// Waits until the orders with the status `new` are exactly `expected`.
pub async fn wait_for_pending_ids(db: &Db, expected: &[i64]) {
    let description = format!("only the orders {expected:?} are new");
    wait_until(&description, async || {
        select_order_ids(db, "status = 'new'").await == expected
    })
    .await;
}

/// The ids that transactional handlers have committed to `effects`, sorted.
pub async fn select_effects(db: &Db) -> Vec<i64> {
    db.query_ints("SELECT id FROM effects ORDER BY id").await
}

/// The stored errors of the parked rows, in key order.
pub async fn select_parked_errors(db: &Db) -> Vec<String> {
    db.query_strings(
        "SELECT error FROM nacos_partition_failures WHERE next_at IS NULL ORDER BY n, b",
    )
    .await
}

pub async fn wait_for_row_count(db: &Db, source: &str, count: i64) {
    let sql = format!("SELECT COUNT(*) FROM {source}");
    wait_until(&format!("`{sql}` returns {count}"), async || {
        db.query_int(&sql).await == count
    })
    .await;
}

pub fn collect_ids(ids: RangeInclusive<i64>) -> Vec<i64> {
    ids.collect()
}

pub fn collect_ids_except(ids: RangeInclusive<i64>, excluded: &[i64]) -> Vec<i64> {
    ids.filter(|id| !excluded.contains(id)).collect()
}

pub async fn is_mysql_5_7(db: &Db) -> bool {
    db.get_dialect() == Dialect::MySql
        && db.query_strings("SELECT VERSION()").await[0].starts_with("5.7.")
}

/// MySQL 5.7 ignores `CHECK (condition)`, so there a trigger enforces it for updates, with `name` as
/// its error.
pub async fn enforce_check_on_mysql_5_7(db: &Db, table: &str, name: &str, condition: &str) {
    if is_mysql_5_7(db).await {
        let declarations = format!(
            "SELECT CONCAT('DECLARE ', column_name, ' ', column_type, ' DEFAULT NEW.', column_name, ';') \
             FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = '{table}'"
        );
        let declarations = db.query_strings(&declarations).await.concat();
        db.exec(&format!(
            "CREATE TRIGGER {name} BEFORE UPDATE ON {table} FOR EACH ROW BEGIN {declarations} \
             IF NOT ({condition}) THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = '{name}'; END IF; END"
        ))
        .await;
    }
}

/// Returns the value for the dialect of `db`.
pub fn choose_for_dialect<T>(db: &Db, [postgres, mysql, sqlite]: [T; 3]) -> T {
    match db.get_dialect() {
        Dialect::Postgres => postgres,
        Dialect::MySql => mysql,
        Dialect::Sqlite => sqlite,
    }
}

/// Sleeps before asserting that an event did not occur. A slow machine cannot make such a test
/// fail.
pub async fn sleep_millis(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

#[track_caller]
pub fn assert_contains_all(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is missing from: {text}");
    }
}
