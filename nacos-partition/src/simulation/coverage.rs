//! Counts the cases that the seeds must reach, so that a pass is not vacuous.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::engine::{FailureSource, OutcomeSink, PendingCompletion};

macro_rules! define_cases {
    ($($name:ident),+ $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Case {
            $($name),+
        }

        impl Case {
            pub const ALL: &[Self] = &[$(Self::$name),+];
        }
    };
}

define_cases! {
    RowCompleted,
    RowFailed,
    RowPostponed,
    RowParked,
    RowDefectRead,
    RowRefreshed,
    HandlerCancelled,
    BatchFailed,
    CommitFenced,
    CommitUnconfirmed,
    CompletionRejected,
    CompletionDeferred,
    TransactionAborted,
    CircuitOpened,
    SeekTimedOut,
    TenantReadTimedOut,
    TenantCursorAdvanced,
    DueListingTimedOut,
    UpcomingRowListed,
    InFlightUnitClaimed,
    BlocksClaimed,
    RangeClaimed,
    RangeClaimedWithInFlightUnit,
    RehashClaimed,
    WeightReduced,
    DivisionWithdrawn,
    ChangeDetected,
    RepeatedAfterEdit,
    RepeatedAfterEviction,
    OverlappedAfterEviction,
    CallSpared,
    ReservationRead,
    ClaimWriteLost,
    FailedOver,
    CrashingRowParked,
    NodeEvicted,
    StalledNodeEvicted,
    NodeRejoined,
    NodeLeft,
    GraceExpired,
    ReplyLost,
    RequestDelayed,
    RoundClosed,
    RoundReopened,
    RowParkedAtDeadline,
    RowCompletedInRerun,
    RerunClosed,
    DrainFinished,
}

pub type CaseCounts = BTreeMap<Case, u64>;

#[derive(Default)]
pub struct Coverage(Mutex<CaseCounts>);

impl Coverage {
    pub fn record_case(&self, case: Case) {
        *self.0.lock().unwrap().entry(case).or_default() += 1;
    }

    pub fn get_counts(&self) -> CaseCounts {
        self.0.lock().unwrap().clone()
    }
}

impl OutcomeSink for Coverage {
    fn record_outcomes(&self, rows: &[PendingCompletion]) {
        for failure in rows.iter().filter_map(|row| row.failure.as_ref()) {
            if failure.delay.is_none() {
                self.record_case(Case::RowParked);
            }
        }
    }

    fn record_circuit_opened(&self, _: FailureSource) {
        self.record_case(Case::CircuitOpened);
    }
}
