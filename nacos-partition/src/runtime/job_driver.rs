//! The loop on a job's thread: it executes the engine's commands and returns their results.

use std::mem::{Discriminant, discriminant};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use rustc_hash::FxHashMap;
use tokio::task::JoinSet;

use super::executor::run_executor;
use super::job_handle::JobState;
use super::retrier::Retrier;
use super::{JobHandle, Supervisor, operations};
use crate::cluster::JobLink;
use crate::engine::{Command, Event, HOOK_INDEX, Operation, Requester, Turn};
use crate::threads::HANDLERS;

/// Each kind of operation has its own timeout, which a faster kind must not shorten. `None` is the commit.
type RetrierKey = Option<(Requester, Discriminant<Operation>)>;

/// Returns when the job is halted. After a panic it stops the job's handlers first.
pub(crate) async fn drive_job(job: Arc<JobHandle>, supervisor: Arc<Supervisor>) {
    let mut executors = JoinSet::new();
    let config = &job.prepared.config;
    let name = format!("job `{}`", job.get_name());
    let driver = supervisor.run_task(&name, run_driver(&job, &mut executors));
    if job.halted.run_until_cancelled(driver).await == Some(false) {
        // No outcome can commit any more, so the share is released once the handlers have ended.
        job.handle_event(Event::StopRequested);
        job.with_state(|state| state.cancellations.iter().for_each(|it| it.cancel()));
        let stop_executors = async {
            job.executors_halted.cancel();
            job.signals.executor.notify_waiters();
            while executors.join_next().await.is_some() {}
            // A shard's calls run on its root's executors.
            while config.is_shard() && job.get_health(Instant::now()).call_count > 0 {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            job.is_stopped.send_replace(true);
        };
        job.halted.run_until_cancelled(stop_executors).await;
    }
}

async fn run_driver(job: &Arc<JobHandle>, executors: &mut JoinSet<usize>) {
    // An executor ends when its index is above `concurrency`, which may have been raised again since.
    let (mut executor_count, mut ended_indexes) = (0, Vec::new());
    let mut operations = FuturesUnordered::new();
    let mut retriers: FxHashMap<RetrierKey, Retrier> = FxHashMap::default();
    let mut commands = Vec::new();
    let (mut turn_request, mut turn_permit) = (None, None);
    let connector = &job.prepared.table.database.connector;
    let mut generation = connector.get_generation();
    loop {
        if let Some(shards) = &job.shards {
            shards.exchange_records(job);
        }
        let (deadline, cancellation, turn, concurrency) = job.with_state(|state| {
            let deadline = poll_commands(job, state, &mut commands);
            (
                deadline,
                state.get_cancellation(HOOK_INDEX),
                state.engine.get_turn(),
                state.engine.get_settings().concurrency,
            )
        });
        if !job.prepared.config.is_shard() {
            let restarted = ended_indexes.extract_if(.., |index| *index <= concurrency);
            for index in restarted.chain(executor_count + 1..=concurrency) {
                let executor = run_executor(job.clone(), index).map(move |()| index);
                executors.spawn_on(executor, HANDLERS.handle());
            }
            executor_count = executor_count.max(concurrency);
        }
        match &job.limits {
            Some(limits) => {
                turn_permit.take_if(|_| !matches!(turn, Turn::Held { .. }));
                if turn == Turn::Requested && turn_request.is_none() {
                    turn_request = Some(Box::pin(limits.turns.acquire()));
                }
            }
            None => job.reporter.metrics.update_gauges(job, Instant::now()),
        }
        for command in commands.drain(..) {
            let key = match &command {
                Command::Execute(requester, operation) => {
                    Some((*requester, discriminant(operation)))
                }
                _ => None,
            };
            let mut take_retrier = || retriers.remove(&key).unwrap_or_default();
            match command {
                Command::Execute(requester, operation) => {
                    let (mut retrier, cancellation) = (take_retrier(), cancellation.clone());
                    operations.push(
                        async move {
                            let response = operations::run_operation(
                                job,
                                &mut retrier,
                                requester,
                                operation,
                                cancellation,
                            )
                            .await;
                            (key, retrier, Event::OperationFinished(requester, response))
                        }
                        .boxed(),
                    );
                }
                Command::Commit(request) => {
                    let mut retrier = take_retrier();
                    operations.push(
                        async move {
                            let result = operations::commit_plan(job, &mut retrier, &request).await;
                            (key, retrier, Event::CommitFinished(result))
                        }
                        .boxed(),
                    );
                }
                Command::RefreshCluster => job.refresh_signal.notify_one(),
                Command::ReportError(message) => job.report_error(message),
                Command::FinishDrain(result) => drop(job.drain_results.send_replace(Some(result))),
                Command::CancelHandlers { .. } => unreachable!("`poll_commands` executes it"),
            }
        }
        tokio::select! {
            Some((key, retrier, event)) = operations.next() => {
                let previous_generation = std::mem::replace(&mut generation, connector.get_generation());
                if previous_generation != generation {
                    job.handle_event(Event::PrimaryChanged);
                }
                retriers.insert(key, retrier);
                job.handle_event(event);
            }
            Some(result) = executors.join_next() => {
                ended_indexes.push(result.unwrap_or_else(|it| std::panic::resume_unwind(it.into_panic())));
            }
            Some(permit) = OptionFuture::from(turn_request.as_mut()) => {
                (turn_request, turn_permit) = (None, permit.ok());
                job.with_engine(|engine| engine.grant_turn(Instant::now()));
            }
            () = job.driver_signal.notified() => {}
            () = job.signals.root.notified(), if job.shards.is_some() => {}
            () = tokio::time::sleep_until(deadline.into()) => {}
        }
    }
}

/// Returns the engine's next deadline.
fn poll_commands(job: &JobHandle, state: &mut JobState, commands: &mut Vec<Command>) -> Instant {
    let (engine, now) = (&mut state.engine, Instant::now());
    while let Some(command) = engine.poll_command(now) {
        match command {
            // Under the mutex, so that no call starts between the decision and the cancellation.
            Command::CancelHandlers { spared_indexes } => {
                for (index, cancellation) in state.cancellations.iter_mut().enumerate() {
                    if spared_indexes.binary_search(&index).is_err() {
                        std::mem::take(cancellation).cancel();
                    }
                }
            }
            other => commands.push(other),
        }
    }
    if engine.is_stopped() {
        job.is_stopped.send_replace(true);
    }
    engine.get_next_deadline().unwrap_or(now)
}
