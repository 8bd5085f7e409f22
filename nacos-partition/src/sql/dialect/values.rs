//! The literals and comparisons of one key, `ordered_by` or `fair_by` column.

use std::ops::RangeInclusive;

use jiff::{SignedDuration, Timestamp};

use super::SqlDialect::{self, MariaDb, MySql, Postgres, Sqlite};
use crate::model::{BYTES_TAG, INTEGER_TAG, Key, KeyKind, TimeKind};
use crate::sql::{Column, Comparison, Sql, sql};

/// More than any zone has moved its clocks back for daylight saving time.
const ZONE_MARGIN: SignedDuration = SignedDuration::from_hours(3);

/// The seconds that `FROM_UNIXTIME` converts on every server. A zero `TIMESTAMP` reads as 0.
const UNIX_SECONDS: RangeInclusive<i64> = 1..=i32::MAX as i64;

impl SqlDialect {
    /// The bytes of a part of a composite key, as `KeyKind::encode_key` writes them.
    pub fn build_encoded_part(self, column: &Column) -> Sql {
        let c = &column.sql;
        let text = match (self, &column.kind) {
            (Postgres, KeyKind::Bytes) => sql!("encode({c}, 'hex')", c),
            // JSON is in ISO 8601 under any `DateStyle`.
            (Postgres, KeyKind::Time(TimeKind::Instant)) => {
                sql!("(to_json({c} AT TIME ZONE 'UTC') #>> '{{}}') || 'Z'", c)
            }
            (Postgres, KeyKind::Time(_)) => sql!("to_json({c}) #>> '{{}}'", c),
            (Postgres, _) => sql!("{c}::text", c),
            // A value of an unexpected type gives bytes that do not decode.
            (Sqlite, KeyKind::Bytes) => sql!(
                "CASE typeof({c}) WHEN 'blob' THEN lower(hex({c})) ELSE 'z' END",
                c
            ),
            (Sqlite, KeyKind::Int) => c.clone(),
            (Sqlite, _) => sql!(
                "CASE typeof({c}) WHEN 'blob' THEN {bytes} || lower(hex({c})) \
                 WHEN 'text' THEN {c} ELSE {integer} || {c} END",
                c,
                bytes = self.quote_bytes(&[BYTES_TAG]),
                integer = self.quote_bytes(&[INTEGER_TAG])
            ),
            (_, KeyKind::Bytes) => sql!("LOWER(HEX({c}))", c),
            (_, KeyKind::Time(kind)) => build_mysql_time_text(column, *kind),
            // The sum drops the zeros of `ZEROFILL`.
            (_, kind) if kind.is_number() => sql!("{c} + 0", c),
            _ => sql!("CONVERT({c} USING utf8mb4)", c),
        };
        match self {
            // It converts to the client's encoding, UTF-8, at a fraction of the cost of `convert_to`.
            Postgres => sql!("textsend({text})", text),
            MySql | MariaDb => sql!("CAST({text} AS BINARY)", text),
            Sqlite => sql!("CAST({text} AS BLOB)", text),
        }
    }

    /// A constant that equals `value` in `column`, if [`Column::has_literal`].
    pub fn quote_value(self, column: &Column, value: &Key) -> Sql {
        let (KeyKind::Time(kind), Key::Text(text)) = (&column.kind, value) else {
            return self.quote_key(value);
        };
        if self == Postgres {
            return self.quote_text(&format_postgres_time(text));
        }
        let literal = self.quote_text(text);
        match kind {
            TimeKind::Instant => sql!("FROM_UNIXTIME({it})", it = quote_unix_time(value)),
            TimeKind::TimeOfDay => sql!("CAST({literal} AS TIME(6))", literal),
            // A zero month or day would be cast to NULL.
            _ if text.contains("-00") => literal,
            TimeKind::Date => sql!("CAST({literal} AS DATE)", literal),
            TimeKind::DateTime => sql!("CAST({literal} AS DATETIME(6))", literal),
        }
    }

