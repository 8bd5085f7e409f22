//! One check of whether any node has work left for a job.

use std::time::{Duration, Instant};

use super::scan::ScanCursor;
use super::{EngineConfig, Operation, Response};
use crate::model::{
    CHANGED_VERSION, JobRecord, Key, Projection, RowQuery, RowSelection, ScanRequest, ScannedRow,
    SeekPlan, Unit, WaitingRows,
};

/// How often unfinished rows are checked again.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(40);
const PAGE_ROWS: usize = 256;

/// Whether a row that waits for a retry counts as unfinished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RetryWait {
    Wait,
    /// Only while its retry is due.
    Skip,
    /// Never, because the round's deadline has passed.
    Park,
}

#[expect(clippy::large_enum_variant, reason = "it is only returned")]
pub(super) enum DrainProgress {
    Continue(Operation),
    /// The rows so far are finished, and more of the table is left to scan.
    Scanning,
    Unfinished,
    Finished,
}

/// A pass over every node's rows that stops at each page until its rows have finished.
pub(super) struct DrainCheck {
    pub retry_wait: RetryWait,
    pub selection: RowSelection,
    cursor: ScanCursor,
    /// That of the settings when the cursor started.
    key_range_revision: u32,
    /// When the pending scan step was sent.
    scan_sent_at: Option<Instant>,
    pub unfinished: Vec<(Key, Unit)>,
    pub has_seen_work: bool,
    /// Whether the check has passed rows because their `ordered_by` group was blocked.
    pub has_blocked_rows: bool,
    /// Rows that can never be handled, because their keys are too long.
    pub oversized_key_count: u64,
}

impl DrainCheck {
    pub fn new(config: &EngineConfig, record: &JobRecord, retry_wait: RetryWait) -> Self {
        Self {
            retry_wait,
            selection: record.select_all_work(config.key_kind),
            cursor: ScanCursor::new(None),
            key_range_revision: config.settings.key_range_revision,
            scan_sent_at: None,
            unfinished: Vec::new(),
            has_seen_work: false,
            has_blocked_rows: false,
            oversized_key_count: 0,
        }
    }

    /// A wider key range may have work behind the cursor. Returns whether the check starts again.
    fn restart_if_range_changed(&mut self, config: &EngineConfig) -> bool {
        let revision = config.settings.key_range_revision;
        let has_changed = std::mem::replace(&mut self.key_range_revision, revision) != revision;
        if has_changed {
            (self.cursor, self.scan_sent_at) = (ScanCursor::new(None), None);
            (self.unfinished, self.oversized_key_count) = Default::default();
        }
        has_changed
    }

    pub fn begin_step(&mut self, config: &EngineConfig, now: Instant) -> DrainProgress {
        self.restart_if_range_changed(config);
        let (selection, projection) = (self.selection.clone(), Projection::Keys);
        let request = if !self.unfinished.is_empty() {
            let query =
                RowQuery::Keys(self.unfinished.iter().map(|(key, _)| key.clone()).collect());
            ScanRequest {
                selection,
                query,
                limit: PAGE_ROWS,
                projection,
            }
        } else if self.cursor.has_ended {
            return DrainProgress::Finished;
        } else {
            self.scan_sent_at = Some(now);
            // In key order, a seek could read every row that is not due yet.
            let plan = match config.spec.due {
                Some(_) => SeekPlan::FilterIndex,
                None => SeekPlan::KeyOrder,
            };
            self.cursor
                .build_request(config, selection, PAGE_ROWS, projection, plan)
        };
        DrainProgress::Continue(Operation::ReadRows(request))
    }

    pub fn handle_response<R>(
        &mut self,
        config: &EngineConfig,
        response: Response<R>,
        now: Instant,
    ) -> DrainProgress {
        if self.restart_if_range_changed(config) {
            return DrainProgress::Scanning;
        }
        match (self.scan_sent_at.take(), response) {
            (Some(sent_at), Response::Page(page)) => {
                self.cursor.handle_page(&page, now - sent_at);
                let row_count = page.rows.len();
                self.set_unfinished(page.rows, |row| row.key.fits_metadata_tables());
                self.oversized_key_count += (row_count - self.unfinished.len()) as u64;
                if !self.unfinished.is_empty() {
                    return self.begin_step(config, now);
                }
            }
            (_, Response::SeekTimedOut) => self.cursor.handle_seek_timeout(),
            (None, Response::Page(page)) => {
                let retry_wait = self.retry_wait;
                let row_count = self.unfinished.len();
                self.has_seen_work |= page.rows.len() < row_count;
                self.set_unfinished(page.rows, |row| {
                    row.retry_state.is_none_or(|state| match retry_wait {
                        RetryWait::Wait => !state.is_stopped,
                        RetryWait::Skip => state.is_due,
                        // These two kinds of record precede the row's attempt.
                        RetryWait::Park => {
                            state.is_due
                                && state.attempts == 0
                                && (state
                                    .handled_version
                                    .is_some_and(|it| it != CHANGED_VERSION)
                                    || state.crash_count > 0)
                        }
                    })
                });
                if config.is_ordered() && !self.unfinished.is_empty() {
                    let waiting_rows = match retry_wait {
                        RetryWait::Wait => WaitingRows::None,
                        RetryWait::Skip => WaitingRows::NotDue,
                        RetryWait::Park => WaitingRows::All,
                    };
                    return DrainProgress::Continue(Operation::ListFailedUnits(
                        self.selection.clone(),
                        waiting_rows,
                    ));
                }
            }
            // The groups of these rows are blocked.
            (_, Response::FailedUnits(failed)) => {
                let blocked = rustc_hash::FxHashSet::from_iter(
                    failed.parked.into_iter().chain(failed.waiting),
                );
                self.has_blocked_rows |= self
                    .unfinished
                    .iter()
                    .any(|(_, unit)| blocked.contains(unit));
                self.unfinished.retain(|(_, unit)| !blocked.contains(unit));
            }
            _ => return DrainProgress::Unfinished,
        }
        self.has_seen_work |= !self.unfinished.is_empty();
        match self.unfinished.is_empty() {
            false => DrainProgress::Unfinished,
            true if self.cursor.has_ended => DrainProgress::Finished,
            true => DrainProgress::Scanning,
        }
    }

    fn set_unfinished<R>(
        &mut self,
        rows: Vec<ScannedRow<R>>,
        condition: impl Fn(&ScannedRow<R>) -> bool,
    ) {
        self.unfinished = rows
            .into_iter()
            .filter(condition)
            .map(|row| (row.key, row.unit))
            .collect();
    }
}
