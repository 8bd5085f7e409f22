//! Every statement reaches the primary: behind a proxy that splits reads, and after a switchover.

mod splitting;
mod switchover;

use nacos_partition_tests::{Connection, Server};
use url::Url;

use crate::support::*;

job!(
    routed_set(Order),
    filter = "status = 'new'",
    set = "status = 'done'"
);

nacos_partition_tests::on_databases!([mysql]: session_variables_of_the_url_apply_to_handlers);

/// The URL of `db` on another server.
fn replace_server(db: &Db, server: &Server) -> String {
    let mut url = Url::parse(db.get_url()).unwrap();
    let port = Url::parse(server.get_url()).unwrap().port();
    url.set_port(port).unwrap();
    url.into()
}

/// Waits until `replica` has applied all that its primary has committed.
async fn wait_for_replication(db: &Db, replica: &Server) {
    let marker = format!("marker_{:016x}", fastrand::u64(..));
    let mut create = format!("CREATE TABLE {marker} (id INT)");
    if db.get_dialect() == Dialect::Postgres {
        create = format!("BEGIN READ WRITE; {create}; COMMIT");
    }
    db.exec(&create).await;
    let (url, select) = (
        replace_server(db, replica),
        format!("SELECT id FROM {marker}"),
    );
    wait_until(
        "the replica has caught up",
        async || match Connection::try_open(&url).await {
            Ok(mut connection) => connection.try_query_strings(&select).await.is_ok(),
            Err(_) => false,
        },
    )
    .await;
}

async fn stop_mysql_replication(replica: &Server) {
    let mut connection = Connection::open(replica.get_url()).await;
    if connection.try_query_strings("STOP REPLICA").await.is_err() {
        // MySQL 5.7.
        connection.exec("STOP SLAVE").await;
    }
}

transactional!(
    RECORDING = [recording_postgres, recording_mysql, recording_sqlite](i64),
    filter = "status = 'paid'",
    set = "status = 'done'"
);

async fn session_variables_of_the_url_apply_to_handlers(db: Db) {
    create_orders(&db, 1..=1).await;
    db.exec("UPDATE orders SET status = 'paid'").await;
    // The library changes the second for its own statements, and must restore this value.
    let variables = "group_concat_max_len=4321,innodb_lock_wait_timeout=17";
    let insert =
        "INSERT INTO effects VALUES (@@group_concat_max_len), (@@innodb_lock_wait_timeout)";
    let job = (RECORDING.for_database(&db))
        .with_url(&format!("{}?sessionVariables={variables}", db.get_url()))
        .with_script(|_| vec![Sql(insert.into())]);
    job.drain().await;
    assert_eq!(select_effects(&db).await, [1, 17, 4321]);

    let job = job.with_url(&format!("{}?sessionVariables=no_such=1", db.get_url()));
    assert_contains_all(&job.get_startup_error().await, &["no_such"]);
}
