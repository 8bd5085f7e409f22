//! Waiting until no node has work left for a job, for `run_until_done` and `Trial`.

use std::time::Instant;

use super::drain::{CHECK_INTERVAL, DrainCheck, DrainProgress};
use super::fetcher::FetchReason;
use super::{Command, Operation, Pipeline, Requester, Response, RetryWait};
use crate::cluster::Timer;
use crate::model::{JobRecord, ParsedSchedule, RoundCause, RoundNumber, RoundStage, WaitingRows};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum DrainResult {
    Paused(String),
    Drained {
        parked_count: u64,
        /// Whether the check had to wait for any row, whose handler may have created more work.
        has_seen_work: bool,
    },
}

enum WaitStage {
    /// Reads the job's record at this time, if the node is idle.
    Sleeping(Instant),
    ReadingRecord,
    Checking,
    CountingParkedRows,
    /// A new row-security policy or a lost ledger hides rows from the check, and pauses the job.
    InspectingTable(DrainResult),
    Confirming(DrainResult),
}

/// Serves [`Event::DrainRequested`](super::Event::DrainRequested).
pub(super) struct DrainWaiter {
    retry_wait: RetryWait,
    stage: WaitStage,
    check: Option<DrainCheck>,
    /// The latest round that had closed when the wait began.
    initial_round: Option<RoundNumber>,
}

impl DrainWaiter {
    pub fn new(retry_wait: RetryWait, now: Instant) -> Self {
        Self {
            retry_wait,
            stage: WaitStage::Sleeping(now),
            check: None,
            initial_round: None,
        }
    }

    pub fn poll_command<R>(
        &mut self,
        pipeline: &Pipeline<R>,
        timer: &mut Timer,
    ) -> Option<Command> {
        match self.stage {
            WaitStage::Sleeping(until) if pipeline.assignment.is_idle() && timer.is_due(until) => {
                self.begin_stage(WaitStage::ReadingRecord, Operation::ReadJobRecord)
            }
            _ => None,
        }
    }

    /// Returns the next operation or the result. Without either, the waiter sleeps.
    pub fn handle_response<R>(
        &mut self,
        pipeline: &mut Pipeline<R>,
        response: Response<R>,
        now: Instant,
    ) -> Option<Command> {
        let config = &pipeline.config;
        let stage = std::mem::replace(&mut self.stage, WaitStage::Sleeping(now + CHECK_INTERVAL));
        let mut progress = match (stage, response) {
            (WaitStage::ReadingRecord, Response::JobRecord(record, database_time)) => {
                if let Some(result) = self.get_result(pipeline, &record, database_time) {
                    return Some(Command::FinishDrain(result));
                }
                // A round whose only rows wait for a retry stays open, so it is checked like a table.
                let is_checked =
                    self.retry_wait == RetryWait::Skip && record.round.stage == RoundStage::Open;
                if config.is_root() || (config.schedule.is_some() && !is_checked) {
                    return None;
                }
                self.check
                    .take_if(|check| check.selection.round != record.round.number);
                let check = self
                    .check
                    .get_or_insert_with(|| DrainCheck::new(config, &record, self.retry_wait));
                check.begin_step(config, now)
            }
            (WaitStage::Checking, response) => {
                self.check.as_mut()?.handle_response(config, response, now)
            }
            (WaitStage::CountingParkedRows, Response::FailedUnits(failed)) => {
                let check = self.check.as_ref()?;
                let result = DrainResult::Drained {
                    parked_count: failed.parked.len() as u64 + check.oversized_key_count,
                    has_seen_work: check.has_seen_work,
                };
                let will_round_close = config.schedule.is_some() && failed.waiting.is_empty();
                if will_round_close {
                    return None;
                }
                let operation = Operation::InspectTable(check.selection.round);
                return self.begin_stage(WaitStage::InspectingTable(result), operation);
            }
            (WaitStage::InspectingTable(result), Response::Finished) => {
                return self.begin_stage(WaitStage::Confirming(result), Operation::ReadJobRecord);
            }
            (WaitStage::Confirming(result), Response::JobRecord(record, _)) => {
                return Some(Command::FinishDrain(
                    record.pause_reason.map_or(result, DrainResult::Paused),
                ));
            }
            _ => return None,
        };
        let check = self.check.as_mut()?;
        if matches!(progress, DrainProgress::Scanning) {
            progress = check.begin_step(config, now);
        }
        let (stage, operation) = match progress {
            DrainProgress::Continue(operation) => (WaitStage::Checking, operation),
            DrainProgress::Finished => {
                let waiting_rows = if config.schedule.is_some() {
                    WaitingRows::NotDue
                } else {
                    WaitingRows::None
                };
                (
                    WaitStage::CountingParkedRows,
                    Operation::ListFailedUnits(check.selection.clone(), waiting_rows),
                )
            }
            // This node's rows among them need not wait for the next scan.
            DrainProgress::Unfinished | DrainProgress::Scanning => {
                pipeline.is_poll_requested = true;
                if pipeline.fetcher.is_idle(FetchReason::Revisit) {
                    let keys = check.unfinished.iter().map(|(key, _)| key.clone());
                    pipeline.fetcher.push_keys(FetchReason::Revisit, keys);
                }
                return None;
            }
        };
        self.begin_stage(stage, operation)
    }

