//! Periodic checks of the table, and sweeps of the metadata tables.

use std::time::{Duration, Instant};

use crate::cluster::{Slots, Timer};
use crate::engine::{Command, EngineConfig, Operation, Pipeline, Response, Sweep};
use crate::model::{JobKind, Key, KeyKind, Partitioner, Unit, is_skewed};

const CHECK_INTERVAL: Duration = Duration::from_secs(2);
const KEY_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// Delay between the windows of a search for NULL keys, as a multiple of a window's duration.
const KEY_CHECK_DELAY_FACTOR: u32 = 30;
const SUM_INTERVAL: Duration = Duration::from_millis(200);
const MAX_SWEEP_DELAY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Task {
    CheckSkew,
    InspectTable,
    CheckKeys,
    SweepFailures,
    SweepLedger,
    SweepLedgerBlocks,
    /// A root's only task. It follows the re-runs and skips in the shards' closed rounds.
    SumShardRounds,
}

impl Task {
    fn get_interval(self) -> Duration {
        match self {
            Self::CheckKeys => KEY_CHECK_INTERVAL,
            Self::SumShardRounds => SUM_INTERVAL,
            _ => CHECK_INTERVAL,
        }
    }
}

struct TaskState {
    task: Task,
    due_at: Instant,
    /// Where a sweep continues.
    cursor: Option<Key>,
}

pub(super) struct Maintenance {
    tasks: [TaskState; 7],
    /// The index of the latest task, and when it started.
    latest_task: (usize, Instant),
    /// The slots and whether the job was paused at the previous poll. A change triggers the checks.
    observed: (Slots, bool),
    /// Whether a member had a backlog at the previous poll. A new one may be due to skewed keys.
    had_backlog: bool,
    /// The highest keys, in order.
    key_sample: Vec<Unit>,
    /// The shards' revision at the start of the latest sum, unless that has failed.
    summed_revision: Option<i64>,
}

impl Maintenance {
    pub fn new(config: &EngineConfig, now: Instant) -> Self {
        // Start-up may have searched only a part of a composite key's index.
        let key_check_delay = match config.key_kind {
            KeyKind::Composite(_) => CHECK_INTERVAL,
            _ => KEY_CHECK_INTERVAL,
        };
        let tasks = [
            (Task::CheckSkew, Duration::ZERO),
            (Task::InspectTable, Duration::ZERO),
            (Task::CheckKeys, key_check_delay),
            (Task::SweepFailures, CHECK_INTERVAL),
            (Task::SweepLedger, CHECK_INTERVAL),
            (Task::SweepLedgerBlocks, CHECK_INTERVAL),
            (Task::SumShardRounds, Duration::ZERO),
        ];
        // So that the shards' tasks are not all due at once.
        let stagger = |delay| match config.position {
            Some(it) => delay + config.scale_interval(delay) * it.index / it.count,
            None => delay,
        };
        Self {
            tasks: tasks.map(|(task, delay)| TaskState {
                task,
                due_at: now + stagger(delay),
                cursor: None,
            }),
            latest_task: (0, now),
            observed: Default::default(),
            had_backlog: false,
            key_sample: Vec::new(),
            summed_revision: None,
        }
    }

