//! The audit list: every operator action, with its source and its outcome.

use std::sync::atomic::Ordering;

use serde::Serialize;

use super::{ActionOutcome, ActionResult, AuditEntry, Control, run_on_service};
use crate::Error;
use crate::status::{StoredJob, run_query};

/// The limit on the arguments of one entry, and on each of its other texts.
const MAX_TEXT_BYTES: usize = 4096;

/// The latest operator actions.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct AuditList {
    /// The database's clock.
    pub now: i64,
    /// Newest first.
    pub entries: Vec<AuditEntry>,
    /// Whether `limit` truncated the result.
    #[serde(rename = "more")]
    pub has_more: bool,
}

impl Control {
    /// The latest `limit` actions on `job`, or on all jobs. The latest 1,000 of each job are kept.
    pub async fn list_audit_entries(
        &self,
        job: Option<&str>,
        limit: u32,
    ) -> Result<AuditList, Error> {
        let (databases, label) = (self.shared.databases.clone(), job.map(String::from));
        run_on_service(async move {
            let job = match &label {
                Some(label) => Some(StoredJob::find_by_label(&databases, label).await?.id),
                None => None,
            };
            let database = databases.get_default();
            let read = database
                .get_audit_log()
                .list_entries(job, limit.saturating_add(1));
            let mut entries = run_query("read nacos_partition_audit", read).await?;
            let has_more = entries.len() > limit as usize;
            entries.truncate(limit as usize);
            let now = run_query("read the clock", database.get_inspector().read_clock()).await?;
            Ok(AuditList {
                now,
                entries,
                has_more,
            })
        })
        .await
    }

    /// Runs `operation` on the job with the label `job`, and records it as the command `action`
    /// with the command-line words `arguments`. The entry is written first, so that no change
    /// lacks one if the process dies.
    pub(crate) async fn run_action<F>(
        &self,
        job: &str,
        action: &'static str,
        arguments: Vec<String>,
        operation: impl FnOnce(StoredJob) -> F + Send + 'static,
    ) -> Result<ActionResult, Error>
    where
        F: Future<Output = Result<ActionResult, Error>> + Send,
    {
        let Self { shared, mut source } = self.clone();
        source.user = source.user.map(truncate_text);
        let run = move |job: StoredJob| async move {
            let mut entry = AuditEntry {
                at: 0,
                job: job.label.clone(),
                action: action.into(),
                arguments: truncate_arguments(arguments),
                source,
                outcome: None,
            };
            let (job_id, log) = (job.id, shared.databases.get_default().get_audit_log());
            let step = "record the action in nacos_partition_audit, so nothing was changed";
            let entry_id = run_query(step, log.insert_entry(job_id, &entry)).await?;
            let result = operation(job).await;
            // An action that fails for one database may have changed the others.
            shared.are_counts_stale.store(true, Ordering::Relaxed);
            let message = match &result {
                Ok(result) => result.message.clone(),
                Err(error) => error.to_string(),
            };
            entry.outcome = Some(ActionOutcome {
                is_ok: result.is_ok(),
                message: truncate_text(message),
            });
            tracing::info!(
                job = entry.job,
                action,
                arguments = ?entry.arguments,
                source = ?entry.source,
                is_ok = result.is_ok(),
                "operator action executed"
            );
            let update = log.finish_entry(job_id, entry_id, &entry);
            if let Err(error) = run_query("record the action's outcome", update).await {
                tracing::warn!(job = entry.job, action, "{error}");
            }
            result
        };
        self.run_on_job(job, run).await
    }
}

fn truncate_text(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    text
}

/// Replaces the arguments beyond [`MAX_TEXT_BYTES`] with their number.
fn truncate_arguments(mut arguments: Vec<String>) -> Vec<String> {
    let mut byte_count = 0;
    let first_omitted = arguments.iter().position(|argument| {
        byte_count += argument.len() + 1;
        byte_count > MAX_TEXT_BYTES
    });
    if let Some(index) = first_omitted {
        let omitted_count = arguments.drain(index..).count();
        arguments.push(format!("({omitted_count} more)"));
    }
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_beyond_limit_are_replaced_by_their_count() {
        assert_eq!(truncate_arguments(vec!["7".into(); 2]), ["7", "7"]);
        let arguments = truncate_arguments(vec!["1234567".into(); 600]);
        assert_eq!(arguments.len(), 513);
        assert_eq!(arguments[512], "(88 more)");
    }
}
