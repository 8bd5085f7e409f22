//! What a started node does, and the order in which it stops.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Shared;
use super::settings::{ItemSource, watch_settings};
use crate::engine::Event;
use crate::nacos::Watcher;
use crate::runtime::{SessionDriver, listen_for_wakeups, run_throttle};
use crate::storage::Replicas;

/// How long cancelled handlers may take to end, and their outcomes to commit, after the grace period.
const CANCELLATION_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) async fn run_node(
    shared: Arc<Shared>,
    unreachable_names: Vec<String>,
    watcher: Option<Watcher>,
    item_source: Option<ItemSource>,
    weight: watch::Sender<f64>,
) {
    let _stopped = shared.stopped.clone().drop_guard();
    let (sessions, supervisor) = (shared.sessions.lock().clone(), &shared.supervisor);
    let (throttle_sender, throttle) = watch::channel(shared.config.throttle.clone());
    let replicas = Replicas::new(&shared.config.throttle);
    let alerts_finishing = CancellationToken::new();
    let alerts = shared.spawn_alerts(alerts_finishing.clone());
    let run_session = async |session: Arc<SessionDriver>| {
        let listener = listen_for_wakeups(&session.database.connector, &session.jobs);
        let throttle = run_throttle(&session, throttle.clone(), &replicas);
        tokio::join!(
            biased;
            supervisor.run_task("its throttle", throttle),
            supervisor.run_task("its session", session.run_session()),
            supervisor.run_task("its listener", listener),
        );
    };
    let run_late_session = async |name: String| {
        let weight = weight.subscribe();
        let task = async {
            if let Some(session) = shared
                .attach_database(&name, &weight, watcher.as_ref())
                .await
            {
                run_session(session).await;
            }
        };
        supervisor.run_task("its start-up checks", task).await;
    };
    // The session must keep the lease while the jobs stop, even if another task has panicked.
    let run_tasks = async {
        let settings_watcher = watch_settings(&shared, item_source, &weight, &throttle_sender);
        tokio::join!(
            join_all(sessions.into_iter().map(&run_session)),
            join_all(unreachable_names.into_iter().map(&run_late_session)),
            supervisor.run_task("its configuration watcher", settings_watcher),
            supervisor.run_task("its dashboard", async {
                #[cfg(feature = "admin")]
                shared.serve_admin().await;
            }),
            async {
                if let Some(watcher) = &watcher {
                    watcher.wait_for_panic().await;
                    supervisor.record_failure("its Nacos watcher panicked");
                }
            },
        );
        std::future::pending().await
    };
    let have_jobs_stopped = tokio::select! {
        never = Box::pin(run_tasks) => never,
        have_jobs_stopped = stop_jobs_on_request(&shared) => have_jobs_stopped,
    };
    let jobs = shared.context.list_handles();
    jobs.iter().for_each(|job| job.halted.cancel());
    shared.leave_databases(true).await;
    alerts_finishing.cancel();
    if have_jobs_stopped {
        let checkpoints = jobs.iter().filter_map(|job| {
            let round = job.with_engine(|engine| engine.get_running_round())?;
            let detector = job.prepared.table.get_reset_detector();
            Some(detector.detect_table_reset(round))
        });
        let _ = timeout(CANCELLATION_TIMEOUT, join_all(checkpoints)).await;
    }
    let drivers = std::mem::take(&mut *shared.drivers.lock());
    for driver in drivers {
        // The supervisor has reported any panic.
        driver.join().ok();
    }
    let deregistration = join_all(watcher.map(Watcher::stop));
    let close_databases = async {
        // The supervisor has reported any panic.
        alerts.await.ok();
        shared.preparer.databases.close().await;
    };
    tokio::join!(deregistration, close_databases, replicas.close());
    tracing::info!("stopped");
}

/// Returns whether every handler has ended and every outcome has committed.
async fn stop_jobs_on_request(shared: &Shared) -> bool {
    shared.supervisor.stopping.cancelled().await;
    tracing::info!("stopping");
    let jobs = &shared.context.list_handles();
    let wait_until_stopped = async |duration| {
        let stops = join_all(jobs.iter().map(|job| job.wait_until_stopped()));
        timeout(duration, stops).await.is_ok()
    };
    for job in jobs {
        job.handle_event(Event::StopRequested);
    }
    for session in shared.sessions.lock().iter() {
        session.refresh_signal.notify_one();
    }
    if wait_until_stopped(shared.config.node.shutdown_grace).await {
        return true;
    }
    tracing::warn!("`shutdown_grace` has run out; cancelling the handlers that still run");
    for job in jobs {
        job.handle_event(Event::GraceExpired);
    }
    wait_until_stopped(CANCELLATION_TIMEOUT).await
}
