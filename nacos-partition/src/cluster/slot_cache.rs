//! The slot cache: each member's slots and the count, derived from the monitor list.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Claim, Member, Peer, build_monitor_list};
use crate::model::{Division, Key, KeyKind, NodeId, Partitioner, Share, Unit, find_bounds};

/// The most keys in one block of every slot. SQL adds two such numbers in 64 bits.
const MAX_BLOCK_PERIOD: u64 = 1 << 61;

/// The member with the highest weight gets at most this many slots, which sets the precision of weights.
const MAX_SLOTS_PER_MEMBER: u32 = 100;

/// How a job's rows are divided at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Slots {
    this_node: Option<NodeId>,
    partitioner: Partitioner,
    /// The proposal that the members follow.
    division: Option<Division>,
    members: Vec<(Member, Range<u32>)>,
}

impl Default for Slots {
    fn default() -> Self {
        Self {
            this_node: None,
            partitioner: Partitioner::Modulo,
            division: None,
            members: Vec::new(),
        }
    }
}

impl Slots {
    /// The slots of the job that `claims` are for. `partitioner` applies unless a member has proposed a division.
    pub(crate) fn from_claims(
        peers: &[Peer],
        claims: &BTreeMap<NodeId, Claim>,
        partitioner: Partitioner,
        this_node: Option<NodeId>,
    ) -> Self {
        let list = build_monitor_list(peers, claims);
        let proposals = list
            .iter()
            .filter_map(|it| claims[&it.id].proposal.as_ref());
        let division = proposals.max_by_key(|it| it.sequence).cloned();
        Self::new(list, partitioner, division, this_node)
    }

    /// Indexes a monitor list. Members of equal weight get one slot each.
    fn new(
        list: Vec<Member>,
        partitioner: Partitioner,
        division: Option<Division>,
        this_node: Option<NodeId>,
    ) -> Self {
        let get_weight = |member: &Member| {
            let factor = division.as_ref().map(|it| it.get_weight_factor(member.id));
            member.weight * factor.unwrap_or(1.0)
        };
        let max_weight = list.iter().map(get_weight).fold(0.0, f64::max);
        let is_exact = |scale: u32| {
            let slots = |member: &Member| get_weight(member) / max_weight * f64::from(scale);
            list.iter()
                .map(slots)
                .all(|n| n > 0.5 && (n - n.round()).abs() < 1e-6)
        };
        let scale = f64::from(
            (1..MAX_SLOTS_PER_MEMBER)
                .find(|scale| is_exact(*scale))
                .unwrap_or(MAX_SLOTS_PER_MEMBER),
        );
        let mut count = 0;
        let assign_slots = |member: Member| {
            let first = count;
            count += (get_weight(&member) / max_weight * scale).round().max(1.0) as u32;
            (member, first..count)
        };
        let members = Vec::from_iter(list.into_iter().map(assign_slots));
        let partitioner = match division.as_ref().map_or(partitioner, |it| it.partitioner) {
            Partitioner::Blocks(size) => {
                let period = size.saturating_mul(members.len() as u64);
                Partitioner::Blocks((period.min(MAX_BLOCK_PERIOD) / u64::from(count)).max(1))
            }
            other => other,
        };
        Self {
            this_node,
            partitioner,
            division,
            members,
        }
    }

    /// The number of slots, which is the number of members unless their weights or loads differ.
    pub fn count(&self) -> u32 {
        self.members.last().map_or(0, |(_, slots)| slots.end)
    }

    /// Each member with its slots, in slot order.
    pub fn members(&self) -> impl ExactSizeIterator<Item = (&Member, Range<u32>)> {
        self.members
            .iter()
            .map(|(member, slots)| (member, slots.clone()))
    }

    /// This node's slots, or `None` if it is not a member.
    pub fn own(&self) -> Option<Range<u32>> {
        self.get_slots_of(self.this_node?)
    }

    /// Whether integer keys are hashed before the remainder is taken.
    pub fn is_hashed(&self) -> bool {
        matches!(self.partitioner, Partitioner::Hash | Partitioner::Rehash(_))
    }

    /// Whether a large backlog is divided in runs of neighbouring keys.
    pub fn has_blocks(&self) -> bool {
        self.partitioner.is_contiguous()
    }

    pub(crate) fn get_partitioner(&self) -> Partitioner {
        self.partitioner
    }

    pub(crate) fn get_division(&self) -> Option<&Division> {
        self.division.as_ref()
    }

    pub(crate) fn get_own_id(&self) -> Option<NodeId> {
        self.this_node
    }

    pub(crate) fn get_slots_of(&self, node: NodeId) -> Option<Range<u32>> {
        let (_, slots) = self.members().find(|(member, _)| member.id == node)?;
        Some(slots)
    }

    pub(crate) fn get_slot(&self, unit: Unit) -> Option<u32> {
        (self.count() > 0).then(|| self.partitioner.get_slot(unit, self.count()))?
    }

    pub(crate) fn get_owner(&self, unit: Unit) -> Option<&Member> {
        let slot = self.get_slot(unit)?;
        let (member, _) = self.members().find(|(_, slots)| slots.contains(&slot))?;
        Some(member)
    }

    /// The member whose range has `key`. `None` also if only the database can order such keys.
    pub(crate) fn find_range_owner(&self, key: &Key, kind: KeyKind) -> Option<&Member> {
        let has_key = |(_, slots): &(&Member, Range<u32>)| {
            let bounds = self.build_share(slots.clone()).bounds;
            // A UUID and its bytes are the same key.
            let is_end = |end: &Key| key.as_bytes() <= end.as_bytes();
            bounds.is_some_and(|it| it.parse_keys(kind)[1].as_ref().is_none_or(is_end))
        };
        let (member, _) = self.members().find(has_key)?;
        matches!(kind, KeyKind::Bytes | KeyKind::Uuid).then_some(member)
    }

    pub(crate) fn get_share_of(&self, node: NodeId) -> Option<Share> {
        Some(self.build_share(self.get_slots_of(node)?))
    }

    pub(crate) fn get_own_share(&self) -> Option<Share> {
        self.get_share_of(self.this_node?)
    }

    pub(crate) fn get_shares(&self) -> Vec<Share> {
        self.members()
            .map(|(_, slots)| self.build_share(slots))
            .collect()
    }

    fn build_share(&self, slots: Range<u32>) -> Share {
        let boundaries = self.division.as_ref().map(|it| &it.boundaries);
        let boundaries = boundaries.filter(|it| !it.is_empty());
        Share {
            partitioner: self.partitioner,
            count: self.count(),
            bounds: boundaries.map(|it| find_bounds(it, &slots, self.count()).into()),
            slots,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_slots(weights: &[f64]) -> Vec<usize> {
        let member = |(id, weight): (i64, &f64)| Member {
            id: NodeId(id),
            address: None,
            weight: *weight,
        };
        let slots = Slots::new(
            (0..).zip(weights).map(member).collect(),
            Partitioner::Modulo,
            None,
            None,
        );
        slots.members().map(|(_, slots)| slots.len()).collect()
    }

    #[test]
    fn weights_become_the_fewest_slots_in_proportion() {
        assert_eq!(count_slots(&[7.0, 7.0, 7.0]), [1, 1, 1]);
        assert_eq!(count_slots(&[1.0, 3.0]), [1, 3]);
        assert_eq!(count_slots(&[0.5, 1.0, 0.75]), [2, 4, 3]);
        assert_eq!(count_slots(&[10_000.0, 0.01]), [100, 1]);
    }
}
