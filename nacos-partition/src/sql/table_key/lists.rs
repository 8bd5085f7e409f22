//! Conditions that select the rows of listed keys.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use super::TableKey;
use crate::model::{Key, KeyKind, TimeKind};
use crate::sql::SqlDialect::{MariaDb, MySql, Postgres, Sqlite};
use crate::sql::dialect::keys::KeyRange;
use crate::sql::statements::reads::query::build_guarded_condition;
use crate::sql::statements::reads::select_list::join_balanced;
use crate::sql::{Column, Comparison, Sql, postgres, sql};

/// The database tests each row against the alternatives of an `OR`, one after another.
const MAX_ALTERNATIVES: usize = 64;

/// The database looks up fewer keys than this as fast as it plans ranges for them.
const MIN_DENSE_READ_KEYS: usize = 32;

impl TableKey {
    /// The mean distance between integer keys where it was last measured, or 0.
    pub fn get_spacing(&self) -> u32 {
        self.spacing.load(Ordering::Relaxed)
    }

    /// Records that `row_count` rows follow `after`, through `last`.
    pub fn record_spacing(&self, after: &Key, last: &Key, row_count: usize) {
        if let (Key::Int(after), Key::Int(last)) = (after, last) {
            let spacing = last.saturating_sub(*after) / row_count.max(1) as i128;
            self.spacing
                .store(spacing.try_into().unwrap_or(u32::MAX), Ordering::Relaxed);
        }
    }

    /// Rows that have one of `keys`. With `is_write`, the statement has no `ORDER BY`.
    ///
    /// For a composite key PostgreSQL may join a tiny table with the list after it has evaluated
    /// the statement's other conditions. It never does for one key.
    pub fn build_list_condition(&self, keys: &[&Key], is_write: bool) -> Sql {
        let dialect = self.dialect;
        match (&self.columns[..], keys) {
            ([column], _) => {
                return dialect.build_unique_keys_condition(
                    column,
                    keys,
                    self.get_spacing(),
                    is_write,
                );
            }
            (_, []) => return "FALSE".into(),
            (_, [key]) => return self.build_prefix_condition(self.order.len(), key),
            _ => {}
        }
        let groups = self.group_by_prefix(keys);
        let has_few_groups = groups.len() <= MAX_ALTERNATIVES;
        let has_row_literal = |key: &&Key| {
            let mut parts = self.columns.iter().zip(key.parts());
            parts.all(|(column, part)| match column.comparison {
                Comparison::Enum(_) | Comparison::ConvertedText => false,
                // In a list of rows, MySQL 5.7 does not match a negative `TIME` or one above 24 hours.
                _ if column.kind == KeyKind::Time(TimeKind::TimeOfDay) => false,
                _ => column.has_literal(part),
            })
        };
        match dialect {
            Postgres => match self.build_dense_conditions(&groups, is_write) {
                Some(conditions) => Sql::join(conditions, " AND "),
                None => self.build_array_condition(&self.quote_arrays(keys)),
            },
            MySql | MariaDb if has_few_groups || !keys.iter().all(has_row_literal) => {
                let build_alternative = |keys: &Vec<&Key>| {
                    let values = keys.iter().map(|key| self.get_last_part(key));
                    let is_listed = dialect.build_in_condition(self.get_last_column(), values);
                    let prefix = self.build_prefix_condition(self.order.len() - 1, keys[0]);
                    sql!("({prefix} AND {is_listed})", prefix, is_listed)
                };
                join_balanced(&Vec::from_iter(groups.iter().map(build_alternative)), "OR")
            }
            MySql | MariaDb | Sqlite => {
                let build_row = |key: &&Key| {
                    let parts = self.columns.iter().zip(key.parts());
                    Sql::join(parts.map(|(it, part)| dialect.quote_value(it, part)), ",")
                };
                let rows = Sql::join(keys.iter().map(build_row), "),(");
                let rows = match dialect {
                    // SQLite uses an index for a `SELECT`, but not for a bare `VALUES`.
                    Sqlite => sql!("SELECT * FROM (VALUES ({rows}))", rows),
                    _ => sql!("({rows})", rows),
                };
                let columns = self.build_column_list();
                sql!("({columns}) IN ({rows})", columns, rows)
            }
        }
    }

    /// On MySQL, those of `keys` that meet `condition`, if they are close enough for a read of ranges.
    /// A write or a lock of a range would also touch other nodes' rows.
    pub fn build_dense_read_condition(&self, keys: &[&Key], condition: &Sql) -> Option<Sql> {
        let dialect = self.dialect;
        if let [column] = &self.columns[..] {
            return dialect.build_dense_read_condition(column, keys, self.get_spacing(), condition);
        }
        if !dialect.is_mysql_family() || keys.len() < MIN_DENSE_READ_KEYS {
            return None;
        }
        let [ranges, is_listed] =
            self.build_dense_conditions(&self.group_by_prefix(keys), false)?;
        let guarded = build_guarded_condition(&is_listed, condition);
        Some(Sql::join([ranges, guarded], " AND "))
    }

    /// For PostgreSQL: an untyped array literal of each column's values in `keys`.
    pub fn quote_arrays(&self, keys: &[&Key]) -> Vec<Sql> {
        let quote = |(index, column): (usize, &Column)| {
            postgres::quote_array(&column.kind, keys.iter().map(|key| &key.parts()[index]))
        };
        self.columns.iter().enumerate().map(quote).collect()
    }

