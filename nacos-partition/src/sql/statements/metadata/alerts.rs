//! Statements on the column of `nacos_partition_jobs` that holds which alerts were sent.

use serde::Serialize;

use super::jobs::build_job_update;
use crate::model::JobId;
use crate::sql::{Sql, SqlDialect, sql};

pub(crate) const STATES_QUERY: &str =
    "SELECT id, evicted_at, COALESCE(alerts, '{}') FROM nacos_partition_jobs WHERE root = 0";

pub(crate) fn build_state_update(dialect: SqlDialect, job: JobId, state: &impl Serialize) -> Sql {
    let state = dialect.quote_json(state);
    build_job_update(job, &sql!("alerts = {state}", state))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::snapshot::assert_snapshots;

    #[test]
    fn alert_statements_match_snapshots() {
        assert_snapshots("alerts", |table, snapshot| {
            let update = build_state_update(table.dialect, table.job_id, &["it's"]);
            snapshot.add("state update", update);
        });
    }
}
