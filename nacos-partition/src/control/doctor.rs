//! `doctor`: checks what a node depends on, and reports the fix for each problem.

mod shards;

use std::sync::Arc;

use futures_util::future::join_all;
use serde::Serialize;

pub use shards::ShardCheck;

use super::{Control, run_on_service};
use crate::config::DatabaseConfig;
use crate::db::DbResult;
use crate::model::{Key, Partitioner, SKEW_SAMPLE_SIZE, ShardLayout, Share, is_skewed};
use crate::nacos::list_instances;
use crate::status::{StoredJob, compute_slots, run_query};
use crate::storage::{Database, Databases, MISSING_TENANT_INDEX, MetadataState, Table};
use crate::{Config, Error};

/// Maximum number of defective rows listed for one job.
const MAX_LISTED_DEFECTS: usize = 5;

/// The results of [`Control::run_checks`].
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct DoctorReport {
    /// In the order in which they were made.
    pub checks: Vec<Check>,
}

/// The result of one check.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// What was checked, such as `database` or `job settle`.
    pub subject: String,
    /// Whether it passed.
    pub level: CheckLevel,
    /// What was found, and the remedy.
    pub message: String,
    /// A statement that fixes the problem.
    pub sql: Option<String>,
    /// The shards with this result. `message` and `sql` are those of the first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shards: Vec<ShardCheck>,
    #[serde(skip)]
    is_about_row: bool,
}

/// The severity of a [`Check`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CheckLevel {
    /// Nothing needs to change.
    Ok,
    /// Nodes can run, but may be slow or leave rows.
    Warning,
    /// A node or a job cannot run.
    Error,
}

impl Control {
    /// Checks the settings, Nacos, privileges, keys and query plans, as `doctor` does. A database
    /// that cannot be reached is a failed check, and not an error.
    pub async fn run_checks(config: &Config) -> Result<DoctorReport, Error> {
        let config = config.clone();
        run_on_service(async move {
            let mut report = DoctorReport::default();
            let path = config.path.as_ref().map(|path| path.display().to_string());
            let source = path.unwrap_or("the environment".into());
            report.add_check(
                "configuration",
                CheckLevel::Ok,
                format!("read from {source}"),
            );
            report.check_shard_options(&config);
            report.check_nacos(&config).await;
            if let Err(error) = report.check_cluster(&config).await {
                report.add_check("database", CheckLevel::Error, error);
            }
            Ok(report)
        })
        .await
    }
}

impl DoctorReport {
    pub(crate) fn add_check(&mut self, subject: &str, level: CheckLevel, message: impl ToString) {
        self.checks.push(Check {
            subject: subject.into(),
            level,
            message: message.to_string(),
            sql: None,
            shards: Vec::new(),
            is_about_row: false,
        });
    }

    async fn check_nacos(&mut self, config: &Config) {
        let Some(nacos) = &config.nacos else {
            let message = "not configured; nodes coordinate through the database alone";
            return self.add_check("Nacos", CheckLevel::Ok, message);
        };
        match list_instances(nacos).await {
            Ok(instances) => {
                let (service, count) = (&nacos.service, instances.len());
                let message = format!("`{service}` has {count} healthy instance(s)");
                self.add_check("Nacos", CheckLevel::Ok, message);
            }
            Err(error) => self.add_check("Nacos", CheckLevel::Error, error),
        }
    }

    /// Returns whether the database has usable metadata tables.
    async fn check_database(&mut self, config: &DatabaseConfig) -> bool {
        let check = async {
            let database = Database::connect(config, false).await?;
            let (kind, url) = (database.driver.get_name(), config.get_redacted_url());
            self.add_check(
                "database",
                CheckLevel::Ok,
                format!("{kind} at {url} is reachable"),
            );
            let result = match self.check_tables(&database).await {
                Ok(true) => self.check_privileges(&database).await.map(|()| true),
                result => result,
            };
            database.close().await;
            result
        };
        let is_usable = check.await.unwrap_or_else(|error| {
            self.add_check("database", CheckLevel::Error, error);
            false
        });
        if config.name.is_some() {
            for check in &mut self.checks {
                check.subject = format!("{} of {}", check.subject, config.format_heading());
            }
        }
        is_usable
    }

