//! A row on which the job's SQL raises an error fails alone.

#[path = "invalid_rows/large_rows.rs"]
mod large_rows;

use crate::support::*;

/// `abs` overflows on this value on every database.
const INVALID_AMOUNT: &str = "-9223372036854775807 - 1";

job!(
    invalid_filter(Order),
    filter = "status = 'new' AND abs(amount) > 0",
    set = "status = 'done'"
);
job!(
    invalid_filter_keys(Key),
    filter = "status = 'new' AND abs(amount) > 0",
    set = "status = 'done'"
);
job!(
    invalid_columns(Vec<Order>),
    columns = "id, abs(amount) AS amount",
    filter = "status = 'new'",
    set = "status = 'done'"
);
job!(
    invalid_ordered(Order),
    filter = "status = 'new' AND abs(amount) > 0",
    set = "status = 'done'",
    ordered_by = "account"
);
job!(invalid_once(Order), filter = "abs(amount) > 0", once);
job!(
    invalid_rounds(Order),
    filter = "abs(amount) > 0",
    every = "1h"
);
transactional!(
    INVALID_FILTER = [
        invalid_filter_postgres,
        invalid_filter_mysql,
        invalid_filter_sqlite
    ](Vec<Order>),
    filter = "status = 'new' AND abs(amount) > 0",
    set = "status = 'done'"
);
transactional!(
    INVALID_COLUMNS = [
        invalid_columns_postgres,
        invalid_columns_mysql,
        invalid_columns_sqlite
    ](Vec<Order>),
    columns = "id, abs(amount) AS amount",
    filter = "status = 'new'",
    set = "status = 'done'"
);
job!(invalid_function(Order), filter = "is_ready(amount)", delete);

on_databases!([postgres]: privilege_error_in_a_function_is_not_charged_to_rows);
on_every_database!(
    sweep_drops_only_failures_of_rows_that_no_longer_match,
    filter_error_fails_only_its_row_also_after_restart,
    columns_error_fails_only_its_row,
    query_error_fails_only_its_row_in_a_transactional_batch,
    many_invalid_rows_with_text_keys_are_all_parked,
    filter_error_blocks_only_its_group,
    filter_error_does_not_stop_a_once_job_or_a_round,
    repaired_row_is_handled_on_its_next_attempt,
    missing_column_is_not_charged_to_rows,
);

async fn invalidate_rows(db: &Db, condition: &str) {
    db.exec(&format!(
        "UPDATE orders SET amount = {INVALID_AMOUNT} WHERE {condition}"
    ))
    .await;
}

fn limit_attempts(job: Job) -> Job {
    job.with_short_backoff()
        .with_job_setting("max_attempts = 2")
}

async fn assert_parked(db: &Db, ids: &[i64], option: &str) {
    let parked = "SELECT n FROM nacos_partition_failures WHERE next_at IS NULL AND attempts = 2";
    assert_eq!(db.query_ints(&format!("{parked} ORDER BY n")).await, ids);
    let cause = choose_for_dialect(db, ["out of range", "out of range", "overflow"]);
    for error in select_parked_errors(db).await {
        assert_contains_all(&error, &[option, cause]);
    }
}

async fn filter_error_fails_only_its_row_also_after_restart(db: Db) {
    create_orders(&db, 1..=10).await;
    invalidate_rows(&db, "id = 5").await;
    let job = limit_attempts(Job::new(&db, "invalid_filter"));
    assert_eq!(job.drain_and_count_parked().await, 1);
    insert_orders(&db, 11..=20).await;
    assert_eq!(job.drain_and_count_parked().await, 1);
    assert_eq!(job.get_handled_ids(), collect_ids_except(1..=20, &[5]));
    assert_parked(&db, &[5], "`filter`").await;
}

async fn columns_error_fails_only_its_row(db: Db) {
    create_orders(&db, 1..=200).await;
    // Row 1 is the row that start-up samples.
    invalidate_rows(&db, "id IN (1, 150)").await;
    let job = limit_attempts(Job::new(&db, "invalid_columns"));
    assert_eq!(job.drain_and_count_parked().await, 2);
    assert_eq!(
        job.get_handled_ids(),
        collect_ids_except(1..=200, &[1, 150])
    );
    assert_parked(&db, &[1, 150], "`columns`").await;
}

async fn query_error_fails_only_its_row_in_a_transactional_batch(db: Db) {
    for (jobs, option) in [(INVALID_FILTER, "`filter`"), (INVALID_COLUMNS, "")] {
        create_orders(&db, 1..=10).await;
        invalidate_rows(&db, "id = 5").await;
        let job = limit_attempts(jobs.for_database(&db));
        assert_eq!(job.drain_and_count_parked().await, 1);
        assert_eq!(select_effects(&db).await, collect_ids_except(1..=10, &[5]));
        assert_parked(&db, &[5], option).await;
        db.exec("DROP TABLE orders; DROP TABLE effects; DELETE FROM nacos_partition_failures")
            .await;
    }
}

