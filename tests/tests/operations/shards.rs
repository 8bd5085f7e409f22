//! The commands, the dashboard and the gauges on jobs with `shards` or `database`.

use nacos_partition::control::RowState;
use nacos_partition_tests::{Db, Dialect, Fault, Proxy, on_databases, wait_until};
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::explain::wait_for_state;
use crate::fixture::{Cluster, assert_contains};
use crate::http::{LISTEN, build_get_request, get_body};

on_databases!([sqlite, postgres, mysql]:
    row_commands_find_shard_and_reject_ambiguous_key,
    round_commands_and_forget_cover_every_shard,
    node_parts_and_running_rows_span_databases,
);
on_databases!([postgres, mysql]: unreachable_database_is_named_while_others_are_managed);
on_databases!([sqlite]: shard_that_paused_itself_is_shown_and_forgotten_alone);
on_databases!([postgres]: trigger_sql_covers_only_the_selected_shards);

const SHARDS: &str = "shards = 'ds_${0..1}.orders_${0..1}'";

/// Four shards in two databases, of which `ds_0` is also the default. Shard `n` of the four has the
/// keys 7, which fails in each, and `10 * (n + 1)`.
struct ShardedCluster {
    cluster: Cluster,
    second_db: Db,
}

impl ShardedCluster {
    async fn new(db: Db, settings: &str) -> Self {
        let second_db = Db::new(db.get_dialect()).await;
        for (index, db) in [&db, &db, &second_db, &second_db].into_iter().enumerate() {
            let (table, id) = (format!("orders_{}", index % 2), 10 * (index + 1));
            db.exec(&format!(
                "CREATE TABLE {table} (id BIGINT PRIMARY KEY, \
                 status VARCHAR(10) NOT NULL DEFAULT 'new', fault VARCHAR(200) NOT NULL); \
                 INSERT INTO {table} (id, fault) VALUES (7, 'fault {index}'), ({id}, '')"
            ))
            .await;
        }
        let cluster = Cluster::new(db, 0).await;
        let sharded = Self { cluster, second_db };
        sharded.configure(sharded.second_db.get_url(), settings);
        sharded
    }

    fn configure(&self, second_url: &str, settings: &str) {
        let url = self.cluster.db.get_url();
        let databases =
            format!("[databases.ds_0]\nurl = '{url}'\n[databases.ds_1]\nurl = '{second_url}'");
        self.cluster
            .configure(url, &format!("{databases}\n{settings}"));
    }

    async fn clear_faults(&self) {
        for db in [&self.cluster.db, &self.second_db] {
            db.exec("UPDATE orders_0 SET fault = ''; UPDATE orders_1 SET fault = ''")
                .await;
        }
    }

    /// Runs the command line `line`, which must succeed and print `expected`.
    async fn assert_prints(&self, line: &str, expected: &str) -> String {
        let output = self
            .cluster
            .run_expecting_success(&Vec::from_iter(line.split(' ')))
            .await;
        assert_contains(&output, expected);
        output
    }

    async fn assert_rejected(&self, line: &str, expected: &str) {
        self.cluster
            .assert_rejected(&Vec::from_iter(line.split(' ')), expected)
            .await;
    }

    async fn wait_for_counts(&self, job: &str, backlog: u64, parked: u64) -> Value {
        let expected = [backlog, parked].map(|rows| json!({ "kind": "exact", "rows": rows }));
        let is_expected = |job: &Value| [&job["backlog"], &job["parked"]] == expected.each_ref();
        self.cluster.wait_for_job_status(job, is_expected).await
    }

    async fn wait_for_round(&self, job: &str, expected: [u64; 3]) {
        wait_until("the history has the sums of the shards", async || {
            let history = self.cluster.run_json(&["history", job]).await;
            ["done", "parked", "skipped"].map(|it| history["rounds"][0][it].as_u64())
                == expected.map(Some)
        })
        .await;
    }
}

