//! The Nacos HTTP client. The watcher registers this node, sends heartbeats and lists instances.

mod api;
mod client;
mod config_item;
mod error;
mod identity;
mod mirror;
mod server;
mod signature;
#[cfg(test)]
mod tests;
mod watcher;

pub(crate) use config_item::ItemReader;
pub(crate) use error::{NacosError, get_root_cause};
pub(crate) use signature::compute_mac;
pub(crate) use watcher::Watcher;

/// A healthy, enabled instance of the configured cluster.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Instance {
    pub ip: String,
    pub port: u16,
    pub weight: f64,
}

/// Lists the service without registering in it.
pub(crate) async fn list_instances(
    nacos: &crate::config::NacosConfig,
) -> Result<Vec<Instance>, NacosError> {
    let hosts = client::Client::new(nacos)?.list_hosts().await?;
    Ok(api::collect_instances(&hosts, &nacos.cluster))
}
