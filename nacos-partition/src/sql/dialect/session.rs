//! The statements that set up, reset or terminate a session.

use uuid::Uuid;

use super::SqlDialect::{self, MariaDb, MySql, Postgres, Sqlite};
use super::literals::quote_tag;
use super::routing::MYSQL_PRIMARY_CONDITION;
use super::{mysql, postgres};
use crate::model::{NodeId, normalize_utc_offset};
use crate::sql::{Script, Sql, sql};

/// Identifies a backend. Its `pid` alone may be reused.
const POSTGRES_TOKEN: &str = "pid || ' ' || extract(epoch FROM backend_start)";

/// The statements of a dialect that has server sessions, which SQLite lacks.
#[derive(Clone, Copy)]
pub(crate) struct SessionSql(SqlDialect);

impl SqlDialect {
    pub fn get_session_sql(self) -> Option<SessionSql> {
        (self != Sqlite).then_some(SessionSql(self))
    }

    /// Idempotent statements for each new or reset connection.
    pub fn build_session_setup(self, timezone: Option<&str>, for_handlers: bool) -> Vec<Sql> {
        // MySQL needs its time zone tables for a name, and PostgreSQL reads east as minus in one.
        let offset = timezone.and_then(normalize_utc_offset);
        let zone = offset.as_deref().or(timezone);
        let zone = zone.map(|zone| self.quote_text(zone));
        match self {
            // A pooler carries this one setting from transaction to transaction.
            Postgres => Vec::from_iter(zone.map(|zone| match offset {
                Some(_) => sql!("SET TIME ZONE INTERVAL {zone} HOUR TO MINUTE", zone),
                None => sql!("SET TIME ZONE {zone}", zone),
            })),
            MySql | MariaDb => {
                let mut setup = vec![
                    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED".into(),
                    // What a handler writes after a deadlock rolled it back must not commit by itself.
                    sql!("SET autocommit = {value}", value = u8::from(!for_handlers)),
                    sql!("SET {settings}", settings = mysql::LIBRARY_SETTINGS),
                ];
                setup.extend((!for_handlers).then(mysql::build_library_idle_timeout));
                setup.extend(zone.map(|zone| sql!("SET time_zone = {zone}", zone)));
                // A long list of keys would become a join, which may scan and lock other rows.
                setup.extend(
                    (self == MariaDb).then(|| "SET in_predicate_conversion_threshold = 0".into()),
                );
                setup
            }
            // Without it, readers and the writer would block each other.
            Sqlite => vec!["PRAGMA journal_mode = WAL".into()],
        }
    }
}

impl SessionSql {
    /// Runs once on each new connection, before its setup statements.
    pub fn build_initialization(self) -> Option<Sql> {
        (self.0 != Postgres).then(|| mysql::build_initialization(self.0))
    }

    /// Selects a token that identifies the server session, or no row if there is none.
    pub fn build_token_query(self, unique_id: Uuid) -> Sql {
        match self.0 {
            // Behind a pooler the backend changes between transactions, and may serve other clients.
            // sqlx sends `DateStyle` at start-up, which a pooler applies by `SET` or not at all.
            Postgres => sql!(
                "SELECT {POSTGRES_TOKEN} FROM pg_stat_get_activity(pg_backend_pid()) \
             WHERE backend_start IS NOT NULL \
             AND (SELECT source FROM pg_settings WHERE name = 'DateStyle') = 'client'",
                POSTGRES_TOKEN
            ),
            // A user lock ends with its session, while a restarted server reuses connection ids.
            _ => sql!(
                "SELECT {name} FROM DUAL WHERE GET_LOCK({name}, 0)",
                name = quote_tag(unique_id.as_bytes(), "")
            ),
        }
    }

    /// Selects the id of the session with `token`, for as long as that session exists.
    pub fn build_session_lookup(self, token: &str) -> Sql {
        let token = self.0.quote_text(token);
        match self.0 {
            Postgres => sql!(
                "SELECT pid FROM pg_stat_get_activity(NULL) WHERE {POSTGRES_TOKEN} = {token}",
                POSTGRES_TOKEN,
                token
            ),
            _ => sql!(
                "SELECT id FROM (SELECT IS_USED_LOCK({token}) AS id) np_holder WHERE id IS NOT NULL",
                token
            ),
        }
    }

