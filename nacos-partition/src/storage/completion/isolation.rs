//! Finding the items that make a statement fail, with savepoints inside one transaction.

use std::ops::Range;

use super::run_script;
use crate::db::{DbConnection, DbResult, Driver, Row};
use crate::model::ErrorKind;
use crate::sql::statements::writes::isolation::{PROBE_RESULT_QUERY, RELEASE, ROLLBACK, SAVEPOINT};
use crate::sql::{Script, Sql};
use crate::storage::{Database, define_view};

/// Appends the statements for some items, and returns the index of a reply whose rows to collect.
type PushStatements<'a, T> = &'a (dyn Fn(&mut Script, &[T]) -> Option<usize> + Sync);

/// Builds a statement that searches for the rejected items on the server, if the server can.
type BuildProbe<'a, T> = &'a (dyn Fn(&[T]) -> Option<Sql> + Sync);

pub(super) struct IsolationResult<T> {
    /// The rows collected from the statements that took effect.
    pub rows: Vec<Row>,
    /// The items that fail alone, each with the server's message.
    pub rejected: Vec<(T, String)>,
    /// The items that were not tried, because `max_rejected` was reached.
    pub skipped: Vec<T>,
}

define_view! {
    /// Finds the items that make a statement fail.
    StatementIsolator = Database::get_isolator
}

impl StatementIsolator<'_> {
    /// Sends `script`, and applies the statements to as many of `items` as the server accepts.
    /// `conn` must be inside a transaction.
    pub(super) async fn run_isolated<T: Copy>(
        self,
        conn: &mut DbConnection,
        mut script: Script,
        mut items: Vec<T>,
        max_rejected: usize,
        push_statements: PushStatements<'_, T>,
        mut build_probe: Option<BuildProbe<'_, T>>,
    ) -> DbResult<IsolationResult<T>> {
        let (mut rows, mut rejected, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
        // More than 64 released subtransactions slow down every PostgreSQL snapshot. So a first
        // pass rolls back each partial range, and the second applies the accepted items. That takes
        // one statement, unless they conflict with each other.
        let mut is_dry_run = self.driver == Driver::Postgres;
        // A separate message, because PostgreSQL runs no part of one that it cannot parse.
        script.push(SAVEPOINT);
        run_script(conn, &mut script, None).await?;
        'pass: while !items.is_empty() {
            let mut search = FailureSearch::new(items.len());
            let mut unapplied = Vec::new();
            while let Some(range) = search.get_next_range() {
                let range_items = &items[range.clone()];
                let is_applied = !is_dry_run || range.len() == items.len();
                let rows_index = push_statements(&mut script, range_items);
                if is_applied {
                    script.push(RELEASE);
                    script.push(SAVEPOINT);
                } else {
                    script.push(ROLLBACK);
                }
                let result = run_script(conn, &mut script, rows_index).await;
                search.record_result(range.clone(), result.is_ok());
                match result {
                    Ok((_, range_rows)) if is_applied => rows.extend(range_rows),
                    Ok(_) => unapplied.extend(range_items),
                    Err(error) if error.get_kind() == ErrorKind::Rejected => {
                        script.push(ROLLBACK);
                        // SQLite's `RAISE(ROLLBACK)` ends the transaction, and its savepoints.
                        if self.driver == Driver::Sqlite
                            && run_script(conn, &mut script, None).await.is_err()
                        {
                            return Err(error);
                        }
                        // The first failure is that of all items. The search below finds those
                        // that the probe misses.
                        if items.len() > 1
                            && let Some(probe) = build_probe.take().and_then(|build| build(&items))
                            && let errors = run_probe(conn, &mut script, probe).await?
                            && let Some((last_index, _)) = errors.last()
                        {
                            if errors.len() >= max_rejected {
                                skipped = items.split_off(last_index + 1);
                            }
                            for (index, error) in errors.into_iter().rev() {
                                rejected.push((items.remove(index), error));
                            }
                            continue 'pass;
                        }
                        if let [item] = range_items {
                            rejected.push((*item, error.to_string()));
                            if rejected.len() >= max_rejected {
                                skipped.extend(&items[range.end..]);
                                break;
                            }
                        }
                    }
                    Err(error) => return Err(error),
                }
            }
            (items, is_dry_run) = (unapplied, false);
        }
        run_script(conn, &mut script, None).await?;
        Ok(IsolationResult {
            rows,
            rejected,
            skipped,
        })
    }
}

