//! The values that one source gives a job's tuning options, and how sources override each other.

use std::collections::BTreeMap;

use super::error::{ConfigError, Result};
use super::source::Source;
use super::table::Table;
use super::tuning::is_tunable;
use crate::model::SettingSource;

/// Either replaces both of a lower layer.
const SCHEDULE_KEYS: [&str; 2] = ["every", "cron"];

/// Holds the longest key, as hexadecimal digits.
const MAX_VALUE_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
struct LayerValue {
    text: String,
    source: SettingSource,
    /// The line or variable, for errors.
    origin: String,
}

/// Unparsed values, by option name. An empty one removes the option from a lower layer.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Layer(BTreeMap<&'static str, LayerValue>);

impl Layer {
    /// Fails if a name is not that of a tuning option, or is repeated.
    pub fn from_values(
        job: &str,
        source: SettingSource,
        values: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self> {
        let (mut tables, origin) = (Source::default(), source.to_string());
        let table = tables.open_table(Some("jobs"), job, &origin)?;
        for (name, text) in values {
            let (name, text) = (name.as_ref(), text.as_ref());
            if name.len().max(text.len()) > MAX_VALUE_BYTES {
                let problem =
                    format!("a name or value exceeds the limit of {MAX_VALUE_BYTES} bytes");
                return Err(ConfigError::new(origin, problem));
            }
            let problem = match table.set(name, text, &origin) {
                Ok(Some(_)) => format!("`{name}` is given twice"),
                Ok(None) if table.settings.keys().all(|key| is_tunable(key)) => continue,
                _ => {
                    let names =
                        Vec::from_iter(table.keys.iter().copied().filter(|it| is_tunable(it)));
                    format!(
                        "`{name}` cannot be tuned; the options are {}",
                        names.join(", ")
                    )
                }
            };
            return Err(ConfigError::new(origin, problem));
        }
        Ok(Self::collect_values(table, source))
    }

    /// The tuning options of a `[jobs.NAME]` table, in which an empty value counts as omitted.
    pub(super) fn from_table(table: &Table, source: SettingSource) -> Self {
        let mut layer = Self::collect_values(table, source);
        layer.0.retain(|_, value| !value.text.is_empty());
        layer
    }

    fn collect_values(table: &Table, source: SettingSource) -> Self {
        let tunable = table.settings.iter().filter(|(key, _)| is_tunable(key));
        let build_entry = |(&key, (text, origin)): (&&'static str, &(String, String))| {
            let value = LayerValue {
                text: text.trim().into(),
                source: match origin.starts_with("environment variable ") {
                    true => SettingSource::Environment,
                    false => source,
                },
                origin: origin.clone(),
            };
            (key, value)
        };
        Self(tunable.map(build_entry).collect())
    }

    /// Applies `layers` in order, so that a later one wins.
    pub fn merge_layers<'a>(layers: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut merged = BTreeMap::new();
        for Self(values) in layers {
            let has_value = |key| values.get(key).is_some_and(|it| !it.text.is_empty());
            if SCHEDULE_KEYS.into_iter().any(has_value) {
                merged.retain(|key, _| !SCHEDULE_KEYS.contains(key));
            }
            merged.extend(values.clone());
            merged.retain(|_, value: &mut LayerValue| !value.text.is_empty());
        }
        Self(merged)
    }

    /// The name, the text and the source of each value.
    pub fn list_values(&self) -> impl Iterator<Item = (&'static str, &str, SettingSource)> {
        (self.0.iter()).map(|(key, value)| (*key, value.text.as_str(), value.source))
    }

    /// The table `[jobs.job]` with these values.
    pub(super) fn build_table(&self, job: &str) -> Result<Table> {
        let mut tables = Source::default();
        let table = tables.open_table(Some("jobs"), job, "settings")?;
        for (key, value) in &self.0 {
            table.set(key, &value.text, &value.origin)?;
        }
        Ok(table.clone())
    }
}
