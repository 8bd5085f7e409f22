//! The metrics of a node and its jobs.
//!
//! The recorder is global to the process, so the labels must distinguish the nodes in it.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use metrics::{
    Counter, Gauge, Histogram, Label, counter, describe_counter, describe_gauge,
    describe_histogram, gauge, histogram,
};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{JobHandle, PreparedJob};
use crate::config::DatabaseConfig;
use crate::model::Outcome;

pub(crate) const HANDLER_SECONDS: &str = "nacos_partition_handler_seconds";

/// The labels that identify one node's series.
pub(crate) struct NodeMetrics {
    database: String,
    /// The lowest number that no other running node of this process has for `database`. Unlike
    /// the node's id, it does not create new series at each restart.
    node_index: usize,
    stopped: CancellationToken,
}

impl NodeMetrics {
    /// Reserves a `node_index` until `stopped` is cancelled or the result is dropped.
    /// The recorder must already be installed.
    pub fn new(database: &DatabaseConfig, stopped: CancellationToken) -> Arc<Self> {
        static NODES: Mutex<Vec<Weak<NodeMetrics>>> = Mutex::new(Vec::new());

        describe_metrics();
        let database = database.get_metric_label();
        let mut nodes = NODES.lock();
        nodes.retain(|node| {
            node.upgrade()
                .is_some_and(|node| !node.stopped.is_cancelled())
        });
        let is_reserved = |index| {
            let mut nodes = nodes.iter().filter_map(Weak::upgrade);
            nodes.any(|node| node.database == database && node.node_index == index)
        };
        let node_index = (0..nodes.len()).find(|index| !is_reserved(*index));
        let node = Arc::new(Self {
            database,
            node_index: node_index.unwrap_or(nodes.len()),
            stopped,
        });
        nodes.push(Arc::downgrade(&node));
        node
    }

    /// Registers the counter even if `count` is zero.
    pub(super) fn count_lease_lapses(&self, count: u64) {
        counter!(
            "nacos_partition_lease_lapses_total",
            self.build_node_labels()
        )
        .increment(count);
    }

    pub(super) fn set_nacos_reachable(&self, is_reachable: bool) {
        gauge!("nacos_partition_nacos_reachable", self.build_node_labels())
            .set(u8::from(is_reachable));
    }

    fn build_node_labels(&self) -> Vec<Label> {
        vec![
            Label::new("database", self.database.clone()),
            Label::new("node_index", self.node_index.to_string()),
        ]
    }

    /// The label is not `job`, which Prometheus sets to the name of the scrape job.
    pub fn build_job_labels(&self, job_name: &str, table: &str) -> Vec<Label> {
        let mut labels = self.build_node_labels();
        labels.push(Label::new("table", table.to_owned()));
        labels.push(Label::new("job_name", job_name.to_owned()));
        labels
    }
}

pub(super) struct JobMetrics {
    /// By outcome: done, later, retry, park.
    rows: [Counter; 4],
    pub handler_seconds: Histogram,
    pub handovers: Counter,
    in_flight: Gauge,
    full_pass_age: Gauge,
    members: Gauge,
    throttled: Gauge,
    oldest_waiting_age: Gauge,
    oldest_running_age: Gauge,
}

impl JobMetrics {
    pub fn new(node: &NodeMetrics, job: &PreparedJob) -> Self {
        let labels = &node.build_job_labels(job.descriptor.name, job.descriptor.table)[..];
        let register_rows = |outcome| {
            let labels = [labels, &[Label::new("outcome", outcome)]].concat();
            counter!("nacos_partition_rows_total", labels)
        };
        Self {
            rows: ["done", "later", "retry", "park"].map(register_rows),
            handler_seconds: histogram!(HANDLER_SECONDS, labels.iter()),
            handovers: counter!("nacos_partition_handovers_total", labels.iter()),
            in_flight: gauge!("nacos_partition_in_flight", labels.iter()),
            full_pass_age: gauge!("nacos_partition_full_pass_age_seconds", labels.iter()),
            members: gauge!("nacos_partition_members", labels.iter()),
            throttled: gauge!("nacos_partition_throttled", labels.iter()),
            oldest_waiting_age: gauge!("nacos_partition_oldest_waiting_seconds", labels.iter()),
            oldest_running_age: gauge!("nacos_partition_oldest_running_seconds", labels.iter()),
        }
    }

