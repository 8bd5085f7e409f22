//! Rows that change while they are queued: no handler gets a value that is over one second old.

use crate::support::*;

job!(
    ship(Order),
    filter = "status = 'new'",
    set = "status = 'done'"
);
job!(ship_once(i64), filter = "status = 'new'", once);
job!(
    ship_in_order(Order),
    filter = "status = 'new'",
    set = "status = 'done'",
    ordered_by = "account"
);
job!(
    ship_batches(Vec<Order>),
    filter = "status = 'new'",
    set = "status = 'done'",
    batch_size = 8
);

#[partitioned_job(table = "orders", key = "id", filter = "status = 'new'", delete)]
fn ship_blocking(
    order: Order,
    State(mock): State<MockHandler>,
    context: JobContext,
) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    runtime
        .block_on(mock.handle(order, context, None))
        .map(drop)
}

on_every_database!(
    refunded_queued_rows_do_not_start,
    refunded_queued_rows_do_not_start_under_rate_limit,
    queued_row_starts_with_its_current_value,
    refunded_group_head_is_replaced_by_its_successor,
    halved_batch_omits_refunded_rows_and_keeps_its_size_limit,
);

/// Runs `job` to its end. Its only executor is blocked in the first call from before `sql` runs
/// until over a second after, so every later call is subject to the limit on any machine.
async fn run_with_update_during_first_call(db: &Db, job: &Job, sql: &str) -> Vec<Call> {
    let node = job
        .clone()
        .with_job_setting("concurrency = 1")
        .start()
        .await;
    job.wait_for_call_count(1).await;
    db.exec(sql).await;
    sleep_millis(1200).await;
    job.release();
    node.finish().await;
    job.get_calls()
}

fn build_held_job(db: &Db, name: &'static str) -> Job {
    Job::new(db, name).with_script(|_| vec![WaitForRelease])
}

async fn refunded_queued_rows_do_not_start(db: Db) {
    create_empty_orders(&db).await;
    for name in ["ship", "ship_once", "ship_blocking"] {
        db.exec("DELETE FROM orders").await;
        insert_orders(&db, 1..=200).await;
        let job = build_held_job(&db, name);
        let refund = "UPDATE orders SET status = 'refunded' WHERE id NOT IN (1, 20, 200)";
        run_with_update_during_first_call(&db, &job, refund).await;
        assert_eq!(job.get_handled_ids(), [1, 20, 200], "{name}");
    }
}

async fn refunded_queued_rows_do_not_start_under_rate_limit(db: Db) {
    create_orders(&db, 1..=5).await;
    // Row 4 expires again while it waits for the rate limiter.
    let job = build_held_job(&db, "ship").with_job_setting("rate = '1/3s'");
    let refund = "UPDATE orders SET status = 'refunded' WHERE id NOT IN (1, 4)";
    run_with_update_during_first_call(&db, &job, refund).await;
    assert_eq!(job.get_handled_ids(), [1, 4]);
}

async fn queued_row_starts_with_its_current_value(db: Db) {
    create_orders(&db, 1..=4).await;
    let job = build_held_job(&db, "ship");
    let calls =
        run_with_update_during_first_call(&db, &job, "UPDATE orders SET amount = 99 WHERE id > 1")
            .await;
    let amounts = Vec::from_iter(
        calls
            .iter()
            .map(|call| (call.get_id(), call.amount.unwrap())),
    );
    assert_eq!(amounts, [(1, 10), (2, 99), (3, 99), (4, 99)]);
}

async fn refunded_group_head_is_replaced_by_its_successor(db: Db) {
    create_empty_orders(&db).await;
    db.insert_series("orders", 1..=12, &[("id", "n"), ("account", "n % 4")])
        .await;
    let job = build_held_job(&db, "ship_in_order");
    let refund = "UPDATE orders SET status = 'refunded' WHERE id <= 4";
    let calls = run_with_update_during_first_call(&db, &job, refund).await;
    for account in 0..4 {
        let is_in_group = |id: &i64| id % 4 == account;
        let ids = Vec::from_iter(calls[1..].iter().map(Call::get_id).filter(is_in_group));
        assert_eq!(ids, Vec::from_iter((5..=12).filter(is_in_group)));
    }
}

async fn halved_batch_omits_refunded_rows_and_keeps_its_size_limit(db: Db) {
    create_orders(&db, 1..=8).await;
    let job = Job::new(&db, "ship_batches")
        .with_first_call(1, || vec![WaitForRelease, Fail("503".into())]);
    let refund = "UPDATE orders SET status = 'refunded' WHERE id IN (2, 7)";
    let calls = run_with_update_during_first_call(&db, &job, refund).await;
    assert_eq!(calls[0].get_ids(), collect_ids(1..=8));
    let batches = Vec::from_iter(calls[1..].iter().map(Call::get_ids));
    assert_eq!(batches.concat(), [1, 3, 4, 5, 6, 8]);
    assert!(batches.iter().all(|ids| ids.len() <= 4), "{batches:?}");
}
