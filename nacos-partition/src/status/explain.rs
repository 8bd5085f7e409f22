//! `explain`: the state of one row.

use std::time::Duration;

use serde::Serialize;

use super::row_owner::{RowOwner, RunningCall, find_owner, find_running_call};
use super::shards::LocatedKey;
use super::{StoredJob, run_query};
use crate::Error;
use crate::db::DbResult;
use crate::model::{Key, Projection, RowDefect};
use crate::storage::{FailedRow, FailureStatus, FilterCondition, Table};

/// Why one row is or is not handled.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The database's clock.
    pub now: i64,
    /// The job's name.
    pub job: String,
    /// The row's shard, in a job with `shards` or `database`.
    pub shard: Option<String>,
    /// The key as it is stored.
    pub key: String,
    /// What it waits for, or why it needs nothing.
    pub state: RowState,
    /// Whether the row is work.
    #[serde(rename = "work")]
    pub is_pending: bool,
    /// Why it is work, or why not.
    pub reason: String,
    /// The job's `filter`.
    pub filter: Option<String>,
    /// The operands of the filter's top-level `OR`, or else `AND`, if the row exists.
    pub conditions: Vec<FilterCondition>,
    /// When a row that is not due yet will be.
    pub due_at: Option<i64>,
    /// Set while a handler call has the row, from at most 1 s after its start.
    pub running: Option<RunningCall>,
    /// Why the row cannot be read, unless `failure` has the same error.
    pub read_error: Option<String>,
    /// Set while the job or the shard is paused.
    #[serde(rename = "paused")]
    pub pause_reason: Option<String>,
    /// The node that may run it.
    pub owner: Option<RowOwner>,
    /// The earlier row of its `ordered_by` group that must finish first.
    #[serde(rename = "behind")]
    pub blocking_key: Option<String>,
    /// Set if it is retrying, parked or skipped.
    pub failure: Option<FailedRow>,
    /// What could not be read, and a node that went down while it ran the row.
    pub problems: Vec<String>,
}

/// The state of one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RowState {
    /// The table has no such row.
    Missing,
    /// The ledger has it. A job with `set` or `delete` and no schedule keeps no such record.
    Done,
    /// It does not match the filter, or is outside `from_key` and `to_key`.
    NotWork,
    /// Its due time is in the future, or NULL.
    NotDue,
    /// It is work in the next round.
    NextRound,
    /// It is work, and waits for its owner.
    Queued,
    /// A handler call has it.
    Running,
    /// Another transaction holds its row lock.
    Locked,
    /// An earlier row of its `ordered_by` group must finish first.
    Blocked,
    /// It has failed, and waits for its next attempt.
    Retrying,
    /// It waits for an operator.
    Parked,
    /// An operator has given up on it.
    Skipped,
}

/// The time after its start in which a renewal lists a call.
const CALL_LISTING_DELAY: Duration = Duration::from_secs(1);

impl StoredJob {
    pub async fn explain_row(
        &self,
        key: Key,
        selector: Option<&str>,
    ) -> Result<Explanation, Error> {
        let list = self.list_shards(selector).await?;
        let (mut rows, problems) = self.locate_keys(&list, &[key], true).await?;
        let LocatedKey { shard, table, key } = rows.remove(0);
        let read = || run_query("read the row", read_explanation(shard, &table, key.clone()));
        let mut explanation = read().await?;
        // The lock may be that of a completion, or of a handler call that is not listed yet.
        if explanation.state == RowState::Locked {
            tokio::time::sleep(CALL_LISTING_DELAY).await;
            explanation = read().await?;
        }
        explanation.pause_reason = explanation
            .pause_reason
            .or(self.record.pause_reason.clone());
        let format_problem =
            |problem| format!("the key may also be in a shard that cannot be read: {problem}");
        explanation
            .problems
            .extend(problems.iter().map(format_problem));
        Ok(explanation)
    }
}

