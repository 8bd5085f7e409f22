//! The select list that loads a row, and the expression that measures it, from the column types.

use std::ops::Range;

use crate::model::Key;
use crate::sql::SqlDialect::{self, MariaDb, MySql, Postgres, Sqlite};
use crate::sql::lexer::{TokenKind, tokenize};
use crate::sql::{Sql, TableSchema, UserSql, sql};

pub(crate) struct SelectList {
    pub columns: Sql,
    /// Each result column as an entry of a select list, with its quoted name.
    pub outputs: Vec<(Sql, Sql)>,
    /// The total bytes of the values whose type can be large. `None` if no type can.
    pub size: Option<Sql>,
    /// Restores a setting of a default sqlx connection for the rest of a transaction.
    pub setting: Option<&'static str>,
}

/// An item of the job's `columns`, and the name and sqlx type name of each of its result columns.
pub(crate) type DescribedItem = (Sql, Vec<(String, String)>);

impl SelectList {
    /// `is_default_session` is the result of [`get_session_check`].
    pub fn new(table: &TableSchema, items: &[DescribedItem], is_default_session: bool) -> Self {
        let dialect = table.dialect;
        let converts_timestamps = dialect.is_mysql_family() && !is_default_session;
        let (mut outputs, mut sizes, mut is_rewritten) = (Vec::new(), Vec::new(), false);
        for (item, columns) in items {
            for (name, column_type) in columns {
                let name = dialect.quote_identifier(name);
                let (output, value) = resolve_item(table, item, &name);
                sizes.extend(build_size(dialect, column_type, &value));
                if converts_timestamps && column_type == "TIMESTAMP" {
                    is_rewritten = true;
                    outputs.push((build_utc_output(&value, &name), name));
                } else {
                    outputs.push((output, name));
                }
            }
        }
        Self {
            columns: match is_rewritten {
                true => Sql::join(outputs.iter().map(|(output, _)| output), ", "),
                false => table.build_column_list(),
            },
            outputs,
            size: (!sizes.is_empty()).then(|| join_balanced(&sizes, "+")),
            setting: (dialect == Postgres && !is_default_session)
                .then_some("SET LOCAL extra_float_digits = 2"),
        }
    }

    /// Two selects of `keys`, with a constant in place of the outputs in `replaced`. No Rust type
    /// decodes both constants.
    pub fn build_probe_selects(
        &self,
        table: &TableSchema,
        replaced: &Range<usize>,
        keys: &[Key],
    ) -> [Sql; 2] {
        let constants = match table.dialect {
            Postgres => ["decode('ff', 'hex')", "0.5::float8"],
            _ => ["X'ff'", "0.5e0"],
        };
        constants.map(|constant| {
            let build_output =
                |(index, (output, name)): (usize, &(Sql, Sql))| match replaced.contains(&index) {
                    true => sql!("{constant} AS {name}", constant, name),
                    false => output.clone(),
                };
            sql!(
                "SELECT {outputs} FROM {table} WHERE {condition}",
                outputs = Sql::join(self.outputs.iter().enumerate().map(build_output), ", "),
                table = table.build_indexed_table(),
                condition = table.build_keys_condition(keys)
            )
        })
    }

    /// Selects one row in which every column of the table is NULL.
    pub fn build_null_row_select(&self, table: &TableSchema) -> Sql {
        sql!(
            "SELECT {columns} FROM (SELECT 1 AS np_one) np LEFT JOIN {table} ON 1 = 0",
            columns = self.columns,
            table = table.quoted_name
        )
    }
}

/// Splits the job's `columns` at the commas outside quotes and brackets, and removes its comments.
pub(crate) fn split_select_list(table: &TableSchema) -> Vec<Sql> {
    let (mut items, mut item, mut depth) = (Vec::new(), String::new(), 0);
    for token in tokenize(table.build_column_list().as_str(), table.dialect) {
        match token.text {
            "(" | "[" => depth += 1,
            ")" | "]" => depth -= 1,
            _ => {}
        }
        match token.text {
            "," if depth == 0 => items.push(std::mem::take(&mut item)),
            _ if token.kind == TokenKind::Comment => item.push(' '),
            text => item.push_str(text),
        }
    }
    items.push(item);
    items
        .iter()
        .map(|item| sql!("{item}", item = UserSql(item.trim())))
        .collect()
}

/// A statement whose result columns are those of `item`.
pub(crate) fn build_item_select(table: &TableSchema, item: &Sql) -> Sql {
    sql!(
        "SELECT {item} FROM {table} LIMIT 0",
        item,
        table = table.quoted_name
    )
}

