//! The forms of `INSERT`, `UPDATE`, `DELETE` and locking reads.

use super::SqlDialect::{self, MariaDb, MySql, Postgres, Sqlite};
use super::postgres;
use crate::sql::{Sql, sql};

/// The error text with which the server aborts a completion. It is never shown.
pub(crate) const STILL_MATCHING: &str = "nacos-partition: `set` left a row matching `filter`";

impl SqlDialect {
    /// Follows the table's name in a statement that must use `index`.
    pub fn build_index_hint(self, index: &str) -> Sql {
        match self {
            MySql | MariaDb => sql!(
                " FORCE INDEX ({index})",
                index = self.quote_identifier(index)
            ),
            Postgres | Sqlite => Sql::default(),
        }
    }

    /// Ends a `SELECT` that locks the available rows, as an update or a delete would.
    pub fn get_skip_locked_clause(self, is_delete: bool) -> &'static str {
        match self {
            Postgres if !is_delete => "FOR NO KEY UPDATE SKIP LOCKED",
            Sqlite => "",
            _ => "FOR UPDATE SKIP LOCKED",
        }
    }

    /// An insert that leaves existing rows unchanged. `target` starts at the table's name.
    pub fn build_insert_ignore(self, target: &Sql) -> Sql {
        match self {
            Postgres => sql!("INSERT INTO {target} ON CONFLICT DO NOTHING", target),
            MySql | MariaDb => sql!("INSERT IGNORE INTO {target}", target),
            Sqlite => sql!("INSERT OR IGNORE INTO {target}", target),
        }
    }

    /// What follows the table's name in an insert of one row for each of `values`.
    pub fn build_insert_rows(
        self,
        values: &[Sql],
        are_integers: bool,
        build_row: impl Fn(&Sql) -> Sql,
    ) -> Sql {
        if self == Postgres && are_integers && values.len() > 1 {
            let list = Sql::join(values, ",");
            let row = build_row(&sql!("unnest('{{{list}}}'::int8[])", list));
            return sql!("SELECT {row}", row);
        }
        let rows = Sql::join(values.iter().map(build_row), "),(");
        sql!("VALUES ({rows})", rows)
    }

    /// Follows an insert, and precedes the assignments for rows whose `key` exists.
    pub fn build_upsert_clause(self, key: &'static str) -> Sql {
        match self {
            MySql | MariaDb => "ON DUPLICATE KEY UPDATE".into(),
            Postgres | Sqlite => sql!("ON CONFLICT ({key}) DO UPDATE SET", key),
        }
    }

    /// In an upsert's assignments, the value that would have been inserted.
    pub fn build_inserted_value(self, column: &'static str) -> Sql {
        match self {
            MySql | MariaDb => sql!("VALUES({column})", column),
            Postgres | Sqlite => sql!("excluded.{column}", column),
        }
    }

    pub fn build_delete(self, table: &Sql, index: &str, condition: &Sql) -> Sql {
        let delete = match self {
            // With FORCE INDEX, MySQL may still scan a small table, and wait for other rows' locks.
            MySql => {
                let name = table.as_str().rsplit("`.").next().unwrap_or_default();
                let (name, index) = (Sql::from_escaped(name.into()), self.quote_identifier(index));
                let hint = sql!("/*+ INDEX({name} {index}) */", name, index);
                sql!("DELETE {hint} FROM {table}", hint, table)
            }
            MariaDb => return self.build_multi_table_delete(table, index, condition),
            Postgres | Sqlite => sql!("DELETE FROM {table}", table),
        };
        sql!("{delete} WHERE {condition}", delete, condition)
    }

    /// Only this form of `DELETE` takes `FORCE INDEX`.
    pub fn build_multi_table_delete(self, table: &Sql, index: &str, condition: &Sql) -> Sql {
        let hint = self.build_index_hint(index);
        sql!(
            "DELETE {table} FROM {table}{hint} WHERE {condition}",
            table,
            hint,
            condition
        )
    }

    /// Deletes at most `limit` rows from a metadata table, whose primary key is `key`.
    pub fn build_limited_delete(
        self,
        table: &'static str,
        key: &'static str,
        condition: &Sql,
        limit: usize,
    ) -> Sql {
        let rows = sql!(
            "FROM {table} WHERE {condition} LIMIT {limit}",
            table,
            condition,
            limit
        );
        match self {
            Postgres => sql!(
                "DELETE FROM {table} WHERE ctid = ANY(ARRAY(SELECT ctid {rows}))",
                table,
                rows
            ),
            MySql | MariaDb => sql!("DELETE {rows}", rows),
            Sqlite => sql!(
                "DELETE FROM {table} WHERE ({key}) IN (SELECT {key} {rows})",
                table,
                key,
                rows
            ),
        }
    }

    /// `update`, made to fail if it leaves a row that matches `filter`, if one statement can.
    pub fn build_checked_update(self, update: &Sql, filter: &Sql) -> Option<Sql> {
        // As nothing reads the returned rows, they are not stored.
        (self == Postgres).then(|| {
            let check = postgres::build_assertion(filter, STILL_MATCHING);
            sql!(
                "WITH np_set AS ({update} RETURNING {check}) SELECT 1",
                update,
                check
            )
        })
    }
}
