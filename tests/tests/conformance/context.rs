//! A handler's arguments, execution and cancellation.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use crate::support::*;

#[derive(Clone)]
struct Factor(u32);

#[partitioned_job(table = "orders", key = "id")]
fn total(order: Order, State(sum): State<Arc<AtomicU32>>, State(Factor(factor)): State<Factor>) {
    sum.fetch_add(order.amount * factor, Ordering::Relaxed);
}

/// The first call for order 1 blocks its thread until it is cancelled.
#[partitioned_job(
    table = "orders",
    key = "id",
    filter = "status = 'new'",
    set = "status = 'done'"
)]
fn blocking(
    id: i64,
    context: JobContext,
    State(mock): State<MockHandler>,
) -> Result<(), &'static str> {
    let (call, _guard) = mock.record(id, context.clone());
    if !call.is_first_call_for(1) {
        return Ok(());
    }
    while !context.is_cancelled() {
        std::thread::sleep(Duration::from_millis(5));
    }
    std::thread::sleep(Duration::from_millis(200));
    Err("cancelled")
}

job!(
    short_timeout(Order),
    filter = "status = 'new'",
    set = "status = 'done'",
    timeout = "300ms",
    max_attempts = 1
);
#[partitioned_job(
    table = "events",
    key = "id",
    filter = "TRUE",
    delete,
    max_attempts = 1
)]
fn relay_event(_id: i64, context: JobContext) {
    assert_eq!(context.idempotency_key(), "events:relay_event:1");
}

job!(threaded(Order));
job!(concurrency_3(Order), concurrency = 3);

on_every_database!(
    plain_fn_receives_states_in_program_without_runtime,
    context_reports_job_node_and_idempotency_key,
    idempotency_key_is_refused_if_deleted_keys_are_reused,
    fencing_token_increases_when_row_changes_node,
    timeout_cancels_async_handler_and_counts_as_failure,
    plain_fn_observes_timeout_and_does_not_overlap_its_retry,
    concurrency_limit_is_reached_and_not_exceeded,
    slow_row_does_not_block_other_rows,
    graceful_stop_finishes_started_rows_and_starts_no_more,
    expired_shutdown_grace_cancels_handlers_and_loses_no_row,
    dropping_node_handle_does_not_stop_node,
);

async fn plain_fn_receives_states_in_program_without_runtime(db: Db) {
    create_orders(&db, 1..=20).await;
    let sum = Arc::new(AtomicU32::new(0));
    let builder = Job::new(&db, "total")
        .create_builder()
        .state(sum.clone())
        .state(Factor(3));
    let program = std::thread::spawn(|| builder.start_blocking()?.run_until_done_blocking());
    wait_until("the program ends", async || program.is_finished()).await;
    program.join().unwrap().unwrap();
    assert_eq!(sum.load(Ordering::Relaxed), 600);
}

async fn context_reports_job_node_and_idempotency_key(db: Db) {
    create_orders(&db, 42..=42).await;
    let job = Job::new(&db, "settle")
        .with_short_backoff()
        .with_first_call(42, || vec![Fail("no".into())]);
    let node = job.start().await;
    let name = node.get_name();
    node.finish().await;
    assert_eq!(job.get_attempts(42), [1, 2]);
    for Call { context, .. } in job.get_calls() {
        assert_eq!((context.job(), context.node()), ("settle", &*name));
        assert_eq!(context.idempotency_key(), "orders:settle:42");
        assert_eq!((context.round(), context.scheduled_at()), (None, None));
    }
}

async fn idempotency_key_is_refused_if_deleted_keys_are_reused(db: Db) {
    let (key_type, reuses_keys) = match db.get_dialect() {
        Dialect::Postgres => ("BIGSERIAL", false),
        Dialect::MySql => ("BIGINT AUTO_INCREMENT", is_mysql_5_7(&db).await),
        Dialect::Sqlite => ("INTEGER", true),
    };
    db.exec(&format!(
        "CREATE TABLE events (id {key_type} PRIMARY KEY, kind INT)"
    ))
    .await;
    db.exec("INSERT INTO events (kind) VALUES (1)").await;
    let node = Job::new(&db, "relay_event").start().await;
    let result = run_with_timeout("the run ends", node.run_until_done()).await;
    assert_eq!(result.is_err(), reuses_keys, "{result:?}");
    let errors = db
        .query_strings("SELECT error FROM nacos_partition_failures")
        .await;
    assert_eq!(
        errors.concat().contains("`idempotency_key` is not unique"),
        reuses_keys
    );
    assert_eq!(
        db.query_strings("SELECT 'row' FROM events").await.len(),
        usize::from(reuses_keys)
    );
}

async fn fencing_token_increases_when_row_changes_node(db: Db) {
    create_orders(&db, 1..=6).await;
    let postpone = |_: &Call| vec![Return(Outcome::Later(Duration::from_millis(20)))];
    let job = Job::new(&db, "settle").with_script(postpone);
    let wait_for_owned_rows = async |node: &RunningNode, rows: usize| {
        let name = node.get_name();
        let is_last = |id: &i64| {
            job.get_calls_for(*id)
                .last()
                .is_some_and(|call| call.context.node() == name)
        };
        wait_until("the node runs its rows", async || {
            (1..=6).filter(is_last).count() == rows
        })
        .await;
    };
    let first = job.start().await;
    wait_for_owned_rows(&first, 6).await;
    let second = job.start().await;
    wait_for_owned_rows(&second, 3).await;
    second.stop().await;
    wait_for_owned_rows(&first, 6).await;
    first.stop().await;
    wait_for_owned_rows(&job.start().await, 6).await;

    for id in 1..=6 {
        for pair in job.get_calls_for(id).windows(2) {
            let (old, new) = (&pair[0].context, &pair[1].context);
            let min_increase = u64::from(old.node() != new.node());
            assert!(
                new.fencing_token() >= old.fencing_token() + min_increase,
                "{pair:?}"
            );
            assert_eq!(new.idempotency_key(), old.idempotency_key());
            assert!(pair[0].ended_before(&pair[1]), "{pair:?}");
        }
    }
}

