//! The labels by which the CLI distinguishes jobs with the same name.

use nacos_partition_tests::{Db, on_databases, on_every_database};
use serde_json::{Value, json};

use crate::fixture::{Cluster, assert_contains};

on_every_database!(jobs_with_same_name_are_labelled_by_table);
on_databases!([postgres]: jobs_with_same_name_and_table_are_labelled_by_id);

/// One field of each job in `status`.
async fn get_job_fields(cluster: &Cluster, field: &str) -> Value {
    let status = cluster.run_json(&["status"]).await;
    let jobs = status["jobs"].as_array().unwrap();
    jobs.iter().map(|job| job[field].clone()).collect()
}

async fn jobs_with_same_name_are_labelled_by_table(db: Db) {
    let cluster = Cluster::new(db, 0).await;
    cluster.register(&["archive", "settle"]).await;
    assert_eq!(
        get_job_fields(&cluster, "name").await,
        json!(["archive", "settle"])
    );

    let _other = cluster.spawn_external_node("archive", "payments").await;
    assert_eq!(
        get_job_fields(&cluster, "name").await,
        json!(["archive@orders", "archive@payments", "settle"])
    );
    cluster
        .assert_rejected(
            &["pause", "archive"],
            "choose one of: archive@orders, archive@payments, settle",
        )
        .await;
    let pause = ["pause", "archive@payments", "--reason", "audit"];
    assert_contains(
        &cluster.run_expecting_success(&pause).await,
        "archive@payments is paused",
    );
    assert_eq!(
        get_job_fields(&cluster, "paused").await,
        json!([null, "audit", null])
    );

    cluster.insert_orders(1..=1).await;
    for (job, line) in [
        ("archive@orders", "yes: "),
        ("archive@payments", "no such row"),
    ] {
        assert_contains(
            &cluster.run_expecting_success(&["explain", job, "1"]).await,
            line,
        );
    }
}

async fn jobs_with_same_name_and_table_are_labelled_by_id(db: Db) {
    let cluster = Cluster::new(db, 0).await;
    let db = &cluster.db;
    cluster.register(&["settle"]).await;
    let old = db.query_int("SELECT id FROM nacos_partition_jobs").await;
    // The account's own schema comes first on the search path.
    db.exec(
        "CREATE SCHEMA AUTHORIZATION CURRENT_USER; \
         CREATE TABLE orders (LIKE public.orders INCLUDING ALL)",
    )
    .await;
    cluster.register(&["settle"]).await;
    let new = db
        .query_int(&format!(
            "SELECT id FROM nacos_partition_jobs WHERE id <> {old}"
        ))
        .await;

    let [old, new] = [old, new].map(|id| format!("settle@{id}"));
    let mut labels = [&old, &new];
    labels.sort();
    assert_eq!(get_job_fields(&cluster, "name").await, json!(labels));
    assert_contains(
        &cluster.run_expecting_success(&["explain", &new, "1"]).await,
        "no such row",
    );
    cluster
        .assert_rejected(&["explain", &old, "1"], "names another table here")
        .await;
}
