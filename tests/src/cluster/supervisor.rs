//! Restarts the nodes that a handler has crashed, as a process supervisor would.

use super::audit::MAX_CRASH_COUNT;
use super::{Cluster, FaultEffect, Process};
use crate::wait_until;

impl Cluster {
    /// Replaces each node that exits, until the row with `key` is parked and the live nodes are the
    /// members. Returns the number of crashes, and panics if it far exceeds the promised maximum.
    pub async fn supervise_until_parked(&mut self, key: i64) -> usize {
        let mut crash_count = 0;
        loop {
            let mut crashed_nodes = Vec::new();
            let description = format!("row {key} is parked or crashes a node");
            wait_until(&description, async || {
                let live_nodes = self.get_live_nodes();
                crashed_nodes.clone_from(&live_nodes);
                crashed_nodes.retain(|node| self.processes[*node].has_exited());
                !crashed_nodes.is_empty()
                    || (self.has_members(&live_nodes)
                        && self.read_parked_keys().await.contains(&key))
            })
            .await;
            if crashed_nodes.is_empty() {
                return crash_count;
            }
            crash_count += crashed_nodes.len();
            assert!(
                crash_count <= 2 * MAX_CRASH_COUNT,
                "row {key} is not parked after {crash_count} crashes"
            );
            self.open_fault_window(FaultEffect::LeaseLost, &crashed_nodes);
            for node in crashed_nodes {
                self.processes[node].wait_for_exit().await;
                let process = Process::spawn(self, self.processes.len()).await;
                self.processes.push(process);
            }
        }
    }
}
