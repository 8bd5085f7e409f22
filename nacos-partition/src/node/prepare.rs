//! Validates one job or shard against its table and its state, and creates its row.

use std::sync::Arc;
use std::time::Duration;

use super::engine_config::build_engine_config;
use super::identity::{check_identity, find_stored_row};
use super::prepare_error::PrepareError;
use super::settings::JobLayers;
use crate::Error;
use crate::cluster::ShardPosition;
use crate::config::{Config, ConfigError, ConfigItem, JobConfig};
use crate::db::{Driver, run_with_timeout};
use crate::engine::{EngineConfig, MemoryBudget};
use crate::job::{Completion, Descriptor, Handler, Hook, Item, Requirements, States};
use crate::model::{
    DueSpec, JobKind, JobOptions, JobRole, JobSpec, KeyKind, RoundStage, RowAction, ShardLayout,
    TunedValues,
};
use crate::runtime::{PreparedJob, PreparedShard};
use crate::storage::{ComparedColumns, Database, Databases, JobRow, STARTUP_TIMEOUT, Table};

/// What the checks of all of a node's jobs share.
pub(super) struct Preparer {
    pub config: Config,
    /// The config item at start-up.
    pub item: ConfigItem,
    pub databases: Arc<Databases>,
    pub states: Arc<States>,
    pub memory_budget: MemoryBudget,
    pub is_trial: bool,
    pub is_dry_run: bool,
}

