//! Statements for operators' commands on closed rounds.

use super::jobs::build_job_update;
use super::rounds::{PARKED, RUNNING, SKIPPED, build_count_adjustment, build_round_condition};
use crate::model::{JobId, Key, RoundNumber};
use crate::sql::statements::reads::failed_rows::FailedRowRange;
use crate::sql::{Script, Sql, SqlDialect, TableSchema, sql};

/// Locks the job's row, as opening and closing a round do, and wakes the job's leader and
/// its poll for failures.
pub(crate) fn begin_request(dialect: SqlDialect, job: JobId) -> Script {
    let update = build_job_update(job, &"requests = requests + 1".into());
    dialect.build_begin(None).with(update)
}

/// Sets the `state` of `keys` under `round`, or if `keys` is empty, that of all its parked rows;
/// or of its skipped ones, to park them. Also returns the index of their update.
pub(crate) fn build_state_update(
    table: &TableSchema,
    round: RoundNumber,
    keys: &[Key],
    state: u8,
) -> (Script, usize) {
    let in_round = build_round_condition(table.job_id, round);
    let rows = match keys {
        [] if state == PARKED => sql!("state = {SKIPPED}", SKIPPED),
        [] => sql!("state = {PARKED}", PARKED),
        keys => sql!(
            "state <> {RUNNING} AND {keys}",
            RUNNING,
            keys = table.build_stored_keys_condition(keys)
        ),
    };
    let mut script =
        begin_request(table.dialect, table.job_id).with(build_count_adjustment(&in_round, "-"));
    let index = script.push(sql!(
        "UPDATE nacos_partition_parked SET state = {state} WHERE {in_round} AND {rows}",
        state,
        in_round,
        rows
    ));
    script.push(build_count_adjustment(&in_round, "+"));
    (script.with("COMMIT"), index)
}

/// Queues a round for `scheduled_at`, unless one is queued or in the history.
pub(crate) fn build_trigger_insert(dialect: SqlDialect, job: JobId, scheduled_at: i64) -> Script {
    let insert = dialect.build_insert_ignore(&sql!(
        "nacos_partition_triggers (job, scheduled_at) SELECT id, {scheduled_at} \
         FROM nacos_partition_jobs WHERE id = {job} AND NOT EXISTS (SELECT 1 \
         FROM nacos_partition_rounds WHERE job = {job} AND scheduled_at = {scheduled_at})",
        scheduled_at,
        job
    ));
    begin_request(dialect, job).with(insert).with("COMMIT")
}

/// Which of the rows under a job's closed rounds a query selects.
#[derive(Clone, Copy, Default)]
pub(crate) struct ParkedFilter<'a> {
    pub round: Option<RoundNumber>,
    pub key: Option<&'a Key>,
    /// `None` selects both parked and skipped rows.
    pub is_skipped: Option<bool>,
}

impl ParkedFilter<'_> {
    fn build_source(self, table: &TableSchema) -> Sql {
        let conditions = [
            // The open round shows the rows of a re-run.
            Some(sql!(
                "job = {job} AND state <> {RUNNING}",
                job = table.job_id,
                RUNNING
            )),
            self.round.map(|round| sql!("round_no = {round}", round)),
            self.key.map(|key| table.build_stored_keys_condition([key])),
            self.is_skipped.map(|is_skipped| {
                let operator = if is_skipped { "=" } else { "<>" };
                sql!("state {operator} {SKIPPED}", operator, SKIPPED)
            }),
        ];
        let condition = Sql::join(conditions.into_iter().flatten(), " AND ");
        sql!("nacos_partition_parked WHERE {condition}", condition)
    }

    pub fn build_count(self, table: &TableSchema) -> Sql {
        sql!(
            "SELECT COUNT(*) FROM {source}",
            source = self.build_source(table)
        )
    }

    pub fn build_select(self, table: &TableSchema, range: FailedRowRange<'_>, limit: u32) -> Sql {
        sql!(
            "SELECT n, b, attempts, error, failed_at, state, round_no FROM {source} AND {range} \
             ORDER BY round_no DESC, n, b LIMIT {limit}",
            source = self.build_source(table),
            range = range.build_condition(table, true),
            limit
        )
    }
}
