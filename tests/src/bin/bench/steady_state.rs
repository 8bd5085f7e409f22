//! The scenario `steady-state`: rows arrive at a fixed rate while a snapshot prevents vacuuming.

use std::time::Duration;

use anyhow::Result;
use nacos_partition_tests::{Db, Dialect};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::arrivals::insert_at_fixed_rate;
use crate::scenarios::{
    Comparison, build_library_trial, build_skip_locked_trial, build_trial, measure_metric,
};
use crate::table::{RowTotals, TIMED_NOTE, Table, TableShape};
use crate::trial::{BenchmarkVariant, Metric, Sample, Trial, verify_handled_rows};
use crate::usage::ServerProcess;
use crate::worker::{Job, Method, Peer};
use crate::worker_group::WorkerGroup;

const ROWS_PER_INSERT: i64 = 10;
const INSERT_INTERVAL: Duration = Duration::from_millis(10);

pub fn build_comparisons(scale: f64) -> Vec<Comparison> {
    let variant = BenchmarkVariant::SteadyState(Duration::from_secs_f64((180.0 * scale).max(1.0)));
    let table = Table::new_scaled(100_000, scale, TableShape::Finished);
    // This shape installs the queue's schema, and enqueues no job.
    let empty_queue = Table::new_scaled(100, 1.0, TableShape::Queued(Peer::GraphileDelayed));
    let [library, skip_locked, graphile] = [
        build_library_trial("With notify", Job::Noop, table),
        build_skip_locked_trial("SKIP LOCKED, 1,000 rows", table),
        build_trial("graphile_worker", Method::Peer(Peer::Graphile), empty_queue),
    ]
    .map(|trial| trial.with_variant(variant));
    let compare = |metric| {
        [skip_locked, graphile]
            .map(|other| measure_metric("steady-state", metric, library).with_baseline(other))
    };
    let metrics = [
        Metric::Latency,
        Metric::SnapshotLateness,
        Metric::FinalLatency,
        Metric::DatabaseLoad,
    ];
    metrics.map(compare).concat()
}

impl Trial {
    /// Times each row from the scheduled time of its insert to its handler call.
    pub async fn measure_steady_state(&self, db: &Db, duration: Duration) -> Result<Sample> {
        let mut snapshot_connection = db.open_connection().await;
        self.table.publish_rows(&mut snapshot_connection).await;
        // Every contender's table is analyzed as it grows, as in production.
        db.exec("ALTER TABLE orders RESET (autovacuum_enabled)")
            .await;
        let server = ServerProcess::find(&mut snapshot_connection, Dialect::Postgres).await?;
        let mut workers = WorkerGroup::start(self, db.get_url()).await?;
        workers.start_work().await?;
        let mut application = PgConnection::connect(db.get_url()).await?;
        // The queue must first start listening.
        tokio::time::sleep(Duration::from_millis(300)).await;
        snapshot_connection
            .exec("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            .await;

        let rows = format!(
            "SELECT id, 1 AS user_id, $2 AS amount, 'paid' AS status, '{TIMED_NOTE}' AS note \
             FROM generate_series($1, $1 + {ROWS_PER_INSERT} - 1) id"
        );
        let insert_sql = match self.method {
            Method::Peer(_) => format!(
                "SELECT count(*) FROM graphile_worker.add_jobs(ARRAY(\
                 SELECT ('order', to_json(orders), NULL, NULL, NULL, NULL, NULL, NULL)\
                 ::graphile_worker.job_spec FROM ({rows}) orders))"
            ),
            _ => format!("INSERT INTO orders {rows}"),
        };
        let first_key = self.table.rows + 1;
        let insert_count = duration.div_duration_f64(INSERT_INTERVAL) as i64;
        let inserts = insert_at_fixed_rate(insert_count, INSERT_INTERVAL, async |index, micros| {
            let mut tx = application.begin().await?;
            let insert = sqlx::query(AssertSqlSafe(insert_sql.as_str()));
            let insert = insert
                .bind(first_key + index * ROWS_PER_INSERT)
                .bind(micros);
            insert.execute(&mut *tx).await?;
            if let Method::Library(job) = self.method {
                nacos_partition::notify(&mut *tx, job.get_names()[0]).await?;
            }
            Ok(tx.commit().await?)
        });
        let (load, ()) = tokio::try_join!(server.measure_load(duration), inserts)?;
        // A contender that has fallen behind might not catch up under the snapshot.
        snapshot_connection.exec("ROLLBACK").await;

        let row_count = insert_count * ROWS_PER_INSERT;
        let end_key = first_key + row_count;
        workers.wait_for_count(row_count, |it| it.row_count).await?;
        self.wait_until_drained(&mut snapshot_connection).await?;
        let counters = workers.stop().await?;
        verify_handled_rows(&counters, RowTotals::from_keys(first_key..end_key))?;
        let last_tenth = end_key - row_count / 10..;
        Ok(vec![
            (Metric::Latency, counters.compute_delay_percentile(.., 50)),
            (
                Metric::SnapshotLateness,
                counters.compute_delay_percentile(.., 99),
            ),
            (
                Metric::FinalLatency,
                counters.compute_delay_percentile(last_tenth, 50),
            ),
            (Metric::DatabaseLoad, load),
        ])
    }
}
