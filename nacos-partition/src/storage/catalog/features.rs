//! Features of a table under which a job would omit rows without an error.

use crate::db::{DbResult, Driver, Row};
use crate::sql::statements::metadata::{catalog, jobs};
use crate::storage::{Table, define_view};

define_view! {
    /// Checks a table's features and key against its job.
    Catalog = Table::get_catalog
}

impl Catalog<'_> {
    /// Describes a feature of the table that the job cannot run with, and the remedy.
    pub async fn find_unsupported_feature(self) -> DbResult<Option<String>> {
        match self.database.driver {
            Driver::Postgres if self.has_become_partitioned().await? => Ok(Some(format!(
                "table `{}` was replaced by a partitioned table, whose rows the running nodes \
                 cannot read; restart all nodes",
                self.format_name()
            ))),
            Driver::Postgres => match self.find_inheritance_children().await? {
                None => self.find_row_security().await,
                problem => Ok(problem),
            },
            Driver::Sqlite if self.spec.kind.is_once() => self.find_rowid_reuse().await,
            Driver::Sqlite | Driver::MySql => Ok(None),
        }
    }

    /// Pauses the job if its table has acquired such a feature, and returns whether it did.
    pub async fn pause_if_unsupported(self) -> DbResult<bool> {
        let Some(problem) = self.find_unsupported_feature().await? else {
            return Ok(false);
        };
        self.pause_with_problem(&problem).await?;
        Ok(true)
    }

    /// If true, a row that no query returns may still exist, so its history must be retained.
    pub(in crate::storage) async fn may_hide_rows(self) -> DbResult<bool> {
        Ok(self.database.driver == Driver::Postgres
            && (self.has_become_partitioned().await? || self.find_row_security().await?.is_some()))
    }

    /// Whether `ONLY` may precede the table's name. It would exclude declarative partitions.
    pub(super) async fn supports_only_keyword(self) -> DbResult<bool> {
        let query = catalog::build_partitioned_table_query(&self);
        Ok(self.database.driver == Driver::Postgres && !self.database.has_rows(query).await?)
    }

    /// Whether the statements have `ONLY`, which was chosen at start-up and now excludes every row.
    async fn has_become_partitioned(self) -> DbResult<bool> {
        Ok(self.only_name != self.quoted_name && !self.supports_only_keyword().await?)
    }

    /// A unique index does not cover `INHERITS` children, so one key can match several rows.
    async fn find_inheritance_children(self) -> DbResult<Option<String>> {
        let query = catalog::build_children_query(&self);
        let rows = self.database.read_rows(query).await?;
        Ok(format_names(&rows)?.map(|children| {
            format!(
                "table `{}` has `INHERITS` children ({children}), across which key `{}` is not \
                 unique; detach each with `ALTER TABLE .. NO INHERIT` and give it its own job, or \
                 use declarative partitioning",
                self.format_name(),
                self.key.name
            )
        }))
    }

    async fn find_row_security(self) -> DbResult<Option<String>> {
        if self.accepts_row_security {
            return Ok(None);
        }
        let query = catalog::build_policies_query(&self);
        let rows = self.database.read_rows(query).await?;
        if rows.is_empty() {
            return Ok(None);
        }
        let effect = match format_names(&rows)? {
            Some(policies) => format!("may hide rows from this account (policies: {policies})"),
            None => "has no policy for this account, so all rows are hidden".into(),
        };
        Ok(Some(format!(
            "row-level security on table `{}` {effect}; use an account with `BYPASSRLS`, or, to \
             handle only the visible rows, set `row_security = true` in `[jobs.{}]`",
            self.format_name(),
            self.spec.name
        )))
    }

    /// Whether the server can give a new row the key of a deleted one. SQLite does so with the
    /// highest rowid unless it has `AUTOINCREMENT`, and MySQL 5.7 after a restart.
    pub(super) async fn can_reuse_keys(self) -> DbResult<bool> {
        if self.server.is_mysql_5_7 && self.key.is_integer() {
            let query = catalog::build_auto_increment_query(&self);
            return self.database.has_rows(query).await;
        } else if self.database.driver != Driver::Sqlite {
            return Ok(false);
        }
        let query = catalog::build_rowid_table_query(&self);
        let rows = self.database.read_rows(query).await?;
        let create_table = rows.first().map(|row| row.get_text(0)).transpose()?;
        Ok(create_table.is_some_and(|sql| !catalog::has_autoincrement_keyword(&sql)))
    }

    async fn find_rowid_reuse(self) -> DbResult<Option<String>> {
        Ok(self.can_reuse_keys().await?.then(|| {
            format!(
                "key `{0}` of table `{1}` has no `AUTOINCREMENT`, so SQLite reuses the keys of \
                 deleted rows and a new row could count as done; recreate the table with \
                 `{0} INTEGER PRIMARY KEY AUTOINCREMENT`, or complete rows with `filter` and `set`",
                self.key.name,
                self.format_name()
            )
        }))
    }
}

/// Lists the first few non-NULL names in `rows`. Returns `None` if there is none.
fn format_names(rows: &[Row]) -> DbResult<Option<String>> {
    const MAX_NAMES: usize = 5;
    let mut names = Vec::new();
    for row in rows.iter().take(MAX_NAMES) {
        let name = row.get_optional(0, Row::get_text)?;
        names.extend(name.map(|name| format!("`{name}`")));
    }
    if rows.len() > MAX_NAMES {
        names.push(format!("and {} more", rows.len() - MAX_NAMES));
    }
    Ok((!names.is_empty()).then(|| names.join(", ")))
}

impl Table {
    /// `problem` ends with the remedy.
    pub async fn pause_with_problem(&self, problem: &str) -> DbResult<()> {
        let job = &self.spec.name;
        let reason = format!("{problem}; then run `nacos-partition resume {job}`");
        tracing::warn!(job, "pausing the job: {reason}");
        let update = jobs::build_pause(self.dialect, self.job_id, &reason);
        self.database.execute_write(update).await?;
        Ok(())
    }
}
