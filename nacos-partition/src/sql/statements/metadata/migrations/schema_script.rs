//! The output of `nacos-partition schema`.

use super::steps::{Step, list_steps_after};
use super::tables::TABLES;
use super::{VERSION, ddl};
use crate::sql::{Sql, SqlDialect, sql};

/// The statements that create the tables or, with `completed_step`, run the steps after it.
/// A logical replication subscriber gets only the DDL, since its rows come from the publisher.
/// SQLite's lease file is left to the first node.
pub(crate) fn build_schema_script(
    dialect: SqlDialect,
    completed_step: Option<i64>,
    is_subscriber: bool,
) -> Vec<Sql> {
    let Some(completed_step) = completed_step else {
        let tables = TABLES.iter().filter(|it| !it.is_in_lease_file(dialect));
        let mut statements = Vec::from_iter(tables.map(|it| ddl::build_create_table(dialect, it)));
        if !is_subscriber {
            statements.insert(1, ddl::build_version_insert(dialect, Some(false)));
        }
        return statements;
    };
    let (mut statements, mut created_tables) = (Vec::new(), Vec::new());
    for (number, step) in list_steps_after(completed_step) {
        let change = match (step, step.get_altered_table()) {
            (_, Some(table)) if table.is_in_lease_file(dialect) => None,
            (_, Some(table)) if created_tables.contains(&table) => None,
            (_, None) if is_subscriber => continue,
            // The publisher sends the column until it has dropped its own.
            (Step::DropColumn(table, column), _) if is_subscriber => Some(sql!(
                "ALTER TABLE {name} ALTER COLUMN {column} DROP NOT NULL",
                name = table.name,
                column
            )),
            _ => Some(ddl::build_step(dialect, step)),
        };
        if let Step::CreateTable(table) = step {
            created_tables.push(*table);
        }
        let update = (!is_subscriber).then(|| ddl::build_step_update(number));
        let mut transaction = ddl::build_transaction(dialect, change.into_iter().chain(update));
        transaction[0] = sql!(
            "-- Format {VERSION}, step {number}\n{begin}",
            VERSION,
            number,
            begin = transaction[0]
        );
        statements.extend(transaction);
    }
    statements
}
