//! Checks every job and shard of a node, and only then creates their rows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::identity::{check_moved_tables, check_replaced_database, find_stored_row};
use super::prepare::{Preparer, register_job};
use crate::Error;
use crate::cluster::ShardPosition;
use crate::db::run_with_timeout;
use crate::job::Descriptor;
use crate::model::{JobRole, JobSpec, ShardName};
use crate::runtime::{PreparedJob, PreparedShard};
use crate::storage::{
    Database, JobRow, STARTUP_TIMEOUT, check_distinct_tables, check_shard_columns,
};

/// How many shards of one database are checked or registered at a time.
const SHARD_CONCURRENCY: usize = 4;

/// The shards of all jobs in one database.
pub(super) struct DatabaseShards {
    pub database: Arc<Database>,
    pub shards: Vec<PreparedJob>,
}

pub(super) struct JobPlan {
    /// The jobs without shards, and the roots.
    pub jobs: Vec<PreparedJob>,
    /// `[database]` comes first.
    pub databases: Vec<DatabaseShards>,
    /// The named databases that are down, and that their jobs have run in before.
    pub unreachable_names: Vec<String>,
}

/// A database's shards before their registration.
struct CheckedDatabase {
    checked: DatabaseShards,
    /// The rows of all its jobs and shards.
    stored_rows: Vec<JobRow>,
}

impl CheckedDatabase {
    /// Whether each shard of `root` has a stored row.
    fn list_row_presence(&self, root: &PreparedJob) -> impl Iterator<Item = (ShardName, bool)> {
        let role = JobRole::Shard(root.table.job_id);
        let shards = self
            .checked
            .shards
            .iter()
            .filter(move |it| it.table.spec.role == role);
        shards.filter_map(|job| {
            let has_row = find_stored_row(job, &self.stored_rows).is_some();
            Some((job.shard.as_ref()?.name.clone(), has_row))
        })
    }

    /// Registers either the shards whose row is still that of the job without shards, or the others.
    async fn register_shards(&self, was_whole: bool) -> Result<(), Error> {
        let is_selected = |shard: &&PreparedJob| {
            was_whole
                == find_stored_row(shard, &self.stored_rows).is_some_and(|it| it.1.role.is_whole())
        };
        let shards = self.checked.shards.iter().filter(is_selected);
        stream::iter(Vec::from_iter(
            shards.map(|it| register_job(it, &self.stored_rows)),
        ))
        .buffer_unordered(SHARD_CONCURRENCY)
        .try_collect()
        .await
    }
}

fn list_database_names(spec: &JobSpec) -> &[String] {
    match &spec.role {
        JobRole::Root(layout) => &layout.databases,
        _ => &[],
    }
}

fn has_run_in_database(root: &PreparedJob, name: &str, default_rows: &[JobRow]) -> bool {
    find_stored_row(root, default_rows)
        .is_some_and(|(_, spec, _)| list_database_names(spec).iter().any(|it| it == name))
}

