//! The tasks that run the state machines of `cluster` and `engine` against the database.

mod dry_run;
mod executor;
mod job_driver;
mod job_handle;
mod job_settings;
mod listener;
mod metrics;
mod operations;
mod reporting;
mod retrier;
mod round_closure;
mod session_driver;
mod shard_set;
mod shard_totals;
mod supervisor;
mod table_poller;
mod throttle;

pub(crate) use dry_run::DryRunner;
pub(crate) use job_driver::drive_job;
pub(crate) use job_handle::{JobHandle, NodeContext, PreparedJob, PreparedShard};
pub(crate) use listener::listen_for_wakeups;
#[cfg(feature = "admin")]
pub(crate) use metrics::HANDLER_SECONDS;
pub(crate) use metrics::NodeMetrics;
pub(crate) use reporting::TrialSink;
pub(crate) use session_driver::SessionDriver;
pub(crate) use shard_set::{DatabaseLimits, ShardSet};
pub(crate) use shard_totals::update_root_history;
pub(crate) use supervisor::Supervisor;
pub(crate) use table_poller::{MIN_POLLED_TABLES, poll_tables};
pub(crate) use throttle::run_throttle;
