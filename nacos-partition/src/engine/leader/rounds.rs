//! Moving the rounds of a scheduled job from stage to stage.

mod opening;
mod root;

use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use crate::cluster::Timer;
use crate::engine::drain::{CHECK_INTERVAL, DrainCheck, DrainProgress};
use crate::engine::{
    Command, EngineConfig, Operation, Pipeline, Response, RetryWait, RoundClosure,
};
use crate::model::{
    FailedUnits, JobRecord, ParsedSchedule, Phase, RoundNumber, RoundStage, RoundState, WaitingRows,
};

/// The longest time between two reads of the database's clock.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// How often a leader that has rows of its own checks whether the deadline has passed.
const BUSY_INTERVAL: Duration = Duration::from_secs(1);

/// The operation that is pending.
#[derive(Clone, Copy)]
enum RoundStep {
    ReadRecord,
    DeleteOldRounds,
    CheckRows,
    ListFailedUnits,
    CountDoneRows,
    /// After the compare-and-set, the next sequence starts after this delay.
    UpdateRound(Duration),
    CloseRound,
}

#[expect(clippy::large_enum_variant, reason = "it is only returned")]
enum NextAction {
    Execute(RoundStep, Operation),
    Wait(Duration),
}

/// Each sequence reads the job's record, and moves the round on by at most one stage.
pub(super) struct RoundCoordinator {
    due_at: Instant,
    /// The assignment's revision at the start of the latest sequence.
    revision: u64,
    step: RoundStep,
    record: JobRecord,
    database_time: i64,
    /// The check of the open round, and the phase in which it began.
    check: Option<(Phase, DrainCheck)>,
    /// The closed phase in which the old ledger was found empty.
    pruned_phase: Option<Phase>,
    busy_due_at: Instant,
    close_failure_count: u32,
    close_retry_at: Instant,
}

impl RoundCoordinator {
    pub fn new(now: Instant) -> Self {
        Self {
            due_at: now,
            revision: 0,
            step: RoundStep::ReadRecord,
            record: JobRecord::default(),
            database_time: 0,
            check: None,
            pruned_phase: None,
            busy_due_at: now + BUSY_INTERVAL,
            close_failure_count: 0,
            close_retry_at: now,
        }
    }

    pub fn poll_operation<R>(
        &mut self,
        pipeline: &Pipeline<R>,
        timer: &mut Timer,
    ) -> Option<Operation> {
        let assignment = &pipeline.assignment;
        let is_busy = assignment.record.round.stage == RoundStage::Open && !assignment.is_idle();
        if pipeline.config.schedule.is_none()
            || (is_busy && !timer.is_due(self.busy_due_at))
            || (self.revision == assignment.revision && !timer.is_due(self.due_at))
        {
            return None;
        }
        self.busy_due_at = timer.now + BUSY_INTERVAL;
        // If this node loses its lease during the sequence, it starts again when the lease returns.
        (self.revision, self.due_at, self.step) =
            (assignment.revision, timer.now, RoundStep::ReadRecord);
        Some(Operation::ReadJobRecord)
    }

    pub fn handle_response<R>(
        &mut self,
        pipeline: &mut Pipeline<R>,
        response: Response<R>,
        now: Instant,
    ) -> Option<Operation> {
        // A failover may undo commits, so that a phase recurs with rows that the check has passed.
        if matches!(response, Response::Failed) {
            self.check = None;
        }
        let action = match (self.step, response) {
            (RoundStep::ReadRecord, Response::JobRecord(record, database_time)) => {
                self.check.take_if(|(phase, _)| *phase != record.phase);
                self.pruned_phase.take_if(|phase| *phase != record.phase);
                (self.record, self.database_time) = (record, database_time);
                self.handle_record(pipeline, now)
            }
            (RoundStep::DeleteOldRounds, Response::RowCount(0)) => {
                self.pruned_phase = Some(self.record.phase);
                self.plan_next_round(pipeline)
            }
            (RoundStep::CheckRows, response) => {
                let progress =
                    self.check
                        .as_mut()?
                        .1
                        .handle_response(&pipeline.config, response, now);
                self.handle_progress(progress)
            }
            (RoundStep::ListFailedUnits, Response::FailedUnits(failed)) => {
                self.handle_failed_units(&pipeline.config, failed)
            }
            (RoundStep::CountDoneRows, Response::RowCount(done)) => {
                self.plan_closure(pipeline, done)
            }
            (RoundStep::UpdateRound(delay), Response::Finished) => {
                pipeline.outbox.push_back(Command::RefreshCluster);
                NextAction::Wait(delay)
            }
            (RoundStep::CloseRound, Response::Finished) => {
                self.close_failure_count = 0;
                pipeline.outbox.push_back(Command::RefreshCluster);
                NextAction::Wait(Duration::ZERO)
            }
            (RoundStep::CloseRound, _) => {
                self.close_failure_count += 1;
                let delay = pipeline.retry_policy.get_delay(self.close_failure_count);
                self.close_retry_at = now + delay;
                NextAction::Wait(delay)
            }
            _ => NextAction::Wait(Duration::ZERO),
        };
        match action {
            NextAction::Execute(step, operation) => {
                self.step = step;
                Some(operation)
            }
            NextAction::Wait(delay) => {
                self.due_at = now + delay.min(MAX_WAIT);
                None
            }
        }
    }

