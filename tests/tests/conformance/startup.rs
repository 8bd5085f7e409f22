//! Bad input stops `start()` with an error that names the cause, and leaves nothing behind.
//!
//! `RunningNode::get_startup_error` also checks each error for the password, and how `?` in `main` prints it.

use std::collections::BTreeSet;

use nacos_partition::Config;
use nacos_partition_tests::{Connection, Fault, PASSWORD, Proxy, USERNAME, get_service_address};
use url::Url;

use crate::support::*;

job!(missing_table(Order) in "ordres");
job!(on_a_view(Order) in "recent");
job!(malformed_filter(Order), filter = "staus = 'new'", once);
job!(incomplete_filter(Order), filter = "status = ", once);
job!(
    invalid_set(Order),
    filter = "status = 'new'",
    set = "staus = 'done'"
);
job!(malformed_columns(Order), columns = "id, amont");
job!(too_few_columns(Order), columns = "id, status");
job!(missing_group(Order), ordered_by = "acount");

#[partitioned_job(table = "orders", key = "order_id")]
async fn missing_key(_id: i64) {}

#[partitioned_job(table = "orders", key = "account")]
async fn non_unique_key(_id: i64) {}

#[partitioned_job(table = "orders", key = "id")]
async fn text_for_integer(_id: String) {}

#[derive(Clone)]
struct Mailer;

#[partitioned_job(table = "orders", key = "id")]
async fn missing_state(_id: i64, _mailer: State<Mailer>) {}

job!(first_duplicate(Order), name = "duplicate");
job!(second_duplicate(Order), name = "duplicate");

on_every_database!(
    job_that_mismatches_its_table_is_refused,
    key_with_only_composite_or_partial_unique_index_is_refused,
    row_type_with_mismatched_columns_is_refused,
    connection_type_of_another_dialect_is_refused,
    missing_database_is_refused,
    node_256_starts_and_node_257_is_refused,
    node_starts_with_256_expired_leases_and_evicts_them,
);
on_servers!(
    unreachable_database_is_refused,
    wrong_password_is_refused_and_redacted
);

/// Connects to the database that holds `nacos_partition_nodes`.
async fn connect_to_lease_database(db: &Db) -> Connection {
    Connection::open(choose_for_dialect(
        db,
        [
            db.get_url(),
            db.get_url(),
            &format!("{}-leases", db.get_url()),
        ],
    ))
    .await
}

/// Checks that no lease or claim is left, in a database that has the metadata tables.
async fn assert_nothing_registered(db: &Db) {
    for (mut connection, table) in [
        (connect_to_lease_database(db).await, "nodes"),
        (db.open_connection().await, "claims"),
    ] {
        let rows = connection
            .query_strings(&format!("SELECT COUNT(*) FROM nacos_partition_{table}"))
            .await;
        assert_eq!(rows, ["0"], "{table}");
    }
}

async fn job_that_mismatches_its_table_is_refused(db: Db) {
    create_empty_orders(&db).await;
    db.exec("CREATE VIEW recent AS SELECT * FROM orders").await;
    Job::new(&db, "settle").drain().await;
    insert_orders(&db, 1..=3).await;
    let cases: [(_, &[_]); 10] = [
        ("missing_table", &["`ordres`", "does not exist", "`table`"]),
        ("on_a_view", &["`recent`", "not a table"]),
        (
            "missing_key",
            &["`order_id`", "`key`", "id, status, amount, account"],
        ),
        ("missing_group", &["`acount`", "`ordered_by`"]),
        (
            "non_unique_key",
            &["`account`", "not unique", "unique index"],
        ),
        ("malformed_filter", &["`filter`", "staus"]),
        ("incomplete_filter", &["`filter`", "syntax"]),
        ("invalid_set", &["`set`", "staus"]),
        ("malformed_columns", &["`columns`", "amont"]),
        ("missing_state", &["Mailer", "state("]),
    ];
    for (name, expected_fragments) in cases {
        // The valid job on the same node must not start either.
        let jobs = Job::from_names(&db, &["settle", name]);
        let error = jobs.get_startup_error().await;
        assert_contains_all(&error, &[name]);
        assert_contains_all(&error, expected_fragments);
        assert!(jobs.get_calls().is_empty());
    }
    assert_nothing_registered(&db).await;
    assert_eq!(select_order_ids(&db, "status = 'new'").await, [1, 2, 3]);
}

async fn key_with_only_composite_or_partial_unique_index_is_refused(db: Db) {
    create_empty_orders(&db).await;
    db.exec("CREATE INDEX plain ON orders (account); CREATE UNIQUE INDEX pair ON orders (account, amount)").await;
    if db.get_dialect() != Dialect::MySql {
        db.exec("CREATE UNIQUE INDEX part ON orders (account) WHERE status = 'new'")
            .await;
    }
    assert_contains_all(
        &Job::new(&db, "non_unique_key").get_startup_error().await,
        &["not unique"],
    );
}