async fn read_explanation(job: &StoredJob, table: &Table, key: Key) -> DbResult<Explanation> {
    let selection = table.select_all_work(&job.record);
    let facts = table
        .get_inspector()
        .read_row_facts(&selection, &key)
        .await?;
    let key = facts.as_ref().map_or(key, |facts| facts.key.clone());
    let scanned_row = table
        .get_rows()
        .fetch_rows(&selection, std::slice::from_ref(&key), Projection::Rows(0))
        .await?
        .rows
        .pop();
    let due_in = facts.as_ref().and_then(|facts| facts.due_in);
    let due_reason = format!(
        "it is not due yet, but in {}",
        super::format_duration(due_in.unwrap_or(0).unsigned_abs())
    );
    let range_reason = format!("it is outside the job's key range, {}", job.key_range);
    let is_outside_range = scanned_row.is_none() && table.is_outside_key_range(&key).await?;
    let (row_state, reason) = match facts {
        None => (RowState::Missing, "the table has no such row"),
        Some(facts) if facts.recorded && job.spec.kind.is_scheduled() => {
            (RowState::Done, "it was handled in the latest round")
        }
        Some(facts) if facts.recorded => (RowState::Done, "it has been handled"),
        Some(facts) if !facts.matches => (RowState::NotWork, "it does not match the filter"),
        Some(_) if is_outside_range => (RowState::NotWork, range_reason.as_str()),
        Some(_) if due_in.is_none() => (
            RowState::NotDue,
            "its `due` column holds no time, so it is never due",
        ),
        Some(_) if due_in > Some(0) => (RowState::NotDue, due_reason.as_str()),
        Some(_) if job.is_between_rounds() || scanned_row.is_none() => {
            (RowState::NextRound, "it waits for the next round")
        }
        Some(_) if job.spec.kind.uses_ledger() => (RowState::Queued, "it has not been handled"),
        Some(_) => (RowState::Queued, "it matches the filter"),
    };
    let is_pending = row_state == RowState::Queued;
    let mut failure = table.get_inspector().read_failure(&key).await?;
    if failure.is_none() && job.is_between_rounds() {
        let filter = crate::storage::ParkedFilter {
            round: Some(selection.round),
            key: Some(&key),
            is_skipped: None,
        };
        failure = table
            .get_rounds()
            .list_parked_rows(filter, Default::default(), 1)
            .await?
            .pop();
    }
    let defect = scanned_row.as_ref().and_then(|row| row.defect.clone());
    let reason = match defect {
        Some(_) if is_pending => "it cannot be read",
        _ => reason,
    };
    let read_error = defect
        .map(RowDefect::into_message)
        .filter(|error| failure.as_ref().is_none_or(|row| row.error != *error));
    let is_skipped = failure
        .as_ref()
        .is_some_and(|row| row.state == FailureStatus::Skipped);
    let head = match &scanned_row {
        Some(row) if table.group.is_some() && !is_skipped => table
            .get_rows()
            .find_group_heads(&selection, &[row.group.as_ref()], 1)
            .await?
            .0
            .pop(),
        _ => None,
    };
    // An ordered row is partitioned by its group, which is read only for a pending row.
    let unit = scanned_row
        .map(|row| row.unit)
        .or(table.group.is_none().then(|| key.get_unit()));
    let blocking_key = head.filter(|head| *head != key);
    let labels = job.database.get_inspector().read_labels().await?;
    // A group's unit is listed for its first unfinished row.
    let own_unit = unit
        .filter(|_| table.group.is_none() || is_pending && !is_skipped && blocking_key.is_none());
    let mut problems = Vec::new();
    let running = find_running_call(job, own_unit, &labels, &mut problems).await?;
    let now = job.database.get_inspector().read_clock().await?;
    let mut state = match (row_state, failure.as_ref().map(|row| row.state)) {
        _ if running.is_some() => RowState::Running,
        (RowState::Queued | RowState::NextRound, Some(FailureStatus::Parked)) => RowState::Parked,
        (RowState::Queued | RowState::NextRound, Some(FailureStatus::Skipped)) => RowState::Skipped,
        (RowState::Queued, _) if blocking_key.is_some() => RowState::Blocked,
        (RowState::Queued, Some(FailureStatus::Retrying)) => RowState::Retrying,
        (state, _) => state,
    };
    let is_ready = failure.as_ref().is_none_or(|row| row.next_at <= Some(now));
    if matches!(state, RowState::Queued | RowState::Retrying) && is_ready {
        match table.get_inspector().is_row_locked(&key).await {
            Ok(true) => state = RowState::Locked,
            Ok(false) => {}
            Err(error) => problems.push(format!("could not test the row's lock: {error}")),
        }
    }
    Ok(Explanation {
        now,
        state,
        filter: table.spec.filter.clone(),
        conditions: table.get_inspector().evaluate_conditions(&key).await?,
        due_at: due_in.filter(|delay| *delay > 0).map(|delay| now + delay),
        running,
        job: job.label.clone(),
        shard: job.shard.clone(),
        key: table.key.kind.format_key(&key),
        is_pending,
        reason: reason.into(),
        read_error,
        problems,
        pause_reason: job.record.pause_reason.clone(),
        owner: find_owner(job, table, &key, unit, &labels).await?,
        blocking_key: blocking_key.map(|head| table.key.kind.format_key(&head)),
        failure: failure.map(|row| FailedRow {
            shard: job.shard.clone(),
            ..row
        }),
    })
}
