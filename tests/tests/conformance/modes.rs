//! Which rows are pending in each mode, and how they are completed.

use std::time::Duration;

use crate::support::*;

job!(archive(Order));
job!(welcome(Order), filter = "status = 'new'", once);
job!(
    settle(Order),
    filter = "status = 'new'",
    set = "status = 'done'"
);
job!(purge(i64), filter = "status = 'new'", delete);
job!(
    advance(Order),
    filter = "status = 'new'",
    handler_completes,
    backoff = "100ms..1h"
);
job!(
    bump(Order),
    filter = "status = 'new'",
    set = "amount = amount + 1"
);

on_every_database!(
    default_mode_handles_each_row_once_without_writing_to_table,
    once_handles_row_on_first_match_only,
    set_completes_rows_in_single_scan,
    delete_removes_matching_rows,
    handler_completes_leaves_update_to_handler,
    row_still_matching_after_handler_is_retried_with_increasing_delays,
    set_that_leaves_row_matching_parks_row_without_looping,
    jobs_on_same_table_track_progress_separately,
    only_runs_named_jobs_even_if_disabled,
);

async fn default_mode_handles_each_row_once_without_writing_to_table(db: Db) {
    create_orders(&db, 1..=250).await;
    let job = Job::new(&db, "archive");
    let node = job.start().await;
    job.wait_for_call_count(250).await;
    insert_orders(&db, 251..=260).await;
    job.wait_for_call_count(260).await;
    node.stop().await;

    insert_orders(&db, 261..=270).await;
    job.drain().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=270));
    assert_eq!(
        select_order_ids(&db, "status = 'new' AND amount = 10").await,
        collect_ids(1..=270)
    );
}

async fn once_handles_row_on_first_match_only(db: Db) {
    create_orders(&db, 1..=10).await;
    db.exec("UPDATE orders SET status = 'draft' WHERE id <= 5")
        .await;
    let job = Job::new(&db, "welcome");
    job.drain().await;
    assert_eq!(job.get_handled_ids(), collect_ids(6..=10));

    db.exec("UPDATE orders SET status = 'draft'").await;
    let node = job.start().await;
    db.exec("UPDATE orders SET status = 'new'").await;
    node.finish().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=10));
}

async fn set_completes_rows_in_single_scan(db: Db) {
    create_orders(&db, 1..=2600).await;
    db.exec("UPDATE orders SET status = 'draft' WHERE id > 2500")
        .await;
    let job = Job::new(&db, "settle").with_job_setting("concurrency = 1");
    job.drain().await;
    // Paging by offset would skip rows, and handle them in a later scan.
    assert_eq!(
        job.get_calls().iter().map(Call::get_id).collect::<Vec<_>>(),
        collect_ids(1..=2500)
    );
    assert_eq!(
        select_order_ids(&db, "status = 'done'").await,
        collect_ids(1..=2500)
    );
}

async fn delete_removes_matching_rows(db: Db) {
    create_orders(&db, 1..=120).await;
    db.exec("UPDATE orders SET status = 'draft' WHERE id > 100")
        .await;
    let job = Job::new(&db, "purge");
    job.drain().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=100));
    assert_eq!(select_order_ids(&db, "TRUE").await, collect_ids(101..=120));
}

async fn handler_completes_leaves_update_to_handler(db: Db) {
    create_orders(&db, 1..=10).await;
    let ship = |call: &Call| {
        vec![Sql(format!(
            "UPDATE orders SET status = 'sent' WHERE id = {}",
            call.get_id()
        ))]
    };
    let job = Job::new(&db, "advance").with_script(ship);
    job.drain().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=10));
    assert_eq!(
        select_order_ids(&db, "status = 'sent'").await,
        collect_ids(1..=10)
    );
}

async fn row_still_matching_after_handler_is_retried_with_increasing_delays(db: Db) {
    create_orders(&db, 1..=1).await;
    let job = Job::new(&db, "advance")
        .with_job_setting("max_attempts = 1")
        .with_script(|call| match call.previous_call_count {
            4 => vec![Sql("UPDATE orders SET status = 'sent'".into())],
            _ => vec![],
        });
    job.drain().await;
    let calls = job.get_calls();
    assert_eq!(calls.len(), 5);
    for (pair, min_millis) in calls.windows(2).zip([49, 99, 199, 399]) {
        assert!(
            pair[1].started_at - pair[0].started_at >= Duration::from_millis(min_millis),
            "{calls:?}"
        );
    }
}

async fn set_that_leaves_row_matching_parks_row_without_looping(db: Db) {
    create_orders(&db, 1..=3).await;
    let job = Job::new(&db, "bump").with_short_backoff();
    assert_eq!(job.drain_and_count_parked().await, 3);
    assert_eq!(job.get_handled_ids(), [1, 2, 3]);
    assert_eq!(select_order_ids(&db, "amount = 11").await, [1, 2, 3]);
    assert_contains_all(&select_parked_errors(&db).await[0], &["`set`", "`filter`"]);
}

async fn jobs_on_same_table_track_progress_separately(db: Db) {
    create_orders(&db, 1..=3).await;
    let jobs = Job::from_names(&db, &["archive", "welcome"]);
    jobs.drain().await;
    assert_eq!(jobs.get_handled_ids(), [1, 1, 2, 2, 3, 3]);
}

async fn only_runs_named_jobs_even_if_disabled(db: Db) {
    create_orders(&db, 1..=3).await;
    let job = Job::new(&db, "archive").with_job_setting("enabled = false");
    let node = job.start().await;
    assert!(node.slots("purge").is_none());
    node.finish().await;
    assert_eq!(job.get_handled_ids(), [1, 2, 3]);
    assert_eq!(select_order_ids(&db, "status = 'new'").await, [1, 2, 3]);
}
