//! Starting and stopping a node.

#[cfg(feature = "admin")]
mod admin;
mod builder;
mod control;
mod dependencies;
mod drain;
mod dry_run;
mod engine_config;
mod identity;
mod job_plan;
mod job_selection;
mod launch;
mod lifecycle;
mod node_limit;
mod panic_hook;
mod prepare;
mod prepare_error;
mod sessions;
mod settings;
#[cfg(all(test, feature = "sqlite"))]
mod tests;

use std::fmt;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub use builder::{Builder, builder, start, start_blocking};
#[cfg(feature = "testing")]
pub(crate) use drain::drain_trial;
pub use dry_run::{DryRunOutcomes, DryRunReport, DryRunRow};

use crate::Error;
use crate::cluster::{Member, Slots};
use crate::config::Config;
use crate::model::{Key, NodeId};
use crate::runtime::{JobHandle, NodeContext, SessionDriver, Supervisor};
use crate::threads::{SERVICE, block_on};

/// A running node. Clones refer to the same one.
///
/// Dropping it stops nothing: its jobs run until [`shutdown`](Self::shutdown), or for as long as
/// the process lives.
#[derive(Clone)]
pub struct Node(Arc<Shared>);

struct Shared {
    config: Config,
    preparer: prepare::Preparer,
    context: Arc<NodeContext>,
    /// The jobs without shards, and the roots of the others.
    jobs: Vec<Arc<JobHandle>>,
    /// That of `[database]`.
    session: Arc<SessionDriver>,
    /// One for each database that has been reached.
    sessions: Mutex<Vec<Arc<SessionDriver>>>,
    supervisor: Arc<Supervisor>,
    /// Cancelled when the node has stopped.
    stopped: CancellationToken,
    thread: Mutex<Option<JoinHandle<()>>>,
    drivers: Mutex<Vec<JoinHandle<()>>>,
    #[cfg(feature = "admin")]
    admin_server: admin::AdminServer,
}

impl Shared {
    /// Spawns `task` on the service runtime. Its result is `None` if a stop is requested first.
    fn spawn_until_stop<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<Option<T>> {
        let stopping = self.supervisor.stopping.clone();
        SERVICE.spawn(stopping.run_until_cancelled_owned(task))
    }
}

impl Node {
    /// This node's id, or `None` while it is joining again after an eviction, and once it has left.
    pub fn id(&self) -> Option<NodeId> {
        self.0.session.get_node_id()
    }

    /// How `job` is divided now, or `None` if this node does not run it. With `shards`, these are
    /// the members among which the shards are given out.
    pub fn slots(&self, job: &str) -> Option<Slots> {
        let job = self.find_job(job)?;
        Some(job.with_engine(|engine| engine.get_slots().clone()))
    }

    /// The member that `key` belongs to now, or `None` if this node does not run `job` or the job
    /// has no members. Give a composite key as a tuple. For a job with `ordered_by`, give the group's
    /// value; a text group's owner depends on the database's collation, and is not known here. Nor is the owner in a job with
    /// several shards, since the key does not name one, or that of a text or composite key while
    /// [`Slots::has_blocks`].
    pub fn owner_of(&self, job: &str, key: impl Into<Key>) -> Option<Member> {
        let (job, key) = (self.find_job(job)?, key.into());
        let job = match &job.shards {
            Some(shards) => shards
                .list_attached()
                .next()
                .filter(|_| shards.names.len() == 1)?,
            None => job,
        };
        let unit = match (&job.prepared.table.group, &key) {
            (None, _) => key.get_unit(),
            (Some(group), Key::Text(_) | Key::Int(_)) if group.kind.has_collation() => return None,
            (Some(_), _) => Key::get_group_unit(Some(&key)),
        };
        job.with_engine(|engine| {
            let (slots, kind) = (engine.get_slots(), job.prepared.table.key.kind);
            let owner = slots.get_owner(unit);
            owner
                .or_else(|| slots.find_range_owner(&key, kind))
                .cloned()
        })
    }

