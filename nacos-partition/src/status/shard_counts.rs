//! The row counts of a job's shards. Each refresh counts only some of them, so that its cost does
//! not grow with their number.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::reader::{PARKED_ROW_LIMIT, RETRYING_ROW_LIMIT, read_row_stats};
use super::shards::{ShardGroup, ShardList, format_names};
use super::{Count, RowStats, StoredJob};
use crate::model::{JobId, Phase};
use crate::storage::{FailureStatus, Table};

/// A refresh recounts at most this many shards that were empty, while their job is idle.
const MAX_EMPTY_SHARD_COUNT: usize = 32;

/// Bounds the load and the duration of one refresh of one job.
#[derive(Clone, Copy)]
pub(crate) struct CountLimits {
    pub(super) listing_timeout: Duration,
    /// No count starts later than this after the first.
    duration: Duration,
    concurrency: usize,
    /// Whether to observe the leases until each node is known to be up or down.
    pub(super) waits_for_liveness: bool,
}

impl CountLimits {
    /// A node shares its connections with its jobs, and refreshes periodically.
    pub const NODE: Self = Self {
        listing_timeout: Duration::from_secs(3),
        duration: Duration::from_millis(500),
        concurrency: 1,
        waits_for_liveness: false,
    };
    pub const COMMAND: Self = Self {
        listing_timeout: Duration::from_secs(5),
        duration: Duration::from_secs(8),
        concurrency: super::shards::SHARD_CONCURRENCY,
        waits_for_liveness: true,
    };
}

/// The shards of a job in one database.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DatabaseStatus {
    /// `None` for `[database]`.
    pub name: Option<String>,
    /// The number of shards.
    pub shards: usize,
    /// Shards that cannot be read.
    pub unreadable: usize,
    /// Shards that have not been counted yet.
    pub uncounted: usize,
    /// The age of the oldest count.
    pub age_ms: u64,
    /// The sum of the shards' backlogs.
    pub backlog: Count,
    /// The sum of their retrying rows.
    pub retrying: Count,
    /// The sum of their parked rows.
    pub parked: Count,
    /// Why shards cannot be read.
    pub problem: Option<String>,
}

type TableOwner = dyn AsRef<Table> + Send + Sync;

/// The tables that this node's jobs have resolved, by database name and id.
#[derive(Default)]
pub(crate) struct NodeTables(HashMap<(Option<String>, JobId), Weak<TableOwner>>);

impl NodeTables {
    pub fn new(owners: Vec<Arc<impl AsRef<Table> + Send + Sync + 'static>>) -> Self {
        let mut tables = Self::default();
        for owner in owners {
            let table: &Table = (*owner).as_ref();
            let key = (table.database.config.name.clone(), table.job_id);
            tables
                .0
                .insert(key, Arc::downgrade(&(owner as Arc<TableOwner>)));
        }
        tables
    }

    fn find_table(&self, shard: &StoredJob) -> Option<Arc<TableOwner>> {
        let key = (shard.database.config.name.clone(), shard.id);
        let owner = self.0.get(&key)?.upgrade()?;
        ((*owner).as_ref().spec == shard.spec).then_some(owner)
    }
}

/// The latest count of each shard of one job, by the shard's name.
#[derive(Default)]
pub(super) struct ShardCounts(HashMap<String, ShardEntry>);

struct ShardEntry {
    /// Unless the node has it. Resolving a table costs more than counting an idle one.
    table: Option<Arc<Table>>,
    rows: RowStats,
    counted_at: Instant,
    version: ShardVersion,
}

/// Changes when a round, a command or a first failure has changed the shard's counts.
type ShardVersion = (Phase, i64, bool);

fn get_version(shard: &StoredJob) -> ShardVersion {
    let record = &shard.record;
    (record.phase, record.request_count, shard.may_have_failures)
}

/// In descending order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    Outdated,
    Active,
    Empty,
}

impl ShardCounts {
    /// Counts shards of `list` in the order of their priority, and then of their counts' age.
    pub async fn refresh_counts(
        &mut self,
        list: &ShardList,
        node_tables: &NodeTables,
        is_job_idle: bool,
        limits: CountLimits,
    ) {
        let mut previous = std::mem::take(&mut self.0);
        let mut queue = Vec::new();
        for shard in list.iter() {
            let entry = previous.remove_entry(shard.get_shard_name());
            let rank = match &entry {
                None => (Priority::Outdated, None),
                Some((_, it)) => (it.get_priority(shard, is_job_idle), Some(it.counted_at)),
            };
            queue.push((
                rank,
                shard,
                entry.as_ref().and_then(|(_, it)| it.table.clone()),
            ));
            self.0.extend(entry);
        }
        queue.sort_by_key(|(rank, ..)| *rank);
        let active_count = queue.partition_point(|((priority, _), ..)| *priority < Priority::Empty);
        queue.truncate(active_count + MAX_EMPTY_SHARD_COUNT);

        let (deadline, mut counts) = (Instant::now() + limits.duration, Vec::new());
        for (_, shard, table) in queue {
            let entry = self.0.get(shard.get_shard_name());
            let finished = entry.filter(|it| {
                it.rows.backlog == Count::Exact(0) && it.version == get_version(shard)
            });
            let final_done_count = finished.map(|it| it.rows.done);
            counts.push(count_shard(
                shard,
                table,
                final_done_count,
                node_tables,
                deadline,
            ));
        }
        let mut counts = stream::iter(counts).buffer_unordered(limits.concurrency);
        while let Some(entry) = counts.next().await {
            self.0.extend(entry);
        }
    }

