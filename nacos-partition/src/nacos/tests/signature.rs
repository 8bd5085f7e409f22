//! AccessKey signing. The expected signatures are those that the Java client 3.3.2 computes.

use std::collections::HashMap;

use super::mock::MockServer;
use super::{assert_error_contains, build_config, list_instances, start_watcher};
use crate::nacos::ItemReader;
use crate::nacos::api::{ApiVersion, Request};
use crate::nacos::signature::sign_request;

pub const ACCESS_KEY: &str = "access_key = 'hunter2-id'\nsecret_key = 'sk'\n";

/// The query parameters and the headers of a request that is signed at 1,700,000,000 s.
fn build_signed_fields(
    request: Request,
    api: ApiVersion,
    settings: &str,
) -> [HashMap<String, String>; 2] {
    let config = build_config(
        "127.0.0.1",
        "order-jobs",
        &format!("{ACCESS_KEY}{settings}"),
    );
    let nacos = config.nacos.unwrap();
    let http = reqwest::Client::builder()
        .tls_certs_only([])
        .build()
        .unwrap();
    let now = jiff::Timestamp::from_second(1_700_000_000).unwrap();
    let key = nacos.signing_key.as_ref().unwrap();
    let request = sign_request(
        http.get("http://127.0.0.1/"),
        request,
        api,
        &nacos,
        key,
        now,
    )
    .build()
    .unwrap();
    let headers = request.headers().iter();
    [
        request.url().query_pairs().into_owned().collect(),
        headers
            .map(|(name, value)| (name.to_string(), value.to_str().unwrap().to_owned()))
            .collect(),
    ]
}

#[test]
fn naming_signature_matches_vectors() {
    for (settings, signature, version) in [
        ("namespace = 'ns1'", "fHWRGbrne4WUxfhM30isvefeWPQ=", None),
        (
            "signature_region = 'cn-hangzhou'",
            "hf8XZm+/5mtoS9CXDjXpqaMojUY=",
            Some("v4"),
        ),
    ] {
        let [params, headers] = build_signed_fields(Request::List, ApiVersion::V1, settings);
        assert_eq!(params["ak"], "hunter2-id");
        assert_eq!(params["data"], "1700000000000@@DEFAULT_GROUP@@order-jobs");
        assert_eq!(params["signature"], signature);
        assert_eq!(params.get("signatureVersion").map(String::as_str), version);
        assert!(headers.is_empty());
    }
}

#[test]
fn config_signature_matches_vectors() {
    for (api, settings, signature) in [
        (
            ApiVersion::V1,
            "namespace = 'ns1'",
            "wdSk2EJqQ9PEOZEFfPUnyLo4TUg=",
        ),
        (ApiVersion::V1, "", "9hbrlmLnPXkuBl5HFQwTAQFJlLo="),
        // A v3 request names `public`, and the Java client 3 signs it.
        (ApiVersion::V3, "", "h1vB6C8QvP2IONwQ3sRpOrA9U1Y="),
    ] {
        let [params, headers] = build_signed_fields(Request::ReadItem, api, settings);
        assert_eq!(headers["spas-accesskey"], "hunter2-id");
        assert_eq!(headers["timestamp"], "1700000000000");
        assert_eq!(headers["spas-signature"], signature);
        assert!(params.is_empty());
    }
}

#[tokio::test]
async fn every_request_is_signed_and_none_logs_in() {
    let mock = MockServer::start(|nacos| {
        (nacos.v1_error_status, nacos.has_v3) = (Some(410), true);
        nacos.requires_signature = true;
    })
    .await;
    let config = mock.build_config(&format!("{ACCESS_KEY}data_id = 'jobs.toml'"));
    start_watcher(&config).await.unwrap().stop().await;
    let mut reader = ItemReader::new(config.nacos.as_ref().unwrap()).unwrap();
    reader.read_content().await.unwrap();
    for request in ["list", "register", "remove", "item"] {
        assert!(
            mock.count_requests(&format!("v3 {request} 200")) > 0,
            "{request}"
        );
    }
    assert_eq!(mock.count_requests("login") + mock.count_requests("403"), 0);
    assert_error_contains(
        list_instances(&mock.build_config("")).await,
        &["`nacos.access_key`"],
    );
}

#[tokio::test]
async fn refused_signature_names_the_keys_and_redacts_the_id() {
    let echo = "invalid signature for ak=hunter2-id";
    let mock = MockServer::start(|nacos| nacos.stub_response = Some(("", 403, echo.into()))).await;
    let config = mock.build_config(ACCESS_KEY);
    assert!(!format!("{config:?}").contains("hunter2"));
    assert_error_contains(
        list_instances(&config).await,
        &["invalid signature", "`nacos.secret_key`", "clock"],
    );
}

#[test]
fn incomplete_or_conflicting_keys_are_rejected() {
    for (settings, expected) in [
        ("access_key = 'hunter2'", "requires `secret_key`"),
        ("secret_key = 'hunter2'", "requires `access_key`"),
        ("signature_region = 'cn-hangzhou'", "requires `access_key`"),
        ("access_key = 'hunter2 é'\nsecret_key = 'a'", "ASCII"),
        (
            "access_key = 'a'\nsecret_key = 'a'\nusername = 'a'\npassword = 'hunter2'",
            "`username`",
        ),
    ] {
        let text = format!(
            "[database]\nurl = 'sqlite:unused'\n[nacos]\nserver_addr = '127.0.0.1'\nservice = 'a'\n{settings}"
        );
        let error = text.parse::<crate::Config>().unwrap_err().to_string();
        assert!(
            error.contains(expected) && !error.contains("hunter2"),
            "{error}"
        );
    }
}
