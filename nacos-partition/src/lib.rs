//! Share a table's rows among the nodes of a Nacos service, with no lock per row.
//!
//! Put [`partitioned_job`] on a function and call [`start`]. Each process becomes a node, the nodes
//! divide the rows by `key mod count`, and they divide them again when one joins, stops or dies.
//!
//! ```no_run
//! use nacos_partition::partitioned_job;
//!
//! #[derive(sqlx::FromRow)]
//! struct Order {
//!     id: i64,
//!     email: String,
//! }
//!
//! #[partitioned_job(table = "orders", key = "id", filter = "mailed = 0", set = "mailed = 1")]
//! async fn send_receipt(order: Order) {
//!     println!("receipt {} goes to {}", order.id, order.email);
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), nacos_partition::Error> {
//!     nacos_partition::start().await?.run_until_signal().await
//! }
//! ```
//!
//! [`start`] reads its [`Config`] from `Nacos.toml`:
//!
//! ```toml
//! [nacos]   # leave this table out to coordinate through the database alone
//! server_addr = "127.0.0.1:8848"
//! service = "order-jobs"
//!
//! [database]
//! url = "postgres://app@localhost/shop"
//! ```
//!
//! No row is lost: each is handled, or is visibly waiting or parked with its error. A handler may
//! take a database connection, and what it writes there commits exactly once. Its other effects can
//! repeat after a failure or a crash; [`JobContext::idempotency_key`] names the work for that case.
//! The repository's `docs/guarantees.md` has the exact limits, and `docs/jobs.md` every option.
//!
//! # Features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `postgres`, `mysql`, `sqlite` | on | That database. At least one is needed |
//! | `admin` | off | The dashboard and metrics, served at `[admin] listen` |
//! | `cli` | off | The `nacos-partition` command |
//! | `testing` | off | `testing::Trial`, which runs one job in a test |
//! | `redis-lock` | off | `redis_lock::RedisLock`, for things that are not rows |

#[cfg(not(any(feature = "postgres", feature = "mysql", feature = "sqlite")))]
compile_error!("enable at least one of the features `postgres`, `mysql` and `sqlite`");

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;
#[cfg(feature = "admin")]
mod admin;
mod alerts;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod cluster;
mod config;
pub mod control;
mod db;
mod engine;
mod error;
mod job;
#[cfg(test)]
mod layering;
mod model;
mod nacos;
mod node;
#[cfg(feature = "redis-lock")]
pub mod redis_lock;
mod runtime;
#[cfg(test)]
mod simulation;
mod sql;
mod status;
mod storage;
#[cfg(feature = "testing")]
pub mod testing;
mod threads;
mod wake;

pub use cluster::{Member, Slots};
pub use config::{Config, ConfigError};
pub use control::Control;
pub use error::Error;
pub use job::{JobContext, Round, RoundSummary, State};
pub use model::{Key, NodeId, Outcome};
#[doc = include_str!("job/attribute.md")]
pub use nacos_partition_macros::partitioned_job;
pub use node::{
    Builder, DryRunOutcomes, DryRunReport, DryRunRow, Node, builder, start, start_blocking,
};
pub use wake::{Notifier, notify, trigger_sql};

// The attribute names this crate as its users do.
#[cfg(test)]
extern crate self as nacos_partition;
