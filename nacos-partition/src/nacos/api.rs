//! Requests and responses of the v1 and v3 APIs. No I/O.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::{Instance, config_item};
use crate::config::NacosConfig;

/// The metadata key that marks this library's instances, and its two values.
const METADATA_KEY: &str = "nacos-partition";
const WORKER_WITHOUT_PORT: &str = "portless-worker";
const WORKER_WITH_PORT: &str = "worker";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ApiVersion {
    V1,
    V3,
}

impl ApiVersion {
    pub fn get_fallback(self) -> Self {
        match self {
            Self::V1 => Self::V3,
            Self::V3 => Self::V1,
        }
    }

    pub fn get_login_path(self) -> &'static str {
        match self {
            Self::V1 => "v1/auth/login",
            Self::V3 => "v3/auth/user/login",
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Request {
    Register {
        address: SocketAddr,
        weight: f64,
        portless: bool,
    },
    Heartbeat(SocketAddr),
    Deregister(SocketAddr),
    List,
    /// The config item of `data_id`.
    ReadItem,
}

pub(super) enum Response {
    Done,
    /// The server has no instance for this heartbeat.
    InstanceNotFound,
    Hosts(Vec<Host>),
    Item(Vec<u8>),
}

impl Request {
    /// Completes "cannot ... Nacos".
    pub fn describe_action(self) -> &'static str {
        match self {
            Self::Register { .. } => "register in",
            Self::Heartbeat(_) => "send a heartbeat to",
            Self::Deregister(_) => "deregister from",
            Self::List => "list the service in",
            Self::ReadItem => "read the config item of `nacos.data_id` from",
        }
    }

    pub fn get_route(self, api: ApiVersion) -> (Method, String) {
        let (method, suffix) = match self {
            Self::ReadItem if api == ApiVersion::V1 => {
                return (Method::GET, "v1/cs/configs".into());
            }
            Self::ReadItem => return (Method::GET, "v3/client/cs/config".into()),
            Self::Heartbeat(_) if api == ApiVersion::V1 => (Method::PUT, "/beat"),
            Self::Register { .. } | Self::Heartbeat(_) => (Method::POST, ""),
            Self::Deregister(_) => (Method::DELETE, ""),
            Self::List => (Method::GET, "/list"),
        };
        match api {
            ApiVersion::V1 => (method, format!("v1/ns/instance{suffix}")),
            ApiVersion::V3 => (method, format!("v3/client/ns/instance{suffix}")),
        }
    }

    pub fn build_params(self, api: ApiVersion, nacos: &NacosConfig) -> Vec<(&'static str, String)> {
        let service = match (api, &nacos.signing_key) {
            // The signed text has this form, and the Java client sends it.
            (ApiVersion::V1, Some(_)) => format!("{}@@{}", nacos.group, nacos.service),
            _ => nacos.service.clone(),
        };
        // The v1 list ignores `clusterName`, so it returns the instances of every cluster.
        let mut params = vec![
            ("namespaceId", nacos.namespace.clone()),
            ("groupName", nacos.group.clone()),
            ("serviceName", service),
            ("clusterName", nacos.cluster.clone()),
        ];
        match self {
            Self::ReadItem => return config_item::build_params(api, nacos),
            // On Nacos 2, this also stops `protectThreshold` from reporting dead instances as
            // healthy.
            Self::List => params.push(("healthyOnly", "true".into())),
            Self::Register { address, .. }
            | Self::Heartbeat(address)
            | Self::Deregister(address) => {
                params.push(("ip", address.ip().to_string()));
                params.push(("port", address.port().to_string()));
                params.push(("ephemeral", "true".into()));
            }
        }
        match self {
            // `enabled` is omitted: on r-nacos it would re-enable an instance that an operator
            // disabled.
            Self::Register {
                weight, portless, ..
            } => {
                params.push(("weight", weight.to_string()));
                params.push(("metadata", build_metadata(portless)));
            }
            Self::Heartbeat(_) if api == ApiVersion::V3 => {
                params.push(("heartBeat", "true".into()))
            }
            _ => {}
        }
        params
    }

    /// Parses the body of a successful response. Returns `None` if it is invalid for this request.
    pub fn parse_response(self, api: ApiVersion, body: &[u8]) -> Option<Response> {
        #[derive(Deserialize)]
        struct StatusBody {
            code: i64,
        }
        #[derive(Deserialize)]
        struct List {
            #[serde(alias = "data")]
            hosts: Vec<Host>,
        }
        let parse_code = || Some(serde_json::from_slice::<StatusBody>(body).ok()?.code);
        match (api, self) {
            (_, Self::ReadItem) => config_item::parse_content(api, body).map(Response::Item),
            (_, Self::List) => serde_json::from_slice(body)
                .ok()
                .map(|List { hosts }| Response::Hosts(hosts)),
            (ApiVersion::V1, Self::Heartbeat(_)) => match parse_code()? {
                10200 => Some(Response::Done),
                20404 => Some(Response::InstanceNotFound),
                _ => None,
            },
            (ApiVersion::V1, _) => (body.trim_ascii() == b"ok").then_some(Response::Done),
            (ApiVersion::V3, _) => match (parse_code()?, self) {
                (0, _) => Some(Response::Done),
                (21003, Self::Heartbeat(_)) => Some(Response::InstanceNotFound),
                _ => None,
            },
        }
    }
}

/// With equal timeouts, an expired instance is deleted by the check that marks it unhealthy, so
/// `protectThreshold` cannot report it as healthy.
fn build_metadata(portless: bool) -> String {
    json!({
        METADATA_KEY: if portless { WORKER_WITHOUT_PORT } else { WORKER_WITH_PORT },
        "preserved.heart.beat.interval": "1000",
        "preserved.heart.beat.timeout": "5000",
        "preserved.ip.delete.timeout": "5000",
    })
    .to_string()
}

/// An instance as a server lists it, with the fields that every version sends.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Host {
    pub ip: String,
    pub port: u32,
    pub weight: f64,
    healthy: bool,
    enabled: bool,
    cluster_name: String,
    metadata: Option<HashMap<String, serde_json::Value>>,
}

