//! The invariants on a node's ownership and its lease.

use crate::model::{LEADER_UNIT, Share};
use crate::simulation::database::{Row, get_group_and_unit, is_within_bounds};
use crate::simulation::node::{Node, Process};
use crate::simulation::scenario::LEASE;

/// A grant follows from a read of the cluster in which `node`'s claim already had its target share.
pub fn check_write_before_read(node: &Node, stored_share: Option<&Share>) {
    let mut engine = node.engine.borrow_mut();
    let target_share = engine.get_ownership().get_share();
    assert!(
        target_share.is_none()
            || target_share == stored_share
            || node.world.failover_count.get() > 0,
        "node {} read the claims before writing its own: {target_share:?}, stored as {stored_share:?}",
        node.index
    );
}

/// After a grant, no other node with a lease may start a row that `node` may start.
pub fn check_grant(node: &Node) {
    let world = &*node.world;
    if world.failover_count.get() > 0 {
        return;
    }
    let may_start = |process: &Process, row: Option<&Row>| {
        let unit = row.map_or(LEADER_UNIT, |row| get_group_and_unit(world, process, row).1);
        let mut engine = process.engine.borrow_mut();
        let ownership = engine.get_ownership();
        ownership.has_lease(world.get_instant())
            && ownership.owns_unit(unit)
            && row.is_none_or(|row| is_within_bounds(ownership.get_share(), &row.key))
    };
    let database = world.get_database();
    // `None` represents the leader's role.
    for row in database.rows.iter().map(Some).chain([None]) {
        if !may_start(node, row) {
            continue;
        }
        for other in world.processes.borrow().iter() {
            assert!(
                other.index == node.index || other.has_exited.get() || !may_start(other, row),
                "two nodes own one row: nodes {} and {}, {row:?}",
                node.index,
                other.index
            );
        }
    }
}

/// Handlers are cancelled only after a fault, or when `shutdown_grace` has expired.
pub fn check_cancellation(node: &Node) {
    let (now, outage_end) = (node.world.get_time(), node.world.database_outage_end.get());
    assert!(
        node.is_grace_expired.get()
            || node.world.failover_count.get() > 0
            || node.has_recent_fault(now)
            || (outage_end > 0 && now < outage_end + LEASE),
        "healthy node {} cancelled its handlers",
        node.index
    );
}

/// A node whose job has stalled lets its lease expire, so that other nodes take over its rows.
pub fn check_renewal(node: &Node) {
    let stall_time = node.world.get_time() - node.driver_poll_time.get();
    assert!(
        stall_time < LEASE,
        "node {} renewed its lease after its driver had stalled for {stall_time} ms",
        node.index
    );
}
