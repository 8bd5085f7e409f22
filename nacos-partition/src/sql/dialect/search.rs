//! Substring searches in the stored keys, on bytes so that no collation applies.

use super::SqlDialect::{self, MariaDb, MySql, Postgres, Sqlite};
use crate::sql::{Sql, sql};

impl SqlDialect {
    /// Whether the bytes `value` contain `pattern`.
    pub fn build_bytes_search(self, value: &Sql, pattern: &[u8]) -> Sql {
        let pattern = self.quote_bytes(pattern);
        match self {
            Postgres => sql!("position({pattern}::bytea IN {value}) > 0", pattern, value),
            MySql | MariaDb | Sqlite => sql!("INSTR({value}, {pattern}) > 0", value, pattern),
        }
    }

    /// The decimal digits of an integer column.
    pub fn build_decimal_bytes(self, column: &'static str) -> Sql {
        self.build_ascii_bytes(&column.into())
    }

    /// The lowercase hexadecimal digits of a binary column.
    pub fn build_hex_bytes(self, column: &'static str) -> Sql {
        self.build_ascii_bytes(&match self {
            Postgres => sql!("encode({column}, 'hex')", column),
            MySql | MariaDb | Sqlite => sql!("LOWER(HEX({column}))", column),
        })
    }

    fn build_ascii_bytes(self, value: &Sql) -> Sql {
        match self {
            Postgres => sql!("{value}::text::bytea", value),
            MySql | MariaDb => sql!("CAST({value} AS BINARY)", value),
            Sqlite => sql!("CAST({value} AS BLOB)", value),
        }
    }
}