impl Host {
    pub fn is_worker(&self) -> bool {
        self.metadata
            .as_ref()
            .is_some_and(|metadata| metadata.contains_key(METADATA_KEY))
    }

    pub fn has_address(&self, address: SocketAddr) -> bool {
        self.port == u32::from(address.port()) && self.parse_ip() == Some(address.ip())
    }

    pub fn is_live_in(&self, cluster: &str) -> bool {
        self.healthy && self.enabled && self.cluster_name == cluster
    }

    /// Java clients register IPv6 addresses unabbreviated and in brackets.
    fn parse_ip(&self) -> Option<IpAddr> {
        self.ip.trim_matches(['[', ']']).parse().ok()
    }
}

/// Filters, sorts and deduplicates `hosts`: servers return them in hash order, may repeat an
/// address, and may ignore the request's filters.
pub(super) fn collect_instances(hosts: &[Host], cluster: &str) -> Vec<Instance> {
    let mut instances = Vec::new();
    for host in hosts.iter().filter(|host| host.is_live_in(cluster)) {
        let ip = host.parse_ip().map_or(host.ip.clone(), |ip| ip.to_string());
        // r-nacos keeps an `f32`; four decimals are the same on every server.
        let weight = (host.weight.clamp(0.0, 10_000.0) * 1e4).round() / 1e4;
        instances.extend(u16::try_from(host.port).map(|port| Instance { ip, port, weight }));
    }
    instances.sort_by(|a, b| {
        let by_address = (&a.ip, a.port).cmp(&(&b.ip, b.port));
        by_address.then(b.weight.total_cmp(&a.weight))
    });
    instances.dedup_by(|a, b| a.ip == b.ip && a.port == b.port);
    instances
}
