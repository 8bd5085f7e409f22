//! Identifiers and counters, each with a type of its own.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A process's random identity. It draws a new one if it is evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeId(pub(crate) i64);

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl JobId {
    /// Part of the stored format.
    pub fn from_identity(parts: &[&str]) -> Self {
        Self((xxhash_rust::xxh64::xxh64(parts.join("\0").as_bytes(), 0) >> 1).cast_signed())
    }
}

/// No round has the highest number, so one that is out of range matches none.
impl From<u64> for RoundNumber {
    fn from(number: u64) -> Self {
        Self(number.try_into().unwrap_or(i64::MAX))
    }
}

macro_rules! define_integer_types {
    ($($(#[$doc:meta])+ $name:ident;)+) => {$(
        $(#[$doc])+
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
        )]
        pub(crate) struct $name(pub i64);
    )+};
}

define_integer_types! {
    /// Identifies a job in the metadata tables: a hash of the table's name and the job's name.
    JobId;
    /// The ledger's partition. A job without a schedule keeps it until `forget` drops its history.
    RoundNumber;
    /// The version of a job's round state, which every compare-and-set increments.
    Phase;
    /// Increases whenever a node gains rows of a job.
    FencingToken;
    /// Numbers a node's batched completions, so that each applies at most once.
    BatchNumber;
}
