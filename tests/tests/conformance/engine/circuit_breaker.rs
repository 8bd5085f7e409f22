//! What opens the circuit breaker besides failing handlers, and what closes it besides `Done`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::support::*;

job!(
    assign_account(i64),
    filter = "status = 'new'",
    set = "status = 'done', account = 1"
);
transactional!(
    ASSIGN_ACCOUNT = [
        assign_account_postgres,
        assign_account_mysql,
        assign_account_sqlite
    ](i64),
    filter = "status = 'new'",
    set = "status = 'done', account = 1"
);

on_every_database!(
    rejection_of_every_set_opens_breaker_until_constraint_is_dropped,
    rejection_of_every_transactional_set_opens_breaker_until_constraint_is_dropped,
    later_closes_breaker_after_outage,
    park_closes_breaker_after_outage,
);

/// Starts 1,000 rows whose `set` violates a unique index, checks that most of their handlers are
/// not called, and drops the index.
async fn run_until_constraint_is_dropped(db: &Db, job: &Job) -> RunningNode {
    create_orders(db, 1..=1000).await;
    db.exec(
        "CREATE UNIQUE INDEX one_account ON orders (account);
         INSERT INTO orders (id, status, account) VALUES (0, 'other', 1)",
    )
    .await;
    let node = job.start().await;
    let has_rejections = async || {
        db.query_int("SELECT COUNT(*) FROM nacos_partition_failures")
            .await
            >= 50
    };
    wait_until("50 completions have been rejected", has_rejections).await;
    sleep_millis(3000).await;
    let call_count = job.get_calls().len();
    assert!(
        call_count < 300,
        "{call_count} calls while every `set` was rejected"
    );
    let table = choose_for_dialect(db, ["", "ON orders", ""]);
    db.exec(&format!("DROP INDEX one_account {table}")).await;
    node
}

async fn rejection_of_every_set_opens_breaker_until_constraint_is_dropped(db: Db) {
    let job = Job::new(&db, "assign_account").with_job_setting("backoff = '1s..2s'");
    run_until_constraint_is_dropped(&db, &job)
        .await
        .finish()
        .await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=1000));
    assert_eq!(
        select_order_ids(&db, "status = 'done'").await,
        collect_ids(1..=1000)
    );
}

async fn rejection_of_every_transactional_set_opens_breaker_until_constraint_is_dropped(db: Db) {
    let job = ASSIGN_ACCOUNT.for_database(&db);
    let node = run_until_constraint_is_dropped(&db, &job).await;
    let result = run_with_timeout("the job is done", node.run_until_done()).await;
    let Err(Error::Parked { rows, .. }) = result else {
        panic!("expected the rejected rows to be parked, got {result:?}");
    };
    assert!(rows < 300, "{rows} rows were parked");
    let done_ids = select_order_ids(&db, "status = 'done'").await;
    assert_eq!(done_ids.len() as u64, 1000 - rows);
    assert_eq!(select_effects(&db).await, done_ids);
}

/// An open breaker allows one call per second, so it would not reach 500 rows within the timeout.
async fn assert_outcome_closes_breaker(db: &Db, outcome: Outcome) {
    create_orders(db, 1..=500).await;
    let has_recovered = Arc::new(AtomicBool::new(false));
    let flag = has_recovered.clone();
    let job =
        Job::new(db, "assign_account").with_script(move |_| match flag.load(Ordering::Relaxed) {
            true => vec![Return(outcome.clone())],
            false => vec![Fail("503".into())],
        });
    let _node = job.start().await;
    job.wait_for_call_count(70).await;
    has_recovered.store(true, Ordering::Relaxed);
    wait_for_row_count(db, "nacos_partition_failures WHERE error <> '503'", 500).await;
}

async fn later_closes_breaker_after_outage(db: Db) {
    assert_outcome_closes_breaker(&db, Outcome::Later(Duration::from_hours(1))).await;
}

async fn park_closes_breaker_after_outage(db: Db) {
    assert_outcome_closes_breaker(&db, Outcome::park("no such card")).await;
}
