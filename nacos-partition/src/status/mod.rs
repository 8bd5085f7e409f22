//! What operators read and change, through the databases alone. `control` is its public interface.

mod commands;
mod explain;
mod failed_rows;
mod forget;
mod history;
mod job;
mod liveness;
mod members;
mod nodes;
mod progress;
mod reader;
mod rounds;
mod row_commands;
mod row_owner;
mod settings;
mod shard_counts;
mod shards;
mod shares;
mod trend;
mod tuning;
mod types;

use std::time::Duration;

pub use commands::ActionResult;
pub use explain::{Explanation, RowState};
pub use failed_rows::{FailedRowEntry, FailedRowPage, FailedRowQuery};
pub use history::{RoundList, RoundRecord};
pub(crate) use job::StoredJob;
pub(crate) use members::compute_slots;
pub use progress::{Progress, ProgressBasis};
pub(crate) use reader::StatusReader;
pub(crate) use row_commands::RowCommand;
pub use row_commands::RowSet;
pub use row_owner::{RowOwner, RunningCall};
pub use settings::Setting;
pub use shard_counts::DatabaseStatus;
pub(crate) use shard_counts::{CountLimits, NodeTables};
pub(crate) use shards::{SHARD_CONCURRENCY, format_names};
pub use types::*;

use crate::Error;
use crate::db::{DbResult, run_with_timeout};
use crate::storage::Count;

/// Runs a database operation with a timeout. An error names `step`.
pub(crate) async fn run_query<T>(
    step: &str,
    operation: impl Future<Output = DbResult<T>>,
) -> Result<T, Error> {
    run_with_timeout(Duration::from_secs(30), operation)
        .await
        .map_err(Error::from_database_step(step))
}

/// The two largest units of `millis`, down to seconds: "3m 5s".
pub(crate) fn format_duration(millis: u64) -> String {
    let text = humantime::format_duration(Duration::from_secs(millis / 1000)).to_string();
    Vec::from_iter(text.split(' ').take(2)).join(" ")
}