    /// The sums over the shards of `job`, in which a shard without a count is unknown.
    pub fn build_row_stats(&self, job: &StoredJob, list: &ShardList) -> RowStats {
        let databases = Vec::from_iter(list.0.iter().map(|it| self.build_database_status(it)));
        let problems = Vec::from_iter(databases.iter().filter_map(|it| it.problem.clone()));
        let entries = list.iter().filter_map(|it| self.0.get(it.get_shard_name()));
        let failures = entries.flat_map(|entry| &entry.rows.failures);
        let (mut retrying, parked): (Vec<_>, Vec<_>) =
            failures.partition(|row| row.state == FailureStatus::Retrying);
        retrying.sort_by_key(|row| row.next_at);
        let failures = (parked.into_iter().take(PARKED_ROW_LIMIT as usize))
            .chain(retrying.into_iter().take(RETRYING_ROW_LIMIT as usize));
        let paused = Vec::from_iter(list.iter().filter(|it| it.record.pause_reason.is_some()));
        let paused_names = Vec::from_iter(paused.iter().map(|it| it.get_shard_name()));
        let round = &job.record.round;
        let nodes =
            BTreeSet::from_iter(list.iter().flat_map(|it| &it.shares).map(|(node, _)| *node));
        let sum_part = |node| {
            (
                node,
                self.sum_counts(&list.0, |_, rows| rows.get_backlog_part(node)),
            )
        };
        RowStats {
            backlog_parts: nodes.into_iter().map(sum_part).collect(),
            backlog: self.sum_counts(&list.0, |_, rows| rows.backlog),
            retrying: self.sum_counts(&list.0, |_, rows| rows.retrying),
            parked: self.sum_counts(&list.0, |_, rows| rows.parked),
            skipped: self.sum_counts(&list.0, |_, rows| rows.skipped),
            done: match job.is_between_rounds() {
                true => Count::Exact(round.done),
                false => self.sum_counts(&list.0, |shard, rows| {
                    let is_in_round =
                        !job.spec.kind.is_scheduled() || shard.record.round.number == round.number;
                    if is_in_round {
                        rows.done
                    } else {
                        Count::Exact(0)
                    }
                }),
            },
            failures: failures.cloned().collect(),
            problem: (!problems.is_empty()).then(|| problems.join("; ")),
            shard_pause_reason: paused.first().and_then(|shard| {
                let reason = shard.record.pause_reason.as_ref()?;
                Some(format!(
                    "shard(s) {}: {reason}",
                    format_names(&paused_names)
                ))
            }),
            databases,
            ..RowStats::default()
        }
    }

    fn build_database_status(&self, group: &ShardGroup) -> DatabaseStatus {
        let entries = group.shards.iter();
        let entries = Vec::from_iter(entries.filter_map(|it| self.0.get(it.get_shard_name())));
        let problems = Vec::from_iter(entries.iter().filter_map(|it| it.rows.problem.as_ref()));
        let age = entries.iter().map(|it| it.counted_at.elapsed()).max();
        let groups = std::slice::from_ref(group);
        DatabaseStatus {
            name: group.database.clone(),
            shards: group.shard_count,
            unreadable: group.shard_count - group.shards.len() + problems.len(),
            uncounted: group.shards.len() - entries.len(),
            age_ms: age.unwrap_or_default().as_millis() as u64,
            backlog: self.sum_counts(groups, |_, rows| rows.backlog),
            retrying: self.sum_counts(groups, |_, rows| rows.retrying),
            parked: self.sum_counts(groups, |_, rows| rows.parked),
            problem: group
                .problem
                .clone()
                .or(problems.first().map(|&it| it.clone())),
        }
    }

    fn sum_counts(
        &self,
        groups: &[ShardGroup],
        get_count: impl Fn(&StoredJob, &RowStats) -> Count,
    ) -> Count {
        let shards = groups.iter().flat_map(|group| &group.shards);
        let counts = shards.map(|shard| match self.0.get(shard.get_shard_name()) {
            Some(entry) => get_count(shard, &entry.rows),
            None => Count::Unknown,
        });
        let has_missing_shards = groups.iter().any(|it| it.shards.len() < it.shard_count);
        counts
            .chain(has_missing_shards.then_some(Count::Unknown))
            .sum()
    }
}

impl ShardEntry {
    fn get_priority(&self, shard: &StoredJob, is_job_idle: bool) -> Priority {
        if self.version != get_version(shard) {
            Priority::Outdated
        } else if !is_job_idle || shard.may_have_failures || self.rows.backlog != Count::Exact(0) {
            Priority::Active
        } else {
            Priority::Empty
        }
    }
}

/// Returns `None` after `deadline`.
async fn count_shard(
    shard: &StoredJob,
    cached_table: Option<Arc<Table>>,
    final_done_count: Option<Count>,
    node_tables: &NodeTables,
    deadline: Instant,
) -> Option<(String, ShardEntry)> {
    if Instant::now() >= deadline {
        return None;
    }
    let read = async {
        if let Some(owner) = node_tables.find_table(shard) {
            return Ok((
                None,
                read_row_stats(shard, (*owner).as_ref(), final_done_count).await?,
            ));
        }
        let table = match cached_table.filter(|table| table.spec == shard.spec) {
            Some(table) => table,
            None => Arc::new(shard.resolve_table().await?),
        };
        let rows = read_row_stats(shard, &table, final_done_count).await?;
        Ok((Some(table), rows))
    };
    let (table, rows) = read
        .await
        .unwrap_or_else(|error| (None, RowStats::from_error(error)));
    let entry = ShardEntry {
        table,
        rows,
        counted_at: Instant::now(),
        version: get_version(shard),
    };
    Some((shard.get_shard_name().into(), entry))
}
