//! Whether indexes serve a job's reads, and the statements that would create them.

use super::MISSING_TENANT_INDEX;
use crate::db::{DbResult, Row};
use crate::model::DUE_LISTING_TIMEOUT;
use crate::sql::statements::reads::indexes;
use crate::sql::statements::reads::sorted_indexes::{IndexOrder, is_unindexed_step};
use crate::sql::{Sql, SqlDialect};
use crate::storage::{Table, define_view};

/// A table with fewer rows is scanned quickly enough without an index on `filter`.
const LARGE_TABLE_ROW_COUNT: usize = 50_000;

define_view! {
    /// Reads query plans, and suggests indexes.
    IndexAdvisor = Table::get_index_advisor
}

impl IndexAdvisor<'_> {
    /// Logs the indexes that a large table lacks.
    pub(in crate::storage) async fn log_missing_index(self) -> DbResult<()> {
        let rows = self.get_rows();
        if let Some((option, consequence)) = self.describe_filter_index()
            && !self.has_filter_index().await?
            && let Some(_) = rows.find_key_at_offset(None, LARGE_TABLE_ROW_COUNT).await?
            && let Some(statement) = self.build_filter_index().await?
        {
            tracing::warn!(
                job = self.spec.name,
                "no index serves {option}, and table `{}` has at least {LARGE_TABLE_ROW_COUNT} \
                 rows, so {consequence}; run: {statement}",
                self.format_name()
            );
        }
        if self.tenant.is_some()
            && let Some(statement) = self.find_missing_tenant_index().await?
            && let Some(_) = rows.find_key_at_offset(None, LARGE_TABLE_ROW_COUNT).await?
        {
            tracing::warn!(
                job = self.spec.name,
                "{MISSING_TENANT_INDEX}; run: {statement}"
            );
        }
        Ok(())
    }

    /// The option that needs an index, if any, and what follows from the lack of one.
    pub fn describe_filter_index(self) -> Option<(&'static str, &'static str)> {
        match (&self.due, &self.spec.filter) {
            (Some(_), _) => Some(("`due`", "each poll reads the whole table")),
            // `TRUE` matches every row, so the key's index serves it.
            (_, Some(filter)) if !filter.trim().eq_ignore_ascii_case("TRUE") => Some((
                "`filter`",
                "an old row that starts to match is found only by a full scan",
            )),
            _ => None,
        }
    }

    /// Whether the planner has an index for the filter, in the order of `due` if the job has that.
    pub async fn has_filter_index(self) -> DbResult<bool> {
        match self.due {
            Some(_) => self.has_sorted_index(IndexOrder::Due).await,
            None => self.has_index_for(&self.build_filter()).await,
        }
    }

    /// Whether an index has `order` and serves `filter`. MySQL's plan for a small table does not
    /// show that, so its catalog is read.
    pub(super) async fn has_sorted_index(self, order: IndexOrder) -> DbResult<bool> {
        let rows = self.get_rows();
        let text_index = match self.dialect {
            SqlDialect::Postgres => 0,
            SqlDialect::Sqlite => 3,
            SqlDialect::MySql | SqlDialect::MariaDb => {
                let index = rows.find_sorted_index(order).await?;
                return Ok(index.is_some_and(|(_, serves_filter)| serves_filter));
            }
        };
        let steps = rows.read_in_index_order(order.build_explain(&self), DUE_LISTING_TIMEOUT);
        for step in steps.await? {
            if is_unindexed_step(&self, &step.get_text(text_index)?) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether the planner has an index for an `ordered_by` group. `None` if there is no sample group.
    pub async fn has_group_index(self) -> DbResult<Option<bool>> {
        let Some(column) = &self.group else {
            return Ok(None);
        };
        let sample = self.get_rows().read_sample_row().await?;
        let Some(group) = sample.and_then(|row| row.group) else {
            return Ok(None);
        };
        let condition = self.dialect.build_in_condition(column, [&group]);
        let condition = Sql::join([condition, self.build_filter()], " AND ");
        self.has_index_for(&condition).await.map(Some)
    }

    async fn has_index_for(self, condition: &Sql) -> DbResult<bool> {
        let explain = indexes::build_explain(&self, condition);
        let mut has_full_scan = false;
        for step in self.database.read_rows(explain).await? {
            has_full_scan |= is_full_scan(self.dialect, &step)?;
        }
        Ok(!has_full_scan)
    }

    /// The index that serves the filter. `None` if the filter names no column of the table.
    pub async fn build_filter_index(self) -> DbResult<Option<String>> {
        let columns = self.read_columns().await?;
        Ok(indexes::build_filter_index(&self, &columns).map(Sql::into_string))
    }

    pub async fn build_group_index(self) -> DbResult<Option<String>> {
        let columns = self.read_columns().await?;
        Ok(indexes::build_group_index(&self, &columns).map(Sql::into_string))
    }
}

/// Whether `step`, a row of `EXPLAIN`, reads a whole table.
fn is_full_scan(dialect: SqlDialect, step: &Row) -> DbResult<bool> {
    Ok(match dialect {
        // The preamble disables sequential scans, so one is planned only if no index applies.
        SqlDialect::Postgres => step.get_text(0)?.contains("Seq Scan"),
        SqlDialect::MySql | SqlDialect::MariaDb => {
            // `type`, then `possible_keys`. MySQL has `partitions` before them, MariaDB not.
            let index = if step.len() > 10 { 4 } else { 3 };
            let access = step.get_optional(index, Row::get_text)?;
            matches!(access.as_deref(), Some("ALL" | "index")) && step.is_null(index + 1)?
        }
        SqlDialect::Sqlite => {
            let detail = step.get_text(3)?;
            detail.starts_with("SCAN") && !detail.contains(" INDEX ")
        }
    })
}
