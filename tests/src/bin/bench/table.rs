//! The benchmark's tables. On PostgreSQL each is built once and copied for every run.
//!
//! The rows are in `staged` while the workers start on an `orders` table without them.

use std::ops::Range;

use anyhow::Result;
use nacos_partition_tests::{Connection, Db, Dialect, get_service_address};

use crate::shards;
use crate::worker::counters::{PRIME, get_current_micros};
use crate::worker::{Job, Peer};
use crate::worker_group;

/// The number of distinct `user_id` values.
pub const GROUP_COUNT: usize = 1000;
/// The `note` of the rows that precede the timed rows. Half of them fail.
pub const FAILING_NOTE: &str = "fails";
/// The `note` of the rows whose handlers outlast a takeover.
pub const LONG_NOTE: &str = "long";
/// The `note` of the rows for which [`Job::SlowRows`] sleeps.
pub const SLOW_NOTE: &str = "slow";
/// The `note` of the rows whose `amount` is the start of their latency, in Unix microseconds.
pub const TIMED_NOTE: &str = "due";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Table {
    pub dialect: Dialect,
    pub rows: i64,
    pub shape: TableShape,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TableShape {
    /// Keys from 1, all pending, with fresh statistics. The other variants state their differences.
    Plain,
    UuidV4Keys,
    UuidV7Keys,
    SnowflakeKeys,
    /// One integer in 101 is not a key.
    NearlyDenseKeys,
    /// The key is `user_id, id`. 100 users have equal runs of rows, or one has 99% of the rows and
    /// 200 others have every hundredth.
    CompositeKeys {
        is_skewed: bool,
    },
    /// About one row in twenty is pending.
    Sparse,
    /// 100 users, each with consecutive keys, and an index on `user_id`.
    LongRuns,
    /// One user has all rows, and the table has the index for `fair_by`.
    LargeTenant,
    /// Each row has 100 KB.
    Wide,
    /// No row is pending.
    Finished,
    /// Preceded by `rows / 5` finished rows. Unless `analyzed`, the statistics cover only those.
    AfterHistory {
        analyzed: bool,
    },
    /// The rows are added by `INSERT`, for jobs whose ledger is tied to the original table.
    Inserted,
    /// Like `Inserted`, preceded by `rows / 15` rows that wait for a retry.
    AfterFailures,
    /// Like `Inserted`, into 50 partitions.
    FiftyTables,
    /// The keys are divided by their remainder among this many tables.
    Sharded(i64),
    /// Each row is also a job in this queue.
    Queued(Peer),
}

/// The count and checksum of a set of rows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RowTotals {
    pub row_count: i64,
    pub checksum: i64,
}

impl Table {
    /// A table on PostgreSQL with `rows * scale` rows, and at least 100.
    pub fn new_scaled(rows: i64, scale: f64, shape: TableShape) -> Self {
        Self {
            dialect: Dialect::Postgres,
            rows: ((rows as f64 * scale) as i64).max(100),
            shape,
        }
    }

    /// The number of keys that precede the timed rows.
    pub fn count_preceding_keys(&self) -> i64 {
        match self.shape {
            TableShape::AfterHistory { .. } => self.rows / 5,
            TableShape::AfterFailures => self.rows / 15 * 2,
            _ => 0,
        }
    }

