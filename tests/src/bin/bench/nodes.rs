//! The scenarios that measure what many nodes cost the database, with a backlog and without.

use std::time::Duration;

use anyhow::Result;
use nacos_partition_tests::{Db, Dialect};

use crate::arrivals::insert_at_fixed_rate;
use crate::report::Target::AtMost;
use crate::scenarios::{
    Comparison, build_library_trial, build_trial, compare_rates, measure_metric,
};
use crate::table::{RowTotals, TIMED_NOTE, Table, TableShape};
use crate::trial::{BenchmarkVariant, Metric, Sample, Trial, verify_handled_rows};
use crate::usage::ServerProcess;
use crate::worker::{Job, Method};
use crate::worker_group::WorkerGroup;

/// Not a divisor of the poll interval, so that rows arrive at every phase of it.
const ARRIVAL_INTERVAL: Duration = Duration::from_millis(103);

pub fn build_drain_comparisons(scale: f64) -> Vec<Comparison> {
    let build_pair = |names: [&'static str; 2], method, rows, shape| {
        let table = Table::new_scaled(rows, scale, shape);
        [(names[0], 32), (names[1], 1)]
            .map(|(name, count)| build_trial(name, method, table).with_process_count(count))
    };
    let compare_times = |scenario, [many, one]: [Trial; 2]| {
        measure_metric(scenario, Metric::DatabaseTime, many).with_baseline(one)
    };
    let cases = [
        ("nodes", Job::Noop, 1_000_000, TableShape::Plain),
        (
            "nodes-snowflake",
            Job::Noop,
            1_000_000,
            TableShape::SnowflakeKeys,
        ),
        ("nodes-uuid", Job::Uuid, 500_000, TableShape::UuidV4Keys),
    ];
    let build_comparisons = |(scenario, job, rows, shape)| {
        let [many, one] = build_pair(["32 nodes", "1 node"], Method::Library(job), rows, shape);
        [
            compare_times(scenario, [many, one]).with_target(AtMost(1.3)),
            compare_rates(scenario, many, one),
        ]
    };
    let names = ["32 bare modulo loops", "1 bare loop"];
    let loops = build_pair(names, Method::BareModulo, 1_000_000, TableShape::Plain);
    let mut comparisons = cases.map(build_comparisons).concat();
    comparisons.push(compare_times("nodes-bare", loops));
    comparisons
}

pub fn build_idle_comparisons(scale: f64) -> Vec<Comparison> {
    let table = Table::new_scaled(10_000, scale, TableShape::Finished);
    let window = Duration::from_secs_f64((10.0 * scale).max(1.0));
    let trial = build_library_trial("20 jobs on 16 nodes", Job::TwentyTables, table)
        .with_variant(BenchmarkVariant::IdleJobs(window))
        .with_process_count(16);
    vec![
        measure_metric("idle-jobs", Metric::DatabaseLoad, trial).with_target(AtMost(10.0)),
        measure_metric("idle-jobs", Metric::Latency, trial).with_target(AtMost(100.0)),
    ]
}

impl Trial {
    /// Measures the database's load for `window`, and then the median pick-up time of single rows.
    /// The jobs get them in rotation, so each has been idle for about 2 s.
    pub async fn measure_idle_jobs(&self, window: Duration) -> Result<Sample> {
        let db = Db::new(Dialect::Postgres).await;
        let mut connection = db.open_connection().await;
        let names = Job::TwentyTables.get_names();
        for name in names {
            self.table.create_indexed_table(&mut connection, name).await;
            let keys = [1, self.table.rows];
            self.table
                .insert_rows(&db, name, keys, "'settled'", "''")
                .await;
        }
        connection.exec("VACUUM ANALYZE").await;
        let server = ServerProcess::find(&mut connection, Dialect::Postgres).await?;
        let mut workers = WorkerGroup::start(self, db.get_url()).await?;
        // The hand-overs and first scans end in this time.
        tokio::time::sleep(window / 4).await;
        let load = server.measure_load(window).await?;

        let (first_key, row_count) = (self.table.rows + 1, 3 * names.len() as i64);
        insert_at_fixed_rate(row_count, ARRIVAL_INTERVAL, async |index, micros| {
            let name = names[index as usize % names.len()];
            let values = format!("{}, 1, {micros}, 'paid', '{TIMED_NOTE}'", first_key + index);
            connection
                .exec(&format!("INSERT INTO {name} VALUES ({values})"))
                .await;
            Ok(())
        })
        .await?;
        workers.wait_for_count(row_count, |it| it.row_count).await?;
        let counters = workers.stop().await?;
        verify_handled_rows(
            &counters,
            RowTotals::from_keys(first_key..first_key + row_count),
        )?;
        Ok(vec![
            (Metric::DatabaseLoad, load),
            (Metric::Latency, counters.compute_delay_percentile(.., 50)),
        ])
    }
}
