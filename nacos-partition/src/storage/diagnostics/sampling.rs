//! Reads the samples of an estimate.

use uuid::Uuid;

use super::count::RowCounter;
use super::estimate::CountEstimator;
use crate::db::{DbResult, Row};
use crate::model::{Key, KeyKind, Share};
use crate::sql::statements::reads::count::CountQuery;

const SAMPLE_ROW_COUNT: usize = 256;

/// A row of a sample. Its weight is 0 unless it meets the query's condition.
struct SampledRow {
    key: Key,
    weight: f64,
    part_index: usize,
}

impl RowCounter<'_> {
    /// `None` if [`get_position`] does not apply to the keys. `block_shares` is empty, or has the
    /// share of each part.
    pub(super) async fn estimate_parts(
        self,
        query: &CountQuery,
        block_shares: &[Share],
    ) -> DbResult<Option<Vec<f64>>> {
        let head = self.read_sample(query, None, false).await?;
        let tail = self.read_sample(query, None, true).await?;
        let mut estimates = sum_weights(query, &tail);
        let (Some(first), Some(last)) = (head.first(), tail.last()) else {
            return Ok(Some(estimates));
        };
        let (Some(first), Some(last)) = (get_position(&first.key), get_position(&last.key)) else {
            return Ok(None);
        };
        let mut estimator = CountEstimator::new(first.min(last), last);
        while let Some(position) = estimator.poll_position() {
            let densities = match block_shares {
                [] => self.measure_densities(query, position).await?,
                shares => {
                    self.measure_block_densities(query, position, shares)
                        .await?
                }
            };
            estimator.add_sample(position, densities);
        }
        for (index, estimate) in estimates.iter_mut().enumerate() {
            *estimate += estimator.integrate_part(index);
        }
        Ok(Some(estimates))
    }

    /// For each part, its matching rows per possible key at `position`.
    async fn measure_densities(self, query: &CountQuery, position: i128) -> DbResult<Vec<f64>> {
        let uuid = Uuid::from_u128(position.cast_unsigned() << 8);
        let start = match query.key.kind {
            KeyKind::Int | KeyKind::Unsigned => Key::Int(position),
            KeyKind::Uuid => uuid.into(),
            _ => uuid.as_bytes()[..].into(),
        };
        let rows = self.read_sample(query, Some(&start), false).await?;
        let width = measure_width(position, &rows);
        Ok(Vec::from_iter(
            sum_weights(query, &rows).iter().map(|sum| sum / width),
        ))
    }

    /// A sample of consecutive rows would see only one node's block, so this reads the next block
    /// of each of `shares`.
    async fn measure_block_densities(
        self,
        query: &CountQuery,
        position: i128,
        shares: &[Share],
    ) -> DbResult<Vec<f64>> {
        let get_start = |share: &Share| {
            let start = share
                .find_next_block(position - 1)
                .map_or(position, |block| *block.start());
            start.clamp(position, query.key.kind.get_max_integer())
        };
        let (mut script, limit) = (
            self.dialect.build_preamble(),
            SAMPLE_ROW_COUNT / shares.len(),
        );
        self.dialect.push_planner_settings(&mut script);
        let push_sample = |share| {
            script.push(query.build_sample(Some(&Key::Int(get_start(share))), false, limit))
        };
        let indexes = Vec::from_iter(shares.iter().map(push_sample));
        let results = self.database.reads.run(script).await?;
        let mut densities = vec![0.0; shares.len() + 1];
        for (part_index, (share, index)) in shares.iter().zip(indexes).enumerate() {
            let mut rows = decode_sample(query, &results[index].rows)?;
            rows.retain(|row| row.part_index == part_index);
            let width = measure_width(get_start(share), &rows);
            densities[part_index] =
                sum_weights(query, &rows)[part_index] / width * share.get_fraction();
        }
        Ok(densities)
    }

    /// The first rows from `start`.
    async fn read_sample(
        self,
        query: &CountQuery,
        start: Option<&Key>,
        is_descending: bool,
    ) -> DbResult<Vec<SampledRow>> {
        let select = query.build_sample(start, is_descending, SAMPLE_ROW_COUNT);
        decode_sample(query, &self.database.read_rows(select).await?)
    }
}

fn decode_sample(query: &CountQuery, rows: &[Row]) -> DbResult<Vec<SampledRow>> {
    let decode_row = |row: &Row| {
        Ok(SampledRow {
            key: query.key.decode_key(row, 0)?,
            weight: row.get_i64(1)? as f64,
            part_index: row.get_i64(2)? as usize,
        })
    };
    rows.iter().map(decode_row).collect()
}

/// The number of possible keys from `start` to the last of `rows`.
fn measure_width(start: i128, rows: &[SampledRow]) -> f64 {
    let end = rows.last().and_then(|row| get_position(&row.key));
    end.map_or(f64::INFINITY, |end| (end - start + 1) as f64)
}

/// Maps an integer or a UUID to an integer. A UUID's last byte is dropped, so sums cannot overflow.
fn get_position(key: &Key) -> Option<i128> {
    match key {
        Key::Int(integer) => Some(*integer),
        other => Some((Uuid::from_slice(other.as_bytes()).ok()?.as_u128() >> 8).cast_signed()),
    }
}

/// For each part of `query`, the sum of the weights of its `rows`.
fn sum_weights(query: &CountQuery, rows: &[SampledRow]) -> Vec<f64> {
    let mut sums = vec![0.0; query.part_conditions.len() + 1];
    for row in rows {
        sums[row.part_index] += row.weight;
    }
    sums
}
