//! Reading the signals that throttle jobs.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use secrecy::ExposeSecret;

use super::{Database, define_view};
use crate::config::ThrottleConfig;
use crate::db::{Connector, DbError, DbResult, Pool, Row, run_with_timeout};
use crate::engine::Reading;
use crate::model::{ErrorKind, Signal};
use crate::sql::SqlDialect;
use crate::sql::statements::metadata::signals;

/// Includes the wait for a connection.
const READ_TIMEOUT: Duration = Duration::from_secs(3);

/// The server ends `throttle.query` after this long.
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);

const PRIVILEGE_PROBLEM: &str = "the role cannot read it; grant it `pg_monitor`";

/// One connection to each of `throttle.replicas`, which all databases of a node share.
pub(crate) struct Replicas(Vec<Replica>);

struct Replica {
    database: Option<String>,
    pool: Result<Pool, String>,
}

impl Replicas {
    /// Connects on first use.
    pub fn new(config: &ThrottleConfig) -> Self {
        let replicas = config.replicas.iter().map(|replica| Replica {
            database: replica.database.clone(),
            pool: (Connector::new(replica.url.expose_secret()).map(Pool::new))
                .map_err(|error| error.to_string()),
        });
        Self(replicas.collect())
    }

    pub async fn close(&self) {
        join_all(self.0.iter().flat_map(|it| &it.pool).map(Pool::close)).await;
    }

    /// Returns `None` if no replica applies to `database`.
    async fn read_lag(&self, database: Option<&str>) -> Option<Reading> {
        let replicas = (1..)
            .zip(&self.0)
            .filter(|(_, it)| it.database.is_none() || it.database.as_deref() == database);
        let read_lag = async |(number, replica): (u32, &Replica)| {
            let mut reading = match &replica.pool {
                Ok(pool) => read_signal(Signal::ReplicaLag, read_mysql_lag(pool)).await,
                Err(problem) => Reading::new(Signal::ReplicaLag, Err(problem.clone())),
            };
            reading.problem = (reading.problem)
                .map(|problem| format!("entry {number} of `throttle.replicas`: {problem}"));
            reading
        };
        let readings = join_all(replicas.map(read_lag)).await;
        readings.into_iter().reduce(|first, second| Reading {
            value: first.value.max(second.value),
            problem: first.problem.or(second.problem),
            has_timed_out: first.has_timed_out || second.has_timed_out,
            ..first
        })
    }
}

async fn read_mysql_lag(pool: &Pool) -> DbResult<u64> {
    let mut conn = pool.acquire().await?;
    let [query, older_query] = signals::REPLICA_STATUS_QUERIES;
    let result = match conn.query(query).await {
        Err(error) if error.is_statement_error() => conn.query(older_query).await.or(Err(error)),
        result => result,
    };
    if !matches!(&result, Err(error) if error.get_kind() != ErrorKind::Rejected) {
        conn.release();
    }
    let mut max_lag = None;
    // There is one row for each source.
    for row in result?.rows {
        let index = row.find_column(&signals::REPLICA_LAG_COLUMNS);
        let index = index.ok_or(DbError::UnexpectedResult("expected a column with the lag"))?;
        let seconds = row.get_optional(index, Row::get_i64)?;
        max_lag = max_lag.max(Some(require_value(seconds, "replication is not running")?));
    }
    Ok(require_value(max_lag, "the server is not a replica")?.unsigned_abs() * 1000)
}

define_view! {
    /// The load of the server. It uses the pool for reads, so it needs no session of its own.
    SignalReader = Database::get_signals
}

