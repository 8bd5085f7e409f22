//! The jobs of the `cluster` binary, and their tables.

use crate::Dialect;

/// The number of values of the `ordered_by` column. Each gets two consecutive keys.
const GROUP_COUNT: i64 = 31;

/// A handler whose row has this `ms` aborts its process.
pub const ABORT_MS: i64 = -2;
/// A handler whose row has this `ms` overflows its stack.
pub const STACK_OVERFLOW_MS: i64 = -3;
/// From this value, `ms` is the Unix time in milliseconds at which the handler returns.
pub const MIN_END_TIME_MS: i64 = 1_000_000_000_000;

/// A kind of handler call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    /// Has external effects, and a `set`.
    Mail,
    /// Has external effects, and runs once for each row of [`Settle`](Self::Settle)'s table.
    Archive,
    /// Has external effects, a `set` and `ordered_by`.
    Post,
    /// Is transactional, and has a `set`.
    Settle,
    /// Is transactional, and runs every two seconds.
    Accrue,
    /// The transactional `after_round` of [`Accrue`](Self::Accrue).
    Summary,
    /// An `async fn` that blocks its thread.
    Block,
    /// A plain `fn`.
    Plain,
    /// A batch handler. The journal has one call for each row.
    Batch,
}

impl Job {
    /// The job that has this number in journals and in `effects`.
    pub(super) fn from_number(number: i64) -> Self {
        use Job::*;
        let all = [
            Mail, Archive, Post, Settle, Accrue, Summary, Block, Plain, Batch,
        ];
        let found = all.into_iter().find(|job| *job as i64 == number);
        found.expect("a job's number")
    }

    /// Whether its handler writes to `effects` through the library's connection.
    pub fn is_transactional(self) -> bool {
        matches!(self, Self::Settle | Self::Accrue | Self::Summary)
    }

    /// Its registered name. A transactional job is registered once for each dialect.
    pub fn get_name(self, dialect: Dialect) -> String {
        match self.is_transactional() {
            true => format!("{self:?}_{dialect:?}").to_lowercase(),
            false => format!("{self:?}").to_lowercase(),
        }
    }

    /// The table that it reads.
    pub fn get_table_name(self) -> &'static str {
        match self {
            Self::Mail | Self::Block | Self::Batch => "mails",
            Self::Settle | Self::Archive | Self::Plain => "payments",
            Self::Post => "entries",
            Self::Accrue | Self::Summary => "accounts",
        }
    }

    /// Builds an idempotent statement that inserts `rows`: keys, with handler durations in
    /// milliseconds.
    pub fn build_insert(self, dialect: Dialect, rows: impl Iterator<Item = (i64, i64)>) -> String {
        let row = |(key, ms)| format!("({key}, {}, {ms}, 0, NULL)", (key - 1) / 2 % GROUP_COUNT);
        let (table, rows) = (
            self.get_table_name(),
            rows.map(row).collect::<Vec<_>>().join(","),
        );
        match dialect {
            Dialect::MySql => format!("INSERT IGNORE INTO {table} VALUES {rows}"),
            _ => format!("INSERT INTO {table} VALUES {rows} ON CONFLICT DO NOTHING"),
        }
    }
}

/// Builds the DDL. `effects` has no unique key, so that a repeated effect is visible. No handler
/// reads `tag`. The database rejects the completion of a mail whose `tag` a completed one has.
pub(super) fn build_schema() -> String {
    let table = |name| {
        format!(
            "CREATE TABLE {name} (id BIGINT NOT NULL PRIMARY KEY, grp BIGINT NOT NULL, \
             ms BIGINT NOT NULL, done INTEGER NOT NULL, tag BIGINT); \
             CREATE INDEX {name}_done ON {name} (done, id);"
        )
    };
    ["mails", "payments", "entries", "accounts"]
        .map(table)
        .concat()
        + "CREATE INDEX entries_grp ON entries (grp, done, id); \
           CREATE UNIQUE INDEX mails_tag ON mails (tag, done); \
           CREATE TABLE effects (job BIGINT NOT NULL, round_no BIGINT NOT NULL, id BIGINT NOT NULL)"
}
