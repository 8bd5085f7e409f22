//! `concurrency`, `rate`, pause and polling apply to the job, not to each shard.

use super::*;

on_every_database!(
    concurrency_and_pause_apply_to_all_shards_together,
    idle_shards_share_one_poll_that_finds_a_new_row
);
on_databases!([sqlite]: rate_applies_to_all_shards_together);

async fn concurrency_and_pause_apply_to_all_shards_together(db: Db) {
    let databases = Databases::create(db).await;
    databases.insert_rows(&SHARDS, 1..=5).await;
    let job = databases
        .create_job("sharded_set")
        .with_job_setting("concurrency = 3")
        .with_script(|_| vec![WaitForRelease, Sleep(5)]);
    let node = job.start().await;
    job.wait_for_call_count(3).await;
    sleep_millis(300).await;
    job.release();
    node.finish().await;
    let calls = job.get_calls();
    for (index, call) in calls.iter().enumerate() {
        let running_calls = calls[..index].iter().filter(|it| !it.ended_before(call));
        assert!(running_calls.count() < 3, "call {index} exceeds the limit");
    }

    run_command(&job, "pause", &[]).await;
    databases.insert_rows(&SHARDS, 6..=6).await;
    let _nodes = job.start_cluster(2).await;
    sleep_millis(500).await;
    assert_eq!(list_rows(&job.get_calls()), build_rows(&SHARDS, 1..=5));
    run_command(&job, "resume", &[]).await;
    databases.wait_for_rows(&SHARDS, "status = 'done'", 6).await;
    assert_eq!(list_rows(&job.get_calls()), build_rows(&SHARDS, 1..=6));
}

async fn rate_applies_to_all_shards_together(db: Db) {
    const RATE: f64 = 50.0;
    const MAX_BURST: f64 = 25.0;
    let databases = Databases::create(db).await;
    let job = databases.create_job("sharded_set");
    let job = job.with_job_setting(&format!("rate = '{RATE}/s'"));
    let nodes = job.start_cluster(2).await;
    databases.insert_rows(&SHARDS, 1..=25).await;
    nodes[0].finish().await;
    let calls = job.get_calls();
    assert_eq!(list_rows(&calls), build_rows(&SHARDS, 1..=25));
    // A slow machine only lengthens this.
    let time = calls[calls.len() - 1].started_at - calls[0].started_at;
    let limit = RATE * time.as_secs_f64() + MAX_BURST;
    assert!(
        calls.len() as f64 <= limit,
        "{} rows in {time:?}",
        calls.len()
    );
}

job!(
    shared_poll(Order),
    shards = "orders_${0..3}",
    filter = "status = 'new'",
    set = "status = 'done'"
);

async fn idle_shards_share_one_poll_that_finds_a_new_row(db: Db) {
    let tables = ["orders_0", "orders_1", "orders_2", "orders_3"];
    db.exec(&tables.map(build_create_table).join(";")).await;
    // The parked row matches at every poll, and the other databases' tests use other shards.
    let index = choose_for_dialect(&db, [0, 1, 2]);
    db.insert_series(tables[index], 1..=1, &[("id", "n")]).await;
    let job = Job::new(&db, "shared_poll").with_script(|_| vec![Return(Outcome::park("invalid"))]);
    let _node = job.start().await;
    let logs = Logs::capture(Level::TRACE);
    logs.wait_for_line(&["shared_poll", tables[index], "has_match=true"])
        .await;
    logs.wait_for_line(&["shared_poll", "orders_3", "has_match=false"])
        .await;
    drop(logs);
    db.insert_series("orders_3", 2..=2, &[("id", "n")]).await;
    wait_for_row_count(&db, "nacos_partition_failures", 2).await;
    assert_eq!(job.get_calls().len(), 2);
}
