//! `ordered_by`: one row of a group at a time, in key order, and different groups concurrently.

use std::collections::BTreeMap;

use crate::support::*;

job!(
    relay(Order),
    filter = "status = 'new'",
    set = "status = 'done'",
    ordered_by = "account"
);
job!(replay(i64), ordered_by = "account");
job!(
    relay_batches(Vec<i64>),
    filter = "status = 'new'",
    delete,
    ordered_by = "account"
);
transactional!(
    POST = [post_postgres, post_mysql, post_sqlite](Order),
    filter = "status = 'new'",
    set = "status = 'done'",
    ordered_by = "account"
);

on_every_database!(
    groups_stay_ordered_during_joins_and_stops,
    each_handler_kind_preserves_group_order,
    different_groups_run_concurrently,
    failing_row_blocks_only_its_group,
    large_blocked_group_does_not_block_other_groups,
    large_active_group_does_not_block_other_groups,
    null_values_form_one_group,
    values_equal_under_collation_form_one_group,
    row_inserted_behind_scan_cursor_precedes_higher_keys_of_its_group,
);

async fn insert_orders_with_account(db: &Db, ids: std::ops::RangeInclusive<i64>, account: &str) {
    db.insert_series("orders", ids, &[("id", "n"), ("account", account)])
        .await;
}

/// Asserts that each group's rows run in key order, in separate calls that do not overlap.
#[track_caller]
fn assert_ordered(job: &Job, get_group: impl Fn(i64) -> i64) {
    let mut latest: BTreeMap<i64, (i64, Call)> = BTreeMap::new();
    for call in job.get_calls() {
        for id in call.get_ids() {
            if let Some((before, earlier)) = latest.insert(get_group(id), (id, call.clone())) {
                assert!(before <= id, "{id} ran after {before}");
                assert!(
                    earlier.ended_before(&call),
                    "row {id} started before the call for row {before} had ended"
                );
            }
        }
    }
}

async fn groups_stay_ordered_during_joins_and_stops(db: Db) {
    create_empty_orders(&db).await;
    insert_orders_with_account(&db, 1..=400, "n % 10").await;
    let job =
        Job::new(&db, "relay").with_script(|call| vec![Sleep(10 + call.get_id() as u64 % 7 * 5)]);
    let first = job.start().await;
    job.wait_for_call_count(20).await;
    let (second, _third) = tokio::join!(job.start(), job.start());
    job.wait_for_call_count(200).await;
    first.stop().await;
    second.finish().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=400));
    assert_ordered(&job, |id| id % 10);
}

async fn each_handler_kind_preserves_group_order(db: Db) {
    create_empty_orders(&db).await;
    insert_orders_with_account(&db, 1..=30, "n % 3").await;
    for job in [
        Job::new(&db, "replay"),
        POST.for_database(&db),
        Job::new(&db, "relay_batches"),
    ] {
        db.exec("UPDATE orders SET status = 'new'").await;
        let job = job.with_script(|_| vec![Sleep(2)]);
        job.drain().await;
        assert_eq!(
            job.get_handled_ids(),
            collect_ids(1..=30),
            "{}",
            job.get_name()
        );
        assert_ordered(&job, |id| id % 3);
        // With single-row batches only, nothing would show how a batch treats a group.
        let has_batch = job.get_calls().iter().any(|call| call.keys.len() > 1);
        assert_eq!(has_batch, job.get_name() == "relay_batches");
    }
}

async fn different_groups_run_concurrently(db: Db) {
    create_empty_orders(&db).await;
    insert_orders_with_account(&db, 1..=20, "n % 5").await;
    let job = Job::new(&db, "relay").with_script(|_| vec![WaitForRelease]);
    let node = job.start().await;
    job.wait_for_call_count(5).await;
    sleep_millis(200).await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=5));
    job.release();
    node.finish().await;
}

