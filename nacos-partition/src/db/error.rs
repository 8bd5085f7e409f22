//! Database errors and their classification.

use std::borrow::Cow;
use std::fmt::Display;
use std::time::Duration;

use sqlx::error::DatabaseError;

use crate::Error;
use crate::model::ErrorKind;

pub(crate) type DbResult<T> = Result<T, DbError>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum DbError {
    /// Displays the server's message, or the driver's if there is none.
    #[error("{}", .0.as_database_error().map_or_else(|| .0.to_string(), |it| it.message().to_owned()))]
    Driver(#[from] sqlx::Error),
    /// The client stopped waiting, so the statement may still be running.
    #[error("error communicating with database: timed out with no answer after {0:.1?}")]
    ClientTimeout(Duration),
    /// A connection has reached a replica or a demoted primary.
    #[error("the server is read-only, or a proxy sends reads to a replica; connect to the primary")]
    NotPrimary,
    /// A result holds a value that the library cannot use.
    #[error("{0}")]
    InvalidData(String),
    /// The rows or results of a script do not fit its statements.
    #[error("unexpected result from the database: {0}")]
    UnexpectedResult(&'static str),
    /// The driver is not compiled in, or the metadata tables or a job's table cannot be used.
    #[error("{0}")]
    Setup(String),
}

impl DbError {
    pub const MISSING_ROW: Self = Self::UnexpectedResult("expected a row");

    pub fn from_invalid_data(cause: impl Display) -> Self {
        Self::InvalidData(cause.to_string())
    }

    pub fn get_kind(&self) -> ErrorKind {
        let server_error = match self {
            Self::Driver(sqlx::Error::Database(server_error)) => server_error,
            Self::Driver(sqlx::Error::ColumnDecode { .. } | sqlx::Error::Decode(_))
            | Self::InvalidData(_) => return ErrorKind::Rejected,
            _ => return ErrorKind::ConnectionLost,
        };
        match self.get_mysql_number() {
            Some(1180 | 1205 | 1213 | 3572) => return ErrorKind::LockConflict,
            // MySQL 5.7 reports a timeout during a sort as 1028.
            Some(1028 | 1969 | 3024) => return ErrorKind::Timeout,
            // Too large a packet, which has the SQLSTATE of a broken connection.
            Some(1153) => return ErrorKind::Rejected,
            // Too many connections, read-only after a failover, interrupted, killed, idle.
            Some(1040 | 1203 | 1226 | 1290 | 1317 | 1836 | 1927 | 4031) => {
                return ErrorKind::ConnectionLost;
            }
            _ => {}
        }
        match self.get_sqlite_code() {
            Some(5 | 6) => return ErrorKind::LockConflict,
            Some(9) => return ErrorKind::Timeout,
            // An I/O error, a full disk, a file that cannot be opened.
            Some(10 | 13 | 14) => return ErrorKind::ConnectionLost,
            Some(_) => return ErrorKind::Rejected,
            None => {}
        }
        match server_error.code().as_deref().unwrap_or_default() {
            "55P03" | "40001" | "40P01" => ErrorKind::LockConflict,
            "57014" => ErrorKind::Timeout,
            "25006" | "25P03" => ErrorKind::ConnectionLost,
            code if matches!(code.get(..2), Some("08" | "53" | "57" | "58")) => {
                ErrorKind::ConnectionLost
            }
            _ => ErrorKind::Rejected,
        }
    }

    /// The SQLSTATE, or SQLite's extended result code. `None` unless the server raised the error.
    pub fn get_code(&self) -> Option<Cow<'_, str>> {
        Some(self.get_server_error()?.code().unwrap_or_default())
    }

    pub fn is_unique_violation(&self) -> bool {
        self.get_server_error()
            .is_some_and(DatabaseError::is_unique_violation)
    }

    /// Whether the statement fails on every row: a missing object or privilege.
    pub fn is_statement_error(&self) -> bool {
        const SQLSTATES: [&str; 10] = [
            "42501", "42703", "42704", "42883", "42P01", "3F000", "55000", "42000", "42S02",
            "42S22",
        ];
        self.get_code().is_some_and(|code| {
            SQLSTATES.contains(&&*code) || (code == "1" && self.to_string().starts_with("no such "))
        })
    }

    /// Whether the values of one row can have caused the error.
    pub fn is_row_error(&self) -> bool {
        self.get_server_error().is_some()
            && self.get_kind() == ErrorKind::Rejected
            && !self.is_statement_error()
    }

    /// Whether a connection was refused because of the server's or the account's connection limit.
    pub(super) fn is_connection_limit(&self) -> bool {
        matches!(self.get_mysql_number(), Some(1040 | 1203 | 1226))
            || self.get_code().as_deref() == Some("53300")
    }

    pub(super) fn is_sqlite_busy(&self) -> bool {
        self.get_sqlite_code() == Some(5)
    }

    fn get_mysql_number(&self) -> Option<u16> {
        cfg_select! {
            feature = "mysql" => {
                let error = self.get_server_error()?.try_downcast_ref();
                error.map(sqlx::mysql::MySqlDatabaseError::number)
            }
            _ => None,
        }
    }

    /// SQLite's primary result code, which is the low byte of the extended one.
    fn get_sqlite_code(&self) -> Option<u32> {
        cfg_select! {
            feature = "sqlite" => {
                let error: &sqlx::sqlite::SqliteError = self.get_server_error()?.try_downcast_ref()?;
                Some(error.code()?.parse::<u32>().ok()? & 0xff)
            }
            _ => None,
        }
    }

    fn get_server_error(&self) -> Option<&(dyn DatabaseError + 'static)> {
        match self {
            Self::Driver(error) => error.as_database_error(),
            _ => None,
        }
    }
}

impl Error {
    /// For `map_err`: a database error of the attempt to do `step`.
    pub(crate) fn from_database_step(step: &str) -> impl FnOnce(DbError) -> Self {
        move |error| Self::Database(format!("could not {step}: {error}"))
    }
}