async fn row_type_with_mismatched_columns_is_refused(db: Db) {
    create_empty_orders(&db).await;
    assert_contains_all(
        &Job::new(&db, "text_for_integer").get_startup_error().await,
        &["text_for_integer", "String"],
    );
    // A row type is tried on the table's first row.
    insert_orders(&db, 1..=1).await;
    assert_contains_all(
        &Job::new(&db, "too_few_columns").get_startup_error().await,
        &["too_few_columns", "amount"],
    );
    // SQLite's types belong to values, so there one such row says nothing of the others.
    if db.get_dialect() == Dialect::Sqlite {
        return;
    }
    db.exec("DROP TABLE orders; CREATE TABLE orders (id BIGINT PRIMARY KEY, amount TEXT); INSERT INTO orders VALUES (1, 'ten')").await;
    assert_contains_all(
        &Job::new(&db, "archive").get_startup_error().await,
        &["archive", "amount"],
    );
}

async fn connection_type_of_another_dialect_is_refused(db: Db) {
    create_empty_orders(&db).await;
    let job = JobsByDialect(["set_mysql", "set_sqlite", "set_postgres"]).for_database(&db);
    assert_contains_all(
        &job.get_startup_error().await,
        &[job.get_name(), "connection", "`database.url`"],
    );
}

async fn missing_database_is_refused(db: Db) {
    let job = Job::new(&db, "settle").with_url(&format!("{}_missing", db.get_url()));
    assert_contains_all(
        &job.get_startup_error().await,
        &["_missing", "`database.url`"],
    );
}

const COUNT_NODES: &str = "SELECT COUNT(*) FROM nacos_partition_nodes";

/// Inserts `count` leases of nodes that run other jobs.
async fn insert_leases(db: &Db, count: i64, lease_ms: u64) {
    let profile = format!(r#"{{"lease_ms":{lease_ms},"weight":1}}"#);
    let build_insert = |table: &str, values: &str| {
        let rows = Vec::from_iter((1..=count).map(|id| format!("({id}, {values})")));
        format!(
            "INSERT INTO nacos_partition_{table} VALUES {}",
            rows.join(",")
        )
    };
    let mut connection = connect_to_lease_database(db).await;
    connection
        .exec(&build_insert("leases", "0, NULL, NULL"))
        .await;
    let node_values = format!("0, '{profile}', '{{}}'");
    connection.exec(&build_insert("nodes", &node_values)).await;
}

async fn node_256_starts_and_node_257_is_refused(db: Db) {
    create_empty_orders(&db).await;
    let job = Job::new(&db, "settle");
    job.drain().await;
    insert_leases(&db, 255, 3_600_000).await;
    let renew = async {
        let mut leases = connect_to_lease_database(&db).await;
        loop {
            leases
                .exec("UPDATE nacos_partition_leases SET counter = counter + 1 WHERE id <= 255")
                .await;
            sleep_millis(100).await;
        }
    };
    let start_two = async {
        let last_node = job.start().await;
        (last_node, job.get_startup_error().await)
    };
    let (last_node, error) = tokio::select! {
        started = start_two => started,
        never = renew => never,
    };
    assert_contains_all(&error, &["256 nodes", "limit", "`concurrency`"]);
    assert_eq!(
        connect_to_lease_database(&db)
            .await
            .query_strings(COUNT_NODES)
            .await,
        ["256"]
    );
    insert_orders(&db, 1..=10).await;
    last_node.finish().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=10));
}

async fn node_starts_with_256_expired_leases_and_evicts_them(db: Db) {
    create_empty_orders(&db).await;
    let job = Job::new(&db, "settle");
    job.drain().await;
    insert_leases(&db, 256, 200).await;
    let _node = job.start().await;
    let mut leases = connect_to_lease_database(&db).await;
    wait_until("one node is left", async || {
        leases.query_strings(COUNT_NODES).await == ["1"]
    })
    .await;
    insert_orders(&db, 1..=10).await;
    wait_for_pending_ids(&db, &[]).await;
}

async fn unreachable_database_is_refused(db: Db) {
    let proxy = Proxy::start(db.get_url()).await;
    proxy.set_fault(Fault::Reset);
    let error = Job::new(&db, "settle")
        .with_url(proxy.get_url())
        .get_startup_error()
        .await;
    assert_contains_all(
        &error,
        &[&proxy.get_address().to_string(), "`database.url`"],
    );
}

