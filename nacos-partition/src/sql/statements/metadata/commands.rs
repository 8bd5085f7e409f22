//! Statements for operators' commands.

use super::jobs::{build_job_update, build_metadata_update};
use super::round_commands::begin_request;
use crate::model::{JobId, Key, TunedValues};
use crate::sql::statements::writes::failures::build_retry;
use crate::sql::{Script, Sql, SqlDialect, TableSchema, sql};

pub(crate) fn build_resume(job: JobId) -> Sql {
    let condition = sql!("id = {job} AND paused IS NOT NULL", job);
    build_metadata_update("jobs", &"paused = NULL".into(), &condition)
}

/// A compare-and-set on `requests`.
pub(crate) fn build_tuning_update(
    dialect: SqlDialect,
    job: JobId,
    request_count: i64,
    values: &TunedValues,
) -> Sql {
    let set = sql!(
        "tuning = {values}, requests = requests + 1",
        values = dialect.quote_json(values)
    );
    let condition = sql!(
        "id = {job} AND requests = {request_count}",
        job,
        request_count
    );
    build_metadata_update("jobs", &set, &condition)
}

pub(crate) fn build_trigger(job: JobId) -> Sql {
    build_job_update(job, &"triggered = 1".into())
}

/// Also returns the index of the failure records' update.
pub(crate) fn build_retry_all(dialect: SqlDialect, job: JobId) -> (Script, usize) {
    let condition = sql!(
        "job = {job} AND skipped = 0 AND (next_at IS NULL OR attempts > 0)",
        job
    );
    build_retry_request(dialect, job, &condition)
}

pub(crate) fn build_rows_retry(table: &TableSchema, keys: &[Key]) -> (Script, usize) {
    let condition = table.build_stored_keys_condition(keys);
    build_retry_request(table.dialect, table.job_id, &condition)
}

/// Parks the skipped rows that had failed, and makes the others due. Also returns the index of
/// their update.
pub(crate) fn build_rows_unskip(table: &TableSchema, keys: &[Key]) -> (Script, usize) {
    let mut script = begin_request(table.dialect, table.job_id);
    let index = script.push(sql!(
        "UPDATE nacos_partition_failures SET skipped = 0, \
         next_at = CASE WHEN attempts = 0 AND crashes = 0 THEN 0 END WHERE {condition} AND skipped = 1",
        condition = table.build_stored_keys_condition(keys)
    ));
    (script.with("COMMIT"), index)
}

fn build_retry_request(dialect: SqlDialect, job: JobId, condition: &Sql) -> (Script, usize) {
    let mut script = begin_request(dialect, job);
    let index = script.push(build_retry(condition));
    (script.with("COMMIT"), index)
}

/// `keys` are distinct.
pub(crate) fn build_rows_skip(table: &TableSchema, keys: &[Key]) -> Script {
    let mut script = table.dialect.build_begin(None);
    // Unless it is parked, a row may be in a node's queue, which a new phase empties.
    script.push(sql!(
        "UPDATE nacos_partition_jobs SET phase = phase + 1 WHERE id = {job} AND {key_count} > \
         (SELECT COUNT(*) FROM nacos_partition_failures WHERE {condition} AND next_at IS NULL)",
        job = table.job_id,
        key_count = keys.len(),
        condition = table.build_stored_keys_condition(keys)
    ));
    let build_values = |key| {
        sql!(
            "({job}, {key}, 0, 0, 1, 'skipped by an operator', {now})",
            job = table.job_id,
            key = table.build_stored_key_values(&table.build_stored_key_literal(key)),
            now = table.dialect.get_now_expression()
        )
    };
    script.push(sql!(
        "INSERT INTO nacos_partition_failures (job, n, b, attempts, pauses, skipped, error, failed_at) \
         VALUES {values} {upsert} skipped = 1, next_at = NULL",
        values = Sql::join(keys.iter().map(build_values), ", "),
        upsert = table.dialect.build_upsert_clause("job, n, b")
    ));
    script.with("COMMIT")
}

/// Starts the next round, which has an empty ledger, if the job's phase is still that of `record`.
/// Also returns the index of the round's update.
pub(crate) fn build_history_reset(
    dialect: SqlDialect,
    job: JobId,
    record: &crate::model::JobRecord,
) -> (Script, usize) {
    use super::rounds::{build_job_rows_delete, build_phase_guard};
    use crate::model::RoundStage;
    let mut round = match record.round.is_rerun() {
        true => record.round.build_closed_state(0, 0),
        false => record.round.clone(),
    };
    round.number.0 += 1;
    (round.done, round.parked) = (0, 0);
    (round.unfinished, round.omitted_count) = Default::default();
    if round.stage == RoundStage::Closing {
        round.stage = RoundStage::Open;
    }
    let assignments = ", mark = NULL, paused = NULL";
    let guard = build_phase_guard(job, record.phase);
    let deletes = ["failures", "parked", "rounds", "triggers"]
        .map(|suffix| build_job_rows_delete(suffix, job, &guard));
    super::jobs::build_round_restart(dialect, job, record.phase, &round, assignments, deletes)
}
