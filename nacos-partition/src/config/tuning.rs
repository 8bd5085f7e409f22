//! Validates a job's merged layers against the job, and applies the defaults.

use humantime::format_duration;

use super::error::Result;
use super::table::{Table, list_fields};
use super::{JobConfig, Layer};
use crate::model::{JobOptions, JobSettings, JobSpec, KeyRange, Missed, ParsedSchedule, Schedule};

const DEFAULT_BATCH_SIZE: u32 = 100;

/// The keys of `[jobs.NAME]` that only start-up reads. The others are tuning options.
const STARTUP_KEYS: [&str; 4] = ["enabled", "shards", "database", "row_security"];

/// `key` must be one of `[jobs.NAME]`.
pub(super) fn is_tunable(key: &str) -> bool {
    !STARTUP_KEYS.contains(&key)
}

/// Why the option `key` does not apply to `job`.
fn find_mismatch(job: &JobSpec, key: &str) -> Option<&'static str> {
    let is_schedule_option = matches!(key, "every" | "cron" | "timezone" | "missed");
    if key == "batch_size" && !job.takes_batch {
        Some("the handler does not take a `Vec`")
    } else if (is_schedule_option || key == "deadline") && !job.kind.is_scheduled() {
        Some("the job has no rounds")
    } else if is_schedule_option && !job.after.is_empty() {
        Some("the job's rounds follow those of its `after`")
    } else {
        None
    }
}

/// The tuning options that apply to `job`, each with the text of its default if it has one.
pub(crate) fn list_default_values(job: &JobSpec) -> Vec<(&'static str, Option<String>)> {
    let defaults = JobSettings::default();
    let format_default = |key| {
        Some(match key {
            "concurrency" => defaults.concurrency.to_string(),
            "batch_size" => DEFAULT_BATCH_SIZE.to_string(),
            "max_attempts" => defaults.max_attempts.to_string(),
            "poll" => format_duration(defaults.poll).to_string(),
            "max_delay" => format_duration(defaults.max_delay).to_string(),
            "timeout" => format_duration(defaults.timeout).to_string(),
            "backoff" => {
                let bounds = [defaults.backoff.first, defaults.backoff.max].map(format_duration);
                format!("{}..{}", bounds[0], bounds[1])
            }
            "throttle" => defaults.throttle.to_string(),
            "missed" => "latest".into(),
            _ => return None,
        })
    };
    let keys = list_fields::<JobConfig>().iter().copied();
    keys.filter(|key| is_tunable(key) && find_mismatch(job, key).is_none())
        .map(|key| (key, format_default(key)))
        .collect()
}

impl Layer {
    /// An error names the line, variable or source of the invalid value.
    pub fn build_options(&self, job: &JobSpec) -> Result<JobOptions> {
        let table = self.build_table(&job.name)?;
        for key in table.settings.keys() {
            if let Some(mismatch) = find_mismatch(job, key) {
                return Err(table.build_error(key, format!("is configured, but {mismatch}")));
            }
        }
        let config: JobConfig = table.deserialize()?;
        let schedule = (job.kind.is_scheduled()).then(|| build_schedule(&config, &table));
        let missed = config.missed.unwrap_or(Missed::Latest);
        Ok(JobOptions {
            settings: build_settings(&config, job.takes_batch),
            has_default_poll: config.poll.is_none(),
            schedule: schedule.transpose()?.map(|schedule| (schedule, missed)),
            key_range: KeyRange {
                from: config.from_key,
                to: config.to_key,
            },
        })
    }
}

fn build_settings(config: &JobConfig, takes_batch: bool) -> JobSettings {
    let defaults = JobSettings::default();
    JobSettings {
        concurrency: (config.concurrency).map_or(defaults.concurrency, |count| count as usize),
        batch_size: match takes_batch {
            true => config.batch_size.unwrap_or(DEFAULT_BATCH_SIZE) as usize,
            false => 1,
        },
        poll: config.poll.unwrap_or(defaults.poll),
        max_delay: config.max_delay.unwrap_or(defaults.max_delay),
        timeout: config.timeout.unwrap_or(defaults.timeout),
        deadline: config.deadline,
        max_attempts: config.max_attempts.unwrap_or(defaults.max_attempts),
        backoff: config.backoff.unwrap_or(defaults.backoff),
        rate: config.rate,
        throttle: config.throttle.unwrap_or(defaults.throttle),
        max_lag: config.max_lag,
        ..defaults
    }
}

fn build_schedule(config: &JobConfig, table: &Table) -> Result<ParsedSchedule> {
    let schedule = match (config.every, &config.cron, &config.timezone) {
        (Some(_), Some(_), _) => {
            let problem = "cannot be combined with `every`: a job has one schedule";
            return Err(table.build_error("cron", problem));
        }
        (Some(period), ..) => Schedule::Every(period),
        (None, Some(expression), Some(timezone)) => Schedule::Cron {
            expression,
            timezone,
        },
        (None, Some(_), None) => {
            let problem = "needs a `timezone`, such as \"UTC\" or \"Asia/Shanghai\"";
            return Err(table.build_error("cron", problem));
        }
        (None, None, _) => Schedule::OnRequest,
    };
    // `tune` validates its values without those of the lower layers, which may have the `cron`.
    let zone = config.timezone.as_deref().map(ParsedSchedule::parse_zone);
    (zone.transpose())
        .and_then(|_| ParsedSchedule::new(schedule))
        .map_err(|error| table.build_error(error.get_option_name(), format!("is invalid: {error}")))
}
