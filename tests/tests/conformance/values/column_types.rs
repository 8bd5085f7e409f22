//! Every column type that sqlx can decode, with edge values, and the Rust types that decode them.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use sqlx::mysql::MySqlRow;
use sqlx::mysql::types::MySqlTime;
use sqlx::postgres::PgRow;
use sqlx::postgres::types::*;
use sqlx::sqlite::SqliteRow;
use sqlx::types::{BigDecimal, BitVec, Decimal, JsonValue, Uuid, chrono, time, uuid};
use sqlx::{Column, FromRow, Row};

/// The `Debug` text of each column as each Rust type that can decode it.
pub struct DecodedRow {
    pub id: i64,
    pub values: BTreeMap<(String, &'static str), String>,
}

macro_rules! decode_as {
    ($row:ty: $($type:ty),+ $(,)?) => {
        decode_as!(@all $row:
            bool, i8, i16, i32, i64, f32, f64, String, Vec<u8>, Uuid, JsonValue,
            chrono::DateTime<chrono::Utc>, chrono::DateTime<chrono::Local>, chrono::NaiveDateTime,
            chrono::NaiveDate, chrono::NaiveTime,
            time::OffsetDateTime, time::PrimitiveDateTime, time::Date, time::Time, $($type),+
        );
    };
    (@all $row:ty: $($type:ty),+) => {
        impl FromRow<'_, $row> for DecodedRow {
            fn from_row(row: &$row) -> sqlx::Result<Self> {
                let mut values = BTreeMap::new();
                let columns = row.columns().iter();
                for column in columns.filter(|column| !column.name().starts_with("np_")) {
                    $(if let Ok(value) = row.try_get::<Option<$type>, _>(column.name()) {
                        let key = (column.name().to_owned(), stringify!($type));
                        values.insert(key, format!("{value:?}"));
                    })+
                }
                Ok(Self { id: row.try_get("id")?, values })
            }
        }
    };
}

#[derive(Debug, sqlx::Type)]
#[sqlx(type_name = "mood", rename_all = "lowercase")]
enum Mood {
    Calm,
}

#[derive(Debug, sqlx::Type)]
#[sqlx(type_name = "pair")]
struct Pair {
    number: i32,
    label: String,
}

decode_as!(PgRow:
    BigDecimal, Decimal, BitVec, IpAddr, sqlx::types::ipnet::IpNet,
    sqlx::types::ipnetwork::IpNetwork, sqlx::types::mac_address::MacAddress, Oid, PgInterval,
    PgMoney, PgLTree, PgLQuery, PgCiText, PgCube, PgHstore, PgPoint, PgLine, PgLSeg, PgBox, PgPath,
    PgPolygon, PgCircle, PgTimeTz, PgRange<i32>, PgRange<i64>, PgRange<Decimal>,
    PgRange<chrono::NaiveDate>, PgRange<chrono::NaiveDateTime>, PgRange<chrono::DateTime<chrono::Utc>>,
    Vec<Option<i32>>, Vec<String>, Vec<f64>, Vec<chrono::DateTime<chrono::Utc>>, Mood, Vec<Mood>, Pair,
);
decode_as!(MySqlRow:
    u8, u16, u32, u64, BigDecimal, Decimal, IpAddr, Ipv4Addr, Ipv6Addr, MySqlTime,
    std::time::Duration, uuid::fmt::Hyphenated,
);
decode_as!(SqliteRow:
    u8, u16, u32, u64, chrono::DateTime<chrono::FixedOffset>, uuid::fmt::Hyphenated,
);

/// Each column's type, and SQL literals of its values.
type Columns = &'static [(&'static str, &'static [&'static str])];

