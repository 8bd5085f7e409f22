//! Running statements on a connection of any driver.
//!
//! Statements are sent as text, several to a round trip, and the driver keeps none prepared. So a
//! pooler in transaction mode needs no special setting, and no plan outlives the table's size.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use sqlx::{AssertSqlSafe, Connection, Either, Executor};

use super::{DbError, DbResult, Driver, Row, dispatch_driver};
use crate::sql::{Script, routing};

/// An open connection.
pub enum DbConnection {
    /// To PostgreSQL.
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgConnection),
    /// To MySQL or MariaDB.
    #[cfg(feature = "mysql")]
    MySql(sqlx::MySqlConnection),
    /// To SQLite.
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::SqliteConnection),
}

/// What one statement returned.
#[derive(Default)]
pub(crate) struct StatementResult {
    pub rows: Vec<Row>,
    /// The rows that an `INSERT` added, or that an `UPDATE` or `DELETE` matched.
    pub affected_rows: u64,
}

impl StatementResult {
    /// The result of a statement that always selects one row.
    pub fn into_row(mut self) -> DbResult<Row> {
        self.rows.pop().ok_or(DbError::MISSING_ROW)
    }
}

pub(super) type ResultStream<'a> = BoxStream<'a, Result<Either<u64, Row>, sqlx::Error>>;

macro_rules! map_result_stream {
    ($variant:ident, $stream:expr) => {
        Box::pin(
            $stream.map_ok(|item| item.map_either(|result| result.rows_affected(), Row::$variant)),
        )
    };
}
#[cfg(any(feature = "postgres", feature = "mysql"))]
pub(super) use map_result_stream;

impl DbConnection {
    /// Returns one result for each statement.
    pub(crate) async fn run(&mut self, script: Script) -> DbResult<Vec<StatementResult>> {
        let (sql, prefix_count) = self.route_to_primary(script.as_str());
        let count = prefix_count + script.get_statement_count();
        let (mut results, mut current) = (Vec::with_capacity(count), StatementResult::default());
        let mut stream = self.send_sql(sql.clone());
        loop {
            match stream.try_next().await.map_err(DbError::from) {
                Ok(Some(Either::Right(row))) => current.rows.push(row),
                Ok(Some(Either::Left(affected_rows))) => {
                    current.affected_rows = affected_rows;
                    results.push(std::mem::take(&mut current));
                }
                Ok(None) if results.len() == count => {
                    results.drain(..prefix_count);
                    return Ok(results);
                }
                Ok(None) => return Err(DbError::UnexpectedResult("expected one statement")),
                // SQLite's own wait backs off to 100 ms, which lets one writer starve the others.
                Err(error) if results.is_empty() && error.is_sqlite_busy() => {
                    drop(stream);
                    current.rows.clear();
                    tokio::time::sleep(Duration::from_millis(1)).await;
                    stream = self.send_sql(sql.clone());
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Returns the text to send for `script`, and the number of statements that precede it there.
    fn route_to_primary(&self, script: &str) -> (Arc<str>, usize) {
        let (prefix, prefix_count) = match self.get_driver() {
            Driver::Postgres if routing::needs_prefix(script) => (routing::POSTGRES_PREFIX, 0),
            Driver::MySql if routing::needs_prefix(script) => (routing::MYSQL_PREFIX, 1),
            _ => return (script.into(), 0),
        };
        ([prefix, script].concat().into(), prefix_count)
    }

    pub(super) fn get_driver(&self) -> Driver {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => Driver::Postgres,
            #[cfg(feature = "mysql")]
            Self::MySql(_) => Driver::MySql,
            #[cfg(feature = "sqlite")]
            Self::Sqlite(_) => Driver::Sqlite,
        }
    }

    /// Returns the result of the last statement.
    pub(crate) async fn query(&mut self, script: impl Into<Script>) -> DbResult<StatementResult> {
        Ok(self.run(script.into()).await?.pop().unwrap_or_default())
    }

    pub(super) fn send_sql(&mut self, sql: Arc<str>) -> ResultStream<'_> {
        let sql = sqlx::raw_sql(AssertSqlSafe(sql));
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(conn) => map_result_stream!(Postgres, conn.fetch_many(sql)),
            #[cfg(feature = "mysql")]
            Self::MySql(conn) => map_result_stream!(MySql, conn.fetch_many(sql)),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(conn) => map_result_stream!(Sqlite, conn.fetch_many(sql)),
        }
    }

    /// Makes SQLite interrupt statements that still run after `timeout`. Servers get timeouts in SQL.
    pub(crate) async fn set_interrupt_timeout(
        &mut self,
        timeout: Option<Duration>,
    ) -> DbResult<()> {
        match (self, timeout) {
            #[cfg(feature = "sqlite")]
            (Self::Sqlite(conn), Some(timeout)) => {
                let deadline = std::time::Instant::now() + timeout;
                let should_continue = move || std::time::Instant::now() < deadline;
                let mut handle = conn.lock_handle().await?;
                handle.set_progress_handler(10_000, should_continue);
            }
            #[cfg(feature = "sqlite")]
            (Self::Sqlite(conn), None) => conn.lock_handle().await?.remove_progress_handler(),
            #[cfg(any(feature = "postgres", feature = "mysql"))]
            _ => {}
        }
        Ok(())
    }

    /// Makes SQLite reject every commit, and interrupt any statement once `owner` is dropped; `None`
    /// undoes that. Its thread would otherwise run a cancelled handler's statement to the end, and
    /// commit whatever a handler writes after ignoring a rollback.
    pub(crate) async fn set_transaction_guard(&mut self, owner: Option<Weak<()>>) -> DbResult<()> {
        match (self, owner) {
            #[cfg(feature = "sqlite")]
            (Self::Sqlite(conn), Some(owner)) => {
                let mut handle = conn.lock_handle().await?;
                handle.set_commit_hook(|| false);
                handle.set_progress_handler(10_000, move || owner.strong_count() > 0);
            }
            #[cfg(feature = "sqlite")]
            (Self::Sqlite(conn), None) => {
                let mut handle = conn.lock_handle().await?;
                handle.remove_commit_hook();
                handle.remove_progress_handler();
            }
            #[cfg(any(feature = "postgres", feature = "mysql"))]
            _ => {}
        }
        Ok(())
    }

    /// Makes sqlx count the connection as inside a transaction permanently. A handler's own `begin`
    /// then takes a savepoint, where it would otherwise commit the library's transaction early.
    pub(super) async fn nest_transactions(&mut self) -> DbResult<()> {
        // `BEGIN` is a syntax error under MariaDB's `sql_mode = ORACLE`.
        let begin = match self.get_driver() {
            Driver::MySql => "START TRANSACTION",
            _ => "BEGIN",
        };
        dispatch_driver!(DbConnection, self, conn => std::mem::forget(conn.begin_with(begin).await?));
        self.query("COMMIT").await.map(drop)
    }

    pub(super) async fn ping(&mut self) -> DbResult<()> {
        dispatch_driver!(DbConnection, self, conn => Ok(conn.ping().await?))
    }

    pub(crate) async fn close(self) -> DbResult<()> {
        dispatch_driver!(DbConnection, self, conn => Ok(conn.close().await?))
    }
}