    async fn check_cluster(&mut self, config: &Config) -> Result<(), Error> {
        let mut checks = Vec::new();
        for database in [&config.database]
            .into_iter()
            .chain(config.databases.values())
        {
            checks.push(async move {
                let mut report = Self::default();
                (report.check_database(database).await, report.checks)
            });
        }
        let results = join_all(checks).await;
        let is_default_usable = results[0].0;
        self.checks
            .extend(results.into_iter().flat_map(|(_, checks)| checks));
        if !is_default_usable {
            return Ok(());
        }
        let databases = Arc::new(Databases::new(config, false).await?);
        let result = self.check_jobs(config, &databases).await;
        databases.close().await;
        result
    }

    async fn check_jobs(
        &mut self,
        config: &Config,
        databases: &Arc<Databases>,
    ) -> Result<(), Error> {
        let jobs = StoredJob::list_all(databases).await?;
        for name in config.jobs.keys() {
            if jobs.iter().all(|job| job.spec.name != *name) {
                let message = format!("[jobs.{name}] names no job that has started here");
                self.add_check("configuration", CheckLevel::Warning, message);
            }
        }
        for job in &jobs {
            let subject = format!("job {}", job.label);
            let result = match job.spec.role.is_whole() {
                true => self.check_table(&subject, job, config, true, true).await,
                false => self.check_shards(&subject, job, config).await,
            };
            if let Err(error) = result {
                self.add_check(&subject, CheckLevel::Error, error.into_problem());
            }
        }
        Ok(())
    }

    fn check_shard_options(&mut self, config: &Config) {
        let names = Vec::from_iter(config.databases.keys().map(String::as_str));
        for (name, job) in &config.jobs {
            if let Err(error) =
                ShardLayout::new(job.shards.as_deref(), job.database.as_deref(), &names)
            {
                self.add_check(
                    "configuration",
                    CheckLevel::Error,
                    format!("[jobs.{name}]: {error}"),
                );
            }
        }
    }

    /// Returns whether the metadata tables can be read, which the other checks require.
    async fn check_tables(&mut self, database: &Database) -> Result<bool, Error> {
        let advice = "run the output of `nacos-partition schema`, and grant this account \
                      SELECT, INSERT, UPDATE and DELETE on them";
        let state = database.get_inspector().read_metadata_state();
        let state = run_query("read the nacos_partition tables", state).await?;
        if !matches!(state, MetadataState::Missing(_))
            && let Err(problem) = database.get_migrator().check_format().await
        {
            self.add_check("tables", CheckLevel::Error, problem);
            return Ok(false);
        }
        match state {
            MetadataState::Ready => return Ok(true),
            MetadataState::Missing(problem) => {
                let message = format!(
                    "the nacos_partition tables are missing ({problem}), so no job is checked. The \
                     first node creates them; if its account has no DDL rights, {advice}"
                );
                self.add_check("tables", CheckLevel::Warning, message);
            }
            MetadataState::Unusable(problem) => {
                let message =
                    format!("the nacos_partition tables cannot be used: {problem}; {advice}");
                self.add_check("tables", CheckLevel::Error, message);
            }
        }
        Ok(false)
    }

    async fn check_privileges(&mut self, database: &Database) -> Result<(), Error> {
        let missing = database.get_inspector().find_missing_privileges();
        let missing = run_query("check the account's privileges", missing).await?;
        if missing.is_empty() {
            let message = "this account can read and write the nacos_partition tables";
            self.add_check("privileges", CheckLevel::Ok, message);
        }
        for (table, privileges) in missing {
            let message = format!("grant this account {} on {table}", privileges.join(", "));
            self.add_check("privileges", CheckLevel::Error, message);
        }
        Ok(())
    }

