//! The `[database]` and `[databases.NAME]` tables, whose URLs are rewritten into the form that sqlx reads.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::Url;

use super::error::ValueError;
use super::url_params::{Server, translate_params};
use super::{ConfigError, Table, value};

const FORMAT_ERROR: &str = "must look like \"postgres://user:password@host:5432/database\" (or mysql://), \
                    with one host, or \"sqlite://file.db\"";

/// The `ConnectOptions` of the application's pool. `Debug` does not print them.
pub(crate) type PoolOptions = Arc<dyn Any + Send + Sync>;

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct DatabaseConfig {
    /// The `NAME` of `[databases.NAME]`, or `None` for `[database]`.
    #[serde(skip)]
    pub name: Option<String>,
    /// Begins with `postgres://`, `mysql://` or `sqlite:`, and includes the credentials.
    #[serde(default)]
    pub url: SecretString,
    /// If set, `url` only describes the server, and has no password.
    #[serde(skip)]
    pub pool_options: Option<PoolOptions>,
    username: Option<String>,
    password: Option<SecretString>,
    #[serde(default = "get_default_max_connections")]
    #[serde(deserialize_with = "value::read_connections")]
    pub max_connections: u32,
    #[serde(default = "get_default_max_connection_age")]
    #[serde(deserialize_with = "value::read_connection_age")]
    pub max_connection_age: Duration,
    #[serde(default, deserialize_with = "value::read_timezone")]
    pub timezone: Option<String>,
}

fn get_default_max_connections() -> u32 {
    20
}

fn get_default_max_connection_age() -> Duration {
    Duration::from_mins(5)
}

impl DatabaseConfig {
    pub(super) fn from_table(table: &Table) -> Result<Self, ConfigError> {
        let mut database: Self = table.deserialize()?;
        database.name = table.heading.strip_prefix("databases.").map(Into::into);
        let is_valid = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        if let Some(name) = &database.name
            && (name.is_empty() || !name.chars().all(is_valid))
        {
            let problem =
                "the NAME of [databases.NAME] must consist of ASCII letters, digits, `_` and `-`";
            return Err(ConfigError::new(&table.origin, problem));
        }
        let url = database.url.expose_secret();
        table.require_key("url", url, "postgres://app@localhost/shop")?;
        let password = database.password.as_ref().map(ExposeSecret::expose_secret);
        let url = normalize_url(url, database.username.as_deref(), password);
        database.url = url.map_err(|error| table.build_error("url", error))?.into();
        Ok(database)
    }

    pub fn format_heading(&self) -> String {
        match &self.name {
            Some(name) => format!("[databases.{name}]"),
            None => "[database]".into(),
        }
    }

    /// The full name of `key` for messages, such as `databases.ds_0.url`.
    pub fn format_key(&self, key: &str) -> String {
        match &self.name {
            Some(name) => format!("databases.{name}.{key}"),
            None if key == "url" && self.pool_options.is_some() => "builder().pool(..)".into(),
            None => format!("database.{key}"),
        }
    }

    /// The URL for messages: without its password and parameters.
    pub fn get_redacted_url(&self) -> String {
        let url = self.url.expose_secret();
        let url = url.split_once('?').map_or(url, |(address, _)| address);
        match Url::parse(url) {
            Ok(mut parsed) if parsed.password().is_some() => parsed
                .set_password(None)
                .map_or_else(|()| String::new(), |()| parsed.into()),
            _ => url.to_owned(),
        }
    }

    /// The URL without credentials, and with only the parameters that select the server or schema.
    pub fn get_metric_label(&self) -> String {
        let url = self.url.expose_secret();
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let address = match (address.split_once("://"), address.rsplit_once('@')) {
            (Some((scheme @ ("postgres" | "mysql"), _)), Some((_, host))) => {
                &format!("{scheme}://{host}")
            }
            _ => address,
        };
        let selectors = [
            "host",
            "hostaddr",
            "port",
            "dbname",
            "socket",
            "options[search_path]",
        ];
        let params = url::form_urlencoded::parse(query.as_bytes())
            .filter(|(name, _)| selectors.contains(&&**name))
            .map(|(name, value)| format!("{name}={value}"));
        let label = format!("{address}?{}", Vec::from_iter(params).join("&"));
        label.trim_end_matches('?').into()
    }
}

