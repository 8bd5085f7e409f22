//! Committing a completion plan of many rows in one fenced transaction.

mod encoding;
mod isolation;
mod plan;

use std::borrow::Cow;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

pub(super) use isolation::FailureSearch;
pub(crate) use plan::STILL_MATCHING_ERROR;

use super::lock::LOCK_FORBIDDEN_ERROR;
use crate::db::{DbConnection, DbError, DbResult, PooledConnection, Row, StatementResult};
use crate::model::{CommitReport, CommitRequest, CompletedRow, CompletionPlan, ErrorKind, Key};
use crate::sql::statements::writes::isolation::build_probe;
use crate::sql::statements::writes::{completion, failures, lock};
use crate::sql::{Script, SqlDialect, TransactionLimits};
use crate::storage::{Table, define_view};

/// Maximum number of rows that one transaction reports as rejected. It bounds the duration of the
/// transaction, and the size of the statement that stores the errors.
const MAX_REJECTED_ROWS: usize = 512;

/// Number of whole rows that one query reads to compare their digests.
const DIGEST_PAGE_SIZE: usize = 128;

/// An open transaction whose last message, which commits it, has not been sent.
pub(crate) struct PendingCommit {
    conn: PooledConnection,
    commit_script: Script,
    rollback_script: Script,
}

impl PendingCommit {
    /// After `ErrorKind::ConnectionLost`, the transaction may have committed.
    pub async fn commit(mut self) -> DbResult<()> {
        let result = self.conn.run(self.commit_script).await.map(drop);
        match &result {
            Ok(()) => self.conn.release(),
            Err(error) if error.get_kind() == ErrorKind::ConnectionLost => {}
            Err(_) => roll_back_and_release(self.conn, self.rollback_script).await,
        }
        result
    }
}

/// Closes `conn` instead if the rollback fails.
async fn roll_back_and_release(mut conn: PooledConnection, rollback_script: Script) {
    if conn.run(rollback_script).await.is_ok() {
        conn.release();
    }
}

define_view! {
    /// Locks and completes rows.
    Completions = Table::get_completions
}

