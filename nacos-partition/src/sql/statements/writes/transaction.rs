//! The statements before and after a handler's own, in the transaction that they share.

use std::time::Duration;

use crate::model::{Key, NodeId, RoundNumber};
use crate::sql::statements::writes::{ledger, lock};
use crate::sql::{Script, SqlDialect, TableSchema, sql};

/// Set before the handler runs. If it cannot be released, the handler ignored a rollback.
pub(crate) const HANDLER_SAVEPOINT: &str = "nacos_partition";

/// Precedes the handler of a dry run.
pub(crate) const DRY_RUN_SAVEPOINT: &str = "SAVEPOINT nacos_partition_dry_run";
/// Fails if the handler of a dry run has ended its transaction.
pub(crate) const DRY_RUN_ROLLBACK: &str = "ROLLBACK TO SAVEPOINT nacos_partition_dry_run";

/// Appends the locks that precede the test of the filter. If only some of `keys` may get locked,
/// returns the index of the reply that lists them.
pub(crate) fn push_locks(
    table: &TableSchema,
    script: &mut Script,
    round: RoundNumber,
    keys: &[&Key],
) -> Option<usize> {
    let lock_index =
        lock::locks_before_filter(table).then(|| script.push(lock::build_lock(table, keys, false)));
    if table.spec.kind.uses_ledger() {
        table.dialect.push_lock_wait(script, false);
        script.push(ledger::build_insert(table, round, keys, false));
        table.dialect.push_lock_wait(script, true);
    }
    lock_index
}

/// Appends the last statements before the handler's.
pub(crate) fn push_savepoint(dialect: SqlDialect, script: &mut Script) {
    if dialect.get_capabilities().rolls_back_silently {
        dialect.push_handler_settings(script);
        script.push(sql!("SAVEPOINT {HANDLER_SAVEPOINT}", HANDLER_SAVEPOINT));
    }
}

/// Starts a script that fails if the transaction was lost, and returns the index of a reply that
/// is empty if `node` was evicted. As part of a write, InnoDB would lock the claim.
pub(crate) fn build_fence(
    table: &TableSchema,
    node: NodeId,
    lock_timeout: Duration,
) -> (Script, usize) {
    let mut script = Script::default();
    if table.dialect.get_capabilities().rolls_back_silently {
        script.push(sql!(
            "RELEASE SAVEPOINT {HANDLER_SAVEPOINT}",
            HANDLER_SAVEPOINT
        ));
    }
    table
        .dialect
        .push_completion_settings(&mut script, lock_timeout);
    let claim_index = script.push(table.build_claim_query(node));
    (script, claim_index)
}
