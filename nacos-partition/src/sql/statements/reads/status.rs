//! Statements that read the nodes' reports and the failure records for an operator.

use serde::{Deserialize, Serialize};

use crate::model::{JobId, Key};
use crate::sql::{Sql, SqlDialect, TableSchema, sql};

pub(crate) const REPORTS_SELECT: &str = "SELECT id, stats FROM nacos_partition_nodes";
pub(crate) const PROFILES_SELECT: &str = "SELECT id, profile FROM nacos_partition_nodes";

/// The state of a row that has a failure record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureStatus {
    /// It waits for its next attempt.
    Retrying,
    /// It waits for an operator.
    Parked,
    /// An operator has given up on it.
    Skipped,
}

impl FailureStatus {
    pub(super) fn get_condition(self) -> &'static str {
        match self {
            Self::Retrying => "next_at IS NOT NULL",
            Self::Parked => "next_at IS NULL AND skipped = 0",
            Self::Skipped => "next_at IS NULL AND skipped = 1",
        }
    }
}

pub(crate) fn build_clock_select(dialect: SqlDialect) -> Sql {
    sql!("SELECT {now}", now = dialect.get_now_expression())
}

/// Selects each lease holder that lists calls, with that list and its age.
pub(crate) fn build_reservations_select(dialect: SqlDialect) -> Sql {
    sql!(
        "SELECT l.id, l.reserved, n.profile, {now} - l.reserved_at FROM nacos_partition_leases l \
         JOIN nacos_partition_nodes n ON n.id = l.id WHERE l.reserved IS NOT NULL AND l.counter >= 0",
        now = dialect.get_now_expression()
    )
}

/// Selects the shards of `root` that have a failure record, or a row under a closed round.
pub(crate) fn build_failed_shards_select(dialect: SqlDialect, root: JobId) -> Sql {
    // Without an order PostgreSQL may scan the table for each shard; with one MySQL may sort.
    let [by_key, by_round] = match dialect {
        SqlDialect::Postgres => [" ORDER BY np.n", " ORDER BY np.round_no"],
        _ => ["", ""],
    };
    sql!(
        "SELECT id FROM nacos_partition_jobs WHERE root = {root} AND COALESCE(\
         (SELECT 1 FROM nacos_partition_failures np WHERE np.job = id{by_key} LIMIT 1), \
         (SELECT 1 FROM nacos_partition_parked np WHERE np.job = id{by_round} LIMIT 1)) = 1",
        root,
        by_key,
        by_round
    )
}

/// Selects a row if one of `keys` is in the table, has a failure record, or is under a closed round.
pub(crate) fn build_key_lookup(table: &TableSchema, keys: &[Key]) -> Sql {
    sql!(
        "SELECT 1 FROM {name} WHERE {is_key} \
         UNION ALL SELECT 1 FROM nacos_partition_failures WHERE {is_stored_key} \
         UNION ALL SELECT 1 FROM nacos_partition_parked WHERE {is_stored_key} LIMIT 1",
        name = table.only_name,
        is_key = table.build_keys_condition(keys),
        is_stored_key = table.build_stored_keys_condition(keys)
    )
}

pub(crate) fn build_status_condition(table: &TableSchema, status: FailureStatus) -> Sql {
    sql!(
        "job = {job} AND {condition}",
        job = table.job_id,
        condition = status.get_condition()
    )
}

pub(crate) fn build_failures_select(condition: &Sql, limit: u32) -> Sql {
    sql!(
        "SELECT n, b, attempts, error, failed_at, next_at, skipped FROM nacos_partition_failures \
         WHERE {condition} ORDER BY next_at, n, b LIMIT {limit}",
        condition,
        limit
    )
}