async fn failing_row_blocks_only_its_group(db: Db) {
    create_empty_orders(&db).await;
    insert_orders_with_account(&db, 1..=12, "n % 3").await;
    let job = Job::new(&db, "relay")
        .with_job_setting("backoff = '200ms..200ms'")
        .with_script(|call| match call.get_id() {
            4 => vec![Return(Outcome::park("no"))],
            5 if call.previous_call_count == 0 => vec![Fail("not yet".into())],
            _ => vec![],
        });
    assert_eq!(job.drain_and_count_parked().await, 1);
    assert_eq!(job.get_handled_ids(), [1, 2, 3, 4, 5, 5, 6, 8, 9, 11, 12]);

    // The application deletes the parked row.
    let node = job.start().await;
    db.exec("DELETE FROM orders WHERE id = 4").await;
    wait_for_pending_ids(&db, &[]).await;
    node.finish().await;
    assert_ordered(&job, |id| id % 3);
}

/// Account 0 has the first 5,000 rows, and 20 others have one each.
async fn start_with_large_group(db: &Db, step: fn() -> Step) -> (Job, RunningNode) {
    create_empty_orders(db).await;
    insert_orders_with_account(db, 1..=5020, "CASE WHEN n > 5000 THEN n ELSE 0 END").await;
    let job = Job::new(db, "relay")
        .with_script(move |call| Vec::from_iter((call.get_id() <= 5000).then(step)));
    let node = job.start().await;
    wait_for_row_count(db, "orders WHERE id > 5000 AND status = 'done'", 20).await;
    (job, node)
}

async fn large_blocked_group_does_not_block_other_groups(db: Db) {
    let (job, _node) = start_with_large_group(&db, || Return(Outcome::park("no"))).await;
    job.wait_for_call(1).await;
    assert_eq!(job.get_calls().len(), 21);
}

async fn large_active_group_does_not_block_other_groups(db: Db) {
    let (job, _node) = start_with_large_group(&db, || Sleep(50)).await;
    job.wait_for_call(3).await;
    assert_ordered(&job, |id| id.max(5000));
}

async fn null_values_form_one_group(db: Db) {
    create_empty_orders(&db).await;
    let job = Job::new(&db, "relay").with_script(|_| vec![Sleep(5)]);
    let nodes = job.start_cluster(2).await;
    insert_orders_with_account(&db, 1..=30, "CASE WHEN n % 2 = 0 THEN 0 END").await;
    nodes[0].finish().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=30));
    assert_ordered(&job, |id| id % 2);
}

async fn values_equal_under_collation_form_one_group(db: Db) {
    if db.get_dialect() == Dialect::Postgres {
        db.exec("CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false)").await;
    }
    let collation = choose_for_dialect(&db, ["any_case", "utf8mb4_general_ci", "NOCASE"]);
    db.exec(&format!(
        "CREATE TABLE orders (id BIGINT PRIMARY KEY, account VARCHAR(20) COLLATE {collation})"
    ))
    .await;
    let job = Job::new(&db, "replay").with_script(|_| vec![Sleep(5)]);
    let nodes = job.start_cluster(3).await;
    let padded = choose_for_dialect(&db, ["aNN", "ann  ", "aNN"]);
    let spellings = ["ann", "bob", "ANN", "Bob", "Ann", "BOB", padded, "boB"];
    let cases: Vec<String> = (0..)
        .zip(spellings)
        .map(|(n, name)| format!("WHEN {n} THEN '{name}'"))
        .collect();
    insert_orders_with_account(&db, 1..=32, &format!("CASE n % 8 {} END", cases.join(" "))).await;
    nodes[0].finish().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=32));
    assert_ordered(&job, |id| id % 2);
}

async fn row_inserted_behind_scan_cursor_precedes_higher_keys_of_its_group(db: Db) {
    create_empty_orders(&db).await;
    // The scan cursor is inside this backlog, so it reaches the higher key first.
    insert_orders_with_account(&db, 11..=3000, "n").await;
    let job = Job::new(&db, "relay")
        .with_script(|call| Vec::from_iter((call.get_id() >= 20).then_some(WaitForRelease)));
    let node = job.start().await;
    job.wait_for_call(20).await;
    insert_orders_with_account(&db, 10..=10, "1").await;
    insert_orders_with_account(&db, 3001..=3001, "1").await;
    job.release();
    node.finish().await;
    assert!(job.get_calls_for(10)[0].ended_before(&job.get_calls_for(3001)[0]));
}
