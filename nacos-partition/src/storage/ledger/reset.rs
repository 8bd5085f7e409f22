//! Detects that a once-job's table was truncated and refilled with keys that its ledger holds.

mod checked_start;
mod restart;

use std::time::{Duration, Instant};

use super::checkpoint::{BLANK_DIGEST, RowDigest, TableCheckpoint};
use crate::db::{DbResult, Row};
use crate::model::{ErrorKind, Key, RoundNumber};
use crate::sql::statements::metadata::jobs;
use crate::sql::statements::reads::keys::build_key_select;
use crate::sql::statements::writes::checkpoint;
use crate::storage::database::decode_json;
use crate::storage::{Table, define_view};
pub(crate) use checked_start::CheckedStart;
use restart::RestartCheck;

/// How many rows are sampled at each end of the key range.
const SAMPLE_ROWS_PER_END: usize = 8;

/// How often the storage id is read while the sample is unchanged. MySQL scans its data
/// dictionary for it.
const STORAGE_ID_INTERVAL: Duration = Duration::from_secs(60);

/// How often the checkpoint is written while rows are only inserted. Each write adds two copies
/// of it to a binlog.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);

define_view! {
    /// Compares a table with its checkpoint.
    ResetDetector = Table::get_reset_detector
}

impl ResetDetector<'_> {
    /// Compares a once-job's table with its checkpoint. Pauses the job if new rows would count as
    /// done, and otherwise updates the checkpoint.
    pub async fn detect_table_reset(self, round: RoundNumber) -> DbResult<()> {
        if !self.spec.kind.is_once() {
            return Ok(());
        }
        let previous = self.read_checkpoint().await?;
        let server_start_id = self.read_start_id().await?;
        let columns = self.read_value_columns().await?;
        let end_keys = self.get_rows().read_end_keys(SAMPLE_ROWS_PER_END).await?;
        let mut sample_keys = end_keys.concat();
        if let Some(key) = sample_keys.last().filter(|_| server_start_id.is_some()) {
            // So that the server can assign those keys again without pausing the job.
            self.get_ledger().sweep_keys_above(round, key).await?;
        }
        let mut current = TableCheckpoint {
            server_start_id,
            restart: previous.restart,
            storage_id: previous.storage_id,
            row_digests: self.read_row_digests(&sample_keys, &columns).await?,
            columns,
        };
        let next_read = *self.next_storage_id_read.lock();
        if current != previous || next_read <= Instant::now() {
            current.storage_id = self.read_storage_id().await?;
            *self.next_storage_id_read.lock() = Instant::now() + STORAGE_ID_INTERVAL;
        }
        if current != previous && !self.compare_samples(round, &previous, &mut current).await? {
            return Ok(());
        }
        if let Some(server_start_id) = server_start_id {
            *self.checked_start.lock() = Some(CheckedStart {
                server_start_id,
                round,
                restart: current.restart,
                columns: current.columns.into(),
                highest_key: sample_keys.pop(),
            });
        }
        Ok(())
    }

    /// Pauses the job, or replaces `previous` by `current`. Returns false if it could do neither.
    async fn compare_samples(
        self,
        round: RoundNumber,
        previous: &TableCheckpoint,
        current: &mut TableCheckpoint,
    ) -> DbResult<bool> {
        if current.server_start_id != previous.server_start_id {
            current.restart = None;
        }
        if current.row_digests.is_empty() {
            return self.delete_history_if_table_is_empty().await;
        }
        let mut old_keys = self.parse_sampled_keys(previous);
        let row_digests = match self.read_row_digests(&old_keys, &current.columns).await {
            // The table was recreated with a key type that rejects the old keys, so none is reused.
            Err(error) if error.is_row_error() => {
                old_keys.clear();
                Vec::new()
            }
            result => result?,
        };
        let resampled = TableCheckpoint {
            row_digests,
            ..current.clone()
        };
        // A full sample whose rows are unchanged still detects a reset, but not the reassignment of
        // keys above it.
        let is_still_valid = resampled == *previous
            && old_keys.len() == 2 * SAMPLE_ROWS_PER_END
            && current.server_start_id.is_none();
        if is_still_valid && Instant::now() < *self.next_checkpoint_write.lock() {
            return Ok(true);
        }
        if self
            .has_reused_keys(round, old_keys.last(), previous, &resampled)
            .await?
        {
            let (table, job) = (self.format_name(), &self.spec.name);
            let reason = format!(
                "table `{table}` seems to have been truncated and refilled, so its new rows would \
                 count as done; if they are the same rows, run `nacos-partition resume {job}`; \
                 otherwise run `nacos-partition forget {job}`, which handles every row"
            );
            self.pause_job(&reason, current).await?;
            return Ok(true);
        }
        match self.check_restart(previous, current).await? {
            RestartCheck::NotNeeded => {}
            RestartCheck::Passed(restart) => current.restart = Some(restart),
            RestartCheck::Failed => return Ok(true),
            RestartCheck::Incomplete => return Ok(false),
        }
        // The sample may have rows of a later start.
        if self.read_start_id().await? != current.server_start_id {
            return Ok(false);
        }
        let update = checkpoint::build_update(&self, current, false);
        self.database.execute_write(update).await?;
        *self.next_checkpoint_write.lock() = Instant::now() + CHECKPOINT_INTERVAL;
        Ok(true)
    }

    /// Also drops the stored sample, so that resuming the job accepts the table as it is.
    async fn pause_job(self, reason: &str, current: &TableCheckpoint) -> DbResult<()> {
        let checkpoint = TableCheckpoint {
            server_start_id: current.server_start_id,
            ..Default::default()
        };
        let update = jobs::build_table_reset_pause(&self, reason, &checkpoint);
        self.database.execute_write(update).await.map(drop)
    }

    fn parse_sampled_keys(self, sample: &TableCheckpoint) -> Vec<Key> {
        (sample.row_digests.iter())
            .filter_map(|(key, _)| self.key.kind.parse_key(key))
            .collect()
    }

    /// Deletes the ledger and the checkpoint of an empty table, so that all later rows are new.
    /// Returns whether it did.
    pub(super) async fn delete_history_if_table_is_empty(self) -> DbResult<bool> {
        if self.get_catalog().may_hide_rows().await? {
            return Ok(false);
        }
        let empty_checkpoint = TableCheckpoint {
            server_start_id: self.read_start_id().await?,
            storage_id: self.read_storage_id().await?,
            columns: self.read_value_columns().await?,
            ..Default::default()
        };
        if self.is_affected_by_restarts() {
            // The new checkpoint ends the check of any restart.
            let delete = checkpoint::build_empty_table_delete(&self, "failures");
            self.database.execute_write(delete).await?;
        }
        let delete = checkpoint::build_empty_table_delete(&self, "ledger");
        let deleted_count = self.database.execute_write(delete).await?;
        // If a row was inserted first, the ledger stays, and so must its checkpoint.
        let update = checkpoint::build_update(&self, &empty_checkpoint, deleted_count == 0);
        Ok(self.database.execute_write(update).await? > 0)
    }

    /// Whether the table was reset since `previous`, and has a row that the ledger lists as done.
    async fn has_reused_keys(
        self,
        round: RoundNumber,
        old_highest_key: Option<&Key>,
        previous: &TableCheckpoint,
        resampled: &TableCheckpoint,
    ) -> DbResult<bool> {
        let Some(old_highest_key) = old_highest_key else {
            return Ok(false);
        };
        let has_row = |condition| {
            let select = build_key_select(&self, &condition, 1, false);
            self.database.has_rows(select)
        };
        let [is_at_or_above, is_done] =
            checkpoint::build_reuse_conditions(&self, round, old_highest_key);
        let highest_key_decreased = !has_row(is_at_or_above).await?;
        Ok(previous.is_table_reset(resampled, highest_key_decreased) && has_row(is_done).await?)
    }

    /// The current name and type of each column outside the key.
    async fn read_value_columns(self) -> DbResult<Vec<(String, String)>> {
        let mut columns = self.read_columns().await?;
        columns.retain(|(name, _)| !self.key.has_column(name));
        Ok(columns)
    }

    /// Returns an empty checkpoint if none is stored.
    async fn read_checkpoint(self) -> DbResult<TableCheckpoint> {
        let sql = checkpoint::build_query(self.job_id);
        let row = self.database.read_rows(sql).await?.pop();
        row.map_or_else(|| Ok(Default::default()), |row| decode_json(&row, 0))
    }

    async fn read_row_digests(
        self,
        keys: &[Key],
        columns: &[(String, String)],
    ) -> DbResult<Vec<RowDigest>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let sql =
            checkpoint::build_sample_query(&self, keys, columns.iter().map(|it| it.0.as_str()));
        let read_row = |row: &Row| {
            let digests = (1..row.len()).map(|index| {
                match self.server.is_mysql_5_7 && restart::is_blank_value(row, index) {
                    true => BLANK_DIGEST,
                    false => row.compute_digest(index..index + 1) as u32,
                }
            });
            let key = self.key.decode_key(row, 0)?;
            Ok((self.key.kind.format_key(&key), digests.collect()))
        };
        let rows = self.database.read_rows(sql).await?;
        rows.iter().map(read_row).collect()
    }

    /// Returns `None` if the database has no storage id, or the account may not read it.
    async fn read_storage_id(self) -> DbResult<Option<i64>> {
        let Some(sql) = checkpoint::build_storage_id_query(&self) else {
            return Ok(None);
        };
        match self.database.reads.query(sql).await {
            Ok(reply) => {
                (reply.rows.first()).map_or(Ok(None), |row| row.get_optional(0, Row::get_i64))
            }
            Err(error) if error.get_kind() == ErrorKind::Rejected => Ok(None),
            Err(error) => Err(error),
        }
    }
}
