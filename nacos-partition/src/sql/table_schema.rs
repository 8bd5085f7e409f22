//! A job's table as the catalog describes it, and the SQL for its names and keys.

use std::sync::Arc;

use parking_lot::Mutex;

use super::row_digest::RowDigest;
use super::statements::metadata::server::ServerTraits;
use super::{Column, DueColumn, Sql, SqlDialect, TableKey, UserSql, sql};
use crate::model::{JobId, JobSpec, Key, KeyRange, Projection, RowAction};

#[derive(Clone)]
pub(crate) struct TableSchema {
    pub dialect: SqlDialect,
    pub server: ServerTraits,
    pub spec: JobSpec,
    pub job_id: JobId,
    pub key: TableKey,
    pub due: Option<DueColumn>,
    /// The `ordered_by` column.
    pub group: Option<Column>,
    /// The `fair_by` column.
    pub tenant: Option<Column>,
    /// The schema, empty if implied, and the table's name, as the catalog spells them.
    pub path: (String, String),
    pub quoted_name: Sql,
    /// The quoted name for `FROM`, `UPDATE` or `DELETE`. It excludes `INHERITS` children, so that
    /// a child that is attached later has no row completed under a parent row's key.
    pub only_name: Sql,
    /// The name of the unique index on the key.
    pub key_index: String,
    /// A column outside the key, if there is one.
    pub value_column: Option<Sql>,
    /// Lowercase names of the columns whose times depend on a zone that may be unknown.
    pub local_time_columns: Vec<String>,
    /// Whether a trigger or a policy may silently exclude a row from an update or a delete.
    pub may_ignore_writes: bool,
    /// An expression that changes whenever the row does, if scans read one.
    pub row_version: Option<Sql>,
    /// Set if completions make the default check for changed rows.
    pub digest_slot: Option<Arc<DigestSlot>>,
    /// `from_key` and `to_key`, which may change at any time. `None` until one is first set.
    pub key_range: Arc<Mutex<Option<KeyRange>>>,
}

pub(crate) struct DigestSlot {
    /// Whether the handler takes keys, so that reads of keys select the digest.
    pub is_read_with_keys: bool,
    /// `None` until the compared columns are known, and if there are none.
    pub digest: Mutex<Option<Arc<RowDigest>>>,
}

impl TableSchema {
    pub fn get_digest(&self) -> Option<Arc<RowDigest>> {
        self.digest_slot.as_ref()?.digest.lock().clone()
    }

    /// Whether a read with `projection` selects [`RowDigest::version`], or 0 in its place.
    pub fn selects_digest(&self, projection: Projection) -> bool {
        let is_selected = |slot: &DigestSlot| match projection {
            Projection::Keys => slot.is_read_with_keys,
            Projection::Sizes(_) => false,
            Projection::Rows(_) => true,
        };
        self.digest_slot.as_deref().is_some_and(is_selected)
    }

    /// The table's name for messages, with its schema unless that is the default.
    pub fn format_name(&self) -> String {
        match &self.path {
            (schema, name) if !schema.is_empty() && schema != "public" => {
                format!("{schema}.{name}")
            }
            (_, name) => name.clone(),
        }
    }

    /// Whether the job has `set` or `delete`.
    pub fn changes_rows(&self) -> bool {
        matches!(
            self.spec.kind.get_action(),
            Some(RowAction::Update(_) | RowAction::Delete)
        )
    }

    /// Whether SQL can compute a row's slot.
    pub fn can_partition_in_sql(&self) -> bool {
        self.key.kind.has_sql_slot() && self.group.is_none()
    }

    /// Whether the slot is a hash whatever the keys are.
    pub fn is_always_hashed(&self) -> bool {
        !self.key.kind.is_number() || self.group.is_some()
    }

    /// The table reference of a statement that must use the key's index.
    pub fn build_indexed_table(&self) -> Sql {
        let hint = self.dialect.build_index_hint(&self.key_index);
        sql!("{table}{hint}", table = self.only_name, hint)
    }

    /// The job's `columns`. Users' SQL is followed by a line break, in case it ends in a comment.
    pub fn build_column_list(&self) -> Sql {
        match &self.spec.columns {
            Some(columns) => sql!("{columns}\n", columns = UserSql(columns)),
            None => sql!("{table}.*", table = self.quoted_name),
        }
    }

    /// The job's `set` or `delete` for the rows that meet `condition`.
    pub fn build_change(&self, condition: &Sql) -> Option<Sql> {
        match self.spec.kind.get_action()? {
            RowAction::Update(set) => {
                let (table, set) = (self.build_indexed_table(), UserSql(set));
                Some(sql!(
                    "UPDATE {table} SET {set}\nWHERE {condition}",
                    table,
                    set,
                    condition
                ))
            }
            RowAction::Delete => Some(self.build_delete(
                &self.only_name,
                &self.key_index,
                self.value_column.as_ref(),
                condition,
            )),
            RowAction::ByHandler => None,
        }
    }

    /// Deletes from `table`, which may be a metadata table, through `index`. `unindexed_column` is
    /// a column outside that index.
    pub fn build_delete(
        &self,
        table: &Sql,
        index: &str,
        unindexed_column: Option<&Sql>,
        condition: &Sql,
    ) -> Sql {
        if !self.server.lacks_index_hint {
            return self.dialect.build_delete(table, index, condition);
        }
        let condition = prevent_index_scan(condition, unindexed_column);
        self.dialect
            .build_multi_table_delete(table, index, &condition)
    }

    /// The condition for `keys` in a locking read, which must not visit other rows if it can wait.
    pub fn build_lock_condition(&self, keys: &[&Key]) -> Sql {
        let condition = self.build_keys_condition(keys.iter().copied());
        match self.server.is_mysql_5_7 {
            true => prevent_index_scan(&condition, self.value_column.as_ref()),
            false => condition,
        }
    }

    /// The key in the form that a select list uses.
    pub fn build_key_output(&self) -> Sql {
        self.key.build_output()
    }

    /// The metadata tables store an integer key in `n`, and any other in `b`. Returns the column
    /// in use, and the condition that the other is empty.
    pub fn get_stored_key_column(&self) -> (&'static str, Sql) {
        match self.key.is_integer() {
            true => (
                "n",
                sql!("b = {empty}", empty = self.dialect.quote_bytes(&[])),
            ),
            false => ("b", "n = 0".into()),
        }
    }

    /// `value` as the values of `n` and `b`.
    pub fn build_stored_key_values(&self, value: &Sql) -> Sql {
        match self.key.is_integer() {
            true => sql!(
                "{value}, {empty}",
                value,
                empty = self.dialect.quote_bytes(&[])
            ),
            false => sql!("0, {value}", value),
        }
    }

    pub fn build_stored_key_literal(&self, key: &Key) -> Sql {
        match key {
            Key::Int(integer) if self.key.is_integer() => {
                sql!("{integer}", integer = *integer as i64)
            }
            other => self.dialect.quote_bytes(&self.key.kind.encode_key(other)),
        }
    }
}

/// Even with `FORCE INDEX`, MySQL may scan a whole index that has all of a statement's columns, and
/// wait for other rows' locks. So this names `unindexed_column`, without effect on the result.
fn prevent_index_scan(condition: &Sql, unindexed_column: Option<&Sql>) -> Sql {
    match unindexed_column {
        Some(column) => sql!(
            "{condition} AND (TRUE OR {column} IS NULL)",
            condition,
            column
        ),
        None => condition.clone(),
    }
}
