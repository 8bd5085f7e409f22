//! Contrast, narrow screens and languages, on every tab.

use serde_json::json;

use super::{create_cluster, select_row};
use crate::browser::Browser;
use crate::http::start_admin_node;

/// Each tab's fragment, and an element that exists once its data has loaded.
const TABS: [(&str, &str); 8] = [
    ("#settle", "#slots td"),
    ("#hourly/retrying", "#failures li"),
    ("#hourly/rounds", "#rounds td"),
    ("#settle/skipped", "#failures li"),
    ("#settle/explain?key=2", "#explain dl"),
    ("#settle/settings", "#settings td"),
    ("#settle/audit", "#audit td"),
    ("#tag/parked", "#failures li"),
];

/// Calls a function of `measurements.js`.
async fn measure_page(page: &mut Browser, function: &str) -> serde_json::Value {
    let module = include_str!("measurements.js").replace("export function", "function");
    page.evaluate(&format!("(() => {{ {module}; return {function}(); }})()"))
        .await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium: run tests/run"]
async fn every_tab_is_legible_in_each_width_scheme_and_language() {
    let cluster = create_cluster(4, "id < 4").await;
    cluster
        .set_handler_error("id = 2", &"unbroken".repeat(24))
        .await;
    let insert = format!("INSERT INTO tags VALUES ('{}')", "key".repeat(30));
    cluster.db.exec(&insert).await;
    let (node, url) = start_admin_node(&cluster, "", &["hourly", "settle", "tag"]).await;
    let mut page = Browser::open(&format!("{url}#settle")).await;
    page.wait_for_text("#tabs", "Parked\n3").await;
    cluster
        .run_expecting_success(&["skip", "settle", "1"])
        .await;
    cluster.run_expecting_success(&["pause", "settle"]).await;

    for (width, scheme, languages, expected_language, retry_label) in [
        (1280, "light", "de,en,zh", "en", "Retry"),
        (390, "dark", "de", "en", "Retry"),
        (390, "light", "de,zh-CN,en", "zh-CN", "重试"),
    ] {
        let metrics =
            json!({ "width": width, "height": 844, "deviceScaleFactor": 1, "mobile": false });
        let media = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        let agent = json!({ "userAgent": "test", "acceptLanguage": languages });
        page.send_request("Emulation.setDeviceMetricsOverride", metrics)
            .await;
        page.send_request("Emulation.setEmulatedMedia", media).await;
        page.send_request("Emulation.setUserAgentOverride", agent)
            .await;
        page.reload().await;
        page.wait_for_value("document.documentElement.lang", expected_language)
            .await;
        for (fragment, selector) in TABS {
            page.set_fragment(fragment).await;
            let tab_route = fragment.split('?').next().unwrap();
            page.wait_for_text(&format!("[data-key='{tab_route}'] {selector}"), "")
                .await;
            let context = format!("{fragment}, {width} px, {scheme}, {languages}");
            let contrast = measure_page(&mut page, "findLowestContrast").await;
            assert!(
                contrast["ratio"].as_f64().unwrap() >= 4.5,
                "{context}: {contrast}"
            );
            let overflowing = measure_page(&mut page, "listOverflowingElements").await;
            assert_eq!(overflowing, json!([]), "{context}");
        }
        page.locate_control(&select_row(1), retry_label).await;
        let is_key_on_screen = "(box => box.top >= 0 && box.bottom <= innerHeight)(
            document.querySelector('#failures .key').getBoundingClientRect())";
        assert_eq!(page.evaluate(is_key_on_screen).await, true);
    }
    page.click(&select_row(1), "跳过").await;
    page.wait_for_text("#toast", "已跳过。").await;
    page.click("#jobs", "settle").await;
    page.wait_for_text("#slots", "任务已暂停").await;
    node.shutdown().await;
}
