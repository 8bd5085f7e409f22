//! Finding the failed rows whose back-off has elapsed. Scans leave them out.
//!
//! If nearly all rows would run again because they changed, it pauses the job instead.

use std::time::{Duration, Instant};

use super::completer::change_monitor::PAUSE_REASON;
use super::fetcher::FetchReason;
use super::{Command, Operation, Pipeline, Requester, Response};
use crate::cluster::Timer;
use crate::model::{DueFailure, Key};

/// How often to look for due rows while any row waits.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The same while none does. A failure, a gain of rows and an operator's command each cause a poll.
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct RetryPoller {
    is_awaiting_response: bool,
    /// Set while there are more pages of due rows.
    cursor: Option<DueFailure>,
}

impl RetryPoller {
    pub fn poll_command<R>(
        &mut self,
        pipeline: &mut Pipeline<R>,
        timer: &mut Timer,
    ) -> Option<Command> {
        let (monitor, assignment) = (&mut pipeline.completer.change_monitor, &pipeline.assignment);
        if assignment.record.pause_reason.is_some() {
            monitor.reset_counts();
        } else if monitor.should_pause() && !self.is_awaiting_response {
            self.is_awaiting_response = true;
            let operation = Operation::PauseJob(PAUSE_REASON);
            return Some(Command::Execute(Requester::RetryPoller, operation));
        }
        if self.is_awaiting_response
            || monitor.holds_retries(assignment.is_idle(), timer.now)
            || !pipeline.fetcher.is_idle(FetchReason::Due)
            || !pipeline.assignment.is_runnable(timer.now)
        {
            return None;
        }
        if self.cursor.is_none() {
            if !timer.is_due(pipeline.retry_poll_at) {
                return None;
            }
            let interval = pipeline.config.scale_interval(POLL_INTERVAL);
            pipeline.retry_poll_at = timer.now + interval.max(IDLE_POLL_INTERVAL);
        }
        self.is_awaiting_response = true;
        Some(Command::Execute(
            Requester::RetryPoller,
            Operation::ReadDueFailures(self.cursor.take()),
        ))
    }

    pub fn handle_response<R>(
        &mut self,
        pipeline: &mut Pipeline<R>,
        response: Response<R>,
        now: Instant,
    ) {
        self.is_awaiting_response = false;
        if let Response::Finished = response {
            pipeline.completer.change_monitor.record_pause(now);
            pipeline.outbox.push_back(Command::RefreshCluster);
        }
        let interval = pipeline.config.scale_interval(POLL_INTERVAL);
        let Response::DueFailures(due) = response else {
            pipeline.retry_poll_at = pipeline.retry_poll_at.min(now + interval);
            return;
        };
        self.cursor = due.cursor;
        let delay = match due.keys.is_empty() {
            true => {
                (due.next_due_in).map_or(interval.max(IDLE_POLL_INTERVAL), |it| it.min(interval))
            }
            false => pipeline.config.settings.poll,
        };
        pipeline.retry_poll_at = pipeline.retry_poll_at.min(now + delay);
        // The key of an ordered job does not determine its unit.
        let (ownership, is_ordered) =
            (&pipeline.assignment.ownership, pipeline.config.is_ordered());
        let is_startable = |key: &Key| {
            ownership.owns_unit(key.get_unit()) && !ownership.holds_unit(key.get_unit())
        };
        let keys = due
            .keys
            .into_iter()
            .filter(|key| is_ordered || is_startable(key));
        pipeline.fetcher.push_keys(FetchReason::Due, keys);
    }
}
