//! Rewrites the parts of Quartz's syntax that `croner` lacks or reads differently.

const MONTHS: &[&str] = &[
    "JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC",
];
const WEEKDAYS: &[&str] = &["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];

/// The values of one field. `names` start at `min`.
pub(super) struct Field {
    min: usize,
    max: usize,
    names: &'static [&'static str],
}

/// The fields that precede the weekday, from the second to the month.
pub(super) const LEADING_FIELDS: [Field; 5] = [
    Field::new(0, 59, &[]),
    Field::new(0, 59, &[]),
    Field::new(0, 23, &[]),
    Field::new(1, 31, &[]),
    Field::new(1, 12, MONTHS),
];
const WEEKDAY: Field = Field::new(1, 7, WEEKDAYS);

impl Field {
    const fn new(min: usize, max: usize, names: &'static [&'static str]) -> Self {
        Self { min, max, names }
    }

    fn parse_value(&self, text: &str) -> Option<usize> {
        match self.names.iter().position(|name| *name == text) {
            Some(index) => Some(self.min + index),
            None => (text.parse().ok()).filter(|value| (self.min..=self.max).contains(value)),
        }
    }

    /// The values of `A`, `A-B` or `*`, with or without `/STEP`, and whether the range wraps.
    fn list_values(&self, entry: &str) -> Option<(Vec<usize>, bool)> {
        let (range, step) = match entry.split_once('/') {
            Some((range, step)) => (range, Some(step.parse().ok().filter(|step| *step > 0)?)),
            None => (entry, None),
        };
        let (first, last) = match (range.split_once('-'), range, step) {
            (Some((first, last)), ..) => (self.parse_value(first)?, self.parse_value(last)?),
            (None, "*" | "", Some(_)) => (self.min, self.max),
            (None, _, Some(_)) => (self.parse_value(range)?, self.max),
            (None, _, None) => (self.parse_value(range)?, self.parse_value(range)?),
        };
        let cycle = (first..=self.max).chain(self.min..first);
        let count = cycle.clone().position(|value| value == last)? + 1;
        let values = cycle.take(count).step_by(step.unwrap_or(1));
        Some((values.collect(), first > last))
    }

    /// Replaces each range that wraps, such as `22-2`, with its values.
    pub(super) fn expand_wrapped_ranges(&self, field: &str) -> String {
        let entries = field.split(',').map(|entry| match self.list_values(entry) {
            Some((values, true)) => join_entries(values.iter().map(usize::to_string)),
            _ => entry.to_owned(),
        });
        join_entries(entries)
    }
}

fn join_entries(entries: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(entries).join(",")
}

/// Whether an entry of the weekday field depends on the dialect. The 3 of `FRI#3` counts weeks, so
/// it does not. A step does: `*/2` starts from the dialect's first weekday.
pub(super) fn is_ambiguous_weekday(entry: &str) -> bool {
    let days = entry.split_once('#').map_or(entry, |(days, _)| days);
    days == "L" || days.contains(|character: char| character.is_ascii_digit())
}

/// Quartz's reading of a weekday field, with names only. Returns `None` if the field is invalid.
pub(super) fn translate_weekdays(field: &str) -> Option<String> {
    let translate_entry = |entry: &str| {
        if entry == "L" {
            return Some("SAT".to_owned());
        } else if !is_ambiguous_weekday(entry) {
            return Some(entry.to_owned());
        }
        let (days, suffix) = entry.split_at(entry.find(['#', 'L']).unwrap_or(entry.len()));
        WEEKDAY.list_values(days)?;
        // Quartz ignores a step that follows a name.
        let days = find_names_before_step(days).unwrap_or(days);
        let (values, _) = WEEKDAY.list_values(days)?;
        let format_value = |value: usize| format!("{}{suffix}", WEEKDAYS[value - 1]);
        Some(join_entries(values.into_iter().map(format_value)))
    };
    let entries: Option<Vec<_>> = field.split(',').map(translate_entry).collect();
    entries.map(join_entries)
}

/// The `MON-FRI` of `MON-FRI/2`.
pub(super) fn find_names_before_step(entry: &str) -> Option<&str> {
    let (range, _) = entry.split_once('/')?;
    range.starts_with(char::is_alphabetic).then_some(range)
}

/// Replaces `L-2` and `L-2W` with their days in a month of `month_length` days. Returns `None` if
/// that leaves no day.
pub(super) fn resolve_last_day_offsets(field: &str, month_length: u8) -> Option<String> {
    let resolve_entry = |entry: &str| {
        let (day, suffix) = entry
            .strip_suffix('W')
            .map_or((entry, ""), |day| (day, "W"));
        match day.strip_prefix("L-").map(str::parse::<u8>) {
            Some(Ok(offset @ ..=30)) => {
                (offset < month_length).then(|| format!("{}{suffix}", month_length - offset))
            }
            _ => Some(entry.to_owned()),
        }
    };
    let entries = Vec::from_iter(field.split(',').filter_map(resolve_entry));
    (!entries.is_empty()).then(|| join_entries(entries))
}

/// Starts each `*/STEP` of the year field at 1970.
pub(super) fn translate_years(field: &str) -> String {
    join_entries(field.split(',').map(|entry| match entry.split_once('/') {
        Some(("*" | "", step)) => format!("1970/{step}"),
        _ => entry.to_owned(),
    }))
}
