//! The `[admin]` table.

use std::net::SocketAddr;

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::{ConfigError, Table, value};

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct AdminConfig {
    #[serde(default, deserialize_with = "value::read_address")]
    pub listen: Option<SocketAddr>,
    pub token: Option<SecretString>,
}

impl AdminConfig {
    pub(super) fn from_table(table: &Table) -> Result<Self, ConfigError> {
        let admin: Self = table.deserialize()?;
        let is_remote = admin.listen.is_some_and(|it| !it.ip().is_loopback());
        match admin.token.as_ref().map(ExposeSecret::expose_secret) {
            Some(token) if token != token.trim() || !token.is_ascii() => {
                let problem =
                    "is sent in a header, so it must be ASCII, with no space at either end";
                Err(table.build_error("token", problem))
            }
            None if is_remote => {
                let problem = "is reachable from other hosts; set `token`, or listen on 127.0.0.1";
                Err(table.build_error("listen", problem))
            }
            _ => Ok(admin),
        }
    }
}
