//! The scenario `due-times`: how late rows start while millions of others wait.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Result, ensure};
use nacos_partition::partitioned_job;
use nacos_partition_tests::Db;
use nacos_partition_tests::Dialect::{self, MySql, Postgres};

use crate::report::Target::AtMost;
use crate::scenarios::{Comparison, build_trial, measure_metric};
use crate::table::{RowTotals, Table, TableShape, Tables};
use crate::trial::{BenchmarkVariant, Metric, Sample, Trial, verify_handled_rows};
use crate::worker::counters::{self, get_current_micros};
use crate::worker::{Job, Method, Peer};
use crate::worker_group::{self, WorkerGroup};

/// The time from the start of a phase's insert to its first due time.
const LEAD_MICROS: i64 = 2_000_000;
const DAY_MICROS: i64 = 86_400_000_000;

#[derive(sqlx::FromRow)]
struct DueOrder {
    id: i64,
    /// The due time in Unix microseconds, or 0 if the row is not timed.
    amount: i64,
}

#[partitioned_job(
    table = "orders",
    key = "id",
    filter = "status = 'paid'",
    set = "status = 'settled'",
    due = "due_at"
)]
async fn due(order: DueOrder) {
    counters::record_due_row(order.id, order.amount);
}

pub fn build_comparisons(scale: f64) -> Vec<Comparison> {
    let build_due_trial = |name, method, dialect, rows: f64| {
        let table = Table {
            dialect,
            rows: ((rows * scale) as i64).max(100),
            shape: TableShape::Plain,
        };
        build_trial(name, method, table).with_variant(BenchmarkVariant::DueTimes(scale))
    };
    let library = Method::Library(Job::Due);
    let postgres = build_due_trial("PostgreSQL", library, Postgres, 1e7);
    let mysql = build_due_trial("MariaDB or MySQL", library, MySql, 1e7);
    // Its table has more indexes, and ten million jobs would take minutes to insert.
    let graphile = Method::Peer(Peer::GraphileDelayed);
    let graphile = build_due_trial(
        "graphile_worker, a tenth as many waiting",
        graphile,
        Postgres,
        1e6,
    );
    let build_comparisons = |(metric, bound)| {
        let measure = |trial| measure_metric("due-times", metric, trial);
        [
            measure(postgres).with_target(AtMost(bound)),
            measure(mysql).with_target(AtMost(bound)),
            measure(postgres).with_baseline(graphile),
        ]
    };
    let targets = [
        (Metric::Lateness, 50.0),
        (Metric::SnapshotLateness, 50.0),
        (Metric::BurstTime, 500.0),
    ];
    targets.map(build_comparisons).concat()
}

/// A database with waiting rows. It is built once, and each run appends its timed rows.
pub struct DueDatabase {
    db: Db,
    method: Method,
    last_id: i64,
}

impl DueDatabase {
    async fn create(trial: &Trial) -> Result<Self> {
        let Table { dialect, rows, .. } = trial.table;
        let mut database = Self {
            db: Db::new(dialect).await,
            method: trial.method,
            last_id: 0,
        };
        let columns = "id BIGINT NOT NULL, amount BIGINT NOT NULL, status VARCHAR(16) NOT NULL";
        // PostgreSQL builds the indexes fastest afterwards, and MariaDB during a bulk insert.
        let finish = match (trial.method, dialect) {
            (Method::Peer(peer), _) => {
                worker_group::enqueue(peer, database.db.get_url()).await?;
                "ANALYZE"
            }
            (_, MySql) => {
                let indexes = "PRIMARY KEY (id), INDEX due (status, due_at, id)";
                let ddl =
                    format!("CREATE TABLE orders ({columns}, due_at TIMESTAMP(6) NULL, {indexes})");
                database.db.exec(&ddl).await;
                "ANALYZE TABLE orders"
            }
            _ => {
                let options = trial.table.get_table_options();
                let ddl = format!("CREATE TABLE orders ({columns}, due_at timestamptz) {options}");
                database.db.exec(&ddl).await;
                "SET maintenance_work_mem = '1GB'; ALTER TABLE orders ADD PRIMARY KEY (id); \
                 CREATE INDEX due ON orders (due_at, id) WHERE status = 'paid'; ANALYZE orders"
            }
        };
        database
            .insert_rows(rows, get_current_micros() + DAY_MICROS, 10_000, false)
            .await;
        database.db.exec(finish).await;
        if dialect == Postgres {
            database.db.exec("CHECKPOINT").await;
        }
        Ok(database)
    }

