//! The `[[alerts]]` tables.

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::Url;

use super::{ConfigError, Table, value};

const MAX_KEYWORD_BYTES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AlertKind {
    DingTalk,
    Feishu,
    WeCom,
    Slack,
    Webhook,
}

impl AlertKind {
    pub(super) fn from_name(name: &str) -> Option<Self> {
        match name.to_lowercase().as_str() {
            "dingtalk" => Some(Self::DingTalk),
            "feishu" | "lark" => Some(Self::Feishu),
            "wecom" => Some(Self::WeCom),
            "slack" => Some(Self::Slack),
            "webhook" => Some(Self::Webhook),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Language {
    #[default]
    English,
    Chinese,
}

impl Language {
    pub(super) fn from_tag(tag: &str) -> Option<Self> {
        match tag.to_lowercase().split(['-', '_']).next()? {
            "en" => Some(Self::English),
            "zh" => Some(Self::Chinese),
            _ => None,
        }
    }
}

/// The keys of the table, before they are checked against each other.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct AlertKeys {
    #[serde(deserialize_with = "value::read_alert_kind")]
    kind: Option<AlertKind>,
    url: SecretString,
    secret: Option<SecretString>,
    keyword: Option<String>,
    jobs: String,
    #[serde(deserialize_with = "value::read_language")]
    language: Language,
}

#[derive(Clone, Debug)]
pub(crate) struct AlertConfig {
    /// Names the table in messages, as `alerts.1`.
    pub heading: String,
    pub kind: AlertKind,
    /// A valid HTTP or HTTPS URL.
    pub url: SecretString,
    pub secret: Option<SecretString>,
    pub keyword: Option<String>,
    /// Empty for all jobs.
    pub jobs: Vec<String>,
    pub language: Language,
}

impl AlertConfig {
    pub(super) fn from_table(table: &Table) -> Result<Self, ConfigError> {
        let keys: AlertKeys = table.deserialize()?;
        let Some(kind) = keys.kind else {
            let problem = "is missing; choose dingtalk, feishu, wecom, slack or webhook";
            return Err(table.build_error("kind", problem));
        };
        let url = keys.url.expose_secret();
        table.require_key("url", url, "https://example.com/hook")?;
        if !Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            return Err(table.build_error("url", "must be a URL with https:// or http://"));
        }
        if keys.secret.is_some() && matches!(kind, AlertKind::WeCom | AlertKind::Slack) {
            let problem = "has no effect, since WeCom and Slack take no signature; remove it";
            return Err(table.build_error("secret", problem));
        }
        if keys.keyword.as_ref().map_or(0, String::len) > MAX_KEYWORD_BYTES {
            let problem = format!("must have at most {MAX_KEYWORD_BYTES} bytes");
            return Err(table.build_error("keyword", problem));
        }
        let jobs = keys.jobs.split(',').map(str::trim);
        Ok(Self {
            heading: table.heading.clone(),
            kind,
            url: keys.url,
            secret: keys.secret,
            keyword: keys.keyword,
            jobs: jobs.filter(|it| !it.is_empty()).map(Into::into).collect(),
            language: keys.language,
        })
    }
}
