//! Whether an index has the order in which `due` or `fair_by` reads the rows that match `filter`.

use super::checks::extract_names;
use super::due::build_due_order;
use super::indexes::{build_partial_predicate, get_explain_keywords};
use super::tenants::{build_tenant_order, get_tenant_column};
use crate::sql::dialect::build_mysql_table_condition;
use crate::sql::lexer::tokenize;
use crate::sql::{Sql, SqlDialect, TableSchema, sql};

/// Follows the name of a column of which a MySQL index has only a prefix.
const PREFIX_MARK: &str = "()";

#[derive(Clone, Copy)]
pub(crate) enum IndexOrder {
    /// By `due`, and then by key.
    Due,
    /// By `fair_by`, by `due` if the job has it, and then by key.
    Tenant,
}

impl IndexOrder {
    pub(super) fn get_tenant_name(self, table: &TableSchema) -> Option<&String> {
        matches!(self, Self::Tenant).then(|| &get_tenant_column(table).name)
    }

    /// The plan of a first page on PostgreSQL or SQLite. With `SELECT *`, SQLite would prefer an
    /// index that covers the table to one that has the order.
    pub fn build_explain(self, table: &TableSchema) -> Sql {
        let (range, order) = match (self, &table.due) {
            (Self::Due, Some(due)) => (due.build_condition(), build_due_order(table, due)),
            _ => (
                sql!(
                    "{column} IS NOT NULL",
                    column = get_tenant_column(table).sql
                ),
                build_tenant_order(table, true),
            ),
        };
        sql!(
            "{explain} SELECT 1 FROM {source} WHERE {range} AND {filter} ORDER BY {order} LIMIT 1",
            explain = get_explain_keywords(table.dialect),
            source = table.only_name,
            range,
            filter = table.build_user_filter(),
            order
        )
    }

    /// Among the rows of [`build_index_columns_select`], the index that has this order after the
    /// most columns that `filter` fixes. Also returns whether it serves `filter`.
    pub fn choose_index(
        self,
        table: &TableSchema,
        rows: &[(String, String)],
    ) -> Option<(String, bool)> {
        let filter = table.spec.filter.as_deref().unwrap_or_default();
        let mut fixed_names = extract_fixed_names(filter, table.dialect);
        let due_name = table.due.as_ref().map(|due| &due.name);
        let names = self.get_tenant_name(table).into_iter().chain(due_name);
        let mut expected = Vec::from_iter(names.map(|name| name.to_lowercase()));
        fixed_names.retain(|name| !expected.contains(name));
        // InnoDB appends the primary key to every index.
        let implied_start = (table.key_index == "PRIMARY").then_some(expected.len());
        for (name, _) in table.key.list_index_columns() {
            let name = name.to_lowercase();
            if !expected.contains(&name) {
                expected.push(name);
            }
        }
        let is_fixed = |name: &&String| {
            let name = name.trim_end_matches(PREFIX_MARK);
            fixed_names.iter().any(|it| it == name)
        };
        let measure_prefix = |index: &[(String, String)]| {
            let names = Vec::from_iter(index.iter().map(|(_, name)| name));
            let (prefix, rest) = names.split_at(names.iter().position(|it| **it == expected[0])?);
            // A key column that `filter` fixes can be in the prefix.
            let expected = Vec::from_iter(expected.iter().filter(|it| !prefix.contains(it)));
            let has_order = rest.len() >= implied_start.unwrap_or(expected.len())
                && rest.iter().zip(&expected).all(|(a, b)| a == b);
            (has_order && prefix.iter().all(is_fixed)).then(|| (prefix.len(), index[0].0.clone()))
        };
        let indexes = rows.chunk_by(|a, b| a.0 == b.0);
        let (prefix_length, name) = indexes.filter_map(measure_prefix).max()?;
        Some((name, prefix_length > 0 || fixed_names.is_empty()))
    }
}

/// Whether `step`, a line of the plan of [`IndexOrder::build_explain`], shows that no index serves it.
pub(crate) fn is_unindexed_step(table: &TableSchema, step: &str) -> bool {
    let step = step.trim_start_matches([' ', '-', '>']);
    // `Sort Key:` is no sort: it also follows the `Merge Append` of a partitioned table.
    let sort_steps = ["Sort  (", "Incremental Sort  (", "USE TEMP B-TREE"];
    // An index that also holds the finished rows is slow to skip them.
    let is_unselective = step.starts_with("Filter:") && build_partial_predicate(table).is_some();
    is_unselective || sort_steps.iter().any(|it| step.starts_with(it))
}

/// Selects the name and each lowercase column of a MySQL table's indexes, in order.
pub(crate) fn build_index_columns_select(table: &TableSchema) -> Sql {
    sql!(
        "SELECT s.index_name, \
         CONCAT_WS(SPACE(0), LOWER(s.column_name), IF(s.sub_part IS NULL, NULL, '{PREFIX_MARK}')) \
         FROM information_schema.statistics s WHERE {condition} \
         ORDER BY s.index_name, s.seq_in_index",
        PREFIX_MARK,
        condition = build_mysql_table_condition("s", &table.path.0, &table.path.1)
    )
}

/// The names that `filter` compares with `=` or `IS`. Only they can precede an index's sort column.
pub(super) fn extract_fixed_names(filter: &str, dialect: SqlDialect) -> Vec<String> {
    let tokens = tokenize(filter, dialect).filter(|token| token.is_code());
    let tokens = Vec::from_iter(tokens);
    if tokens.iter().any(|it| it.is_any_word(&["or", "select"])) {
        return Vec::new();
    }
    // In `flags & mask = 0`, no index serves either name.
    let starts_operand = |index: &usize| {
        let previous = tokens[..*index].last();
        previous.is_none_or(|it| it.is_any_word(&["and"]) || matches!(it.text, "(" | "."))
    };
    let is_fixed = |index: &usize| match &tokens[index + 1..] {
        [operator, next, ..] if operator.is_any_word(&["is"]) => !next.is_any_word(&["not"]),
        [operator, ..] => operator.text == "=",
        [] => false,
    };
    let indexes = (0..tokens.len()).filter(starts_operand).filter(is_fixed);
    let names = indexes.flat_map(|index| extract_names(tokens[index].text, dialect));
    names.filter(|name| name.parse::<u64>().is_err()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_operands_of_equalities_are_fixed() {
        for (filter, expected) in [
            (
                "t.a = 1 AND /* note */ (b IS NULL) AND c >= 0",
                &["a", "b"][..],
            ),
            ("flags & mask = 0 AND NOT a = 1 AND 1 = 1", &[]),
            ("a = 1 OR b = 1", &[]),
        ] {
            assert_eq!(extract_fixed_names(filter, SqlDialect::MySql), expected);
        }
    }
}
