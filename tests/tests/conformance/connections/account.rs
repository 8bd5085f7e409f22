//! A database account for one test, so that its sessions can be counted and limited.

use std::time::{Duration, Instant};

use nacos_partition_tests::{Connection, PASSWORD};
use url::Url;

use crate::support::*;

pub struct Account {
    pub name: String,
    pub url: String,
    dialect: Dialect,
    monitor: Connection,
}

impl Account {
    /// Grants access to the tables that exist in `db`, and the right to create others.
    pub async fn create(db: &Db) -> Self {
        let name = format!("user_{:016x}", fastrand::u64(..));
        let mut url = Url::parse(db.get_url()).unwrap();
        let database = &url.path()[1..];
        let mut monitor = db.open_connection().await;
        let sql = match db.get_dialect() {
            Dialect::Postgres => format!(
                "CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}';
                 GRANT ALL ON SCHEMA public TO {name};
                 GRANT ALL ON ALL TABLES IN SCHEMA public TO {name}"
            ),
            // The server counts only the sessions that start while the account has a limit.
            _ => format!(
                "CREATE USER {name} IDENTIFIED BY '{PASSWORD}' WITH MAX_USER_CONNECTIONS 400;
                 GRANT ALL ON {database}.* TO {name}"
            ),
        };
        monitor.exec(&sql).await;
        url.set_username(&name).unwrap();
        Self {
            name,
            url: url.into(),
            dialect: db.get_dialect(),
            monitor,
        }
    }

    pub async fn set_connection_limit(&mut self, limit: usize) {
        let name = &self.name;
        let sql = match self.dialect {
            Dialect::Postgres => format!("ALTER ROLE {name} CONNECTION LIMIT {limit}"),
            _ => format!("ALTER USER {name} WITH MAX_USER_CONNECTIONS {limit}"),
        };
        self.monitor.exec(&sql).await;
    }

    async fn count_sessions(&mut self) -> usize {
        let sessions = match self.dialect {
            Dialect::Postgres => "pg_stat_activity WHERE usename",
            _ => "information_schema.processlist WHERE user",
        };
        let sql = format!("SELECT 1 FROM {sessions} = '{}'", self.name);
        self.monitor.query_strings(&sql).await.len()
    }

    /// The highest session count that two consecutive samples reach within `millis`.
    /// A single sample can include a session whose process is exiting.
    pub async fn measure_peak_sessions(&mut self, millis: u64) -> usize {
        let deadline = Instant::now() + Duration::from_millis(millis);
        let (mut peak_count, mut previous_count) = (0, self.count_sessions().await);
        loop {
            sleep_millis(100).await;
            let count = self.count_sessions().await;
            peak_count = peak_count.max(count.min(previous_count));
            previous_count = count;
            if Instant::now() >= deadline {
                return peak_count;
            }
        }
    }

    pub async fn wait_for_session_count_at_most(&mut self, limit: usize) {
        let description = format!("the account has at most {limit} sessions for 2 s");
        wait_until(&description, async || {
            self.measure_peak_sessions(2000).await <= limit
        })
        .await;
    }
}