    pub fn count_rows(&self, outcome: &Outcome, count: u64) {
        let index = match outcome {
            Outcome::Done => 0,
            Outcome::Later(_) => 1,
            Outcome::Retry(_) => 2,
            Outcome::Park(_) => 3,
        };
        self.rows[index].increment(count);
    }

    pub fn update_gauges(&self, job: &JobHandle, now: Instant) {
        let (mut stats, mut full_scan_age, member_count) = job.with_engine(|engine| {
            let member_count = engine.get_slots().members().len();
            (
                engine.get_stats(now),
                engine.get_full_scan_age(now),
                member_count,
            )
        });
        if let Some(shards) = &job.shards {
            shards.add_stats(&mut stats, now);
            full_scan_age = shards.get_full_scan_age(now);
        }
        self.in_flight.set(stats.in_flight as f64);
        self.full_pass_age.set(full_scan_age);
        self.members.set(member_count as f64);
        let to_duration = |millis: Option<u64>| millis.map_or_default(Duration::from_millis);
        self.oldest_waiting_age
            .set(to_duration(stats.oldest_waiting_ms));
        self.oldest_running_age
            .set(to_duration(stats.oldest_running_ms));
        let statuses = job.signals.throttle_statuses.lock();
        self.throttled
            .set(u8::from(statuses.values().any(|it| it.limit.is_some())));
    }
}

#[rustfmt::skip]
fn describe_metrics() {
    describe_counter!("nacos_partition_rows_total", "Rows handled by this node, by outcome.");
    describe_histogram!(HANDLER_SECONDS, "Duration of a handler call, in seconds.");
    describe_gauge!("nacos_partition_in_flight", "Rows started on this node and not yet committed.");
    describe_gauge!("nacos_partition_full_pass_age_seconds", "Seconds since this node's last full scan.");
    describe_gauge!("nacos_partition_oldest_waiting_seconds", "Estimated age of the oldest row that waits on this node.");
    describe_gauge!("nacos_partition_oldest_running_seconds", "Duration of the longest running handler call on this node.");
    describe_gauge!("nacos_partition_throttled", "1 while this node throttles the job.");
    describe_gauge!("nacos_partition_members", "Nodes that share the job.");
    describe_counter!("nacos_partition_handovers_total", "Changes of this node's share.");
    describe_counter!("nacos_partition_lease_lapses_total", "Expirations of this node's lease.");
    describe_gauge!("nacos_partition_nacos_reachable", "1 while this node has a current list from Nacos.");
    describe_gauge!("nacos_partition_backlog", "Pending rows in the cluster; NaN if unknown.");
    describe_gauge!("nacos_partition_retrying", "Rows in the cluster that wait for a retry.");
    describe_gauge!("nacos_partition_parked", "Parked rows in the cluster.");
    describe_gauge!("nacos_partition_paused", "1 while the job is paused.");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Config;

    fn create_node(url: &str) -> Arc<NodeMetrics> {
        let config = Config::for_database(url).unwrap();
        NodeMetrics::new(&config.database, CancellationToken::new())
    }

    #[test]
    fn node_index_is_unique_per_database_and_reused_after_stop() {
        let [first, second, other] = ["sqlite:a", "sqlite:a", "sqlite:b"].map(create_node);
        assert_eq!(
            [&first, &second, &other].map(|node| node.node_index),
            [0, 1, 0]
        );
        first.stopped.cancel();
        drop(second);
        let nodes = ["sqlite:a"; 3].map(create_node);
        assert_eq!(nodes.map(|node| node.node_index), [0, 1, 2]);
    }

    #[test]
    fn database_label_identifies_database_without_credentials() {
        for (url, expected) in [
            (
                "postgresql://u:hunter2@h:5432/d?ssl=true",
                "postgres://h:5432/d",
            ),
            ("jdbc:mysql://h/d?user=u&password=hunter2", "mysql://h/d"),
            (
                "mysql://u:hunter2@h/d?socket=/a.sock",
                "mysql://h/d?socket=/a.sock",
            ),
            (
                "postgres://u:hunter2@/d?host=/run/pg",
                "postgres:///d?host=/run/pg",
            ),
            (
                "postgres://h/d?schema=a&options=hunter2",
                "postgres://h/d?options[search_path]=a",
            ),
            ("sqlite://data/shop.db?mode=rwc", "sqlite://data/shop.db"),
        ] {
            assert_eq!(create_node(url).database, expected);
        }
    }
}
