//! What the page shows when it gets no data.

use nacos_partition_tests::{Db, Server, ServerKind};

use super::{MountedNode, ProxyMode, create_cluster, select_row};
use crate::browser::Browser;
use crate::fixture::Cluster;
use crate::http::{count_paused_jobs, start_admin_node};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium: run tests/run"]
async fn proxy_faults_and_unknown_routes_have_plain_messages() {
    let cluster = create_cluster(1, "TRUE").await;
    let mounted = MountedNode::start(&cluster, &["settle"]).await;
    let mut page = mounted.open_page("#setle").await;
    page.wait_for_text("#content", "No job is named “setle”")
        .await;
    page.set_fragment("#100%").await;
    page.wait_for_text("#content", "No job is named “100%”")
        .await;
    page.set_fragment("#settle/parkd").await;
    page.wait_for_text("#content", "no tab “parkd”").await;
    page.click("#tabs", "Parked").await;
    page.wait_for_text(&select_row(1), "card declined").await;

    // The age must be shown before the request times out, which sets `#fault`.
    mounted.proxy_mode.send_replace(ProxyMode::Hold);
    let is_age_shown = r"/^updated \d+ s ago$/.test(connection.innerText) && !window.fault";
    page.wait_for_value(is_age_shown, true).await;
    mounted.proxy_mode.send_replace(ProxyMode::Forward);
    page.wait_for_text("#connection", "live").await;

    mounted.proxy_mode.send_replace(ProxyMode::BadGateway);
    let message = "A proxy answered in place of the node (HTTP 502).";
    page.wait_for_value("fault.innerText", message).await;
    page.click(&select_row(1), "Skip").await;
    page.wait_for_text("#toast", "may still have been applied")
        .await;
    page.wait_for_text(&select_row(1), "parked").await;
    mounted.proxy_mode.send_replace(ProxyMode::Forward);
    page.wait_for_text("#connection", "live").await;
    mounted.node.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium and PostgreSQL: run tests/run"]
async fn database_outage_keeps_last_data_and_page_recovers() {
    let mut server = Server::start(ServerKind::Postgres).await;
    let cluster = Cluster::new(Db::create_on_server(server.get_url()).await, 1).await;
    cluster.set_handler_error("TRUE", "card declined").await;
    let (node, url) = start_admin_node(&cluster, "", &["settle"]).await;
    let mut page = Browser::open(&url).await;
    page.wait_for_text("#jobs", "1 parked").await;

    server.stop().await;
    page.wait_for_text("#fault", "The request failed").await;
    page.wait_for_text("#connection", "updated").await;
    page.wait_for_text("#jobs", "1 parked").await;
    page.click("#tabs", "Parked").await;
    page.wait_for_text("#failures", "The request failed").await;
    page.click("#job", "Pause").await;
    page.submit_text("dialog", "during the outage").await;
    page.wait_for_text("dialog", "The request failed").await;

    server.restart().await;
    page.wait_for_text("#connection", "live").await;
    page.wait_for_text(&select_row(1), "card declined").await;
    assert_eq!(count_paused_jobs(&cluster).await, 0);
    page.click("dialog", "Pause").await;
    page.wait_for_text("#toast", "Paused.").await;
    assert_eq!(count_paused_jobs(&cluster).await, 1);

    node.shutdown().await;
    page.wait_for_text("#fault", "does not answer").await;
}
