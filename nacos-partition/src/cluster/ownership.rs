//! The rules by which one node starts the rows of one job. `docs/guarantees.md` justifies them.

use std::sync::Arc;
use std::time::Instant;

use super::claim::OwnedUnits;
use super::unit_set::UnitSet;
use super::{Claim, ShardPosition};
use crate::model::{Division, LEADER_UNIT, Load, Phase, Share, Unit};

/// Increases whenever the rows that were read, and have not started, become invalid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Generation(u64);

/// A read of the user's table, from just before it is sent until its rows have been admitted.
#[derive(Debug)]
pub(crate) struct TableRead {
    id: u64,
    generation: Generation,
    owned: Arc<OwnedUnits>,
    pub sent_at: Instant,
}

impl TableRead {
    /// Whether the node owned `unit` when the read was sent.
    pub fn contains_unit(&self, unit: Unit) -> bool {
        self.owned.contains_unit(unit)
    }

    /// Whether even a read by key omits the rows of other nodes.
    pub fn has_bounds(&self) -> bool {
        self.owned.has_bounds()
    }
}

/// A read of the other nodes' claims that began after this node's claim was acknowledged.
#[derive(Debug)]
pub(crate) struct ClaimRead {
    generation: Generation,
    claim: Claim,
}

/// Newly owned units that wait for their fencing token.
#[derive(Debug)]
pub(crate) struct PendingGrant {
    generation: Generation,
    owned: OwnedUnits,
}

/// One node's ownership of one job.
///
/// A share is acquired by `set_target_share`, `poll_claim`, `acknowledge_claim`,
/// `begin_claim_read`, `finish_claim_read` and `apply_grant`, in that order. A row passes through
/// `begin_read`, `admit_unit`, `start_unit` and `finish_unit`.
#[derive(Debug)]
pub(crate) struct Ownership {
    /// The claim to publish, without its in-flight units.
    target: Claim,
    sequence: i64,
    /// The stored claim, or `None` while the result of a write is unknown.
    acknowledged: Option<Claim>,
    owned: Arc<OwnedUnits>,
    generation: Generation,
    lease_expiry: Option<Instant>,
    /// Queued or started.
    held: UnitSet,
    /// Running, or waiting for their outcomes to commit.
    started: UnitSet,
    /// If the share has bounds: the units that were started before it, which may be outside them.
    inherited: UnitSet,
    /// For each open read, the units finished since it began: its rows for them may be stale.
    open_reads: Vec<(u64, UnitSet)>,
    read_count: u64,
}

impl Ownership {
    pub fn new(fingerprint: u64) -> Self {
        Self {
            target: Claim::new(fingerprint),
            sequence: 0,
            acknowledged: None,
            owned: Arc::default(),
            generation: Generation::default(),
            lease_expiry: None,
            held: UnitSet::default(),
            started: UnitSet::default(),
            inherited: UnitSet::default(),
            open_reads: Vec::new(),
            read_count: 0,
        }
    }

    pub fn with_position(mut self, position: Option<ShardPosition>) -> Self {
        self.target.position = position;
        self
    }

    pub fn is_shard(&self) -> bool {
        self.target.position.is_some()
    }

    /// The claim that the node joins with.
    pub fn build_empty_claim(&self) -> Claim {
        Claim {
            position: self.target.position,
            ..Claim::new(self.target.fingerprint)
        }
    }

    pub fn renew_lease(&mut self, expiry: Instant) {
        self.lease_expiry = Some(expiry);
    }

    pub fn get_lease_expiry(&self) -> Option<Instant> {
        self.lease_expiry
    }

    pub fn has_lease(&self, now: Instant) -> bool {
        self.lease_expiry.is_some_and(|expiry| now < expiry)
    }

    /// Started units stay in flight, so that this process does not run one twice at a time.
    pub fn handle_eviction(&mut self) {
        self.set_target_share(None);
        self.target.proposal = None;
        // A pending write went to the previous id's row, so its reply must be ignored.
        self.sequence += 1;
        self.acknowledged = None;
        self.lease_expiry = None;
    }

    /// Immediately stops starting rows outside `share`.
    pub fn set_target_share(&mut self, share: Option<Share>) {
        if share != self.target.share {
            self.owned = Arc::new(self.owned.intersect_share(share.as_ref()));
            self.inherited = match share.as_ref().is_some_and(|it| it.bounds.is_some()) {
                true => self.started.clone(),
                false => UnitSet::default(),
            };
            self.inherited.remove(LEADER_UNIT);
            self.target.share = share;
            self.invalidate_queue();
        }
    }

    /// Makes the other nodes divide the job without this one.
    pub fn deactivate_claim(&mut self) {
        self.target.is_active = false;
        self.set_target_share(None);
    }

    pub fn is_active(&self) -> bool {
        self.target.is_active
    }

    pub fn report_drained(&mut self, phase: Phase) {
        self.target.drained_phase = phase;
    }

    /// Returns the previous load.
    pub fn report_load(&mut self, load: Load) -> Load {
        std::mem::replace(&mut self.target.load, load)
    }

    pub fn propose_division(&mut self, division: Option<Division>) {
        self.target.proposal = division;
    }

    pub fn get_proposal(&self) -> Option<&Division> {
        self.target.proposal.as_ref()
    }

    /// Drops the queued units, and invalidates the open reads.
    pub fn invalidate_queue(&mut self) {
        self.generation.0 += 1;
        self.held.clone_from(&self.started);
    }

