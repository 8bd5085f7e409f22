//! What a node stores about itself for operators alone.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::NodeProfile;

/// Identifies a node in all of its databases, in each of which it has another id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct InstanceId(pub u64);

/// Empty for a node of format 1.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct NodeLabel {
    pub host: Option<String>,
    pub instance: InstanceId,
}

/// The value of `nacos_partition_nodes.profile`.
#[derive(Serialize)]
pub(crate) struct LabeledProfile<'a> {
    #[serde(flatten)]
    pub profile: &'a NodeProfile,
    pub label: &'a NodeLabel,
}

/// The fields of a [`LabeledProfile`] that operators see.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct NodeSummary {
    pub lease_ms: u64,
    pub address: Option<SocketAddr>,
    #[serde(default)]
    pub label: NodeLabel,
}
