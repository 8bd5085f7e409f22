//! Single requests, against the mock server.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

use super::mock::{LOGIN, MockServer, build_host};
use super::{assert_error_contains, build_config, list_instances};
use crate::nacos::client::Client;

/// A test CA, and a certificate that it signed for 127.0.0.1.
const TLS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/nacos/tests/tls");

fn build_client(server_addr: &str, settings: &str) -> Client {
    Client::new(&build_config(server_addr, "orders", settings).nacos.unwrap()).unwrap()
}

/// A port that refuses connections for as long as the socket is held.
fn reserve_closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

#[tokio::test]
async fn client_switches_api_version_when_one_is_missing() {
    for status in [404, 410, 501] {
        let mock = MockServer::start(|nacos| (nacos.has_v3, nacos.auth) = (true, true)).await;
        let mut client = build_client(&mock.address, LOGIN);
        client.list_hosts().await.unwrap();
        assert_eq!(mock.count_requests("v3"), 0);

        mock.lock_state().v1_error_status = Some(status);
        mock.lock_state().tokens.clear();
        client.list_hosts().await.unwrap();
        mock.lock_state().log.clear();
        client.list_hosts().await.unwrap();
        assert_eq!(mock.lock_state().log, ["v3 list 200"]);

        mock.lock_state().v1_error_status = None;
        mock.lock_state().has_v3 = false;
        client.list_hosts().await.unwrap();
        assert_eq!(mock.count_requests("v1 list 200"), 1);
    }
}

#[tokio::test]
async fn rejected_token_causes_one_login_and_one_retry() {
    let mock = MockServer::start(|nacos| nacos.auth = true).await;
    let mut client = build_client(&mock.address, LOGIN);
    client.list_hosts().await.unwrap();
    mock.lock_state().tokens.clear();
    mock.lock_state().log.clear();
    client.list_hosts().await.unwrap();
    client.list_hosts().await.unwrap();
    assert_eq!(
        mock.lock_state().log,
        ["v1 list 403", "v1 login 200", "v1 list 200", "v1 list 200"]
    );
}

#[tokio::test]
async fn token_is_refreshed_before_expiry_and_kept_on_failure() {
    let mock = MockServer::start(|nacos| (nacos.auth, nacos.token_ttl) = (true, 0)).await;
    let mut client = build_client(&mock.address, LOGIN);
    client.list_hosts().await.unwrap();
    mock.lock_state().log.clear();
    client.list_hosts().await.unwrap();
    mock.lock_state().stub_response = Some(("v1 login", 500, String::new()));
    client.list_hosts().await.unwrap();
    assert_eq!(
        mock.lock_state().log,
        ["v1 login 200", "v1 list 200", "v1 login 500", "v1 list 200"]
    );
}

#[tokio::test]
async fn server_without_authentication_receives_no_password() {
    let mock = MockServer::start(|_| {}).await;
    list_instances(&mock.build_config(LOGIN)).await.unwrap();
    assert_eq!(mock.lock_state().log, ["v1 list 200"]);
}

#[tokio::test]
async fn rejected_login_backs_off_and_recovers() {
    let mock = MockServer::start(|nacos| {
        (nacos.auth, nacos.stub_response) = (true, Some(("v1 login", 403, String::new())));
    })
    .await;
    let advance_clock = async |seconds| {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(seconds)).await;
        tokio::time::resume();
    };
    let mut client = build_client(&mock.address, LOGIN);
    for _ in 0..40 {
        assert_error_contains(
            client.list_hosts().await,
            &["refused the login", "`nacos.password`"],
        );
        advance_clock(3).await;
    }
    let login_count = mock.count_requests("login");
    assert!(
        (5..=10).contains(&login_count),
        "{login_count} logins in 2 minutes"
    );

    mock.lock_state().stub_response = None;
    advance_clock(120).await;
    client.list_hosts().await.unwrap();
}

#[tokio::test]
async fn console_port_is_reported_as_wrong_port() {
    let body = "caused: No static resource nacos/v1/ns/instance/list for request &#39;/nacos/v1/ns/instance/list&#39;.;";
    let mock = MockServer::start(|nacos| nacos.stub_response = Some(("", 500, body.into()))).await;
    let result = list_instances(&mock.build_config("")).await;
    assert!(!result.as_ref().unwrap_err().is_transient());
    assert_error_contains(result, &["check the port", "console"]);
}

#[tokio::test]
async fn permission_error_redacts_secrets_in_response() {
    let echo = "authorization failed for hunter2-1 and hunter2 &#\n";
    let mock =
        MockServer::start(|nacos| nacos.stub_response = Some(("v1 list", 403, echo.into()))).await;
    assert_error_contains(
        list_instances(&mock.build_config(LOGIN)).await,
        &["authorization failed", "permission"],
    );
}

