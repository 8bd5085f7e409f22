//! The application's connection to the database.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use crate::{Connection, Db, WAIT_TIMEOUT};

/// A connection that bypasses the proxies, and reconnects after an outage.
#[derive(Debug)]
pub struct Application {
    url: String,
    connection: Mutex<Option<Connection>>,
}

impl Application {
    /// Connects at the first statement.
    pub fn new(db: &Db) -> Self {
        Self {
            url: db.get_url().to_owned(),
            connection: Mutex::default(),
        }
    }

    /// Retries `sql` until it succeeds, and returns the first column of each row.
    pub async fn execute(&self, sql: &str) -> Vec<String> {
        let started_at = Instant::now();
        loop {
            match self.try_execute(sql).await {
                Ok(values) => return values,
                Err(error) => assert!(started_at.elapsed() < WAIT_TIMEOUT, "{error}: {sql}"),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    async fn try_execute(&self, sql: &str) -> sqlx::Result<Vec<String>> {
        let mut idle = self.connection.lock().await;
        let mut connection = match idle.take() {
            Some(connection) => connection,
            None => Connection::try_open(&self.url).await?,
        };
        let values = connection.try_query_strings(sql).await?;
        *idle = Some(connection);
        Ok(values)
    }
}
