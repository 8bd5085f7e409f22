//! Reads that load the ledger's entries for a range of integer keys, in place of a lookup for each row.
//!
//! The entries are read first. A row that is completed between the two statements may still be
//! returned, as it would be by one statement whose snapshot preceded the completion.

use std::time::{Duration, Instant};

use super::RowSource;
use super::isolation::FilterGuard;
use crate::db::{DbResult, Row};
use crate::model::{Key, MIN_BLOCK_KEYS, Page, Projection, RowSelection};
use crate::sql::statements::reads::query::Query;

/// The most keys that one statement lists. A window with more candidates ends early.
const MAX_LISTED_KEYS: usize = 8192;

/// How long fetches look up each row, after one has spanned too much of the ledger to load it.
const WIDE_FETCH_DELAY: Duration = Duration::from_secs(5);

impl RowSource<'_> {
    /// Runs `query`, which reads the keys above `after`, up to and including `until`.
    pub(super) async fn read_window_page(
        self,
        query: &Query,
        selection: &RowSelection,
        after: Option<&Key>,
        until: Option<Key>,
    ) -> DbResult<Page<Row>> {
        let reader = self.get_page_reader();
        let read_page = async |query: &Query, window_end| {
            let page = reader.read_page(query).await?;
            Ok(Page { window_end, ..page })
        };
        let (Some(&Key::Int(after)), true) = (after, self.uses_ledger_blocks()) else {
            return read_page(query, until).await;
        };
        let last = (until.as_ref()).map_or(self.key.kind.get_max_integer(), Key::get_unit);
        let done_keys = self
            .get_ledger()
            .read_done_keys(selection.round, after, last);
        let Some(done_keys) = done_keys.await? else {
            return read_page(query, until).await;
        };

        let unrecorded = query.skip_ledger_lookup(&self, selection);
        let share = (selection.share.as_ref()).filter(|_| self.can_partition_in_sql());
        let is_owned = |key: &i128| share.is_none_or(|share| share.contains_unit(*key));
        if !done_keys.iter().any(is_owned) {
            return read_page(&unrecorded, until).await;
        }
        let is_mostly_recorded = last - after <= done_keys.len() as i128 * 3 / 2;
        let mut candidates = if is_mostly_recorded {
            // Only the gaps can have rows that are work, so a finished range is not scanned.
            let mut done_keys = done_keys.iter().peekable();
            let gaps = (after + 1..=last).filter(|key| done_keys.next_if_eq(&key).is_none());
            gaps.filter(is_owned).map(Key::Int).collect()
        } else {
            match self.list_candidates(&unrecorded, &done_keys).await? {
                Some(candidates) => candidates,
                None => return read_page(query, until).await,
            }
        };
        let mut window_end = until;
        if candidates.len() > MAX_LISTED_KEYS {
            candidates.truncate(MAX_LISTED_KEYS);
            window_end = candidates.last().cloned();
        }
        let page = if candidates.is_empty() {
            Page::new(Vec::new(), false)
        } else {
            let range = self.build_keys_condition(&candidates);
            let by_key = unrecorded.with_range(range, query.limit, query.projection);
            reader.read_page(&by_key).await?
        };
        Ok(Page {
            window_end,
            is_mostly_recorded,
            ..page
        })
    }

    /// The keys that `query` selects without its limit, except `done_keys`. It stops once it has more
    /// than [`MAX_LISTED_KEYS`]. `None` if `filter` raises errors, which may be on handled rows.
    async fn list_candidates(
        self,
        query: &Query,
        done_keys: &[i128],
    ) -> DbResult<Option<Vec<Key>>> {
        let (reader, filter) = (self.get_page_reader(), self.build_filter());
        let (mut candidates, mut range) = (Vec::new(), query.range.clone());
        while reader.get_filter_guard() == FilterGuard::None {
            let listing = query.with_range(range, MAX_LISTED_KEYS, Projection::Keys);
            let page = match reader.execute_query(&listing, &filter).await {
                Err(error) if error.is_row_error() => break,
                result => result?,
            };
            let keys = page.rows.iter().map(|row| &row.key);
            candidates.extend(keys.filter(|key| !is_listed(done_keys, key)).cloned());
            match page.rows.last() {
                Some(last) if page.is_truncated && candidates.len() <= MAX_LISTED_KEYS => {
                    range = query.build_remaining_range(&self, &last.key);
                }
                _ => return Ok(Some(candidates)),
            }
        }
        Ok(None)
    }

    /// Those of `keys` that are work, with their failures.
    pub async fn fetch_rows(
        self,
        selection: &RowSelection,
        keys: &[Key],
        projection: Projection,
    ) -> DbResult<Page<Row>> {
        let mut query = Query::for_fetch(&self, selection, keys, projection);
        let wide_fetch_at = *self.read_state.wide_fetch_at.lock();
        if self.uses_ledger_blocks()
            && keys.len() >= MIN_BLOCK_KEYS
            && wide_fetch_at.is_none_or(|at| at.elapsed() > WIDE_FETCH_DELAY)
            && let (Some(Key::Int(first)), Some(Key::Int(last))) =
                (keys.iter().min(), keys.iter().max())
        {
            let ledger = self.get_ledger();
            match ledger
                .read_done_keys(selection.round, first - 1, *last)
                .await?
            {
                Some(done_keys) if keys.iter().any(|key| is_listed(&done_keys, key)) => {}
                Some(_) => query = query.skip_ledger_lookup(&self, selection),
                None => *self.read_state.wide_fetch_at.lock() = Some(Instant::now()),
            }
        }
        self.get_page_reader().read_page(&query).await
    }
}

fn is_listed(sorted_keys: &[i128], key: &Key) -> bool {
    matches!(key, Key::Int(key) if sorted_keys.binary_search(key).is_ok())
}
