//! When most rows fail, because a service is unavailable or because the rows are invalid.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::*;

on_every_database!(
    outage_throttles_the_job_which_recovers_without_parked_rows,
    outage_does_not_park_the_backlog_of_a_job_with_few_attempts,
    thousands_of_leading_failing_rows_do_not_starve_valid_rows,
);

/// Runs 1,000 rows through an outage, checks that few calls were made in it, and ends it.
async fn run_through_outage(db: &Db, job: Job) -> RunningNode {
    create_orders(db, 1..=1000).await;
    let is_unavailable = Arc::new(AtomicBool::new(true));
    let flag = is_unavailable.clone();
    let job = job.with_script(move |_| {
        Vec::from_iter(flag.load(Ordering::Relaxed).then(|| Fail("503".into())))
    });
    let node = job.start().await;
    job.wait_for_call_count(50).await;
    sleep_millis(1500).await;
    let call_count = job.get_calls().len();
    assert!(
        call_count < 200,
        "the service was called {call_count} times during the outage"
    );
    is_unavailable.store(false, Ordering::Relaxed);
    node
}

async fn outage_throttles_the_job_which_recovers_without_parked_rows(db: Db) {
    let job = Job::new(&db, "settle").with_job_setting("backoff = '100ms..200ms'");
    run_through_outage(&db, job).await.finish().await;
    assert_eq!(
        select_order_ids(&db, "status = 'done'").await,
        collect_ids(1..=1000)
    );
}

async fn outage_does_not_park_the_backlog_of_a_job_with_few_attempts(db: Db) {
    let job = Job::new(&db, "settle")
        .with_job_setting("backoff = '100ms..200ms'")
        .with_job_setting("max_attempts = 1");
    let node = run_through_outage(&db, job).await;
    let Err(Error::Parked { rows, .. }) =
        run_with_timeout("the job is done", node.run_until_done()).await
    else {
        panic!("expected parked rows: those that failed before the circuit breaker opened");
    };
    assert!(rows < 100, "{rows} rows were parked");
    assert_eq!(
        select_order_ids(&db, "status = 'done'").await.len() as u64,
        1000 - rows
    );
}

async fn thousands_of_leading_failing_rows_do_not_starve_valid_rows(db: Db) {
    create_orders(&db, 1..=3100).await;
    let job = Job::new(&db, "settle")
        .with_script(|call| Vec::from_iter((call.get_id() <= 3000).then(|| Fail("bad".into()))));
    let _node = job.start().await;
    wait_for_row_count(&db, "orders WHERE status = 'done'", 100).await;
    assert_eq!(
        select_order_ids(&db, "status = 'done'").await,
        collect_ids(3001..=3100)
    );
}
