//! The overview and explain tabs, and the list of nodes.

use nacos_partition_tests::wait_until;

use super::create_cluster;
use crate::browser::Browser;
use crate::http::start_admin_node;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium: run tests/run"]
async fn overview_shows_progress_slots_and_killed_node() {
    let cluster = create_cluster(6, "id IN (2, 5)").await;
    let (first, url) = start_admin_node(&cluster, "", &["hourly"]).await;
    let mut page = Browser::open(&url).await;
    page.wait_for_text("#round", "Round 1").await;
    page.wait_for_text("#progress", "66% done: 4 of 6 rows")
        .await;
    page.wait_for_text("#slots", "id mod 1").await;
    page.wait_for_text("#slots td[data-label=Backlog]", "2")
        .await;
    let status = cluster.run_json(&["status"]).await;
    let host = status["nodes"][0]["host"].as_str().unwrap();
    page.wait_for_text("#nodes", host).await;

    let second = cluster.start(&["hourly"]).await;
    page.wait_for_text("#slots", "id mod 2").await;
    page.wait_for_text("#slots", &second.id().unwrap().to_string())
        .await;
    page.wait_for_value("document.querySelectorAll('.curve').length", 2)
        .await;
    second.shutdown().await;

    let mut process = cluster.spawn_external_node("archive", "payments").await;
    page.wait_for_text("#jobs", "archive").await;
    process.kill().await.unwrap();
    page.wait_for_text("#nodes", "down since").await;
    let select = "SELECT COUNT(*) FROM nacos_partition_evictions";
    wait_until("the node is evicted", async || {
        cluster.db.query_int(select).await > 0
    })
    .await;
    page.reload().await;
    page.wait_for_text("#nodes", "down since").await;
    first.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium: run tests/run"]
async fn overview_shows_trend_time_left_and_throttle_signal() {
    let cluster = create_cluster(5000, "FALSE").await;
    cluster.db.exec("CREATE TABLE freezes (id INT)").await;
    let settings =
        "[jobs.settle]\nrate = '20/s'\n[throttle]\nquery = 'SELECT COUNT(*) FROM freezes'";
    let (node, url) = start_admin_node(&cluster, settings, &["settle"]).await;
    let mut page = Browser::open(&url).await;
    page.wait_for_text("#summary", "falling by").await;
    page.wait_for_value(r"/Time left\n\d+ min/.test(summary.innerText)", true)
        .await;

    cluster.db.exec("INSERT INTO freezes VALUES (1), (2)").await;
    page.wait_for_text("#summary", "Throttled by the throttle query: no row starts")
        .await;
    page.wait_for_text("#summary", "is 2, above the limit of 0")
        .await;
    cluster.db.exec("DROP TABLE freezes").await;
    page.wait_for_text("#summary", "the throttle query is unknown")
        .await;
    node.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium: run tests/run"]
async fn explain_shows_state_and_conditions_of_each_row() {
    let cluster = create_cluster(3, "id = 2").await;
    let (node, url) = start_admin_node(&cluster, "", &["in_order"]).await;
    let mut page = Browser::open(&url).await;
    page.wait_for_text("#jobs", "1 parked").await;
    page.click("#tabs", "Explain").await;
    for (key, selector, expected) in [
        ("x", "#explain", "`x` is not a value of the key column"),
        ("9", "#explain", "The table has no such row"),
        ("1", ".condition", "false\nstatus = 'new'"),
        ("3", "#explain", "An earlier row of its ordered_by group"),
    ] {
        page.submit_text("#explain", key).await;
        page.wait_for_text(selector, expected).await;
        assert_eq!(page.evaluate("document.activeElement.name").await, "key");
    }
    page.click("#explain dl", "2").await;
    page.wait_for_text("#explain", "card declined").await;
    page.wait_for_value("document.querySelector('#explain input').value", "2")
        .await;
    page.click("#explain", "Skip").await;
    page.wait_for_text("#explain", "An operator has skipped the row")
        .await;
    cluster.wait_for_handled_count(2).await;
    assert_eq!(cluster.handled.get_keys(), [1, 3]);
    node.shutdown().await;
}
