//! Errors, panics, undecodable rows and each `Outcome`.

use std::time::Duration;

use anyhow::Context;

use crate::support::*;

#[partitioned_job(table = "orders", key = "id", max_attempts = 1)]
async fn nested_error(_id: i64) -> anyhow::Result<()> {
    Err(std::io::Error::other("connection refused")).context("could not charge the card")
}

#[partitioned_job(table = "orders", key = "id", max_attempts = 1)]
fn plain_panic(id: i64) {
    assert!(id != 2, "two is too many");
}

on_every_database!(
    failing_rows_do_not_block_others_and_are_parked_with_errors,
    retry_delays_increase_with_attempts,
    default_backoff_starts_at_one_second_and_parks_after_25_attempts,
    successful_retry_deletes_failure_record,
    later_delays_row_without_counting_attempt,
    park_takes_effect_immediately_and_survives_restart,
    attempts_and_retry_delays_survive_restarts,
    parked_row_that_no_longer_matches_is_not_counted,
    error_is_stored_with_its_causes,
    plain_fn_panic_fails_only_its_row,
    error_text_is_stored_verbatim_and_truncated_to_limit,
);
on_databases!([postgres, pgbouncer]: timed_out_completion_is_split_without_counting_attempt);

fn build_failing_job(db: &Db) -> Job {
    Job::new(db, "settle").with_script(|call| {
        vec![Return(Outcome::retry(format!(
            "attempt {}",
            call.context.attempt()
        )))]
    })
}

async fn failing_rows_do_not_block_others_and_are_parked_with_errors(db: Db) {
    create_orders(&db, 1..=100).await;
    db.exec("UPDATE orders SET amount = -1 WHERE id <= 7").await;
    let job = Job::new(&db, "settle")
        .with_job_setting("max_attempts = 3")
        .with_script(|call| match call.get_id() {
            8..=14 => vec![Fail("declined".into())],
            15..=20 => vec![Panic("out of range")],
            _ => vec![],
        });
    let node = job
        .clone()
        .with_job_setting("backoff = '1h..1h'")
        .start()
        .await;
    wait_for_pending_ids(&db, &collect_ids(1..=20)).await;
    wait_for_row_count(
        &db,
        "nacos_partition_failures WHERE attempts = 1 AND next_at IS NOT NULL",
        20,
    )
    .await;
    node.stop().await;
    assert_eq!(job.get_handled_ids(), collect_ids(8..=100));

    // Simulate the end of the one-hour backoff.
    db.exec("UPDATE nacos_partition_failures SET next_at = 0")
        .await;
    assert_eq!(
        job.clone()
            .with_short_backoff()
            .drain_and_count_parked()
            .await,
        20
    );
    for (id, error) in (1..).zip(select_parked_errors(&db).await) {
        let (cause, attempts): (_, &[u32]) = match id {
            1..=7 => ("amount", &[]),
            8..=14 => ("declined", &[1, 2, 3]),
            _ => ("out of range", &[1, 2, 3]),
        };
        assert_contains_all(&error, &[cause]);
        assert_eq!(job.get_attempts(id), attempts);
    }
}

async fn retry_delays_increase_with_attempts(db: Db) {
    create_orders(&db, 1..=1).await;
    let job = build_failing_job(&db)
        .with_job_setting("backoff = '100ms..1h'")
        .with_job_setting("max_attempts = 5");
    assert_eq!(job.drain_and_count_parked().await, 1);
    assert_eq!(job.get_attempts(1), [1, 2, 3, 4, 5]);
    assert_eq!(select_parked_errors(&db).await, ["attempt 5"]);
    for (pair, min_millis) in job.get_calls().windows(2).zip([49, 99, 199, 399]) {
        assert!(
            pair[1].started_at - pair[0].started_at >= Duration::from_millis(min_millis),
            "{pair:?}"
        );
    }
}

async fn default_backoff_starts_at_one_second_and_parks_after_25_attempts(db: Db) {
    create_orders(&db, 1..=10).await;
    let job = Job::new(&db, "settle").with_setting("node.shutdown_grace = '0s'");
    let job = job.with_script(|call| {
        vec![if call.context.attempt() == 2 {
            WaitForCancellation
        } else {
            Fail("no".into())
        }]
    });
    let collect_retry_delays = async |attempts: u32| {
        let node = job.start().await;
        wait_for_row_count(
            &db,
            &format!("nacos_partition_failures WHERE attempts = {attempts}"),
            10,
        )
        .await;
        node.stop().await;
        db.query_ints(
            "SELECT DISTINCT COALESCE(next_at - failed_at, -1) FROM nacos_partition_failures",
        )
        .await
    };
    let first = collect_retry_delays(1).await;
    assert!(
        first.len() > 1 && first.iter().all(|delay| (500..=1000).contains(delay)),
        "{first:?}"
    );

    db.exec("UPDATE nacos_partition_failures SET attempts = 23, next_at = 0")
        .await;
    let last = collect_retry_delays(24).await;
    assert!(
        last.iter()
            .all(|delay| (1_800_000..=3_600_000).contains(delay)),
        "{last:?}"
    );

    db.exec("UPDATE nacos_partition_failures SET next_at = 0")
        .await;
    assert_eq!(collect_retry_delays(25).await, [-1]);
}

async fn successful_retry_deletes_failure_record(db: Db) {
    create_orders(&db, 1..=3).await;
    let job = Job::new(&db, "archive")
        .with_short_backoff()
        .with_first_call(2, || vec![Fail("no".into())]);
    job.drain().await;
    assert_eq!(job.get_handled_ids(), [1, 2, 2, 3]);
    assert_eq!(
        db.query_int("SELECT COUNT(*) FROM nacos_partition_failures")
            .await,
        0
    );
}

