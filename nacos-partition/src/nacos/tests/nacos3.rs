//! Responses with the status and the fields that Nacos 3.3.2 sends.

use serde_json::json;

use super::mock::{LOGIN, MockServer};
use super::{assert_error_contains, list_instances, start_watcher};
use crate::nacos::ItemReader;

/// Starts a server without v1, which answers the requests with the prefix `request` as given.
async fn start_server(request: &'static str, status: u16, body: String) -> MockServer {
    MockServer::start(|nacos| {
        (nacos.v1_error_status, nacos.has_v3) = (Some(501), true);
        nacos.stub_response = Some((request, status, body));
    })
    .await
}

#[tokio::test]
async fn missing_v1_config_endpoint_is_not_a_missing_item() {
    let message = "No endpoint GET /nacos/v1/cs/configs.";
    let body = json!({"status": 404, "error": "Not Found", "message": message});
    let server = start_server("v1 item", 404, body.to_string()).await;
    server.lock_state().item = Some((["public", "DEFAULT_GROUP", "jobs.toml"], "[throttle]"));
    let config = server.build_config("data_id = 'jobs.toml'");
    let mut reader = ItemReader::new(&config.nacos.unwrap()).unwrap();
    assert_eq!(reader.read_content().await.unwrap(), b"[throttle]");
}

#[tokio::test]
async fn denied_v3_request_asks_for_a_login_or_a_permission() {
    let cause = "Code: 401, Message: token invalid!.";
    let body = json!({"code": 10001, "message": "access denied", "data": cause});
    let server = start_server("v3 list", 403, body.to_string()).await;
    for (settings, expected) in [("", "requires a login"), (LOGIN, "permission")] {
        assert_error_contains(
            list_instances(&server.build_config(settings)).await,
            &[expected],
        );
    }
}

/// The body's code is that of a server error, but a retry cannot succeed.
#[tokio::test]
async fn persistent_service_is_rejected_without_a_retry() {
    let cause = "errCode: 400, errMsg: Current service DEFAULT_GROUP@@orders is persistent service, \
                 can't register ephemeral instance. ";
    let body = json!({"code": 30000, "message": "server error", "data": cause});
    let server = start_server("v3 register", 400, body.to_string()).await;
    assert_error_contains(
        start_watcher(&server.build_config("")).await,
        &["delete it"],
    );
    assert_eq!(server.count_requests("v3 register"), 1);
}