const BIGINTS: &[&str] = &["-9223372036854775808", "9223372036854775807"];
const TEXTS: &[&str] = &["''", "'订单 😀 '"];
const UUID: &[&str] = &["'67e55044-10b1-426f-9247-bb680e5fe0c8'"];
const JSON: &[&str] = &[r#"'{"a": [1, 2.5, "é"]}'"#, "'null'"];

pub const POSTGRES_TYPES: &str = "CREATE EXTENSION citext; CREATE EXTENSION cube;
    CREATE EXTENSION hstore; CREATE EXTENSION ltree; CREATE TYPE mood AS ENUM ('calm');
    CREATE TYPE pair AS (number INT, label TEXT); CREATE DOMAIN positive AS INT CHECK (VALUE > 0)";

#[rustfmt::skip]
pub const POSTGRES_COLUMNS: Columns = &[
    ("BOOL", &["TRUE", "FALSE"]), ("\"char\"", &["'a'"]), ("OID", &["4294967295"]),
    ("INT2", &["-32768"]), ("INT4", &["-2147483648"]), ("INT8", BIGINTS), ("positive", &["1"]),
    ("FLOAT4", &["1234567", "'NaN'", "'-0'", "1e-45"]),
    ("FLOAT8", &["0.30000000000000004", "'-Infinity'", "5e-324"]),
    ("NUMERIC", &["-0.000000000000000000000000001", "1e40", "1.500"]), ("MONEY", &["-12.34"]),
    ("TEXT", TEXTS), ("VARCHAR(20)", TEXTS), ("CHAR(8)", TEXTS), ("NAME", TEXTS), ("CITEXT", TEXTS),
    ("BYTEA", &["''", r"'\x00ff5c'"]), ("UUID", UUID), ("JSON", JSON), ("JSONB", JSON),
    ("TIMESTAMPTZ", &["'2024-05-01 10:00:00.000001Z'", "'1900-01-01 00:00Z'"]),
    ("TIMESTAMP", &["'9999-12-31 23:59:59.999999'"]), ("DATE", &["'0001-01-01'", "'0044-03-15 BC'"]),
    ("TIME", &["'23:59:59.999999'"]), ("TIMETZ", &["'10:00+05:45'"]),
    ("INTERVAL", &["'-1 year 2 days 00:00:00.000003'"]),
    ("INET", &["'10.0.0.1'", "'::1/64'"]), ("CIDR", &["'10.0.0.0/8'"]),
    ("MACADDR", &["'08:00:2b:01:02:03'"]), ("BIT(3)", &["B'101'"]), ("VARBIT", &["B''", "B'101010101'"]),
    ("INT4RANGE", &["'[1,5)'", "'empty'"]), ("INT8RANGE", &["'(,5]'"]), ("NUMRANGE", &["'[1.5,)'"]),
    ("DATERANGE", &["'[2024-01-01,2024-03-01)'"]), ("TSRANGE", &["'[2024-01-01 10:00,)'"]),
    ("TSTZRANGE", &["'[2024-01-01 10:00Z,)'"]),
    ("POINT", &["'(0.1,-2)'"]), ("LINE", &["'{1,2,3}'"]), ("LSEG", &["'((0,0),(1,1))'"]),
    ("BOX", &["'((0,0),(1,1))'"]), ("PATH", &["'[(0,0),(1,1)]'"]),
    ("POLYGON", &["'((0,0),(1,1),(1,0))'"]), ("CIRCLE", &["'<(0,0),0.1>'"]),
    ("CUBE", &["'(1,2),(3,4)'"]), ("HSTORE", &["'a=>1,b=>NULL'"]), ("LTREE", &["'a.b'"]),
    ("LQUERY", &["'a.*'"]), ("mood", &["'calm'"]), ("mood[]", &["'{calm}'"]), ("pair", &["'(1,a)'"]),
    ("INT4[]", &["'{}'", "'{1,NULL}'"]), ("TEXT[]", &[r#"'{"a,b",""}'"#]),
    ("FLOAT8[]", &["'{0.30000000000000004}'"]), ("TIMESTAMPTZ[]", &["'{2024-05-01T10:00Z}'"]),
];

#[rustfmt::skip]
pub const MYSQL_COLUMNS: Columns = &[
    ("BOOLEAN", &["0", "1", "-1"]), ("TINYINT", &["-128"]), ("TINYINT UNSIGNED", &["255"]),
    ("SMALLINT", &["-32768"]), ("SMALLINT UNSIGNED", &["65535"]),
    ("MEDIUMINT", &["-8388608"]), ("MEDIUMINT UNSIGNED", &["16777215"]),
    ("INT", &["-2147483648"]), ("INT UNSIGNED", &["4294967295"]), ("INT(6) ZEROFILL", &["42"]),
    ("BIGINT", BIGINTS), ("BIGINT UNSIGNED", &["18446744073709551615"]),
    ("BIT(1)", &["0", "1"]), ("BIT(64)", &["18446744073709551615", "49"]), ("YEAR", &["0", "2155"]),
    ("FLOAT", &["1234567", "0.1", "-3.4e38"]), ("FLOAT(7,2)", &["0.1"]),
    ("DOUBLE", &["0.30000000000000004", "5e-324"]),
    ("DECIMAL(65,30)", &["-0.000000000000000000000000000001"]), ("DECIMAL(8,2)", &["1.5"]),
    ("CHAR(8) CHARSET utf8mb4", TEXTS), ("VARCHAR(50) CHARSET utf8mb4", TEXTS),
    ("TINYTEXT CHARSET latin1", &["'é'"]), ("TEXT CHARSET utf8mb4", TEXTS),
    ("MEDIUMTEXT CHARSET utf8mb4", TEXTS), ("LONGTEXT CHARSET utf8mb4", TEXTS),
    ("VARCHAR(45)", &["'10.0.0.1'", "'::1'"]), ("CHAR(36)", UUID), ("JSON", JSON),
    ("BINARY(16)", &["X'67e5504410b1426f9247bb680e5fe0c8'"]), ("VARBINARY(9)", &["''", "X'00ff'"]),
    ("TINYBLOB", &["X'00ff'"]), ("BLOB", &["X'00ff'"]), ("MEDIUMBLOB", &["X'00ff'"]),
    ("LONGBLOB", &["X'00ff'"]), ("ENUM('a','b')", &["'b'"]), ("SET('a','b')", &["''", "'a,b'"]),
    ("DATE", &["'0000-00-00'", "'1000-01-01'", "'9999-12-31'"]),
    ("DATETIME", &["'0000-00-00 00:00:00'", "'2024-05-01 00:00:00'"]),
    ("DATETIME(6)", &["'9999-12-31 23:59:59.999999'", "'2024-05-01 10:00:00.01'"]),
    ("TIMESTAMP NULL", &["'0000-00-00 00:00:00'", "'2024-05-01 10:00:00'", "'1970-01-01 00:00:01'"]),
    ("TIMESTAMP(6) NULL", &["'2038-01-19 03:14:07.999999'", "'2024-05-01 10:00:00.01'"]),
    ("TIME", &["'00:00:00'", "'-838:59:59'", "'838:59:59'"]),
    ("TIME(6)", &["'23:59:59.999999'", "'-00:00:00.01'", "'10:00:00.01'"]),
];

#[rustfmt::skip]
pub const SQLITE_COLUMNS: Columns = &[
    ("BOOLEAN", &["0", "1"]), ("INTEGER", BIGINTS), ("INT4", &["255", "'text'"]),
    ("REAL", &["0.30000000000000004", "9e999", "1"]), ("NUMERIC", &["1", "1.5"]),
    ("TEXT", TEXTS), ("VARCHAR(36)", UUID), ("JSON", JSON), ("CLOB", &["'a' || char(0) || 'b'"]),
    ("BLOB", &["X''", "X'67e5504410b1426f9247bb680e5fe0c8'"]), ("", &["1", "1.5", "'a'", "X'00'"]),
    ("DATETIME", &["'2024-05-01 10:00:00.01'", "'2024-05-01T18:00:00+08:00'", "1714557600", "2460431.5"]),
    ("DATE", &["'2024-05-01'"]), ("TIME", &["'23:59:59.999'"]),
];
