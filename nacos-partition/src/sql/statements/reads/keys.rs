//! Statements that read keys in index order, whether or not their rows are work, and the poll of
//! several tables.

use crate::model::{Key, KeyRange};
use crate::sql::{Sql, TableSchema, sql};

/// Selects the lowest `limit` keys that meet `condition`, or the highest if `is_descending`.
pub(crate) fn build_key_select(
    table: &TableSchema,
    condition: &Sql,
    limit: usize,
    is_descending: bool,
) -> Sql {
    let select = build_ordered_select(table, &table.build_key_output(), condition, is_descending);
    sql!("{select} LIMIT {limit}", select, limit)
}

fn build_ordered_select(
    table: &TableSchema,
    outputs: &Sql,
    condition: &Sql,
    is_descending: bool,
) -> Sql {
    sql!(
        "SELECT {outputs} FROM {source} WHERE {condition} ORDER BY {order}",
        outputs,
        source = table.build_indexed_table(),
        condition,
        order = table.key.build_order(is_descending)
    )
}

/// Selects the key that is `row_count` rows of `key_range` after `after`, unless it is above `until`.
pub(crate) fn build_offset_select(
    table: &TableSchema,
    after: Option<&Key>,
    until: Option<&Key>,
    row_count: usize,
    key_range: &KeyRange,
) -> Sql {
    let suffix = sql!("LIMIT 1 OFFSET {offset}", offset = row_count - 1);
    let mut ranges = after.map_or(Vec::new(), |after| table.key.list_ranges_after(after));
    if ranges.len() <= 1 {
        ranges = vec![table.build_range_condition(after, until)];
    } else if let Some(until) = until {
        let bound = table.key.build_comparison("<=", until);
        (ranges.iter_mut()).for_each(|range| *range = Sql::join([&*range, &bound], " AND "));
    }
    let key_range = key_range.clone().select_open_ends(after, None);
    let select = |outputs: &Sql, range: &Sql, suffix: &Sql| {
        let range = table.append_key_range(range.clone(), &key_range);
        let select = build_ordered_select(table, outputs, &range, false);
        sql!("{select} {suffix}", select, suffix)
    };
    if !table.key.kind.is_encoded() {
        return select(&table.build_key_output(), &ranges[0], &suffix);
    }
    // In one query, PostgreSQL would also encode each key that it skips.
    let (key, columns) = (
        table.key.with_qualifier(&"np".into()),
        table.key.build_subquery_columns(),
    );
    let output = key.build_output();
    if let [range] = &ranges[..] {
        let row = select(&columns, range, &suffix);
        return sql!("SELECT {output} FROM ({row}) np", output, row);
    }
    let limit = sql!("LIMIT {row_count}", row_count);
    let build_part = |range| {
        sql!(
            "SELECT * FROM ({rows}) np",
            rows = select(&columns, range, &limit)
        )
    };
    sql!(
        "SELECT {output} FROM ({rows}) np ORDER BY {order} {suffix}",
        output,
        rows = Sql::join(ranges.iter().map(build_part), " UNION ALL "),
        order = key.build_order(false),
        suffix
    )
}

/// Selects the lowest `limit` keys, or the highest if `is_descending`.
pub(crate) fn build_end_select(table: &TableSchema, limit: usize, is_descending: bool) -> Sql {
    build_key_select(
        table,
        &table.build_after_condition(None),
        limit,
        is_descending,
    )
}

/// The most tables in [`build_shared_poll`]. PostgreSQL locks each one and its indexes.
pub(crate) const MAX_POLLED_TABLES: usize = 32;

/// Selects one row with a column for each of `tables`: 1 if a row matches its `filter`, else 0.
pub(crate) fn build_shared_poll(tables: &[&TableSchema]) -> Sql {
    let build_test = |table: &&TableSchema| {
        sql!(
            "CASE WHEN EXISTS (SELECT 1 FROM {source} WHERE {filter}) THEN 1 ELSE 0 END",
            source = table.only_name,
            filter = table.build_filter()
        )
    };
    let tests = Sql::join(tables.iter().map(build_test), ", ");
    sql!("SELECT {tests}", tests)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::snapshot::assert_snapshots;

    #[test]
    fn shared_poll_matches_snapshots() {
        assert_snapshots("reads_shared_poll", |table, snapshot| {
            snapshot.add("two tables", build_shared_poll(&[&table, &table]));
        });
    }
}
