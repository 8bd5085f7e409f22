//! A job's table: its schema, its database, and the state that its operations share.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::ledger::CheckedStart;
use super::prepared_statements::PreparedStatements;
use super::row_source::{ChangeCheckState, ReadState};
use crate::db::{DbResult, Row};
use crate::model::{JobId, JobKind, JobRecord, JobSpec, Key, RowAction, RowSelection};
use crate::sql::TableSchema;
use crate::sql::lexer::{replace_table_name, split_qualified_name};
use crate::storage::Database;

pub(crate) struct Table {
    pub database: Arc<Database>,
    pub(super) schema: TableSchema,
    /// The option `row_security`: whether rows that a policy hides may be treated as absent.
    pub accepts_row_security: bool,
    /// Whether the server can give a new row the key of a deleted one. False unless the job is a
    /// once-job or has `delete`.
    pub reuses_keys: bool,
    /// A hash of the names and types of its columns at start-up, in order.
    pub(super) columns_hash: u64,
    pub(super) prepared_statements: Option<PreparedStatements>,
    pub(super) change_check: Option<ChangeCheckState>,
    pub(super) read_state: ReadState,
    /// The key after which the search for NULL keys continues. The leader resumes that of start-up.
    pub(super) key_check_cursor: Mutex<Option<Key>>,
    pub(super) next_storage_id_read: Mutex<Instant>,
    /// The earliest time at which inserts alone cause a write of the checkpoint.
    pub(super) next_checkpoint_write: Mutex<Instant>,
    pub(super) checked_start: Mutex<Option<CheckedStart>>,
}

impl Table {
    /// The table of a sharded job's root, through which only the job's row and its rounds are used.
    pub async fn resolve_root(database: Arc<Database>, spec: JobSpec) -> DbResult<Self> {
        let placeholder = JobSpec {
            table: "nacos_partition_jobs".into(),
            key: "id".into(),
            due: None,
            ordered_by: None,
            fair_by: None,
            ..spec.clone()
        };
        let mut table = Self::resolve(database, placeholder).await?;
        // No other job's identity has four parts.
        table.schema.job_id = JobId::from_identity(&["", spec.table.trim(), &spec.name, "root"]);
        table.schema.path = (String::new(), spec.table.trim().into());
        table.schema.spec = spec;
        Ok(table)
    }

    /// Makes the job's logical table, in a shard's `filter`, `columns` and `set`, mean the shard.
    pub fn replace_logical_name(&mut self, logical_table: &str) {
        let name = split_qualified_name(logical_table.trim())
            .pop()
            .unwrap_or_default();
        let dialect = self.dialect;
        let qualifier = dialect.quote_identifier(&self.path.1).into_string();
        let path = self.quoted_name.clone().into_string();
        let spec = &mut self.schema.spec;
        let set = match &mut spec.kind {
            JobKind::Continuous(RowAction::Update(set))
            | JobKind::Scheduled(Some(RowAction::Update(set))) => Some(set),
            _ => None,
        };
        for sql in [spec.filter.as_mut(), spec.columns.as_mut(), set]
            .into_iter()
            .flatten()
        {
            *sql = replace_table_name(sql, dialect, &name, [&qualifier, &path]);
        }
    }

    /// All of the work that `record` defines, on any node.
    pub fn select_all_work(&self, record: &JobRecord) -> RowSelection {
        record.select_all_work(self.key.kind)
    }

    /// Decodes the first column of each of `rows`.
    pub(super) fn decode_keys(&self, rows: &[Row]) -> DbResult<Vec<Key>> {
        rows.iter().map(|row| self.key.decode_key(row, 0)).collect()
    }
}

impl Deref for Table {
    type Target = TableSchema;

    fn deref(&self) -> &TableSchema {
        &self.schema
    }
}
