//! Reads the cluster status, and caches the row counts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::liveness::{LivenessTracker, MAX_OBSERVATION_INTERVAL};
use super::members::{JobSnapshot, compute_slots};
use super::nodes::list_nodes;
use super::progress::{compute_progress, compute_time_left};
use super::shard_counts::{CountLimits, ShardCounts};
use super::shares::{NodeShares, load_shares};
use super::trend::BacklogTrend;
use super::{
    Count, IdleReason, JobState, JobStatus, MemberStatus, NodeTables, RoundStatus, RowDivision,
    RowStats, Status, StoredJob, run_query,
};
use crate::Error;
use crate::db::DbResult;
use crate::model::{JobId, Partitioner, Phase, RoundState};
use crate::storage::{Databases, FailedRow, FailureStatus, ParkedFilter, RoundFilter, Table};

/// TTL of a job's cached counts, as a multiple of the time that counting took.
const CACHE_TTL_FACTOR: u32 = 20;
const MAX_CACHE_TTL: Duration = Duration::from_secs(10);

pub(super) const PARKED_ROW_LIMIT: u32 = 20;
pub(super) const RETRYING_ROW_LIMIT: u32 = 5;

pub(crate) struct StatusReader {
    databases: Arc<Databases>,
    node_tables: NodeTables,
    limits: CountLimits,
    liveness_tracker: LivenessTracker,
    count_cache: BTreeMap<JobId, CachedCounts>,
}

#[derive(Default)]
struct CachedCounts {
    rows: RowStats,
    /// The counts expire at this instant, or when the job's phase or shares differ from these.
    expiry: Option<(Instant, Phase, NodeShares)>,
    trend: BacklogTrend,
    shards: ShardCounts,
    /// Whether the job was idle in the latest status.
    is_idle: bool,
}

impl StatusReader {
    pub fn new(databases: Arc<Databases>, node_tables: NodeTables, limits: CountLimits) -> Self {
        Self {
            databases,
            node_tables,
            limits,
            liveness_tracker: LivenessTracker::default(),
            count_cache: BTreeMap::new(),
        }
    }

