//! The part of the job that this node may run, according to the latest read of the cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::shards::ShardLinks;
use super::{EngineConfig, Pipeline};
use crate::cluster::{Claim, ClusterEvent, ClusterSnapshot, Ownership, Slots};
use crate::model::{
    FencingToken, JobRecord, LEADER_UNIT, Load, NodeId, Partitioner, Phase, RoundNumber, RoundStage,
};

/// Every node has usually followed a new division by then.
const HANDOVER_TIME: Duration = Duration::from_millis(400);

/// The identity under which rows are started and their outcomes are committed.
#[derive(Debug, PartialEq)]
pub(crate) struct OwnerEpoch {
    pub node: NodeId,
    pub token: FencingToken,
    pub round: RoundNumber,
    /// When the round was due, in Unix milliseconds.
    pub scheduled_at: i64,
}

pub(super) struct Assignment {
    pub ownership: Ownership,
    pub slots: Slots,
    pub slots_changed_at: Option<Instant>,
    /// Each member's load. One that has not taken its share yet is busy.
    pub loads: BTreeMap<NodeId, Load>,
    division_changed_at: Option<Instant>,
    pub record: JobRecord,
    pub epoch: Option<Arc<OwnerEpoch>>,
    /// The latest closing phase in which no node had a row in flight.
    pub all_drained_phase: Phase,
    pub links: ShardLinks,
    /// Counts the changes of `slots`, `loads`, `record`, `all_drained_phase` and `links`.
    pub revision: u64,
    is_scheduled: bool,
    is_root: bool,
}

impl Assignment {
    pub fn new(config: &EngineConfig) -> Self {
        Self {
            ownership: Ownership::new(config.fingerprint).with_position(config.position),
            slots: Slots::default(),
            slots_changed_at: None,
            loads: BTreeMap::new(),
            division_changed_at: None,
            record: JobRecord::default(),
            epoch: None,
            all_drained_phase: Phase::default(),
            revision: 0,
            links: ShardLinks::default(),
            is_scheduled: config.schedule.is_some(),
            is_root: config.is_root(),
        }
    }

    /// Whether rows may be read and started.
    pub fn is_runnable(&self, now: Instant) -> bool {
        self.ownership.owns_any_unit()
            && self.ownership.has_lease(now)
            && !self.is_root
            && self.record.pause_reason.is_none()
            && (!self.is_scheduled || self.record.round.stage == RoundStage::Open)
    }

    pub fn is_changing(&self) -> bool {
        !self.ownership.is_settled() || self.record.round.stage == RoundStage::Closing
    }

    /// Until then a scan would mostly read rows that other nodes have yet to hand over.
    pub fn get_handover_deadline(&self) -> Option<Instant> {
        let changed_at = self.division_changed_at?;
        (!self.ownership.is_settled()).then_some(changed_at + HANDOVER_TIME)
    }

    /// Whether this node is one of several members.
    pub fn is_shared(&self) -> bool {
        self.loads.len() > 1 && self.slots.own().is_some()
    }

    /// Whether any member reports a backlog.
    pub fn has_backlog(&self) -> bool {
        self.loads.values().any(|load| *load == Load::Backlog)
    }

    /// The part of the slots that other nodes hold without having work.
    pub fn get_idle_fraction(&self) -> f64 {
        let members = self.slots.members();
        let others = members.filter(|(member, _)| Some(member.id) != self.slots.get_own_id());
        let idle = others.filter(|(member, _)| self.loads.get(&member.id) == Some(&Load::Idle));
        idle.map(|(_, slots)| slots.len()).sum::<usize>() as f64 / f64::from(self.slots.count())
    }

    /// Whether no earlier member has a backlog, and no proposal of this node has yet to be read back.
    pub fn may_propose(&self) -> bool {
        let ids = self.slots.members().map(|(member, _)| member.id);
        let mut earlier = ids.take_while(|id| Some(*id) != self.slots.get_own_id());
        let proposal = self.ownership.get_proposal();
        (proposal.is_none() || proposal == self.slots.get_division())
            && earlier.all(|id| self.loads.get(&id) != Some(&Load::Backlog))
    }

    /// Rows that are running, or whose outcome has not committed.
    pub fn get_in_flight_count(&self) -> usize {
        self.ownership.get_started_count() - usize::from(self.ownership.holds_unit(LEADER_UNIT))
    }

