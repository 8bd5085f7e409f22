//! One voter of the quorum: a primary whose writes count once its replicas have them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use redis::Value;

use super::discovery::Discovery;
use super::endpoint::{Endpoint, ServerError};
use super::request::{LockAttempt, Request};

const MIN_TIMEOUT: Duration = Duration::from_millis(250);
pub const MAX_TIMEOUT: Duration = Duration::from_secs(2);

pub enum Topology {
    Single(Arc<Endpoint>),
    Discovered(Box<Discovery>),
}

pub struct Server {
    topology: Topology,
    /// Overrides the detected number of replicas.
    replica_count: Option<usize>,
}

impl Server {
    pub fn new(topology: Topology, replica_count: Option<usize>) -> Self {
        Self {
            topology,
            replica_count,
        }
    }

    fn format_name(&self) -> String {
        match &self.topology {
            Topology::Single(endpoint) => endpoint.get_address(),
            Topology::Discovered(discovery) => discovery.format_name(),
        }
    }

    /// The primary of `key`, and the number of its replicas that a failover could promote.
    async fn find_primary(&self, key: &str) -> Result<(Arc<Endpoint>, usize), ServerError> {
        match &self.topology {
            Topology::Single(endpoint) => Ok((endpoint.clone(), 0)),
            Topology::Discovered(discovery) => discovery.find_primary(key).await,
        }
    }

    /// Checks that a primary is known, and that it accepts the login.
    pub async fn check_primary(&self) -> Result<(), ServerError> {
        let ping = async {
            let (primary, _) = self.find_primary("").await?;
            primary.run_command(&redis::cmd("PING")).await
        };
        run_with_timeout(MAX_TIMEOUT, || self.format_name(), ping).await
    }

    /// Returns a positive number if the key had, or now has, the attempt's token, and otherwise 0.
    pub async fn send_request(
        &self,
        request: Request,
        attempt: &LockAttempt,
    ) -> Result<u64, ServerError> {
        let timeout = attempt
            .get_renewal_interval()
            .clamp(MIN_TIMEOUT, MAX_TIMEOUT);
        let write = self.write_and_replicate(request, attempt, timeout / 2);
        let response = run_with_timeout(timeout, || self.format_name(), write).await;
        if let (Err(_), Topology::Discovered(discovery)) = (&response, &self.topology) {
            discovery.invalidate_shards();
        }
        response
    }

    async fn write_and_replicate(
        &self,
        request: Request,
        attempt: &LockAttempt,
        replica_timeout: Duration,
    ) -> Result<u64, ServerError> {
        let (primary, promotable_count) = self.find_primary(&attempt.name).await?;
        let required_count = match self.replica_count {
            // A release that a failover undoes only leaves the key until it expires.
            _ if request == Request::Release => 0,
            Some(count) => count,
            None => promotable_count.max(primary.count_online_replicas().await?),
        };
        let (reply, replica_count) = primary
            .run_call(|mut connection, is_retry| async move {
                let request = if is_retry {
                    request.to_retry()
                } else {
                    request
                };
                let command = request.build_command(attempt);
                let reply = match command.query_async(&mut connection).await? {
                    Value::Okay => 1,
                    Value::Nil => 0,
                    number => redis::from_redis_value(number)?,
                };
                if reply == 0 || required_count == 0 {
                    return Ok((reply, Ok(required_count)));
                }
                let mut wait = redis::cmd("WAIT");
                wait.arg(required_count)
                    .arg(replica_timeout.as_millis() as u64);
                match wait.query_async::<usize>(&mut connection).await {
                    Err(error) if matches!(error.code(), Some("NOPERM" | "ERR")) => {
                        Ok((reply, Err(error)))
                    }
                    count => Ok((reply, Ok(count?))),
                }
            })
            .await?;
        match replica_count {
            Ok(count) if count >= required_count => Ok(reply),
            Ok(count) => Err(primary.build_error(format!(
                "{count} of {required_count} replicas acknowledged the write within {replica_timeout:?}"
            ))),
            Err(error) => Err(primary.build_error(format!(
                "it has replicas but refuses WAIT ({error}): allow that command, or call \
                 `with_replica_count(0)`"
            ))),
        }
    }
}

pub async fn run_with_timeout<T>(
    timeout: Duration,
    get_address: impl FnOnce() -> String,
    call: impl Future<Output = Result<T, ServerError>>,
) -> Result<T, ServerError> {
    tokio::time::timeout(timeout, call)
        .await
        .unwrap_or_else(|_| {
            Err(ServerError {
                address: get_address(),
                cause: format!("request timed out after {timeout:?}"),
            })
        })
}

impl fmt::Debug for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.format_name())
    }
}