/// Whether a table belongs to a job or root, or to a shard.
#[derive(Clone, Copy)]
enum Placement<'a> {
    /// With the job rows of `[database]`.
    Job(&'a [JobRow]),
    /// With its root, whose options it has.
    Shard(&'a PreparedJob, ShardPosition),
}

/// Makes the job's waiting rows due, and gives it a round: `rerun`, or else a new one.
#[cfg(feature = "testing")]
pub(super) async fn prepare_trial(
    plan: &super::job_plan::JobPlan,
    rerun: Option<u64>,
) -> Result<(), Error> {
    let build_error = || Error::from_database_step("prepare the trial");
    let shards = plan.databases.iter().flat_map(|it| &it.shards);
    let tables = Vec::from_iter(plan.jobs.iter().chain(shards).map(|job| &job.table));
    if let Some(number) = rerun {
        let (round, mut row_count) = (crate::model::RoundNumber(number.cast_signed()), 0);
        for table in &tables {
            row_count += table
                .get_rounds()
                .request_rerun(round, &[])
                .await
                .map_err(build_error())?;
        }
        if row_count == 0 {
            let problem = format!("no row is parked under round {number}");
            return Err(Error::job(&tables[0].spec.name, problem));
        }
    }
    for (index, table) in tables.into_iter().enumerate() {
        let may_trigger = index == 0 && rerun.is_none();
        table
            .get_failures()
            .reset_retry_delays(may_trigger)
            .await
            .map_err(build_error())?;
    }
    Ok(())
}

impl Preparer {
    /// A dry run creates the tables only if there is none. A repair or an upgrade could stop the
    /// running nodes of an older release.
    pub async fn prepare_schema(&self, database: &Database) -> Result<(), Error> {
        let build_error = || Error::from_database_step("start the dry run");
        let migrator = database.get_migrator();
        if self.is_dry_run && migrator.has_any_table().await.map_err(build_error())? {
            return migrator.check_format().await.map_err(build_error());
        }
        database.prepare_schema().await
    }

    /// Checks a job or, if it has shards, what does not depend on them.
    pub async fn check_job(
        &self,
        descriptor: &'static Descriptor,
        stored_rows: &[JobRow],
    ) -> Result<PreparedJob, PrepareError> {
        let (database, file) = (
            self.databases.get_default(),
            self.get_job_config(descriptor),
        );
        let names = Vec::from_iter(self.config.databases.keys().map(String::as_str));
        let shards = file.shards.as_deref().or(descriptor.shards);
        let layout = ShardLayout::new(
            shards,
            file.database.as_deref().or(descriptor.database),
            &names,
        )?;
        let spec = JobSpec {
            role: layout.map_or(JobRole::Whole, JobRole::Root),
            ..build_spec(descriptor)
        };
        // The `after_round` of a job with one table runs in that table's database.
        let has_hook = !spec.is_root() || shards.is_some();
        run_checks(descriptor, async {
            let prepared = self
                .check_table(
                    descriptor,
                    spec,
                    database,
                    has_hook,
                    Placement::Job(stored_rows),
                )
                .await?;
            check_identity(&prepared, stored_rows).await?;
            Ok(prepared)
        })
        .await
    }

    pub async fn check_shard(
        &self,
        root: &PreparedJob,
        shard: PreparedShard,
        position: ShardPosition,
        database: &Arc<Database>,
        stored_rows: &[JobRow],
    ) -> Result<PreparedJob, PrepareError> {
        let spec = JobSpec {
            role: JobRole::Shard(root.table.job_id),
            table: shard.name.table.clone(),
            after: Vec::new(),
            ..build_spec(root.descriptor)
        };
        run_checks(root.descriptor, async {
            let checks = self.check_table(
                root.descriptor,
                spec,
                database,
                !shard.is_sharded,
                Placement::Shard(root, position),
            );
            let prepared = PreparedJob {
                shard: Some(shard),
                ..checks.await?
            };
            check_identity(&prepared, stored_rows).await?;
            Ok(prepared)
        })
        .await
    }

    fn get_job_config(&self, descriptor: &Descriptor) -> JobConfig {
        self.config
            .jobs
            .get(descriptor.name)
            .cloned()
            .unwrap_or_default()
    }

    pub fn build_layers(
        &self,
        descriptor: &Descriptor,
        tuned_values: &TunedValues,
    ) -> Result<JobLayers, ConfigError> {
        JobLayers::new(descriptor, &self.config, &self.item, tuned_values)
    }

    pub fn build_options(
        &self,
        layers: &JobLayers,
        spec: &JobSpec,
    ) -> Result<JobOptions, ConfigError> {
        let mut options = layers.build_options(spec)?;
        if self.is_trial {
            // A trial has no rate limit or circuit breaker, and retries no row.
            let settings = &mut options.settings;
            (settings.rate, settings.failure_threshold) = (None, u32::MAX);
            settings.backoff.first = settings.backoff.max.max(Duration::from_hours(1));
            settings.backoff.max = settings.backoff.first;
        }
        Ok(options)
    }

    async fn check_table(
        &self,
        descriptor: &'static Descriptor,
        spec: JobSpec,
        database: &Arc<Database>,
        has_hook: bool,
        placement: Placement<'_>,
    ) -> Result<PreparedJob, PrepareError> {
        let handler = (descriptor.handler)();
        let hook = descriptor
            .after_round
            .filter(|_| has_hook)
            .map(|hook| hook());
        if let Some(hook) = &hook {
            check_dependencies(&hook.requirements, &self.states, database)?;
        }
        let position = match placement {
            Placement::Job(_) => None,
            Placement::Shard(_, position) => Some(position),
        };
        let table = match spec.is_root() {
            true => Table::resolve_root(database.clone(), spec).await?,
            false => {
                check_handler(&handler, &self.states, database)?;
                let mut table = Table::resolve(database.clone(), spec).await?;
                if takes_key_tuples(descriptor, &handler, &table) {
                    table.select_key_columns();
                }

                if position.is_some() && table.spec.table != descriptor.table {
                    table.replace_logical_name(descriptor.table);
                }
                table.accepts_row_security =
                    self.get_job_config(descriptor).row_security == Some(true);
                check_statements(descriptor, &handler, hook.as_ref(), &mut table).await?;
                check_input(&table, &handler).await?;
                table
            }
        };
        let (options, tuned_values) = match placement {
            Placement::Job(stored_rows) => {
                let stored = stored_rows.iter().find(|(id, ..)| *id == table.job_id);
                let tuned_values = stored.map_or_default(|(.., it)| it.tuned_values.clone());
                let layers = self.build_layers(descriptor, &tuned_values)?;
                (
                    Arc::new(self.build_options(&layers, &table.spec)?),
                    tuned_values,
                )
            }
            Placement::Shard(root, _) => (root.options.clone(), TunedValues::new()),
        };
        if !table.spec.is_root() {
            let range = table.check_key_range(&options.key_range).await?;
            table.set_key_range(range.map_err(PrepareError::Mismatch)?);
        }
        let (settings, schedule) = options.build_engine_options(position.map(|it| it.count));
        let (lease, memory_budget) = (self.config.node.lease, self.memory_budget.clone());
        let config = build_engine_config(
            descriptor,
            &handler,
            &table,
            settings,
            schedule,
            lease,
            memory_budget,
        );
        Ok(PreparedJob {
            descriptor,
            handler,
            hook,
            table,
            states: self.states.clone(),
            config: EngineConfig { position, ..config },
            options,
            tuned_values,
            shard: None,
        })
    }
}

async fn run_checks(
    descriptor: &Descriptor,
    checks: impl Future<Output = Result<PreparedJob, PrepareError>>,
) -> Result<PreparedJob, PrepareError> {
    let result = tokio::time::timeout(2 * STARTUP_TIMEOUT, Box::pin(checks)).await;
    result.map_err(|_| PrepareError::Timeout(descriptor.table))?
}

fn check_handler(
    handler: &Handler,
    states: &States,
    database: &Database,
) -> Result<(), PrepareError> {
    check_dependencies(&handler.requirements, states, database)?;
    if !handler.supports_driver(database.driver) {
        return Err(PrepareError::Mismatch(format!(
            "`{}` has a field that sqlx cannot read from {}; change its type",
            handler.input_type,
            database.driver.get_name()
        )));
    }
    Ok(())
}

/// Has the database validate the job's statements, and prepares those that need it.
async fn check_statements(
    descriptor: &Descriptor,
    handler: &Handler,
    hook: Option<&Hook>,
    table: &mut Table,
) -> Result<(), PrepareError> {
    if let Some(problem) = table.get_catalog().find_unsupported_feature().await? {
        return Err(PrepareError::Mismatch(problem));
    }
    let is_transactional = handler.requirements.connection.is_some();
    let hook_writes = hook.is_some_and(|hook| hook.requirements.connection.is_some());
    table.get_checks().check_job_sql(is_transactional).await?;
    table
        .get_checks()
        .check_writes(is_transactional || hook_writes)
        .await?;
    if is_transactional {
        table
            .prepare_for_transactions(handler.takes_batch, !handler.takes_keys)
            .await?;
    } else if table.changes_rows() && descriptor.repeat_if_changed.is_none() {
        let columns = choose_compared_columns(descriptor, table);
        table.enable_change_check(columns).await?;
    }
    Ok(())
}

/// Whether the handler's tuple is a composite key. It is read as a row, so any sqlx type can be a part.
fn takes_key_tuples(descriptor: &Descriptor, handler: &Handler, table: &Table) -> bool {
    table.key.columns.len() > 1 && descriptor.columns.is_none() && handler.takes_tuples()
}

fn choose_compared_columns(descriptor: &Descriptor, table: &Table) -> ComparedColumns {
    let (handler, key) = ((descriptor.handler)(), table.key.kind.create_example_key());
    if handler.takes_keys || takes_key_tuples(descriptor, &handler, table) {
        return ComparedColumns::NamedByFilter;
    }
    // The test cannot see a read whose error is ignored, or that only some rows cause. And a
    // `FromRow` that calls `Row::get` panics on the values with which it is tested.
    if !handler.has_generic_row_type || cfg!(panic = "abort") {
        return ComparedColumns::Selected;
    }
    ComparedColumns::ReadByType(Box::new(move |row| {
        let (key, row) = (key.clone(), Some(row));
        let item = Item { key, row };
        let result = super::panic_hook::catch_expected_panic(|| handler.check_item(&item).is_ok());
        (result.unwrap_or(false), item.row.expect("it was set above"))
    }))
}

fn check_dependencies(
    requirements: &Requirements,
    states: &States,
    database: &Database,
) -> Result<(), PrepareError> {
    if let Some(state) = requirements.find_missing_state(states) {
        return Err(PrepareError::Mismatch(format!(
            "it takes `State<{state}>`; pass that value to `builder().state(..)`"
        )));
    }
    if let Some(other) = requirements
        .connection
        .filter(|other| *other != database.driver)
    {
        let (other, driver) = (other.get_name(), database.driver.get_name());
        let url_key = database.config.format_key("url");
        return Err(PrepareError::Mismatch(format!(
            "it takes a {other} connection, but `{url_key}` names {driver}"
        )));
    }
    Ok(())
}

/// Creates the job's row. Only recording the existing rows of a large table takes long.
pub(super) async fn register_job(
    prepared: &PreparedJob,
    stored_rows: &[JobRow],
) -> Result<(), Error> {
    let (table, descriptor) = (&prepared.table, prepared.descriptor);
    let (name, has_rows) = (descriptor.name, !table.spec.is_root());
    let skips_existing = has_rows && descriptor.skip_existing;
    let (timeout, step) = match skips_existing {
        true => (
            Duration::from_hours(6),
            format!("register job `{name}` and the rows that match its `filter`"),
        ),
        false => (8 * STARTUP_TIMEOUT, format!("register job `{name}`")),
    };
    let stored = find_stored_row(prepared, stored_rows);
    run_with_timeout(timeout, async {
        if has_rows && stored.is_some_and(|(.., record)| record.round.stage != RoundStage::Closed) {
            table.get_catalog().update_round_bound().await?;
        }
        table
            .get_registry()
            .register_job(stored.map(|(_, spec, _)| spec), skips_existing)
            .await?;
        if table.spec.kind.is_scheduled() {
            table.get_rounds().initialize_rounds().await?;
        }
        if has_rows
            && table.spec.kind.is_once()
            && let (record, _) = table.get_rounds().read_job_record().await?
            && record.pause_reason.is_none()
        {
            table
                .get_reset_detector()
                .detect_table_reset(record.round.number)
                .await?;
        }
        Ok(())
    })
    .await
    .map_err(Error::from_database_step(&step))
}

fn get_crate_name(job: &Descriptor) -> &'static str {
    job.module.split("::").next().unwrap_or_default()
}

