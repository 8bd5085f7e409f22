//! The operations that change a job. Each is recorded in the audit list.

use super::{ActionResult, Control, RowSet};
use crate::Error;
use crate::status::{RowCommand, StoredJob};

impl Control {
    /// Stops every node from starting rows of `job`. Running handlers finish. `reason` has at most
    /// 500 bytes, and a job that is already paused keeps its own.
    pub async fn pause_job(&self, job: &str, reason: &str) -> Result<ActionResult, Error> {
        let (arguments, reason) = (format_option("--reason", Some(reason)), reason.to_owned());
        let pause = move |job: StoredJob| async move { job.pause_job(&reason).await };
        self.run_action(job, "pause", arguments, pause).await
    }

    /// Ends a pause, also that of shards which paused themselves.
    pub async fn resume_job(&self, job: &str) -> Result<ActionResult, Error> {
        let resume = |job: StoredJob| async move { job.resume_job().await };
        self.run_action(job, "resume", Vec::new(), resume).await
    }

    /// Starts a round now, or when the open one ends. It handles every matching row again.
    pub async fn trigger_round(&self, job: &str) -> Result<ActionResult, Error> {
        let trigger = |job: StoredJob| async move { job.trigger_round().await };
        self.run_action(job, "trigger", Vec::new(), trigger).await
    }

    /// Starts a round whose `scheduled_at` is `time`, which is in the past and has no round yet.
    /// Write it as in RFC 3339: `2027-01-08T02:00:00+08:00`.
    pub async fn trigger_round_at(&self, job: &str, time: &str) -> Result<ActionResult, Error> {
        let (arguments, time) = (format_option("--at", Some(time)), time.to_owned());
        let trigger = move |job: StoredJob| async move { job.trigger_round_at(&time).await };
        self.run_action(job, "trigger", arguments, trigger).await
    }

    /// Makes parked, retrying or skipped rows due now, with all their attempts. [`RowSet::all`]
    /// leaves out the skipped ones.
    pub async fn retry_rows(&self, job: &str, rows: RowSet) -> Result<ActionResult, Error> {
        self.update_rows(job, RowCommand::Retry, rows).await
    }

    /// Gives up on rows that are work, failed or not. Their `ordered_by` groups move on.
    pub async fn skip_rows(&self, job: &str, rows: RowSet) -> Result<ActionResult, Error> {
        self.update_rows(job, RowCommand::Skip, rows).await
    }

    /// Undoes a skip. A row that had failed is parked, and any other is pending again.
    pub async fn unskip_rows(&self, job: &str, rows: RowSet) -> Result<ActionResult, Error> {
        self.update_rows(job, RowCommand::Unskip, rows).await
    }

    /// Drops the job's ledger, failures and rounds, so that handled rows are work again, and
    /// resumes it. `shard` limits that to one shard or database.
    pub async fn forget_history(
        &self,
        job: &str,
        shard: Option<&str>,
    ) -> Result<ActionResult, Error> {
        let (arguments, shard) = (format_option("--shard", shard), shard.map(String::from));
        let forget =
            move |job: StoredJob| async move { job.forget_history(shard.as_deref()).await };
        self.run_action(job, "forget", arguments, forget).await
    }

    async fn update_rows(
        &self,
        job: &str,
        command: RowCommand,
        rows: RowSet,
    ) -> Result<ActionResult, Error> {
        let arguments = [
            format_option("--round", rows.round),
            format_option("--shard", rows.shard.as_ref()),
            Vec::from_iter(rows.is_all.then(|| "--all".into())),
            Vec::from_iter(
                rows.keys
                    .iter()
                    .flat_map(|key| key.parts())
                    .map(ToString::to_string),
            ),
        ];
        let update = move |job: StoredJob| async move { job.update_rows(command, &rows).await };
        self.run_action(job, command.get_name(), arguments.concat(), update)
            .await
    }
}

/// The command-line words of an option, if it has a value.
fn format_option(name: &str, value: Option<impl ToString>) -> Vec<String> {
    value.map_or_else(Vec::new, |value| vec![name.into(), value.to_string()])
}
