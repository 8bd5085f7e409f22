//! One audited run of one method.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nacos_partition_tests::{Connection, Db, Dialect, WAIT_TIMEOUT};
use sqlx::{AssertSqlSafe, Connection as _, Executor, PgConnection};
use tokio::time::sleep;

use crate::delay_proxy::DelayProxy;
use crate::report::compute_median;
use crate::table::{RowTotals, Table, TableShape, Tables};
use crate::usage::ServerProcess;
use crate::worker::counters::get_current_micros;
use crate::worker::{Job, Method};
use crate::worker_group::{Counters, WorkerGroup};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trial {
    pub name: &'static str,
    pub method: Method,
    pub table: Table,
    pub processes: usize,
    pub variant: BenchmarkVariant,
}

/// How a trial differs from a plain drain.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BenchmarkVariant {
    None,
    /// The nodes serve the dashboard and metrics.
    Admin,
    /// Another session holds a snapshot from before the drain.
    Snapshot,
    /// The workers connect to the database through a proxy with this delay.
    Proxy(Duration),
    /// Measures from the first handler call to the last, because a ledger job does not change its
    /// table, and a round waits for its scheduled time.
    HandlerClock,
    /// No rows are pending, and the database's CPU load is measured for this duration.
    Idle(Duration),
    /// A once-job handles every row, and is started again.
    Restart,
    /// Like `Idle`, on shards.
    IdleShards(Duration),
    /// Like `Idle`, for many jobs.
    IdleJobs(Duration),
    /// This many slow rows arrive at a fixed rate.
    Trickle(i64),
    /// The rows arrive in one `INSERT`, and each node's share of them is measured.
    Burst,
    /// Rows arrive at a fixed rate for this duration, under a snapshot.
    SteadyState(Duration),
    /// Rows become due while others wait. It holds the factor of their counts.
    DueTimes(f64),
    /// Drains one large tenant's rows with `fair_by`.
    Tenants {
        has_small_tenants: bool,
    },
    /// This many rows arrive one at a time.
    SingleInserts {
        rows: i64,
        notify: bool,
    },
    /// A replica applies the log more slowly than an unthrottled drain writes it.
    SlowReplica,
    /// One node is killed while it has long handlers running.
    Takeover,
    /// Measures the start of this many dependent rounds.
    DependentRounds(i64),
}

/// The measurements of one run.
pub type Sample = Vec<(Metric, f64)>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    Rate,
    TimePerRow,
    DatabaseTime,
    DatabaseLoad,
    FirstPass,
    StartupTime,
    Memory,
    Latency,
    Lateness,
    SnapshotLateness,
    BurstTime,
    LedgerSize,
    DrainTime,
    LargestShare,
    FinalLatency,
    ReplicaLag,
    ReplicaUsage,
}

impl Metric {
    pub fn get_unit(self) -> &'static str {
        match self {
            Self::Rate => "rows/s",
            Self::TimePerRow | Self::DatabaseTime => "µs/row",
            Self::DatabaseLoad => "% of a core",
            Self::FirstPass => "s at start-up",
            Self::StartupTime => "s to start",
            Self::Memory => "MB",
            Self::Lateness => "ms late at p99",
            Self::SnapshotLateness => "ms late at p99 under a snapshot",
            Self::BurstTime => "ms to start a burst",
            Self::LedgerSize => "bytes/row",
            Self::Latency => "ms",
            Self::FinalLatency => "ms in the last tenth",
            Self::DrainTime => "s",
            Self::ReplicaLag => "s of lag at most",
            Self::ReplicaUsage => "of the replica's rate",
            Self::LargestShare => "% on the busiest node",
        }
    }
}

impl Trial {
    /// Sleeps take the same time in every run, and one steady state has minutes of samples.
    pub fn is_single_run(&self) -> bool {
        matches!(self.method, Method::Sleeps(_) | Method::BalancedSleeps(_))
            || matches!(self.variant, BenchmarkVariant::SteadyState(_))
    }

