//! The scenarios `ledger-rate`, `ledger-size` and `ledger-restart`: jobs whose progress is in the ledger.

use anyhow::Result;
use nacos_partition_tests::{Db, Dialect};

use crate::report::Target::{AtLeast, AtMost};
use crate::scenarios::{
    Comparison, build_library_trial, build_skip_locked_trial, compare_rates, measure_metric,
};
use crate::table::{RowTotals, Table, TableShape};
use crate::trial::{BenchmarkVariant, Metric, Sample, Trial, verify_handled_rows};
use crate::usage::ServerProcess;
use crate::worker::Job;
use crate::worker_group::WorkerGroup;

/// Enough for each node to own some.
const LATE_ROW_COUNT: usize = 30;

pub fn build_rate_comparisons(table: Table, graphile: Trial) -> Vec<Comparison> {
    let [once, round, skip_locked, graphile] = [
        build_library_trial("A once-job", Job::Once, table),
        build_library_trial("A round", Job::Rounds, table),
        build_skip_locked_trial("SKIP LOCKED, 1,000 rows", table),
        graphile,
    ]
    .map(|trial| trial.with_variant(BenchmarkVariant::HandlerClock));
    let compare = |subject| {
        [
            compare_rates("ledger-rate", subject, skip_locked).with_target(AtLeast(3.0)),
            compare_rates("ledger-rate", subject, graphile).with_target(AtLeast(8.0)),
        ]
    };
    [once, round].map(compare).concat()
}

pub fn build_storage_comparisons(row_count: i64) -> Vec<Comparison> {
    let build_trial = |name, rows, shape| {
        let dialect = Dialect::Postgres;
        let table = Table {
            dialect,
            rows,
            shape,
        };
        build_library_trial(name, Job::Once, table).with_variant(BenchmarkVariant::Restart)
    };
    let dense = build_trial("Nearly dense keys", row_count, TableShape::NearlyDenseKeys);
    let sparse = build_trial("Snowflake keys", row_count / 10, TableShape::SnowflakeKeys);
    vec![
        measure_metric("ledger-size", Metric::LedgerSize, dense).with_target(AtMost(1.0)),
        measure_metric("ledger-size", Metric::LedgerSize, sparse).with_target(AtMost(8.0)),
        measure_metric("ledger-restart", Metric::FirstPass, dense).with_target(AtMost(2.0)),
        measure_metric("ledger-restart", Metric::FirstPass, sparse),
    ]
}

impl Trial {
    /// Measures the ledger's files after a once-job, without a vacuum. Then measures the database's
    /// CPU time until restarted nodes have found rows in the last gaps between the keys.
    pub async fn measure_restart(&self, db: &Db, expected: RowTotals) -> Result<Sample> {
        let run_workers = async |expected: RowTotals| {
            let mut workers = WorkerGroup::start(self, db.get_url()).await?;
            workers
                .wait_for_count(expected.row_count, |counters| counters.row_count)
                .await?;
            anyhow::Ok(workers)
        };
        let mut observer = db.open_connection().await;
        self.table.publish_rows(&mut observer).await;
        verify_handled_rows(&run_workers(expected).await?.stop().await?, expected)?;
        let size_query = "SELECT pg_total_relation_size('nacos_partition_ledger')";
        let ledger_size = db.query_int(size_query).await as f64 / expected.row_count as f64;

        db.exec(&format!(
            "INSERT INTO orders SELECT id - 1, 1, 1, 'late', 'new' FROM orders successor \
             WHERE (SELECT 1 FROM orders WHERE id = successor.id - 1) IS NULL \
             ORDER BY id DESC LIMIT {LATE_ROW_COUNT}"
        ))
        .await;
        let late_rows = RowTotals::query(db, "id", "orders WHERE status = 'late'").await;
        db.exec("CHECKPOINT").await;
        let server = ServerProcess::find(&mut observer, Dialect::Postgres).await?;
        let before = server.read_cpu_seconds()?;
        let workers = run_workers(late_rows).await?;
        let first_pass = server.read_cpu_seconds()? - before;
        verify_handled_rows(&workers.stop().await?, late_rows)?;
        Ok(vec![
            (Metric::LedgerSize, ledger_size),
            (Metric::FirstPass, first_pass),
        ])
    }
}
