//! Queries for a table's features, and for the key encoding of a job's records.

use crate::model::{JobId, RoundNumber};
use crate::sql::lexer::tokenize;
use crate::sql::{Sql, SqlDialect, TableSchema, sql};

fn build_regclass(table: &TableSchema) -> Sql {
    let name = table.dialect.quote_text(table.quoted_name.as_str());
    sql!("to_regclass({name})", name)
}

/// For PostgreSQL: selects a row if the table is declaratively partitioned.
pub(crate) fn build_partitioned_table_query(table: &TableSchema) -> Sql {
    sql!(
        "SELECT 1 FROM pg_class WHERE oid = {oid} AND relkind = 'p'",
        oid = build_regclass(table)
    )
}

/// For PostgreSQL: selects the names of the `INHERITS` children.
pub(crate) fn build_children_query(table: &TableSchema) -> Sql {
    sql!(
        "SELECT c.oid::regclass::text FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid \
         WHERE i.inhparent = {oid} AND NOT c.relispartition ORDER BY 1",
        oid = build_regclass(table)
    )
}

/// For PostgreSQL: selects the policies of this account, one NULL if it has none, or no row if it
/// is exempt.
pub(crate) fn build_policies_query(table: &TableSchema) -> Sql {
    // Role 0 is PUBLIC.
    sql!(
        "SELECT p.polname::text FROM pg_class c LEFT JOIN pg_policy p ON p.polrelid = c.oid \
         AND EXISTS (SELECT FROM unnest(p.polroles) r \
           WHERE CASE WHEN r = 0 THEN TRUE ELSE pg_has_role(r, 'USAGE') END) \
         WHERE c.oid = {oid} AND row_security_active(c.oid) ORDER BY 1",
        oid = build_regclass(table)
    )
}

/// For SQLite: selects the `CREATE TABLE` text if the key is the rowid, which is a primary key
/// that has no index.
pub(crate) fn build_rowid_table_query(table: &TableSchema) -> Sql {
    sql!(
        "SELECT sql FROM sqlite_schema WHERE type = 'table' AND name = {name} \
         AND EXISTS (SELECT 1 FROM pragma_table_info({name}) c WHERE c.name = {key} AND c.pk) \
         AND NOT EXISTS (SELECT 1 FROM pragma_index_list({name}) WHERE origin = 'pk')",
        name = table.dialect.quote_text(&table.path.1),
        key = table.dialect.quote_text(&table.key.name)
    )
}

/// For MySQL: selects a row if the key is the `AUTO_INCREMENT` column.
pub(crate) fn build_auto_increment_query(table: &TableSchema) -> Sql {
    sql!(
        "SHOW COLUMNS FROM {table} WHERE Field = {key} AND Extra LIKE '%auto_increment%'",
        table = table.quoted_name,
        key = table.dialect.quote_text(&table.key.name)
    )
}

/// No pragma of SQLite reports this keyword.
pub(crate) fn has_autoincrement_keyword(create_table: &str) -> bool {
    tokenize(create_table, SqlDialect::Sqlite).any(|token| token.is_any_word(&["AUTOINCREMENT"]))
}

/// Selects the stored key of one ledger entry. That of a block has the form of an integer key.
pub(crate) fn build_ledger_key_query(dialect: SqlDialect, job: JobId, round: RoundNumber) -> Sql {
    sql!(
        "SELECT n, CASE WHEN content IS NULL THEN b ELSE {empty} END FROM nacos_partition_ledger \
         WHERE job = {job} AND round_no = {round} LIMIT 1",
        empty = dialect.quote_bytes(&[]),
        job,
        round
    )
}

/// Selects the stored key of one failure record.
pub(crate) fn build_failure_key_query(job: JobId) -> Sql {
    sql!(
        "SELECT n, b FROM nacos_partition_failures WHERE job = {job} \
         UNION ALL SELECT n, b FROM nacos_partition_parked WHERE job = {job} LIMIT 1",
        job
    )
}

#[cfg(test)]
mod tests {
    use super::has_autoincrement_keyword;

    #[test]
    fn autoincrement_is_found_only_as_a_keyword() {
        for (columns, expected) in [
            ("id integer primary key autoincrement", true),
            ("\"it's\" INTEGER, PRIMARY KEY(\"it's\"AUTOINCREMENT)", true),
            ("编号 INTEGER /* ' */ PRIMARY KEY--'\nAUTOINCREMENT", true),
            ("id INTEGER PRIMARY KEY -- no AUTOINCREMENT\n", false),
            ("id INTEGER PRIMARY KEY /* AUTOINCREMENT */", false),
            ("a DEFAULT 'it''s AUTOINCREMENT', [AUTOINCREMENT]", false),
            ("no_autoincrement INTEGER, `autoincrement` TEXT", false),
        ] {
            let sql = format!("CREATE TABLE t ({columns})");
            assert_eq!(has_autoincrement_keyword(&sql), expected, "{sql}");
        }
    }
}
