//! Decides from a sample of rows whether a table was truncated and refilled. Performs no I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh64::xxh64;

/// A column with fewer values in the sample may be a status.
const MIN_DISTINCT_VALUES: usize = 4;

/// On MySQL 5.7, the digest of NULL, an empty text and a zero of any type.
pub(super) const BLANK_DIGEST: u32 = 0;

/// A sample of a once-job's table, stored as JSON in `jobs.mark`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TableCheckpoint {
    /// Changes on truncation, and also when the table is rebuilt.
    #[serde(rename = "storage")]
    pub storage_id: Option<i64>,
    /// Changes when the server restarts. Set only where a restart can make it reuse keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_start_id: Option<i64>,
    /// What the check of the latest restart has found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart: Option<Restart>,
    /// The name and type of each column except the key.
    pub columns: Vec<(String, String)>,
    /// The rows with the lowest and highest keys, in the database's key order.
    pub row_digests: Vec<RowDigest>,
}

/// A restart of the server that has given no key up to `retained_key` to a new row.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Restart {
    pub previous_start_id: i64,
    pub retained_key: u64,
}

/// A key as text, and a digest of the row's value in each of the checkpoint's `columns`.
pub(super) type RowDigest = (String, Vec<u32>);

/// The highest row that any node has read, stored only where a restart can make the server reuse keys.
pub(super) struct NewestRow {
    pub key: i128,
    pub server_start_id: i64,
    /// For each column, a hash of its name and type and the digest of its value, of 4 bytes each.
    pub content: Vec<u8>,
}

impl NewestRow {
    /// The ledger's `content` holds 2,000 bytes.
    const MAX_COLUMN_COUNT: usize = 250;

    fn hash_column((name, data_type): &(String, String)) -> [u8; 4] {
        let hash = xxh64(data_type.as_bytes(), xxh64(name.as_bytes(), 0));
        (hash as u32).to_be_bytes()
    }

    pub fn encode_digests(columns: &[(String, String)], digests: &[u32]) -> Vec<u8> {
        let pairs = columns.iter().zip(digests).take(Self::MAX_COLUMN_COUNT);
        let fields = pairs.flat_map(|(it, digest)| [Self::hash_column(it), digest.to_be_bytes()]);
        fields.flatten().collect()
    }

    /// Blank, and so no evidence, if the row was read without `column`.
    fn get_digest(&self, column: &(String, String)) -> u32 {
        let (pairs, _) = self.content.as_chunks::<4>().0.as_chunks::<2>();
        let hash = Self::hash_column(column);
        let pair = pairs.iter().find(|pair| pair[0] == hash);
        pair.map_or(BLANK_DIGEST, |pair| u32::from_be_bytes(pair[1]))
    }
}

impl TableCheckpoint {
    /// Whether other rows may now have the keys of this checkpoint. `current` holds the rows that
    /// have those keys now.
    ///
    /// A rebuild, a delete of the highest keys and a mass update each produce one symptom of a
    /// reset, so a reset needs replaced rows and at least one other symptom.
    pub fn is_table_reset(&self, current: &Self, highest_key_decreased: bool) -> bool {
        let storage_ids = self.storage_id.zip(current.storage_id);
        let storage_changed = storage_ids.is_some_and(|(old, new)| old != new);
        if current.row_digests.is_empty() {
            return storage_changed && highest_key_decreased;
        }
        (storage_changed || highest_key_decreased) && self.are_rows_replaced(current)
    }

    /// This sample, with `newest_row` if that is higher and of the same start of the server.
    pub fn add_newest_row(&self, newest_row: Option<NewestRow>) -> Self {
        let mut sample = self.clone();
        let Some(row) = newest_row else {
            return sample;
        };
        let is_higher = |(key, _): &RowDigest| key.parse().is_ok_and(|key: i128| row.key > key);
        if self.server_start_id == Some(row.server_start_id)
            && self.row_digests.last().is_none_or(is_higher)
        {
            let digests = self.columns.iter().map(|column| row.get_digest(column));
            (sample.row_digests).push((row.key.to_string(), digests.collect()));
        }
        sample
    }

