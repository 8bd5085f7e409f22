//! Beginning a transaction, and its timeouts and settings.

use std::time::Duration;

use super::SqlDialect::{self, MariaDb, MySql, Postgres, Sqlite};
use super::{mysql, postgres};
use crate::model::NodeId;
use crate::sql::{Script, Sql, sql};

/// Server-side bound on each lock wait of the library's statements. It is below the shortest
/// adaptive client timeout, so that the connection survives and the error names the lock.
pub(crate) const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

/// The server ends a transaction of the library that is idle for this long, since a node that is cut
/// off cannot. On MySQL it applies to whole sessions, as any failed statement leaves one open there.
pub(crate) const LIBRARY_IDLE_TIMEOUT: Duration = Duration::from_secs(15);

/// The server-side limits of one transaction. A stricter setting of the role takes precedence.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TransactionLimits {
    /// Tags the session, so that the node that evicts this one can terminate it.
    pub node: NodeId,
    /// The server ends the transaction if the client is idle for this long.
    pub idle_timeout: Duration,
    /// The server ends a statement after this long. Closing the connection would not.
    pub statement_timeout: Option<Duration>,
}

impl SqlDialect {
    /// Makes the later statements of the script, which has no `BEGIN`, READ COMMITTED.
    pub fn build_preamble(self) -> Script {
        match self {
            // The statements of one message form a transaction, which its settings are local to.
            Postgres => Script::from("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
                .with(postgres::build_lock_timeout(LOCK_TIMEOUT)),
            _ => Script::default(),
        }
    }

    /// A script that runs `statement` outside a transaction, and by an index if possible.
    pub fn build_standalone(self, statement: impl Into<Sql>) -> Script {
        let mut script = self.build_preamble();
        self.push_planner_settings(&mut script);
        script.with(statement)
    }

    /// Runs `select` with a server-side timeout. SQLite is interrupted by the client.
    pub fn build_timed_query(self, select: &Sql, timeout: Duration) -> Script {
        // A locked table must not be mistaken for a slow query.
        let lock_timeout = (timeout / 2).min(LOCK_TIMEOUT);
        match self {
            Postgres => {
                let mut script = self.build_preamble();
                self.push_planner_settings(&mut script);
                if lock_timeout < LOCK_TIMEOUT {
                    script.push(postgres::build_lock_timeout(lock_timeout));
                }
                script
                    .with(postgres::build_timeout_select("statement_timeout", timeout))
                    .with(select)
            }
            MariaDb => {
                let cap = mysql::build_timeout_cap("max_statement_time", timeout.as_secs_f64());
                let seconds = lock_timeout.as_secs();
                let limits = sql!("{cap}, lock_wait_timeout = {seconds}", cap, seconds);
                sql!("SET STATEMENT {limits} FOR {select}", limits, select).into()
            }
            MySql => {
                let hinted = format!("SELECT /*+ MAX_EXECUTION_TIME({}) */", timeout.as_millis());
                Sql::from_escaped(select.as_str().replacen("SELECT", &hinted, 1)).into()
            }
            Sqlite => select.into(),
        }
    }

    /// Begins the transaction that reading users' rows requires, if it requires one.
    pub fn build_load_begin(self) -> Option<Script> {
        (self == Postgres).then(|| {
            let mut script = self.build_interactive_begin();
            self.push_planner_settings(&mut script);
            script
        })
    }

    /// Begins a READ COMMITTED transaction that may write.
    pub fn build_begin(self, limits: Option<TransactionLimits>) -> Script {
        match (self, limits) {
            (Postgres, Some(_)) => postgres::build_begin(limits),
            (Postgres, None) => {
                postgres::build_begin(None).with(postgres::build_lock_timeout(LOCK_TIMEOUT))
            }
            (Sqlite, _) => "BEGIN IMMEDIATE".into(),
            (_, Some(limits)) => {
                Script::from(mysql::build_limits(self, limits)).with("START TRANSACTION")
            }
            (_, None) => "START TRANSACTION".into(),
        }
    }

    /// Begins a transaction without [`TransactionLimits`] that takes several round trips.
    pub fn build_interactive_begin(self) -> Script {
        let mut script = self.build_begin(None);
        if self == Postgres {
            script.push(postgres::build_idle_timeout_select(LIBRARY_IDLE_TIMEOUT));
        }
        script
    }

    /// Undoes the session settings of [`TransactionLimits`]. Follows the commit or rollback.
    pub fn push_session_restore(self, script: &mut Script) {
        if self.is_mysql_family() {
            script.push(mysql::build_restore(self));
        }
    }

    /// Keeps the planner to the key's index for the rest of the transaction.
    pub fn push_planner_settings(self, script: &mut Script) {
        // With stale statistics the planner would scan the whole table, compile the plan, or
        // start parallel workers, for a statement that takes a millisecond by the index.
        if self == Postgres {
            script.push("SET LOCAL enable_seqscan = off");
            script.push("SET LOCAL jit = off");
            script.push("SET LOCAL max_parallel_workers_per_gather = 0");
        }
    }

    /// Bounds lock waits by [`LOCK_TIMEOUT`] and allows any `WHERE`, for the library's statements.
    pub fn push_library_settings(self, script: &mut Script) {
        script.push(match self {
            Postgres => postgres::build_timeout_select("lock_timeout", LOCK_TIMEOUT),
            MySql | MariaDb => sql!("SET {settings}", settings = mysql::LIBRARY_SETTINGS),
            Sqlite => return,
        });
    }

    /// Like [`push_library_settings`](Self::push_library_settings), but waits up to `timeout` for a
    /// lock. A stricter setting of the role takes precedence.
    pub fn push_completion_settings(self, script: &mut Script, timeout: Duration) {
        let seconds = timeout.as_millis().div_ceil(1000).min(i32::MAX as u128);
        let bound = match self {
            Postgres => {
                script.push(postgres::build_timeout_select("lock_timeout", timeout));
                return;
            }
            Sqlite => return,
            MySql => sql!("{seconds}", seconds),
            // Below the account's statement timeout, so that a lock wait is reported as one.
            MariaDb => sql!(
                "IF(@np_max_statement_time > 0, \
                 LEAST(CAST(FLOOR(@np_max_statement_time / 2) AS SIGNED), {seconds}), {seconds})",
                seconds
            ),
        };
        script.push(sql!(
            "SET lock_wait_timeout = LEAST(@np_lock_wait_timeout, {bound}), \
             innodb_lock_wait_timeout = LEAST(@np_innodb_lock_wait_timeout, {bound}), \
             sql_safe_updates = 0",
            bound
        ));
    }

    /// Restores the role's session settings for a handler's statements.
    /// On PostgreSQL, the statement that locks the rows does this.
    pub fn push_handler_settings(self, script: &mut Script) {
        if self.is_mysql_family() {
            let settings = mysql::build_role_settings(&mysql::LIBRARY_VARIABLES);
            script.push(sql!("SET {settings}", settings));
        }
    }

    /// Turns waiting for row locks off, or back on for at most [`LOCK_TIMEOUT`].
    pub fn push_lock_wait(self, script: &mut Script, is_enabled: bool) {
        script.push(match self {
            Postgres if is_enabled => postgres::build_lock_timeout(LOCK_TIMEOUT),
            // Far below `deadlock_timeout`, yet long enough for the lock that extends a table.
            Postgres => postgres::build_lock_timeout(Duration::from_millis(25)),
            Sqlite => return,
            _ if is_enabled => "SET innodb_lock_wait_timeout = @np_row_lock_bound".into(),
            _ => sql!(
                "SET innodb_lock_wait_timeout = {seconds}",
                seconds = mysql::get_minimum_lock_timeout(self)
            ),
        });
    }
}
