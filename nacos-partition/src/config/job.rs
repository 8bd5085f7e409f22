//! The `[jobs.NAME]` tables.

use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

use super::error::ValueError;
use super::value::{self, DURATION_RANGE, parse_duration, parse_number};
use crate::model::{Backoff, Missed, Rate};

const DEFAULT_MAX_BACKOFF: Duration = Duration::from_hours(1);

/// Overrides for the options in the job's attribute.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct JobConfig {
    #[serde(deserialize_with = "value::read_bool")]
    pub enabled: Option<bool>,
    pub shards: Option<String>,
    pub database: Option<String>,
    /// `true` accepts that PostgreSQL row-level security hides rows from the job.
    #[serde(deserialize_with = "value::read_bool")]
    pub row_security: Option<bool>,
    #[serde(deserialize_with = "value::read_count")]
    pub concurrency: Option<u32>,
    #[serde(deserialize_with = "value::read_count")]
    pub batch_size: Option<u32>,
    #[serde(deserialize_with = "value::read_attempts")]
    pub max_attempts: Option<u32>,
    #[serde(deserialize_with = "value::read_duration")]
    pub poll: Option<Duration>,
    #[serde(deserialize_with = "value::read_duration")]
    pub max_delay: Option<Duration>,
    #[serde(deserialize_with = "value::read_duration")]
    pub timeout: Option<Duration>,
    #[serde(deserialize_with = "value::read_duration")]
    pub deadline: Option<Duration>,
    #[serde(deserialize_with = "value::read_backoff")]
    pub backoff: Option<Backoff>,
    #[serde(deserialize_with = "value::read_rate")]
    pub rate: Option<Rate>,
    pub from_key: Option<String>,
    pub to_key: Option<String>,
    #[serde(deserialize_with = "value::read_duration")]
    pub every: Option<Duration>,
    pub cron: Option<String>,
    pub timezone: Option<String>,
    #[serde(deserialize_with = "value::read_missed")]
    pub missed: Option<Missed>,
    #[serde(deserialize_with = "value::read_bool")]
    pub throttle: Option<bool>,
    #[serde(deserialize_with = "value::read_duration")]
    pub max_lag: Option<Duration>,
}

impl FromStr for Backoff {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let parse_delay = |text| parse_duration(text, DURATION_RANGE).ok();
        let bounds = match text.split_once("..") {
            Some((first, max)) => parse_delay(first).zip(parse_delay(max)),
            None => parse_delay(text).map(|first| (first, first.max(DEFAULT_MAX_BACKOFF))),
        };
        let problem = "must be an initial delay such as \"5s\", or the initial and the maximum \
                       delay such as \"1s..1h\", each from 1ms to 365 days";
        let (first, max) = bounds.filter(|(first, max)| first <= max).ok_or(problem)?;
        Ok(Self { first, max })
    }
}

impl FromStr for Rate {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let per_second = text.split_once('/').and_then(|(row_count, period)| {
            let row_count = parse_number(row_count.trim(), 0.001..=1e9).ok()?;
            let period = match period.trim() {
                unit if unit.starts_with(char::is_alphabetic) => &format!("1{unit}"),
                period => period,
            };
            Some(row_count / parse_duration(period, DURATION_RANGE).ok()?.as_secs_f64())
        });
        let problem = "must be a positive row count per period, such as \"50/s\" or \"5/10s\"";
        let per_second = per_second.ok_or(problem)?;
        Ok(Self { per_second })
    }
}
