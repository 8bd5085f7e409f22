//! A row of any driver, and the few kinds of value that the library itself reads.

use std::ops::Range;

use sqlx::Row as _;

use super::{DbError, DbResult, dispatch_driver};

/// A row as its driver returned it.
pub enum Row {
    /// From PostgreSQL.
    #[cfg(feature = "postgres")]
    Postgres(sqlx::postgres::PgRow),
    /// From MySQL or MariaDB.
    #[cfg(feature = "mysql")]
    MySql(sqlx::mysql::MySqlRow),
    /// From SQLite.
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::sqlite::SqliteRow),
}

/// Decodes a column whatever its exact type. SQLite is checked, as it would read any text as 0.
macro_rules! decode_column {
    ($row:expr, $index:expr) => {
        match $row {
            #[cfg(feature = "postgres")]
            Row::Postgres(row) => row.try_get_unchecked($index).map_err(DbError::from),
            #[cfg(feature = "mysql")]
            Row::MySql(row) => row.try_get_unchecked($index).map_err(DbError::from),
            #[cfg(feature = "sqlite")]
            Row::Sqlite(row) => row.try_get($index).map_err(DbError::from),
        }
    };
}

/// In the binary protocol, the encoding depends on the type: signed, unsigned, or digits.
#[cfg(feature = "mysql")]
fn read_mysql_integer(row: &sqlx::mysql::MySqlRow, index: usize) -> DbResult<i128> {
    use sqlx::{Column, MySql, Type};
    let column_type = row.try_column(index)?.type_info();
    if <i64 as Type<MySql>>::compatible(column_type) {
        Ok(row.try_get_unchecked::<i64, _>(index)?.into())
    } else if <u64 as Type<MySql>>::compatible(column_type) {
        Ok(row.try_get_unchecked::<u64, _>(index)?.into())
    } else {
        let digits: &str = row.try_get_unchecked(index)?;
        digits.parse().map_err(DbError::from_invalid_data)
    }
}

/// Whether an unsigned integer is a negative `i8` when its bits are read as signed. sqlx then
/// decodes it as `bool` only from the binary protocol.
#[cfg(feature = "mysql")]
fn wraps_to_i8(digits: &[u8]) -> bool {
    let value = str::from_utf8(digits).ok().and_then(|it| it.parse().ok());
    value.is_some_and(|value: u64| matches!(value | 0x7f, 0xff | 0xffff | 0xffff_ffff | u64::MAX))
}

impl Row {
    pub(crate) fn len(&self) -> usize {
        dispatch_driver!(Row, self, row => row.len())
    }

    /// The index of the first column that has one of `names`.
    pub(crate) fn find_column(&self, names: &[&str]) -> Option<usize> {
        use sqlx::Column;
        dispatch_driver!(Row, self, row => {
            row.columns().iter().position(|column| names.contains(&column.name()))
        })
    }

    pub(crate) fn get_i64(&self, index: usize) -> DbResult<i64> {
        i64::try_from(self.get_i128(index)?).map_err(DbError::from_invalid_data)
    }

    /// An integer of any width and sign.
    pub(crate) fn get_i128(&self, index: usize) -> DbResult<i128> {
        match self {
            #[cfg(feature = "mysql")]
            Self::MySql(row) => read_mysql_integer(row, index),
            #[cfg(any(feature = "postgres", feature = "sqlite"))]
            _ => decode_column!(self, index).map(|int: i64| int.into()),
        }
    }

    /// For a row in MySQL's text protocol: whether sqlx would decode a value differently from a
    /// prepared statement. Text rounds floats, and sqlx misreads bits, zero dates and some times in it.
    pub(crate) fn requires_binary_protocol(&self) -> bool {
        match self {
            #[cfg(feature = "mysql")]
            Self::MySql(row) => row.columns().iter().any(|column| {
                use sqlx::{Column, TypeInfo};
                self.read_raw_value(column.ordinal(), |text| {
                    text.is_some_and(|text| match column.type_info().name() {
                        "FLOAT" | "DOUBLE" | "BIT" | "TIME" => true,
                        "DATE" | "DATETIME" | "TIMESTAMP" => text.starts_with(b"0000"),
                        name if name.ends_with("UNSIGNED") || name == "BOOLEAN" => {
                            wraps_to_i8(text)
                        }
                        _ => false,
                    })
                })
            }),
            #[cfg(any(feature = "postgres", feature = "sqlite"))]
            _ => false,
        }
    }

    pub(crate) fn get_text(&self, index: usize) -> DbResult<String> {
        decode_column!(self, index)
    }

    pub(crate) fn get_bytes(&self, index: usize) -> DbResult<Vec<u8>> {
        decode_column!(self, index)
    }

    pub(crate) fn is_null(&self, index: usize) -> DbResult<bool> {
        use sqlx::ValueRef;
        dispatch_driver!(Row, self, row => Ok(row.try_get_raw(index)?.is_null()))
    }

    /// Reads a column that may be NULL with one of the methods above.
    pub(crate) fn get_optional<T>(
        &self,
        index: usize,
        read: impl FnOnce(&Self, usize) -> DbResult<T>,
    ) -> DbResult<Option<T>> {
        if self.is_null(index)? {
            Ok(None)
        } else {
            read(self, index).map(Some)
        }
    }

    /// The approximate size of the row's values in bytes.
    pub(crate) fn measure_size(&self) -> usize {
        let get_length = |index| self.read_raw_value(index, |bytes| bytes.map_or(0, <[u8]>::len));
        (0..self.len()).map(get_length).sum()
    }

    /// Changes when a value in `columns` does. Comparable only between rows read the same way.
    pub(crate) fn compute_digest(&self, columns: Range<usize>) -> u64 {
        columns.fold(0, |seed, index| {
            self.read_raw_value(index, |bytes| match bytes {
                Some(bytes) => xxhash_rust::xxh64::xxh64(bytes, seed),
                None => xxhash_rust::xxh64::xxh64(&[], !seed),
            })
        })
    }

    fn read_raw_value<T>(&self, index: usize, read: impl FnOnce(Option<&[u8]>) -> T) -> T {
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(row) => {
                read(row.try_get_raw(index).ok().and_then(|v| v.as_bytes().ok()))
            }
            #[cfg(feature = "mysql")]
            Self::MySql(row) => read(row.try_get_unchecked(index).ok()),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(row) => {
                use sqlx::{TypeInfo, ValueRef};
                let Some(value) = row.try_get_raw(index).ok().filter(|v| !v.is_null()) else {
                    return read(None);
                };
                // Borrowing a number as bytes would convert it, and the handler could not read it.
                match value.type_info().name() {
                    "INTEGER" => read(Some(&row.get_unchecked::<i64, _>(index).to_le_bytes())),
                    "REAL" => read(Some(&row.get_unchecked::<f64, _>(index).to_le_bytes())),
                    _ => read(Some(&row.get_unchecked::<Vec<u8>, _>(index))),
                }
            }
        }
    }
}
