//! The recorder behind `/metrics`, and the gauges that come from the status.

use std::time::Duration;

use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use once_cell::sync::OnceCell;

use crate::runtime::{HANDLER_SECONDS, NodeMetrics};
use crate::status::{JobState, Status};
use crate::threads::SERVICE;

const HANDLER_SECONDS_BUCKETS: [f64; 12] = [
    0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 300.0,
];

/// Histogram samples accumulate in memory until upkeep aggregates them.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(2);

/// Contains `None` if the application had already installed a recorder.
static RECORDER: OnceCell<Option<PrometheusHandle>> = OnceCell::new();

/// The recorder also receives the application's histograms, whose ranges are unknown.
fn configure_recorder() -> PrometheusBuilder {
    PrometheusBuilder::new()
        .set_buckets_for_metric(
            Matcher::Full(HANDLER_SECONDS.into()),
            &HANDLER_SECONDS_BUCKETS,
        )
        .expect("the bucket list is not empty")
}

pub(crate) fn install_recorder() {
    RECORDER.get_or_init(|| {
        let recorder = configure_recorder().install_recorder().ok()?;
        let upkeep = recorder.clone();
        SERVICE.spawn(async move {
            loop {
                tokio::time::sleep(UPKEEP_INTERVAL).await;
                let upkeep = upkeep.clone();
                SERVICE
                    .spawn_blocking(move || upkeep.run_upkeep())
                    .await
                    .ok();
            }
        });
        Some(recorder)
    });
}

/// The error is the body of a 404 response.
pub(super) fn render_metrics() -> Result<String, &'static str> {
    match RECORDER.get() {
        Some(Some(recorder)) => Ok(recorder.render()),
        Some(None) => {
            Err("the application installed its own `metrics` recorder, which has these metrics")
        }
        None => Err("metrics are off; add an [admin] table to Nacos.toml"),
    }
}

pub(super) fn set_gauges(status: &Status, node: &NodeMetrics) {
    for job in &status.jobs {
        let labels = node.build_job_labels(&job.metric_name, &job.table);
        for (name, value) in [
            ("nacos_partition_backlog", job.rows.backlog.get_rows()),
            ("nacos_partition_retrying", job.rows.retrying.get_rows()),
            ("nacos_partition_parked", job.rows.parked.get_rows()),
            (
                "nacos_partition_paused",
                Some((job.state == JobState::Paused).into()),
            ),
        ] {
            metrics::gauge!(name, labels.iter()).set(value.map_or(f64::NAN, |n| n as f64));
        }
        if let Some(round) = &job.round {
            let round = round.last_finished.as_ref();
            let name = "nacos_partition_last_round";
            metrics::describe_gauge!(name, "The number of the last finished round.");
            metrics::gauge!(name, labels.iter()).set(round.map_or(f64::NAN, |it| it.number as f64));
            let name = "nacos_partition_last_round_timestamp_seconds";
            let seconds = round.and_then(|it| Some(it.ended_at? as f64 / 1000.0));
            metrics::describe_gauge!(name, "When the last finished round ended, in Unix time.");
            metrics::gauge!(name, labels.iter()).set(seconds.unwrap_or(f64::NAN));
        }
        let (name, databases) = ("nacos_partition_unreadable_shards", &job.rows.databases);
        let shard_count: usize = databases.iter().map(|it| it.unreadable).sum();
        metrics::describe_gauge!(name, "Shards that this node cannot count.");
        metrics::gauge!(name, labels.iter()).set(shard_count as f64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_apply_only_to_handler_histogram() {
        let recorder = configure_recorder().build_recorder();
        metrics::with_local_recorder(&recorder, || {
            metrics::histogram!(HANDLER_SECONDS).record(0.2);
            metrics::histogram!("application_bytes").record(4096);
        });
        let text = recorder.handle().render();
        assert!(
            text.contains(r#"nacos_partition_handler_seconds_bucket{le="0.25"} 1"#),
            "{text}"
        );
        assert!(text.contains("# TYPE application_bytes summary"), "{text}");
    }
}
