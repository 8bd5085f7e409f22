//! Makes the reads and completions of a once-job wait for the check of MySQL 5.7's latest restart.
//!
//! The checkpoint lags the rows that are handled, which alone would pause a busy job at each
//! restart. So a read first stores the digests of its highest row, if that is above the checkpoint.

use std::sync::Arc;

use super::ResetDetector;
use crate::db::{DbConnection, DbError, DbResult, Row};
use crate::model::{Key, Page, RoundNumber, ScanRequest};
use crate::sql::statements::metadata::server::MYSQL_START_ID_QUERY;
use crate::sql::statements::writes::checkpoint;
use crate::storage::ledger::checkpoint::{NewestRow, Restart};

/// The start of the server for which this node has completed the check for reused keys.
#[derive(Clone)]
pub(crate) struct CheckedStart {
    pub(super) server_start_id: i64,
    /// `forget` starts a new round, which has no checkpoint.
    pub(super) round: RoundNumber,
    pub(super) restart: Option<Restart>,
    pub(super) columns: Arc<[(String, String)]>,
    /// The highest key whose digests are known to be stored.
    pub(super) highest_key: Option<Key>,
}

impl CheckedStart {
    /// Whether a restart since the read that gave `version` may have given `key` to a new row.
    pub fn may_have_reused_key(&self, key: &Key, version: u64) -> bool {
        let read_start_id = version.cast_signed();
        let is_retained = |restart: Restart| {
            restart.previous_start_id == read_start_id
                && key.get_unit() <= restart.retained_key.into()
        };
        read_start_id != self.server_start_id && !self.restart.is_some_and(is_retained)
    }
}

impl ResetDetector<'_> {
    /// Runs the check if this node has no result of it. `None` unless the job is affected by restarts.
    pub(in crate::storage) async fn get_checked_start(
        self,
        round: RoundNumber,
    ) -> DbResult<Option<CheckedStart>> {
        while self.is_affected_by_restarts() {
            if let Some(checked) = self.checked_start.lock().clone() {
                return Ok(Some(checked));
            }
            Box::pin(self.detect_table_reset(round)).await?;
        }
        Ok(None)
    }

    /// Fails unless the open transaction of `conn` is in the start that was `checked`. The next
    /// attempt then repeats the check.
    pub(in crate::storage) async fn confirm_start(
        self,
        conn: &mut DbConnection,
        checked: &CheckedStart,
    ) -> DbResult<()> {
        let row = conn.query(MYSQL_START_ID_QUERY).await?.into_row()?;
        if row.get_i64(0)? == checked.server_start_id {
            return Ok(());
        }
        (self.checked_start.lock()).take_if(|it| it.server_start_id == checked.server_start_id);
        Err(DbError::UnexpectedResult("the server has restarted"))
    }

    /// Like `RowSource::scan_rows`, but returns no row until the server's latest restart is checked.
    /// Each row's `version` is the id of that start.
    pub async fn scan_checked_rows(self, request: &ScanRequest) -> DbResult<Option<Page<Row>>> {
        loop {
            let checked = self.checked_start.lock().clone();
            let mut page = self.get_rows().scan_rows(request).await?;
            let rows = page.as_mut().map_or_default(|page| &mut page.rows[..]);
            let Some(highest_key) = rows.iter().map(|row| &row.key).max() else {
                return Ok(page);
            };
            if let Some(checked) = checked.filter(|it| it.round >= request.selection.round)
                && self.store_newest_row(&checked, highest_key).await?
            {
                let version = checked.server_start_id.cast_unsigned();
                rows.iter_mut().for_each(|row| row.version = version);
                return Ok(page);
            }
            self.detect_table_reset(request.selection.round).await?;
        }
    }

    /// Stores the digests of the row with `key`, unless a higher one is known to be stored. Returns
    /// false if `checked` is outdated.
    async fn store_newest_row(self, checked: &CheckedStart, key: &Key) -> DbResult<bool> {
        let keys = match Some(key) > checked.highest_key.as_ref() {
            true => std::slice::from_ref(key),
            false => &[],
        };
        let row = match self.read_row_digests(keys, &checked.columns).await {
            // A column has been dropped.
            Err(error) if error.is_statement_error() => return Ok(false),
            result => result?.pop(),
        };
        // After the reads, so that it proves which start of the server has answered them.
        let start_id = checked.server_start_id;
        if self.read_start_id().await? != Some(start_id) {
            return Ok(false);
        }
        if let Some((_, digests)) = row {
            let content = NewestRow::encode_digests(&checked.columns, &digests);
            let upsert = checkpoint::build_newest_row_upsert(&self, start_id, key, &content);
            self.database.execute_write(upsert).await?;
            let mut checked = self.checked_start.lock();
            if let Some(checked) = checked.as_mut().filter(|it| it.server_start_id == start_id) {
                checked.highest_key = checked.highest_key.take().max(Some(key.clone()));
            }
        }
        Ok(true)
    }

    pub(super) async fn read_newest_row(self) -> DbResult<Option<NewestRow>> {
        let query = checkpoint::build_newest_row_query(self.job_id);
        let decode_row = |row: &Row| {
            Ok(NewestRow {
                key: self.get_ledger().widen_key(row.get_i64(0)?),
                server_start_id: row.get_i64(1)?,
                content: row.get_bytes(2)?,
            })
        };
        let rows = self.database.read_rows(query).await?;
        rows.first().map(decode_row).transpose()
    }
}