async fn wrong_password_is_refused_and_redacted(db: Db) {
    let mut url = Url::parse(db.get_url()).unwrap();
    url.set_password(Some("not-the-one")).unwrap();
    let error = Job::new(&db, "settle")
        .with_url(url.as_str())
        .get_startup_error()
        .await;
    assert_contains_all(&error, &["password", "`database.url`"]);
    assert!(!error.contains("not-the-one"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn unresponsive_database_is_refused() {
    let db = Db::new(Dialect::Postgres).await;
    let proxy = Proxy::start(db.get_url()).await;
    proxy.set_fault(Fault::BlackHole);
    assert_contains_all(
        &Job::new(&db, "settle")
            .with_url(proxy.get_url())
            .get_startup_error()
            .await,
        &["no answer", "`database.url`"],
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn in_memory_database_is_refused() {
    let db = Db::new(Dialect::Sqlite).await;
    assert_contains_all(
        &Job::new(&db, "settle")
            .with_url("sqlite::memory:")
            .get_startup_error()
            .await,
        &["memory", "file"],
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn missing_config_file_is_refused_with_its_name() {
    assert_contains_all(
        &RunningNode::get_startup_error(nacos_partition::builder().only(["settle"])).await,
        &["Nacos.toml"],
    );
}

#[test]
fn invalid_config_file_is_refused_with_its_line_number() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("Nacos.toml");
    for (line, expected_fragment) in [
        ("max_conections = 8", "max_conections"),
        ("timezone = ", "Nacos.toml"),
    ] {
        std::fs::write(
            &file,
            format!("[database]\nurl = 'postgres://app:{PASSWORD}@db/shop'\n{line}\n"),
        )
        .unwrap();
        let printed = format!("{:?}", Error::from(Config::from_file(&file).unwrap_err()));
        assert_contains_all(&printed, &["line 3", expected_fragment]);
        assert!(!printed.contains(PASSWORD), "{printed}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn unknown_or_duplicate_job_name_is_refused() {
    let db = Db::new(Dialect::Sqlite).await;
    create_empty_orders(&db).await;
    let settle = Job::new(&db, "settle");
    assert_contains_all(
        &Job::new(&db, "setle").get_startup_error().await,
        &["setle", "settle"],
    );
    assert_contains_all(
        &settle
            .with_setting("jobs.setle.concurrency = 2")
            .get_startup_error()
            .await,
        &["setle"],
    );
    assert_contains_all(
        &Job::from_names(&db, &[]).get_startup_error().await,
        &["every job", "`only`"],
    );
    assert_contains_all(
        &Job::new(&db, "duplicate").get_startup_error().await,
        &["duplicate", "`name`"],
    );
}

/// The job, with a Nacos service of its own.
pub fn with_nacos(job: Job, address: &str, service: &str) -> Job {
    job.with_setting(&format!(
        "nacos.server_addr = '{address}'\nnacos.service = '{service}'"
    ))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Nacos: run tests/run"]
async fn unreachable_nacos_or_rejected_login_fails_startup() {
    let db = Db::new(Dialect::Sqlite).await;
    create_orders(&db, 1..=3).await;
    let (job, address) = (
        Job::new(&db, "settle"),
        get_service_address("TEST_NACOS_AUTH_ADDR"),
    );
    let proxy = Proxy::start(&address).await;
    proxy.set_fault(Fault::Reset);
    let error = with_nacos(job.clone(), proxy.get_url(), "unreachable")
        .get_startup_error()
        .await;
    assert_contains_all(&error, &[proxy.get_url(), "`nacos.server_addr`"]);

    let login = format!("nacos.username = '{USERNAME}'\nnacos.password = '{PASSWORD}-not'");
    let error = with_nacos(job.clone(), &address, "refused")
        .with_setting(&login)
        .get_startup_error()
        .await;
    assert_contains_all(&error, &["`nacos.password`"]);
    assert_nothing_registered(&db).await;
    assert!(job.get_calls().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Nacos: run tests/run"]
async fn node_is_registered_in_nacos_only_while_running() {
    let db = Db::new(Dialect::Sqlite).await;
    create_empty_orders(&db).await;
    let (address, name) = (
        get_service_address("TEST_NACOS_ADDR"),
        format!("conformance-{}", fastrand::u64(..)),
    );
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let count_instances = async || {
        let url = format!("http://{address}/nacos/v1/ns/instance/list?serviceName={name}");
        let list: serde_json::Value = client.get(url).send().await.unwrap().json().await.unwrap();
        list["hosts"].as_array().unwrap().len()
    };
    with_nacos(Job::new(&db, "missing_table"), &address, &name)
        .get_startup_error()
        .await;
    assert_eq!(count_instances().await, 0);

    let node = with_nacos(Job::new(&db, "settle"), &address, &name)
        .start()
        .await;
    wait_until("the node is listed", async || count_instances().await == 1).await;
    node.stop().await;
    assert_nothing_registered(&db).await;
    wait_until("the node is not listed", async || {
        count_instances().await == 0
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn builder_without_only_runs_every_enabled_job() {
    let db = Db::new(Dialect::Sqlite).await;
    create_orders(&db, 1..=3).await;
    let error = Job::new(&db, "unknown").get_startup_error().await;
    let linked = error
        .split("found ")
        .nth(1)
        .unwrap()
        .split(';')
        .next()
        .unwrap();
    let others: BTreeSet<&str> = linked
        .split(", ")
        .filter(|name| !["archive", "welcome"].contains(name))
        .collect();
    let disable = |job: Job, name| job.with_setting(&format!("jobs.{name}.enabled = false"));
    let job = others.into_iter().fold(Job::from_names(&db, &[]), disable);
    let builder = nacos_partition::builder().config(job.build_toml().parse().unwrap());
    RunningNode::start(builder.state(MockHandler::clone(&job)))
        .await
        .finish()
        .await;
    assert_eq!(job.get_handled_ids(), [1, 1, 2, 2, 3, 3]);
}
