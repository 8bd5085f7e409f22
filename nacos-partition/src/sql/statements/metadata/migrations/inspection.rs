//! The queries that precede a migration.

use super::tables::{MetadataTable, TABLES};
use crate::sql::SqlDialect::{self, MariaDb, MySql, Postgres, Sqlite};
use crate::sql::{Sql, sql};

pub(crate) const FORMAT_1_PEERS_QUERY: &str =
    "SELECT id, joined, counter, profile FROM nacos_partition_nodes";

/// Selects a row if the server has `FOR TABLES IN SCHEMA`, which exists from PostgreSQL 15.
pub(crate) const SCHEMA_PUBLICATIONS_PROBE: &str =
    "SELECT 1 WHERE to_regclass('pg_catalog.pg_publication_namespace') IS NOT NULL";

/// Selects the table name and column name of every column of the metadata tables.
pub(crate) fn build_columns_query(dialect: SqlDialect) -> Sql {
    let names = Sql::join(TABLES.map(|it| sql!("'{name}'", name = it.name)), ", ");
    match dialect {
        Postgres => sql!(
            "SELECT t, attname::text FROM unnest(ARRAY[{names}]) t \
             JOIN pg_attribute ON attrelid = to_regclass(t) AND attnum > 0 AND NOT attisdropped",
            names
        ),
        // For a list of names, MySQL 5.7 reads the directory, and misses a table that another
        // session is rebuilding. For one name it waits for the table's lock.
        MySql => {
            let build_select = |name: &'static str| {
                sql!(
                    "SELECT table_name, column_name FROM information_schema.columns \
                     WHERE table_schema = DATABASE() AND table_name = '{name}'",
                    name
                )
            };
            Sql::join(TABLES.map(|it| build_select(it.name)), " UNION ALL ")
        }
        MariaDb => sql!(
            "SELECT table_name, column_name FROM information_schema.columns \
             WHERE table_schema = DATABASE() AND table_name IN ({names})",
            names
        ),
        Sqlite => sql!(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c \
             WHERE t.name IN ({names})",
            names
        ),
    }
}

/// Fails unless `table` exists and the account may read it.
pub(crate) fn build_existence_probe(table: &MetadataTable) -> Sql {
    sql!("SELECT 1 FROM {name} LIMIT 0", name = table.name)
}

/// Format 1 has no `step` column. `SELECT *` fails in sqlx's SQLite driver when another connection
/// has just added it.
pub(crate) fn build_version_query(has_step_column: bool) -> Sql {
    sql!(
        "SELECT version, {step} FROM nacos_partition_version ORDER BY version DESC",
        step = if has_step_column { "step" } else { "0" }
    )
}

/// Selects the publications that contain a metadata table, or would contain a new one.
pub(crate) fn build_publications_query(has_schema_publications: bool) -> Sql {
    let schema_condition = match has_schema_publications {
        true => {
            " OR oid IN (SELECT pnpubid FROM pg_publication_namespace \
             JOIN pg_namespace n ON n.oid = pnnspid WHERE nspname = current_schema())"
        }
        false => "",
    };
    sql!(
        "SELECT pubname::text FROM pg_publication WHERE puballtables{schema_condition} \
         OR pubname IN (SELECT pubname FROM pg_publication_tables \
           WHERE schemaname = current_schema() AND starts_with(tablename, 'nacos_partition_')) \
         ORDER BY 1",
        schema_condition
    )
}