/// Sends `script` and `probe`, and leaves the rollback in `script`. Returns the index and the error
/// of each rejected item in ascending order, or none if the server refuses the probe, as it does
/// without the privilege to use PL/pgSQL.
async fn run_probe(
    conn: &mut DbConnection,
    script: &mut Script,
    probe: Sql,
) -> DbResult<Vec<(usize, String)>> {
    script.push(probe);
    let rows_index = script.push(PROBE_RESULT_QUERY);
    let result = run_script(conn, script, Some(rows_index)).await;
    script.push(ROLLBACK);
    let rows = match result {
        Err(error) if error.get_kind() == ErrorKind::Rejected => Vec::new(),
        result => result?.1,
    };
    let decode_error = |row: &Row| Ok((row.get_i64(0)? as usize, row.get_text(1)?));
    rows.iter().map(decode_error).collect()
}

/// Adaptive group testing: chooses the ranges to try, from left to right, so that each failing
/// item is tried alone. The range size follows the distance between failing items.
#[derive(Debug)]
pub(in crate::storage) struct FailureSearch {
    item_count: usize,
    /// Each item before this index has been accepted or rejected.
    start: usize,
    range_size: usize,
    /// The end of the range from `start` that is known to contain a failing item.
    failing_end: Option<usize>,
    /// The index after the last rejected item.
    last_rejected_end: usize,
}

impl FailureSearch {
    pub fn new(item_count: usize) -> Self {
        Self {
            item_count,
            start: 0,
            range_size: item_count,
            failing_end: None,
            last_rejected_end: 0,
        }
    }

    pub fn get_next_range(&self) -> Option<Range<usize>> {
        let size = self
            .failing_end
            .map_or(self.range_size, |end| (end - self.start) / 2);
        let end = self.item_count.min(self.start + size.max(1));
        (self.start < end).then_some(self.start..end)
    }

    pub fn record_result(&mut self, range: Range<usize>, is_accepted: bool) {
        if is_accepted {
            self.start = range.end;
            self.failing_end.take_if(|end| *end <= range.end);
            self.range_size = 2 * range.len();
        } else if range.len() > 1 {
            self.failing_end = Some(range.end);
        } else {
            // The optimum is ln 2 times the mean distance.
            self.range_size = (range.end - self.last_rejected_end) * 2 / 3;
            (self.start, self.last_rejected_end) = (range.end, range.end);
            self.failing_end = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the rejected indexes and the number of ranges tried.
    fn run_search(item_count: usize, is_failing: impl Fn(usize) -> bool) -> (Vec<usize>, usize) {
        let mut search = FailureSearch::new(item_count);
        let (mut accepted, mut rejected, mut range_count) = (Vec::new(), Vec::new(), 0);
        while let Some(range) = search.get_next_range() {
            let is_accepted = !range.clone().any(&is_failing);
            match is_accepted {
                true => accepted.extend(range.clone()),
                false if range.len() == 1 => rejected.push(range.start),
                false => {}
            }
            search.record_result(range, is_accepted);
            range_count += 1;
        }
        let expected = Vec::from_iter((0..item_count).filter(|index| !is_failing(*index)));
        assert_eq!(accepted, expected);
        (rejected, range_count)
    }

    #[test]
    fn search_classifies_each_item_once_for_every_failure_pattern() {
        for pattern in 0..1_u32 << 10 {
            let is_failing = |index: usize| pattern >> index & 1 == 1;
            let expected = Vec::from_iter((0..10).filter(|index| is_failing(*index)));
            assert_eq!(run_search(10, is_failing).0, expected);
        }
    }

    #[test]
    fn range_count_adapts_to_failure_density() {
        assert_eq!(run_search(8192, |_| false).1, 1);
        assert!(run_search(8192, |index| index == 5000).1 <= 16);
        assert!(run_search(8192, |index| index % 100 == 99).1 <= 81 * 11);
        assert!(run_search(8192, |_| true).1 <= 8192 + 13);
    }
}
