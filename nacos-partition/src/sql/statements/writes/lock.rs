//! Row locks: as strong as those of the application's own update, and never waited for.

use std::time::Duration;

use crate::model::{Key, RowAction};
use crate::sql::lexer::{Token, TokenKind, tokenize};
use crate::sql::{Script, Sql, SqlDialect, TableSchema, sql};

/// Whether a handler's transaction locks its rows before it tests the filter. One statement for
/// both sees other tables as they were before the lock was granted. That matters if a subquery
/// or a function may read them, or if a completion may have left the row itself unchanged.
pub(crate) fn locks_before_filter(table: &TableSchema) -> bool {
    // MySQL executes some comments, and `sql_mode` decides whether a backslash escapes a quote.
    let may_open_parenthesis = |token: Token<'_>| {
        let is_quoted = matches!(token.kind, TokenKind::String | TokenKind::QuotedName);
        token.text.contains('(') && (!is_quoted || token.text.contains('\\'))
    };
    let filter = table.spec.filter.as_deref().unwrap_or_default();
    table.spec.kind.get_action().is_some_and(|action| {
        *action == RowAction::ByHandler || tokenize(filter, table.dialect).any(may_open_parenthesis)
    })
}

/// Whether a row-level security policy may hide a readable row from a locking read.
pub(crate) fn may_forbid_locks(table: &TableSchema) -> bool {
    table.dialect == SqlDialect::Postgres
        && table.may_ignore_writes
        && table.spec.kind.get_action().is_some()
}

/// Appends the locking clause, if any, to the `select` in which a handler's transaction tests the filter.
pub(crate) fn append_filter_lock(table: &TableSchema, select: &Sql) -> Sql {
    let is_locking = table.spec.kind.get_action().is_some() && !locks_before_filter(table);
    let clause = if is_locking {
        get_lock_clause(table)
    } else {
        ""
    };
    sql!("{select} {clause}", select, clause)
}

/// Selects each of `keys` that can be locked without waiting, and 1. With `tests_filter`, a row
/// that does not match the filter has 0 instead. A third column has the job's digest, if any.
pub(crate) fn build_lock(table: &TableSchema, keys: &[&Key], tests_filter: bool) -> Sql {
    let is_match = match tests_filter {
        true => sql!(
            "CASE WHEN {filter} THEN 1 ELSE 0 END",
            filter = table.build_filter()
        ),
        false => "1".into(),
    };
    let condition = table.build_lock_condition(keys);
    let digest = table.get_digest().map(|digest| digest.value.clone());
    let values = Sql::join([is_match].into_iter().chain(digest), ", ");
    let select = build_select(table, &values, &condition);
    sql!("{select} {clause}", select, clause = get_lock_clause(table))
}

/// Selects each of `keys` that matches the filter, and 1 if a policy forbids its lock.
pub(crate) fn build_unlocked_select(table: &TableSchema, keys: &[&Key]) -> Sql {
    let is_forbidden = match may_forbid_locks(table) {
        true => build_lock_policy_test(table),
        false => "0".into(),
    };
    let condition = table.append_filter(&table.build_keys_condition(keys.iter().copied()));
    build_select(table, &is_forbidden, &condition)
}

fn build_select(table: &TableSchema, value: &Sql, condition: &Sql) -> Sql {
    let (key, table) = (table.build_key_output(), table.build_indexed_table());
    sql!(
        "SELECT {key}, {value} FROM {table} WHERE {condition}",
        key,
        value,
        table,
        condition
    )
}

/// For MySQL 5.7: fails with a timeout if another transaction has locked one of `keys`. Without
/// `keys` it waits only for a lock on the table, and as long as other statements do.
///
/// At READ COMMITTED, InnoDB unlocks each row that fails the condition, so the statement holds none
/// while it waits. A constant condition would make it read no row.
pub(crate) fn build_lock_probe(table: &TableSchema, keys: &[&Key], timeout: Duration) -> Script {
    let condition = match keys {
        [] => "FALSE".into(),
        _ => table.build_lock_condition(keys),
    };
    let select = sql!(
        "SELECT 1 FROM {table} WHERE {condition} AND RAND() < 0 FOR UPDATE",
        table = table.build_indexed_table(),
        condition
    );
    let script = match keys {
        [] => select.into(),
        _ => table.dialect.build_timed_query(&select, timeout),
    };
    // A lookup of one key keeps its lock, and handlers' connections have no `autocommit`.
    script.with("ROLLBACK")
}

/// On MySQL 5.7 the clause waits, so the keys must have passed [`build_lock_probe`].
pub(crate) fn get_lock_clause(table: &TableSchema) -> &'static str {
    if table.server.is_mysql_5_7 {
        return "FOR UPDATE";
    }
    let is_delete = table.spec.kind.get_action() == Some(&RowAction::Delete);
    table.dialect.get_skip_locked_clause(is_delete)
}

/// An expression that is 1 if the UPDATE policies exclude the current row. `SKIP LOCKED` omits
/// such a row and a locked one alike. But PostgreSQL calls a function that is not leakproof
/// only on rows that pass the policies, and before it locks them; this one locks nothing.
fn build_lock_policy_test(table: &TableSchema) -> Sql {
    let inner = table.key.with_qualifier(&"np".into());
    sql!(
        "CASE WHEN EXISTS (SELECT FROM {table} np WHERE ({inner_columns}) = ({columns}) \
           AND set_config('nacos_partition.lockable_key', ROW({inner_columns})::text, true) IS NULL \
           FOR UPDATE SKIP LOCKED) THEN 0 \
         WHEN current_setting('nacos_partition.lockable_key', true) = ROW({columns})::text THEN 0 \
         ELSE 1 END",
        table = table.quoted_name,
        inner_columns = inner.build_column_list(),
        columns = table.key.build_column_list()
    )
}