    pub fn get_queued_count(&self) -> usize {
        self.ownership.get_held_count() - self.ownership.get_started_count()
    }

    pub fn is_idle(&self) -> bool {
        self.get_in_flight_count() + self.get_queued_count() == 0
    }

    fn begin_epoch(&mut self, node: NodeId, token: FencingToken) {
        let (round, scheduled_at) = (self.record.round.number, self.record.round.scheduled_at);
        self.epoch = Some(Arc::new(OwnerEpoch {
            node,
            token,
            round,
            scheduled_at,
        }));
    }
}

/// Returns whether the engine may have new commands.
pub(super) fn handle_cluster_event<R>(
    pipeline: &mut Pipeline<R>,
    event: ClusterEvent<'_>,
    now: Instant,
) -> bool {
    let assignment = &mut pipeline.assignment;
    match event {
        ClusterEvent::LeaseRenewed(expiry) => {
            let had_lease = assignment.ownership.has_lease(now);
            assignment.ownership.renew_lease(expiry);
            pipeline.calls.acknowledge_reservation();
            if had_lease {
                return false;
            }
            pipeline.wake_all_executors();
        }
        ClusterEvent::ClusterRead(node, snapshot) => {
            let revision = assignment.revision;
            apply_snapshot(pipeline, node, snapshot, now);
            return pipeline.assignment.revision != revision;
        }
        ClusterEvent::OwnershipGranted(node, grant, token) => {
            assignment.begin_epoch(node, token);
            assignment.ownership.apply_grant(grant);
            // The queue outlasts a grant of no units, so rows may be waiting for this one.
            pipeline.wake_all_executors();
            pipeline.request_full_scan(now);
        }
        ClusterEvent::PermissionChanged(permission) => {
            pipeline.crashes.permission = permission;
            pipeline.wake_all_executors();
        }
        ClusterEvent::Evicted => {
            assignment.ownership.handle_eviction();
            assignment.slots = Slots::default();
            pipeline.cancel_handlers(Vec::new(), now);
        }
    }
    true
}

fn apply_snapshot<R>(
    pipeline: &mut Pipeline<R>,
    node: NodeId,
    snapshot: &ClusterSnapshot,
    now: Instant,
) {
    let config = &pipeline.config;
    let (Some(claims), Some(record)) = (
        snapshot.claims.get(&config.id),
        snapshot.jobs.get(&config.id),
    ) else {
        return;
    };
    let links = &mut pipeline.assignment.links;
    if links.stored_record.as_ref() != Some(record) {
        links.stored_record = Some(record.clone());
        pipeline.wakeups.root = true;
    }
    // A shard takes no share until it is known whether its job is paused.
    if config.is_shard() && links.root_record.is_none() {
        return;
    }
    let partitioner = match config.partitioner {
        _ if !config.is_partitioned_in_sql() => Partitioner::Modulo,
        Some(partitioner) => partitioner,
        None if record.is_hashed => Partitioner::Hash,
        None => Partitioner::Modulo,
    };
    let ownership = &mut pipeline.assignment.ownership;
    if !claims
        .get(&node)
        .is_none_or(|it| ownership.verify_claim(it))
    {
        let job = &pipeline.config.spec.name;
        tracing::warn!(
            job,
            "the database has lost a write of this node's claim; writing it again"
        );
        pipeline.drop_queued_rows(now);
    }
    let slots = Slots::from_claims(&snapshot.peers, claims, partitioner, Some(node));
    if slots != pipeline.assignment.slots {
        apply_slots(pipeline, slots, now);
    }
    apply_loads(&mut pipeline.assignment, claims);
    apply_record(pipeline, now);
    let assignment = &mut pipeline.assignment;
    if record.round.stage != RoundStage::Closing {
        return;
    }
    // A shard's other nodes need not answer. One report shows that the claims were read in this
    // phase, so a node whose claim is empty will see the phase before it gains a row.
    let is_shard = pipeline.config.is_shard();
    if assignment.get_in_flight_count() == 0 && (!is_shard || assignment.slots.own().is_some()) {
        assignment.ownership.report_drained(record.phase);
    }
    let is_drained = |claim: &Claim| claim.drained_phase == record.phase;
    let are_all_drained = claims.values().any(is_drained)
        && (claims.values()).all(|claim| is_drained(claim) || (is_shard && claim.is_empty()));
    if are_all_drained && assignment.all_drained_phase != record.phase {
        assignment.all_drained_phase = record.phase;
        assignment.revision += 1;
    }
}

