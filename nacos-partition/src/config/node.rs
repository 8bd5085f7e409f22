//! The `[node]` table.

use std::net::IpAddr;
use std::time::Duration;

use serde::Deserialize;

use super::{ConfigError, Table, value};

#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub(crate) struct NodeConfig {
    #[serde(deserialize_with = "value::read_ip")]
    pub ip: Option<IpAddr>,
    #[serde(deserialize_with = "value::read_port")]
    pub port: Option<u16>,
    #[serde(deserialize_with = "value::read_weight")]
    pub weight: f64,
    #[serde(deserialize_with = "value::read_bool")]
    pub register: bool,
    #[serde(deserialize_with = "value::read_lease")]
    pub lease: Duration,
    #[serde(deserialize_with = "value::read_grace")]
    pub shutdown_grace: Duration,
}

impl Default for NodeConfig {
    fn default() -> Self {
        Self {
            ip: None,
            port: None,
            weight: 1.0,
            register: true,
            lease: Duration::from_secs(4),
            shutdown_grace: Duration::from_secs(25),
        }
    }
}

impl NodeConfig {
    pub(super) fn from_table(table: &Table) -> Result<Self, ConfigError> {
        let node: Self = table.deserialize()?;
        if !node.register && node.port.is_none() {
            let problem = "is false, so set `port` to the port that the application registers";
            return Err(table.build_error("register", problem));
        }
        if !node.register && node.weight != 1.0 {
            let problem = "has no effect with `register = false`; set the weight of the \
                           application's instance in Nacos";
            return Err(table.build_error("weight", problem));
        }
        Ok(node)
    }
}
