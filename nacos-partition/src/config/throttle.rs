//! The `[throttle]` table.

use std::collections::BTreeMap;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::database::normalize_url;
use super::{ConfigError, DatabaseConfig, Table, value};

const MAX_REPLICA_COUNT: usize = 64;

#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub(crate) struct ThrottleConfig {
    #[serde(deserialize_with = "value::read_bool")]
    pub enabled: bool,
    #[serde(deserialize_with = "value::read_replica_lag")]
    pub max_replica_lag: Duration,
    /// `None` is 100 on MySQL, and no limit on PostgreSQL.
    #[serde(deserialize_with = "value::read_count")]
    pub max_active_sessions: Option<u32>,
    pub query: Option<String>,
    #[serde(rename = "replicas")]
    replica_list: SecretString,
    #[serde(skip)]
    pub replicas: Vec<ReplicaConfig>,
}

#[derive(Clone, Debug)]
pub(crate) struct ReplicaConfig {
    /// The `NAME` of the `[databases.NAME]` that it replicates. `None` applies it to every database.
    pub database: Option<String>,
    pub url: SecretString,
}

impl Default for ThrottleConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            max_replica_lag: Duration::from_secs(5),
            max_active_sessions: None,
            query: None,
            replica_list: SecretString::default(),
            replicas: Vec::new(),
        }
    }
}

impl ThrottleConfig {
    pub(super) fn from_table(
        table: &Table,
        databases: &BTreeMap<String, DatabaseConfig>,
    ) -> Result<Self, ConfigError> {
        let mut throttle: Self = table.deserialize()?;
        let entries = split_url_list(throttle.replica_list.expose_secret());
        if entries.len() > MAX_REPLICA_COUNT {
            let problem = format!("must have at most {MAX_REPLICA_COUNT} URLs");
            return Err(table.build_error("replicas", problem));
        }
        for (number, entry) in (1..).zip(&entries) {
            let replica = parse_replica(entry.trim(), databases);
            throttle.replicas.push(replica.map_err(|problem| {
                table.build_error("replicas", format!("entry {number} {problem}"))
            })?);
        }
        Ok(throttle)
    }
}

/// Splits at each comma before a URL, since a password may contain commas.
fn split_url_list(text: &str) -> Vec<String> {
    let mut entries: Vec<String> = Vec::new();
    for part in text.trim_end_matches(',').split_terminator(',') {
        match entries.last_mut() {
            Some(entry) if !part.contains("://") => entry.extend([",", part]),
            _ => entries.push(part.into()),
        }
    }
    entries
}

fn parse_replica(
    entry: &str,
    databases: &BTreeMap<String, DatabaseConfig>,
) -> Result<ReplicaConfig, String> {
    let (database, url) = match entry.split_once('=') {
        Some((name, url)) if !name.contains(':') => (Some(name.trim()), url.trim()),
        _ => (None, entry),
    };
    if database.is_some_and(|name| !databases.contains_key(name)) {
        return Err("has a name before `=` that is not that of a [databases.NAME]".into());
    }
    let url = normalize_url(url, None, None).map_err(|error| error.to_string())?;
    if !url.starts_with("mysql:") {
        return Err("must be a MySQL URL; a PostgreSQL primary reports its replicas itself".into());
    }
    Ok(ReplicaConfig {
        database: database.map(Into::into),
        url: url.into(),
    })
}
