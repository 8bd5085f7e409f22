//! Client-side timeouts.

use std::time::Duration;

use super::{DbError, DbResult};

/// Drops `operation` after `timeout`. See [`PooledConnection`](super::PooledConnection) for a
/// connection that it holds.
pub(crate) async fn run_with_timeout<T>(
    timeout: Duration,
    operation: impl Future<Output = DbResult<T>>,
) -> DbResult<T> {
    let result = tokio::time::timeout(timeout, operation).await;
    result.unwrap_or(Err(DbError::ClientTimeout(timeout)))
}
