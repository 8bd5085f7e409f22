//! The transaction that a handler's writes and its rows' completion share.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::completion::run_script;
use super::lock::LOCK_FORBIDDEN_ERROR;
use super::prepared_statements::{self, PreparedStatements};
use crate::db::{DbConnection, DbError, DbResult, PooledConnection, Row};
use crate::model::{
    CommitReport, CompletionPlan, ErrorKind, Key, Projection, RoundNumber, RowAction,
};
use crate::sql::statements::metadata::rounds::{RoundArchive, push_round_close};
use crate::sql::statements::writes::prepared::EVICTED;
use crate::sql::statements::writes::transaction::{self, HANDLER_SAVEPOINT};
use crate::sql::statements::writes::{completion, ledger, lock};
use crate::sql::{STILL_MATCHING, Script, TransactionLimits, postgres};
use crate::storage::Table;
use crate::storage::completion::STILL_MATCHING_ERROR;

pub(crate) struct HandlerTransaction<'a> {
    table: &'a Table,
    limits: TransactionLimits,
    round: RoundNumber,
    /// The keys that this transaction has inserted into the ledger.
    ledger_keys: Vec<Key>,
    /// SQLite interrupts the connection's statement when this is dropped.
    guard: Arc<()>,
}

/// The result of [`HandlerTransaction::begin`].
#[derive(Default)]
pub(crate) struct LockedRows {
    /// The locked keys that are still work, each with its row if that was read again.
    pub rows: FxHashMap<Key, Option<Row>>,
    /// The keys that are work but that this account may not lock, with the cause.
    pub rejected: Vec<(Key, String)>,
}

/// A row that is still work, inside the transaction.
struct LockedRow {
    key: Key,
    version: u64,
    row: Option<Row>,
}

impl<'a> HandlerTransaction<'a> {
    pub fn new(table: &'a Table, limits: TransactionLimits, round: RoundNumber) -> Self {
        Self {
            table,
            limits,
            round,
            ledger_keys: Vec::new(),
            guard: Arc::default(),
        }
    }

    /// Locks the `scanned` keys as the application's own update would, and returns those that are
    /// still work. It omits a row that another transaction has locked. A ledger job locks a key by
    /// inserting it, which fails if it has an entry of its own. A key in a block is omitted.
    ///
    /// With `loads_rows`, each key has its current row, unless that still has the scanned version.
    pub async fn begin(
        &mut self,
        conn: &mut PooledConnection,
        scanned: &[(&Key, Option<u64>)],
        loads_rows: bool,
    ) -> DbResult<LockedRows> {
        let table = self.table;
        let keys: Vec<&Key> = scanned.iter().map(|(key, _)| *key).collect();
        let keys = table.select_lockable_keys(conn, keys).await?;
        if keys.is_empty() {
            self.begin_without_rows(conn).await?;
            return Ok(LockedRows::default());
        }
        let locked_rows = match self.lock_rows(conn, &keys, loads_rows).await {
            Err(error) if prepared_statements::is_missing_statement_error(&error) => {
                conn.plan_times.clear();
                conn.query("ROLLBACK").await?;
                self.lock_rows(conn, &keys, loads_rows).await?
            }
            locked_rows => locked_rows?,
        };
        let scanned: FxHashMap<&Key, Option<u64>> = scanned.iter().copied().collect();
        let is_current = |row: &LockedRow| {
            let is_unchanged =
                table.row_version.is_some() && scanned.get(&row.key) == Some(&Some(row.version));
            !loads_rows || row.row.is_some() || is_unchanged
        };
        let (current, stale): (Vec<_>, Vec<_>) = locked_rows.into_iter().partition(is_current);
        let mut rows: FxHashMap<_, _> = current.into_iter().map(|it| (it.key, it.row)).collect();
        if !stale.is_empty() {
            let condition = table.build_keys_condition(stale.iter().map(|row| &row.key));
            let (reader, condition) = (table.get_page_reader(), table.append_filter(&condition));
            let reloaded = reader
                .select_in_transaction(conn, &condition, stale.len())
                .await?;
            rows.extend(reloaded.into_iter().map(|it| (it.key, it.row)));
        }
        let mut rejected = Vec::new();
        if lock::may_forbid_locks(table) {
            let skipped = Vec::from_iter(keys.into_iter().filter(|key| !rows.contains_key(key)));
            let unlocked = table
                .get_completions()
                .select_unlocked_rows(conn, &skipped)
                .await?;
            let forbidden = unlocked
                .into_iter()
                .filter(|(_, is_forbidden)| *is_forbidden);
            rejected.extend(forbidden.map(|(key, _)| (key, LOCK_FORBIDDEN_ERROR.into())));
        }
        Ok(LockedRows { rows, rejected })
    }

