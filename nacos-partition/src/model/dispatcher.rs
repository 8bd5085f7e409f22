//! The modulo dispatcher: a row belongs to slot `key mod count`, or its hash or its block does.

use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

use super::{Key, KeyKind, Unit};

/// Represents a job's leader role, so that claims make it exclusive like any row.
pub(crate) const LEADER_UNIT: Unit = Unit::MIN;

/// The constants of [`hash_integer`]. Its product stays below 2^63, so every database can compute it.
pub(crate) const MIX_PRIME: i128 = 2_147_483_659;
pub(crate) const MIX_OFFSET: i128 = 1_013_904_223;

/// Keeps the product of [`hash_integer`] below 2^63.
const MAX_SALT: u64 = 1_000_000_000;

/// What is done to a unit before its remainder is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Partitioner {
    Modulo,
    Hash,
    /// A hash with this salt, which spreads the rows that an earlier share has left.
    Rehash(u32),
    /// Division by this number of consecutive integers.
    Blocks(u64),
    /// Each share is one range of keys, so that only the database can tell a row's slot.
    /// The number identifies the boundaries.
    Ranges(u64),
}

impl Partitioner {
    pub fn create_rehash(sequence: u32) -> Self {
        // A small salt would leave the slots of small keys related to their previous ones.
        Self::Rehash((u64::from(sequence) * 618_033_989 % MAX_SALT) as u32)
    }

    pub fn create_ranges(boundaries: &[String]) -> Self {
        let hash_next = |seed, text: &String| xxhash_rust::xxh64::xxh64(text.as_bytes(), seed);
        Self::Ranges(boundaries.iter().fold(0, hash_next))
    }

    /// Whether neighbouring keys mostly have the same slot.
    pub fn is_contiguous(self) -> bool {
        matches!(self, Self::Blocks(_) | Self::Ranges(_))
    }

    pub fn has_integer_blocks(self) -> bool {
        matches!(self, Self::Blocks(_))
    }

    /// `None` if the unit does not determine it.
    pub fn get_slot(self, unit: Unit, count: u32) -> Option<u32> {
        let position = match self {
            _ if unit == LEADER_UNIT => 0,
            Self::Modulo => unit,
            Self::Hash => hash_integer(unit, 0),
            Self::Rehash(salt) => hash_integer(unit, salt),
            Self::Blocks(size) => match i64::try_from(unit) {
                Ok(unit) => unit.div_euclid(size as i64).into(),
                Err(_) => unit.div_euclid(size.into()),
            },
            Self::Ranges(_) => return None,
        };
        Some(get_remainder(position, count.into()) as u32)
    }
}

/// A quadratic modulo a prime, which distributes keys of any fixed step evenly. Part of the stored format.
fn hash_integer(key: i128, salt: u32) -> i128 {
    let x = get_remainder(key, MIX_PRIME as i64);
    get_remainder(x * (x + MIX_OFFSET + i128::from(salt)), MIX_PRIME as i64)
}

/// The Euclidean remainder, in 64 bits where they suffice: 128-bit division is slow.
pub(super) fn get_remainder(value: i128, modulus: i64) -> i128 {
    match i64::try_from(value) {
        Ok(value) => value.rem_euclid(modulus).into(),
        Err(_) => value.rem_euclid(modulus.into()),
    }
}

/// The keys above `after`, up to and including `until`, as [`KeyKind::format_key`] writes them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeyBounds {
    pub after: Option<String>,
    pub until: Option<String>,
}

impl KeyBounds {
    pub fn parse_keys(&self, kind: KeyKind) -> [Option<Key>; 2] {
        [&self.after, &self.until].map(|text| kind.parse_key(text.as_ref()?))
    }
}

/// One node's slots out of `count`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Share {
    #[serde(rename = "spread")]
    pub partitioner: Partitioner,
    pub count: u32,
    pub slots: Range<u32>,
    /// Set for [`Partitioner::Ranges`]. Every read of the share's rows must apply them in SQL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bounds: Option<Box<KeyBounds>>,
}

impl Share {
    /// With `bounds`, this is true for every row's unit.
    pub fn contains_unit(&self, unit: Unit) -> bool {
        let slot = self.partitioner.get_slot(unit, self.count);
        slot.is_none_or(|slot| self.slots.contains(&slot))
    }

    /// For [`Partitioner::Blocks`]: the first run of the share's keys that has one above `position`.
    pub fn find_next_block(&self, position: i128) -> Option<RangeInclusive<i128>> {
        let Partitioner::Blocks(size) = self.partitioner else {
            return None;
        };
        let [period, start, end] =
            [self.count, self.slots.start, self.slots.end].map(|it| i128::from(it) * size as i128);
        let offset = ((position + 1 - end).div_euclid(period) + 1) * period;
        Some(offset + start..=offset + end - 1)
    }

