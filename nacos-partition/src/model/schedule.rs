//! When a job's rounds are due. Times are Unix milliseconds, and nothing here reads a clock.

mod cron;
mod quartz;
#[cfg(test)]
mod quartz_tests;

use std::time::Duration;

use jiff::tz::TimeZone;
use xxhash_rust::xxh64::xxh64;

use super::utc_offset::parse_time_zone;
use cron::{CronError, CronSchedule};

/// When a job's rounds start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule<'a> {
    /// Immediately, and then at this interval.
    Every(Duration),
    /// Only by `trigger` or `after`.
    OnRequest,
    /// At the times of a cron expression.
    Cron {
        /// Five fields, six with seconds, or seven with the year.
        expression: &'a str,
        /// A name from the IANA time zone database, or an offset such as `GMT+8`.
        timezone: &'a str,
    },
}

/// Which rounds run when several are overdue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missed {
    /// Only the most recent.
    Latest,
    /// Each of them, oldest first.
    All,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ScheduleError {
    #[error("`every` must be from 1ms to i64::MAX ms, not {0:?}")]
    PeriodOutOfRange(Duration),
    #[error(
        "the time zone {0:?} is unknown: use an IANA name, such as \"Asia/Shanghai\", or an offset, such as \"GMT+8\""
    )]
    UnknownZone(String),
    #[error("the cron expression {expression:?} {cause}")]
    Cron {
        expression: String,
        cause: CronError,
    },
}

impl ScheduleError {
    pub(crate) fn get_option_name(&self) -> &'static str {
        match self {
            Self::PeriodOutOfRange(_) => "every",
            Self::UnknownZone(_) => "timezone",
            Self::Cron { .. } => "cron",
        }
    }
}

/// A validated [`Schedule`].
#[derive(Clone, Debug)]
pub(crate) enum ParsedSchedule {
    Every {
        period: i64,
    },
    OnRequest,
    /// With a hash of its expression and its zone.
    Cron(CronSchedule, u32),
}

impl ParsedSchedule {
    pub(crate) fn new(schedule: Schedule<'_>) -> Result<Self, ScheduleError> {
        match schedule {
            Schedule::OnRequest => Ok(Self::OnRequest),
            Schedule::Every(period) => match i64::try_from(period.as_millis()) {
                Ok(0) | Err(_) => Err(ScheduleError::PeriodOutOfRange(period)),
                Ok(period) => Ok(Self::Every { period }),
            },
            Schedule::Cron {
                expression,
                timezone,
            } => {
                let zone = Self::parse_zone(timezone)?;
                let hash = xxh64(format!("{expression} {timezone}").as_bytes(), 0) as u32;
                CronSchedule::new(expression, zone)
                    .map(|cron| Self::Cron(cron, hash))
                    .map_err(|cause| ScheduleError::Cron {
                        expression: expression.into(),
                        cause,
                    })
            }
        }
    }

    pub(crate) fn parse_zone(timezone: &str) -> Result<TimeZone, ScheduleError> {
        parse_time_zone(timezone).ok_or_else(|| ScheduleError::UnknownZone(timezone.into()))
    }

    /// It is stored, so that a leader detects a change of the schedule.
    pub(crate) fn compute_fingerprint(&self) -> u32 {
        match self {
            Self::Every { period } => xxh64(&period.to_le_bytes(), 0) as u32,
            Self::OnRequest => 0,
            Self::Cron(_, hash) => *hash,
        }
    }

    /// The time up to which rounds count as served, if this schedule replaces another at
    /// `changed_at`. Its earlier times have not been missed, but an interval may have elapsed.
    pub(crate) fn get_served_time(&self, served_until: i64, changed_at: i64) -> i64 {
        match self {
            Self::Every { period } => served_until.max(changed_at.saturating_sub(*period)),
            Self::OnRequest => served_until,
            Self::Cron(..) => served_until.max(changed_at),
        }
    }

    /// The time of the first round of a job that is new at `now`.
    pub(crate) fn get_first_time(&self, now: i64) -> Option<i64> {
        match self {
            Self::Every { .. } => Some(now),
            Self::OnRequest => None,
            Self::Cron(..) => self.get_next_time(now),
        }
    }

    /// The first scheduled time after `last`.
    pub(crate) fn get_next_time(&self, last: i64) -> Option<i64> {
        match self {
            Self::Every { period } => last.checked_add(*period),
            Self::OnRequest => None,
            Self::Cron(cron, _) => cron.find_next_time(last),
        }
    }

    /// The scheduled time of the round to start at `now`, if `next`, the earliest that has not
    /// run, has come.
    pub(crate) fn get_due_time(&self, next: i64, now: i64, missed: Missed) -> Option<i64> {
        (next <= now).then(|| match missed {
            Missed::All => next,
            Missed::Latest => self
                .find_latest(next, now)
                .map_or(next, |latest| latest.max(next)),
        })
    }

    fn find_latest(&self, next: i64, now: i64) -> Option<i64> {
        match self {
            Self::Every { period } => Some(now - now.checked_sub(next)? % period),
            Self::OnRequest => None,
            Self::Cron(cron, _) => cron.find_latest_time(now),
        }
    }

