//! Rows that arrive at a fixed rate, whether or not the workers keep up.

use std::time::Duration;

use anyhow::Result;

use crate::worker::counters::get_current_micros;

/// Calls `insert` with each index below `count` and its scheduled time in Unix microseconds.
/// Latency is measured from that time, so that it includes the delay of a late insert.
pub async fn insert_at_fixed_rate(
    count: i64,
    interval: Duration,
    mut insert: impl AsyncFnMut(i64, i64) -> Result<()>,
) -> Result<()> {
    let started_at = get_current_micros();
    for index in 0..count {
        let scheduled_at = started_at + index * interval.as_micros() as i64;
        let wait_micros = (scheduled_at - get_current_micros()).max(0);
        tokio::time::sleep(Duration::from_micros(wait_micros as u64)).await;
        insert(index, scheduled_at).await?;
    }
    Ok(())
}
