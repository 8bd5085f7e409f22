//! Statements on `nacos_partition_jobs`, and on each job's marker row in the ledger.

use super::rounds::{build_phase_guard, build_round_failures_delete};
use crate::model::{JobId, Phase, RoundNumber, RoundState};
use crate::sql::{Script, Sql, SqlDialect, TableSchema, sql};

/// The columns of a `JobRecord`. The seventh is the job's definition if its ledger marker is missing,
/// and otherwise NULL.
pub(super) fn build_record_columns(dialect: SqlDialect) -> Sql {
    sql!(
        "hashed, paused, triggered, phase, rounds, CASE WHEN record_until > {now} THEN 1 ELSE 0 END, \
         CASE WHEN NOT EXISTS (SELECT 1 FROM nacos_partition_ledger np \
         WHERE np.job = 0 AND np.round_no = 0 AND np.n = nacos_partition_jobs.id) \
         THEN definition END, requests, tuning",
        now = dialect.get_now_expression()
    )
}

/// Selects the id, definition and record of the rows that meet `condition`.
fn build_rows_query(dialect: SqlDialect, condition: &Sql) -> Sql {
    sql!(
        "SELECT id, definition, {columns} FROM nacos_partition_jobs WHERE {condition}",
        columns = build_record_columns(dialect),
        condition
    )
}

pub(crate) fn build_jobs_query(dialect: SqlDialect) -> Sql {
    build_rows_query(dialect, &"root = 0".into())
}

pub(crate) fn build_job_query(dialect: SqlDialect, job: JobId) -> Sql {
    build_rows_query(dialect, &sql!("id = {job}", job))
}

/// Like [`build_jobs_query`], for the shards of `root`, or else for all jobs and shards.
pub(crate) fn build_shards_query(dialect: SqlDialect, root: Option<JobId>) -> Sql {
    let condition = root.map_or("1 = 1".into(), |root| sql!("root = {root}", root));
    build_rows_query(dialect, &condition)
}

/// Selects the database's clock and the job's record.
pub(crate) fn build_record_query(table: &TableSchema) -> Sql {
    sql!(
        "SELECT {now}, {columns} FROM nacos_partition_jobs WHERE id = {job}",
        now = table.dialect.get_now_expression(),
        columns = build_record_columns(table.dialect),
        job = table.job_id
    )
}

pub(crate) fn build_history_query(job: JobId, round: RoundNumber) -> Sql {
    sql!(
        "SELECT 1 FROM nacos_partition_ledger WHERE job = {job} AND round_no = {round} LIMIT 1",
        job,
        round
    )
}

/// Selects whether the job has a row and a marker, `history_lost`, and its last round in the
/// ledger and in the history.
pub(crate) fn build_registration_query(table: &TableSchema) -> Sql {
    sql!(
        "SELECT (SELECT 1 FROM nacos_partition_jobs WHERE id = {job}), {marker}, \
         (SELECT MAX(history_lost) FROM nacos_partition_version), \
         (SELECT MAX(round_no) FROM nacos_partition_ledger WHERE job = {job}), \
         (SELECT MAX(round_no) FROM nacos_partition_rounds WHERE job = {job})",
        job = table.job_id,
        marker = table.build_marker_lookup()
    )
}

/// `is_lost` means that the job had a row before.
pub(crate) fn build_job_insert(
    table: &TableSchema,
    number: RoundNumber,
    is_lost: bool,
    pause_reason: Option<&str>,
) -> Sql {
    let dialect = table.dialect;
    let round = RoundState {
        number,
        ..RoundState::default()
    };
    // Fencing tokens must keep increasing, and the lost counter increased slower than the clock.
    let token = match is_lost {
        true => dialect.get_now_expression(),
        false => "0",
    };
    dialect.build_insert_ignore(&sql!(
        "nacos_partition_jobs (id, definition, rounds, token, paused, root) \
         VALUES ({job}, {definition}, {round}, {token}, {paused}, {root})",
        job = table.job_id,
        definition = dialect.quote_json(&table.spec),
        round = dialect.quote_json(&round),
        token,
        root = table.spec.role.get_stored_root(),
        paused = pause_reason.map_or("NULL".into(), |reason| dialect.quote_text(reason))
    ))
}

/// Inserts the markers of the jobs whose rows meet `condition`.
pub(super) fn build_markers_insert(dialect: SqlDialect, condition: &Sql) -> Sql {
    dialect.build_insert_ignore(&sql!(
        "nacos_partition_ledger (job, round_no, n, b) \
         SELECT 0, 0, id, {empty} FROM nacos_partition_jobs WHERE {condition}",
        empty = dialect.quote_bytes(&[]),
        condition
    ))
}

