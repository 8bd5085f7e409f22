//! A node's sessions, one for each database, and the threads of their jobs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Notify, watch};

use super::Shared;
use super::job_plan::DatabaseShards;
use crate::Error;
use crate::model::Backoff;
use crate::nacos::Watcher;
use crate::runtime::{
    DatabaseLimits, JobHandle, MIN_POLLED_TABLES, PreparedJob, SessionDriver, drive_job,
    poll_tables,
};
use crate::threads::spawn_thread;

/// For a database that was down at start-up. The delay grows only while it answers and fails its checks.
const ATTACH_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));

/// Creates the handles of `shards`, whose roots are among `jobs`.
pub(super) fn create_shards(
    jobs: &[Arc<JobHandle>],
    DatabaseShards { database, shards }: DatabaseShards,
    refresh_signal: &Arc<Notify>,
) -> Vec<Arc<JobHandle>> {
    let build_entry = |job: &'_ Arc<JobHandle>| {
        (
            job.get_name(),
            (
                job.clone(),
                DatabaseLimits::new(database.handlers.get_size()),
            ),
        )
    };
    let roots = BTreeMap::from_iter(jobs.iter().map(build_entry));
    let create_shard = |shard: PreparedJob| {
        let (root, limits) = &roots[shard.descriptor.name];
        root.create_shard(shard, limits.clone(), refresh_signal.clone())
    };
    shards.into_iter().map(create_shard).collect()
}

impl Shared {
    /// Takes a lease in a named database. [`start_drivers`](Self::start_drivers) must follow.
    pub(super) async fn join_database(
        &self,
        shards: DatabaseShards,
        weight: &watch::Receiver<f64>,
        watcher: Option<&Watcher>,
    ) -> Result<Arc<SessionDriver>, Error> {
        let (database, refresh_signal) = (shards.database.clone(), Arc::default());
        let step = format!(
            "take a lease in database `{}`",
            database.config.name.as_deref().unwrap_or_default()
        );
        let shards = create_shards(&self.jobs, shards, &refresh_signal);
        let (lease, metrics) = (self.config.node.lease, self.context.metrics.clone());
        let session = SessionDriver::new(
            database,
            shards,
            refresh_signal,
            lease,
            weight.clone(),
            watcher,
            metrics,
        );
        session
            .join_cluster()
            .await
            .map_err(Error::from_database_step(&step))?;
        let session = Arc::new(session);
        self.sessions.lock().push(session.clone());
        Ok(session)
    }

    /// Starts one thread for each job in the session's database, and one that polls their tables.
    pub(super) fn start_drivers(&self, session: &SessionDriver) -> std::io::Result<()> {
        let handles = session.jobs.iter().map(Arc::downgrade);
        self.context.handles.lock().extend(handles);
        for job in &self.jobs {
            let handles = session
                .jobs
                .iter()
                .filter(|it| it.get_name() == job.get_name());
            let start_driver = |handle: &Arc<JobHandle>| {
                job.attach_shard(handle);
                drive_job(handle.clone(), self.supervisor.clone())
            };
            let drivers = FuturesUnordered::from_iter(handles.clone().map(start_driver));
            if !drivers.is_empty() {
                let shards = handles.filter(|it| it.prepared.shard.is_some()).cloned();
                let poller = poll_tables(shards.collect(), self.supervisor.clone());
                let tasks = async { (_, _) = tokio::join!(drivers.collect::<()>(), poller) };
                let thread = spawn_thread(format!("np-{}", job.get_name()), tasks)?;
                self.drivers.lock().push(thread);
            }
        }
        let is_unsharded =
            |it: &&Arc<JobHandle>| it.prepared.shard.is_none() && it.shards.is_none();
        let tables = Vec::from_iter(session.jobs.iter().filter(is_unsharded).cloned());
        if tables.len() >= MIN_POLLED_TABLES {
            let poller = poll_tables(tables, self.supervisor.clone());
            self.drivers
                .lock()
                .push(spawn_thread("np-poller".into(), poller)?);
        }
        Ok(())
    }

    /// Waits for a database that was down at start-up, and starts its shards. Returns `None` if a
    /// stop is requested first.
    pub(super) async fn attach_database(
        self: &Arc<Self>,
        name: &str,
        weight: &watch::Receiver<f64>,
        watcher: Option<&Watcher>,
    ) -> Option<Arc<SessionDriver>> {
        let (mut failure_count, mut last_message) = (0, None);
        loop {
            // The checks call the row type's `FromRow`, which must not delay the leases.
            let checks = self.spawn_until_stop(self.clone().prepare_database(name.into()));
            let result = match checks
                .await
                .unwrap_or_else(|it| std::panic::resume_unwind(it.into_panic()))?
            {
                Ok(shards) => {
                    // The stop has listed the handles to wait for, so none may be added after it.
                    tokio::select! {
                        biased;
                        () = self.supervisor.stopping.cancelled() => return None,
                        result = self.join_database(shards, weight, watcher) => result,
                    }
                }
                Err(error) => Err(error),
            };
            let error = match result {
                Ok(session) => {
                    if let Err(error) = self.start_drivers(&session) {
                        self.supervisor
                            .record_failure(&format!("it could not start a thread: {error}"));
                    }
                    return Some(session);
                }
                Err(error) => error,
            };
            let message = format!("database `{name}` could not be added: {error}");
            for shards in self.jobs.iter().flat_map(|job| &job.shards) {
                let mut errors = shards.attach_errors.lock();
                errors.insert(name.into(), message.clone());
            }
            // A check of every shard is expensive, and a connection attempt is not.
            failure_count = match self.preparer.databases.is_unreachable(name).await {
                true => 1,
                false => failure_count + 1,
            };
            if last_message.as_ref() != Some(&message) || failure_count > 1 {
                tracing::warn!("{}", last_message.insert(message));
            }
            tokio::time::sleep(ATTACH_BACKOFF.get_delay(failure_count)).await;
        }
    }

    async fn prepare_database(self: Arc<Self>, name: String) -> Result<DatabaseShards, Error> {
        let roots = Vec::from_iter(self.jobs.iter().map(|job| &job.prepared));
        // The comparison needs each shard's database, so those that are down are left out.
        let sessions = self.sessions.lock().clone();
        let handles = sessions
            .iter()
            .filter(|it| it.has_lease())
            .flat_map(|it| &it.jobs);
        let running = Vec::from_iter(handles.map(|handle| &handle.prepared));
        self.preparer
            .prepare_late_database(&name, &roots, &running)
            .await
    }

    /// Releases the lease in each database whose jobs have stopped. In any other, a handler that
    /// could not be cancelled keeps its row until the lease has expired.
    pub(super) async fn leave_databases(&self, has_started: bool) {
        let sessions = self.sessions.lock().clone();
        let leave = async |session: &Arc<SessionDriver>| {
            let has_stopped = session.jobs.iter().all(|job| *job.is_stopped.borrow());
            session.leave_cluster(has_stopped || !has_started).await
        };
        join_all(sessions.iter().map(leave)).await;
    }
}
