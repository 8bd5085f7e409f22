//! `doctor`, `schema` and `init`.

use nacos_partition::Config;
use nacos_partition_tests::{
    Db, Dialect, Server, ServerKind, TABLES, get_service_address, on_every_database,
};
use serde_json::Value;
use url::Url;

use crate::fixture::{Cluster, assert_contains};

#[nacos_partition::partitioned_job(
    table = "orders",
    key = "id",
    filter = "status = 'new' AND abs(account) >= 0",
    set = "status = 'done'",
    backoff = "1h"
)]
async fn overflowing(_id: i64) {}

#[nacos_partition::partitioned_job(
    table = "orders",
    key = "id",
    filter = "status = 'new' AND id > 0",
    set = "status = 'done'",
    due = "due_at",
    delay = "15m"
)]
async fn expiring(_id: i64) {}

on_every_database!(
    commands_show_due_times_and_their_index,
    commands_name_the_row_on_which_filter_raises_an_error,
    the_indexes_that_doctor_prints_satisfy_it,
    the_printed_schema_is_the_one_that_nodes_use
);

async fn get_advice(cluster: &Cluster) -> Vec<String> {
    let report = cluster.run_json(&["doctor"]).await;
    let sql = |check: &Value| check["sql"].as_str().map(String::from);
    report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(sql)
        .collect()
}

async fn commands_name_the_row_on_which_filter_raises_an_error(db: Db) {
    let cluster = Cluster::new(db, 0).await;
    cluster.register(&["overflowing"]).await;
    cluster.insert_orders(1..=10).await;
    let invalidate = "UPDATE orders SET account = -9223372036854775807 - 1 WHERE id = 5";
    cluster.db.exec(invalidate).await;
    let assert_row_is_named = async || {
        assert_contains(
            &cluster.run_expecting_success(&["doctor"]).await,
            "row 5: `filter` raised an error",
        );
        let explanation = cluster
            .run_expecting_success(&["explain", "overflowing", "5"])
            .await;
        assert_contains(&explanation, "`filter` raised an error");
    };
    assert_row_is_named().await;
    cluster.run_expecting_success(&["status"]).await;

    let node = cluster.start(&["overflowing"]).await;
    let only_invalid_row_is_left = |job: &Value| job["backlog"]["rows"] == 1;
    cluster
        .wait_for_job_status("overflowing", only_invalid_row_is_left)
        .await;
    node.shutdown().await;
    assert_row_is_named().await;
}

async fn commands_show_due_times_and_their_index(db: Db) {
    let (column_type, now, in_an_hour) = match db.get_dialect() {
        Dialect::Postgres => ("timestamptz", "now()", "now() + interval '1h'"),
        Dialect::MySql => ("TIMESTAMP NULL", "NOW()", "NOW() + INTERVAL 1 HOUR"),
        Dialect::Sqlite => ("TEXT", "datetime()", "datetime('now', '1 hour')"),
    };
    let cluster = Cluster::new(db, 4).await;
    let db = &cluster.db;
    // This index serves the filter, but not in the order of `due_at`.
    db.exec(&format!(
        "ALTER TABLE orders ADD due_at {column_type}; CREATE INDEX by_status ON orders (status)"
    ))
    .await;
    cluster.register(&["expiring"]).await;
    db.exec(&format!(
        "UPDATE orders SET due_at = '2020-01-01 00:00:00' WHERE id = 1; \
         UPDATE orders SET due_at = {now} WHERE id = 2; \
         UPDATE orders SET due_at = {in_an_hour} WHERE id = 3"
    ))
    .await;
    let job = &cluster.run_json(&["status"]).await["jobs"][0];
    assert_eq!(job["backlog"]["rows"], 1);
    assert_eq!(job["due"], "due_at + 15m");
    for (key, reason) in [
        ("1", "yes: "),
        ("2", "not due yet"),
        ("3", "but in 1h"),
        ("4", "never due"),
    ] {
        let explanation = cluster
            .run_expecting_success(&["explain", "expiring", key])
            .await;
        assert_contains(&explanation, reason);
    }

    let statements = get_advice(&cluster).await;
    assert_eq!(statements.len(), 1, "{statements:?}");
    db.exec(&statements[0]).await;
    assert_contains(
        &cluster.run_expecting_success(&["doctor"]).await,
        ": an index serves `due`",
    );
}

