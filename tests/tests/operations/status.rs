//! `status`, `explain` and `parked`.

use nacos_partition_tests::{Db, Dialect, on_every_database, run_with_timeout, wait_until};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::fixture::{Cluster, assert_contains};

on_every_database!(
    status_and_explain_match_node_state,
    explain_reports_why_row_is_or_is_not_pending,
    large_backlog_is_reported_as_estimate_or_lower_bound,
    backlog_of_uuid_keys_is_estimated,
    command_creates_no_tables,
);

fn build_exact_count(rows: u64) -> Value {
    json!({ "kind": "exact", "rows": rows })
}

/// An estimate that runs out of time has fewer samples, so the first may be less accurate.
async fn wait_for_estimate(cluster: &Cluster, job: &str, expected: u64, tolerance: u64) -> Value {
    let is_close = |job: &Value| {
        let backlog = &job["backlog"];
        backlog["kind"] == "estimate"
            && backlog["rows"].as_u64().unwrap().abs_diff(expected) < tolerance
    };
    cluster.wait_for_job_status(job, is_close).await
}

async fn status_and_explain_match_node_state(db: Db) {
    let cluster = Cluster::new(db, 20).await;
    cluster.set_handler_error("id = 7", "card declined").await;
    let weight_1_node = cluster.start(&["settle"]).await;
    cluster.configure(cluster.db.get_url(), "[node]\nweight = 2");
    let weight_2_node = cluster.start(&["settle"]).await;
    cluster.configure(cluster.db.get_url(), "[node]\nweight = 0");
    let weight_0_node = cluster.start(&["settle"]).await;
    wait_until("the slots are shared", async || {
        weight_1_node
            .slots("settle")
            .is_some_and(|slots| slots.count() == 3)
    })
    .await;

    let members = |job: &Value| job["members"].as_array().unwrap().clone();
    let job = cluster
        .wait_for_job_status("settle", |job| {
            let done: u64 = members(job)
                .iter()
                .map(|member| member["done"].as_u64().unwrap())
                .sum();
            done == 19
                && job["backlog"] == build_exact_count(0)
                && job["parked"] == build_exact_count(1)
        })
        .await;
    assert_eq!(job["slots"], 3);
    let reported = members(&job);
    for ((member, slots), reported) in weight_1_node
        .slots("settle")
        .unwrap()
        .members()
        .zip(&reported)
    {
        assert_eq!(reported["node"], member.id.to_string());
        assert_eq!(reported["slots"], json!(slots));
    }
    assert_eq!(reported[2]["node"], weight_0_node.id().unwrap().to_string());
    assert_eq!(reported[2]["idle"]["reason"], "no_weight");
    for key in 6..9 {
        let row = cluster
            .run_json(&["explain", "settle", &key.to_string()])
            .await;
        assert_eq!(
            row["owner"]["node"],
            weight_1_node
                .owner_of("settle", key)
                .unwrap()
                .id
                .to_string()
        );
    }
    let text = cluster.run_expecting_success(&["status"]).await;
    assert_contains(&text, "settle: id mod 3");
    assert_contains(&text, "row 7 is parked: card declined");
    assert_contains(&text, "its weight is 0");
    for node in [weight_1_node, weight_2_node, weight_0_node] {
        node.shutdown().await;
    }
}

