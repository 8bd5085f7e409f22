//! Statements on `nacos_partition_ledger`.

use crate::model::{JobId, Key, Phase, RoundNumber};
use crate::sql::statements::metadata::rounds::build_phase_guard;
use crate::sql::{Sql, SqlDialect, TableSchema, sql};

const PAGE_SIZE: usize = 2000;

/// The number of keys that an entry holds.
pub(crate) const KEY_COUNT: &str = "COALESCE(key_count, 1)";

/// Inserts an entry for each of `keys`. It fails on an existing one unless `ignores_duplicates`.
pub(crate) fn build_insert(
    table: &TableSchema,
    round: RoundNumber,
    keys: &[&Key],
    ignores_duplicates: bool,
) -> Sql {
    let (dialect, job) = (table.dialect, table.job_id);
    let keys = Vec::from_iter(keys.iter().map(|key| table.build_stored_key_literal(key)));
    let rows = dialect.build_insert_rows(&keys, table.key.is_integer(), |key| {
        let key = table.build_stored_key_values(key);
        sql!("{job}, {round}, {key}", job, round, key)
    });
    let target = sql!("nacos_partition_ledger (job, round_no, n, b) {rows}", rows);
    match ignores_duplicates {
        true => dialect.build_insert_ignore(&target),
        false => sql!("INSERT INTO {target}", target),
    }
}

/// Records every row that matches the filter now.
pub(crate) fn build_existing_rows_insert(table: &TableSchema) -> Sql {
    sql!(
        "INSERT INTO nacos_partition_ledger (job, round_no, n, b) \
         SELECT {job}, 0, {key} FROM {table} WHERE {has_key} AND {filter}",
        job = table.job_id,
        key = table.build_stored_key_values(&table.key.build_stored_value()),
        table = table.quoted_name,
        has_key = table.build_after_condition(None),
        filter = table.build_filter()
    )
}

pub(crate) fn build_delete(table: &TableSchema, round: RoundNumber, keys: &[&Key]) -> Sql {
    let keys = table.build_stored_keys_condition(keys.iter().copied());
    let condition = sql!("round_no = {round} AND {keys}", round, keys);
    table.build_delete(
        &"nacos_partition_ledger".into(),
        "PRIMARY",
        Some(&"key_count".into()),
        &condition,
    )
}

/// Deletes a bounded number of the entries of the rounds before `round`.
/// With `phase`, a delayed statement cannot delete the entries of a later re-run.
pub(crate) fn build_old_rounds_delete(
    dialect: SqlDialect,
    job: JobId,
    round: RoundNumber,
    phase: Option<Phase>,
) -> Sql {
    let guard = phase.map_or("TRUE".into(), |phase| build_phase_guard(job, phase));
    let condition = sql!(
        "job = {job} AND round_no < {round} AND {guard}",
        job,
        round,
        guard
    );
    let key = "job, round_no, n, b";
    dialect.build_limited_delete("nacos_partition_ledger", key, &condition, 10 * PAGE_SIZE)
}

pub(crate) fn build_count_query(job: JobId, round: RoundNumber) -> Sql {
    sql!(
        "SELECT COALESCE(SUM({KEY_COUNT}), 0) FROM nacos_partition_ledger \
         WHERE job = {job} AND round_no = {round}",
        KEY_COUNT,
        job,
        round
    )
}

pub(crate) fn build_round_condition(round: RoundNumber) -> Sql {
    sql!("round_no = {round}", round)
}

/// Selects the rows of the job's table that have one of `keys`, whether or not they are work.
pub(crate) fn build_existence_condition(table: &TableSchema, keys: &[Key]) -> Sql {
    sql!("{keys} AND TRUE", keys = table.build_keys_condition(keys))
}

/// Selects one page of the job's keys in the ledger or in another `metadata_table`.
pub(crate) fn build_stored_keys_query(
    table: &TableSchema,
    metadata_table: &'static str,
    condition: &Sql,
    cursor: Option<&Key>,
) -> Sql {
    let (column, unused) = table.get_stored_key_column();
    let after_cursor = cursor.map_or("TRUE".into(), |key| {
        sql!(
            "{column} > {key}",
            column,
            key = table.build_stored_key_literal(key)
        )
    });
    sql!(
        "SELECT n, b FROM nacos_partition_{metadata_table} WHERE job = {job} AND {condition} \
         AND {unused} AND {after_cursor} ORDER BY n, b LIMIT {PAGE_SIZE}",
        metadata_table,
        job = table.job_id,
        condition,
        unused,
        after_cursor,
        PAGE_SIZE
    )
}
