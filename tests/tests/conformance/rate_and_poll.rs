//! `rate`, `poll`, and waking a job without waiting for its poll.

use std::time::{Duration, Instant};

use nacos_partition::{notify, trigger_sql};
use sqlx::{Connection, Executor, MySqlConnection, PgConnection, SqliteConnection};

use crate::support::*;

job!(limited(Order), rate = "50/s");
job!(limited_batches(Vec<Order>), rate = "50/s", batch_size = 10);
job!(
    hourly_poll(Order),
    filter = "status = 'new'",
    set = "status = 'done'",
    poll = "1h"
);

on_every_database!(
    rate_limit_holds_across_cluster_during_joins_and_stops,
    rate_limit_counts_rows_not_batches,
    idle_table_is_not_scanned_before_poll_interval,
    notify_neither_commits_nor_aborts_enclosing_transaction,
);
on_databases!([sqlite, mysql]: notified_rows_wait_for_poll_without_postgres);

/// Asserts that no interval of calls exceeds 50 rows per second by more than `burst` rows.
#[track_caller]
fn assert_within_rate(job: &Job, burst: f64) {
    let starts: Vec<Instant> = job
        .get_calls()
        .iter()
        .flat_map(|call| vec![call.started_at; call.keys.len()])
        .collect();
    for (first, from) in starts.iter().enumerate() {
        for (rows, to) in starts[first..].iter().enumerate() {
            let time = to.duration_since(*from);
            assert!(
                rows as f64 <= 50.0 * time.as_secs_f64() + burst,
                "{rows} rows in {time:?}"
            );
        }
    }
}

async fn rate_limit_holds_across_cluster_during_joins_and_stops(db: Db) {
    create_orders(&db, 1..=160).await;
    let job = Job::new(&db, "limited");
    let first = job.start().await;
    job.wait_for_call_count(20).await;
    let (second, _third) = tokio::join!(job.start(), job.start());
    job.wait_for_call_count(120).await;
    first.stop().await;
    second.finish().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=160));
    assert_within_rate(&job, 25.0);
}

async fn rate_limit_counts_rows_not_batches(db: Db) {
    create_orders(&db, 1..=70).await;
    let job = Job::new(&db, "limited_batches");
    job.drain().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=70));
    assert_within_rate(&job, 30.0);
}

/// Starts the job whose `poll` is one hour, and waits until it is idle.
async fn start_idle_job(db: &Db) -> (Job, RunningNode) {
    let job = Job::new(db, "hourly_poll");
    let node = job.start().await;
    wait_for_pending_ids(db, &[]).await;
    // An inserted row that the job does not handle shows that its last scan has ended.
    let mut id = 100;
    let is_idle = async || {
        id += 1;
        insert_orders(db, id..=id).await;
        tokio::time::sleep(Duration::from_millis(700)).await;
        job.get_calls_for(id).is_empty()
    };
    wait_until("the job is idle", is_idle).await;
    (job, node)
}

/// `insert` adds order 2, and maybe 3. On a slow machine the first scan can still find them, so it is repeated.
async fn assert_order_is_not_found(db: &Db, job: &Job, insert: impl AsyncFn()) {
    wait_until("order 2 waits for the next poll", async || {
        db.exec("DELETE FROM orders WHERE id IN (2, 3)").await;
        let call_count = job.get_calls_for(2).len();
        insert().await;
        sleep_millis(500).await;
        job.get_calls_for(2).len() == call_count
    })
    .await;
}

async fn idle_table_is_not_scanned_before_poll_interval(db: Db) {
    create_orders(&db, 1..=1).await;
    let (job, node) = start_idle_job(&db).await;
    assert_order_is_not_found(&db, &job, async || insert_orders(&db, 2..=2).await).await;
    // `run_until_done` does not wait for the poll.
    node.finish().await;
    assert_eq!(select_order_ids(&db, "status = 'new'").await, [0; 0]);
}

/// In one transaction, inserts order 2, notifies `job` and inserts order 3. Then commits or rolls back.
async fn insert_and_notify(db: &Db, job: &str, commit: bool) {
    macro_rules! run_with {
        ($connection:ty) => {{
            let mut connection = <$connection>::connect(db.get_url()).await.unwrap();
            let mut tx = connection.begin().await.unwrap();
            tx.execute("INSERT INTO orders (id) VALUES (2)")
                .await
                .unwrap();
            notify(&mut tx, job).await.unwrap();
            tx.execute("INSERT INTO orders (id) VALUES (3)")
                .await
                .unwrap();
            if commit {
                tx.commit().await.unwrap();
            } else {
                tx.rollback().await.unwrap();
            }
        }};
    }
    match db.get_dialect() {
        Dialect::Postgres => run_with!(PgConnection),
        Dialect::MySql => run_with!(MySqlConnection),
        Dialect::Sqlite => run_with!(SqliteConnection),
    }
}

async fn notify_neither_commits_nor_aborts_enclosing_transaction(db: Db) {
    create_orders(&db, 1..=1).await;
    for (commit, expected_ids) in [(false, &[1][..]), (true, &[1, 2, 3])] {
        insert_and_notify(&db, "it's no job", commit).await;
        assert_eq!(select_order_ids(&db, "TRUE").await, expected_ids);
    }
}

async fn notified_rows_wait_for_poll_without_postgres(db: Db) {
    create_orders(&db, 1..=1).await;
    let (job, node) = start_idle_job(&db).await;
    let insert = async || insert_and_notify(&db, job.get_name(), true).await;
    assert_order_is_not_found(&db, &job, insert).await;
    node.finish().await;
    assert_eq!(select_order_ids(&db, "status = 'new'").await, [0; 0]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn notify_wakes_job_when_transaction_commits() {
    let db = Db::new(Dialect::Postgres).await;
    create_orders(&db, 1..=1).await;
    let (job, _node) = start_idle_job(&db).await;
    insert_and_notify(&db, job.get_name(), true).await;
    job.wait_for_call(2).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn trigger_wakes_job_on_insert_and_update() {
    let db = Db::new(Dialect::Postgres).await;
    create_orders(&db, 1..=1).await;
    let (job, _node) = start_idle_job(&db).await;
    for _ in 0..2 {
        db.exec(&trigger_sql("orders", "hourly_poll")).await;
    }
    insert_orders(&db, 2..=2).await;
    wait_for_pending_ids(&db, &[]).await;
    db.exec("UPDATE orders SET status = 'new' WHERE id = 1")
        .await;
    wait_for_pending_ids(&db, &[]).await;
    assert_eq!(job.get_attempts(1), [1, 1]);
}
