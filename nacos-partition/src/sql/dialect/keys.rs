//! Expressions and conditions on a key or `ordered_by` column.

use super::SqlDialect::{self, MariaDb, MySql, Postgres, Sqlite};
use super::postgres;
use crate::model::{Key, KeyKind, find_key_step};
use crate::sql::statements::reads::select_list::join_balanced;
use crate::sql::{Column, Sql, sql};

impl SqlDialect {
    /// The remainder operator. `%` is a syntax error under MariaDB's `sql_mode = ORACLE`.
    pub fn get_modulo_operator(self) -> &'static str {
        if self == MariaDb { "MOD" } else { "%" }
    }

    /// The column as [`Column::decode_any_key`] expects it.
    pub fn build_column_output(self, column: &Column) -> Sql {
        let key = &column.sql;
        match (self, &column.kind) {
            (_, kind) if kind.is_encoded() => self.build_encoded_part(column),
            (Postgres, KeyKind::Text) => sql!("{key}::text", key),
            (Postgres, KeyKind::Uuid) => sql!("uuid_send({key})", key),
            _ => key.clone(),
        }
    }

    /// The column as the metadata tables store a key: a signed integer, or [`KeyKind::encode_key`].
    pub fn build_stored_key(self, column: &Column) -> Sql {
        let key = &column.sql;
        match (self, &column.kind) {
            (_, kind) if kind.is_encoded() => self.build_encoded_part(column),
            (Postgres, KeyKind::Text) => sql!("convert_to({key}::text, 'UTF8')", key),
            (MySql | MariaDb, KeyKind::Unsigned) => sql!("CAST({key} AS SIGNED)", key),
            (MySql | MariaDb, KeyKind::Text) => {
                sql!("CAST(CONVERT({key} USING utf8mb4) AS BINARY)", key)
            }
            (Sqlite, KeyKind::Text) => sql!("CAST({key} AS BLOB)", key),
            // The plus drops the column's affinity, which could prevent the use of an index.
            (Sqlite, _) => sql!("+{key}", key),
            _ => self.build_column_output(column),
        }
    }

    /// Bytes that are the same for all text that is equal under the column's collation.
    pub fn build_collation_key(self, column: &Sql) -> Sql {
        match self {
            // An enum hashes by its id, citext by its lower case, other text by its collation.
            Postgres => sql!("int8send(hash_array_extended(ARRAY[{column}], 0))", column),
            // Most collations ignore trailing spaces, but their weights include them.
            MySql => sql!(
                "WEIGHT_STRING(IF({column} = RTRIM({column}), RTRIM({column}), CONCAT({column})))",
                column
            ),
            // Under `sql_mode = ORACLE`, `RTRIM` and `CONCAT` return NULL for an empty result.
            MariaDb => sql!(
                "WEIGHT_STRING(CASE WHEN {c} = LEFT({c}, 0) THEN LEFT({c}, 0) \
                 WHEN {c} = RTRIM({c}) THEN RTRIM({c}) ELSE CONCAT({c}) END)",
                c = column
            ),
            // Covers the built-in collations: BINARY, NOCASE and RTRIM.
            Sqlite => sql!(
                "CAST(CASE WHEN {c} = lower(rtrim({c})) THEN lower(rtrim({c})) \
             WHEN {c} = lower({c}) THEN lower({c}) WHEN {c} = rtrim({c}) THEN rtrim({c}) \
             ELSE {c} END AS BLOB)",
                c = column
            ),
        }
    }

    /// Rows whose `column` has one of `values`.
    pub fn build_in_condition<'a>(
        self,
        column: &Column,
        values: impl IntoIterator<Item = &'a Key>,
    ) -> Sql {
        let key = &column.sql;
        if self == Postgres {
            // One array constant parses several times faster than as many literals.
            let array = postgres::quote_array(&column.kind, values);
            let cast = if column.kind.is_integer() {
                "::int8[]"
            } else {
                ""
            };
            return sql!("{key} = ANY({array}{cast})", key, array, cast);
        }
        let (literals, others): (Vec<_>, Vec<_>) =
            values.into_iter().partition(|it| column.has_literal(it));
        let list = Sql::join(literals.iter().map(|it| self.quote_value(column, it)), ",");
        let mut terms = Vec::from_iter(
            others
                .iter()
                .map(|it| self.build_comparison(column, "=", it)),
        );
        if terms.is_empty() || !literals.is_empty() {
            terms.push(sql!("{key} IN ({list})", key, list));
        }
        join_balanced(&terms, "OR")
    }

    /// Like [`build_in_condition`](Self::build_in_condition), for a column with a unique index.
    /// With `is_write`, the statement has no `ORDER BY`.
    pub fn build_unique_keys_condition(
        self,
        column: &Column,
        keys: &[&Key],
        spacing: u32,
        is_write: bool,
    ) -> Sql {
        if self != Postgres || !column.kind.is_integer() {
            return self.build_in_condition(column, keys.iter().copied());
        }
        let Some(key_range @ KeyRange { low, high, .. }) = find_dense_range(keys, spacing) else {
            let (runs, others) = match is_write {
                true => split_dense_runs(keys, spacing),
                false => (Vec::new(), Vec::new()),
            };
            if runs.is_empty() {
                return self.build_in_condition(column, keys.iter().copied());
            }
            let build_run =
                |run: &Vec<_>| self.build_unique_keys_condition(column, run, spacing, true);
            let listed = (!others.is_empty()).then(|| self.build_in_condition(column, others));
            let terms = Sql::join(runs.iter().map(build_run).chain(listed), " OR ");
            return sql!("({terms})", terms);
        };
        let key = &column.sql;
        let build_range = |low, high| sql!("{key} BETWEEN {low} AND {high}", key, low, high);
        let range = build_range(low, high);
        let listed = sql!(
            "CASE WHEN {range} THEN {test} ELSE FALSE END",
            range,
            test = self.build_bitmap_test(key, key_range, keys.iter().map(|key| key.get_unit()))
        );
        if !is_write {
            return sql!("{range} AND {listed}", range, listed);
        }
        // Only a bitmap scan can serve an OR, and it visits each of the table's pages once.
        let middle = low.midpoint(high);
        let (lower, upper) = (build_range(low, middle), build_range(middle, high));
        sql!("({lower} OR {upper}) AND {listed}", lower, upper, listed)
    }

    /// Those of `keys` that meet `condition`, for a read that takes no locks. On MySQL a write or a
    /// lock of a range would also touch other nodes' rows, so only such a read can use one.
    pub fn build_dense_read_condition(
        self,
        column: &Column,
        keys: &[&Key],
        spacing: u32,
        condition: &Sql,
    ) -> Option<Sql> {
        let is_supported = self.is_mysql_family() && column.kind.is_integer();
        let key_range @ KeyRange { low, high, .. } =
            is_supported.then(|| find_dense_range(keys, spacing))??;
        let key = &column.sql;
        Some(sql!(
            "{key} BETWEEN {low} AND {high} AND CASE WHEN {key} NOT BETWEEN {low} AND {high} THEN FALSE \
             WHEN {is_listed} THEN {condition} ELSE FALSE END",
            key,
            low,
            high,
            is_listed =
                self.build_bitmap_test(key, key_range, keys.iter().map(|key| key.get_unit())),
            condition
        ))
    }

    /// Whether `column`, which is between `low` and `high`, has one of `values`. Not for SQLite.
    pub fn build_bitmap_test(
        self,
        column: &Sql,
        KeyRange { low, high, step }: KeyRange,
        values: impl IntoIterator<Item = i128>,
    ) -> Sql {
        let mut bits = vec![0; ((high - low) / step) as usize / 8 + 1];
        for offset in values
            .into_iter()
            .map(|value| ((value - low) / step) as usize)
        {
            bits[offset / 8] |= 1 << (offset % 8);
        }
        let (bits, offset) = (
            self.quote_bytes(&bits),
            sql!("{column} - ({low})", column, low),
        );
        let division = if self == Postgres { "/" } else { "DIV" };
        let index = match step {
            1 => offset.clone(),
            _ => sql!("({offset}) {division} {step}", offset, division, step),
        };
        let is_set = match self {
            Postgres => sql!("get_bit({bits}::bytea, {index}) = 1", bits, index),
            _ => sql!(
                "ASCII(SUBSTRING({bits}, (({index}) >> 3) + 1, 1)) >> (({index}) & 7) & 1",
                bits,
                index
            ),
        };
        match step {
            1 => is_set,
            _ => sql!(
                "({offset}) {modulo} {step} = 0 AND {is_set}",
                offset,
                modulo = self.get_modulo_operator(),
                step,
                is_set
            ),
        }
    }
}

