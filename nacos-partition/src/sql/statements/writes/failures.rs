//! Statements on `nacos_partition_failures`.

use std::time::Duration;

use crate::model::{Attempts, DueFailure, Failure, Key, SUSPECT_CRASH_COUNT, WaitingRows};
use crate::sql::{Script, Sql, TableSchema, sql};

/// A longer error is truncated to this many bytes when it is stored.
const MAX_ERROR_BYTES: usize = 2000;

/// Keeps the sum of a delay and the clock within a 64-bit integer.
const MAX_DELAY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// The condition for parked rows.
pub(crate) const IS_PARKED: &str = "next_at IS NULL AND skipped = 0";
/// The condition for records that would prevent the handler call of a row that matches again:
/// those of parked and skipped rows, and of rejected completions.
pub(crate) const SUPPRESSES_HANDLER: &str = "(next_at IS NULL OR handled_version IS NOT NULL)";

/// The part of `error` that is stored.
pub(crate) fn truncate_error(error: &str) -> &str {
    &error[..error.floor_char_boundary(MAX_ERROR_BYTES)]
}

/// Deletes the records of `completed_keys`, and writes `failures`.
pub(crate) fn push_updates<'a>(
    table: &TableSchema,
    script: &mut Script,
    completed_keys: &[&Key],
    failures: impl Iterator<Item = &'a Failure>,
) {
    if !completed_keys.is_empty() {
        script.push(build_delete(table, completed_keys));
    }
    let rows = Vec::from_iter(failures.map(|failure| build_row(table, failure)));
    if rows.is_empty() {
        return;
    }
    let dialect = table.dialect;
    let assignments = [
        "attempts",
        "pauses",
        "crashes",
        "error",
        "failed_at",
        "handled_version",
    ]
    .map(|column| {
        sql!(
            "{column} = {value}",
            column,
            value = dialect.build_inserted_value(column)
        )
    });
    // An operator may have skipped the row while its handler ran.
    script.push(sql!(
        "INSERT INTO nacos_partition_failures (job, n, b, attempts, pauses, crashes, next_at, error, failed_at, handled_version) \
         VALUES {rows} {upsert} {assignments}, next_at = CASE WHEN nacos_partition_failures.skipped = 0 THEN {next_at} END",
        rows = Sql::join(rows, ","),
        upsert = dialect.build_upsert_clause("job, n, b"),
        assignments = Sql::join(assignments, ", "),
        next_at = dialect.build_inserted_value("next_at")
    ));
}

fn build_row(table: &TableSchema, failure: &Failure) -> Sql {
    let now = table.dialect.get_now_expression();
    let delay = failure.delay.map(|delay| delay.min(MAX_DELAY).as_millis());
    let version = failure.handled_version.map(u64::cast_signed);
    sql!(
        "({job}, {key}, {attempts}, {repeat_count}, {crash_count}, {next_at}, {error}, {now}, {version})",
        job = table.job_id,
        key = table.build_stored_key_values(&table.build_stored_key_literal(&failure.key)),
        attempts = failure.attempts,
        repeat_count = failure.repeat_count,
        crash_count = failure.get_crash_count(),
        next_at = delay.map_or("NULL".into(), |delay| sql!("{now} + {delay}", now, delay)),
        error = table.dialect.quote_text(truncate_error(&failure.error)),
        now,
        version = version.map_or("NULL".into(), |version| sql!("{version}", version))
    )
}

/// A row without a record gets one that is due. Of an existing record, only the count changes.
pub(crate) fn build_attempts_upsert(table: &TableSchema, attempts: &Attempts) -> Sql {
    let (crash_count, recorder) = (attempts.crash_count, attempts.recorder);
    let rows = attempts.keys.iter().map(|key| {
        sql!(
            "({job}, {key}, 0, 0, {crash_count}, {recorder}, 0, 'started after a crash', 0)",
            job = table.job_id,
            key = table.build_stored_key_values(&table.build_stored_key_literal(key)),
            crash_count,
            recorder
        )
    });
    sql!(
        "INSERT INTO nacos_partition_failures (job, n, b, attempts, pauses, crashes, recorder, next_at, error, failed_at) \
         VALUES {rows} {upsert} crashes = {crash_count}, recorder = {recorder}",
        rows = Sql::join(rows, ","),
        upsert = table.dialect.build_upsert_clause("job, n, b"),
        crash_count,
        recorder
    )
}