async fn the_indexes_that_doctor_prints_satisfy_it(db: Db) {
    let cluster = Cluster::new(db, 0).await;
    cluster.register(&["in_order"]).await;
    cluster
        .db
        .insert_series(
            "orders",
            1..=300,
            &[("id", "n"), ("account", "n"), ("status", "'done'")],
        )
        .await;
    let statements = get_advice(&cluster).await;
    assert_eq!(statements.len(), 2, "{statements:?}");
    for statement in statements {
        cluster.db.exec(&statement).await;
    }
    let report = cluster.run_expecting_success(&["doctor"]).await;
    assert!(
        report.lines().all(|line| line.starts_with("ok ")),
        "{report}"
    );
}

async fn the_printed_schema_is_the_one_that_nodes_use(db: Db) {
    let cluster = Cluster::new(db, 2).await;
    cluster
        .db
        .exec(&cluster.run_expecting_success(&["schema"]).await)
        .await;
    // SQLite's leases are in a file of their own, which the first node makes.
    if cluster.db.get_dialect() != Dialect::Sqlite {
        assert_contains(
            &cluster.run_expecting_success(&["status"]).await,
            "No job has started",
        );
    }
    cluster.run_expecting_success(&["doctor"]).await;
    cluster.run_until_done(&["archive"]).await;
    assert_eq!(cluster.handled.get_keys().len(), 2);
}

