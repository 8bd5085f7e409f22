//! Waiting until a job, or one of its shards, has rows that may start.

use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::OwnedSemaphorePermit;

use crate::engine::Readiness;
use crate::runtime::{JobHandle, ShardSet};

/// The engine to take rows from, and the permit for a transaction on a shard.
type Selection<'a> = (&'a Arc<JobHandle>, Option<OwnedSemaphorePermit>);

/// Returns `None` if the job's driver has failed, or `executor_index` is above `concurrency`.
pub(super) async fn wait_for_rows(
    job: &Arc<JobHandle>,
    executor_index: usize,
) -> Option<Selection<'_>> {
    loop {
        let mut signal = pin!(job.signals.executor.notified());
        signal.as_mut().enable();
        if executor_index > job.with_engine(|engine| engine.get_settings().concurrency) {
            // This executor may have consumed a wake-up.
            job.signals.executor.notify_one();
            return None;
        }
        let selection = match &job.shards {
            Some(shards) => select_shard(job, shards),
            None => check_readiness(job).map(|()| (job, None)),
        };
        match selection {
            Ok(selection) => return Some(selection),
            _ if job.executors_halted.is_cancelled() => return None,
            Err(Some(at)) => drop(tokio::time::timeout_at(at.into(), signal).await),
            Err(None) => signal.await,
        }
    }
}

/// The error is the time from which a row may start, if that is known.
fn check_readiness(job: &JobHandle) -> Result<(), Option<Instant>> {
    job.with_state(|state| match state.engine.get_readiness(Instant::now()) {
        Readiness::Ready => Ok(()),
        Readiness::DelayedUntil(at) => Err(Some(at)),
        Readiness::NoRows => {
            // Under the engine's mutex, so that no wake-up is lost.
            if let Some(index) = state.listed_index.take() {
                job.signals.ready_shards.lock().retain(|it| *it != index);
            }
            Err(None)
        }
    })
}

fn select_shard<'a>(
    root: &JobHandle,
    shards: &'a ShardSet,
) -> Result<Selection<'a>, Option<Instant>> {
    let is_transactional = root.prepared.handler.requirements.connection.is_some();
    let (ready_shards, mut start_at) = (&root.signals.ready_shards, None);
    let indexes = ready_shards.lock().clone();
    for (index, shard) in indexes
        .into_iter()
        .filter_map(|it| Some((it, shards.get_shard(it)?)))
    {
        if let Err(time) = check_readiness(shard) {
            start_at = start_at.into_iter().chain(time).min();
            continue;
        }
        let limits = shard.limits.as_ref().filter(|_| is_transactional);
        let permit = limits.map(|it| it.transactions.clone().try_acquire_owned());
        let Ok(permit) = permit.transpose() else {
            continue;
        };
        let mut ready_shards = ready_shards.lock();
        let position = ready_shards.iter().position(|it| *it == index);
        if position.and_then(|it| ready_shards.remove(it)).is_some() {
            ready_shards.push_back(index);
        }
        return Ok((shard, permit));
    }
    Err(start_at)
}
