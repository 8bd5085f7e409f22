//! Relays PostgreSQL's notifications to the jobs, so that they poll at once.

use std::sync::Arc;

use super::JobHandle;
use crate::db::Connector;

/// Forwards notifications to `jobs`, for as long as it is polled.
#[cfg(feature = "postgres")]
pub(crate) async fn listen_for_wakeups(connector: &Connector, jobs: &[Arc<JobHandle>]) {
    use std::time::{Duration, Instant};

    use sqlx::postgres::{PgListener, PgPoolOptions};
    const WAKE_INTERVAL: Duration = Duration::from_millis(16);
    let Some(options) = connector.get_postgres_options() else {
        return;
    };
    let forward_notifications = async || -> crate::db::DbResult<()> {
        let pool = PgPoolOptions::new()
            .max_connections(1)
            .connect_lazy_with(options.clone());
        let mut listener = PgListener::connect_with(&pool).await?;
        listener.listen(crate::wake::CHANNEL).await?;
        // Notifications since the previous connection have been missed.
        (jobs.iter()).for_each(|job| job.handle_event(crate::engine::Event::RowsWritten));
        let mut next_wake_times = vec![Instant::now(); jobs.len()];
        loop {
            let (message, now) = (listener.recv().await?, Instant::now());
            for (job, wake_at) in jobs.iter().zip(&mut next_wake_times) {
                if job.get_name() == message.payload() && *wake_at <= now {
                    // A notification names no shard, so each one polls all of them.
                    *wake_at =
                        now + job.prepared.config.scale_interval(WAKE_INTERVAL) - WAKE_INTERVAL;
                    job.handle_event(crate::engine::Event::RowsWritten);
                }
            }
        }
    };
    loop {
        // A demoted primary sends no notifications, and no error either.
        let generation = connector.get_generation();
        tokio::select! {
            Err(error) = forward_notifications() => {
                tracing::debug!(%error, "could not listen for notifications; polling continues");
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
            () = connector.wait_for_generation_after(generation) => {}
            () = tokio::time::sleep(connector.max_age.unwrap_or(Duration::MAX)) => {}
        }
    }
}

#[cfg(not(feature = "postgres"))]
pub(crate) async fn listen_for_wakeups(_connector: &Connector, _jobs: &[Arc<JobHandle>]) {}
