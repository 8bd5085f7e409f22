//! What an executor calls before and after each handler call.

use std::sync::Arc;
use std::time::Instant;

use super::admission::FailureSource;
use super::queue::{QueueKind, QueuedRow, RowMetadata};
use super::{
    Command, JobEngine, OwnerEpoch, PendingCompletion, Pipeline, completer, crashes, ordering,
};
use crate::model::{CommitReport, CompletionPlan, Outcome, Reply, RowItem};

/// The rows of one call. An executor reuses the buffers from call to call.
pub(crate) struct Batch<R> {
    /// From 1 to `concurrency`. `None` for rows that were extracted from a call's batch.
    executor_index: Option<usize>,
    pub items: Vec<RowItem<R>>,
    pub metadata: Vec<RowMetadata>,
}

impl<R> Batch<R> {
    pub fn new(executor_index: Option<usize>) -> Self {
        Self {
            executor_index,
            items: Vec::new(),
            metadata: Vec::new(),
        }
    }

    /// Moves the rows for which `condition` holds into a new batch. It may modify each item.
    pub fn extract_rows(&mut self, mut condition: impl FnMut(&mut RowItem<R>) -> bool) -> Self {
        let mut extracted = Self::new(None);
        for (mut item, metadata) in self.drain_rows().collect::<Vec<_>>() {
            let target = if condition(&mut item) {
                &mut extracted
            } else {
                &mut *self
            };
            target.push_row((item, metadata));
        }
        extracted
    }

    fn push_row(&mut self, (item, metadata): QueuedRow<R>) {
        self.items.push(item);
        self.metadata.push(metadata);
    }

