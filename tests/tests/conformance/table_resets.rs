//! A once-job pauses when its table is truncated and refilled, and not after ordinary maintenance.

use std::ops::RangeInclusive;

use crate::support::*;

job!(notify_user(Key) in "users");
job!(export_order(Order));

on_every_database!(
    refill_with_fewer_rows_pauses_job_for_every_key_type,
    table_emptied_under_running_job_drops_history_for_every_key_type,
    table_emptied_before_ledger_sweep_drops_checkpoint,
    ledger_entries_that_an_interrupted_reset_left_are_deleted,
    consecutive_edits_without_inserts_do_not_pause_job,
    inserts_alone_do_not_rewrite_recent_checkpoint,
    schema_changes_and_rebuilds_do_not_pause_job,
    checkpoint_with_whole_row_digests_is_replaced_without_pause,
);
on_servers!(
    refill_with_same_keys_pauses_job_for_every_key_type,
    job_with_empty_ledger_starts_on_key_type_that_rejects_the_old_keys,
);

const LEDGER_ENTRIES: &str = "nacos_partition_ledger WHERE job <> 0";

/// A column type, and an expression that derives an ascending key from `n`.
type KeyType = (&'static str, &'static str);

const INTEGER_KEY: KeyType = ("BIGINT", "n");

fn get_key_types(db: &Db) -> Vec<KeyType> {
    let postgres = vec![
        INTEGER_KEY,
        ("TEXT", "'k' || (100 + n)"),
        ("BYTEA", "int8send(n)"),
        ("UUID", "lpad(n::text, 32, '0')::uuid"),
    ];
    let mysql = vec![
        INTEGER_KEY,
        ("VARCHAR(20)", "CONCAT('k', 100 + n)"),
        ("BINARY(16)", "UNHEX(LPAD(n, 32, '0'))"),
    ];
    let sqlite = vec![
        INTEGER_KEY,
        ("TEXT", "'k' || (100 + n)"),
        ("BLOB", "CAST(100 + n AS BLOB)"),
    ];
    choose_for_dialect(db, [postgres, mysql, sqlite])
}

/// Creates `users` with 50 rows, and runs the job on them.
async fn create_handled_users(db: &Db, key_type: KeyType) -> Job {
    db.exec(&format!(
        "DROP TABLE IF EXISTS users; CREATE TABLE users (id {} PRIMARY KEY, phone BIGINT, \
         plan VARCHAR(20) DEFAULT 'free', credit BIGINT DEFAULT 10)",
        key_type.0
    ))
    .await;
    insert_users(db, key_type, 1..=50, "1000 + n").await;
    let job = Job::new(db, "notify_user");
    job.drain().await;
    assert_eq!(job.get_calls().len(), 50, "{key_type:?}");
    job
}

async fn job_with_empty_ledger_starts_on_key_type_that_rejects_the_old_keys(db: Db) {
    create_handled_users(&db, ("VARCHAR(20)", "CONCAT('k', 100 + n)")).await;
    db.exec(&format!("DELETE FROM {LEDGER_ENTRIES}")).await;
    let enum_type = choose_for_dialect(&db, ["level", "ENUM('low', 'high')", ""]);
    if db.get_dialect() == Dialect::Postgres {
        db.exec("CREATE TYPE level AS ENUM ('low', 'high')").await;
    }
    db.exec(&format!(
        "DROP TABLE users; CREATE TABLE users (id {enum_type} PRIMARY KEY); \
         INSERT INTO users VALUES ('low'), ('high')"
    ))
    .await;
    let job = Job::new(&db, "notify_user");
    job.drain().await;
    assert_eq!(job.get_calls().len(), 2);
}

async fn delete_history(db: &Db) {
    db.exec(&format!(
        "DELETE FROM {LEDGER_ENTRIES}; UPDATE nacos_partition_jobs SET paused = NULL, mark = NULL"
    ))
    .await;
}

async fn insert_users(db: &Db, key_type: KeyType, numbers: RangeInclusive<i64>, phone: &str) {
    db.insert_series("users", numbers, &[("id", key_type.1), ("phone", phone)])
        .await;
}

