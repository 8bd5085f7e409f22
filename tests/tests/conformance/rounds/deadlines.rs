//! Rounds that close on time, and the retention of their history.

use nacos_partition::RoundSummary;

use super::*;

job!(every_5s(Order), every = "5s");
job!(every_10ms(Order), every = "10ms");
job!(
    with_deadline(Order),
    manual,
    deadline = "1ms",
    after_round = check_parked_keys
);
job!(without_deadline(Order), manual);
job!(without_rounds(Order));
job!(
    deferred_hook(Order),
    every = "1h",
    after_round = insert_reference
);

on_every_database!(
    failing_row_does_not_delay_later_rounds,
    deadline_parks_waiting_rows_only_after_every_row_was_tried,
    queued_round_is_the_default_deadline_of_a_manual_job,
    configured_deadline_applies_and_needs_rounds,
    parked_records_of_one_row_are_bounded,
    retention_drops_old_rounds_unless_they_have_parked_rows,
);
on_databases!([postgres]: after_round_commit_waits_for_a_lock_up_to_the_job_timeout);

fn check_parked_keys(summary: RoundSummary, context: JobContext, State(mock): State<MockHandler>) {
    assert_eq!(context.parked_keys(), [Key::from(2)]);
    mock.record_round(summary);
}

async fn insert_reference(
    summary: RoundSummary,
    tx: &mut sqlx::PgConnection,
    State(mock): State<MockHandler>,
) -> sqlx::Result<()> {
    mock.record_round(summary);
    sqlx::query("INSERT INTO effects VALUES (1)")
        .execute(tx)
        .await
        .map(drop)
}

fn fail_row_2(job: Job) -> Job {
    job.with_script(|call| match call.get_id() {
        2 => vec![Return(Outcome::retry("gateway timeout"))],
        _ => Vec::new(),
    })
}

async fn failing_row_does_not_delay_later_rounds(db: Db) {
    create_orders(&db, 1..=3).await;
    let job = fail_row_2(Job::new(&db, "every_5s"));
    let _node = job.start().await;
    wait_until("a third round has run", async || {
        job.get_calls_for(3).len() >= 3
    })
    .await;
    assert_eq!(
        read_history(&db, "every_5s").await[..2],
        [[1, 2, 1, 0], [2, 2, 1, 0]]
    );
    let parked = run_command(&db, &["parked", "every_5s", "--round", "1"]).await;
    assert_contains_all(&parked, &["gateway timeout"]);
}

async fn deadline_parks_waiting_rows_only_after_every_row_was_tried(db: Db) {
    create_orders(&db, 1..=40).await;
    let job = fail_row_2(Job::new(&db, "with_deadline")).with_job_setting("rate = '30/s'");
    let _nodes = job.start_cluster(2).await;
    assert!(
        job.get_calls().is_empty(),
        "a manual job ran without a trigger"
    );
    run_command(&db, &["trigger", "with_deadline"]).await;
    wait_for_history(&db, "with_deadline", &[[1, 39, 1, 0]]).await;
    assert_eq!(job.get_rounds().len(), 1);
    assert_eq!(list_parked_ids(&db, "with_deadline", "1").await, [2]);
    let status = read_json(&db, &["status", "with_deadline"]).await;
    assert_eq!(status["jobs"][0]["parked"]["rows"], 1);
    assert_eq!(status["jobs"][0]["failures"][0]["round"], 1);
    let explanation = run_command(&db, &["explain", "with_deadline", "2"]).await;
    assert_contains_all(&explanation, &["gateway timeout"]);
}

async fn queued_round_is_the_default_deadline_of_a_manual_job(db: Db) {
    create_orders(&db, 1..=3).await;
    let job = fail_row_2(Job::new(&db, "without_deadline"));
    let _node = job.start().await;
    trigger_night(&db, "without_deadline", 0).await;
    wait_until("row 2 is retried", async || job.get_calls_for(2).len() >= 2).await;
    assert!(read_history(&db, "without_deadline").await.is_empty());
    let error = get_command_error(&db, &["retry", "without_deadline", "--round", "1"]).await;
    assert_contains_all(&error, &["still open"]);
    trigger_night(&db, "without_deadline", 1).await;
    wait_for_history(&db, "without_deadline", &[[1, 2, 1, 0]]).await;
}

