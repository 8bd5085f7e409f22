//! The unreliable connection between a process and the database.

use std::rc::Rc;

use super::clock::Millis;
use super::coverage::Case;
use super::faults::Fault;
use super::node::Node;
use super::scenario::LEASE;
use super::world::World;

/// The timeout of every statement for which the session does not specify one.
const STATEMENT_TIMEOUT: Millis = 3_000;

impl Node {
    pub fn send_statement<T: 'static>(
        &self,
        statement: impl FnOnce(&World) -> T + 'static,
    ) -> impl Future<Output = Option<T>> {
        self.send_with_timeout(STATEMENT_TIMEOUT, statement)
    }

    /// After `None`, the statement has run, will run later, or will never run.
    pub async fn send_with_timeout<T: 'static>(
        &self,
        timeout: Millis,
        statement: impl FnOnce(&World) -> T + 'static,
    ) -> Option<T> {
        let (world, now) = (&*self.world, self.world.get_time());
        let stall_time = world.database_outage_end.get().saturating_sub(now);
        if stall_time > 0 && !world.is_database_stalled.get() {
            return self.fail_after(5).await;
        }
        // A statement does not reach the primary that replaces the one it was sent to.
        let failover_count = world.failover_count.get();
        let statement = move |world: &World| {
            (world.failover_count.get() == failover_count).then(|| statement(world))
        };
        if now < self.partitioned_until.get() {
            return self.fail_after(timeout).await;
        }
        let draw_latency = || 1 + world.draw_number(0..world.scenario.max_latency);
        let (mut request_time, mut reply_time) = (stall_time + draw_latency(), draw_latency());
        if request_time + reply_time > timeout {
            world
                .clock
                .spawn_task(deliver_late(self.world.clone(), stall_time, statement));
            return self.fail_after(timeout).await;
        }
        if stall_time == 0 && world.draw_fault(world.scenario.network_fault_percent) {
            self.record_fault(now + timeout);
            // A connection that is reset fails before the timeout.
            let failure_time = world.choose_item(&[request_time, timeout]);
            match world.draw_number(0..12) {
                0 => return self.fail_after(failure_time).await,
                1 | 2 => {
                    world.record_case(Case::ReplyLost);
                    statement(world);
                    return self.fail_after(failure_time).await;
                }
                3 | 4 => {
                    world.clock.spawn_task(deliver_late(
                        self.world.clone(),
                        failure_time,
                        statement,
                    ));
                    return self.fail_after(failure_time).await;
                }
                5 if world.scenario.faults.contains(&Fault::Freeze) => {
                    trace!(world, "node {} freezes during a statement", self.index);
                    self.extend_fault(&self.frozen_until, now + world.draw_number(0..2 * LEASE));
                }
                5..8 => request_time = world.draw_number(10..LEASE / 3 - reply_time),
                _ => reply_time = world.draw_number(10..LEASE / 3 - request_time),
            }
        }
        // A request that has been sent arrives even if its sender freezes or exits.
        world.clock.sleep_for(request_time).await;
        let reply = statement(world);
        self.sleep_for(reply_time).await;
        reply
    }

    async fn fail_after<T>(&self, duration: Millis) -> Option<T> {
        self.sleep_for(duration).await;
        None
    }
}

async fn deliver_late<T>(world: Rc<World>, min_delay: Millis, statement: impl FnOnce(&World) -> T) {
    let max_delay = min_delay + world.choose_item(&[200, LEASE]);
    world
        .clock
        .sleep_for(world.draw_number(min_delay..max_delay))
        .await;
    world.record_case(Case::RequestDelayed);
    statement(&world);
}