async fn later_delays_row_without_counting_attempt(db: Db) {
    create_orders(&db, 1..=1).await;
    let job = Job::new(&db, "settle")
        .with_job_setting("max_attempts = 1")
        .with_script(|call| match call.previous_call_count {
            0 | 1 => vec![Return(Outcome::Later(Duration::from_millis(300)))],
            _ => vec![],
        });
    job.drain().await;
    assert_eq!(job.get_attempts(1), [1, 1, 1]);
    for pair in job.get_calls().windows(2) {
        assert!(
            pair[1].started_at - pair[0].started_at >= Duration::from_millis(299),
            "{pair:?}"
        );
    }
    assert_eq!(select_order_ids(&db, "status = 'done'").await, [1]);
}

async fn park_takes_effect_immediately_and_survives_restart(db: Db) {
    create_orders(&db, 1..=3).await;
    let job = Job::new(&db, "settle")
        .with_short_backoff()
        .with_first_call(2, || vec![Return(Outcome::park("no such card"))]);
    assert_eq!(job.drain_and_count_parked().await, 1);
    assert_eq!(job.drain_and_count_parked().await, 1);
    assert_eq!(job.get_handled_ids(), [1, 2, 3]);
    assert_eq!(select_parked_errors(&db).await, ["no such card"]);
}

async fn attempts_and_retry_delays_survive_restarts(db: Db) {
    create_orders(&db, 1..=1).await;
    let job = build_failing_job(&db)
        .with_job_setting("backoff = '1s..1s'")
        .with_job_setting("max_attempts = 3");
    for calls in 1..=2 {
        let node = job.start().await;
        job.wait_for_call_count(calls).await;
        node.stop().await;
    }
    assert_eq!(job.drain_and_count_parked().await, 1);
    assert_eq!(job.get_attempts(1), [1, 2, 3]);
    for pair in job.get_calls().windows(2) {
        assert!(
            pair[1].started_at - pair[0].started_at >= Duration::from_millis(499),
            "{pair:?}"
        );
    }
}

async fn parked_row_that_no_longer_matches_is_not_counted(db: Db) {
    create_orders(&db, 1..=3).await;
    let job = build_failing_job(&db).with_job_setting("max_attempts = 1");
    assert_eq!(job.drain_and_count_parked().await, 3);
    db.exec("DELETE FROM orders WHERE id = 1; UPDATE orders SET status = 'paid' WHERE id = 2")
        .await;
    assert_eq!(job.drain_and_count_parked().await, 1);
}

async fn error_is_stored_with_its_causes(db: Db) {
    create_orders(&db, 1..=1).await;
    assert_eq!(
        Job::new(&db, "nested_error").drain_and_count_parked().await,
        1
    );
    assert_eq!(
        select_parked_errors(&db).await,
        ["could not charge the card: connection refused"]
    );
}

async fn plain_fn_panic_fails_only_its_row(db: Db) {
    create_orders(&db, 1..=3).await;
    assert_eq!(
        Job::new(&db, "plain_panic").drain_and_count_parked().await,
        1
    );
    assert_contains_all(
        &select_parked_errors(&db).await[0],
        &["panic", "two is too many"],
    );
}

async fn error_text_is_stored_verbatim_and_truncated_to_limit(db: Db) {
    const SPECIAL_CHARACTERS: &str = "\\'); DELETE FROM orders; -- ? $1 🦀";
    create_orders(&db, 1..=3).await;
    let job = Job::new(&db, "settle").with_script(|call| {
        let reasons = [
            SPECIAL_CHARACTERS.to_owned(),
            "错".repeat(100_000),
            "before\0after".to_owned(),
        ];
        vec![Return(Outcome::park(&reasons[call.get_id() as usize - 1]))]
    });
    assert_eq!(job.drain_and_count_parked().await, 3);
    let errors = select_parked_errors(&db).await;
    assert_eq!(
        errors[..2],
        [SPECIAL_CHARACTERS.to_owned(), "错".repeat(666)]
    );
    assert_contains_all(&errors[2], &["before", "after"]);
}

async fn timed_out_completion_is_split_without_counting_attempt(db: Db) {
    create_orders(&db, 1..=100).await;
    // An update of more than three rows gets the error of a `statement_timeout`, without the wait.
    db.exec(
        "CREATE SEQUENCE timeouts;
         CREATE FUNCTION time_out() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           IF (SELECT COUNT(*) FROM updated) > 3 THEN
             PERFORM nextval('timeouts');
             RAISE query_canceled;
           END IF;
           RETURN NULL;
         END $$;
         CREATE TRIGGER slow AFTER UPDATE ON orders REFERENCING NEW TABLE AS updated
           FOR EACH STATEMENT EXECUTE FUNCTION time_out()",
    )
    .await;
    let job = Job::new(&db, "in_batches")
        .with_job_setting("max_attempts = 1")
        .with_script(|_| vec![WaitForRelease]);
    let node = job.start().await;
    job.wait_for_call(100).await;
    job.release();
    node.finish().await;
    assert_eq!(
        select_order_ids(&db, "status = 'done'").await,
        collect_ids(1..=100)
    );
    assert_eq!(job.get_handled_ids(), collect_ids(1..=100));
    assert_eq!(db.query_int("SELECT is_called::int FROM timeouts").await, 1);
}
