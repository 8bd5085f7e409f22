//! A model of the user's table and the metadata tables. Each operation is atomic.

mod completion;
mod due;
mod membership;
mod operations;
mod reads;
mod rounds;
mod tenants;

use std::collections::BTreeMap;

pub use completion::{commit_batch, commit_transaction, lock_rows, write_batch};
pub use operations::execute_operation;
pub use reads::{RowSnapshot, get_group_and_unit, is_within_bounds};

pub use rounds::{ParkedRecord, close_round, request_rerun};

use super::clock::Millis;
use super::scenario::Scenario;
use crate::cluster::{Peer, Reservations};
use crate::model::{DueTime, JobRecord, Key, NodeId, RetryState, RoundNumber};
use membership::ClaimRow;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowFault {
    /// A transaction of the application has locked the row.
    Locked,
    /// A constraint rejects the row's completion.
    RejectedWrite,
    /// A deferred constraint rejects the whole commit, without naming the row.
    RejectedCommit,
    FilterError,
    TooLarge,
    /// Its handler ends the process, until an operator retries the parked row.
    Crash,
}

/// An open transaction of a handler or of a batched completion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transaction {
    pub id: u64,
    pub node: NodeId,
    /// When the server aborts it for being idle.
    pub expires_at: Millis,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct FailureRecord {
    pub attempts: u32,
    pub repeat_count: u32,
    pub crash_count: u8,
    pub recorder: u32,
    /// `None` if the row is parked.
    pub due_at: Option<Millis>,
    pub handled_version: Option<u64>,
    pub written_at_step: u64,
}

impl FailureRecord {
    pub fn get_retry_state(self, now: Millis) -> RetryState {
        RetryState {
            attempts: self.attempts,
            repeat_count: self.repeat_count,
            crash_count: self.crash_count,
            recorder: self.recorder,
            is_due: self.due_at.is_some_and(|time| time <= now),
            is_stopped: self.due_at.is_none(),
            handled_version: self.handled_version,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Row {
    pub key: Key,
    /// In a job without `ordered_by`, each row is a group.
    pub group: usize,
    /// Whether its insert has committed.
    pub exists: bool,
    /// The step since which it has matched the filter, and has been due.
    pub matches_since: Option<u64>,
    pub due_time: DueTime,
    /// Whether it matches the filter, but is not due yet.
    pub is_waiting: bool,
    /// The number of its completions.
    pub version: u64,
    /// Rises from 1 with each edit of a column that the handler reads.
    pub digest: u32,
    /// The rounds in which the ledger contains it.
    pub ledger_rounds: Vec<RoundNumber>,
    pub failure: Option<FailureRecord>,
    /// By closed round.
    pub parked_records: BTreeMap<RoundNumber, ParkedRecord>,
    pub lock: Option<Transaction>,
    /// A fault and its end.
    pub fault: Option<(RowFault, Millis)>,
}

impl Row {
    pub fn match_filter(&mut self, step: u64) {
        (self.exists, self.is_waiting) = (true, false);
        self.matches_since.get_or_insert(step);
    }

    pub fn is_work(&self, round: RoundNumber) -> bool {
        self.matches_since.is_some() && !self.ledger_rounds.contains(&round)
    }

    pub fn is_crashing(&self) -> bool {
        matches!(self.fault, Some((RowFault::Crash, _)))
    }

    fn get_fault(&self, now: Millis) -> Option<RowFault> {
        self.fault
            .filter(|(_, end)| now < *end)
            .map(|(fault, _)| fault)
    }
}

#[derive(Clone)]
pub struct Database {
    pub peers: Vec<Peer>,
    pub claims: BTreeMap<NodeId, ClaimRow>,
    pub job: JobRecord,
    history: BTreeMap<RoundNumber, crate::model::RoundEntry>,
    /// In key order.
    pub rows: Vec<Row>,
    reservations: BTreeMap<NodeId, Reservations>,
    evicted_at: Option<Millis>,
    record_until: Millis,
    last_token: i64,
    /// For each process and row, the step of the latest search that returned it as a group's head.
    head_search_steps: BTreeMap<(usize, usize), u64>,
}

impl Database {
    pub fn new(scenario: &Scenario) -> Self {
        let build_row = |index: usize| Row {
            key: scenario.build_key(index),
            group: scenario.group_count.map_or(index, |count| index % count),
            exists: false,
            matches_since: None,
            due_time: 0,
            is_waiting: false,
            version: 0,
            digest: 1,
            ledger_rounds: Vec::new(),
            parked_records: BTreeMap::new(),
            failure: None,
            lock: None,
            fault: None,
        };
        Self {
            peers: Vec::new(),
            claims: BTreeMap::new(),
            job: JobRecord::default(),
            history: BTreeMap::new(),
            rows: (0..scenario.row_count).map(build_row).collect(),
            reservations: BTreeMap::new(),
            evicted_at: None,
            record_until: 0,
            last_token: 0,
            head_search_steps: BTreeMap::new(),
        }
    }

    /// Whether a batched completion may hold row locks.
    pub fn has_open_completion(&self) -> bool {
        self.claims.values().any(|claim| claim.lock.is_some())
    }

    pub fn has_crashing_row(&self) -> bool {
        self.rows.iter().any(Row::is_crashing)
    }

    pub fn has_work(&self) -> bool {
        self.rows
            .iter()
            .any(|row| row.is_work(self.job.round.number))
    }

    pub fn describe_work(&self) -> String {
        let first_row = self
            .rows
            .iter()
            .find(|row| row.is_work(self.job.round.number));
        format!("{first_row:?}, {:?}, {:?}", self.job, self.claims)
    }

    pub fn abort_transactions(&mut self, condition: impl Fn(&Transaction) -> bool) {
        let row_locks = self.rows.iter_mut().map(|row| &mut row.lock);
        for lock in row_locks.chain(self.claims.values_mut().map(|row| &mut row.lock)) {
            lock.take_if(|transaction| condition(transaction));
        }
    }

    fn get_row_index(&self, key: &Key) -> usize {
        let index = self.rows.binary_search_by(|row| row.key.cmp(key));
        index.expect("the engine uses only keys that it has read")
    }

    fn iter_keys(&self) -> impl DoubleEndedIterator<Item = &Key> {
        self.rows
            .iter()
            .filter(|row| row.exists)
            .map(|row| &row.key)
    }
}