    /// The highest sampled key whose row is evidently still the same. A restart cannot have given
    /// that key, or a lower one, to a new row. `current` is as above.
    ///
    /// The evidence is that it retains most of its rare values in the columns that tell most rows
    /// apart. A new row can reproduce a status, a frequent value or a blank one.
    pub fn find_highest_retained_key(&self, current: &Self) -> Option<&str> {
        let get_digests = |index: usize| self.row_digests.iter().map(move |it| it.1.get(index));
        let mut column_indexes = self.match_columns(current);
        column_indexes.retain(|&(old, _)| {
            let value_count = BTreeSet::from_iter(get_digests(old)).len();
            value_count >= MIN_DISTINCT_VALUES && 2 * value_count > self.row_digests.len()
        });
        let is_retained = |old_row: &[u32], new_row: &[u32]| {
            let is_evidence = |old: usize| {
                let equal_count = get_digests(old)
                    .filter(|it| *it == old_row.get(old))
                    .count();
                old_row.get(old) != Some(&BLANK_DIGEST) && 4 * equal_count <= self.row_digests.len()
            };
            let evidence = column_indexes.iter().filter(|(old, _)| is_evidence(*old));
            let retained =
                (evidence.clone()).filter(|(old, new)| old_row.get(*old) == new_row.get(*new));
            2 * retained.count() > evidence.count()
        };
        let new_rows: BTreeMap<_, _> = current.row_digests.iter().map(|(k, v)| (k, v)).collect();
        (self.row_digests.iter().rev())
            .find(|(key, row)| new_rows.get(key).is_some_and(|new| is_retained(row, new)))
            .map(|(key, _)| key.as_str())
    }

    /// Each column's index here and in `current`, unless it was dropped, renamed or retyped.
    fn match_columns(&self, current: &Self) -> Vec<(usize, usize)> {
        let find_column = |(old, column)| {
            let new = current.columns.iter().position(|other| other == column)?;
            Some((old, new))
        };
        (self.columns.iter().enumerate().filter_map(find_column)).collect()
    }

    /// Whether most rows differ, and no column shows that they are updates of the same rows.
    fn are_rows_replaced(&self, current: &Self) -> bool {
        let column_indexes = self.match_columns(current);
        let old_rows: BTreeMap<_, _> = self.row_digests.iter().map(|(k, v)| (k, v)).collect();
        let row_pairs: Vec<(&Vec<u32>, &Vec<u32>)> = (current.row_digests.iter())
            .filter_map(|(key, new_row)| Some((*old_rows.get(key)?, new_row)))
            .collect();
        let is_majority = |row_count: usize| 2 * row_count > row_pairs.len();

        let changed_rows = row_pairs.iter().filter(|(old_row, new_row)| {
            (column_indexes.iter()).any(|&(old, new)| old_row.get(old) != new_row.get(new))
        });
        // A refill reproduces a default or a status, but not a value that only one row had.
        let retains_unique_values = |&(old, new): &(usize, usize)| {
            let retained = row_pairs.iter().filter(|(old_row, new_row)| {
                let digest = old_row.get(old);
                let equal_rows = old_rows.values().filter(|row| row.get(old) == digest);
                digest == new_row.get(new) && equal_rows.count() == 1
            });
            old_rows.len() > 1 && is_majority(retained.count())
        };
        is_majority(changed_rows.count()) && !column_indexes.iter().any(retains_unique_values)
    }
}

#[cfg(test)]
mod tests {
    use std::ops::RangeInclusive;

    use super::*;

    /// A name, a type, and the value for each key.
    type TestColumn = (&'static str, &'static str, fn(u32) -> u32);

