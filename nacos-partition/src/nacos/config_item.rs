//! Reads the config item that `[nacos] data_id` names.

use std::time::Duration;

use serde::Deserialize;

use super::NacosError;
use super::api::{ApiVersion, Request, Response};
use super::client::Client;
use super::watcher::StartupRetry;
use crate::config::NacosConfig;

/// The `code` with which the v3 API reports a missing item, under HTTP 200.
const V3_NOT_FOUND: i64 = 20004;

/// The v3 API also reports an item as missing while the server writes a new version to its disk
/// cache. So a missing item is read again this many times, at this interval.
const RECHECK_COUNT: usize = 4;
const RECHECK_INTERVAL: Duration = Duration::from_millis(250);

/// It has its own client, so that a slow read delays no heartbeat.
pub(crate) struct ItemReader {
    client: Client,
    was_missing: bool,
}

impl ItemReader {
    pub fn new(nacos: &NacosConfig) -> Result<Self, NacosError> {
        Ok(Self {
            client: Client::new(nacos)?,
            was_missing: false,
        })
    }

    /// Like [`read_content`](Self::read_content), with the retries of start-up.
    pub async fn read_first_content(&mut self) -> Result<Vec<u8>, NacosError> {
        let mut retry = StartupRetry::new();
        loop {
            match self.read_content().await {
                Ok(content) => return Ok(content),
                Err(error) => retry.wait_or_fail(error).await?,
            }
        }
    }

    /// A missing item is empty.
    pub async fn read_content(&mut self) -> Result<Vec<u8>, NacosError> {
        let mut content = self.request_content().await?;
        for _ in 0..RECHECK_COUNT {
            if content.is_empty() && !self.was_missing && self.client.is_using_v3() {
                tokio::time::sleep(RECHECK_INTERVAL).await;
                content = self.request_content().await?;
            }
        }
        self.was_missing = content.is_empty();
        Ok(content)
    }

    async fn request_content(&mut self) -> Result<Vec<u8>, NacosError> {
        match self.client.send_request(Request::ReadItem).await? {
            Response::Item(content) => Ok(content),
            _ => unreachable!("an item request returns an item"),
        }
    }
}

/// The namespace that a request names and signs. Before Nacos 3, `public` is another namespace
/// than the default one.
pub(super) fn get_tenant(api: ApiVersion, nacos: &NacosConfig) -> Option<&str> {
    (api == ApiVersion::V3 || nacos.namespace != "public").then_some(&nacos.namespace)
}

pub(super) fn build_params(api: ApiVersion, nacos: &NacosConfig) -> Vec<(&'static str, String)> {
    let (group_key, tenant_key) = match api {
        ApiVersion::V1 => ("group", "tenant"),
        ApiVersion::V3 => ("groupName", "namespaceId"),
    };
    let mut params = vec![
        ("dataId", nacos.data_id.clone().unwrap_or_default()),
        (group_key, nacos.group.clone()),
    ];
    params.extend(get_tenant(api, nacos).map(|tenant| (tenant_key, tenant.to_owned())));
    params
}

/// Whether a v1 response means a missing item. A server without that API sends 404 too.
pub(super) fn is_item_missing(status: u16, body: &[u8]) -> bool {
    status == 404 && body.trim_ascii().starts_with(b"config data not exist")
}

/// Returns `None` if the body of a successful response is invalid.
pub(super) fn parse_content(api: ApiVersion, body: &[u8]) -> Option<Vec<u8>> {
    #[derive(Deserialize)]
    struct Body {
        code: i64,
        #[serde(default)]
        data: serde_json::Value,
    }
    if api == ApiVersion::V1 {
        return Some(body.into());
    }
    match serde_json::from_slice(body).ok()? {
        Body { code: 0, data } => Some(data.get("content")?.as_str()?.into()),
        Body { code, .. } => (code == V3_NOT_FOUND).then(Vec::new),
    }
}
