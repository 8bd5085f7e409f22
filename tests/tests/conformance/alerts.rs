//! Alerts, against a mock of the chat services on loopback.

use std::sync::{Arc, Mutex};

use axum::extract::{Path, RawQuery};
use axum::http::StatusCode;
use axum::{Json, Router, routing};
use nacos_partition::control::{RowSet, Tuning};
use nacos_partition_tests::{Fault, Proxy};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::support::*;

job!(
    alerted(i64),
    filter = "status = 'new'",
    set = "status = 'done'"
);
job!(unalerted(i64));
job!(alerted_rounds(i64), every = "1h", deadline = "1s");

on_every_database!(cluster_sends_one_message_and_a_later_node_sends_the_recovery);

/// In each URL and secret.
const TOKEN: &str = "hunter2-token";

/// The first segment of the path, the query and the body.
type Request = (String, String, Value);

struct MockService {
    address: String,
    requests: Arc<Mutex<Vec<Request>>>,
    _server: JoinSet<()>,
}

impl MockService {
    /// `/hanging` never responds. `/error` and `/refusing` fail once, and quote the URL.
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let recorded = requests.clone();
        let respond = async move |Path((name, token)): Path<(String, String)>,
                                  RawQuery(query): RawQuery,
                                  Json(body): Json<Value>| {
            let is_first = {
                let mut requests = recorded.lock().unwrap();
                let is_first = requests.iter().all(|request| request.0 != name);
                requests.push((name.clone(), query.unwrap_or_default(), body));
                is_first
            };
            let (status, body) = match &*name {
                "hanging" => std::future::pending().await,
                "error" if is_first => (StatusCode::BAD_GATEWAY, json!(token)),
                "refusing" if is_first => {
                    (StatusCode::OK, json!({"errcode": 310000, "errmsg": token}))
                }
                "feishu" => (StatusCode::OK, json!({"code": 0})),
                "slack" | "webhook" => (StatusCode::OK, json!("ok")),
                _ => (StatusCode::OK, json!({"errcode": 0})),
            };
            (status, Json(body))
        };
        let router = Router::new().route("/{name}/{token}", routing::post(respond));
        let (address, mut server) = (listener.local_addr().unwrap(), JoinSet::new());
        server.spawn(async { axum::serve(listener, router).await.unwrap() });
        Self {
            address: address.to_string(),
            requests,
            _server: server,
        }
    }

    /// A line of `Nacos.toml`, from the name and the further keys of each destination.
    fn build_setting(&self, destinations: &[(&str, &str)]) -> String {
        let build_table = |(name, keys): &(&str, &str)| {
            format!(
                "{{ url = 'http://{}/{name}/{TOKEN}', {keys} }}",
                self.address
            )
        };
        let tables = Vec::from_iter(destinations.iter().map(build_table));
        format!("alerts = [{}]", tables.join(", "))
    }

    fn add_webhook(&self, job: Job) -> Job {
        job.with_setting(&self.build_setting(&[("webhook", "kind = 'webhook'")]))
    }

    fn list_requests(&self, name: &str) -> Vec<Request> {
        let requests = self.requests.lock().unwrap();
        Vec::from_iter(requests.iter().filter(|it| it.0 == name).cloned())
    }

    async fn wait_for_request(&self, name: &str, index: usize) -> Request {
        let description = format!("`{name}` has request {index}");
        wait_until(&description, async || {
            self.list_requests(name).len() > index
        })
        .await;
        self.list_requests(name).remove(index)
    }

    /// Waits until the latest alert of `event` has `is_resolved`, and returns it. Meanwhile it ages
    /// the stored send times, in place of waiting for a minute.
    async fn wait_for_alert(&self, db: &Db, event: &str, is_resolved: bool) -> Value {
        let find_alert = || {
            let requests = self.list_requests("webhook").into_iter();
            let alerts = requests.flat_map(|it| it.2["alerts"].as_array().unwrap().clone());
            let latest = alerts.rev().find(|alert| alert["event"] == event);
            latest.filter(|alert| alert["resolved"] == is_resolved)
        };
        wait_until(
            &format!("`{event}` has resolved={is_resolved}"),
            async || {
                // Drops the leading digit, which is 1 until 2033.
                db.exec(
                    "UPDATE nacos_partition_jobs SET alerts = REPLACE(alerts, 'at\":1', 'at\":') \
                 WHERE alerts LIKE '%at\":1%'",
                )
                .await;
                sleep_millis(250).await;
                find_alert().is_some()
            },
        )
        .await;
        find_alert().unwrap()
    }
}

