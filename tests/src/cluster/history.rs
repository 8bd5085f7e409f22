//! The record of a cluster's faults, calls and effects.

use std::collections::{BTreeMap, BTreeSet};

use super::{HandlerCall, Job, Micros};

/// The effect of a fault on a node, which determines the repeats and overlaps that are allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultEffect {
    /// Its connections were lost: a transactional handler may be called again.
    ConnectionLost,
    /// It was killed, or may have lost its lease: any handler may be called again.
    LeaseLost,
    /// It was suspended: its handlers may also overlap others.
    Freeze,
    /// The database stalled for all nodes: as `LeaseLost`, except for long-running handlers.
    DatabaseStall,
    /// The database restarted: as `LeaseLost`, except for long-running, non-transactional handlers.
    DatabaseRestart,
}

/// An interval in which a fault affected some nodes.
#[derive(Clone, Debug)]
pub struct FaultWindow {
    /// The effect on those nodes.
    pub effect: FaultEffect,
    /// The numbers of the affected nodes.
    pub nodes: Vec<usize>,
    /// When the fault began.
    pub start: Micros,
    /// When the cluster had recovered, or a frozen node was resumed.
    pub end: Micros,
}

/// A row that a handler inserted through its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Effect {
    /// The handler's job.
    pub job: Job,
    /// The round's number, or 0.
    pub round: i64,
    /// The row's key. For `after_round`, the summary's count of done rows.
    pub key: i64,
}

impl Effect {
    pub(super) fn parse(line: &str) -> Self {
        let mut fields = line.split(' ').flat_map(str::parse);
        let mut next = || fields.next().expect("three numbers");
        Self {
            job: Job::from_number(next()),
            round: next(),
            key: next(),
        }
    }
}

/// A restart of the database from a snapshot, which undid the later commits.
#[derive(Clone, Debug)]
pub struct Failover {
    /// The nodes that were running.
    pub nodes: Vec<usize>,
    /// A time just before the snapshot.
    pub snapshot: Micros,
    /// When the nodes could reach the restarted database.
    pub restart: Micros,
    /// When the cluster had recovered.
    pub end: Micros,
    /// The rows that had no completion in the restarted database.
    pub pending_rows: BTreeSet<(Job, i64)>,
}

/// The input of the audit.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// The keys in each job's table.
    pub rows: BTreeMap<Job, Vec<i64>>,
    /// The committed effects.
    pub effects: Vec<Effect>,
    /// The calls of handlers.
    pub calls: Vec<HandlerCall>,
    /// The faults that allow repeats or overlaps.
    pub fault_windows: Vec<FaultWindow>,
    /// The faults that undid commits.
    pub failovers: Vec<Failover>,
    /// The rows whose handlers end their process.
    pub crashing_rows: BTreeSet<(Job, i64)>,
    /// The keys of the parked rows of all jobs.
    pub parked_keys: Vec<i64>,
    /// The last `grp` of each mail in which it was changed before the completion, by key.
    pub changed_mails: BTreeMap<i64, i64>,
}
