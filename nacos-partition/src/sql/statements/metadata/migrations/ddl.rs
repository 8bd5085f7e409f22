//! The statements that create and migrate the metadata tables.

use super::VERSION;
use super::steps::{STEP_COUNT, Step};
use super::tables::MetadataTable;
use crate::model::NodeId;
use crate::sql::SqlDialect::{self, MariaDb, MySql, Postgres, Sqlite};
use crate::sql::statements::metadata::jobs::build_markers_insert;
use crate::sql::{Sql, sql};

/// DDL that waits for a lock blocks every later statement on its table. The value exceeds
/// PostgreSQL's default `deadlock_timeout`, after which an autovacuum releases its lock.
const LOCK_TIMEOUT_SECONDS: u32 = 2;

/// Encloses `statements` in a transaction with a lock timeout.
pub(crate) fn build_transaction(
    dialect: SqlDialect,
    statements: impl IntoIterator<Item = Sql>,
) -> Vec<Sql> {
    let seconds = LOCK_TIMEOUT_SECONDS;
    let mut transaction = match dialect {
        Postgres => vec![
            "BEGIN ISOLATION LEVEL READ COMMITTED".into(),
            sql!("SET LOCAL lock_timeout = '{seconds}s'", seconds),
            // Concurrent `CREATE TABLE IF NOT EXISTS` statements can fail.
            "SELECT pg_advisory_xact_lock(hashtext('nacos_partition'))".into(),
        ],
        MySql | MariaDb => vec![sql!(
            "SET @np_saved_timeout = @@lock_wait_timeout, lock_wait_timeout = {seconds}",
            seconds
        )],
        Sqlite => vec!["BEGIN IMMEDIATE".into()],
    };
    let end = match dialect {
        MySql | MariaDb => "SET lock_wait_timeout = @np_saved_timeout",
        Postgres | Sqlite => "COMMIT",
    };
    transaction.extend(statements.into_iter().chain([end.into()]));
    transaction
}

pub(crate) fn build_create_table(dialect: SqlDialect, table: &MetadataTable) -> Sql {
    let definitions = table.columns.iter().chain(table.constraints);
    let options = match dialect {
        Postgres => "",
        MySql | MariaDb => {
            " ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARSET = utf8mb4 COLLATE = utf8mb4_bin"
        }
        Sqlite => " WITHOUT ROWID",
    };
    sql!(
        "CREATE TABLE IF NOT EXISTS {name} (\n  {body}\n){options}",
        name = table.name,
        body = Sql::join(definitions.map(|it| substitute_types(dialect, it)), ",\n  "),
        options
    )
}

/// `is_history_lost: None` means that it is lost if the jobs table is empty.
pub(crate) fn build_version_insert(dialect: SqlDialect, is_history_lost: Option<bool>) -> Sql {
    let condition = match is_history_lost {
        None => "NOT EXISTS (SELECT 1 FROM nacos_partition_jobs)",
        Some(true) => "TRUE",
        Some(false) => "FALSE",
    };
    dialect.build_insert_ignore(&sql!(
        "nacos_partition_version (version, step, history_lost) \
         VALUES ({VERSION}, {STEP_COUNT}, CASE WHEN {condition} THEN 1 ELSE 0 END)",
        VERSION,
        STEP_COUNT,
        condition
    ))
}

pub(crate) fn build_history_loss_update(version: i64) -> Sql {
    sql!(
        "UPDATE nacos_partition_version SET history_lost = 1 WHERE version = {version}",
        version
    )
}

pub(crate) fn build_step(dialect: SqlDialect, step: &Step) -> Sql {
    match step {
        Step::CreateTable(table) => build_create_table(dialect, table),
        Step::AddColumn(table, column) => sql!(
            "ALTER TABLE {name} ADD COLUMN {definition}",
            name = table.name,
            definition = substitute_types(dialect, table.get_column_definition(column))
        ),
        Step::DropColumn(MetadataTable { name, .. }, column) => {
            sql!("ALTER TABLE {name} DROP COLUMN {column}", name, column)
        }
        Step::InsertLedgerMarkers => build_markers_insert(dialect, &"TRUE".into()),
    }
}

/// Stores `number` by compare-and-set, so that a delayed node cannot lower it.
pub(crate) fn build_step_update(number: i64) -> Sql {
    sql!(
        "UPDATE nacos_partition_version SET version = {VERSION}, step = {number} \
         WHERE version <= {VERSION} AND step = {previous}",
        VERSION,
        number,
        previous = number - 1
    )
}

pub(crate) fn build_format_1_eviction(node: NodeId, counter: i64) -> Sql {
    sql!(
        "DELETE FROM nacos_partition_nodes WHERE id = {node} AND counter = {counter}",
        node,
        counter
    )
}

fn substitute_types(dialect: SqlDialect, definition: &'static str) -> Sql {
    let (text, bytes) = match dialect {
        Postgres => ("TEXT", "BYTEA"),
        MySql | MariaDb => ("MEDIUMTEXT", "VARBINARY(2000)"),
        Sqlite => ("TEXT", "BLOB"),
    };
    let parts = definition.split("{text}");
    Sql::join(parts.map(|it| Sql::join(it.split("{bytes}"), bytes)), text)
}
