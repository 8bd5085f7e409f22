//! The retry policy: what an outcome means for its row, and the plan that commits it.

use std::sync::Arc;
use std::time::Duration;

use super::OwnerEpoch;
use super::queue::RowMetadata;
use crate::model::{Backoff, CompletedRow, CompletionPlan, Failure, JobSettings, Key, Outcome};

/// A row whose outcome has not committed.
pub(crate) struct PendingCompletion {
    pub key: Key,
    pub(super) metadata: RowMetadata,
    pub(super) epoch: Arc<OwnerEpoch>,
    /// `None` if the row is done.
    pub failure: Option<Box<Failure>>,
}

impl PendingCompletion {
    /// The outcome that the row's failure record amounts to.
    pub fn get_outcome(&self) -> Outcome {
        let Some(failure) = &self.failure else {
            return Outcome::Done;
        };
        match failure.delay {
            None => Outcome::Park(failure.error.clone()),
            Some(_) if self.has_failed() => Outcome::Retry(failure.error.clone()),
            Some(delay) => Outcome::Later(delay),
        }
    }

    /// Whether the row is parked or has used an attempt, as opposed to done or postponed.
    pub(super) fn has_failed(&self) -> bool {
        let has_failed = |failure: &Failure| {
            failure.delay.is_none() || failure.attempts > self.metadata.get_attempts()
        };
        self.failure.as_deref().is_some_and(has_failed)
    }
}

impl RowMetadata {
    /// The number of attempts that have failed so far.
    pub fn get_attempts(&self) -> u32 {
        self.retry_state.map_or(0, |state| state.attempts)
    }
}

/// Whether `max_attempts` is suspended, so that an outage parks no row before the others are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outage {
    None,
    /// Only first attempts are exempt.
    WithoutNewRows,
    WithNewRows,
}

pub(super) struct RetryPolicy {
    max_attempts: u32,
    backoff: Backoff,
    random: fastrand::Rng,
}

impl RetryPolicy {
    pub fn new(settings: &JobSettings, seed: u64) -> Self {
        Self {
            max_attempts: settings.max_attempts,
            backoff: settings.backoff,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn get_delay(&mut self, failure_count: u32) -> Duration {
        self.backoff
            .get_jittered_delay(failure_count, &mut self.random)
    }

    /// The delay after attempt number `attempt` has failed. `None` parks the row.
    fn get_retry_delay(&mut self, attempt: u32, outage: Outage) -> Option<Duration> {
        let is_exempt = outage == Outage::WithNewRows || (outage != Outage::None && attempt == 1);
        (attempt < self.max_attempts || is_exempt).then(|| self.get_delay(attempt))
    }

    /// The record to write for `outcome`, unless the row is done.
    pub fn build_failure(
        &mut self,
        key: &Key,
        metadata: &RowMetadata,
        outcome: Outcome,
        outage: Outage,
    ) -> Option<Box<Failure>> {
        let state = metadata.retry_state.unwrap_or_default();
        let attempt = state.attempts.saturating_add(1);
        let (attempts, delay, error) = match outcome {
            Outcome::Done => return None,
            Outcome::Later(delay) => (
                state.attempts,
                Some(delay),
                "postponed by the handler".into(),
            ),
            Outcome::Retry(error) => (attempt, self.get_retry_delay(attempt, outage), error),
            Outcome::Park(error) => (attempt, None, error),
        };
        Some(Box::new(Failure {
            key: key.clone(),
            attempts,
            repeat_count: state.repeat_count,
            delay,
            error,
            handled_version: None,
            version: metadata.version,
        }))
    }

    /// All of `rows` must have the same node and round.
    pub fn build_plan(
        &mut self,
        epoch: &OwnerEpoch,
        rows: &[PendingCompletion],
        outage: Outage,
    ) -> CompletionPlan {
        let mut plan = CompletionPlan {
            node: epoch.node,
            round: epoch.round,
            done: Vec::with_capacity(rows.len()),
            failed: Vec::new(),
        };
        // Most rows have no failure record, and one draw of jitter serves them all.
        let first_delays = (self.get_retry_delay(1, outage), self.get_delay(1));
        for row in rows {
            if let Some(failure) = &row.failure {
                plan.failed.push(Failure::clone(failure));
                continue;
            }
            let RowMetadata {
                retry_state,
                version,
                ..
            } = row.metadata;
            let (retry_delay, repeat_delay) = retry_state.map_or(first_delays, |state| {
                let retry_delay = self.get_retry_delay(state.attempts.saturating_add(1), outage);
                (retry_delay, self.get_delay(state.repeat_count + 1))
            });
            let key = row.key.clone();
            plan.done.push(CompletedRow {
                key,
                retry_state,
                version,
                may_be_recent: row.metadata.may_be_recent,
                retry_delay,
                repeat_delay,
            });
        }
        plan
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn max_attempts_parks_a_row_except_during_an_outage() {
        let settings = JobSettings {
            max_attempts: 1,
            ..JobSettings::default()
        };
        let mut policy = RetryPolicy::new(&settings, 0);
        let mut is_parked = |attempt, outage| policy.get_retry_delay(attempt, outage).is_none();
        assert!(is_parked(1, Outage::None));
        assert!(!is_parked(1, Outage::WithoutNewRows));
        assert!(is_parked(2, Outage::WithoutNewRows));
        assert!(!is_parked(2, Outage::WithNewRows));
    }
}
