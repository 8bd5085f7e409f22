//! Repeats v3 writes on the other configured servers.
//!
//! A cluster replicates an instance only from the server that is responsible for it, and up to
//! Nacos 3.2.1 it does not forward v3 writes to that server.

use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use url::Url;

use super::api::{Request, Response};
use super::error::ServerError;
use super::server::Server;
use crate::config::NacosConfig;

const DEREGISTRATION_TIMEOUT: Duration = Duration::from_secs(1);

/// The latest write. A slow server skips earlier ones.
#[derive(Clone)]
struct Write {
    request: Request,
    /// The latest `Request::Register`.
    registration: Request,
    /// The server that has applied `request`.
    origin: Url,
}

/// One task for each server, so that an unresponsive one delays no heartbeat or list.
pub(super) struct Mirrors {
    sender: watch::Sender<Write>,
    tasks: JoinSet<()>,
}

impl Mirrors {
    pub fn start(
        servers: impl Iterator<Item = Server>,
        nacos: &NacosConfig,
        registration: Request,
        origin: &Url,
    ) -> Self {
        let sender = watch::Sender::new(Write {
            request: registration,
            registration,
            origin: origin.clone(),
        });
        let tasks = servers
            .map(|server| run_mirror(server, nacos.clone(), sender.subscribe()))
            .collect();
        Self { sender, tasks }
    }

    pub fn repeat_write(&self, request: Request, registration: Request, origin: &Url) {
        let origin = origin.clone();
        self.sender.send_replace(Write {
            request,
            registration,
            origin,
        });
    }

    /// Waits for the last write. An instance that it does not reach expires.
    pub async fn stop(self) {
        drop(self.sender);
        let _ = tokio::time::timeout(DEREGISTRATION_TIMEOUT, self.tasks.join_all()).await;
    }
}

async fn run_mirror(mut server: Server, nacos: NacosConfig, mut writes: watch::Receiver<Write>) {
    let mut sent_registration = None;
    while writes.changed().await.is_ok() {
        let write = writes.borrow_and_update().clone();
        if write.origin == server.base {
            sent_registration = Some(write.registration);
        } else if let Err(error) =
            apply_write(&mut server, &nacos, &write, &mut sent_registration).await
        {
            tracing::debug!(
                "cannot {} Nacos: {} {error}",
                write.request.describe_action(),
                server.base
            );
        }
    }
}

async fn apply_write(
    server: &mut Server,
    nacos: &NacosConfig,
    write: &Write,
    sent_registration: &mut Option<Request>,
) -> Result<(), ServerError> {
    let needs_registration = match write.request {
        Request::Register { .. } => true,
        Request::Heartbeat(_) if *sent_registration != Some(write.registration) => true,
        request => matches!(
            server.send_request(request, nacos).await?,
            Response::InstanceNotFound
        ),
    };
    if needs_registration {
        server.send_request(write.registration, nacos).await?;
        *sent_registration = Some(write.registration);
    }
    Ok(())
}
