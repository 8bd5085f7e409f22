//! `Builder::dry_run`, and its report.

use std::collections::BTreeMap;
use std::fmt;

use tokio_util::sync::CancellationToken;

use super::Builder;
use super::job_selection::select_jobs;
use super::launch::create_preparer;
use super::prepare::Preparer;
use crate::job::Descriptor;
use crate::runtime::{DryRunner, PreparedJob};
use crate::threads::{SERVICE, block_on};
use crate::{Error, Key, Outcome};

/// The most rows that a report lists for each job and kind of outcome.
const MAX_LISTED_ROWS: u64 = 1000;

/// The most rows that `Display` prints for each job.
const MAX_DISPLAYED_ROWS: usize = 20;

/// What the handlers returned in [`Builder::dry_run`]. `Display` prints a summary.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DryRunReport {
    /// By the job's name.
    pub jobs: BTreeMap<String, DryRunOutcomes>,
}

/// The outcomes of one job's rows in a dry run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DryRunOutcomes {
    /// How many rows had [`Outcome::Done`].
    pub done: u64,
    /// How many had [`Outcome::Later`].
    pub later: u64,
    /// How many had [`Outcome::Retry`], an error, a panic or a timeout.
    pub failed: u64,
    /// How many had [`Outcome::Park`], or could not be read.
    pub parked: u64,
    /// The first 1,000 rows of each of those kinds.
    pub rows: Vec<DryRunRow>,
}

/// The outcome of one row in a dry run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DryRunRow {
    /// Its shard, in a job with `shards` or `database`.
    pub shard: Option<String>,
    /// Its key.
    pub key: Key,
    /// What its handler returned.
    pub outcome: Outcome,
}

impl DryRunOutcomes {
    fn record_outcome(&mut self, job: &PreparedJob, key: Key, outcome: Outcome) {
        let count = match outcome {
            Outcome::Done => &mut self.done,
            Outcome::Later(_) => &mut self.later,
            Outcome::Retry(_) => &mut self.failed,
            Outcome::Park(_) => &mut self.parked,
        };
        *count += 1;
        if *count <= MAX_LISTED_ROWS {
            let shard = job.shard.as_ref().map(|shard| shard.name.to_string());
            self.rows.push(DryRunRow {
                shard,
                key,
                outcome,
            });
        }
    }
}

impl fmt::Display for DryRunReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (job, outcomes) in &self.jobs {
            let DryRunOutcomes {
                done,
                later,
                failed,
                parked,
                rows,
            } = outcomes;
            writeln!(
                f,
                "{job}: {done} done, {later} later, {failed} failed, {parked} parked"
            )?;
            let unfinished = rows.iter().filter(|row| row.outcome != Outcome::Done);
            for DryRunRow {
                shard,
                key,
                outcome,
            } in unfinished.take(MAX_DISPLAYED_ROWS)
            {
                let location = shard
                    .as_ref()
                    .map_or_default(|shard| format!(" in {shard}"));
                writeln!(
                    f,
                    "  row {}{location}: {outcome:?}",
                    key.to_string().escape_debug()
                )?;
            }
        }
        Ok(())
    }
}

impl Builder {
    /// In place of [`start`](Self::start): calls each job's handler once on every row that is work,
    /// and reports the outcomes. It joins no cluster, completes no row and records nothing.
    ///
    /// A handler's transaction is rolled back. **Its other effects do happen**, so it must omit them
    /// if [`JobContext::is_dry_run`](crate::JobContext::is_dry_run) is true. Dropping the future
    /// ends the run.
    ///
    /// ```no_run
    /// # async fn preview() -> Result<(), nacos_partition::Error> {
    /// let report = nacos_partition::builder().only(["backfill"]).dry_run().await?;
    /// print!("{report}");
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`start`](Self::start), and [`Error::Job`] if a table cannot be read.
    pub async fn dry_run(mut self) -> Result<DryRunReport, Error> {
        let dropped = CancellationToken::new();
        let _guard = dropped.clone().drop_guard();
        let task = SERVICE.spawn(async move {
            let config = self.load_config()?;
            let descriptors = select_jobs(&config, self.only.as_deref())?;
            let (preparer, _) = create_preparer(&mut self, config, &descriptors, true).await?;
            let result = dropped
                .run_until_cancelled(run_jobs(&preparer, &descriptors))
                .await;
            preparer.databases.close().await;
            result.unwrap_or_else(|| Err(Error::Node("the dry run was dropped".into())))
        });
        let result = task.await;
        result.unwrap_or_else(|error| Err(Error::Node(format!("the dry run failed: {error}"))))
    }

    /// [`dry_run`](Self::dry_run), for a program without an async runtime.
    pub fn dry_run_blocking(self) -> Result<DryRunReport, Error> {
        block_on(self.dry_run())
    }
}

async fn run_jobs(
    preparer: &Preparer,
    descriptors: &[&'static Descriptor],
) -> Result<DryRunReport, Error> {
    let plan = preparer.prepare_jobs(descriptors).await?;
    let shards = plan.databases.into_iter().flat_map(|it| it.shards);
    let mut tables = Vec::from_iter(plan.jobs.into_iter().chain(shards));
    tables.retain(|job| !job.table.spec.is_root());
    tables.sort_by_key(|job| job.shard.as_ref().map(|shard| shard.index));
    let mut jobs = BTreeMap::new();
    for name in Vec::from_iter(descriptors.iter().map(|job| job.name)) {
        let mut outcomes = DryRunOutcomes::default();
        let mut runner = DryRunner::new(|job: &PreparedJob, key, outcome| {
            outcomes.record_outcome(job, key, outcome)
        });
        for job in Vec::from_iter(tables.extract_if(.., |job| job.descriptor.name == name)) {
            let table = job.table.format_name();
            let result = runner.run_table(job).await;
            result.map_err(|error| {
                Error::job(name, format!("the dry run of {table} failed: {error}"))
            })?;
        }
        drop(runner);
        jobs.insert(name.into(), outcomes);
    }
    Ok(DryRunReport { jobs })
}
