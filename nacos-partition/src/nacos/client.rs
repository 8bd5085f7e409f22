//! Requests for one service, with failover between the configured servers.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::time::Duration;

use reqwest::Certificate;
use url::Url;

use super::api::{ApiVersion, Host, Request, Response};
use super::error::{NacosError, get_root_cause};
use super::mirror::Mirrors;
use super::server::Server;
use crate::config::NacosConfig;

/// Short enough to fail over before the heartbeat timeout expires.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Client {
    pub nacos: NacosConfig,
    /// The first is used until it fails. Replication lags, so alternating between servers would
    /// return inconsistent lists.
    servers: VecDeque<Server>,
    /// The latest `Request::Register` that succeeded.
    registration: Option<Request>,
    mirrors: Option<Mirrors>,
}

impl Client {
    pub fn new(nacos: &NacosConfig) -> Result<Self, NacosError> {
        // A proxy or a redirect would send the password to a host that is not configured.
        let mut http = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .user_agent(concat!("nacos-partition/", env!("CARGO_PKG_VERSION")))
            .timeout(REQUEST_TIMEOUT);
        if let Some(path) = &nacos.ca_file {
            let roots = read_roots(path).map_err(|cause| NacosError::CaFile {
                path: path.clone(),
                cause,
            })?;
            http = http.tls_certs_only(roots);
        } else if nacos.servers.iter().all(|server| server.scheme() == "http") {
            // Loading the system's roots fails in an image that has none.
            http = http.tls_certs_only([]);
        }
        let http = http.build();
        let http = http.map_err(|error| NacosError::Setup(get_root_cause(&error)))?;
        let create_server = |base: &Url| Server::new(base.clone(), http.clone());
        Ok(Self {
            nacos: nacos.clone(),
            servers: nacos.servers.iter().map(create_server).collect(),
            registration: None,
            mirrors: None,
        })
    }

    /// The server that receives the next request.
    pub fn get_current_server(&self) -> &Url {
        &self.servers[0].base
    }

    pub fn is_using_v3(&self) -> bool {
        self.servers[0].get_api_version() == ApiVersion::V3
    }

    pub async fn list_hosts(&mut self) -> Result<Vec<Host>, NacosError> {
        match self.send_request(Request::List).await? {
            Response::Hosts(hosts) => Ok(hosts),
            _ => unreachable!("a list request returns hosts"),
        }
    }

    /// Tries each server at most once.
    pub async fn send_request(&mut self, request: Request) -> Result<Response, NacosError> {
        let mut failures = Vec::new();
        while failures.len() < self.servers.len() {
            match self.servers[0].send_request(request, &self.nacos).await {
                Ok(answer) => {
                    let current = self.get_current_server();
                    for (server, failure) in failures {
                        tracing::warn!("failed over to Nacos at {current}: {server} {failure}");
                    }
                    self.mirror_write(request).await;
                    return Ok(answer);
                }
                Err(failure) => failures.push((self.get_current_server().clone(), failure)),
            }
            self.servers.rotate_left(1);
        }
        let action = request.describe_action();
        Err(NacosError::Request { action, failures })
    }

    /// Repeats on the other servers a write that the current one has applied through v3.
    async fn mirror_write(&mut self, request: Request) {
        match request {
            Request::Register { .. } => self.registration = Some(request),
            Request::Heartbeat(_) | Request::Deregister(_) => {}
            Request::List | Request::ReadItem => return,
        }
        let current = &self.servers[0];
        if let Some(registration) = self.registration
            && (self.is_using_v3() || self.mirrors.is_some())
        {
            let servers = self.servers.iter().map(Server::clone_without_session);
            let start = || Mirrors::start(servers, &self.nacos, registration, &current.base);
            (self.mirrors.get_or_insert_with(start)).repeat_write(
                request,
                registration,
                &current.base,
            );
        }
        if let Some(mirrors) = self
            .mirrors
            .take_if(|_| matches!(request, Request::Deregister(_)))
        {
            mirrors.stop().await;
        }
    }
}

fn read_roots(path: &Path) -> io::Result<Vec<Certificate>> {
    let roots = Certificate::from_pem_bundle(&std::fs::read(path)?)
        .map_err(|error| io::Error::other(get_root_cause(&error)))?;
    if roots.is_empty() {
        return Err(io::Error::other("it contains no certificate"));
    }
    Ok(roots)
}
