//! The results of `status`. They are the JSON that `docs/operations.md` describes.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Range;

use serde::Serialize;

use super::{DatabaseStatus, Progress};
use crate::Error;
use crate::cluster::InstanceId;
use crate::model::ThrottleStatus;
use crate::storage::{Count, FailedRow};

/// The cluster at one instant.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The database's clock.
    pub now: i64,
    /// In the order of their addresses, and then those that were evicted in the last hour.
    pub nodes: Vec<NodeStatus>,
    /// In the order of their names.
    pub jobs: Vec<JobStatus>,
}

/// One node.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Its id in `[database]`.
    pub id: String,
    /// Its Nacos instance.
    pub address: Option<SocketAddr>,
    /// Its host name.
    pub host: Option<String>,
    /// Whether it renews its lease.
    pub state: Liveness,
    /// When a node that is down last renewed its lease, at the latest. `None` if no other node or
    /// earlier status has observed that.
    pub down_since: Option<i64>,
    /// When it took its lease.
    pub joined_at: i64,
    /// Whether it has a fresh list from Nacos; `None` if it does not use Nacos.
    pub reaches_nacos: Option<bool>,
}

/// Whether a node renews its lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Liveness {
    /// A renewal was observed.
    Up,
    /// It has not renewed for a whole lease.
    Down,
    /// No renewal was observed yet, and less than one lease period has been observed.
    Unknown,
}

/// One job.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct JobStatus {
    /// Its name; `name@table` if two jobs share that; `name@id` if they share both.
    pub name: String,
    /// The metric label `job_name`: `name` without `@table`, since the table has its own label.
    #[serde(skip)]
    #[cfg(feature = "admin")]
    pub(crate) metric_name: String,
    /// The job's logical table.
    pub table: String,
    /// Its `filter`.
    pub filter: Option<String>,
    /// The `due` column, and the `delay` that is added to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub due: Option<String>,
    /// What it is doing.
    pub state: JobState,
    /// The reason, while it or one of its shards is paused.
    pub paused: Option<String>,
    /// Rows completed per second, over all nodes.
    pub rate: f64,
    /// The change of the backlog in rows per second, over up to 30 s. It needs counts that are 3 s
    /// apart, and so several calls on one [`Control`](crate::Control).
    pub trend: Option<f64>,
    /// Set while it has a backlog whose size is known.
    pub progress: Option<Progress>,
    /// How long the present backlog takes at the working nodes' rate of the last 30 s.
    pub time_left_ms: Option<u64>,
    /// Its counts and failures.
    #[serde(flatten)]
    pub rows: RowStats,
    /// Set for a scheduled job.
    pub round: Option<RoundStatus>,
    /// The number of slots.
    pub slots: u32,
    /// How the rows are divided among the slots now.
    pub division: RowDivision,
    /// The column whose value gives a row its slot.
    pub divided_by: String,
    /// Whether that value is hashed first.
    pub hashed: bool,
    /// Every node that has the job, with slots or without.
    pub members: Vec<MemberStatus>,
    /// The tuning options that apply to it. While no node runs, only those that are tuned.
    pub settings: Vec<super::Setting>,
    /// The changes of settings that a node has not applied, each with the reason.
    pub setting_problems: Vec<String>,
}

/// The rule that gives a row its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RowDivision {
    /// The key modulo the number of slots.
    Modulo,
    /// A hash modulo the number of slots.
    Hash,
    /// Another hash, which spreads the rows that one node had left.
    Rebalanced,
    /// Runs of neighbouring keys, for a large backlog.
    Blocks,
}

/// What a job is doing, over all nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobState {
    /// A node is handling rows.
    Running,
    /// No row is work.
    Idle,
    /// No row is running, and the backlog waits for retries, locks or a scan.
    Waiting,
    /// No row is running, and rows are parked, or wait behind a failed row of their group.
    Blocked,
    /// A member has an open circuit breaker or cannot use the table, or a shard cannot be read.
    Failing,
    /// It, or one of its shards, is paused.
    Paused,
    /// No node that is up has a slot.
    Stopped,
}

