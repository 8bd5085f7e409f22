//! One pass over the keys, by whichever kind of statement is cheaper at the cursor.

use std::time::Duration;

use super::block_window::BlockWindow;
use crate::engine::EngineConfig;
use crate::model::{
    Key, KeyKind, Page, Projection, RowQuery, RowSelection, SEEK_TIMEOUT, ScanRequest, SeekPlan,
    Share, WindowEnd, find_key_step,
};

const MAX_WINDOW_ROWS: usize = 1 << 16;
const MAX_KEY_STEP: usize = 1 << 14;
const SAMPLE_ROWS: usize = 128;

/// In a sparser backlog, a window that is bounded only by its rows could examine too many keys.
const MIN_BLOCK_DENSITY: f64 = 1.0 / 64.0;

/// Any more time for each row of a window was spent waiting for a processor or a connection.
const MAX_TIME_PER_ROW: Duration = Duration::from_micros(10);

#[derive(Clone, Copy, Debug, PartialEq)]
enum ScanStrategy {
    /// The planner finds the next rows. Best when they are few and the filter has an index.
    Seek,
    /// A window of keys whose last parts are integers that are dense enough to compute its end by addition.
    DenseWindow,
    /// A window whose end is looked up in the key's index.
    CountedWindow,
    /// A short counted window, which measures whether the keys are still dense.
    SampleWindow,
    BlockWindow(BlockWindow),
}

#[derive(Clone, Copy, Debug)]
struct StepCost {
    time: Duration,
    row_count: usize,
}

/// What the latest request asked for.
#[derive(Clone, Copy, Debug)]
struct StepRequest {
    limit: usize,
    projection: Projection,
    /// The part of the keys that the statement selects.
    fraction: f64,
    window_rows: usize,
    /// The last key of this node's block, if the request stays within one.
    block_end: Option<i128>,
    /// Whether it seeks the next rows of any node.
    is_unrestricted: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct ScanCursor {
    /// Every key up to this one has been examined.
    pub position: Option<Key>,
    pub has_ended: bool,
    strategy: ScanStrategy,
    step: StepRequest,
    /// Whether the latest step has found a row. Otherwise a seek does not stop at its block's end.
    has_found_rows: bool,
    /// The limit of a seek of any node's rows. It grows while this node's blocks are nearly empty.
    unrestricted_limit: usize,
    /// Rows found for each key examined, in the latest steps.
    density: f64,
    /// The step of the keys, if a counted window has shown that the table has few others.
    key_step: usize,
    /// `None` after a seek has timed out.
    seek_cost: Option<StepCost>,
    window_cost: Option<StepCost>,
    pub seek_timeout_count: u32,
    /// The time spent in windows since the latest seek timed out.
    window_time: Duration,
    /// Falls when a window fails, as it does under a short `statement_timeout`, and recovers slowly.
    window_limit: usize,
}

impl ScanCursor {
    pub fn new(position: Option<Key>) -> Self {
        Self {
            position,
            has_ended: false,
            strategy: ScanStrategy::Seek,
            step: StepRequest {
                limit: 1,
                projection: Projection::Keys,
                fraction: 1.0,
                window_rows: 1,
                block_end: None,
                is_unrestricted: false,
            },
            has_found_rows: false,
            unrestricted_limit: 1,
            density: 1.0,
            key_step: 1,
            seek_cost: None,
            window_cost: None,
            seek_timeout_count: 0,
            window_time: Duration::ZERO,
            window_limit: usize::MAX,
        }
    }

    pub fn is_seeking(&self) -> bool {
        self.strategy == ScanStrategy::Seek
    }

