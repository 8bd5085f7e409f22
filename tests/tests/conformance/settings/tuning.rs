//! `tune`.

use super::*;
use crate::migrations::tools::spawn_configured_command;

job!(tuned_batches(Vec<Order>), batch_size = 2, rate = "1/h");
job!(tuned_poll(Order), poll = "1h");
transactional!(TUNED_TIMEOUT = [tuned_timeout_pg, tuned_timeout_my, tuned_timeout_lite](Order));

on_every_database!(
    concurrency_rises_and_falls_on_every_node,
    tuned_timeout_and_attempts_apply_to_the_next_call,
);
on_databases!([sqlite]:
    lifted_rate_and_new_batch_size_apply_to_queued_rows,
    shorter_poll_ends_the_current_wait,
    invalid_tuning_is_refused_and_changes_nothing,
    command_tunes_a_stopped_job_and_shows_each_source,
);

/// The highest number of `calls` that ran at the same time on one node.
fn get_peak_concurrency(calls: &[Call]) -> usize {
    let count_overlaps = |call: &Call| {
        let overlaps = |other: &&Call| {
            other.context.node() == call.context.node()
                && other.started_at <= call.started_at
                && !other.ended_before(call)
        };
        calls.iter().filter(overlaps).count()
    };
    calls.iter().map(count_overlaps).max().unwrap()
}

async fn concurrency_rises_and_falls_on_every_node(db: Db) {
    create_empty_orders(&db).await;
    let job = Job::new(&db, "tuned").with_script(|_| vec![WaitForRelease, Sleep(5)]);
    let nodes = job.start_cluster(2).await;
    let control = nodes[0].control();
    insert_orders(&db, 1..=40).await;
    job.wait_for_call_count(4).await;
    tune_job(&control, &job, &[("concurrency", "5")]).await;
    wait_until("each node reports five calls", async || {
        let members = read_job_status(&control, &job).await.members;
        members.iter().map(|member| member.in_flight).eq([5, 5])
    })
    .await;

    tune_job(&control, &job, &[("concurrency", "1")]).await;
    wait_for_setting(&control, &job, ("concurrency", "1", SettingSource::Tune)).await;
    job.release();
    wait_for_pending_ids(&db, &[]).await;
    let calls = job.get_calls();
    assert_eq!(get_peak_concurrency(&calls[..10]), 5);
    assert_eq!(get_peak_concurrency(&calls[10..]), 1);

    control.tune("tuned", Tuning::reset()).await.unwrap();
    let attribute = ("concurrency", "2", SettingSource::Attribute);
    wait_for_setting(&control, &job, attribute).await;
    insert_orders(&db, 41..=80).await;
    wait_for_pending_ids(&db, &[]).await;
    assert_eq!(get_peak_concurrency(&job.get_calls()[40..]), 2);
    assert_eq!(job.get_handled_ids(), collect_ids(1..=80));
}

async fn tuned_timeout_and_attempts_apply_to_the_next_call(db: Db) {
    create_empty_orders(&db).await;
    let job = (TUNED_TIMEOUT.for_database(&db)).with_script(|_| vec![WaitForCancellation]);
    let node = job.start().await;
    let values = [
        ("timeout", "50ms"),
        ("max_attempts", "2"),
        ("backoff", "10ms"),
    ];
    tune_job(&node.control(), &job, &values).await;
    wait_for_setting(
        &node.control(),
        &job,
        ("timeout", "50ms", SettingSource::Tune),
    )
    .await;
    insert_orders(&db, 1..=1).await;
    wait_for_row_count(&db, "nacos_partition_failures WHERE next_at IS NULL", 1).await;
    assert_eq!(select_parked_errors(&db).await, ["timed out after 50ms"]);
    assert_eq!(job.get_attempts(1), [1, 2]);
}