    /// Runs until Ctrl-C or `SIGTERM`, or until [`shutdown`](Self::shutdown) is called on a clone,
    /// and then stops gracefully.
    ///
    /// # Errors
    ///
    /// [`Error::Node`] if the node stopped because one of the library's tasks panicked.
    pub async fn run_until_signal(&self) -> Result<(), Error> {
        let signal = match self.0.spawn_until_stop(wait_for_signal()).await {
            Ok(signal) => signal.unwrap_or(Ok(())),
            Err(panicked) => Err(panicked.into()),
        };
        self.stop_and_check_tasks().await?;
        signal.map_err(|error| Error::Node(format!("could not listen for signals: {error}")))
    }

    /// Runs until no node has work left for any of this node's jobs at the same time, and then stops.
    ///
    /// Rows that wait to be tried again are waited for. A scheduled job is done when a round has
    /// closed, or if none is open or due.
    ///
    /// # Errors
    ///
    /// [`Error::Parked`] if rows are parked, and [`Error::Job`] if a job is paused.
    pub async fn run_until_done(&self) -> Result<(), Error> {
        self.run_and_stop(drain::drain_jobs(self.get_jobs().to_vec()))
            .await
    }

    /// Stops the node when `task` has finished.
    pub(crate) async fn run_and_stop(
        &self,
        task: impl Future<Output = Result<(), Error>> + Send + 'static,
    ) -> Result<(), Error> {
        let result = self.0.spawn_until_stop(task).await.ok().flatten();
        self.stop_and_check_tasks().await?;
        let problem = "the node was stopped before its jobs were done";
        result.unwrap_or_else(|| Err(Error::Node(problem.into())))
    }

    async fn stop_and_check_tasks(&self) -> Result<(), Error> {
        self.shutdown().await;
        let failure = self.0.supervisor.get_failure();
        failure.map_or(Ok(()), |message| Err(Error::Node(message.clone())))
    }

    /// Stops gracefully: starts no more rows, hands its share over, waits up to `shutdown_grace` for
    /// started rows, commits their outcomes, and deregisters. It goes on if this future is dropped.
    pub async fn shutdown(&self) {
        self.0.supervisor.stopping.cancel();
        self.0.stopped.cancelled().await;
        let thread = self.0.thread.lock().take();
        // The thread cancels `stopped` as it exits, so this does not block.
        if thread.is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the node's thread panicked");
        }
    }

    /// [`run_until_signal`](Self::run_until_signal), for a program without an async runtime.
    pub fn run_until_signal_blocking(&self) -> Result<(), Error> {
        block_on(self.run_until_signal())
    }

    /// [`run_until_done`](Self::run_until_done), for a program without an async runtime.
    pub fn run_until_done_blocking(&self) -> Result<(), Error> {
        block_on(self.run_until_done())
    }

    /// [`shutdown`](Self::shutdown), for a program without an async runtime.
    pub fn shutdown_blocking(&self) {
        block_on(self.shutdown());
    }

    pub(crate) fn get_jobs(&self) -> &[Arc<JobHandle>] {
        &self.0.jobs
    }

    fn find_job(&self, name: &str) -> Option<&Arc<JobHandle>> {
        self.get_jobs().iter().find(|job| job.get_name() == name)
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let jobs: Vec<&str> = self.get_jobs().iter().map(|job| job.get_name()).collect();
        f.debug_struct("Node")
            .field("id", &self.id())
            .field("jobs", &jobs)
            .finish()
    }
}

#[cfg(unix)]
async fn wait_for_signal() -> std::io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        interrupt = tokio::signal::ctrl_c() => interrupt,
    }
}

#[cfg(not(unix))]
async fn wait_for_signal() -> std::io::Result<()> {
    tokio::signal::ctrl_c().await
}