async fn many_invalid_rows_with_text_keys_are_all_parked(db: Db) {
    db.exec(
        "CREATE TABLE orders (id VARCHAR(9) PRIMARY KEY, status VARCHAR(9) DEFAULT 'new', amount BIGINT)",
    )
    .await;
    db.insert_series("orders", 1..=1500, &[("id", "n"), ("amount", "n")])
        .await;
    invalidate_rows(&db, "amount % 50 = 0 OR amount BETWEEN 1101 AND 1149").await;
    let job = limit_attempts(Job::new(&db, "invalid_filter_keys"));
    assert_eq!(job.drain_and_count_parked().await, 79);
    let is_valid = |id: &i64| id % 50 != 0 && !(1101..=1149).contains(id);
    let expected_ids: Vec<i64> = (1..=1500).filter(is_valid).collect();
    assert_eq!(job.get_handled_ids(), expected_ids);
}

async fn filter_error_blocks_only_its_group(db: Db) {
    create_orders(&db, 1..=12).await;
    db.exec("UPDATE orders SET account = id % 3").await;
    invalidate_rows(&db, "id IN (5, 11)").await;
    let job = limit_attempts(Job::new(&db, "invalid_ordered"));
    assert_eq!(job.drain_and_count_parked().await, 1);
    assert_eq!(
        job.get_handled_ids(),
        collect_ids_except(1..=12, &[5, 8, 11])
    );
    assert_parked(&db, &[5], "`filter`").await;
}

async fn filter_error_does_not_stop_a_once_job_or_a_round(db: Db) {
    create_orders(&db, 1..=10).await;
    invalidate_rows(&db, "id = 5").await;
    for name in ["invalid_once", "invalid_rounds"] {
        let job = limit_attempts(Job::new(&db, name));
        assert_eq!(job.drain_and_count_parked().await, 1);
        assert_eq!(job.get_handled_ids(), collect_ids_except(1..=10, &[5]));
    }
    // A handled row that becomes invalid is not work, so it does not fail.
    invalidate_rows(&db, "id = 2").await;
    insert_orders(&db, 11..=11).await;
    let job = limit_attempts(Job::new(&db, "invalid_once"));
    assert_eq!(job.drain_and_count_parked().await, 1);
    assert_eq!(job.get_handled_ids(), [11]);
}

async fn repaired_row_is_handled_on_its_next_attempt(db: Db) {
    create_orders(&db, 1..=3).await;
    invalidate_rows(&db, "id = 2").await;
    let job = Job::new(&db, "invalid_filter").with_job_setting("backoff = '1h'");
    let node = job.start().await;
    wait_for_row_count(&db, "nacos_partition_failures", 1).await;
    db.exec("UPDATE orders SET amount = 7; UPDATE nacos_partition_failures SET next_at = 0")
        .await;
    node.finish().await;
    assert_eq!(job.get_attempts(2), [2]);
}

async fn missing_column_is_not_charged_to_rows(db: Db) {
    create_empty_orders(&db).await;
    let logs = Logs::capture(Level::WARN);
    let jobs = [
        Job::new(&db, "invalid_filter"),
        Job::new(&db, "invalid_columns"),
        INVALID_COLUMNS.for_database(&db),
    ];
    let rename_column = async |old: &str, new: &str| {
        let action = match is_mysql_5_7(&db).await {
            true => format!("CHANGE {old} {new} BIGINT NOT NULL DEFAULT 10"),
            false => format!("RENAME COLUMN {old} TO {new}"),
        };
        db.exec(&format!("ALTER TABLE orders {action}")).await;
    };
    for (id, job) in (1..).zip(jobs) {
        let job = job.with_job_setting("max_attempts = 1");
        let node = job.start().await;
        rename_column("amount", "total").await;
        insert_orders(&db, id..=id).await;
        let cause = choose_for_dialect(&db, ["not exist", "Unknown column", "no such column"]);
        logs.wait_for_line(&[job.get_name(), "amount", cause]).await;
        rename_column("total", "amount").await;
        node.finish().await;
        assert_eq!(job.get_attempts(id), [1]);
    }
}

/// The statement is valid, and the error arises only while a row is evaluated.
async fn privilege_error_in_a_function_is_not_charged_to_rows(db: Db) {
    let define_function = async |body: &str| {
        db.exec(&format!(
            "CREATE OR REPLACE FUNCTION is_ready(BIGINT) RETURNS BOOL LANGUAGE plpgsql \
             AS $$ BEGIN {body}; END $$"
        ))
        .await;
    };
    create_orders(&db, 1..=3).await;
    define_function("RAISE insufficient_privilege").await;
    let logs = Logs::capture(Level::WARN);
    let job = Job::new(&db, "invalid_function").with_job_setting("max_attempts = 1");
    let node = job.start().await;
    logs.wait_for_line(&[job.get_name(), "insufficient_privilege"])
        .await;
    define_function("RETURN TRUE").await;
    node.finish().await;
    assert_eq!(job.get_handled_ids(), [1, 2, 3]);
}

async fn sweep_drops_only_failures_of_rows_that_no_longer_match(db: Db) {
    create_orders(&db, 1..=3).await;
    invalidate_rows(&db, "id > 1").await;
    let job = limit_attempts(Job::new(&db, "invalid_filter"));
    assert_eq!(job.drain_and_count_parked().await, 2);
    db.exec("UPDATE orders SET amount = 0 WHERE id = 3").await;
    let _node = job.start().await;
    wait_for_row_count(&db, "nacos_partition_failures", 1).await;
    assert_parked(&db, &[2], "`filter`").await;
}