    pub fn get_generation(&self) -> Generation {
        self.generation
    }

    pub fn get_share(&self) -> Option<&Share> {
        self.target.share.as_ref()
    }

    /// Whether no hand-over of slots is waiting on this node or on another.
    pub fn is_settled(&self) -> bool {
        self.get_share()
            .is_none_or(|share| self.owned.equals_share(share))
    }

    /// The claim to write and its sequence number, unless it is known to be stored.
    pub fn poll_claim(&mut self) -> Option<(i64, Claim)> {
        let mut claim = self.target.clone();
        let is_outside = |unit: &Unit| {
            !self.get_share().is_some_and(|it| it.contains_unit(*unit))
                || self.inherited.contains(*unit)
        };
        claim.in_flight_units = self.started.iter().filter(is_outside).collect();
        claim.in_flight_units.sort_unstable();
        if self.acknowledged.as_ref() == Some(&claim) {
            return None;
        }
        self.acknowledged = None;
        self.sequence += 1;
        Some((self.sequence, claim))
    }

    pub fn acknowledge_claim(&mut self, sequence: i64, claim: Claim) {
        if sequence == self.sequence {
            self.acknowledged = Some(claim);
        }
    }

    /// Returns false if a failover has lost the acknowledged claim. Other nodes may then have
    /// gained its units, so the share is acquired again.
    pub fn verify_claim(&mut self, stored: &Claim) -> bool {
        let is_lost = self.acknowledged.take_if(|claim| claim != stored).is_some();
        if is_lost {
            self.owned = Arc::default();
            self.invalidate_queue();
        }
        !is_lost
    }

    /// Call just before reading the claims. `None` means that the read cannot add units.
    pub fn begin_claim_read(&self) -> Option<ClaimRead> {
        let (generation, claim) = (self.generation, self.acknowledged.clone()?);
        (claim.share == self.target.share).then_some(ClaimRead { generation, claim })
    }

    pub fn finish_claim_read<'a>(
        &self,
        ClaimRead { generation, claim }: ClaimRead,
        others: impl IntoIterator<Item = &'a Claim>,
    ) -> Option<PendingGrant> {
        let owned = OwnedUnits::from_claims(&claim, others);
        (generation == self.generation && owned != *self.owned)
            .then_some(PendingGrant { generation, owned })
    }

    /// Call once a fencing token has been drawn for `grant`.
    pub fn apply_grant(&mut self, grant: PendingGrant) {
        if grant.generation == self.generation {
            self.owned = Arc::new(grant.owned);
        }
    }

    pub fn owns_any_unit(&self) -> bool {
        !self.owned.is_empty()
    }

    pub fn owns_unit(&self, unit: Unit) -> bool {
        self.owned.contains_unit(unit)
    }

    pub fn begin_read(&mut self, now: Instant) -> TableRead {
        self.read_count += 1;
        self.open_reads.push((self.read_count, UnitSet::default()));
        TableRead {
            id: self.read_count,
            generation: self.generation,
            owned: self.owned.clone(),
            sent_at: now,
        }
    }

    /// Whether the queue has not been invalidated since `read` was sent.
    pub fn is_read_valid(&self, read: &TableRead) -> bool {
        read.generation == self.generation
    }

    pub fn finish_read(&mut self, read: TableRead) {
        self.open_reads.retain(|(id, _)| *id != read.id);
    }

    /// Queues a unit that `read` returned as work, unless that result may be stale.
    pub fn admit_unit(&mut self, read: &TableRead, unit: Unit) -> bool {
        let is_current =
            |(id, finished): &(u64, UnitSet)| *id == read.id && !finished.contains(unit);
        self.is_read_valid(read)
            && read.contains_unit(unit)
            && self.open_reads.iter().any(is_current)
            && self.held.insert(unit)
    }

    /// Removes a queued unit that has not started.
    pub fn dequeue_unit(&mut self, unit: Unit) {
        self.held.remove(unit);
    }

    /// The ownership check, made just before each handler. A refused unit leaves the queue.
    pub fn start_unit(&mut self, unit: Unit, admitted_in: Generation, now: Instant) -> bool {
        if admitted_in != self.generation {
            return false;
        }
        if self.has_lease(now) && self.owns_unit(unit) {
            self.started.insert(unit);
            return true;
        }
        self.held.remove(unit);
        false
    }

    /// Returns a started unit to the queue, unless the queue has been invalidated since.
    pub fn requeue_unit(&mut self, unit: Unit, admitted_in: Generation) -> bool {
        let is_queued = admitted_in == self.generation;
        if is_queued {
            self.started.remove(unit);
        }
        is_queued
    }

    /// Releases a started unit whose outcome has committed, or never will.
    pub fn finish_unit(&mut self, unit: Unit) {
        self.held.remove(unit);
        self.started.remove(unit);
        if self.inherited.len() > 0 {
            self.inherited.remove(unit);
        }
        for (_, finished) in &mut self.open_reads {
            finished.insert(unit);
        }
    }

    /// Frees the capacity that a backlog has left, which many shards would multiply.
    pub fn release_memory(&mut self) {
        self.held.shrink_to_fit();
        self.started.shrink_to_fit();
    }

    pub fn holds_unit(&self, unit: Unit) -> bool {
        self.held.contains(unit)
    }

    /// The number of units that are queued or started.
    pub fn get_held_count(&self) -> usize {
        self.held.len()
    }

    pub fn get_started_count(&self) -> usize {
        self.started.len()
    }
}
