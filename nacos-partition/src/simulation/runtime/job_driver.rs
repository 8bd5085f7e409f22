//! Executes the engine's commands on the model database.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::handler::Token;
use crate::cluster::SessionEvent;
use crate::engine::{
    Command, DrainResult, Event, HOOK_INDEX, Operation, OwnerEpoch, Requester, Response,
    RoundClosure,
};
use crate::model::{
    CommitReport, CommitRequest, CommitResult, ErrorKind, RowQuery, SEEK_TIMEOUT, ScanRequest,
};
use crate::simulation::clock::Millis;
use crate::simulation::coverage::Case;
use crate::simulation::database::{self, RowSnapshot};
use crate::simulation::invariants::check_cancellation;
use crate::simulation::node::Node;

/// More commands than this from one poll are a busy loop.
const MAX_COMMANDS_PER_POLL: usize = 100;

/// A command may wait this long for a deadline, as buffered outcomes do.
const MAX_COMMAND_DELAY: Millis = 10;

impl Node {
    pub(super) async fn run_driver(self) {
        let world = &*self.world;
        loop {
            let event = self.driver_events.borrow_mut().pop_front();
            if let Some(event) = event {
                self.handle_event(event);
            }
            self.driver_signal.take_notification();
            let deadline = self.poll_commands();
            if !self.driver_events.borrow().is_empty() {
                continue;
            }
            let wake_time = world.convert_instant(deadline);
            let is_notified = self
                .wait_for_signal(&self.driver_signal, Some(wake_time))
                .await;
            if !is_notified && world.get_time() >= self.stalled_until.get() {
                self.check_driver_wakeup(deadline);
                self.check_executor_wakeup();
            }
            while world.get_time() < self.stalled_until.get() {
                self.sleep_for(self.stalled_until.get() - world.get_time())
                    .await;
            }
        }
    }

    /// Returns the engine's next deadline.
    fn poll_commands(&self) -> Instant {
        self.driver_poll_time.set(self.world.get_time());
        for _ in 0..MAX_COMMANDS_PER_POLL {
            let Some(command) = self.with_engine(|engine, now| engine.poll_command(now)) else {
                let engine = self.engine.borrow();
                self.is_job_stopped
                    .update(|is_stopped| is_stopped || engine.is_stopped());
                return engine
                    .get_next_deadline()
                    .unwrap_or(self.world.get_instant());
            };
            self.execute_command(command);
        }
        panic!(
            "busy loop: the engine of node {} never stops returning commands",
            self.index
        );
    }

    /// Without a notification, the engine has no command just before its deadline. Otherwise only
    /// the heartbeat would make it progress.
    fn check_driver_wakeup(&self, deadline: Instant) {
        if self.engine_access_time.get() + MAX_COMMAND_DELAY >= self.world.convert_instant(deadline)
        {
            return;
        }
        let before_deadline = deadline - Duration::from_nanos(1);
        let command = self.with_engine(|engine, _| engine.poll_command(before_deadline));
        assert!(
            command.is_none(),
            "lost wake-up: the driver of node {} slept while {command:?} was ready",
            self.index
        );
    }

    fn execute_command(&self, command: Command) {
        let (world, node) = (&*self.world, self.clone());
        trace!(world, "node {}: {command:?}", self.index);
        match command {
            Command::Execute(requester, operation) => {
                self.operation_count.update(|count| count + 1);
                let id = Some(self.operation_count.get());
                // `after_round` is awaited even if it is cancelled.
                let is_cancellable = requester == Requester::Leader
                    && !matches!(operation, Operation::CloseRound(_));
                if is_cancellable {
                    self.leader_operation.set(id);
                }
                let token = self.build_token(HOOK_INDEX);
                world.clock.spawn_task(async move {
                    let response = match operation {
                        Operation::CloseRound(closure) => node.close_round(closure, token).await,
                        operation => node.run_operation(requester, operation).await,
                    };
                    if is_cancellable && node.leader_operation.get() != id {
                        return;
                    } else if is_cancellable {
                        node.leader_operation.set(None);
                    }
                    node.send_driver_event(Event::OperationFinished(requester, response));
                });
            }
            Command::Commit(request) => world.clock.spawn_task(async move {
                let result = node.commit_plan(Rc::new(request)).await;
                trace!(node.world, "node {}: {result:?}", node.index);
                node.send_driver_event(Event::CommitFinished(result));
            }),
            Command::CancelHandlers { spared_indexes } => {
                check_cancellation(self);
                if !spared_indexes.is_empty() {
                    world.record_case(Case::CallSpared);
                }
                let indexes = 0..self.cancellations.len();
                for index in indexes.filter(|index| !spared_indexes.contains(index)) {
                    self.cancel_call(index);
                }
                if self.leader_operation.take().is_some() {
                    self.send_driver_event(Event::OperationFinished(
                        Requester::Leader,
                        Response::Failed,
                    ));
                }
            }
            Command::RefreshCluster => self.send_session_event(SessionEvent::RefreshRequested),
            Command::ReportError(_) => {}
            Command::FinishDrain(DrainResult::Paused(reason)) => {
                panic!("a drain ended as paused after the job resumed: {reason}")
            }
            Command::FinishDrain(DrainResult::Drained { parked_count, .. }) => {
                world.get_checker().check_drain(world, parked_count);
                self.is_draining.set(false);
            }
        }
    }