async fn explain_reports_why_row_is_or_is_not_pending(db: Db) {
    let cluster = Cluster::new(db, 3).await;
    cluster.set_handler_error("id = 2", "try later").await;
    let node = cluster.start(&["long_backoff", "archive"]).await;
    cluster
        .wait_for_job_status("archive", |job| job["backlog"] == build_exact_count(0))
        .await;
    cluster
        .wait_for_job_status("long_backoff", |job| {
            job["backlog"] == build_exact_count(1)
                && job["members"][0]["idle"]["reason"] == "retrying"
        })
        .await;
    node.shutdown().await;

    for (job, key, line) in [
        ("long_backoff", "1", "no: it does not match the filter"),
        ("long_backoff", "-5", "no: the table has no such row"),
        ("long_backoff", "2", "yes: it matches the filter"),
        ("archive", "1", "no: it has been handled"),
        ("archive", "2", "when an operator retries it"),
    ] {
        assert_contains(
            &cluster.run_expecting_success(&["explain", job, key]).await,
            line,
        );
    }
    let row = cluster.run_json(&["explain", "long_backoff", "2"]).await;
    assert_eq!(
        (&row["failure"]["attempts"], &row["failure"]["error"]),
        (&json!(1), &json!("try later"))
    );
    let minutes = (row["failure"]["next_at"].as_i64().unwrap()
        - row["failure"]["failed_at"].as_i64().unwrap())
        / 60_000;
    assert!((30..=60).contains(&minutes), "{row}");
    assert_eq!(
        cluster.run_json(&["parked", "--retrying"]).await["rows"][0]["job"],
        "long_backoff"
    );
    cluster
        .assert_rejected(
            &["explain", "long_backoff", "1 OR 1=1"],
            "is not a value of the key column `id`",
        )
        .await;
    cluster
        .assert_rejected(
            &["explain", "long_bakoff", "1"],
            "choose one of: archive, long_backoff",
        )
        .await;
}

async fn large_backlog_is_reported_as_estimate_or_lower_bound(db: Db) {
    let cluster = Cluster::new(db, 0).await;
    cluster.register(&["settle", "tag"]).await;
    let status = "CASE WHEN n > 17000 THEN 'new' ELSE 'done' END";
    cluster
        .db
        .insert_series(
            "orders",
            1..=77_000,
            &[("id", "3 * n - 500"), ("status", status)],
        )
        .await;
    cluster
        .db
        .insert_series("tags", 1..=50_500, &[("name", "n")])
        .await;

    let job = wait_for_estimate(&cluster, "settle", 60_000, 300).await;
    assert_eq!(job["state"], "stopped");
    cluster
        .wait_for_job_status("tag", |job| {
            job["backlog"] == json!({ "kind": "at_least", "rows": 50_000 })
        })
        .await;

    let scatter = "UPDATE orders SET status = 'done' WHERE id * id % 1009 >= 400";
    cluster.db.exec(scatter).await;
    let query = "SELECT COUNT(*) FROM orders WHERE status = 'new'";
    let row_count = cluster.db.query_int(query).await.cast_unsigned();
    assert!(row_count > 20_000);
    cluster
        .wait_for_job_status("settle", |job| {
            job["backlog"] == build_exact_count(row_count)
        })
        .await;
}

async fn backlog_of_uuid_keys_is_estimated(db: Db) {
    let (column, literal): (_, fn(u128) -> String) = match db.get_dialect() {
        Dialect::Postgres => ("UUID", |id| format!("('{id:032x}')")),
        Dialect::MySql | Dialect::Sqlite => ("BINARY(16)", |id| format!("(X'{id:032x}')")),
    };
    db.exec(&format!("CREATE TABLE events (id {column} PRIMARY KEY)"))
        .await;
    let cluster = Cluster::new(db, 0).await;
    cluster.register(&["relay"]).await;
    let mut random = fastrand::Rng::with_seed(1);
    let rows: Vec<String> = (0..56_000).map(|_| literal(random.u128(..))).collect();
    cluster
        .db
        .exec(&format!("INSERT INTO events VALUES {}", rows.join(",")))
        .await;

    wait_for_estimate(&cluster, "relay", 56_000, 2800).await;
}

