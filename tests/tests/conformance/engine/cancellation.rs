//! Handlers that time out or are cancelled, and whether that uses an attempt.

use std::time::Duration;

use crate::support::*;

struct PanicOnDrop;

impl Drop for PanicOnDrop {
    fn drop(&mut self) {
        panic!("the guard was not released");
    }
}

#[partitioned_job(table = "orders", key = "id", timeout = "200ms", concurrency = 1)]
async fn hang_with_guard(id: i64, State(mock): State<MockHandler>, context: JobContext) {
    if mock.record(id, context).0.is_first_call_for(1) {
        let _guard = PanicOnDrop;
        std::future::pending::<()>().await;
    }
}

#[partitioned_job(table = "orders", key = "id")]
async fn retry_when_cancelled(
    ids: Vec<i64>,
    State(mock): State<MockHandler>,
    context: JobContext,
) -> Vec<Outcome> {
    let (call, _) = mock.record(ids, context);
    if call.previous_call_count == 0 {
        call.context.cancelled().await;
    }
    build_outcomes(&call)
}

#[partitioned_job(table = "orders", key = "id")]
fn retry_when_cancelled_blocking(
    ids: Vec<i64>,
    State(mock): State<MockHandler>,
    context: JobContext,
) -> Vec<Outcome> {
    let (call, _) = mock.record(ids, context);
    while call.previous_call_count == 0 && !call.context.is_cancelled() {
        std::thread::sleep(Duration::from_millis(5));
    }
    build_outcomes(&call)
}

fn build_outcomes(call: &Call) -> Vec<Outcome> {
    let outcome = match call.context.is_cancelled() {
        true => Outcome::retry("cancelled"),
        false => Outcome::Done,
    };
    vec![outcome; call.keys.len()]
}

on_every_database!(
    panic_in_drop_after_timeout_is_a_failed_attempt,
    retries_of_cancelled_batch_use_no_attempt,
);

async fn panic_in_drop_after_timeout_is_a_failed_attempt(db: Db) {
    create_orders(&db, 1..=3).await;
    let job = Job::new(&db, "hang_with_guard").with_short_backoff();
    job.drain().await;
    assert_eq!(job.get_attempts(1), [1, 2]);
    assert_eq!(job.get_handled_ids(), [1, 1, 2, 3]);
}

async fn retries_of_cancelled_batch_use_no_attempt(db: Db) {
    create_orders(&db, 1..=5).await;
    for name in ["retry_when_cancelled", "retry_when_cancelled_blocking"] {
        let job = Job::new(&db, name).with_setting("node.shutdown_grace = '100ms'");
        let node = job.start().await;
        job.wait_for_call(5).await;
        node.stop().await;
        assert_eq!(
            db.query_int("SELECT COUNT(*) FROM nacos_partition_failures")
                .await,
            0,
            "{name}"
        );
        job.drain().await;
        assert_eq!(job.get_attempts(5), [1, 1], "{name}");
    }
}
