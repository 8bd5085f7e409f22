//! The commands on a whole job, and their entries in the audit list.

use super::{MARKUP, create_cluster};
use crate::browser::Browser;
use crate::http::{count_paused_jobs, start_admin_node};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium: run tests/run"]
async fn pause_resume_and_trigger_apply_once_and_outlast_restart() {
    let cluster = create_cluster(2, "FALSE").await;
    let (node, url) = start_admin_node(&cluster, "", &["hourly"]).await;
    let mut page = Browser::open(&url).await;
    page.wait_for_text("#round", "Round 1 is over").await;

    let pause_button = page.locate_control("#job", "Pause").await;
    page.click_at(pause_button, 1).await;
    page.click_at(pause_button, 2).await;
    assert_eq!(page.evaluate("document.activeElement.name").await, "value");
    page.submit_text("dialog", " ").await;
    page.wait_for_value(
        "document.querySelectorAll('dialog input:invalid').length",
        1,
    )
    .await;
    page.submit_text("dialog", MARKUP).await;
    page.wait_for_text("#summary", &format!("Paused: {MARKUP}"))
        .await;
    page.wait_for_value("document.activeElement.innerText", "Pause")
        .await;
    page.press_enter().await;
    page.click_at(pause_button, 1).await;

    page.click("#job", "Start a round").await;
    page.submit_text("dialog", "yesterday").await;
    page.wait_for_text("dialog [role=alert]", "yesterday").await;
    page.submit_text("dialog", " ").await;
    page.wait_for_text("#toast", "Round requested.").await;

    node.shutdown().await;
    let (node, url) = start_admin_node(&cluster, "", &["hourly"]).await;
    page.navigate(&url).await;
    page.wait_for_text("#summary", &format!("Paused: {MARKUP}"))
        .await;
    assert_eq!(count_paused_jobs(&cluster).await, 1);
    assert_eq!(cluster.handled.get_keys().len(), 2);

    let resume_button = page.locate_control("#job", "Resume").await;
    page.click_at(resume_button, 1).await;
    page.wait_for_text("#toast", "Resumed.").await;
    page.click_at(resume_button, 2).await;
    page.wait_for_text("#round", "Round 2 is over").await;
    page.click("#tabs", "Rounds").await;
    page.wait_for_text("#rounds tbody tr", "operator").await;
    page.click("#tabs", "Audit").await;
    let actions = "[...document.querySelectorAll('#audit td b')].map(e => e.innerText)";
    page.wait_for_value(
        actions,
        ["Resume", "Start a round", "Start a round", "Pause"],
    )
    .await;
    page.wait_for_text("#audit tbody tr", "dashboard").await;

    node.shutdown().await;
    cluster.register(&["hourly"]).await;
    assert_eq!(count_paused_jobs(&cluster).await, 0);
    assert_eq!(cluster.handled.get_keys().len(), 4);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium: run tests/run"]
async fn tuned_value_outlasts_restart_and_reset_restores_its_source() {
    let cluster = create_cluster(0, "FALSE").await;
    let file_settings = "[jobs.settle]\nconcurrency = 3";
    let (node, url) = start_admin_node(&cluster, file_settings, &["settle"]).await;
    let mut page = Browser::open(&format!("{url}#settle/settings")).await;
    let [concurrency, rate] =
        ["concurrency", "rate"].map(|name| format!("#settings tr:has([aria-label={name}])"));
    page.wait_for_text(&concurrency, "3\nfile").await;
    page.click(&concurrency, "Edit").await;
    page.submit_text("dialog", "many").await;
    page.wait_for_text("dialog [role=alert]", "concurrency")
        .await;
    page.submit_text("dialog", "5").await;
    page.wait_for_text(&concurrency, "5\ntuned").await;
    page.click(&rate, "Edit").await;
    page.submit_text("dialog", "40/s").await;
    page.wait_for_text(&rate, "40/s\ntuned").await;

    node.shutdown().await;
    let (node, url) = start_admin_node(&cluster, file_settings, &["settle"]).await;
    page.navigate(&format!("{url}#settle/settings")).await;
    page.wait_for_text(&concurrency, "5\ntuned").await;
    page.click(&concurrency, "Reset").await;
    page.wait_for_text(&concurrency, "3\nfile").await;
    page.wait_for_text(&rate, "40/s\ntuned").await;
    page.click("#settings", "Reset all").await;
    page.click("dialog", "Reset all").await;
    page.wait_for_text(&rate, "default").await;
    node.shutdown().await;
}
