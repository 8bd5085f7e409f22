//! The loop on the coordinator's thread: it executes the session's commands and returns their results.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::reporting::LogLimiter;
use super::retrier::Retrier;
use super::{JobHandle, NodeMetrics};
use crate::cluster::{Claim, NodeProfile, Session, SessionCommand, SessionEvent, SessionResponse};
use crate::db::{DbResult, run_with_timeout};
use crate::model::{ErrorKind, JobId, NodeId};
use crate::nacos::{Instance, Watcher};
use crate::storage::{Database, EvictedNode, STARTUP_TIMEOUT};
use crate::threads::SERVICE;

const EVICTION_RECORD_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct SessionDriver {
    pub jobs: Vec<Arc<JobHandle>>,
    /// Makes the session read the cluster now.
    pub refresh_signal: Arc<Notify>,
    /// Cancelled when the cluster has been read for the first time.
    pub first_read: CancellationToken,
    session: Mutex<Session<Arc<JobHandle>>>,
    pub database: Arc<Database>,
    lease: Duration,
    weight: watch::Receiver<f64>,
    nacos_instances: Option<watch::Receiver<Option<Vec<Instance>>>>,
    claim_retrier: tokio::sync::Mutex<Retrier>,
    metrics: Arc<NodeMetrics>,
    warnings: LogLimiter,
}

impl SessionDriver {
    pub fn new(
        database: Arc<Database>,
        jobs: Vec<Arc<JobHandle>>,
        refresh_signal: Arc<Notify>,
        lease: Duration,
        weight: watch::Receiver<f64>,
        watcher: Option<&Watcher>,
        metrics: Arc<NodeMetrics>,
    ) -> Self {
        let profile = NodeProfile {
            lease_ms: lease.as_millis() as u64,
            address: watcher.map(Watcher::get_address),
            weight: *weight.borrow(),
            view: None,
        };
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        Self {
            session: Mutex::new(Session::new(
                jobs.clone(),
                profile,
                high ^ low,
                Instant::now(),
            )),
            jobs,
            refresh_signal,
            first_read: CancellationToken::new(),
            database,
            lease,
            weight,
            nacos_instances: watcher.map(Watcher::subscribe_instances),
            claim_retrier: tokio::sync::Mutex::default(),
            metrics,
            warnings: LogLimiter::default(),
        }
    }

    pub fn get_node_id(&self) -> Option<NodeId> {
        Some(self.session.lock().get_current_lease()?.0)
    }

    pub fn has_lease(&self) -> bool {
        let lease = self.session.lock().get_current_lease();
        lease.is_some_and(|(_, expiry)| Instant::now() < expiry)
    }

    /// The first join, whose failure is an error of start-up.
    pub async fn join_cluster(&self) -> DbResult<()> {
        let command = self.session.lock().poll_command(Instant::now());
        let Some((node, SessionCommand::Join(profile, claims))) = command else {
            unreachable!("a new session joins first");
        };
        self.insert_lease(node, &profile, &claims).await?;
        self.handle_event(SessionEvent::Response(
            node,
            SessionResponse::Joined(Some(())),
        ));
        Ok(())
    }

    /// Ends the session. With `releases_lease`, the other nodes need not wait for its expiry.
    pub async fn leave_cluster(&self, releases_lease: bool) {
        let node = self.session.lock().detach_node(Instant::now());
        if let Some(node) = node.filter(|_| releases_lease) {
            self.check_result(
                "release the lease",
                run_with_timeout(self.lease, self.database.get_leases().leave_cluster(node)).await,
            );
        }
    }

    /// Never returns.
    pub async fn run_session(&self) {
        let (mut operations, mut had_lease) = (FuturesUnordered::new(), true);
        let (mut weight, mut instances) = (self.weight.clone(), self.nacos_instances.clone());
        weight.mark_changed();
        self.metrics.count_lease_lapses(0);
        loop {
            if weight.has_changed().unwrap_or(false)
                || instances
                    .as_ref()
                    .is_some_and(|it| it.has_changed().unwrap_or(false))
            {
                let nacos_weights = instances
                    .as_mut()
                    .and_then(|it| self.read_nacos_weights(it));
                self.handle_event(SessionEvent::WeightsChanged(
                    *weight.borrow_and_update(),
                    nacos_weights,
                ));
            }
            let (deadline, now) = {
                let (mut session, now) = (self.session.lock(), Instant::now());
                while let Some((node, command)) = session.poll_command(now) {
                    if matches!(command, SessionCommand::Join(..)) {
                        operations.clear();
                    }
                    operations.push(async move {
                        SessionEvent::Response(node, self.execute_command(node, command).await)
                    });
                }
                (session.get_next_deadline(), now)
            };
            if std::mem::replace(&mut had_lease, self.has_lease())
                && !had_lease
                && let Some(node) = self.get_node_id()
            {
                self.metrics.count_lease_lapses(1);
                let database = self.database.config.name.as_deref();
                tracing::warn!(%node, database, "the lease has lapsed; no row starts until it is renewed");
            }
            tokio::select! {
                Some(event) = operations.next() => self.handle_event(event),
                () = self.refresh_signal.notified() => self.handle_event(SessionEvent::RefreshRequested),
                () = tokio::time::sleep_until(deadline.unwrap_or(now + self.lease / 12).into()) => {}
            }
        }
    }

