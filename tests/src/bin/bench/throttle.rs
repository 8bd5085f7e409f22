//! The scenarios `throttle-replica` and `throttle-cost`.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nacos_partition_tests::{Connection, Db, Server, WAIT_TIMEOUT};
use tokio::time::sleep;

use crate::report::Target::{AtLeast, AtMost};
use crate::scenarios::{Comparison, build_library_trial, compare_rates, measure_metric};
use crate::table::{RowTotals, Table, TableShape};
use crate::trial::{BenchmarkVariant, Metric, Sample, Trial, verify_handled_rows};
use crate::worker::Job;
use crate::worker_group::WorkerGroup;

/// The replica applies this part of the log rate of an unthrottled drain.
const REPLICA_SPEED: f64 = 1.0 / 3.0;

/// The time that the replica needs for the backfill. Unthrottled, the lag would reach two thirds of it.
const REPLAY_SECONDS: f64 = 25.0;
const MAX_ROW_COUNT: i64 = 4_000_000;

/// The replica cannot save up more than this much of its rate while it has nothing to apply.
const MAX_CREDIT: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// While the replica replays a backlog, which it does far faster than its rate allows.
const REPLAY_POLL_INTERVAL: Duration = Duration::from_millis(1);

pub fn build_comparisons(scale: f64) -> Vec<Comparison> {
    let build_table = |rows| Table::new_scaled(rows, scale, TableShape::Plain);
    let build_trial = |name, job| build_library_trial(name, job, build_table(2_000_000));
    let (enabled, disabled) = (
        build_trial("Throttling on", Job::Noop),
        build_trial("Throttling off", Job::Unthrottled),
    );
    let name = "A replica at a third of the speed";
    let backfill = build_library_trial(name, Job::Noop, build_table(1_000_000))
        .with_variant(BenchmarkVariant::SlowReplica);
    vec![
        measure_metric("throttle-replica", Metric::ReplicaLag, backfill).with_target(AtMost(10.0)),
        measure_metric("throttle-replica", Metric::ReplicaUsage, backfill)
            .with_target(AtLeast(0.8)),
        compare_rates("throttle-cost", enabled, disabled).with_target(AtLeast(0.97)),
    ]
}

/// Sessions on a primary and its replica.
struct Replication {
    primary: Connection,
    replica: Connection,
}

impl Trial {
    /// Measures the log rate of an unthrottled drain of the trial's table. Then runs a backfill
    /// while the replica is held to a part of that rate.
    pub async fn measure_slow_replica(&self) -> Result<Sample> {
        let (primary, replica) = Server::start_postgres_with_replica().await;
        let mut replication = Replication {
            primary: Connection::open(primary.get_url()).await,
            replica: Connection::open(replica.get_url()).await,
        };
        let unthrottled = build_library_trial(self.name, Job::Unthrottled, self.table);
        let calibration = unthrottled.run_backfill(&primary, &mut replication, f64::INFINITY);
        let calibration = calibration.await?;
        let byte_rate = calibration.byte_count / calibration.drain_seconds * REPLICA_SPEED;
        let row_rate = self.table.rows as f64 / calibration.drain_seconds * REPLICA_SPEED;
        let mut trial = *self;
        trial.table.rows = ((row_rate * REPLAY_SECONDS) as i64).min(MAX_ROW_COUNT);
        let backfill = trial.run_backfill(&primary, &mut replication, byte_rate);
        let backfill = backfill.await?;
        // Rows that write more log than in the calibration slow the replica by as much.
        let usage = backfill.byte_count / backfill.replay_seconds / byte_rate;
        Ok(vec![
            (Metric::ReplicaLag, backfill.max_lag.as_secs_f64()),
            (Metric::ReplicaUsage, usage),
            (
                Metric::Rate,
                trial.table.rows as f64 / backfill.replay_seconds,
            ),
        ])
    }