/// The part of a job's status that requires queries on its rows.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct RowStats {
    /// The rows that are work, and neither parked nor skipped.
    pub backlog: Count,
    /// The part of the backlog that waits for another attempt.
    pub retrying: Count,
    /// Includes the rows under closed rounds.
    pub parked: Count,
    /// Includes the rows under closed rounds.
    pub skipped: Count,
    /// Each node's part of the backlog: see [`get_backlog_part`](Self::get_backlog_part).
    #[serde(skip)]
    pub(crate) backlog_parts: BTreeMap<InstanceId, Count>,
    /// Rows done in the open round, or by a once-job that has a backlog.
    #[serde(skip)]
    pub(crate) done: Count,
    /// Whether the key's type or `ordered_by` requires hashing.
    #[serde(skip)]
    pub(crate) always_hashed: bool,
    #[serde(skip)]
    pub(crate) agenda: crate::model::RoundAgenda,
    #[serde(skip)]
    pub(crate) awaited_rounds: Vec<String>,
    #[serde(skip)]
    pub(crate) last_round: Option<crate::model::RoundEntry>,
    /// The first few parked rows, then the retrying ones that are due soonest.
    pub failures: Vec<FailedRow>,
    /// The error that prevented reading the rows.
    pub problem: Option<String>,
    /// Empty for a job without `shards` and `database`.
    pub databases: Vec<DatabaseStatus>,
    /// The shards that are paused on their own, with the reason of the first.
    #[serde(skip)]
    pub(crate) shard_pause_reason: Option<String>,
}

impl RowStats {
    /// A node without a share has no part, unless some shares or rows could not be read.
    pub(super) fn get_backlog_part(&self, node: InstanceId) -> Count {
        let is_complete = matches!(self.backlog, Count::Exact(_) | Count::Estimate(_));
        match self.backlog_parts.get(&node) {
            Some(part) => *part,
            None if self.backlog == Count::Exact(0) => Count::Exact(0),
            None if is_complete && !self.backlog_parts.is_empty() => Count::Exact(0),
            None => Count::Unknown,
        }
    }

    pub(super) fn from_error(error: Error) -> Self {
        Self {
            problem: Some(error.into_problem()),
            ..Self::default()
        }
    }
}

/// A scheduled job's latest round.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RoundStatus {
    /// Zero before the first.
    pub number: u64,
    /// Whether it has yet to close.
    pub open: bool,
    /// The time that it was scheduled for.
    pub scheduled_at: i64,
    /// The rows that it has handled.
    pub done: Count,
    /// When the next round is due.
    pub next_at: Option<i64>,
    /// Whether an operator has requested a round.
    pub triggered: bool,
    /// Whether it is an old round that `retry --round` has opened again.
    pub rerun: bool,
    /// What the rounds of a job with `after` wait for.
    pub waits_for: Vec<String>,
    /// The highest round that has closed.
    pub last_finished: Option<super::RoundRecord>,
}

/// One node's part in a job.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct MemberStatus {
    /// Its id in `[database]`.
    pub node: String,
    /// Its Nacos instance.
    pub address: Option<SocketAddr>,
    /// Its host name.
    pub host: Option<String>,
    /// `None` if it has no share.
    pub slots: Option<Range<u32>>,
    /// Rows done per second.
    pub rate: f64,
    #[serde(skip)]
    pub(crate) mean_rate: f64,
    /// The part of the job's backlog that is in its share.
    pub backlog: Count,
    /// Rows that have started and are not committed.
    pub in_flight: u64,
    /// Rows done since its process started.
    pub done: u64,
    /// Failed attempts since its process started.
    pub failed: u64,
    /// `None` while it works.
    pub idle: Option<IdleStatus>,
    /// One entry for each database in which it limits the job, or has a signal that is not healthy.
    pub throttle: Vec<ThrottleStatus>,
    /// An estimate of how long the oldest row of its share has waited to start.
    pub oldest_waiting_ms: Option<u64>,
    /// The duration of its longest running handler call.
    pub oldest_running_ms: Option<u64>,
}

impl MemberStatus {
    /// Whether it handles rows, at any rate.
    pub(super) fn is_working(&self) -> bool {
        self.idle
            .as_ref()
            .is_none_or(|it| it.reason == IdleReason::Throttled)
    }
}

/// The reason that a node is idle or throttled.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct IdleStatus {
    /// The kind of cause.
    pub reason: IdleReason,
    /// The cause, as a sentence.
    pub message: String,
}

/// Why a node handles no rows of a job, or few.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum IdleReason {
    /// It has stopped renewing its lease.
    Down,
    /// It is shutting down.
    Stopping,
    /// Its weight is 0.
    NoWeight,
    /// Nacos lists it as offline, or not at all.
    NotInNacos,
    /// Older nodes run the job with another key, order or mode.
    OtherDefinition,
    /// The job is paused.
    Paused,
    /// It cannot use the table or the database.
    #[serde(rename = "trouble")]
    Error,
    /// Its circuit breaker is open.
    #[serde(rename = "slowed")]
    CircuitOpen,
    /// It limits its rate, because a database is overloaded.
    Throttled,
    /// Another node has not released its slots.
    HandOver,
    /// No round is open.
    BetweenRounds,
    /// Every remaining row waits for its next attempt.
    Retrying,
    /// Its rows wait behind a failed row of their `ordered_by` group.
    Blocked,
    /// No row of its share is ready, and the job has parked rows.
    Parked,
    /// No row of its share is ready.
    NoWork,
}
