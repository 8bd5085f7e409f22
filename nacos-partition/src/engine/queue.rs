//! The rows that have been read and wait for an executor.

use std::ops::Index;
use std::time::Instant;

use super::fairness::RoundRobinQueue;
use crate::cluster::Generation;
use crate::model::{Key, RetryState, RowItem, SUSPECT_CRASH_COUNT, TenantId, Unit};

/// What is known about a row besides its key and columns.
#[derive(Clone, Debug)]
pub(crate) struct RowMetadata {
    pub(super) unit: Unit,
    pub(super) group: Option<Key>,
    pub(super) tenant: TenantId,
    /// Whether the tenant reader found the row or its group.
    pub(super) is_from_tenant_read: bool,
    /// See `CompletedRow::may_be_recent`.
    pub(super) may_be_recent: bool,
    /// Whether the row had no failure record when it joined the queue. Recording its attempt gives
    /// it one, but must not move it to the retry queue, whose length does not limit the scan.
    pub(super) is_new: bool,
    pub retry_state: Option<RetryState>,
    pub version: u64,
    pub(super) generation: Generation,
    /// When the read that returned the row was sent.
    pub(super) read_at: Instant,
    /// The largest batch that the row may join. It is halved when a batch fails.
    pub(super) batch_limit: usize,
    pub(super) byte_count: usize,
    /// The crashes of other processes during which the row was in flight.
    pub(super) crash_count: u8,
    /// Whether this process has recorded the next attempt.
    pub(super) is_recorded: bool,
}

pub(super) type QueuedRow<R> = (RowItem<R>, RowMetadata);

/// Executors alternate between the first two, so that neither starves the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum QueueKind {
    /// See [`RowMetadata::is_new`].
    New,
    Retry,
    /// Rows that must run alone on the node.
    Suspect,
}

impl QueueKind {
    pub const ALL: [Self; 3] = [Self::New, Self::Retry, Self::Suspect];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum QueueEnd {
    Front,
    Back,
}

/// Where and how a row joins the queue. See [`RowMetadata`] for the fields that it shares.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    pub end: QueueEnd,
    pub batch_limit: usize,
    pub is_from_tenant_read: bool,
    pub may_be_recent: bool,
    /// Whether the row was new before its refresh.
    pub was_new: bool,
}

pub(super) struct RowQueue<R> {
    queues: [RoundRobinQueue<QueuedRow<R>>; QueueKind::ALL.len()],
    byte_count: usize,
    /// The rows of each queue that have `is_from_tenant_read`.
    tenant_read_counts: [usize; QueueKind::ALL.len()],
}

impl<R> Default for RowQueue<R> {
    fn default() -> Self {
        Self {
            queues: Default::default(),
            byte_count: 0,
            tenant_read_counts: Default::default(),
        }
    }
}

impl<R> Index<QueueKind> for RowQueue<R> {
    type Output = RoundRobinQueue<QueuedRow<R>>;

    fn index(&self, kind: QueueKind) -> &Self::Output {
        &self.queues[kind as usize]
    }
}

impl<R> RowQueue<R> {
    pub fn is_empty(&self) -> bool {
        self.queues.iter().all(RoundRobinQueue::is_empty)
    }

    pub fn get_byte_count(&self) -> usize {
        self.byte_count
    }

    /// The rows that the tenant reader has queued. They do not delay the scan's next page.
    pub fn get_tenant_read_count(&self, kind: QueueKind) -> usize {
        self.tenant_read_counts[kind as usize]
    }

    pub fn push_row(&mut self, row: QueuedRow<R>, end: QueueEnd) {
        self.byte_count += row.1.byte_count;
        let kind = match row.1.crash_count {
            SUSPECT_CRASH_COUNT.. => QueueKind::Suspect,
            _ if row.1.is_new => QueueKind::New,
            _ => QueueKind::Retry,
        };
        self.tenant_read_counts[kind as usize] += usize::from(row.1.is_from_tenant_read);
        match end {
            QueueEnd::Front => self.queues[kind as usize].push_front(row.1.tenant, row),
            QueueEnd::Back => self.queues[kind as usize].push_back(row.1.tenant, row),
        }
    }

    pub fn iter_rows_mut(&mut self) -> impl Iterator<Item = &mut QueuedRow<R>> {
        self.queues.iter_mut().flat_map(RoundRobinQueue::iter_mut)
    }

    pub fn pop_row_if(
        &mut self,
        kind: QueueKind,
        condition: impl FnOnce(&RowMetadata) -> bool,
    ) -> Option<QueuedRow<R>> {
        let row = self.queues[kind as usize].pop_front_if(|(_, metadata)| condition(metadata))?;
        self.byte_count -= row.1.byte_count;
        self.tenant_read_counts[kind as usize] -= usize::from(row.1.is_from_tenant_read);
        Some(row)
    }
}