    fn begin_stage(&mut self, stage: WaitStage, operation: Operation) -> Option<Command> {
        self.stage = stage;
        Some(Command::Execute(Requester::DrainWaiter, operation))
    }

    /// A scheduled job is drained when a round has closed, or if none is open or due. The
    /// rounds that an operator has requested are waited for in any case. A root also waits until all
    /// its shards are reachable, since they are checked next.
    fn get_result<R>(
        &mut self,
        pipeline: &Pipeline<R>,
        record: &JobRecord,
        database_time: i64,
    ) -> Option<DrainResult> {
        let (config, progress) = (&pipeline.config, &pipeline.assignment.links.progress);
        let shard_pause_reason = progress.as_ref().and_then(|it| it.pause_reason.as_ref());
        if let Some(reason) = record.pause_reason.as_ref().or(shard_pause_reason) {
            return Some(DrainResult::Paused(reason.clone()));
        }
        let (round, is_closed) = (&record.round, record.round.stage == RoundStage::Closed);
        let (agenda, closed_round) = (&record.agenda, round.get_closed_number());
        let has_seen_work = closed_round > *self.initial_round.get_or_insert(closed_round);
        let shards_closed_round = progress.as_ref().and_then(|it| it.closed_round);
        if config.is_root() && shards_closed_round.is_none() {
            return None;
        }
        let Some((schedule, _)) = &config.schedule else {
            return config.is_root().then_some(DrainResult::Drained {
                parked_count: 0,
                has_seen_work: false,
            });
        };
        let known_round = &pipeline.assignment.record.round;
        let is_due = match schedule {
            ParsedSchedule::OnRequest => agenda.has_request(),
            _ => match round.next_at {
                Some(next_at) => next_at <= database_time,
                // The leader has yet to store the time, unless the schedule's last year has ended.
                None => {
                    (schedule.get_next_time(round.served_until.unwrap_or(database_time))).is_some()
                }
            },
        };
        let has_rerun = agenda.rerun.is_some() || round.is_rerun();
        let is_requested = record.is_triggered
            || has_rerun
            || agenda.trigger_at.is_some()
            || (!is_closed && round.cause == RoundCause::Operator);
        let is_drained = match self.retry_wait {
            // The root's rounds have been waited for, and re-runs are the shard's own.
            RetryWait::Wait if config.is_shard() => !has_rerun,
            // The shards must know of the round. Once they have all closed it, so will the root.
            RetryWait::Skip if config.is_root() && !is_closed => {
                known_round.number == round.number && shards_closed_round < Some(round.number)
            }
            // The root must know of the closure.
            RetryWait::Skip
                if config.is_shard() && known_round.get_closed_number() < closed_round =>
            {
                false
            }
            _ => !is_requested && (has_seen_work || (is_closed && !is_due)),
        };
        let parked_count = agenda.parked_count.unwrap_or(round.parked);
        is_drained.then_some(DrainResult::Drained {
            parked_count,
            has_seen_work,
        })
    }
}
