//! Reading rows by key, one page at a time.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::queue::{QueueEnd, QueueKind};
use super::{Command, Operation, Pipeline, Requester, Response};
use crate::cluster::{TableRead, Timer};
use crate::model::{Key, Projection, RowQuery, ScanRequest};

/// Most abandoned rows were locked by another transaction, which needs time to finish.
const REVISIT_DELAY: Duration = Duration::from_millis(100);

/// Each reason has its own list of keys and its own pending read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FetchReason {
    /// One page for the front of the queue, however full it is.
    Probe,
    /// Failed rows whose back-off has elapsed.
    Due,
    /// Rows that were released without an outcome.
    Revisit,
    /// Rows that the tenant reader has found. Their tenants' quotas bound them.
    Tenant,
    /// Rows of which a scan read only the keys.
    Scan,
}

impl FetchReason {
    const ALL: [Self; 5] = [
        Self::Probe,
        Self::Due,
        Self::Revisit,
        Self::Tenant,
        Self::Scan,
    ];

    pub(super) fn get_queue_end(self) -> QueueEnd {
        match self {
            Self::Probe => QueueEnd::Front,
            _ => QueueEnd::Back,
        }
    }
}

#[derive(Default)]
struct FetchList {
    keys: VecDeque<Key>,
    /// The pending read and its keys.
    read: Option<(TableRead, Vec<Key>)>,
    is_awaiting_response: bool,
}

#[derive(Default)]
pub(super) struct Fetcher {
    lists: [FetchList; FetchReason::ALL.len()],
    /// Keys that join the `Revisit` list at `revisit_at`.
    abandoned_keys: Vec<Key>,
    revisit_at: Option<Instant>,
    /// Since when a full queue has kept the `Scan` list from being read.
    waiting_since: Option<Instant>,
}

impl Fetcher {
    pub fn push_keys(&mut self, reason: FetchReason, keys: impl IntoIterator<Item = Key>) {
        self.lists[reason as usize].keys.extend(keys);
    }

    pub fn schedule_revisit(&mut self, key: Key, now: Instant) {
        self.abandoned_keys.push(key);
        self.revisit_at.get_or_insert(now + REVISIT_DELAY);
    }

    pub fn is_idle(&self, reason: FetchReason) -> bool {
        let list = &self.lists[reason as usize];
        list.keys.is_empty() && !list.is_awaiting_response
    }

    pub fn count_keys(&self, reason: FetchReason) -> usize {
        self.lists[reason as usize].keys.len()
    }

    pub fn clear_keys(&mut self) {
        self.lists.iter_mut().for_each(|list| list.keys.clear());
        self.abandoned_keys.clear();
    }
}

pub(super) fn poll_command<R>(pipeline: &mut Pipeline<R>, timer: &mut Timer) -> Option<Command> {
    let fetcher = &mut pipeline.fetcher;
    if fetcher.revisit_at.take_if(|at| timer.is_due(*at)).is_some() {
        let keys = std::mem::take(&mut fetcher.abandoned_keys);
        fetcher.push_keys(FetchReason::Revisit, keys);
        pipeline.groups.resume_deferred_groups();
    }
    if !pipeline.assignment.is_runnable(timer.now) {
        return None;
    }
    if pipeline.fetcher.count_keys(FetchReason::Scan) > 0 && !pipeline.needs_rows(QueueKind::New) {
        pipeline.fetcher.waiting_since.get_or_insert(timer.now);
    }
    let reason = FetchReason::ALL.into_iter().find(|reason| {
        let list = &pipeline.fetcher.lists[*reason as usize];
        !list.is_awaiting_response
            && !list.keys.is_empty()
            && match reason {
                FetchReason::Probe => true,
                FetchReason::Tenant => pipeline.has_tenant_capacity(),
                FetchReason::Due => pipeline.needs_rows(QueueKind::Retry),
                FetchReason::Revisit | FetchReason::Scan => pipeline.needs_rows(QueueKind::New),
            }
    })?;
    let (limit, (read, selection)) = (pipeline.get_page_size(), pipeline.begin_read(timer.now));
    let list = &mut pipeline.fetcher.lists[reason as usize];
    let keys: Vec<Key> = list.keys.drain(..limit.min(list.keys.len())).collect();
    if reason == FetchReason::Probe {
        // A second page at the front of the queue would delay the first.
        list.keys.clear();
    }
    // A job with `due` reads all its pages here.
    if reason == FetchReason::Scan && pipeline.config.spec.due.is_some() {
        let waiting_since = pipeline.fetcher.waiting_since.take();
        if keys.len() * 2 > limit {
            let wait_time = timer.now - waiting_since.unwrap_or(timer.now);
            pipeline.page_sizer.adapt_to_wait(wait_time);
        }
    }
    let projection = match pipeline.config.is_ordered() {
        true => Projection::Keys,
        false => pipeline.config.projection,
    };
    let request = ScanRequest {
        selection,
        query: RowQuery::Keys(keys.clone()),
        limit,
        projection,
    };
    (list.read, list.is_awaiting_response) = (Some((read, keys)), true);
    Some(Command::Execute(
        Requester::Fetcher(reason),
        Operation::ReadRows(request),
    ))
}

pub(super) fn handle_response<R>(
    pipeline: &mut Pipeline<R>,
    reason: FetchReason,
    response: Response<R>,
    now: Instant,
) {
    let list = &mut pipeline.fetcher.lists[reason as usize];
    list.is_awaiting_response = false;
    let Some((read, mut keys)) = list.read.take() else {
        return;
    };
    let (mut rows, is_complete) = match response {
        Response::Page(page) => (page.rows, !page.is_truncated),
        _ => (Vec::new(), false),
    };
    // The keys are in the order of their due times, and the rows in that of their keys.
    if pipeline.config.spec.due.is_some() {
        let indexes = FxHashMap::from_iter(keys.iter().zip(0usize..));
        rows.sort_by_cached_key(|row| indexes.get(&row.key).copied());
    }
    if !is_complete || reason == FetchReason::Due {
        let returned = FxHashSet::from_iter(rows.iter().map(|row| &row.key));
        keys.retain(|key| !returned.contains(key));
    }
    if !is_complete {
        keys.into_iter()
            .rev()
            .for_each(|key| list.keys.push_front(key));
    } else if reason == FetchReason::Due && !keys.is_empty() && !read.has_bounds() {
        list.is_awaiting_response = true;
        let operation = Operation::ClearFailures(keys);
        pipeline
            .outbox
            .push_back(Command::Execute(Requester::Fetcher(reason), operation));
    }
    pipeline.accept_rows(read, rows, reason, true, now);
}
