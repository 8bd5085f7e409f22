//! PostgreSQL does not replicate DDL. A subscriber stops replicating every table at the first row
//! of a table or column that it lacks, so published metadata tables are changed only manually.

use super::plan::Migration;
use crate::db::{DbResult, Driver};
use crate::sql::Sql;
use crate::sql::statements::metadata::migrations::inspection;
use crate::storage::migrations::migrate::Migrator;

impl Migrator<'_> {
    /// Returns an error message if `migration` could stop logical replication.
    pub(super) async fn check_publications(
        self,
        migration: &Migration,
    ) -> DbResult<Option<String>> {
        let is_ddl = |sql: &Sql| matches!(sql.as_str().split(' ').next(), Some("CREATE" | "ALTER"));
        if self.driver != Driver::Postgres || !migration.statements.iter().any(is_ddl) {
            return Ok(None);
        }
        let probe = inspection::SCHEMA_PUBLICATIONS_PROBE;
        let has_schema_publications = !self.control.query(probe).await?.rows.is_empty();
        let query = inspection::build_publications_query(has_schema_publications);
        let rows = self.control.query(query).await?.rows;
        let names = rows.iter().map(|row| row.get_text(0));
        let names = names.collect::<DbResult<Vec<_>>>()?.join("`, `");
        let (reason, command) = (&migration.reason, &migration.schema_command);
        Ok((!rows.is_empty()).then(|| {
            format!(
                "{reason}. Nothing was changed, because publication `{names}` covers these tables, and \
                 a subscriber that lacks a table or column stops replicating. Run (1) the output of \
                 `nacos-partition {command} --subscriber` on each subscriber, (2) the output of \
                 `nacos-partition {command}` on this database, and (3) `ALTER SUBSCRIPTION name \
                 REFRESH PUBLICATION` on each subscriber"
            )
        }))
    }
}
