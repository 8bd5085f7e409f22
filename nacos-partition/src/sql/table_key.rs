//! A table's key of one or more columns: its value, its order and its comparisons.
//!
//! A statement selects any key as one result column. Only the database orders keys.

mod lists;
mod nulls;
mod ranges;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use super::SqlDialect::{self, MariaDb, MySql, Postgres, Sqlite};
use super::{Column, Comparison, Sql, build_planner_barrier, sql};
use crate::model::{KeyKind, MIX_PRIME, PART_FACTOR, PART_SEPARATOR};

/// A column of the key's index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SortColumn {
    /// Its index in [`TableKey::columns`].
    pub index: usize,
    pub is_descending: bool,
    /// Whether PostgreSQL's index has NULLs at the other end than by default.
    pub has_reversed_nulls: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct TableKey {
    dialect: SqlDialect,
    /// The table's quoted name, which on PostgreSQL is also its row type.
    table: Sql,
    /// The names of the columns, for messages.
    pub name: String,
    pub kind: KeyKind,
    /// In the order of the `key` option, which is that of a key's parts.
    pub columns: Vec<Column>,
    /// The order of the keys, which the index supplies. The first column ascends.
    order: Vec<SortColumn>,
    /// See [`get_spacing`](Self::get_spacing).
    spacing: Arc<AtomicU32>,
}

impl TableKey {
    /// The keys are ordered by `columns`, ascending.
    pub fn new(dialect: SqlDialect, table: &Sql, columns: Vec<Column>) -> Self {
        let build_sort_column = |index| SortColumn {
            index,
            ..SortColumn::default()
        };
        Self {
            dialect,
            table: table.clone(),
            name: Vec::from_iter(columns.iter().map(|it| it.name.as_str())).join(", "),
            kind: KeyKind::from_parts(columns.iter().map(|it| it.kind).collect()),
            order: (0..columns.len()).map(build_sort_column).collect(),
            columns,
            spacing: Default::default(),
        }
    }

    /// The same key in the order of an index, which is read backward if its first column descends.
    pub fn with_order(mut self, mut order: Vec<SortColumn>) -> Self {
        let is_backward = order[0].is_descending;
        order
            .iter_mut()
            .for_each(|it| it.is_descending ^= is_backward);
        self.order = order;
        self
    }

    /// The same key in the order of the `key` option, in which an `ordered_by` group runs.
    pub fn with_listed_order(&self) -> Self {
        Self::new(self.dialect, &self.table, self.columns.clone())
    }

    /// The same key among rows that have equal values in the column `name`.
    pub fn with_constant(&self, name: &str) -> Self {
        let mut key = self.clone();
        if key.order.len() > 1 {
            key.order
                .retain(|sort| self.columns[sort.index].name != name);
        }
        key
    }

    /// The same key in a subquery named `qualifier`, which selects [`Self::build_subquery_columns`].
    pub fn with_qualifier(&self, qualifier: &Sql) -> Self {
        let mut key = self.clone();
        for column in &mut key.columns {
            let name = self.dialect.quote_identifier(&column.name);
            column.sql = Sql::join([qualifier, &name], ".");
            if let Comparison::SessionTime(_) = column.comparison {
                column.comparison = Comparison::UtcTime;
            }
        }
        key
    }

    pub fn build_subquery_columns(&self) -> Sql {
        let build_output =
            |it: &Column| it.build_subquery_output(&self.dialect.quote_identifier(&it.name));
        Sql::join(self.columns.iter().map(build_output), ", ")
    }

