//! What a running node reads again: its file, and the Nacos config item.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::error::{ConfigError, Result};
use super::source::Source;
use super::tuning::is_tunable;
use super::{Config, JobConfig, Layer, ThrottleConfig, check_size};
use crate::model::SettingSource;

/// Whether the config item may set `key`. None of these holds SQL or an address.
fn is_item_key(heading: &str, key: &str) -> bool {
    match heading {
        "throttle" => matches!(key, "enabled" | "max_replica_lag" | "max_active_sessions"),
        _ => heading.starts_with("jobs.") && is_tunable(key),
    }
}

impl Source {
    fn get_job_layer(&self, job: &str, source: SettingSource) -> Layer {
        let table = self.0.get(&format!("jobs.{job}"));
        table.map_or_default(|table| Layer::from_table(table, source))
    }

    /// The heading, key and text of each value that only start-up reads.
    fn list_startup_values(&self) -> BTreeSet<(&str, &str, &str)> {
        let mut values = BTreeSet::new();
        for (heading, table) in &self.0 {
            for (&key, (text, _)) in &table.settings {
                let is_live = is_item_key(heading, key) || (heading == "node" && key == "weight");
                if !is_live && !text.is_empty() {
                    values.insert((heading.as_str(), key, text.as_str()));
                }
            }
        }
        values
    }
}

impl Config {
    pub(crate) fn get_job_layer(&self, job: &str) -> Layer {
        self.source.get_job_layer(job, SettingSource::File)
    }

    /// Whether both have the same text for each key.
    pub(crate) fn has_same_source(&self, other: &Self) -> bool {
        self.source == other.source
    }

    /// The keys that only start-up reads, and whose values differ in `edited`.
    pub(crate) fn list_restart_keys(&self, edited: &Self) -> BTreeSet<String> {
        let [old, new] = [self, edited].map(|config| config.source.list_startup_values());
        let differences = old.symmetric_difference(&new);
        BTreeSet::from_iter(differences.map(|(heading, key, _)| format!("{heading}.{key}")))
    }
}

/// The validated content of the config item that `[nacos] data_id` names. The default is a missing one.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct ConfigItem(Arc<Source>);

impl ConfigItem {
    pub fn parse(data_id: &str, content: &[u8]) -> Result<Self> {
        let origin = &format!("Nacos config item {data_id}");
        check_size(origin, content.len())?;
        let text = str::from_utf8(content).map_err(|_| ConfigError::new(origin, "is not UTF-8"))?;
        let source = Source::parse(origin, text)?;
        for (heading, table) in &source.0 {
            if let Some(key) = table.settings.keys().find(|key| !is_item_key(heading, key)) {
                let problem = "can be set only in Nacos.toml; a config item has the tuning options \
                               of [jobs.NAME] and the limits of [throttle]";
                return Err(table.build_error(key, problem));
            }
        }
        for (_, table) in source.list_group("jobs") {
            table.deserialize::<JobConfig>()?;
        }
        if let Some(table) = source.0.get("throttle") {
            table.deserialize::<ThrottleConfig>()?;
        }
        Ok(Self(source.into()))
    }

    pub fn get_job_layer(&self, job: &str) -> Layer {
        self.0.get_job_layer(job, SettingSource::Nacos)
    }

    /// The `[throttle]` of `file`, with the limits that this item sets.
    pub fn override_throttle(&self, file: &Config) -> ThrottleConfig {
        let mut throttle = file.throttle.clone();
        let Some(table) = self.0.0.get("throttle") else {
            return throttle;
        };
        let limits: ThrottleConfig = table.deserialize().expect("`parse` has validated it");
        let has_value = |key| {
            table
                .settings
                .get(key)
                .is_some_and(|(text, _)| !text.trim().is_empty())
        };
        if has_value("enabled") {
            throttle.enabled = limits.enabled;
        }
        if has_value("max_replica_lag") {
            throttle.max_replica_lag = limits.max_replica_lag;
        }
        throttle.max_active_sessions = limits.max_active_sessions.or(throttle.max_active_sessions);
        throttle
    }

    pub fn list_job_names(&self) -> impl Iterator<Item = &str> {
        self.0.list_group("jobs").map(|(name, _)| name)
    }
}
