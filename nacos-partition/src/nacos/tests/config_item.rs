use super::assert_error_contains;
use super::mock::{LOGIN, MockServer};
use crate::nacos::ItemReader;

#[tokio::test]
async fn item_is_read_through_v3_when_v1_is_disabled_or_removed() {
    for status in [404, 410] {
        let server = MockServer::start(|nacos| {
            (nacos.v1_error_status, nacos.has_v3, nacos.auth) = (Some(status), true, true);
        })
        .await;
        let config = server.build_config(&format!("{LOGIN}data_id = 'jobs.toml'\ngroup = 'shop'"));
        let mut reader = ItemReader::new(&config.nacos.unwrap()).unwrap();
        assert_eq!(reader.read_content().await.unwrap(), b"");
        server.lock_state().item = Some((["public", "shop", "jobs.toml"], "# 任务"));
        assert_eq!(reader.read_content().await.unwrap(), "# 任务".as_bytes());

        // A failure must not look like a missing item, which would remove its values.
        let body = r#"{"code":30000,"message":"server error","data":null}"#;
        server.lock_state().stub_response = Some(("v3 item", 200, body.into()));
        assert_error_contains(
            reader.read_content().await,
            &["nacos.data_id", "server error"],
        );
        server.lock_state().stub_response = Some(("v3 item", 404, String::new()));
        assert_error_contains(reader.read_content().await, &["neither the v1 nor the v3"]);
    }
}

#[tokio::test]
async fn item_that_v3_reports_missing_during_a_write_keeps_its_content() {
    let server = MockServer::start(|nacos| {
        (nacos.v1_error_status, nacos.has_v3) = (Some(404), true);
        nacos.item = Some((["public", "DEFAULT_GROUP", "jobs.toml"], "[throttle]"));
    })
    .await;
    let config = server.build_config("data_id = 'jobs.toml'");
    let mut reader = ItemReader::new(&config.nacos.unwrap()).unwrap();
    // The first read is that of start-up.
    for locked_read_count in [1, 3] {
        server.lock_state().locked_read_count = locked_read_count;
        assert_eq!(reader.read_content().await.unwrap(), b"[throttle]");
    }

    server.lock_state().item = None;
    assert_eq!(reader.read_content().await.unwrap(), b"");
    server.lock_state().log.clear();
    assert_eq!(reader.read_content().await.unwrap(), b"");
    assert_eq!(server.lock_state().log, ["v3 item 200"]);
}
