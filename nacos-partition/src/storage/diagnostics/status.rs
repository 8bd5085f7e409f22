//! What operators read: the nodes' reports, and the rows that have failed.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cluster::{JobStats, NodeLabel, NodeProfile, NodeSummary, Reservations};
use crate::db::{DbResult, Row};
use crate::model::{JobId, Key, NodeId};
use crate::sql::Sql;
pub use crate::sql::statements::reads::status::FailureStatus;
use crate::sql::statements::reads::status::{
    PROFILES_SELECT, REPORTS_SELECT, build_clock_select, build_failed_shards_select,
    build_failures_select, build_key_lookup, build_reservations_select, build_status_condition,
};
use crate::storage::database::decode_json;
use crate::storage::{Database, FailedRowRange, Table, define_view};

/// A row's failure record.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FailedRow {
    /// The row's key as text, which every action accepts.
    pub key: String,
    /// Whether it is retrying, parked or skipped.
    pub state: FailureStatus,
    /// The attempts that it has used.
    pub attempts: i64,
    /// The error of the last attempt.
    pub error: String,
    /// When the last attempt ended.
    pub failed_at: i64,
    /// When a retrying row is due.
    pub next_at: Option<i64>,
    /// The closed round that it is stored under.
    pub round: Option<u64>,
    /// Its shard, in a job with `shards` or `database`.
    pub shard: Option<String>,
}

/// A renewal writes its list of calls only if that has changed, as their ages do this often.
const CALL_AGE_UNIT_MS: i64 = 1000;

/// The long calls that a node's latest renewal has listed.
pub(crate) struct ListedCalls {
    pub node: NodeId,
    pub reservations: Reservations,
    /// Whether the list is older than the node's lease, by the database's clock.
    pub is_node_down: bool,
}

define_view! {
    /// Describes the cluster and its metadata tables to an operator.
    ClusterInspector = Database::get_inspector
}

impl ClusterInspector<'_> {
    /// The database's clock in Unix milliseconds.
    pub async fn read_clock(self) -> DbResult<i64> {
        let select = build_clock_select(self.dialect);
        self.reads.query(select).await?.into_row()?.get_i64(0)
    }

    /// The shards of `root` that have a failure record, or a row under a closed round.
    pub async fn list_failed_shards(self, root: JobId) -> DbResult<BTreeSet<JobId>> {
        let rows = self
            .read_rows(build_failed_shards_select(self.dialect, root))
            .await?;
        rows.iter().map(|row| row.get_i64(0).map(JobId)).collect()
    }

    /// What each node last reported, by job.
    pub async fn read_reports(self) -> DbResult<BTreeMap<NodeId, BTreeMap<JobId, JobStats>>> {
        self.read_node_values(REPORTS_SELECT).await
    }

    pub async fn read_labels(self) -> DbResult<BTreeMap<NodeId, NodeLabel>> {
        let profiles = self
            .read_node_values::<NodeSummary>(PROFILES_SELECT)
            .await?;
        Ok(profiles
            .into_iter()
            .map(|(id, it)| (id, it.label))
            .collect())
    }

    /// Includes the calls of a dead node, until another node evicts it.
    pub async fn read_listed_calls(self) -> DbResult<Vec<ListedCalls>> {
        let select = build_reservations_select(self.dialect);
        let script = self.dialect.build_standalone(select);
        let decode_calls = |row: &Row| {
            let profile: NodeProfile = decode_json(row, 2)?;
            Ok(ListedCalls {
                node: NodeId(row.get_i64(0)?),
                reservations: decode_json(row, 1)?,
                is_node_down: row.get_i64(3)? > profile.lease_ms.cast_signed() + CALL_AGE_UNIT_MS,
            })
        };
        let rows = self.nodes.query(script).await?.rows;
        rows.iter().map(decode_calls).collect()
    }

    async fn read_node_values<T: DeserializeOwned>(
        self,
        select: &'static str,
    ) -> DbResult<BTreeMap<NodeId, T>> {
        let sql = self.dialect.build_standalone(select);
        let rows = self.nodes.query(sql).await?.rows;
        rows.iter()
            .map(|row| Ok((NodeId(row.get_i64(0)?), decode_json(row, 1)?)))
            .collect()
    }
}

define_view! {
    /// Describes single rows to an operator.
    RowInspector = Table::get_inspector
}

impl RowInspector<'_> {
    /// Whether one of `keys` is in the table, has a failure record, or is under a closed round.
    pub async fn has_any_key(self, keys: &[Key]) -> DbResult<bool> {
        self.database.has_rows(build_key_lookup(&self, keys)).await
    }

    /// Retrying rows come in the order of their next attempt, the others in that of their keys.
    pub async fn list_failed_rows(
        self,
        status: FailureStatus,
        range: FailedRowRange<'_>,
        limit: u32,
    ) -> DbResult<Vec<FailedRow>> {
        let conditions = [
            build_status_condition(&self, status),
            range.build_condition(&self, false),
        ];
        let condition = Sql::join(conditions, " AND ");
        self.select_failed_rows(&condition, limit).await
    }

    pub(super) async fn select_failed_rows(
        self,
        condition: &Sql,
        limit: u32,
    ) -> DbResult<Vec<FailedRow>> {
        let select = build_failures_select(condition, limit);
        let decode = |row: &Row| {
            let next_at = row.get_optional(5, Row::get_i64)?;
            let state = match (next_at, row.get_i64(6)?) {
                (Some(_), _) => FailureStatus::Retrying,
                (None, 0) => FailureStatus::Parked,
                (None, _) => FailureStatus::Skipped,
            };
            Ok(FailedRow {
                round: None,
                shard: None,
                key: (self.key.kind).format_key(&self.key.decode_stored_key(row, 0)?),
                state,
                attempts: row.get_i64(2)?,
                error: row.get_text(3)?,
                failed_at: row.get_i64(4)?,
                next_at,
            })
        };
        let rows = self.database.read_rows(select).await?;
        rows.iter().map(decode).collect()
    }
}