pub(super) fn normalize_url(
    url: &str,
    username: Option<&str>,
    password: Option<&str>,
) -> Result<String, ValueError> {
    let url = url.strip_prefix("jdbc:").unwrap_or(url);
    let (scheme, suffix) = url.split_once(':').ok_or(FORMAT_ERROR)?;
    let (server, scheme) = match scheme.to_lowercase().as_str() {
        "postgres" | "postgresql" => (Server::Postgres, "postgres"),
        "mysql" | "mariadb" => (Server::MySql, "mysql"),
        "sqlite" if username.or(password).is_some() => {
            return Err("names a SQLite file, which takes no `username` or `password`".into());
        }
        "sqlite" if !suffix.trim_start_matches('/').is_empty() => {
            return Ok(format!("sqlite:{suffix}"));
        }
        _ => return Err(FORMAT_ERROR.into()),
    };
    let (userinfo, mut url, query) =
        split_url(scheme, suffix.strip_prefix("//").ok_or(FORMAT_ERROR)?).ok_or(FORMAT_ERROR)?;

    // These stay percent-encoded; the setters below encode every special character except `%`.
    let (mut user, mut secret) = userinfo.split_once(':').unwrap_or((userinfo, ""));
    let mut params = Vec::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=') {
            Some(("user" | "username", value)) => user = value,
            Some(("password", value)) => secret = value,
            Some(_) => params.extend(url::form_urlencoded::parse(pair.as_bytes()).into_owned()),
            None => return Err(
                "has a parameter with no `=`; if it is part of a password, use the key `password`"
                    .into(),
            ),
        }
    }
    // After a wrong separator, these would contain the password, and server errors quote them.
    if url.path().contains('=') || user.contains('=') || params.iter().any(contains_password) {
        return Err("must have `?` before its parameters, and `&` between them".into());
    }
    let override_with = |key: Option<&str>, url_value: &str| {
        key.map_or(url_value.to_owned(), |key| key.replace('%', "%25"))
    };
    let user = override_with(username, user);
    let secret = override_with(password, secret);

    // An apparent parameter may be the suffix of a password that contains `?` or `&`.
    let may_be_secret =
        query.contains('@') || query.split('&').any(|pair| pair.starts_with("password="));
    let mut params = translate_params(server, params, may_be_secret)?;
    if url.host().is_some() {
        url.set_username(&user)
            .and(url.set_password(Some(&secret)))
            .map_err(|()| FORMAT_ERROR)?;
    } else if server == Server::Postgres {
        // A URL for a Unix socket may have no host, and therefore no userinfo component.
        params.extend(build_credential_params(&user, &secret));
    } else {
        return Err(FORMAT_ERROR.into());
    }
    if !params.is_empty() {
        url.query_pairs_mut().extend_pairs(params);
    }
    Ok(url.into())
}

fn contains_password((_, value): &(String, String)) -> bool {
    value.to_lowercase().contains("password=")
}

/// Decodes percent-encoded credentials, in which `&` and `+` are literal.
fn build_credential_params(user: &str, password: &str) -> Vec<(String, String)> {
    let [user, password] =
        [user, password].map(|value| value.replace('&', "%26").replace('+', "%2B"));
    url::form_urlencoded::parse(format!("user={user}&password={password}").as_bytes())
        .into_owned()
        .filter(|(_, value)| !value.is_empty())
        .collect()
}

/// Splits `userinfo@host/database?query`, where both the userinfo and the query may contain any character.
/// The address is the first substring, at the start or after an `@`, that parses as one.
fn split_url<'a>(scheme: &str, text: &'a str) -> Option<(&'a str, Url, &'a str)> {
    let candidates = text
        .match_indices('@')
        .map(|(index, _)| (&text[..index], &text[index + 1..]));
    std::iter::once(("", text))
        .chain(candidates)
        .find_map(|(userinfo, suffix)| {
            let (address, query) = suffix.split_once('?').unwrap_or((suffix, ""));
            let host = address.split('/').next().unwrap_or_default();
            let first_name = query.split('=').next().unwrap_or_default();
            if address.contains(['@', '#', ',']) || host.contains('=') || first_name.contains('@') {
                return None;
            }
            let url = Url::parse(&format!("{scheme}://{address}")).ok()?;
            Some((userinfo, url, query))
        })
}