    /// What to log about a valid schedule that may not be the intended one. It continues "the cron
    /// expression".
    pub(crate) fn build_warning(&self, now: i64) -> Option<String> {
        match self {
            Self::Cron(cron, _) => cron.build_warning(now),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    const NEW_YORK: &str = "America/New_York";

    pub(super) fn parse_schedule(
        expression: &'static str,
        timezone: &'static str,
    ) -> Result<ParsedSchedule, ScheduleError> {
        ParsedSchedule::new(Schedule::Cron {
            expression,
            timezone,
        })
    }

    pub(super) fn parse_time(time: &str) -> i64 {
        time.parse::<Timestamp>().unwrap().as_millisecond()
    }

    #[track_caller]
    pub(super) fn assert_fires(
        expression: &'static str,
        zone: &'static str,
        after: &str,
        times: &[&str],
    ) {
        let schedule = parse_schedule(expression, zone).unwrap();
        let mut last = parse_time(after);
        for time in times {
            last = schedule.get_next_time(last).unwrap();
            let fired = Timestamp::from_millisecond(last).unwrap();
            assert_eq!(
                last,
                parse_time(time),
                "{expression} fired at {fired}, not {time}"
            );
        }
    }

    /// From Friday 1 January 2027, the days of that month on which a daily expression first fires.
    #[track_caller]
    fn assert_days(expression: &'static str, days: &[u8]) {
        let times: Vec<_> = days
            .iter()
            .map(|day| format!("2027-01-{day:02}T09:00Z"))
            .collect();
        let times: Vec<_> = times.iter().map(String::as_str).collect();
        assert_fires(expression, "UTC", "2027-01-01T00:00Z", &times);
    }

    #[track_caller]
    fn assert_rejected(expression: &'static str, reason: &str) {
        let error = parse_schedule(expression, "UTC").unwrap_err().to_string();
        assert!(
            error.contains(reason) && error.contains(expression),
            "{error}"
        );
    }

    #[test]
    fn interval_starts_immediately_and_keeps_its_phase() {
        let schedule = ParsedSchedule::new(Schedule::Every(Duration::from_secs(10))).unwrap();
        assert_eq!(schedule.get_first_time(1_234), Some(1_234));
        assert_eq!(schedule.get_next_time(1_234), Some(11_234));
        assert_eq!(schedule.get_next_time(i64::MAX), None);
        assert_eq!(schedule.get_due_time(11_234, 11_233, Missed::Latest), None);
        assert_eq!(
            schedule.get_due_time(11_234, 11_234, Missed::Latest),
            Some(11_234)
        );
        assert_eq!(
            schedule.get_due_time(11_234, 1_000_000, Missed::Latest),
            Some(991_234)
        );
        assert_eq!(
            schedule.get_due_time(11_234, 1_000_000, Missed::All),
            Some(11_234)
        );
    }

    #[test]
    fn out_of_range_interval_is_rejected() {
        for period in [Duration::from_micros(999), Duration::MAX] {
            assert!(
                ParsedSchedule::new(Schedule::Every(period))
                    .unwrap_err()
                    .to_string()
                    .contains("`every`")
            );
        }
    }

    #[test]
    fn first_cron_round_is_next_occurrence_in_time_zone() {
        let schedule = parse_schedule("0 2 * * *", "Asia/Shanghai").unwrap();
        let (today, tomorrow) = (
            parse_time("2027-01-01T18:00Z"),
            parse_time("2027-01-02T18:00Z"),
        );
        assert_eq!(schedule.get_first_time(today - 1), Some(today));
        assert_eq!(schedule.get_first_time(today + 1), Some(tomorrow));
        assert_eq!(schedule.get_next_time(today), Some(tomorrow));
    }

    #[test]
    fn five_fields_follow_unix() {
        assert_days("0 9 * * 1", &[4, 11]);
        assert_days("0 9 * * 0", &[3, 10]);
        assert_days("0 9 * * 7", &[3, 10]);
        assert_days("0 9 6 * MON", &[4, 6, 11]);
        assert_fires("@daily", "UTC", "2027-01-01T00:00Z", &["2027-01-02T00:00Z"]);
    }

    #[test]
    fn six_fields_follow_spring_and_quartz() {
        assert_days("0 0 9 * * ?", &[1, 2, 3]);
        assert_days("0 0 9 * * ? *", &[1, 2, 3]);
        assert_days("0 0 9 ? * MON-FRI", &[1, 4, 5, 6, 7, 8, 11]);
        assert_days("0 0 9 ? * fri-mon", &[1, 2, 3, 4, 8]);
        assert_days("0 0 9 ? * SAT,SUN", &[2, 3, 9]);
        assert_days("0 0 9 ? * MON-SUN", &[1, 2, 3, 4, 5, 6, 7]);
        assert_days("0 0 9 ? * FRI#3", &[15]);
        assert_days("0 0 9 ? * SUN#1", &[3]);
        assert_days("0 0 9 ? * FRIL", &[29]);
        assert_days("0 0 9 L * ?", &[31]);
        assert_days("0 0 9 8-14 * MON", &[11]);
        let times = [
            "2027-01-01T00:00:20Z",
            "2027-01-01T00:00:40Z",
            "2027-01-01T00:05:00Z",
        ];
        assert_fires("0/20 0/5 * * * ?", "UTC", "2027-01-01T00:00Z", &times);
    }

    #[test]
    fn day_or_weekday_that_starts_with_asterisk_needs_both() {
        assert_days("0 9 */2 * MON", &[11, 25]);
        assert_days("0 9 1-7 * */3", &[2, 3, 6]);
        assert_days("0 9 1-31/2 * MON", &[1, 3, 4, 5]);
    }

    #[test]
    fn numeric_weekday_that_quartz_would_not_accept_is_rejected() {
        for weekday in ["1", "2-6", "6#3", "MON#1,5", "*/2", "L", "MON-FRI/2"] {
            assert_rejected(
                format!("0 0 9 * * {weekday}").leak(),
                "write `?` as the day",
            );
        }
        for weekday in ["0", "0-4", "8", "2/0", "MON-FRI/0", "L2", "2-"] {
            assert_rejected(
                format!("0 0 9 ? * {weekday}").leak(),
                "from 1 (Sunday) to 7",
            );
        }
    }

    #[test]
    fn invalid_expression_or_zone_error_names_the_cause() {
        assert_rejected("0 9 * *", "needs five fields");
        assert_rejected("61 9 * * *", "is not valid");
        assert_rejected("*/0 9 * * *", "is not valid");
        assert_rejected("0 0 9 L-31 * ?", "is not valid");
        assert_rejected("0 0 22-24 * * ?", "is not valid");
        assert_rejected("0 0 9 * * ? 2030-2027", "is not valid");
        assert_rejected("0 0 9 * * ? * *", "needs five fields");
        assert_rejected("@reboot", "is not valid");
        assert_rejected("0 0 9 29 2 ? 2027", "never fires");
        assert_rejected("0 0 9 L-30 FEB ?", "never fires");
        assert_rejected("0 0 30 2 *", "never fires");
        assert_rejected("0 0 0 31 APR ?", "never fires");
        assert!(parse_schedule("0 0 29 2 *", "UTC").is_ok());
        assert!(
            parse_schedule("0 9 * * *", "Beijing")
                .unwrap_err()
                .to_string()
                .contains("IANA")
        );
    }

    #[test]
    fn time_in_dst_gap_fires_once_after_the_gap() {
        let times = ["2027-03-14T03:00-04:00", "2027-03-15T02:30-04:00"];
        assert_fires("30 2 * * *", NEW_YORK, "2027-03-13T02:30-05:00", &times);
        assert_fires(
            "0 30 2,14 * * ?",
            NEW_YORK,
            "2027-03-14T00:00-05:00",
            &times[..1],
        );
    }

    #[test]
    fn time_in_dst_overlap_fires_once() {
        let after = "2027-11-07T00:00-04:00";
        let first = "2027-11-07T01:30-04:00";
        assert_fires(
            "30 1 * * *",
            NEW_YORK,
            after,
            &[first, "2027-11-08T01:30-05:00"],
        );
        assert_fires(
            "30 1,13 * * *",
            NEW_YORK,
            after,
            &[first, "2027-11-07T13:30-05:00"],
        );
    }

    #[test]
    fn hourly_schedule_fires_every_hour_in_dst_overlap() {
        let times = [
            "2027-11-07T01:00-04:00",
            "2027-11-07T01:00-05:00",
            "2027-11-07T02:00-05:00",
        ];
        assert_fires("0 * * * *", NEW_YORK, "2027-11-07T00:00-04:00", &times);
    }

    #[test]
    fn latest_round_is_due_after_years_of_downtime() {
        let schedule = parse_schedule("* * * * * *", "UTC").unwrap();
        let (next, now) = (
            parse_time("2001-01-01T00:00Z"),
            parse_time("2027-06-01T12:00:00.999Z"),
        );
        assert_eq!(
            schedule.get_due_time(next, now, Missed::Latest),
            Some(now - 999)
        );
        assert_eq!(schedule.get_due_time(next, now, Missed::All), Some(next));
    }

    #[test]
    fn latest_round_matches_forward_iteration_across_dst_transitions() {
        for expression in [
            "30 2 * * *",
            "30 1 * * *",
            "15,45 1-3 * * *",
            "*/20 * * * *",
        ] {
            let schedule = parse_schedule(expression, NEW_YORK).unwrap();
            for midnight in [
                parse_time("2027-03-14T00:00-05:00"),
                parse_time("2027-11-07T00:00-04:00"),
            ] {
                let first = schedule.get_next_time(midnight - 3 * 86_400_000).unwrap();
                let mut latest = first;
                for now in (0..60).map(|step| midnight + step * 300_000) {
                    while let Some(next) =
                        schedule.get_next_time(latest).filter(|next| *next <= now)
                    {
                        latest = next;
                    }
                    let due = schedule.get_due_time(first, now, Missed::Latest);
                    assert_eq!(due, Some(latest), "{expression} at {now}");
                }
            }
        }
    }
}
