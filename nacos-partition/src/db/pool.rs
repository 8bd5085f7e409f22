//! A connection pool whose size bounds the sessions at the server, abandoned ones included.
//!
//! sqlx's pool takes back a connection that was cancelled during a statement, and spends a round
//! trip on each release.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::TryFutureExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::{Mutex as FifoMutex, Notify, OwnedSemaphorePermit, Semaphore};

use super::session::{PlanTimes, Session, SessionState, TERMINATION_TIMEOUT};
use super::{Connector, DbResult, PooledConnection, StatementResult, run_with_timeout};
use crate::model::JobId;
use crate::sql::Script;
use crate::threads::SERVICE;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How long an expired connection stays in use until the next attempt to replace it.
const REPLACEMENT_RETRY_DELAY: Duration = Duration::from_secs(10);

/// A connection that has been idle for longer is closed at the next trim.
const IDLE_TIMEOUT: Duration = Duration::from_secs(6);
const TRIM_INTERVAL: Duration = Duration::from_secs(3);

/// How long a caller waits for a busy connection before a lightly loaded pool opens another.
const GROWTH_DELAY: Duration = Duration::from_millis(100);

/// Minimum time between connection attempts while the server is at its connection limit.
const CONNECT_RETRY_DELAY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Leases and claims. The connection stays open.
    Coordination,
    /// The library's short statements. The number of connections follows the load.
    Statements,
    /// Handlers' transactions. A caller gets a new connection without delay.
    Handlers,
}

#[derive(Clone)]
pub(crate) struct Pool(Arc<PoolInner>);

pub(super) struct PoolInner {
    pub connector: Connector,
    pub purpose: Purpose,
    /// Terminates this pool's abandoned sessions.
    pub control: Option<Pool>,
    size: usize,
    permits: Arc<Semaphore>,
    /// Each job has at most one caller waiting for `permits`, so that jobs alternate.
    job_queues: Mutex<FxHashMap<JobId, Arc<FifoMutex<()>>>>,
    /// Held by the one caller that waits for `state_changed`.
    checkout_queue: FifoMutex<()>,
    state: Mutex<State>,
    state_changed: Notify,
    /// Shared by a node's pools: one of them has no connection, and the server refuses a new one.
    is_starved: Arc<AtomicBool>,
}

struct State {
    /// With the time of each release, oldest first.
    idle: Vec<(Session, PlanTimes, Instant)>,
    /// Connections that are borrowed, being opened or being cleaned up.
    busy_count: usize,
    cleanup_count: usize,
    /// The cleanups that are expected to return their connection.
    reset_count: usize,
    /// Exponential moving average of `busy_count`, with a time constant of one second.
    load: f64,
    load_updated_at: Instant,
    /// Set while the server is at its connection limit.
    next_connect_at: Option<Instant>,
}

impl State {
    /// Updates `load`, and returns the size at which connections are busy a third of the time.
    fn update_target_size(&mut self, now: Instant) -> usize {
        let elapsed = now - std::mem::replace(&mut self.load_updated_at, now);
        let busy_count = self.busy_count as f64;
        self.load = busy_count + (self.load - busy_count) * (-elapsed.as_secs_f64()).exp();
        (self.load * 3.0) as usize + 1
    }
}

impl Pool {
    /// A coordination pool of one connection, which is opened on first use.
    pub fn new(connector: Connector) -> Self {
        Self::create_pool(connector, 1, Purpose::Coordination, None)
    }

    /// Another pool of the same node, whose abandoned sessions `self` terminates.
    pub fn create_dependent(&self, connector: Connector, size: u32, purpose: Purpose) -> Self {
        let pool = Self::create_pool(connector, size, purpose, Some(self.clone()));
        if purpose != Purpose::Coordination {
            SERVICE.spawn(trim_periodically(Arc::downgrade(&pool.0)));
        }
        pool
    }

    fn create_pool(
        connector: Connector,
        size: u32,
        purpose: Purpose,
        control: Option<Self>,
    ) -> Self {
        Self(Arc::new(PoolInner {
            connector,
            purpose,
            is_starved: (control.as_ref()).map_or_else(Arc::default, |c| c.0.is_starved.clone()),
            control,
            size: size as usize,
            permits: Arc::new(Semaphore::new(size as usize)),
            job_queues: Mutex::default(),
            checkout_queue: FifoMutex::default(),
            state: Mutex::new(State {
                idle: Vec::new(),
                busy_count: 0,
                cleanup_count: 0,
                reset_count: 0,
                // A node that starts on a backlog needs no ramp-up.
                load: 1.0,
                load_updated_at: Instant::now(),
                next_connect_at: None,
            }),
            state_changed: Notify::new(),
        }))
    }

    pub fn get_size(&self) -> usize {
        self.0.size
    }

