//! The parameters that a seed determines before its run begins.

use std::time::Duration;

use fastrand::Rng;

use super::clock::Millis;
use super::faults::Fault;
use crate::engine::{EngineConfig, MemoryBudget, PAGE_BYTES};
use crate::model::{
    Backoff, DueSpec, JobId, JobKind, JobSettings, JobSpec, Key, KeyKind, Missed, ParsedSchedule,
    Projection, Rate, RowAction, Schedule,
};

pub const JOB_ID: JobId = JobId(1);
pub const LEASE: Millis = 4_000;
/// No fault begins after this time.
pub const FAULTS_END: Millis = 6 * LEASE;
/// All work must be done by this time.
pub const DEADLINE: Millis = FAULTS_END + 40 * LEASE;
pub const MAX_NODE_COUNT: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HandlerKind {
    Async,
    /// A plain `fn`, which cannot be cancelled.
    Blocking,
    Transactional,
}

#[derive(Debug)]
pub struct Scenario {
    pub node_count: usize,
    pub row_count: usize,
    pub handler: HandlerKind,
    pub kind: JobKind,
    pub settings: JobSettings,
    /// The number of `ordered_by` groups, if the job has any.
    pub group_count: Option<usize>,
    pub has_due: bool,
    /// Whether the job has `fair_by`.
    pub has_tenants: bool,
    pub uses_nacos: bool,
    /// Without one, every seek times out.
    pub has_filter_index: bool,
    /// Whether a node waits for the job to drain once the faults have stopped.
    pub requests_drain: bool,
    pub shutdown_grace: Millis,
    /// A subset in each run, so that severe faults do not always mask subtle ones.
    pub faults: Vec<Fault>,
    pub max_fault_interval: Millis,
    /// The percentage of statements that are slow, delayed or lost.
    pub network_fault_percent: u32,
    /// The longest one-way latency of any other statement.
    pub max_latency: Millis,
    /// The difference between consecutive integer keys; `None` for text keys.
    key_step: Option<i64>,
    /// Far below the real one, so that few rows reach it.
    large_backlog: Option<usize>,
    projection: Projection,
    round_interval: Duration,
}

fn choose_value<T, const N: usize>(random: &mut Rng, values: [T; N]) -> T {
    random.choice(values).expect("`values` is not empty")
}

impl Scenario {
    pub fn generate_random(random: &mut Rng) -> Self {
        use HandlerKind::{Async, Blocking, Transactional};
        let large_node_count = random.usize(4..=MAX_NODE_COUNT);
        let (continuous, scheduled) = (
            JobKind::Continuous(RowAction::Delete),
            JobKind::Scheduled(None),
        );
        Self {
            // The nodes of a small cluster contend for the same row more often.
            node_count: choose_value(random, [2, 2, 3, 3, large_node_count]),
            row_count: choose_value(random, [6, 12, 12, 12, 100]),
            handler: choose_value(random, [Async, Blocking, Transactional]),
            kind: choose_value(
                random,
                [
                    JobKind::Once,
                    continuous.clone(),
                    continuous.clone(),
                    continuous,
                    scheduled.clone(),
                    scheduled,
                ],
            ),
            settings: JobSettings {
                throttle: true,
                max_lag: None,
                concurrency: random.usize(1..=4),
                batch_size: choose_value(random, [1, 1, 2, 5]),
                poll: Duration::from_millis(choose_value(random, [150, 400, 800])),
                max_delay: Duration::from_secs(choose_value(random, [2, 10])),
                // Only the time of reservations follows from it.
                timeout: Duration::from_secs(choose_value(random, [2, 300])),
                max_attempts: choose_value(random, [2, 25]),
                deadline: choose_value(random, [None, Some(2), Some(3_600)])
                    .map(Duration::from_secs),
                backoff: Backoff::new(Duration::from_millis(200), Duration::from_secs(2)),
                rate: (random.u8(..6) == 0).then_some(Rate { per_second: 30.0 }),
                key_range_revision: 0,
                failure_threshold: choose_value(random, [3, 50]),
            },
            group_count: (random.u8(..3) == 0).then(|| random.usize(2..=6)),
            uses_nacos: random.u8(..8) > 0,
            has_filter_index: random.u8(..4) > 0,
            requests_drain: random.u8(..3) == 0,
            shutdown_grace: choose_value(random, [200, 3 * LEASE]),
            faults: Fault::ALL.into_iter().filter(|_| random.bool()).collect(),
            max_fault_interval: choose_value(random, [500, 1_500, 4_000]),
            network_fault_percent: choose_value(random, [0, 1, 4, 12]),
            max_latency: choose_value(random, [2, 10, 40]),
            key_step: choose_value(random, [Some(1), Some(1), Some(6), None]),
            projection: choose_value(random, [Projection::Keys, Projection::Rows(PAGE_BYTES)]),
            round_interval: Duration::from_millis(choose_value(random, [500, 3_000])),
            has_due: random.u8(..4) == 0,
            has_tenants: random.u8(..3) == 0,
            large_backlog: choose_value(random, [None, Some(3), Some(3), Some(8)]),
        }
    }

    /// Keys increase with `row_index`.
    pub fn build_key(&self, row_index: usize) -> Key {
        match self.key_step {
            Some(step) => Key::from((row_index as i64 - 3) * step),
            None => Key::from(format!("key-{row_index:03}")),
        }
    }

    pub fn build_engine_config(&self, fingerprint: u64, seed: u64) -> EngineConfig {
        let schedule = ParsedSchedule::new(Schedule::Every(self.round_interval)).unwrap();
        EngineConfig {
            id: JOB_ID,
            spec: JobSpec {
                role: Default::default(),
                after: Vec::new(),
                name: "simulated".into(),
                program: "simulation".into(),
                table: "items".into(),
                key: "id".into(),
                key_type: None,
                filter: Some("is_pending".into()),
                columns: None,
                kind: self.kind.clone(),
                due: self.has_due.then(|| DueSpec {
                    column: "due_at".into(),
                    delay: Duration::ZERO,
                    unit: None,
                }),
                ordered_by: self.group_count.map(|_| "group_id".into()),
                fair_by: self.has_tenants.then(|| "tenant_id".into()),
                repeat_if_changed: false,
                takes_batch: false,
            },
            settings: self.settings.clone(),
            schedule: self
                .kind
                .is_scheduled()
                .then_some((schedule, Missed::Latest)),
            key_kind: self.key_step.map_or(KeyKind::Text, |_| KeyKind::Int),
            partitioner: None,
            large_backlog: self.large_backlog,
            fingerprint,
            projection: self.projection,
            is_transactional: self.handler == HandlerKind::Transactional,
            lease: Duration::from_millis(LEASE),
            position: None,
            memory_budget: MemoryBudget::default(),
            seed,
        }
    }
}
