//! What the engines of a sharded job's root and of its shards exchange within a node.

use std::sync::Arc;
use std::time::Instant;

use super::turn::{Activity, Turn};
use super::{JobEngine, Readiness, assignment};
use crate::model::{JobRecord, Missed, RoundNumber, ShardProgress};

#[derive(Default)]
pub(super) struct ShardLinks {
    /// The job's row as the session has last read it.
    pub stored_record: Option<JobRecord>,
    /// For a shard, the row of its root.
    pub root_record: Option<Arc<JobRecord>>,
    /// For a root, once the reachable shards have been read.
    pub progress: Option<ShardProgress>,
}

impl ShardLinks {
    /// The stored record, with a pause of the root as its own.
    pub fn build_record(&self) -> Option<JobRecord> {
        let mut record = self.stored_record.clone()?;
        self.add_root_pause(&mut record);
        Some(record)
    }

    fn add_root_pause(&self, record: &mut JobRecord) {
        if let Some(root) = self
            .root_record
            .as_ref()
            .filter(|_| record.pause_reason.is_none())
        {
            record.pause_reason.clone_from(&root.pause_reason);
        }
    }

    /// Adds the root's pause and rounds to a shard's `record`. Only the root is triggered.
    pub fn add_root_state(&self, record: &mut JobRecord, missed: Missed) {
        let Some(root) = &self.root_record else {
            return;
        };
        self.add_root_pause(record);
        let latest = record.round.get_highest_number();
        record.agenda.issued = root.round.find_next_issued_round(latest, missed);
        record.agenda.is_root_overdue = root.round.is_overdue;
        (record.is_triggered, record.agenda.trigger_at) = (false, None);
    }
}

/// Sums the state of a job's shards.
pub(crate) struct ProgressBuilder {
    progress: ShardProgress,
    is_complete: bool,
}

impl ProgressBuilder {
    pub fn new() -> Self {
        let progress = ShardProgress {
            closed_round: Some(RoundNumber(i64::MAX)),
            ..ShardProgress::default()
        };
        Self {
            progress,
            is_complete: true,
        }
    }

    /// Adds a shard whose database the node has not reached yet.
    pub fn add_absent_shard(&mut self) {
        self.progress.closed_round = None;
    }

    pub fn add_shard<R>(&mut self, shard: &JobEngine<R>, now: Instant) {
        let (assignment, progress) = (&shard.pipeline.assignment, &mut self.progress);
        let has_lease = assignment.ownership.has_lease(now);
        let Some(record) = &assignment.links.stored_record else {
            self.is_complete &= !has_lease;
            return self.add_absent_shard();
        };
        let closed = record.round.get_closed_number();
        progress.closed_round = progress.closed_round.min(has_lease.then_some(closed));
        if has_lease && record.pause_reason.is_none() {
            let lowest = progress.running_closed_round.get_or_insert(closed);
            *lowest = closed.min(*lowest);
        }
        progress.highest_round = progress
            .highest_round
            .max(record.round.get_highest_number());
        progress.revision += record.phase.0 + record.request_count;
        if progress.pause_reason.is_none() {
            progress.pause_reason.clone_from(&record.pause_reason);
        }
    }
}

impl<R> JobEngine<R> {
    /// The job's row as the session has last read it.
    pub fn get_stored_record(&self) -> Option<&JobRecord> {
        self.pipeline.assignment.links.stored_record.as_ref()
    }

    /// Makes a shard use the `rate` and the page size of its root.
    pub fn share_limits(&mut self, root: &Self) {
        let (pipeline, root) = (&mut self.pipeline, &root.pipeline);
        pipeline.rate_limiter = root.rate_limiter.clone();
        pipeline.page_sizer.share_row_count(&root.page_sizer);
    }

    /// For a shard. Returns whether it is the first record, without which it has taken no share.
    pub fn set_root_record(&mut self, record: &Arc<JobRecord>, now: Instant) -> bool {
        let assignment = &mut self.pipeline.assignment;
        let select = |it: &JobRecord| (it.phase, it.pause_reason.clone());
        let previous = assignment.links.root_record.as_deref().map(select);
        if previous == Some(select(record)) {
            return false;
        }
        assignment.links.root_record = Some(record.clone());
        assignment.revision += 1;
        assignment::apply_record(&mut self.pipeline, now);
        self.pipeline.wakeups.driver = true;
        previous.is_none()
    }

    /// For a root.
    pub fn set_shard_progress(&mut self, builder: ProgressBuilder) {
        let assignment = &mut self.pipeline.assignment;
        let progress = builder.is_complete.then_some(builder.progress);
        if progress != assignment.links.progress {
            assignment.links.progress = progress;
            assignment.revision += 1;
        }
    }

    /// Whether a test for any row that matches `filter` can replace the table's next poll.
    pub fn can_share_poll(&self, now: Instant) -> bool {
        let (config, assignment) = (&self.pipeline.config, &self.pipeline.assignment);
        !config.spec.kind.uses_ledger()
            && config.spec.due.is_none()
            && assignment.is_runnable(now)
            && assignment.is_idle()
            && !self.pipeline.is_full_scan_requested
            && self.scheduler.is_idle()
            // Another job's polls must not depend on a table whose filter has no index.
            && (config.is_shard() || self.scheduler.is_cheap(config.settings.poll))
    }

    /// A shard's driver passes the turn on as soon as this is not `Held`.
    pub fn get_turn(&self) -> Turn {
        self.turn
    }

    pub fn grant_turn(&mut self, now: Instant) {
        self.turn = Turn::grant(now);
    }

    pub(super) fn get_activity(&self, now: Instant) -> Activity {
        let pipeline = &self.pipeline;
        let row_count =
            pipeline.assignment.get_queued_count() + pipeline.completer.get_buffered_count();
        if self.get_readiness(now) != Readiness::NoRows && !pipeline.breaker.is_open() {
            Activity::WaitingToStart
        } else if self.pending_command_count > 0 {
            Activity::WaitingForDatabase
        } else if row_count > 0 {
            Activity::Stalled
        } else {
            Activity::Idle
        }
    }
}
