//! Statements that read a query plan, and the `CREATE INDEX` that is suggested to an operator.

use super::checks::extract_names;
use super::sorted_indexes::{IndexOrder, extract_fixed_names};
use crate::sql::SqlDialect::{self, MariaDb, MySql, Postgres, Sqlite};
use crate::sql::lexer::{reads_local_clock, tokenize};
use crate::sql::{Sql, TableSchema, UserSql, sql};

pub(super) fn get_explain_keywords(dialect: SqlDialect) -> &'static str {
    match dialect {
        Postgres => "EXPLAIN",
        MySql | MariaDb => "EXPLAIN FORMAT=TRADITIONAL",
        Sqlite => "EXPLAIN QUERY PLAN",
    }
}

pub(crate) fn build_explain(table: &TableSchema, condition: &Sql) -> Sql {
    sql!(
        "{explain} SELECT * FROM {table} WHERE {condition}",
        explain = get_explain_keywords(table.dialect),
        table = table.quoted_name,
        condition
    )
}

/// The `WHERE` of an index that holds only the backlog. Its condition must depend on the row alone.
pub(crate) fn build_partial_predicate(table: &TableSchema) -> Option<Sql> {
    let (dialect, filter) = (table.dialect, table.spec.filter.as_deref()?);
    let is_volatile = reads_local_clock(filter, dialect)
        || tokenize(filter, dialect).any(|token| token.is_any_word(&["select", "unixepoch"]));
    (!dialect.is_mysql_family() && !is_volatile).then(|| match filter.contains("--") {
        true => sql!(" WHERE {filter}", filter = table.build_user_filter()),
        false => sql!(" WHERE {filter}", filter = UserSql(filter)),
    })
}

/// The index that serves `filter` and `due`, given the name and type of each of the table's `columns`.
/// `None` if it cannot be partial and `filter` names no column.
pub(crate) fn build_filter_index(table: &TableSchema, columns: &[(String, String)]) -> Option<Sql> {
    let filter = table.spec.filter.as_deref().unwrap_or_default();
    match build_partial_predicate(table) {
        _ if table.due.is_some() => Some(build_sorted_index(table, IndexOrder::Due, columns)),
        Some(predicate) => Some(build_index(table, "work", Vec::new(), &predicate)),
        None => build_column_index(
            table,
            "work",
            &extract_names(filter, table.dialect),
            columns,
        ),
    }
}

/// An index of the rows that match `filter`, sorted in `order`.
pub(crate) fn build_sorted_index(
    table: &TableSchema,
    order: IndexOrder,
    columns: &[(String, String)],
) -> Sql {
    let first_name = order.get_tenant_name(table);
    let suffix = if first_name.is_some() { "fair" } else { "due" };
    let (dialect, due, predicate) = (
        table.dialect,
        table.due.as_ref(),
        build_partial_predicate(table),
    );
    // Without statistics, SQLite prefers any index on a column that `filter` fixes to a partial one.
    let names_columns = predicate.is_none() || dialect == Sqlite;
    let filter = table.spec.filter.as_deref().filter(|_| names_columns);
    let mut names = extract_fixed_names(filter.unwrap_or_default(), dialect);
    for sort_name in first_name.into_iter().chain(due.map(|due| &due.name)) {
        names.retain(|name| *name != sort_name.to_lowercase());
    }
    let mut parts = build_index_parts(table, &names, columns);
    parts.extend(first_name.map(|name| dialect.quote_identifier(name)));
    parts.extend(due.map(|due| due.build_sort_key(&dialect.quote_identifier(&due.name))));
    build_index(table, suffix, parts, &predicate.unwrap_or_default())
}

pub(crate) fn build_group_index(table: &TableSchema, columns: &[(String, String)]) -> Option<Sql> {
    let name = table.group.as_ref()?.name.to_lowercase();
    build_column_index(table, "order", &[name], columns)
}

/// An index on those of `columns` that are in `names`, in the order of `names`, and then the key.
fn build_column_index(
    table: &TableSchema,
    suffix: &str,
    names: &[String],
    columns: &[(String, String)],
) -> Option<Sql> {
    let parts = build_index_parts(table, names, columns);
    (!parts.is_empty()).then(|| build_index(table, suffix, parts, &Sql::default()))
}

fn build_index_parts(
    table: &TableSchema,
    names: &[String],
    columns: &[(String, String)],
) -> Vec<Sql> {
    let mut parts = Vec::new();
    for (name, column_type) in columns.iter().filter(|(name, _)| *name != table.key.name) {
        let Some(position) = names.iter().position(|it| *it == name.to_lowercase()) else {
            continue;
        };
        // MySQL indexes only a prefix of these types.
        let needs_prefix = table.dialect.is_mysql_family()
            && (column_type.ends_with("text") || column_type.ends_with("blob"));
        let length = if needs_prefix { "(64)" } else { "" };
        let name = table.dialect.quote_identifier(name);
        parts.push((position, sql!("{name}{length}", name, length)));
    }
    parts.sort();
    parts.dedup();
    parts.into_iter().map(|(_, part)| part).collect()
}

fn build_index(table: &TableSchema, suffix: &str, mut parts: Vec<Sql>, predicate: &Sql) -> Sql {
    let name = [&table.path.1, &table.spec.name, suffix].join("_");
    // A group runs in the order of the `key` option, and a scan in that of the key's index.
    let key = if suffix == "order" {
        &table.key.with_listed_order()
    } else {
        &table.key
    };
    for (name, entry) in key.list_index_columns() {
        if !parts.contains(&table.dialect.quote_identifier(name)) {
            parts.push(entry);
        }
    }
    let (option, note) = match table.dialect {
        // The table is partitioned, so PostgreSQL rejects `CONCURRENTLY`.
        Postgres if table.only_name == table.quoted_name => (
            "",
            " -- blocks writes, unless each partition has this index: create those CONCURRENTLY first",
        ),
        Postgres => (" CONCURRENTLY", ""),
        _ => ("", ""),
    };
    sql!(
        "CREATE INDEX{option} {name} ON {table} ({parts}){predicate};{note}",
        option,
        note,
        name = table.dialect.quote_identifier(&name),
        table = table.quoted_name,
        parts = Sql::join(parts, ", "),
        predicate,
    )
}