    pub async fn run(&self, tables: &mut Tables) -> Result<Sample> {
        if let BenchmarkVariant::Idle(window) = self.variant {
            return self.measure_idle_load(tables, window).await;
        } else if let BenchmarkVariant::DueTimes(scale) = self.variant {
            return self.measure_due_times(tables, scale).await;
        } else if let BenchmarkVariant::IdleShards(window) = self.variant {
            return self.measure_idle_shards(tables, window).await;
        } else if self.variant == BenchmarkVariant::SlowReplica {
            return self.measure_slow_replica().await;
        } else if let BenchmarkVariant::IdleJobs(window) = self.variant {
            return self.measure_idle_jobs(window).await;
        }
        let (db, expected) = tables.create_database(self.table).await?;
        match (self.method, self.variant) {
            (Method::BareUpdate, _) => self.measure_bare_update(&db, expected).await,
            (_, BenchmarkVariant::SingleInserts { rows, notify }) => {
                self.measure_latency(&db, rows, notify).await
            }
            (_, BenchmarkVariant::Tenants { has_small_tenants }) => {
                self.measure_tenants(&db, expected, has_small_tenants).await
            }
            (_, BenchmarkVariant::Restart) => self.measure_restart(&db, expected).await,
            (_, BenchmarkVariant::Takeover) => self.measure_takeover(&db).await,
            (_, BenchmarkVariant::DependentRounds(round_count)) => {
                self.measure_dependent_rounds(&db, round_count).await
            }
            (_, BenchmarkVariant::Trickle(row_count)) => {
                self.measure_trickle(&db, expected, row_count).await
            }
            (_, BenchmarkVariant::Burst) => self.measure_burst(&db, expected).await,
            (_, BenchmarkVariant::SteadyState(duration)) => {
                self.measure_steady_state(&db, duration).await
            }
            _ => self.measure_drain(&db, expected).await,
        }
    }

    async fn measure_drain(&self, db: &Db, expected: RowTotals) -> Result<Sample> {
        let (mut observer, mut snapshot_connection) =
            (db.open_connection().await, db.open_connection().await);
        let proxy = match self.variant {
            BenchmarkVariant::Proxy(delay) => Some(DelayProxy::start(db.get_url(), delay).await?),
            _ => None,
        };
        let url = proxy.as_ref().map_or(db.get_url(), |proxy| &proxy.url);
        let mut workers = WorkerGroup::start(self, url).await?;
        let failures = if self.table.shape == TableShape::AfterFailures {
            self.table.count_preceding_keys()
        } else {
            0
        };
        workers
            .wait_for_count(failures, |counters| counters.untimed_call_count)
            .await?;
        if self.variant == BenchmarkVariant::Snapshot {
            snapshot_connection
                .exec("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1 FROM payouts")
                .await;
        }
        let server = match self.table.dialect {
            Dialect::Postgres => Some(ServerProcess::find(&mut observer, Dialect::Postgres).await?),
            _ => None,
        };
        let server_time = || {
            server
                .as_ref()
                .map(ServerProcess::read_cpu_seconds)
                .transpose()
        };

        let started_at = self.table.publish_rows(&mut observer).await;
        workers.start_work().await?;
        let before = server_time()?;
        let counters = workers
            .wait_for_count(expected.row_count, |counters| counters.row_count)
            .await?;
        let ended = match self.method {
            Method::Sleeps(_)
            | Method::BalancedSleeps(_)
            | Method::Library(Job::Once | Job::Rounds) => counters.last_micros,
            _ => self.wait_until_drained(&mut observer).await?,
        };
        let after = server_time()?;
        let micros = match self.variant {
            BenchmarkVariant::HandlerClock => counters.last_micros - counters.first_micros,
            _ => ended - started_at,
        };

        let rounds = self.method == Method::Library(Job::Rounds);
        if rounds {
            // The next round begins only when this one has no pending rows.
            workers
                .wait_for_count(1, |counters| counters.untimed_call_count)
                .await?;
        }
        let memory = workers.read_peak_memory()?;
        let counters = workers.stop().await?;
        verify_handled_rows(&counters, expected)?;
        ensure!(
            rounds || counters.untimed_call_count == failures,
            "{} calls were outside the timed rows, expected {failures}: a row was retried early",
            counters.untimed_call_count
        );
        if let Method::Library(Job::Pay | Job::PayBatch)
        | Method::SkipLocked {
            inserts_payouts: true,
            ..
        } = self.method
        {
            let paid = RowTotals::query(db, "order_id", "payouts").await;
            ensure!(
                paid == expected,
                "the payouts are {paid:?}, not {expected:?}"
            );
        }
        let mut sample = compute_rates(expected, micros);
        sample.push((Metric::Memory, memory));
        if let Some((before, after)) = before.zip(after) {
            sample.push((
                Metric::DatabaseTime,
                (after - before) * 1e6 / expected.row_count as f64,
            ));
        }
        Ok(sample)
    }

