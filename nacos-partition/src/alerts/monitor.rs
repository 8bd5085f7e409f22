//! The task that reads the status, and sends each destination's messages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::{sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

use super::destination::{AlertRecords, Destination, ObservedJob, SentChanges};
use super::election::SenderElection;
use super::observer::{JobFacts, JobObserver};
use super::webhook::Webhook;
use crate::model::{JobId, NodeId};
use crate::runtime::{JobHandle, SessionDriver};
use crate::status::{StatusReader, StoredJob, run_query};
use crate::storage::Databases;
use crate::{Config, Error};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// How long a stopping node may take for its last messages.
const FINAL_TIMEOUT: Duration = Duration::from_secs(3);

/// All of a job's audit entries.
const AUDIT_ENTRY_LIMIT: u32 = 1000;

struct MonitoredJob {
    handle: Arc<JobHandle>,
    /// Set unless another node was elected to send the job's alerts.
    observer: Option<JobObserver>,
    /// As last read or changed.
    records: AlertRecords,
    has_unsaved_records: bool,
    /// The latest pause reason, and whether an operator gave it.
    pause: Option<(String, bool)>,
}

/// The destination's index, the message's changes and time, and the result.
type Response = (usize, SentChanges, i64, Result<(), String>);

pub(crate) struct AlertMonitor {
    databases: Arc<Databases>,
    reader: StatusReader,
    /// `None` without Nacos, where the program's name takes its role.
    service: Option<String>,
    jobs: BTreeMap<JobId, MonitoredJob>,
    election: SenderElection,
    destinations: Vec<Destination>,
    requests: JoinSet<Response>,
}

impl AlertMonitor {
    /// Returns `None` if no `[[alerts]]` covers one of `handles`, which are jobs and roots.
    pub fn new(
        config: &Config,
        handles: &[Arc<JobHandle>],
        databases: Arc<Databases>,
        reader: StatusReader,
    ) -> Option<Self> {
        let mut destinations = Vec::new();
        for alert in &config.alerts {
            match Webhook::new(alert.clone()) {
                Ok(webhook) => destinations.push(Destination::new(webhook, Instant::now())),
                Err(error) => tracing::error!("`{}` cannot send: {error}", alert.heading),
            }
        }
        let mut jobs = BTreeMap::new();
        for handle in handles {
            if destinations
                .iter()
                .any(|it| it.covers_job(handle.get_name()))
            {
                handle.enable_alerts();
                let job = MonitoredJob {
                    handle: handle.clone(),
                    observer: Some(JobObserver::default()),
                    records: AlertRecords::new(),
                    has_unsaved_records: false,
                    pause: None,
                };
                jobs.insert(handle.prepared.config.id, job);
            }
        }
        (!jobs.is_empty()).then(|| Self {
            databases,
            reader,
            service: config.nacos.as_ref().map(|nacos| nacos.service.clone()),
            jobs,
            election: SenderElection::default(),
            destinations,
            requests: JoinSet::new(),
        })
    }

    /// Runs until `finishing` is cancelled, and then sends what is pending, since a program that
    /// ends with its jobs may have no other node.
    pub async fn run_monitor(mut self, session: Arc<SessionDriver>, finishing: CancellationToken) {
        let poll = async {
            loop {
                let result = async {
                    if let Some(node) = session.get_node_id() {
                        self.elect_sender(node).await?;
                        self.poll_destinations(false).await?;
                    }
                    self.save_records().await
                };
                if let Err(error) = result.await {
                    // The session and the jobs report the database's errors.
                    tracing::debug!(%error, "could not check for alerts");
                }
                let deadline = Instant::now() + POLL_INTERVAL;
                self.finish_requests(deadline).await;
                sleep_until(deadline.into()).await;
            }
        };
        finishing.run_until_cancelled(poll).await;
        let deadline = Instant::now() + FINAL_TIMEOUT;
        let finish = async {
            self.reader.invalidate_counts();
            self.poll_destinations(true).await.ok();
            self.save_records().await.ok();
            self.finish_requests(deadline).await;
        };
        let _ = timeout_at(deadline.into(), finish).await;
    }

    /// Every node that reads the same nodes elects the same one.
    async fn elect_sender(&mut self, node: NodeId) -> Result<(), Error> {
        let database = self.databases.get_default();
        let peers = run_query("read the leases", database.get_leases().read_peers()).await?;
        if self.election.record_peers(&peers, node) {
            let reports = database.get_inspector().read_reports();
            let reports = run_query("read the nodes' reports", reports).await?;
            self.election.record_reports(&peers, &reports);
        }
        for (id, job) in &mut self.jobs {
            let is_sender = self.election.is_sender(*id);
            job.observer = is_sender.then(|| job.observer.take().unwrap_or_default());
        }
        Ok(())
    }

