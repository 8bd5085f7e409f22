//! The scenarios `shards` and `idle-shards`. The shards are `orders_1` to `orders_COUNT`.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nacos_partition_tests::Db;
use nacos_partition_tests::Dialect::{self, MySql, Postgres};

use crate::report::Target::{AtLeast, AtMost};
use crate::scenarios::{Comparison, build_library_trial, compare_rates, measure_metric};
use crate::table::{GROUP_COUNT, RowTotals, Table, TableShape, Tables};
use crate::trial::{BenchmarkVariant, Metric, Sample, Trial, verify_handled_rows};
use crate::usage::ServerProcess;
use crate::worker::Job;
use crate::worker::counters::get_current_micros;
use crate::worker_group::WorkerGroup;

const DRAINED_SHARD_COUNT: i64 = 64;
const ROWS_PER_IDLE_SHARD: i64 = 100;
/// The number of idle shards that get a new row.
const PROBED_SHARD_COUNT: usize = 16;

pub fn build_drain_comparisons(scale: f64) -> Vec<Comparison> {
    let build_comparison = |(dialect, rows, names): (Dialect, f64, [&'static str; 2])| {
        let rows = ((rows * scale) as i64 / DRAINED_SHARD_COUNT).max(1) * DRAINED_SHARD_COUNT;
        let build_table = |shape| Table {
            dialect,
            rows,
            shape,
        };
        let shards = build_table(TableShape::Sharded(DRAINED_SHARD_COUNT));
        let sharded = build_library_trial(names[0], Job::Sharded(DRAINED_SHARD_COUNT), shards);
        let unsharded = build_library_trial(names[1], Job::Noop, build_table(TableShape::Plain));
        compare_rates("shards", sharded, unsharded).with_target(AtLeast(0.9))
    };
    let cases = [
        (Postgres, 2e6, ["64 shards, PostgreSQL", "One table"]),
        (MySql, 4e5, ["64 shards, MariaDB or MySQL", "One table"]),
    ];
    cases.map(build_comparison).into()
}

pub fn build_idle_comparisons(scale: f64) -> Vec<Comparison> {
    let shard_count = ((1024.0 * scale) as i64).clamp(PROBED_SHARD_COUNT as i64, 4096);
    let window = Duration::from_secs_f64((10.0 * scale).max(1.0));
    let build_comparisons = |(dialect, name)| {
        let table = Table {
            dialect,
            rows: shard_count * ROWS_PER_IDLE_SHARD,
            shape: TableShape::Sharded(shard_count),
        };
        let trial = build_library_trial(name, Job::Sharded(shard_count), table)
            .with_variant(BenchmarkVariant::IdleShards(window))
            .with_process_count(4);
        let measure = |metric| measure_metric("idle-shards", metric, trial);
        [
            measure(Metric::DatabaseLoad).with_target(AtMost(10.0)),
            measure(Metric::Memory).with_target(AtMost(100.0)),
            measure(Metric::StartupTime),
            measure(Metric::Latency),
        ]
    };
    let cases = [(Postgres, "PostgreSQL"), (MySql, "MariaDB or MySQL")];
    cases.map(build_comparisons).concat()
}

/// A table reference for the pending rows of `PREFIX_1` to `PREFIX_COUNT`.
pub fn build_pending_union(prefix: &str, shard_count: i64) -> String {
    let build_select = |number| format!("SELECT id FROM {prefix}_{number} WHERE status = 'paid'");
    let selects = Vec::from_iter((1..=shard_count).map(build_select));
    format!("({}) pending", selects.join(" UNION ALL "))
}

impl Table {
    /// Creates a database whose shards are empty, and whose rows are in `staged_NUMBER`.
    pub async fn build_staged_shards(&self, shard_count: i64) -> Result<(Db, RowTotals)> {
        let db = self
            .build_shards("staged", shard_count, TableShape::Plain)
            .await?;
        let mut connection = db.open_connection().await;
        for number in 1..=shard_count {
            self.create_indexed_table(&mut connection, &format!("orders_{number}"))
                .await;
        }
        let totals = RowTotals::query(&db, "id", &build_pending_union("staged", shard_count)).await;
        Ok((db, totals))
    }

    /// Creates tables that together have the rows that one table of `shape` would have.
    async fn build_shards(&self, prefix: &str, shard_count: i64, shape: TableShape) -> Result<Db> {
        let rows = self.rows / shard_count;
        let (db, _) = Self {
            rows,
            shape,
            ..*self
        }
        .build_unsharded()
        .await?;
        let mut connection = db.open_connection().await;
        for number in 1..=shard_count {
            let (name, id) = (
                format!("{prefix}_{number}"),
                format!("((id - 1) * {shard_count} + {number})"),
            );
            self.create_indexed_table(&mut connection, &name).await;
            let analyze = match self.dialect {
                MySql => "ANALYZE TABLE",
                _ => "VACUUM ANALYZE",
            };
            let values = format!("{id}, {id} % {GROUP_COUNT}, {id} % 9973, status, note");
            let insert = format!("INSERT INTO {name} SELECT {values} FROM staged ORDER BY id");
            connection.exec(&insert).await;
            connection.exec(&format!("{analyze} {name}")).await;
        }
        Ok(db)
    }

    /// Replaces every shard with its staged table, atomically.
    pub fn build_shard_renames(&self, shard_count: i64) -> String {
        let renames = (1..=shard_count).flat_map(|number| {
            [["orders", "unused"], ["staged", "orders"]].map(|[from, to]| match self.dialect {
                MySql => format!("{from}_{number} TO {to}_{number}"),
                _ => format!("ALTER TABLE {from}_{number} RENAME TO {to}_{number}"),
            })
        });
        match self.dialect {
            MySql => format!("RENAME TABLE {}", Vec::from_iter(renames).join(", ")),
            _ => format!("BEGIN; {}; COMMIT", Vec::from_iter(renames).join("; ")),
        }
    }
}

impl Trial {
    /// Starts the nodes, measures the database's load for `window`, and then times the last of
    /// several new rows in random shards.
    pub async fn measure_idle_shards(
        &self,
        tables: &mut Tables,
        window: Duration,
    ) -> Result<Sample> {
        let Table {
            dialect,
            shape: TableShape::Sharded(shard_count),
            rows,
        } = self.table
        else {
            bail!("trial `{}` has no shards", self.name);
        };
        if !tables
            .idle_shards
            .iter()
            .any(|db| db.get_dialect() == dialect)
        {
            let db = self
                .table
                .build_shards("orders", shard_count, TableShape::Finished);
            tables.idle_shards.push(db.await?);
        }
        let db = tables
            .idle_shards
            .iter()
            .find(|db| db.get_dialect() == dialect);
        let db = db.expect("it was added above");
        let mut connection = db.open_connection().await;
        let server = ServerProcess::find(&mut connection, dialect).await?;

        let started_at = Instant::now();
        let mut workers = WorkerGroup::start(self, db.get_url()).await?;
        let startup_time = started_at.elapsed();
        // The hand-overs and first scans take about one poll interval, which is 5 s for 1,024 shards.
        tokio::time::sleep(window / 2).await;
        let load = server.measure_load(window).await?;

        // This also shows that the nodes still scan, or a stalled one would score best.
        let numbers = fastrand::choose_multiple(1..=shard_count, PROBED_SHARD_COUNT);
        let build_statements = |template: &str| {
            let fill = |number: &i64| template.replace("NUMBER", &number.to_string());
            String::from_iter(numbers.iter().map(fill))
        };
        let inserts =
            format!("INSERT INTO orders_NUMBER VALUES ({rows} + NUMBER, 1, 1, 'paid', 'new');");
        connection
            .exec(&format!("BEGIN; {}", build_statements(&inserts)))
            .await;
        let committed_at = get_current_micros();
        connection.exec("COMMIT").await;
        let counters = workers
            .wait_for_count(numbers.len() as i64, |it| it.row_count)
            .await?;
        let memory = workers.read_peak_memory()?;
        let selects = build_statements(&format!(
            "SELECT id FROM orders_NUMBER WHERE id > {rows} AND status = 'settled' UNION ALL "
        ));
        let settled = format!("({}) settled", selects.trim_end_matches(" UNION ALL "));
        let handled = workers.stop().await?;
        verify_handled_rows(&handled, RowTotals::query(db, "id", &settled).await)?;
        let deletes = build_statements(&format!("DELETE FROM orders_NUMBER WHERE id > {rows};"));
        connection.exec(&deletes).await;
        Ok(vec![
            (Metric::DatabaseLoad, load),
            (Metric::Memory, memory),
            (Metric::StartupTime, startup_time.as_secs_f64()),
            (
                Metric::Latency,
                (counters.last_micros - committed_at) as f64 / 1000.0,
            ),
        ])
    }
}
