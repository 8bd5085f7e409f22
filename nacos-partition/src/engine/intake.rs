//! Taking the rows of a read into the pipeline.

use std::time::Instant;

use super::fetcher::FetchReason;
use super::queue::{Placement, RowMetadata};
use super::{Command, Pipeline, fairness};
use crate::cluster::TableRead;
use crate::model::{
    CHANGED_VERSION, CRASH_ERROR, Key, MAX_CRASH_COUNT, MAX_KEY_BYTES, Outcome, RowDefect, RowItem,
    SUSPECT_CRASH_COUNT, ScannedRow,
};

impl<R> Pipeline<R> {
    /// Passes on the rows that `read` returned: to the queue, to the fetcher if only their keys
    /// were read, or to the group queue. Returns how many were not known yet.
    pub fn accept_rows(
        &mut self,
        read: TableRead,
        mut rows: Vec<ScannedRow<R>>,
        reason: FetchReason,
        has_columns: bool,
        now: Instant,
    ) -> usize {
        fairness::record_page(self, &rows, reason, now);
        let (end, ownership) = (reason.get_queue_end(), &self.assignment.ownership);
        let is_new = |row: &ScannedRow<R>| {
            ownership.is_read_valid(&read)
                && read.contains_unit(row.unit)
                && !ownership.holds_unit(row.unit)
        };
        let oversized = rows
            .extract_if(.., |row| !row.key.fits_metadata_tables())
            .last();
        self.outbox
            .extend(oversized.map(|row| self.build_key_length_error(&row.key)));
        let count = if self.config.is_ordered() {
            let new_rows = rows.into_iter().filter(is_new);
            let groups = match reason {
                FetchReason::Tenant => &mut self.tenant_groups,
                _ => &mut self.groups,
            };
            new_rows
                .map(|row| usize::from(groups.push_group(row.unit, row.group, end)))
                .sum()
        } else if has_columns {
            self.admit_rows(&read, rows, reason, now)
        } else {
            let keys: Vec<Key> = rows.into_iter().filter(is_new).map(|row| row.key).collect();
            let count = keys.len();
            self.fetcher.push_keys(reason, keys);
            count
        };
        self.assignment.ownership.finish_read(read);
        count
    }

    fn build_key_length_error(&self, key: &Key) -> Command {
        let (column, length) = (&self.config.spec.key, key.get_stored_length());
        Command::ReportError(format!(
            "a row is not handled because its `{column}` has {length} bytes; the limit is {MAX_KEY_BYTES}"
        ))
    }

    /// Queues those of `rows` that are due and that the ownership rules admit.
    pub fn admit_rows(
        &mut self,
        read: &TableRead,
        rows: Vec<ScannedRow<R>>,
        reason: FetchReason,
        now: Instant,
    ) -> usize {
        if rows.is_empty() {
            return 0;
        }
        self.refresher.record_read_time(now - read.sent_at);
        let byte_count: usize = rows.iter().map(|row| row.byte_count).sum();
        self.page_sizer.reserve_memory(byte_count / rows.len());
        let placement = Placement {
            end: reason.get_queue_end(),
            batch_limit: self.config.settings.batch_size,
            is_from_tenant_read: reason == FetchReason::Tenant,
            may_be_recent: rows.len() * 4 <= self.get_page_size(),
            was_new: false,
        };
        let admit_row = |row| usize::from(self.admit_row(read, row, placement, now));
        rows.into_iter().map(admit_row).sum()
    }

    pub fn admit_row(
        &mut self,
        read: &TableRead,
        row: ScannedRow<R>,
        placement: Placement,
        now: Instant,
    ) -> bool {
        let ownership = &mut self.assignment.ownership;
        let ScannedRow {
            key,
            unit,
            group,
            tenant,
            retry_state,
            row,
            byte_count,
            version,
            defect,
        } = row;
        if retry_state.is_some_and(|state| !state.is_due) || !ownership.admit_unit(read, unit) {
            return false;
        }
        let (generation, read_at) = (ownership.get_generation(), read.sent_at);
        let state = retry_state.unwrap_or_default();
        let is_recorded = state.crash_count > 0 && state.recorder == self.config.get_recorder_id();
        let crash_count = state.crash_count - u8::from(is_recorded);
        let metadata = RowMetadata {
            unit,
            group,
            tenant,
            is_from_tenant_read: placement.is_from_tenant_read,
            may_be_recent: placement.may_be_recent,
            is_new: placement.was_new || retry_state.is_none(),
            retry_state,
            version,
            generation,
            read_at,
            batch_limit: if crash_count > 0 {
                1
            } else {
                placement.batch_limit
            },
            byte_count,
            crash_count,
            // A suspect's record may be about to be cancelled.
            is_recorded: is_recorded && crash_count < SUSPECT_CRASH_COUNT,
        };
        let handled_version = retry_state.and_then(|state| state.handled_version);
        // The digest is the low half of a version, which is 0 if the job compares no column.
        let is_current = |handled| match handled {
            CHANGED_VERSION => version == 0 && !self.config.is_transactional,
            _ => handled as u32 == version as u32 || handled == 0 || version == 0,
        };
        let outcome = match defect {
            Some(RowDefect::QueryError(error)) => Outcome::Retry(error),
            Some(RowDefect::TooLarge(error)) => Outcome::Park(error),
            None if handled_version.is_some_and(is_current) => Outcome::Done,
            None if crash_count >= MAX_CRASH_COUNT => Outcome::park(CRASH_ERROR),
            None => {
                self.queue
                    .push_row((RowItem { key, row }, metadata), placement.end);
                self.wakeups.executor_count += 1;
                return true;
            }
        };
        // The outcome is known without a handler call.
        if ownership.start_unit(unit, generation, now)
            && let Some(epoch) = self.assignment.epoch.clone()
        {
            let mut completion = self.build_completion(key, metadata, &epoch, outcome);
            if let Some(failure) = &mut completion.failure {
                failure.handled_version = handled_version;
            }
            self.completer.push_completion(completion, now);
        }
        true
    }
}
