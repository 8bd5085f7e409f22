//! Windows that end where a block of this node's keys does, so that they need no lookup of their end.

use crate::model::{Key, Page};

/// A window spans at most this many times the keys that have lately filled a page. That bounds its
/// cost where the backlog ends inside a block.
const MAX_SPAN_FACTOR: f64 = 4.0;

/// A window is sparse if it has this many times fewer rows than expected.
const SPARSE_FACTOR: f64 = 16.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct BlockWindow {
    /// The mean distance between rows that are work.
    key_spacing: f64,
    /// One sparse window may be only the rest of a block.
    was_sparse: bool,
}

impl BlockWindow {
    /// `None` unless `page` has two integer keys.
    pub fn from_page<R>(page: &Page<R>) -> Option<Self> {
        let [first, .., last] = &page.rows[..] else {
            return None;
        };
        let (Key::Int(first), Key::Int(last)) = (&first.key, &last.key) else {
            return None;
        };
        Some(Self {
            key_spacing: last.abs_diff(*first) as f64 / (page.rows.len() - 1) as f64,
            was_sparse: false,
        })
    }

    /// The last key of the window that follows `position`, for up to `limit` rows.
    pub fn compute_end(self, position: i128, block_end: i128, limit: usize) -> i128 {
        let span = MAX_SPAN_FACTOR * self.key_spacing * limit as f64;
        position.saturating_add(span as i128).min(block_end)
    }

    /// The state after a window of `span` integers, or `None` if the backlog seems to have ended.
    pub fn advance<R>(self, page: &Page<R>, span: f64) -> Option<Self> {
        let is_sparse =
            !page.is_truncated && page.rows.len() as f64 * SPARSE_FACTOR * self.key_spacing <= span;
        let measured = Self::from_page(page).filter(|_| page.is_truncated);
        (!is_sparse || !self.was_sparse).then_some(Self {
            was_sparse: is_sparse,
            ..measured.unwrap_or(self)
        })
    }
}
