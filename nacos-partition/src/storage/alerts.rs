//! Which alerts were sent about each job.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::database::decode_json;
use super::{Database, define_view};
use crate::db::{DbResult, Row};
use crate::model::JobId;
use crate::sql::statements::metadata::alerts;

define_view! {
    /// The alert state of all jobs.
    AlertStore = Database::get_alerts
}

impl AlertStore<'_> {
    /// By job, the time of its latest eviction, and its state.
    pub async fn read_states<T: DeserializeOwned>(self) -> DbResult<BTreeMap<JobId, (i64, T)>> {
        let decode = |row: &Row| {
            let state = decode_json(row, 2)?;
            Ok((JobId(row.get_i64(0)?), (row.get_i64(1)?, state)))
        };
        let rows = self.read_rows(alerts::STATES_QUERY).await?;
        rows.iter().map(decode).collect()
    }

    pub async fn write_state(self, job: JobId, state: &impl Serialize) -> DbResult<()> {
        let update = alerts::build_state_update(self.dialect, job, state);
        self.execute_write(update).await.map(drop)
    }
}
