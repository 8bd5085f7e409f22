//! The data that every other module exchanges. Nothing here does I/O or reads a clock.

mod backoff;
mod completion;
mod dispatcher;
mod division;
mod due;
mod failure;
mod ids;
mod job_spec;
mod key;
mod key_encoding;
mod key_kind;
mod key_step;
mod ledger_entry;
mod outcome;
mod round;
mod round_history;
mod row;
mod schedule;
mod settings;
mod shard;
mod shard_rounds;
mod tenant;
mod throttle;
mod tuning;
mod utc_offset;

pub(crate) use backoff::Backoff;
pub(crate) use completion::{
    CommitReport, CommitRequest, CommitResult, CompletedRow, CompletionPlan, ErrorKind,
};
pub(crate) use dispatcher::{
    KeyBounds, LEADER_UNIT, MIX_OFFSET, MIX_PRIME, Partitioner, SKEW_SAMPLE_SIZE, Share, is_skewed,
};
pub(crate) use division::{Division, LARGE_BACKLOG_ROWS, Load, find_bounds, reduce_weights};
pub use due::DueUnit;
pub(crate) use due::{DUE_LISTING_TIMEOUT, DuePage, DueRequest, DueSpec, DueStart, DueTime};
pub(crate) use failure::{
    Attempts, CHANGED_VERSION, CRASH_ERROR, DueFailure, DueFailures, FailedUnits, Failure,
    MAX_CRASH_COUNT, RetryState, SUSPECT_CRASH_COUNT, WaitingRows,
};
pub use ids::NodeId;
pub(crate) use ids::{BatchNumber, FencingToken, JobId, Phase, RoundNumber};
pub(crate) use job_spec::{JobKind, JobSpec, RowAction};
pub use key::Key;
pub(crate) use key::join_parts;
pub(crate) use key::{MAX_KEY_BYTES, MAX_KEY_COLUMNS, PART_FACTOR, Unit};
pub(crate) use key_encoding::{BYTES_TAG, INTEGER_TAG, PART_SEPARATOR};
pub(crate) use key_kind::{KeyKind, TimeKind};
pub(crate) use key_step::find_key_step;
pub(crate) use ledger_entry::{
    DIGIT_BITS, DIGIT_MASK, LAST_DIGIT_FLAG, LedgerEntry, MAX_KEY_WIDTH, MIN_BLOCK_KEYS,
    decode_entries, encode_entries, is_merge_worthwhile, list_block_starts,
};
pub use outcome::{Outcome, Reply};
pub(crate) use round::{JobRecord, RoundStage, RoundState};
pub use round_history::RoundCause;
pub(crate) use round_history::{
    ParentCursor, ParentCursors, ParentRounds, RoundAgenda, RoundCounts, RoundEntry,
    UnfinishedRows, find_release,
};
pub use row::RowItem;
pub(crate) use row::{
    Page, Projection, RowDefect, RowQuery, RowSelection, SEEK_TIMEOUT, ScanRequest, ScannedRow,
    SeekPlan, WindowEnd,
};
pub(crate) use schedule::ParsedSchedule;
pub use schedule::{Missed, Schedule};
pub(crate) use settings::{JobSettings, Rate};
pub(crate) use shard::{JobRole, ShardError, ShardLayout, ShardName};
pub(crate) use shard_rounds::{IssuedRound, MAX_UNFINISHED_ROUNDS, ShardProgress};
pub(crate) use tenant::{TenantId, TenantPosition, TenantQuery, TenantRequest, TenantRow};
pub use throttle::{Signal, SignalState, SignalStatus, ThrottleLimit, ThrottleStatus};
pub use tuning::SettingSource;
pub(crate) use tuning::{JobOptions, KeyRange, NO_VALUE, SettingsReport, TunedValues};
pub(crate) use utc_offset::normalize_utc_offset;