    /// False only when the two shares are known to be disjoint.
    pub fn may_overlap(&self, other: &Self) -> bool {
        (self.partitioner, self.count) != (other.partitioner, other.count)
            || (self.slots.start < other.slots.end && other.slots.start < self.slots.end)
    }

    pub fn get_fraction(&self) -> f64 {
        self.slots.len() as f64 / f64::from(self.count)
    }
}

/// How many of a table's highest keys are sampled for skew.
pub(crate) const SKEW_SAMPLE_SIZE: usize = 2048;

/// Whether plain modulo gives one of `shares` clearly more than its part of the sorted `sample`.
pub(crate) fn is_skewed(sample: &[Unit], shares: &[Share]) -> bool {
    let consecutive = sample.windows(2).all(|pair| pair[1] - pair[0] == 1);
    !consecutive
        && shares.iter().any(|share| {
            let expected = share.get_fraction() * sample.len() as f64;
            let actual = sample
                .iter()
                .filter(|unit| share.contains_unit(**unit))
                .count() as f64;
            // A small sample is uneven by chance, and by stopping part-way through the slots.
            let noise =
                3.0 * (expected * (1.0 - share.get_fraction())).sqrt() + share.slots.len() as f64;
            actual - expected > noise.max(0.1 * expected)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_shares(partitioner: Partitioner, count: u32) -> Vec<Share> {
        let share = |slot| Share {
            partitioner,
            count,
            slots: slot..slot + 1,
            bounds: None,
        };
        (0..count).map(share).collect()
    }

    #[test]
    fn negative_and_huge_keys_have_an_owner() {
        assert_eq!(Partitioner::Modulo.get_slot(-1, 3), Some(2));
        assert_eq!(Partitioner::Modulo.get_slot(i64::MIN.into(), 3), Some(1));
        assert_eq!(Partitioner::Modulo.get_slot(u64::MAX.into(), 10), Some(5));
        assert_eq!(Partitioner::Blocks(4).get_slot(-1, 3), Some(2));
        assert_eq!(
            Partitioner::Blocks(1 << 60).get_slot(u64::MAX.into(), 10),
            Some(5)
        );
    }

    #[test]
    fn the_next_block_starts_at_the_next_key_of_the_share() {
        for slots in [0..1, 1..3, 4..5] {
            let (partitioner, count, bounds) = (Partitioner::Blocks(3), 5, None);
            let share = Share {
                partitioner,
                count,
                slots,
                bounds,
            };
            for position in -40..40 {
                let block = share.find_next_block(position).unwrap();
                let next = (position + 1..).find(|key| share.contains_unit(*key));
                assert_eq!(next, Some(*block.start().max(&(position + 1))));
                assert!(block.clone().all(|key| share.contains_unit(key)));
                assert!(*block.end() > position && !share.contains_unit(block.end() + 1));
            }
        }
    }

    #[test]
    fn each_rehash_spreads_a_share_of_the_previous_one() {
        let mut previous = Partitioner::Hash;
        for partitioner in (1..20).map(Partitioner::create_rehash) {
            let left = (0..9_000).filter(|key| previous.get_slot(*key, 3) == Some(0));
            let left = Vec::from_iter(left);
            assert!(
                !is_skewed(&left, &build_shares(partitioner, 3)),
                "{partitioner:?}"
            );
            previous = partitioner;
        }
    }

    #[test]
    fn integer_hash_is_stable() {
        let keys = [0, 1, -1, 1 << 22, u64::MAX.into()];
        assert_eq!(
            keys.map(|key| hash_integer(key, 0)),
            [0, 1013904224, 1133579437, 1450327501, 89698746]
        );
    }

    #[test]
    fn hashing_distributes_keys_of_any_step_evenly() {
        for step in [2, 3, 10, 1000, 1 << 12, 1 << 22, 1 << 32] {
            for count in [2, 3, 4, 5, 8, 16, 32] {
                for share in build_shares(Partitioner::Hash, count) {
                    let actual = (0..40_000)
                        .filter(|i| share.contains_unit(i * step))
                        .count();
                    let expected = 40_000.0 * share.get_fraction();
                    assert!(
                        actual as f64 <= 1.15 * expected,
                        "step {step}, {share:?}: {actual}"
                    );
                }
            }
        }
    }

    #[test]
    fn stepped_keys_are_skewed_and_keys_with_a_few_gaps_are_not() {
        let four = build_shares(Partitioner::Modulo, 4);
        let stepped: Vec<Unit> = (0..100).map(|i| i << 22).collect();
        assert!(is_skewed(&stepped, &four));
        let gaps: Vec<Unit> = (0..2000).filter(|i| i % 97 != 0).collect();
        assert!(!is_skewed(&gaps, &four));
        assert!(!is_skewed(&[4, 8, 12], &four));
    }
}
