//! Statements on `nacos_partition_audit`.

use serde::Serialize;

use crate::model::JobId;
use crate::sql::{Script, Sql, SqlDialect, sql};

/// The number of entries that each job keeps.
const MAX_ENTRY_COUNT: u32 = 1000;

pub(crate) fn build_entry_insert(
    dialect: SqlDialect,
    job: JobId,
    id: i64,
    entry: &impl Serialize,
) -> Sql {
    sql!(
        "INSERT INTO nacos_partition_audit (job, recorded_at, id, entry) \
         VALUES ({job}, {now}, {id}, {entry})",
        job,
        now = dialect.get_now_expression(),
        id,
        entry = dialect.quote_json(entry)
    )
}

/// Replaces the entry `id`, and deletes the job's oldest entries.
pub(crate) fn build_entry_update(
    dialect: SqlDialect,
    job: JobId,
    id: i64,
    entry: &impl Serialize,
) -> Script {
    let update = sql!(
        "UPDATE nacos_partition_audit SET entry = {entry} WHERE job = {job} AND id = {id}",
        entry = dialect.quote_json(entry),
        job,
        id
    );
    // MySQL reads the table that it deletes from only through a derived table.
    let delete = sql!(
        "DELETE FROM nacos_partition_audit WHERE job = {job} AND recorded_at < \
         (SELECT recorded_at FROM (SELECT recorded_at FROM nacos_partition_audit WHERE job = {job} \
         ORDER BY recorded_at DESC LIMIT 1 OFFSET {offset}) np_oldest)",
        job,
        offset = MAX_ENTRY_COUNT - 1
    );
    dialect.build_preamble().with(update).with(delete)
}

/// Selects the latest entries of `job`, or of all jobs.
pub(crate) fn build_entries_select(job: Option<JobId>, limit: u32) -> Sql {
    sql!(
        "SELECT recorded_at, entry FROM nacos_partition_audit WHERE {condition} \
         ORDER BY recorded_at DESC, id DESC LIMIT {limit}",
        condition = job.map_or("TRUE".into(), |job| sql!("job = {job}", job)),
        limit
    )
}
