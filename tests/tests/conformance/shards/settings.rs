//! Settings and dry runs of a sharded job.

use nacos_partition::control::Tuning;

use super::*;

on_every_database!(tuning_reaches_every_shard, dry_run_reads_every_shard);

async fn dry_run_reads_every_shard(db: Db) {
    let databases = Databases::create(db).await;
    databases.insert_rows(&SHARDS, 1..=3).await;
    let job = databases
        .create_job("sharded_rounds")
        .with_job_setting("from_key = 2");
    let mut report = job.create_builder().dry_run().await.unwrap();
    let rows = report
        .jobs
        .remove("sharded_rounds")
        .unwrap()
        .rows
        .into_iter();
    let mut rows =
        Vec::from_iter(rows.map(|row| (row.shard.unwrap(), row.key.to_string().parse().unwrap())));
    rows.sort();
    assert_eq!(rows, build_rows(&SHARDS, 2..=3));
    assert_eq!(
        (list_rows(&job.get_calls()), job.get_rounds().len()),
        (rows, 0)
    );
    for db in &databases.0 {
        assert_eq!(
            db.query_int("SELECT COUNT(*) FROM nacos_partition_jobs")
                .await,
            0
        );
    }
}

async fn tuning_reaches_every_shard(db: Db) {
    let databases = Databases::create(db).await;
    databases.insert_rows(&SHARDS, 1..=6).await;
    let job = (databases.create_job("sharded_set"))
        .with_job_setting("rate = '1/h'")
        .with_job_setting("to_key = 2");
    let node = job.start().await;
    let tune_job = async |name, value| {
        let tuning = Tuning::from_iter([(name, value)]);
        node.control().tune("sharded_set", tuning).await
    };
    job.wait_for_call_count(1).await;
    sleep_millis(200).await;
    assert_eq!(job.get_calls().len(), 1);
    tune_job("rate", "1000/s").await.unwrap();
    databases.wait_for_rows(&SHARDS, "status = 'done'", 2).await;

    let error = tune_job("to_key", "x").await.unwrap_err();
    assert_contains_all(&error.to_string(), &["not a value of the key column `id`"]);
    tune_job("to_key", "5").await.unwrap();
    databases.wait_for_rows(&SHARDS, "status = 'done'", 5).await;
    node.finish().await;
    assert_eq!(list_rows(&job.get_calls()), build_rows(&SHARDS, 1..=5));
}