    async fn run_backfill(
        &self,
        primary: &Server,
        replication: &mut Replication,
        byte_rate: f64,
    ) -> Result<Backfill> {
        let (db, table) = (Db::create_on_server(primary.get_url()).await, self.table);
        let mut observer = db.open_connection().await;
        table.create_indexed_table(&mut observer, "orders").await;
        db.exec(&table.build_create_table("staged", table.get_table_options()))
            .await;
        (table.insert_rows(&db, "staged", [1, table.rows], "'paid'", "'note'")).await;
        db.exec(&table.build_create_index("staged")).await;
        db.exec("VACUUM ANALYZE staged").await;
        db.exec("CHECKPOINT").await;
        replication.wait_for_replay().await?;
        let mut workers = WorkerGroup::start(self, db.get_url()).await?;

        let first_position = replication.read_primary_position().await;
        table.publish_rows(&mut observer).await;
        let started_at = Instant::now();
        let last_position = std::cell::Cell::new(None);
        let drain = async {
            (workers.wait_for_count(table.rows, |counters| counters.row_count)).await?;
            self.wait_until_drained(&mut observer).await?;
            let position = read_position(&mut observer, "pg_current_wal_flush_lsn").await;
            last_position.set(Some(position));
            anyhow::Ok((position, started_at.elapsed()))
        };
        let replay = replication.limit_replay(byte_rate, || last_position.get());
        let ((position, drain_time), max_lag) = tokio::try_join!(drain, replay)?;
        let replay_time = started_at.elapsed();
        let expected = RowTotals::from_keys(1..table.rows + 1);
        verify_handled_rows(&workers.stop().await?, expected)?;
        Ok(Backfill {
            byte_count: position - first_position,
            drain_seconds: drain_time.as_secs_f64(),
            replay_seconds: replay_time.as_secs_f64(),
            max_lag,
        })
    }
}

struct Backfill {
    byte_count: f64,
    drain_seconds: f64,
    /// Until the replica had applied the last row.
    replay_seconds: f64,
    max_lag: Duration,
}

impl Replication {
    async fn read_primary_position(&mut self) -> f64 {
        read_position(&mut self.primary, "pg_current_wal_flush_lsn").await
    }

    async fn wait_for_replay(&mut self) -> Result<()> {
        let position = self.read_primary_position().await;
        let replay = self.limit_replay(f64::INFINITY, || Some(position));
        replay.await.map(drop)
    }

    /// Pauses the replay whenever it is ahead of `byte_rate`, until it has reached the position
    /// that `get_end` returns. Returns the highest age of a write that it had not applied.
    async fn limit_replay(
        &mut self,
        byte_rate: f64,
        get_end: impl Fn() -> Option<f64>,
    ) -> Result<Duration> {
        let (mut writes, mut max_lag) = (VecDeque::new(), Duration::ZERO);
        let (mut allowed, mut polled_at) = (self.read_primary_position().await, Instant::now());
        let mut is_paused = false;
        loop {
            let written = self.read_primary_position().await;
            let replayed = read_position(&mut self.replica, "pg_last_wal_replay_lsn").await;
            let now = Instant::now();
            writes.push_back((polled_at, written));
            while writes.pop_front_if(|(_, end)| *end <= replayed).is_some() {}
            max_lag = max_lag.max(writes.front().map_or_default(|(at, _)| now - *at));
            ensure!(max_lag < WAIT_TIMEOUT, "the lag has reached {max_lag:?}");
            allowed += byte_rate * (now - std::mem::replace(&mut polled_at, now)).as_secs_f64();
            allowed = allowed.min(replayed + byte_rate * MAX_CREDIT.as_secs_f64());
            if is_paused != (replayed > allowed) {
                is_paused = !is_paused;
                let action = if is_paused { "pause" } else { "resume" };
                let sql = format!("SELECT pg_wal_replay_{action}()");
                self.replica.exec(&sql).await;
            }
            if !is_paused && get_end().is_some_and(|end| replayed >= end) {
                return Ok(max_lag);
            }
            let is_replaying = !is_paused && written > allowed;
            sleep(if is_replaying {
                REPLAY_POLL_INTERVAL
            } else {
                POLL_INTERVAL
            })
            .await;
        }
    }
}

/// In bytes.
async fn read_position(connection: &mut Connection, function: &str) -> f64 {
    let sql = format!("SELECT {function}() - '0/0'");
    let position = connection.query_strings(&sql).await.remove(0);
    position.parse().expect("a position is a number")
}
