//! Server configurations: TLS, replicas, time zones, unusual defaults and poolers.

mod flavors;
mod restarts;

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use nacos_partition_tests::{Connection, Server, ServerKind, get_service_address};

use crate::support::*;
use crate::transactions;

job!(overdue(i64) in "reminders", filter = "due < NOW()", delete);
transactional!(
    TIMESTAMPING = [
        timestamping_postgres,
        timestamping_mysql,
        timestamping_sqlite
    ](i64)
);

#[partitioned_job(table = "orders", key = "id", max_attempts = 1)]
async fn binding(id: i64, tx: &mut sqlx::PgConnection) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO effects VALUES ($1)").bind(id);
    insert.execute(tx).await.map(drop)
}

on_servers!(timezone_notations_select_the_same_rows_on_both_servers);
on_databases!([postgres, pgbouncer]: database_level_defaults_do_not_change_results);
on_databases!([pgbouncer]:
    polling_behind_a_pooler_finds_rows_despite_lost_notifications,
    handlers_behind_a_pooler_bind_values_without_the_statement_cache,
);

/// A certificate for 127.0.0.1, its key and its CA.
const TLS_DIRECTORY: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../nacos-partition/src/nacos/tests/tls"
);

async fn get_data_directory(db: &Db) -> PathBuf {
    db.query_strings("SHOW data_directory")
        .await
        .remove(0)
        .into()
}

/// Writes a file that only the owner of its directory can read, as PostgreSQL requires for a key.
fn write_private_file(file: &Path, contents: &[u8]) {
    let directory = fs::metadata(file.parent().unwrap()).unwrap();
    fs::write(file, contents).unwrap();
    fs::set_permissions(file, fs::Permissions::from_mode(0o600)).unwrap();
    chown(file, Some(directory.uid()), Some(directory.gid())).unwrap();
}

/// For a server that refuses connections without TLS.
async fn assert_requires_tls(db: &Db) {
    create_orders(db, 1..=20).await;
    let job = |parameters: &str| {
        transactions::build_set_job(db).with_url(&format!("{}?{parameters}", db.get_url()))
    };
    assert_contains_all(
        &job("sslmode=disable").get_startup_error().await,
        &["`database.url`"],
    );
    assert_contains_all(
        &job("sslmode=verify-full").get_startup_error().await,
        &["certificate"],
    );
    job(&format!(
        "sslmode=verify-full&sslrootcert={TLS_DIRECTORY}/ca.pem"
    ))
    .drain()
    .await;
    assert_eq!(select_effects(db).await, collect_ids(1..=20));
}

