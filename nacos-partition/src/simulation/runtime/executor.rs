//! Takes batches from the engine, and runs them with or without a transaction.

use std::cell::Cell;
use std::sync::Arc;

use super::handler::Token;
use crate::engine::{Batch, HandlerResult, OwnerEpoch, Readiness};
use crate::model::{CommitReport, CompletionPlan, Outcome};
use crate::simulation::clock::Signal;
use crate::simulation::coverage::Case;
use crate::simulation::database::{self, RowSnapshot, Transaction};
use crate::simulation::node::Node;
use crate::simulation::scenario::HandlerKind;

#[derive(Clone, Copy, Default, PartialEq)]
enum ExecutorState {
    /// It will ask the engine for rows without a notification.
    #[default]
    Polling,
    /// It waits for a notification or for the time of `Readiness::DelayedUntil`.
    Delayed,
    /// It waits only for a notification.
    Idle,
    Running,
}

/// The part of an executor that the other tasks of its process access.
#[derive(Default)]
pub struct ExecutorSlot {
    state: Cell<ExecutorState>,
    work_signal: Signal,
}

/// The batch that an executor has started.
struct Execution {
    batch: Batch<RowSnapshot>,
    epoch: Arc<OwnerEpoch>,
    token: Token,
}

impl Node {
    /// In the order in which they began to wait, as tokio's `Notify` does.
    pub(super) fn wake_executors(&self, count: usize) {
        let mut waiting = self.waiting_executors.borrow_mut();
        let count = count.min(waiting.len());
        for index in waiting.drain(..count) {
            let slot = &self.executors[index];
            slot.state.set(ExecutorState::Polling);
            slot.work_signal.notify_task(&self.world.clock);
        }
    }

    /// While a row could start and an executor is idle, some executor is about to ask for it.
    pub(super) fn check_executor_wakeup(&self) {
        let has_state = |state| self.executors.iter().any(|slot| slot.state.get() == state);
        if has_state(ExecutorState::Idle)
            && !has_state(ExecutorState::Polling)
            && !has_state(ExecutorState::Delayed)
        {
            let readiness = self.engine.borrow().get_readiness(self.world.get_instant());
            assert!(
                readiness == Readiness::NoRows,
                "lost wake-up: an executor of node {} sleeps while the engine is {readiness:?}",
                self.index
            );
        }
    }

    pub(super) async fn run_executor(self, index: usize) {
        let (world, slot) = (&*self.world, &self.executors[index]);
        let is_transactional = world.scenario.handler == HandlerKind::Transactional;
        loop {
            self.wait_for_rows(index).await;
            // The wait for a thread or a connection.
            let max_delay = if world.draw_fault(5) { 1_500 } else { 3 };
            self.sleep_for(world.draw_number(0..max_delay)).await;
            while let Some(mut execution) = self.start_batch(index + 1) {
                slot.state.set(ExecutorState::Running);
                if is_transactional {
                    self.run_transaction(&mut execution).await;
                    break;
                }
                let Execution {
                    batch,
                    epoch,
                    token,
                } = &execution;
                let (reply, _) = self.call_handler(batch, epoch, *token).await;
                let result = self.build_result(reply, *token);
                self.finish_batch(&mut execution, result);
            }
        }
    }

    async fn wait_for_rows(&self, index: usize) {
        let slot = &self.executors[index];
        loop {
            let readiness = self.engine.borrow().get_readiness(self.world.get_instant());
            let (state, deadline) = match readiness {
                Readiness::Ready => return slot.state.set(ExecutorState::Polling),
                Readiness::DelayedUntil(at) => {
                    (ExecutorState::Delayed, Some(self.world.convert_instant(at)))
                }
                Readiness::NoRows => (ExecutorState::Idle, None),
            };
            slot.state.set(state);
            self.waiting_executors.borrow_mut().push(index);
            self.wait_for_signal(&slot.work_signal, deadline).await;
            self.waiting_executors
                .borrow_mut()
                .retain(|other| *other != index);
        }
    }

