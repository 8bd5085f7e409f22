//! Creating a job's row, and detecting that its history was dropped or truncated.
//!
//! The ledger holds one marker row for each job: `job = 0, round_no = 0, n = <job id>`. It is
//! created with the job's row and never deleted, so one without the other shows data loss.

use std::time::Duration;

use crate::db::{DbError, DbResult, Row};
use crate::model::{ErrorKind, JobSpec, RoundNumber, RoundStage, RoundState};
use crate::sql::statements::metadata::jobs;
use crate::storage::{Table, define_view};

const LOCK_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Why a job without a ledger marker is paused, or `None` if it needs no history now.
pub(super) fn format_ledger_loss(spec: &JobSpec, round: &RoundState) -> Option<String> {
    let is_in_round = spec.kind.is_scheduled() && round.stage != RoundStage::Closed;
    (spec.kind.is_once() || is_in_round).then(|| {
        format!(
            "table nacos_partition_ledger was dropped or truncated, so rows that this job has \
             handled would be handled again; run `nacos-partition resume {}` to accept that, or \
             pause the job and restore the nacos_partition tables from a backup",
            spec.name
        )
    })
}

fn format_round_loss(spec: &JobSpec) -> String {
    format!(
        "table nacos_partition_jobs was dropped or truncated, so a new round could handle the \
         rows of the latest round again; run `nacos-partition resume {}` to accept that, or \
         restore the nacos_partition tables from a backup",
        spec.name
    )
}

/// What the metadata tables hold for one job, as one statement read it.
struct StoredJob {
    has_row: bool,
    has_marker: bool,
    /// Whether the rows and markers of all jobs have been lost at some time.
    is_history_lost: bool,
    /// `None` if the ledger has no entry of the job.
    last_ledger_round: Option<RoundNumber>,
    last_closed_round: Option<RoundNumber>,
}

impl StoredJob {
    fn is_row_lost(&self) -> bool {
        !self.has_row && (self.has_marker || self.is_history_lost)
    }
}

define_view! {
    /// Creates and repairs a job's row.
    JobRegistry = Table::get_registry
}

impl JobRegistry<'_> {
    /// Creates the job's row, or updates its definition if that differs from `stored_spec`. With
    /// `skip_existing`, the node that creates it records the table's current rows in the same transaction.
    pub async fn register_job(
        self,
        stored_spec: Option<&JobSpec>,
        skip_existing: bool,
    ) -> DbResult<()> {
        loop {
            match self.try_register_job(stored_spec, skip_existing).await {
                // Another node holds the new row's lock while it records a large table.
                Err(error) if error.get_kind() == ErrorKind::LockConflict => {
                    tokio::time::sleep(LOCK_RETRY_DELAY).await;
                }
                result => return result,
            }
        }
    }

    async fn try_register_job(
        self,
        stored_spec: Option<&JobSpec>,
        skip_existing: bool,
    ) -> DbResult<()> {
        let stored = self.read_stored_job().await?;
        if !stored.has_row {
            // `is_history_lost` also holds for new jobs, so only the ledger shows an earlier run.
            let has_history = stored.has_marker || stored.last_ledger_round.is_some();
            self.insert_job_row(&stored, stored.is_row_lost(), skip_existing && !has_history)
                .await?;
        } else if !stored.has_marker {
            let (record, _) = self.get_rounds().read_job_record().await?;
            // The stored definition needs no history, but the new one may.
            if record.pause_reason.is_none() {
                let insert = jobs::build_marker_restore(self.dialect, self.job_id);
                self.database.execute_write(insert).await?;
            }
        }
        if stored_spec == Some(&self.spec) {
            return Ok(());
        }
        let update = jobs::build_definition_update(&self);
        self.database.execute_write(update).await.map(drop)
    }

    /// Recreates the row of a job that this node has registered, if it is missing.
    pub(in crate::storage) async fn repair_job_row(self) -> DbResult<()> {
        match self.read_stored_job().await? {
            stored if stored.has_row => Ok(()),
            stored => self.insert_job_row(&stored, true, false).await,
        }
    }

    /// Whether the job's row is missing because `nacos_partition_jobs` was dropped or truncated.
    pub async fn is_row_lost(self) -> DbResult<bool> {
        Ok(self.read_stored_job().await?.is_row_lost())
    }

    async fn read_stored_job(self) -> DbResult<StoredJob> {
        let query = jobs::build_registration_query(&self);
        let row = self.database.read_rows(query).await?.pop();
        let row = row.ok_or(DbError::MISSING_ROW)?;
        Ok(StoredJob {
            has_row: !row.is_null(0)?,
            has_marker: !row.is_null(1)?,
            is_history_lost: row.get_optional(2, Row::get_i64)? != Some(0),
            last_ledger_round: row.get_optional(3, Row::get_i64)?.map(RoundNumber),
            last_closed_round: row.get_optional(4, Row::get_i64)?.map(RoundNumber),
        })
    }

    /// A job that is paused while its rows are moved must not resume by getting a new row.
    async fn read_counterpart_pause(self) -> DbResult<Option<String>> {
        let mut jobs = self.get_rounds().list_related_jobs().await?.into_iter();
        let counterpart = jobs.find(|(_, spec, _)| self.spec.is_counterpart_of(spec));
        Ok(counterpart.and_then(|(.., record)| record.pause_reason))
    }

    async fn insert_job_row(
        self,
        stored: &StoredJob,
        is_lost: bool,
        skip_existing: bool,
    ) -> DbResult<()> {
        if is_lost {
            tracing::warn!(
                job = self.spec.name,
                "recreating the job's row, because nacos_partition_jobs was dropped or truncated"
            );
        }
        let pause_reason = match is_lost && self.spec.kind.is_scheduled() {
            true => Some(format_round_loss(&self.spec)),
            false => self.read_counterpart_pause().await?,
        };
        let mut conn = self.database.writes.acquire().await?;
        let insert = jobs::build_job_insert(
            &self,
            stored
                .last_ledger_round
                .max(stored.last_closed_round)
                .unwrap_or_default(),
            is_lost,
            pause_reason.as_deref(),
        );
        let mut script = self.dialect.build_interactive_begin().with(insert);
        if skip_existing && conn.query(std::mem::take(&mut script)).await?.affected_rows == 1 {
            script.push(self.get_ledger().build_existing_rows_insert());
        }
        if !(is_lost && self.spec.kind.uses_ledger()) {
            script.push(jobs::build_marker_insert(self.dialect, self.job_id));
        }
        conn.run(script.with("COMMIT")).await?;
        conn.release();
        Ok(())
    }
}
