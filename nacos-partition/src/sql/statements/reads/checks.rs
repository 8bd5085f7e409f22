//! Statements that validate a job at start-up, and change nothing.

use crate::model::RowAction;
use crate::sql::lexer::{TokenKind, split_qualified_name, tokenize};
use crate::sql::statements::writes::lock::get_lock_clause;
use crate::sql::{Sql, SqlDialect, TableSchema, sql};

/// Statements that match no row, each with the subject that an error message names.
pub(crate) fn build_job_checks(
    table: &TableSchema,
    is_transactional: bool,
) -> Vec<(&'static str, Sql)> {
    let (name, key) = (&table.quoted_name, table.key.build_column_list());
    let no_rows = sql!("{key} IS NULL AND 1 = 0", key = table.key.columns[0].sql);
    let source = sql!("FROM {name} WHERE {no_rows}", name, no_rows);
    let (filter, columns) = (table.build_filter(), table.build_column_list());
    let key_select = sql!("SELECT {key} {source}", key, source);
    let filter_select = Sql::join([&key_select, &filter], " AND ");
    let columns_select = sql!("SELECT {columns}, 1 {source}", columns, source);
    let mut checks = vec![
        ("`table`", key_select),
        ("`filter`", filter_select),
        ("`columns`", columns_select),
    ];
    let action = table.spec.kind.get_action();
    if let Some(change) = table.build_change(&no_rows) {
        let is_update = matches!(action, Some(RowAction::Update(_)));
        // A table's rules may reject the form that returns rows.
        let change = (table.dialect.build_checked_update(&change, &"FALSE".into()))
            .filter(|_| is_transactional || (is_update && !table.spec.kind.is_scheduled()))
            .unwrap_or(change);
        let option = if is_update { "`set`" } else { "`delete`" };
        checks.push((option, sql!("EXPLAIN {change}", change)));
    }
    if table.changes_rows() || (is_transactional && action == Some(&RowAction::ByHandler)) {
        let lock = get_lock_clause(table);
        let subject = "locking a row, which needs the UPDATE privilege,";
        checks.push((subject, sql!("SELECT 1 {source} {lock}", source, lock)));
    }
    checks
}

/// Selects a row if the first column of the key's index has a NULL.
pub(crate) fn build_null_key_select(table: &TableSchema) -> Sql {
    sql!(
        "SELECT 1 FROM {table} WHERE {condition} LIMIT 1",
        table = table.quoted_name,
        condition = table.key.build_null_condition(0)
    )
}

/// Selects a row if `range` of the key's index has one.
pub(crate) fn build_range_probe(table: &TableSchema, range: &Sql) -> Sql {
    sql!(
        "SELECT 1 FROM {table} WHERE {range} ORDER BY {order} LIMIT 1",
        table = table.build_indexed_table(),
        range,
        order = table.key.build_order(false)
    )
}

/// The keywords and names in `user_sql`, unquoted and in lowercase.
pub(crate) fn extract_names(user_sql: &str, dialect: SqlDialect) -> Vec<String> {
    tokenize(user_sql, dialect)
        .filter(|token| matches!(token.kind, TokenKind::Word | TokenKind::QuotedName))
        .map(|token| split_qualified_name(token.text.trim_matches(['[', ']'])))
        .map(|parts| parts.join(".").to_lowercase())
        .collect()
}