    async fn poll_destinations(&mut self, is_final: bool) -> Result<(), Error> {
        if self.jobs.values().all(|job| job.observer.is_none()) {
            return Ok(());
        }
        let (mut jobs, service, database_time) = self.observe_jobs().await?;
        for (index, destination) in self.destinations.iter_mut().enumerate() {
            let time = (Instant::now(), database_time);
            if let Some((message, changes)) =
                destination.poll_message(&mut jobs, &service, time, is_final)
            {
                let webhook = destination.webhook.clone();
                self.requests.spawn(async move {
                    let result = webhook.send_message(&message).await;
                    (index, changes, database_time, result)
                });
            }
        }
        for observed in jobs {
            self.jobs.entry(observed.id).and_modify(|job| {
                job.has_unsaved_records |= job.records != observed.records;
                job.records = observed.records;
            });
        }
        Ok(())
    }

    /// Also returns the name of the service, and the database's clock.
    async fn observe_jobs(&mut self) -> Result<(Vec<ObservedJob>, String, i64), Error> {
        let mut stored_jobs = StoredJob::list_all(&self.databases).await?;
        stored_jobs.retain_mut(|stored| {
            let job = self.jobs.get(&stored.id).filter(|it| it.observer.is_some());
            stored.needs_backlog = job.is_some_and(|it| it.handle.get_settings().max_lag.is_some());
            job.is_some()
        });
        let status = self.reader.read_jobs(&stored_jobs).await?;
        let states = self.databases.get_default().get_alerts().read_states();
        let mut states = run_query("read the sent alerts", states).await?;
        let destination_ids = BTreeSet::from_iter(self.destinations.iter().map(|it| it.id));
        let mut observed_jobs = Vec::new();
        for (stored, job_status) in stored_jobs.iter().zip(&status.jobs) {
            let (Some(job), Some((evicted_at, records))) =
                (self.jobs.get_mut(&stored.id), states.remove(&stored.id))
            else {
                continue;
            };
            if !job.has_unsaved_records {
                job.records = records;
                job.records.retain(|id, _| destination_ids.contains(id));
            }
            let facts = JobFacts {
                status: &status,
                job: job_status,
                stored,
                is_paused_by_operator: job.check_pause_source(stored).await?,
                settings: &job.handle.get_settings(),
                evicted_at,
            };
            observed_jobs.push(ObservedJob {
                id: stored.id,
                name: job.handle.get_name(),
                label: stored.label.clone(),
                observation: job.observer.get_or_insert_default().observe_job(&facts),
                records: job.records.clone(),
            });
        }
        let program = stored_jobs.first().map(|job| &job.spec.program);
        let service = self.service.as_ref().or(program).cloned();
        Ok((observed_jobs, service.unwrap_or_default(), status.now))
    }

    /// Waits for the running requests, until `deadline`.
    async fn finish_requests(&mut self, deadline: Instant) {
        while let Ok(Some(response)) = timeout_at(deadline.into(), self.requests.join_next()).await
        {
            let (index, changes, sent_at, result) =
                response.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
            let destination = &mut self.destinations[index];
            destination.finish_request(result.is_ok(), Instant::now());
            if let Err(error) = result {
                let heading = &destination.webhook.config.heading;
                tracing::warn!("could not send an alert to `{heading}`, and will retry: {error}");
                continue;
            }
            for (id, changes) in changes {
                self.jobs.entry(id).and_modify(|job| {
                    let record = job.records.entry(destination.id).or_default();
                    record.apply_changes(&changes, sent_at);
                    job.has_unsaved_records = true;
                });
            }
            // The next poll tries again.
            self.save_records().await.ok();
        }
    }

    async fn save_records(&mut self) -> Result<(), Error> {
        let store = self.databases.get_default().get_alerts();
        for (id, job) in self.jobs.iter_mut().filter(|it| it.1.has_unsaved_records) {
            run_query(
                "store the sent alerts",
                store.write_state(*id, &job.records),
            )
            .await?;
            job.has_unsaved_records = false;
        }
        Ok(())
    }
}

impl MonitoredJob {
    /// Whether an operator has paused the job, which the audit list shows.
    async fn check_pause_source(&mut self, stored: &StoredJob) -> Result<bool, Error> {
        let Some(reason) = &stored.record.pause_reason else {
            return Ok(false);
        };
        if let Some((_, is_by_operator)) = self.pause.as_ref().filter(|it| it.0 == *reason) {
            return Ok(*is_by_operator);
        }
        let log = stored.database.get_audit_log();
        let entries = log.list_entries(Some(stored.id), AUDIT_ENTRY_LIMIT);
        let is_by_operator = (run_query("read the audit list", entries).await?.iter())
            .any(|entry| entry.action == "pause" && entry.arguments.contains(reason));
        self.pause = Some((reason.clone(), is_by_operator));
        Ok(is_by_operator)
    }
}