pub(crate) fn build_marker_insert(dialect: SqlDialect, job: JobId) -> Sql {
    build_markers_insert(dialect, &sql!("id = {job}", job))
}

/// Accepts the ledger as it is. A job that is paused for another reason is left unchanged, so
/// that resuming it does not accept a loss that the operator has not seen.
pub(crate) fn build_marker_restore(dialect: SqlDialect, job: JobId) -> Sql {
    build_markers_insert(dialect, &sql!("id = {job} AND paused IS NULL", job))
}

/// Updates the table `nacos_partition_{suffix}`.
pub(super) fn build_metadata_update(suffix: &'static str, set: &Sql, condition: &Sql) -> Sql {
    sql!(
        "UPDATE nacos_partition_{suffix} SET {set} WHERE {condition}",
        suffix,
        set,
        condition
    )
}

pub(crate) fn build_job_update(job: JobId, set: &Sql) -> Sql {
    build_metadata_update("jobs", set, &sql!("id = {job}", job))
}

pub(crate) fn build_definition_update(table: &TableSchema) -> Sql {
    let definition = table.dialect.quote_json(&table.spec);
    let root = table.spec.role.get_stored_root();
    build_job_update(
        table.job_id,
        &sql!("definition = {definition}, root = {root}", definition, root),
    )
}

pub(crate) fn build_hashing_update(job: JobId) -> Sql {
    build_job_update(job, &"hashed = 1".into())
}

/// A job that is already paused keeps its reason.
pub(crate) fn build_pause(dialect: SqlDialect, job: JobId, reason: &str) -> Sql {
    let reason = dialect.quote_text(reason);
    build_job_update(job, &sql!("paused = COALESCE(paused, {reason})", reason))
}

/// Also replaces the checkpoint.
pub(crate) fn build_table_reset_pause(
    table: &TableSchema,
    reason: &str,
    checkpoint: &impl serde::Serialize,
) -> Sql {
    let (reason, json) = (
        table.dialect.quote_text(reason),
        table.dialect.quote_json(checkpoint),
    );
    build_job_update(
        table.job_id,
        &sql!("paused = {reason}, mark = {json}", reason, json),
    )
}

/// The compare-and-set of a job's round. Each of `extra_assignments` starts with a comma.
pub(crate) fn build_round_update(
    dialect: SqlDialect,
    job: JobId,
    phase: Phase,
    round: &RoundState,
    extra_assignments: &'static str,
) -> Sql {
    sql!(
        "UPDATE nacos_partition_jobs SET phase = phase + 1, rounds = {round}{extra_assignments} \
         WHERE id = {job} AND phase = {phase}",
        round = dialect.quote_json(round),
        extra_assignments,
        job,
        phase
    )
}

/// Updates the round and deletes the job's failures, or does neither. `guarded_statements` run in
/// between, and must test the phase themselves.
/// Also returns the index of
/// the update. It is one script, so that a suspended node cannot keep the job's row locked.
pub(super) fn build_round_restart(
    dialect: SqlDialect,
    job: JobId,
    phase: Phase,
    round: &RoundState,
    extra_assignments: &'static str,
    guarded_statements: impl IntoIterator<Item = Sql>,
) -> (Script, usize) {
    let mut script = dialect.build_begin(None);
    script.push(build_job_update(job, &"phase = phase".into()));
    script.push(build_round_failures_delete(
        job,
        &build_phase_guard(job, phase),
    ));
    for statement in guarded_statements {
        script.push(statement);
    }
    // The new round starts with an empty ledger, so an earlier loss no longer matters.
    let is_in_phase = sql!("id = {job} AND phase = {phase}", job, phase);
    script.push(build_markers_insert(dialect, &is_in_phase));
    let index = script.push(build_round_update(
        dialect,
        job,
        phase,
        round,
        extra_assignments,
    ));
    (script.with("COMMIT"), index)
}

/// Increments the fencing token of each of `jobs`. Also returns the index of each token's query.
pub(crate) fn build_token_increments(dialect: SqlDialect, jobs: &[JobId]) -> (Script, Vec<usize>) {
    let mut script = dialect.build_begin(None);
    let indexes = Vec::from_iter(jobs.iter().map(|&job| {
        script.push(build_job_update(job, &"token = token + 1".into()));
        script.push(sql!(
            "SELECT token FROM nacos_partition_jobs WHERE id = {job}",
            job
        ))
    }));
    (script.with("COMMIT"), indexes)
}
