//! The reads of `explain` that evaluate one row's conditions, and test its lock.

use serde::Serialize;

use super::status::RowInspector;
use crate::db::{DbResult, Driver, Row};
use crate::model::{Key, RowSelection};
use crate::sql::statements::reads::inspection::build_condition_select;
use crate::sql::statements::writes::lock::build_lock;
use crate::sql::{UserSql, split_conditions, sql};

/// One top-level condition of a job's `filter`, evaluated on one row.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FilterCondition {
    /// The condition, as the filter has it.
    pub sql: String,
    /// Its value on the row.
    pub value: ConditionValue,
    /// The database's message, if `value` is an error.
    pub error: Option<String>,
}

/// The value of a condition in SQL's three-valued logic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ConditionValue {
    /// It holds.
    True,
    /// It does not hold.
    False,
    /// It is NULL, and so does not hold.
    Null,
    /// Evaluating it alone raises an error.
    Error,
}

impl RowInspector<'_> {
    /// Each condition has a statement of its own, so that an error hides no other's value. Empty if
    /// the job has no filter, or the table has no such row.
    pub async fn evaluate_conditions(self, key: &Key) -> DbResult<Vec<FilterCondition>> {
        let filter = self.spec.filter.as_deref();
        let mut conditions = Vec::new();
        for text in filter.map_or_default(|it| split_conditions(it, self.dialect)) {
            let condition = sql!("({text}\n)", text = UserSql(&text));
            let select = build_condition_select(&self, key, &condition);
            let (value, error) = match self.database.read_rows(select).await.map(|mut it| it.pop())
            {
                Ok(None) => return Ok(Vec::new()),
                Ok(Some(row)) => match row.get_optional(0, Row::get_i64)? {
                    Some(1) => (ConditionValue::True, None),
                    Some(_) => (ConditionValue::False, None),
                    None => (ConditionValue::Null, None),
                },
                Err(error) if error.is_row_error() => {
                    (ConditionValue::Error, Some(error.to_string()))
                }
                Err(error) => return Err(error),
            };
            conditions.push(FilterCondition {
                sql: text,
                value,
                error,
            });
        }
        Ok(conditions)
    }

    /// Whether the table has the row, within the share of `selection`.
    pub async fn is_in_share(self, key: &Key, selection: &RowSelection) -> DbResult<bool> {
        let condition = sql!("({it})", it = self.build_share_condition(selection));
        let rows = self
            .database
            .read_rows(build_condition_select(&self, key, &condition))
            .await?;
        Ok(rows
            .first()
            .is_some_and(|row| row.get_i64(0).is_ok_and(|value| value == 1)))
    }

    /// Whether another transaction holds a lock on a matching row that the job's completion needs.
    /// The test takes that lock for one statement, and never waits. SQLite has no row locks.
    pub async fn is_row_locked(self, key: &Key) -> DbResult<bool> {
        if self.database.driver == Driver::Sqlite || self.spec.kind.get_action().is_none() {
            return Ok(false);
        }
        let script = self
            .dialect
            .build_standalone(build_lock(&self, &[key], false));
        if !self.database.writes.query(script).await?.rows.is_empty() {
            return Ok(false);
        }
        let mut conn = self.database.writes.acquire().await?;
        let rows = self.select_unlocked_rows(&mut conn, &[key]).await?;
        conn.release();
        Ok(matches!(rows[..], [(_, false)]))
    }
}
