//! Operators' commands on closed rounds.

use crate::db::{DbError, DbResult, Row};
use crate::model::{Key, RoundNumber};
use crate::sql::statements::metadata::round_commands::{ParkedFilter, build_state_update};
use crate::sql::statements::metadata::rounds::{PARKED, REQUESTED, SKIPPED};
use crate::storage::jobs::RoundStore;
use crate::storage::{FailedRow, FailedRowRange, FailureStatus};

impl RoundStore<'_> {
    /// Requests a re-run of `keys`, or of every parked row if `keys` is empty. Returns their count.
    pub async fn request_rerun(self, round: RoundNumber, keys: &[Key]) -> DbResult<u64> {
        self.set_row_state(round, keys, REQUESTED).await
    }

    async fn set_row_state(self, round: RoundNumber, keys: &[Key], state: u8) -> DbResult<u64> {
        let (script, index) = build_state_update(&self, round, keys, state);
        Ok(self.database.writes.run(script).await?[index].affected_rows)
    }

    /// Parks `keys`, or every skipped row if `keys` is empty. Returns their count.
    pub async fn unskip_rows(self, round: RoundNumber, keys: &[Key]) -> DbResult<u64> {
        self.set_row_state(round, keys, PARKED).await
    }

    /// Skips `keys`, or every parked row if `keys` is empty. Returns their count.
    pub async fn skip_parked_rows(self, round: RoundNumber, keys: &[Key]) -> DbResult<u64> {
        self.set_row_state(round, keys, SKIPPED).await
    }

    pub async fn count_parked_rows(self, filter: ParkedFilter<'_>) -> DbResult<u64> {
        let row = self
            .database
            .read_rows(filter.build_count(&self))
            .await?
            .pop();
        Ok(row.ok_or(DbError::MISSING_ROW)?.get_i64(0)?.cast_unsigned())
    }

    /// Those of the newest round come first.
    pub async fn list_parked_rows(
        self,
        filter: ParkedFilter<'_>,
        range: FailedRowRange<'_>,
        limit: u32,
    ) -> DbResult<Vec<FailedRow>> {
        let decode_row = |row: &Row| {
            Ok(FailedRow {
                key: (self.key.kind).format_key(&self.key.decode_stored_key(row, 0)?),
                state: match row.get_i64(5)? == i64::from(SKIPPED) {
                    true => FailureStatus::Skipped,
                    false => FailureStatus::Parked,
                },
                attempts: row.get_i64(2)?,
                error: row.get_text(3)?,
                failed_at: row.get_i64(4)?,
                next_at: None,
                shard: None,
                round: Some(row.get_i64(6)?.cast_unsigned()),
            })
        };
        let rows = self
            .database
            .read_rows(filter.build_select(&self, range, limit))
            .await?;
        rows.iter().map(decode_row).collect()
    }
}