    pub fn poll_operation<R>(
        &mut self,
        pipeline: &Pipeline<R>,
        timer: &mut Timer,
    ) -> Option<Operation> {
        let (config, assignment, now) = (&pipeline.config, &pipeline.assignment, timer.now);
        let (round, is_paused) = (
            assignment.record.round.number,
            assignment.record.pause_reason.is_some(),
        );
        if (&assignment.slots, is_paused) != (&self.observed.0, self.observed.1) {
            self.observed = (assignment.slots.clone(), is_paused);
            let is_check =
                |state: &&mut TaskState| matches!(state.task, Task::CheckSkew | Task::InspectTable);
            self.tasks
                .iter_mut()
                .filter(is_check)
                .for_each(|state| state.due_at = now);
        }
        let has_backlog = assignment.has_backlog();
        if !std::mem::replace(&mut self.had_backlog, has_backlog) && has_backlog {
            let checks = self
                .tasks
                .iter_mut()
                .filter(|it| it.task == Task::CheckSkew);
            checks.for_each(|state| state.due_at = now);
        }
        let progress = assignment.links.progress.as_ref();
        let shard_revision = progress.and_then(|it| it.closed_round.map(|_| it.revision));
        let node = assignment.epoch.as_ref().map(|epoch| epoch.node);
        let applies = |task| match task {
            Task::SumShardRounds => {
                config.schedule.is_some()
                    && shard_revision.is_some_and(|it| Some(it) != self.summed_revision)
            }
            _ if config.is_root() => false,
            Task::CheckSkew => {
                config.is_partitioned_in_sql()
                    && (!config.is_shard() || assignment.slots.count() > 1)
                    && config.partitioner.is_none()
                    && assignment.slots.get_partitioner() == Partitioner::Modulo
            }
            Task::InspectTable => !is_paused,
            Task::SweepLedgerBlocks if !config.key_kind.is_integer() => false,
            Task::SweepLedger | Task::SweepLedgerBlocks => {
                !is_paused && config.spec.kind == JobKind::Once && node.is_some()
            }
            Task::CheckKeys | Task::SweepFailures => true,
        };
        let index = self
            .tasks
            .iter()
            .position(|state| applies(state.task) && timer.is_due(state.due_at))?;
        self.latest_task = (index, now);
        let state = &self.tasks[index];
        let sweep = |sweep| Operation::Sweep(sweep, state.cursor.clone());
        Some(match state.task {
            Task::SumShardRounds => {
                self.summed_revision = shard_revision;
                Operation::SumShardRounds
            }
            Task::CheckSkew => Operation::ReadHighestKey,
            Task::InspectTable => Operation::InspectTable(round),
            Task::CheckKeys => Operation::CheckKeys,
            Task::SweepFailures => sweep(Sweep::Failures),
            Task::SweepLedger => sweep(Sweep::Ledger(round, node?)),
            Task::SweepLedgerBlocks => sweep(Sweep::LedgerBlocks(round, node?)),
        })
    }

    pub fn handle_response<R>(
        &mut self,
        pipeline: &mut Pipeline<R>,
        response: Response<R>,
        now: Instant,
    ) -> Option<Operation> {
        let (index, started_at) = self.latest_task;
        let state = &mut self.tasks[index];
        // Counted from the response, so that a task that is slow or fails does not run continuously.
        state.due_at = now + pipeline.config.scale_interval(state.task.get_interval());
        match response {
            Response::Failed if state.task == Task::SumShardRounds => {
                self.summed_revision = None;
                return None;
            }
            // Only new keys require a new sample: the rows that a slow node has not deleted look skewed.
            Response::HighestKey(key)
                if key.as_ref().map(Key::get_unit) > self.key_sample.last().copied() =>
            {
                return Some(Operation::SampleKeys);
            }
            Response::HighestKey(_) => {}
            Response::KeySample(keys) => self.key_sample = keys.iter().map(Key::get_unit).collect(),
            Response::Swept(cursor, deleted_count) => {
                let delay = match cursor {
                    None => state.task.get_interval(),
                    Some(_) if state.task == Task::CheckKeys => {
                        (now - started_at) * KEY_CHECK_DELAY_FACTOR
                    }
                    Some(_) if deleted_count > 0 => (now - started_at) * 4,
                    Some(_) => (now - started_at) * 400,
                };
                let delay = pipeline.config.scale_interval(delay.min(MAX_SWEEP_DELAY));
                (state.cursor, state.due_at) = (cursor, now + delay);
                return None;
            }
            Response::Finished if state.task == Task::CheckSkew => {
                let job = &pipeline.config.spec.name;
                tracing::info!(
                    job,
                    "the keys are uneven under plain modulo; switching to hashing"
                );
                pipeline.outbox.push_back(Command::RefreshCluster);
                return None;
            }
            _ => return None,
        }
        is_skewed(&self.key_sample, &pipeline.assignment.slots.get_shares())
            .then_some(Operation::EnableHashing)
    }
}
