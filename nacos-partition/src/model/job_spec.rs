//! The part of a job that is SQL. It is stored, so that the command works without the job's code.

use serde::{Deserialize, Serialize};

use super::JobRole;

use super::DueSpec;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct JobSpec {
    pub name: String,
    /// The crate that contains the handler.
    pub program: String,
    pub table: String,
    pub key: String,
    /// The encoding of stored keys, from the type of the key column.
    #[serde(default)]
    pub key_type: Option<String>,
    pub filter: Option<String>,
    pub columns: Option<String>,
    #[serde(flatten)]
    pub kind: JobKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due: Option<DueSpec>,
    pub ordered_by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fair_by: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    pub repeat_if_changed: bool,
    /// Whether the handler takes a `Vec`, so that `batch_size` applies.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takes_batch: bool,
    #[serde(default, skip_serializing_if = "JobRole::is_whole")]
    pub role: JobRole,
}

impl JobSpec {
    pub fn is_root(&self) -> bool {
        matches!(self.role, JobRole::Root(_))
    }

    /// Whether this is the job `other` with `shards` or `database`.
    pub fn is_successor_of(&self, other: &Self) -> bool {
        self.is_root()
            && !other.is_root()
            && (&self.name, &self.table, &self.program)
                == (&other.name, &other.table, &other.program)
    }

    /// Whether one of the two is the other with `shards` or `database`. A shard has no counterpart.
    pub fn is_counterpart_of(&self, other: &Self) -> bool {
        (self.is_successor_of(other) && other.role.is_whole())
            || (other.is_successor_of(self) && self.role.is_whole())
    }

    /// Those of `jobs` that `name` in `after` can mean. Jobs of the same program take precedence.
    pub fn find_parents<'a, T>(
        &self,
        name: &str,
        jobs: &'a [T],
        get_spec: impl Fn(&T) -> &Self,
    ) -> Vec<&'a T> {
        let is_named = |spec: &Self| {
            spec.name == name || name.split_once('@') == Some((&spec.name, &spec.table))
        };
        let mut found = Vec::from_iter(jobs.iter().filter(|job| is_named(get_spec(job))));
        if found
            .iter()
            .any(|job| get_spec(job).program == self.program)
        {
            found.retain(|job| get_spec(job).program == self.program);
        }
        // A job that has been given shards leaves its earlier row behind.
        let specs = Vec::from_iter(found.iter().map(|job| get_spec(job)));
        found.retain(|job| !specs.iter().any(|it| it.is_successor_of(get_spec(job))));
        found
    }
}

/// When a row that matches the filter is work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredKind", into = "StoredKind")]
pub(crate) enum JobKind {
    /// Until its key is in the ledger.
    Once,
    /// For as long as it matches.
    Continuous(RowAction),
    /// Once in each round.
    Scheduled(Option<RowAction>),
}

/// How a row is changed after its handler has succeeded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum RowAction {
    /// With these SQL assignments.
    Update(String),
    Delete,
    ByHandler,
}

impl JobKind {
    pub fn new(action: Option<RowAction>, is_scheduled: bool) -> Self {
        match action {
            _ if is_scheduled => Self::Scheduled(action),
            Some(action) => Self::Continuous(action),
            None => Self::Once,
        }
    }

    pub fn get_action(&self) -> Option<&RowAction> {
        match self {
            Self::Once => None,
            Self::Continuous(action) => Some(action),
            Self::Scheduled(action) => action.as_ref(),
        }
    }

    /// Whether only the ledger keeps rows from being handled again.
    pub fn is_once(&self) -> bool {
        *self == Self::Once
    }

    pub fn is_scheduled(&self) -> bool {
        matches!(self, Self::Scheduled(_))
    }

    pub fn uses_ledger(&self) -> bool {
        !matches!(self, Self::Continuous(_))
    }
}

/// The JSON fields of a [`JobKind`].
#[derive(Serialize, Deserialize)]
struct StoredKind {
    mode: StoredMode,
    scheduled: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredMode {
    Ledger,
    Set(String),
    Delete,
    Handler,
}

impl From<StoredKind> for JobKind {
    fn from(StoredKind { mode, scheduled }: StoredKind) -> Self {
        let action = match mode {
            StoredMode::Ledger => None,
            StoredMode::Set(assignments) => Some(RowAction::Update(assignments)),
            StoredMode::Delete => Some(RowAction::Delete),
            StoredMode::Handler => Some(RowAction::ByHandler),
        };
        Self::new(action, scheduled)
    }
}

impl From<JobKind> for StoredKind {
    fn from(kind: JobKind) -> Self {
        let mode = match kind.get_action() {
            None => StoredMode::Ledger,
            Some(RowAction::Update(assignments)) => StoredMode::Set(assignments.clone()),
            Some(RowAction::Delete) => StoredMode::Delete,
            Some(RowAction::ByHandler) => StoredMode::Handler,
        };
        let scheduled = kind.is_scheduled();
        Self { mode, scheduled }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn job_kind_keeps_its_stored_fields() {
        let update = || RowAction::Update("a = 1".into());
        for (kind, mode, scheduled) in [
            (JobKind::Once, json!("ledger"), false),
            (
                JobKind::Continuous(update()),
                json!({"set": "a = 1"}),
                false,
            ),
            (
                JobKind::Continuous(RowAction::ByHandler),
                json!("handler"),
                false,
            ),
            (JobKind::Scheduled(None), json!("ledger"), true),
            (
                JobKind::Scheduled(Some(RowAction::Delete)),
                json!("delete"),
                true,
            ),
        ] {
            let stored = json!({
                "name": "settle", "program": "shop", "table": "orders", "key": "id", "key_type": "integer",
                "filter": null, "columns": null, "mode": mode, "ordered_by": null,
                "scheduled": scheduled, "repeat_if_changed": false,
            });
            let spec: JobSpec = serde_json::from_value(stored.clone()).unwrap();
            assert_eq!(spec.kind, kind);
            assert_eq!(serde_json::to_value(spec).unwrap(), stored);
        }
    }
}