pub(super) fn build_spec(job: &Descriptor) -> JobSpec {
    let action = match job.completion {
        Completion::Ledger => None,
        Completion::Set(assignments) => Some(RowAction::Update(assignments.into())),
        Completion::Delete => Some(RowAction::Delete),
        Completion::Handler => Some(RowAction::ByHandler),
    };
    JobSpec {
        name: job.name.into(),
        role: Default::default(),
        program: get_crate_name(job).into(),
        table: job.table.into(),
        key: job.key.into(),
        key_type: None,
        after: job.after.iter().map(|&name| name.into()).collect(),
        filter: job.filter.map(Into::into),
        columns: job.columns.map(Into::into),
        kind: JobKind::new(action, job.schedule.is_some()),
        due: job.due.map(|column| DueSpec {
            column: column.into(),
            delay: job.delay.unwrap_or_default(),
            unit: job.due_unit,
        }),
        ordered_by: job.ordered_by.map(Into::into),
        fair_by: job.fair_by.map(Into::into),
        repeat_if_changed: job.repeat_if_changed == Some(true),
        takes_batch: (job.handler)().takes_batch,
    }
}

/// Refuses an input type that no row can be decoded into. A single invalid row is accepted.
async fn check_input(table: &Table, handler: &Handler) -> Result<(), PrepareError> {
    let mut item = Item {
        key: table.key.kind.create_example_key(),
        row: None,
    };
    if !handler.takes_keys {
        item.row = match table.get_rows().read_sample_row().await? {
            Some(found) => found.row,
            None => table.get_rows().read_null_row().await?,
        };
    } else if matches!(table.key.kind, KeyKind::Variant { .. }) {
        let Some(key) = table.get_rows().read_highest_key().await? else {
            return Ok(());
        };
        item.key = key;
    }
    let Err(error) = handler.check_item(&item) else {
        return Ok(());
    };
    let is_type_mismatch = match &error {
        // SQLite's types belong to values, not columns.
        sqlx::Error::ColumnDecode { source, .. } => {
            table.database.driver != Driver::Sqlite
                && source.to_string().starts_with("mismatched types")
        }
        sqlx::Error::ColumnNotFound(_) | sqlx::Error::ColumnIndexOutOfBounds { .. } => true,
        _ => handler.takes_keys,
    };
    if is_type_mismatch {
        let (input, table) = (handler.input_type, table.format_name());
        return Err(PrepareError::Mismatch(format!(
            "`{input}` does not fit table `{table}`: {error}; change the type, or `columns`"
        )));
    }
    Ok(())
}
