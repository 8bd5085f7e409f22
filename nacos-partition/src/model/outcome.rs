//! The results that a handler returns for its rows.

use std::fmt::Display;
use std::time::Duration;

/// The result of handling a row. Returning `()` means [`Done`](Self::Done); an error or a panic
/// means [`Retry`](Self::Retry).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The row is finished. The handler's transaction commits.
    Done,
    /// The row is not ready: run it again after this delay. The handler's transaction commits, and
    /// the attempt count does not increase.
    Later(Duration),
    /// The attempt failed for this reason. The handler's transaction rolls back, and the row runs
    /// again after the job's `backoff`, or is parked if it has had `max_attempts`.
    Retry(String),
    /// The row failed permanently, for this reason. The handler's transaction rolls back, and the
    /// row is parked until an operator retries it.
    Park(String),
}

impl Outcome {
    /// [`Retry`](Self::Retry), from anything that can be displayed.
    pub fn retry(reason: impl Display) -> Self {
        Self::Retry(format!("{reason:#}"))
    }

    /// [`Park`](Self::Park), from anything that can be displayed.
    pub fn park(reason: impl Display) -> Self {
        Self::Park(format!("{reason:#}"))
    }

    /// Whether the handler's transaction rolls back.
    pub(crate) fn is_failure(&self) -> bool {
        matches!(self, Self::Retry(_) | Self::Park(_))
    }
}

/// The result of one call of a handler.
#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    /// One outcome for every row of the call.
    All(Outcome),
    /// Exactly one outcome for each row, in the rows' order.
    Each(Vec<Outcome>),
}

impl Reply {
    pub(crate) fn get_outcome(&self, row_index: usize) -> &Outcome {
        match self {
            Self::All(outcome) => outcome,
            Self::Each(outcomes) => &outcomes[row_index],
        }
    }

    /// One outcome for all rows, or one for each row.
    pub(crate) fn get_outcomes(&self) -> &[Outcome] {
        match self {
            Self::All(outcome) => std::slice::from_ref(outcome),
            Self::Each(outcomes) => outcomes,
        }
    }
}