    /// Autovacuum would affect only some runs.
    pub fn get_table_options(&self) -> &'static str {
        match self.dialect {
            Dialect::Postgres => "WITH (autovacuum_enabled = off)",
            _ => "",
        }
    }

    pub fn build_create_table(&self, name: &str, suffix: &str) -> String {
        let key = match (self.shape, self.dialect) {
            (TableShape::UuidV4Keys | TableShape::UuidV7Keys, _) => "UUID",
            (_, Dialect::Sqlite) => "INTEGER",
            _ => "BIGINT",
        };
        format!(
            "CREATE TABLE {name} (id {key}, user_id BIGINT NOT NULL, amount BIGINT NOT NULL, \
             status VARCHAR(16) NOT NULL, note TEXT NOT NULL, PRIMARY KEY ({})) {suffix}",
            self.get_key_columns().join(", ")
        )
    }

    fn get_key_columns(&self) -> &'static [&'static str] {
        match self.shape {
            TableShape::CompositeKeys { .. } => &["user_id", "id"],
            _ => &["id"],
        }
    }

    pub fn build_create_index(&self, name: &str) -> String {
        match self.dialect {
            Dialect::MySql => format!("CREATE INDEX pending ON {name} (status)"),
            _ => format!(
                "CREATE INDEX {name}_pending ON {name} ({}) WHERE status = 'paid'",
                self.get_key_columns().join(", ")
            ),
        }
    }

    pub async fn create_indexed_table(&self, connection: &mut Connection, name: &str) {
        let table = self.build_create_table(name, self.get_table_options());
        let ddl = format!("{table}; {}", self.build_create_index(name));
        connection.exec(&ddl).await;
    }

    pub async fn insert_rows(&self, db: &Db, name: &str, keys: [i64; 2], status: &str, note: &str) {
        let id = match self.shape {
            TableShape::UuidV4Keys => {
                "overlay(overlay(md5(n::text) placing '4' from 13) placing '8' from 17)::uuid"
            }
            // Four ids a millisecond, in random order within it.
            TableShape::UuidV7Keys => {
                "(lpad(to_hex(1800000000000 + n / 4), 12, '0') || '7' \
                 || overlay(left(md5(n::text), 19) placing '8' from 4))::uuid"
            }
            // One generator that creates an id each millisecond, so the low 22 bits are constant.
            TableShape::SnowflakeKeys => "((400000000000 + n) << 22) + (7 << 12)",
            TableShape::NearlyDenseKeys => "n + n / 100",
            _ => "n",
        };
        let user = match self.shape {
            TableShape::CompositeKeys { is_skewed: true } => {
                "CASE WHEN n % 100 = 0 THEN n % 20100 ELSE 10001 END".into()
            }
            TableShape::CompositeKeys { .. } => format!("FLOOR((n - 1) * 100 / {})", self.rows),
            TableShape::LargeTenant => crate::fairness::LARGE_TENANT.to_string(),
            TableShape::LongRuns => format!("(n - 1) * 100 / {}", self.rows),
            _ => format!("n % {GROUP_COUNT}"),
        };
        let columns = [
            ("id", id),
            ("user_id", &user),
            ("amount", "n % 9973"),
            ("status", status),
            ("note", note),
        ];
        db.insert_series(name, keys[0]..=keys[1], &columns).await;
    }

    async fn build(&self) -> Result<(Db, RowTotals)> {
        match self.shape {
            TableShape::Sharded(shard_count) => self.build_staged_shards(shard_count).await,
            _ => self.build_unsharded().await,
        }
    }

    pub async fn build_unsharded(&self) -> Result<(Db, RowTotals)> {
        const NOTE: &str = "'leave it at the front desk'";
        let db = Db::new(self.dialect).await;
        let options = self.get_table_options();
        if self.dialect == Dialect::Sqlite {
            db.exec("PRAGMA journal_mode = WAL").await;
        }
        if self.shape == TableShape::FiftyTables {
            db.exec(&self.build_create_table("orders", "PARTITION BY RANGE (id)"))
                .await;
            let parts = Job::FiftyTables.get_names();
            let size = self.rows / parts.len() as i64 + 1;
            for (part, n) in parts.iter().zip(0..) {
                let range = format!("FROM ({}) TO ({})", n * size, (n + 1) * size);
                db.exec(&format!(
                    "CREATE TABLE {part} PARTITION OF orders FOR VALUES {range} {options}"
                ))
                .await;
            }
        } else {
            db.exec(&self.build_create_table("orders", options)).await;
        }
        db.exec(&self.build_create_index("orders")).await;
        db.exec(&self.build_create_table("staged", options)).await;
        db.exec("CREATE TABLE payouts (order_id BIGINT NOT NULL, amount BIGINT NOT NULL)")
            .await;

        let preceding_keys = [1, self.count_preceding_keys()];
        let stale = self.shape == TableShape::AfterHistory { analyzed: false };
        match self.shape {
            TableShape::AfterHistory { .. } => {
                self.insert_rows(&db, "staged", preceding_keys, "'settled'", NOTE)
                    .await;
                db.exec(&self.build_create_index("staged")).await;
                db.exec("VACUUM ANALYZE staged").await;
            }
            TableShape::AfterFailures => {
                self.insert_rows(
                    &db,
                    "orders",
                    preceding_keys,
                    "'paid'",
                    &format!("'{FAILING_NOTE}'"),
                )
                .await;
            }
            _ => {}
        }
        let (status, note) = match self.shape {
            TableShape::Sparse => (
                "CASE WHEN hashint8(n) % 20 = 0 THEN 'paid' ELSE 'settled' END",
                NOTE,
            ),
            TableShape::Finished => ("'settled'", NOTE),
            TableShape::Wide => ("'paid'", "repeat(md5(n::text), 3200)"),
            _ => ("'paid'", NOTE),
        };
        let keys = [
            self.count_preceding_keys() + 1,
            self.count_preceding_keys() + self.rows,
        ];
        self.insert_rows(&db, "staged", keys, status, note).await;
        if !matches!(self.shape, TableShape::AfterHistory { .. }) {
            db.exec(&self.build_create_index("staged")).await;
        }
        if self.shape == TableShape::LongRuns {
            db.exec("CREATE INDEX ON staged (user_id, id)").await;
        }
        if self.shape == TableShape::LargeTenant {
            db.exec(match self.dialect {
                Dialect::MySql => "CREATE INDEX fair ON staged (status, user_id, id)",
                _ => "CREATE INDEX fair ON staged (user_id, id) WHERE status = 'paid'",
            })
            .await;
        }
        if let TableShape::Queued(peer) = self.shape {
            worker_group::enqueue(peer, db.get_url()).await?;
        }
        match self.dialect {
            // A vacuum would update the planner's row estimate.
            Dialect::Postgres if matches!(self.shape, TableShape::AfterHistory { .. }) => {
                if !stale {
                    db.exec("ANALYZE staged").await;
                }
            }
            Dialect::Postgres => db.exec("VACUUM ANALYZE").await,
            Dialect::MySql => db.exec("ANALYZE TABLE staged").await,
            Dialect::Sqlite => {}
        }
        let key = match self.shape {
            TableShape::UuidV4Keys | TableShape::UuidV7Keys => {
                "('x' || right(id::text, 8))::bit(32)::int8"
            }
            _ => "id",
        };
        let totals = RowTotals::query(&db, key, "staged WHERE status = 'paid'").await;
        Ok((db, totals))
    }

    /// Makes the staged rows visible as `orders`, and returns the time at which it did.
    pub async fn publish_rows(&self, connection: &mut Connection) -> i64 {
        let sql = match (self.shape, self.dialect) {
            (TableShape::Sharded(shard_count), _) => &self.build_shard_renames(shard_count),
            (TableShape::Inserted | TableShape::AfterFailures | TableShape::FiftyTables, _) => {
                "BEGIN; INSERT INTO orders SELECT * FROM staged; ANALYZE orders; COMMIT"
            }
            (_, Dialect::MySql) => "RENAME TABLE orders TO unused, staged TO orders",
            (_, Dialect::Sqlite) => {
                "BEGIN IMMEDIATE; DROP TABLE orders; ALTER TABLE staged RENAME TO orders; COMMIT"
            }
            (_, Dialect::Postgres) => {
                "BEGIN; ALTER TABLE orders RENAME TO unused; ALTER TABLE staged RENAME TO orders; COMMIT"
            }
        };
        connection.exec(sql).await;
        get_current_micros()
    }

    /// Builds a query for an unfinished row. It scans in descending order, so it is fast while one
    /// exists.
    pub fn build_unfinished_query(&self) -> String {
        let rows = match self.shape {
            TableShape::Sharded(shard_count) => shards::build_pending_union("orders", shard_count),
            TableShape::Queued(Peer::Apalis) => "apalis.jobs WHERE status <> 'Done'".into(),
            TableShape::Queued(Peer::River) => "river_job WHERE state <> 'completed'".into(),
            TableShape::Queued(_) => "graphile_worker._private_jobs".into(),
            TableShape::AfterFailures => {
                format!(
                    "orders WHERE status = 'paid' AND id > {}",
                    self.count_preceding_keys()
                )
            }
            _ => "orders WHERE status = 'paid'".to_owned(),
        };
        let order = self.get_key_columns().join(" DESC, ");
        format!("SELECT 1 FROM {rows} ORDER BY {order} DESC LIMIT 1")
    }
}