async fn node_parts_and_running_rows_span_databases(db: Db) {
    let sharded = ShardedCluster::new(db, &format!("[jobs.gated]\n{SHARDS}")).await;
    let cluster = &sharded.cluster;
    sharded.clear_faults().await;
    sharded
        .second_db
        .exec("INSERT INTO orders_1 (id, fault) VALUES (41, '')")
        .await;
    let nodes = [
        cluster.start(&["gated"]).await,
        cluster.start(&["gated"]).await,
    ];
    cluster
        .wait_for_job_status("gated", |job| {
            let mut parts = [0, 1].map(|index| job["members"][index]["backlog"]["rows"].as_u64());
            parts.sort();
            parts == [Some(4), Some(5)]
        })
        .await;
    let row = wait_for_state(&nodes[0].control(), "gated", 41, RowState::Running).await;
    assert_eq!(
        (row.shard.as_deref(), row.conditions.len()),
        (Some("ds_1.orders_1"), 1)
    );
    cluster.handled.release_handlers();
    tokio::join!(nodes[0].shutdown(), nodes[1].shutdown());
}

async fn row_commands_find_shard_and_reject_ambiguous_key(db: Db) {
    // Only the wake-up by `retry` can start a row within the test's timeout.
    let sharded = ShardedCluster::new(db, &format!("[jobs.settle]\n{SHARDS}\npoll = '1h'")).await;
    let cluster = &sharded.cluster;
    sharded
        .assert_prints(
            "migrate",
            "[databases.ds_1]: the nacos_partition tables now",
        )
        .await;
    let node = cluster.start(&["settle"]).await;
    let job = sharded.wait_for_counts("settle", 0, 4).await;
    assert_eq!(job["databases"][1]["name"], "ds_1");
    assert_eq!(job["databases"][1]["parked"]["rows"], 2);
    assert_eq!(job["failures"][3]["shard"], "ds_1.orders_1");
    assert_eq!(job["failures"][3]["error"], "fault 3");
    let status = sharded
        .assert_prints("status", "row 7 in ds_0.orders_0 is parked")
        .await;
    assert_eq!(status.matches("settle").count(), 2, "{status}");

    let parked = sharded
        .assert_prints("parked settle --shard ds_1", "settle --shard ds_1.orders_0")
        .await;
    assert!(!parked.contains("ds_0"), "{parked}");
    sharded
        .assert_prints("parked --limit 3", "There are more")
        .await;
    let explanation = cluster.run_json(&["explain", "settle", "30"]).await;
    assert_eq!(explanation["shard"], "ds_1.orders_0");
    assert!(explanation["owner"].is_object(), "{explanation}");
    sharded
        .assert_rejected("explain settle 8", "none of its shards")
        .await;
    for command in ["explain", "retry", "skip"] {
        sharded
            .assert_rejected(
                &format!("{command} settle 7"),
                "4 shards; choose one with `--shard`",
            )
            .await;
    }
    sharded
        .assert_rejected(
            "retry settle 7 --shard ds_2",
            "its shards are ds_0.orders_0,",
        )
        .await;

    let report = sharded
        .assert_prints("doctor", "privileges of [databases.ds_1]")
        .await;
    assert_contains(&report, "in all 4 shards: no index serves");
    assert_eq!(report.matches("CREATE INDEX").count(), 1, "{report}");
    let report = cluster.run_json(&["doctor"]).await;
    let mut checks = report["checks"].as_array().unwrap().iter();
    let last_shard = &checks.find(|check| check["sql"].is_string()).unwrap()["shards"][3];
    sharded
        .second_db
        .exec(last_shard["sql"].as_str().unwrap())
        .await;
    sharded
        .assert_prints("doctor", "in ds_1.orders_1: an index serves")
        .await;

    sharded.clear_faults().await;
    sharded
        .assert_prints(
            "skip settle 7 --shard ds_0.orders_1",
            "in ds_0.orders_1 is skipped",
        )
        .await;
    sharded
        .assert_prints("retry settle 7 --shard ds_1.orders_0", "tried again")
        .await;
    sharded.wait_for_counts("settle", 0, 2).await;
    let done_query = "SELECT COUNT(*) FROM orders_0 WHERE status = 'done'";
    assert_eq!(sharded.second_db.query_int(done_query).await, 2);
    assert_eq!(cluster.db.query_int(done_query).await, 1);
    sharded
        .assert_prints("retry settle --all", "2 row(s)")
        .await;
    assert_eq!(
        sharded.wait_for_counts("settle", 0, 0).await["skipped"]["rows"],
        1
    );
    node.shutdown().await;
}