    /// Waits until no row is unfinished, and returns the send time of the query that showed it.
    pub async fn wait_until_drained(&self, observer: &mut Connection) -> Result<i64> {
        let started_at = Instant::now();
        loop {
            let sent_at = get_current_micros();
            if observer
                .query_strings(&self.table.build_unfinished_query())
                .await
                .is_empty()
            {
                return Ok(sent_at);
            }
            ensure!(
                started_at.elapsed() < WAIT_TIMEOUT,
                "rows are still unfinished after {WAIT_TIMEOUT:?}"
            );
            sleep(Duration::from_millis(2)).await;
        }
    }

    /// One `UPDATE`, split evenly among the trial's connections.
    async fn measure_bare_update(&self, db: &Db, expected: RowTotals) -> Result<Sample> {
        let mut observer = db.open_connection().await;
        let size = expected.row_count / self.processes as i64 + 1;
        let mut shares = Vec::new();
        for first in (0..=expected.row_count).step_by(size as usize) {
            let mut connection = db.open_connection().await;
            let keys = format!("id >= {first} AND id < {}", first + size);
            let update =
                format!("UPDATE orders SET status = 'settled' WHERE status = 'paid' AND {keys}");
            shares.push(async move { connection.exec(&update).await });
        }
        let started_at = self.table.publish_rows(&mut observer).await;
        futures_util::future::join_all(shares).await;
        let micros = get_current_micros() - started_at;
        let settled = RowTotals::query(db, "id", "orders WHERE status = 'settled'").await;
        ensure!(settled == expected, "settled {settled:?}, not {expected:?}");
        Ok(compute_rates(expected, micros))
    }

    async fn measure_idle_load(&self, tables: &mut Tables, window: Duration) -> Result<Sample> {
        let db = match tables.idle.clone() {
            Some(db) => db,
            None => {
                let (db, expected) = tables.create_database(self.table).await?;
                self.table
                    .publish_rows(&mut db.open_connection().await)
                    .await;
                let once = Self {
                    method: Method::Library(Job::Once),
                    ..*self
                };
                let mut workers = WorkerGroup::start(&once, db.get_url()).await?;
                workers
                    .wait_for_count(expected.row_count, |counters| counters.row_count)
                    .await?;
                verify_handled_rows(&workers.stop().await?, expected)?;
                db.exec("VACUUM ANALYZE").await;
                db.exec("CHECKPOINT").await;
                tables.idle.insert(db).clone()
            }
        };
        let server = ServerProcess::find(&mut db.open_connection().await, db.get_dialect()).await?;
        let before = server.read_cpu_seconds()?;
        let mut workers = WorkerGroup::start(self, db.get_url()).await?;
        // After start-up, a node scans all of its rows without delay.
        let started_at = Instant::now();
        while server.measure_load(Duration::from_secs(1)).await? > 30.0 {
            ensure!(
                started_at.elapsed() < 4 * WAIT_TIMEOUT,
                "timed out waiting for the first scan to end"
            );
        }
        let first_pass = server.read_cpu_seconds()? - before;
        let load = server.measure_load(window).await?;
        // Check that the nodes still scan, or a stalled one would score best. The ledger needs a
        // new key.
        let id = self.table.rows + 1 + get_current_micros() / 1_000_000 % 1_000_000;
        db.exec(&format!(
            "INSERT INTO orders VALUES ({id}, 1, 1, 'disputed', 'new')"
        ))
        .await;
        workers
            .wait_for_count(1, |counters| counters.row_count)
            .await?;
        verify_handled_rows(
            &workers.stop().await?,
            RowTotals::query(&db, "id", &format!("orders WHERE id = {id}")).await,
        )?;
        db.exec(&format!("DELETE FROM orders WHERE id = {id}"))
            .await;
        Ok(vec![
            (Metric::DatabaseLoad, load),
            (Metric::FirstPass, first_pass),
        ])
    }