async fn truncate_table(db: &Db, table: &str) {
    let command = choose_for_dialect(db, ["TRUNCATE", "TRUNCATE", "DELETE FROM"]);
    db.exec(&format!("{command} {table}")).await;
}

fn build_rebuild_statement(db: &Db, table: &str) -> String {
    let statements = ["VACUUM FULL {}", "OPTIMIZE TABLE {}", "VACUUM"];
    choose_for_dialect(db, statements).replace("{}", table)
}

async fn assert_refill_pauses_job(db: &Db, row_count: i64) {
    for key_type in get_key_types(db) {
        let job = create_handled_users(db, key_type).await;
        truncate_table(db, "users").await;
        insert_users(db, key_type, 1..=row_count, "2000 + n").await;

        let node = job.start().await;
        let result = run_with_timeout("the run ends", node.run_until_done()).await;
        assert_contains_all(
            &format!("{key_type:?}: {result:?}"),
            &["truncated", "resume notify_user", "forget notify_user"],
        );
        assert_eq!(job.get_calls().len(), 50, "{key_type:?}");
        delete_history(db).await;
    }
}

async fn refill_with_fewer_rows_pauses_job_for_every_key_type(db: Db) {
    assert_refill_pauses_job(&db, 20).await;
}

/// SQLite has no storage id, so there this is the same as an update of every row.
async fn refill_with_same_keys_pauses_job_for_every_key_type(db: Db) {
    assert_refill_pauses_job(&db, 50).await;
}

async fn table_emptied_under_running_job_drops_history_for_every_key_type(db: Db) {
    for key_type in get_key_types(&db) {
        let job = create_handled_users(&db, key_type).await;
        let node = job.start().await;
        truncate_table(&db, "users").await;
        wait_for_row_count(&db, LEDGER_ENTRIES, 0).await;
        insert_users(&db, key_type, 1..=3, "2000 + n").await;
        node.finish().await;
        job.drain().await;
        assert_eq!(job.get_calls().len(), 53, "{key_type:?}");
        delete_history(&db).await;
    }
}

async fn table_emptied_before_ledger_sweep_drops_checkpoint(db: Db) {
    let job = create_handled_users(&db, INTEGER_KEY).await;
    let node = job.start().await;
    // Resuming reschedules the reset check, so that a sweep precedes the next one.
    for paused in ["'test'", "NULL"] {
        db.exec(&format!(
            "UPDATE nacos_partition_jobs SET paused = {paused}"
        ))
        .await;
        sleep_millis(600).await;
    }
    truncate_table(&db, "users").await;
    wait_for_row_count(&db, LEDGER_ENTRIES, 0).await;
    insert_users(&db, INTEGER_KEY, 1..=3, "2000 + n").await;
    sleep_millis(2500).await;
    node.finish().await;
    assert_eq!(job.get_calls().len(), 53);
}

/// All orders have equal values, so only an up-to-date checkpoint separates the edits. An insert
/// between them would update it and hide a stale one.
async fn ledger_entries_that_an_interrupted_reset_left_are_deleted(db: Db) {
    let job = create_handled_users(&db, INTEGER_KEY).await;
    let next_round = r#"{"number":1,"stage":"closed","scheduled_at":0,"done":0,"parked":0}"#;
    db.exec(&format!(
        "UPDATE nacos_partition_jobs SET rounds = '{next_round}', phase = phase + 1"
    ))
    .await;
    let node = job.start().await;
    job.wait_for_call_count(100).await;
    wait_for_row_count(&db, &format!("{LEDGER_ENTRIES} AND round_no = 0"), 0).await;
    node.stop().await;
}

async fn consecutive_edits_without_inserts_do_not_pause_job(db: Db) {
    create_orders(&db, 1..=50).await;
    let job = Job::new(&db, "export_order");
    job.drain().await;
    for edit in [
        &build_rebuild_statement(&db, "orders"),
        "UPDATE orders SET amount = 77",
        "DELETE FROM orders WHERE id > 45",
        "UPDATE orders SET amount = 78",
        "DELETE FROM orders WHERE id < 20",
    ] {
        db.exec(edit).await;
        job.drain().await;
    }
    insert_orders(&db, 51..=51).await;
    job.drain().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=51));
}