async fn round_commands_and_forget_cover_every_shard(db: Db) {
    let sharded =
        ShardedCluster::new(db, &format!("[jobs.hourly]\n{SHARDS}\nmax_attempts = 1")).await;
    let node = sharded.cluster.start(&["hourly"]).await;
    sharded.wait_for_round("hourly", [4, 4, 0]).await;
    sharded
        .assert_prints(
            "parked hourly --round 1",
            "hourly --shard ds_1.orders_1 --round 1",
        )
        .await;
    sharded
        .assert_rejected("retry hourly --round 1 7", "4 shards")
        .await;
    sharded
        .assert_rejected("retry hourly --round 2", "not in its history")
        .await;
    sharded
        .assert_rejected("forget hourly --yes --shard ds_1", "omit `--shard`")
        .await;
    sharded.clear_faults().await;
    sharded
        .assert_prints("skip hourly --round 1 7 --shard ds_1.orders_1", "1 row(s)")
        .await;
    sharded
        .assert_prints("retry hourly --round 1", "3 row(s)")
        .await;
    sharded.wait_for_round("hourly", [7, 0, 1]).await;

    sharded
        .assert_prints("forget hourly --yes", "no history")
        .await;
    assert_eq!(
        sharded.wait_for_counts("hourly", 0, 0).await["skipped"]["rows"],
        0
    );
    sharded
        .assert_prints("trigger hourly --at 2020-01-01T00:00:00Z", "will start")
        .await;
    sharded.wait_for_round("hourly", [8, 0, 0]).await;
    assert_eq!(sharded.cluster.handled.get_keys().len(), 15);
    node.shutdown().await;
}

async fn unreachable_database_is_named_while_others_are_managed(db: Db) {
    let sharded = ShardedCluster::new(db, "").await;
    let (cluster, proxy) = (
        &sharded.cluster,
        Proxy::start(sharded.second_db.get_url()).await,
    );
    sharded.configure(proxy.get_url(), &format!("[jobs.settle]\n{SHARDS}"));
    let node = cluster.start(&["settle"]).await;
    sharded.wait_for_counts("settle", 0, 4).await;
    proxy.set_fault(Fault::Reset);

    let job = cluster
        .wait_for_job_status("settle", |job| job["state"] == "failing")
        .await;
    assert_contains(job["problem"].as_str().unwrap(), "`ds_1`");
    assert_eq!(job["parked"], json!({ "kind": "at_least", "rows": 2 }));
    assert_eq!(job["backlog"], json!({ "kind": "unknown" }));
    assert_eq!(job["databases"][1]["unreadable"], 2);
    let parked = cluster.run_json(&["parked"]).await;
    assert_eq!(parked["rows"].as_array().unwrap().len(), 2);
    assert_contains(parked["problems"][0].as_str().unwrap(), "`ds_1`");
    sharded
        .assert_prints("explain settle 10", "ds_0.orders_0")
        .await;
    sharded
        .assert_rejected("skip settle 10", "add `--shard ds_0.orders_0`")
        .await;
    sharded
        .assert_rejected("forget settle --yes", "nothing was dropped")
        .await;
    sharded
        .assert_rejected("migrate", "[databases.ds_1] could not be migrated")
        .await;
    let doctor = cluster.run(&["doctor"]).await;
    assert_eq!(doctor.exit_code, 1);
    assert_contains(&doctor.stdout, "ds_0.orders_0, ds_0.orders_1: its SQL runs");

    sharded.clear_faults().await;
    sharded.assert_prints("pause settle", "is paused").await;
    sharded
        .assert_rejected("resume settle", "is resumed. Some shards were not reached")
        .await;
    sharded
        .assert_rejected(
            "retry settle --all",
            "2 row(s) of settle will be tried again. Some",
        )
        .await;
    cluster.wait_for_handled_count(6).await;
    proxy.set_fault(Fault::Pass);
    sharded.wait_for_counts("settle", 0, 2).await;
    node.shutdown().await;
}

