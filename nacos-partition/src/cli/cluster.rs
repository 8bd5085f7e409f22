//! The commands that call [`Control`].

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use serde_json::json;

use super::args::{Args, ClusterCommand, RowArgs};
use super::text::escape_control_chars;
use super::{CliResult, audit, explain, history, overview, parked, print_error, print_warning};
use crate::control::{FailedRowQuery, FailureStatus, RowSet};
use crate::status::StoredJob;
use crate::{Control, Error, Key};

impl Args {
    pub(super) async fn run_cluster_command(
        &self,
        control: &Control,
        command: &ClusterCommand,
    ) -> CliResult {
        let result = match command {
            ClusterCommand::Status { job, watch } => {
                return self.print_status(control, job.as_deref(), *watch).await;
            }
            ClusterCommand::Explain { job, key, shard } => {
                let [key] = &group_key_parts(control, job, key).await?[..] else {
                    return Err("give one KEY".into());
                };
                let explanation = control
                    .explain_row(job, key.clone(), shard.as_deref())
                    .await?;
                explanation.problems.iter().for_each(|it| print_warning(it));
                return self.print_output(&explanation, &explain::format_explanation(&explanation));
            }
            ClusterCommand::Parked {
                job,
                retrying,
                skipped,
                round,
                shard,
                search,
                after,
                limit,
            } => {
                let query = FailedRowQuery {
                    state: match (retrying, skipped) {
                        (true, _) => FailureStatus::Retrying,
                        (_, true) => FailureStatus::Skipped,
                        _ => FailureStatus::Parked,
                    },
                    job: job.clone(),
                    shard: shard.clone(),
                    round: *round,
                    search: search.clone(),
                    after: after.clone(),
                    limit: Some(*limit),
                };
                let page = control.list_failed_rows(query).await?;
                page.problems.iter().for_each(|it| print_warning(it));
                return self.print_output(&page, &parked::format_page(&page));
            }
            ClusterCommand::Tune(args) => return self.run_tune(control, args).await,
            ClusterCommand::History { job, limit } => {
                let list = control.list_rounds(job, *limit).await?;
                return self.print_output(&list, &history::format_rounds(&list));
            }
            ClusterCommand::Audit { job, limit } => {
                let list = control.list_audit_entries(job.as_deref(), *limit).await?;
                return self.print_output(&list, &audit::format_audit_list(&list));
            }
            ClusterCommand::TriggerSql { job, shard } => {
                let sql = control.build_trigger_sql(job, shard.as_deref()).await?;
                return self.print_output(&json!({ "sql": sql }), &sql);
            }
            ClusterCommand::Retry { rows, .. } => {
                control
                    .retry_rows(&rows.job, build_row_set(control, rows).await?)
                    .await
            }
            ClusterCommand::Skip(rows) => {
                control
                    .skip_rows(&rows.job, build_row_set(control, rows).await?)
                    .await
            }
            ClusterCommand::Unskip(rows) => {
                control
                    .unskip_rows(&rows.job, build_row_set(control, rows).await?)
                    .await
            }
            ClusterCommand::Pause { job, reason } => control.pause_job(job, reason).await,
            ClusterCommand::Resume { job } => control.resume_job(job).await,
            ClusterCommand::Trigger { job, at: None } => control.trigger_round(job).await,
            ClusterCommand::Trigger {
                job,
                at: Some(time),
            } => control.trigger_round_at(job, time).await,
            ClusterCommand::Forget { job, yes, shard } => {
                if !yes {
                    request_confirmation(&find_job(control, job).await?, shard.as_deref())?;
                }
                control.forget_history(job, shard.as_deref()).await
            }
        }?;
        self.print_output(&result, &escape_control_chars(&result.message))
    }

    async fn print_status(&self, control: &Control, job: Option<&str>, watch: bool) -> CliResult {
        let should_redraw = watch && !self.json && io::stdout().is_terminal();
        loop {
            let status = match job {
                Some(job) => control.get_job_status(job).await,
                None => control.get_status().await,
            };
            if should_redraw {
                write!(io::stdout(), "\x1b[H\x1b[2J")?;
            }
            match status {
                Ok(status) => self.print_output(&status, &overview::format_status(&status))?,
                // `--watch` continues through a database outage.
                Err(error @ Error::Database(_)) if watch => print_error(&error),
                Err(error) => return Err(error.into()),
            }
            if !watch {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

async fn find_job(control: &Control, label: &str) -> Result<StoredJob, Error> {
    control.run_on_job(label, |job| async { Ok(job) }).await
}

/// Without keys, the arguments have `--all` or `--round`.
async fn build_row_set(control: &Control, rows: &RowArgs) -> Result<RowSet, Error> {
    Ok(RowSet {
        keys: group_key_parts(control, &rows.job, &rows.keys).await?,
        is_all: rows.keys.is_empty(),
        round: rows.round,
        shard: rows.shard.clone(),
    })
}

/// Each part of a composite key is one of `arguments`.
async fn group_key_parts(
    control: &Control,
    label: &str,
    arguments: &[String],
) -> Result<Vec<Key>, Error> {
    let job = find_job(control, label).await?;
    let (columns, parts) = (
        &job.spec.key,
        Vec::from_iter(arguments.iter().cloned().map(Key::from)),
    );
    match crate::sql::lexer::split_name_list(columns).count() {
        1 => Ok(parts),
        count if parts.len().is_multiple_of(count) => Ok(parts
            .chunks(count)
            .map(|it| Key::Composite(it.into()))
            .collect()),
        count => Err(job.build_error(format!(
            "its key is `{columns}`; give each of the {count} parts as one argument"
        ))),
    }
}

fn request_confirmation(job: &StoredJob, selector: Option<&str>) -> CliResult {
    eprint!(
        "This drops the record of which rows of `{}` are done, parked or skipped, and resumes the \
         job.\nThey will be handled again, and so will rows that `existing` skipped. Type the \
         job's name to continue: ",
        escape_control_chars(selector.unwrap_or(&job.spec.table))
    );
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if answer.trim() != job.label {
        return Err("nothing was dropped; type the job's name, or pass --yes".into());
    }
    Ok(())
}
