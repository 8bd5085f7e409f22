//! The statements of the commands `explain` and `doctor`.

use super::filter_guard::{COLUMNS_ERROR, FILTER_ERROR};
use crate::model::{Key, RoundNumber};
use crate::sql::{Sql, TableSchema, sql};

pub(crate) const VERSION_SELECT: &str =
    "SELECT COALESCE(MAX(version), 0) FROM nacos_partition_version";
pub(crate) const NODES_PROBE: &str = "SELECT 1 FROM nacos_partition_nodes WHERE id = 0";

/// Selects a row if a PostgreSQL account may create tables.
pub(crate) const CREATE_PRIVILEGE_SELECT: &str =
    "SELECT 1 WHERE has_schema_privilege(current_schema(), 'CREATE')";

/// Each privilege on `table`, with a statement that needs it and matches no row.
pub(crate) fn build_privilege_probes(
    table: &'static str,
    column: &'static str,
) -> [(&'static str, Sql); 4] {
    let select = sql!("SELECT * FROM {table} WHERE 1 = 0", table);
    let insert = sql!("INSERT INTO {table} {select}", table, select);
    let update = sql!("UPDATE {table} SET {column} = 0 WHERE 1 = 0", table, column);
    [
        ("SELECT", select),
        ("INSERT", insert),
        ("UPDATE", update),
        ("DELETE", sql!("DELETE FROM {table} WHERE 1 = 0", table)),
    ]
}

/// Selects `key` as stored, whether its row meets `filter`, and whether it is in the ledger.
/// With `due`, whether it is due and the two times of a listing follow.
pub(crate) fn build_row_facts_select(
    table: &TableSchema,
    round: RoundNumber,
    key: &Key,
    filter: &Sql,
) -> Sql {
    let due_outputs = table.due.as_ref().map(|due| {
        let (is_due, times) = (due.build_condition(), due.build_time_outputs());
        sql!(
            ", CASE WHEN {is_due} THEN 1 ELSE 0 END, {times}",
            is_due,
            times
        )
    });
    sql!(
        "SELECT {output}, CASE WHEN {filter} THEN 1 ELSE 0 END, \
         CASE WHEN {in_ledger} THEN 1 ELSE 0 END{due_outputs} FROM {table} WHERE {condition}",
        output = table.build_key_output(),
        filter,
        due_outputs = due_outputs.unwrap_or_default(),
        in_ledger = table.build_in_ledger_condition(round),
        table = table.quoted_name,
        condition = table.build_keys_condition([key]),
    )
}

/// Selects the failure records of unskipped rows on which `filter` or `columns` raised an error.
pub(crate) fn build_defect_condition(table: &TableSchema) -> Sql {
    sql!(
        "job = {job} AND skipped = 0 \
         AND (error LIKE '{FILTER_ERROR}%' OR error LIKE '{COLUMNS_ERROR}%')",
        job = table.job_id,
        FILTER_ERROR,
        COLUMNS_ERROR
    )
}

/// Selects the value of `condition` on the row of `key`: 1, 0 or NULL.
pub(crate) fn build_condition_select(table: &TableSchema, key: &Key, condition: &Sql) -> Sql {
    sql!(
        "SELECT CASE WHEN {condition} THEN 1 WHEN NOT {condition} THEN 0 END FROM {table} WHERE {is_key}",
        condition,
        table = table.quoted_name,
        is_key = table.build_keys_condition([key])
    )
}
