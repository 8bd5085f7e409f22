//! Reading the rows that need work.

mod change_check;
mod decoding;
mod dry_run;
mod due;
mod execute;
mod isolation;
mod ledger_filter;
mod open_window;
mod projection;
mod tenants;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use crate::db::{DbResult, Row};
use crate::model::{
    ErrorKind, Key, KeyRange, Page, Projection, RowQuery, RowSelection, ScanRequest, ScannedRow,
    SeekPlan, WindowEnd,
};
use crate::sql::statements::reads::filter_guard::build_filter_or_failed;
use crate::sql::statements::reads::keys::{
    build_end_select, build_offset_select, build_shared_poll,
};
use crate::sql::statements::reads::query::{Access, Query};
use crate::sql::statements::reads::select_list::SelectList;
use crate::sql::{Sql, TableSchema};
use crate::storage::{Database, Table, define_view};
pub(crate) use change_check::{ChangeCheckState, ComparedColumns};
pub(crate) use dry_run::DryRunCursor;
use isolation::FilterGuard;
use open_window::OpenWindowState;

/// Each evaluation of `filter` on an invalid row writes an error to the server's log.
const SWEEP_ERROR_INTERVAL: Duration = Duration::from_secs(60);

const SHARED_POLL_TIMEOUT: Duration = Duration::from_millis(500);

const MAX_OFFSET_WINDOW_ROWS: usize = 8192;

/// The state that the reads of one table share.
#[derive(Default)]
pub(crate) struct ReadState {
    /// With the time at which it expires.
    select_list: Mutex<Option<(Arc<SelectList>, Instant)>>,
    /// With the time at which it was set.
    filter_guard: Mutex<Option<(FilterGuard, Instant)>>,
    /// When a sweep last read a row on which `filter` raises an error.
    sweep_error_at: Mutex<Option<Instant>>,
    /// How many more pages have their sizes read before their rows.
    size_first_read_count: AtomicU32,
    open_window: Mutex<OpenWindowState>,
    /// When the keys of a fetch last spanned too much of the ledger to load it.
    wide_fetch_at: Mutex<Option<Instant>>,
    /// The name of the MySQL index on `fair_by`, with the time at which it was found.
    tenant_index: Mutex<Option<(String, Instant)>>,
}

impl Database {
    /// For each of `tables`, whether any row matches its `filter`.
    pub async fn poll_tables(&self, tables: &[&TableSchema]) -> DbResult<Vec<bool>> {
        let select = build_shared_poll(tables);
        let rows = self.read_with_timeout(SHARED_POLL_TIMEOUT, &select).await?;
        let decode = |row| (0..tables.len()).map(move |index| Ok(Row::get_i64(row, index)? == 1));
        rows.iter().flat_map(decode).collect()
    }
}

define_view! {
    /// Finds the rows that are work.
    RowSource = Table::get_rows
}