async fn command_creates_no_tables(db: Db) {
    let cluster = Cluster::new(db, 0).await;
    cluster
        .assert_rejected(&["status"], "The first node to start creates them")
        .await;
    assert_contains(
        &cluster.run_expecting_success(&["doctor"]).await,
        "`nacos-partition schema`",
    );
    for table in ["version", "nodes"] {
        let read = format!("SELECT 1 FROM nacos_partition_{table}");
        assert!(
            cluster
                .db
                .open_connection()
                .await
                .try_query_strings(&read)
                .await
                .is_err()
        );
    }
    if let Some(file) = cluster.db.get_url().strip_prefix("sqlite://") {
        assert!(!std::fs::exists(format!("{file}-leases")).unwrap());
        assert_eq!(
            cluster.db.query_strings("PRAGMA journal_mode").await,
            ["delete"]
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn crashed_node_is_shown_as_down() {
    let cluster = Cluster::new(Db::new(Dialect::Postgres).await, 3).await;
    let node = cluster.start(&["settle"]).await;
    cluster
        .wait_for_job_status("settle", |job| {
            job["rate"].as_f64() > Some(0.0) || job["members"][0]["done"] == 3
        })
        .await;
    assert_eq!(
        cluster.run_json(&["status"]).await["nodes"][0]["state"],
        "up"
    );
    // Restore the metadata rows that a crash would have left.
    let copy = "CREATE TABLE nodes AS TABLE nacos_partition_nodes; CREATE TABLE leases AS TABLE nacos_partition_leases; CREATE TABLE claims AS TABLE nacos_partition_claims";
    cluster.db.exec(copy).await;
    node.shutdown().await;
    cluster.db.exec("INSERT INTO nacos_partition_nodes TABLE nodes; INSERT INTO nacos_partition_leases TABLE leases; INSERT INTO nacos_partition_claims TABLE claims").await;
    cluster.insert_orders(4..=8).await;

    let status = cluster.run_json(&["status"]).await;
    assert_eq!(status["nodes"][0]["state"], "down");
    let job = &status["jobs"][0];
    assert_eq!(
        (&job["state"], &job["rate"], &job["backlog"]),
        (&json!("stopped"), &json!(0.0), &build_exact_count(5))
    );
    assert_eq!(job["members"][0]["idle"]["reason"], "down");
}

#[tokio::test(flavor = "multi_thread")]
async fn watch_follows_backlog_and_exits_cleanly_when_stdout_closes() {
    let cluster = Cluster::new(Db::new(Dialect::Sqlite).await, 0).await;
    cluster.register(&["settle"]).await;
    let mut watch = cluster
        .build_command(&["status", "--watch", "--json"])
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    for rows in [0, 1] {
        wait_until("a line shows the backlog", async || {
            let status: Value =
                serde_json::from_str(&lines.next_line().await.unwrap().unwrap()).unwrap();
            status["jobs"][0]["backlog"] == build_exact_count(rows)
        })
        .await;
        cluster.insert_orders(rows as i64..=rows as i64).await;
    }
    drop(lines);
    assert!(
        run_with_timeout("the command ends", watch.wait())
            .await
            .unwrap()
            .success()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn control_characters_in_keys_and_errors_are_escaped() {
    let cluster = Cluster::new(Db::new(Dialect::Sqlite).await, 0).await;
    let key = "it's\x1b[2J\n订单";
    cluster
        .db
        .exec(&format!(
            "INSERT INTO tags VALUES ('{}'), ('other')",
            key.replace('\'', "''")
        ))
        .await;
    let node = cluster.start(&["tag"]).await;
    cluster
        .wait_for_job_status("tag", |job| job["parked"] == build_exact_count(2))
        .await;
    node.shutdown().await;

    let listing = cluster.run_json(&["parked", "tag", "--limit", "1"]).await;
    assert_eq!(
        (&listing["rows"][0]["key"], &listing["more"]),
        (&json!(key), &json!(true))
    );
    for arguments in [
        &["parked"][..],
        &["status"],
        &["explain", "tag", key],
        &["skip", "tag", key],
    ] {
        let text = cluster.run_expecting_success(arguments).await;
        assert_contains(&text, r"it's\u{1b}[2J\n订单");
        assert!(!text.contains('\x1b'));
    }
}
