//! A handler's connection, of any type.

use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, PgConnection, SqliteConnection};

pub enum Tx<'a> {
    Postgres(&'a mut PgConnection),
    MySql(&'a mut MySqlConnection),
    Sqlite(&'a mut SqliteConnection),
}

macro_rules! on_any {
    ($tx:expr, $connection:ident => $body:expr) => {
        match $tx {
            Tx::Postgres($connection) => $body,
            Tx::MySql($connection) => $body,
            Tx::Sqlite($connection) => $body,
        }
    };
}

impl Tx<'_> {
    pub async fn exec(&mut self, sql: String) -> sqlx::Result<()> {
        let sql = sqlx::raw_sql(AssertSqlSafe(sql));
        on_any!(self, connection => connection.execute(sql).await.map(drop))
    }

    /// Runs `sql` in a nested transaction, which is committed if `commit` is true and otherwise
    /// dropped.
    pub async fn exec_nested(&mut self, sql: String, commit: bool) -> sqlx::Result<()> {
        let sql = sqlx::raw_sql(AssertSqlSafe(sql));
        on_any!(self, connection => {
            let mut inner = connection.begin().await?;
            inner.execute(sql).await?;
            if commit { inner.commit().await } else { Ok(()) }
        })
    }
}