    pub fn is_integer(&self) -> bool {
        self.kind.is_integer()
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name)
    }

    pub fn build_column_list(&self) -> Sql {
        Sql::join(self.columns.iter().map(|column| &column.sql), ", ")
    }

    /// The key as `decode_key` expects it.
    pub fn build_output(&self) -> Sql {
        match &self.columns[..] {
            [column] => self.dialect.build_column_output(column),
            _ => self.build_stored_value(),
        }
    }

    /// The key as the metadata tables store it.
    pub fn build_stored_value(&self) -> Sql {
        let dialect = self.dialect;
        if let [column] = &self.columns[..] {
            return dialect.build_stored_key(column);
        }
        let separator = dialect.quote_bytes(&[PART_SEPARATOR]);
        let parts = self.columns.iter();
        let terms = parts.flat_map(|it| [separator.clone(), dialect.build_encoded_part(it)]);
        let terms = terms.skip(1);
        match dialect {
            Postgres => sql!("({terms})", terms = Sql::join(terms, " || ")),
            MySql | MariaDb => sql!("CONCAT({terms})", terms = Sql::join(terms, ", ")),
            Sqlite => sql!("CAST({terms} AS BLOB)", terms = Sql::join(terms, " || ")),
        }
    }

    /// A value that identifies the row, as cheap to hash or to convert to text as possible.
    pub fn build_identity(&self) -> Sql {
        match &self.columns[..] {
            [column] if !matches!(column.kind, KeyKind::Time(_)) => column.sql.clone(),
            _ => self.build_stored_value(),
        }
    }

    /// For a key of numbers: its unit modulo `MIX_PRIME`, which is never negative.
    pub fn build_residue(&self) -> Sql {
        // No sum is negative, which would be an error if a MySQL column is unsigned.
        const BIAS: i128 = (PART_FACTOR + 1) * MIX_PRIME;
        let modulo = self.dialect.get_modulo_operator();
        let mut terms = (self.columns.iter())
            .map(|it| sql!("{c} {modulo} {MIX_PRIME}", modulo, c = it.sql, MIX_PRIME));
        let first = terms.next().expect("a key has a column");
        if self.columns.len() == 1 {
            return sql!(
                "({first} + {MIX_PRIME}) {modulo} {MIX_PRIME}",
                modulo,
                first,
                MIX_PRIME
            );
        }
        terms.fold(first, |residue, term| {
            sql!(
                "({residue} * {PART_FACTOR} + {BIAS} + {term}) {modulo} {MIX_PRIME}",
                modulo,
                residue,
                PART_FACTOR,
                BIAS,
                term,
                MIX_PRIME
            )
        })
    }

    /// The list of an `ORDER BY`.
    pub fn build_order(&self, is_descending: bool) -> Sql {
        let build_term = |sort: &SortColumn| {
            let suffix = get_direction(sort, is_descending);
            sql!("{c}{suffix}", c = self.columns[sort.index].sql, suffix)
        };
        Sql::join(self.order.iter().map(build_term), ", ")
    }

    /// The entries of a `CREATE INDEX` that supplies the key's order, each with its column's name.
    pub fn list_index_columns(&self) -> impl Iterator<Item = (&str, Sql)> {
        self.order.iter().map(|sort| {
            let name = self.columns[sort.index].name.as_str();
            let (quoted, suffix) = (
                self.dialect.quote_identifier(name),
                get_direction(sort, false),
            );
            (name, sql!("{quoted}{suffix}", quoted, suffix))
        })
    }

    /// Rows that have a key. A row with NULL in any of its columns has none.
    pub fn build_not_null_condition(&self) -> Sql {
        let terms = self
            .columns
            .iter()
            .map(|it| sql!("{c} IS NOT NULL", c = it.sql));
        match Sql::join(terms, " AND ") {
            // MySQL would choose among ranges that are all of the index.
            terms if self.columns.len() > 1 => build_planner_barrier(&terms),
            term => term,
        }
    }

    /// From `rows`, which selects the key's columns and `np_group`: the lowest key of each group,
    /// and the count of all rows.
    pub fn build_group_minimum_query(&self, rows: &Sql) -> Sql {
        let key = self.with_qualifier(&"np_rows".into());
        let output = key.build_output();
        if self.dialect == Postgres {
            return sql!(
                "SELECT DISTINCT ON (np_group) {output}, count(*) OVER () FROM ({rows}) np_rows \
                 ORDER BY np_group, {order}",
                output,
                rows,
                order = key.build_order(false)
            );
        }
        if let [column] = &key.columns[..]
            && !column.kind.is_encoded()
            && !matches!(column.comparison, Comparison::Enum(_))
        {
            return sql!(
                "SELECT MIN({output}), SUM(COUNT(*)) OVER () FROM ({rows}) np_rows GROUP BY np_group",
                output,
                rows
            );
        }
        sql!(
            "SELECT np_key, np_count FROM (SELECT {output} AS np_key, COUNT(*) OVER () AS np_count, \
             ROW_NUMBER() OVER (PARTITION BY np_group ORDER BY {order}) AS np_rank \
             FROM ({rows}) np_rows) np_ranked WHERE np_rank = 1",
            output,
            order = key.build_order(false),
            rows
        )
    }
}

fn get_direction(sort: &SortColumn, is_reversed: bool) -> &'static str {
    match (sort.is_descending != is_reversed, sort.has_reversed_nulls) {
        (false, false) => "",
        (false, true) => " NULLS FIRST",
        (true, false) => " DESC",
        (true, true) => " DESC NULLS LAST",
    }
}
