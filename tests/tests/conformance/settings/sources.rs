//! Edits of `Nacos.toml` and of the Nacos config item.

use nacos_partition::Config;
use nacos_partition_tests::{PASSWORD, get_service_address};
use sqlx::types::Uuid;

use super::*;

on_databases!([sqlite]: file_edit_applies_or_is_reported);

async fn file_edit_applies_or_is_reported(db: Db) {
    create_orders(&db, 1..=3).await;
    let (job, logs) = (Job::new(&db, "tuned"), Logs::capture(Level::WARN));
    let file = tempfile::NamedTempFile::new().unwrap();
    let write_file = |text: &str| std::fs::write(&file, format!("{}\n{text}", job.build_toml()));
    write_file("[jobs.tuned]\nto_key = 1").unwrap();
    let node = RunningNode::start(job.create_builder_with(Config::from_file(&file).unwrap())).await;
    let control = node.control();
    wait_for_pending_ids(&db, &[2, 3]).await;

    write_file(&format!(
        "admin.token = '{PASSWORD}'\n[jobs.tuned]\nto_key = 2\n[jobs.tunde]"
    ))
    .unwrap();
    wait_for_pending_ids(&db, &[3]).await;
    let restart = "the change of `admin.token` needs a restart";
    wait_for_problems(&control, &job, &[restart, "no job for [jobs.tunde]"]).await;
    assert_eq!(logs.find_lines(&[restart]).len(), 1);
    assert_eq!(logs.find_lines(&[PASSWORD]), [""; 0]);

    write_file("[jobs.tuned]\nto_key = 3\nrate = 5").unwrap();
    wait_for_problems(&control, &job, &["line 5: `jobs.tuned.rate` must be"]).await;
    // This one is valid TOML, and does not fit the job. `tune` still applies.
    write_file("[jobs.tuned]\nto_key = 'three'").unwrap();
    let mismatch = "`to_key` is not a value of the key column `id`; the last valid values stay";
    wait_for_problems(&control, &job, &[mismatch]).await;
    logs.wait_for_line(&[mismatch, "tuned"]).await;
    tune_job(&control, &job, &[("concurrency", "9")]).await;
    wait_for_setting(&control, &job, ("concurrency", "9", SettingSource::Tune)).await;
    wait_for_setting(&control, &job, ("to_key", "2", SettingSource::File)).await;
    assert_eq!(job.get_handled_ids(), [1, 2]);

    write_file("").unwrap();
    wait_for_pending_ids(&db, &[]).await;
    wait_for_problems(&control, &job, &[]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Nacos: run tests/run"]
async fn config_item_overrides_the_file_and_tune_overrides_it() {
    let db = Db::new(Dialect::Sqlite).await;
    create_orders(&db, 1..=5).await;
    let (address, name) = (get_service_address("TEST_NACOS_ADDR"), Uuid::new_v4());
    let job = Job::new(&db, "tuned")
        .with_job_setting("to_key = 1")
        .with_setting(&format!(
            "nacos = {{ server_addr = '{address}', service = '{name}', data_id = '{name}.toml' }}"
        ));
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let url =
        format!("http://{address}/nacos/v1/cs/configs?dataId={name}.toml&group=DEFAULT_GROUP");
    let publish_item = async |content: &str| {
        let response = http.post(&url).form(&[("content", content)]).send().await;
        response.unwrap().error_for_status().unwrap();
    };

    // The item is missing at first.
    let node = job.start().await;
    let control = connect_control(&job).await;
    wait_for_pending_ids(&db, &[2, 3, 4, 5]).await;
    publish_item("[jobs.tuned]\r\nto_key = 2\r\nconcurrency = 7").await;
    wait_for_pending_ids(&db, &[3, 4, 5]).await;
    tune_job(&control, &job, &[("concurrency", "8")]).await;
    wait_for_setting(&control, &job, ("concurrency", "8", SettingSource::Tune)).await;

    publish_item("[jobs.tuned]\nto_key = 5\n[throttle]\nquery = 'SELECT 1'").await;
    let refusal = "line 4: `throttle.query` can be set only in Nacos.toml";
    wait_for_problems(&control, &job, &[refusal]).await;
    wait_for_setting(&control, &job, ("to_key", "2", SettingSource::Nacos)).await;
    node.stop().await;
    assert_contains_all(&job.get_startup_error().await, &[refusal]);

    publish_item("[jobs.tuned]\nfrom_key = 4\nto_key = 4").await;
    let _node = job.start().await;
    wait_for_pending_ids(&db, &[3, 5]).await;
    http.delete(&url).send().await.unwrap();
    wait_for_setting(&control, &job, ("to_key", "1", SettingSource::File)).await;
    assert_eq!(job.get_handled_ids(), [1, 2, 4]);
}