    fn handle_record<R>(&mut self, pipeline: &Pipeline<R>, now: Instant) -> NextAction {
        let (config, record) = (&pipeline.config, &self.record);
        let is_overdue = self.is_overdue(config);
        match record.round.stage {
            _ if record.pause_reason.is_some() => NextAction::Wait(MAX_WAIT),
            _ if let Some(action) = self.plan_schedule_change(config) => action,
            RoundStage::Closed if self.pruned_phase == Some(record.phase) => {
                self.plan_next_round(pipeline)
            }
            RoundStage::Closed => {
                let next_round = RoundNumber(record.round.number.0 + 1);
                NextAction::Execute(
                    RoundStep::DeleteOldRounds,
                    Operation::DeleteOldRounds(next_round, record.phase),
                )
            }
            _ if config.is_root() => self.handle_open_root(pipeline, is_overdue, now),
            RoundStage::Open if !is_overdue && !pipeline.assignment.is_idle() => {
                NextAction::Wait(Duration::ZERO)
            }
            RoundStage::Open => {
                let build_check = || {
                    (
                        record.phase,
                        DrainCheck::new(config, record, RetryWait::Wait),
                    )
                };
                let check = &mut self.check.get_or_insert_with(build_check).1;
                if is_overdue {
                    check.retry_wait = RetryWait::Park;
                }
                self.record.round.is_overdue = is_overdue;
                let progress = check.begin_step(config, now);
                self.handle_progress(progress)
            }
            RoundStage::Closing if pipeline.assignment.all_drained_phase != record.phase => {
                NextAction::Wait(MAX_WAIT)
            }
            RoundStage::Closing if self.close_retry_at > now => {
                NextAction::Wait(self.close_retry_at - now)
            }
            RoundStage::Closing => {
                let operation = Operation::ListFailedUnits(
                    record.select_all_work(config.key_kind),
                    WaitingRows::All,
                );
                NextAction::Execute(RoundStep::ListFailedUnits, operation)
            }
        }
    }

    /// Whether the open round no longer waits for retries.
    fn is_overdue(&self, config: &EngineConfig) -> bool {
        let (
            JobRecord {
                round,
                agenda,
                is_triggered,
                ..
            },
            now,
        ) = (&self.record, self.database_time);
        match (config.settings.deadline, &config.schedule) {
            (None, Some((ParsedSchedule::OnRequest, _))) => {
                *is_triggered
                    || agenda.issued.is_some()
                    || (agenda.is_root_overdue && !round.is_rerun())
                    || agenda.trigger_at.is_some()
                    || agenda.release.as_ref().is_some_and(|it| !it.is_duplicate)
            }
            (deadline, _) => round.get_deadline(deadline).is_some_and(|at| at <= now),
        }
    }

    fn handle_progress(&mut self, progress: DrainProgress) -> NextAction {
        match progress {
            DrainProgress::Continue(operation) => {
                NextAction::Execute(RoundStep::CheckRows, operation)
            }
            DrainProgress::Scanning => NextAction::Wait(Duration::ZERO),
            DrainProgress::Unfinished => NextAction::Wait(4 * CHECK_INTERVAL),
            DrainProgress::Finished => {
                let check = self.check.take();
                self.record.round.has_blocked_rows =
                    check.is_some_and(|(_, it)| it.has_blocked_rows);
                self.update_stage(RoundStage::Closing)
            }
        }
    }

    /// A row that the check had passed may have run since, and failed. That reopens the round,
    /// unless its deadline has passed.
    fn handle_failed_units(&mut self, config: &EngineConfig, failed: FailedUnits) -> NextAction {
        let blocked_groups =
            FxHashSet::from_iter(failed.parked.iter().filter(|_| config.is_ordered()));
        if !self.record.round.is_overdue
            && !failed
                .waiting
                .iter()
                .all(|unit| blocked_groups.contains(unit))
        {
            return self.update_stage(RoundStage::Open);
        }

        NextAction::Execute(
            RoundStep::CountDoneRows,
            Operation::CountDoneRows(self.record.round.number),
        )
    }

    fn plan_closure<R>(&self, pipeline: &Pipeline<R>, done: u64) -> NextAction {
        let Some(epoch) = pipeline.assignment.epoch.clone() else {
            return NextAction::Wait(Duration::ZERO);
        };
        let closure = RoundClosure {
            record: Box::new(self.record.clone()),
            done,
            epoch,
            attempt: self.close_failure_count + 1,
        };
        NextAction::Execute(RoundStep::CloseRound, Operation::CloseRound(closure))
    }

    fn update_stage(&self, stage: RoundStage) -> NextAction {
        let round = RoundState {
            stage,
            ..self.record.round.clone()
        };
        NextAction::Execute(
            RoundStep::UpdateRound(CHECK_INTERVAL),
            Operation::UpdateRound(self.record.phase, round),
        )
    }
}
