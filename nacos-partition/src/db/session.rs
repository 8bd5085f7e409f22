//! A connection with the state that its pool tracks, and the two ways to clean up after it.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::{Connector, DbConnection, DbError, DbResult, Generation, Pool, run_with_timeout};
use crate::model::Backoff;
use crate::sql::{Script, SessionSql};

/// A connection's server is checked before use if the last check is older.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Timeout of the check of a connection that has been idle for [`CHECK_INTERVAL`].
const PING_TIMEOUT: Duration = Duration::from_secs(1);

/// Timeout of the check of a connection in use, which should outlast a short stall of the server.
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

/// Timeout of a reset. A connection that exceeds it is still running a statement, or is broken.
const RESET_TIMEOUT: Duration = Duration::from_millis(500);

/// Timeout of one termination attempt, which bounds how long a broken connection holds a permit.
pub(super) const TERMINATION_TIMEOUT: Duration = Duration::from_secs(2);

/// The delay before each termination attempt. An idle session ends by itself during the first.
const TERMINATION_BACKOFF: Backoff =
    Backoff::new(Duration::from_millis(10), Duration::from_secs(1));

/// The time at which each set of prepared statements was planned, by the id of the set.
pub(super) type PlanTimes = FxHashMap<u64, Instant>;

pub(super) struct Session {
    pub conn: DbConnection,
    /// See [`SessionSql::build_token_query`].
    pub token: Option<String>,
    pub generation: Generation,
    pub checked_at: Instant,
    pub expires_at: Option<Instant>,
}

/// The result of [`Session::check`].
pub(super) enum SessionState {
    Usable,
    /// It is of an earlier generation, or no longer reaches the primary.
    Outdated,
    /// It broke while it was idle.
    Broken,
}

impl Session {
    pub fn is_expired(&self) -> bool {
        self.expires_at.is_some_and(|time| time <= Instant::now())
    }

    /// Sends at most one query in [`CHECK_INTERVAL`]. It fails, as a statement would, if a
    /// connection breaks that was released less than that ago.
    pub async fn check(
        &mut self,
        connector: &Connector,
        released_at: Instant,
    ) -> DbResult<SessionState> {
        let is_current = |generation| generation == connector.get_generation();
        if is_current(self.generation) && self.checked_at.elapsed() >= CHECK_INTERVAL {
            let was_idle = released_at.elapsed() >= CHECK_INTERVAL;
            let timeout = if was_idle {
                PING_TIMEOUT
            } else {
                CHECK_TIMEOUT
            };
            let check = Box::pin(async {
                match connector.session_sql {
                    Some(_) => connector.check_server(&mut self.conn).await.map(drop),
                    None => self.conn.ping().await,
                }
            });
            match run_with_timeout(timeout, check).await {
                Ok(()) => self.checked_at = Instant::now(),
                Err(DbError::NotPrimary) => return Ok(SessionState::Outdated),
                Err(_) if was_idle => return Ok(SessionState::Broken),
                Err(error) => return Err(error),
            }
        }
        Ok(match is_current(self.generation) {
            true => SessionState::Usable,
            false => SessionState::Outdated,
        })
    }

    /// Sends the protocol's termination message, so that the server logs no broken connection.
    pub async fn close(self) {
        let _ = run_with_timeout(PING_TIMEOUT, self.conn.close()).await;
    }

    /// Runs `reset`, and returns whether the connection can be reused.
    pub async fn try_reset(&mut self, sql: SessionSql, reset: Script) -> bool {
        // The nonce proves that the result is not left over from an interrupted statement.
        let nonce = fastrand::i64(0..);
        let script = reset.with(sql.build_reuse_check(nonce));
        let result = run_with_timeout(RESET_TIMEOUT, self.conn.query(script)).await;
        result.is_ok_and(
            |result| matches!(&result.rows[..], [row] if row.get_i64(0).ok() == Some(nonce)),
        )
    }

    /// Closes the connection and ends its server session through `control`, since a server does not
    /// detect a closed socket during a statement. Returns when the session no longer exists, or
    /// when the server is unreachable.
    pub async fn terminate(mut self, sql: SessionSql, control: &Pool) -> DbResult<()> {
        let Some(token) = self.token else {
            // Behind a pooler the session is unknown. A ping waits for the running statement.
            return run_with_timeout(TERMINATION_TIMEOUT, self.conn.ping()).await;
        };
        drop(self.conn);
        let lookup = sql.build_session_lookup(&token);
        let mut attempt = 0;
        loop {
            attempt += 1;
            tokio::time::sleep(TERMINATION_BACKOFF.get_delay(attempt)).await;
            let result = run_with_timeout(TERMINATION_TIMEOUT, control.query(&lookup)).await?;
            let Some(row) = result.rows.first() else {
                return Ok(());
            };
            let termination = control.query(sql.build_termination(row.get_i64(0)?, &token));
            run_with_timeout(TERMINATION_TIMEOUT, termination).await?;
        }
    }
}