    /// Times each row from just before its `COMMIT` is sent until its handler runs.
    async fn measure_latency(&self, db: &Db, rows: i64, notify: bool) -> Result<Sample> {
        let mut observer = db.open_connection().await;
        self.table.publish_rows(&mut observer).await;
        let mut workers = WorkerGroup::start(self, db.get_url()).await?;
        workers.start_work().await?;
        if let Method::Peer(_) = self.method {
            // The queue must first start listening, and finish its initial jobs.
            workers
                .wait_for_count(self.table.rows, |counters| counters.row_count)
                .await?;
            self.wait_until_drained(&mut observer).await?;
            sleep(Duration::from_millis(300)).await;
        }
        let initial_count = workers
            .wait_for_count(0, |counters| counters.row_count)
            .await?
            .row_count;
        let mut application = PgConnection::connect(db.get_url()).await?;
        let mut delays = Vec::new();
        for n in 1..=rows {
            // The delays span a whole poll interval, so that rows arrive at every phase of it.
            let delay_range = if notify { 5..25 } else { 50..200 };
            sleep(Duration::from_millis(fastrand::u64(delay_range))).await;
            let id = self.table.rows + n;
            let mut tx = application.begin().await?;
            let insert = "INSERT INTO orders VALUES ($1, 1, 1, 'paid', 'new')";
            sqlx::query(insert).bind(id).execute(&mut *tx).await?;
            match self.method {
                Method::Library(job) if notify => {
                    nacos_partition::notify(&mut *tx, job.get_names()[0]).await?
                }
                Method::Library(_) => {}
                _ => {
                    let add =
                        "SELECT 1 FROM orders, graphile_worker.add_job('order', to_json(orders))";
                    tx.execute(AssertSqlSafe(format!("{add} WHERE orders.id = {id}")))
                        .await?;
                }
            }
            let sent = get_current_micros();
            tx.commit().await?;
            // Polling immediately would compete with the worker for a core.
            sleep(Duration::from_millis(15)).await;
            let counters = workers
                .wait_for_count(initial_count + n, |counters| counters.row_count)
                .await?;
            delays.push((counters.last_micros - sent) as f64 / 1000.0);
        }
        self.wait_until_drained(&mut observer).await?;
        let handled = format!("orders WHERE id > {}", self.table.rows - initial_count);
        verify_handled_rows(
            &workers.stop().await?,
            RowTotals::query(db, "id", &handled).await,
        )?;
        Ok(vec![(Metric::Latency, compute_median(&delays))])
    }
}

fn compute_rates(expected: RowTotals, micros: i64) -> Sample {
    let micros_per_row = micros as f64 / expected.row_count as f64;
    vec![
        (Metric::Rate, 1e6 / micros_per_row),
        (Metric::TimePerRow, micros_per_row),
        (Metric::DrainTime, micros as f64 / 1e6),
    ]
}

pub fn verify_handled_rows(counters: &Counters, expected: RowTotals) -> Result<()> {
    let handled = RowTotals {
        row_count: counters.row_count,
        checksum: counters.checksum,
    };
    ensure!(
        handled == expected,
        "the audit failed: handled {handled:?}, not {expected:?}"
    );
    Ok(())
}