    fn handle_event(&self, event: SessionEvent) {
        let is_snapshot = matches!(
            event,
            SessionEvent::Response(_, SessionResponse::ClusterRead(Some(_)))
        );
        self.session.lock().handle_event(event, Instant::now());
        if is_snapshot {
            self.first_read.cancel();
        }
    }

    fn read_nacos_weights(
        &self,
        instances: &mut watch::Receiver<Option<Vec<Instance>>>,
    ) -> Option<BTreeMap<SocketAddr, f64>> {
        let instances = instances.borrow_and_update();
        self.metrics.set_nacos_reachable(instances.is_some());
        let build_entry =
            |it: &Instance| Some((SocketAddr::new(it.ip.parse().ok()?, it.port), it.weight));
        Some(instances.as_ref()?.iter().filter_map(build_entry).collect())
    }

    async fn execute_command(&self, node: NodeId, command: SessionCommand) -> SessionResponse {
        use SessionResponse as Response;
        let database = &self.database;
        let build_lease_response = |result| match self.check_result("renew the lease", result) {
            Some(None) => Response::Evicted,
            peers => Response::LeasesRead(peers.flatten()),
        };
        match command {
            SessionCommand::Join(profile, claims) => Response::Joined(self.check_result(
                "join the cluster",
                self.insert_lease(node, &profile, &claims).await,
            )),
            SessionCommand::RenewLease(renewal, timeout) => build_lease_response(
                run_with_timeout(timeout, database.get_leases().renew_lease(node, &renewal)).await,
            ),
            SessionCommand::ReadLeases(timeout) => build_lease_response(
                run_with_timeout(timeout, database.get_leases().read_leases(node)).await,
            ),
            SessionCommand::EvictPeer(node, counter) => {
                let result = self.check_result(
                    "evict a node",
                    run_with_timeout(
                        self.lease / 3,
                        database.get_leases().evict_node(node, counter),
                    )
                    .await,
                );
                Response::PeerEvicted(result.map(|evicted| {
                    if let Some(evicted) = evicted {
                        let host = evicted.profile.label.host.as_deref();
                        tracing::warn!(%node, host, "evicted a node that has stopped renewing its lease");
                        SERVICE.spawn(record_eviction(database.clone(), evicted));
                    }
                }))
            }
            SessionCommand::ReadCluster => {
                let tables = Vec::from_iter(self.jobs.iter().map(|job| &job.prepared.table));
                Response::ClusterRead(
                    self.run_claim_operation(
                        database.get_claims().read_snapshot_with_repair(&tables),
                    )
                    .await,
                )
            }
            SessionCommand::WriteClaims(writes) => match self
                .run_claim_operation(database.get_claims().write_claims(node, &writes))
                .await
            {
                Some(false) => Response::Evicted,
                result => Response::ClaimsWritten(result.map(drop)),
            },
            SessionCommand::DrawTokens(jobs) => Response::TokensDrawn(
                self.run_claim_operation(database.get_jobs().draw_tokens(&jobs))
                    .await,
            ),
            SessionCommand::DeleteReservations(node) => {
                let deletion = database.get_leases().delete_lease(node);
                Response::RecordsDeleted(self.run_claim_operation(deletion).await)
            }
            SessionCommand::DeleteEvictedClaims(node) => {
                // Each claim takes one statement.
                let timeout = Duration::from_millis(2000 + 2 * self.jobs.len() as u64);
                Response::RecordsDeleted(
                    match run_with_timeout(
                        timeout,
                        database.get_claims().delete_evicted_claims(node),
                    )
                    .await
                    {
                        // One of its completions is still open. The next cycle tries again.
                        Err(error) if error.get_kind() == ErrorKind::LockConflict => None,
                        result => self.check_result("delete an evicted node's claims", result),
                    },
                )
            }
        }
    }

    async fn insert_lease(
        &self,
        node: NodeId,
        profile: &NodeProfile,
        claims: &[(JobId, Claim)],
    ) -> DbResult<()> {
        let result = run_with_timeout(
            self.lease.max(STARTUP_TIMEOUT),
            self.database
                .get_leases()
                .join_cluster(node, profile, claims),
        )
        .await;
        if result.is_err() {
            run_with_timeout(
                Duration::from_secs(1),
                self.database.get_leases().leave_cluster(node),
            )
            .await
            .ok();
        }
        result
    }

    async fn run_claim_operation<T>(
        &self,
        operation: impl Future<Output = DbResult<T>>,
    ) -> Option<T> {
        let result = self.claim_retrier.lock().await.run_attempt(operation).await;
        self.check_result("read or write the claims", result)
    }

    fn check_result<T>(&self, step: &str, result: DbResult<T>) -> Option<T> {
        if let Err(error) = &result
            && let Some(unlogged) = self.warnings.admit_message()
        {
            let database = self.database.config.name.as_deref();
            tracing::warn!(
                unlogged,
                database,
                "could not {step}: {}",
                error.to_string()
            );
        }
        result.ok()
    }
}

/// Runs apart from the session, so that no takeover waits for it. `status` lists the nodes of
/// `[database]` alone.
async fn record_eviction(database: Arc<Database>, node: EvictedNode) {
    let insert = database.get_leases().record_eviction(&node);
    if database.config.name.is_none()
        && let Err(error) = run_with_timeout(EVICTION_RECORD_TIMEOUT, insert).await
    {
        tracing::warn!(node = %node.id, "could not record the eviction in nacos_partition_evictions: {error}");
    }
}
