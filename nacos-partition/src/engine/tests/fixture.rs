//! An engine whose driver, executors and session are the test itself.
//!
//! An operation that a test does not answer stays pending, which stops only its own requester.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
pub use std::time::{Duration, Instant};

use crate::cluster::{Claim, ClusterEvent, ClusterSnapshot, Peer};
pub(super) use crate::engine::fetcher::FetchReason;
pub(super) use crate::engine::*;
pub(super) use crate::model::*;

const JOB: JobId = JobId(7);
pub const NODE: NodeId = NodeId(10);

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A row of a job without groups. Its payload is zero.
pub fn build_row(key: impl Into<Key>) -> ScannedRow<i64> {
    let key = key.into();
    ScannedRow {
        unit: key.get_unit(),
        key,
        group: None,
        tenant: TenantId::default(),
        retry_state: None,
        row: Some(0),
        byte_count: 8,
        version: 0,
        defect: None,
    }
}

/// A row whose retry is due after `attempts` failures.
pub fn build_failed_row(id: i64, attempts: u32) -> ScannedRow<i64> {
    let retry_state = Some(RetryState {
        attempts,
        is_due: true,
        ..RetryState::default()
    });
    ScannedRow {
        retry_state,
        ..build_row(id)
    }
}

pub fn build_page(
    rows: impl IntoIterator<Item = ScannedRow<i64>>,
    is_truncated: bool,
) -> Response<i64> {
    Response::Page(Page {
        rows: rows.into_iter().collect(),
        is_truncated,
        window_end: None,
        is_mostly_recorded: false,
    })
}

/// A page that no limit has ended.
pub fn build_id_page(ids: impl IntoIterator<Item = i64>) -> Response<i64> {
    build_page(ids.into_iter().map(build_row), false)
}

pub fn build_keys(ids: impl IntoIterator<Item = i64>) -> Vec<Key> {
    ids.into_iter().map(Key::from).collect()
}

pub fn get_id(key: &Key) -> i64 {
    key.get_unit() as i64
}

/// The ids of the rows that `request` completes, sorted.
pub fn get_done_ids(request: &CommitRequest) -> Vec<i64> {
    let mut ids = Vec::from_iter(request.plan.done.iter().map(|row| get_id(&row.key)));
    ids.sort_unstable();
    ids
}

pub fn reply_all(outcome: Outcome) -> HandlerResult {
    HandlerResult::Replied(Reply::All(outcome))
}

#[derive(Default)]
struct RecordingSink(Mutex<Vec<(i64, Outcome)>>);

impl OutcomeSink for RecordingSink {
    fn record_outcomes(&self, rows: &[PendingCompletion]) {
        let outcomes = rows.iter().map(|row| (get_id(&row.key), row.get_outcome()));
        self.0.lock().unwrap().extend(outcomes);
    }
}

/// A handler call that has started.
pub struct Call {
    pub batch: Batch<i64>,
    pub epoch: Arc<OwnerEpoch>,
}

impl Call {
    pub fn get_ids(&self) -> Vec<i64> {
        self.batch
            .items
            .iter()
            .map(|item| get_id(&item.key))
            .collect()
    }
}

pub struct Fixture {
    pub engine: JobEngine<i64>,
    pub now: Instant,
    /// The job's stored row, as [`read_cluster`](Self::read_cluster) delivers it.
    pub record: JobRecord,
    /// Without one, the scheduler scans only the full range.
    pub highest_key: Option<Key>,
    pub other_claims: BTreeMap<NodeId, Claim>,
    /// The stored claim of this node.
    pub own_claim: Claim,
    commands: Vec<Command>,
    sink: Arc<RecordingSink>,
}

