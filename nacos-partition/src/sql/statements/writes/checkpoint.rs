//! Statements that sample a once-job's table, and store the sample in `jobs.mark`, and on MySQL 5.7
//! its newest row in the ledger.

use serde::Serialize;

use crate::model::{JobId, Key, RoundNumber};
use crate::sql::{Sql, SqlDialect, TableSchema, sql};

/// Bounds the part of a value that is read, so that a large value does not exhaust memory.
const MAX_VALUE_BYTES: usize = 2000;

pub(crate) fn build_query(job: JobId) -> Sql {
    sql!(
        "SELECT mark FROM nacos_partition_jobs WHERE id = {job} AND LENGTH(mark) > 0",
        job
    )
}

pub(crate) fn build_update(
    table: &TableSchema,
    checkpoint: &impl Serialize,
    requires_empty_ledger: bool,
) -> Sql {
    let (job, json) = (table.job_id, table.dialect.quote_json(checkpoint));
    let update = sql!(
        "UPDATE nacos_partition_jobs SET mark = {json} WHERE id = {job}",
        json,
        job
    );
    match requires_empty_ledger {
        true => sql!(
            "{update} AND NOT EXISTS (SELECT 1 FROM nacos_partition_ledger WHERE job = {job})",
            update,
            job
        ),
        false => update,
    }
}

/// Deletes the job's rows of `metadata_table` if the job's own table is empty.
pub(crate) fn build_empty_table_delete(table: &TableSchema, metadata_table: &'static str) -> Sql {
    sql!(
        "DELETE FROM nacos_partition_{metadata_table} WHERE job = {job} \
         AND NOT EXISTS (SELECT 1 FROM {table})",
        metadata_table,
        job = table.job_id,
        table = table.quoted_name
    )
}

/// The conditions for the rows from `bound` upward, and for those up to it that are in the ledger.
pub(crate) fn build_reuse_conditions(
    table: &TableSchema,
    round: RoundNumber,
    bound: &Key,
) -> [Sql; 2] {
    let is_done = table.build_in_ledger_condition(round);
    [
        table.key.build_comparison(">=", bound),
        Sql::join([table.key.build_comparison("<=", bound), is_done], " AND "),
    ]
}

/// The condition for the rows above `bound` that are in the ledger, parked or skipped.
pub(crate) fn build_excluded_above_condition(
    table: &TableSchema,
    round: RoundNumber,
    bound: &Key,
) -> Sql {
    sql!(
        "{is_above} AND ({is_done} OR {failure} IS NOT NULL)",
        is_above = table.key.build_comparison(">", bound),
        is_done = table.build_in_ledger_condition(round),
        failure = table.build_failure_lookup("1", " AND np.next_at IS NULL")
    )
}

/// Deletes the failure records above the integer key `bound`.
pub(crate) fn build_failures_above_delete(table: &TableSchema, bound: &Key) -> Sql {
    sql!(
        "DELETE FROM nacos_partition_failures WHERE job = {job} AND n > {bound}",
        job = table.job_id,
        bound = bound.get_unit()
    )
}

/// The `round_no` of the ledger's rows that hold each job's newest row.
const NEWEST_ROW_ROUND: i64 = -1;

/// Selects the newest row's key, the id of the server's start, and its digests.
pub(crate) fn build_newest_row_query(job: JobId) -> Sql {
    sql!(
        "SELECT first_key, last_key, content FROM nacos_partition_ledger \
         WHERE job = 0 AND round_no = {NEWEST_ROW_ROUND} AND n = {job}",
        NEWEST_ROW_ROUND,
        job
    )
}

/// For MySQL: replaces a lower row, or one of another start. Each assignment sees the earlier ones.
pub(crate) fn build_newest_row_upsert(
    table: &TableSchema,
    server_start_id: i64,
    key: &Key,
    content: &[u8],
) -> Sql {
    sql!(
        "INSERT INTO nacos_partition_ledger (job, round_no, n, b, first_key, last_key, content) \
         VALUES (0, {NEWEST_ROW_ROUND}, {job}, {empty}, {key}, {server_start_id}, {content}) \
         ON DUPLICATE KEY UPDATE content = IF({is_newer}, VALUES(content), content), \
         first_key = IF({is_newer}, VALUES(first_key), first_key), last_key = VALUES(last_key)",
        NEWEST_ROW_ROUND,
        job = table.job_id,
        empty = table.dialect.quote_bytes(&[]),
        key = table.build_stored_key_literal(key),
        server_start_id,
        content = table.dialect.quote_bytes(content),
        is_newer = "VALUES(first_key) > first_key OR VALUES(last_key) <> last_key"
    )
}

/// Selects a value that changes when the table is truncated, if the database has one.
pub(crate) fn build_storage_id_query(table: &TableSchema) -> Option<Sql> {
    // MySQL 8.0 renamed the view, and MariaDB has kept its name.
    let dialect = match table.server.is_mysql_5_7 {
        true => SqlDialect::MariaDb,
        false => table.dialect,
    };
    dialect.build_storage_id_query(&table.path.0, &table.path.1)
}

/// Selects each of `keys`, and a bounded value of each of `columns`.
pub(crate) fn build_sample_query<'a>(
    table: &TableSchema,
    keys: &[Key],
    columns: impl Iterator<Item = &'a str>,
) -> Sql {
    let build_value = |name| {
        let (column, size) = (table.dialect.quote_identifier(name), MAX_VALUE_BYTES);
        match table.dialect {
            // `pg_column_size` does not read an out-of-line value.
            SqlDialect::Postgres => sql!(
                ", CASE WHEN pg_column_size({column}) > {size} \
                 THEN pg_column_size({column})::text ELSE {column}::text END AS np_value",
                column,
                size
            ),
            SqlDialect::Sqlite => sql!(", substr(CAST({column} AS BLOB), 1, {size})", column, size),
            _ => sql!(", LEFT(CAST({column} AS BINARY), {size})", column, size),
        }
    };
    sql!(
        "SELECT {output}{values} FROM {table} WHERE {condition} ORDER BY {key}",
        output = table.build_key_output(),
        values = Sql::join(columns.map(build_value), ""),
        table = table.build_indexed_table(),
        condition = table.build_keys_condition(keys),
        key = table.key.build_order(false)
    )
}