/// Integers from `low` to `high` that differ by multiples of `step`.
#[derive(Clone, Copy)]
pub(crate) struct KeyRange {
    pub low: i128,
    pub high: i128,
    pub step: i128,
}

/// The range of `keys`, if scanning it is faster than a lookup for each. `spacing` is the mean
/// distance between the table's keys. It may be out of date, so the keys must confirm it by their step.
fn find_dense_range(keys: &[&Key], spacing: u32) -> Option<KeyRange> {
    let (&Key::Int(low), &Key::Int(high)) = (*keys.iter().min()?, *keys.iter().max()?) else {
        return None;
    };
    let step = if spacing > 1 {
        find_key_step(keys.iter().copied())
    } else {
        1
    };
    // The offsets must fit a column of 32 bits.
    let span = i32::try_from(high - low).ok()?;
    let row_count = i128::from(span) / step.min(spacing.max(1).into());
    (keys.len() >= 32 && row_count < 6 * keys.len() as i128).then_some(KeyRange { low, high, step })
}

/// Separates the dense runs of `keys`, such as those of several blocks, from the other keys, such as
/// those of new rows that ran beside a backlog.
fn split_dense_runs<'a>(keys: &[&'a Key], spacing: u32) -> (Vec<Vec<&'a Key>>, Vec<&'a Key>) {
    /// The database tests each row against the runs one after another.
    const MAX_RUN_COUNT: usize = 16;
    let max_gap = 128 * i128::from(spacing.max(1));
    let (mut sorted, mut runs, mut others) = (keys.to_vec(), Vec::new(), Vec::new());
    sorted.sort_unstable();
    for run in sorted.chunk_by(|a, b| b.get_unit() - a.get_unit() <= max_gap) {
        match runs.len() < MAX_RUN_COUNT && find_dense_range(run, spacing).is_some() {
            true => runs.push(run.to_vec()),
            false => others.extend(run),
        }
    }
    (runs, others)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dense_runs_are_separated_from_each_other_and_from_single_keys() {
        let ids = (0..900)
            .step_by(3)
            .chain(50_000..50_100)
            .chain([90_000, -70_000]);
        let keys = Vec::from_iter(ids.map(Key::Int));
        let keys = Vec::from_iter(&keys);
        let (runs, others) = split_dense_runs(&keys, 1);
        assert_eq!(runs, [&keys[..300], &keys[300..400]]);
        assert_eq!(others, [keys[401], keys[400]]);
    }
}
