//! Running a read so that the server sends a bounded number of bytes.
//!
//! Ordinarily one statement loads a page, and fails if a row is large. After that, pages are read
//! in two statements: the sizes, and then the rows that fit the page's budget.

use std::sync::atomic::Ordering;

use rustc_hash::FxHashMap;

use super::open_window::OPEN_WINDOW_TIMEOUT;
use crate::db::{DbConnection, DbError, DbResult, PooledConnection, Row};
use crate::model::{Page, Projection, SEEK_TIMEOUT, ScannedRow};
use crate::sql::statements::reads::query::{Access, Query, SizeCheck};
use crate::sql::statements::reads::select_list::SelectList;
use crate::sql::{Script, Sql, postgres, routing};
use crate::storage::{Table, define_view};

/// The largest row that is loaded without reading its size first.
const LARGE_ROW_BYTES: usize = 64 << 10;

/// How many pages are read in two statements after the last large row.
const SIZE_FIRST_READ_COUNT: u32 = 1000;

define_view! {
    /// Runs one read, bounds its size, and isolates the rows that raise errors.
    PageReader = Table::get_page_reader
}

impl PageReader<'_> {
    /// Runs `query` with the condition `filter`. An error on any row fails the whole read.
    pub(super) async fn execute_query(self, query: &Query, filter: &Sql) -> DbResult<Page<Row>> {
        if query.projection == Projection::Keys {
            return self.select_page(query, filter, None, SizeCheck::Omit).await;
        }
        match self.load_page(query, filter).await {
            // The select list may name a column that has been dropped.
            Err(error) if self.check_statement_error(&error) => self.load_page(query, filter).await,
            result => result,
        }
    }

    async fn load_page(self, query: &Query, filter: &Sql) -> DbResult<Page<Row>> {
        let select_list = self.get_select_list().await?;
        let select = |query, check| self.select_page(query, filter, Some(&select_list), check);
        let (Projection::Rows(budget), Some(_)) = (query.projection, &select_list.size) else {
            return select(query, SizeCheck::Omit).await;
        };
        let remaining_count = &self.read_state.size_first_read_count;
        let decrement = |count: u32| count.checked_sub(1);
        if (remaining_count.try_update(Ordering::Relaxed, Ordering::Relaxed, decrement)).is_err() {
            match select(query, SizeCheck::FailAbove(LARGE_ROW_BYTES)).await {
                Err(error) if error.is_row_error() => {}
                result => return result,
            }
        }
        loop {
            let page = self.load_by_size(query, filter, &select_list, budget);
            let page = page.await?;
            // A caller continues after the last row of a truncated page, so it needs one.
            if !page.is_truncated || !page.rows.is_empty() {
                return Ok(page);
            }
        }
    }

    async fn load_by_size(
        self,
        query: &Query,
        filter: &Sql,
        select_list: &SelectList,
        budget: usize,
    ) -> DbResult<Page<Row>> {
        let select = |query| self.select_page(query, filter, Some(select_list), SizeCheck::Omit);
        let sizes = query.with_range(query.range.clone(), query.limit, Projection::Sizes(budget));
        let mut page = select(&sizes).await?;
        let is_large =
            |row: &ScannedRow<Row>| row.byte_count > LARGE_ROW_BYTES || row.defect.is_some();
        if page.rows.iter().any(is_large) {
            let remaining_count = &self.read_state.size_first_read_count;
            remaining_count.store(SIZE_FIRST_READ_COUNT, Ordering::Relaxed);
        }
        let readable = page.rows.iter().filter(|row| row.defect.is_none());
        let keys: Vec<_> = readable.map(|row| &row.key).collect();
        if keys.is_empty() {
            return Ok(page);
        }
        let limit = keys.len() + 1;
        let by_key = query.with_range(self.build_keys_condition(keys), limit, query.projection);
        let loaded = select(&by_key).await?;
        if let Some(last) = loaded.rows.last().filter(|_| loaded.is_truncated) {
            let index = page.rows.iter().position(|row| row.key == last.key);
            page.rows.truncate(index.map_or(0, |index| index + 1));
            page.is_truncated = true;
        }
        let loaded = loaded.rows.into_iter().map(|row| (row.key.clone(), row));
        let mut loaded: FxHashMap<_, _> = loaded.collect();
        let merge = |row: ScannedRow<Row>| match row.defect {
            Some(_) => Some(row),
            None => loaded.remove(&row.key),
        };
        page.rows = page.rows.into_iter().filter_map(merge).collect();
        Ok(page)
    }

    async fn select_page(
        self,
        query: &Query,
        filter: &Sql,
        select_list: Option<&SelectList>,
        size_check: SizeCheck,
    ) -> DbResult<Page<Row>> {
        let filter = match query.projection {
            Projection::Rows(_) => &routing::append_primary_condition(self.dialect, filter),
            _ => filter,
        };
        let sql = query.build_select(&self, filter, select_list, size_check);
        let timeout = match query.access {
            Access::Seek(_) => Some(SEEK_TIMEOUT),
            Access::OpenWindow => Some(OPEN_WINDOW_TIMEOUT),
            _ => None,
        };
        let (rows, mut is_truncated) = if let Projection::Rows(budget) = query.projection {
            let setting = select_list.and_then(|list| list.setting);
            let timeout = timeout.map(|it| postgres::build_timeout_select("statement_timeout", it));
            let settings = Vec::from_iter(setting.map(Sql::from).into_iter().chain(timeout));
            self.load_rows(sql, budget, settings).await?
        } else {
            let rows = match timeout {
                Some(timeout) => self.database.read_with_timeout(timeout, &sql).await?,
                None => self.database.read_rows(sql).await?,
            };
            (rows.into_iter().map(|row| (row, 0)).collect(), false)
        };
        is_truncated |= rows.len() >= query.limit;
        let has_retry_state = query.access == Access::Fetch;
        // Collecting `Result`s would grow the vector step by step.
        let (mut scanned, mut total_bytes) = (Vec::with_capacity(rows.len()), 0);
        for row in rows {
            if matches!(query.projection, Projection::Sizes(budget) if total_bytes > budget) {
                is_truncated = true;
                break;
            }
            let row = self.decode_row(row, query.projection, has_retry_state)?;
            total_bytes += row.byte_count;
            scanned.push(row);
        }
        Ok(Page::new(scanned, is_truncated))
    }

    pub(super) async fn load_rows(
        self,
        sql: Sql,
        budget: usize,
        settings: impl IntoIterator<Item = Sql>,
    ) -> DbResult<(Vec<(Row, usize)>, bool)> {
        let (mut conn, is_in_transaction) = self.begin_load(settings).await?;
        let loaded = conn.load_rows(sql, budget).await;
        if loaded.as_ref().err().is_none_or(DbError::is_row_error) {
            finish_load(conn, is_in_transaction).await?;
        }
        loaded
    }

    /// A connection for prepared statements, and whether it is in a transaction. On PostgreSQL that
    /// holds `settings`, and bounds the wait for a table lock.
    pub(super) async fn begin_load(
        self,
        settings: impl IntoIterator<Item = Sql>,
    ) -> DbResult<(PooledConnection, bool)> {
        let mut conn = self.database.reads.acquire().await?;
        let Some(begin) = self.dialect.build_load_begin() else {
            return Ok((conn, false));
        };
        conn.run(settings.into_iter().fold(begin, Script::with))
            .await?;
        Ok((conn, true))
    }

    /// Reads rows for a handler, on a connection that is inside a transaction.
    /// A row above the size limit is omitted.
    pub(in crate::storage) async fn select_in_transaction(
        self,
        conn: &mut DbConnection,
        condition: &Sql,
        limit: usize,
    ) -> DbResult<Vec<ScannedRow<Row>>> {
        let select_list = self.get_select_list_on(conn).await?;
        if let Some(setting) = select_list.setting {
            conn.query(setting).await?;
        }
        let projection = Projection::Rows(usize::MAX);
        let query = Query::new(Access::Window, condition.clone(), limit, projection);
        let sql = query.build_select(&self, &"TRUE".into(), Some(&select_list), SizeCheck::Omit);
        let loaded = conn.load_rows(sql, usize::MAX).await;
        let (rows, _) = loaded.inspect_err(|error| _ = self.check_statement_error(error))?;
        let decode = |row| self.decode_row(row, projection, false);
        rows.into_iter().map(decode).collect()
    }
}

/// Ends what [`PageReader::begin_load`] began.
pub(super) async fn finish_load(
    mut conn: PooledConnection,
    is_in_transaction: bool,
) -> DbResult<()> {
    if is_in_transaction {
        conn.query("COMMIT").await?;
    }
    conn.release();
    Ok(())
}
