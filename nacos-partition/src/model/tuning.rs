//! A job's options that may change at run time, and where their values come from.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::civil;
use serde::{Deserialize, Serialize};

use super::{JobSettings, Key, KeyKind, Missed, ParsedSchedule, TimeKind, WindowEnd};

/// The least default `poll` for each of a job's shards in one database. It bounds the statements
/// that idle shards cost that database.
const POLL_TIME_PER_SHARD: Duration = Duration::from_millis(5);

/// The value that removes a limit which a lower layer has set.
pub(crate) const NO_VALUE: &str = "none";

/// The texts that `tune` has stored, by option name.
pub(crate) type TunedValues = BTreeMap<String, String>;

/// Where the value of a setting comes from. Each source overrides those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SettingSource {
    /// The library's default.
    Default,
    /// The job's `#[partitioned_job]`.
    Attribute,
    /// `Nacos.toml`, or the configuration that the program has passed to the builder.
    File,
    /// An environment variable.
    Environment,
    /// The config item that `[nacos] data_id` names.
    Nacos,
    /// The `tune` command, the dashboard or `Control::tune`.
    Tune,
}

impl std::fmt::Display for SettingSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// What a node tells operators about a job's settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SettingsReport {
    /// The options that are not at their defaults.
    pub values: BTreeMap<String, (String, SettingSource)>,
    /// The changes that the node has not applied, and why.
    pub problems: Vec<String>,
}

impl SettingsReport {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.problems.is_empty()
    }

    /// Whether the node's values from `tune` are exactly `tuned_values`.
    pub fn has_tuned_values(&self, tuned_values: &TunedValues) -> bool {
        let values = self.values.iter();
        let values = values.filter(|(_, (_, source))| *source == SettingSource::Tune);
        (values.map(|(name, (text, _))| (name, text))).eq(tuned_values)
    }
}

/// `from_key` and `to_key`, both inclusive.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct KeyRange<K = Key> {
    pub from: Option<K>,
    pub to: Option<K>,
}

impl<K> Default for KeyRange<K> {
    fn default() -> Self {
        Self {
            from: None,
            to: None,
        }
    }
}

impl<K> KeyRange<K> {
    pub fn is_bounded(&self) -> bool {
        self.from.is_some() || self.to.is_some()
    }
}

impl KeyRange {
    /// Lets a scan of integer keys omit the windows outside the range. A window that starts at
    /// `None` starts at `from`, and one that ends after a row count ends at `to` at the latest.
    pub fn clamp_window<'a>(
        &self,
        after: Option<&'a Key>,
        end: &WindowEnd,
        row_count: usize,
    ) -> (Option<&'a Key>, WindowEnd) {
        let is_before = matches!((after, &self.from), (Some(Key::Int(after)), Some(Key::Int(from))) if after < from);
        let is_outside = match (end, &self.to) {
            (WindowEnd::Key(Key::Int(end)), Some(Key::Int(to))) if end > to => true,
            (WindowEnd::Key(_), _) => is_before,
            _ => false,
        };
        match is_outside {
            true => (after.filter(|_| !is_before), WindowEnd::RowCount(row_count)),
            false => (after.filter(|_| !is_before), end.clone()),
        }
    }
}

/// A key may hold a time that no calendar has, such as a zero date. As a bound it is a typing error,
/// which MariaDB would read as another time.
fn has_valid_times(kind: KeyKind, key: &Key) -> bool {
    (kind.get_parts().iter().zip(key.parts())).all(|(kind, part)| {
        let text = part.to_string();
        match kind {
            KeyKind::Time(TimeKind::TimeOfDay) => text.parse::<civil::Time>().is_ok(),
            KeyKind::Time(_) => text
                .trim_end_matches('Z')
                .parse::<civil::DateTime>()
                .is_ok(),
            _ => true,
        }
    })
}

impl KeyRange<String> {
    /// `key_name` is the job's `key` option. The error is a message.
    pub fn parse_keys(&self, kind: KeyKind, key_name: &str) -> Result<KeyRange, String> {
        let parse_bound = |option: &str, text: &str| {
            let key = match kind.is_number() {
                // TOML allows `1_000_000`.
                true => kind.parse_key(&text.replace('_', "")),
                false => kind.parse_key(text),
            };
            key.filter(|key| has_valid_times(kind, key)).ok_or_else(|| match kind.get_parts().len() {
                1 => format!("`{option}` is not a value of the key column `{key_name}`"),
                count => format!(
                    "`{option}` must be {count} values of the key `{key_name}`, separated by spaces"
                ),
            })
        };
        let [from, to] = [("from_key", &self.from), ("to_key", &self.to)]
            .map(|(option, text)| text.as_ref().map(|it| parse_bound(option, it)).transpose());
        let (from, to) = (from?, to?);
        // Only the database can compare the other kinds.
        let is_comparable = |part: &KeyKind| part.is_number() || *part == KeyKind::Bytes;
        if kind.get_parts().iter().all(is_comparable) && to.is_some() && from > to {
            return Err("`from_key` is above `to_key`, so no row could run".into());
        }
        Ok(KeyRange { from, to })
    }
}

