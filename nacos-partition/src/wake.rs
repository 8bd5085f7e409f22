//! Waking the nodes as soon as a row is written. Polling remains the guarantee.

use sqlx::Database;

pub(crate) const CHANNEL: &str = "nacos_partition";

/// What [`notify`] can use: a connection, a pooled connection or a transaction of any of the drivers.
pub trait Notifier: Send {
    #[doc(hidden)]
    fn send_notification(&mut self, _job: &str) -> impl Future<Output = sqlx::Result<()>> + Send {
        async { Ok(()) }
    }
}

#[cfg(feature = "postgres")]
impl Notifier for sqlx::PgConnection {
    async fn send_notification(&mut self, job: &str) -> sqlx::Result<()> {
        let sql = crate::sql::statements::metadata::server::build_notify(CHANNEL, job);
        sqlx::Executor::execute(self, sqlx::AssertSqlSafe(sql.into_string()))
            .await
            .map(drop)
    }
}

#[cfg(feature = "mysql")]
impl Notifier for sqlx::MySqlConnection {}

#[cfg(feature = "sqlite")]
impl Notifier for sqlx::SqliteConnection {}

impl<DB: Database<Connection: Notifier>> Notifier for sqlx::Transaction<'_, DB> {
    fn send_notification(&mut self, job: &str) -> impl Future<Output = sqlx::Result<()>> + Send {
        (**self).send_notification(job)
    }
}

impl<DB: Database<Connection: Notifier>> Notifier for sqlx::pool::PoolConnection<DB> {
    fn send_notification(&mut self, job: &str) -> impl Future<Output = sqlx::Result<()>> + Send {
        (**self).send_notification(job)
    }
}

/// Makes the nodes of `job` scan for rows as soon as the connection's transaction commits, and
/// not at their next poll. Only PostgreSQL supports notifications; elsewhere this does nothing.
///
/// ```no_run
/// # async fn pay(pool: sqlx::PgPool) -> sqlx::Result<()> {
/// let mut tx = pool.begin().await?;
/// sqlx::query("UPDATE orders SET status = 'paid' WHERE id = 7").execute(&mut *tx).await?;
/// nacos_partition::notify(&mut tx, "settle").await?;
/// tx.commit().await
/// # }
/// ```
pub async fn notify(connection: &mut impl Notifier, job: &str) -> sqlx::Result<()> {
    connection.send_notification(job).await
}

/// The SQL for a PostgreSQL trigger that does what [`notify`] does after each insert into, or
/// update of, `table`.
pub fn trigger_sql(table: &str, job: &str) -> String {
    crate::sql::postgres::build_wake_trigger(CHANNEL, table, job).into_string()
}