impl Fixture {
    /// The only node of a job that deletes rows with integer keys. Its lease does not expire.
    pub fn new(configure: impl FnOnce(&mut EngineConfig)) -> Self {
        let mut config = EngineConfig {
            id: JOB,
            spec: JobSpec {
                role: Default::default(),
                after: Vec::new(),
                name: "settle".into(),
                program: "shop".into(),
                table: "orders".into(),
                key: "id".into(),
                key_type: None,
                filter: None,
                columns: None,
                kind: JobKind::Continuous(RowAction::Delete),
                due: None,
                ordered_by: None,
                fair_by: None,
                repeat_if_changed: false,
                takes_batch: false,
            },
            settings: JobSettings::default(),
            schedule: None,
            key_kind: KeyKind::Int,
            partitioner: Some(Partitioner::Modulo),
            large_backlog: None,
            fingerprint: 0,
            projection: Projection::Keys,
            is_transactional: false,
            lease: Duration::from_secs(4),
            position: None,
            memory_budget: MemoryBudget::default(),
            seed: 1,
        };
        configure(&mut config);
        let (now, sink) = (Instant::now(), Arc::<RecordingSink>::default());
        let mut fixture = Self {
            engine: JobEngine::new(config, sink.clone(), now),
            now,
            record: JobRecord::default(),
            highest_key: None,
            other_claims: BTreeMap::new(),
            own_claim: Claim::new(0),
            commands: Vec::new(),
            sink,
        };
        fixture.renew_lease(Duration::from_hours(24));
        fixture.read_cluster();
        fixture
    }

    /// Like [`new`](Self::new), with `ids` in the queue.
    pub fn with_rows(
        ids: impl IntoIterator<Item = i64>,
        configure: impl FnOnce(&mut EngineConfig),
    ) -> Self {
        let mut fixture = Self::new(configure);
        fixture.answer_scan(build_id_page(ids));
        fixture
    }

    pub fn renew_lease(&mut self, duration: Duration) {
        let event = ClusterEvent::LeaseRenewed(self.now + duration);
        self.engine.handle_cluster_event(event, self.now);
    }

    /// Does what the session does until this node owns all that the other claims allow.
    pub fn read_cluster(&mut self) {
        for _ in 0..2 {
            let mut claims = self.other_claims.clone();
            claims.insert(NODE, self.own_claim.clone());
            let build_peer = |&id| Peer {
                id,
                joined: 0,
                counter: 0,
                lease: Duration::from_secs(4),
                address: None,
                weight: 1.0,
                view: None,
            };
            let snapshot = ClusterSnapshot {
                peers: claims.keys().map(build_peer).collect(),
                claims: [(JOB, claims)].into(),
                jobs: [(JOB, self.record.clone())].into(),
                ..ClusterSnapshot::default()
            };
            self.engine
                .handle_cluster_event(ClusterEvent::ClusterRead(NODE, &snapshot), self.now);
            let ownership = self.engine.get_ownership();
            if let Some((sequence, claim)) = ownership.poll_claim() {
                self.own_claim = claim.clone();
                ownership.acknowledge_claim(sequence, claim);
            }
            let read = ownership.begin_claim_read().unwrap();
            if let Some(grant) = ownership.finish_claim_read(read, self.other_claims.values()) {
                let event = ClusterEvent::OwnershipGranted(NODE, grant, FencingToken(1));
                self.engine.handle_cluster_event(event, self.now);
            }
        }
    }

    /// Nodes get their slots in the order of their ids.
    pub fn add_node(&mut self, node: NodeId) {
        self.other_claims.insert(node, Claim::new(0));
        self.read_cluster();
    }

    pub fn get_own_claim(&self) -> &Claim {
        &self.own_claim
    }

    pub fn send_event(&mut self, event: Event<i64>) {
        self.engine.handle_event(event, self.now);
    }

    /// Polls the engine, and removes the oldest command for which `condition` holds.
    pub fn take_command(&mut self, condition: impl Fn(&Command) -> bool) -> Option<Command> {
        self.commands
            .extend(std::iter::from_fn(|| self.engine.poll_command(self.now)));
        let index = self.commands.iter().position(condition)?;
        Some(self.commands.remove(index))
    }

    pub fn take_operation(&mut self, requester: Requester) -> Option<Operation> {
        match self.take_command(
            |command| matches!(command, Command::Execute(it, _) if *it == requester),
        )? {
            Command::Execute(_, operation) => Some(operation),
            _ => None,
        }
    }