    /// Checks a job's only table, or one of its shards.
    async fn check_table(
        &mut self,
        subject: &str,
        job: &StoredJob,
        config: &Config,
        is_only_table: bool,
        searches_defects: bool,
    ) -> Result<(), Error> {
        let (claims, job_ids) = (job.database.get_claims(), [job.id]);
        let snapshot = run_query("read the claims", claims.read_snapshot(&job_ids)).await?;
        let mut table = match job.resolve_table().await {
            Err(Error::Job { problem, .. }) if !snapshot.claims.contains_key(&job.id) => {
                let message = format!("no node runs it, and {problem}");
                self.add_check(subject, CheckLevel::Warning, message);
                return Ok(());
            }
            table => table?,
        };
        let settings = config.jobs.get(&job.spec.name);
        table.accepts_row_security = settings.is_some_and(|it| it.row_security == Some(true));
        let unsupported = table.get_catalog().find_unsupported_feature();
        if let Some(problem) = run_query("read the table's features", unsupported).await? {
            return Err(job.build_error(problem));
        }
        let check = async { Ok(table.get_checks().check_job_sql(false).await) };
        let result = run_query("check the job's SQL", check).await?;
        result.map_err(|problem| job.build_error(problem.to_string()))?;
        let (inspector, selection) = (table.get_inspector(), table.select_all_work(&job.record));
        let defects = inspector.find_defects(&selection, MAX_LISTED_DEFECTS);
        let defects = match searches_defects {
            true => run_query("evaluate the job's SQL on its rows", defects).await?,
            false => Vec::new(),
        };
        if defects.is_empty() {
            let message = match is_only_table {
                true => format!("its SQL runs on `{}`", table.format_name()),
                false => "its SQL runs".into(),
            };
            self.add_check(subject, CheckLevel::Ok, message);
        }
        for (key, error) in defects {
            self.add_check(subject, CheckLevel::Warning, format!("row {key}: {error}"));
            self.checks.last_mut().expect("just added").is_about_row = true;
        }
        let slots = compute_slots(job, &snapshot);
        if is_only_table
            && !table.is_always_hashed()
            && slots.get_partitioner() == Partitioner::Modulo
            && !job.record.is_hashed
        {
            let check = self.check_key_distribution(subject, &table, slots.get_shares());
            run_query("sample the keys", check).await?;
        }
        run_query("read the query plans", self.check_indexes(subject, &table)).await
    }

    async fn check_key_distribution(
        &mut self,
        subject: &str,
        table: &Table,
        shares: Vec<Share>,
    ) -> DbResult<()> {
        let [_, newest_keys] = table.get_rows().read_end_keys(SKEW_SAMPLE_SIZE).await?;
        let sample: Vec<_> = newest_keys.iter().map(Key::get_unit).collect();
        let build_equal_shares = |count| {
            (0..count)
                .map(|slot| Share {
                    partitioner: Partitioner::Modulo,
                    count,
                    slots: slot..slot + 1,
                    bounds: None,
                })
                .collect()
        };
        // A job with one node or none is evaluated for clusters of 2 to 5 nodes.
        let partitionings: Vec<Vec<Share>> = if shares.len() > 1 {
            vec![shares]
        } else {
            (2..=5).map(build_equal_shares).collect()
        };
        match partitionings.iter().find(|it| is_skewed(&sample, it)) {
            None => self.add_check(subject, CheckLevel::Ok, "its newest keys divide evenly"),
            Some(shares) => {
                let message = format!(
                    "its newest keys divide unevenly among {} nodes; the job switches to hashing by \
                     itself, unless it has `partition = \"modulo\"`",
                    shares.len()
                );
                self.add_check(subject, CheckLevel::Warning, message);
            }
        }
        Ok(())
    }

    async fn check_indexes(&mut self, subject: &str, table: &Table) -> DbResult<()> {
        let advisor = table.get_index_advisor();
        if let Some((option, consequence)) = advisor.describe_filter_index() {
            let option = if table.due.is_some() {
                option
            } else {
                "its filter"
            };
            if advisor.has_filter_index().await? {
                self.add_check(subject, CheckLevel::Ok, format!("an index serves {option}"));
            } else {
                let message = format!("no index serves {option}, so {consequence}");
                self.add_index_warning(subject, &message, advisor.build_filter_index().await?);
            }
        }
        if table.tenant.is_some() {
            match advisor.find_missing_tenant_index().await? {
                None => self.add_check(subject, CheckLevel::Ok, "an index serves `fair_by`"),
                statement => self.add_index_warning(subject, MISSING_TENANT_INDEX, statement),
            }
        }
        match advisor.has_group_index().await? {
            None => {}
            Some(true) => self.add_check(subject, CheckLevel::Ok, "an index serves `ordered_by`"),
            Some(false) => {
                let message =
                    "no index serves `ordered_by`, so finding a group's next row reads the table";
                self.add_index_warning(subject, message, advisor.build_group_index().await?);
            }
        }
        Ok(())
    }

    fn add_index_warning(&mut self, subject: &str, message: &str, sql: Option<String>) {
        self.add_check(subject, CheckLevel::Warning, message);
        self.checks.last_mut().expect("just added").sql = sql;
    }
}
