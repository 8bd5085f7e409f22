//! The watcher keeps this node registered and publishes the service's instances.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::api::{self, Host, Request, Response};
use super::client::{Client, REQUEST_TIMEOUT};
use super::identity::InstanceAddress;
use super::{Instance, NacosError};
use crate::config::{NacosConfig, NodeConfig};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A list expires after this time without a successful poll.
const LIST_TTL: Duration = Duration::from_secs(3);

/// Maximum wait at start-up for a server to be ready, and for other workers to restore their
/// metadata.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(4);

/// Replaces `STARTUP_TIMEOUT` while requests time out, which a single slow login would exceed.
const SLOW_STARTUP_TIMEOUT: Duration = Duration::from_secs(30);

/// A handle to the polling task. Dropping it also deregisters, without waiting.
pub(crate) struct Watcher {
    address: SocketAddr,
    instances: watch::Receiver<Option<Vec<Instance>>>,
    stop: DropGuard,
    task: JoinHandle<()>,
}

impl Watcher {
    /// Checks the service, registers and lists. An error leaves nothing registered.
    pub async fn start(
        nacos: &NacosConfig,
        node: &NodeConfig,
        weight: watch::Receiver<f64>,
    ) -> Result<Self, NacosError> {
        let mut client = Client::new(nacos)?;
        let mut retry = StartupRetry::new();
        while let Err(error) = check_service(&mut client, node).await {
            retry.wait_or_fail(error).await?;
        }
        let identity = InstanceAddress::resolve(node, client.get_current_server()).await;
        let identity = identity.map_err(NacosError::Address)?;
        let address = identity.address;
        let mut registration = Registration {
            client,
            identity,
            should_register: node.register,
            weight,
            sent_weight: None,
            was_listed: false,
            state: RegistrationState::Joining(Instant::now()),
        };
        let first = loop {
            let outcome = match registration.start().await {
                Ok(first) => break first,
                Err(error) => retry.wait_or_fail(error).await,
            };
            if let Err(error) = outcome {
                // A request that timed out may have been applied.
                registration.deregister().await;
                return Err(error);
            }
        };
        tracing::info!(%address, service = %nacos.service, registered = node.register, "watching Nacos");

        let (publisher, instances) = watch::channel(Some(first));
        let stop = CancellationToken::new();
        let task = tokio::spawn(registration.run(publisher, stop.clone()));
        Ok(Self {
            address,
            instances,
            stop: stop.drop_guard(),
            task,
        })
    }

    /// This node's instance.
    pub fn get_address(&self) -> SocketAddr {
        self.address
    }

    /// The sorted healthy, enabled instances of the cluster, published after every poll. `None`
    /// while no server responds.
    pub fn subscribe_instances(&self) -> watch::Receiver<Option<Vec<Instance>>> {
        self.instances.clone()
    }

    /// Returns only if the polling task has ended before [`Self::stop`], which means that it panicked.
    pub async fn wait_for_panic(&self) {
        let mut instances = self.subscribe_instances();
        while instances.changed().await.is_ok() {}
    }

    /// Deregisters. If that times out, the instance expires on the server.
    pub async fn stop(self) {
        drop(self.stop);
        if let Err(error) = self.task.await {
            tracing::error!(%error, "the Nacos watcher failed");
        }
    }
}

/// Without `node.port`, rejects a service that has other applications' instances.
async fn check_service(client: &mut Client, node: &NodeConfig) -> Result<(), NacosError> {
    let hosts = client.list_hosts().await?;
    match hosts.iter().find(|host| !host.is_worker()) {
        Some(host) if node.port.is_none() => Err(NacosError::SharedService {
            service: client.nacos.service.clone(),
            instance: format!("{}:{}", host.ip, host.port),
        }),
        _ => Ok(()),
    }
}

/// Decides whether a failed step of start-up is repeated.
pub(super) struct StartupRetry {
    deadline: Instant,
    timeout_deadline: Instant,
}

impl StartupRetry {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            deadline: now + STARTUP_TIMEOUT,
            timeout_deadline: now + SLOW_STARTUP_TIMEOUT,
        }
    }

    /// Waits before the next attempt, or returns `error` if there is to be none.
    pub async fn wait_or_fail(&mut self, error: NacosError) -> Result<(), NacosError> {
        let now = Instant::now();
        if error.is_timeout() && now < self.timeout_deadline {
            tracing::warn!("retrying: {error}");
            self.deadline = now + STARTUP_TIMEOUT;
        }
        let is_temporary =
            error.is_transient() || matches!(error, NacosError::SharedService { .. });
        if !is_temporary || now >= self.deadline.min(self.timeout_deadline) {
            return Err(error);
        }
        sleep(POLL_INTERVAL / 4).await;
        Ok(())
    }
}

/// The last logged state, so that each change is logged once.
#[derive(Clone, Copy, PartialEq)]
enum RegistrationState {
    /// Lists lag behind a registration, so absence is not reported yet.
    Joining(Instant),
    Listed,
    Unlisted,
    Failing,
}

/// Keeps this node's instance registered.
struct Registration {
    client: Client,
    identity: InstanceAddress,
    should_register: bool,
    weight: watch::Receiver<f64>,
    /// The weight last sent to the server; `None` if the instance must be registered again.
    sent_weight: Option<f64>,
    was_listed: bool,
    state: RegistrationState,
}

