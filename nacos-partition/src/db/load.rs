//! Reading the rows that handlers receive.

use futures_util::TryStreamExt;
#[cfg(any(feature = "postgres", feature = "mysql"))]
use sqlx::{AssertSqlSafe, Executor};
use sqlx::{Column, Either, TypeInfo};

use super::connection::ResultStream;
#[cfg(any(feature = "postgres", feature = "mysql"))]
use super::connection::map_result_stream;
use super::{DbConnection, DbResult, Driver, Row, dispatch_driver};
use crate::sql::statements::metadata::server::build_null_row_query;
use crate::sql::{Sql, routing};

fn list_columns(columns: &[impl Column]) -> Vec<(String, String)> {
    columns
        .iter()
        .map(|column| (column.name().into(), column.type_info().name().into()))
        .collect()
}

impl DbConnection {
    /// The name and the type of each result column of `select`, which returns no rows.
    pub(crate) async fn describe_columns(
        &mut self,
        select: Sql,
    ) -> DbResult<Vec<(String, String)>> {
        // MySQL restricts the column names of a derived table.
        #[cfg(feature = "mysql")]
        #[allow(irrefutable_let_patterns, reason = "MySQL may be the only driver")]
        if let Self::MySql(conn) = self {
            use sqlx::{Connection, SqlSafeStr, Statement};
            let select = routing::build_mysql_prepared_read(&select);
            let sql = AssertSqlSafe(select.into_string()).into_sql_str();
            let statement = conn.prepare(sql).await?;
            conn.clear_cached_statements().await?;
            return Ok(list_columns(statement.columns()));
        }
        // A named statement would not survive PgBouncer, so the types come from a row of NULLs.
        let row = self
            .query(build_null_row_query(&select))
            .await?
            .into_row()?;
        Ok(dispatch_driver!(Row, &row, row => list_columns(sqlx::Row::columns(row))))
    }

    /// Reads rows for users' types to decode, each with its size, until they exceed `max_bytes`.
    /// Also returns whether any were omitted. On PostgreSQL, call it inside a transaction.
    pub(crate) async fn load_rows(
        &mut self,
        sql: Sql,
        max_bytes: usize,
    ) -> DbResult<(Vec<(Row, usize)>, bool)> {
        let sql = match self.get_driver() {
            Driver::Postgres => routing::build_postgres_prepared_read(&sql),
            Driver::MySql => routing::build_mysql_prepared_read(&sql),
            Driver::Sqlite => sql,
        };
        let mut stream: ResultStream<'_> = match self {
            // sqlx decodes some types only from the binary format, and text rounds MySQL's `FLOAT`.
            #[cfg(feature = "postgres")]
            Self::Postgres(conn) => {
                let query = sqlx::query(AssertSqlSafe(sql.into_string())).persistent(false);
                map_result_stream!(Postgres, conn.fetch_many(query))
            }
            // sqlx closes a statement that is not persistent as soon as it has been executed.
            #[cfg(feature = "mysql")]
            Self::MySql(conn) => {
                let query = sqlx::query(AssertSqlSafe(sql.into_string())).persistent(false);
                map_result_stream!(MySql, conn.fetch_many(query))
            }
            #[cfg(feature = "sqlite")]
            other => other.send_sql(sql.as_str().into()),
        };
        let (mut rows, mut total_size, mut is_truncated) = (Vec::new(), 0, false);
        while let Some(item) = stream.try_next().await? {
            match item {
                Either::Right(_) if total_size > max_bytes => is_truncated = true,
                Either::Right(row) => {
                    let size = row.measure_size();
                    total_size += size;
                    rows.push((row, size));
                }
                Either::Left(_) => {}
            }
        }
        Ok((rows, is_truncated))
    }
}
