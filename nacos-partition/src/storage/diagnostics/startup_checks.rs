//! Validating a job's SQL and keys before any row runs.

use std::time::Duration;

use crate::db::{DbError, DbResult, Driver};
use crate::model::RowAction;
use crate::sql::statements::reads::checks::build_job_checks;
use crate::sql::{Script, postgres};
use crate::storage::{Table, define_view};

/// How long PostgreSQL lets a check wait for a table lock. It is below the client's timeout, since
/// a waiting backend outlives its client.
const CHECK_LOCK_TIMEOUT: Duration = Duration::from_secs(12);

define_view! {
    /// Validates a job's SQL, keys and time zone.
    StartupChecks = Table::get_checks
}

impl StartupChecks<'_> {
    /// Has the database parse the user's SQL and check the account's privileges. Changes nothing.
    pub async fn check_job_sql(self, is_transactional: bool) -> DbResult<()> {
        let set = match self.spec.kind.get_action() {
            Some(RowAction::Update(set)) => Some(set),
            _ => None,
        };
        let options = [self.spec.filter.as_ref(), self.spec.columns.as_ref(), set];
        for user_sql in options.into_iter().flatten() {
            self.check_clock(user_sql)?;
        }
        self.check_due_zone()?;
        self.get_index_advisor().check_tenant_type().await?;
        for (subject, statement) in build_job_checks(&self, is_transactional) {
            let mut script = Script::default();
            if self.database.driver == Driver::Postgres {
                script.push(postgres::build_timeout_select(
                    "lock_timeout",
                    CHECK_LOCK_TIMEOUT,
                ));
            }
            if let Err(cause) = self.database.reads.query(script.with(statement)).await {
                let table = self.format_name();
                let problem = format!("{subject} fails on `{table}`: {cause}");
                return Err(DbError::Setup(problem));
            }
        }
        // The index is optional, so a failure to determine it does not stop the job.
        if let Err(error) = self.get_index_advisor().log_missing_index().await {
            tracing::debug!("could not read the query plan: {error}");
        }
        match self.get_key_checks().check_first_keys().await? {
            Some(message) => Err(DbError::Setup(message)),
            None => Ok(()),
        }
    }
}
