//! The dashboard, `/metrics`, `/healthz` and `/readyz`.

mod api;
mod auth;
mod page;
mod prometheus;
mod routes;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use secrecy::SecretString;
use serde::Serialize;
use tokio::sync::Mutex;

pub(crate) use prometheus::install_recorder;

use crate::runtime::NodeMetrics;
use crate::status::Status;
use crate::{Control, Error};

/// Minimum interval between status queries, regardless of the number of clients.
const STATUS_TTL: Duration = Duration::from_millis(800);
/// Refresh interval of the gauges and charts while no client polls.
const BACKGROUND_REFRESH_INTERVAL: Duration = Duration::from_secs(10);
const HISTORY_MS: i64 = 15 * 60 * 1000;

/// The node state that `/healthz` and `/readyz` report.
pub(crate) struct Health {
    /// Every job's thread is responsive.
    pub alive: bool,
    /// The node holds its lease, and is not stopping.
    pub ready: bool,
}

pub(crate) struct Admin {
    control: Control,
    token: Option<SecretString>,
    /// Returns `None` once the node is dropped.
    health: Box<dyn Fn() -> Option<Health> + Send + Sync>,
    cache: Mutex<StatusCache>,
}

type AdminState = State<Arc<Admin>>;

struct StatusCache {
    metrics: Arc<NodeMetrics>,
    latest: Option<(Instant, Status)>,
    history: VecDeque<ChartPoint>,
}

/// One chart sample: each job's rate and backlog.
#[derive(Clone, Serialize)]
struct ChartPoint {
    at: i64,
    jobs: BTreeMap<String, (f64, Option<u64>)>,
}

#[derive(Serialize)]
struct StatusResponse {
    #[serde(flatten)]
    status: Status,
    history: Vec<ChartPoint>,
}

impl Admin {
    pub fn new(
        control: Control,
        metrics: Arc<NodeMetrics>,
        token: Option<SecretString>,
        health: impl Fn() -> Option<Health> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let cache = StatusCache {
            metrics,
            latest: None,
            history: VecDeque::new(),
        };
        Arc::new(Self {
            control,
            token,
            health: Box::new(health),
            cache: Mutex::new(cache),
        })
    }

    /// Refreshes the gauges and the charts until the future is dropped.
    pub async fn refresh_periodically(self: Arc<Self>) {
        loop {
            if let Err(error) = self.get_status(i64::MAX).await {
                tracing::debug!(%error, "could not refresh the backlog gauges");
            }
            tokio::time::sleep(BACKGROUND_REFRESH_INTERVAL).await;
        }
    }

    /// The status, with the points of the charts that are later than `since`.
    async fn get_status(&self, since: i64) -> Result<StatusResponse, Error> {
        let mut cache = self.cache.lock().await;
        let status = match &cache.latest {
            Some((read_at, status)) if read_at.elapsed() < STATUS_TTL => status.clone(),
            _ => cache.refresh(&self.control).await?,
        };
        let history = cache
            .history
            .iter()
            .filter(|point| point.at > since)
            .cloned()
            .collect();
        Ok(StatusResponse { status, history })
    }

    /// Expires the cached status, after an action.
    async fn invalidate_status(&self) {
        self.cache.lock().await.latest = None;
    }
}

impl StatusCache {
    async fn refresh(&mut self, control: &Control) -> Result<Status, Error> {
        let status = control.get_status().await?;
        prometheus::set_gauges(&status, &self.metrics);
        let jobs = status
            .jobs
            .iter()
            .map(|job| (job.name.clone(), (job.rate, job.rows.backlog.get_rows())));
        self.history
            .retain(|point| point.at > status.now - HISTORY_MS);
        self.history.push_back(ChartPoint {
            at: status.now,
            jobs: jobs.collect(),
        });
        self.latest = Some((Instant::now(), status.clone()));
        Ok(status)
    }
}
