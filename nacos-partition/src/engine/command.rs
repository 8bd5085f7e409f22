//! The messages between the engine and its driver.

use std::sync::Arc;
use std::time::Instant;

use super::fetcher::FetchReason;
use super::scan::DueCursor;
use super::{DrainResult, OwnerEpoch, RetryWait};
use crate::model::{
    Attempts, CommitRequest, CommitResult, DueFailure, DueFailures, DuePage, DueRequest,
    FailedUnits, JobRecord, Key, NodeId, Page, Phase, RoundNumber, RoundState, RowSelection,
    ScanRequest, TenantRequest, TenantRow, WaitingRows,
};

#[derive(Debug)]
pub(crate) enum Command {
    /// Answered by [`Event::OperationFinished`]. A failure is answered after a back-off.
    Execute(Requester, Operation),
    /// Answered by [`Event::CommitFinished`].
    Commit(CommitRequest),
    /// Cancels the calls of all executors but these. `HOOK_INDEX` stands for the leader's operation.
    CancelHandlers {
        spared_indexes: Vec<usize>,
    },
    /// Makes the session read the cluster now.
    RefreshCluster,
    ReportError(String),
    /// The answer to [`Event::DrainRequested`].
    FinishDrain(DrainResult),
}

pub(crate) enum Event<R> {
    OperationFinished(Requester, Response<R>),
    CommitFinished(CommitResult),
    /// The application has written rows, so the next poll of the table starts now.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    RowsWritten,
    /// The connections have moved to another server, which may lack commits.
    PrimaryChanged,
    /// A poll that several shards share has tested whether any row matches `filter`.
    TablePolled {
        sent_at: Instant,
        has_match: bool,
    },
    /// Waits until no node has work left for the job.
    DrainRequested(RetryWait),
    /// Starts no more rows, and hands the share over.
    StopRequested,
    /// `shutdown_grace` has elapsed.
    GraceExpired,
}

/// The part of the engine that waits for a response. Each has at most one operation pending.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Requester {
    Scheduler,
    DueScheduler(DueCursor),
    Fetcher(FetchReason),
    Refresher,
    CrashDetector,
    RetryPoller,
    Prober,
    GroupReader,
    TenantReader,
    Balancer,
    Leader,
    DrainWaiter,
}

/// A whole database operation. Each comment names the [`Response`] on success.
#[derive(Debug)]
pub(crate) enum Operation {
    /// `Page`, or `SeekTimedOut`.
    ReadRows(ScanRequest),
    /// `DuePage`, or `SeekTimedOut`.
    ListDueRows(Box<DueRequest>),
    /// `TenantRows`, or `SeekTimedOut`.
    ReadTenantRows(Box<TenantRequest>),
    /// `HighestKey`.
    ReadHighestKey,
    /// `DueFailures`, from after this one.
    ReadDueFailures(Option<DueFailure>),
    /// `Finished`. Deletes the failure records of rows that are no longer work.
    ClearFailures(Vec<Key>),
    /// `Finished`.
    RecordAttempts(Attempts),
    /// `Finished`. Undoes the row's recorded attempt, if it is still that of this recorder.
    CancelAttempt(Key, u32),
    /// `FailedUnits`.
    ListFailedUnits(RowSelection, WaitingRows),
    /// `JobRecord`, with its agenda.
    ReadJobRecord,
    /// `Finished`. A compare-and-set on the phase.
    UpdateRound(Phase, RoundState),
    /// `Finished`. Like `UpdateRound`; also sets the round's highest key and deletes all failures.
    /// With `true`, it consumes the operator's trigger.
    OpenRound(Phase, RoundState, bool),
    /// `Finished`.
    CloseRound(RoundClosure),
    /// `RowCount`. Deletes a part of the ledger's rounds before this one.
    /// Once none is left, it prunes the history.
    DeleteOldRounds(RoundNumber, Phase),
    /// `Finished`. Updates a root's history from that of its shards.
    SumShardRounds,
    /// `RowCount`. Counts the ledger's keys of this round.
    CountDoneRows(RoundNumber),
    /// `KeySample`: the table's highest keys, in order.
    SampleKeys,
    /// `Finished`.
    EnableHashing,
    /// `Finished`. Pauses the job if the table was reset, or has become unsafe to use.
    InspectTable(RoundNumber),
    /// `Finished`. Pauses the job for this reason.
    PauseJob(&'static str),
    /// `Finished`. Reports keys that no scan can reach.
    CheckKeys,
    /// `Swept`. Deletes, in one page after this key, the records that no longer matter.
    Sweep(Sweep, Option<Key>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sweep {
    Failures,
    /// The ledger's entries of single keys, which this node also merges into blocks.
    Ledger(RoundNumber, NodeId),
    LedgerBlocks(RoundNumber, NodeId),
}

/// Runs `after_round`, and then closes the round if the job is still in the phase of `record`.
#[derive(Debug)]
pub(crate) struct RoundClosure {
    pub record: Box<JobRecord>,
    pub done: u64,
    pub epoch: Arc<OwnerEpoch>,
    pub attempt: u32,
}

pub(crate) enum Response<R> {
    Page(Page<R>),
    DuePage(DuePage<R>),
    TenantRows(Vec<TenantRow<R>>),
    SeekTimedOut,
    HighestKey(Option<Key>),
    KeySample(Vec<Key>),
    DueFailures(DueFailures),
    FailedUnits(FailedUnits),
    /// With the database's clock in Unix milliseconds.
    JobRecord(JobRecord, i64),
    RowCount(u64),
    /// The key at which the next page starts, and the number of deleted records.
    Swept(Option<Key>, usize),
    Finished,
    /// The driver has reported the error.
    Failed,
}