async fn timeout_cancels_async_handler_and_counts_as_failure(db: Db) {
    create_orders(&db, 1..=3).await;
    let job = Job::new(&db, "short_timeout").with_first_call(2, || vec![WaitForCancellation]);
    assert_eq!(job.drain_and_count_parked().await, 1);
    let call = job.wait_for_call(2).await;
    assert!(call.context.is_cancelled() && call.ended_at.is_some());
    assert_contains_all(&select_parked_errors(&db).await[0], &["time"]);
    assert_eq!(select_order_ids(&db, "status = 'done'").await, [1, 3]);
}

async fn plain_fn_observes_timeout_and_does_not_overlap_its_retry(db: Db) {
    create_orders(&db, 1..=1).await;
    let job = Job::new(&db, "blocking")
        .with_job_setting("timeout = '500ms'")
        .with_short_backoff();
    job.drain().await;
    let calls = job.get_calls();
    assert_eq!(job.get_attempts(1), [1, 2]);
    assert!(calls[0].ended_before(&calls[1]));
}

async fn concurrency_limit_is_reached_and_not_exceeded(db: Db) {
    create_orders(&db, 1..=20).await;
    let by_attribute = Job::new(&db, "concurrency_3");
    for (job, limit) in [
        (by_attribute, 3),
        (
            Job::new(&db, "settle").with_job_setting("concurrency = 5"),
            5,
        ),
    ] {
        let job = job.with_script(|_| vec![WaitForRelease]);
        let node = job.start().await;
        job.wait_for_call_count(limit).await;
        sleep_millis(200).await;
        assert_eq!(job.get_calls().len(), limit);
        job.release();
        node.finish().await;
    }
}

async fn slow_row_does_not_block_other_rows(db: Db) {
    create_orders(&db, 1..=1500).await;
    let job = Job::new(&db, "blocking")
        .with_job_setting("concurrency = 2")
        .with_setting("node.shutdown_grace = '0s'");
    let _node = job.start().await;
    wait_for_pending_ids(&db, &[1]).await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=1500));
}

async fn graceful_stop_finishes_started_rows_and_starts_no_more(db: Db) {
    create_orders(&db, 1..=20).await;
    let job = Job::new(&db, "settle")
        .with_job_setting("concurrency = 4")
        .with_script(|_| vec![WaitForRelease]);
    let [node, other] = [
        job.start().await,
        job.clone().with_setting("node.weight = 0").start().await,
    ];
    job.wait_for_call_count(4).await;
    let release = async {
        job.wait_for_member_count(std::slice::from_ref(&other), 0)
            .await;
        job.release();
    };
    tokio::join!(node.stop(), release);
    assert_eq!(job.get_calls().len(), 4);
    assert_eq!(
        select_order_ids(&db, "status = 'done'").await,
        job.get_handled_ids()
    );
    other.stop().await;
    assert_eq!(
        db.query_int("SELECT COUNT(*) FROM nacos_partition_claims")
            .await,
        0
    );
}

async fn expired_shutdown_grace_cancels_handlers_and_loses_no_row(db: Db) {
    create_orders(&db, 1..=3).await;
    let job = Job::new(&db, "settle")
        .with_setting("node.shutdown_grace = '100ms'")
        .with_first_call(2, || vec![WaitForCancellation]);
    let node = job.start().await;
    wait_for_pending_ids(&db, &[2]).await;
    let call = job.wait_for_call(2).await;
    assert!(!call.context.is_cancelled());
    node.stop().await;
    run_with_timeout("the context is cancelled", call.context.cancelled()).await;

    job.drain().await;
    assert_eq!(job.get_attempts(2), [1, 1]);
    assert_eq!(select_order_ids(&db, "status = 'done'").await, [1, 2, 3]);
}

async fn dropping_node_handle_does_not_stop_node(db: Db) {
    create_empty_orders(&db).await;
    // This node cannot be stopped, so a long poll limits its load for the rest of the process.
    let job = Job::new(&db, "settle").with_job_setting("poll = '1s'");
    drop(job.create_builder().start().await.unwrap());
    sleep_millis(200).await;
    insert_orders(&db, 1..=3).await;
    wait_for_pending_ids(&db, &[]).await;
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn each_job_has_named_thread_that_exits_with_node() {
    let count_threads = || {
        let tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
        let names = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("comm")).ok());
        names.filter(|name| name.trim() == "np-threaded").count()
    };
    let db = Db::new(Dialect::Sqlite).await;
    create_empty_orders(&db).await;
    let node = Job::new(&db, "threaded").start().await;
    wait_until("the thread runs", async || count_threads() == 1).await;
    node.stop().await;
    wait_until("the thread has ended", async || count_threads() == 0).await;
}
