//! The task that reads one database's signals, and limits the rates of the jobs in it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::reporting::LogLimiter;
use super::{JobHandle, SessionDriver};
use crate::config::ThrottleConfig;
use crate::engine::{
    Assessment, JobLoad, RateController, SignalEvaluator, SignalLimits, ThrottleGate,
};
use crate::model::{Signal, ThrottleLimit, ThrottleStatus};
use crate::storage::Replicas;

/// Between readings while a job is busy, and a signal is elevated or a limit applies.
const SHORT_INTERVAL: Duration = Duration::from_millis(250);

/// While a job is busy, or `throttle.query` is set.
const BUSY_INTERVAL: Duration = Duration::from_secs(1);
const IDLE_INTERVAL: Duration = Duration::from_secs(5);

/// `Threads_running` on MySQL. PostgreSQL's sessions are not counted without a configured limit.
const DEFAULT_MAX_ACTIVE_SESSIONS: u32 = 100;

/// One job's engines in the database.
struct ThrottledJob<'a> {
    handles: Vec<&'a Arc<JobHandle>>,
    controller: RateController,
    gate: ThrottleGate,
    limit: Option<ThrottleLimit>,
    load: JobLoad,
    messages: LogLimiter,
}

/// Never returns. Poll it before the session, so that no row starts before `throttle.query` has run.
pub(crate) async fn run_throttle(
    session: &SessionDriver,
    config: watch::Receiver<ThrottleConfig>,
    replicas: &Replicas,
) {
    let (database, mut evaluator) = (&session.database, SignalEvaluator::default());
    let (name, mut jobs) = (&database.config.name, group_by_job(&session.jobs));
    let is_query_set = |config: &ThrottleConfig| config.enabled && config.query.is_some();
    for job in &mut jobs {
        job.update_load();
        if is_query_set(&config.borrow()) && !job.load.is_exempt {
            job.set_rate(Some(0.0));
        }
    }
    let (mut assessment, mut read_at, mut was_busy) = (Assessment::default(), None, false);
    let warnings = LogLimiter::default();
    loop {
        was_busy |= jobs
            .iter_mut()
            .fold(false, |any, job| any | job.update_load());
        let has_limit = jobs.iter().any(|job| job.limit.is_some());
        let interval = match was_busy {
            true if assessment.is_elevated || has_limit => SHORT_INTERVAL,
            _ if was_busy || is_query_set(&config.borrow()) => BUSY_INTERVAL,
            _ => IDLE_INTERVAL,
        };
        if read_at.is_none_or(|at: Instant| at.elapsed() >= interval) {
            let config = config.borrow().clone();
            let is_needed = config.enabled && jobs.iter().any(|job| !job.load.is_exempt);
            let readings = match is_needed {
                true => database.get_signals().read_signals(&config, replicas).await,
                false => Vec::new(),
            };
            let max_active_sessions = config.max_active_sessions;
            let limits = SignalLimits {
                max_replica_lag: config.max_replica_lag,
                max_active_sessions: (max_active_sessions.unwrap_or(DEFAULT_MAX_ACTIVE_SESSIONS))
                    .into(),
            };
            let now = *read_at.insert(Instant::now());
            let current = evaluator.assess_readings(readings, limits, now);
            log_unknown_signals(&assessment, &current, name.as_deref(), &warnings);
            (assessment, was_busy) = (current, false);
            for job in &mut jobs {
                job.update_load();
                job.load.is_exempt |= !config.enabled;
                job.apply_assessment(&assessment, name, now);
            }
        }
        tokio::time::sleep(SHORT_INTERVAL).await;
    }
}

fn group_by_job(handles: &[Arc<JobHandle>]) -> Vec<ThrottledJob<'_>> {
    let (mut groups, now) = (BTreeMap::<_, Vec<_>>::new(), Instant::now());
    for handle in handles.iter().filter(|it| it.shards.is_none()) {
        groups.entry(handle.get_name()).or_default().push(handle);
    }
    let build_job = |handles| ThrottledJob {
        handles,
        controller: RateController::new(now),
        gate: ThrottleGate::new(now),
        limit: None,
        load: JobLoad::default(),
        messages: LogLimiter::default(),
    };
    groups.into_values().map(build_job).collect()
}

fn log_unknown_signals(
    previous: &Assessment,
    current: &Assessment,
    database: Option<&str>,
    warnings: &LogLimiter,
) {
    let is_unknown = |assessment: &Assessment, signal| {
        (assessment.signals.iter()).any(|it| it.signal == signal && it.problem.is_some())
    };
    // The session logs an outage.
    if is_unknown(current, Signal::Latency) {
        return;
    }
    for status in &current.signals {
        if let (signal, Some(problem)) = (status.signal, &status.problem)
            && !is_unknown(previous, signal)
            && warnings.admit_message().is_some()
        {
            tracing::warn!(database, "the throttle cannot read {signal}: {problem}");
        }
    }
}

impl ThrottledJob<'_> {
    /// Returns whether an outcome has committed since the previous call.
    fn update_load(&mut self) -> bool {
        let previous = std::mem::take(&mut self.load);
        for handle in &self.handles {
            handle.with_engine(|engine| engine.add_load(&mut self.load));
        }
        self.load.row_count > previous.row_count
    }

    fn set_rate(&mut self, rows_per_second: Option<f64>) {
        if self.gate.set_rate(rows_per_second, Instant::now()) {
            for handle in &self.handles {
                handle.with_engine(|engine| engine.set_throttle(&self.gate));
            }
        }
    }

    fn apply_assessment(&mut self, assessment: &Assessment, name: &Option<String>, now: Instant) {
        let limit = self.controller.update_limit(assessment, self.load, now);
        self.set_rate(limit.map(|it| it.rows_per_second));
        let status = ThrottleStatus {
            database: name.clone(),
            limit,
            signals: assessment.signals.clone(),
        };
        let (handle, previous) = (self.handles[0], std::mem::replace(&mut self.limit, limit));
        if previous.map(|it| it.signal) != limit.map(|it| it.signal)
            && self.messages.admit_message().is_some()
        {
            let (job, database) = (handle.get_name(), name.as_deref());
            match status.format_limit() {
                Some(message) => tracing::warn!(job, "{message}"),
                None => tracing::info!(job, database, "no longer throttled"),
            }
        }
        let mut statuses = handle.signals.throttle_statuses.lock();
        statuses.remove(name);
        if limit.is_some() || !(status.signals.is_empty() || self.load.is_exempt) {
            statuses.insert(name.clone(), status);
        }
    }
}
