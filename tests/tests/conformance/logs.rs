//! The required contents of the log, and the secrets that it must not contain.

use std::collections::BTreeSet;

use nacos_partition_tests::{PASSWORD, Proxy, get_service_address};
use url::Url;

use crate::startup::with_nacos;
use crate::support::*;

job!(logged(Order));
job!(nullable(i64) in "things");

on_servers!(passwords_and_access_token_are_not_logged_or_stored);

#[tokio::test(flavor = "multi_thread")]
async fn log_reports_jobs_slot_and_membership_changes() {
    let db = Db::new(Dialect::Sqlite).await;
    create_empty_orders(&db).await;
    let logs = Logs::capture(Level::INFO);
    let job = Job::new(&db, "logged");
    let _first = job.start().await;
    logs.wait_for_line(&["INFO", "logged", "orders"]).await;
    logs.wait_for_line(&["INFO", "logged", "slot 0 of 1"]).await;
    let second = job.start().await;
    for slot in ["slot 0 of 2", "slot 1 of 2"] {
        logs.wait_for_line(&["INFO", "logged", slot, &second.get_name()])
            .await;
    }
    second.stop().await;
    wait_until("the stop is logged", async || {
        logs.find_lines(&["logged", "slot 0 of 1"]).len() >= 2
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn null_key_inserted_after_startup_is_logged() {
    let db = Db::new(Dialect::Sqlite).await;
    db.exec("CREATE TABLE things (id BIGINT UNIQUE)").await;
    let job = Job::new(&db, "nullable");
    let _node = job.start().await;
    let logs = Logs::capture(Level::WARN);
    db.exec("INSERT INTO things VALUES (NULL), (1)").await;
    job.wait_for_call(1).await;
    logs.wait_for_line(&["nullable", "`id`", "NULL"]).await;
}

async fn passwords_and_access_token_are_not_logged_or_stored(db: Db) {
    create_orders(&db, 1..=3).await;
    let logs = Logs::capture(Level::TRACE);
    let proxy = Proxy::start(db.get_url()).await;
    let nacos_proxy = Proxy::start(&get_service_address("TEST_NACOS_AUTH_ADDR")).await;
    nacos_proxy.start_recording();
    let (user, password) = (
        get_service_address("TEST_NACOS_USERNAME"),
        get_service_address("TEST_NACOS_PASSWORD"),
    );
    let job = Job::new(&db, "settle")
        .with_url(proxy.get_url())
        .with_first_call(2, || vec![Return(Outcome::park("no"))]);
    let job = with_nacos(
        job,
        nacos_proxy.get_url(),
        &format!("secrets-{}", fastrand::u64(..)),
    );
    let node = job
        .with_setting(&format!(
            "nacos.username = '{user}'\nnacos.password = '{password}'"
        ))
        .start()
        .await;
    wait_for_pending_ids(&db, &[2]).await;
    // Cause connection errors, whose messages could quote the URL.
    proxy.reset_connections();
    insert_orders(&db, 4..=4).await;
    wait_for_pending_ids(&db, &[2]).await;

    let mut stored = vec![format!("{:?}", *node)];
    for (column, table) in [
        ("CONCAT(profile, stats)", "nodes"),
        ("definition", "jobs"),
        ("claim", "claims"),
        ("error", "failures"),
    ] {
        stored.extend(
            db.query_strings(&format!("SELECT {column} FROM nacos_partition_{table}"))
                .await,
        );
    }
    node.stop().await;
    assert!(stored.len() >= 5 && !logs.find_lines(&["TRACE"]).is_empty());
    let url = Url::parse(db.get_url()).unwrap();
    // Nacos generates the access token, so read it from the node's requests.
    let requests = nacos_proxy.get_recorded_requests();
    let mut secrets: BTreeSet<&str> = requests
        .lines()
        .filter_map(|line| line.strip_prefix("authorization: Bearer "))
        .collect();
    assert!(!secrets.is_empty(), "no access token in: {requests}");
    secrets.extend([url.password().unwrap_or(PASSWORD), &password]);
    for secret in secrets {
        assert_eq!(logs.find_lines(&[secret]), [""; 0]);
        assert!(
            !stored.iter().any(|text| text.contains(secret)),
            "{stored:?}"
        );
    }
}
