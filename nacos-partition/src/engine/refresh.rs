//! Reading queued rows again when they have waited too long, so that a handler gets a current row.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::queue::{Placement, QueueEnd, QueueKind, QueuedRow, RowMetadata};
use super::{Command, EngineConfig, Operation, Pipeline, Requester, Response};
use crate::cluster::TableRead;
use crate::model::{RowQuery, ScanRequest};

/// The promise is one second. The remainder covers the time from the check to the call.
const MAX_ROW_AGE: Duration = Duration::from_millis(900);

/// After a slower refresh, too little of [`MAX_ROW_AGE`] is left to start its rows.
const SLOW_READ: Duration = Duration::from_millis(500);

pub(super) struct Refresher<R> {
    /// The queue whose first row has expired. No row starts until it has been read again.
    expired_queue: Option<QueueKind>,
    /// The rows that are being read. They still count as queued.
    pending: Option<(TableRead, Vec<QueuedRow<R>>)>,
    /// Follows the number of rows that the handlers start within [`MAX_ROW_AGE`].
    row_limit: usize,
    finished_at: Instant,
    /// The time that reading one row takes, if that is slow. No row could start without it.
    age_allowance: Duration,
}

impl<R> Refresher<R> {
    pub fn new(now: Instant) -> Self {
        Self {
            expired_queue: None,
            pending: None,
            row_limit: 32,
            finished_at: now,
            age_allowance: Duration::ZERO,
        }
    }

    pub fn is_active(&self) -> bool {
        self.expired_queue.is_some()
    }

    pub fn build_expiry_test(
        &self,
        config: &EngineConfig,
        now: Instant,
    ) -> impl Fn(&RowMetadata) -> bool + use<R> {
        let max_age = MAX_ROW_AGE + self.age_allowance;
        let cutoff = now
            .checked_sub(max_age)
            .filter(|_| !config.is_transactional);
        move |metadata| cutoff.is_some_and(|cutoff| metadata.read_at < cutoff)
    }

    pub fn request_refresh(&mut self, kind: QueueKind) {
        self.expired_queue = Some(kind);
    }

    /// The queue has been dropped, which also invalidates a pending read.
    pub fn cancel_refresh(&mut self) {
        self.expired_queue = None;
    }

    pub fn record_read_time(&mut self, read_time: Duration) {
        if read_time < SLOW_READ {
            self.age_allowance = Duration::ZERO;
        }
    }
}

pub(super) fn poll_command<R>(pipeline: &mut Pipeline<R>, now: Instant) -> Option<Command> {
    let page_size = pipeline.page_sizer.get_page_size();
    let refresher = &mut pipeline.refresher;
    let kind = refresher
        .expired_queue
        .filter(|_| refresher.pending.is_none())?;
    let is_expired = refresher.build_expiry_test(&pipeline.config, now);
    let limit = refresher.row_limit.min(page_size);
    let rows: Vec<_> = std::iter::from_fn(|| pipeline.queue.pop_row_if(kind, &is_expired))
        .take(limit)
        .collect();
    if rows.is_empty() {
        refresher.cancel_refresh();
        pipeline.wake_all_executors();
        return None;
    }
    let (read, selection) = pipeline.begin_read(now);
    let query = RowQuery::Keys(rows.iter().map(|(item, _)| item.key.clone()).collect());
    let request = ScanRequest {
        selection,
        query,
        limit,
        projection: pipeline.config.projection,
    };
    pipeline.refresher.pending = Some((read, rows));
    Some(Command::Execute(
        Requester::Refresher,
        Operation::ReadRows(request),
    ))
}

/// Puts the rows that are still work back at the front of the queue, in their previous order.
pub(super) fn handle_response<R>(pipeline: &mut Pipeline<R>, response: Response<R>, now: Instant) {
    let Some((read, old_rows)) = pipeline.refresher.pending.take() else {
        return;
    };
    if !pipeline.assignment.ownership.is_read_valid(&read) {
        return pipeline.assignment.ownership.finish_read(read);
    }
    let (mut current_rows, is_complete) = match response {
        Response::Page(page) => {
            adapt_row_limit(pipeline, old_rows.len(), read.sent_at, now);
            let rows = page.rows.into_iter().map(|row| (row.key.clone(), row));
            (rows.collect(), !page.is_truncated)
        }
        _ => (FxHashMap::default(), false),
    };
    for (item, metadata) in old_rows.into_iter().rev() {
        let current = current_rows.remove(&item.key);
        if current.is_none() && !is_complete {
            pipeline.queue.push_row((item, metadata), QueueEnd::Front);
            continue;
        }
        pipeline.assignment.ownership.dequeue_unit(metadata.unit);
        let placement = Placement {
            end: QueueEnd::Front,
            batch_limit: metadata.batch_limit,
            is_from_tenant_read: metadata.is_from_tenant_read,
            may_be_recent: metadata.may_be_recent,
            was_new: metadata.is_new,
        };
        let is_admitted = current
            .filter(|row| row.unit == metadata.unit)
            .is_some_and(|row| pipeline.admit_row(&read, row, placement, now));
        if !is_admitted && pipeline.config.is_ordered() {
            pipeline
                .groups
                .push_group(metadata.unit, metadata.group, QueueEnd::Front);
        }
    }
    pipeline.assignment.ownership.finish_read(read);
    pipeline.refresher.cancel_refresh();
    pipeline.wake_all_executors();
}

fn adapt_row_limit<R>(
    pipeline: &mut Pipeline<R>,
    row_count: usize,
    sent_at: Instant,
    now: Instant,
) {
    let (refresher, read_time) = (&mut pipeline.refresher, now - sent_at);
    let idle_time = sent_at - std::mem::replace(&mut refresher.finished_at, now);
    refresher.record_read_time(read_time);
    let is_slow = read_time >= SLOW_READ + refresher.age_allowance;
    if is_slow && row_count == 1 && refresher.row_limit == 1 {
        refresher.age_allowance = read_time;
    }
    let min_limit = pipeline.config.settings.get_row_capacity();
    refresher.row_limit = match is_slow {
        true => (row_count / 8).max(1),
        false if idle_time < MAX_ROW_AGE / 2 => (row_count * 2).max(min_limit),
        false => (row_count / 2).max(min_limit),
    };
}
