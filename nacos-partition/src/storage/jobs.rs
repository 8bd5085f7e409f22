//! Each job's row: its definition, fencing counter, flags and round.

mod registration;

use crate::db::{DbError, DbResult, Row};
use crate::model::{FencingToken, JobId, JobRecord, JobSpec, Phase, RoundNumber, RoundState};
use crate::sql::Sql;
use crate::sql::statements::metadata::jobs;
use crate::sql::statements::metadata::rounds::build_round_open;
use crate::storage::database::decode_json;
use crate::storage::{Database, Table, define_view};

pub(crate) type JobRow = (JobId, JobSpec, JobRecord);

impl JobRecord {
    /// Decodes the record's columns, which start at `index`.
    pub(super) fn decode(row: &Row, index: usize) -> DbResult<Self> {
        let round = decode_json(row, index + 4)?;
        let ledger_loss = row
            .get_optional(index + 6, decode_json)?
            .and_then(|spec| registration::format_ledger_loss(&spec, &round));
        Ok(Self {
            is_hashed: row.get_i64(index)? != 0,
            records_attempts: row.get_i64(index + 5)? != 0,
            pause_reason: row.get_optional(index + 1, Row::get_text)?.or(ledger_loss),
            is_triggered: row.get_i64(index + 2)? != 0,
            phase: Phase(row.get_i64(index + 3)?),
            request_count: row.get_i64(index + 7)?,
            tuned_values: row
                .get_optional(index + 8, decode_json)?
                .unwrap_or_default(),
            agenda: Default::default(),
            round,
        })
    }
}

define_view! {
    /// The rows of all jobs.
    JobStore = Database::get_jobs
}

impl JobStore<'_> {
    /// Every job that has ever started in this database. Shards are not jobs; their roots are.
    pub async fn list_jobs(self) -> DbResult<Vec<JobRow>> {
        self.read_jobs(jobs::build_jobs_query(self.dialect)).await
    }

    /// The shards of `root` that have ever started in this database.
    pub async fn list_shards(self, root: JobId) -> DbResult<Vec<JobRow>> {
        self.read_jobs(jobs::build_shards_query(self.dialect, Some(root)))
            .await
    }

    pub async fn list_jobs_and_shards(self) -> DbResult<Vec<JobRow>> {
        self.read_jobs(jobs::build_shards_query(self.dialect, None))
            .await
    }

    pub async fn find_job(self, job: JobId) -> DbResult<Option<JobRow>> {
        Ok(self
            .read_jobs(jobs::build_job_query(self.dialect, job))
            .await?
            .pop())
    }

    async fn read_jobs(self, query: Sql) -> DbResult<Vec<JobRow>> {
        let decode_job = |row: &Row| {
            let job = JobId(row.get_i64(0)?);
            Ok((job, decode_json(row, 1)?, JobRecord::decode(row, 2)?))
        };
        let rows = self.read_rows(query).await?;
        rows.iter().map(decode_job).collect()
    }

    /// Whether the job's ledger has an entry for `round`.
    pub async fn has_history(self, job: JobId, round: RoundNumber) -> DbResult<bool> {
        self.has_rows(jobs::build_history_query(job, round)).await
    }

    /// Allocates the next fencing token of each of `job_ids`, in one transaction.
    pub async fn draw_tokens(self, job_ids: &[JobId]) -> DbResult<Vec<FencingToken>> {
        let (script, indexes) = jobs::build_token_increments(self.dialect, job_ids);
        let results = self.control.run(script).await?;
        let decode_token = |index: usize| {
            let row = results[index].rows.first().ok_or(DbError::MISSING_ROW)?;
            row.get_i64(0).map(FencingToken)
        };
        indexes.into_iter().map(decode_token).collect()
    }
}

define_view! {
    /// One job's row, with its round.
    RoundStore = Table::get_rounds
}

impl RoundStore<'_> {
    /// The job's current record, and the database's clock.
    pub async fn read_job_record(self) -> DbResult<(JobRecord, i64)> {
        let query = jobs::build_record_query(&self);
        let row = self.database.read_rows(query).await?.pop();
        let row = row.ok_or(DbError::MISSING_ROW)?;
        Ok((JobRecord::decode(&row, 1)?, row.get_i64(0)?))
    }

    /// Like [`read_job_record`](Self::read_job_record), with the agenda of a scheduled job.
    pub async fn read_record_with_agenda(self) -> DbResult<(JobRecord, i64)> {
        let (mut record, mut database_time) = self.read_job_record().await?;
        while self.spec.kind.is_scheduled() {
            let (jobs, phase) = (self.database.get_jobs(), record.phase);
            let agenda = jobs.read_agenda(self.job_id, &self.spec, &record.round);
            let agenda = agenda.await?;
            // A round that opens between the reads takes its request off the agenda.
            (record, database_time) = self.read_job_record().await?;
            if record.phase == phase {
                *record.agenda = agenda;
                break;
            }
        }
        Ok((record, database_time))
    }

    pub async fn enable_hashing(self) -> DbResult<()> {
        let update = jobs::build_hashing_update(self.job_id);
        self.database.execute_write(update).await.map(drop)
    }

    #[cfg(feature = "testing")]
    pub(super) async fn update_job(self, set: &Sql) -> DbResult<()> {
        let update = jobs::build_job_update(self.job_id, set);
        self.database.execute_write(update).await.map(drop)
    }

    /// Sets the round, if it is still in `phase`.
    pub async fn update_round(self, phase: Phase, round: &RoundState) -> DbResult<bool> {
        let update = jobs::build_round_update(self.dialect, self.job_id, phase, round, "");
        Ok(self.database.execute_write(update).await? == 1)
    }

    /// Like [`update_round`](Self::update_round), and deletes the job's failure records.
    pub async fn open_round(
        self,
        phase: Phase,
        round: &RoundState,
        clears_trigger: bool,
    ) -> DbResult<bool> {
        let (script, index) = build_round_open(&self, phase, round, clears_trigger);
        Ok(self.database.writes.run(script).await?[index].affected_rows == 1)
    }
}