    /// Opens the transaction, locks `keys` and tests the filter, in one message.
    async fn lock_rows(
        &mut self,
        conn: &mut PooledConnection,
        keys: &[&Key],
        loads_rows: bool,
    ) -> DbResult<Vec<LockedRow>> {
        let (table, projector) = (self.table, self.table.get_page_reader());
        let mut script = match &table.prepared_statements {
            Some(statements) => {
                prepared_statements::begin_transaction(conn, statements, self.limits).await?
            }
            None => self.build_begin(conn).await?,
        };
        let lock_index = transaction::push_locks(table, &mut script, self.round, keys);
        if table.spec.kind.uses_ledger() {
            self.ledger_keys = keys.iter().copied().cloned().collect();
        }
        let projection = match loads_rows {
            true => Projection::Rows(usize::MAX),
            false => Projection::Keys,
        };
        let rows_index = script.push(match &table.prepared_statements {
            Some(statements) => statements.build_lock_call(table, self.round, keys, self.limits),
            None => {
                let condition = table.append_filter(&table.build_lock_condition(keys));
                let condition = table.exclude_block_keys(condition, self.round);
                let select =
                    projector.build_transaction_select(&condition, keys.len(), projection, false);
                lock::append_filter_lock(table, &select)
            }
        });
        transaction::push_savepoint(table.dialect, &mut script);
        let (replies, rows) = run_script(conn, &mut script, Some(rows_index)).await?;

        let decode_row = |row: Row| {
            let (key, version, row) = if table.prepared_statements.is_some() {
                let version = prepared_statements::decode_row_version(&row, 1)?;
                (table.key.decode_key(&row, 0)?, version, None)
            } else {
                let scanned = projector.decode_transaction_row((row, 0), projection, false)?;
                (scanned.key, 0, scanned.row)
            };
            Ok(LockedRow { key, version, row })
        };
        let mut locked_rows: Vec<_> = rows.into_iter().map(decode_row).collect::<DbResult<_>>()?;
        if let Some(index) = lock_index {
            let locked = FxHashSet::from_iter(table.decode_keys(&replies[index].rows)?);
            locked_rows.retain(|row| locked.contains(&row.key));
        }
        Ok(locked_rows)
    }

    async fn build_begin(&self, conn: &mut DbConnection) -> DbResult<Script> {
        conn.set_transaction_guard(Some(Arc::downgrade(&self.guard)))
            .await?;
        Ok(self.table.dialect.build_begin(Some(self.limits)))
    }

    /// Sends `script` and the commit in one message.
    async fn send_commit(&self, conn: &mut DbConnection, script: Script) -> DbResult<()> {
        conn.set_transaction_guard(None).await?;
        let script = completion::build_commit(self.table.dialect, script);
        conn.run(script).await.map(drop)
    }

    /// Begins with no rows, for `after_round`.
    pub async fn begin_without_rows(&mut self, conn: &mut DbConnection) -> DbResult<()> {
        let mut script = self.build_begin(conn).await?;
        transaction::push_savepoint(self.table.dialect, &mut script);
        conn.run(script).await.map(drop)
    }

    /// Begins with no rows, and with the savepoint that [`Self::undo_dry_run_writes`] tests.
    pub async fn begin_dry_run(&mut self, conn: &mut DbConnection) -> DbResult<()> {
        self.begin_without_rows(conn).await?;
        conn.query(transaction::DRY_RUN_SAVEPOINT).await.map(drop)
    }