    const STATUS: TestColumn = ("status", "text", |_| 0);
    const NEW_STATUS: TestColumn = ("status", "text", |_| 1);
    const EMAIL: TestColumn = ("email", "text", |key| 100 + key);
    const NEW_EMAIL: TestColumn = ("email", "text", |key| 200 + key);

    fn build_checkpoint(
        storage_id: i64,
        keys: RangeInclusive<u32>,
        columns: &[TestColumn],
    ) -> TableCheckpoint {
        let build_row = |key: u32| (key.to_string(), columns.iter().map(|c| c.2(key)).collect());
        TableCheckpoint {
            storage_id: Some(storage_id),
            server_start_id: None,
            restart: None,
            columns: columns.iter().map(|c| (c.0.into(), c.1.into())).collect(),
            row_digests: keys.map(build_row).collect(),
        }
    }

    #[test]
    fn replaced_rows_are_a_reset_only_with_a_second_symptom() {
        let old = build_checkpoint(1, 1..=8, &[STATUS, EMAIL]);
        let replaced = |storage_id| build_checkpoint(storage_id, 1..=8, &[STATUS, NEW_EMAIL]);
        assert!(old.is_table_reset(&replaced(2), false));
        assert!(old.is_table_reset(&replaced(1), true));
        assert!(!old.is_table_reset(&replaced(1), false));
        let unknown_storage = TableCheckpoint {
            storage_id: None,
            ..replaced(2)
        };
        assert!(!old.is_table_reset(&unknown_storage, false));
    }

    #[test]
    fn added_dropped_reordered_or_retyped_column_is_not_a_reset() {
        let old = build_checkpoint(1, 1..=8, &[STATUS, ("amount", "int8", |_| 10)]);
        let migrations: [&[TestColumn]; 4] = [
            &[EMAIL, STATUS, ("amount", "int8", |_| 10)],
            &[("amount", "int8", |_| 10)],
            &[STATUS, ("amount", "numeric", |_| 1000)],
            &[],
        ];
        for columns in migrations {
            assert!(!old.is_table_reset(&build_checkpoint(2, 1..=4, columns), true));
        }
    }

    #[test]
    fn refill_with_an_added_column_is_a_reset() {
        let old = build_checkpoint(1, 1..=8, &[EMAIL]);
        assert!(old.is_table_reset(&build_checkpoint(2, 1..=8, &[STATUS, NEW_EMAIL]), false));
    }

    #[test]
    fn mass_update_that_retains_a_unique_column_is_not_a_reset() {
        let old = build_checkpoint(1, 1..=8, &[STATUS, EMAIL]);
        for keys in [1..=8, 1..=1] {
            assert!(!old.is_table_reset(&build_checkpoint(2, keys, &[NEW_STATUS, EMAIL]), true));
        }
    }

    #[test]
    fn values_that_a_refill_reproduces_by_chance_do_not_hide_it() {
        let parity: TestColumn = ("parity", "int4", |key| key % 2);
        let one_equal: TestColumn = ("email", "text", |key| 101 * key);
        let old = build_checkpoint(1, 1..=8, &[parity, EMAIL]);
        assert!(old.is_table_reset(&build_checkpoint(2, 1..=8, &[parity, one_equal]), false));

        let single_row = build_checkpoint(1, 1..=1, &[STATUS, EMAIL]);
        let refilled = build_checkpoint(2, 1..=1, &[STATUS, NEW_EMAIL]);
        assert!(single_row.is_table_reset(&refilled, false));
    }

    #[test]
    fn update_of_half_of_the_rows_is_not_a_reset() {
        let old = build_checkpoint(1, 1..=8, &[STATUS]);
        let newest_updated: TestColumn = ("status", "text", |key| u32::from(key > 4));
        assert!(!old.is_table_reset(&build_checkpoint(2, 1..=8, &[newest_updated]), false));
    }

