//! Rows that are inserted, updated or deleted while a job is running.

use crate::support::*;

job!(
    sync(Order),
    filter = "status = 'new'",
    set = "status = 'done'",
    repeat_if_changed
);
job!(
    flush(i64),
    filter = "status = 'new'",
    delete,
    repeat_if_changed
);
job!(
    sync_random(Order),
    filter = "status = 'new'",
    set = "status = 'done'",
    columns = "id, amount, RANDOM() AS noise",
    repeat_if_changed
);
job!(
    sync_now(Order),
    filter = "status = 'new'",
    set = "status = 'done'",
    columns = "id, amount, CURRENT_TIMESTAMP(6) AS read_at",
    repeat_if_changed
);

on_every_database!(
    repeat_if_changed_with_volatile_column_backs_off_and_records_cause,
    row_inserted_far_behind_scan_cursor_is_handled,
    row_matching_filter_again_is_handled_again,
    row_that_stops_matching_during_handler_is_not_modified,
    row_deleted_during_handler_records_no_failure,
    repeat_if_changed_handles_an_edited_row_again_with_its_new_values,
    repeat_if_changed_detects_edit_when_handler_takes_only_key,
);
on_servers!(row_committed_out_of_key_order_is_handled);

async fn row_committed_out_of_key_order_is_handled(db: Db) {
    create_orders(&db, 1..=9).await;
    let jobs = Job::from_names(&db, &["archive", "settle"]);
    let node = jobs.start().await;
    let mut late = db.open_connection().await;
    late.exec("BEGIN; INSERT INTO orders (id) VALUES (10)")
        .await;
    insert_orders(&db, 11..=11).await;
    jobs.wait_for_call_count(20).await;
    wait_for_pending_ids(&db, &[]).await;

    late.exec("COMMIT").await;
    jobs.wait_for_call_count(22).await;
    node.finish().await;
    assert_eq!(
        jobs.get_handled_ids(),
        (1..=11).flat_map(|id| [id, id]).collect::<Vec<_>>()
    );
}

async fn row_inserted_far_behind_scan_cursor_is_handled(db: Db) {
    create_orders(&db, 2..=20_000).await;
    db.exec("UPDATE orders SET status = 'draft' WHERE id < 20000")
        .await;
    let jobs = Job::from_names(&db, &["welcome", "sync"]);
    let _node = jobs.start().await;
    wait_for_pending_ids(&db, &[]).await;
    insert_orders(&db, 1..=1).await;
    jobs.wait_for_call(1).await;
    wait_for_pending_ids(&db, &[]).await;
}

async fn row_matching_filter_again_is_handled_again(db: Db) {
    create_orders(&db, 1..=50).await;
    let job = Job::new(&db, "settle");
    let _node = job.start().await;
    for _ in 0..3 {
        wait_for_pending_ids(&db, &[]).await;
        db.exec("UPDATE orders SET status = 'new' WHERE id = 2")
            .await;
    }
    wait_for_pending_ids(&db, &[]).await;
    assert_eq!(job.get_attempts(2), [1, 1, 1, 1]);
    assert_eq!(job.get_calls().len(), 53);
}

/// Runs `change` while the handler has order 2, and then lets the job finish.
async fn run_change_during_handler(db: &Db, job: &'static str, change: &str) -> Job {
    let job = Job::new(db, job).with_first_call(2, || vec![WaitForRelease]);
    let node = job.start().await;
    job.wait_for_call(2).await;
    db.exec(change).await;
    job.release();
    node.finish().await;
    job
}

async fn row_that_stops_matching_during_handler_is_not_modified(db: Db) {
    create_empty_orders(&db).await;
    for job in ["settle", "purge"] {
        insert_orders(&db, 1..=3).await;
        run_change_during_handler(&db, job, "UPDATE orders SET status = 'paid' WHERE id = 2").await;
        assert_eq!(
            select_order_ids(&db, "status <> 'done'").await,
            [2],
            "{job}"
        );
        assert_eq!(select_order_ids(&db, "status = 'paid'").await, [2], "{job}");
        db.exec("DELETE FROM orders").await;
    }
}

async fn row_deleted_during_handler_records_no_failure(db: Db) {
    create_orders(&db, 1..=3).await;
    let job = run_change_during_handler(&db, "settle", "DELETE FROM orders WHERE id = 2").await;
    assert_eq!(job.get_handled_ids(), [1, 2, 3]);
    assert_eq!(
        db.query_int("SELECT COUNT(*) FROM nacos_partition_failures")
            .await,
        0
    );
}

async fn repeat_if_changed_handles_an_edited_row_again_with_its_new_values(db: Db) {
    create_orders(&db, 1..=3).await;
    let job =
        run_change_during_handler(&db, "sync", "UPDATE orders SET amount = 99 WHERE id = 2").await;
    let amounts: Vec<_> = job
        .get_calls_for(2)
        .iter()
        .map(|call| call.amount)
        .collect();
    assert_eq!(amounts, [Some(10), Some(99)]);
    assert_eq!(job.get_attempts(2), [1, 1]);
    assert_eq!(job.get_handled_ids(), [1, 2, 2, 3]);
    assert_eq!(select_order_ids(&db, "status = 'done'").await, [1, 2, 3]);
}

async fn repeat_if_changed_detects_edit_when_handler_takes_only_key(db: Db) {
    create_orders(&db, 1..=3).await;
    let job =
        run_change_during_handler(&db, "flush", "UPDATE orders SET account = 0 WHERE id = 2").await;
    assert_eq!(job.get_handled_ids(), [1, 2, 2, 3]);
    assert_eq!(select_order_ids(&db, "TRUE").await, [0; 0]);
}

async fn repeat_if_changed_with_volatile_column_backs_off_and_records_cause(db: Db) {
    create_orders(&db, 1..=1).await;
    let job = JobsByDialect(["sync_now", "sync_now", "sync_random"])
        .for_database(&db)
        .with_job_setting("backoff = '20ms..1h'")
        .with_job_setting("max_attempts = 1");
    let node = job.start().await;
    wait_for_row_count(&db, "nacos_partition_failures WHERE pauses >= 6", 1).await;
    node.stop().await;

    let select = |column| format!("SELECT {column} FROM nacos_partition_failures");
    let repeat_count = db.query_int(&select("pauses")).await;
    assert_eq!(job.get_attempts(1), vec![1; repeat_count as usize]);
    // Jitter subtracts at most half of the sixth delay, 640 ms.
    assert!(db.query_int(&select("next_at - failed_at")).await >= 320);
    assert_contains_all(
        &db.query_strings(&select("error")).await[0],
        &["`repeat_if_changed`", "`columns`"],
    );
}
