//! Batched completions, and the transactions of handlers.

use super::{Database, FailureRecord, RowFault, Transaction};
use crate::model::{
    CHANGED_VERSION, CommitReport, CommitRequest, CommitResult, CompletionPlan, ErrorKind, Key,
    RoundNumber,
};
use crate::simulation::clock::Millis;
use crate::simulation::coverage::Case;
use crate::simulation::world::World;

const REJECTION: &str = "constraint violation";

/// The first step of a batched completion. It locks the claim, and returns what a commit will do.
pub fn write_batch(
    world: &World,
    transaction: Transaction,
    request: &CommitRequest,
) -> Result<CommitReport, CommitResult> {
    let (mut database, plan) = (world.get_database(), &request.plan);
    let build_failure = |kind| Err(CommitResult::Failed(kind, format!("{kind:?}")));
    let (mut report, mut is_commit_rejected) = (CommitReport::default(), false);
    for done in &plan.done {
        let row = &database.rows[database.get_row_index(&done.key)];
        match row
            .get_fault(world.get_time())
            .filter(|_| row.matches_since.is_some())
        {
            Some(RowFault::Locked) => drop(report.deferred.insert(done.key.clone())),
            _ if done.version as u32 != row.digest => {
                world.record_case(Case::ChangeDetected);
                report.recorded.push(done.build_change());
            }
            Some(RowFault::RejectedWrite | RowFault::FilterError) => {
                report.rejected.push((done.key.clone(), REJECTION.into()));
                report.recorded.push(done.build_rejection(REJECTION));
            }
            Some(RowFault::RejectedCommit) => is_commit_rejected = true,
            Some(RowFault::TooLarge | RowFault::Crash) | None => {}
        }
    }
    // Without `lock_before_write`, the fence and the write are one message, whose error hides the fence.
    if !request.lock_before_write && !report.deferred.is_empty() {
        return build_failure(ErrorKind::LockConflict);
    } else if !request.lock_before_write && !report.recorded.is_empty() {
        return build_failure(ErrorKind::Rejected);
    } else if world.draw_fault(3) {
        return build_failure(ErrorKind::Timeout);
    }
    let Some(claim) = database
        .claims
        .get_mut(&plan.node)
        .filter(|it| it.batch_number < request.number)
    else {
        world.record_case(Case::CommitFenced);
        return Err(CommitResult::Fenced);
    };
    // An earlier attempt that is still open either blocks this one, or has been aborted by now.
    if claim.lock.is_some() && world.draw_fault(50) {
        return build_failure(ErrorKind::LockConflict);
    }
    claim.lock = (!is_commit_rejected).then_some(transaction);
    match is_commit_rejected {
        true => build_failure(ErrorKind::Rejected),
        false => Ok(report),
    }
}

/// The second step. Returns false if `transaction` has been aborted.
pub fn commit_batch(
    world: &World,
    transaction: Transaction,
    request: &CommitRequest,
    report: &CommitReport,
) -> bool {
    let mut database = world.get_database();
    let claim = database.claims.get_mut(&transaction.node);
    let Some(claim) = claim.filter(|it| it.lock == Some(transaction)) else {
        return false;
    };
    (claim.batch_number, claim.lock) = (request.number, None);
    report
        .deferred
        .iter()
        .for_each(|_| world.record_case(Case::CompletionDeferred));
    report
        .rejected
        .iter()
        .for_each(|_| world.record_case(Case::CompletionRejected));
    database.apply_plan(world, &request.plan, report);
    true
}

/// Locks those of `keys` that are work and not locked. Returns each with its current version.
pub fn lock_rows(
    world: &World,
    transaction: Transaction,
    round: RoundNumber,
    keys: Vec<Key>,
) -> Vec<(Key, u64)> {
    let (mut database, now) = (world.get_database(), world.get_time());
    let lock_row = |key: Key| {
        let index = database.get_row_index(&key);
        let row = &mut database.rows[index];
        let is_locked = row.get_fault(now) == Some(RowFault::Locked)
            || row.lock.is_some_and(|it| now < it.expires_at);
        (!is_locked && row.is_work(round)).then(|| {
            row.lock = Some(transaction);
            (key, row.version)
        })
    };
    keys.into_iter().filter_map(lock_row).collect()
}

/// Commits `plan` with the handler's writes. `None` means that `transaction` has been aborted.
pub fn commit_transaction(
    world: &World,
    transaction: Transaction,
    plan: &CompletionPlan,
) -> Option<CommitReport> {
    let (mut database, now) = (world.get_database(), world.get_time());
    if now >= transaction.expires_at
        || !database
            .rows
            .iter()
            .any(|row| row.lock == Some(transaction))
    {
        return None;
    }
    database.abort_transactions(|other| *other == transaction);
    let is_rolled_back = plan.done.iter().any(|done| {
        let fault = database.rows[database.get_row_index(&done.key)].get_fault(now);
        matches!(
            fault,
            Some(RowFault::RejectedWrite | RowFault::RejectedCommit)
        )
    });
    let mut report = CommitReport {
        is_rolled_back,
        ..CommitReport::default()
    };
    match is_rolled_back {
        true => report.rejected.extend(
            plan.done
                .iter()
                .map(|it| (it.key.clone(), REJECTION.into())),
        ),
        false => database.apply_plan(world, plan, &report),
    }
    Some(report)
}

impl Database {
    fn apply_plan(&mut self, world: &World, plan: &CompletionPlan, report: &CommitReport) {
        let mut checker = world.get_checker();
        for done in &plan.done {
            if report.deferred.contains(&done.key)
                || report.recorded.iter().any(|it| it.key == done.key)
            {
                continue;
            }
            let index = self.get_row_index(&done.key);
            let row = &mut self.rows[index];
            trace!(world, "row {index} is completed by {}", plan.node);
            checker.check_completion(world, index, row, done, plan.round);
            row.failure.take_if(|_| done.retry_state.is_some());
            row.version += 1;
            match world.scenario.kind.uses_ledger() {
                true => row.ledger_rounds.push(plan.round),
                false => row.matches_since = None,
            }
        }
        for failure in plan.failed.iter().chain(&report.recorded) {
            let index = self.get_row_index(&failure.key);
            let record = FailureRecord {
                attempts: failure.attempts,
                repeat_count: failure.repeat_count,
                crash_count: failure.get_crash_count(),
                recorder: 0,
                due_at: failure
                    .delay
                    .map(|delay| world.get_time() + delay.as_millis() as Millis),
                // No scenario disables the comparison, so a changed row always runs again.
                handled_version: failure.handled_version.filter(|it| *it != CHANGED_VERSION),
                written_at_step: world.clock.get_step(),
            };
            trace!(world, "row {index} gets {record:?} from {}", plan.node);
            checker.check_failure(world, &self.rows[index], failure);
            self.rows[index].failure = Some(record);
        }
    }
}
