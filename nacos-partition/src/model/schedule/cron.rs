//! Cron expressions in the dialects of Unix, Spring and Quartz.

use croner::parser::{CronParser, FixedTimeRule};
use croner::{Cron, Direction};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use super::quartz;

const DAY: usize = 3;
const MONTH: usize = 4;
const WEEKDAY: usize = 5;
const YEAR: usize = 6;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CronError {
    #[error(
        "needs five fields (minute, hour, day, month, weekday), six with seconds first, or seven \
         with the year last"
    )]
    FieldCount,
    #[error(
        "has a weekday that Spring (1 is Monday) and Quartz (1 is Sunday) interpret differently: \
         write names, such as MON-FRI or FRI#3, or write `?` as the day for Quartz's numbers"
    )]
    AmbiguousWeekday,
    #[error(
        "has a weekday that is not valid in Quartz, which numbers them from 1 (Sunday) to 7: \
         write names, such as MON-FRI or FRI#3"
    )]
    QuartzWeekday,
    #[error(
        "has `#` or `L` after a range of weekdays, where Quartz ignores it: remove it, or list \
         each weekday, such as MON#2,TUE#2"
    )]
    WeekdayRangeSuffix,
    #[error("is not valid: {0}")]
    Syntax(#[from] croner::errors::CronError),
    #[error("never fires: check that its day occurs in its month and year")]
    NeverFires,
}

/// A validated cron expression in a time zone.
#[derive(Clone, Debug)]
pub(crate) struct CronSchedule {
    /// One pattern. With `L-2` or the like, one for each month length from 28 to 31, which is
    /// `None` if such a month has no matching day.
    patterns: Box<[Option<Cron>]>,
    zone: TimeZone,
    /// How the fields were read that Spring and Quartz read differently.
    ambiguities: Vec<String>,
}

impl CronSchedule {
    pub(super) fn new(expression: &str, zone: TimeZone) -> Result<Self, CronError> {
        let expression = expression.to_ascii_uppercase();
        let mut fields = Vec::from_iter(expression.split_whitespace().map(str::to_owned));
        let mut ambiguities = Vec::new();
        let parser = CronParser::builder()
            // `0/5` for "from 0, every 5", as Spring and Quartz write it.
            .sloppy_ranges(true)
            // Lists of times, like single times, fire once across a DST transition.
            .fixed_time_rule(FixedTimeRule::NoWildcard);
        let parser = match &fields[..] {
            [alias] if alias.starts_with('@') => parser,
            [_, _, day, _, weekday] => {
                // Unix fires on either the day or the weekday, unless one of them starts with `*`.
                let needs_both = day.starts_with('*') || weekday.starts_with('*');
                fields.insert(0, "0".into());
                parser.dom_and_dow(needs_both)
            }
            [_, _, _, _, _, _] | [_, _, _, _, _, _, _] => {
                ambiguities = translate_quartz_fields(&mut fields)?;
                // Only names are left, so the latter just lets their ranges wrap, as in FRI-MON.
                parser.dom_and_dow(true).alternative_weekdays(true)
            }
            _ => return Err(CronError::FieldCount),
        };
        if fields.len() > 1 {
            for (text, field) in fields.iter_mut().zip(quartz::LEADING_FIELDS) {
                *text = field.expand_wrapped_ranges(text);
            }
        }
        let parse_fields = |fields: &[String]| parser.build().parse(&fields.join(" "));
        let patterns = match fields.get(DAY).filter(|days| days.contains("L-")).cloned() {
            None => Box::from([Some(parse_fields(&fields)?)]),
            Some(days) => (28..=31)
                .map(|month_length| {
                    fields[DAY] = quartz::resolve_last_day_offsets(&days, month_length)?;
                    Some(parse_fields(&fields))
                })
                .map(Option::transpose)
                .collect::<Result<_, _>>()?,
        };
        let schedule = Self {
            patterns,
            zone,
            ambiguities,
        };
        schedule.find_next_time(0).ok_or(CronError::NeverFires)?;
        Ok(schedule)
    }