fn apply_loads(assignment: &mut Assignment, claims: &BTreeMap<NodeId, Claim>) {
    let slots = &assignment.slots;
    let get_load = |claim: &Claim| match &claim.share {
        Some(share) if share.partitioner == slots.get_partitioner() => claim.load,
        _ => Load::Busy,
    };
    let ids = slots.members().map(|(member, _)| member.id);
    let loads = ids.map(|id| (id, get_load(&claims[&id]))).collect();
    if loads != assignment.loads {
        assignment.loads = loads;
        assignment.revision += 1;
    }
    let proposals = assignment
        .ownership
        .get_proposal()
        .zip(slots.get_division());
    if proposals.is_some_and(|(own, current)| own != current && own.sequence <= current.sequence) {
        assignment.ownership.propose_division(None);
    }
}

fn log_slots(job: &str, previous: &Slots, slots: &Slots) {
    let members: Vec<String> = slots
        .members()
        .map(|(member, _)| {
            member
                .address
                .map_or(member.id.to_string(), |it| it.to_string())
        })
        .collect();
    let own_slots = match slots.own() {
        Some(own) if own.len() == 1 => format!("slot {}", own.start),
        Some(own) => format!("slots {} to {}", own.start, own.end - 1),
        None => "no slot".into(),
    };
    let change = match slots.get_division() {
        division if division == previous.get_division() => "membership changed",
        None => "the backlog has ended",
        Some(_) if slots.has_blocks() => "a large backlog is divided in blocks",
        Some(_) => "the backlog is rebalanced",
    };
    tracing::info!(
        job,
        members = members.join(", "),
        hashed = slots.is_hashed(),
        "{change}: this node has {own_slots} of {}",
        slots.count()
    );
}

fn apply_slots<R>(pipeline: &mut Pipeline<R>, slots: Slots, now: Instant) {
    // The root logs the membership, and divides the rate.
    let is_shard = pipeline.config.is_shard();
    if !is_shard {
        log_slots(
            &pipeline.config.spec.name,
            &pipeline.assignment.slots,
            &slots,
        );
    }
    let ownership = &mut pipeline.assignment.ownership;
    let share = slots.get_own_share().filter(|_| ownership.is_active());
    if share.as_ref() != ownership.get_share() {
        if !is_shard {
            share
                .iter()
                .for_each(|share| pipeline.rate_limiter.set_share(share, now));
            pipeline.sink.record_handover();
        }
        ownership.set_target_share(share);
        pipeline.drop_queued_rows(now);
    }
    let assignment = &mut pipeline.assignment;
    if slots.get_division() != assignment.slots.get_division() {
        assignment.division_changed_at = Some(now);
    }
    (assignment.slots, assignment.slots_changed_at) = (slots, Some(now));
    assignment.revision += 1;
}

/// Follows the stored record and, for a shard, that of its root.
pub(super) fn apply_record<R>(pipeline: &mut Pipeline<R>, now: Instant) {
    let (job, assignment) = (&pipeline.config.spec.name, &mut pipeline.assignment);
    let Some(record) = assignment
        .links
        .build_record()
        .filter(|it| *it != assignment.record)
    else {
        return;
    };
    let previous = std::mem::replace(&mut assignment.record, record.clone());
    match (&previous.pause_reason, &record.pause_reason) {
        _ if pipeline.config.is_shard() => {}
        (None, Some(reason)) => tracing::warn!(job, "paused: {reason}"),
        (Some(_), None) => tracing::info!(job, "resumed"),
        _ => {}
    }
    if let Some(epoch) = assignment.epoch.clone() {
        assignment.begin_epoch(epoch.node, epoch.token);
    }
    // After a failover has lost commits, phase numbers are used again.
    if record.phase.0 < previous.phase.0 {
        assignment.ownership.report_drained(Phase::default());
        assignment.all_drained_phase = Phase::default();
    }
    assignment.revision += 1;
    if record.request_count != previous.request_count {
        pipeline.retry_poll_at = now;
    }
    if (record.phase, &record.pause_reason) != (previous.phase, &previous.pause_reason) {
        pipeline.drop_queued_rows(now);
    }
}
