//! Chooses the next migration from the stored state. Every intermediate state has one, so an
//! interrupted migration resumes, and concurrent nodes need no lock of their own.

use crate::db::{DbError, DbResult};
use crate::sql::statements::metadata::migrations::steps::{STEP_COUNT, Step, list_steps_after};
use crate::sql::statements::metadata::migrations::tables::{
    CLAIMS, JOBS, LEDGER, MetadataTable, NODES, TABLES, VERSION_TABLE,
};
use crate::sql::statements::metadata::migrations::{VERSION, ddl};
use crate::sql::{Sql, SqlDialect};

/// The metadata tables as the database has them.
#[derive(Debug, Default)]
pub(super) struct StoredState {
    /// Pairs of table name and column name.
    pub columns: Vec<(String, String)>,
    /// The format and the last completed step, unless the version row is missing.
    pub version: Option<(i64, i64)>,
}

/// Statements that are sent together.
#[derive(Debug, PartialEq)]
pub(super) struct Migration {
    /// What is wrong until they have run, as a clause of a message.
    pub reason: String,
    /// The arguments with which `nacos-partition` prints equivalent statements.
    pub schema_command: String,
    pub statements: Vec<Sql>,
    pub is_in_lease_file: bool,
}

impl StoredState {
    pub fn has_table(&self, table: &MetadataTable) -> bool {
        self.columns.iter().any(|(name, _)| name == table.name)
    }

    pub fn has_column(&self, table: &MetadataTable, column: &str) -> bool {
        let mut columns = self.columns.iter();
        columns.any(|(table_name, name)| table_name == table.name && name == column)
    }

    pub fn accepts_format_1_nodes(&self) -> bool {
        self.has_column(&NODES, "counter")
    }

    /// Returns `None` if the tables are current, and an error if they are newer than this release.
    /// `is_node_running` means that the caller has used the tables before.
    pub fn plan_migration(
        &self,
        dialect: SqlDialect,
        is_node_running: bool,
    ) -> DbResult<Option<Migration>> {
        let (version, step) = self.version.unwrap_or((VERSION, STEP_COUNT));
        if (version, step) > (VERSION, STEP_COUNT) {
            return Err(DbError::Setup(format!(
                "the nacos_partition tables have format {version} (step {step}), but this release \
                 reads format {VERSION} (step {STEP_COUNT}); upgrade nacos-partition"
            )));
        }
        let creation = self.plan_creation(dialect, step, is_node_running);
        Ok(creation.or_else(|| self.plan_step(dialect, version, step)))
    }

    /// Creates the missing tables that no pending step creates, and the version row.
    fn plan_creation(
        &self,
        dialect: SqlDialect,
        completed_step: i64,
        is_node_running: bool,
    ) -> Option<Migration> {
        let is_pending = |table| {
            list_steps_after(completed_step).any(|(_, step)| *step == Step::CreateTable(table))
        };
        let mut tables = TABLES.to_vec();
        tables.retain(|table| !self.has_table(table) && !is_pending(*table));
        let names: Vec<_> = tables.iter().map(|table| table.name).collect();
        let reason = match names.len() {
            0 => "table nacos_partition_version is empty".to_owned(),
            _ => format!("tables are missing: {}", names.join(", ")),
        };
        // One migration writes one file, the main one first.
        let is_lease_table = |table: &&MetadataTable| table.is_in_lease_file(dialect);
        let is_in_lease_file = tables.first().is_some_and(is_lease_table);
        tables.retain(|table| is_lease_table(table) == is_in_lease_file);
        let build_create = |table| ddl::build_create_table(dialect, table);
        let mut statements = Vec::from_iter(tables.into_iter().map(build_create));

        // The version row is written before any other table is created. So it is missing beside
        // an empty jobs table only after a truncation, and the claims table is created after the
        // jobs table and the ledger, so it exists without them only after they were dropped.
        let has_version_table = self.has_table(&VERSION_TABLE);
        let can_store_loss = !has_version_table || self.has_column(&VERSION_TABLE, "history_lost");
        let were_dropped = !self.has_table(&JOBS)
            && !self.has_table(&LEDGER)
            && (is_node_running || self.has_table(&CLAIMS));
        if can_store_loss && !is_in_lease_file {
            let is_history_lost = (!self.has_table(&JOBS)).then_some(were_dropped);
            let version_write = match self.version {
                None => Some(ddl::build_version_insert(dialect, is_history_lost)),
                Some((version, _)) => were_dropped.then(|| ddl::build_history_loss_update(version)),
            };
            let index = usize::from(!has_version_table);
            statements.splice(index..index, version_write);
        }
        (!statements.is_empty()).then(|| Migration {
            reason,
            schema_command: "schema".into(),
            statements,
            is_in_lease_file,
        })
    }

    /// Checks completed steps against the catalog too: SQLite's lease file has no version row.
    fn plan_step(&self, dialect: SqlDialect, version: i64, completed: i64) -> Option<Migration> {
        list_steps_after(0).find_map(|(number, step)| {
            let is_recorded = number <= completed;
            let is_applied = match step {
                Step::CreateTable(table) => self.has_table(table),
                Step::AddColumn(table, column) => self.has_column(table, column),
                Step::DropColumn(table, column) => !self.has_column(table, column),
                Step::InsertLedgerMarkers => is_recorded,
            };
            let table = step.get_altered_table();
            let is_in_lease_file =
                !is_applied && table.is_some_and(|it| it.is_in_lease_file(dialect));
            let change = (!is_applied).then(|| ddl::build_step(dialect, step));
            let update =
                (!is_recorded && !is_in_lease_file).then(|| ddl::build_step_update(number));
            let statements: Vec<_> = change.into_iter().chain(update).collect();
            (!statements.is_empty()).then(|| Migration {
                reason: format!(
                    "the nacos_partition tables have format {version} and lack step {number} of \
                     the {STEP_COUNT} steps of format {VERSION}"
                ),
                schema_command: format!("schema --upgrade {}", number - 1),
                statements,
                is_in_lease_file,
            })
        })
    }
}
