//! A division of a job's rows that replaces the usual one while the load calls for it.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{KeyBounds, NodeId, Partitioner};

/// A backlog of this many rows is divided in blocks of neighbouring keys.
pub(crate) const LARGE_BACKLOG_ROWS: usize = 10_000;

/// The part of its weight that a node keeps at each reduction.
const REDUCTION_FACTOR: f64 = 0.4;
const MAX_REDUCTION_COUNT: u8 = 4;

/// How much work one node has for a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Load {
    #[default]
    Idle,
    /// A few rows wait, or the node has not finished looking for its rows.
    Busy,
    /// More rows wait than its handlers can take at once.
    Backlog,
}

impl Load {
    pub fn is_idle(&self) -> bool {
        *self == Self::Idle
    }
}

/// What one node proposes in its claim. All members follow the proposal with the highest `sequence`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Division {
    pub sequence: u32,
    /// The size of [`Partitioner::Blocks`] is that of an average member's slots together.
    pub partitioner: Partitioner,
    /// For [`Partitioner::Ranges`]: keys in the database's order, which cut the backlog into equal parts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub boundaries: Vec<String>,
    /// How often each node's weight has been reduced.
    #[serde(default)]
    pub reductions: BTreeMap<NodeId, u8>,
}

impl Division {
    pub fn get_weight_factor(&self, node: NodeId) -> f64 {
        REDUCTION_FACTOR.powi(
            self.reductions
                .get(&node)
                .map_or(0, |count| (*count).into()),
        )
    }
}

/// Reduces the weights of the `members` that are marked as having a backlog, relative to the others'.
pub(crate) fn reduce_weights(
    previous: Option<&Division>,
    members: impl Iterator<Item = (NodeId, bool)>,
) -> BTreeMap<NodeId, u8> {
    let counts = Vec::from_iter(members.map(|(node, has_backlog)| {
        let count = previous.and_then(|division| division.reductions.get(&node));
        (
            node,
            count.map_or(0, |count| *count) + u8::from(has_backlog),
        )
    }));
    let min_count = counts.iter().map(|(_, count)| *count).min();
    let normalize = |(node, count): (NodeId, u8)| {
        let count = (count - min_count?).min(MAX_REDUCTION_COUNT);
        (count > 0).then_some((node, count))
    };
    counts.into_iter().filter_map(normalize).collect()
}

/// The range of keys that `slots` out of `count` cover. The ranges of adjacent slots share a bound.
pub(crate) fn find_bounds(boundaries: &[String], slots: &Range<u32>, count: u32) -> KeyBounds {
    let find_bound = |slot: u32| {
        let part_count = (boundaries.len() + 1) as f64 * f64::from(slot) / f64::from(count);
        let index = (part_count.round() as usize).min(boundaries.len());
        let boundary = boundaries.get(index.saturating_sub(1));
        boundary.filter(|_| 0 < slot && slot < count).cloned()
    };
    KeyBounds {
        after: find_bound(slots.start),
        until: find_bound(slots.end),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_cover_the_keys_without_overlap_even_with_few_boundaries() {
        for (boundary_count, count) in [(1, 1), (1, 7), (2, 3), (23, 3), (23, 250)] {
            let boundaries = Vec::from_iter((0..boundary_count).map(|it| format!("{it:02}")));
            let ranges = (0..count).map(|slot| find_bounds(&boundaries, &(slot..slot + 1), count));
            let ranges = Vec::from_iter(ranges);
            assert_eq!(ranges[0].after, None);
            assert_eq!(ranges[ranges.len() - 1].until, None);
            for [first, second] in ranges.array_windows() {
                assert!(first.until.is_some() && first.until == second.after);
                assert!(first.after <= first.until);
            }
        }
        let boundaries = Vec::from_iter((1..6).map(|it| it.to_string()));
        let KeyBounds { after, until } = find_bounds(&boundaries, &(1..2), 3);
        assert_eq!((after.unwrap(), until.unwrap()), ("2".into(), "4".into()));
    }

    #[test]
    fn reductions_are_relative_and_bounded() {
        let (first, second) = (NodeId(1), NodeId(2));
        let mut division = Division {
            sequence: 1,
            partitioner: Partitioner::Rehash(1),
            boundaries: Vec::new(),
            reductions: BTreeMap::new(),
        };
        let mut reduce_node = |node| {
            let members = [first, second].into_iter().map(|it| (it, it == node));
            division.reductions = reduce_weights(Some(&division), members);
            division.reductions.clone()
        };
        assert_eq!(reduce_node(first), [(first, 1)].into());
        assert_eq!(reduce_node(second), [].into());
        let last = (0..10)
            .map(|_| reduce_node(second))
            .fold(None, |_, it| Some(it));
        assert_eq!(last, Some([(second, MAX_REDUCTION_COUNT)].into()));
    }
}