    /// Polls the leases, at most 50 times, until each node is known to be up or down.
    async fn wait_for_liveness(&mut self) -> Result<(), Error> {
        for _ in 0..50 {
            let peers = run_query(
                "read the leases",
                self.databases.get_default().get_leases().read_peers(),
            )
            .await?;
            self.liveness_tracker.observe_peers(&peers, Instant::now());
            if peers
                .iter()
                .all(|peer| self.liveness_tracker.get_liveness(peer.id) != super::Liveness::Unknown)
            {
                break;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    /// Expires the cached counts.
    pub fn invalidate_counts(&mut self) {
        for counts in self.count_cache.values_mut() {
            counts.expiry = None;
        }
    }

    /// Reads the job `label`, or all jobs.
    pub async fn read_status(&mut self, label: Option<&str>) -> Result<Status, Error> {
        if self.limits.waits_for_liveness {
            self.wait_for_liveness().await?;
        }
        let mut jobs = match label {
            Some(label) => vec![StoredJob::find_by_label(&self.databases, label).await?],
            None => StoredJob::list_all(&self.databases).await?,
        };
        load_shares(&mut jobs).await?;
        self.read_jobs(&jobs).await
    }

    /// The status has one entry for each of `jobs`, in their order.
    pub async fn read_jobs(&mut self, jobs: &[StoredJob]) -> Result<Status, Error> {
        let (database, started_at) = (self.databases.get_default().clone(), Instant::now());
        self.refresh_counts(jobs).await;
        // The earlier observations of the leases are too old to show that a node is up.
        if self.limits.waits_for_liveness && started_at.elapsed() > MAX_OBSERVATION_INTERVAL / 2 {
            self.wait_for_liveness().await?;
        }
        let ids: Vec<JobId> = jobs.iter().map(|job| job.id).collect();
        let mut snapshot =
            run_query("read the leases", database.get_claims().read_snapshot(&ids)).await?;
        self.liveness_tracker
            .observe_peers(&snapshot.peers, Instant::now());
        snapshot.peers.sort_by_key(|peer| (peer.address, peer.id));
        let reports = run_query(
            "read the nodes' reports",
            database.get_inspector().read_reports(),
        )
        .await?;

        let labels = run_query("read the nodes", database.get_inspector().read_labels()).await?;
        // The rest of the status must not depend on this table, which no job needs.
        let evictions = run_query(
            "read nacos_partition_evictions",
            database.get_leases().list_evictions(),
        )
        .await;
        let evictions = evictions
            .inspect_err(|error| tracing::warn!("{error}"))
            .unwrap_or_default();
        let now = run_query("read the clock", database.get_inspector().read_clock()).await?;

        let build_job = |job: &StoredJob| {
            let cache = &self.count_cache[&job.id];
            let job_snapshot = JobSnapshot {
                job,
                rows: &cache.rows,
                slots: &compute_slots(job, &snapshot),
                snapshot: &snapshot,
                reports: &reports,
                labels: &labels,
                liveness_tracker: &self.liveness_tracker,
            };
            build_job_status(&job_snapshot, &cache.trend)
        };
        let status = Status {
            now,
            nodes: list_nodes(
                &snapshot.peers,
                &labels,
                evictions,
                &self.liveness_tracker,
                now,
            ),
            jobs: jobs.iter().map(build_job).collect(),
        };
        for (id, job) in ids.iter().zip(&status.jobs) {
            self.count_cache.entry(*id).or_default().is_idle = matches!(
                job.state,
                JobState::Idle | JobState::Waiting | JobState::Blocked
            );
        }
        Ok(status)
    }

    async fn refresh_counts(&mut self, jobs: &[StoredJob]) {
        let (now, limits) = (Instant::now(), self.limits);
        let (mut expired_jobs, mut listings) = (Vec::new(), Vec::new());
        for job in jobs {
            let expiry = self
                .count_cache
                .get(&job.id)
                .and_then(|it| it.expiry.as_ref());
            if expiry.is_none_or(|(at, phase, shares)| {
                *at <= now || *phase != job.record.phase || *shares != job.shares
            }) {
                expired_jobs.push(job);
                listings.push(async move {
                    match job.spec.role.is_whole() {
                        true => Ok(None),
                        false => job
                            .list_claimed_shards(limits.listing_timeout)
                            .await
                            .map(Some),
                    }
                });
            }
        }
        // Concurrently, so that a database that is down costs one timeout for all jobs.
        let lists = join_all(listings).await;
        let listing_time = now.elapsed();
        for (job, list) in expired_jobs.into_iter().zip(lists) {
            let (started_at, cache) = (Instant::now(), self.count_cache.entry(job.id).or_default());
            let read = async {
                let mut rows = if let Some(list) = list? {
                    cache
                        .shards
                        .refresh_counts(&list, &self.node_tables, cache.is_idle, limits)
                        .await;
                    cache.shards.build_row_stats(job, &list)
                } else {
                    read_row_stats(job, &job.resolve_table().await?, Some(Count::Unknown)).await?
                };
                if job.spec.kind.is_scheduled() {
                    let agenda =
                        job.database
                            .get_jobs()
                            .read_agenda(job.id, &job.spec, &job.record.round);
                    rows.agenda = run_query("read the next round", agenda).await?;
                    let rounds = job.database.get_jobs();
                    let rounds = rounds.list_rounds(job.id, RoundFilter::Latest(1));
                    rows.last_round = run_query("read the history", rounds).await?.pop();
                    rows.awaited_rounds =
                        run_query("read the jobs in `after`", job.list_awaited_rounds()).await?;
                }
                Ok(rows)
            };
            cache.rows = read.await.unwrap_or_else(RowStats::from_error);
            cache.trend.add_count(cache.rows.backlog, started_at);
            let cost = match job.spec.role.is_whole() {
                true => started_at.elapsed(),
                false => started_at.elapsed() + listing_time,
            };
            let ttl = (cost * CACHE_TTL_FACTOR).min(MAX_CACHE_TTL);
            cache.expiry = Some((Instant::now() + ttl, job.record.phase, job.shares.clone()));
        }
    }
}

/// Counts the rows of one table: that of a job, or of a shard. While a once-job has no backlog
/// there, `final_done_count` replaces the count of its ledger.
pub(super) async fn read_row_stats(
    job: &StoredJob,
    table: &Table,
    final_done_count: Option<Count>,
) -> Result<RowStats, Error> {
    let read = async {
        let mut rows = RowStats {
            backlog: Count::Exact(0),
            retrying: Count::Exact(0),
            parked: Count::Exact(0),
            skipped: Count::Exact(0),
            done: Count::Exact(job.record.round.done),
            always_hashed: table.is_always_hashed(),
            ..RowStats::default()
        };
        if job.may_have_failures {
            read_failures(job, table, &mut rows).await?;
        }
        if job.needs_backlog && !job.is_between_rounds() {
            let selection = table.select_all_work(&job.record);
            let (nodes, shares): (Vec<_>, Vec<_>) = job.shares.iter().cloned().unzip();
            let (backlog, parts) = table
                .get_counter()
                .count_backlog(&selection, &shares)
                .await?;
            (rows.backlog, rows.backlog_parts) = (backlog, nodes.into_iter().zip(parts).collect());
            let is_finished = !job.spec.kind.is_scheduled() && backlog == Count::Exact(0);
            if let Some(done) = final_done_count.filter(|_| is_finished) {
                rows.done = done;
            } else if job.spec.kind.uses_ledger() {
                rows.done = table.get_counter().count_ledger(selection.round).await?;
            }
        }
        Ok(rows)
    };
    run_query(&format!("count the rows of {}", job.get_shard_name()), read).await
}

async fn read_failures(job: &StoredJob, table: &Table, rows: &mut RowStats) -> DbResult<()> {
    let counter = table.get_counter();
    rows.retrying = counter.count_failures(FailureStatus::Retrying).await?;
    for (count, status) in [
        (&mut rows.parked, FailureStatus::Parked),
        (&mut rows.skipped, FailureStatus::Skipped),
    ] {
        // Between rounds, each failure record that remains is also stored under its round.
        if !job.is_between_rounds() {
            *count = counter.count_failures(status).await?;
        }
        if job.spec.kind.is_scheduled() {
            let filter = ParkedFilter {
                is_skipped: Some(status == FailureStatus::Skipped),
                ..ParkedFilter::default()
            };
            let archived_count = table.get_rounds().count_parked_rows(filter).await?;
            *count = [*count, Count::Exact(archived_count)].into_iter().sum();
        }
    }
    let parked = job.list_failed_rows(
        table,
        FailureStatus::Parked,
        None,
        Default::default(),
        PARKED_ROW_LIMIT,
    );
    rows.failures = parked.await?;
    let retrying = table.get_inspector().list_failed_rows(
        FailureStatus::Retrying,
        Default::default(),
        RETRYING_ROW_LIMIT,
    );
    let add_shard = |row| FailedRow {
        shard: job.shard.clone(),
        ..row
    };
    rows.failures
        .extend(retrying.await?.into_iter().map(add_shard));
    Ok(())
}

fn build_job_status(job_snapshot: &JobSnapshot<'_>, trend: &BacklogTrend) -> JobStatus {
    let JobSnapshot {
        job, rows, slots, ..
    } = *job_snapshot;
    let members = job_snapshot.list_members();
    let (counted_rows, mut rows, now) = (rows, rows.clone(), Instant::now());
    rows.backlog = trend.smooth_count(rows.backlog, now);
    if members.iter().any(|member| member.rate > 0.0) {
        rows.backlog = trend.extrapolate_count(rows.backlog, now);
    }
    // The ledger was counted together with the backlog, while the nodes' counters are current.
    let progress_rows = if job.spec.kind.uses_ledger() {
        counted_rows
    } else {
        &rows
    };
    let RoundState {
        number,
        scheduled_at,
        next_at,
        ..
    } = job.record.round;
    let round = job.spec.kind.is_scheduled().then(|| RoundStatus {
        number: number.0.cast_unsigned(),
        open: !job.is_between_rounds(),
        scheduled_at,
        done: rows.done,
        next_at,
        triggered: job.record.is_triggered
            || (rows.agenda.has_operator_request() && !job.record.round.is_rerun()),
        rerun: job.record.round.is_rerun(),
        last_finished: rows.last_round.as_ref().map(super::RoundRecord::from_entry),
        waits_for: rows.awaited_rounds.clone(),
    });
    let is_running =
        |node| job_snapshot.liveness_tracker.get_liveness(node) != super::Liveness::Down;
    let (settings, setting_problems) = job.list_settings(is_running);
    JobStatus {
        settings,
        setting_problems,
        name: job.label.clone(),
        #[cfg(feature = "admin")]
        metric_name: match job.label.strip_prefix(&format!("{}@", job.spec.name)) {
            Some(table) if table == job.spec.table => job.spec.name.clone(),
            _ => job.label.clone(),
        },
        table: job.spec.table.clone(),
        filter: job.spec.filter.clone(),
        due: job.spec.due.as_ref().map(|due| match due.delay.is_zero() {
            true => due.column.clone(),
            false => format!("{} + {}", due.column, humantime::format_duration(due.delay)),
        }),
        state: get_job_state(job, &rows, &members),
        paused: match (&job.record.pause_reason, &rows.shard_pause_reason) {
            (Some(reason), Some(shard_reason)) => Some(format!("{reason}; and {shard_reason}")),
            (reason, shard_reason) => reason.clone().or(shard_reason.clone()),
        },
        // An empty `sum` would be shown as -0.0.
        rate: members.iter().fold(0.0, |sum, member| sum + member.rate),
        trend: trend.get_slope(),
        progress: compute_progress(job, progress_rows, &members),
        time_left_ms: compute_time_left(rows.backlog, &members),
        round,
        slots: slots.count(),
        division: match slots.get_partitioner() {
            Partitioner::Modulo if !rows.always_hashed => RowDivision::Modulo,
            Partitioner::Modulo | Partitioner::Hash => RowDivision::Hash,
            Partitioner::Rehash(_) => RowDivision::Rebalanced,
            Partitioner::Blocks(_) | Partitioner::Ranges(_) => RowDivision::Blocks,
        },
        divided_by: job
            .spec
            .ordered_by
            .as_ref()
            .unwrap_or(&job.spec.key)
            .clone(),
        hashed: slots.is_hashed() || rows.always_hashed,
        rows,
        members,
    }
}

fn get_job_state(job: &StoredJob, rows: &RowStats, members: &[MemberStatus]) -> JobState {
    let slot_owners = members.iter().filter(|member| member.slots.is_some());
    let reasons: Vec<_> = slot_owners
        .map(|member| member.idle.as_ref().map(|idle| idle.reason))
        .collect();
    if job.record.pause_reason.is_some() || rows.shard_pause_reason.is_some() {
        JobState::Paused
    } else if reasons
        .iter()
        .all(|reason| *reason == Some(IdleReason::Down))
    {
        JobState::Stopped
    } else if reasons
        .iter()
        .any(|reason| matches!(reason, Some(IdleReason::Error | IdleReason::CircuitOpen)))
        || rows.databases.iter().any(|it| it.unreadable > 0)
    {
        JobState::Failing
    } else if reasons.contains(&None) || reasons.contains(&Some(IdleReason::Throttled)) {
        JobState::Running
    } else if rows.parked.get_rows() > Some(0) || reasons.contains(&Some(IdleReason::Blocked)) {
        JobState::Blocked
    } else if rows.backlog.get_rows() > Some(0) {
        JobState::Waiting
    } else {
        JobState::Idle
    }
}
