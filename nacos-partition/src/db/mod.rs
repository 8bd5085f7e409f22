//! One set of types over the three sqlx drivers.

mod connect;
mod connection;
mod error;
mod load;
mod pool;
mod pool_options;
mod pooled;
mod primary;
mod row;
mod session;
mod timeout;

pub(crate) use connect::Connector;
pub use connection::DbConnection;
pub(crate) use connection::StatementResult;
pub(crate) use error::{DbError, DbResult};
pub(crate) use pool::{Pool, Purpose};
pub(crate) use pool_options::describe_pool_options;
pub(crate) use pooled::PooledConnection;
pub(crate) use primary::Generation;
pub use row::Row;
pub(crate) use timeout::run_with_timeout;

/// The database that a URL points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    /// PostgreSQL.
    Postgres,
    /// MySQL or MariaDB.
    MySql,
    /// SQLite.
    Sqlite,
}

impl Driver {
    pub(crate) fn get_name(self) -> &'static str {
        match self {
            Self::Postgres => "PostgreSQL",
            Self::MySql => "MySQL",
            Self::Sqlite => "SQLite",
        }
    }
}

/// Runs the same code on whichever driver's value an enum holds.
macro_rules! dispatch_driver {
    ($kind:ident, $value:expr, $inner:ident => $body:expr) => {
        match $value {
            #[cfg(feature = "postgres")]
            $kind::Postgres($inner) => $body,
            #[cfg(feature = "mysql")]
            $kind::MySql($inner) => $body,
            #[cfg(feature = "sqlite")]
            $kind::Sqlite($inner) => $body,
        }
    };
}
use dispatch_driver;