async fn lifted_rate_and_new_batch_size_apply_to_queued_rows(db: Db) {
    create_orders(&db, 1..=21).await;
    let job = Job::new(&db, "tuned_batches");
    let node = job.start().await;
    job.wait_for_call_count(1).await;
    tune_job(
        &node.control(),
        &job,
        &[("rate", "none"), ("batch_size", "5")],
    )
    .await;
    node.finish().await;
    let sizes = Vec::from_iter(job.get_calls().iter().map(|call| call.keys.len()));
    assert_eq!(sizes, [1, 5, 5, 5, 5]);
}

async fn shorter_poll_ends_the_current_wait(db: Db) {
    create_orders(&db, 1..=1).await;
    let job = Job::new(&db, "tuned_poll");
    let node = job.start().await;
    wait_for_setting(
        &node.control(),
        &job,
        ("poll", "1h", SettingSource::Attribute),
    )
    .await;
    insert_orders(&db, 2..=2).await;
    tune_job(&node.control(), &job, &[("poll", "20ms")]).await;
    job.wait_for_call(2).await;
}

async fn invalid_tuning_is_refused_and_changes_nothing(db: Db) {
    create_empty_orders(&db).await;
    let job = Job::new(&db, "tuned");
    let node = job.start().await;
    let control = node.control();
    tune_job(&control, &job, &[("maxAttempts", "3")]).await;
    let long_key = "9".repeat(5000);
    for (name, value, expected) in [
        (
            "rate",
            "fast",
            "`jobs.tuned.rate` must be a positive row count",
        ),
        ("concurrency", "0", "from 1 to 10000"),
        (
            "filter",
            "1 = 1",
            "`filter` cannot be tuned; the options are concurrency",
        ),
        ("shards", "orders_0", "`shards` cannot be tuned"),
        ("batch_size", "5", "the handler does not take a `Vec`"),
        ("every", "5s", "the job has no rounds"),
        ("to_key", "1 OR 1 = 1", "not a value of the key column `id`"),
        ("to_key", &long_key, "exceeds the limit of 4096 bytes"),
    ] {
        let tuning = Tuning::from_iter([("timeout", "9s"), (name, value)]);
        let error = control.tune("tuned", tuning).await.unwrap_err();
        assert_contains_all(&error.to_string(), &[expected]);
    }
    let stored = db
        .query_strings("SELECT tuning FROM nacos_partition_jobs")
        .await;
    assert_eq!(stored, [r#"{"max_attempts":"3"}"#]);
}

async fn command_tunes_a_stopped_job_and_shows_each_source(db: Db) {
    create_empty_orders(&db).await;
    let job = Job::new(&db, "tuned").with_job_setting("timeout = '7s'");
    let run_command = async |arguments: &[&str]| {
        let command = spawn_configured_command(&job.build_toml(), arguments);
        let output = command.wait_for_success().await;
        Vec::from_iter(output.split_whitespace()).join(" ")
    };
    job.drain().await;
    let output = run_command(&["tune", "tuned", "rate=500/s", "to_key=2", "poll=1s"]).await;
    assert_contains_all(&output, &["poll=1s rate=500/s to_key=2"]);
    run_command(&["tune", "tuned", "poll="]).await;
    assert_contains_all(&run_command(&["status"]).await, &["rate=500/s (tune)"]);

    // A new node applies the stored range before its first row.
    insert_orders(&db, 1..=4).await;
    let node = job.start().await;
    wait_for_setting(
        &node.control(),
        &job,
        ("timeout", "7s", SettingSource::File),
    )
    .await;
    wait_for_pending_ids(&db, &[3, 4]).await;
    let expected = [
        "concurrency=2 (attribute)",
        "timeout=7s (file)",
        "to_key=2 (tune)",
    ];
    assert_contains_all(&run_command(&["status"]).await, &expected);
    assert_contains_all(
        &run_command(&["tune", "tuned"]).await,
        &["poll 150ms default"],
    );

    run_command(&["tune", "tuned", "--reset"]).await;
    wait_for_pending_ids(&db, &[]).await;
    assert_contains_all(
        &run_command(&["audit"]).await,
        &["tune", "--reset", "rate=500/s"],
    );
}