impl RowSource<'_> {
    /// Returns `None` if a seek has timed out.
    pub async fn scan_rows(self, request: &ScanRequest) -> DbResult<Option<Page<Row>>> {
        let (change_check, mut may_rebuild) = (self.get_change_check(), true);
        loop {
            let lacks_digests = change_check.is_pending();
            let mut result = self.run_request(request).await;
            let must_repeat = match &mut result {
                Ok(Some(page)) if lacks_digests || change_check.is_pending() => {
                    Box::pin(change_check.find_columns(page)).await?
                }
                // The digest may name a column that has been dropped, or has another type now.
                Err(error) if error.is_statement_error() && std::mem::take(&mut may_rebuild) => {
                    Box::pin(change_check.rebuild_digest())
                        .await
                        .unwrap_or(false)
                }
                _ => false,
            };
            if !must_repeat {
                return result;
            }
        }
    }

    async fn run_request(self, request: &ScanRequest) -> DbResult<Option<Page<Row>>> {
        let (selection, projection) = (&request.selection, request.projection);
        let page = match &request.query {
            RowQuery::Seek { after, plan } => {
                return self.seek_rows(request, after.as_ref(), *plan).await;
            }
            RowQuery::SeekLast => return self.seek_rows(request, None, SeekPlan::KeyOrder).await,
            RowQuery::Window { after, end } => {
                let [start, _] = self.get_share_bounds(selection);
                let after = after.as_ref().or(start.as_ref());
                let page = self.read_window(request, after, end).await?;
                self.record_window(request, &page);
                page
            }
            RowQuery::OffsetWindow { after, offset } => {
                let range = self.get_selected_range(selection);
                match self
                    .find_key_in_range(after.as_ref(), *offset, &range)
                    .await?
                {
                    Some(start) => {
                        let end = WindowEnd::RowCount((*offset).min(MAX_OFFSET_WINDOW_ROWS));
                        self.read_window(request, Some(&start), &end).await?
                    }
                    None => Page::new(Vec::new(), false),
                }
            }
            RowQuery::Keys(keys) => self.fetch_rows(selection, keys, projection).await?,
            RowQuery::GroupHeads(groups) => {
                let groups = Vec::from_iter(groups.iter().map(Option::as_ref));
                let (keys, has_more) = self
                    .find_group_heads(selection, &groups, request.limit)
                    .await?;
                if keys.is_empty() {
                    return Ok(Some(Page::new(Vec::new(), false)));
                }
                let heads = self.fetch_rows(selection, &keys, projection).await?.rows;
                let is_truncated = has_more || heads.len() < keys.len();
                Page::new(heads, is_truncated)
            }
        };
        Ok(Some(page))
    }

    async fn seek_rows(
        self,
        request: &ScanRequest,
        after: Option<&Key>,
        plan: SeekPlan,
    ) -> DbResult<Option<Page<Row>>> {
        let query = Query::for_seek(&self, request, after, plan);
        match self.get_page_reader().read_page(&query).await {
            Err(error) if error.get_kind() == ErrorKind::Timeout => Ok(None),
            result => result.map(Some),
        }
    }

    /// The key `row_count` rows after `after`, or `None` if the table ends sooner.
    pub async fn find_key_at_offset(
        self,
        after: Option<&Key>,
        row_count: usize,
    ) -> DbResult<Option<Key>> {
        self.find_key_in_range(after, row_count, &KeyRange::default())
            .await
    }

    async fn find_key_in_range(
        self,
        after: Option<&Key>,
        row_count: usize,
        range: &KeyRange,
    ) -> DbResult<Option<Key>> {
        let select = build_offset_select(&self, after, None, row_count, range);
        Ok(self.read_keys(select).await?.pop())
    }

    pub async fn read_highest_key(self) -> DbResult<Option<Key>> {
        self.refresh_enum_labels().await?;
        let select = build_end_select(&self, 1, true);
        Ok(self.read_keys(select).await?.pop())
    }

    /// The lowest `count` keys and the highest, each in key order.
    pub async fn read_end_keys(self, count: usize) -> DbResult<[Vec<Key>; 2]> {
        let read_end =
            |is_descending| self.read_keys(build_end_select(&self, count, is_descending));
        let (lowest, mut highest) = (read_end(false).await?, read_end(true).await?);
        highest.reverse();
        Ok([lowest, highest])
    }

    pub(super) async fn read_keys(self, select: Sql) -> DbResult<Vec<Key>> {
        self.decode_keys(&self.database.read_rows(select).await?)
    }

    /// Reads by the key's index, so the window bounds the cost regardless of the statistics.
    async fn read_window(
        self,
        request: &ScanRequest,
        after: Option<&Key>,
        end: &WindowEnd,
    ) -> DbResult<Page<Row>> {
        let range = self.get_selected_range(&request.selection);
        let (after, end) = range.clamp_window(after, end, request.limit);
        let end = &end;
        if matches!(end, WindowEnd::RowCount(row_count) if *row_count >= request.limit)
            && let Some(page) = self.read_open_window(request, after).await
        {
            return Ok(page);
        }
        let window_end = match end {
            WindowEnd::Key(key) => Some(key.clone()),
            WindowEnd::RowCount(row_count) => {
                let [_, until] = self.get_share_bounds(&request.selection);
                let select = build_offset_select(&self, after, until.as_ref(), *row_count, &range);
                self.read_keys(select).await?.pop()
            }
        };
        if let (Some(after), Some(last), &WindowEnd::RowCount(row_count)) =
            (after, &window_end, end)
        {
            self.key.record_spacing(after, last, row_count);
        }
        let query = Query::for_window(&self, request, after, window_end.as_ref());
        self.read_window_page(&query, &request.selection, after, window_end)
            .await
    }

    /// Those of `keys` that have no row that matches `filter` or on which it raises an error.
    pub(super) async fn find_unmatched(self, keys: &[Key]) -> DbResult<Vec<&Key>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let error_at = *self.read_state.sweep_error_at.lock();
        let access = match error_at {
            Some(error_at) if error_at.elapsed() < SWEEP_ERROR_INTERVAL => Access::Fetch,
            _ => Access::Sweep,
        };
        let range = self.build_keys_condition(keys);
        let query = Query::new(access, range, keys.len() + 1, Projection::Keys);
        let rows = self.get_page_reader().read_page(&query).await?.rows;
        if access == Access::Sweep && rows.iter().any(|row| row.defect.is_some()) {
            *self.read_state.sweep_error_at.lock() = Some(Instant::now());
        }
        let matched: FxHashSet<Key> = rows.into_iter().map(|row| row.key).collect();
        // A hidden row is not known to be finished.
        if matched.len() == keys.len() || self.get_catalog().may_hide_rows().await? {
            return Ok(Vec::new());
        }
        Ok(keys.iter().filter(|key| !matched.contains(key)).collect())
    }

    /// The lowest unfinished key of each of `groups` that has one among their first `limit` rows,
    /// and whether they have more rows than that.
    pub async fn find_group_heads(
        self,
        selection: &RowSelection,
        groups: &[Option<&Key>],
        limit: usize,
    ) -> DbResult<(Vec<Key>, bool)> {
        let query = Query::for_groups(&self, selection, groups, limit);
        let select_on_client = async || {
            let page = self.get_page_reader().read_page(&query).await?;
            let mut units = FxHashSet::default();
            let heads = page.rows.into_iter().filter(|row| units.insert(row.unit));
            Ok((heads.map(|row| row.key).collect(), page.is_truncated))
        };
        // The statement below has window functions.
        if self.server.is_mysql_5_7 {
            return select_on_client().await;
        }
        let filter = match self.get_page_reader().get_filter_guard() {
            FilterGuard::None => self.build_filter(),
            _ => build_filter_or_failed(&self, false),
        };
        let select = query.build_group_heads_select(&self, &filter);
        let rows = match self.database.read_rows(select).await {
            Err(error) if error.is_row_error() => return select_on_client().await,
            result => result?,
        };
        let row_count = rows.first().map_or(Ok(0), |row| row.get_i64(1))?;
        Ok((self.decode_keys(&rows)?, row_count as usize >= limit))
    }

    /// One of the table's first rows that has no defect, work or not.
    pub async fn read_sample_row(self) -> DbResult<Option<ScannedRow<Row>>> {
        let range = self.build_after_condition(None);
        let query = Query::new(Access::Sample, range, 8, Projection::Rows(0));
        let rows = self.get_page_reader().read_page(&query).await?.rows;
        Ok(rows.into_iter().find(|row| row.defect.is_none()))
    }

    /// The job's columns with every value NULL, which even an empty table can give.
    /// `None` if `columns` raises an error on NULLs.
    pub async fn read_null_row(self) -> DbResult<Option<Row>> {
        let select_list = self.get_page_reader().get_select_list().await?;
        let select = select_list.build_null_row_select(&self);
        match self.get_page_reader().load_rows(select, 0, []).await {
            Err(error) if error.is_row_error() => Ok(None),
            result => Ok(result?.0.pop().map(|(row, _)| row)),
        }
    }
}
