//! One Redis process, and a connection to it that is replaced after an error.

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ConnectionInfo, FromRedisValue, RedisResult,
};

use super::cache::Cache;

/// A failed request, which may or may not have been applied.
#[derive(Debug, thiserror::Error)]
#[error("{address}: {cause}")]
pub struct ServerError {
    pub address: String,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Without Cluster. It also stands for a server that refuses `INFO`.
    Primary,
    Replica,
    Sentinel,
    ClusterNode,
}

/// The `redis` crate's `ConnectionManager` is unsuitable: it reuses a connection after a timeout,
/// and fails the first request after the server closes an idle connection. It and the crate's
/// Cluster client may also reconnect between a write and its `WAIT`, which then confirms nothing.
pub struct Endpoint {
    client: Client,
    connection: Mutex<Option<MultiplexedConnection>>,
    replica_count: Cache<usize>,
}

/// Discards the connection when a call fails or is cancelled by its timeout.
struct DiscardGuard<'a>(&'a Endpoint);

impl Drop for DiscardGuard<'_> {
    fn drop(&mut self) {
        *self.0.connection.lock() = None;
    }
}

impl Endpoint {
    pub fn new(info: ConnectionInfo) -> Self {
        Self {
            client: Client::open(info).expect("`open` can fail only to parse a URL"),
            connection: Mutex::default(),
            replica_count: Cache::new(),
        }
    }

    pub fn get_info(&self) -> &ConnectionInfo {
        self.client.get_connection_info()
    }

    pub fn get_address(&self) -> String {
        self.get_info().addr().to_string()
    }

    pub fn build_error(&self, cause: impl ToString) -> ServerError {
        let (address, cause) = (self.get_address(), cause.to_string());
        ServerError { address, cause }
    }

    /// Runs `call`. If the server has closed the connection, runs it on a new one, with `true`.
    pub async fn run_call<T, F: Future<Output = RedisResult<T>>>(
        &self,
        call: impl Fn(MultiplexedConnection, bool) -> F,
    ) -> Result<T, ServerError> {
        let discard_guard = DiscardGuard(self);
        let cached_connection = self.connection.lock().clone();
        let response = async {
            let is_retry = cached_connection.is_some();
            if let Some(connection) = cached_connection {
                match call(connection, false).await {
                    Err(error) if error.is_connection_dropped() => {}
                    response => return response,
                }
            }
            call(self.open_connection().await?, is_retry).await
        };
        let response = response.await.map_err(|error| self.build_error(error))?;
        std::mem::forget(discard_guard);
        Ok(response)
    }

    pub async fn run_command<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, ServerError> {
        self.run_call(|mut connection, _| async move { command.query_async(&mut connection).await })
            .await
    }

    async fn open_connection(&self) -> RedisResult<MultiplexedConnection> {
        // The caller applies one timeout to the whole request instead.
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let connection = (self.client)
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        *self.connection.lock() = Some(connection.clone());
        Ok(connection)
    }

    /// Returns `None` if an ACL or a proxy refuses the command.
    async fn read_info(&self, section: &str) -> Result<Option<String>, ServerError> {
        self.run_call(|mut connection, _| async move {
            let response = redis::cmd("INFO")
                .arg(section)
                .query_async(&mut connection)
                .await;
            match response {
                Err(error) if matches!(error.code(), Some("NOPERM" | "ERR")) => Ok(None),
                response => response,
            }
        })
        .await
    }

    pub async fn read_role(&self) -> Result<Role, ServerError> {
        let Some(info) = self.read_info("default").await? else {
            self.run_command::<()>(&redis::cmd("PING")).await?;
            tracing::warn!(
                "Redis at {} refuses INFO, so its replicas are unknown: allow that command, or \
                 call `with_replica_count`",
                self.get_address()
            );
            return Ok(Role::Primary);
        };
        // The mode's name is `redis_mode`, or `server_mode` on Valkey.
        Ok(if has_line_ending(&info, "_mode:sentinel") {
            Role::Sentinel
        } else if has_line_ending(&info, "_mode:cluster") {
            Role::ClusterNode
        } else if has_line_ending(&info, "role:slave") {
            Role::Replica
        } else {
            Role::Primary
        })
    }

    /// The number of replicas that receive this primary's writes.
    pub async fn count_online_replicas(&self) -> Result<usize, ServerError> {
        let load = async {
            let info = self.read_info("replication").await?.unwrap_or_default();
            match has_line_ending(&info, "role:slave") {
                true => Err(self.build_error("it is a replica, and locks need the primary")),
                false => Ok(info.matches(",state=online").count()),
            }
        };
        self.replica_count.get_or_load(load).await
    }
}

fn has_line_ending(info: &str, suffix: &str) -> bool {
    info.lines().any(|line| line.ends_with(suffix))
}

/// The address `host` and `port`, with the login, database and TLS settings of `template`.
pub fn replace_address(template: &ConnectionInfo, host: &str, port: u16) -> ConnectionInfo {
    let address = match template.addr().clone() {
        ConnectionAddr::TcpTls {
            insecure,
            tls_params,
            ..
        } => ConnectionAddr::TcpTls {
            host: host.to_owned(),
            port,
            insecure,
            tls_params,
        },
        _ => ConnectionAddr::Tcp(host.to_owned(), port),
    };
    template.clone().set_addr(address)
}