    /// Appends rows that are due `step_micros` apart, and returns their ids.
    async fn insert_rows(
        &mut self,
        row_count: i64,
        first_micros: i64,
        step_micros: i64,
        is_timed: bool,
    ) -> RangeInclusive<i64> {
        let (db, first, last) = (&self.db, self.last_id + 1, self.last_id + row_count);
        let micros = format!("({first_micros} + (n - {first}) * {step_micros})");
        let amount = if is_timed { micros.as_str() } else { "0" };
        let due_at = match db.get_dialect() {
            MySql => format!("FROM_UNIXTIME({micros} * 0.000001)"),
            _ => format!("timestamptz 'epoch' + {micros} * interval '1 microsecond'"),
        };
        if self.method != Method::Library(Job::Due) {
            let payload = format!(
                "json_build_object('id', n, 'user_id', 0, 'amount', {amount}, 'status', 'paid', 'note', 'due')"
            );
            db.exec(&format!(
                "SELECT count(*) FROM graphile_worker.add_jobs(ARRAY(\
                 SELECT ('order', {payload}, NULL, {due_at}, NULL, NULL, NULL, NULL)\
                 ::graphile_worker.job_spec FROM generate_series({first}::int8, {last}) n))"
            ))
            .await;
        } else if first == 1 && is_mariadb(db).await {
            db.exec(&format!(
                "SET STATEMENT unique_checks = 0, foreign_key_checks = 0 FOR INSERT INTO orders \
                 SELECT n, 0, 'paid', {due_at} FROM (SELECT seq AS n FROM seq_1_to_{last}) numbers"
            ))
            .await;
        } else {
            let values = [
                ("id", "n"),
                ("amount", amount),
                ("status", "'paid'"),
                ("due_at", &due_at),
            ];
            db.insert_series("orders", first..=last, &values).await;
        }
        self.last_id = last;
        first..=last
    }
}

async fn is_mariadb(db: &Db) -> bool {
    db.get_dialect() == Dialect::MySql
        && db.query_strings("SELECT VERSION()").await[0].contains("MariaDB")
}

impl Trial {
    /// Times 1,000 rows a second, then a burst that is due at one instant, and then 1,000 rows a
    /// second again under a snapshot that keeps the index entries of a drained backlog.
    pub async fn measure_due_times(&self, tables: &mut Tables, scale: f64) -> Result<Sample> {
        let is_own = |it: &DueDatabase| {
            (it.method, it.db.get_dialect()) == (self.method, self.table.dialect)
        };
        if !tables.due_times.iter().any(is_own) {
            tables.due_times.push(DueDatabase::create(self).await?);
        }
        let database = tables.due_times.iter_mut().find(|it| is_own(it));
        let database = database.expect("it was added above");
        let mut snapshot_connection = database.db.open_connection().await;
        let begin_snapshot = match self.table.dialect {
            MySql => "START TRANSACTION WITH CONSISTENT SNAPSHOT",
            _ => "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1",
        };
        let mut workers = WorkerGroup::start(self, database.db.get_url()).await?;
        workers.start_work().await?;

        let first_id = database.last_id + 1;
        let mut run_phase = async |row_count: f64, step_micros: i64, is_timed: bool| {
            let row_count = ((row_count * scale) as i64).max(100);
            let first_micros = get_current_micros() + if is_timed { LEAD_MICROS } else { 0 };
            let ids = database
                .insert_rows(row_count, first_micros, step_micros, is_timed)
                .await;
            let now = get_current_micros();
            ensure!(
                !is_timed || now < first_micros,
                "the insert ended after the first due time"
            );
            // Polling the workers earlier would delay them.
            let wait_micros = first_micros + row_count * step_micros + 500_000 - now;
            tokio::time::sleep(Duration::from_micros(wait_micros.max(0) as u64)).await;
            workers
                .wait_for_count(ids.end() - first_id + 1, |it| it.row_count)
                .await?;
            Ok(ids)
        };
        // The first rows of a node wait for its connections and its search for the compared columns.
        run_phase(1000.0, 0, false).await?;
        let steady_ids = run_phase(4000.0, 1000, true).await?;
        let burst_ids = run_phase(20_000.0, 0, true).await?;
        snapshot_connection.exec(begin_snapshot).await;
        run_phase(100_000.0, 0, false).await?;
        let snapshot_ids = run_phase(4000.0, 1000, true).await?;
        snapshot_connection.exec("ROLLBACK").await;

        let counters = workers.stop().await?;
        let expected = RowTotals::from_keys(first_id..snapshot_ids.end() + 1);
        verify_handled_rows(&counters, expected)?;
        for (id, micros) in counters.due_delays.lock().unwrap().iter() {
            ensure!(*micros >= 0, "row {id} started {} µs early", -micros);
        }
        let get_percentile = |ids, percent| counters.compute_delay_percentile(ids, percent);
        Ok(vec![
            (Metric::Lateness, get_percentile(steady_ids, 99)),
            (Metric::SnapshotLateness, get_percentile(snapshot_ids, 99)),
            (Metric::BurstTime, get_percentile(burst_ids, 100)),
        ])
    }
}