    /// Selects the ids of the sessions in which `node` has an open transaction.
    pub fn build_node_sessions_query(self, node: NodeId) -> Sql {
        match self.0 {
            Postgres => sql!(
                "SELECT pid FROM pg_stat_activity \
             WHERE application_name = {tag} AND usename = session_user",
                tag = postgres::build_node_tag(node)
            ),
            _ => sql!(
                "SELECT id FROM information_schema.processlist WHERE IS_USED_LOCK({lock})",
                lock = mysql::build_node_tag(node, "id")
            ),
        }
    }

    /// Terminates session `session_id` if it still has `token`.
    pub fn build_termination(self, session_id: i64, token: &str) -> Sql {
        match self.0 {
            Postgres => build_backend_termination(session_id, self.build_session_lookup(token)),
            _ => build_lock_holder_kill(self.0.quote_text(token)),
        }
    }

    /// Terminates session `session_id` if `node` still has an open transaction in it.
    pub fn build_node_session_termination(self, session_id: i64, node: NodeId) -> Sql {
        match self.0 {
            Postgres => build_backend_termination(session_id, self.build_node_sessions_query(node)),
            _ => build_lock_holder_kill(mysql::build_node_tag(node, session_id)),
        }
    }

    /// Selects two texts: an id of the server, and `0` if the server is writable. It is a lone read,
    /// so it goes where a proxy sends the others.
    pub fn build_server_query(self) -> Sql {
        match self.0 {
            // A standby has its primary's `system_identifier`. pgpool-II would never send a volatile
            // function, such as `pg_is_in_recovery`, to a standby.
            Postgres => "SELECT extract(epoch FROM pg_postmaster_start_time())::text, \
                 current_setting('transaction_read_only')::bool::int::text"
                .into(),
            _ => sql!(
                "SELECT CONCAT_WS(' ', @@server_id, @@hostname, @@port), \
                 IF(CONCAT(@@global.read_only) IN ('0', 'OFF') \
                 AND CONCAT(@@global.innodb_read_only) IN ('0', 'OFF'), '0', '1') \
                 FROM DUAL WHERE {MYSQL_PRIMARY_CONDITION}",
                MYSQL_PRIMARY_CONDITION
            ),
        }
    }

    /// Rolls back, and undoes the session settings of a transaction.
    /// `in_transaction` is false if the failed script did not start with `BEGIN`.
    pub fn build_reset(self, in_transaction: bool) -> Script {
        match self.0 {
            Postgres if in_transaction => "ROLLBACK".into(),
            // Outside a transaction, `ROLLBACK` logs a warning.
            Postgres => Script::default(),
            _ => Script::from("ROLLBACK").with(mysql::build_restore(self.0)),
        }
    }

    /// Selects `nonce` if the session can be reused. That of a demoted primary cannot.
    pub fn build_reuse_check(self, nonce: i64) -> Sql {
        match self.0 {
            // The timestamps differ inside a transaction that an earlier message opened.
            Postgres => sql!(
                "SELECT {nonce}::int8 WHERE transaction_timestamp() = statement_timestamp() \
             AND NOT current_setting('transaction_read_only')::bool",
                nonce
            ),
            _ => sql!(
                "SELECT {nonce} FROM DUAL WHERE CONCAT(@@global.read_only) IN ('0', 'OFF')",
                nonce
            ),
        }
    }
}

/// pgpool-II recognizes a termination only by a constant `pid`, and may otherwise start a failover.
fn build_backend_termination(pid: i64, pids_query: Sql) -> Sql {
    sql!(
        "SELECT pg_terminate_backend({pid}) WHERE {pid} IN ({pids_query})",
        pid,
        pids_query
    )
}

/// Fails if no session holds `lock`. A literal id would name an unrelated session after a
/// switchover, and one of ProxySQL's own sessions behind it.
fn build_lock_holder_kill(lock: Sql) -> Sql {
    sql!("KILL CONNECTION IS_USED_LOCK({lock})", lock)
}