impl Preparer {
    pub async fn prepare_jobs(
        &self,
        descriptors: &[&'static Descriptor],
    ) -> Result<JobPlan, Error> {
        let stored_rows = read_job_rows(self.databases.get_default()).await?;
        let mut jobs = Vec::new();
        for job in descriptors {
            let prepared = self.check_job(job, &stored_rows).await;
            let prepared = prepared.map_err(|error| Error::job(job.name, error.to_string()))?;
            if let Some((schedule, _)) = &prepared.config.schedule
                && let Some(warning) =
                    schedule.build_warning(jiff::Timestamp::now().as_millisecond())
            {
                tracing::warn!(job = job.name, "the cron expression {warning}");
            }
            jobs.push(prepared);
            tracing::info!(
                job = job.name,
                table = job.table,
                key = job.key,
                "found a job"
            );
        }
        let roots = Vec::from_iter(&jobs);
        super::dependencies::check_after_options(&roots, self.databases.get_default()).await?;
        let names = BTreeSet::from_iter(
            jobs.iter()
                .flat_map(|it| list_database_names(&it.table.spec)),
        );
        let check_database = async |name: &String| match self
            .check_database(Some(name), &roots, Some(&stored_rows))
            .await
        {
            Err(Error::Database(problem))
                if self.may_wait_for_database(name, &roots, &stored_rows).await =>
            {
                tracing::warn!("{problem}; the other databases start without it");
                Ok(Err(name.clone()))
            }
            result => result.map(Ok),
        };
        let mut databases = vec![
            self.check_database(None, &roots, Some(&stored_rows))
                .await?,
        ];
        let mut unreachable_names = Vec::new();
        for result in try_join_all(Vec::from_iter(names.into_iter().map(check_database))).await? {
            match result {
                Ok(shards) => databases.push(shards),
                Err(name) => unreachable_names.push(name),
            }
        }
        let shards = Vec::from_iter(databases.iter().flat_map(|it| &it.checked.shards));
        compare_shards(&roots, &shards).await?;
        for job in &jobs {
            let has_rows = databases
                .iter()
                .flat_map(|it| it.list_row_presence(job))
                .collect();
            let result = check_moved_tables(job, has_rows, &stored_rows, &self.databases).await;
            result.map_err(|error| Error::job(job.descriptor.name, error.to_string()))?;
        }
        if !self.is_dry_run {
            // A stored root lists only databases that have rows of its shards. But a new root takes its
            // pause and its round from the job without shards, whose row a shard would overwrite.
            try_join_all(databases.iter().map(|it| it.register_shards(false))).await?;
            for job in &jobs {
                register_job(job, &stored_rows).await?;
            }
            try_join_all(databases.iter().map(|it| it.register_shards(true))).await?;
        }
        Ok(JobPlan {
            jobs,
            databases: databases.into_iter().map(|it| it.checked).collect(),
            unreachable_names,
        })
    }

    /// For a database that was down at start-up. Its shards are compared with `running_shards`.
    pub async fn prepare_late_database(
        &self,
        name: &str,
        roots: &[&PreparedJob],
        running_shards: &[&PreparedJob],
    ) -> Result<DatabaseShards, Error> {
        let database = self.check_database(Some(name), roots, None).await?;
        let shards = Vec::from_iter(
            running_shards
                .iter()
                .copied()
                .chain(&database.checked.shards),
        );
        compare_shards(roots, &shards).await?;
        database.register_shards(false).await?;
        database.register_shards(true).await?;
        Ok(database.checked)
    }

    /// A database that no node has reached yet may have a mistyped URL, which must stop the start.
    async fn may_wait_for_database(
        &self,
        name: &String,
        roots: &[&PreparedJob],
        default_rows: &[JobRow],
    ) -> bool {
        let is_known = |root: &&PreparedJob| {
            !list_database_names(&root.table.spec).contains(name)
                || has_run_in_database(root, name, default_rows)
        };
        !self.is_trial
            && !self.is_dry_run
            && roots.iter().all(is_known)
            && self.databases.is_unreachable(name).await
    }

    /// `default_rows` are the job rows of `[database]`. They are `None` after start-up, when each
    /// job is known to have run in the database.
    async fn check_database(
        &self,
        name: Option<&str>,
        roots: &[&PreparedJob],
        default_rows: Option<&[JobRow]>,
    ) -> Result<CheckedDatabase, Error> {
        let database = self.databases.connect(name).await?;
        if name.is_some() {
            self.prepare_schema(&database).await?;
        }
        super::node_limit::check_node_limit(&database).await?;
        let (stored_rows, mut shards) = (read_job_rows(&database).await?, Vec::new());
        for root in roots {
            let root_shards = self.check_shards(root, &database, &stored_rows).await?;
            if name.is_some_and(|name| {
                default_rows.is_none_or(|it| has_run_in_database(root, name, it))
            }) {
                let result = check_replaced_database(root, &root_shards, &stored_rows).await;
                result.map_err(|error| Error::job(root.descriptor.name, error.to_string()))?;
            }
            shards.extend(root_shards);
        }
        // Every node locks the jobs' rows in this order.
        shards.sort_by_key(|shard| shard.table.job_id);
        let checked = DatabaseShards { database, shards };
        Ok(CheckedDatabase {
            checked,
            stored_rows,
        })
    }

    async fn check_shards(
        &self,
        root: &PreparedJob,
        database: &Arc<Database>,
        stored_rows: &[JobRow],
    ) -> Result<Vec<PreparedJob>, Error> {
        let spec = &root.table.spec;
        let JobRole::Root(layout) = &spec.role else {
            return Ok(Vec::new());
        };
        let names = layout.list_shards(&spec.table).into_iter().enumerate();
        let names = Vec::from_iter(names.filter(|(_, name)| name.database == database.config.name));
        let (count, is_sharded) = (names.len() as u32, layout.expression.is_some());
        let check_shard = async |position, index, name: ShardName| {
            let subject = format!("shard `{name}`");
            let shard = PreparedShard {
                name,
                index,
                is_sharded,
            };
            let position = ShardPosition {
                index: position,
                count,
            };
            let result = self
                .check_shard(root, shard, position, database, stored_rows)
                .await;
            result.map_err(|error| Error::job(&spec.name, format!("{subject}: {error}")))
        };
        let checks = (0..)
            .zip(names)
            .map(|(position, (index, name))| check_shard(position, index, name));
        stream::iter(Vec::from_iter(checks))
            .buffered(SHARD_CONCURRENCY)
            .try_collect()
            .await
    }
}

async fn compare_shards(roots: &[&PreparedJob], shards: &[&PreparedJob]) -> Result<(), Error> {
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    for job in shards {
        let entry = job
            .shard
            .as_ref()
            .map(|shard| (shard.index, (&shard.name, &job.table)));
        tables.entry(job.descriptor.name).or_default().extend(entry);
    }
    for root in roots {
        let mut tables = tables.remove(root.descriptor.name).unwrap_or_default();
        tables.sort_by_key(|(index, _)| *index);
        let tables = Vec::from_iter(tables.into_iter().map(|(_, table)| table));
        let compare = async {
            check_distinct_tables(&tables).await?;
            check_shard_columns(&tables, !root.handler.takes_keys).await
        };
        if tables.len() > 1 {
            compare
                .await
                .map_err(|error| Error::job(root.descriptor.name, error.to_string()))?;
        }
    }
    Ok(())
}

async fn read_job_rows(database: &Database) -> Result<Vec<JobRow>, Error> {
    let rows = run_with_timeout(STARTUP_TIMEOUT, database.get_jobs().list_jobs_and_shards()).await;
    rows.map_err(Error::from_database_step("read the jobs"))
}
