//! The completion plan that every commit path executes, and its results.

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::{BatchNumber, Failure, Key, NodeId, RetryState, RoundNumber};

/// The outcomes that one transaction commits.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CompletionPlan {
    pub node: NodeId,
    pub round: RoundNumber,
    pub done: Vec<CompletedRow>,
    pub failed: Vec<Failure>,
}

/// A row whose handler succeeded.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CompletedRow {
    pub key: Key,
    /// Its failure record, which the completion deletes.
    pub retry_state: Option<RetryState>,
    pub version: u64,
    /// Whether its page was far from full, like a page of new rows and unlike one of a backlog.
    /// It may then have been written after other rows of the plan were read.
    pub may_be_recent: bool,
    /// The delay if the database rejects the completion. `None` parks the row.
    pub retry_delay: Option<Duration>,
    /// The delay if the row is still work, so that its handler must run again.
    pub repeat_delay: Duration,
}

impl CompletedRow {
    /// The record that makes the next attempt repeat only the completion.
    pub fn build_rejection(&self, error: &str) -> Failure {
        let state = self.retry_state.unwrap_or_default();
        Failure {
            key: self.key.clone(),
            attempts: state.attempts.saturating_add(1),
            repeat_count: state.repeat_count,
            delay: self.retry_delay,
            error: format!("could not complete the row: {error}"),
            handled_version: Some(self.version),
            version: self.version,
        }
    }
}

/// A plan that is committed in a transaction of its own.
#[derive(Debug, PartialEq)]
pub(crate) struct CommitRequest {
    pub plan: CompletionPlan,
    /// Higher than that of any earlier plan, and unchanged when this plan is sent again.
    pub number: BatchNumber,
    /// Locks the rows first, skips those that are locked, and isolates those that are rejected.
    pub lock_before_write: bool,
}

/// The rows of a plan's `done` that were not completed.
#[derive(Debug, Default)]
pub(crate) struct CommitReport {
    /// Nothing was written for these, mostly because another transaction has locked them.
    pub deferred: FxHashSet<Key>,
    /// The rows whose completion the database rejected, with the cause.
    pub rejected: Vec<(Key, String)>,
    /// The failure records that were written in place of a completion.
    pub recorded: Vec<Failure>,
    /// Whether a rejection rolled back the handler's transaction.
    pub is_rolled_back: bool,
}

#[derive(Debug)]
pub(crate) enum CommitResult {
    Committed(CommitReport),
    /// The node was evicted, or a request with the same number has already committed.
    Fenced,
    /// `COMMIT` got no reply. The report applies if it succeeded.
    Unknown(CommitReport),
    /// This request committed nothing.
    Failed(ErrorKind, String),
}

/// The class of a database error, which decides how the operation is retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorKind {
    /// A lock wait, a deadlock or a serialization failure.
    LockConflict,
    /// The server stopped the statement at its time limit.
    Timeout,
    /// The connection or the server failed. A commit may or may not have happened.
    ConnectionLost,
    /// The server refused the statement, and would refuse it again.
    Rejected,
}

impl ErrorKind {
    /// The message that the log and `status` show when `step` has failed with `cause`.
    pub fn format_message(self, step: &str, cause: &str) -> String {
        match self {
            Self::LockConflict => format!("waiting for a database lock to {step}: {cause}"),
            _ => format!("could not {step}: {cause}"),
        }
    }
}
