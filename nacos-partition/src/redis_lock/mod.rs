//! A Redis lock, for resources other than table rows. Partitioned jobs never use it.
//!
//! ```no_run
//! use std::time::Duration;
//! use nacos_partition::redis_lock::RedisLock;
//!
//! # async fn rebuild_index() {}
//! # async fn example() -> anyhow::Result<()> {
//! let locks = RedisLock::connect(["redis://127.0.0.1:6379"]).await?;
//! if let Some(guard) = locks.try_acquire("search-index", Duration::from_secs(30)).await? {
//!     tokio::select! {
//!         () = rebuild_index() => {}
//!         () = guard.lost() => anyhow::bail!("lost the lock"),
//!     }
//!     guard.release().await;
//! }
//! # Ok(())
//! # }
//! ```

mod cache;
mod discovery;
mod endpoint;
mod fencing;
mod guard;
mod options;
mod quorum;
mod request;
mod server;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::model::Backoff;
pub use guard::Guard;
pub use options::ConnectOptions;
use request::LockAttempt;
use server::Server;

const TTL_RANGE: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(24 * 3600);
const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(100));

/// A failed lock request. A lock that another process holds is not an error.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument is invalid. A retry cannot succeed.
    #[error("{0}")]
    Invalid(String),
    /// Fewer than a majority of the servers confirmed the request in time. A retry may succeed.
    #[error("no majority of the Redis servers is usable; check that they run, and their URLs: {0}")]
    Unavailable(String),
    /// The lock was lost before its fencing token was drawn.
    #[error("the lock was lost before its fencing token was drawn")]
    Lost,
}

impl From<endpoint::ServerError> for Error {
    fn from(error: endpoint::ServerError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

/// Takes locks on one Redis primary, on a majority of several, or in a Cluster. Clones share their connections.
#[derive(Clone, Debug)]
pub struct RedisLock {
    servers: Vec<Arc<Server>>,
}

impl RedisLock {
    /// Connects to independent primaries, to the Sentinels of one primary, or to nodes of one
    /// Cluster. Each URL is `redis://[[user]:password@]host[:port][/db]`, or `rediss://` for TLS.
    /// [`ConnectOptions`] has more settings.
    ///
    /// A majority of independent primaries must be reachable now, or one Sentinel or Cluster node.
    /// The others are used once they are reachable.
    pub async fn connect(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        ConnectOptions::new().connect(urls).await
    }

    /// Takes the lock whose key is `name`, or returns `None` if it is taken.
    ///
    /// `ttl`, from 100 ms to 24 h, is the time until the lock expires after its holder crashes. If
    /// this future is dropped, any keys that it acquired are released.
    pub async fn try_acquire(&self, name: &str, ttl: Duration) -> Result<Option<Guard>, Error> {
        if !TTL_RANGE.contains(&ttl) {
            return Err(Error::Invalid(format!(
                "a lock's ttl must be from 100 ms to 24 h, not {ttl:?}"
            )));
        }
        Guard::acquire(&self.servers, LockAttempt::new(name, ttl)).await
    }

    /// Repeats [`try_acquire`](Self::try_acquire) until it succeeds or `wait` has passed, also
    /// through an outage, and returns the last attempt's result. Waiters are served in no order.
    pub async fn acquire(
        &self,
        name: &str,
        ttl: Duration,
        wait: Duration,
    ) -> Result<Option<Guard>, Error> {
        let (start, mut attempt_count) = (Instant::now(), 0u32);
        loop {
            let result = self.try_acquire(name, ttl).await;
            let remaining = wait.saturating_sub(start.elapsed());
            if remaining.is_zero() || matches!(result, Ok(Some(_)) | Err(Error::Invalid(_))) {
                return result;
            }
            attempt_count = attempt_count.saturating_add(1);
            let delay = RETRY_BACKOFF.get_delay(attempt_count);
            // Jitter keeps clients that each acquired a minority from colliding again.
            tokio::time::sleep(delay.mul_f64(fastrand::f64()).min(remaining)).await;
        }
    }
}
