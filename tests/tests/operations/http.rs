//! The admin routes: access control, metrics and probes.

use std::net::SocketAddr;

use axum::Router;
use metrics_exporter_prometheus::PrometheusBuilder;
use nacos_partition::Node;
use nacos_partition_tests::{Db, Dialect, Server, ServerKind, get_service_address, wait_until};
use reqwest::{Client, RequestBuilder};
use serde_json::json;
use tokio::net::TcpListener;

use crate::fixture::{Cluster, assert_contains};

pub const LISTEN: &str = "[admin]\nlisten = '127.0.0.1:0'\n";

/// Starts a node that serves the dashboard, and returns its URL too.
pub async fn start_admin_node(
    cluster: &Cluster,
    settings: &str,
    jobs: &[&'static str],
) -> (Node, String) {
    cluster.configure(cluster.db.get_url(), &format!("{LISTEN}{settings}"));
    let node = cluster.start(jobs).await;
    let url = format!("http://{}", node.admin_addr().unwrap());
    (node, url)
}

/// Serves an application's router until the test ends.
pub async fn serve_router(app: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

fn build_client() -> Client {
    Client::builder().no_proxy().build().unwrap()
}

pub fn build_get_request(url: &str, path: &str) -> RequestBuilder {
    build_client().get(format!("{url}{path}"))
}

fn build_pause_request(url: &str) -> RequestBuilder {
    build_client()
        .post(format!("{url}/api/steer"))
        .json(&json!({ "job": "settle", "action": "pause", "reason": "test" }))
}

async fn get_status_code(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

pub async fn get_body(request: RequestBuilder) -> String {
    request.send().await.unwrap().text().await.unwrap()
}

pub async fn count_paused_jobs(cluster: &Cluster) -> i64 {
    cluster
        .db
        .query_int("SELECT COUNT(paused) FROM nacos_partition_jobs")
        .await
}

#[tokio::test(flavor = "multi_thread")]
async fn listener_is_opt_in_and_port_conflict_is_reported() {
    let cluster = Cluster::new(Db::new(Dialect::Sqlite).await, 0).await;
    let unconfigured = cluster.start(&["settle"]).await;
    assert_eq!(unconfigured.admin_addr(), None);
    unconfigured.shutdown().await;

    let (node, _) = start_admin_node(&cluster, "", &["settle"]).await;
    let address: SocketAddr = node.admin_addr().unwrap();
    cluster.configure(
        cluster.db.get_url(),
        &format!("[admin]\nlisten = '{address}'"),
    );
    let Err(error) = cluster.try_start(&["settle"]).await else {
        panic!("two nodes share a port")
    };
    assert_contains(&error.to_string(), "`admin.listen`");
    node.shutdown().await;
    cluster.start(&["settle"]).await.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn routes_without_token_accept_only_local_same_site_requests() {
    let cluster = Cluster::new(Db::new(Dialect::Sqlite).await, 0).await;
    let (node, url) = start_admin_node(&cluster, "", &["settle"]).await;
    for (name, value) in [
        ("host", "rebound.example"),
        ("host", "127.0.0.1.rebound.example"),
        ("origin", "http://other.example"),
        ("origin", "null"),
        ("sec-fetch-site", "same-site"),
        ("sec-fetch-site", "cross-site"),
    ] {
        for request in [
            build_get_request(&url, "/api/status"),
            build_get_request(&url, "/metrics"),
            build_pause_request(&url),
        ] {
            assert_eq!(
                get_status_code(request.header(name, value)).await,
                403,
                "{name}: {value}"
            );
        }
    }
    let build_command_request = || build_client().post(format!("{url}/api/steer"));
    assert_eq!(
        get_status_code(build_command_request().form(&[("job", "settle"), ("action", "pause")]))
            .await,
        415
    );
    // Just above the limit. A client that still has much to send would get a reset instead.
    assert_eq!(
        get_status_code(
            build_command_request()
                .json(&json!({ "job": "x".repeat(256 * 1024), "action": "resume" }))
        )
        .await,
        413
    );
    assert_eq!(
        get_status_code(
            build_command_request().json(&json!({ "job": "nobody", "action": "resume" }))
        )
        .await,
        400
    );
    // Without the peer address, the router must treat every request as remote.
    let mounted = serve_router(Router::new().nest("/jobs", node.admin_router())).await;
    assert_contains(
        &get_body(build_pause_request(&format!("{mounted}/jobs"))).await,
        "set `admin.token`",
    );
    assert_eq!(count_paused_jobs(&cluster).await, 0);

    assert_eq!(
        get_status_code(build_pause_request(&url).header("origin", &url)).await,
        200
    );
    assert_eq!(count_paused_jobs(&cluster).await, 1);
    node.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn token_is_required_except_for_page_and_probes() {
    let cluster = Cluster::new(Db::new(Dialect::Sqlite).await, 0).await;
    let (node, url) =
        start_admin_node(&cluster, "token = 'open sesame'", &["hourly", "settle"]).await;
    let build_guarded_requests = || {
        [
            build_get_request(&url, "/api/status"),
            build_get_request(&url, "/api/rows?state=parked"),
            build_get_request(&url, "/api/explain?job=settle&key=1"),
            build_get_request(&url, "/api/rounds?job=hourly"),
            build_get_request(&url, "/api/audit?job=settle"),
            build_get_request(&url, "/metrics"),
            build_pause_request(&url),
        ]
    };
    for (anonymous, wrong) in build_guarded_requests()
        .into_iter()
        .zip(build_guarded_requests())
    {
        assert_eq!(
            [
                get_status_code(anonymous).await,
                get_status_code(wrong.bearer_auth("open sesam")).await
            ],
            [401, 401]
        );
    }
    assert_eq!(count_paused_jobs(&cluster).await, 0);
    for request in build_guarded_requests() {
        assert_eq!(
            get_status_code(
                request
                    .bearer_auth("open sesame")
                    .header("host", "jobs.example")
            )
            .await,
            200
        );
    }
    let page = get_body(build_get_request(&url, "/")).await;
    assert!(page.contains("page-modules") && !page.contains("sesame") && !page.contains("settle"));
    assert_eq!(
        get_status_code(build_get_request(&url, "/healthz")).await,
        200
    );
    node.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn database_outage_fails_readiness_but_not_liveness() {
    let mut server = Server::start(ServerKind::Postgres).await;
    let cluster = Cluster::new(Db::create_on_server(server.get_url()).await, 0).await;
    let (node, url) = start_admin_node(&cluster, "", &["settle"]).await;
    wait_until("it is ready", async || {
        get_status_code(build_get_request(&url, "/readyz")).await == 200
    })
    .await;
    server.stop().await;
    wait_until("it is not ready", async || {
        get_status_code(build_get_request(&url, "/readyz")).await == 503
    })
    .await;
    assert_eq!(
        get_status_code(build_get_request(&url, "/healthz")).await,
        200
    );
    wait_until("the status fails", async || {
        get_status_code(build_get_request(&url, "/api/status")).await == 503
    })
    .await;
    server.restart().await;
    wait_until("it is ready again", async || {
        get_status_code(build_get_request(&url, "/readyz")).await == 200
    })
    .await;
    wait_until("the status is back", async || {
        get_status_code(build_get_request(&url, "/api/status")).await == 200
    })
    .await;
    node.shutdown().await;
}

/// The labels of a job on a SQLite database.
fn format_labels(cluster: &Cluster, node_index: u32, table: &str, job: &str) -> String {
    let database = cluster.db.get_url().split('?').next().unwrap();
    format!(r#"database="{database}",node_index="{node_index}",table="{table}",job_name="{job}""#)
}

/// Waits until one scrape has every line of `expected`, which omits the metrics' prefix.
async fn wait_for_series(scrape: impl AsyncFn() -> String, expected: &[String]) -> String {
    let mut metrics = String::new();
    wait_until(&format!("the metrics contain {expected:#?}"), async || {
        metrics = scrape().await;
        let has_line = |line| metrics.contains(&format!("\nnacos_partition_{line}\n"));
        expected.iter().all(has_line)
    })
    .await;
    metrics
}

/// Refreshes the gauges of the node at `url`, and returns the metrics of the whole process.
async fn scrape_metrics(url: &str) -> String {
    get_body(build_get_request(url, "/api/status")).await;
    get_body(build_get_request(url, "/metrics")).await
}

#[tokio::test(flavor = "multi_thread")]
async fn same_job_name_on_two_databases_has_separate_series() {
    let (mut nodes, mut expected) = (Vec::new(), Vec::new());
    for parked_count in [2, 0] {
        let cluster = Cluster::new(Db::new(Dialect::Sqlite).await, 5).await;
        cluster
            .set_handler_error(&format!("id <= {parked_count}"), "broken")
            .await;
        let (node, url) = start_admin_node(&cluster, "", &["settle"]).await;
        let labels = format_labels(&cluster, 0, "orders", "settle");
        expected.extend([
            format!("parked{{{labels}}} {parked_count}"),
            format!(
                r#"rows_total{{{labels},outcome="done"}} {}"#,
                5 - parked_count
            ),
        ]);
        wait_for_series(async || scrape_metrics(&url).await, &expected).await;
        nodes.push((node, cluster));
    }
    for (node, _cluster) in nodes {
        node.shutdown().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_nodes_on_one_database_have_separate_series() {
    let cluster = Cluster::new(Db::new(Dialect::Sqlite).await, 4).await;
    let (first, url) = start_admin_node(&cluster, "", &["settle"]).await;
    let format_done = |node_index, row_count| {
        let labels = format_labels(&cluster, node_index, "orders", "settle");
        format!(r#"rows_total{{{labels},outcome="done"}} {row_count}"#)
    };
    wait_for_series(async || scrape_metrics(&url).await, &[format_done(0, 4)]).await;
    let second = cluster.start(&["settle"]).await;
    let database = cluster.db.get_url().split('?').next().unwrap();
    let lapses = format!(r#"lease_lapses_total{{database="{database}",node_index="1"}} "#);
    let expected = [format_done(0, 4), format_done(1, 0)];
    wait_for_series(async || scrape_metrics(&url).await, &expected).await;
    wait_until("the second node has its own lease counter", async || {
        scrape_metrics(&url).await.contains(&lapses)
    })
    .await;
    second.shutdown().await;
    first.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn same_job_name_on_two_tables_has_separate_series() {
    let cluster = Cluster::new(Db::new(Dialect::Sqlite).await, 1).await;
    cluster.set_handler_error("id = 1", "broken").await;
    let _other = cluster.spawn_external_node("archive", "payments").await;
    let (node, url) = start_admin_node(&cluster, "", &["archive"]).await;
    let expected = [
        ("members", "orders", 1),
        ("parked", "orders", 1),
        ("parked", "payments", 0),
    ];
    let expected = expected.map(|(name, table, value)| {
        format!(
            "{name}{{{}}} {value}",
            format_labels(&cluster, 0, table, "archive")
        )
    });
    wait_for_series(async || scrape_metrics(&url).await, &expected).await;
    node.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn served_metrics_have_help_and_no_job_label() {
    let (metrics, _) = collect_metrics("", scrape_metrics).await;
    assert_contains(&metrics, "# TYPE nacos_partition_handler_seconds histogram");
    let types = metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE nacos_partition_"));
    let names: Vec<_> = types.filter_map(|line| line.split(' ').next()).collect();
    assert!(names.len() > 10, "{metrics}");
    for name in names {
        assert_contains(&metrics, &format!("# HELP nacos_partition_{name} "));
    }
    assert!(!metrics.contains("job=\""), "{metrics}");
}

#[tokio::test(flavor = "multi_thread")]
async fn metrics_give_the_oldest_rows_and_the_last_round() {
    let cluster = Cluster::new(Db::new(Dialect::Sqlite).await, 100).await;
    let (node, url) = start_admin_node(&cluster, "", &["gated", "hourly"]).await;
    let wait_for_value = async |name: &str, job, condition: &dyn Fn(f64) -> bool| {
        let labels = format_labels(&cluster, 0, "orders", job);
        let prefix = format!("nacos_partition_{name}{{{labels}}} ");
        wait_until(&format!("{name} is as expected"), async || {
            let metrics = scrape_metrics(&url).await;
            let mut values = metrics.lines().filter_map(|it| it.strip_prefix(&prefix));
            values.any(|value| condition(value.parse().unwrap()))
        })
        .await;
    };
    let ages = ["oldest_waiting_seconds", "oldest_running_seconds"];
    for name in ages {
        wait_for_value(name, "gated", &|seconds| seconds > 1.5).await;
    }
    cluster.handled.release_handlers();
    for name in ages {
        wait_for_value(name, "gated", &|seconds| seconds == 0.0).await;
    }
    let triggered_at = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as f64;
    node.control().trigger_round("hourly").await.unwrap();
    wait_for_value("last_round", "hourly", &|number| number >= 1.0).await;
    let is_recent = |seconds| (triggered_at..triggered_at + 600.0).contains(&seconds);
    wait_for_value("last_round_timestamp_seconds", "hourly", &is_recent).await;
    node.shutdown().await;
}

/// Runs `measured` over four valid rows and one that is parked, until `scrape` reports them.
async fn collect_metrics(settings: &str, scrape: impl AsyncFn(&str) -> String) -> (String, u16) {
    let cluster = Cluster::new(Db::new(Dialect::Sqlite).await, 5).await;
    cluster.set_handler_error("id = 3", "broken").await;
    let (node, url) = start_admin_node(&cluster, settings, &["measured", "hourly"]).await;
    let expected = [
        ("rows_total", r#",outcome="done"} 4"#),
        ("rows_total", r#",outcome="park"} 1"#),
        ("handler_seconds_count", "} 5"),
        ("members", "} 1"),
        ("backlog", "} 0"),
        ("parked", "} 1"),
    ];
    let labels = format_labels(&cluster, 0, "orders", "measured");
    let expected = expected.map(|(name, suffix)| format!("{name}{{{labels}{suffix}"));
    let metrics = wait_for_series(async || scrape(&url).await, &expected).await;
    let served = get_status_code(build_get_request(&url, "/metrics")).await;
    node.shutdown().await;
    (metrics, served)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Nacos: run tests/run"]
async fn every_documented_metric_is_served() {
    // The gauge of reachability exists only in a process that uses Nacos.
    let address = get_service_address("TEST_NACOS_ADDR");
    let nacos = format!(
        "[nacos]\nserver_addr = '{address}'\nservice = 'metrics-{}'",
        fastrand::u64(..)
    );
    let (metrics, _) = collect_metrics(&nacos, async |url| {
        get_body(build_get_request(url, "/metrics")).await
    })
    .await;
    let documentation = include_str!("../../../docs/operations.md");
    let table = documentation.split("### Alerts").next().unwrap();
    let documented: Vec<_> = table
        .lines()
        .filter_map(|line| line.strip_prefix("| `nacos_partition_"))
        .collect();
    assert!(documented.len() > 10);
    for name in documented.iter().filter_map(|line| line.split('`').next()) {
        assert_contains(&metrics, &format!("# TYPE nacos_partition_{name} "));
        assert_contains(&metrics, &format!("# HELP nacos_partition_{name} "));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn application_recorder_receives_metrics() {
    // The global recorder cannot be replaced, so this test runs itself in a child process.
    if std::env::var_os("OWN_RECORDER").is_none() {
        let mut child = tokio::process::Command::new(std::env::current_exe().unwrap());
        let child = child
            .arg("application_recorder_receives_metrics")
            .env("OWN_RECORDER", "1")
            .output();
        return assert_contains(
            &String::from_utf8_lossy(&child.await.unwrap().stdout),
            "ok. 1 passed",
        );
    }
    let recorder = PrometheusBuilder::new().install_recorder().unwrap();
    assert_eq!(
        collect_metrics("", async |_| recorder.render()).await.1,
        404
    );
}
