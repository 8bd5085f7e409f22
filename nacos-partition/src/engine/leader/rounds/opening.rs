//! Which round opens next.

use std::time::Duration;

use super::{CHECK_INTERVAL, MAX_WAIT, NextAction, RoundCoordinator, RoundStep};
use crate::engine::{EngineConfig, Operation, Pipeline};
use crate::model::{
    IssuedRound, JobRecord, RoundCause, RoundEntry, RoundNumber, RoundStage, RoundState,
};

impl RoundCoordinator {
    /// Opens the root's round `issued` on a shard.
    fn plan_issued_round(&self, issued: IssuedRound) -> NextAction {
        let latest = &self.record.round;
        let opened = RoundState {
            number: issued.number,
            omitted_count: u32::try_from(issued.number.0 - latest.number.0 - 1).unwrap_or(u32::MAX),
            stage: RoundStage::Open,
            scheduled_at: issued.scheduled_at,
            started_at: Some(self.database_time),
            cause: issued.cause,
            ..latest.clone()
        };
        let operation = Operation::OpenRound(self.record.phase, opened, true);
        NextAction::Execute(RoundStep::UpdateRound(CHECK_INTERVAL), operation)
    }

    /// Opens the closed round `entry` again. Only its requested rows are work.
    fn plan_rerun(&self, entry: &RoundEntry) -> NextAction {
        let latest = &self.record.round;
        let reopened = RoundState {
            number: entry.number,
            stage: RoundStage::Open,
            scheduled_at: entry.scheduled_at,
            started_at: Some(self.database_time),
            cause: entry.cause,
            suspended: Some(Box::new(latest.clone())),
            ..latest.clone()
        };
        let operation = Operation::OpenRound(self.record.phase, reopened, false);
        NextAction::Execute(RoundStep::UpdateRound(CHECK_INTERVAL), operation)
    }

    /// Moves the next round to a new schedule, whose times before the change start no round.
    pub(super) fn plan_schedule_change(&self, config: &EngineConfig) -> Option<NextAction> {
        let (round, (schedule, _)) = (&self.record.round, config.schedule.as_ref()?);
        let (served_until, fingerprint) = (round.served_until?, schedule.compute_fingerprint());
        let has_changed = match round.schedule {
            Some(stored) => stored != fingerprint,
            None => {
                round.next_at.is_some() && round.next_at != schedule.get_next_time(served_until)
            }
        };
        if !has_changed
            || config.is_shard()
            || round.is_rerun()
            || round.stage == RoundStage::Closing
        {
            return None;
        }
        // From the time at which the old schedule had a round due, those of the new one are missed.
        let changed_at =
            (round.next_at).map_or(self.database_time, |it| self.database_time.min(it - 1));
        let served_until = schedule.get_served_time(served_until, changed_at);
        let updated = RoundState {
            schedule: Some(fingerprint),
            served_until: Some(served_until),
            next_at: schedule.get_next_time(served_until),
            ..round.clone()
        };
        let operation = Operation::UpdateRound(self.record.phase, updated);
        Some(NextAction::Execute(
            RoundStep::UpdateRound(Duration::ZERO),
            operation,
        ))
    }

    pub(super) fn plan_next_round<R>(&self, pipeline: &Pipeline<R>) -> NextAction {
        let (config, progress) = (&pipeline.config, &pipeline.assignment.links.progress);
        let Some((schedule, missed)) = &config.schedule else {
            return NextAction::Wait(MAX_WAIT);
        };
        let (
            JobRecord {
                phase,
                round,
                is_triggered,
                agenda,
                ..
            },
            now,
        ) = (&self.record, self.database_time);
        if let Some(entry) = &agenda.rerun {
            return self.plan_rerun(entry);
        }
        match agenda.issued {
            Some(issued) => return self.plan_issued_round(issued),
            None if config.is_shard() || (config.is_root() && progress.is_none()) => {
                return NextAction::Wait(MAX_WAIT);
            }
            None => {}
        }
        let unfinished = Box::from_iter(round.list_issued_rounds());
        let is_unfinished = |time: i64| unfinished.iter().any(|it| it.scheduled_at == time);
        let next_at = round
            .served_until
            .map_or(schedule.get_first_time(now), |last| {
                schedule.get_next_time(last)
            });
        let due_at = next_at.and_then(|next_at| schedule.get_due_time(next_at, now, *missed));
        // A trigger waits for the schedule to pass its time, since that may run the same round.
        let trigger_at = agenda.trigger_at.filter(|at| {
            !is_unfinished(*at) && (due_at.is_none() || Some(*at) <= round.served_until)
        });
        let due_at = due_at.filter(|_| trigger_at.is_none());
        let served_until = due_at.or(round.served_until).or(Some(now));
        let mut parent_cursors = &round.parent_cursors;
        let request = match (trigger_at, due_at, &agenda.release) {
            (Some(time), ..) => Some((time, RoundCause::Operator, false)),
            (_, Some(time), _) => Some((time, RoundCause::Schedule, true)),
            (.., Some(release)) => {
                parent_cursors = &release.cursors;
                (!release.is_duplicate && !is_unfinished(release.scheduled_at)).then_some((
                    release.scheduled_at,
                    RoundCause::After,
                    false,
                ))
            }
            _ => is_triggered.then_some((now, RoundCause::Operator, true)),
        };
        if let Some((scheduled_at, cause, clears_trigger)) = request {
            let highest = progress
                .iter()
                .map(|it| it.highest_round)
                .fold(round.number, Ord::max);
            let opened = RoundState {
                number: RoundNumber(highest.0 + 1),
                unfinished,
                is_overdue: false,
                stage: RoundStage::Open,
                scheduled_at,
                started_at: Some(now),
                cause,
                schedule: Some(schedule.compute_fingerprint()),
                served_until,
                next_at: served_until.and_then(|last| schedule.get_next_time(last)),
                parent_cursors: parent_cursors.clone(),
                ..round.clone()
            };
            return NextAction::Execute(
                RoundStep::UpdateRound(CHECK_INTERVAL),
                Operation::OpenRound(*phase, opened, clears_trigger),
            );
        }
        let delay = match next_at {
            Some(next_at) => Duration::from_millis((next_at - now).cast_unsigned()),
            None if config.spec.after.is_empty() => MAX_WAIT,
            None => config.settings.poll,
        };
        if next_at == round.next_at && *parent_cursors == round.parent_cursors {
            return NextAction::Wait(delay);
        }
        let updated = RoundState {
            parent_cursors: parent_cursors.clone(),
            schedule: Some(schedule.compute_fingerprint()),
            served_until,
            next_at,
            ..round.clone()
        };
        NextAction::Execute(
            RoundStep::UpdateRound(delay),
            Operation::UpdateRound(*phase, updated),
        )
    }
}