    #[track_caller]
    pub fn expect_read(&mut self, requester: Requester) -> ScanRequest {
        match self.take_operation(requester) {
            Some(Operation::ReadRows(request)) => request,
            other => panic!("expected {requester:?} to read rows, got {other:?}"),
        }
    }

    /// Asserts that `requester` reads exactly `ids`, and answers it.
    #[track_caller]
    pub fn answer_key_read(
        &mut self,
        requester: Requester,
        ids: impl IntoIterator<Item = i64>,
        response: Response<i64>,
    ) {
        assert_eq!(
            self.expect_read(requester).query,
            RowQuery::Keys(build_keys(ids))
        );
        self.respond(requester, response);
    }

    pub fn respond(&mut self, requester: Requester, response: Response<i64>) {
        self.send_event(Event::OperationFinished(requester, response));
    }

    /// The scheduler's next read of rows. A read of the highest key before it is answered.
    #[track_caller]
    pub fn expect_scan(&mut self) -> ScanRequest {
        match self.take_operation(Requester::Scheduler) {
            Some(Operation::ReadRows(request)) => request,
            Some(Operation::ReadHighestKey) => {
                self.respond(
                    Requester::Scheduler,
                    Response::HighestKey(self.highest_key.clone()),
                );
                self.expect_read(Requester::Scheduler)
            }
            other => panic!("expected a scan, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn answer_scan(&mut self, response: Response<i64>) -> ScanRequest {
        let request = self.expect_scan();
        self.respond(Requester::Scheduler, response);
        request
    }

    pub fn take_commit(&mut self) -> Option<CommitRequest> {
        match self.take_command(|command| matches!(command, Command::Commit(_)))? {
            Command::Commit(request) => Some(request),
            _ => None,
        }
    }

    #[track_caller]
    pub fn answer_commit(&mut self, result: CommitResult) -> CommitRequest {
        let request = self.take_commit().expect("a commit");
        self.send_event(Event::CommitFinished(result));
        request
    }

    #[track_caller]
    pub fn accept_commit(&mut self) -> CommitRequest {
        self.answer_commit(CommitResult::Committed(CommitReport::default()))
    }

    pub fn start_call(&mut self) -> Option<Call> {
        let mut indexes = 1..=self.engine.pipeline.config.settings.concurrency;
        let index = indexes.find(|index| !self.engine.pipeline.calls.is_running(*index));
        let mut batch = Batch::new(index);
        let epoch = self.engine.start_batch(&mut batch, self.now)?;
        Some(Call { batch, epoch })
    }

    pub fn finish_call(&mut self, mut call: Call, result: HandlerResult) {
        self.engine
            .finish_batch(&mut call.batch, &call.epoch, result, self.now);
    }

    /// Runs one call that returns `outcome`, and returns its ids.
    pub fn run_call(&mut self, outcome: Outcome) -> Option<Vec<i64>> {
        let call = self.start_call()?;
        let ids = call.get_ids();
        self.finish_call(call, reply_all(outcome));
        Some(ids)
    }

    /// Runs successful calls until no row can start, and returns the ids of each.
    pub fn run_calls(&mut self) -> Vec<Vec<i64>> {
        std::iter::from_fn(|| self.run_call(Outcome::Done)).collect()
    }

    /// The outcomes that have committed, sorted by id.
    pub fn get_outcomes(&self) -> Vec<(i64, Outcome)> {
        let mut outcomes = self.sink.0.lock().unwrap().clone();
        outcomes.sort_by_key(|(id, _)| *id);
        outcomes
    }

    pub fn get_in_flight_count(&self) -> u64 {
        self.engine.get_stats(self.now).in_flight
    }

    pub fn is_circuit_open(&self) -> bool {
        self.engine.get_stats(self.now).is_circuit_open
    }
}

/// Asserts that the next operation of a requester matches a pattern, and answers it.
macro_rules! answer_operation {
    ($fixture:ident, $requester:expr, $pattern:pat $(if $guard:expr)? => $response:expr) => {
        match $fixture.take_operation($requester) {
            Some($pattern) $(if $guard)? => $fixture.respond($requester, $response),
            other => panic!("expected {}, got {other:?}", stringify!($pattern $(if $guard)?)),
        }
    };
}
pub(super) use answer_operation;
