//! The work that one node does for the whole cluster. It falls to the owner of slot 0.

mod maintenance;
mod rounds;

use std::time::Instant;

use super::{Command, EngineConfig, Operation, Pipeline, Requester, Response};
use crate::cluster::{Generation, Timer};
use crate::model::LEADER_UNIT;
use maintenance::Maintenance;
use rounds::RoundCoordinator;

#[derive(Clone, Copy)]
enum LeaderTask {
    Maintenance,
    Rounds,
}

struct ActiveTask {
    task: LeaderTask,
    /// After an eviction, another leader may have changed what the task has read.
    generation: Generation,
    /// `None` while a response is pending.
    next_operation: Option<Operation>,
}

/// A task is a sequence of operations. [`LEADER_UNIT`] is in flight for the whole sequence, so a
/// hand-over waits for it.
pub(super) struct Leader {
    maintenance: Maintenance,
    rounds: RoundCoordinator,
    active_task: Option<ActiveTask>,
    /// Set after a maintenance task, so that slow ones cannot starve the rounds.
    rounds_have_priority: bool,
    /// Makes the next response count as a failure, after which the round is checked again.
    pub has_primary_changed: bool,
}

impl Leader {
    pub fn new(config: &EngineConfig, now: Instant) -> Self {
        Self {
            maintenance: Maintenance::new(config, now),
            rounds: RoundCoordinator::new(now),
            active_task: None,
            rounds_have_priority: false,
            has_primary_changed: false,
        }
    }

    pub fn poll_command<R>(
        &mut self,
        pipeline: &mut Pipeline<R>,
        may_start_task: bool,
        timer: &mut Timer,
    ) -> Option<Command> {
        let is_leader = is_leader(pipeline, timer.now);
        if let Some(active) = &mut self.active_task {
            let operation = active.next_operation.take()?;
            if is_leader && active.generation == pipeline.assignment.ownership.get_generation() {
                return Some(Command::Execute(Requester::Leader, operation));
            }
            self.finish_task(pipeline);
        }
        if !is_leader || !may_start_task {
            return None;
        }
        let tasks = match self.rounds_have_priority {
            true => [LeaderTask::Rounds, LeaderTask::Maintenance],
            false => [LeaderTask::Maintenance, LeaderTask::Rounds],
        };
        let (task, operation) = tasks.into_iter().find_map(|task| {
            let operation = match task {
                LeaderTask::Maintenance => self.maintenance.poll_operation(pipeline, timer),
                LeaderTask::Rounds => self.rounds.poll_operation(pipeline, timer),
            };
            Some((task, operation?))
        })?;
        self.rounds_have_priority = matches!(task, LeaderTask::Maintenance);
        let ownership = &mut pipeline.assignment.ownership;
        let read = ownership.begin_read(timer.now);
        ownership.admit_unit(&read, LEADER_UNIT);
        let generation = ownership.get_generation();
        ownership.start_unit(LEADER_UNIT, generation, timer.now);
        ownership.finish_read(read);
        self.active_task = Some(ActiveTask {
            task,
            generation,
            next_operation: None,
        });
        Some(Command::Execute(Requester::Leader, operation))
    }

    pub fn handle_response<R>(
        &mut self,
        pipeline: &mut Pipeline<R>,
        response: Response<R>,
        now: Instant,
    ) {
        let Some(active) = &mut self.active_task else {
            return;
        };
        let response = match std::mem::take(&mut self.has_primary_changed) {
            true => Response::Failed,
            false => response,
        };
        active.next_operation = match active.task {
            LeaderTask::Maintenance => self.maintenance.handle_response(pipeline, response, now),
            LeaderTask::Rounds => self.rounds.handle_response(pipeline, response, now),
        };
        if active.next_operation.is_none() {
            self.finish_task(pipeline);
        }
    }

    fn finish_task<R>(&mut self, pipeline: &mut Pipeline<R>) {
        self.active_task = None;
        pipeline.assignment.ownership.finish_unit(LEADER_UNIT);
    }
}

fn is_leader<R>(pipeline: &Pipeline<R>, now: Instant) -> bool {
    let ownership = &pipeline.assignment.ownership;
    ownership.owns_unit(LEADER_UNIT) && ownership.has_lease(now)
}
