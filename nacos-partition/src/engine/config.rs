//! What start-up determines about a job, as far as the engine needs it.

use std::time::Duration;

use super::MemoryBudget;
use crate::cluster::ShardPosition;
use crate::model::{
    JobId, JobSettings, JobSpec, KeyKind, Missed, ParsedSchedule, Partitioner, Projection,
};

#[derive(Clone)]
pub(crate) struct EngineConfig {
    pub id: JobId,
    pub spec: JobSpec,
    pub settings: JobSettings,
    pub schedule: Option<(ParsedSchedule, Missed)>,
    pub key_kind: KeyKind,
    /// The `partition` option. Without it, the job switches to hashing if its keys are skewed.
    pub partitioner: Option<Partitioner>,
    /// The least backlog that is divided in blocks. `None` if `partition` fixes the division.
    pub large_backlog: Option<usize>,
    /// Nodes with different fingerprints never run the job at the same time.
    pub fingerprint: u64,
    /// What must be read of a row before it is queued.
    pub projection: Projection,
    /// Whether the handler's transaction tests the filter again, so that queued rows never expire.
    pub is_transactional: bool,
    pub lease: Duration,
    /// Set for a shard.
    pub position: Option<ShardPosition>,
    pub memory_budget: MemoryBudget,
    /// Generates the jitter of retry delays. It differs between processes.
    pub seed: u64,
}

/// Up to this many shards in a database are checked as often as one table.
const FULL_RATE_SHARD_COUNT: u32 = 16;

impl EngineConfig {
    /// Whether the engine holds the state of a sharded job, and has no rows.
    pub fn is_root(&self) -> bool {
        self.spec.is_root()
    }

    pub fn is_shard(&self) -> bool {
        self.position.is_some()
    }

    /// Lengthens the interval of a periodic check, so that its cost for all shards is bounded.
    pub fn scale_interval(&self, interval: Duration) -> Duration {
        let shard_count = self.position.map_or(1, |position| position.count);
        interval * shard_count.div_ceil(FULL_RATE_SHARD_COUNT)
    }

    pub fn is_ordered(&self) -> bool {
        self.spec.ordered_by.is_some()
    }

    /// Whether its rows are read in the order of their keys, and every node can parse a key.
    pub fn supports_blocks(&self) -> bool {
        let is_variant = |kind: &KeyKind| matches!(kind, KeyKind::Variant { .. });
        !self.is_ordered()
            && self.spec.due.is_none()
            && self.spec.fair_by.is_none()
            && !self.key_kind.get_parts().iter().any(is_variant)
    }

    /// Never zero.
    pub fn get_recorder_id(&self) -> u32 {
        self.seed as u32 | 1
    }

    /// Whether SQL can distinguish this node's rows from those of other nodes.
    pub fn is_partitioned_in_sql(&self) -> bool {
        self.key_kind.has_sql_slot() && !self.is_ordered()
    }
}
