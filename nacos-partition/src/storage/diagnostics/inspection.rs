//! The reads of the commands `explain` and `doctor`.

use std::time::{Duration, Instant};

use crate::db::{DbResult, Row};
use crate::model::{
    ErrorKind, Key, Projection, RowDefect, RowQuery, RowSelection, ScanRequest, WindowEnd,
};
use crate::sql::statements::reads::inspection::{
    CREATE_PRIVILEGE_SELECT, NODES_PROBE, VERSION_SELECT, build_defect_condition,
    build_privilege_probes, build_row_facts_select,
};
use crate::storage::FailedRow;
use crate::storage::diagnostics::status::{ClusterInspector, RowInspector};
use crate::storage::migrations::VERSION;

const DEFECT_SCAN_TIME_LIMIT: Duration = Duration::from_secs(2);

/// Which conditions of being work a row of the user's table meets.
pub(crate) struct RowFacts {
    /// The stored value, which under a collation may differ from the requested key.
    pub key: Key,
    /// Also true if `filter` raises an error on the row.
    pub matches: bool,
    pub recorded: bool,
    /// The milliseconds until it is due: zero if it is, or the job has no `due`. `None` is never.
    pub due_in: Option<i64>,
}

/// Whether the metadata tables can be used, and otherwise the error message.
pub(crate) enum MetadataState {
    Ready,
    /// A node may be able to create them.
    Missing(String),
    Unusable(String),
}

impl ClusterInspector<'_> {
    /// Changes nothing in a database without metadata tables, not even the journal mode.
    pub async fn read_metadata_state(self) -> DbResult<MetadataState> {
        let mut conn = self.connector.connect().await?;
        let read = async {
            let build_script = |select| self.dialect.build_preamble().with(select);
            let version = conn
                .query(build_script(VERSION_SELECT))
                .await?
                .into_row()?
                .get_i64(0)?;
            self.nodes.query(build_script(NODES_PROBE)).await?;
            DbResult::Ok(version)
        };
        let state = match read.await {
            Ok(VERSION) => MetadataState::Ready,
            Ok(other) => MetadataState::Unusable(format!(
                "they have format {other}, and this command reads {VERSION}"
            )),
            Err(error) if error.get_kind() != ErrorKind::Rejected => return Err(error),
            // "No such table" in PostgreSQL, MySQL and SQLite.
            Err(error) => match error.get_code().as_deref() {
                Some("42P01") if conn.query(CREATE_PRIVILEGE_SELECT).await?.rows.is_empty() => {
                    let problem = "they are missing, and this account may not create them";
                    MetadataState::Unusable(problem.into())
                }
                Some("42P01" | "42S02" | "1") => MetadataState::Missing(error.to_string()),
                _ => MetadataState::Unusable(error.to_string()),
            },
        };
        conn.close().await?;
        Ok(state)
    }

    /// The privileges on the metadata tables that a node needs and this account lacks, by table.
    pub async fn find_missing_privileges(self) -> DbResult<Vec<(String, Vec<&'static str>)>> {
        let tables = [
            ("nacos_partition_nodes", "id", &self.nodes),
            ("nacos_partition_leases", "id", &self.nodes),
            ("nacos_partition_jobs", "id", &self.writes),
            ("nacos_partition_claims", "job", &self.writes),
            ("nacos_partition_ledger", "job", &self.writes),
            ("nacos_partition_failures", "job", &self.writes),
            ("nacos_partition_rounds", "job", &self.writes),
            ("nacos_partition_parked", "job", &self.writes),
            ("nacos_partition_triggers", "job", &self.writes),
            ("nacos_partition_audit", "job", &self.writes),
            ("nacos_partition_evictions", "node", &self.writes),
        ];
        let mut missing = Vec::new();
        for (table, column, pool) in tables {
            let mut privileges = Vec::new();
            for (privilege, sql) in build_privilege_probes(table, column) {
                match pool.query(self.dialect.build_preamble().with(sql)).await {
                    Err(error) if error.get_kind() == ErrorKind::Rejected => {
                        privileges.push(privilege)
                    }
                    other => drop(other?),
                }
            }
            missing.extend((!privileges.is_empty()).then_some((table.into(), privileges)));
        }
        Ok(missing)
    }
}

impl RowInspector<'_> {
    /// `None` if the table has no such row.
    pub async fn read_row_facts(
        self,
        selection: &RowSelection,
        key: &Key,
    ) -> DbResult<Option<RowFacts>> {
        let read_with_filter = |filter| {
            let select = build_row_facts_select(&self, selection.round, key, &filter);
            self.database.read_rows(select)
        };
        let rows = match read_with_filter(self.build_user_filter()).await {
            Err(error) if error.is_row_error() => read_with_filter("TRUE".into()).await?,
            result => result?,
        };
        let decode = |row: &Row| {
            let recorded = self.spec.kind.uses_ledger() && row.get_i64(2)? == 1;
            let due_in = match &self.due {
                Some(due) if row.get_i64(3)? == 0 => {
                    let time = row.get_optional(4, Row::get_i128)?.unwrap_or(0);
                    let micros = time * due.get_output_unit() - row.get_i128(5)?;
                    i64::try_from((micros + 999) / 1000)
                        .ok()
                        .filter(|millis| *millis > 0)
                }
                _ => Some(0),
            };
            Ok(RowFacts {
                due_in,
                key: self.key.decode_key(row, 0)?,
                matches: row.get_i64(1)? == 1,
                recorded,
            })
        };
        rows.first().map(decode).transpose()
    }

    pub async fn read_failure(self, key: &Key) -> DbResult<Option<FailedRow>> {
        let condition = self.build_stored_keys_condition([key]);
        Ok(self.select_failed_rows(&condition, 1).await?.pop())
    }

    /// Up to `limit` keys of rows that cannot be read, each with its error: first the recorded
    /// ones, then those that a scan of a few seconds finds.
    pub async fn find_defects(
        self,
        selection: &RowSelection,
        limit: usize,
    ) -> DbResult<Vec<(String, String)>> {
        let condition = build_defect_condition(&self);
        let recorded = self.select_failed_rows(&condition, limit as u32).await?;
        let mut defects = Vec::from_iter(recorded.into_iter().map(|row| (row.key, row.error)));
        let selection = RowSelection {
            round_end: self.get_rows().read_highest_key().await?,
            includes_waiting: false,
            ..selection.clone()
        };
        // Without `columns`, only `filter` can raise an error, and only keys are transferred.
        let projection = match self.spec.columns {
            Some(_) => Projection::Rows(1 << 20),
            None => Projection::Keys,
        };
        let (started_at, mut after) = (Instant::now(), None);
        while defects.len() < limit && started_at.elapsed() < DEFECT_SCAN_TIME_LIMIT {
            let end = WindowEnd::RowCount(16_384);
            let request = ScanRequest {
                selection: selection.clone(),
                query: RowQuery::Window { after, end },
                limit: 1024,
                projection,
            };
            let Some(page) = self.get_rows().scan_rows(&request).await? else {
                break;
            };
            after = match page.rows.last().filter(|_| page.is_truncated) {
                Some(last) => Some(last.key.clone()),
                None => page.window_end,
            };
            for row in page.rows {
                if let Some(RowDefect::QueryError(error)) = row.defect {
                    defects.push((row.key.to_string(), error));
                }
            }
            if after.is_none() {
                break;
            }
        }
        defects.truncate(limit);
        Ok(defects)
    }
}
