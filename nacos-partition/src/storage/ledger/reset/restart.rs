//! At a restart, MySQL 5.7 sets `AUTO_INCREMENT` to follow the highest remaining key, so new rows
//! can get keys that a once-job's ledger holds.
//!
//! Only keys above a row that has outlived the restart can be reused. So the job continues if the
//! ledger has no key above the highest such row, once the keys without a row are swept.

use super::{ResetDetector, TableCheckpoint};
use crate::db::{DbResult, Row};
use crate::model::{Key, RoundNumber};
use crate::sql::statements::metadata::server::{
    MYSQL_START_ID_QUERY, MYSQL_TIME_QUERY, MYSQL_UPTIME_QUERY,
};
use crate::sql::statements::reads::keys::build_key_select;
use crate::sql::statements::writes::checkpoint;
use crate::storage::ledger::checkpoint::Restart;

/// The result of [`ResetDetector::check_restart`].
pub(super) enum RestartCheck {
    NotNeeded,
    Passed(Restart),
    /// The job was paused.
    Failed,
    /// It must be repeated, with the checkpoint unchanged.
    Incomplete,
}

/// Whether a sampled value is NULL, empty or a zero, as the defaults of a new row are.
pub(super) fn is_blank_value(row: &Row, index: usize) -> bool {
    let is_zero = |bytes: Vec<u8>| bytes.iter().all(|byte| b"0.-: ".contains(byte));
    (row.get_optional(index, Row::get_bytes)).is_ok_and(|bytes| bytes.is_none_or(is_zero))
}

impl ResetDetector<'_> {
    /// Whether a restart of the server can make a new row count as done.
    pub fn is_affected_by_restarts(self) -> bool {
        self.server.is_mysql_5_7 && self.reuses_keys && self.spec.kind.is_once()
    }

    /// The checkpoint's `server_start_id`. It is never cached, since a proxy can keep its clients'
    /// connections open through a restart.
    pub(super) async fn read_start_id(self) -> DbResult<Option<i64>> {
        if !self.is_affected_by_restarts() {
            return Ok(None);
        }
        let result = self.database.reads.query(MYSQL_START_ID_QUERY).await?;
        result.into_row()?.get_i64(0).map(Some)
    }

    /// If the server has restarted since `previous`, pauses the job if a row that counts as done,
    /// parked or skipped may be a new one.
    pub(super) async fn check_restart(
        self,
        previous: &TableCheckpoint,
        current: &TableCheckpoint,
    ) -> DbResult<RestartCheck> {
        let start_ids = previous.server_start_id.zip(current.server_start_id);
        let Some((previous_start_id, start_id)) = start_ids.filter(|(old, new)| old != new) else {
            return Ok(RestartCheck::NotNeeded);
        };
        let build_result = |retained_key| {
            RestartCheck::Passed(Restart {
                previous_start_id,
                retained_key,
            })
        };
        if self.is_same_start(previous_start_id, start_id).await? {
            return Ok(build_result(u64::MAX));
        }
        // The caller's round may precede a `forget`.
        let round = self.get_rounds().read_job_record().await?.0.round.number;
        let retained_key = self.find_retained_key(previous, current).await?;
        let condition = checkpoint::build_excluded_above_condition(&self, round, &retained_key);
        let select = build_key_select(&self, &condition, 1, false);
        if !self.database.has_rows(select).await? {
            // Not only above the table's highest key: an uncommitted insert may have a lower one.
            return Ok(
                match self.sweep_history_above(round, &retained_key).await? {
                    true => build_result(u64::try_from(retained_key.get_unit()).unwrap_or(0)),
                    false => RestartCheck::Incomplete,
                },
            );
        }
        let highest_key = self.get_rows().read_highest_key().await?;
        let key = highest_key.unwrap_or(retained_key);
        // A paused job does not sweep. Another node may also have passed the check since, and have
        // handled new rows.
        if !self.sweep_history_above(round, &key).await?
            || self.read_checkpoint().await? != *previous
        {
            return Ok(RestartCheck::Incomplete);
        }
        let (table, job) = (self.format_name(), &self.spec.name);
        let reason = format!(
            "MySQL 5.7 has restarted, and may have given new rows of table `{table}` the keys of \
             deleted ones, up to {key}, so those rows would count as done or parked; give any such \
             rows new keys, run `ALTER TABLE {table} AUTO_INCREMENT = 1` so that the next key follows \
             them, then `nacos-partition resume {job}`"
        );
        self.pause_job(&reason, current).await?;
        Ok(RestartCheck::Failed)
    }

    /// Whether the two ids differ only because `UUID_SHORT`'s counter has overflowed into the time.
    async fn is_same_start(self, previous_id: i64, id: i64) -> DbResult<bool> {
        let uptime_row = self.database.reads.query(MYSQL_UPTIME_QUERY).await?;
        let uptime = uptime_row.into_row()?.get_i64(1)?;
        // Read second, so that the start time can be too late, but never too early.
        let time_row = self.database.reads.query(MYSQL_TIME_QUERY).await?;
        let start_time = time_row.into_row()?.get_i64(0)? - uptime;
        let true_id = id >> 32 << 32 | start_time;
        Ok((true_id..id).contains(&previous_id))
    }

    /// The highest key whose row has evidently outlived the restart, or else 0, since the server
    /// assigns only positive keys.
    async fn find_retained_key(
        self,
        previous: &TableCheckpoint,
        current: &TableCheckpoint,
    ) -> DbResult<Key> {
        let sample = previous.add_newest_row(self.read_newest_row().await?);
        let keys = self.parse_sampled_keys(&sample);
        let resampled = TableCheckpoint {
            row_digests: self.read_row_digests(&keys, &current.columns).await?,
            ..current.clone()
        };
        let key = sample.find_highest_retained_key(&resampled);
        Ok((key.and_then(|key| self.key.kind.parse_key(key))).unwrap_or(Key::Int(0)))
    }

    /// Drops what would exclude a new row above `bound`. Returns whether nothing of it remains.
    async fn sweep_history_above(self, round: RoundNumber, bound: &Key) -> DbResult<bool> {
        let delete = checkpoint::build_failures_above_delete(&self, bound);
        self.database.execute_write(delete).await?;
        self.get_ledger().sweep_keys_above(round, bound).await
    }
}
