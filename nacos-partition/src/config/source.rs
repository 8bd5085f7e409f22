//! Collects settings from TOML text and the environment, with the origin of each.

use std::collections::BTreeMap;
use std::ffi::OsString;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::{ConfigError, Result};
use super::table::{Table, find_heading, format_heading, list_tables, normalize_name};
use crate::model::join_parts;

/// The groups of tables with headings of the form `[GROUP.NAME]`. Each `[[alerts]]` has its
/// number as its name.
const GROUPS: [&str; 3] = ["jobs", "databases", "alerts"];

/// The keys that take an array, normalized. Its items are joined with commas.
const LIST_KEYS: [&str; 3] = ["serveraddr", "replicas", "jobs"];

/// The tables that are set, by heading.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Source(pub BTreeMap<String, Table>);

// The values include passwords.
impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl Source {
    /// `file` names `text` in errors.
    pub fn parse(file: &str, text: &str) -> Result<Self> {
        let locate = |offset| {
            let line_breaks = text.bytes().take(offset).filter(|&byte| byte == b'\n');
            format!("{file}, line {}", line_breaks.count() + 1)
        };
        // The error's `Display` is not used: it prints the line, which may contain a password.
        let document = DeTable::parse(text).map_err(|error| {
            let problem = format!(
                "not valid TOML: {}. Write each key once, as key = \"value\" with ASCII spaces and \
                 quotes, or with 'single quotes' around a value that contains \\ or \"",
                error.message()
            );
            ConfigError::new(locate(error.span().map_or(0, |span| span.start)), problem)
        })?;
        // Scalars keep their source text, so `8` equals `"8"`, as in the environment.
        let read_scalar = |value: &Spanned<DeValue<'_>>| match value.get_ref() {
            DeValue::String(string) => Some(string.to_string()),
            DeValue::Array(_) | DeValue::Table(_) => None,
            _ => text.get(value.span()).map(String::from),
        };
        let mut tables = Vec::new();
        for (name, value) in document.get_ref() {
            let group = GROUPS
                .into_iter()
                .find(|group| *group == normalize_name(name.get_ref()));
            let get_origin = |name: &Spanned<_>| locate(name.span().start);
            match (group, value.get_ref()) {
                (Some("alerts"), DeValue::Array(items)) => {
                    for (number, item) in (1..).zip(items) {
                        tables.push((format!("{number}"), locate(item.span().start), group, item));
                    }
                }
                (Some("alerts"), _) => {
                    let problem = "write each alert under the heading [[alerts]]";
                    return Err(ConfigError::new(get_origin(name), problem));
                }
                (Some(_), DeValue::Table(members)) => {
                    for (name, value) in members {
                        tables.push((name.get_ref().to_string(), get_origin(name), group, value));
                    }
                }
                _ => tables.push((name.get_ref().to_string(), get_origin(name), None, value)),
            }
        }
        let mut source = Self::default();
        for (name, origin, group, value) in tables {
            let entries = value.get_ref().as_table();
            let entries = entries.ok_or_else(|| build_table_error(&name, &origin))?;
            let table = source.open_table(group, &name, &origin)?;
            for (key, value) in entries {
                let (key, origin) = (key.get_ref(), locate(key.span().start));
                let value = match value.get_ref().as_array() {
                    Some(items) if LIST_KEYS.contains(&&*normalize_name(key)) => {
                        let items: Option<Vec<_>> = items.iter().map(read_scalar).collect();
                        items.map(|items| items.join(","))
                    }
                    // The parts of a composite key.
                    Some(items) if matches!(&*normalize_name(key), "fromkey" | "tokey") => {
                        let items: Option<Vec<_>> = items.iter().map(read_scalar).collect();
                        items.map(join_parts)
                    }
                    _ => read_scalar(value),
                };
                let problem = match table.set(key, value.as_deref().unwrap_or(""), &origin)? {
                    Some(other) => format!("`{key}` is also set at {other}; keep one"),
                    None if value.is_some() => continue,
                    None => format!("`{key}` takes one value, not a list or table"),
                };
                return Err(ConfigError::new(origin, problem));
            }
        }
        Ok(source)
    }

    /// Applies variables such as `NACOS_PARTITION_DATABASE__URL`.
    pub fn apply_env(&mut self, env: impl IntoIterator<Item = (OsString, OsString)>) -> Result<()> {
        // Compose files and Helm charts pass an unset variable as an empty one.
        for (name, value) in env.into_iter().filter(|(_, value)| !value.is_empty()) {
            let name = name.to_string_lossy();
            let Some(path) = name.strip_prefix("NACOS_PARTITION_").map(str::to_lowercase) else {
                continue;
            };
            let origin = format!("environment variable {name}");
            let Some((table, key)) = path.rsplit_once("__") else {
                if path == "config" || is_kubernetes_variable(&path, &value.to_string_lossy()) {
                    continue;
                }
                let problem = "write a table, two underscores and a key, as in \
                               NACOS_PARTITION_DATABASE__URL or NACOS_PARTITION_JOBS__NAME__POLL, \
                               or name a file in NACOS_PARTITION_CONFIG";
                return Err(ConfigError::new(origin, problem));
            };
            let value = value.to_str();
            let value =
                value.ok_or_else(|| ConfigError::new(&origin, "the value must be UTF-8"))?;
            let table = match table.split_once("__") {
                Some((group, name)) if GROUPS.contains(&group) => {
                    self.open_table(Some(group), &self.resolve_name(group, name), &origin)?
                }
                _ => self.open_table(None, table, &origin)?,
            };
            table.set(key, value, &origin)?;
        }
        Ok(())
    }

    /// Returns `[name]`, or `[group.name]`. Creates it at `origin` if it is missing.
    pub fn open_table(
        &mut self,
        group: Option<&str>,
        name: &str,
        origin: &str,
    ) -> Result<&mut Table> {
        let (kind, heading) = match group {
            Some(group) => (format!("{group}.NAME"), format!("{group}.{name}")),
            None => (normalize_name(name), normalize_name(name)),
        };
        let table = list_tables().into_iter().find(|(other, _)| *other == kind);
        let (_, keys) = table.ok_or_else(|| build_table_error(name, origin))?;
        Ok(self.0.entry(heading.clone()).or_insert(Table {
            heading,
            origin: origin.into(),
            keys,
            settings: BTreeMap::new(),
        }))
    }

    pub fn list_group(&self, group: &str) -> impl Iterator<Item = (&str, &Table)> {
        self.0.iter().filter_map(move |(heading, table)| {
            Some((heading.strip_prefix(group)?.strip_prefix('.')?, table))
        })
    }

    /// The file's spelling of a name in `group`, since a variable cannot express `-` or letter case.
    fn resolve_name(&self, group: &str, name: &str) -> String {
        let names = self.list_group(group).map(|(other, _)| other);
        let matches = names.filter(|other| normalize_name(other) == normalize_name(name));
        matches
            .min_by_key(|other| *other != name)
            .unwrap_or(name)
            .into()
    }
}

fn build_table_error(name: &str, origin: &str) -> ConfigError {
    let headings = list_tables()
        .map(|(heading, _)| format_heading(heading))
        .join(", ");
    let heading = find_heading(name).filter(|_| !GROUPS.contains(&name));
    let problem = match heading.map(format_heading) {
        Some(heading) => format!("`{name}` belongs under the heading {heading}"),
        None => format!("`{name}` is not a table; the tables are {headings}"),
    };
    ConfigError::new(origin, problem)
}

/// Kubernetes sets variables in each pod for every service, such as `nacos-partition-admin`.
fn is_kubernetes_variable(path: &str, value: &str) -> bool {
    matches!(
        Vec::from_iter(path.split('_'))[..],
        [.., "service", "host" | "port"]
            | [.., "port", _, "tcp" | "udp" | "sctp"]
            | [.., "port", _, "tcp" | "udp" | "sctp", _]
    ) || path.contains("service_port_")
        || (path.ends_with("port") && value.contains("://"))
}