    /// For PostgreSQL: each of `arrays`, typed as an array of its column.
    pub fn cast_arrays(&self, arrays: &[Sql]) -> Vec<Sql> {
        let cast = |(column, array)| {
            let null = self.build_typed_null(column);
            sql!("COALESCE({array}, ARRAY[{null}])", array, null)
        };
        self.columns.iter().zip(arrays).map(cast).collect()
    }

    /// For PostgreSQL: rows whose key is at the same index of each of `arrays`, one per column.
    pub fn build_array_condition(&self, arrays: &[Sql]) -> Sql {
        let columns = self.build_column_list();
        if let [array] = arrays {
            return sql!("{columns} = ANY({array})", columns, array);
        }
        // The planner then expects ten keys, and looks up each by all columns of the index. With
        // `a = x AND b = ANY(..)` and stale statistics, it would read all rows of `a = x`.
        let arrays = self.cast_arrays(arrays).into_iter();
        let arrays = Sql::join(arrays.map(|array| sql!("(SELECT {array})", array)), ", ");
        sql!(
            "({columns}) IN (SELECT * FROM unnest({arrays}))",
            columns,
            arrays
        )
    }

    /// An index range for each group, and a test of a bitmap for each. `None` unless the groups are
    /// few, and their last parts are mostly close integers. Not for SQLite.
    fn build_dense_conditions(&self, groups: &[Vec<&Key>], is_write: bool) -> Option<[Sql; 2]> {
        let (dialect, column) = (self.dialect, self.get_last_column());
        if !column.kind.is_integer() || groups.len() > MAX_ALTERNATIVES {
            return None;
        }
        // Below this many rows, a range is faster than a lookup of each key.
        let rows_per_key = if dialect == Postgres { 12 } else { 6 };
        let get_max_span = |keys: &Vec<&Key>| rows_per_key * (keys.len() as i128 + 8);
        let mut remaining_span: i128 = groups.iter().map(get_max_span).sum();
        let (mut ranges, mut cases) = (Vec::new(), Vec::new());
        for keys in groups {
            let parts = keys.iter().map(|key| self.get_last_part(key));
            let values = Vec::from_iter(parts.clone().map(Key::get_unit));
            let (low, high) = (*values.iter().min()?, *values.iter().max()?);
            remaining_span -= high - low;
            if remaining_span < 0 {
                return None;
            }
            let c = &column.sql;
            let build_range = |low, high| sql!("{c} BETWEEN {low} AND {high}", c, low, high);
            let bounds = if high - low > get_max_span(keys) {
                // Rows whose handlers ended late. The range bounds a plan that ignores the list.
                let is_listed = dialect.build_in_condition(column, parts);
                vec![Sql::join([build_range(low, high), is_listed], " AND ")]
            } else if is_write && groups.len() == 1 {
                // Only a bitmap scan can serve an OR, and it visits each of the table's pages once.
                let middle = low.midpoint(high);
                vec![build_range(low, middle), build_range(middle, high)]
            } else {
                vec![build_range(low, high)]
            };
            let prefix = self.build_prefix_condition(self.order.len() - 1, keys[0]);
            ranges.extend((bounds.iter()).map(|it| sql!("({prefix} AND {it})", prefix, it)));
            // No index serves this test, so it can do without the subqueries, which are slow to plan.
            let terms = (self.columns.iter().zip(keys[0].parts()))
                .filter(|(it, _)| it.name != column.name)
                .map(|(it, part)| dialect.build_comparison(it, "=", part));
            cases.push(sql!(
                "WHEN {is_in_range} THEN {is_listed}",
                is_in_range = Sql::join(terms.chain([build_range(low, high)]), " AND "),
                is_listed = dialect.build_bitmap_test(c, KeyRange { low, high, step: 1 }, values)
            ));
        }
        // A row is in several groups' ranges if a collation calls their prefixes equal.
        let separator = match self.columns.iter().any(|it| it.kind.has_collation()) {
            true => " ELSE FALSE END OR CASE ",
            false => " ",
        };
        Some([
            sql!("({ranges})", ranges = Sql::join(ranges, " OR ")),
            sql!(
                "(CASE {cases} ELSE FALSE END)",
                cases = Sql::join(cases, separator)
            ),
        ])
    }

    /// Rows that equal `key` in the first `length` columns of the index.
    pub(super) fn build_prefix_condition(&self, length: usize, key: &Key) -> Sql {
        let terms = (0..length).map(|position| self.compare_column(position, "=", key));
        Sql::join(terms, " AND ")
    }

    /// Groups `keys` by all columns of the index but the last.
    fn group_by_prefix<'a>(&self, keys: &[&'a Key]) -> Vec<Vec<&'a Key>> {
        let last = self.order[self.order.len() - 1].index;
        let get_prefix = |key: &'a Key| (&key.parts()[..last], &key.parts()[last + 1..]);
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for run in keys.chunk_by(|a, b| get_prefix(a) == get_prefix(b)) {
            groups.entry(get_prefix(run[0])).or_default().extend(run);
        }
        groups.into_values().collect()
    }

    fn get_last_column(&self) -> &Column {
        &self.columns[self.order[self.order.len() - 1].index]
    }

    fn get_last_part<'a>(&self, key: &'a Key) -> &'a Key {
        &key.parts()[self.order[self.order.len() - 1].index]
    }
}
