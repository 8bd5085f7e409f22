//! Finds the primary of a key, by asking Sentinels or the nodes of a Cluster.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crc::{CRC_16_XMODEM, Crc};
use parking_lot::Mutex;
use redis::{ConnectionAddr, ConnectionInfo, Value, cmd, from_redis_value_ref};

use super::cache::Cache;
use super::endpoint::{Endpoint, ServerError, replace_address};

const SLOT_COUNT: u16 = 16_384;

/// One record of a `SENTINEL` reply.
pub type SentinelRecord = HashMap<String, String>;

/// A primary, and the slots that it serves.
struct Shard {
    slots: RangeInclusive<u16>,
    primary: Arc<Endpoint>,
    /// The replicas that a failover could promote, even if they have lost their link to `primary`.
    replica_count: usize,
}

pub struct Discovery {
    /// The name under which Sentinels monitor the primary, or `None` for a Cluster.
    master_name: Option<String>,
    /// Has the login, database and TLS settings for the data nodes.
    template: ConnectionInfo,
    /// The endpoints to ask. A Cluster's other nodes are appended.
    sources: Mutex<Vec<Arc<Endpoint>>>,
    source_index: AtomicUsize,
    /// By host and port.
    data_nodes: Mutex<HashMap<(String, u16), Arc<Endpoint>>>,
    shards: Cache<Arc<[Shard]>>,
}

impl Discovery {
    pub fn new(
        master_name: Option<String>,
        template: ConnectionInfo,
        sources: Vec<Arc<Endpoint>>,
    ) -> Self {
        Self {
            master_name,
            template,
            sources: Mutex::new(sources),
            source_index: AtomicUsize::new(0),
            data_nodes: Mutex::default(),
            shards: Cache::new(),
        }
    }

    pub fn format_name(&self) -> String {
        match &self.master_name {
            Some(name) => format!("the Sentinels' master `{name}`"),
            None => format!("the Cluster of {}", self.template.addr()),
        }
    }

    /// The primary of `key`, and its shard's `replica_count`.
    pub async fn find_primary(&self, key: &str) -> Result<(Arc<Endpoint>, usize), ServerError> {
        let shards = self.shards.get_or_load(self.load_shards()).await?;
        let slot = compute_slot(key);
        let shard = shards.iter().find(|shard| shard.slots.contains(&slot));
        shard
            .map(|it| (it.primary.clone(), it.replica_count))
            .ok_or_else(|| ServerError {
                address: self.format_name(),
                cause: format!("no node serves slot {slot}"),
            })
    }

    /// Makes the next request ask another source, since this one may be stale or unresponsive.
    pub fn invalidate_shards(&self) {
        self.source_index.fetch_add(1, Relaxed);
        self.shards.clear_value();
    }

    async fn load_shards(&self) -> Result<Arc<[Shard]>, ServerError> {
        let (sources, first_index) = (self.sources.lock().clone(), self.source_index.load(Relaxed));
        let mut failures = Vec::new();
        for index in first_index..first_index + sources.len() {
            self.source_index.store(index, Relaxed);
            let source = &sources[index % sources.len()];
            let response = match &self.master_name {
                Some(name) => self.query_sentinel(source, name).await,
                None => self.query_cluster_node(source).await,
            };
            match response {
                Ok(shards) => return Ok(shards.into()),
                Err(error) => failures.push(error.to_string()),
            }
        }
        Err(ServerError {
            address: self.format_name(),
            cause: failures.join("; "),
        })
    }

    async fn query_sentinel(
        &self,
        sentinel: &Endpoint,
        name: &str,
    ) -> Result<Vec<Shard>, ServerError> {
        let build_command = |subcommand: &str| cmd("SENTINEL").arg(subcommand).arg(name).clone();
        // The replicas are read first. In the other order, a failover between the two commands
        // would pair the former primary with the new one's replicas, which may be none.
        let replicas = (sentinel.run_command(&build_command("REPLICAS"))).await;
        let (host, port): (String, u16) = sentinel
            .run_command::<Option<_>>(&build_command("GET-MASTER-ADDR-BY-NAME"))
            .await?
            .ok_or_else(|| sentinel.build_error(format!("it monitors no master named `{name}`")))?;
        let replicas: Vec<SentinelRecord> = replicas?;
        // On the minority side of a partition, a Sentinel takes promotable replicas for dead.
        sentinel
            .run_command::<()>(&build_command("CKQUORUM"))
            .await?;
        // `?` marks an instance that has not answered as a replica, such as a dead former primary.
        let is_promotable = |replica: &&SentinelRecord| {
            replica
                .get("flags")
                .is_some_and(|flags| !flags.contains("s_down"))
                && replica.get("master-host").is_some_and(|host| host != "?")
        };
        Ok(vec![Shard {
            slots: 0..=SLOT_COUNT - 1,
            primary: self.get_data_node(host, port),
            replica_count: replicas.iter().filter(is_promotable).count(),
        }])
    }

    /// `CLUSTER SLOTS` omits a replica only once a majority of the primaries has marked it failed.
    async fn query_cluster_node(&self, source: &Endpoint) -> Result<Vec<Shard>, ServerError> {
        let records: Vec<Vec<Value>> = source.run_command(cmd("CLUSTER").arg("SLOTS")).await?;
        let parse_node = |node: &Value| {
            let fields = node.as_sequence()?;
            let host: Option<String> = from_redis_value_ref(fields.first()?).ok()?;
            let host = match (host, source.get_info().addr()) {
                (Some(host), _) if !host.is_empty() => host,
                // No host means that of the node that was asked.
                (_, ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. }) => {
                    host.clone()
                }
                _ => return None,
            };
            Some(self.get_data_node(host, from_redis_value_ref(fields.get(1)?).ok()?))
        };
        let parse_shard = |record: &Vec<Value>| {
            let [first, last, nodes @ ..] = &record[..] else {
                return None;
            };
            let nodes: Vec<_> = nodes.iter().map(parse_node).collect::<Option<_>>()?;
            Some(Shard {
                slots: from_redis_value_ref(first).ok()?..=from_redis_value_ref(last).ok()?,
                primary: nodes.first()?.clone(),
                replica_count: nodes.len() - 1,
            })
        };
        let shards: Option<_> = records.iter().map(parse_shard).collect();
        shards.ok_or_else(|| source.build_error("its reply to CLUSTER SLOTS is invalid"))
    }

    fn get_data_node(&self, host: String, port: u16) -> Arc<Endpoint> {
        let mut nodes = self.data_nodes.lock();
        let node = nodes
            .entry((host, port))
            .or_insert_with_key(|(host, port)| {
                let node = Arc::new(Endpoint::new(replace_address(&self.template, host, *port)));
                if self.master_name.is_none() {
                    self.sources.lock().push(node.clone());
                }
                node
            });
        node.clone()
    }
}

/// The text between the first `{` and the next `}`, which alone is hashed unless it is empty.
pub fn find_hash_tag(key: &str) -> Option<&str> {
    let (tag, _) = key.split_once('{')?.1.split_once('}')?;
    (!tag.is_empty()).then_some(tag)
}

fn compute_slot(key: &str) -> u16 {
    static CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);
    CRC.checksum(find_hash_tag(key).unwrap_or(key).as_bytes()) % SLOT_COUNT
}