async fn shard_that_paused_itself_is_shown_and_forgotten_alone(db: Db) {
    let sharded = ShardedCluster::new(db, &format!("[jobs.archive]\n{SHARDS}")).await;
    sharded.clear_faults().await;
    let node = sharded.cluster.start(&["archive"]).await;
    sharded.wait_for_counts("archive", 0, 0).await;
    sharded
        .second_db
        .exec("DELETE FROM nacos_partition_ledger")
        .await;
    let job = sharded
        .cluster
        .wait_for_job_status("archive", |job| job["state"] == "paused")
        .await;
    assert_contains(
        job["paused"].as_str().unwrap(),
        "ds_1.orders_0, ds_1.orders_1: table",
    );

    sharded
        .assert_prints(
            "forget archive --yes --shard ds_1.orders_0",
            "no history in",
        )
        .await;
    sharded
        .assert_prints("resume archive", "with its paused shard(s) ds_1.orders_1")
        .await;
    sharded.wait_for_counts("archive", 0, 0).await;
    let mut keys = sharded.cluster.handled.get_keys();
    keys.retain(|key| *key != 7);
    keys.sort();
    assert_eq!(keys, [10, 20, 30, 30, 40, 40]);
    node.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium: run tests/run"]
async fn dashboard_and_gauges_show_shards_as_one_job() {
    let settings = format!("{LISTEN}[jobs.settle]\n{SHARDS}");
    let sharded = ShardedCluster::new(Db::new(Dialect::Sqlite).await, &settings).await;
    let node = sharded.cluster.start(&["settle"]).await;
    let url = format!("http://{}", node.admin_addr().unwrap());
    let mut page = Browser::open(&url).await;
    page.wait_for_text("#databases tbody tr:nth-child(2)", "ds_1")
        .await;
    page.wait_for_text("#tabs", "Parked\n4").await;
    page.click("#tabs", "Parked").await;
    let last_row = "#failures li:nth-child(4)";
    page.wait_for_text(last_row, "ds_1.orders_1").await;
    page.click(last_row, "Skip").await;
    page.wait_for_text("#toast", "row 7 of settle in ds_1.orders_1 is skipped")
        .await;
    page.click(last_row, "7").await;
    page.wait_for_text("#explain", "An operator has skipped the row")
        .await;

    page.click("#tabs", "Overview").await;
    sharded.second_db.exec("DROP TABLE orders_0").await;
    page.wait_for_text("#databases", "1 shard(s) cannot be read")
        .await;
    page.wait_for_text("#summary", "ds_1.orders_0").await;
    let database_label = format!("database=\"{}\"", sharded.cluster.db.get_url());
    for (name, expected) in [
        ("backlog", "NaN"),
        ("parked", "2"),
        ("unreadable_shards", "1"),
    ] {
        let prefix = format!("nacos_partition_{name}{{");
        wait_until("the job's only series has the expected value", async || {
            let metrics = get_body(build_get_request(&url, "/metrics")).await;
            let lines = metrics
                .lines()
                .filter(|it| it.starts_with(&prefix) && it.contains(&database_label));
            Vec::from_iter(lines.filter_map(|line| line.rsplit(' ').next())) == [expected]
        })
        .await;
    }
    node.shutdown().await;
}

async fn trigger_sql_covers_only_the_selected_shards(db: Db) {
    let sharded = ShardedCluster::new(db, &format!("[jobs.settle]\n{SHARDS}")).await;
    sharded.cluster.register(&["settle"]).await;
    sharded
        .assert_rejected("trigger-sql settle", "several databases")
        .await;
    for (selector, db, expected) in [
        ("ds_0.orders_1", &sharded.cluster.db, &[1][..]),
        ("ds_1", &sharded.second_db, &[0, 1]),
    ] {
        let line = format!("trigger-sql settle --shard {selector}");
        db.exec(&sharded.assert_prints(&line, "TRIGGER").await)
            .await;
        let query = "SELECT DISTINCT right(tgrelid::regclass::text, 1)::int8 FROM pg_trigger \
                     WHERE tgrelid::regclass::text LIKE 'orders%' ORDER BY 1";
        assert_eq!(db.query_ints(query).await, expected, "{selector}");
    }
}
