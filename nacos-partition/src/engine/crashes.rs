//! Finding and parking a row that crashes the process.
//!
//! After repeated evictions, each attempt is recorded before its call, and its outcome clears the
//! record. A record that another process has left therefore counts as a crash. With one crash a
//! row runs outside batches, and with [`SUSPECT_CRASH_COUNT`] it runs alone on the node.

use std::time::Instant;

use rustc_hash::FxHashSet;

use super::queue::{QueueKind, RowMetadata};
use super::{Command, Operation, Pipeline, Requester, Response};
use crate::cluster::{StartPermission, Timer};
use crate::model::{Attempts, Key, SUSPECT_CRASH_COUNT};

/// Slow handlers may reach the crashing row only after the job's recording time has ended, so a
/// node that stays busy records this many further attempts.
const EXTRA_RECORD_COUNT: usize = 10_000;

#[derive(Default)]
pub(super) struct CrashDetector {
    pub permission: StartPermission,
    remaining_record_count: usize,
    /// The suspect whose attempt may be on record. The record is cancelled before any other row
    /// starts, since a crash that another row causes must not count against it.
    recorded_suspect: Option<Key>,
    pending: Option<PendingWrite>,
}

enum PendingWrite {
    Record(FxHashSet<Key>),
    Cancellation,
}

impl RowMetadata {
    pub(super) fn needs_record(&self, records_attempts: bool) -> bool {
        (self.crash_count > 0 || records_attempts) && !self.is_recorded
    }
}

/// Whether rows that have no crash on record need one too.
pub(super) fn records_attempts<R>(pipeline: &Pipeline<R>) -> bool {
    pipeline.assignment.record.records_attempts || pipeline.crashes.remaining_record_count > 0
}

/// See `JobHealth::has_suspect`.
pub(super) fn has_suspect<R>(pipeline: &Pipeline<R>, now: Instant) -> bool {
    let is_waiting = !pipeline.queue[QueueKind::Suspect].is_empty()
        && pipeline.assignment.is_runnable(now)
        && pipeline.get_next_start_time() <= Some(now);
    is_waiting || pipeline.crashes.recorded_suspect.is_some()
}

/// The first row of the queue, if the permission and the running calls allow it to start.
fn get_permitted_row<R>(pipeline: &Pipeline<R>, kind: QueueKind) -> Option<&RowMetadata> {
    let (item, row) = pipeline.queue[kind].front()?;
    let crashes = &pipeline.crashes;
    let is_permitted = match (crashes.permission, kind) {
        (StartPermission::Shared, QueueKind::New | QueueKind::Retry) => true,
        (StartPermission::Exclusive, QueueKind::Suspect) => {
            pipeline.calls.count_handler_calls() == 0
                && crashes.pending.is_none()
                && (crashes.recorded_suspect.as_ref()).is_none_or(|key| *key == item.key)
        }
        _ => false,
    };
    is_permitted.then_some(row)
}

pub(super) fn has_startable_row<R>(pipeline: &Pipeline<R>, kind: QueueKind) -> bool {
    let records_attempts = records_attempts(pipeline);
    get_permitted_row(pipeline, kind).is_some_and(|row| !row.needs_record(records_attempts))
}

/// Whether [`poll_command`] may have a command.
pub(super) fn needs_poll<R>(pipeline: &Pipeline<R>) -> bool {
    pipeline.crashes.recorded_suspect.is_some() || find_unrecorded_queue(pipeline).is_some()
}

/// The queue whose first row waits for its attempt to be recorded.
fn find_unrecorded_queue<R>(pipeline: &Pipeline<R>) -> Option<QueueKind> {
    let records_attempts = records_attempts(pipeline);
    QueueKind::ALL.into_iter().find(|kind| {
        get_permitted_row(pipeline, *kind).is_some_and(|row| row.needs_record(records_attempts))
    })
}

pub(super) fn poll_command<R>(pipeline: &mut Pipeline<R>, timer: &mut Timer) -> Option<Command> {
    update_state(pipeline, timer);
    let crashes = &pipeline.crashes;
    let is_suspect_running =
        crashes.recorded_suspect.is_some() && pipeline.calls.count_handler_calls() > 0;
    if crashes.pending.is_some() || is_suspect_running || pipeline.refresher.is_active() {
        return None;
    }
    let recorder = pipeline.config.get_recorder_id();
    let next_suspect = pipeline.queue[QueueKind::Suspect].front();
    let (pending, operation) = match crashes.recorded_suspect.clone() {
        Some(key) if next_suspect.is_none_or(|(item, _)| item.key != key) => (
            PendingWrite::Cancellation,
            Operation::CancelAttempt(key, recorder),
        ),
        _ if pipeline.assignment.is_runnable(timer.now) => {
            let attempts = build_attempts(pipeline, recorder)?;
            if attempts.crash_count > SUSPECT_CRASH_COUNT {
                pipeline.crashes.recorded_suspect = attempts.keys.first().cloned();
            }
            let remaining_count = &mut pipeline.crashes.remaining_record_count;
            *remaining_count = remaining_count.saturating_sub(attempts.keys.len());
            let keys = attempts.keys.iter().cloned().collect();
            (
                PendingWrite::Record(keys),
                Operation::RecordAttempts(attempts),
            )
        }
        _ => return None,
    };
    pipeline.crashes.pending = Some(pending);
    Some(Command::Execute(Requester::CrashDetector, operation))
}

fn update_state<R>(pipeline: &mut Pipeline<R>, timer: &mut Timer) {
    let crashes = &mut pipeline.crashes;
    if pipeline.assignment.record.records_attempts {
        crashes.remaining_record_count = EXTRA_RECORD_COUNT;
    } else if pipeline.assignment.is_idle() {
        crashes.remaining_record_count = 0;
    }
    // A call that never returns must not stop the node. An overdue suspect keeps its record.
    let timeout = pipeline.config.settings.timeout;
    if crashes.permission != StartPermission::Shared
        && pipeline.calls.mark_overdue_calls(timeout, timer)
    {
        crashes.recorded_suspect = None;
        pipeline.wake_all_executors();
    }
}

fn build_attempts<R>(pipeline: &Pipeline<R>, recorder: u32) -> Option<Attempts> {
    let rows = &pipeline.queue[find_unrecorded_queue(pipeline)?];
    let crash_count = rows.front()?.1.crash_count;
    // A crash counts against every recorded row, so each further record covers fewer rows.
    let limit = match crash_count {
        0 => usize::MAX,
        SUSPECT_CRASH_COUNT.. => 1,
        _ => pipeline.config.settings.concurrency,
    };
    let rows = rows
        .iter()
        .filter(|(_, row)| !row.is_recorded && row.crash_count == crash_count);
    Some(Attempts {
        keys: rows.take(limit).map(|(item, _)| item.key.clone()).collect(),
        crash_count: crash_count + 1,
        recorder,
    })
}

pub(super) fn handle_response<R>(pipeline: &mut Pipeline<R>, response: Response<R>) {
    match (pipeline.crashes.pending.take(), response) {
        (Some(PendingWrite::Record(keys)), Response::Finished) => {
            for (item, row) in pipeline.queue.iter_rows_mut() {
                if keys.contains(&item.key) {
                    row.is_recorded = true;
                    // So that the completion deletes the record.
                    row.retry_state.get_or_insert_default();
                }
            }
        }
        (Some(PendingWrite::Cancellation), Response::Finished) => {
            pipeline.crashes.recorded_suspect = None;
        }
        _ => {}
    }
    pipeline.wake_all_executors();
}