async fn configured_deadline_applies_and_needs_rounds(db: Db) {
    create_orders(&db, 1..=3).await;
    let build_job = |name| fail_row_2(Job::new(&db, name)).with_job_setting("deadline = '1ms'");
    let error = build_job("without_rounds").get_startup_error().await;
    assert_contains_all(&error, &["`jobs.without_rounds.deadline`", "no rounds"]);
    let _node = build_job("without_deadline").start().await;
    trigger_night(&db, "without_deadline", 0).await;
    wait_for_history(&db, "without_deadline", &[[1, 2, 1, 0]]).await;
}

async fn parked_records_of_one_row_are_bounded(db: Db) {
    create_orders(&db, 1..=2).await;
    let (job, _) = park_calls(Job::new(&db, "every_10ms"), |call| {
        call.get_id() == 2 || call.context.round().unwrap().number == 1
    });
    let node = job.start().await;
    for count in [12, 24, 37] {
        wait_until("more rounds have run", async || {
            job.get_calls_for(1).len() >= count
        })
        .await;
    }
    node.stop().await;
    let count = db
        .query_int("SELECT COUNT(*) FROM nacos_partition_parked WHERE n = 2")
        .await;
    // The bound is applied just after a round has closed.
    assert!((32..=33).contains(&count), "row 2 has {count} records");
    assert_eq!(list_parked_ids(&db, "every_10ms", "1").await, [1]);
    assert_eq!(
        read_history(&db, "every_10ms").await[..2],
        [[1, 0, 2, 0], [2, 1, 1, 0]]
    );
}

async fn retention_drops_old_rounds_unless_they_have_parked_rows(db: Db) {
    create_orders(&db, 1..=2).await;
    let (job, _) = park_calls(Job::new(&db, "without_deadline"), |call| {
        call.context.round().unwrap().number == 1
    });
    let node = job.start().await;
    for index in 0..2 {
        trigger_night(&db, "without_deadline", index).await;
    }
    wait_for_history(&db, "without_deadline", &[[1, 0, 2, 0], [2, 2, 0, 0]]).await;
    db.exec("UPDATE nacos_partition_rounds SET ended_at = ended_at - 2678400000")
        .await;
    trigger_night(&db, "without_deadline", 2).await;
    wait_for_history(&db, "without_deadline", &[[1, 0, 2, 0], [3, 2, 0, 0]]).await;
    node.stop().await;

    insert_orders(&db, 3..=1200).await;
    db.exec(
        "INSERT INTO nacos_partition_rounds (job, round_no, scheduled_at, ended_at, cause) \
         SELECT job, -id, 1, ended_at, cause FROM orders, nacos_partition_rounds WHERE round_no = 3",
    )
    .await;
    let _node = job.start().await;
    wait_for_row_count(&db, "nacos_partition_rounds", 1001).await;
    assert_eq!(list_parked_ids(&db, "without_deadline", "1").await, [1, 2]);
}

async fn after_round_commit_waits_for_a_lock_up_to_the_job_timeout(db: Db) {
    create_orders(&db, 1..=1).await;
    db.exec(
        "ALTER TABLE effects ADD FOREIGN KEY (id) REFERENCES orders DEFERRABLE INITIALLY DEFERRED",
    )
    .await;
    let mut connection = db.open_connection().await;
    connection
        .exec("BEGIN; SELECT 1 FROM orders FOR UPDATE")
        .await;
    let job = Job::new(&db, "deferred_hook");
    let node = job.start().await;
    job.wait_for_round_count(1).await;
    sleep_millis(4000).await;
    connection.exec("COMMIT").await;
    node.finish().await;
    assert_eq!(
        (job.get_rounds().len(), select_effects(&db).await),
        (1, vec![1])
    );
}
