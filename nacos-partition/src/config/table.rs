//! One table of settings. Its keys are the fields of the struct that serde reads it into.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::Display;

use serde::de::value::{Error, MapDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, Visitor};

use super::alerts::AlertKeys;
use super::error::{ConfigError, Result};
use super::{AdminConfig, DatabaseConfig, JobConfig, NacosConfig, NodeConfig, ThrottleConfig};
use crate::model::NO_VALUE;

/// The names that Spring and the Nacos SDKs use for this library's keys, normalized.
const ALIASES: [(&str, &str); 5] = [
    ("clustername", "cluster"),
    ("groupname", "group"),
    ("namespaceid", "namespace"),
    ("servicename", "service"),
    ("user", "username"),
];

/// The keys that may be [`NO_VALUE`], which overrides a value of a lower layer.
const OPTIONAL_KEYS: [&str; 7] = [
    "rate", "deadline", "from_key", "to_key", "every", "cron", "max_lag",
];

pub(super) type Keys = &'static [&'static str];

/// The heading and the keys of each table.
pub(super) fn list_tables() -> [(&'static str, Keys); 8] {
    [
        ("nacos", list_fields::<NacosConfig>()),
        ("database", list_fields::<DatabaseConfig>()),
        ("node", list_fields::<NodeConfig>()),
        ("admin", list_fields::<AdminConfig>()),
        ("databases.NAME", list_fields::<DatabaseConfig>()),
        ("jobs.NAME", list_fields::<JobConfig>()),
        ("throttle", list_fields::<ThrottleConfig>()),
        ("alerts.NAME", list_fields::<AlertKeys>()),
    ]
}

/// The heading as it is written in the file.
pub(super) fn format_heading(heading: &str) -> String {
    match heading.starts_with("alerts.") {
        true => "[[alerts]]".into(),
        false => format!("[{heading}]"),
    }
}

/// Makes `server_addr`, `server-addr` and `serverAddr` equal.
pub(super) fn normalize_name(name: &str) -> String {
    name.replace(['_', '-'], "").to_lowercase()
}

/// The heading of the first table that has the key `name`.
pub(super) fn find_heading(name: &str) -> Option<&'static str> {
    let mut tables = list_tables().into_iter();
    tables.find_map(|(heading, keys)| find_key(keys, name).and(Some(heading)))
}

fn find_key(keys: Keys, name: &str) -> Option<&'static str> {
    let name = normalize_name(name);
    let alias = ALIASES.iter().find(|(alias, _)| *alias == name);
    let name = alias.map_or(name.as_str(), |(_, key)| key);
    keys.iter().copied().find(|key| normalize_name(key) == name)
}

#[derive(Clone, PartialEq)]
pub(super) struct Table {
    pub heading: String,
    /// The line or variable that created the table.
    pub origin: String,
    pub keys: Keys,
    /// The text and the origin of each value.
    pub settings: BTreeMap<&'static str, (String, String)>,
}

impl Table {
    /// Sets the key `name`, and returns the origin of the value that this replaces.
    pub fn set(&mut self, name: &str, text: &str, origin: &str) -> Result<Option<String>> {
        let Some(key) = find_key(self.keys, name) else {
            let hint = match find_heading(name) {
                Some(heading) => format!("it belongs under {}", format_heading(heading)),
                None => format!("the keys are {}", self.keys.join(", ")),
            };
            let heading = format_heading(&self.heading);
            let problem = format!("{heading} has no key `{name}`; {hint}");
            return Err(ConfigError::new(origin, problem));
        };
        let previous = self.settings.insert(key, (text.into(), origin.into()));
        Ok(previous.map(|(_, origin)| origin))
    }

    /// Passes each nonempty value to serde as a string. Every field must accept a string, since
    /// serde's own type errors quote the value.
    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T> {
        let mut values = Vec::new();
        for (&key, (text, origin)) in &self.settings {
            // A variable that is read from a file usually ends in a line break.
            let text = text.trim_end_matches(['\r', '\n']);
            let is_sql_whitespace = |c: char| key == "query" && c.is_ascii_whitespace();
            if text.contains(|c: char| c.is_control() && !is_sql_whitespace(c)) {
                let problem =
                    "contains a control character; put a value with \\ in 'single quotes'";
                return Err(self.build_error(key, problem));
            }
            // Only the variable can set a value that contains a literal `${...}`. In `shards`, it
            // is an inline expression.
            let variable = self.get_variable_name(key);
            if let Some((_, suffix)) = text.split_once("${")
                && suffix.contains('}')
                && key != "shards"
                && !origin.ends_with(&variable)
            {
                let problem = "contains a ${...} placeholder, which is not expanded";
                return Err(self.build_error(key, format!("{problem}; set {variable} instead")));
            }
            let is_secret = matches!(key, "password" | "token");
            let text = if is_secret { text } else { text.trim() };
            let is_removed = OPTIONAL_KEYS.contains(&key) && text.eq_ignore_ascii_case(NO_VALUE);
            values
                .extend((!text.is_empty() && !is_removed).then(|| (key, toml::Value::from(text))));
        }
        let last_key = Cell::new("");
        let values = values.into_iter().inspect(|(key, _)| last_key.set(key));
        T::deserialize(MapDeserializer::new(values))
            .map_err(|error: toml::de::Error| self.build_error(last_key.get(), error.message()))
    }

    /// An error at the origin of `key`, or of the table if `key` is not set.
    pub fn build_error(&self, key: &str, problem: impl Display) -> ConfigError {
        let origin = self
            .settings
            .get(key)
            .map_or(&self.origin, |value| &value.1);
        ConfigError::new(origin, format!("`{}.{key}` {problem}", self.heading))
    }

    /// Fails if `value`, which was read from `key`, is empty.
    pub fn require_key(&self, key: &str, value: &str, example: &str) -> Result<()> {
        if !value.is_empty() {
            return Ok(());
        }
        let (heading, variable) = (format_heading(&self.heading), self.get_variable_name(key));
        let hint = format!("write {key} = \"{example}\" under {heading}, or set {variable}");
        Err(self.build_error(key, format!("is missing; {hint}")))
    }

    fn get_variable_name(&self, key: &str) -> String {
        let table = self.heading.replace('.', "__").replace('-', "_");
        format!("NACOS_PARTITION_{table}__{key}").to_uppercase()
    }
}

/// The field names that `#[derive(Deserialize)]` passes to a deserializer.
pub(super) fn list_fields<T: DeserializeOwned>() -> Keys {
    struct FieldRecorder<'a>(&'a mut Keys);

    impl<'de> Deserializer<'de> for FieldRecorder<'_> {
        type Error = Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
            Err(Error::custom("no input"))
        }

        fn deserialize_struct<V>(self, _: &str, fields: Keys, visitor: V) -> Result<V::Value, Error>
        where
            V: Visitor<'de>,
        {
            *self.0 = fields;
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut fields: Keys = &[];
    T::deserialize(FieldRecorder(&mut fields)).ok();
    fields
}
