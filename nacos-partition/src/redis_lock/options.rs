//! Turns URLs and options into servers, by asking each address what it is.

use std::fmt;
use std::sync::Arc;

use futures_util::future::join_all;
use redis::io::tcp::TcpSettings;
use redis::{
    Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo,
    RedisConnectionInfo, RedisResult, TlsCertificates,
};

use super::discovery::{Discovery, SentinelRecord};
use super::endpoint::{Endpoint, Role, ServerError};
use super::quorum::get_majority;
use super::server::{MAX_TIMEOUT, Server, Topology, run_with_timeout};
use super::{Error, RedisLock};

/// Settings that a URL cannot hold. [`RedisLock::connect`] uses the defaults.
#[derive(Clone, Default)]
#[must_use]
pub struct ConnectOptions {
    master_name: Option<String>,
    sentinel_login: RedisConnectionInfo,
    ca_certificates: Option<Vec<u8>>,
    client_certificate: Option<ClientTlsConfig>,
    replica_count: Option<usize>,
}

impl ConnectOptions {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// The URLs are those of Sentinels that monitor the primary under this name. The first URL's
    /// login and database then apply to the primary, and not to the Sentinels.
    pub fn with_master_name(mut self, name: impl Into<String>) -> Self {
        self.master_name = Some(name.into());
        self
    }

    /// The Sentinels' own login, for [`with_master_name`](Self::with_master_name).
    pub fn with_sentinel_login(mut self, username: Option<&str>, password: &str) -> Self {
        let login = RedisConnectionInfo::default().set_password(password);
        self.sentinel_login = username
            .into_iter()
            .fold(login, RedisConnectionInfo::set_username);
        self
    }

    /// Trusts only these CAs, in PEM format, in place of the system's. Needs `rediss://` URLs.
    pub fn with_ca_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.ca_certificates = Some(pem.into());
        self
    }

    /// Presents this certificate chain, with its private key, both in PEM format. Needs
    /// `rediss://` URLs.
    pub fn with_client_certificate(
        mut self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.client_certificate = Some(ClientTlsConfig {
            client_cert: chain.into(),
            client_key: key.into(),
        });
        self
    }

    /// Waits for this many replicas of each primary, in place of all that are detected. With fewer
    /// than all, a failover can admit a second holder.
    pub fn with_replica_count(mut self, count: usize) -> Self {
        self.replica_count = Some(count);
        self
    }

    /// Like [`RedisLock::connect`], with these options.
    pub async fn connect(
        &self,
        urls: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<RedisLock, Error> {
        let clients = self.build_clients(urls)?;
        let endpoints: Vec<_> = clients
            .iter()
            .map(|client| self.build_endpoint(client))
            .collect();
        let read_roles = endpoints
            .iter()
            .map(|it| run_with_timeout(MAX_TIMEOUT, || it.get_address(), it.read_role()));
        let responses = join_all(read_roles).await;
        let failures = responses.iter().filter_map(|it| it.as_ref().err());
        let failures = Vec::from_iter(failures.map(ServerError::to_string));
        let mut reachable = Vec::new();
        for (endpoint, role) in endpoints.iter().zip(&responses) {
            reachable.extend(role.as_ref().map(|role| (endpoint, *role)));
        }
        let role = self.check_roles(&reachable)?;
        let required_count = match role {
            Some(Role::Primary) => get_majority(endpoints.len()),
            _ => 1,
        };
        if reachable.len() < required_count {
            return Err(Error::Unavailable(failures.join("; ")));
        }
        for failure in failures {
            tracing::warn!("continuing without an unavailable Redis server: {failure}");
        }

        let build_server = |topology| Arc::new(Server::new(topology, self.replica_count));
        let master_name = match (role, &self.master_name) {
            (Some(Role::Primary), _) => {
                let servers = endpoints
                    .into_iter()
                    .map(Topology::Single)
                    .map(build_server)
                    .collect();
                return Ok(RedisLock { servers });
            }
            (Some(Role::Sentinel), None) => Some(read_sole_master_name(reachable[0].0).await?),
            (_, name) => name.clone(),
        };
        let mut sources = endpoints;
        sources.rotate_left(responses.iter().take_while(|it| it.is_err()).count());
        let discovery = Discovery::new(
            master_name,
            clients[0].get_connection_info().clone(),
            sources,
        );
        let server = build_server(Topology::Discovered(Box::new(discovery)));
        server.check_primary().await?;
        Ok(RedisLock {
            servers: vec![server],
        })
    }

    fn build_clients(
        &self,
        urls: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Vec<Client>, Error> {
        if self.master_name.is_none() && self.sentinel_login.password().is_some() {
            return Err(Error::Invalid(
                "`with_sentinel_login` requires `with_master_name`".to_owned(),
            ));
        }
        let mut clients: Vec<Client> = Vec::new();
        for (url, position) in urls.into_iter().zip(1..) {
            let info = parse_url(url.as_ref()).map_err(|cause| {
                Error::Invalid(format!(
                    "Redis URL number {position} is wrong ({cause}): write \
                     redis[s]://[[user]:password@]host[:port][/db], and percent-encode the password"
                ))
            })?;
            let address = info.addr().to_string();
            if clients
                .iter()
                .any(|other| other.get_connection_info().addr().to_string() == address)
            {
                return Err(Error::Invalid(format!(
                    "the Redis server {address} is listed twice: list each server once"
                )));
            }
            clients.push(self.build_client(info).map_err(|cause| {
                Error::Invalid(format!(
                    "cannot use the certificates with Redis URL number {position}: {cause}"
                ))
            })?);
        }
        if clients.is_empty() {
            return Err(Error::Invalid("give at least one Redis URL".to_owned()));
        }
        Ok(clients)
    }

    fn build_client(&self, info: ConnectionInfo) -> RedisResult<Client> {
        if matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
            // Without a default, rustls panics in a program that also enables its `ring` feature.
            // An error means that the application has installed one.
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        }
        match (
            self.ca_certificates.clone(),
            self.client_certificate.clone(),
        ) {
            (None, None) => Client::open(info),
            (root_cert, client_tls) => Client::build_with_tls(
                info,
                TlsCertificates {
                    client_tls,
                    root_cert,
                },
            ),
        }
    }

    fn build_endpoint(&self, client: &Client) -> Arc<Endpoint> {
        let mut info = client.get_connection_info().clone();
        if self.master_name.is_some() {
            info = info.set_redis_settings(self.sentinel_login.clone());
        }
        Arc::new(Endpoint::new(info))
    }

    /// Returns the role that all of `endpoints` have, unless there are none.
    fn check_roles(&self, endpoints: &[(&Arc<Endpoint>, Role)]) -> Result<Option<Role>, Error> {
        let first_role = endpoints.first().map(|(_, role)| *role);
        for &(endpoint, role) in endpoints {
            let problem = match role {
                _ if self.master_name.is_some() && role != Role::Sentinel => {
                    "is not a Sentinel, which `with_master_name` requires"
                }
                Role::Replica => "is a replica: give its primary's URL, or those of its Sentinels",
                _ if Some(role) != first_role => {
                    "is of another kind than the first: list either independent primaries, \
                     Sentinels, or nodes of one Cluster"
                }
                _ => continue,
            };
            let address = endpoint.get_address();
            return Err(Error::Invalid(format!(
                "the Redis server {address} {problem}"
            )));
        }
        Ok(first_role)
    }
}

