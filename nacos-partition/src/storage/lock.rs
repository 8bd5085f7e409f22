//! Finding out why a locking read has skipped a row, and which rows to skip without `SKIP LOCKED`.

use std::time::{Duration, Instant};

use super::completion::FailureSearch;
use crate::db::{DbConnection, DbResult};
use crate::model::{ErrorKind, Key};
use crate::sql::statements::writes::lock;
use crate::storage::Table;

pub(super) const LOCK_FORBIDDEN_ERROR: &str = "a row-level security policy lets this account read \
    the row but not lock or update it; add an UPDATE policy that covers the row";

/// Timeout of a lock probe, to which each of its keys adds `PROBE_TIMEOUT_PER_KEY`.
const PROBE_TIMEOUT: Duration = Duration::from_millis(10);
const PROBE_TIMEOUT_PER_KEY: Duration = Duration::from_micros(10);

/// No probe starts after this long, and the remaining keys count as locked.
const MAX_PROBE_DURATION: Duration = Duration::from_millis(400);

impl Table {
    /// Those of `keys` that a locking read may name: all of them, unless the server has no
    /// `SKIP LOCKED`. Then it omits those that are locked now, and some others if the server is slow.
    /// `conn` must not be in a transaction, whose locks could close a cycle with a probe's wait.
    pub(super) async fn select_lockable_keys<'a>(
        &self,
        conn: &mut DbConnection,
        mut keys: Vec<&'a Key>,
    ) -> DbResult<Vec<&'a Key>> {
        if !self.server.is_mysql_5_7 || self.spec.kind.get_action().is_none() || keys.is_empty() {
            return Ok(keys);
        }
        // So that many locked keys cannot use up the time of every attempt before the others.
        let first_index = fastrand::usize(..keys.len());
        keys.rotate_left(first_index);
        let (mut search, mut lockable) = (FailureSearch::new(keys.len()), Vec::new());
        let deadline = Instant::now() + MAX_PROBE_DURATION;
        while let Some(range) = search.get_next_range() {
            let probed = &keys[range.clone()];
            let timeout = PROBE_TIMEOUT + PROBE_TIMEOUT_PER_KEY * probed.len() as u32;
            match conn
                .run(lock::build_lock_probe(self, probed, timeout))
                .await
            {
                Ok(_) => {
                    lockable.extend(probed);
                    search.record_result(range, true);
                }
                Err(error)
                    if matches!(
                        error.get_kind(),
                        ErrorKind::Timeout | ErrorKind::LockConflict
                    ) =>
                {
                    conn.query("ROLLBACK").await?;
                    search.record_result(range, false);
                }
                Err(error) => return Err(error),
            }
            if Instant::now() >= deadline {
                break;
            }
        }
        if lockable.is_empty() {
            // A locked table is reported as an error, unlike a locked row.
            conn.run(lock::build_lock_probe(self, &[], PROBE_TIMEOUT))
                .await?;
        }
        Ok(lockable)
    }

    /// Of `keys`, which a locking read has skipped, returns those that match the filter, each with
    /// whether a policy forbids its lock. The others were locked by another transaction.
    pub(super) async fn select_unlocked_rows(
        &self,
        conn: &mut DbConnection,
        keys: &[&Key],
    ) -> DbResult<Vec<(Key, bool)>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let rows = conn
            .query(lock::build_unlocked_select(self, keys))
            .await?
            .rows;
        rows.iter()
            .map(|row| Ok((self.key.decode_key(row, 0)?, row.get_i64(1)? == 1)))
            .collect()
    }
}
