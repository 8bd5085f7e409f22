//! The session variables of MySQL and MariaDB.

use super::literals::quote_tag;
use super::{LIBRARY_IDLE_TIMEOUT, LOCK_TIMEOUT, SqlDialect, TransactionLimits};
use crate::model::NodeId;
use crate::sql::builder::SqlFragment;
use crate::sql::{Sql, sql};

/// The variables that differ between the library's statements and a handler's.
pub(super) const LIBRARY_VARIABLES: [&str; 3] = [
    "lock_wait_timeout",
    "innodb_lock_wait_timeout",
    "sql_safe_updates",
];

/// The library deletes by conditions for which the optimizer may not choose an index.
pub(super) const LIBRARY_SETTINGS: &str = "lock_wait_timeout = @np_table_lock_bound, innodb_lock_wait_timeout = @np_row_lock_bound, \
         sql_safe_updates = 0";

const IDLE_VARIABLES: [&str; 2] = ["wait_timeout", "net_write_timeout"];

/// The name of a user lock that shows which node a session belongs to.
pub(super) fn build_node_tag(node: NodeId, session_id: impl SqlFragment) -> Sql {
    let prefix = quote_tag(&node.0.to_be_bytes(), " ");
    sql!("CONCAT({prefix}, {session_id})", prefix, session_id)
}

/// Assignments that restore the values which the variables `names` had at login.
/// `DEFAULT` is the global value, and would discard a limit of the account.
pub(super) fn build_role_settings(names: &[&'static str]) -> Sql {
    let assignments = names.iter().map(|name| sql!("{name} = @np_{name}", name));
    Sql::join(assignments, ", ")
}

/// An assignment of `value` to the timeout `name`, unless its value at login was stricter.
pub(super) fn build_timeout_cap(name: &'static str, value: impl SqlFragment) -> Sql {
    sql!(
        "{name} = IF(@np_{name} > 0, LEAST(@np_{name}, {value}), {value})",
        name,
        value
    )
}

/// Its name and its unit in milliseconds. MySQL's timeout applies only to `SELECT`.
fn get_statement_timeout_variable(dialect: SqlDialect) -> (&'static str, u128) {
    match dialect {
        SqlDialect::MariaDb => ("max_statement_time", 1000),
        _ => ("max_execution_time", 1),
    }
}

/// In seconds.
pub(super) fn get_minimum_lock_timeout(dialect: SqlDialect) -> u8 {
    u8::from(dialect == SqlDialect::MySql)
}

pub(super) fn build_limits(dialect: SqlDialect, limits: TransactionLimits) -> Sql {
    let idle_seconds = limits.idle_timeout.as_secs_f64().ceil().min(2_000_000.0);
    let mut caps = Vec::from(IDLE_VARIABLES.map(|name| build_timeout_cap(name, idle_seconds)));
    if let Some(timeout) = limits.statement_timeout {
        let (name, unit) = get_statement_timeout_variable(dialect);
        let value = timeout.as_millis().min(i32::MAX as u128).div_ceil(unit);
        caps.push(build_timeout_cap(name, value));
    }
    let caps = Sql::join(caps, ", ");
    let tag = build_node_tag(limits.node, "CONNECTION_ID()");
    sql!(
        "SET {caps}, @np_tag = {tag}, @nacos_partition = GET_LOCK({tag}, 0)",
        caps,
        tag
    )
}

/// Applies [`LIBRARY_IDLE_TIMEOUT`], also to the value that [`build_restore`] restores.
pub(super) fn build_library_idle_timeout() -> Sql {
    let seconds = LIBRARY_IDLE_TIMEOUT.as_secs();
    let timeout = sql!("LEAST(@np_wait_timeout, {seconds})", seconds);
    sql!(
        "SET wait_timeout = {timeout}, @np_wait_timeout = {timeout}",
        timeout
    )
}

/// Undoes [`build_limits`] and a handler's settings.
pub(super) fn build_restore(dialect: SqlDialect) -> Sql {
    let (statement_timeout, _) = get_statement_timeout_variable(dialect);
    let timeouts = build_role_settings(&[&IDLE_VARIABLES[..], &[statement_timeout]].concat());
    sql!(
        "SET {timeouts}, {LIBRARY_SETTINGS}, @nacos_partition = RELEASE_LOCK(@np_tag)",
        timeouts,
        LIBRARY_SETTINGS
    )
}

/// Saves the variables' values at login, and computes the lock timeouts from them.
pub(super) fn build_initialization(dialect: SqlDialect) -> Sql {
    // Integer variables reject DECIMAL, which mixing signed and unsigned operands can yield.
    let names = LIBRARY_VARIABLES.iter().chain(&IDLE_VARIABLES);
    let saved = names.map(|name| sql!("@np_{name} = CAST(@@{name} AS SIGNED)", name));
    let (name, unit) = get_statement_timeout_variable(dialect);
    let number_type = match dialect {
        SqlDialect::MariaDb => "DOUBLE",
        _ => "SIGNED",
    };
    let (minimum, maximum) = (get_minimum_lock_timeout(dialect), LOCK_TIMEOUT.as_secs());
    // Below the statement timeout, so that a wait for a table lock is reported as one.
    let table_bound = sql!(
        "IF(@@{name} > 0, GREATEST(FLOOR(@@{name} * {unit} / 2000), {minimum}), {maximum})",
        name,
        unit,
        minimum,
        maximum
    );
    sql!(
        "SET {saved}, @np_{name} = CAST(@@{name} AS {number_type}), @np_tag = 'nacos-partition', \
             @np_row_lock_bound = CAST(LEAST(@@innodb_lock_wait_timeout, {maximum}) AS SIGNED), \
             @np_table_lock_bound = \
             CAST(LEAST(@@lock_wait_timeout, {table_bound}, {maximum}) AS SIGNED)",
        saved = Sql::join(saved, ", "),
        name,
        number_type,
        maximum,
        table_bound
    )
}
