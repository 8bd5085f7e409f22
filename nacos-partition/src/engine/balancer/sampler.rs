//! Finding whether the backlog of all nodes is large, and where to cut it into blocks.

use std::time::{Duration, Instant};

use uuid::Uuid;

use crate::engine::scan::ScanCursor;
use crate::engine::{EngineConfig, Operation, Pipeline, Response};
use crate::model::{
    Division, Key, KeyKind, Page, Projection, RowQuery, RowSelection, ScanRequest, WindowEnd,
};

/// A backlog that this many reads do not find to be large is too sparse to gain from blocks.
const MAX_COUNTING_READS: usize = 16;

/// Each member gets at least this many blocks of integer keys, which bounds their imbalance.
const BLOCKS_PER_MEMBER: u128 = 6;

/// Ranges are cut from this many equal parts for each member, so that weights can differ.
const PARTS_PER_MEMBER: usize = 8;

/// The keys that a walk has not reached by then go to the last member, until the next division.
const MAX_WALK_TIME: Duration = Duration::from_secs(1);
const MAX_STRIDE_ROWS: usize = 1 << 18;

/// Every node reads the boundaries with each read of the claims.
const MAX_BOUNDARY_BYTES: usize = 32 << 10;

pub(super) enum Layout {
    /// The number of consecutive integers for an average member.
    Blocks(u64),
    Ranges(Vec<String>),
}

pub(super) enum SamplerProgress {
    Continue(Operation),
    /// `None` if the backlog is small, or a read has failed.
    Finished(Option<Layout>),
}

enum Stage {
    /// Lists the first keys of the backlog. With the number of reads so far.
    Counting(Box<ScanCursor>, usize),
    /// The keys are numbers or UUIDs, so the rest of the backlog is estimated from the highest.
    Extrapolating,
    /// Skips through the key's index until this time. With the rows in the pending stride.
    Walking(Instant, usize),
}

pub(super) struct BacklogSampler {
    /// The division that was in force when the sample began.
    pub division: Option<Division>,
    pub is_rebalancing: bool,
    selection: RowSelection,
    large_backlog: usize,
    member_count: usize,
    initial_done_count: u64,
    stage: Stage,
    /// When the latest response arrived.
    read_at: Option<Instant>,
    /// Keys in the database's order, each with the number of the backlog's rows up to it.
    keys: Vec<(Key, usize)>,
}

impl BacklogSampler {
    /// Samples the keys above `position`.
    pub fn new<R>(
        pipeline: &Pipeline<R>,
        position: Key,
        large_backlog: usize,
        is_rebalancing: bool,
    ) -> Self {
        let assignment = &pipeline.assignment;
        Self {
            division: assignment.slots.get_division().cloned(),
            is_rebalancing,
            selection: RowSelection {
                includes_waiting: false,
                ..assignment.record.select_all_work(pipeline.config.key_kind)
            },
            large_backlog,
            member_count: assignment.slots.members().len(),
            initial_done_count: pipeline.done_count,
            stage: Stage::Counting(ScanCursor::new(Some(position)).into(), 0),
            read_at: None,
            keys: Vec::new(),
        }
    }

    pub fn build_listing(&mut self, config: &EngineConfig) -> Operation {
        let Stage::Counting(cursor, read_count) = &mut self.stage else {
            unreachable!("only the first stage lists keys");
        };
        *read_count += 1;
        let (selection, limit) = (self.selection.clone(), self.large_backlog);
        let plan = Default::default();
        Operation::ReadRows(cursor.build_request(config, selection, limit, Projection::Keys, plan))
    }

    pub fn handle_response<R>(
        &mut self,
        pipeline: &Pipeline<R>,
        response: Response<R>,
        now: Instant,
    ) -> SamplerProgress {
        use SamplerProgress::{Continue, Finished};
        let config = &pipeline.config;
        let elapsed = now - self.read_at.replace(now).unwrap_or(now);
        match (&mut self.stage, response) {
            (Stage::Counting(cursor, _), Response::SeekTimedOut) => {
                cursor.handle_seek_timeout();
                Continue(self.build_listing(config))
            }
            (Stage::Counting(cursor, read_count), Response::Page(page)) => {
                cursor.handle_page(&page, elapsed);
                let keys = page.rows.into_iter().map(|row| row.key);
                self.keys.extend(keys.zip(self.keys.len() + 1..));
                if self.keys.len() < self.large_backlog {
                    return match cursor.has_ended || *read_count >= MAX_COUNTING_READS {
                        true => Finished(None),
                        false => Continue(self.build_listing(config)),
                    };
                }
                // After an earlier division, the UUIDs that are left are not evenly spaced.
                let is_uuid = config.key_kind == KeyKind::Uuid && self.division.is_none();
                if config.key_kind.is_number() || is_uuid {
                    self.stage = Stage::Extrapolating;
                    return Continue(Operation::ReadHighestKey);
                }
                let (last_key, _) = self.keys[self.keys.len() - 1].clone();
                Continue(self.build_stride(last_key, now + MAX_WALK_TIME))
            }
            (Stage::Extrapolating, Response::HighestKey(Some(highest))) => {
                Finished(match (&self.keys[0].0, highest) {
                    (_, Key::Int(highest)) => Some(self.compute_blocks(highest)),
                    (&Key::Uuid(first), Key::Uuid(last)) => {
                        format_ranges(config.key_kind, self.interpolate_uuids(first, last))
                    }
                    _ => None,
                })
            }
            (&mut Stage::Walking(deadline, stride), Response::Page(page)) => {
                let Page {
                    rows, window_end, ..
                } = page;
                if let Some(key) = window_end.clone().filter(|_| !rows.is_empty()) {
                    self.keys.push((key, self.count_rows() + stride));
                }
                match window_end.filter(|_| now < deadline) {
                    Some(key) => Continue(self.build_stride(key, deadline)),
                    None => {
                        let own_count = (pipeline.done_count - self.initial_done_count) as usize;
                        let boundaries = self.select_quantiles(own_count * self.member_count);
                        Finished(format_ranges(config.key_kind, boundaries))
                    }
                }
            }
            _ => Finished(None),
        }
    }

