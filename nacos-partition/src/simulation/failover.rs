//! A failover to a replica that lacks the last commits.

use std::rc::Rc;

use super::coverage::Case;
use super::scenario::LEASE;
use super::world::World;

/// Undoes up to a second of commits. The connections to the old primary end.
pub async fn fail_over(world: Rc<World>) {
    let (replica, checker) = (world.get_database().clone(), world.get_checker().clone());
    world.clock.sleep_for(world.draw_number(0..1_000)).await;
    trace!(world, "the database fails over");
    world.record_case(Case::FailedOver);
    *world.get_database() = replica;
    world.get_checker().record_failover(checker);
    world.failover_count.update(|count| count + 1);
    world.begin_outage(
        world.get_time() + LEASE + world.draw_number(0..LEASE),
        false,
    );
}
