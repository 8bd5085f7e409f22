//! Which node owns which row. Nothing here does I/O or reads a clock.

mod claim;
mod claim_protocol;
mod exclusion;
mod label;
mod lease;
mod lease_protocol;
mod monitor_list;
mod ownership;
mod rate_window;
mod reservation;
mod session;
mod shard_position;
mod slot_cache;
mod snapshot;
#[cfg(test)]
mod tests;
mod timer;
mod unit_set;

pub(crate) use claim::Claim;
pub(crate) use claim_protocol::compute_paced_interval;
pub(crate) use exclusion::StartPermission;
pub(crate) use label::{InstanceId, LabeledProfile, NodeLabel, NodeSummary};
pub(crate) use lease::Peer;
pub use monitor_list::Member;
use monitor_list::build_monitor_list;
pub(crate) use ownership::{Generation, Ownership, PendingGrant, TableRead};
pub(crate) use reservation::{Reservation, Reservations};
pub(crate) use session::{
    ClusterEvent, JobHealth, JobLink, Session, SessionCommand, SessionEvent, SessionResponse,
};
pub(crate) use shard_position::ShardPosition;
pub use slot_cache::Slots;
pub(crate) use snapshot::{
    ClaimWrite, ClusterSnapshot, JobStats, NodeProfile, NodeReport, Renewal,
};
pub(crate) use timer::Timer;