    /// The request for about `limit` more rows. A seek reads only keys, whatever `projection` is.
    pub fn build_request(
        &mut self,
        config: &EngineConfig,
        mut selection: RowSelection,
        limit: usize,
        projection: Projection,
        plan: SeekPlan,
    ) -> ScanRequest {
        let block_end = (self.skip_to_block(&selection, config.key_kind))
            .filter(|_| self.has_found_rows || !self.is_seeking());
        // Any node's next row shows where to continue, and is found without passing their blocks.
        let is_of_blocks = |share: &mut Share| share.partitioner.has_integer_blocks();
        let is_unrestricted = self.is_seeking()
            && block_end.is_none()
            && selection.share.take_if(is_of_blocks).is_some();
        let limit = if is_unrestricted {
            limit.min(self.unrestricted_limit)
        } else {
            limit
        };
        let fraction = match &selection.share {
            Some(share) if share.partitioner.is_contiguous() => 1.0,
            Some(share) if config.is_partitioned_in_sql() => share.get_fraction(),
            _ => 1.0,
        };
        let expected_rows = (limit as f64 / self.density).ceil() as usize;
        let window_rows = self.window_limit.min(match self.strategy {
            ScanStrategy::SampleWindow => SAMPLE_ROWS,
            _ => expected_rows.clamp(1, MAX_WINDOW_ROWS.max(limit)),
        });
        self.step = StepRequest {
            limit,
            projection,
            fraction,
            window_rows,
            block_end,
            is_unrestricted,
        };
        let after = self.position.clone();
        let end_key = match (self.strategy, &after, block_end) {
            (ScanStrategy::DenseWindow, Some(position), _) => {
                add_distance(position, window_rows * self.key_step, config.key_kind)
            }
            (ScanStrategy::BlockWindow(window), Some(Key::Int(position)), Some(block_end)) => {
                selection.share = None;
                Some(Key::Int(window.compute_end(*position, block_end, limit)))
            }
            (ScanStrategy::Seek, _, Some(block_end)) => {
                let ends = selection.max_key.take().into_iter();
                selection.max_key = ends.chain([Key::Int(block_end)]).min();
                None
            }
            _ => None,
        };
        let end = end_key.map_or(WindowEnd::RowCount(window_rows), WindowEnd::Key);
        let (query, projection) = match self.strategy {
            ScanStrategy::Seek => (RowQuery::Seek { after, plan }, Projection::Keys),
            _ => (RowQuery::Window { after, end }, projection),
        };
        ScanRequest {
            selection,
            query,
            limit,
            projection,
        }
    }

    /// Moves past the blocks of other nodes, and returns the last key of this node's next block.
    fn skip_to_block(&mut self, selection: &RowSelection, kind: KeyKind) -> Option<i128> {
        let Some(Key::Int(position)) = &mut self.position else {
            return None;
        };
        let block = selection.share.as_ref()?.find_next_block(*position)?;
        let max_key = kind.get_max_integer();
        *position = (block.start() - 1).clamp(*position, max_key);
        Some(max_key.min(*block.end()))
    }

    pub fn handle_seek_timeout(&mut self) {
        self.strategy = ScanStrategy::SampleWindow;
        self.density = self.step.fraction;
        self.seek_cost = None;
        self.seek_timeout_count += 1;
        self.window_time = Duration::ZERO;
    }

    pub fn handle_failure(&mut self) {
        if !self.is_seeking() {
            self.window_limit = self.step.window_rows.div_ceil(4);
        }
        if let ScanStrategy::BlockWindow(_) = self.strategy {
            self.strategy = ScanStrategy::SampleWindow;
        }
    }

    /// Advances past `page`, and returns the most of `elapsed` that the database can have spent.
    pub fn handle_page<R>(&mut self, page: &Page<R>, elapsed: Duration) -> Duration {
        let cost = Some(StepCost {
            time: elapsed,
            row_count: page.rows.len(),
        });
        self.has_found_rows = !page.rows.is_empty();
        if self.step.is_unrestricted {
            self.unrestricted_limit = 4 * self.step.limit;
        } else if page.rows.len() >= self.unrestricted_limit.min(SAMPLE_ROWS) {
            self.unrestricted_limit = 1;
        }
        if self.is_seeking() {
            self.seek_cost = cost;
            self.advance_after_seek(page);
            if let Some(block_end) = self.step.block_end.filter(|_| self.has_ended) {
                (self.position, self.has_ended) = (Some(Key::Int(block_end)), false);
            }
            return elapsed.min(SEEK_TIMEOUT);
        }
        let database_time = elapsed.min(MAX_TIME_PER_ROW * self.step.window_rows as u32);
        self.window_cost = cost;
        self.window_time += database_time;
        let growth = self.window_limit.div_ceil(16);
        self.window_limit = self.window_limit.saturating_add(growth);
        self.advance_after_window(page);
        database_time
    }