impl Completions<'_> {
    /// Writes `plan` without committing it. `None` means that the fence refused it: this node was
    /// evicted, or an earlier attempt with the same batch number committed.
    pub async fn write_plan(
        self,
        request: &CommitRequest,
        idle_timeout: Duration,
    ) -> DbResult<Option<(PendingCommit, CommitReport)>> {
        let plan = &request.plan;
        let limits = TransactionLimits {
            node: plan.node,
            idle_timeout,
            statement_timeout: None,
        };
        let mut plan = match request.lock_before_write {
            true => self.database.get_isolator().encode_errors(plan).await?,
            false => Cow::Borrowed(plan),
        };
        let detector = self.get_reset_detector();
        let checked_start = detector.get_checked_start(plan.round).await?;
        if let Some(start) = checked_start.as_ref().filter(|_| !plan.failed.is_empty()) {
            plan.to_mut().reset_reused_failures(start);
        }
        let mut conn = self.database.writes.acquire().await?;
        let rollback_script = completion::build_rollback(self.dialect);
        match self.write_rows(&mut conn, &plan, request, limits).await {
            Ok(Some((mut script, mut report))) => {
                if let Some(checked_start) = checked_start {
                    Box::pin(detector.confirm_start(&mut conn, &checked_start)).await?;
                    report.add_reused_keys(&plan, &checked_start);
                }
                self.push_ledger_insert(&mut script, &plan, &report, request.lock_before_write);
                self.push_failure_updates(&mut script, &plan, &report);
                let pending = PendingCommit {
                    conn,
                    commit_script: completion::build_commit(self.dialect, script),
                    rollback_script,
                };
                Ok(Some((pending, report)))
            }
            Err(error) if error.get_kind() == ErrorKind::ConnectionLost => Err(error),
            result => {
                // Unlike a lock conflict, a rejection may be a false positive of the change check.
                let is_rejection = |error: &DbError| error.get_kind() == ErrorKind::Rejected;
                if !request.lock_before_write && result.as_ref().err().is_some_and(is_rejection) {
                    self.get_change_check().record_fallback();
                }
                roll_back_and_release(conn, rollback_script).await;
                result.map(|_| None)
            }
        }
    }

    /// Opens the transaction, passes the fence, and applies `set` or `delete`. Also returns the
    /// statements that are still to be sent.
    async fn write_rows(
        self,
        conn: &mut DbConnection,
        plan: &CompletionPlan,
        request: &CommitRequest,
        limits: TransactionLimits,
    ) -> DbResult<Option<(Script, CommitReport)>> {
        let mut report = CommitReport::default();
        let keys = plan.get_done_keys();
        let locks_rows = self.changes_rows()
            && !keys.is_empty()
            && (request.lock_before_write || self.needs_lock_before_write());
        let lockable_keys = match locks_rows {
            true => self.select_lockable_keys(conn, keys.clone()).await?,
            false => Vec::new(),
        };

        let mut script = completion::build_begin(self.dialect, limits);
        let fence_index = script.push(completion::build_fence(&self, plan.node, request.number));
        // A separate message, so that a later error proves that no earlier attempt committed.
        if request.lock_before_write
            && conn.query(std::mem::take(&mut script)).await?.affected_rows == 0
        {
            return Ok(None);
        }
        let (digest, change_check) = (self.get_digest(), self.get_change_check());
        if let Some(setting) = digest.as_ref().and_then(|digest| digest.setting) {
            script.push(setting);
        }
        let rows_index = if locks_rows {
            (!lockable_keys.is_empty())
                .then(|| script.push(lock::build_lock(&self, &lockable_keys, true)))
        } else {
            self.dialect.push_lock_wait(&mut script, false);
            let omits_digests = change_check.may_omit_digests(keys.len());
            let push_change =
                |script: &mut _, guard| completion::push_change(&self, script, &keys, Some(&guard));
            match digest {
                Some(digest) if omits_digests && self.dialect == SqlDialect::MariaDb => {
                    let [reset, guard, assertion] = digest.build_checksum_test(&self, &plan.done);
                    script.push(reset);
                    let rows_index = push_change(&mut script, guard);
                    script.push(assertion);
                    rows_index
                }
                Some(digest) => {
                    let guard = digest.build_unchanged_assertion(&self, &plan.done, omits_digests);
                    push_change(&mut script, guard)
                }
                None => push_change(&mut script, "TRUE".into()),
            }
        };
        let (replies, mut rows) = run_script(conn, &mut script, rows_index).await?;
        if !request.lock_before_write && replies[fence_index].affected_rows == 0 {
            return Ok(None);
        }

        if locks_rows {
            let keys = self.select_rows_to_change(conn, plan, &rows, &mut report);
            let keys = keys.await?;
            // After the lock: with waiting off, MariaDB's `SKIP LOCKED` fails instead of skipping.
            self.dialect.push_lock_wait(&mut script, false);
            rows = if request.lock_before_write {
                let script = std::mem::take(&mut script);
                self.change_rows_isolated(conn, script, plan, keys, &mut report)
                    .await?
            } else {
                let rows_index = completion::push_change(&self, &mut script, &keys, None);
                run_script(conn, &mut script, rows_index).await?.1
            };
        } else if self.changes_rows() && !rows.is_empty() {
            // Without a lock, the application may have just made the row match again.
            return Err(DbError::from_invalid_data(
                "a completed row matches `filter`",
            ));
        }
        report.add_still_matching(plan, self.decode_keys(&rows)?, self.spec.kind.get_action());
        Ok(Some((script, report)))
    }

    /// Whether an unlocked write could wait for a lock, miss an edit, or be ignored undetected.
    fn needs_lock_before_write(self) -> bool {
        self.spec.repeat_if_changed
            || (self.dialect == SqlDialect::Sqlite && self.get_digest().is_some())
            || !self.dialect.get_capabilities().writes_fail_fast
            || (self.spec.kind.is_scheduled() && lock::may_forbid_locks(&self))
    }

    /// Returns the keys of `locked_rows` that are to be changed, and reports the other rows of
    /// `plan.done` that still match the filter.
    async fn select_rows_to_change<'a>(
        self,
        conn: &mut DbConnection,
        plan: &'a CompletionPlan,
        locked_rows: &[Row],
        report: &mut CommitReport,
    ) -> DbResult<Vec<&'a Key>> {
        let mut unlocked: FxHashMap<&Key, &CompletedRow> = plan.index_done_rows();
        let mut matching = Vec::with_capacity(locked_rows.len());
        let reader = self.get_page_reader();
        for row in locked_rows {
            let is_match = row.get_i64(1)? == 1;
            let entry = unlocked.remove(&self.key.decode_key(row, 0)?);
            let Some(entry) = entry.filter(|_| is_match) else {
                continue;
            };
            // The third column is the digest, which is the low half of a version.
            match row.len() > 2 && reader.decode_digest(row, 2)? as u32 != entry.version as u32 {
                true => report.recorded.push(entry.build_change()),
                false => matching.push(entry),
            }
        }
        let unlocked_keys = Vec::from_iter(unlocked.keys().copied());
        for (key, is_forbidden) in self.select_unlocked_rows(conn, &unlocked_keys).await? {
            match unlocked.get(&key) {
                Some(entry) if is_forbidden => {
                    report.recorded.push(entry.build_park(LOCK_FORBIDDEN_ERROR));
                    report.rejected.push((key, LOCK_FORBIDDEN_ERROR.into()));
                }
                _ => drop(report.deferred.insert(key)),
            }
        }
        if self.spec.repeat_if_changed {
            let mut unchanged = FxHashSet::default();
            for entries in matching.chunks(DIGEST_PAGE_SIZE) {
                let condition = self.build_keys_condition(entries.iter().map(|entry| &entry.key));
                let current = self
                    .get_page_reader()
                    .select_in_transaction(conn, &condition, entries.len())
                    .await?;
                unchanged.extend(current.into_iter().map(|row| (row.key, row.version)));
            }
            let is_changed = |entry: &mut &CompletedRow| {
                !unchanged.contains(&(entry.key.clone(), entry.version))
            };
            let changed = matching.extract_if(.., is_changed);
            report
                .recorded
                .extend(changed.map(CompletedRow::build_change));
        }
        Ok(matching.into_iter().map(|entry| &entry.key).collect())
    }

    /// Sends `script`, changes the locked rows of `keys`, and reports those that the database
    /// rejects. Returns the changed rows that still match the filter.
    async fn change_rows_isolated(
        self,
        conn: &mut DbConnection,
        script: Script,
        plan: &CompletionPlan,
        mut keys: Vec<&Key>,
        report: &mut CommitReport,
    ) -> DbResult<Vec<Row>> {
        keys.sort_unstable();
        let push_statements = |script: &mut Script, keys: &[&Key]| {
            let rows_index = completion::push_change(&self, script, keys, None);
            completion::push_deferred_check(self.dialect, script);
            rows_index
        };
        let build_probe = |keys: &[&Key]| build_probe(&self, keys, MAX_REJECTED_ROWS);
        let result = self.database.get_isolator().run_isolated(
            conn,
            script,
            keys,
            MAX_REJECTED_ROWS,
            &push_statements,
            Some(&build_probe),
        );
        let result = result.await?;
        report.deferred.extend(result.skipped.into_iter().cloned());
        report.add_rejections(plan, result.rejected);
        Ok(result.rows)
    }

    fn push_ledger_insert(
        self,
        script: &mut Script,
        plan: &CompletionPlan,
        report: &CommitReport,
        ignores_duplicates: bool,
    ) {
        if self.spec.kind.uses_ledger() {
            let keys = Vec::from_iter(plan.iter_completed(report).map(|entry| &entry.key));
            self.get_ledger()
                .push_insert(script, plan.round, &keys, ignores_duplicates);
        }
    }

    /// Deletes the failure records of completed rows, and writes those of the others.
    pub(super) fn push_failure_updates(
        self,
        script: &mut Script,
        plan: &CompletionPlan,
        report: &CommitReport,
    ) {
        let recovered = plan
            .iter_completed(report)
            .filter(|it| it.retry_state.is_some());
        let recovered_keys = Vec::from_iter(recovered.map(|entry| &entry.key));
        let records = plan.failed.iter().chain(&report.recorded);
        failures::push_updates(&self, script, &recovered_keys, records);
    }
}

/// Sends `script` and leaves it empty. Returns the replies, and the rows of the one at `rows_index`.
pub(super) async fn run_script(
    conn: &mut DbConnection,
    script: &mut Script,
    rows_index: Option<usize>,
) -> DbResult<(Vec<StatementResult>, Vec<Row>)> {
    let mut replies = match script.is_empty() {
        true => Vec::new(),
        false => conn.run(std::mem::take(script)).await?,
    };
    let rows = rows_index.map(|index| std::mem::take(&mut replies[index].rows));
    Ok((replies, rows.unwrap_or_default()))
}
