//! Statements that measure a server's load.

use crate::sql::{Sql, SqlDialect, UserSql, sql};

pub(crate) const LATENCY_QUERY: &str = "SELECT 1";

/// Selects the number of replicas whose state is hidden from the role; and of those that are behind,
/// the highest lag in milliseconds and the lowest position. It omits logical consumers, which
/// confirm at intervals of their own, and backup tools, which never replay.
pub(crate) const POSTGRES_LAG_QUERY: &str = "SELECT COUNT(*) FILTER (WHERE state IS NULL), \
    COALESCE(EXTRACT(epoch FROM MAX(replay_lag)) * 1000, 0)::int8, \
    MIN(replay_lsn - '0/0')::int8 FROM pg_stat_replication r \
    WHERE (state IS NULL OR replay_lsn < sent_lsn) AND NOT EXISTS \
    (SELECT 1 FROM pg_replication_slots WHERE active_pid = r.pid AND slot_type = 'logical')";

/// The count is NULL if the role cannot see other roles' sessions.
pub(crate) const POSTGRES_SESSIONS_QUERY: &str = "SELECT \
    CASE WHEN pg_has_role('pg_read_all_stats', 'USAGE') THEN COUNT(*) END \
    FROM pg_stat_activity WHERE state = 'active' AND backend_type = 'client backend'";

pub(crate) const MYSQL_SESSIONS_QUERY: &str = "SHOW GLOBAL STATUS LIKE 'Threads_running'";

/// MySQL before 8.0.22 has only the second statement, and from 8.4 only the first.
pub(crate) const REPLICA_STATUS_QUERIES: [&str; 2] = ["SHOW REPLICA STATUS", "SHOW SLAVE STATUS"];

/// The names of the lag in seconds, in the results of [`REPLICA_STATUS_QUERIES`].
pub(crate) const REPLICA_LAG_COLUMNS: [&str; 2] =
    ["Seconds_Behind_Source", "Seconds_Behind_Master"];

/// Selects the value of `throttle.query` as text, or NULL if it returns no row.
pub(crate) fn build_throttle_query(dialect: SqlDialect, query: &str) -> Sql {
    let query = UserSql(query.trim_end_matches(|c: char| c == ';' || c.is_whitespace()));
    let text_type = match dialect.is_mysql_family() {
        true => "CHAR",
        false => "TEXT",
    };
    // The line break ends a comment.
    sql!("SELECT CAST(({query}\n) AS {text_type})", query, text_type)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::snapshot::assert_snapshots;

    #[test]
    fn signal_statements_match_snapshots() {
        assert_snapshots("signals", |table, snapshot| {
            let query = build_throttle_query(table.dialect, "SELECT COUNT(*) FROM flags; ");
            snapshot.add("throttle query", query);
        });
    }
}
