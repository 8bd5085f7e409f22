//! Finding the conditions in a job's status.

use std::collections::BTreeMap;
use std::time::Duration;

use super::condition::{AlertEvent, Condition, Observation};
use crate::model::JobSettings;
use crate::status::{IdleReason, JobState, JobStatus, Status, StoredJob};
use crate::storage::FailureStatus;

/// An eviction is a condition for this long, which exceeds the interval between messages.
const EVICTION_PERIOD_MS: i64 = 120_000;

/// What is known about a job at one time.
pub(super) struct JobFacts<'a> {
    pub status: &'a Status,
    pub job: &'a JobStatus,
    pub stored: &'a StoredJob,
    pub settings: &'a JobSettings,
    pub evicted_at: i64,
    pub is_paused_by_operator: bool,
}

/// Remembers what the status does not show: for how long rows have been unfinished.
#[derive(Default)]
pub(super) struct JobObserver {
    /// The number of outcomes, and since when it has been the same while rows were waiting.
    stall: Option<(u64, i64)>,
    /// By shard and key, the earliest failure that was seen of each listed retrying row.
    failure_times: BTreeMap<(Option<String>, String), i64>,
}

impl JobObserver {
    pub fn observe_job(&mut self, state: &JobFacts<'_>) -> Observation {
        let JobFacts { job, stored, .. } = *state;
        let rows = &job.rows;
        let pause_reason = match &stored.record.pause_reason {
            Some(reason) if !state.is_paused_by_operator => Some(reason),
            _ => rows.shard_pause_reason.as_ref(),
        };
        let last_round = rows.last_round.as_ref().filter(|round| round.parked > 0);
        let conditions = [
            pause_reason
                .cloned()
                .map(|reason| Condition::Paused { reason }),
            find_failure(job),
            find_parked_rows(job),
            find_overdue_round(state),
            last_round.map(|round| Condition::RoundParked {
                round: round.number.0,
                row_count: round.parked,
            }),
            self.find_lag(state),
            find_eviction(state),
        ];
        let mut unknown_events = Vec::new();
        if rows.problem.is_some() {
            unknown_events.extend([AlertEvent::RoundParked, AlertEvent::Lag]);
            unknown_events.extend((!stored.spec.role.is_whole()).then_some(AlertEvent::Paused));
        }
        if rows.parked.get_rows().is_none() {
            unknown_events.push(AlertEvent::RowsParked);
        }
        if matches!(job.state, JobState::Paused | JobState::Stopped) {
            unknown_events.push(AlertEvent::Failing);
        }
        if job.state == JobState::Stopped {
            unknown_events.push(AlertEvent::Lag);
        }
        Observation {
            conditions: conditions.into_iter().flatten().collect(),
            unknown_events,
        }
    }

    fn find_lag(&mut self, state: &JobFacts<'_>) -> Option<Condition> {
        let (job, now) = (state.job, state.status.now);
        // A paused job reads no rows, so its nodes do not know their age.
        let outcome_count = job.members.iter().map(|it| it.done + it.failed).sum();
        let has_ready_rows = job.rows.backlog.get_rows() > job.rows.retrying.get_rows();
        let stall = self.stall.filter(|(count, _)| *count == outcome_count);
        self.stall = has_ready_rows.then(|| stall.unwrap_or((outcome_count, now)));

        let previous_times = std::mem::take(&mut self.failure_times);
        for row in &job.rows.failures {
            // A row without an attempt was deferred by its handler.
            if row.state == FailureStatus::Retrying && row.attempts > 0 {
                let id = (row.shard.clone(), row.key.clone());
                let failed_at = previous_times.get(&id).copied().unwrap_or(row.failed_at);
                self.failure_times.insert(id, failed_at);
            }
        }
        let start_times = (self.failure_times.values().copied()).chain(self.stall.map(|it| it.1));
        let reported_ages =
            (job.members.iter()).flat_map(|it| it.oldest_waiting_ms.max(it.oldest_running_ms));
        let ages = start_times.map(|at| (now - at).max(0).cast_unsigned());
        let age = Duration::from_millis(ages.chain(reported_ages).max()?);
        let max_lag = state.settings.max_lag?;
        (age > max_lag).then_some(Condition::Lag { age, max_lag })
    }
}

fn find_failure(job: &JobStatus) -> Option<Condition> {
    let mut idle_statuses = job.members.iter().flat_map(|member| &member.idle);
    let error = idle_statuses.find(|idle| idle.reason == IdleReason::Error);
    let error = error.map(|it| &it.message).or(job.rows.problem.as_ref());
    (job.state == JobState::Failing).then(|| Condition::Failing {
        error: error.cloned(),
    })
}

fn find_parked_rows(job: &JobStatus) -> Option<Condition> {
    let rows = job.rows.failures.iter();
    let parked_rows = rows.filter(|row| row.state == FailureStatus::Parked);
    let latest = parked_rows.max_by_key(|row| row.failed_at);
    Some(Condition::RowsParked {
        row_count: job.rows.parked.get_rows().filter(|count| *count > 0)?,
        example: latest.map(|row| (row.key.clone(), row.error.clone())),
    })
}

fn find_overdue_round(state: &JobFacts<'_>) -> Option<Condition> {
    let (stored, round) = (state.stored, &state.stored.record.round);
    let is_open = stored.spec.kind.is_scheduled() && !stored.is_between_rounds();
    let deadline = round.get_deadline(state.settings.deadline)?;
    (is_open && !round.is_rerun() && state.status.now > deadline).then_some(
        Condition::RoundOverdue {
            round: round.number.0,
        },
    )
}

fn find_eviction(state: &JobFacts<'_>) -> Option<Condition> {
    let is_recent = |at: i64| state.status.now - at < EVICTION_PERIOD_MS;
    let nodes = state.status.nodes.iter();
    let nodes = nodes.filter(|node| node.down_since.is_some_and(is_recent));
    is_recent(state.evicted_at).then(|| Condition::NodeEvicted {
        evicted_at: state.evicted_at,
        nodes: (nodes.map(|node| node.host.as_ref().unwrap_or(&node.id).clone())).collect(),
    })
}
