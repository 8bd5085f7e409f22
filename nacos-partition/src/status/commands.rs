//! Operator commands on a whole job.

use serde::Serialize;

use super::shards::format_names;
use super::{StoredJob, run_query};
use crate::Error;
use crate::db::Driver;

const MAX_REASON_BYTES: usize = 500;

/// The effect of an action.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ActionResult {
    /// A sentence for the operator.
    pub message: String,
    /// The number of rows that were changed, for an action on rows.
    pub row_count: Option<u64>,
}

impl ActionResult {
    pub(crate) fn new(message: String) -> Self {
        let row_count = None;
        Self { message, row_count }
    }
}

impl StoredJob {
    pub async fn pause_job(&self, reason: &str) -> Result<ActionResult, Error> {
        if reason.len() > MAX_REASON_BYTES {
            return Err(self.build_error(format!(
                "the reason is longer than the limit of {MAX_REASON_BYTES} bytes"
            )));
        }
        run_query(
            "pause the job",
            self.database.get_jobs().pause_job(self.id, reason),
        )
        .await?;
        let label = &self.label;
        Ok(ActionResult::new(match &self.record.pause_reason {
            Some(earlier) => format!("{label} is already paused, and keeps its reason: {earlier}"),
            None => format!("{label} is paused; handlers that are running will finish"),
        }))
    }

    pub async fn resume_job(&self) -> Result<ActionResult, Error> {
        let list = self.list_shards(None).await?;
        let resume = self.database.get_jobs().resume_job(self.id);
        run_query("resume the job", resume).await?;
        let (mut problems, mut resumed) = (list.list_problems(), Vec::new());
        for group in &list.0 {
            let shards = group.shards.iter().filter(|it| it.shard.is_some());
            for shard in Vec::from_iter(shards.filter(|it| it.record.pause_reason.is_some())) {
                let resume = shard.database.get_jobs().resume_job(shard.id);
                let step = format!("resume shard {}", shard.get_shard_name());
                if let Err(error) = run_query(&step, resume).await {
                    problems.push(error.into_problem());
                    break;
                }
                resumed.push(shard.get_shard_name());
            }
        }
        let message = match &resumed[..] {
            [] => format!("{} is resumed", self.label),
            names => format!(
                "{} is resumed, with its paused shard(s) {}",
                self.label,
                format_names(names)
            ),
        };
        self.build_result(message, None, &problems)
    }

    pub async fn trigger_round(&self) -> Result<ActionResult, Error> {
        self.check_has_rounds()?;
        run_query(
            "trigger a round",
            self.database.get_jobs().trigger_round(self.id),
        )
        .await?;
        let after = self.get_open_round_note();
        let message = format!("{} will start a round{after}", self.label);
        Ok(ActionResult::new(self.append_paused_note(message)))
    }

    /// The triggers of the job's shards in one database, so that the output can be piped to `psql`.
    pub async fn build_wake_triggers(&self, selector: Option<&str>) -> Result<String, Error> {
        let list = self.list_shards(selector).await?;
        let [group] = &list.0[..] else {
            let problem =
                "its shards are in several databases; choose a database or a shard with `--shard`";
            return Err(self.build_error(problem));
        };
        if let Some(problem) = &group.problem {
            return Err(self.build_error(problem));
        }
        let mut triggers = Vec::new();
        for shard in &group.shards {
            if shard.database.driver != Driver::Postgres {
                let problem = "only PostgreSQL can wake a job; elsewhere `poll` sets the delay";
                return Err(self.build_error(problem));
            }
            let table = shard.resolve_table().await?;
            triggers.push(crate::wake::trigger_sql(
                table.quoted_name.as_str(),
                &self.spec.name,
            ));
        }
        Ok(triggers.join("\n"))
    }

    /// If the job is paused, appends to `message` that the effect is deferred.
    pub(super) fn append_paused_note(&self, message: String) -> String {
        match self.record.pause_reason {
            Some(_) => format!("{message} once the job is resumed"),
            None => message,
        }
    }
}