    fn advance_after_seek<R>(&mut self, page: &Page<R>) {
        self.has_ended = !page.is_truncated;
        let (Some(first), Some(last)) = (page.rows.first(), page.rows.last()) else {
            return;
        };
        self.position = Some(last.key.clone());
        if self.step.is_unrestricted {
            return;
        }
        let density = get_distance(Some(&first.key), Some(&last.key))
            .map(|distance| page.rows.len() as f64 / (distance + 1.0))
            .filter(|density| density * 8.0 >= self.step.fraction);
        (self.density, self.key_step) = (density.unwrap_or(self.step.fraction), 1);
        self.strategy = match density {
            Some(_) if self.step.projection != Projection::Keys => ScanStrategy::DenseWindow,
            _ if self.is_seek_cheaper_by(1) => ScanStrategy::Seek,
            Some(_) => ScanStrategy::DenseWindow,
            None => ScanStrategy::CountedWindow,
        };
    }

    fn advance_after_window<R>(&mut self, page: &Page<R>) {
        let (step, window_rows) = (self.step, self.step.window_rows as f64);
        let end = match page.is_truncated {
            true => page.rows.last().map(|row| row.key.clone()),
            false => page.window_end.clone(),
        };
        let distance = get_distance(self.position.as_ref(), end.as_ref());
        if let ScanStrategy::CountedWindow | ScanStrategy::SampleWindow = self.strategy {
            let step = find_key_step(page.rows.iter().map(|row| &row.key)) as f64;
            let spacing = get_distance(self.position.as_ref(), page.window_end.as_ref())
                .map(|it| it / window_rows);
            // A share's keys have a greater step than the table's.
            let step = spacing
                .filter(|it| *it >= 2.0)
                .map_or(1.0, |it| it.min(step));
            self.key_step = (step as usize).min(MAX_KEY_STEP);
        }
        let distance = distance.map(|it| it / self.key_step as f64);
        let row_count = page.rows.len() as f64;
        self.density = match distance {
            _ if matches!(self.strategy, ScanStrategy::BlockWindow(_)) => self.density,
            _ if !page.is_truncated => (row_count / window_rows).max(self.density / 4.0).max(1e-6),
            Some(distance) if self.strategy == ScanStrategy::DenseWindow => row_count / distance,
            _ => (self.density * 1.25).min(1.0),
        };
        // A sample has too few keys to fill a page, even if all are work.
        let is_dense_sample = self.strategy == ScanStrategy::SampleWindow
            && row_count * 2.0 > window_rows * step.fraction;
        let is_sparse = !page.is_truncated && page.rows.len() <= step.limit / 4 && !is_dense_sample;
        let block_window = BlockWindow::from_page(page).filter(|_| {
            step.block_end.is_some()
                && !is_sparse
                && self.density >= MIN_BLOCK_DENSITY
                && self.window_limit >= MAX_WINDOW_ROWS
        });
        let is_composite = matches!(self.position, Some(Key::Composite(_)));
        self.strategy = match self.strategy {
            // Addition ends with the key's prefix, which says nothing about the next prefix's rows.
            ScanStrategy::DenseWindow if is_sparse && is_composite => ScanStrategy::SampleWindow,
            ScanStrategy::BlockWindow(window) if step.block_end.is_some() => {
                let span = get_distance(self.position.as_ref(), end.as_ref()).unwrap_or_default();
                match window.advance(page, span) {
                    Some(window) => ScanStrategy::BlockWindow(window),
                    None if self.seek_cost.is_some() => ScanStrategy::Seek,
                    None => ScanStrategy::SampleWindow,
                }
            }
            _ if is_sparse && self.may_retry_seek() => ScanStrategy::Seek,
            // A window returns the rows' columns, which a seek would need a second read for.
            _ if (is_sparse || step.projection == Projection::Keys)
                && self.is_seek_cheaper_by(1) =>
            {
                ScanStrategy::Seek
            }
            // The filter's index skips the rows between, which is worth that second read.
            _ if self.density * 8.0 < step.fraction && self.is_seek_cheaper_by(2) => {
                ScanStrategy::Seek
            }
            // Addition cannot distinguish a gap or the table's end from rows that are not work.
            ScanStrategy::DenseWindow if is_sparse && !page.is_mostly_recorded => {
                ScanStrategy::SampleWindow
            }
            _ if let Some(window) = block_window => ScanStrategy::BlockWindow(window),
            // The first window has no lower bound to measure from.
            ScanStrategy::SampleWindow if self.position.is_none() => ScanStrategy::SampleWindow,
            _ if distance.is_some_and(|it| it <= 4.0 * window_rows) => ScanStrategy::DenseWindow,
            _ => ScanStrategy::CountedWindow,
        };
        self.has_ended = end.is_none();
        self.position = end.or(self.position.take());
    }