fn park_rows(job: Job, error: &'static str) -> Job {
    job.with_script(move |call| match call.context.attempt() {
        1 if call.get_id() <= 3 => vec![Return(Outcome::park(error))],
        _ => Vec::new(),
    })
}

async fn cluster_sends_one_message_and_a_later_node_sends_the_recovery(db: Db) {
    create_orders(&db, 1..=10).await;
    let mock = MockService::start().await;
    let setting = mock.build_setting(&[("webhook", "kind = 'webhook', jobs = ['alerted']")]);
    let silent = park_rows(Job::from_names(&db, &["alerted", "unalerted"]), "declined");
    let job = silent.clone().with_setting(&setting);
    // The oldest node has no alerts, as during the deploy that adds them.
    let _oldest = silent.start().await;
    wait_for_row_count(&db, "nacos_partition_failures WHERE next_at IS NULL", 6).await;
    let nodes = [job.start().await, job.start().await];
    let (_, _, body) = mock.wait_for_request("webhook", 0).await;
    let [alert] = &body["alerts"].as_array().unwrap()[..] else {
        panic!("expected one alert: {body}");
    };
    assert_eq!(alert["event"], "rows_parked");
    assert_eq!(alert["command"], "nacos-partition parked alerted");
    let text = body["text"].as_str().unwrap();
    let service = body["service"].as_str().unwrap();
    assert_contains_all(text, &["alerted: 3 row(s) parked", "declined", service]);

    nodes[0].stop().await;
    sleep_millis(4000).await;
    assert_eq!(mock.list_requests("webhook").len(), 1);
    let control = nodes[1].control();
    // An operator's pause is no event.
    control.pause_job("alerted", "maintenance").await.unwrap();
    control
        .skip_rows("alerted", RowSet::from_keys([1, 2, 3_i64]))
        .await
        .unwrap();
    mock.wait_for_alert(&db, "rows_parked", true).await;
    let requests = mock.list_requests("webhook");
    assert_eq!(requests.len(), 2);
    assert_eq!(requests[1].2["alerts"].as_array().unwrap().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_gets_its_format_and_failures_neither_delay_nor_leak() {
    let db = Db::new(Dialect::Sqlite).await;
    create_orders(&db, 1..=10).await;
    let (mock, logs) = (MockService::start().await, Logs::capture(Level::DEBUG));
    let dingtalk = &format!("kind = 'dingtalk', secret = '{TOKEN}', keyword = 'on-call'");
    let feishu = &format!("kind = 'feishu', secret = '{TOKEN}', language = 'zh'");
    let setting = mock.build_setting(&[
        ("hanging", "kind = 'slack'"),
        ("error", "kind = 'wecom'"),
        ("refusing", dingtalk),
        ("feishu", feishu),
        ("slack", "kind = 'slack'"),
    ]);
    let job = park_rows(Job::new(&db, "alerted"), "<!channel> <@all>");
    // So that the first message counts all three rows.
    job.drain_and_count_parked().await;
    let node = job.with_setting(&setting).start().await;
    mock.wait_for_request("hanging", 0).await;
    insert_orders(&db, 11..=20).await;
    wait_for_pending_ids(&db, &[1, 2, 3]).await;

    let (_, _, body) = mock.wait_for_request("slack", 0).await;
    assert_contains_all(
        &body["text"].to_string(),
        &["&lt;!channel&gt; &lt;＠all&gt;"],
    );
    let (_, _, body) = mock.wait_for_request("feishu", 0).await;
    assert!(body["msg_type"] == "text" && body["sign"].is_string());
    assert_contains_all(
        &body["content"]["text"].to_string(),
        &["3 行已搁置", "＜＠all＞"],
    );
    let (_, _, body) = mock.wait_for_request("error", 1).await;
    assert_contains_all(&body["text"]["content"].to_string(), &["3 row(s) parked"]);
    let (_, query, body) = mock.wait_for_request("refusing", 1).await;
    assert_contains_all(&query, &["timestamp=", "&sign="]);
    let text = body["text"]["content"].as_str().unwrap();
    assert!(text.starts_with("on-call\n"), "{text}");

    logs.wait_for_line(&["`alerts.1`", "timed out"]).await;
    logs.wait_for_line(&["`alerts.2`", "502"]).await;
    logs.wait_for_line(&["`alerts.3`", "310000"]).await;
    assert_eq!(mock.list_requests("feishu").len(), 1);
    let status = node.control().get_status().await.unwrap();
    let stored = db.query_strings("SELECT alerts FROM nacos_partition_jobs");
    let output = format!("{status:?} {:?} {:?}", *node, stored.await);
    assert!(!output.contains(TOKEN), "{output}");
    node.stop().await;
    assert_eq!(logs.find_lines(&[TOKEN]), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn program_that_ends_with_its_job_reports_the_parked_rows() {
    let db = Db::new(Dialect::Sqlite).await;
    create_orders(&db, 1..=3).await;
    let mock = MockService::start().await;
    let job = mock.add_webhook(park_rows(Job::new(&db, "alerted"), "declined"));
    assert_eq!(job.drain_and_count_parked().await, 3);
    mock.wait_for_alert(&db, "rows_parked", false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn hung_row_exceeds_max_lag_and_its_round_is_overdue_and_closes_with_parked_rows() {
    let db = Db::new(Dialect::Sqlite).await;
    create_orders(&db, 1..=1).await;
    let mock = MockService::start().await;
    let job = Job::new(&db, "alerted_rounds")
        .with_script(|_| vec![WaitForRelease, Return(Outcome::park("declined"))]);
    let job = mock.add_webhook(job);
    let node = job.start().await;
    mock.wait_for_alert(&db, "round_overdue", false).await;
    for (max_lag, is_resolved) in [("1s", false), ("1h", true), ("1s", false)] {
        let tuning = Tuning::from_iter([("max_lag", max_lag)]);
        node.control().tune(job.get_name(), tuning).await.unwrap();
        mock.wait_for_alert(&db, "lag", is_resolved).await;
    }
    job.release();
    let alert = mock.wait_for_alert(&db, "round_parked", false).await;
    let expected = "nacos-partition parked alerted_rounds --round 1";
    assert_eq!(alert["command"], expected);
    for event in ["lag", "round_overdue"] {
        mock.wait_for_alert(&db, event, true).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn failing_job_and_its_own_pause_and_an_eviction_are_reported_and_recover() {
    let db = Db::new(Dialect::Sqlite).await;
    create_orders(&db, 1..=200).await;
    let mock = MockService::start().await;
    let job = Job::new(&db, "alerted").with_script(|call| match call.get_id() {
        ..=200 => vec![Return(Outcome::retry("unavailable"))],
        _ => Vec::new(),
    });
    let node = mock.add_webhook(job).start().await;
    // The claim of a node that has no lease.
    db.exec(
        "INSERT INTO nacos_partition_claims (job, node, claim) SELECT id, 1, \
         '{\"fingerprint\":0,\"active\":false,\"share\":null,\"carried\":[],\"quiet\":0}' \
         FROM nacos_partition_jobs",
    )
    .await;
    for event in ["failing", "node_evicted"] {
        mock.wait_for_alert(&db, event, false).await;
    }
    db.exec("UPDATE nacos_partition_jobs SET paused = 'it looks truncated', evicted_at = 1")
        .await;
    let alert = mock.wait_for_alert(&db, "paused", false).await;
    assert_contains_all(&alert["message"].to_string(), &["it looks truncated"]);
    mock.wait_for_alert(&db, "node_evicted", true).await;

    db.exec("DELETE FROM orders").await;
    insert_orders(&db, 201..=210).await;
    node.control().resume_job("alerted").await.unwrap();
    for event in ["paused", "failing"] {
        mock.wait_for_alert(&db, event, true).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn eviction_of_the_sender_of_a_sharded_job_is_reported_by_the_next_node() {
    let db = Db::new(Dialect::Postgres).await;
    create_empty_orders(&db).await;
    let (mock, proxy) = (MockService::start().await, Proxy::start(db.get_url()).await);
    let job = park_rows(Job::new(&db, "alerted"), "declined").with_job_setting("shards = 'orders'");
    let job = mock.add_webhook(job);
    let _sender = job.clone().with_url(proxy.get_url()).start().await;
    let node = job.start().await;
    proxy.set_fault(Fault::Reset);
    let alert = mock.wait_for_alert(&db, "node_evicted", false).await;
    let nodes = node.control().get_status().await.unwrap().nodes;
    let host = nodes[0].host.as_ref().unwrap();
    assert_contains_all(&alert["message"].to_string(), &[host]);
    insert_orders(&db, 1..=10).await;
    mock.wait_for_alert(&db, "rows_parked", false).await;
    proxy.set_fault(Fault::Pass);
}

#[tokio::test(flavor = "multi_thread")]
async fn alert_for_an_unknown_job_is_refused() {
    let db = Db::new(Dialect::Sqlite).await;
    let mock = MockService::start().await;
    let setting = mock.build_setting(&[("slack", "kind = 'slack', jobs = 'alertd'")]);
    let job = Job::new(&db, "alerted").with_setting(&setting);
    assert_contains_all(&job.get_startup_error().await, &["alertd", "no such job"]);
}
