//! Statements that concern the server or the connection, and no table.

use crate::sql::{Sql, sql};

/// How a supported server differs from the latest release of its dialect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ServerTraits {
    /// It has no `SKIP LOCKED` and no window functions, and a restart resets `AUTO_INCREMENT`.
    pub is_mysql_5_7: bool,
    /// MySQL before 8.0.20 ignores the optimizer hint `INDEX`.
    pub lacks_index_hint: bool,
}

pub(crate) const VERSION_QUERY: &str = "SELECT VERSION()";
#[cfg(feature = "mysql")]
pub(crate) const MYSQL_VERSION_QUERY: &str = "SELECT @@version, @@version_comment";
/// Unlike `SELECT @@name`, it accepts a name that the server lacks.
pub(crate) const MYSQL_VARIABLES_QUERY: &str = "SHOW VARIABLES WHERE Variable_name IN ('version', \
    'version_comment', 'innodb_lock_wait_timeout', 'wsrep_on', 'wsrep_provider', 'log_bin', \
    'sql_log_bin', 'binlog_format', 'group_replication_single_primary_mode', \
    'group_replication_group_name')";
/// Selects a number that changes when MySQL restarts: the server's id, above 32 bits of its start
/// time. It also increases by 1 after each 2^24 calls of the function.
pub(crate) const MYSQL_START_ID_QUERY: &str = "SELECT UUID_SHORT() >> 24";
pub(crate) const MYSQL_UPTIME_QUERY: &str = "SHOW GLOBAL STATUS LIKE 'Uptime'";
pub(crate) const MYSQL_TIME_QUERY: &str = "SELECT UNIX_TIMESTAMP()";
pub(crate) const SQLITE_FILE_QUERY: &str =
    "SELECT file FROM pragma_database_list WHERE name = 'main'";
pub(crate) const LEASE_FILE_SETUP: &str = "PRAGMA synchronous = NORMAL";

/// Selects one row of NULLs with the column types of `select`, which returns no rows.
pub(crate) fn build_null_row_query(select: &Sql) -> Sql {
    sql!(
        "SELECT np.* FROM (SELECT 1) np_one LEFT JOIN ({select}) np ON TRUE",
        select
    )
}

#[cfg(feature = "postgres")]
pub(crate) fn build_notify(channel: &'static str, payload: &str) -> Sql {
    let payload = crate::sql::SqlDialect::Postgres.quote_text(payload);
    sql!("NOTIFY {channel}, {payload}", channel, payload)
}
