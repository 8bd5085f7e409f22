//! A Nacos cluster whose servers may disagree.

use std::collections::BTreeMap;
use std::net::SocketAddr;

/// The healthy instances and their weights.
pub type InstanceList = BTreeMap<SocketAddr, f64>;

pub const SERVER_COUNT: usize = 3;

#[derive(Debug, Default)]
pub enum ServerState {
    #[default]
    Current,
    /// Responds with a list that is old, partial or empty.
    Stale(InstanceList),
    Unavailable,
}

/// A killed node's instance stays registered, as it does for a while in Nacos.
#[derive(Default)]
pub struct Nacos {
    pub registered: InstanceList,
    pub servers: [ServerState; SERVER_COUNT],
    /// Increases whenever a list may have changed.
    pub revision: u64,
}

impl Nacos {
    pub fn list_instances(&self, server_index: usize) -> Option<&InstanceList> {
        match &self.servers[server_index] {
            ServerState::Current => Some(&self.registered),
            ServerState::Stale(list) => Some(list),
            ServerState::Unavailable => None,
        }
    }
}
