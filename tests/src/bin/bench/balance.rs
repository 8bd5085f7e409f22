//! The scenarios in which plain modulo, or plain blocks, would leave some nodes idle.

use std::time::Duration;

use anyhow::Result;
use nacos_partition_tests::Db;

use crate::arrivals::insert_at_fixed_rate;
use crate::report::Target::AtMost;
use crate::scenarios::{Comparison, build_library_trial, build_trial, measure_metric};
use crate::table::TableShape::{Finished, Plain, SnowflakeKeys};
use crate::table::{RowTotals, SLOW_NOTE, Table};
use crate::trial::{BenchmarkVariant, Metric, Sample, Trial, verify_handled_rows};
use crate::worker::{Job, Method};
use crate::worker_group::WorkerGroup;

const TRICKLE_INTERVAL: Duration = Duration::from_millis(10);

pub fn build_comparisons(scale: f64) -> Vec<Comparison> {
    let build_table = |rows, shape| Table::new_scaled(rows, scale, shape);
    let compare_with_ideal = |scenario, name, job, rows| {
        let table = build_table(rows, Plain);
        let ideal = build_trial("The ideal time", Method::BalancedSleeps(job), table);
        let subject = build_library_trial(name, job, table);
        measure_metric(scenario, Metric::DrainTime, subject)
            .with_baseline(ideal.with_process_count(1))
            .with_target(AtMost(1.15))
    };
    // Snowflake keys have one remainder only if the node count is a power of two.
    let measure_share = |scenario, name, job, table, variant| {
        let trial = build_library_trial(name, job, table).with_variant(variant);
        measure_metric(scenario, Metric::LargestShare, trial.with_process_count(4))
            .with_target(AtMost(30.0))
    };
    let measure_trickle = |name, shape| {
        let variant = BenchmarkVariant::Trickle(((500.0 * scale) as i64).max(40));
        let table = build_table(100_000, shape);
        measure_share("trickle", name, Job::SlowRows, table, variant)
    };
    let measure_burst = |name, rows| {
        let table = build_table(rows, SnowflakeKeys);
        measure_share("burst", name, Job::Steady, table, BenchmarkVariant::Burst)
    };
    vec![
        compare_with_ideal(
            "slow-node",
            "One node 5 times slower",
            Job::SlowNode,
            45_000,
        ),
        compare_with_ideal(
            "slow-share",
            "Every third row 50 ms",
            Job::SlowShare(50),
            30_000,
        ),
        compare_with_ideal(
            "slow-share-small",
            "Every third row 200 ms",
            Job::SlowShare(200),
            9_000,
        ),
        measure_trickle("Into an idle table", Finished),
        measure_trickle("After a backlog", Plain),
        measure_burst("A small burst", 8_000),
        measure_burst("A large burst", 30_000),
    ]
}

impl Trial {
    /// Lets the nodes drain the table's `backlog`, and then inserts `row_count` slow rows singly.
    pub async fn measure_trickle(
        &self,
        db: &Db,
        backlog: RowTotals,
        row_count: i64,
    ) -> Result<Sample> {
        let mut application = db.open_connection().await;
        let mut workers = WorkerGroup::start(self, db.get_url()).await?;
        self.table.publish_rows(&mut application).await;
        workers
            .wait_for_count(backlog.row_count, |it| it.row_count)
            .await?;
        let initial_counts = workers.read_row_counts().await?;

        let first_key = self.table.rows + 1;
        insert_at_fixed_rate(row_count, TRICKLE_INTERVAL, async |index, _| {
            let values = format!("{}, 1, 1, 'paid', '{SLOW_NOTE}'", first_key + index);
            application
                .exec(&format!("INSERT INTO orders VALUES ({values})"))
                .await;
            Ok(())
        })
        .await?;
        let expected = RowTotals::from_keys(first_key - backlog.row_count..first_key + row_count);
        workers
            .wait_for_count(expected.row_count, |it| it.row_count)
            .await?;
        let final_counts = workers.read_row_counts().await?;
        verify_handled_rows(&workers.stop().await?, expected)?;
        let counts = std::iter::zip(final_counts, initial_counts).map(|(end, start)| end - start);
        Ok(vec![compute_largest_share(counts, row_count)])
    }

    /// Inserts all rows in one statement, into the empty table on which the nodes have started.
    pub async fn measure_burst(&self, db: &Db, expected: RowTotals) -> Result<Sample> {
        let mut workers = WorkerGroup::start(self, db.get_url()).await?;
        db.exec("INSERT INTO orders SELECT * FROM staged").await;
        workers
            .wait_for_count(expected.row_count, |it| it.row_count)
            .await?;
        let counts = workers.read_row_counts().await?;
        verify_handled_rows(&workers.stop().await?, expected)?;
        Ok(vec![compute_largest_share(counts, expected.row_count)])
    }
}

fn compute_largest_share(counts: impl IntoIterator<Item = i64>, total: i64) -> (Metric, f64) {
    let max_count = counts.into_iter().fold(0, i64::max);
    (
        Metric::LargestShare,
        max_count as f64 * 100.0 / total as f64,
    )
}