impl SignalReader<'_> {
    /// Reads each signal that applies to this database.
    pub async fn read_signals(self, config: &ThrottleConfig, replicas: &Replicas) -> Vec<Reading> {
        let (mut readings, dialect) = (Vec::new(), self.dialect);
        if dialect != SqlDialect::Sqlite {
            let mut reading = read_signal(Signal::Latency, self.measure_latency()).await;
            if reading.has_timed_out {
                reading.value = Some(READ_TIMEOUT.as_millis() as u64);
            }
            readings.push(reading);
        }
        if dialect == SqlDialect::Postgres {
            let mut replay_position = None;
            let read_lag = self.read_postgres_lag(&mut replay_position);
            let reading = read_signal(Signal::ReplicaLag, read_lag).await;
            readings.push(Reading {
                replay_position,
                ..reading
            });
        }
        if dialect.is_mysql_family()
            || (dialect == SqlDialect::Postgres && config.max_active_sessions.is_some())
        {
            let count = self.count_active_sessions();
            readings.push(read_signal(Signal::ActiveSessions, count).await);
        }
        if let Some(query) = &config.query {
            readings.push(read_signal(Signal::Query, self.run_throttle_query(query)).await);
        }
        if dialect.is_mysql_family() {
            readings.extend(replicas.read_lag(self.config.name.as_deref()).await);
        }
        readings
    }

    /// Excludes the wait for a connection, which depends on the node's own backlog.
    async fn measure_latency(self) -> DbResult<u64> {
        let mut conn = self.reads.acquire().await?;
        let sent_at = Instant::now();
        conn.run_standalone(signals::LATENCY_QUERY.into()).await?;
        conn.release();
        Ok(sent_at.elapsed().as_millis() as u64)
    }

    async fn read_postgres_lag(self, replay_position: &mut Option<i64>) -> DbResult<u64> {
        let result = self.reads.query(signals::POSTGRES_LAG_QUERY).await?;
        let row = result.into_row()?;
        let lag = (row.get_i64(0)? == 0).then_some(row.get_i64(1)?);
        let lag = require_value(lag, PRIVILEGE_PROBLEM)?.unsigned_abs();
        *replay_position = row.get_optional(2, Row::get_i64)?;
        Ok(lag)
    }

    async fn count_active_sessions(self) -> DbResult<u64> {
        let (query, index) = match self.dialect {
            SqlDialect::Postgres => (signals::POSTGRES_SESSIONS_QUERY, 0),
            _ => (signals::MYSQL_SESSIONS_QUERY, 1),
        };
        let row = self.reads.query(query).await?.into_row()?;
        let count = row.get_optional(index, Row::get_i64)?;
        Ok(require_value(count, PRIVILEGE_PROBLEM)?.unsigned_abs())
    }

    async fn run_throttle_query(self, query: &str) -> DbResult<u64> {
        let select = signals::build_throttle_query(self.dialect, query);
        let row = self.read_with_timeout(QUERY_TIMEOUT, &select).await?.pop();
        let text = (row.ok_or(DbError::MISSING_ROW)?).get_optional(0, Row::get_text)?;
        let value = match text.as_deref() {
            None | Some("false") => Some(0.0),
            Some("true") => Some(1.0),
            Some(number) => number.trim().parse::<f64>().ok(),
        };
        // The conversion makes a negative number zero.
        Ok(require_value(value, "it is neither a number nor a boolean")?.ceil() as u64)
    }
}

fn require_value<T>(value: Option<T>, problem: &str) -> DbResult<T> {
    value.ok_or_else(|| DbError::from_invalid_data(problem))
}

async fn read_signal(signal: Signal, read: impl Future<Output = DbResult<u64>>) -> Reading {
    let result = run_with_timeout(READ_TIMEOUT, read).await;
    let is_timeout = |error: &DbError| {
        matches!(error, DbError::ClientTimeout(_)) || error.get_kind() == ErrorKind::Timeout
    };
    Reading {
        has_timed_out: result.as_ref().is_err_and(is_timeout),
        ..Reading::new(signal, result.map_err(|error| error.to_string()))
    }
}

#[cfg(all(test, feature = "sqlite"))]
mod tests {
    use super::*;
    use crate::Config;

    #[tokio::test]
    async fn failing_query_returns_its_sqlite_connection_to_the_pool() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("test.db");
        std::fs::write(&path, "").unwrap();
        let text = format!(
            "database.url = 'sqlite://{}'\nthrottle.query = 'SELECT stop FROM flags'",
            path.display()
        );
        let Config {
            database, throttle, ..
        } = &text.parse().unwrap();
        let database = Database::connect(database, false).await.unwrap();
        // It exists for as long as its connection does.
        let create = database.reads.query("CREATE TEMP TABLE marker (id INT)");
        create.await.unwrap();
        let (signals, replicas) = (database.get_signals(), Replicas::new(throttle));
        let readings = signals.read_signals(throttle, &replicas).await;
        assert!(readings[0].problem.as_ref().unwrap().contains("flags"));
        database.reads.query("SELECT id FROM marker").await.unwrap();
    }
}
