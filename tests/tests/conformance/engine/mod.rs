//! When the engine reads, starts and throttles rows, and when it considers a job finished.

mod cancellation;
mod circuit_breaker;
mod dependent_jobs;
mod old_rows;
mod stale_rows;
