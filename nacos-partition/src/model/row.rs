//! Requests to read the user's table, and their results. `R` is the driver's row type.

use std::time::Duration;

use super::{Key, RetryState, RoundNumber, Share, TenantId, Unit};

/// A seek that takes longer has no usable index, or has met many dead index entries.
pub(crate) const SEEK_TIMEOUT: Duration = Duration::from_millis(100);

/// One row of a handler call.
pub struct RowItem<R> {
    /// The row's key.
    pub key: Key,
    /// `None` when only keys were read.
    pub row: Option<R>,
}

/// Which rows count as work for one read.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RowSelection {
    pub round: RoundNumber,
    /// The highest key of a scheduled job's round; `None` if the table was empty.
    pub round_end: Option<Key>,
    /// Whether only the rows that `retry --round` has requested are work.
    pub is_rerun: bool,
    /// Whether rows outside `from_key` and `to_key` are work too.
    pub ignores_key_range: bool,
    /// An inclusive upper bound. Only the database can compare text keys.
    pub max_key: Option<Key>,
    /// Applied in SQL where possible. The engine checks each row in any case.
    pub share: Option<Share>,
    /// Whether scans return rows that wait for a retry. They never return parked rows.
    pub includes_waiting: bool,
}

/// The columns that a read returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Projection {
    Keys,
    /// The size of the job's `columns`, for rows of up to about this many bytes in total.
    Sizes(usize),
    /// The job's `columns` too, up to about this many bytes for the whole page.
    Rows(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ScanRequest {
    pub selection: RowSelection,
    pub query: RowQuery,
    pub limit: usize,
    pub projection: Projection,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum RowQuery {
    /// The next keys after `after`, by an index on the filter. Stops after [`SEEK_TIMEOUT`].
    Seek { after: Option<Key>, plan: SeekPlan },
    /// A seek backwards from the end of the table.
    SeekLast,
    /// A range of the key's index, so that the cost does not depend on statistics.
    Window { after: Option<Key>, end: WindowEnd },
    /// A window that starts `offset` rows after `after`.
    OffsetWindow { after: Option<Key>, offset: usize },
    /// Those of the keys that are work, with their retry states.
    Keys(Vec<Key>),
    /// The lowest unfinished row of each `ordered_by` value, among their first `limit` rows.
    GroupHeads(Vec<Option<Key>>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum SeekPlan {
    /// The planner may follow the key's order, which is fastest for a large backlog.
    #[default]
    KeyOrder,
    /// The key's index is hidden, so the planner reads all matching rows and sorts them.
    FilterIndex,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum WindowEnd {
    Key(Key),
    RowCount(usize),
}

/// Why a row cannot be passed to its handler.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum RowDefect {
    /// `filter` or `columns` raised this error for the row.
    QueryError(String),
    /// The row exceeds the size limit.
    TooLarge(String),
}

/// A row that is work.
pub(crate) struct ScannedRow<R> {
    pub key: Key,
    pub unit: Unit,
    /// Its `ordered_by` value; `None` is NULL, or a job without groups.
    pub group: Option<Key>,
    pub tenant: TenantId,
    /// Only reads by key return it.
    pub retry_state: Option<RetryState>,
    pub row: Option<R>,
    pub byte_count: usize,
    /// The database's row version if the table has one, else a digest for `repeat_if_changed`.
    /// For a once-job on an `AUTO_INCREMENT` key of MySQL 5.7, the id of the server's start.
    pub version: u64,
    pub defect: Option<RowDefect>,
}

/// Rows in key order.
pub(crate) struct Page<R> {
    pub rows: Vec<ScannedRow<R>>,
    /// Whether a limit ended the page, so that more rows may follow the last.
    pub is_truncated: bool,
    /// The last key of a window; `None` if it reached the end of the table.
    pub window_end: Option<Key>,
    /// Whether the ledger has most of the window's integers, so that the keys are known to be dense.
    pub is_mostly_recorded: bool,
}

impl<R> Page<R> {
    pub fn new(rows: Vec<ScannedRow<R>>, is_truncated: bool) -> Self {
        Self {
            rows,
            is_truncated,
            window_end: None,
            is_mostly_recorded: false,
        }
    }
}
