//! PostgreSQL's logical replication, with a publisher and a subscriber on one private server.

use nacos_partition_tests::{PASSWORD, Server, ServerKind};

use super::fixture::load_fixture_without_nodes;
use super::tools::*;
use crate::support::*;

async fn start_server() -> Server {
    let settings = [
        "--wal_level=logical",
        "--wal_retrieve_retry_interval=100ms",
        "--max_logical_replication_workers=6",
    ];
    Server::start_with(ServerKind::Postgres, &settings).await
}

async fn subscribe(publisher: &Db, subscriber: &Db, scope: &str) {
    publisher
        .exec(&format!("CREATE PUBLICATION warehouse FOR {scope}"))
        .await;
    // `CREATE SUBSCRIPTION` would deadlock if it created the slot on its own server.
    publisher
        .exec("SELECT pg_create_logical_replication_slot('replica', 'pgoutput')")
        .await;
    let url = publisher.get_url();
    subscriber
        .exec(&format!(
            "CREATE SUBSCRIPTION replica CONNECTION '{url}' PUBLICATION warehouse \
             WITH (create_slot = false, copy_data = false)"
        ))
        .await;
}

/// Checks the start-up error, runs the steps that it names, and checks that replication continues.
async fn run_suggested_steps(publisher: &Db, subscriber: &Db, job: &Job, table: &str) {
    let schema = select_schema(publisher).await;
    let startup_error = job.get_startup_error().await;
    assert_contains_all(
        &startup_error,
        &["publication `warehouse`", "Nothing was changed"],
    );
    let command_error = get_command_error(publisher, &["migrate"]).await;
    assert_contains_all(&command_error, &["publication `warehouse`"]);
    assert!(!command_error.contains(PASSWORD));
    assert_eq!(select_schema(publisher).await, schema);

    let quoted: Vec<&str> = startup_error.split('`').skip(1).step_by(2).collect();
    let [.., subscriber_command, publisher_command, refresh] = quoted[..] else {
        panic!("{startup_error}");
    };
    for (db, command) in [
        (subscriber, subscriber_command),
        (publisher, publisher_command),
    ] {
        let arguments: Vec<&str> = command.split(' ').skip(1).collect();
        db.exec(&run_command(db, &arguments).await).await;
    }
    subscriber.exec(&refresh.replace("name", "replica")).await;

    publisher
        .insert_series(table, 11..=15, &[("id", "n")])
        .await;
    job.drain().await;
    assert_eq!(job.get_handled_ids(), collect_ids(11..=15));
    publisher
        .insert_series(table, 99..=99, &[("id", "n")])
        .await;
    wait_for_row_count(subscriber, &format!("{table} WHERE id = 99"), 1).await;
    wait_for_row_count(subscriber, "pg_subscription_rel WHERE srsubstate <> 'r'", 0).await;
    wait_for_row_count(subscriber, "nacos_partition_version WHERE version = 2", 1).await;
    let ledger_query = "SELECT COUNT(*) FROM nacos_partition_ledger";
    let row_count = publisher.query_int(ledger_query).await;
    wait_for_row_count(subscriber, "nacos_partition_ledger", row_count).await;
}

job!(published_backfill(i64));

async fn check_first_start(scope: &str) {
    let server = start_server().await;
    let (publisher, subscriber) = (
        Db::create_on_server(server.get_url()).await,
        Db::create_on_server(server.get_url()).await,
    );
    create_empty_orders(&publisher).await;
    create_empty_orders(&subscriber).await;
    subscribe(&publisher, &subscriber, scope).await;
    let job = Job::new(&publisher, "published_backfill");
    run_suggested_steps(&publisher, &subscriber, &job, "orders").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn first_start_under_all_tables_publication_is_refused_with_working_steps() {
    check_first_start("ALL TABLES").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn first_start_under_schema_publication_is_refused_with_working_steps() {
    check_first_start("TABLES IN SCHEMA public").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn upgrade_of_published_tables_is_refused_with_working_steps() {
    let server = start_server().await;
    let (publisher, subscriber) = (
        Db::create_on_server(server.get_url()).await,
        Db::create_on_server(server.get_url()).await,
    );
    load_fixture_without_nodes(&publisher).await;
    load_fixture_without_nodes(&subscriber).await;
    subscribe(&publisher, &subscriber, "ALL TABLES").await;
    let job = Job::new(&publisher, "legacy_backfill");
    run_suggested_steps(&publisher, &subscriber, &job, "legacy_orders").await;
}

on_databases!([postgres]: publication_of_other_tables_does_not_prevent_creation);

async fn publication_of_other_tables_does_not_prevent_creation(db: Db) {
    create_orders(&db, 1..=3).await;
    db.exec(
        "CREATE SCHEMA sales; CREATE PUBLICATION by_schema FOR TABLES IN SCHEMA sales;
         CREATE PUBLICATION by_table FOR TABLE orders",
    )
    .await;
    let job = Job::new(&db, "published_backfill");
    job.drain().await;
    assert_eq!(job.get_handled_ids(), [1, 2, 3]);
}