    fn count_rows(&self) -> usize {
        self.keys.last().map_or(0, |(_, row_count)| *row_count)
    }

    /// A read that finds the key one stride above `after`, and whether any row between them is work.
    /// Strides grow with the backlog, so their number is logarithmic.
    fn build_stride(&mut self, after: Key, deadline: Instant) -> Operation {
        let stride = (self.count_rows() / (4 * self.member_count).max(16))
            .clamp(self.large_backlog.div_ceil(4), MAX_STRIDE_ROWS);
        self.stage = Stage::Walking(deadline, stride);
        Operation::ReadRows(ScanRequest {
            selection: self.selection.clone(),
            query: RowQuery::Window {
                after: Some(after),
                end: WindowEnd::RowCount(stride),
            },
            limit: 1,
            projection: Projection::Keys,
        })
    }

    /// The keys that cut the backlog into equal parts, after its first `done_count` rows.
    fn select_quantiles(&self, done_count: usize) -> Vec<Key> {
        let (part_count, row_count) = (PARTS_PER_MEMBER * self.member_count, self.count_rows());
        let done_count = done_count.min(row_count / 2);
        let select_key = |part| {
            let rank = done_count + (row_count - done_count) * part / part_count;
            let index = self.keys.partition_point(|(_, count)| *count < rank);
            let neighbours = &self.keys[index.saturating_sub(1)..=index];
            let nearest = neighbours.iter().min_by_key(|(_, it)| it.abs_diff(rank));
            nearest.map(|(key, _)| key.clone())
        };
        (1..part_count).filter_map(select_key).collect()
    }

    fn interpolate_uuids(&self, first: Uuid, last: Uuid) -> Vec<Key> {
        let part_count = (PARTS_PER_MEMBER * self.member_count) as u128;
        let part_size = last.as_u128().saturating_sub(first.as_u128()) / part_count;
        let build_key = |part| Uuid::from_u128(first.as_u128() + part * part_size).into();
        (1..part_count).map(build_key).collect()
    }

    /// Blocks have 1/32 to 2 times the rows of a large backlog, and fewer after each change.
    fn compute_blocks(&self, highest: i128) -> Layout {
        let get_unit = |(key, _): &(Key, usize)| key.get_unit();
        // The median is that of the backlog's usual density, whatever gaps it has.
        let chunk_rows = self.large_backlog.div_ceil(8).max(2);
        let chunks = self.keys.chunks_exact(chunk_rows);
        let get_span = |chunk: &[_]| get_unit(&chunk[chunk_rows - 1]).abs_diff(get_unit(&chunk[0]));
        let mut spans = Vec::from_iter(chunks.map(get_span));
        spans.sort_unstable();
        let key_spacing = spans[spans.len() / 2] as f64 / (chunk_rows - 1) as f64;

        let row_count = highest.abs_diff(get_unit(&self.keys[0])) as f64 / key_spacing;
        let large_backlog = self.large_backlog as u128;
        let block_rows = (row_count as u128 / (BLOCKS_PER_MEMBER * self.member_count as u128))
            .clamp(large_backlog.div_ceil(32), 2 * large_backlog);
        let change_count = self.division.as_ref().map_or(0, |it| it.sequence.min(4));
        let size = (block_rows >> change_count) as f64 * key_spacing;
        // A power of two is aligned with the blocks of the ledger.
        Layout::Blocks(1 << (size as u64).max(1).ilog2())
    }
}

/// `None` if another node could not read a boundary back from its text.
fn format_ranges(kind: KeyKind, keys: Vec<Key>) -> Option<Layout> {
    let format_key = |key: &Key| {
        let text = kind.format_key(key);
        (kind.parse_key(&text).as_ref() == Some(key)).then_some(text)
    };
    let mut boundaries: Vec<String> = keys.iter().map(format_key).collect::<Option<_>>()?;
    while boundaries.iter().map(String::len).sum::<usize>() > MAX_BOUNDARY_BYTES {
        boundaries = boundaries.into_iter().skip(1).step_by(2).collect();
    }
    (!boundaries.is_empty()).then_some(Layout::Ranges(boundaries))
}