    /// The first firing after `time`.
    pub(super) fn find_next_time(&self, time: i64) -> Option<i64> {
        self.find_time(time, Direction::Forward)
    }

    /// The last firing at or before `time`.
    pub(super) fn find_latest_time(&self, time: i64) -> Option<i64> {
        self.find_time(time, Direction::Backward)
    }

    fn find_time(&self, mut start: i64, direction: Direction) -> Option<i64> {
        let get_millis = |time: &ZonedDateTime| time.timestamp().as_millisecond();
        loop {
            let second = Timestamp::from_second(start.div_euclid(1000)).ok()?;
            let second = second.to_zoned_datetime(self.zone.clone());
            let candidates = Vec::from_iter(self.patterns.iter().map(|pattern| {
                match direction {
                    Direction::Forward => {
                        pattern.as_ref()?.find_next_occurrence(&second, false).ok()
                    }
                    Direction::Backward => (pattern.as_ref()?)
                        .find_previous_occurrence(&second, true)
                        .ok(),
                }
            }));
            let get_distance = |time: &&ZonedDateTime| get_millis(time).abs_diff(start);
            let nearest = candidates.iter().flatten().min_by_key(get_distance)?;
            // No nearer month has a firing. This one has if the pattern for its length finds one.
            let month = nearest.date().first_of_month();
            let index = (month.days_in_month() as usize - 28) % candidates.len();
            if let Some(time) = &candidates[index]
                && time.date().first_of_month() == month
            {
                return Some(get_millis(time));
            }
            let boundary = match direction {
                Direction::Forward => month.last_of_month().tomorrow().ok()?,
                Direction::Backward => month,
            };
            start = get_millis(&boundary.to_zoned_datetime(self.zone.clone()).ok()?) - 1;
        }
    }

    /// What an operator should check: an ambiguous field with the next firings, or that the
    /// expression's last year has passed.
    pub(super) fn build_warning(&self, now: i64) -> Option<String> {
        let Some(next_time) = self.find_next_time(now) else {
            return Some("has no firing left: its last one has passed".into());
        };
        if self.ambiguities.is_empty() {
            return None;
        }
        let times = std::iter::successors(Some(next_time), |time| self.find_next_time(*time));
        let times = times.take(5).filter_map(|time| {
            let time = Timestamp::from_millisecond(time).ok()?;
            let time = time.to_zoned_datetime(self.zone.clone());
            Some(time.strftime("%a %F %T%:z").to_string())
        });
        let (readings, times) = (
            self.ambiguities.join("; "),
            Vec::from_iter(times).join(", "),
        );
        Some(format!("{readings}. Its next firings are {times}"))
    }
}

/// Rewrites the weekday and the year of six or seven fields. Returns the ambiguous readings.
fn translate_quartz_fields(fields: &mut [String]) -> Result<Vec<String>, CronError> {
    let mut ambiguities = Vec::new();
    let weekdays = fields[WEEKDAY].clone();
    let is_range_with_suffix =
        |entry: &str| entry.contains('-') && (entry.contains('#') || entry.ends_with('L'));
    if weekdays.split(',').any(is_range_with_suffix) {
        return Err(CronError::WeekdayRangeSuffix);
    }
    if weekdays.split(',').any(quartz::is_ambiguous_weekday) {
        if fields[DAY] != "?" && fields.len() <= YEAR {
            return Err(CronError::AmbiguousWeekday);
        }
        let names = quartz::translate_weekdays(&weekdays).ok_or(CronError::QuartzWeekday)?;
        ambiguities.push(format!(
            "reads the weekday `{weekdays}` as Quartz does and Spring does not, as {names}"
        ));
        fields[WEEKDAY] = names;
    }
    let months = &fields[MONTH];
    if (months.split(',')).any(|entry| quartz::find_names_before_step(entry).is_some()) {
        ambiguities.push(format!(
            "applies the step of the month `{months}`, as Spring does and Quartz does not"
        ));
    }
    if let Some(years) = fields.get_mut(YEAR) {
        *years = quartz::translate_years(years);
    }
    Ok(ambiguities)
}
