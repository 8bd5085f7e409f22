//! The test databases and private servers behave as the other tests assume.

use nacos_partition_tests::{Connection, Db, PASSWORD, Proxy, Server, ServerKind, USERNAME};
use nacos_partition_tests::{get_service_address, on_every_database};

on_every_database!(
    insert_series_inserts_exactly_the_given_range,
    uncommitted_insert_is_invisible_to_other_connections
);

async fn insert_series_inserts_exactly_the_given_range(db: Db) {
    db.exec("CREATE TABLE t (id BIGINT PRIMARY KEY, note TEXT)")
        .await;
    db.insert_series(
        "t",
        -5..=12_345,
        &[("id", "n"), ("note", "CASE WHEN n = 1 THEN '一' END")],
    )
    .await;
    assert_eq!(
        db.query_ints("SELECT id FROM t ORDER BY id").await,
        Vec::from_iter(-5..=12_345)
    );
    let notes = db
        .query_strings("SELECT note FROM t WHERE id IN (1, 2) ORDER BY id")
        .await;
    assert_eq!(notes, ["一", "NULL"]);
}

async fn uncommitted_insert_is_invisible_to_other_connections(db: Db) {
    db.exec("CREATE TABLE t (id INT)").await;
    let mut connection = db.open_connection().await;
    connection.exec("BEGIN; INSERT INTO t VALUES (1)").await;
    assert_eq!(db.query_int("SELECT COUNT(*) FROM t").await, 0);
    connection.exec("COMMIT").await;
    assert_eq!(db.query_int("SELECT COUNT(*) FROM t").await, 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL, PgBouncer and MySQL: run tests/run"]
async fn dropped_database_is_removed_despite_open_transaction() {
    for variable in ["TEST_POSTGRES_URL", "TEST_PGBOUNCER_URL", "TEST_MYSQL_URL"] {
        let db = Db::create_on_server(&get_service_address(variable)).await;
        let url = db.get_url().to_owned();
        db.exec("CREATE TABLE t (id INT)").await;
        let mut connection = db.open_connection().await;
        connection.exec("BEGIN; INSERT INTO t VALUES (1)").await;
        let name = url::Url::parse(&url).unwrap().path()[1..].to_owned();
        let list = if url.starts_with("mysql") {
            "SHOW DATABASES"
        } else {
            "SELECT datname FROM pg_database"
        };
        let mut server = Connection::open(&get_service_address(variable)).await;
        assert!(
            server.query_strings(list).await.contains(&name),
            "{variable}"
        );
        drop(db);
        let names = server.query_strings(list).await;
        assert!(!names.contains(&name), "{variable}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and MySQL: run tests/run"]
async fn private_database_server_keeps_arguments_and_data_after_kill() {
    for (kind, argument, setting) in [
        (
            ServerKind::Postgres,
            "--max_connections=42",
            "SHOW max_connections",
        ),
        (
            ServerKind::MySql,
            "--max-connections=42",
            "SELECT @@max_connections",
        ),
    ] {
        let mut server = Server::start_with(kind, &[argument]).await;
        let db = Db::create_on_server(server.get_url()).await;
        let proxy = Proxy::start(db.get_url()).await;
        let mut connection = Connection::open(proxy.get_url()).await;
        connection
            .exec("CREATE TABLE t (id INT); INSERT INTO t VALUES (7)")
            .await;
        server.kill().await;
        assert!(connection.try_query_strings("SELECT 1").await.is_err());
        server.restart().await;
        assert_eq!(db.query_int("SELECT id FROM t").await, 7);
        assert_eq!(db.query_int(setting).await, 42);
        let _idle = db.open_connection().await;
        server.stop().await;
        assert!(Connection::try_open(db.get_url()).await.is_err());
    }
}

#[tokio::test]
#[ignore = "needs r-nacos: run tests/run"]
async fn private_nacos_accepts_login_after_restart() {
    let mut server = Server::start(ServerKind::NacosAuth).await;
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let url = format!("http://{}/nacos/v1/auth/login", server.get_url());
    let login = || {
        client
            .post(&url)
            .form(&[("username", USERNAME), ("password", PASSWORD)])
            .send()
    };
    server.stop().await;
    assert!(login().await.is_err());
    server.restart().await;
    assert_eq!(login().await.unwrap().status(), 200);
}