    /// Waits for a connection in FIFO order, without a timeout.
    pub async fn acquire(&self) -> DbResult<PooledConnection> {
        self.check_out(self.acquire_permit().await).await
    }

    /// Like [`acquire`](Self::acquire), but serves the waiting jobs round-robin.
    pub async fn acquire_for_job(&self, job_id: JobId) -> DbResult<PooledConnection> {
        let permit = match self.0.permits.clone().try_acquire_owned() {
            Ok(permit) => permit,
            Err(_) => {
                let queue = self.0.job_queues.lock().entry(job_id).or_default().clone();
                let _head = queue.lock().await;
                self.acquire_permit().await
            }
        };
        self.check_out(permit).await
    }

    async fn acquire_permit(&self) -> OwnedSemaphorePermit {
        let permit = self.0.permits.clone().acquire_owned().await;
        permit.expect("the semaphore is never closed")
    }

    async fn check_out(&self, mut permit: OwnedSemaphorePermit) -> DbResult<PooledConnection> {
        let pool = &self.0;
        loop {
            let idle = self.reserve_connection().await;
            let mut checkout = Checkout {
                pool: pool.clone(),
                permit: Some(permit),
                is_resetting: None,
            };
            if let Some((mut session, plan_times, released_at)) = idle {
                if session.is_expired()
                    && let Some(replacement) = self.replace_expired_session(&mut session).await
                {
                    Box::pin(session.close()).await;
                    let plan_times = PlanTimes::default();
                    return Ok(PooledConnection::new(replacement, plan_times, checkout));
                }
                let state = match session.is_expired() {
                    true => SessionState::Outdated,
                    false => session.check(&pool.connector, released_at).await?,
                };
                match state {
                    SessionState::Usable => {
                        return Ok(PooledConnection::new(session, plan_times, checkout));
                    }
                    SessionState::Outdated => Box::pin(session.close()).await,
                    // The other connections have been idle for longer.
                    SessionState::Broken => pool.state.lock().idle.clear(),
                }
            }
            let error = match self.open_session().await {
                Ok(session) => {
                    pool.state.lock().next_connect_at = None;
                    pool.state_changed.notify_one();
                    let plan_times = PlanTimes::default();
                    return Ok(PooledConnection::new(session, plan_times, checkout));
                }
                Err(error) if error.is_connection_limit() => error,
                Err(error) => return Err(error),
            };
            permit = checkout.permit.take().expect("set above");
            drop(checkout);
            let mut state = pool.state.lock();
            state.next_connect_at = Some(Instant::now() + CONNECT_RETRY_DELAY);
            if state.busy_count + state.idle.len() == 0 {
                pool.is_starved.store(true, Ordering::Relaxed);
                return Err(error);
            }
            let error = error.to_string();
            tracing::debug!(error, "connection refused; waiting for an open connection");
        }
    }

    /// Opens the replacement of `session`, if the pool has room for both. A refused login, as after
    /// a password's rotation, must not end a working session, so `session` then expires later.
    /// That is also the case in a coordination pool, which replaces it in the background.
    async fn replace_expired_session(&self, session: &mut Session) -> Option<Session> {
        let log_error = |error: &super::DbError| tracing::debug!(%error, "could not replace an expired connection");
        let replacement = if self.0.purpose == Purpose::Coordination {
            SERVICE.spawn(replace_session(self.clone()).inspect_err(log_error));
            None
        } else {
            let _spare = self.try_reserve_spare()?;
            self.open_session().await.inspect_err(log_error).ok()
        };
        session.expires_at = Some(Instant::now() + REPLACEMENT_RETRY_DELAY);
        replacement
    }

    async fn open_session(&self) -> DbResult<Session> {
        // Boxed, or each future that borrows a connection would include a TLS handshake.
        let connect = Box::pin(self.0.connector.open_session());
        run_with_timeout(CONNECT_TIMEOUT, connect).await
    }

    /// Counts one more connection, unless the pool has as many as its size.
    fn try_reserve_spare(&self) -> Option<Checkout> {
        let permit = self.0.permits.clone().try_acquire_owned().ok()?;
        let mut state = self.0.state.lock();
        (state.busy_count + state.idle.len() < self.0.size).then(|| {
            state.busy_count += 1;
            Checkout {
                pool: self.0.clone(),
                permit: Some(permit),
                is_resetting: None,
            }
        })
    }

