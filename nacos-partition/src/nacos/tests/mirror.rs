//! A cluster whose servers do not forward v3 writes, modelled as mocks that share nothing.

use super::mock::MockServer;
use super::{build_config, collect_lists, start_watcher, start_weighted, wait_until};

async fn start_v3_server() -> MockServer {
    MockServer::start(|nacos| (nacos.v1_error_status, nacos.has_v3) = (Some(410), true)).await
}

#[tokio::test]
async fn v3_instance_is_kept_on_every_server_despite_an_unresponsive_one() {
    let (first, other) = (start_v3_server().await, start_v3_server().await);
    let unresponsive = MockServer::start(|nacos| nacos.unresponsive = true).await;
    let addresses = [&first, &unresponsive, &other].map(|server| server.address.as_str());
    let config = build_config(&addresses.join(","), "orders", "");
    let (watcher, weight) = start_weighted(&config).await.unwrap();
    let port = watcher.get_address().port();
    let has_weight = |expected: f64| {
        (other.lock_state().hosts.get(&port)).is_some_and(|host| host["weight"] == expected)
    };
    wait_until(async || has_weight(1.0)).await;
    wait_until(async || other.count_requests("v3 beat 200") > 0).await;
    weight.send_replace(3.0);
    wait_until(async || has_weight(3.0)).await;
    other.lock_state().hosts.clear();
    wait_until(async || has_weight(3.0)).await;

    watcher.stop().await;
    assert!(first.lock_state().hosts.is_empty() && other.lock_state().hosts.is_empty());
    assert_eq!(other.count_requests("list"), 0);
}

#[tokio::test]
async fn v1_write_goes_to_one_server() {
    let (first, other) = (
        MockServer::start(|_| {}).await,
        MockServer::start(|_| {}).await,
    );
    let config = build_config(
        &format!("{},{}", first.address, other.address),
        "orders",
        "",
    );
    let watcher = start_watcher(&config).await.unwrap();
    collect_lists(&watcher, 1).await;
    watcher.stop().await;
    assert_eq!(other.count_requests(""), 0);
}
