//! Operators' commands. Nodes detect their changes by polling the same rows.

use crate::db::DbResult;
use crate::model::{JobId, JobRecord, Key, Projection, TunedValues};
use crate::sql::statements::metadata::{commands, jobs, round_commands};
use crate::storage::failures::FailureStore;
use crate::storage::jobs::JobStore;

impl JobStore<'_> {
    /// A job that is already paused keeps its reason.
    pub async fn pause_job(self, job: JobId, reason: &str) -> DbResult<()> {
        let mut reason = reason.to_owned();
        self.get_isolator().encode_texts(&mut [&mut reason]).await?;
        let update = jobs::build_pause(self.dialect, job, &reason);
        self.execute_write(update).await.map(drop)
    }

    pub async fn resume_job(self, job: JobId) -> DbResult<()> {
        let marker_insert = jobs::build_marker_restore(self.dialect, job);
        self.execute_write(marker_insert).await?;
        self.execute_write(commands::build_resume(job)).await?;
        Ok(())
    }

    /// Returns false, and changes nothing, unless the job's record still has `request_count`.
    pub async fn update_tuned_values(
        self,
        job: JobId,
        request_count: i64,
        values: &TunedValues,
    ) -> DbResult<bool> {
        let update = commands::build_tuning_update(self.dialect, job, request_count, values);
        Ok(self.execute_write(update).await? == 1)
    }

    /// Makes every parked row due, and every row that waits after a failure.
    pub async fn retry_all(self, job: JobId) -> DbResult<u64> {
        let (script, index) = commands::build_retry_all(self.dialect, job);
        Ok(self.writes.run(script).await?[index].affected_rows)
    }

    /// Makes the job's leader read its agenda again.
    pub async fn wake_leader(self, job: JobId) -> DbResult<()> {
        let script = round_commands::begin_request(self.dialect, job).with("COMMIT");
        self.writes.run(script).await.map(drop)
    }

    pub async fn queue_trigger(self, job: JobId, scheduled_at: i64) -> DbResult<()> {
        let script = round_commands::build_trigger_insert(self.dialect, job, scheduled_at);
        self.writes.run(script).await.map(drop)
    }

    pub async fn trigger_round(self, job: JobId) -> DbResult<()> {
        self.execute_write(commands::build_trigger(job)).await?;
        Ok(())
    }

    /// Switches the job to an empty ledger, if its round is still as in `record`. The job's row
    /// is retained, so that its fencing tokens keep increasing.
    pub async fn reset_history(self, job: JobId, record: &JobRecord) -> DbResult<bool> {
        let (script, index) = commands::build_history_reset(self.dialect, job, record);
        Ok(self.writes.run(script).await?[index].affected_rows == 1)
    }
}

impl FailureStore<'_> {
    /// Returns how many of `keys` had a failure record.
    pub async fn retry_rows(self, keys: &[Key]) -> DbResult<u64> {
        let (script, index) = commands::build_rows_retry(&self, keys);
        Ok(self.database.writes.run(script).await?[index].affected_rows)
    }

    /// Returns how many of `keys` were skipped.
    pub async fn unskip_rows(self, keys: &[Key]) -> DbResult<u64> {
        let (script, index) = commands::build_rows_unskip(&self, keys);
        Ok(self.database.writes.run(script).await?[index].affected_rows)
    }

    /// `keys` are distinct results of [`find_work_key`](Self::find_work_key). Returns their count.
    pub async fn skip_rows(self, keys: &[Key]) -> DbResult<u64> {
        let script = commands::build_rows_skip(&self, keys);
        self.database.writes.run(script).await?;
        Ok(keys.len() as u64)
    }

    /// The stored form of `key`, if its row is work in the round of `record`.
    pub async fn find_work_key(self, key: &Key, record: &JobRecord) -> DbResult<Option<Key>> {
        let (selection, keys) = (record.select_all_work(self.key.kind), [key.clone()]);
        let page = self
            .get_rows()
            .fetch_rows(&selection, &keys, Projection::Keys);
        let key = page.await?.rows.pop().map(|row| row.key);
        Ok(key.filter(Key::fits_metadata_tables))
    }
}