    fn start_batch(&self, executor_index: usize) -> Option<Execution> {
        let mut batch = Batch::new(Some(executor_index));
        let epoch = self.with_engine(|engine, now| engine.start_batch(&mut batch, now))?;
        assert!(
            !self.is_stop_requested.get(),
            "node {} started a batch after it was asked to stop",
            self.index
        );
        Some(Execution {
            batch,
            epoch,
            token: self.build_token(executor_index),
        })
    }

    fn finish_batch(&self, execution: &mut Execution, result: HandlerResult) {
        self.with_engine(|engine, now| {
            engine.finish_batch(&mut execution.batch, &execution.epoch, result, now)
        });
    }

    async fn run_transaction(&self, execution: &mut Execution) {
        let (world, transaction) = (&*self.world, self.build_transaction(execution.epoch.node));
        let may_call = self.lock_rows(execution, transaction).await
            && self.engine.borrow().has_lease(world.get_instant())
            && !self.is_cancelled(execution.token);
        if !may_call {
            self.roll_back(transaction).await;
            return self.finish_batch(execution, HandlerResult::Interrupted);
        }
        let Execution {
            batch,
            epoch,
            token,
        } = execution;
        let (reply, calls) = self.call_handler(batch, epoch, *token).await;
        let allow_repeats = || {
            for call in &calls {
                world
                    .get_checker()
                    .allow_repeat(world, call, Case::TransactionAborted);
            }
        };
        if reply.get_outcomes().iter().any(Outcome::is_failure) {
            allow_repeats();
            let result = self.build_result(reply, *token);
            self.roll_back(transaction).await;
            return self.finish_batch(execution, result);
        }
        let (rows, plan) =
            self.with_engine(|engine, now| engine.plan_transaction(batch, epoch, &reply, now));
        let report = self.commit_transaction(transaction, plan).await;
        if report.as_ref().is_none_or(|report| report.is_rolled_back) {
            allow_repeats();
        }
        match report {
            Some(report) => {
                self.with_engine(|engine, now| engine.finish_transaction(batch, rows, report, now))
            }
            None => self.finish_batch(execution, HandlerResult::Interrupted),
        }
    }

    /// Leaves in the batch the rows that it has locked. Returns whether there are any.
    async fn lock_rows(&self, execution: &mut Execution, transaction: Transaction) -> bool {
        let Execution { batch, epoch, .. } = execution;
        let (keys, round) = (
            batch.items.iter().map(|item| item.key.clone()).collect(),
            epoch.round,
        );
        let Some(locked) = self
            .send_statement(move |world| database::lock_rows(world, transaction, round, keys))
            .await
        else {
            return false;
        };
        let mut skipped = batch.extract_rows(|item| {
            let current = locked.iter().find(|(key, _)| *key == item.key);
            if let (Some(row), Some((_, version))) = (&mut item.row, current) {
                row.version = *version;
            }
            current.is_none()
        });
        if !skipped.items.is_empty() {
            self.with_engine(|engine, now| {
                engine.finish_batch(&mut skipped, epoch, HandlerResult::Interrupted, now)
            });
        }
        !batch.items.is_empty()
    }

    /// `None` means that the node was evicted, or that the result is unknown.
    async fn commit_transaction(
        &self,
        transaction: Transaction,
        plan: CompletionPlan,
    ) -> Option<CommitReport> {
        let fence = self.send_statement(move |world| {
            world.get_database().claims.contains_key(&transaction.node)
        });
        if fence.await != Some(true) {
            self.roll_back(transaction).await;
            return None;
        }
        // A commit without a reply holds its locks until it arrives or the transaction expires.
        self.send_statement(move |world| database::commit_transaction(world, transaction, &plan))
            .await?
    }

    async fn roll_back(&self, transaction: Transaction) {
        self.send_statement(move |world| {
            world
                .get_database()
                .abort_transactions(|other| *other == transaction)
        })
        .await;
    }
}
