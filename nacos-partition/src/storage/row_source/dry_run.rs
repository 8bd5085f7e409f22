//! Reading the rows that are work, for a dry run.

use super::RowSource;
use crate::db::{DbResult, Row};
use crate::model::{Key, Page, ScanRequest};
use crate::sql::statements::reads::query::Query;

/// Bounds the cost of one statement.
const WINDOW_ROWS: usize = 8192;

/// The position of a dry run in its table.
#[derive(Default)]
pub(crate) struct DryRunCursor {
    after: Option<Key>,
    /// Set while pages are left in a window. The inner `None` is the end of the table.
    window_end: Option<Option<Key>>,
    pub has_ended: bool,
}

impl RowSource<'_> {
    /// The next page of work. `request.query` is not used. Without `uses_history`, the job's ledger
    /// and failure records exclude no row.
    pub async fn read_dry_run_page(
        self,
        request: &ScanRequest,
        cursor: &mut DryRunCursor,
        uses_history: bool,
    ) -> DbResult<Page<Row>> {
        let (after, range) = (
            cursor.after.as_ref(),
            self.get_selected_range(&request.selection),
        );
        let window_end = match cursor.window_end.take() {
            Some(window_end) => window_end,
            None => self.find_key_in_range(after, WINDOW_ROWS, &range).await?,
        };
        let mut query = Query::for_window(&self, request, after, window_end.as_ref());
        if !uses_history {
            query.metadata_condition = "TRUE".into();
        }
        let page = self.get_page_reader().read_page(&query).await?;
        match page.rows.last().filter(|_| page.is_truncated) {
            Some(last) => {
                (cursor.after, cursor.window_end) = (Some(last.key.clone()), Some(window_end))
            }
            None => (cursor.has_ended, cursor.after) = (window_end.is_none(), window_end),
        }
        Ok(page)
    }
}
