//! The `[nacos]` table.

use std::path::PathBuf;

use secrecy::SecretString;
use serde::Deserialize;
use url::Url;

use super::error::ValueError;
use super::{ConfigError, Table, value};

const MAX_SERVERS: usize = 16;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct NacosConfig {
    server_addr: String,
    #[serde(deserialize_with = "value::read_service")]
    pub service: String,
    #[serde(deserialize_with = "value::read_namespace")]
    pub namespace: String,
    #[serde(deserialize_with = "value::read_group")]
    pub group: String,
    #[serde(deserialize_with = "value::read_cluster")]
    pub cluster: String,
    /// The config item with settings, in `namespace` and `group`.
    #[serde(deserialize_with = "value::read_data_id")]
    pub data_id: Option<String>,
    username: Option<String>,
    password: Option<SecretString>,
    #[serde(deserialize_with = "value::read_access_key")]
    access_key: Option<String>,
    secret_key: Option<SecretString>,
    #[serde(deserialize_with = "value::read_cluster")]
    signature_region: Option<String>,
    #[serde(deserialize_with = "value::read_context_path")]
    context_path: Option<String>,
    pub ca_file: Option<PathBuf>,
    /// From `server_addr`. Each ends with its context path and a slash, and has no credentials.
    #[serde(skip)]
    pub servers: Vec<Url>,
    /// From `username` and `password`.
    #[serde(skip)]
    pub credentials: Option<Credentials>,
    /// From `access_key`, `secret_key` and `signature_region`.
    #[serde(skip)]
    pub signing_key: Option<AccessKey>,
}

/// An Aliyun AccessKey pair.
#[derive(Clone, Debug)]
pub(crate) struct AccessKey {
    pub id: SecretString,
    pub secret: SecretString,
    /// Selects version 4 of the signature.
    pub region: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Credentials {
    pub username: String,
    pub password: SecretString,
}

impl NacosConfig {
    pub(super) fn from_table(table: &Table) -> Result<Self, ConfigError> {
        let mut nacos: Self = table.deserialize()?;
        table.require_key("server_addr", &nacos.server_addr, "127.0.0.1:8848")?;
        let servers = nacos.parse_servers();
        nacos.servers = servers.map_err(|error| table.build_error("server_addr", error))?;
        nacos.credentials = match (nacos.username.take(), nacos.password.take()) {
            (Some(username), Some(password)) => Some(Credentials { username, password }),
            (Some(_), None) => return Err(table.build_error("username", "requires `password`")),
            (None, Some(_)) => return Err(table.build_error("password", "requires `username`")),
            (None, None) => None,
        };
        nacos.signing_key = nacos.take_access_key(table)?;
        if nacos.ca_file.is_some() && nacos.servers.iter().any(|url| url.scheme() != "https") {
            let problem = "requires HTTPS; begin each `server_addr` with https://";
            return Err(table.build_error("ca_file", problem));
        }
        table.require_key("service", &nacos.service, "order-jobs")?;
        for (value, default) in [
            (&mut nacos.namespace, "public"),
            (&mut nacos.group, "DEFAULT_GROUP"),
            (&mut nacos.cluster, "DEFAULT"),
        ] {
            if value.is_empty() {
                *value = default.into();
            }
        }
        Ok(nacos)
    }

    fn take_access_key(&mut self, table: &Table) -> Result<Option<AccessKey>, ConfigError> {
        let region = self.signature_region.take();
        let (key, problem) = match (self.access_key.take(), self.secret_key.take()) {
            (Some(_), _) if self.credentials.is_some() => {
                ("access_key", "cannot be combined with `username`; keep one")
            }
            (Some(id), Some(secret)) => {
                let id = id.into();
                return Ok(Some(AccessKey { id, secret, region }));
            }
            (Some(_), None) => ("access_key", "requires `secret_key`"),
            (None, Some(_)) => ("secret_key", "requires `access_key`"),
            (None, None) if region.is_some() => ("signature_region", "requires `access_key`"),
            (None, None) => return Ok(None),
        };
        Err(table.build_error(key, problem))
    }

    fn parse_servers(&self) -> Result<Vec<Url>, ValueError> {
        let addresses = self.server_addr.split([',', ';', '，']).map(str::trim);
        let addresses = Vec::from_iter(addresses.filter(|address| !address.is_empty()));
        if !(1..=MAX_SERVERS).contains(&addresses.len()) {
            return Err(format!("must contain from 1 to {MAX_SERVERS} addresses").into());
        }
        let parse = |address| parse_server(address, self);
        addresses.into_iter().map(parse).collect()
    }
}

/// Parses `host`, `host:port` or a URL, which may have been copied from the console.
fn parse_server(address: &str, nacos: &NacosConfig) -> Result<Url, ValueError> {
    const FORMAT_ERROR: &str =
        "must be addresses such as \"10.0.0.5:8848\" or \"https://nacos.example.com/nacos\"";
    // URL parsing misses some credentials: `user:12/34@host` has the host `user` and the port 12.
    if address.contains('@') {
        return Err("must not contain credentials; use the keys `username` and `password`".into());
    }
    // A scheme that has no default port keeps an explicit `:80`.
    let url = match address.contains("://") {
        true => Url::parse(address),
        false => Url::parse(&format!("nacos://{address}")),
    };
    let url = url.map_err(|_| FORMAT_ERROR)?;
    let (scheme, port) = match url.scheme() {
        "nacos" => ("http", url.port().or(Some(8848))),
        scheme @ ("http" | "https") => (scheme, url.port_or_known_default()),
        _ => return Err(FORMAT_ERROR.into()),
    };
    let (host, port) = url.host_str().zip(port).ok_or(FORMAT_ERROR)?;

    let mut namespaces = address
        .split(['?', '&'])
        .filter_map(|pair| pair.strip_prefix("namespace="));
    if nacos.namespace.is_empty() && namespaces.any(|id| !matches!(id, "" | "public")) {
        return Err("is the console URL of a namespace; also set `namespace` to its ID".into());
    }
    let url_path = url.path().trim_end_matches("index.html").trim_matches('/');
    let path = match (url_path, nacos.context_path.as_deref()) {
        ("", path) => path.map_or("nacos", |path| path.trim_matches('/')),
        (path, Some(other)) if path != other.trim_matches('/') => {
            return Err("has a path that differs from `context_path`; keep one".into());
        }
        (path, _) => path,
    };
    let base = format!("{scheme}://{host}:{port}/{path}");
    Url::parse(&format!("{}/", base.trim_end_matches('/'))).map_err(|_| FORMAT_ERROR.into())
}