    /// `column operator value`, in the order of `ORDER BY column` and in a form that an index serves.
    /// `operator` is one of `=`, `<>`, `<`, `<=`, `>` and `>=`.
    pub fn build_comparison(self, column: &Column, operator: &'static str, value: &Key) -> Sql {
        let c = &column.sql;
        match &column.comparison {
            // An `ENUM` sorts by ordinal but compares with text as text, and has no index ranges.
            Comparison::Enum(labels) if !matches!(operator, "=" | "<>") => {
                let (labels, label) = (labels.lock(), value.to_string());
                let ordinal = match labels.iter().position(|it| *it == label) {
                    Some(index) => index + 1,
                    None if label.is_empty() => 0,
                    // It was appended since the labels were read.
                    None => labels.len() + 1,
                };
                let is_match = |other: &usize| match operator {
                    "<" => *other < ordinal,
                    "<=" => *other <= ordinal,
                    ">" => *other > ordinal,
                    _ => *other >= ordinal,
                };
                let ordinals = (0..=labels.len() + 2).filter(is_match);
                match Sql::join(ordinals, ",") {
                    list if list.as_str().is_empty() => "FALSE".into(),
                    list => sql!("{c} IN ({list})", c, list),
                }
            }
            // A local time may name two instants, so the index gives only a range around the value.
            _ if !column.has_literal(value) => {
                let (unix_time, seconds) = (quote_unix_time(value), parse_instant(value));
                let mut terms = vec![sql!(
                    "UNIX_TIMESTAMP({c}) {operator} {unix_time}",
                    c,
                    operator,
                    unix_time
                )];
                for (bound, margin) in [(">", -ZONE_MARGIN), ("<", ZONE_MARGIN)] {
                    let limit = seconds.as_second() + margin.as_secs();
                    if (operator == "=" || operator.trim_end_matches('=') == bound)
                        && UNIX_SECONDS.contains(&limit)
                    {
                        terms.push(sql!("{c} {bound} FROM_UNIXTIME({limit})", c, bound, limit));
                    }
                }
                sql!("({terms})", terms = Sql::join(terms, " AND "))
            }
            _ => sql!(
                "{c} {operator} {value}",
                c,
                operator,
                value = self.quote_value(column, value)
            ),
        }
    }
}

impl Column {
    /// The column as the entry `name` of a subquery's select list. MySQL copies a `TIMESTAMP` into a
    /// temporary table as a local time, which is ambiguous when daylight saving time ends.
    pub fn build_subquery_output(&self, name: &Sql) -> Sql {
        let value = match self.comparison {
            Comparison::SessionTime(_) => self.build_utc_time(),
            _ => self.sql.clone(),
        };
        sql!("{value} AS {name}", value, name)
    }

    fn build_utc_time(&self) -> Sql {
        match self.comparison {
            Comparison::UtcTime => self.sql.clone(),
            // MySQL 5.7 adds a NULL interval that has a fraction as if it were 0.
            _ => sql!(
                "CASE WHEN {c} IS NOT NULL \
                 THEN TIMESTAMP'1970-01-01 00:00:00' + INTERVAL UNIX_TIMESTAMP({c}) SECOND END",
                c = self.sql
            ),
        }
    }

    /// False for a MySQL `TIMESTAMP` whose time in the session's zone may be ambiguous.
    pub fn has_literal(&self, value: &Key) -> bool {
        let Comparison::SessionTime(zone) = &self.comparison else {
            return true;
        };
        let instant = parse_instant(value);
        let has_constant_offset = |zone: &jiff::tz::TimeZone| {
            zone.to_offset(instant - ZONE_MARGIN) == zone.to_offset(instant + ZONE_MARGIN)
        };
        (1..=u32::MAX.into()).contains(&instant.as_second())
            && zone.as_ref().is_some_and(has_constant_offset)
    }
}

/// The text of a time key as PostgreSQL parses it in any session.
pub(super) fn format_postgres_time(text: &str) -> String {
    match text.strip_suffix('Z') {
        Some(text) if text.ends_with("infinity") => text.into(),
        Some(text) => format!("{text}+00"),
        None => text.into(),
    }
}

/// No `TIMESTAMP` holds a value that does not parse, nor this one.
fn parse_instant(value: &Key) -> Timestamp {
    value.to_string().parse().unwrap_or(Timestamp::MIN)
}

fn quote_unix_time(value: &Key) -> Sql {
    let instant = parse_instant(value);
    let (seconds, micros) = (instant.as_second(), instant.subsec_microsecond().abs());
    sql!("{seconds}.{micros:06}", seconds, micros)
}

/// ISO 8601, without the zeros that end a fraction.
fn build_mysql_time_text(column: &Column, kind: TimeKind) -> Sql {
    let c = match kind {
        TimeKind::Instant => column.build_utc_time(),
        _ => column.sql.clone(),
    };
    let text = match kind {
        TimeKind::Date => return sql!("DATE_FORMAT({c}, '%Y-%m-%d')", c),
        TimeKind::TimeOfDay => sql!("TIME_FORMAT({c}, '%H:%i:%s.%f')", c),
        _ => sql!("DATE_FORMAT({c}, '%Y-%m-%dT%H:%i:%s.%f')", c),
    };
    let text = sql!(
        "TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM {text}))",
        text
    );
    match kind {
        TimeKind::Instant => sql!("CONCAT({text}, 'Z')", text),
        _ => text,
    }
}
