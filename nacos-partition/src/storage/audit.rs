//! The record of operators' actions.

use serde::{Deserialize, Serialize};

use crate::db::{DbResult, Row};
use crate::model::JobId;
use crate::sql::statements::metadata::audit;
use crate::storage::database::decode_json;
use crate::storage::{Database, define_view};

/// One operator action.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AuditEntry {
    /// When it started.
    pub at: i64,
    /// The job's name at that time.
    pub job: String,
    /// The name of the command, such as `retry`.
    pub action: String,
    /// The command-line words after the job's name. Beyond 4 KiB, the last is the number omitted.
    pub arguments: Vec<String>,
    /// Who requested it.
    pub source: ActionSource,
    /// `None` while it runs, and if its process ended or lost the database first.
    pub outcome: Option<ActionOutcome>,
}

/// Who requested an action, as its process reported it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ActionSource {
    /// The interface that was used.
    pub channel: ActionChannel,
    /// The operating system's account, unless [`with_user`](crate::Control::with_user) names
    /// another. The dashboard has no users.
    pub user: Option<String>,
    /// The host name. For the dashboard, the client's address.
    pub host: Option<String>,
}

impl ActionSource {
    pub(crate) fn from_process(channel: ActionChannel) -> Self {
        Self {
            channel,
            user: whoami::username().ok(),
            host: whoami::hostname().ok(),
        }
    }
}

/// The interface through which an action was requested.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ActionChannel {
    /// The `nacos-partition` command.
    Command,
    /// The dashboard, or another client of its routes.
    Dashboard,
    /// A [`Control`](crate::Control) in the application.
    Rust,
}

/// How an action ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ActionOutcome {
    /// False if it was refused, or failed wholly or in part.
    #[serde(rename = "ok")]
    pub is_ok: bool,
    /// Its result or its error.
    pub message: String,
}

define_view! {
    /// The audit list.
    AuditLog = Database::get_audit_log
}

impl AuditLog<'_> {
    /// Returns the entry's id. It increases on one host, and so orders the entries of a millisecond.
    pub async fn insert_entry(self, job: JobId, entry: &AuditEntry) -> DbResult<i64> {
        let id = jiff::Timestamp::now().as_microsecond() * 1000 + fastrand::i64(0..1000);
        let insert = audit::build_entry_insert(self.dialect, job, id, entry);
        self.execute_write(insert).await.map(|_| id)
    }

    /// Stores `entry` with its outcome, and applies the limit on the job's entries.
    pub async fn finish_entry(self, job: JobId, id: i64, entry: &AuditEntry) -> DbResult<()> {
        let script = audit::build_entry_update(self.dialect, job, id, entry);
        self.writes.run(script).await.map(drop)
    }

    /// Newest first.
    pub async fn list_entries(self, job: Option<JobId>, limit: u32) -> DbResult<Vec<AuditEntry>> {
        let decode_entry = |row: &Row| {
            let at = row.get_i64(0)?;
            Ok(AuditEntry {
                at,
                ..decode_json(row, 1)?
            })
        };
        let rows = self
            .read_rows(audit::build_entries_select(job, limit))
            .await?;
        rows.iter().map(decode_entry).collect()
    }
}