async fn inserts_alone_do_not_rewrite_recent_checkpoint(db: Db) {
    let job = create_handled_users(&db, INTEGER_KEY).await;
    let samples_key = async |key: i64| {
        let sql =
            format!(r#"SELECT COUNT(*) FROM nacos_partition_jobs WHERE mark LIKE '%"{key}"%'"#);
        db.query_int(&sql).await == 1
    };
    insert_users(&db, INTEGER_KEY, 51..=51, "1000 + n").await;
    let _node = job.start().await;
    assert!(samples_key(51).await, "the first check must write");

    insert_users(&db, INTEGER_KEY, 52..=52, "1000 + n").await;
    // Longer than the interval of the checks.
    sleep_millis(3000).await;
    assert!(!samples_key(52).await);

    db.exec("UPDATE users SET credit = 0 WHERE id = 1").await;
    wait_until("an update causes a write", async || samples_key(52).await).await;
}

async fn schema_changes_and_rebuilds_do_not_pause_job(db: Db) {
    let job = create_handled_users(&db, INTEGER_KEY).await;
    let rebuild = &build_rebuild_statement(&db, "users");
    let add_volatile_column = choose_for_dialect(
        &db,
        [
            "ALTER TABLE users ADD COLUMN token uuid DEFAULT gen_random_uuid()",
            "ALTER TABLE users ADD COLUMN token CHAR(36), FORCE; UPDATE users SET token = UUID()",
            "ALTER TABLE users ADD COLUMN token BLOB; UPDATE users SET token = randomblob(16)",
        ],
    );
    // As gh-ost does. The copy also reorders, retypes, adds and drops a column.
    let swap_tables = "CREATE TABLE users_new (note TEXT, credit DECIMAL(12, 2), phone BIGINT, \
           plan VARCHAR(20), id BIGINT PRIMARY KEY);
         INSERT INTO users_new SELECT 'copied', credit, phone, plan, id FROM users;
         ALTER TABLE users RENAME TO users_old; ALTER TABLE users_new RENAME TO users";
    let dump_and_restore = "CREATE TABLE dump AS SELECT * FROM users; DROP TABLE users;
         CREATE TABLE users (note TEXT, credit DECIMAL(12, 2), phone BIGINT, plan VARCHAR(20), \
           id BIGINT PRIMARY KEY);
         INSERT INTO users SELECT * FROM dump";
    let migrations: [&[&str]; 6] = [
        &[add_volatile_column],
        &[swap_tables],
        &["DELETE FROM users WHERE id > 40", rebuild],
        &[dump_and_restore],
        &["ALTER TABLE users DROP COLUMN plan", rebuild],
        &[
            "UPDATE users SET credit = id, note = 'x'; DELETE FROM users WHERE id > 38",
            rebuild,
        ],
    ];
    for statements in migrations {
        for statement in statements {
            db.exec(statement).await;
        }
        let node = job.start().await;
        let result = run_with_timeout("the run ends", node.run_until_done()).await;
        assert!(result.is_ok(), "{statements:?}: {result:?}");
    }
    insert_users(&db, INTEGER_KEY, 51..=51, "1000 + n").await;
    job.drain().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=51));
}

async fn checkpoint_with_whole_row_digests_is_replaced_without_pause(db: Db) {
    let job = create_handled_users(&db, INTEGER_KEY).await;
    let json = r#"{"storage":1,"witnesses":[[1,18446744073709551615],[60,7]]}"#;
    db.exec(&format!("UPDATE nacos_partition_jobs SET mark = '{json}'"))
        .await;
    job.drain().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=50));
    let checkpoints = db
        .query_strings("SELECT mark FROM nacos_partition_jobs")
        .await;
    assert_contains_all(&checkpoints[0], &["row_digests", "phone"]);
}
