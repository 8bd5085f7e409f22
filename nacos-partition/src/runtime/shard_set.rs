//! The shards of one job on this node, as their root and the job's executors see them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SetOnce};

use super::JobHandle;
use crate::cluster::JobStats;
use crate::engine::ProgressBuilder;
use crate::model::{ShardName, ThrottleStatus};

/// How many of a job's shards in one database read and queue rows at a time.
const TURNS_PER_DATABASE: usize = 2;

/// In the order of the job's `shards`. An entry is empty until its database has been reached.
pub(crate) struct ShardSet {
    pub names: Vec<ShardName>,
    handles: Vec<OnceLock<Arc<JobHandle>>>,
    /// By name, why the latest attempt to add a database has failed.
    pub attach_errors: Mutex<BTreeMap<String, String>>,
}

/// What a job's shards and its root share. A job without shards has one of its own.
#[derive(Default)]
pub(super) struct JobSignals {
    pub executor: Notify,
    pub root: Notify,
    /// Why a round could not be closed, after the first such failure.
    pub closure_error: SetOnce<String>,
    /// The indexes of the shards that may have rows to start, least recently served first.
    pub ready_shards: Mutex<VecDeque<usize>>,
    /// By database, unless all of its signals are healthy and the job has no limit in it.
    pub throttle_statuses: Mutex<BTreeMap<Option<String>, ThrottleStatus>>,
    pub sends_alerts: AtomicBool,
}

/// What a job's shards in one database share.
pub(crate) struct DatabaseLimits {
    pub(super) turns: Semaphore,
    /// One permit for each handlers' connection, so that executors do not all wait for one database.
    pub(super) transactions: Arc<Semaphore>,
}

impl DatabaseLimits {
    pub fn new(handler_connection_count: usize) -> Arc<Self> {
        Arc::new(Self {
            turns: Semaphore::new(TURNS_PER_DATABASE),
            transactions: Arc::new(Semaphore::new(handler_connection_count)),
        })
    }
}

impl ShardSet {
    pub(super) fn new(names: Vec<ShardName>) -> Self {
        Self {
            handles: names.iter().map(|_| OnceLock::new()).collect(),
            names,
            attach_errors: Mutex::default(),
        }
    }

    pub(super) fn attach_shard(&self, shard: &Arc<JobHandle>) {
        if let Some(info) = &shard.prepared.shard {
            self.handles[info.index].get_or_init(|| shard.clone());
        }
    }

    pub(super) fn get_shard(&self, index: usize) -> Option<&Arc<JobHandle>> {
        self.handles[index].get()
    }

    pub fn list_attached(&self) -> impl Iterator<Item = &Arc<JobHandle>> + Clone {
        self.handles.iter().filter_map(OnceLock::get)
    }

    pub fn is_complete(&self) -> bool {
        self.handles.iter().all(|handle| handle.get().is_some())
    }

    /// Passes the root's record to the shards, and their progress to the root.
    pub fn exchange_records(&self, root: &JobHandle) {
        let Some(record) = root.with_engine(|engine| engine.get_stored_record().cloned()) else {
            return;
        };
        let (record, mut progress, now) =
            (Arc::new(record), ProgressBuilder::new(), Instant::now());
        if !self.is_complete() {
            progress.add_absent_shard();
        }
        for shard in self.list_attached() {
            let is_first_record = shard.with_engine(|engine| {
                progress.add_shard(engine, now);
                engine.set_root_record(&record, now)
            });
            if is_first_record {
                shard.refresh_signal.notify_one();
            }
        }
        root.with_engine(|engine| engine.set_shard_progress(progress));
    }

    /// Adds the shards' counts to the root's `stats`, and their first error if it has none.
    pub(super) fn add_stats(&self, stats: &mut JobStats, now: Instant) {
        for (name, handle) in self.names.iter().zip(&self.handles) {
            let read_stats = |shard: &Arc<JobHandle>| {
                shard.with_engine(|engine| (engine.get_stats(now), engine.has_lease(now)))
            };
            let (shard, has_lease) = handle.get().map(read_stats).unwrap_or_default();
            stats.done += shard.done;
            stats.failed += shard.failed;
            stats.in_flight += shard.in_flight;
            stats.oldest_waiting_ms = stats.oldest_waiting_ms.max(shard.oldest_waiting_ms);
            stats.oldest_running_ms = stats.oldest_running_ms.max(shard.oldest_running_ms);
            stats.is_circuit_open |= shard.is_circuit_open;
            if stats.last_error.is_none() {
                stats.last_error = match name.database.as_ref().filter(|_| !has_lease) {
                    Some(database) => (self.attach_errors.lock().get(database).cloned())
                        .filter(|_| handle.get().is_none())
                        .or_else(|| Some(format!("database `{database}` is unreachable"))),
                    None => shard.last_error,
                };
            }
        }
    }

    pub(super) fn get_full_scan_age(&self, now: Instant) -> Duration {
        let get_age = |shard: &Arc<JobHandle>| shard.with_engine(|it| it.get_full_scan_age(now));
        self.list_attached().map(get_age).max().unwrap_or_default()
    }
}
