//! Waits until a cluster has recovered from a fault.

use std::time::Duration;

use nacos_partition_tests::cluster::{ABORT_MS, HandlerCall, Job, Micros, get_current_micros};
use nacos_partition_tests::run_with_timeout;

use super::load::INSERTED_JOBS;
use super::trial::Trial;

/// The library reserves rows that have run for 300 ms, which it measures from an earlier point.
const MIN_RESERVED_CALL_DURATION: Micros = 200_000;
/// A node's last renewal can list a call that ended this long before the fault.
const MAX_RENEWAL_AGE: Micros = 2_000_000;
/// From a fault to the end of the reservations: the lease, 30 s and a margin.
const MAX_RESERVATION_DURATION: Micros = 40_000_000;

/// Like `wait_until`, at a longer interval, for a condition that runs a query or parses journals.
pub async fn poll_until(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    run_with_timeout(description, async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(150)).await;
        }
    })
    .await;
}

impl Trial {
    /// Waits until exactly `nodes` are the members, and have completed all rows up to the next
    /// insert. Rows that may be reserved for another node are left to a later call.
    pub async fn wait_for_recovery(&self, nodes: &[usize]) {
        self.cluster.wait_for_members(nodes).await;
        self.load.insert_updated_rows(&[], "").await;
        let reserved_calls = self.find_reserved_calls(nodes);
        let build_condition = |job: Job| {
            let mut condition = format!("id <= {}", self.load.get_max_key(job));
            for call in reserved_calls.iter().filter(|call| call.job == job) {
                condition += &match job {
                    Job::Post => format!(" AND grp <> {}", call.group),
                    _ => format!(" AND id <> {}", call.key),
                };
            }
            (job, condition)
        };
        for (job, condition) in INSERTED_JOBS.map(build_condition) {
            self.wait_until_completed(job, &condition).await;
        }
    }

    /// Waits until the job has completed every row that meets `condition`, except crashing rows.
    pub async fn wait_until_completed(&self, job: Job, condition: &str) {
        let sql = format!(
            "SELECT id FROM {} WHERE done = 0 AND ms <> {ABORT_MS} AND {condition} LIMIT 1",
            job.get_table_name()
        );
        poll_until(&format!("`{sql}` returns no row"), async || {
            self.cluster.query_ints(&sql).await.is_empty()
        })
        .await;
    }

    /// The calls that a recently lost node, which is not among `members`, may have reserved.
    fn find_reserved_calls(&self, members: &[usize]) -> Vec<HandlerCall> {
        let min_start = get_current_micros() - MAX_RESERVATION_DURATION;
        let mut calls = Vec::new();
        let faults = self.cluster.get_fault_windows().iter();
        for fault in faults.filter(|fault| fault.start >= min_start) {
            for node in fault.nodes.iter().filter(|node| !members.contains(node)) {
                calls.extend(self.cluster[*node].read_calls().into_iter().filter(|call| {
                    call.end >= fault.start - MAX_RENEWAL_AGE
                        && call.end.min(fault.start) - call.start >= MIN_RESERVED_CALL_DURATION
                }));
            }
        }
        calls
    }
}
