//! `builder().pool(..)`.

use nacos_partition::Builder;
use nacos_partition_tests::PASSWORD;
use sqlx::postgres::PgConnectOptions;
use sqlx::{MySqlPool, PgPool, SqlitePool};

use crate::support::*;

job!(
    pooled(Order),
    filter = "status = 'new'",
    set = "status = 'done'"
);

on_every_database!(pool_gives_the_connection_settings_to_a_file_without_a_url);

/// The pool is closed, which shows that the node takes none of its connections.
async fn add_pool(builder: Builder, db: &Db) -> Builder {
    async fn close_pool<DB: sqlx::Database>(pool: sqlx::Result<sqlx::Pool<DB>>) -> sqlx::Pool<DB> {
        pool.as_ref().unwrap().close().await;
        pool.unwrap()
    }
    let url = db.get_url();
    match db.get_dialect() {
        Dialect::Postgres => builder.pool(close_pool(PgPool::connect_lazy(url)).await),
        Dialect::MySql => builder.pool(close_pool(MySqlPool::connect_lazy(url)).await),
        Dialect::Sqlite => builder.pool(close_pool(SqlitePool::connect_lazy(url)).await),
    }
}

async fn pool_gives_the_connection_settings_to_a_file_without_a_url(db: Db) {
    create_orders(&db, 1..=3).await;
    let (job, file) = (
        Job::new(&db, "pooled"),
        tempfile::NamedTempFile::new().unwrap(),
    );
    std::fs::write(
        &file,
        "database.max_connections = 8\njobs.pooled.to_key = 1",
    )
    .unwrap();
    let builder = nacos_partition::builder()
        .only(["pooled"])
        .state(MockHandler::clone(&job));
    let node = RunningNode::start(add_pool(builder.config_file(file.path()), &db).await).await;
    wait_for_pending_ids(&db, &[2, 3]).await;
    std::fs::write(&file, "database.max_connections = 8").unwrap();
    wait_for_pending_ids(&db, &[]).await;
    let status = node.control().get_status().await.unwrap();
    assert_eq!(status.jobs[0].setting_problems, [""; 0]);
}

#[tokio::test]
async fn pool_replaces_the_url_and_its_password_is_in_no_error() {
    let db = Db::new(Dialect::Sqlite).await;
    create_orders(&db, 1..=1).await;
    let (job, directory) = (Job::new(&db, "pooled"), tempfile::tempdir().unwrap());
    let options = PgConnectOptions::new_without_pgpass().socket(directory.path());
    let pool =
        PgPool::connect_lazy_with(options.username("app").password(PASSWORD).database("shop"));
    let error = RunningNode::get_startup_error(job.create_builder().pool(pool)).await;
    assert_contains_all(&error, &["postgres://app@", "/shop", "builder().pool"]);

    let pool = SqlitePool::connect_lazy("sqlite::memory:").unwrap();
    let error = RunningNode::get_startup_error(job.create_builder().pool(pool)).await;
    assert_contains_all(&error, &["in-memory"]);
}