    /// Increments `busy_count`. Returns an idle connection, or `None` if the caller may open one.
    async fn reserve_connection(&self) -> Option<(Session, PlanTimes, Instant)> {
        let (pool, requested_at) = (&self.0, Instant::now());
        let _head = pool.checkout_queue.lock().await;
        loop {
            let connect_at = {
                let (mut state, now) = (pool.state.lock(), Instant::now());
                let has_target_size = state.busy_count >= state.update_target_size(now);
                let prefers_waiting = state.reset_count > 0
                    || (pool.purpose == Purpose::Statements && has_target_size);
                let delayed_until = prefers_waiting.then(|| requested_at + GROWTH_DELAY);
                match delayed_until.max(state.next_connect_at) {
                    Some(connect_at) if connect_at > now && state.idle.is_empty() => connect_at,
                    _ => {
                        if state.idle.is_empty() && state.next_connect_at.is_some() {
                            state.next_connect_at = Some(now + CONNECT_RETRY_DELAY);
                        }
                        state.busy_count += 1;
                        return state.idle.pop();
                    }
                }
            };
            let changed = pool.state_changed.notified();
            let _ = tokio::time::timeout_at(connect_at.into(), changed).await;
        }
    }

    /// Runs a script that leaves no transaction open.
    pub async fn run(&self, script: Script) -> DbResult<Vec<StatementResult>> {
        let mut conn = self.acquire().await?;
        let results = conn.run_standalone(script).await?;
        conn.release();
        Ok(results)
    }

    /// Like [`run`](Self::run), for the result of the last statement.
    pub async fn query(&self, script: impl Into<Script>) -> DbResult<StatementResult> {
        Ok(self.run(script.into()).await?.pop().unwrap_or_default())
    }

    /// Waits for running cleanups, then closes the idle connections.
    pub async fn close(&self) {
        let deadline = Instant::now() + TERMINATION_TIMEOUT;
        while self.0.state.lock().cleanup_count > 0 && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let idle = std::mem::take(&mut self.0.state.lock().idle);
        join_all(idle.into_iter().map(|(session, ..)| session.close())).await;
    }
}

/// Replaces the connection of a coordination pool once another is open, so that neither a slow
/// nor a refused login delays a lease renewal.
async fn replace_session(pool: Pool) -> DbResult<()> {
    let session = pool.open_session().await?;
    let permit = pool.acquire_permit().await;
    let idle = vec![(session, PlanTimes::default(), Instant::now())];
    let replaced = std::mem::replace(&mut pool.0.state.lock().idle, idle);
    drop(permit);
    join_all(replaced.into_iter().map(|(session, ..)| session.close())).await;
    Ok(())
}

/// Closes surplus idle connections until the pool is dropped.
async fn trim_periodically(pool: Weak<PoolInner>) {
    loop {
        tokio::time::sleep(TRIM_INTERVAL).await;
        let Some(pool) = pool.upgrade() else {
            return;
        };
        let (mut state, now) = (pool.state.lock(), Instant::now());
        let mut surplus_count = (state.idle).partition_point(|(.., at)| now - *at > IDLE_TIMEOUT);
        // Jobs that poll simultaneously would keep each connection below `IDLE_TIMEOUT`.
        if pool.purpose == Purpose::Statements {
            let target_size = state.update_target_size(now);
            let needed_count = target_size.saturating_sub(state.busy_count);
            surplus_count = surplus_count.max(state.idle.len().saturating_sub(needed_count));
        }
        for (session, ..) in state.idle.drain(..surplus_count) {
            SERVICE.spawn(session.close());
        }
    }
}

/// One unit of a pool's `busy_count`, with its permit.
pub(super) struct Checkout {
    pub pool: Arc<PoolInner>,
    permit: Option<OwnedSemaphorePermit>,
    /// Set during a cleanup: whether it is a reset or a termination.
    is_resetting: Option<bool>,
}

impl Checkout {
    pub fn begin_cleanup(&mut self, is_reset: bool) {
        let mut state = self.pool.state.lock();
        let previous = self.is_resetting.replace(is_reset);
        state.cleanup_count += usize::from(previous.is_none());
        state.reset_count += usize::from(is_reset);
        state.reset_count -= usize::from(previous == Some(true));
    }

    pub fn return_session(self, session: Session, plan_times: PlanTimes) {
        let (mut state, now) = (self.pool.state.lock(), Instant::now());
        let has_other_connections = state.busy_count + state.idle.len() > 1;
        if has_other_connections && self.pool.is_starved.swap(false, Ordering::Relaxed) {
            // The starved pool retries first, and gets the server's free slot.
            state.next_connect_at = Some(now + 3 * CONNECT_RETRY_DELAY);
            SERVICE.spawn(session.close());
        } else {
            state.idle.push((session, plan_times, now));
        }
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        state.update_target_size(Instant::now());
        state.busy_count -= 1;
        state.cleanup_count -= usize::from(self.is_resetting.is_some());
        state.reset_count -= usize::from(self.is_resetting == Some(true));
        drop(state);
        self.pool.state_changed.notify_one();
    }
}
