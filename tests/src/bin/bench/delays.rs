//! The trials that time a takeover, and the start of a dependent round.

use std::time::Duration;

use anyhow::{Result, ensure};
use nacos_partition_tests::Db;
use tokio::time::sleep;

use crate::report::compute_median;
use crate::table::{LONG_NOTE, RowTotals};
use crate::trial::{Metric, Sample, Trial, verify_handled_rows};
use crate::worker::counters::get_current_micros;
use crate::worker_group::WorkerGroup;

const LONG_CALLS_PER_NODE: i64 = 4;
const TIMED_ROW_COUNT: i64 = 300;

impl Trial {
    /// Times from a node's kill until the others have handled rows of every share, which are
    /// inserted just after the kill.
    pub async fn measure_takeover(&self, db: &Db) -> Result<Sample> {
        let insert_rows = async |first_key: i64, row_count: i64, note: &str| {
            let last_key = first_key + row_count - 1;
            db.exec(&format!(
                "INSERT INTO orders SELECT n, 1, 1, 'paid', '{note}' \
                 FROM generate_series({first_key}, {last_key}) n"
            ))
            .await;
        };
        let mut observer = db.open_connection().await;
        self.table.publish_rows(&mut observer).await;
        let mut workers = WorkerGroup::start(self, db.get_url()).await?;
        let long_call_count = LONG_CALLS_PER_NODE * self.processes as i64;
        insert_rows(self.table.rows + 1, long_call_count, LONG_NOTE).await;
        workers
            .wait_for_count(long_call_count, |counters| counters.untimed_call_count)
            .await?;
        // The delays span a renewal interval, so that the kill comes at every phase of it.
        sleep(Duration::from_millis(fastrand::u64(1500..2167))).await;

        let killed_at = get_current_micros();
        workers.kill_one().await?;
        let first_key = self.table.rows + long_call_count + 1;
        insert_rows(first_key, TIMED_ROW_COUNT, "new").await;
        let counters = workers
            .wait_for_count(TIMED_ROW_COUNT, |counters| counters.row_count)
            .await?;
        let expected_count = long_call_count - LONG_CALLS_PER_NODE;
        ensure!(
            counters.untimed_call_count == expected_count,
            "the surviving nodes made {} long calls, expected {expected_count}: a reserved row ran",
            counters.untimed_call_count
        );
        let expected = RowTotals::query(db, "id", &format!("orders WHERE id >= {first_key}")).await;
        verify_handled_rows(&workers.stop().await?, expected)?;
        let millis = (counters.last_micros - killed_at) as f64 / 1000.0;
        Ok(vec![(Metric::Latency, millis)])
    }

    /// Times from the call of a parent round's `after_round`, which precedes the round's end, to
    /// the dependent round's first handler call.
    pub async fn measure_dependent_rounds(&self, db: &Db, round_count: i64) -> Result<Sample> {
        db.exec("CREATE TABLE round_events (scheduled_at BIGINT, is_parent BOOL, micros BIGINT)")
            .await;
        let mut workers = WorkerGroup::start(self, db.get_url()).await?;
        let mut observer = db.open_connection().await;
        let published_at = self.table.publish_rows(&mut observer).await;
        // A round that was open when the rows were published is not measured.
        let call_count = (round_count + 1) * self.table.rows;
        workers
            .wait_for_count(call_count, |counters| counters.row_count)
            .await?;
        workers.stop().await?;
        let delays = db
            .query_ints(&format!(
                "SELECT MIN(dependent.micros) - parent.micros FROM round_events parent \
                 JOIN round_events dependent USING (scheduled_at) \
                 WHERE parent.is_parent AND NOT dependent.is_parent AND parent.micros > {published_at} \
                 GROUP BY parent.micros HAVING COUNT(*) = {}",
                self.table.rows
            ))
            .await;
        ensure!(
            delays.len() as i64 >= round_count && delays.iter().all(|delay| *delay > 0),
            "expected {round_count} complete dependent rounds after their parents, got the delays {delays:?} µs"
        );
        let millis = Vec::from_iter(delays.iter().map(|delay| *delay as f64 / 1000.0));
        Ok(vec![(Metric::Latency, compute_median(&millis))])
    }
}
