//! A job's stored definition and state.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::run_query;
use super::settings::find_key_range;
use super::shares::NodeShares;
use crate::Error;
use crate::model::{JobId, JobRecord, JobSpec, Key, KeyRange, NodeId, RoundStage, SettingsReport};
use crate::storage::{Database, Databases, Table};

/// A job, or one of its shards.
#[derive(Clone)]
pub(crate) struct StoredJob {
    pub databases: Arc<Databases>,
    /// The database that stores it.
    pub database: Arc<Database>,
    pub id: JobId,
    /// Its name; `name@table` if two jobs share that; `name@id` if they share both.
    pub label: String,
    /// `None` unless it is a shard.
    pub shard: Option<String>,
    /// False if it is known to have no failure record, and no row under a closed round.
    pub may_have_failures: bool,
    /// False omits the most expensive counts from its status, where they are then zero.
    pub needs_backlog: bool,
    /// Empty until [`load_shares`](super::shares::load_shares) sets them.
    pub(super) shares: NodeShares,
    pub spec: JobSpec,
    pub record: JobRecord,
    /// What each node has reported. Empty for a shard.
    pub settings_reports: BTreeMap<NodeId, SettingsReport>,
    /// `from_key` and `to_key`. A shard has those of its job.
    pub key_range: KeyRange<String>,
}

impl StoredJob {
    /// Every job that has ever started in the database, sorted by label.
    pub async fn list_all(databases: &Arc<Databases>) -> Result<Vec<Self>, Error> {
        let database = databases.get_default();
        let mut stored = run_query("read the jobs", database.get_jobs().list_jobs()).await?;
        // A job that gains or loses its shards leaves its earlier row behind. That is the one
        // without claims, if the other has some.
        let mut pairs = Vec::new();
        for (root, spec, _) in &stored {
            let earlier = stored
                .iter()
                .filter(|(_, other, _)| spec.is_successor_of(other));
            pairs.extend(earlier.map(|(id, ..)| [*root, *id]));
        }
        for pair in pairs {
            let claims = run_query(
                "read the claims",
                database.get_claims().read_snapshot(&pair),
            )
            .await?
            .claims;
            stored.retain(|(id, ..)| {
                !pair.contains(id) || claims.is_empty() || claims.contains_key(id)
            });
        }
        let reports = run_query(
            "read the nodes' reports",
            database.get_inspector().read_reports(),
        )
        .await?;
        let build_job = |(id, definition, record): &(JobId, JobSpec, JobRecord)| {
            let JobSpec { name, table, .. } = definition;
            let find_same_name = || {
                stored
                    .iter()
                    .filter(|(other, other_job, _)| other != id && other_job.name == *name)
            };
            let label = match find_same_name().count() {
                0 => name.clone(),
                _ if find_same_name().all(|(_, other_job, _)| other_job.table != *table) => {
                    format!("{name}@{table}")
                }
                _ => format!("{name}@{}", id.0),
            };
            let (definition, record) = (definition.clone(), record.clone());
            let settings_reports = (reports.iter())
                .filter_map(|(node, jobs)| Some((*node, jobs.get(id)?.settings.clone())))
                .collect();
            Self {
                key_range: find_key_range(&record.tuned_values, &settings_reports),
                settings_reports,
                database: database.clone(),
                databases: databases.clone(),
                shard: None,
                may_have_failures: true,
                needs_backlog: true,
                shares: Vec::new(),
                id: *id,
                label,
                spec: definition,
                record,
            }
        };
        let mut jobs: Vec<Self> = stored.iter().map(build_job).collect();
        jobs.sort_by(|a, b| a.label.cmp(&b.label));
        Ok(jobs)
    }

    pub async fn find_by_label(databases: &Arc<Databases>, label: &str) -> Result<Self, Error> {
        let jobs = Self::list_all(databases).await?;
        let labels: Vec<&str> = jobs.iter().map(|job| job.label.as_str()).collect();
        let problem = match labels.join(", ") {
            labels if labels.is_empty() => "no job has started in this database yet".into(),
            labels => format!("no job has this name; choose one of: {labels}"),
        };
        let found = jobs.into_iter().find(|job| job.label == label);
        found.ok_or_else(|| Error::job(label, problem))
    }

    pub async fn resolve_table(&self) -> Result<Table, Error> {
        let resolve = async { Ok(Table::resolve(self.database.clone(), self.spec.clone()).await) };
        let table = run_query(&format!("look up table {}", self.get_shard_name()), resolve)
            .await?
            .map_err(|error| self.build_error(error.to_string()))?;
        if table.job_id != self.id {
            return Err(self.build_error(format!(
                "`{}` names another table here than where the job started; use the nodes' `{}`",
                self.spec.table,
                self.database.config.format_key("url")
            )));
        }
        // A bound that does not fit the key keeps every node from starting, so it hides no row.
        let range = self.key_range.parse_keys(table.key.kind, &self.spec.key);
        table.set_key_range(range.unwrap_or_default());
        Ok(table)
    }

    /// Converts `key`, which may be the text of a key or have parts of other types, to a key of `table`.
    pub fn parse_key(&self, table: &Table, key: &Key) -> Result<Key, Error> {
        let kind = table.key.kind;
        let has_other_length =
            matches!(key, Key::Composite(parts) if parts.len() != kind.get_parts().len());
        let parsed = kind
            .parse_key(&kind.format_key(key))
            .filter(|_| !has_other_length);
        parsed.ok_or_else(|| {
            let name = &table.key.name;
            self.build_error(format!("`{key}` is not a value of the key column `{name}`"))
        })
    }

    /// Whether it is a scheduled job with no round open, which starts no row.
    pub fn is_between_rounds(&self) -> bool {
        self.spec.kind.is_scheduled() && self.record.round.stage == RoundStage::Closed
    }

    pub fn build_error(&self, problem: impl Into<String>) -> Error {
        match &self.shard {
            Some(shard) => Error::job(&self.label, format!("shard {shard}: {}", problem.into())),
            None => Error::job(&self.label, problem),
        }
    }

    /// The name of the shard, or else of the table.
    pub fn get_shard_name(&self) -> &str {
        self.shard.as_ref().unwrap_or(&self.spec.table)
    }

    /// The label, with the name of the shard.
    pub fn format_label(&self) -> String {
        match &self.shard {
            Some(shard) => format!("{} in {shard}", self.label),
            None => self.label.clone(),
        }
    }
}