#[tokio::test]
async fn client_fails_over_from_unavailable_servers() {
    let (_socket, closed) = reserve_closed_port();
    let unresponsive = MockServer::start(|nacos| nacos.unresponsive = true).await;
    let starting = MockServer::start(|nacos| {
        nacos.stub_response = Some(("", 503, "server is STARTING".into()))
    })
    .await;
    let healthy =
        MockServer::start(|nacos| (nacos.v1_error_status, nacos.has_v3) = (Some(410), true)).await;
    let mut client = build_client(
        &format!(
            "{closed},{},{},{}",
            unresponsive.address, starting.address, healthy.address
        ),
        "",
    );
    client.list_hosts().await.unwrap();

    starting.lock_state().stub_response = None;
    client.list_hosts().await.unwrap();
    assert_eq!(
        (
            starting.count_requests("list"),
            healthy.count_requests("v3 list 200")
        ),
        (1, 2)
    );

    healthy.lock_state().unresponsive = true;
    client.list_hosts().await.unwrap();
    assert_eq!(starting.count_requests("v1 list 200"), 1);
}

#[tokio::test]
async fn failure_of_all_servers_reports_each_cause() {
    let (_socket, closed) = reserve_closed_port();
    let moved = MockServer::start(|nacos| nacos.context_path = "/registry").await;
    let both = build_config(&format!("{closed},{}", moved.address), "orders", "");
    assert_error_contains(
        list_instances(&both).await,
        &[&closed, "did not answer", &moved.address, "context path"],
    );
    list_instances(&moved.build_config("context_path = '/registry'"))
        .await
        .unwrap();
}

#[tokio::test]
async fn invalid_list_response_is_an_error() {
    for (status, body, cause) in [
        (200, "<html>Sign in</html>".into(), "Sign in"),
        (200, r#"{"code":30000,"data":null}"#.into(), "30000"),
        (302, String::new(), "HTTP 302"),
        (400, "illegal parameter".into(), "illegal parameter"),
        (200, " ".repeat(5 << 20), "4 MiB"),
    ] {
        let mock = MockServer::start(|nacos| nacos.stub_response = Some(("", status, body))).await;
        assert_error_contains(list_instances(&mock.build_config("")).await, &[cause]);
    }
}

#[tokio::test]
async fn instance_list_is_filtered_sorted_and_deduplicated() {
    let with = |port, field: &str, value| {
        let mut host = build_host("10.0.0.1", port);
        host[field] = value;
        host
    };
    let hosts = [
        build_host("[0:0:0:0:0:0:0:1]", 1),
        with(10, "weight", json!(0.0)),
        with(9, "metadata", json!(null)),
        with(9, "weight", json!(2.0)),
        with(2, "healthy", json!(false)),
        with(3, "enabled", json!(false)),
        with(4, "clusterName", json!("other")),
    ];
    let mock = MockServer::start(|nacos| {
        nacos.stub_response = Some(("", 200, json!({"hosts": hosts}).to_string()))
    })
    .await;
    let listed = list_instances(&mock.build_config("")).await.unwrap();
    let listed: Vec<_> = listed
        .iter()
        .map(|instance| (instance.ip.as_str(), instance.port, instance.weight))
        .collect();
    assert_eq!(
        listed,
        [("10.0.0.1", 9, 2.0), ("10.0.0.1", 10, 0.0), ("::1", 1, 1.0)]
    );
}

/// Starts a TLS proxy for `target`, and returns its port.
async fn terminate_tls(target: String) -> u16 {
    let chain = vec![CertificateDer::from_pem_file(format!("{TLS}/server.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(format!("{TLS}/server.key")).unwrap();
    let tls = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()));
    let tls = tls
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let acceptor =
        tokio_rustls::TlsAcceptor::from(Arc::new(tls.with_single_cert(chain, key).unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            if let Ok(mut client) = acceptor.accept(stream).await {
                let mut server = TcpStream::connect(&target).await.unwrap();
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(&mut client, &mut server).await
                });
            }
        }
    });
    port
}

#[tokio::test]
async fn https_with_private_ca_requires_ca_file_and_matching_host() {
    let mock = MockServer::start(|nacos| nacos.auth = true).await;
    let port = terminate_tls(mock.address.clone()).await;
    let https = |host: &str, settings: &str| {
        build_config(&format!("https://{host}:{port}"), "orders", settings)
    };
    let ca_settings = format!("{LOGIN}ca_file = '{TLS}/ca.pem'");

    assert_error_contains(
        list_instances(&https("127.0.0.1", LOGIN)).await,
        &["not trusted", "`nacos.ca_file`"],
    );
    assert_error_contains(
        list_instances(&https("localhost", &ca_settings)).await,
        &["not trusted", "host name"],
    );
    assert_error_contains(
        list_instances(&https("127.0.0.1", "ca_file = 'no.pem'")).await,
        &["no.pem", "PEM"],
    );
    assert_error_contains(
        list_instances(&https(
            "127.0.0.1",
            &format!("ca_file = '{TLS}/server.key'"),
        ))
        .await,
        &["no certificate"],
    );
    assert_eq!(mock.count_requests(""), 0);

    list_instances(&https("127.0.0.1", &ca_settings))
        .await
        .unwrap();
    assert_eq!(mock.count_requests("list 200"), 1);
}

#[tokio::test]
async fn login_status_500_is_reported_as_rejected_login() {
    let mock = MockServer::start(|nacos| {
        (nacos.v1_error_status, nacos.has_v3, nacos.auth) = (Some(410), true, true);
        nacos.stub_response = Some((
            "v3 login",
            500,
            r#"{"message":"No message available"}"#.into(),
        ));
    })
    .await;
    assert_error_contains(
        list_instances(&mock.build_config(LOGIN)).await,
        &["refused the login", "`nacos.password`"],
    );
}
