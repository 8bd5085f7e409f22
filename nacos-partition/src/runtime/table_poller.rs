//! Polls the tables of many idle jobs or shards in one statement, which costs the database less than a seek in each.
//!
//! It only postpones the tables' own polls, so they take over whenever it fails.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{JobHandle, Supervisor};
use crate::engine::Event;
use crate::sql::statements::reads::keys::MAX_POLLED_TABLES;

/// With fewer idle tables, the extra round trip before a new row is read saves little.
pub(crate) const MIN_POLLED_TABLES: usize = 4;

/// Includes the wait for a connection.
const POLL_TIMEOUT: Duration = Duration::from_secs(5);

/// The time for each table beyond which a poll is slow, as it is without an index on `filter`.
const FREE_TIME_PER_TABLE: Duration = Duration::from_millis(2);

/// The delay after a slow poll, as a multiple of the excess time.
const DELAY_FACTOR: u32 = 30;

/// How long the tables of a failed statement poll alone, as after a lock or an error in `filter`.
const FAILURE_DELAY: Duration = Duration::from_secs(15);

/// A lower `poll` takes effect within this time.
const MAX_SLEEP: Duration = Duration::from_secs(1);

struct PolledTable {
    handle: Arc<JobHandle>,
    /// After a failure, and between the polls of a job whose `poll` is longer than the others'.
    excluded_until: Instant,
}

/// Polls `tables`, which are in one database, until they are halted.
pub(crate) async fn poll_tables(tables: Vec<Arc<JobHandle>>, supervisor: Arc<Supervisor>) {
    if tables.len() < MIN_POLLED_TABLES {
        return;
    }
    let first = tables[0].clone();
    let build_table = |handle| PolledTable {
        handle,
        excluded_until: Instant::now(),
    };
    let mut tables = Vec::from_iter(tables.into_iter().map(build_table));
    let run_polls = async {
        loop {
            let started_at = Instant::now();
            let min_poll = find_min_poll(&tables);
            let excess_time = poll_idle_tables(&mut tables, min_poll).await;
            let get_interval = || find_min_poll(&tables).max(excess_time * DELAY_FACTOR);
            while let Some(remaining) = get_interval().checked_sub(started_at.elapsed()) {
                tokio::time::sleep(remaining.min(MAX_SLEEP)).await;
            }
        }
    };
    let name = format!("the table poller of job `{}`", first.get_name());
    let task = supervisor.run_task(&name, run_polls);
    first.halted.run_until_cancelled(task).await;
}

fn find_min_poll(tables: &[PolledTable]) -> Duration {
    let polls = tables.iter().map(|it| it.handle.get_settings().poll);
    polls.min().unwrap_or_default()
}

/// Returns the time by which the successful statements have exceeded their free time.
async fn poll_idle_tables(tables: &mut [PolledTable], min_poll: Duration) -> Duration {
    let now = Instant::now();
    let is_idle = |table: &&mut PolledTable| {
        table.excluded_until <= now && table.handle.with_engine(|it| it.can_share_poll(now))
    };
    let mut idle_tables = Vec::from_iter(tables.iter_mut().filter(is_idle));
    let (mut total_time, mut table_count) = (Duration::ZERO, 0);
    if idle_tables.len() < MIN_POLLED_TABLES {
        return total_time;
    }
    for chunk in idle_tables.chunks_mut(MAX_POLLED_TABLES) {
        let (job, sent_at) = (chunk[0].handle.get_name().to_owned(), Instant::now());
        let schemas = Vec::from_iter(chunk.iter().map(|table| &*table.handle.prepared.table));
        let poll = chunk[0]
            .handle
            .prepared
            .table
            .database
            .poll_tables(&schemas);
        let result = tokio::time::timeout(POLL_TIMEOUT, poll).await;
        let Ok(Ok(matches)) = result else {
            tracing::debug!(job, ?result, "could not poll idle tables together");
            (chunk.iter_mut()).for_each(|it| it.excluded_until = Instant::now() + FAILURE_DELAY);
            continue;
        };
        (total_time, table_count) = (total_time + sent_at.elapsed(), table_count + chunk.len());
        for (table, has_match) in chunk.iter_mut().zip(matches) {
            let poll = table.handle.get_settings().poll;
            table.excluded_until = now + poll.saturating_sub(min_poll);
            let name = &table.handle.prepared.table.path.1;
            tracing::trace!(
                job,
                table = name,
                has_match,
                "polled with other idle tables"
            );
            (table.handle).handle_event(Event::TablePolled { sent_at, has_match });
        }
    }
    total_time.saturating_sub(FREE_TIME_PER_TABLE * table_count as u32)
}
