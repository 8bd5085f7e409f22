//! The input and the result of every completion, batched or transactional.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{
    CHANGED_VERSION, CommitReport, CompletedRow, CompletionPlan, Failure, Key, RowAction,
};
use crate::storage::ledger::CheckedStart;

pub(crate) const STILL_MATCHING_ERROR: &str = "`set` or `delete` left the row matching `filter`; \
    make it move the row out, and check that no trigger or policy prevents that";

const CHANGED_ERROR: &str = "the row changed while its handler ran, so it runs again; if the \
    handler updates its own row, set `repeat_if_changed = false`; with `repeat_if_changed`, also \
    remove volatile expressions such as `now()` from `columns`";

const RESTARTED_ERROR: &str = "MySQL 5.7 has restarted since the row was read, and may have given \
    its key to a new row, so it runs again";

const MAX_REPEAT_COUNT: u32 = 1000;

impl CompletionPlan {
    pub(in crate::storage) fn get_done_keys(&self) -> Vec<&Key> {
        self.done.iter().map(|entry| &entry.key).collect()
    }

    /// Makes each failed row whose key may belong to a new row by now due at once, with all attempts.
    pub(super) fn reset_reused_failures(&mut self, start: &CheckedStart) {
        for failure in &mut self.failed {
            if start.may_have_reused_key(&failure.key, failure.version) {
                (failure.attempts, failure.delay) = (0, Some(Duration::ZERO));
                (failure.error, failure.handled_version) = (RESTARTED_ERROR.into(), None);
            }
        }
    }

    pub(super) fn index_done_rows(&self) -> FxHashMap<&Key, &CompletedRow> {
        self.done.iter().map(|entry| (&entry.key, entry)).collect()
    }

    /// The rows of `done` that `report` does not mention.
    pub(super) fn iter_completed<'a>(
        &'a self,
        report: &'a CommitReport,
    ) -> impl Iterator<Item = &'a CompletedRow> {
        let recorded = report.recorded.iter().map(|failure| &failure.key);
        let incomplete: FxHashSet<&Key> = recorded.chain(&report.deferred).collect();
        self.done
            .iter()
            .filter(move |entry| !incomplete.contains(&entry.key))
    }
}

impl CompletedRow {
    /// Like [`build_rejection`](Self::build_rejection), for a cause that no retry can remove.
    pub(super) fn build_park(&self, error: &str) -> Failure {
        Failure {
            delay: None,
            ..self.build_rejection(error)
        }
    }

    pub fn build_change(&self) -> Failure {
        Failure {
            handled_version: Some(CHANGED_VERSION),
            ..self.build_repeat(CHANGED_ERROR)
        }
    }

    /// The record that makes the handler run again, without using an attempt.
    fn build_repeat(&self, reason: &str) -> Failure {
        let state = self.retry_state.unwrap_or_default();
        Failure {
            key: self.key.clone(),
            attempts: state.attempts,
            repeat_count: (state.repeat_count + 1).min(MAX_REPEAT_COUNT),
            delay: Some(self.repeat_delay),
            error: reason.into(),
            handled_version: None,
            version: self.version,
        }
    }
}

impl CommitReport {
    pub(in crate::storage) fn build_rollback(plan: &CompletionPlan, error: &str) -> Self {
        let rejected = plan.done.iter().map(|it| (it.key.clone(), error.into()));
        Self {
            rejected: rejected.collect(),
            is_rolled_back: true,
            ..Self::default()
        }
    }

    pub(super) fn add_rejections(&mut self, plan: &CompletionPlan, errors: Vec<(&Key, String)>) {
        let mut errors = FxHashMap::from_iter(errors);
        for entry in &plan.done {
            if let Some(error) = errors.remove(&entry.key) {
                self.recorded.push(entry.build_rejection(&error));
                self.rejected.push((entry.key.clone(), error));
            }
        }
    }

    /// Adds the records of the rows whose keys may belong to new rows by now.
    pub(super) fn add_reused_keys(&mut self, plan: &CompletionPlan, start: &CheckedStart) {
        let rows = plan
            .done
            .iter()
            .filter(|row| start.may_have_reused_key(&row.key, row.version));
        (self.recorded).extend(rows.map(|row| row.build_repeat(RESTARTED_ERROR)));
    }

    /// Adds the records of `keys`, which match the filter after their completion.
    pub(in crate::storage) fn add_still_matching(
        &mut self,
        plan: &CompletionPlan,
        keys: Vec<Key>,
        action: Option<&RowAction>,
    ) {
        let keys = FxHashSet::from_iter(keys);
        let rows = plan.done.iter().filter(|entry| keys.contains(&entry.key));
        self.recorded.extend(rows.map(|entry| match action {
            Some(RowAction::ByHandler) => {
                entry.build_repeat("the handler left the row matching `filter`")
            }
            _ => entry.build_park(STILL_MATCHING_ERROR),
        }));
    }
}
