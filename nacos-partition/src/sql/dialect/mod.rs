//! The SQL that differs between databases, by topic.

mod catalog;
mod dml;
pub(crate) mod keys;
mod literals;
mod mysql;
pub(crate) mod postgres;
pub(crate) mod routing;
mod search;
mod session;
#[cfg(test)]
mod tests;
mod transaction;
mod values;

pub(crate) use catalog::build_mysql_table_condition;
pub(crate) use dml::STILL_MATCHING;
pub(crate) use session::SessionSql;
pub(crate) use transaction::{LIBRARY_IDLE_TIMEOUT, LOCK_TIMEOUT, TransactionLimits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SqlDialect {
    Postgres,
    MySql,
    MariaDb,
    Sqlite,
}

pub(crate) struct Capabilities {
    /// Whether a write that meets a lock fails at once, before it can be part of a deadlock.
    pub writes_fail_fast: bool,
    /// Whether a failed statement can roll back the transaction without making later ones fail.
    pub rolls_back_silently: bool,
}

impl SqlDialect {
    pub fn is_mysql_family(self) -> bool {
        matches!(self, Self::MySql | Self::MariaDb)
    }

    pub fn get_capabilities(self) -> Capabilities {
        Capabilities {
            // MySQL waits for at least a second, and InnoDB would make the smaller transaction,
            // the application's, the victim of a deadlock.
            writes_fail_fast: self != Self::MySql,
            rolls_back_silently: self != Self::Postgres,
        }
    }
}
