//! The forms of a read that proxies with read/write splitting send to the primary.
//!
//! They are used on every connection, since a proxy may begin to split reads at any time.

use crate::sql::{Sql, SqlDialect, sql};

/// Precedes a read. pgpool-II does not balance a statement that begins with a comment.
pub(crate) const POSTGRES_PREFIX: &str = "/*NO LOAD BALANCE*/ ";

/// Precedes a read, and adds one result. MaxScale sends several statements to the primary, Aliyun's
/// proxy then stays there, and ProxySQL's rule `^SELECT`, which skips comments, does not match.
pub(crate) const MYSQL_PREFIX: &str = "/*FORCE_MASTER*/ DO 0;\n";

/// True. MaxScale sends a prepared read to the primary only for such a function.
pub(super) const MYSQL_PRIMARY_CONDITION: &str = "(TRUE OR LAST_INSERT_ID())";

/// Appends what a prepared read needs to `sql`, which ends with a condition.
pub(crate) fn append_primary_condition(dialect: SqlDialect, sql: &Sql) -> Sql {
    match dialect.is_mysql_family() {
        true => Sql::join([sql, &MYSQL_PRIMARY_CONDITION.into()], " AND "),
        false => sql.clone(),
    }
}

/// Whether a proxy could choose a replica for a script, or answer it by itself.
pub(crate) fn needs_prefix(script: &str) -> bool {
    const KEYWORDS: [&str; 7] = [
        "SELECT",
        "(",
        "WITH",
        "SET STATEMENT",
        "SHOW",
        "EXPLAIN",
        "KILL",
    ];
    KEYWORDS.iter().any(|keyword| script.starts_with(keyword))
}

/// The form of `select` for PostgreSQL's extended protocol.
pub(crate) fn build_postgres_prepared_read(select: &Sql) -> Sql {
    sql!("{POSTGRES_PREFIX}{select}", POSTGRES_PREFIX, select)
}

/// The form of `select` for MySQL's binary protocol, which takes one statement. The parenthesis
/// keeps `^SELECT` from matching. See also [`append_primary_condition`].
pub(crate) fn build_mysql_prepared_read(select: &Sql) -> Sql {
    sql!("/*FORCE_MASTER*/ ({select})", select)
}
