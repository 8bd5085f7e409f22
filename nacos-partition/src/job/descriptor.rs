//! The options in a job's attribute, and the registry of linked jobs.

use std::time::Duration;

use humantime::format_duration;

use super::{Handler, Hook};
use crate::model::{DueUnit, Missed, Schedule};

/// One `#[partitioned_job]`. An omitted tuning option is `None`.
#[derive(Debug)]
pub struct Descriptor {
    /// The `name` option, or else the function's name.
    pub name: &'static str,
    /// Whether the `name` option was given.
    pub has_explicit_name: bool,
    /// The module that defines the function.
    pub module: &'static str,
    /// The table that the job reads.
    pub table: &'static str,
    /// The table's unique column.
    pub key: &'static str,
    /// The inline expression that lists the physical tables.
    pub shards: Option<&'static str>,
    /// The `[databases.NAME]` that holds the table.
    pub database: Option<&'static str>,
    /// The SQL condition that a row must meet.
    pub filter: Option<&'static str>,
    /// The SQL select list for the handler's row.
    pub columns: Option<&'static str>,
    /// How a handled row is completed.
    pub completion: Completion,
    /// When rounds start.
    pub schedule: Option<Schedule<'static>>,
    /// The jobs whose complete rounds start this job's.
    pub after: &'static [&'static str],
    /// How long after its start a round waits for retries.
    pub deadline: Option<Duration>,
    /// Which overdue rounds run.
    pub missed: Missed,
    /// Whether a once-job skips the rows that exist at its first start.
    pub skip_existing: bool,
    /// Whether completion compares all of `columns` or none. If `None`, those that the handler reads.
    pub repeat_if_changed: Option<bool>,
    /// The column that holds the time from which a row is work.
    pub due: Option<&'static str>,
    /// What is added to the value of `due`.
    pub delay: Option<Duration>,
    /// The unit of `due`, if that is an integer column.
    pub due_unit: Option<DueUnit>,
    /// The column whose equal values run one at a time.
    pub ordered_by: Option<&'static str>,
    /// The column whose values are served in round-robin order.
    pub fair_by: Option<&'static str>,
    /// How integer keys are partitioned. If `None`, the library chooses.
    pub partition: Option<Partition>,
    /// Maximum number of concurrent handler calls on one node.
    pub concurrency: Option<u32>,
    /// Maximum number of rows in one call of a batch handler.
    pub batch_size: Option<u32>,
    /// Failures before a row is parked.
    pub max_attempts: Option<u32>,
    /// Polling interval while no row is pending.
    pub poll: Option<Duration>,
    /// Maximum interval between two scans of a row.
    pub max_delay: Option<Duration>,
    /// The age of the oldest row above which an alert is sent.
    pub max_lag: Option<Duration>,
    /// Timeout of one handler call.
    pub timeout: Option<Duration>,
    /// The retry delays, as `"1s..1h"` or `"5s"`.
    pub backoff: Option<&'static str>,
    /// The cluster-wide rate limit, as `"50/s"` or `"5/10s"`.
    pub rate: Option<&'static str>,
    /// The lowest key that is work.
    pub from_key: Option<&'static str>,
    /// The highest key that is work.
    pub to_key: Option<&'static str>,
    /// Builds the adapter for the annotated function.
    pub handler: fn() -> Handler,
    /// Builds the adapter for the `after_round` function.
    pub after_round: Option<fn() -> Hook>,
}

impl Descriptor {
    /// The tuning options that the attribute sets, with their values as `Nacos.toml` has them.
    pub(crate) fn list_options(&self) -> Vec<(&'static str, String)> {
        let format_count = |count: Option<u32>| count.map(|it| it.to_string());
        let format_time = |time: Option<Duration>| time.map(|it| format_duration(it).to_string());
        let mut options = vec![
            ("concurrency", format_count(self.concurrency)),
            ("batch_size", format_count(self.batch_size)),
            ("max_attempts", format_count(self.max_attempts)),
            ("poll", format_time(self.poll)),
            ("max_delay", format_time(self.max_delay)),
            ("max_lag", format_time(self.max_lag)),
            ("timeout", format_time(self.timeout)),
            ("deadline", format_time(self.deadline)),
            ("backoff", self.backoff.map(Into::into)),
            ("rate", self.rate.map(Into::into)),
            ("from_key", self.from_key.map(Into::into)),
            ("to_key", self.to_key.map(Into::into)),
            ("missed", (self.missed == Missed::All).then(|| "all".into())),
        ];
        match self.schedule {
            Some(Schedule::Every(period)) => options.push(("every", format_time(Some(period)))),
            Some(Schedule::Cron {
                expression,
                timezone,
            }) => {
                options.extend([
                    ("cron", Some(expression.into())),
                    ("timezone", Some(timezone.into())),
                ]);
            }
            Some(Schedule::OnRequest) | None => {}
        }
        let options = options.into_iter();
        options
            .filter_map(|(name, text)| Some((name, text?)))
            .collect()
    }
}

/// How a handled row is completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// Its key is recorded in the ledger, permanently or for the round.
    Ledger,
    /// It is updated with these SQL assignments.
    Set(&'static str),
    /// It is deleted.
    Delete,
    /// The handler makes it stop matching.
    Handler,
}

/// How integer keys are divided among the slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Partition {
    /// By the key itself.
    Modulo,
    /// By the key's hash.
    Hash,
}

inventory::collect!(Descriptor);

/// Every job linked into this program, sorted by name.
pub(crate) fn list_registered_jobs() -> Vec<&'static Descriptor> {
    let mut jobs: Vec<_> = inventory::iter::<Descriptor>().collect();
    jobs.sort_by_key(|job| (job.name, job.module));
    jobs
}
