//! The user's handler: it takes a random time, and returns random outcomes.

use std::cell::Cell;
use std::time::Duration;

use crate::engine::{Batch, HandlerResult, OwnerEpoch};
use crate::model::{Outcome, Reply};
use crate::simulation::clock::Signal;
use crate::simulation::coverage::Case;
use crate::simulation::database::RowSnapshot;
use crate::simulation::faults::crash_node;
use crate::simulation::invariants::{Call, check_cancelled_call};
use crate::simulation::node::Node;
use crate::simulation::scenario::{HandlerKind, LEASE};
use crate::simulation::world::World;

/// Replaces the cancellation tokens of one executor.
#[derive(Default)]
pub struct Cancellation {
    count: Cell<u64>,
    signal: Signal,
}

/// A call is cancelled if its executor's count has changed since it started.
#[derive(Clone, Copy)]
pub(super) struct Token {
    executor_index: usize,
    count: u64,
}

impl Node {
    pub(super) fn cancel_call(&self, executor_index: usize) {
        let Cancellation { count, signal } = &self.cancellations[executor_index];
        count.update(|count| count + 1);
        signal.notify_task(&self.world.clock);
    }

    pub(super) fn build_token(&self, executor_index: usize) -> Token {
        let count = self.cancellations[executor_index].count.get();
        Token {
            executor_index,
            count,
        }
    }

    pub(super) fn is_cancelled(&self, token: Token) -> bool {
        self.cancellations[token.executor_index].count.get() != token.count
    }

    /// Calls the handler for `batch`. Returns its reply, and one call for each row.
    pub(super) async fn call_handler(
        &self,
        batch: &Batch<RowSnapshot>,
        epoch: &OwnerEpoch,
        token: Token,
    ) -> (Reply, Vec<Call>) {
        let world = &*self.world;
        let calls = Vec::from_iter(batch.items.iter().map(|item| {
            let row = item.row.expect("every read returns a snapshot");
            world.get_checker().check_call_start(self, epoch, Some(row))
        }));
        let mut indexes = batch.items.iter().filter_map(|item| Some(item.row?.index));
        if let Some(index) = indexes.find(|index| world.get_database().rows[*index].is_crashing()) {
            self.sleep_for(world.draw_number(0..100)).await;
            crash_node(self, index);
            std::future::pending().await
        }
        let has_returned = self.wait_for_handler(token).await;
        let reply = match has_returned {
            false => Reply::All(Outcome::retry("cancelled")),
            true if world.get_time() < world.handler_outage_end.get() => {
                Reply::All(Outcome::retry("outage"))
            }
            true if world.draw_fault(30) => {
                Reply::Each(calls.iter().map(|_| draw_outcome(world)).collect())
            }
            true => Reply::All(draw_outcome(world)),
        };
        let mut checker = world.get_checker();
        for (index, call) in calls.iter().enumerate() {
            let outcome = reply.get_outcome(index);
            checker.record_call_end(call, *outcome == Outcome::Done);
            let cause = match outcome {
                Outcome::Done => continue,
                Outcome::Later(_) => Case::RowPostponed,
                _ if !has_returned => Case::HandlerCancelled,
                _ if calls.len() > 1 => Case::BatchFailed,
                _ => Case::RowFailed,
            };
            checker.allow_repeat(world, call, cause);
        }
        (reply, calls)
    }

    /// Waits for the duration of a call. Returns false if a cancellation has aborted it.
    pub(super) async fn wait_for_handler(&self, token: Token) -> bool {
        let world = &*self.world;
        let max_duration = match () {
            () if world.draw_fault(4) => 2 * LEASE,
            () if world.draw_fault(20) => LEASE / 3,
            () => 100,
        };
        let started_at = world.get_time();
        let end = started_at + world.draw_number(0..max_duration);
        while world.get_time() < end {
            if world.scenario.handler != HandlerKind::Blocking && self.is_cancelled(token) {
                check_cancelled_call(self, started_at);
                // A handler stops only at its next `.await`, which it must reach within a quarter lease.
                self.sleep_for(world.draw_number(0..LEASE / 4)).await;
                return false;
            }
            self.wait_for_signal(&self.cancellations[token.executor_index].signal, Some(end))
                .await;
        }
        true
    }

    pub(super) fn build_result(&self, reply: Reply, token: Token) -> HandlerResult {
        match reply != Reply::All(Outcome::Done) && self.is_cancelled(token) {
            true => HandlerResult::Cancelled(reply),
            false => HandlerResult::Replied(reply),
        }
    }
}

fn draw_outcome(world: &World) -> Outcome {
    match () {
        () if world.draw_fault(10) => Outcome::retry("failed"),
        () if world.draw_fault(3) => {
            Outcome::Later(Duration::from_millis(world.draw_number(0..2_000)))
        }
        () if world.draw_fault(1) => Outcome::park("failed permanently"),
        () => Outcome::Done,
    }
}