impl Registration {
    async fn start(&mut self) -> Result<Vec<Instance>, NacosError> {
        if self.should_register {
            self.register().await?;
        }
        let hosts = self.client.list_hosts().await?;
        Ok(api::collect_instances(&hosts, &self.client.nacos.cluster))
    }

    async fn run(
        mut self,
        publisher: watch::Sender<Option<Vec<Instance>>>,
        stop: CancellationToken,
    ) {
        let list_received = Notify::new();
        let publish = |instances| {
            publisher.send_replace(Some(instances));
            list_received.notify_one();
        };
        let ticks = async {
            let mut ticker = interval_at(Instant::now() + POLL_INTERVAL, POLL_INTERVAL);
            ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
            while stop.run_until_cancelled(ticker.tick()).await.is_some() {
                let outcome = self.poll_server(publish).await;
                self.log_state_change(outcome);
            }
        };
        let expire_list = async {
            loop {
                if timeout(LIST_TTL, list_received.notified()).await.is_err() {
                    publisher.send_if_modified(|instances| instances.take().is_some());
                }
            }
        };
        // Let an in-flight request finish: applied after the deregistration, it would register the
        // instance again.
        let stop_timeout = async {
            stop.cancelled().await;
            sleep(REQUEST_TIMEOUT).await;
        };
        tokio::select! {
            () = ticks => {}
            () = expire_list => {}
            () = stop_timeout => {}
        }
        self.deregister().await;
    }

    /// Lists before the heartbeat, so that a lost instance is detected before the heartbeat
    /// recreates it.
    async fn poll_server(&mut self, publish: impl Fn(Vec<Instance>)) -> Result<(), NacosError> {
        let hosts = self.client.list_hosts().await;
        if let Ok(hosts) = &hosts {
            publish(api::collect_instances(hosts, &self.client.nacos.cluster));
        }
        self.detect_lost_instance(hosts.as_deref().unwrap_or_default());
        if self.should_register {
            let heartbeat = Request::Heartbeat(self.identity.address);
            let response = self.client.send_request(heartbeat).await?;
            let unknown = matches!(response, Response::InstanceNotFound);
            // An instance that exists but is not listed was disabled. Registering would enable it.
            let outdated = self.was_listed && self.sent_weight != Some(*self.weight.borrow());
            if unknown || outdated {
                self.register().await?;
            }
        }
        hosts.map(drop)
    }

    /// On a heartbeat for an unknown instance, r-nacos creates one with weight 1 and no metadata.
    fn detect_lost_instance(&mut self, hosts: &[Host]) {
        let cluster = &self.client.nacos.cluster;
        let own_host = hosts
            .iter()
            .find(|host| host.has_address(self.identity.address) && host.is_live_in(cluster));
        let is_auto_created = |host: &Host| {
            !host.is_worker() || (host.weight == 1.0 && self.sent_weight != Some(1.0))
        };
        if !self.was_listed && own_host.is_some_and(is_auto_created) {
            self.sent_weight = None;
        }
        self.was_listed = own_host.is_some();
    }

    async fn register(&mut self) -> Result<(), NacosError> {
        let weight = *self.weight.borrow();
        // r-nacos treats a weight of exactly 1 as "unchanged". `collect_instances` rounds the
        // offset away.
        let is_reset_to_one = weight == 1.0 && self.sent_weight.is_some_and(|sent| sent != 1.0);
        let address = self.identity.address;
        let request = Request::Register {
            address,
            weight: if is_reset_to_one { 1.000_001 } else { weight },
            portless: self.identity.is_portless(),
        };
        self.client.send_request(request).await?;
        tracing::debug!(%address, weight, "registered in Nacos");
        self.sent_weight = Some(weight);
        Ok(())
    }

    fn log_state_change(&mut self, outcome: Result<(), NacosError>) {
        use RegistrationState::{Failing, Joining, Listed, Unlisted};
        let address = self.identity.address;
        let next = match (&outcome, self.state) {
            (Err(_), _) => Failing,
            _ if self.was_listed => Listed,
            (_, Failing) => Joining(Instant::now()),
            (_, Joining(since)) if since.elapsed() < STARTUP_TIMEOUT => self.state,
            _ => Unlisted,
        };
        match (std::mem::replace(&mut self.state, next), next, outcome) {
            (previous, ..) if previous == next => {}
            (.., Err(error)) => tracing::warn!("{error}"),
            (Failing, ..) => tracing::info!("Nacos answers again"),
            (Unlisted, ..) => tracing::info!(%address, "Nacos lists this node again"),
            (_, Unlisted, _) if self.should_register => {
                tracing::warn!(%address, "Nacos does not list this node: it was taken offline, or Nacos lost it");
            }
            (_, Unlisted, _) => tracing::warn!(
                %address,
                "Nacos does not list this node; `node.ip` and `node.port` must be those that the application registers"
            ),
            _ => {}
        }
    }

    async fn deregister(&mut self) {
        if !self.should_register {
            return;
        }
        let request = Request::Deregister(self.identity.address);
        let deregister = self.client.send_request(request);
        match timeout(REQUEST_TIMEOUT + POLL_INTERVAL, deregister).await {
            Ok(Ok(_)) => tracing::debug!("deregistered from Nacos"),
            Ok(Err(error)) => tracing::warn!("{error}"),
            Err(_) => {
                tracing::warn!("deregistration from Nacos timed out; the instance will expire")
            }
        }
    }
}
