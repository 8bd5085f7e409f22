//! Tokens, and requests from other origins.

use axum::Router;
use axum::response::Html;
use axum::routing::get;
use nacos_partition_tests::{Db, Dialect, wait_until};
use serde_json::json;

use super::{MountedNode, TOKEN, create_cluster};
use crate::browser::Browser;
use crate::fixture::Cluster;
use crate::http::{count_paused_jobs, serve_router, start_admin_node};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium: run tests/run"]
async fn invalid_token_is_refused_and_sign_out_removes_data() {
    let cluster = create_cluster(1, "FALSE").await;
    let mounted = MountedNode::start(&cluster, &["settle"]).await;
    let mut page = Browser::open(&mounted.url).await;
    for (token, expected) in [
        ("“valid-token”", "only ASCII characters"),
        ("wrong-token", "That token was refused."),
        ("токен", "only ASCII characters"),
    ] {
        page.submit_text("#login", token).await;
        page.wait_for_text("#login", expected).await;
    }
    page.reload().await;
    page.submit_text("#login", &format!(" {TOKEN} ")).await;
    page.wait_for_text("#job", "settle").await;
    page.reload().await;
    page.wait_for_text("#job", "settle").await;

    page.click("header", "Sign out").await;
    page.wait_for_value("document.activeElement.id", "token")
        .await;
    let remains = "[document.body.innerHTML.includes('settle'), sessionStorage.length]";
    assert_eq!(page.evaluate(remains).await, json!([false, 0]));
    page.reload().await;
    page.wait_for_text("#login", "Access token").await;
    mounted.node.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium: run tests/run"]
async fn other_origin_cannot_read_control_or_frame_dashboard() {
    let cluster = Cluster::new(Db::new(Dialect::Sqlite).await, 1).await;
    let (node, url) = start_admin_node(&cluster, "", &["settle"]).await;
    let framing = Html(format!(
        "<p>other</p><iframe src='{url}' onload='window.framed = true'></iframe>"
    ));
    let other = serve_router(Router::new().route("/", get(framing))).await;
    let mut page = Browser::open(&other).await;
    wait_until("the frame has loaded", async || {
        page.evaluate("window.framed").await == true
    })
    .await;
    // Chromium loads an error page into a frame that it blocks.
    let frames = page.send_request("Page.getFrameTree", json!({})).await;
    assert_eq!(
        frames["frameTree"]["childFrames"][0]["frame"]["unreachableUrl"],
        format!("{url}/"),
        "{frames}"
    );

    let attempts = format!(
        "{{ const post = {{ method: 'POST', body: JSON.stringify({{ job: 'settle', action: 'pause', reason: '' }}) }};
        Promise.allSettled([
            fetch('{url}/api/status'),
            fetch('{url}/api/steer', {{ ...post, headers: {{ 'Content-Type': 'application/json' }} }}),
            fetch('{url}/api/steer', {{ ...post, mode: 'no-cors' }}),
        ]).then(all => all.map(one => one.value?.type ?? 'refused')) }}"
    );
    assert_eq!(
        page.evaluate(&attempts).await,
        json!(["refused", "refused", "opaque"])
    );
    assert_eq!(count_paused_jobs(&cluster).await, 0);
    node.shutdown().await;
}