impl fmt::Debug for ConnectOptions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut options = formatter.debug_struct("ConnectOptions");
        options
            .field("master_name", &self.master_name)
            .field("replica_count", &self.replica_count)
            .finish_non_exhaustive()
    }
}

async fn read_sole_master_name(sentinel: &Endpoint) -> Result<String, Error> {
    let command = redis::cmd("SENTINEL").arg("MASTERS").clone();
    let masters = sentinel.run_command::<Vec<SentinelRecord>>(&command);
    let masters = run_with_timeout(MAX_TIMEOUT, || sentinel.get_address(), masters).await?;
    let names = Vec::from_iter(masters.iter().filter_map(|master| master.get("name")));
    match names[..] {
        [name] => Ok(name.clone()),
        _ => Err(Error::Invalid(format!(
            "the Sentinel {} monitors the masters {names:?}: choose one with `with_master_name`",
            sentinel.get_address()
        ))),
    }
}

/// The error does not quote `url`, which may contain a password.
fn parse_url(url: &str) -> RedisResult<ConnectionInfo> {
    let info = url.into_connection_info()?;
    // `redis://:p@ss#1@host` parses, as the host `ss`, which errors would then name.
    let after_host = url
        .split_once("://")
        .and_then(|(_, rest)| rest.split_once(['/', '?', '#']));
    let has_host = !matches!(info.addr(), ConnectionAddr::Unix(_));
    if has_host && after_host.is_some_and(|(_, tail)| tail.contains('@')) {
        let problem = "it has an `@` after its host";
        return Err((ErrorKind::InvalidClientConfig, problem).into());
    }
    if let ConnectionAddr::TcpTls { insecure: true, .. } = info.addr() {
        let problem = "`#insecure` is not supported; use `with_ca_certificates`";
        return Err((ErrorKind::InvalidClientConfig, problem).into());
    }
    Ok(info.set_tcp_settings(TcpSettings::default().set_nodelay(true)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn password_fragment_is_not_parsed_as_host() {
        for scheme in ["redis", "REDIS", "valkey"] {
            for login in [":p@hunter2#1", ":p@hunter2?1", "hunter2:12#34"] {
                let url = format!("{scheme}://{login}@127.0.0.1");
                let error = parse_url(&url).expect_err(&url).to_string();
                assert!(!error.contains("hunter2"), "{error}");
            }
        }
        let info = parse_url("redis://:p@ss@127.0.0.1/1").unwrap();
        assert_eq!(info.addr().to_string(), "127.0.0.1:6379");
    }
}
