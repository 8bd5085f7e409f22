//! Finding the rows that have no failure record.

mod block_window;
mod cursor;
mod due;
mod due_clock;
mod index_poll;
mod pacer;
mod probe;
mod scheduler;
mod watermarks;

pub(super) use cursor::ScanCursor;
pub(super) use due::{DueCursor, DueScheduler};
pub(super) use probe::Prober;
pub(super) use scheduler::{ScanProgress, ScanScheduler};
