//! Keeping the statements of a handler's transaction prepared on PostgreSQL's sessions.

use std::time::{Duration, Instant};

use crate::db::{DbError, DbResult, Driver, PooledConnection, Row};
use crate::sql::statements::writes::prepared;
pub(super) use crate::sql::statements::writes::prepared::PreparedStatements;
use crate::sql::{Script, TransactionLimits};
use crate::storage::Table;

impl Table {
    /// Builds the statements for a handler that takes a connection.
    pub async fn prepare_for_transactions(
        &mut self,
        takes_batch: bool,
        takes_rows: bool,
    ) -> DbResult<()> {
        if self.database.driver != Driver::Postgres {
            return Ok(());
        }
        let pool = &self.database.reads;
        // `columns` may compute values, which can change while the row does not.
        if takes_rows && self.spec.columns.is_none() {
            let (row_version, privilege_query) = prepared::build_row_version(self);
            let is_readable = !pool.query(privilege_query).await?.rows.is_empty();
            self.schema.row_version = is_readable.then_some(row_version);
        }
        let mut lock_timeout = Duration::MAX;
        for row in pool.query(prepared::ROLE_LOCK_TIMEOUTS_QUERY).await?.rows {
            lock_timeout = lock_timeout.min(Duration::from_millis(row.get_i64(0)? as u64));
        }
        self.prepared_statements = Some(PreparedStatements::new(self, takes_batch, lock_timeout));
        Ok(())
    }

    /// Whether scans select the version of each row, so that a transaction can reuse the row.
    pub fn has_row_versions(&self) -> bool {
        self.row_version.is_some()
    }
}

/// Starts the script that opens a transaction, and that prepares `statements` if their plans have expired.
pub(super) async fn begin_transaction(
    conn: &mut PooledConnection,
    statements: &PreparedStatements,
    limits: TransactionLimits,
) -> DbResult<Script> {
    let (now, prepared_at) = (Instant::now(), conn.plan_times.get(&statements.id));
    if prepared_at.is_some_and(|time| now - *time < statements.plan_ttl) {
        return Ok(statements.build_begin(limits));
    }
    let rows = conn.query(statements.build_lookup(limits)).await?.rows;
    let names: DbResult<Vec<_>> = rows.iter().map(|row| row.get_text(0)).collect();
    conn.plan_times.insert(statements.id, now);
    Ok(statements.build_prepare(&names?))
}

/// Whether a pooler has moved the connection to a session without the statements.
pub(super) fn is_missing_statement_error(error: &DbError) -> bool {
    const INVALID_SQL_STATEMENT_NAME: &str = "26000";
    error.get_code().as_deref() == Some(INVALID_SQL_STATEMENT_NAME)
}

/// Decodes an `xid` from either wire format: the binary one would make a large one negative.
pub(super) fn decode_row_version(row: &Row, index: usize) -> DbResult<u64> {
    Ok((row.get_i64(index)? as u32).into())
}