    fn send_driver_event(&self, event: Event<RowSnapshot>) {
        self.driver_events.borrow_mut().push_back(event);
        self.driver_signal.notify_task(&self.world.clock);
    }

    async fn run_operation(
        &self,
        requester: Requester,
        operation: Operation,
    ) -> Response<RowSnapshot> {
        let (process, sent_at) = (self.process.clone(), self.world.get_time());
        let is_single_row_refresh = requester == Requester::Refresher
            && matches!(&operation, Operation::ReadRows(ScanRequest { query: RowQuery::Keys(keys), .. }) if keys.len() == 1);
        let response = self
            .send_statement(move |world| {
                database::execute_operation(world, &process, requester, operation)
            })
            .await;
        match response {
            None => self.back_off().await,
            Some(Response::SeekTimedOut) => {
                self.sleep_for(SEEK_TIMEOUT.as_millis() as Millis).await
            }
            Some(_) if is_single_row_refresh => {
                let received_at = self.world.get_time().max(self.stalled_until.get());
                self.max_refresh_time
                    .update(|time| time.max(received_at - sent_at));
            }
            Some(_) => {}
        }
        response.unwrap_or(Response::Failed)
    }

    /// Only the second step can leave the result unknown.
    async fn commit_plan(&self, request: Rc<CommitRequest>) -> CommitResult {
        let (transaction, written) = (self.build_transaction(request.plan.node), request.clone());
        let report = match self
            .send_statement(move |world| database::write_batch(world, transaction, &written))
            .await
        {
            Some(Ok(report)) => report,
            Some(Err(result)) => return result,
            None => {
                return CommitResult::Failed(ErrorKind::ConnectionLost, "connection lost".into());
            }
        };
        let committed = CommitReport {
            deferred: report.deferred.clone(),
            rejected: report.rejected.clone(),
            recorded: report.recorded.clone(),
            is_rolled_back: false,
        };
        if self
            .send_statement(move |world| {
                database::commit_batch(world, transaction, &request, &committed)
            })
            .await
            == Some(true)
        {
            return CommitResult::Committed(report);
        }
        self.world.record_case(Case::CommitUnconfirmed);
        CommitResult::Unknown(report)
    }

    /// Runs `after_round`, and then retries the round's update until it succeeds or is cancelled.
    async fn close_round(&self, closure: RoundClosure, token: Token) -> Response<RowSnapshot> {
        let (world, RoundClosure { record, epoch, .. }) = (&*self.world, closure);
        let epoch = OwnerEpoch {
            round: record.round.number,
            ..*epoch
        };
        if !record.round.is_rerun() {
            let call = world.get_checker().check_call_start(self, &epoch, None);
            let has_returned = self.wait_for_handler(token).await;
            world.get_checker().record_call_end(&call, has_returned);
            if !has_returned || world.draw_fault(10) {
                return Response::Failed;
            }
        }
        while !self.is_cancelled(token) {
            let record = record.clone();
            if self
                .send_statement(move |world| database::close_round(world, &record))
                .await
                .is_some()
            {
                break;
            }
            self.back_off().await;
        }
        Response::Finished
    }
}