impl std::fmt::Display for KeyRange<String> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [from, to] = [&self.from, &self.to].map(|bound| bound.as_deref().unwrap_or(NO_VALUE));
        write!(f, "from_key={from} to_key={to}")
    }
}

/// The validated result of all of a job's layers.
#[derive(Clone, Debug)]
pub(crate) struct JobOptions {
    pub settings: JobSettings,
    pub has_default_poll: bool,
    /// `None` for a job without rounds.
    pub schedule: Option<(ParsedSchedule, Missed)>,
    pub key_range: KeyRange<String>,
}

impl JobOptions {
    /// The settings and the schedule of one engine. For a shard, `shard_count` is the number of the
    /// job's shards in its database.
    pub fn build_engine_options(
        &self,
        shard_count: Option<u32>,
    ) -> (JobSettings, Option<(ParsedSchedule, Missed)>) {
        let (mut settings, mut schedule) = (self.settings.clone(), self.schedule.clone());
        if let Some(shard_count) = shard_count {
            if self.has_default_poll {
                settings.poll = settings.poll.max(POLL_TIME_PER_SHARD * shard_count);
            }
            // A shard has the rounds that its root opens.
            schedule = schedule.map(|(_, missed)| (ParsedSchedule::OnRequest, missed));
        }
        (settings, schedule)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_range(kind: KeyKind, from: &str, to: &str) -> Result<KeyRange, String> {
        let [from, to] = [from, to].map(|text| (!text.is_empty()).then(|| text.to_owned()));
        KeyRange { from, to }.parse_keys(kind, "id")
    }

    #[test]
    fn bounds_are_parsed_as_the_kind_of_the_key() {
        let range = parse_range(KeyKind::Int, "-5", "1_000").unwrap();
        assert_eq!(
            (range.from, range.to),
            (Some((-5).into()), Some(1000.into()))
        );
        let range = parse_range(KeyKind::Text, "b_1", "").unwrap();
        assert_eq!((range.from, range.to), (Some("b_1".into()), None));
        let kind = KeyKind::from_parts(vec![KeyKind::Int, KeyKind::Text]);
        let range = parse_range(kind, "", "7 'a b'").unwrap();
        assert_eq!(range.to, Some((7, "a b").into()));
        assert!(parse_range(kind, "7", "").unwrap_err().contains("2 values"));
        assert!(parse_range(KeyKind::Time(TimeKind::Date), "2027-01-31", "").is_ok());
        assert!(parse_range(KeyKind::Time(TimeKind::Date), "2027-13-45", "").is_err());
        assert!(parse_range(KeyKind::Time(TimeKind::Instant), "2027-01-08 10:00+08", "").is_ok());
        let error = parse_range(KeyKind::Int, "", "1 OR 1=1").unwrap_err();
        assert_eq!(error, "`to_key` is not a value of the key column `id`");
    }

    #[test]
    fn integer_windows_outside_the_range_are_replaced() {
        let range = parse_range(KeyKind::Int, "100", "200").unwrap();
        let clamp = |after: i64, end: i64| {
            let (after, end) = (Key::from(after), WindowEnd::Key(end.into()));
            let (after, end) = range.clamp_window(Some(&after), &end, 32);
            (after.cloned(), end)
        };
        assert_eq!(clamp(10, 50), (None, WindowEnd::RowCount(32)));
        assert_eq!(
            clamp(100, 200),
            (Some(100.into()), WindowEnd::Key(200.into()))
        );
        assert_eq!(clamp(150, 201), (Some(150.into()), WindowEnd::RowCount(32)));
    }

    #[test]
    fn reversed_bounds_are_refused_unless_only_the_database_can_compare_them() {
        assert!(parse_range(KeyKind::Int, "10", "9").is_err());
        assert!(parse_range(KeyKind::Int, "9", "9").is_ok());
        assert!(parse_range(KeyKind::Int, "9", "").is_ok());
        assert!(parse_range(KeyKind::Text, "a", "B").is_ok());
    }
}