pub(crate) fn build_attempt_cancellation(table: &TableSchema, key: &Key, recorder: u32) -> Sql {
    sql!(
        "UPDATE nacos_partition_failures SET crashes = crashes - 1, recorder = 0 \
         WHERE {condition} AND recorder = {recorder} AND crashes > 0",
        condition = table.build_stored_keys_condition([key]),
        recorder
    )
}

pub(crate) fn build_delete(table: &TableSchema, keys: &[&Key]) -> Sql {
    let condition = table.build_stored_keys_condition(keys.iter().copied());
    table.build_delete(
        &"nacos_partition_failures".into(),
        "PRIMARY",
        Some(&"attempts".into()),
        &condition,
    )
}

/// Delays the due records of rows outside the key range, so that they are rarely read again.
pub(crate) fn build_postponement(table: &TableSchema, keys: &[&Key]) -> Sql {
    const DELAY_MS: i64 = 10_000;
    sql!(
        "UPDATE nacos_partition_failures SET next_at = {now} + {DELAY_MS} \
         WHERE {condition} AND next_at <= {now}",
        now = table.dialect.get_now_expression(),
        DELAY_MS,
        condition = table.build_stored_keys_condition(keys.iter().copied())
    )
}

/// Keeps a record that no longer suppresses the handler, or was written since `checked_at`.
pub(crate) fn build_sweep_delete(table: &TableSchema, keys: &[&Key], checked_at: i64) -> Sql {
    sql!(
        "{delete} AND {SUPPRESSES_HANDLER} AND failed_at < {checked_at}",
        delete = build_delete(table, keys),
        SUPPRESSES_HANDLER,
        checked_at
    )
}

/// Keeps `handled_version`, so that a handler which has succeeded does not run again. A row
/// that was parked for its crashes runs alone.
pub(crate) fn build_retry(condition: &Sql) -> Sql {
    let set = sql!(
        "next_at = 0, attempts = 0, skipped = 0, \
         crashes = CASE WHEN crashes > {count} THEN {count} ELSE crashes END",
        count = SUSPECT_CRASH_COUNT
    );
    sql!(
        "UPDATE nacos_partition_failures SET {set} WHERE {condition}",
        set,
        condition
    )
}

/// Makes every waiting row due.
#[cfg(any(test, feature = "testing"))]
pub(crate) fn build_delay_reset(table: &TableSchema) -> Sql {
    sql!(
        "UPDATE nacos_partition_failures SET next_at = 0 WHERE job = {job} AND next_at IS NOT NULL",
        job = table.job_id
    )
}

/// Selects the milliseconds until the first row is due, which are negative if it is overdue.
pub(crate) fn build_next_due_query(table: &TableSchema) -> Sql {
    sql!(
        "SELECT next_at - {now} FROM nacos_partition_failures \
         WHERE job = {job} AND next_at IS NOT NULL ORDER BY next_at LIMIT 1",
        now = table.dialect.get_now_expression(),
        job = table.job_id
    )
}

/// Selects the due time and the stored key of the due rows after `cursor`, in that order.
pub(crate) fn build_due_query(
    table: &TableSchema,
    cursor: Option<&DueFailure>,
    limit: usize,
) -> Sql {
    let after_cursor = cursor.map_or("TRUE".into(), |(due_at, key)| {
        sql!(
            "next_at >= {due_at} AND (next_at > {due_at} OR {column} > {key})",
            due_at,
            column = table.get_stored_key_column().0,
            key = table.build_stored_key_literal(key)
        )
    });
    sql!(
        "SELECT next_at, n, b FROM nacos_partition_failures WHERE job = {job} AND next_at <= {now} \
         AND {after_cursor} ORDER BY next_at, n, b LIMIT {limit}",
        job = table.job_id,
        now = table.dialect.get_now_expression(),
        after_cursor,
        limit
    )
}

pub(crate) fn build_waiting_condition(table: &TableSchema, rows: WaitingRows) -> Option<Sql> {
    match rows {
        WaitingRows::None => None,
        WaitingRows::NotDue => Some(sql!(
            "next_at > {now}",
            now = table.dialect.get_now_expression()
        )),
        WaitingRows::All => Some("next_at IS NOT NULL".into()),
    }
}