    /// A slow seek removes the dead index entries that it met, so the next one may be fast.
    fn may_retry_seek(&self) -> bool {
        self.seek_cost.is_none()
            && self.window_time > SEEK_TIMEOUT * 4u32.saturating_pow(self.seek_timeout_count)
    }

    /// Compares the cost per row, but extrapolates a small window by at most a factor of eight.
    fn is_seek_cheaper_by(&self, factor: u32) -> bool {
        let (Some(seek), Some(window)) = (self.seek_cost, self.window_cost) else {
            return false;
        };
        seek.time * factor
            < window.time * (seek.row_count / window.row_count.max(1)).clamp(1, 8) as u32
    }
}

/// Composite keys have a distance only if they differ in their last part alone, and it ascends.
fn get_distance(from: Option<&Key>, to: Option<&Key>) -> Option<f64> {
    match (from?.parts(), to?.parts()) {
        ([prefix @ .., Key::Int(from)], [other @ .., Key::Int(to)])
            if prefix == other && (prefix.is_empty() || from < to) =>
        {
            Some(to.saturating_sub(*from) as f64)
        }
        _ => None,
    }
}

/// The inverse of [`get_distance`].
fn add_distance(key: &Key, distance: usize, kind: KeyKind) -> Option<Key> {
    let [prefix @ .., Key::Int(last)] = key.parts() else {
        return None;
    };
    let max = kind.get_parts().last()?.get_max_integer();
    let last = Key::Int(last.saturating_add(distance as i128).min(max));
    Some(match prefix {
        [] => last,
        _ => Key::Composite(prefix.iter().cloned().chain([last]).collect()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::tests::fixture::build_row;

    #[test]
    fn composite_keys_have_distance_only_within_one_prefix_and_ascending() {
        let start = Key::from((7, 10));
        let distances =
            [(7, 15), (8, 15), (7, 5)].map(|end| get_distance(Some(&start), Some(&end.into())));
        assert_eq!(distances, [Some(5.0), None, None]);
        let kind = KeyKind::from_parts(vec![KeyKind::Int; 2]);
        assert_eq!(add_distance(&start, 5, kind), Some((7, 15).into()));
        let highest = Key::from((7, i64::MAX));
        assert_eq!(add_distance(&highest, 5, kind), Some(highest));
    }

    #[test]
    fn empty_window_is_followed_by_a_sample_unless_the_ledger_has_its_keys() {
        for (is_mostly_recorded, expected) in [
            (false, ScanStrategy::SampleWindow),
            (true, ScanStrategy::DenseWindow),
        ] {
            let mut cursor = ScanCursor::new(Some(0.into()));
            (cursor.strategy, cursor.step.window_rows) = (ScanStrategy::DenseWindow, 1000);
            let page = Page::<()> {
                window_end: Some(1000.into()),
                is_mostly_recorded,
                ..Page::new(Vec::new(), false)
            };
            cursor.handle_page(&page, Duration::from_millis(1));
            assert_eq!(cursor.strategy, expected);
        }
    }

    #[test]
    fn backlog_is_read_in_windows_across_the_end_of_a_prefix() {
        let mut cursor = ScanCursor::new(Some((7, 10).into()));
        cursor.strategy = ScanStrategy::DenseWindow;
        cursor.seek_cost = Some(StepCost {
            time: Duration::ZERO,
            row_count: 1000,
        });
        let mut read_window = |window_rows, ids: std::ops::Range<i64>, end: (i64, i64)| {
            let projection = Projection::Rows(usize::MAX);
            cursor.step = StepRequest {
                block_end: None,
                is_unrestricted: false,
                limit: 1000,
                projection,
                fraction: 1.0,
                window_rows,
            };
            let mut page = Page::new(ids.map(|id| build_row((end.0, id))).collect(), false);
            page.window_end = Some(end.into());
            cursor.handle_page(&page, Duration::from_millis(5));
            cursor.strategy
        };
        assert_eq!(
            read_window(1000, 11..20, (7, 1010)),
            ScanStrategy::SampleWindow
        );
        assert_eq!(
            read_window(SAMPLE_ROWS, 1..129, (8, 128)),
            ScanStrategy::CountedWindow
        );
        assert_eq!(read_window(1000, 129..130, (8, 1128)), ScanStrategy::Seek);
    }
}
