//! Counting rows at a cost that does not grow with the table.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::db::DbResult;
use crate::model::{
    ErrorKind, KeyKind, Projection, RoundNumber, RowQuery, RowSelection, ScanRequest, SeekPlan,
    Share,
};
use crate::sql::Sql;
use crate::sql::statements::reads::count::CountQuery;
use crate::storage::{FailureStatus, Table, define_view};

const EXACT_COUNT_TIMEOUT: Duration = Duration::from_millis(250);

/// A count first stops here, so that a large backlog costs little more than its estimate.
const INITIAL_COUNT_LIMIT: u64 = 10_000;
/// It is repeated up to here, unless the estimate is higher.
const MAX_EXACT_COUNT: u64 = 50_000;

/// The number of statements of an estimate grows with the shares whose blocks it samples.
const MAX_SAMPLED_SHARES: usize = 8;

/// A number of rows, and its accuracy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", content = "rows", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Count {
    /// Every row was counted.
    Exact(u64),
    /// The count stopped at its limit, and the keys were sampled.
    Estimate(u64),
    /// The count stopped at its limit.
    AtLeast(u64),
    /// The rows could not be counted.
    #[default]
    Unknown,
}

impl Count {
    /// The number, of any accuracy.
    pub fn get_rows(self) -> Option<u64> {
        match self {
            Self::Exact(rows) | Self::Estimate(rows) | Self::AtLeast(rows) => Some(rows),
            Self::Unknown => None,
        }
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(row_count) => write!(f, "{row_count}"),
            Self::Estimate(row_count) => write!(f, "about {row_count}"),
            Self::AtLeast(row_count) => write!(f, "at least {row_count}"),
            Self::Unknown => write!(f, "unknown"),
        }
    }
}

/// A sum with an unknown term is a lower bound, and is unknown if that bound is 0.
impl std::iter::Sum for Count {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        let (mut total, mut is_estimate, mut is_lower_bound) = (0, false, false);
        for count in counts {
            total += count.get_rows().unwrap_or(0);
            is_estimate |= matches!(count, Self::Estimate(_));
            is_lower_bound |= matches!(count, Self::AtLeast(_) | Self::Unknown);
        }
        match (is_lower_bound, is_estimate) {
            (true, _) if total == 0 => Self::Unknown,
            (true, _) => Self::AtLeast(total),
            (false, true) => Self::Estimate(total),
            (false, false) => Self::Exact(total),
        }
    }
}

define_view! {
    /// Counts a job's rows.
    RowCounter = Table::get_counter
}