    /// Rolls back the handler's writes. False if it has ended the transaction, as with `COMMIT`.
    pub async fn undo_dry_run_writes(&self, conn: &mut DbConnection) -> DbResult<bool> {
        match conn.query(transaction::DRY_RUN_ROLLBACK).await {
            Err(error) if error.get_kind() == ErrorKind::Rejected => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// Commits `plan` with the handler's writes, or rolls back both: `None` means that this node
    /// was evicted, and [`CommitReport::is_rolled_back`] that the database rejected the completion.
    /// After an error, the caller must roll back or close `conn`. Each lock wait lasts up to
    /// `lock_timeout`, or the role's stricter limit.
    pub async fn commit(
        &self,
        conn: &mut DbConnection,
        plan: &CompletionPlan,
        lock_timeout: Duration,
    ) -> DbResult<Option<CommitReport>> {
        let (table, statements) = (self.table, self.table.prepared_statements.as_ref());
        let lock_timeout =
            statements.map_or(lock_timeout, |it| it.role_lock_timeout.min(lock_timeout));
        let fits_one_message = plan.failed.is_empty()
            && plan.done.len() >= self.ledger_keys.len()
            && table.spec.kind.get_action() != Some(&RowAction::ByHandler);
        let result = match statements {
            Some(statements) if fits_one_message => {
                self.commit_in_one_message(conn, statements, plan, lock_timeout)
                    .await
            }
            _ => self.check_and_commit(conn, plan, lock_timeout).await,
        };
        let report = match result {
            Err(error) if !plan.done.is_empty() && is_completion_rejected(&error) => {
                let cause = format!("could not complete the row: {error}");
                Some(CommitReport::build_rollback(plan, &cause))
            }
            result => result?,
        };
        if report.as_ref().is_none_or(|report| report.is_rolled_back) {
            self.roll_back(conn).await?;
        }
        Ok(report)
    }

    async fn commit_in_one_message(
        &self,
        conn: &mut DbConnection,
        statements: &PreparedStatements,
        plan: &CompletionPlan,
        lock_timeout: Duration,
    ) -> DbResult<Option<CommitReport>> {
        let (mut script, report) = (Script::default(), CommitReport::default());
        script.push(postgres::build_lock_timeout(lock_timeout));
        self.table
            .get_completions()
            .push_failure_updates(&mut script, plan, &report);
        statements.push_completion(self.table, &mut script, &plan.get_done_keys(), plan.node);
        match self.send_commit(conn, script).await {
            Err(error) if error.to_string().contains(EVICTED) => Ok(None),
            Err(error) if error.to_string().contains(STILL_MATCHING) => Ok(Some(
                CommitReport::build_rollback(plan, STILL_MATCHING_ERROR),
            )),
            result => result.map(|()| Some(report)),
        }
    }

    /// Makes the checks that [`PreparedStatements::push_completion`] leaves to the server.
    async fn check_and_commit(
        &self,
        conn: &mut DbConnection,
        plan: &CompletionPlan,
        lock_timeout: Duration,
    ) -> DbResult<Option<CommitReport>> {
        let (table, done_keys) = (self.table, plan.get_done_keys());
        let (mut script, claim_index) =
            transaction::build_fence(table, self.limits.node, lock_timeout);
        if done_keys.len() < self.ledger_keys.len() {
            let unfinished = self.ledger_keys.iter().filter(|it| !done_keys.contains(it));
            script.push(ledger::build_delete(
                table,
                plan.round,
                &Vec::from_iter(unfinished),
            ));
        }
        let rows_index = completion::push_change(table, &mut script, &done_keys, None);
        let (replies, still_matching) = run_script(conn, &mut script, rows_index).await?;
        if replies[claim_index].rows.is_empty() {
            return Ok(None);
        }
        let action = table.spec.kind.get_action();
        if !still_matching.is_empty() && action != Some(&RowAction::ByHandler) {
            return Ok(Some(CommitReport::build_rollback(
                plan,
                STILL_MATCHING_ERROR,
            )));
        }
        let mut report = CommitReport::default();
        report.add_still_matching(plan, table.decode_keys(&still_matching)?, action);
        table
            .get_completions()
            .push_failure_updates(&mut script, plan, &report);
        self.send_commit(conn, script).await?;
        Ok(Some(report))
    }

    /// Closes the round and commits, or rolls back if the job is no longer in the archive's phase.
    pub async fn commit_round(
        &self,
        conn: &mut DbConnection,
        archive: &RoundArchive<'_>,
        lock_timeout: Duration,
    ) -> DbResult<bool> {
        let (mut script, claim_index) =
            transaction::build_fence(self.table, self.limits.node, lock_timeout);
        // These may wait for locks, so they must not run while the job's row is locked.
        completion::push_deferred_check(self.table.dialect, &mut script);
        let update_index = push_round_close(self.table, &mut script, archive);
        let replies = conn.run(script).await?;
        let is_updated =
            !replies[claim_index].rows.is_empty() && replies[update_index].affected_rows == 1;
        match is_updated {
            true => self.send_commit(conn, Script::default()).await?,
            false => self.roll_back(conn).await?,
        }
        Ok(is_updated)
    }

    pub async fn roll_back(&self, conn: &mut DbConnection) -> DbResult<()> {
        conn.set_transaction_guard(None).await?;
        let script = completion::build_rollback(self.table.dialect);
        conn.run(script).await.map(drop)
    }
}

/// Whether the completion of these rows caused `error`. Otherwise it fails for every row, or the
/// handler ignored an error that ended the transaction, or deallocated the prepared statements.
fn is_completion_rejected(error: &DbError) -> bool {
    const IN_FAILED_SQL_TRANSACTION: &str = "25P02";
    let code = error.get_code();
    let message = error.to_string().to_lowercase();
    error.get_kind() == ErrorKind::Rejected
        && !error.is_statement_error()
        && code.as_deref() != Some(IN_FAILED_SQL_TRANSACTION)
        && !prepared_statements::is_missing_statement_error(error)
        && !(message.contains("savepoint") && message.contains(HANDLER_SAVEPOINT))
}
