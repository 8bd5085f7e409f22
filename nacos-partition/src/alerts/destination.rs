//! One `[[alerts]]`: which jobs its next message covers, and when a failed one is sent again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::condition::{Change, Observation};
use super::message::Message;
use super::schedule::{AlertRecord, JobSchedule};
use super::webhook::Webhook;
use crate::model::{Backoff, JobId};

/// DingTalk blocks a bot that sends more than 20 messages a minute.
const REQUEST_INTERVAL: Duration = Duration::from_secs(4);
const RETRY_BACKOFF: Backoff = Backoff::new(REQUEST_INTERVAL, Duration::from_mins(1));

/// A job's stored column: the record of each destination, by its id.
pub(super) type AlertRecords = BTreeMap<u64, AlertRecord>;

/// A job whose alerts this node sends.
pub(super) struct ObservedJob {
    pub id: JobId,
    pub name: &'static str,
    /// As the command takes it.
    pub label: String,
    pub observation: Observation,
    pub records: AlertRecords,
}

/// The changes of each job in a message.
pub(super) type SentChanges = Vec<(JobId, Vec<Change>)>;

pub(super) struct Destination {
    pub id: u64,
    pub webhook: Arc<Webhook>,
    schedules: BTreeMap<JobId, JobSchedule>,
    /// `None` during a request.
    next_request_at: Option<Instant>,
    failure_count: u32,
}

impl Destination {
    pub fn new(webhook: Webhook, now: Instant) -> Self {
        Self {
            id: webhook.get_id(),
            webhook: Arc::new(webhook),
            schedules: BTreeMap::new(),
            next_request_at: Some(now),
            failure_count: 0,
        }
    }

    pub fn covers_job(&self, name: &str) -> bool {
        let names = &self.webhook.config.jobs;
        names.is_empty() || names.iter().any(|it| it == name)
    }

    /// Returns the message to send now. [`finish_request`](Self::finish_request) must follow it.
    /// With `is_final`, changes do not wait for others.
    pub fn poll_message(
        &mut self,
        jobs: &mut [ObservedJob],
        service: &str,
        (now, database_time): (Instant, i64),
        is_final: bool,
    ) -> Option<(Message, SentChanges)> {
        let (mut entries, mut is_due) = (Vec::new(), false);
        let mut schedules = std::mem::take(&mut self.schedules);
        for job in jobs {
            if !self.covers_job(job.name) {
                continue;
            }
            let mut schedule = schedules.remove(&job.id).unwrap_or_default();
            let mut record = job.records.get(&self.id).cloned().unwrap_or_default();
            let pending = schedule.poll_changes(&mut record, &job.observation, database_time);
            job.records.entry(self.id).and_modify(|it| *it = record);
            self.schedules.insert(job.id, schedule);
            if let Some(pending) = pending {
                is_due |= pending.is_due || is_final;
                entries.push((job.id, job.label.as_str(), pending.changes));
            }
        }
        (self.next_request_at).take_if(|at| is_due && (*at <= now || is_final))?;
        let sections = Vec::from_iter(entries.iter().map(|(_, label, it)| (*label, &it[..])));
        let (message, job_count) = Message::new(&self.webhook.config, service, &sections);
        let entries = entries.into_iter().take(job_count);
        Some((message, entries.map(|(id, _, it)| (id, it)).collect()))
    }

    pub fn finish_request(&mut self, has_succeeded: bool, now: Instant) {
        self.failure_count = match has_succeeded {
            true => 0,
            false => self.failure_count.saturating_add(1),
        };
        self.next_request_at = Some(now + RETRY_BACKOFF.get_delay(self.failure_count.max(1)));
    }
}