/// Selects a row if the session returns values as a default sqlx connection does.
pub(crate) fn get_session_check(dialect: SqlDialect) -> Option<&'static str> {
    match dialect {
        // sqlx's start-up parameter is omitted for PgBouncer. Below 1, floats are rounded in text.
        Postgres => Some("SELECT 1 WHERE current_setting('extra_float_digits')::int > 0"),
        MySql | MariaDb => Some("SELECT 1 FROM DUAL WHERE @@time_zone = '+00:00'"),
        Sqlite => None,
    }
}

/// The result column `name` of `item`, as an entry of a select list and as an expression.
fn resolve_item(table: &TableSchema, item: &Sql, name: &Sql) -> (Sql, Sql) {
    let is_name_character = |c: char| c.is_alphanumeric() || "_.\"`".contains(c);
    let output = match item.as_str().strip_suffix('*') {
        Some("") => sql!("{table}.{name}", table = table.quoted_name, name),
        Some(qualifier) => sql!("{qualifier}{name}", qualifier = UserSql(qualifier), name),
        None if item.as_str().chars().all(is_name_character) => item.clone(),
        // A subquery accepts the item with its alias.
        None => return (item.clone(), sql!("(SELECT {item})", item)),
    };
    (output.clone(), output)
}

/// MySQL sends a `TIMESTAMP` in the session's zone, and sqlx decodes it as UTC. `CONVERT_TZ` would
/// be ambiguous when daylight saving time ends. sqlx decodes a zero date as NULL. MySQL 5.7 adds
/// a NULL interval that has a fraction as if it were 0.
fn build_utc_output(value: &Sql, name: &Sql) -> Sql {
    sql!(
        "CASE WHEN UNIX_TIMESTAMP({value}) > 0 \
         THEN TIMESTAMP'1970-01-01 00:00:00' + INTERVAL UNIX_TIMESTAMP({value}) SECOND END AS {name}",
        value,
        name
    )
}

/// The size of `value` in bytes, unless `column_type`, as sqlx names it, is always small.
fn build_size(dialect: SqlDialect, column_type: &str, value: &Sql) -> Option<Sql> {
    let size = match (dialect, column_type) {
        (
            Postgres,
            "BOOL" | "INT2" | "INT4" | "INT8" | "FLOAT4" | "FLOAT8" | "NUMERIC" | "UUID" | "DATE"
            | "TIME" | "TIMESTAMP" | "TIMESTAMPTZ" | "INTERVAL",
        ) => return None,
        // This reads the uncompressed size from the value's header.
        (Postgres, "TEXT" | "VARCHAR" | "CHAR" | "BYTEA") => {
            sql!("octet_length({value})::int8", value)
        }
        // The stored size is compressed, at most 255 times. Only a large value is worth converting.
        (Postgres, _) => sql!(
            "CASE WHEN pg_column_size({value}) > 8192 THEN octet_length({value}::text)::int8 \
             ELSE pg_column_size({value}) END",
            value
        ),
        (MySql | MariaDb, _) => {
            let suffixes = ["TEXT", "BLOB", "JSON", "GEOMETRY"];
            let can_be_large = suffixes.iter().any(|suffix| column_type.ends_with(suffix));
            // Under MariaDB's `sql_mode = ORACLE`, `LENGTH` counts characters.
            can_be_large.then(|| sql!("OCTET_LENGTH({value})", value))?
        }
        // A column of any declared type can hold a blob. Its size is read from the record's header.
        (Sqlite, _) => sql!("octet_length({value})", value),
    };
    Some(sql!("COALESCE({size}, 0)", size))
}

/// Joins `terms`, which is not empty, as a balanced tree: SQLite limits an expression's depth to
/// less than a table's column count.
pub(crate) fn join_balanced(terms: &[Sql], operator: &'static str) -> Sql {
    if let [term] = terms {
        return term.clone();
    }
    let (left, right) = terms.split_at(terms.len() / 2);
    let [left, right] = [left, right].map(|half| join_balanced(half, operator));
    sql!("({left} {operator} {right})", left, operator, right)
}

/// A condition that raises an error if `is_violated` is true, and is true otherwise. Only
/// PostgreSQL's error contains `message`.
pub(crate) fn build_assertion(
    dialect: SqlDialect,
    is_violated: &Sql,
    message: &'static str,
) -> Sql {
    match dialect {
        Postgres => sql!(
            "CAST(CASE WHEN {is_violated} THEN '{message}' END AS int) IS NULL",
            is_violated,
            message
        ),
        MySql | MariaDb => sql!("EXP(1000 * ({is_violated})) > 0", is_violated),
        Sqlite => sql!(
            "abs(-9223372036854775807 - ({is_violated})) > 0",
            is_violated
        ),
    }
}