impl RowTotals {
    pub fn from_keys(keys: Range<i64>) -> Self {
        Self {
            row_count: keys.end - keys.start,
            checksum: keys.map(|key| (key % PRIME).pow(2) % PRIME).sum(),
        }
    }

    /// Queries the count and checksum of `source`, computed as in the workers' counters.
    pub async fn query(db: &Db, key: &str, source: &str) -> Self {
        let square = format!("({key} % {PRIME}) * ({key} % {PRIME}) % {PRIME}");
        Self {
            row_count: db
                .query_int(&format!("SELECT count(*) FROM {source}"))
                .await,
            checksum: db
                .query_int(&format!("SELECT COALESCE(sum({square}), 0) FROM {source}"))
                .await,
        }
    }
}

#[derive(Default)]
pub struct Tables {
    pub due_times: Vec<crate::due_times::DueDatabase>,
    templates: Vec<(Table, Db, RowTotals)>,
    /// The database of the idle trials, which do not change it.
    pub idle: Option<Db>,
    /// The same for idle shards, on each kind of server.
    pub idle_shards: Vec<Db>,
}

impl Tables {
    /// Creates a database whose rows are staged.
    pub async fn create_database(&mut self, table: Table) -> Result<(Db, RowTotals)> {
        if table.dialect != Dialect::Postgres {
            return table.build().await;
        }
        let cached_index = self
            .templates
            .iter()
            .position(|(built, ..)| *built == table);
        let position = cached_index.unwrap_or(self.templates.len());
        if cached_index.is_none() {
            let (db, totals) = table.build().await?;
            self.templates.push((table, db, totals));
        }
        let (_, template, totals) = &self.templates[position];
        let db = Db::new(Dialect::Postgres).await;
        let name = async |db: &Db| {
            db.query_strings("SELECT current_database()")
                .await
                .remove(0)
        };
        let (from, to) = (name(template).await, name(&db).await);
        let mut server = Connection::open(&get_service_address("TEST_POSTGRES_URL")).await;
        server.exec(&format!("DROP DATABASE {to}")).await;
        // This ends with a checkpoint, so no run pays for the writes of the one before.
        server
            .exec(&format!(
                "CREATE DATABASE {to} TEMPLATE {from} STRATEGY FILE_COPY"
            ))
            .await;
        Ok((db, *totals))
    }
}
