//! The ledger: the keys that a once-job, or the current round, has handled.

mod checkpoint;
mod reset;
mod sweep;

use crate::db::{DbResult, Row};
use crate::model::{
    JobId, Key, KeyKind, LedgerEntry, Phase, RoundNumber, decode_entries, encode_entries,
};
use crate::sql::statements::writes::{ledger, ledger_entries};
use crate::sql::{Script, Sql};
use crate::storage::jobs::JobStore;
use crate::storage::{Table, define_view};
pub(super) use reset::CheckedStart;

/// Limits on the part of the ledger that one read loads. Beyond them it looks up each row in SQL.
const MAX_LOADED_ENTRIES: usize = 2048;
const MAX_LOADED_KEYS: usize = 1 << 17;

impl JobStore<'_> {
    /// Deletes some of a job's ledger entries of the rounds before `round`, and returns their count.
    pub async fn drop_rounds_before(self, job: JobId, round: RoundNumber) -> DbResult<u64> {
        let delete = ledger::build_old_rounds_delete(self.dialect, job, round, None);
        self.execute_write(delete).await
    }
}

define_view! {
    /// A job's ledger.
    Ledger = Table::get_ledger
}

impl Ledger<'_> {
    /// Like [`JobStore::drop_rounds_before`], while the job is in `phase`.
    pub async fn drop_closed_rounds(self, next_round: RoundNumber, phase: Phase) -> DbResult<u64> {
        let delete =
            ledger::build_old_rounds_delete(self.dialect, self.job_id, next_round, Some(phase));
        self.database.execute_write(delete).await
    }

    /// The statement that records every row that matches now.
    pub(super) fn build_existing_rows_insert(self) -> Sql {
        ledger::build_existing_rows_insert(&self)
    }

    pub async fn count_keys(self, round: RoundNumber) -> DbResult<u64> {
        let query = ledger::build_count_query(self.job_id, round);
        let row = self.database.read_rows(query).await?.pop();
        Ok(row.map_or(Ok(0), |row| row.get_i64(0))?.cast_unsigned())
    }

    /// The page of this job's keys in `metadata_table` that follows `cursor`.
    pub(super) async fn read_stored_keys(
        self,
        metadata_table: &'static str,
        condition: &Sql,
        cursor: Option<&Key>,
    ) -> DbResult<Vec<Key>> {
        let query = ledger::build_stored_keys_query(&self, metadata_table, condition, cursor);
        let rows = self.database.read_rows(query).await?;
        rows.iter()
            .map(|row| self.key.decode_stored_key(row, 0))
            .collect()
    }

    /// Appends the statements that record `keys`, in entries of blocks if they are enough integers.
    pub(super) fn push_insert(
        self,
        script: &mut Script,
        round: RoundNumber,
        keys: &[&Key],
        ignores_duplicates: bool,
    ) {
        if self.uses_ledger_blocks() {
            let entries = encode_entries(keys.iter().map(|key| key.get_unit() as i64).collect());
            ledger_entries::push_insert(&self, script, round, &entries, ignores_duplicates);
        } else if !keys.is_empty() {
            script.push(ledger::build_insert(&self, round, keys, ignores_duplicates));
        }
    }

    /// The recorded integer keys above `after`, up to and including `until`, in ascending order.
    /// `None` if they are too many, or if the range is not contiguous in the ledger's signed order.
    pub(super) async fn read_done_keys(
        self,
        round: RoundNumber,
        after: i128,
        until: i128,
    ) -> DbResult<Option<Vec<i128>>> {
        let bounds = [after as i64, until as i64];
        if bounds[0] > bounds[1] || bounds.map(|it| self.widen_key(it)) != [after, until] {
            return Ok(None);
        }
        let query = ledger_entries::build_range_query(&self, round, bounds, MAX_LOADED_ENTRIES);
        let entries = self.read_entries(query).await?;
        let key_count: usize = entries.iter().map(|entry| entry.key_count).sum();
        if entries.len() >= MAX_LOADED_ENTRIES || key_count > MAX_LOADED_KEYS {
            return Ok(None);
        }
        let keys = decode_entries(&entries)
            .into_iter()
            .map(|it| self.widen_key(it));
        Ok(Some(
            keys.filter(|key| (after + 1..=until).contains(key))
                .collect(),
        ))
    }

    async fn read_entries(self, query: Sql) -> DbResult<Vec<LedgerEntry>> {
        let decode_entry = |row: &Row| {
            let start = row.get_i64(0)?;
            if row.is_null(6)? {
                return Ok(LedgerEntry::from_key(start));
            }
            Ok(LedgerEntry {
                start,
                tag: row.get_bytes(1)?,
                key_width: row.get_i64(2)? as u32,
                key_count: row.get_i64(3)? as usize,
                first_key: row.get_i64(4)?,
                last_key: row.get_i64(5)?,
                content: row.get_bytes(6)?,
            })
        };
        let rows = self.database.read_rows(query).await?;
        rows.iter().map(decode_entry).collect()
    }

    /// The value of the integer key that the ledger stores as `stored_key`.
    fn widen_key(self, stored_key: i64) -> i128 {
        match self.key.kind {
            KeyKind::Unsigned => stored_key.cast_unsigned().into(),
            _ => stored_key.into(),
        }
    }
}
