//! Products, versions and modes that speak MySQL's protocol: each works, or is refused by name.

use nacos_partition::Control;
use nacos_partition_tests::{Server, ServerKind};

use super::assert_standard_results;
use crate::support::*;

job!(
    concatenating(i64),
    filter = "status || '!' = 'new!'",
    set = "status = 'do' || 'ne'"
);
job!(by_label(i64) in "labels", delete, filter = "id > 0", ordered_by = "label");

/// Asserts that start-up, `migrate` and `doctor` each give an error with `words`, and create no table.
async fn assert_refused(db: &Db, words: &[&str]) {
    let job = Job::new(db, "archive");
    assert_contains_all(&job.get_startup_error().await, words);
    let config = job.build_toml().parse().unwrap();
    let error = Control::migrate_database(&config, None).await.unwrap_err();
    assert_contains_all(&error.to_string(), words);
    let report = Control::run_checks(&config).await.unwrap();
    let check = report.checks.iter().find(|it| it.subject == "database");
    assert_contains_all(&check.unwrap().message, words);
    assert_eq!(db.query_strings("SHOW TABLES").await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MariaDB: run tests/run"]
async fn server_that_reports_another_product_is_refused() {
    let server = Server::start_with(ServerKind::MariaDb, &["--version=8.0.11-TiDB-v7.5.1"]).await;
    let db = Db::create_on_server(server.get_url()).await;
    assert_refused(&db, &["the server is TiDB"]).await;

    // Such a product may already reject a statement at login.
    let url = format!("{}?sessionVariables=no_such_variable=1", db.get_url());
    let toml = Job::new(&db, "archive").build_toml();
    let config = toml.replace(db.get_url(), &url).parse().unwrap();
    let error = Control::migrate_database(&config, None).await.unwrap_err();
    assert_contains_all(&error.to_string(), &["the server is TiDB"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MariaDB and Galera: run tests/run"]
async fn galera_node_is_refused() {
    let server = Server::start(ServerKind::Galera).await;
    let db = Db::create_on_server(server.get_url()).await;
    assert_refused(&db, &["Galera", "`wsrep_on`"]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MySQL: run tests/run"]
async fn mysql_statement_binlog_is_refused_and_mixed_binlog_works() {
    let arguments = [
        "--log-bin=binlog",
        "--server-id=1",
        "--binlog-format=STATEMENT",
    ];
    let server = Server::start_with(ServerKind::MySql, &arguments).await;
    let db = Db::create_on_server(server.get_url()).await;
    assert_refused(&db, &["`binlog_format` is STATEMENT"]).await;

    db.exec("SET GLOBAL binlog_format = MIXED, GLOBAL sql_safe_updates = ON")
        .await;
    assert_standard_results(&db).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MariaDB: run tests/run"]
async fn oracle_mode_works_and_applies_to_user_sql() {
    let arguments = ["--sql-mode=ORACLE,EMPTY_STRING_IS_NULL"];
    let server = Server::start_with(ServerKind::MariaDb, &arguments).await;
    let db = Db::create_on_server(server.get_url()).await;
    assert_standard_results(&db).await;

    db.exec("DELETE FROM orders; DELETE FROM effects").await;
    insert_orders(&db, 301..=305).await;
    Job::new(&db, "concatenating").drain().await;
    assert_eq!(
        select_order_ids(&db, "status = 'done'").await,
        collect_ids(301..=305)
    );

    insert_orders(&db, 306..=306).await;
    let insert = || vec![Sql("INSERT INTO effects VALUES (4 || 2)".into())];
    let job = crate::transactions::build_set_job(&db).with_first_call(306, insert);
    job.drain().await;
    assert_eq!(select_effects(&db).await, [42, 306]);

    // These labels are equal under the collation, and `RTRIM` makes each of them NULL.
    db.exec(
        "CREATE TABLE labels (id BIGINT PRIMARY KEY, label VARCHAR(9) COLLATE utf8mb4_general_ci)",
    )
    .await;
    db.insert_series(
        "labels",
        1..=12,
        &[("id", "n"), ("label", "SPACE(MOD(n, 3))")],
    )
    .await;
    let job = Job::new(&db, "by_label").with_script(|_| vec![Sleep(5)]);
    job.drain().await;
    let calls = job.get_calls();
    assert_eq!(
        Vec::from_iter(calls.iter().map(Call::get_id)),
        collect_ids(1..=12)
    );
    assert!(calls.windows(2).all(|pair| pair[0].ended_before(&pair[1])));
}
