//! Removes the keys of deleted rows from a once-job's ledger, and merges its entries.

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::Ledger;
use crate::db::DbResult;
use crate::model::{
    Key, LedgerEntry, NodeId, RoundNumber, decode_entries, encode_entries, is_merge_worthwhile,
};
use crate::sql::statements::reads::keys::build_key_select;
use crate::sql::statements::writes::{completion, ledger, ledger_entries};
use crate::sql::{Script, TransactionLimits};

/// The number of entries that a sweep of blocks reads at once.
const PAGE_ENTRY_COUNT: usize = 64;

/// A page of entries ends with the block in which it reaches this many keys.
const PAGE_KEY_COUNT: usize = 4096;

impl Ledger<'_> {
    /// Sweeps one page of the entries of single keys. Returns the next cursor and the number of
    /// deleted entries.
    pub async fn sweep_keys(
        self,
        round: RoundNumber,
        cursor: Option<&Key>,
        limits: TransactionLimits,
    ) -> DbResult<(Option<Key>, usize)> {
        let condition = ledger::build_round_condition(round);
        let keys = self.read_stored_keys("ledger", &condition, cursor).await?;
        let deleted_count = if self.uses_ledger_blocks() {
            let entries = keys
                .iter()
                .map(|key| LedgerEntry::from_key(key.get_unit() as i64));
            self.rewrite_entries(round, &Vec::from_iter(entries), limits)
                .await?
        } else {
            let deleted_keys = self.find_deleted_keys(&keys).await?;
            if !deleted_keys.is_empty() {
                let delete = ledger::build_delete(&self, round, &deleted_keys);
                self.database.execute_write(delete).await?;
            }
            deleted_keys.len()
        };
        Ok((keys.last().cloned(), deleted_count))
    }

    /// Like [`Self::sweep_keys`], for the entries of blocks and those between them. It has its own
    /// cursor, since a pass over all blocks takes too long for new single keys to wait for it.
    pub async fn sweep_blocks(
        self,
        round: RoundNumber,
        cursor: Option<&Key>,
        limits: TransactionLimits,
    ) -> DbResult<(Option<Key>, usize)> {
        let cursor = match cursor.map(Key::parts) {
            Some([Key::Int(start), tag]) => Some((*start as i64, tag.as_bytes())),
            _ => None,
        };
        let query = ledger_entries::build_page_query(&self, round, cursor, PAGE_ENTRY_COUNT);
        let (page, mut entries) = (self.read_entries(query).await?, Vec::<LedgerEntry>::new());
        for block in page.chunk_by(|left, right| left.start == right.start) {
            if entries.iter().map(|entry| entry.key_count).sum::<usize>() < PAGE_KEY_COUNT {
                entries.extend_from_slice(block);
            }
        }
        let deleted_count = match entries.iter().all(|entry| entry.tag.is_empty()) {
            true => 0,
            false => self.rewrite_entries(round, &entries, limits).await?,
        };
        let build_cursor =
            |last: &LedgerEntry| Key::Composite([last.start.into(), last.tag[..].into()].into());
        Ok((entries.last().map(build_cursor), deleted_count))
    }

    /// Sweeps the keys above `bound`, which MySQL 5.7 can assign again after a restart. Returns
    /// whether none remains.
    pub(super) async fn sweep_keys_above(self, round: RoundNumber, bound: &Key) -> DbResult<bool> {
        const MAX_PAGE_COUNT: usize = 64;
        // Higher keys are not a range in the ledger's signed order.
        let Ok(bound) = i64::try_from(bound.get_unit()) else {
            return Ok(true);
        };
        // Start-up sweeps before the node has an id, so only the timeout can end the transaction.
        let limits = TransactionLimits {
            node: NodeId(0),
            idle_timeout: Duration::from_secs(10),
            statement_timeout: None,
        };
        for _ in 0..MAX_PAGE_COUNT {
            let bounds = [bound, i64::MAX];
            let query =
                ledger_entries::build_range_query(&self, round, bounds, PAGE_ENTRY_COUNT * 4);
            let mut entries = self.read_entries(query).await?;
            entries.sort_unstable_by_key(|entry| entry.start);
            let mut key_count = 0;
            entries.retain(|entry| {
                let is_in_page = key_count < PAGE_KEY_COUNT;
                key_count += entry.key_count;
                is_in_page
            });
            if entries.is_empty() || self.rewrite_entries(round, &entries, limits).await? == 0 {
                return Ok(entries.is_empty());
            }
        }
        Ok(false)
    }

    /// Encodes the keys of `old` again without those of deleted rows, if there are any or if that
    /// saves space. Returns the number of deleted entries.
    async fn rewrite_entries(
        self,
        round: RoundNumber,
        old: &[LedgerEntry],
        limits: TransactionLimits,
    ) -> DbResult<usize> {
        let mut stored_keys = decode_entries(old);
        let keys = Vec::from_iter(stored_keys.iter().map(|it| Key::Int(self.widen_key(*it))));
        let deleted_keys = self.find_deleted_keys(&keys).await?;
        let deleted_keys = FxHashSet::from_iter(deleted_keys.iter().map(|it| it.get_unit() as i64));
        stored_keys.retain(|key| !deleted_keys.contains(key));
        let mut new = encode_entries(stored_keys);
        if deleted_keys.is_empty() && !is_merge_worthwhile(old, &new) {
            return Ok(0);
        }
        let (old_set, new_set) = (FxHashSet::from_iter(old), FxHashSet::from_iter(&new));
        let obsolete = Vec::from_iter(old.iter().filter(|entry| !new_set.contains(entry)));
        new.retain(|entry| !old_set.contains(entry));
        if obsolete.is_empty() {
            return Ok(0);
        }

        let mut conn = self.database.writes.acquire().await?;
        let mut script = self.dialect.build_begin(Some(limits));
        self.dialect.push_library_settings(&mut script);
        self.dialect.push_planner_settings(&mut script);
        script.push(ledger_entries::build_delete(&self, round, &obsolete));
        // If another leader has deleted an entry since, its keys may belong to new rows by now.
        let is_current = conn.query(script).await?.affected_rows == obsolete.len() as u64;
        let script = if is_current {
            let mut script = Script::default();
            ledger_entries::push_insert(&self, &mut script, round, &new, true);
            completion::build_commit(self.dialect, script)
        } else {
            completion::build_rollback(self.dialect)
        };
        conn.run(script).await?;
        conn.release();
        Ok(if is_current { obsolete.len() } else { 0 })
    }

    /// Those of `keys` that are known to have no row in the job's table. If the table is empty, it
    /// deletes the whole ledger together with its checkpoint, and returns none.
    async fn find_deleted_keys(self, keys: &[Key]) -> DbResult<Vec<&Key>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let condition = ledger::build_existence_condition(&self, keys);
        let select = build_key_select(&self, &condition, keys.len() + 1, false);
        let existing = FxHashSet::from_iter(self.get_rows().read_keys(select).await?);
        let missing = Vec::from_iter(keys.iter().filter(|key| !existing.contains(key)));
        if missing.is_empty() || self.get_catalog().may_hide_rows().await? {
            return Ok(Vec::new());
        }
        if self.get_rows().read_end_keys(1).await?[0].is_empty() {
            let detector = self.get_reset_detector();
            detector.delete_history_if_table_is_empty().await?;
            return Ok(Vec::new());
        }
        Ok(missing)
    }
}
