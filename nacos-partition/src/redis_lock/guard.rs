//! A held lock. One task for each server acquires, renews and releases the key, so a slow server
//! delays no other, and a release is ordered after the preceding request.

use std::fmt;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{OnceCell, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use super::Error;
use super::fencing::draw_token;
use super::quorum::{Quorum, Vote, get_majority};
use super::request::{LockAttempt, Request};
use super::server::Server;

/// A held lock, which renews itself in the background and is released when dropped.
///
/// Both need the tokio runtime to be running. Before a process exits, call [`release`](Self::release).
#[must_use = "the lock is released when its guard is dropped"]
pub struct Guard {
    attempt: Arc<LockAttempt>,
    /// Dropping this signals the renewal tasks to release the key.
    quorum: watch::Receiver<Quorum>,
    renewal_tasks: Vec<JoinHandle<bool>>,
    servers: Vec<Arc<Server>>,
    fencing_token: OnceCell<u64>,
}

impl Guard {
    pub(super) async fn acquire(
        servers: &[Arc<Server>],
        attempt: LockAttempt,
    ) -> Result<Option<Self>, Error> {
        let attempt = Arc::new(attempt);
        let (votes, mut quorum) = watch::channel(Quorum::new(servers.len()));
        let mut renewal_tasks = Vec::new();
        for (index, server) in servers.iter().enumerate() {
            let task = run_renewal_task(server.clone(), index, attempt.clone(), votes.clone());
            renewal_tasks.push(tokio::spawn(task));
        }
        drop(votes);
        loop {
            let result = quorum.borrow_and_update().get_result(Instant::now());
            if let Some(acquired) = result {
                return Ok(acquired?.then(|| Self {
                    attempt,
                    quorum,
                    renewal_tasks,
                    servers: servers.to_vec(),
                    fencing_token: OnceCell::new(),
                }));
            }
            let stopped = |_| Error::Unavailable("the tokio runtime is shutting down".to_owned());
            quorum.changed().await.map_err(stopped)?;
        }
    }

    /// Whether the lock is still valid. Once false, it stays false.
    pub fn is_held(&self) -> bool {
        !self.quorum.borrow().is_lost(Instant::now())
    }

    /// A number that is higher than that of every earlier holder of this lock. A resource that
    /// stores the highest one it has seen can refuse a former holder's late write.
    ///
    /// The first successful call draws it from Redis, and later calls return the same number. It
    /// fails with [`Error::Lost`] if the lock is lost before then.
    pub async fn fetch_fencing_token(&self) -> Result<u64, Error> {
        let draw = || async {
            let token = draw_token(&self.servers, &self.attempt).await?;
            // After the loss, the next holder may already have drawn a lower one.
            self.is_held().then_some(token).ok_or(Error::Lost)
        };
        self.fencing_token.get_or_try_init(draw).await.copied()
    }

    /// Completes when the lock is lost: its key was found gone or replaced, or nine tenths of
    /// the TTL have passed since the last successful renewal was sent.
    pub async fn lost(&self) {
        let mut quorum = self.quorum.clone();
        while self.is_held() {
            let deadline = quorum.borrow_and_update().get_deadline();
            let deadline = deadline.unwrap_or_else(Instant::now);
            if let Ok(Err(_tasks_finished)) = timeout_at(deadline, quorum.changed()).await {
                tokio::time::sleep_until(deadline).await;
            }
        }
    }

    /// Releases the lock now, and returns whether it was held to the end and a majority confirmed
    /// the release. A key that could not be removed expires by itself.
    pub async fn release(self) -> bool {
        let held = self.is_held();
        let majority = get_majority(self.renewal_tasks.len());
        drop(self.quorum);
        let responses = FuturesUnordered::from_iter(self.renewal_tasks);
        let confirmations =
            responses.filter(|response| std::future::ready(matches!(response, Ok(true))));
        confirmations.take(majority).count().await == majority && held
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut guard = formatter.debug_struct("Guard");
        guard
            .field("name", &self.attempt.name)
            .field("held", &self.is_held())
            .finish()
    }
}

/// Renews the key on `server` until the guard is dropped. Returns whether it then deleted the key.
async fn run_renewal_task(
    server: Arc<Server>,
    index: usize,
    attempt: Arc<LockAttempt>,
    quorum: watch::Sender<Quorum>,
) -> bool {
    let mut request = Request::Acquire;
    let mut may_own_key = false;
    while !quorum.is_closed() && !quorum.borrow().is_lost(Instant::now()) {
        let sent_at = Instant::now();
        let response = server.send_request(request, &attempt).await;
        may_own_key = !matches!(response, Ok(0));
        // Retry after a denial or an error, so that the lock does not depend on a minimal majority.
        let mut delay = attempt.get_renewal_interval();
        let vote;
        (vote, request) = match response {
            Ok(1..) => {
                let expiry = sent_at + attempt.get_validity();
                (Vote::Granted(expiry), Request::Renew)
            }
            Ok(0) => (Vote::Denied, Request::Reacquire),
            Err(cause) => {
                tracing::debug!(lock = attempt.name, "{request:?} failed on {cause}");
                delay /= 8;
                (Vote::Failed(cause.to_string()), request.to_retry())
            }
        };
        quorum.send_modify(|quorum| quorum.record_vote(index, vote, Instant::now()));
        let _ = timeout_at(sent_at + delay, quorum.closed()).await;
    }
    // Even a lost lock is not released early: its holder may still be stopping.
    quorum.closed().await;
    let release = server.send_request(Request::Release, &attempt);
    may_own_key && matches!(release.await, Ok(1..))
}