    #[test]
    fn missing_sample_is_a_reset_only_with_both_other_symptoms() {
        let old = build_checkpoint(1, 1..=8, &[EMAIL]);
        let build_empty = |storage_id| TableCheckpoint {
            storage_id: Some(storage_id),
            ..TableCheckpoint::default()
        };
        assert!(old.is_table_reset(&build_empty(2), true));
        assert!(!old.is_table_reset(&build_empty(2), false));
        assert!(!old.is_table_reset(&build_empty(1), true));
    }

    #[test]
    fn key_is_retained_only_with_most_values_that_tell_its_row_apart() {
        let new_from_6: TestColumn = ("email", "text", |key| key + if key < 6 { 100 } else { 200 });
        let new_at_6: TestColumn = ("email", "text", |key| key + 100 * u32::from(key != 6));
        let only_last_is_new: TestColumn = ("status", "text", |key| u32::from(key < 8));
        let paid_at: TestColumn = ("paid_at", "datetime", |key| {
            if key < 8 { key } else { BLANK_DIGEST }
        });
        let find_key = |old: &[TestColumn], keys, new: &[TestColumn]| {
            let (old, new) = (
                build_checkpoint(1, 1..=8, old),
                build_checkpoint(1, keys, new),
            );
            old.find_highest_retained_key(&new)
                .map(|it| it.parse::<u32>().unwrap())
        };
        assert_eq!(find_key(&[EMAIL], 1..=8, &[new_from_6]), Some(5));
        assert_eq!(find_key(&[EMAIL], 1..=4, &[EMAIL]), Some(4));
        assert_eq!(find_key(&[EMAIL], 1..=8, &[new_at_6]), Some(8));
        assert_eq!(find_key(&[EMAIL], 1..=8, &[STATUS, EMAIL]), Some(8));
        assert_eq!(
            find_key(&[STATUS, EMAIL], 1..=8, &[NEW_STATUS, EMAIL]),
            Some(8)
        );
        for column in [only_last_is_new, paid_at] {
            assert_eq!(
                find_key(&[column, EMAIL], 1..=8, &[column, new_from_6]),
                Some(5)
            );
        }
        assert_eq!(
            find_key(&[only_last_is_new], 1..=8, &[only_last_is_new]),
            None
        );
        assert_eq!(find_key(&[], 1..=8, &[]), None);
        assert_eq!(find_key(&[paid_at], 1..=8, &[paid_at]), Some(7));
        let order_id: TestColumn = ("order_id", "bigint", |key| key.min(7));
        assert_eq!(find_key(&[order_id], 1..=8, &[order_id]), Some(8));
    }

    #[test]
    fn newest_row_extends_only_a_lower_sample_of_the_same_start() {
        let columns = build_checkpoint(1, 1..=1, &[NEW_STATUS, ("note", "text", |_| 0)]).columns;
        let add_row = |sample_start_id, key| {
            let sample = TableCheckpoint {
                server_start_id: sample_start_id,
                ..build_checkpoint(1, 1..=9, &[EMAIL, STATUS])
            };
            let mut sample = sample.add_newest_row(Some(NewestRow {
                key,
                server_start_id: 7,
                content: NewestRow::encode_digests(&columns, &[55, 66]),
            }));
            sample.row_digests.split_off(9)
        };
        let row = ("10".to_owned(), vec![BLANK_DIGEST, 55]);
        assert_eq!(add_row(Some(7), 10), [row]);
        for (sample_start_id, key) in [(Some(7), 9), (Some(8), 10), (None, 10)] {
            assert_eq!(add_row(sample_start_id, key), []);
        }
    }

    #[test]
    fn json_with_whole_row_digests_is_read_as_an_empty_sample() {
        let json = r#"{"storage":16390,"witnesses":[[1,18446744073709551615],[50,7]]}"#;
        let checkpoint: TableCheckpoint = serde_json::from_str(json).unwrap();
        assert_eq!(checkpoint.storage_id, Some(16390));
        assert!(checkpoint.row_digests.is_empty());
    }
}