async fn assert_refused_as_read_only(db: &Db) {
    assert_contains_all(
        &Job::new(db, "archive").get_startup_error().await,
        &["read-only", "primary"],
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn postgres_works_over_tls_and_is_refused_as_a_standby() {
    let mut server = Server::start(ServerKind::Postgres).await;
    let db = Db::create_on_server(server.get_url()).await;
    let data_directory = get_data_directory(&db).await;
    for (from, to) in [("server.pem", "server.crt"), ("server.key", "server.key")] {
        write_private_file(
            &data_directory.join(to),
            &fs::read(Path::new(TLS_DIRECTORY).join(from)).unwrap(),
        );
    }
    write_private_file(
        &data_directory.join("pg_hba.conf"),
        b"local all all password\nhostssl all all 127.0.0.1/32 password\n",
    );
    db.exec("ALTER SYSTEM SET ssl = on").await;
    server.restart().await;
    assert_requires_tls(&db).await;

    write_private_file(&data_directory.join("standby.signal"), b"");
    server.restart().await;
    assert_refused_as_read_only(&db).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MySQL: run tests/run"]
async fn mysql_works_over_tls_and_is_refused_when_read_only() {
    let files = [
        format!("--ssl-cert={TLS_DIRECTORY}/server.pem"),
        format!("--ssl-key={TLS_DIRECTORY}/server.key"),
    ];
    let server = Server::start_with(
        ServerKind::MySql,
        &[&files[0], &files[1], "--require-secure-transport=ON"],
    )
    .await;
    let db = Db::create_on_server(server.get_url()).await;
    assert_requires_tls(&db).await;

    db.exec("SET GLOBAL read_only = ON").await;
    assert_refused_as_read_only(&db).await;
}

/// The type of a time without a zone, and the current time as that type, in UTC.
fn get_local_time_sql(db: &Db) -> (&'static str, &'static str) {
    match db.get_dialect() {
        Dialect::Postgres => ("TIMESTAMP", "(NOW() AT TIME ZONE 'UTC')"),
        _ => ("DATETIME", "UTC_TIMESTAMP()"),
    }
}

/// Inserts rows that hold a time without a zone, each `hours` ahead of the current UTC time.
async fn create_reminders(db: &Db, hours: &[i64]) {
    let (column, utc) = get_local_time_sql(db);
    let rows: Vec<String> = hours
        .iter()
        .map(|n| format!("({n}, {utc} + INTERVAL '{n}' HOUR)"))
        .collect();
    let rows = rows.join(", ");
    db.exec(&format!(
        "CREATE TABLE reminders (id BIGINT PRIMARY KEY, due {column})"
    ))
    .await;
    db.exec(&format!("INSERT INTO reminders VALUES {rows}"))
        .await;
}

/// Returns the reminders that are due with `database.timezone` set to `zone`.
async fn handle_due_reminders(db: &Db, zone: &str) -> Vec<i64> {
    let job = Job::new(db, "overdue").with_setting(&format!("database.timezone = '{zone}'"));
    job.drain().await;
    job.get_handled_ids()
}

async fn timezone_notations_select_the_same_rows_on_both_servers(db: Db) {
    create_reminders(&db, &[-6, -4, -1, 1, 7, 9, 11]).await;
    assert_eq!(handle_due_reminders(&db, "-05:00").await, [-6]);
    assert_eq!(handle_due_reminders(&db, "UTC").await, [-4, -1]);
    assert_eq!(handle_due_reminders(&db, "+08:00").await, [1, 7]);
    assert_eq!(handle_due_reminders(&db, "GMT+10").await, [9]);
    let job = Job::new(&db, "overdue").with_setting("database.timezone = 'Mars/Olympus'");
    let error = job.get_startup_error().await;
    assert_contains_all(&error, &["Mars/Olympus"]);
    assert_eq!(
        error.contains("zone tables"),
        db.get_dialect() == Dialect::MySql
    );
}

/// For a server eight hours ahead of UTC, whose rows hold its local time.
async fn assert_uses_server_timezone(db: &Db, zone: &str) {
    create_reminders(db, &[7, 9]).await;
    assert_contains_all(
        &Job::new(db, "overdue").get_startup_error().await,
        &["`database.timezone`"],
    );
    assert_eq!(handle_due_reminders(db, zone).await, [7]);

    let (column, utc) = get_local_time_sql(db);
    create_orders(db, 1..=1).await;
    db.exec(&format!(
        "ALTER TABLE orders ADD changed {column} DEFAULT CURRENT_TIMESTAMP"
    ))
    .await;
    db.exec("UPDATE orders SET changed = NULL").await;
    let job = TIMESTAMPING
        .for_database(db)
        .with_script(|_| vec![Sql("UPDATE orders SET changed = DEFAULT".into())]);
    assert_contains_all(
        &job.get_startup_error().await,
        &["its writes", "`database.timezone`"],
    );
    if db.get_dialect() == Dialect::Postgres {
        db.exec(
            "CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql
               AS 'BEGIN NEW.changed = now(); RETURN NEW; END';
             CREATE TRIGGER touch BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION touch()",
        )
        .await;
    }
    assert_contains_all(
        &Job::new(db, "settle").get_startup_error().await,
        &["its writes"],
    );
    job.with_setting(&format!("database.timezone = '{zone}'"))
        .drain()
        .await;
    let local = format!("SELECT id FROM orders WHERE changed > {utc} + INTERVAL '7' HOUR");
    assert_eq!(db.query_ints(&local).await, [1]);
    db.exec("DROP TABLE reminders, effects, orders").await;
}

/// Runs each kind of completion on three nodes, with retries, beside the application's updates.
async fn assert_standard_results(db: &Db) {
    const REASON: &str = "it's \\ 错 🦀";
    create_orders(db, 1..=150).await;
    let names = [
        transactions::build_set_job(db).get_name(),
        "archive",
        "hourly",
    ];
    let jobs = Job::from_names(db, &names)
        .with_short_backoff()
        .with_script(
            |call| match (call.get_id() % 10, call.previous_call_count) {
                (0, 0) => vec![Fail(REASON.into())],
                _ => vec![],
            },
        );
    jobs.start_cluster(3).await[0].finish().await;
    assert_eq!(select_effects(db).await, collect_ids(1..=150));
    assert_eq!(jobs.get_calls().len(), 3 * 165);

    insert_orders(db, 151..=200).await;
    let mut application = db.open_connection().await;
    application
        .exec("START TRANSACTION; UPDATE orders SET account = 99 WHERE id = 170")
        .await;
    let job = Job::new(db, "settle").with_first_call(160, || vec![Return(Outcome::park(REASON))]);
    let _node = job.start().await;
    wait_for_pending_ids(db, &[160, 170]).await;
    application.exec("COMMIT").await;
    wait_for_pending_ids(db, &[160]).await;
    assert_eq!(job.get_handled_ids(), collect_ids(151..=200));
    wait_until("the error is stored", async || {
        select_parked_errors(db).await == [REASON]
    })
    .await;
}

async fn database_level_defaults_do_not_change_results(db: Db) {
    // On a direct connection, because a pooler would keep a session that began before the change.
    let mut server = Connection::open(&get_service_address("TEST_POSTGRES_URL")).await;
    let (_, name) = db.get_url().rsplit_once('/').unwrap();
    for setting in [
        "timezone = 'Asia/Shanghai'",
        "default_transaction_isolation = 'serializable'",
        "bytea_output = 'escape'",
    ] {
        server
            .exec(&format!("ALTER DATABASE {name} SET {setting}"))
            .await;
    }
    assert_uses_server_timezone(&db, "Asia/Shanghai").await;
    assert_standard_results(&db).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn postgres_server_timezone_is_not_silently_replaced() {
    let server = Server::start_with(ServerKind::Postgres, &["-c", "timezone=Asia/Shanghai"]).await;
    assert_uses_server_timezone(
        &Db::create_on_server(server.get_url()).await,
        "Asia/Shanghai",
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MySQL: run tests/run"]
async fn mysql_server_defaults_do_not_change_results() {
    let defaults = [
        "--default-time-zone=+08:00",
        "--transaction-isolation=SERIALIZABLE",
        "--character-set-server=latin1",
        "--collation-server=latin1_swedish_ci",
        "--sql-mode=ANSI_QUOTES,NO_BACKSLASH_ESCAPES,ONLY_FULL_GROUP_BY,STRICT_ALL_TABLES",
    ];
    let server = Server::start_with(ServerKind::MySql, &defaults).await;
    let db = Db::create_on_server(server.get_url()).await;
    assert_uses_server_timezone(&db, "+08:00").await;
    assert_standard_results(&db).await;
}

/// `LISTEN` stays with whichever server connection ran it, so the notifications reach no node, or
/// arrive in the middle of its other statements.
async fn polling_behind_a_pooler_finds_rows_despite_lost_notifications(db: Db) {
    create_empty_orders(&db).await;
    let job = transactions::build_set_job(&db);
    db.exec(&nacos_partition::trigger_sql("orders", job.get_name()))
        .await;
    let _nodes = job.start_cluster(2).await;
    for first in [1, 51, 101] {
        insert_orders(&db, first..=first + 49).await;
        wait_for_pending_ids(&db, &[]).await;
    }
    assert_eq!(select_effects(&db).await, collect_ids(1..=150));
    assert_eq!(job.get_handled_ids(), collect_ids(1..=150));
}

/// With the cache on, sqlx names its statements, and the next transaction does not find them.
async fn handlers_behind_a_pooler_bind_values_without_the_statement_cache(db: Db) {
    create_orders(&db, 1..=200).await;
    let url = format!("{}?statement-cache-capacity=0", db.get_url());
    Job::new(&db, "binding").with_url(&url).drain().await;
    assert_eq!(select_effects(&db).await, collect_ids(1..=200));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PgBouncer: run tests/run"]
async fn three_nodes_share_two_connections_through_pgbouncer() {
    let pooler = Server::start_two_connection_pooler().await;
    let db = Db::create_on_server(pooler.get_url()).await;
    create_empty_orders(&db).await;
    let jobs = Job::from_names(
        &db,
        &[transactions::build_set_job(&db).get_name(), "archive"],
    );
    let nodes = jobs.start_cluster(3).await;
    insert_orders(&db, 1..=1000).await;
    nodes[0].finish().await;
    assert_eq!(select_effects(&db).await, collect_ids(1..=1000));
    assert_eq!(
        jobs.get_handled_ids(),
        (1..=1000).flat_map(|id| [id, id]).collect::<Vec<_>>()
    );
}
