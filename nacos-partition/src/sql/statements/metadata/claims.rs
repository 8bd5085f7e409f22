//! Statements on `nacos_partition_claims`.

use super::jobs::build_record_columns;
use crate::cluster::{Claim, ClaimWrite};
use crate::model::{JobId, NodeId};
use crate::sql::statements::writes::completion::build_commit;
use crate::sql::{LIBRARY_IDLE_TIMEOUT, Script, Sql, SqlDialect, TransactionLimits, sql};

/// An eviction that follows another after this many milliseconds may be due to a row that the
/// node had taken over. The upper bound covers a process that is started once a day.
const REPEATED_EVICTION_MS: std::ops::Range<i64> = 500..25 * 3_600_000;

/// How long attempts are then recorded. It covers a reservation, after which the row runs again.
const RECORDING_TIME_MS: i64 = 60_000;

const MAX_LISTED_JOBS: usize = 256;

pub(crate) fn build_claims_insert(
    dialect: SqlDialect,
    node: NodeId,
    claims: &[(JobId, Claim)],
) -> Sql {
    let rows = claims.iter().map(|(job, claim)| {
        let claim = dialect.quote_json(claim);
        sql!("({job}, {node}, {claim})", job, node, claim)
    });
    sql!(
        "INSERT INTO nacos_partition_claims (job, node, claim) VALUES {rows}",
        rows = Sql::join(rows, ",")
    )
}

/// Also returns the index of each update. A delayed write with a lower sequence changes nothing.
pub(crate) fn build_claims_update(
    dialect: SqlDialect,
    node: NodeId,
    writes: &[ClaimWrite],
) -> (Script, Vec<usize>) {
    // After a failed update MySQL keeps the earlier ones' locks, so an eviction must find this session.
    let limits = dialect.is_mysql_family().then_some(TransactionLimits {
        node,
        idle_timeout: LIBRARY_IDLE_TIMEOUT,
        statement_timeout: None,
    });
    let mut script = dialect.build_begin(limits);
    let indexes = Vec::from_iter(writes.iter().map(|write| {
        script.push(sql!(
            "UPDATE nacos_partition_claims SET seq = {sequence}, claim = {claim} \
             WHERE job = {job} AND node = {node} AND seq < {sequence}",
            sequence = write.sequence,
            claim = dialect.quote_json(&write.claim),
            job = write.job,
            node
        ))
    }));
    (build_commit(dialect, script), indexes)
}

pub(crate) fn build_claimed_jobs_query(node: NodeId) -> Sql {
    sql!(
        "SELECT job FROM nacos_partition_claims WHERE node = {node} ORDER BY job",
        node
    )
}

/// By primary key, since a scan on MySQL would wait for each claim that another node has locked.
fn push_claims_delete(script: &mut Script, node: NodeId, jobs: &[JobId]) {
    for job in jobs {
        script.push(sql!(
            "DELETE FROM nacos_partition_claims WHERE job = {job} AND node = {node}",
            job,
            node
        ));
    }
}

pub(crate) fn build_claims_delete(dialect: SqlDialect, node: NodeId, jobs: &[JobId]) -> Script {
    let mut script = dialect.build_begin(None);
    push_claims_delete(&mut script, node, jobs);
    script.with("COMMIT")
}

/// Also notes the eviction in the node's jobs, before any other node can start its rows.
/// Does not wait for locks: a completion that could not be terminated keeps its claim locked, and
/// must not block the caller's claim writes.
pub(crate) fn build_evicted_claims_delete(
    dialect: SqlDialect,
    node: NodeId,
    jobs: &[JobId],
) -> Script {
    let mut script = dialect.build_begin(None);
    dialect.push_lock_wait(&mut script, false);
    script.push(sql!(
        "UPDATE nacos_partition_jobs SET record_until = CASE WHEN evicted_at > {now} - {max} \
         THEN {now} + {RECORDING_TIME_MS} ELSE record_until END, evicted_at = {now} \
         WHERE id IN (SELECT job FROM nacos_partition_claims WHERE node = {node}) \
         AND evicted_at NOT BETWEEN {now} - {min} AND {now}",
        now = dialect.get_now_expression(),
        min = REPEATED_EVICTION_MS.start,
        max = REPEATED_EVICTION_MS.end,
        RECORDING_TIME_MS,
        node
    ));
    push_claims_delete(&mut script, node, jobs);
    dialect.push_lock_wait(&mut script, true);
    script.with("COMMIT")
}

/// Selects the claims and the records of `jobs`, and returns the indexes of the two queries. The
/// second selects no row if the version row is missing, and fails if another table is.
/// For many jobs they select those of every job, which is faster than planning the list.
pub(crate) fn build_snapshot_queries(dialect: SqlDialect, jobs: &[JobId]) -> (Script, [usize; 2]) {
    // SQL has no empty list.
    let is_listed = match jobs.len() {
        ..=MAX_LISTED_JOBS => sql!(
            "IN (NULL{ids})",
            ids = Sql::join(jobs.iter().map(|job| sql!(",{job}", job)), "")
        ),
        _ => "IS NOT NULL".into(),
    };
    let mut script = dialect.build_preamble();
    let claims_index = script.push(sql!(
        "SELECT job, node, claim FROM nacos_partition_claims WHERE job {is_listed}",
        is_listed
    ));
    let records_index = script.push(sql!(
        "SELECT id, {columns} FROM nacos_partition_jobs WHERE id {is_listed} \
         AND EXISTS (SELECT 1 FROM nacos_partition_version) \
         AND NOT EXISTS (SELECT 1 FROM nacos_partition_failures, nacos_partition_rounds, \
         nacos_partition_parked, nacos_partition_triggers WHERE 1 = 0)",
        columns = build_record_columns(dialect),
        is_listed
    ));
    (script, [claims_index, records_index])
}
