//! Handlers that take many rows in one call.

use std::time::Duration;

use crate::support::*;

job!(
    in_batches(Vec<Order>),
    filter = "status = 'new'",
    set = "status = 'done'"
);
job!(batch_size_7(Vec<i64>), batch_size = 7);
transactional!(SET = [batch_postgres, batch_mysql, batch_sqlite](Vec<Order>), filter = "status = 'new'", set = "status = 'done'");
transactional!(ONCE = [keys_postgres, keys_mysql, keys_sqlite](Vec<i64>), batch_size = 10);

#[partitioned_job(table = "orders", key = "id", batch_size = 10)]
fn plain_batch(orders: Vec<Order>, State(mock): State<MockHandler>, context: JobContext) {
    mock.record(orders, context);
}

on_every_database!(
    batches_fill_up_to_batch_size,
    single_row_does_not_wait_for_full_batch,
    each_row_gets_its_own_outcome,
    failing_batch_is_split_until_failing_row_is_isolated,
    undecodable_row_is_excluded_from_batch,
    wrong_outcome_count_fails_batch,
    failing_transactional_batch_commits_only_successful_rows,
    transactional_batch_with_mixed_outcomes_commits_only_successful_rows,
);

async fn batches_fill_up_to_batch_size(db: Db) {
    create_orders(&db, 1..=250).await;
    for (name, size) in [
        ("batch_size_7", 7),
        ("plain_batch", 10),
        ("in_batches", 100),
    ] {
        let job = Job::new(&db, name);
        job.drain().await;
        assert_eq!(job.get_handled_ids(), collect_ids(1..=250));
        assert_eq!(
            job.get_calls().iter().map(|call| call.keys.len()).max(),
            Some(size)
        );
    }
}

async fn single_row_does_not_wait_for_full_batch(db: Db) {
    create_empty_orders(&db).await;
    let job = Job::new(&db, "in_batches");
    let _node = job.start().await;
    insert_orders(&db, 1..=1).await;
    wait_for_pending_ids(&db, &[]).await;
    assert_eq!(job.get_handled_ids(), [1]);
}

/// Parks row 2. On their first calls, fails row 3 and postpones row 4.
fn with_mixed_outcomes(job: Job) -> Job {
    let mock = MockHandler::clone(&job);
    job.with_short_backoff().with_script(move |call| {
        let outcome = |id| match (id, mock.get_calls_for(id).len()) {
            (2, _) => Outcome::park("no such card"),
            (3, 1) => Outcome::retry("busy"),
            (4, 1) => Outcome::Later(Duration::from_millis(10)),
            _ => Outcome::Done,
        };
        vec![ReturnEach(
            call.get_ids().into_iter().map(outcome).collect(),
        )]
    })
}

async fn each_row_gets_its_own_outcome(db: Db) {
    create_orders(&db, 1..=5).await;
    let job = with_mixed_outcomes(Job::new(&db, "in_batches"));
    assert_eq!(job.drain_and_count_parked().await, 1);
    assert_eq!(job.get_handled_ids(), [1, 2, 3, 3, 4, 4, 5]);
    assert_eq!(select_order_ids(&db, "status = 'done'").await, [1, 3, 4, 5]);
    assert_eq!(select_parked_errors(&db).await, ["no such card"]);
}

/// Fails a batch that contains row 13, and panics in one that contains row 40.
fn with_failing_rows(job: Job) -> Job {
    job.with_job_setting("max_attempts = 1")
        .with_script(|call| match call.get_ids() {
            ids if ids.contains(&13) => vec![Fail("thirteen".into())],
            ids if ids.contains(&40) => vec![Panic("forty")],
            _ => vec![],
        })
}

async fn failing_batch_is_split_until_failing_row_is_isolated(db: Db) {
    create_orders(&db, 1..=64).await;
    let job = with_failing_rows(Job::new(&db, "in_batches"));
    assert_eq!(job.drain_and_count_parked().await, 2);
    assert_eq!(select_order_ids(&db, "status = 'new'").await, [13, 40]);
    assert_eq!(job.get_calls_for(13).last().unwrap().get_ids(), [13]);
    assert!(
        job.get_calls().len() < 32,
        "bisection must take fewer than 32 calls for 64 rows"
    );
    assert_eq!(select_parked_errors(&db).await[0], "thirteen");
}

async fn undecodable_row_is_excluded_from_batch(db: Db) {
    create_orders(&db, 1..=10).await;
    db.exec("UPDATE orders SET amount = -1 WHERE id = 4").await;
    for job in [Job::new(&db, "in_batches"), SET.for_database(&db)] {
        let job = job.with_job_setting("max_attempts = 1");
        assert_eq!(job.drain_and_count_parked().await, 1);
        assert_eq!(job.get_handled_ids(), collect_ids_except(1..=10, &[4]));
        assert_eq!(select_order_ids(&db, "status = 'new'").await, [4]);
        db.exec("UPDATE orders SET status = 'new'").await;
    }
}

async fn wrong_outcome_count_fails_batch(db: Db) {
    create_orders(&db, 1..=4).await;
    let job = Job::new(&db, "in_batches")
        .with_job_setting("max_attempts = 1")
        .with_script(|_| vec![ReturnEach(vec![])]);
    assert_eq!(job.drain_and_count_parked().await, 4);
    assert_contains_all(
        &select_parked_errors(&db).await[0],
        &["one outcome for each row"],
    );
}

async fn failing_transactional_batch_commits_only_successful_rows(db: Db) {
    create_orders(&db, 1..=64).await;
    for jobs in [ONCE, SET] {
        assert_eq!(
            with_failing_rows(jobs.for_database(&db))
                .drain_and_count_parked()
                .await,
            2
        );
        assert_eq!(
            select_effects(&db).await,
            collect_ids_except(1..=64, &[13, 40])
        );
        db.exec("DELETE FROM effects").await;
    }
}

async fn transactional_batch_with_mixed_outcomes_commits_only_successful_rows(db: Db) {
    create_orders(&db, 1..=5).await;
    for jobs in [ONCE, SET] {
        assert_eq!(
            with_mixed_outcomes(jobs.for_database(&db))
                .drain_and_count_parked()
                .await,
            1
        );
        assert_eq!(select_effects(&db).await, [1, 3, 4, 5]);
        db.exec("DELETE FROM effects").await;
    }
    assert_eq!(select_order_ids(&db, "status = 'new'").await, [2]);
}