impl RowCounter<'_> {
    /// The rows that are work, and neither parked nor skipped, and those of them in each of
    /// `shares`. They are unknown while `filter` raises an error on a row that no node has recorded yet.
    pub async fn count_backlog(
        self,
        selection: &RowSelection,
        shares: &[Share],
    ) -> DbResult<(Count, Vec<Count>)> {
        let build_condition = |share: &Share| {
            let share = Some(share.clone());
            self.build_share_condition(&RowSelection {
                share,
                ..selection.clone()
            })
        };
        let mut conditions = Vec::from_iter(shares.iter().map(build_condition));
        // The condition of a share that SQL cannot compute selects every row.
        let is_inexact = |(share, condition): (&Share, &Sql)| {
            share.get_fraction() < 1.0 && condition.as_str() == "TRUE"
        };
        let needs_units = shares.iter().zip(&conditions).any(is_inexact);
        if needs_units {
            conditions.clear();
        }
        let has_blocks = |share: &Share| share.partitioner.has_integer_blocks();
        let is_sampled_by_block = shares.len() <= MAX_SAMPLED_SHARES
            && shares
                .iter()
                .all(|share| has_blocks(share) && share.count == shares[0].count)
            && shares.iter().map(Share::get_fraction).sum::<f64>() > 0.999
            && !needs_units;
        let block_shares = if is_sampled_by_block { shares } else { &[] };
        for is_guarded in [false, true] {
            let mut query = CountQuery::for_backlog(&self, selection, is_guarded);
            query.part_conditions.clone_from(&conditions);
            let mut parts = match self.count_parts(&query, block_shares).await {
                Err(error) if error.is_row_error() => continue,
                result => result?,
            };
            let total = parts.iter().copied().sum();
            if needs_units {
                parts = self.count_by_unit(selection, shares, total).await?;
            } else if matches!(total, Count::Estimate(_))
                && !is_sampled_by_block
                && shares.iter().any(has_blocks)
            {
                // Too few samples have fallen in each node's blocks.
                parts.clear();
            }
            parts.resize(shares.len(), Count::Unknown);
            return Ok((total, parts));
        }
        Ok((Count::Unknown, vec![Count::Unknown; shares.len()]))
    }

    /// Divides a small backlog among `shares` by reading its keys. Empty if it cannot be read at once.
    async fn count_by_unit(
        self,
        selection: &RowSelection,
        shares: &[Share],
        total: Count,
    ) -> DbResult<Vec<Count>> {
        let request = ScanRequest {
            selection: selection.clone(),
            query: RowQuery::Seek {
                after: None,
                plan: SeekPlan::default(),
            },
            limit: INITIAL_COUNT_LIMIT as usize,
            projection: Projection::Keys,
        };
        let page = match total {
            Count::Exact(0) => return Ok(vec![total; shares.len()]),
            Count::Exact(..INITIAL_COUNT_LIMIT) => self.get_rows().scan_rows(&request).await?,
            _ => None,
        };
        Ok(page
            .filter(|page| !page.is_truncated)
            .map_or_default(|page| {
                let count_rows = |share: &Share| {
                    page.rows
                        .iter()
                        .filter(|row| share.contains_unit(row.unit))
                        .count()
                };
                Vec::from_iter(
                    shares
                        .iter()
                        .map(|share| Count::Exact(count_rows(share) as u64)),
                )
            }))
    }

    pub async fn count_failures(self, status: FailureStatus) -> DbResult<Count> {
        Ok(self
            .count_parts(&CountQuery::for_failures(&self, status), &[])
            .await?[0])
    }

    pub async fn count_ledger(self, round: RoundNumber) -> DbResult<Count> {
        Ok(self
            .count_parts(&CountQuery::for_ledger(&self, round), &[])
            .await?[0])
    }

    async fn count_parts(self, query: &CountQuery, block_shares: &[Share]) -> DbResult<Vec<Count>> {
        let mut counts = self.count_to_limit(query, INITIAL_COUNT_LIMIT).await?;
        if let Count::Exact(_) = counts[0] {
            return Ok(counts);
        }
        let estimates = match self.key.kind {
            KeyKind::Int | KeyKind::Unsigned | KeyKind::Bytes | KeyKind::Uuid => {
                self.estimate_parts(query, block_shares).await?
            }
            // Collations and composite keys give no distance between two keys.
            _ => None,
        };
        let is_large = estimates.iter().flatten().sum::<f64>() > MAX_EXACT_COUNT as f64;
        if counts[0] != Count::Unknown && !is_large {
            let recounts = self.count_to_limit(query, MAX_EXACT_COUNT).await?;
            match recounts[0] {
                Count::Exact(_) => return Ok(recounts),
                Count::AtLeast(_) => counts = recounts,
                _ => {}
            }
        }
        for (count, estimate) in counts.iter_mut().zip(estimates.into_iter().flatten()) {
            *count = Count::Estimate((estimate.round() as u64).max(count.get_rows().unwrap_or(0)));
        }
        Ok(counts)
    }

    /// The counts of the parts are all exact, all lower bounds at `limit` rows, or all unknown.
    async fn count_to_limit(self, query: &CountQuery, limit: u64) -> DbResult<Vec<Count>> {
        let (mut totals, select) = (
            vec![0; query.part_conditions.len() + 1],
            query.build_count(limit),
        );
        let rows = match self
            .database
            .read_with_timeout(EXACT_COUNT_TIMEOUT, &select)
            .await
        {
            Err(error) if error.get_kind() == ErrorKind::Timeout => {
                return Ok(vec![Count::Unknown; totals.len()]);
            }
            result => result?,
        };
        let mut row_count = 0;
        for row in rows {
            row_count += row.get_i64(1)?.cast_unsigned();
            totals[row.get_i64(0)? as usize] = row.get_i64(2)?.cast_unsigned();
        }
        let build_count = if row_count < limit {
            Count::Exact
        } else {
            Count::AtLeast
        };
        Ok(totals.into_iter().map(build_count).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::Count::{self, AtLeast, Estimate, Exact, Unknown};

    #[test]
    fn sum_has_accuracy_of_least_accurate_term() {
        for (terms, expected) in [
            ([Exact(1), Exact(2)], Exact(3)),
            ([Exact(1), Estimate(2)], Estimate(3)),
            ([AtLeast(1), Estimate(2)], AtLeast(3)),
            ([Unknown, Exact(2)], AtLeast(2)),
            ([Unknown, Exact(0)], Unknown),
        ] {
            assert_eq!(terms.into_iter().sum::<Count>(), expected);
        }
    }
}