async fn an_account_without_ddl_rights_runs_jobs(dialect: Dialect, name: &str) {
    let cluster = Cluster::new(Db::new(dialect).await, 5).await;
    let (db, user) = (&cluster.db, format!("app_{:08x}", fastrand::u32(..)));
    db.exec(&match dialect {
        Dialect::Postgres => format!(
            "CREATE USER {user} PASSWORD 'limited'; REVOKE CREATE ON SCHEMA public FROM PUBLIC"
        ),
        _ => format!("CREATE USER {user} IDENTIFIED BY 'limited'"),
    })
    .await;
    db.exec(&format!("GRANT SELECT, UPDATE ON orders TO {user}"))
        .await;
    let mut url = Url::parse(db.get_url()).unwrap();
    url.set_username(&user)
        .and(url.set_password(Some("limited")))
        .unwrap();
    cluster.configure(url.as_str(), "");
    let Err(error) = cluster.try_start(&["settle"]).await else {
        panic!("the account created tables")
    };
    assert_contains(&error.to_string(), "nacos-partition schema");
    cluster
        .assert_rejected(&["doctor"], "1 check(s) failed")
        .await;

    db.exec(&cluster.run_expecting_success(&["schema", name]).await)
        .await;
    for table in TABLES {
        db.exec(&format!(
            "GRANT SELECT, INSERT, UPDATE, DELETE ON nacos_partition_{table} TO {user}"
        ))
        .await;
    }
    cluster
        .run_until_done(&["settle", "archive", "hourly"])
        .await;
    assert_eq!(cluster.handled.get_keys().len(), 15);
    cluster.run_expecting_success(&["doctor"]).await;

    db.exec(&format!(
        "REVOKE DELETE ON nacos_partition_claims FROM {user}; REVOKE UPDATE ON orders FROM {user}"
    ))
    .await;
    let run = cluster.run(&["doctor"]).await;
    assert_eq!(run.exit_code, 1);
    assert_contains(
        &run.stdout,
        "grant this account DELETE on nacos_partition_claims",
    );
    assert_contains(&run.stdout, "job settle: `set` fails on `orders`");
    assert!(!run.stdout.contains("limited"), "{run:?}");
    if dialect == Dialect::Postgres {
        db.exec(&format!("DROP OWNED BY {user}")).await;
    }
    db.exec(&format!("DROP USER {user}")).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn an_account_without_ddl_rights_runs_jobs_on_postgres() {
    an_account_without_ddl_rights_runs_jobs(Dialect::Postgres, "postgres").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MySQL: run tests/run"]
async fn an_account_without_ddl_rights_runs_jobs_on_mysql() {
    an_account_without_ddl_rights_runs_jobs(Dialect::MySql, "mysql").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn doctor_warns_of_uneven_keys_and_of_settings_for_no_job() {
    let cluster = Cluster::new(Db::new(Dialect::Sqlite).await, 0).await;
    cluster.register(&["archive"]).await;
    cluster
        .db
        .insert_series("orders", 1..=500, &[("id", "n * 4096")])
        .await;
    cluster.configure(cluster.db.get_url(), "[jobs.archiv]\nconcurrency = 2");
    let report = cluster.run_expecting_success(&["doctor"]).await;
    assert_contains(&report, "its newest keys divide unevenly among 2 nodes");
    assert_contains(&report, "[jobs.archiv] names no job");

    cluster.configure(cluster.db.get_url(), "[node]\nwieght = 2");
    let run = cluster.run(&["doctor"]).await;
    assert_eq!(run.exit_code, 1);
    assert_contains(&run.stdout, "line 4");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Nacos: run tests/run"]
async fn doctor_and_status_see_the_nodes_in_nacos() {
    let cluster = Cluster::new(Db::new(Dialect::Sqlite).await, 0).await;
    let nacos = |address: &str| {
        format!(
            "[nacos]\nserver_addr = '{address}'\nservice = 'doctor-{}'",
            fastrand::u64(..)
        )
    };
    cluster.configure(
        cluster.db.get_url(),
        &nacos(&get_service_address("TEST_NACOS_ADDR")),
    );
    let node = cluster.start(&["archive"]).await;
    cluster
        .wait_for_job_status("archive", |job| job["members"][0]["address"].is_string())
        .await;
    assert_contains(
        &cluster.run_expecting_success(&["doctor"]).await,
        "has 1 healthy instance(s)",
    );
    node.shutdown().await;

    let mut server = Server::start(ServerKind::Nacos).await;
    server.kill().await;
    cluster.configure(cluster.db.get_url(), &nacos(server.get_url()));
    let run = cluster.run(&["doctor"]).await;
    assert_eq!(run.exit_code, 1);
    assert_contains(&run.stdout, "check that Nacos is running");
    assert_contains(&run.stdout, "job archive: its SQL runs");
}

#[tokio::test(flavor = "multi_thread")]
async fn init_writes_a_valid_file_and_overwrites_none() {
    let cluster = Cluster::new(Db::new(Dialect::Sqlite).await, 0).await;
    let path = cluster.directory.path().join("Nacos.toml");
    cluster
        .assert_rejected(&["init"], "cannot create Nacos.toml")
        .await;
    assert_contains(
        &std::fs::read_to_string(&path).unwrap(),
        cluster.db.get_url(),
    );

    std::fs::remove_file(&path).unwrap();
    cluster.run_expecting_success(&["init"]).await;
    let text = std::fs::read_to_string(&path).unwrap();
    text.parse::<Config>().unwrap();
    let uncomment = |line: &str| match line.strip_prefix("# ") {
        Some(setting) if setting.starts_with('[') || setting.contains(" = ") => {
            format!("{setting}\n")
        }
        _ => format!("{line}\n"),
    };
    text.lines()
        .map(uncomment)
        .collect::<String>()
        .parse::<Config>()
        .unwrap();
}
