//! The lists of parked, retrying and skipped rows, and the commands on them.

use std::sync::Mutex;

use nacos_partition::{JobContext, Outcome, partitioned_job};
use nacos_partition_tests::wait_until;
use serde_json::json;

use super::{MARKUP, MountedNode, ProxyMode, create_cluster, select_row, wait_for_keys};
use crate::browser::Browser;
use crate::fixture::Cluster;
use crate::http::start_admin_node;

const FOCUSED_TEXT: &str = "document.activeElement.innerText";
const ROW_OFFSETS: &str = "[...document.querySelectorAll('#failures li')].map(e => e.getBoundingClientRect().y + scrollY)";

async fn list_skipped_keys(cluster: &Cluster) -> Vec<i64> {
    let select = "SELECT n FROM nacos_partition_failures WHERE skipped <> 0 ORDER BY n";
    cluster.db.query_ints(select).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium: run tests/run"]
async fn every_failed_row_is_reachable_with_its_whole_error() {
    let cluster = create_cluster(45, "TRUE").await;
    let long_error = format!("{}last word", "a long error text, ".repeat(40));
    cluster.set_handler_error("id = 45", &long_error).await;
    let insert = format!("INSERT INTO tags VALUES ('{MARKUP}')");
    cluster.db.exec(&insert).await;
    let (node, url) = start_admin_node(&cluster, "", &["long_backoff", "settle", "tag"]).await;
    let mut page = Browser::open(&url).await;
    page.wait_for_text("#tabs", "Retrying\n45").await;
    page.click("#tabs", "Retrying").await;
    page.wait_for_text(&select_row(20), "next try").await;

    page.click("#jobs", "settle").await;
    page.wait_for_text("#tabs", "Parked\n45").await;
    page.click("#tabs", "Parked").await;
    wait_for_keys(&mut page, 1..=20).await;
    for (label, keys) in [("Next", 21..=40), ("Next", 41..=45), ("Previous", 21..=40)] {
        page.click("#failures", label).await;
        wait_for_keys(&mut page, keys).await;
        assert_eq!(page.evaluate(FOCUSED_TEXT).await, label);
    }
    page.submit_text("#failures", "45").await;
    wait_for_keys(&mut page, [45]).await;
    page.wait_for_text(&select_row(1), &long_error).await;
    page.submit_text("#failures", "99").await;
    page.wait_for_text("#failures", "No key contains “99”")
        .await;

    page.set_fragment("#tag/parked").await;
    wait_for_keys(&mut page, [MARKUP]).await;
    page.wait_for_text("#failures .error", MARKUP).await;
    page.click(&select_row(1), "Skip").await;
    page.wait_for_text("#toast", MARKUP).await;
    page.click(&select_row(1), MARKUP).await;
    page.wait_for_text("#explain", "An operator has skipped the row")
        .await;
    page.click("#tabs", "Audit").await;
    page.wait_for_text("#audit", MARKUP).await;
    let effects = page.evaluate("[document.images.length, 'ran' in window]");
    assert_eq!(effects.await, json!([0, false]));
    node.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium: run tests/run"]
async fn row_commands_apply_once_and_outlast_restart() {
    let cluster = create_cluster(7, "TRUE").await;
    let mounted = MountedNode::start(&cluster, &["settle"]).await;
    let mut page = mounted.open_page("").await;
    page.wait_for_text("#tabs", "Parked\n7").await;
    page.click("#tabs", "Parked").await;
    wait_for_keys(&mut page, 1..=7).await;
    let offsets = page.evaluate(ROW_OFFSETS).await;

    // The pointer stays, and clicks again while the command is in flight and after it.
    let skip_button = page.locate_control(&select_row(1), "Skip").await;
    mounted.proxy_mode.send_replace(ProxyMode::Hold);
    page.click_at(skip_button, 1).await;
    page.wait_for_value("document.activeElement.ariaBusy", "true")
        .await;
    page.click_at(skip_button, 1).await;
    mounted.proxy_mode.send_replace(ProxyMode::Forward);
    page.wait_for_text(&select_row(1), "skipped").await;
    page.click_at(skip_button, 2).await;
    page.click_at(skip_button, 1).await;
    page.press_enter().await;
    assert_eq!(page.evaluate(FOCUSED_TEXT).await, "Skip");

    for position in [2, 3, 4] {
        page.click(&select_row(position), "").await;
    }
    page.click("#bulk-actions", "Skip selected").await;
    page.wait_for_text(&select_row(4), "skipped").await;
    assert_eq!(list_skipped_keys(&cluster).await, [1, 2, 3, 4]);
    let audit = cluster.run_json(&["audit"]).await;
    assert_eq!(audit["entries"].as_array().unwrap().len(), 2, "{audit}");

    cluster.set_handler_error("TRUE", "").await;
    page.click(&select_row(2), "Undo skip").await;
    page.wait_for_text(&select_row(2), "restored").await;
    page.click(&select_row(5), "Retry").await;
    page.wait_for_text(&select_row(5), "queued").await;
    assert_eq!(page.evaluate(FOCUSED_TEXT).await, "Retry");
    assert_eq!(page.evaluate(ROW_OFFSETS).await, offsets);

    page.click("#tabs", "Skipped").await;
    wait_for_keys(&mut page, [1, 3, 4]).await;
    page.click(&select_row(2), "Undo skip").await;
    page.wait_for_text(&select_row(2), "restored").await;
    page.click("#tabs", "Parked").await;
    page.click("#bulk-actions", "Retry all").await;
    page.click("dialog", "Retry all").await;
    page.wait_for_text("#failures", "None.").await;
    assert_eq!(page.evaluate(FOCUSED_TEXT).await, "Retry all");

    mounted.node.shutdown().await;
    cluster.run_until_done(&["settle"]).await;
    let select = "SELECT id FROM orders WHERE status = 'new' ORDER BY id";
    assert_eq!(cluster.db.query_ints(select).await, [1, 4]);
    assert_eq!(list_skipped_keys(&cluster).await, [1, 4]);
}

/// The idempotency key of each call of `confirm` and `review`.
static LINE_CALLS: Mutex<Vec<String>> = Mutex::new(Vec::new());

fn park_first_call(context: &JobContext) -> Outcome {
    let (mut calls, key) = (LINE_CALLS.lock().unwrap(), context.idempotency_key());
    let is_first = !calls.contains(&key);
    calls.push(key);
    if is_first {
        Outcome::park("no")
    } else {
        Outcome::Done
    }
}

#[partitioned_job(table = "order_lines", key = "tenant, code")]
async fn confirm(_key: (i64, String), context: JobContext) -> Outcome {
    park_first_call(&context)
}

#[partitioned_job(table = "order_lines", key = "tenant, code", every = "365d")]
async fn review(_key: (i64, String), context: JobContext) -> Outcome {
    park_first_call(&context)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium: run tests/run"]
async fn retry_and_skip_buttons_select_row_by_composite_key() {
    let cluster = create_cluster(0, "FALSE").await;
    let lines = r#"CREATE TABLE order_lines (tenant INT, code TEXT, PRIMARY KEY (tenant, code));
        INSERT INTO order_lines VALUES (-1, 'it''s "a" #1'), (2, '')"#;
    cluster.db.exec(lines).await;
    let (node, url) = start_admin_node(&cluster, "", &["confirm", "review"]).await;
    let mut page = Browser::open(&url).await;
    for job in ["confirm", "review"] {
        page.click("#jobs", job).await;
        page.wait_for_text("#job h2", job).await;
        if job == "review" {
            page.click("#tabs", "Rounds").await;
            page.click("#rounds tbody", "2").await;
            page.wait_for_text(&select_row(2), "round 1").await;
        } else {
            page.wait_for_text("#tabs", "Parked\n2").await;
            page.click("#tabs", "Parked").await;
        }
        page.wait_for_text(&select_row(2), "2 ''").await;
        page.click(&select_row(2), "Skip").await;
        page.wait_for_text(&select_row(2), "skipped").await;
        page.click(&select_row(1), "Retry").await;
        let count_calls = |tenant: &str| {
            let is_match =
                |key: &&String| key.contains(job) && key.contains(&format!(":{tenant},"));
            LINE_CALLS.lock().unwrap().iter().filter(is_match).count()
        };
        wait_until("the row has run again", async || count_calls("-1") == 2).await;
        assert_eq!(count_calls("2"), 1, "{job}");
    }
    node.shutdown().await;
}