    fn drain_rows(&mut self) -> impl DoubleEndedIterator<Item = QueuedRow<R>> + ExactSizeIterator {
        self.items.drain(..).zip(self.metadata.drain(..))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Readiness {
    Ready,
    /// A rate limiter or the circuit breaker allows the next call at this time.
    DelayedUntil(Instant),
    /// The engine wakes an executor when this changes.
    NoRows,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum HandlerResult {
    /// A panic or a timeout is a reply of `Retry`.
    Replied(Reply),
    /// The handler replied after its lease had lapsed or the node had stopped. Its failures may be
    /// due to the cancellation, so they use no attempt.
    Cancelled(Reply),
    /// The rows could not be decoded, locked or completed, which the circuit breaker ignores.
    Unusable(Outcome),
    /// The rows have no outcome, and use no attempt.
    Interrupted,
}

impl<R> JobEngine<R> {
    pub fn get_readiness(&self, now: Instant) -> Readiness {
        let pipeline = &self.pipeline;
        if choose_queue(pipeline).is_none()
            || pipeline.refresher.is_active()
            || !pipeline.assignment.is_runnable(now)
        {
            return Readiness::NoRows;
        }
        match pipeline.get_next_start_time() {
            Some(start_at) if start_at > now => Readiness::DelayedUntil(start_at),
            _ => Readiness::Ready,
        }
    }

    /// Moves the rows of the next call from the queue into the empty `batch`, through the
    /// ownership check. Returns `None` if no row may start now.
    pub fn start_batch(&mut self, batch: &mut Batch<R>, now: Instant) -> Option<Arc<OwnerEpoch>> {
        if self.get_readiness(now) != Readiness::Ready
            || batch.executor_index > Some(self.get_settings().concurrency)
        {
            return None;
        }
        let pipeline = &mut self.pipeline;
        let epoch = pipeline.assignment.epoch.clone()?;
        let refill_state = get_refill_state(pipeline);
        let kind = choose_queue(pipeline)?;
        pipeline.rate_limiter.clone().admit_call(now, |row_limit| {
            pipeline.throttle.clone().admit_call(now, |throttle_limit| {
                move_rows(pipeline, kind, row_limit.min(throttle_limit), batch, now);
                batch.items.len()
            });
            batch.items.len()
        });
        if batch.items.is_empty() {
            return None;
        }
        if let Some(index) = batch.executor_index {
            let units = batch.metadata.iter().map(|it| it.unit);
            pipeline.calls.begin_call(index, units, now);
        }
        pipeline.last_queue_kind = kind;
        pipeline.breaker.record_start(now);
        pipeline.wakeups.driver |= pipeline.breaker.is_open()
            || get_refill_state(pipeline) != refill_state
            || (pipeline.config.is_shard() && pipeline.assignment.get_queued_count() == 0)
            || crashes::needs_poll(pipeline);
        Some(epoch)
    }

    /// The check that a transaction repeats after locking its rows, which may have taken long.
    pub fn has_lease(&self, now: Instant) -> bool {
        // Until the driver has cancelled the handlers, the lease may be that of a new identity.
        let is_cancelling = matches!(
            self.pipeline.outbox.front(),
            Some(Command::CancelHandlers { .. })
        );
        !is_cancelling && self.pipeline.assignment.ownership.has_lease(now)
    }

    /// Empties `batch`: its outcomes go to the completer, or its rows back to the queue.
    /// A transactional executor calls this after rolling back.
    pub fn finish_batch(
        &mut self,
        batch: &mut Batch<R>,
        epoch: &Arc<OwnerEpoch>,
        result: HandlerResult,
        now: Instant,
    ) {
        let pipeline = &mut self.pipeline;
        let is_cancelled = matches!(
            result,
            HandlerResult::Cancelled(_) | HandlerResult::Interrupted
        );
        let reply = match result {
            HandlerResult::Replied(reply) => {
                record_reply(pipeline, batch, &reply, now);
                reply
            }
            HandlerResult::Cancelled(reply) => reply,
            HandlerResult::Unusable(outcome) => Reply::All(outcome),
            HandlerResult::Interrupted => Reply::All(Outcome::Retry(String::new())),
        };
        let (row_count, buffered_count) =
            (batch.items.len(), pipeline.completer.get_buffered_count());
        let is_halved = row_count > 1 && matches!(reply, Reply::All(Outcome::Retry(_)));
        for (index, (item, metadata)) in batch.drain_rows().enumerate().rev() {
            let outcome = reply.get_outcome(index);
            if is_cancelled && matches!(outcome, Outcome::Retry(_)) {
                pipeline.abandon_row(item.key, metadata, now);
            } else if is_halved {
                pipeline.requeue_row((item, metadata), row_count.div_ceil(2), now);
            } else if pipeline.config.is_transactional && !outcome.is_failure() {
                // Its writes were rolled back together with those of a row that failed.
                pipeline.requeue_row((item, metadata), row_count, now);
            } else {
                let completion =
                    pipeline.build_completion(item.key, metadata, epoch, outcome.clone());
                pipeline.completer.push_completion(completion, now);
            }
        }
        pipeline.wakeups.driver |= completer::needs_poll(pipeline, buffered_count);
        end_call(pipeline, batch);
    }

    /// Builds what a handler's transaction commits for a `reply` without failures.
    pub fn plan_transaction(
        &mut self,
        batch: &Batch<R>,
        epoch: &Arc<OwnerEpoch>,
        reply: &Reply,
        now: Instant,
    ) -> (Vec<PendingCompletion>, CompletionPlan) {
        let pipeline = &mut self.pipeline;
        record_reply(pipeline, batch, reply, now);
        let mut rows = Vec::with_capacity(batch.items.len());
        for (index, (item, metadata)) in batch.items.iter().zip(&batch.metadata).enumerate() {
            let outcome = reply.get_outcome(index).clone();
            rows.push(pipeline.build_completion(
                item.key.clone(),
                metadata.clone(),
                epoch,
                outcome,
            ));
        }
        let outage = pipeline.get_outage();
        let plan = pipeline.retry_policy.build_plan(epoch, &rows, outage);
        (rows, plan)
    }

    /// Empties `batch` after its transaction has ended with `report`.
    pub fn finish_transaction(
        &mut self,
        batch: &mut Batch<R>,
        rows: Vec<PendingCompletion>,
        mut report: CommitReport,
        now: Instant,
    ) {
        if !report.is_rolled_back {
            batch.drain_rows().for_each(drop);
            end_call(&mut self.pipeline, batch);
            return self.pipeline.release_rows(rows, report, now);
        }
        let error = report
            .rejected
            .pop()
            .map(|(_, error)| error)
            .unwrap_or_default();
        // The handler's writes are lost with the completion, so the completion cannot be retried alone.
        let outcome = match &batch.metadata[..] {
            [metadata] => {
                if metadata.get_attempts() == 0 {
                    self.pipeline.record_failure(FailureSource::Completion, now);
                }
                Outcome::Park(error)
            }
            _ => Outcome::Retry(error),
        };
        self.finish_batch(batch, &rows[0].epoch, HandlerResult::Unusable(outcome), now);
    }
}

/// Moves the first rows of the queue that pass the ownership check into `batch`. If none may
/// start, they are read again.
fn move_rows<R>(
    pipeline: &mut Pipeline<R>,
    kind: QueueKind,
    row_limit: usize,
    batch: &mut Batch<R>,
    now: Instant,
) {
    let records_attempts = crashes::records_attempts(pipeline);
    let is_expired = pipeline.refresher.build_expiry_test(&pipeline.config, now);
    let mut limit = if pipeline.breaker.is_open() {
        1
    } else {
        row_limit
    };
    while let Some((item, metadata)) = pipeline.queue.pop_row_if(kind, |next| {
        batch.items.len() < limit.min(next.batch_limit)
            && !is_expired(next)
            && !next.needs_record(records_attempts)
    }) {
        let ownership = &mut pipeline.assignment.ownership;
        if ownership.start_unit(metadata.unit, metadata.generation, now) {
            limit = limit.min(metadata.batch_limit);
            batch.push_row((item, metadata));
        }
    }
    if batch.items.is_empty() {
        pipeline.refresher.request_refresh(kind);
        pipeline.wakeups.driver = true;
    }
}

fn end_call<R>(pipeline: &mut Pipeline<R>, batch: &Batch<R>) {
    if let Some(index) = batch.executor_index {
        pipeline.calls.end_call(index);
    }
    pipeline.wakeups.driver |= crashes::needs_poll(pipeline);
}

/// While the breaker is open, retries are rare, so that an outage does not use up their attempts.
fn choose_queue<R>(pipeline: &Pipeline<R>) -> Option<QueueKind> {
    use QueueKind::{New, Retry, Suspect};
    let prefers_retry = match pipeline.breaker.is_open() {
        true => pipeline.breaker.probe_count % 8 == 7,
        false => pipeline.last_queue_kind == New,
    };
    let kinds = match prefers_retry {
        true => [Retry, New, Suspect],
        false => [New, Retry, Suspect],
    };
    (kinds.into_iter()).find(|kind| crashes::has_startable_row(pipeline, *kind))
}

/// Changes when taking rows from the queue allows another read.
fn get_refill_state<R>(pipeline: &Pipeline<R>) -> ([bool; 2], bool) {
    let needs_rows = match pipeline.config.is_ordered() {
        true => [ordering::needs_group_heads(pipeline); 2],
        false => [QueueKind::New, QueueKind::Retry].map(|kind| pipeline.needs_rows(kind)),
    };
    (needs_rows, pipeline.has_tenant_capacity())
}

fn record_reply<R>(pipeline: &mut Pipeline<R>, batch: &Batch<R>, reply: &Reply, now: Instant) {
    let outcomes = reply.get_outcomes();
    let is_retry = |outcome: &Outcome| matches!(outcome, Outcome::Retry(_));
    // `Later` and `Park` are decisions of a handler that works, unless other rows of the call failed.
    if outcomes.contains(&Outcome::Done) || !outcomes.iter().any(is_retry) {
        pipeline.record_success(FailureSource::Handler);
    // A batch that fails as a whole may contain a single bad row, which halving will isolate.
    } else if outcomes.len() == batch.items.len() && batch.metadata[0].get_attempts() == 0 {
        pipeline.record_failure(FailureSource::Handler, now);
    }
}
