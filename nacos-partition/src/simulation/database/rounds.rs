//! The history of rounds, and the rows that are parked under them.

use super::operations::{delete_failures, update_round};
use super::reads::is_selected;
use super::{Database, FailureRecord, Row};
use crate::model::{JobRecord, Key, KeyKind, RoundEntry, RoundNumber};
use crate::simulation::world::World;

#[derive(Clone, Copy, Debug, PartialEq)]
enum ParkedState {
    Parked,
    Requested,
    Running,
}

#[derive(Clone, Copy, Debug)]
pub struct ParkedRecord {
    state: ParkedState,
    /// `None` if another row blocked this one.
    failure: Option<FailureRecord>,
}

impl Row {
    /// Whether its failure record ends with the round. That of a crash does not.
    pub(super) fn has_round_failure(&self) -> bool {
        self.failure
            .is_some_and(|it| it.crash_count == 0 || it.handled_version.is_some())
    }

    pub fn is_in_rerun(&self, round: RoundNumber) -> bool {
        let record = self.parked_records.get(&round);
        record.is_some_and(|record| record.state == ParkedState::Running)
    }
}

impl Database {
    pub fn find_requested_round(&self) -> Option<RoundEntry> {
        let records = self.rows.iter().flat_map(|row| &row.parked_records);
        let requested = records.filter(|(_, record)| record.state != ParkedState::Parked);
        let number = requested.map(|(number, _)| number).min()?;
        Some(self.history[number].clone())
    }
}

/// What `retry --round` does, on a random round, with keys unless the job is ordered.
pub fn request_rerun(world: &World) {
    let mut database = world.get_database();
    let rounds = database
        .rows
        .iter()
        .flat_map(|row| row.parked_records.keys());
    let rounds = Vec::from_iter(rounds.copied());
    if rounds.is_empty() {
        return;
    }
    let round = world.choose_item(&rounds);
    trace!(world, "a re-run of {round:?} is requested");
    database.job.request_count += 1;
    for row in &mut database.rows {
        if let Some(record) = row.parked_records.get_mut(&round)
            && record.state == ParkedState::Parked
            && (world.scenario.group_count.is_some() || world.draw_fault(70))
        {
            record.state = ParkedState::Requested;
        }
    }
}

/// Part of the transaction that opens a round.
pub(super) fn start_requested_rows(world: &World) {
    let mut database = world.get_database();
    let round = database.job.round.number;
    for (index, row) in database.rows.iter_mut().enumerate() {
        if let Some(record) = row.parked_records.get_mut(&round)
            && record.state == ParkedState::Requested
        {
            record.state = ParkedState::Running;
            let rejection = record.failure.filter(|it| it.handled_version.is_some());
            row.failure = row.failure.or(rejection).map(|failure| FailureRecord {
                crash_count: failure.crash_count.min(crate::model::SUSPECT_CRASH_COUNT),
                attempts: 0,
                due_at: Some(0),
                ..failure
            });
            world.get_checker().record_rerun_row(index, row);
        }
    }
}

/// Moves the unfinished rows under the round and closes it, if the job is in the phase of `record`.
pub fn close_round(world: &World, record: &JobRecord) {
    let (mut database, round) = (world.get_database(), &record.round);
    if database.job.phase != record.phase {
        return;
    }
    let selection = record.select_all_work(match database.rows[0].key {
        Key::Int(_) => KeyKind::Int,
        _ => KeyKind::Text,
    });
    for row in &mut database.rows {
        if is_selected(world, &selection, row) && (row.failure.is_some() || round.has_blocked_rows)
        {
            let (state, failure) = (ParkedState::Parked, row.failure);
            row.parked_records
                .insert(round.number, ParkedRecord { state, failure });
        } else if row.is_in_rerun(round.number) {
            row.parked_records.remove(&round.number);
        }
    }
    database
        .history
        .entry(round.number)
        .or_insert(round.build_entry(0));
    drop(database);
    update_round(world, record.phase, round.build_closed_state(0, 0));
    delete_failures(world, Row::has_round_failure);
}
