//! Runs the quickstart, as built by `src/bin/quickstart.rs`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Output, Stdio};

use sqlx::{AssertSqlSafe, PgPool, SqlitePool};

fn build_command() -> Command {
    Command::new(env!("CARGO_BIN_EXE_quickstart"))
}

fn run_quickstart(flags: &[&str]) -> Output {
    build_command().args(flags).output().unwrap()
}

fn get_service_address(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run tests/run"))
}

#[track_caller]
fn assert_exactly_once(output: Output) {
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{text}");
    for expected in [
        "node 2 (killed)",
        "of 2)",
        "node 4 (slot",
        "payouts        1500 (1 for order",
        "rows lost      0",
        "rows repeated  0",
    ] {
        assert!(
            text.contains(expected),
            "{expected:?} is missing from:\n{text}"
        );
    }
    assert!(
        !text.contains('\x1b'),
        "piped output contains escape codes:\n{text}"
    );
}

#[test]
fn each_order_is_paid_once_on_sqlite() {
    assert_exactly_once(run_quickstart(&[]));
}

#[cfg(unix)]
#[tokio::test]
async fn audit_fails_when_payouts_are_lost_or_repeated() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = build_command();
    command
        .env("TMPDIR", directory.path())
        .stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(lines.any(|line| line.contains("Killed node 2")));

    let run_directory = directory
        .path()
        .read_dir()
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    let url = format!("sqlite://{}/shop.db", run_directory.path().display());
    let pool = SqlitePool::connect(&url).await.unwrap();
    let tampering_sql =
        "INSERT INTO quickstart_payouts SELECT * FROM quickstart_payouts WHERE rowid <= 2;
                  DELETE FROM quickstart_payouts WHERE rowid = 3";
    sqlx::raw_sql(tampering_sql).execute(&pool).await.unwrap();
    pool.close().await;

    let text = lines.collect::<Vec<_>>().join("\n");
    assert!(!child.wait().unwrap().success(), "{text}");
    assert!(
        text.contains("rows lost      1\n  rows repeated  2"),
        "{text}"
    );
}

#[tokio::test]
#[ignore = "needs Nacos and PostgreSQL: run tests/run"]
async fn each_order_is_paid_once_on_postgres_without_changing_existing_tables() {
    let (nacos, url) = (
        get_service_address("TEST_NACOS_ADDR"),
        get_service_address("TEST_POSTGRES_URL"),
    );
    let pool = PgPool::connect(&url).await.unwrap();
    let user_schema = format!("test_{:016x}", fastrand::u64(..));
    let execute_sql = |sql: String| sqlx::raw_sql(AssertSqlSafe(sql)).execute(&pool);
    execute_sql(format!(
        "CREATE SCHEMA {user_schema};
         CREATE TABLE {user_schema}.quickstart_orders (id BIGINT PRIMARY KEY, amount BIGINT, status TEXT);
         INSERT INTO {user_schema}.quickstart_orders VALUES (1, 1, 'paid')"
    ))
    .await
    .unwrap();

    let mut url: url::Url = url.parse().unwrap();
    url.query_pairs_mut()
        .append_pair("currentSchema", &user_schema);
    let output = run_quickstart(&["--nacos", &nacos, "--database", url.as_str()]);

    let remaining = format!(
        "SELECT status FROM {user_schema}.quickstart_orders UNION ALL
         SELECT tablename::text FROM pg_tables WHERE schemaname = '{user_schema}' OR schemaname ~ '^quickstart_'"
    );
    let remaining = sqlx::query_scalar(AssertSqlSafe(remaining)).fetch_all(&pool);
    let remaining: Vec<String> = remaining.await.unwrap();
    execute_sql(format!("DROP SCHEMA {user_schema} CASCADE"))
        .await
        .unwrap();
    assert_exactly_once(output);
    assert_eq!(remaining, ["paid", "quickstart_orders"]);
}

#[test]
#[ignore = "needs Nacos and MySQL: run tests/run"]
fn each_order_is_paid_once_on_mysql_with_nacos_login() {
    assert_exactly_once(run_quickstart(&[
        "--nacos",
        &get_service_address("TEST_NACOS_AUTH_ADDR"),
        "--nacos-username",
        &get_service_address("TEST_NACOS_USERNAME"),
        "--nacos-password",
        &get_service_address("TEST_NACOS_PASSWORD"),
        "--database",
        &get_service_address("TEST_MYSQL_URL"),
    ]));
}

#[test]
fn sqlite_database_url_is_rejected() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("existing.db");
    let url = format!("sqlite://{}?mode=rwc", file.display());
    let output = run_quickstart(&["--database", &url]);
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("leave it out for SQLite"));
    assert!(!file.exists());
}
