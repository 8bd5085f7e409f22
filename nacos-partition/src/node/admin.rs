//! A node's admin HTTP server.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use axum::Router;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::{Node, Shared};
use crate::Error;
use crate::admin::{Admin, Health, install_recorder};
use crate::cluster::JobLink;
use crate::config::Config;
use crate::runtime::JobHandle;
use crate::status::CountLimits;

/// The listener and state of the admin routes.
#[derive(Default)]
pub(super) struct AdminServer {
    address: Option<SocketAddr>,
    listener: Mutex<Option<TcpListener>>,
    /// Created lazily, so that a node without admin routes does not count backlogs.
    admin: OnceLock<Arc<Admin>>,
}

impl AdminServer {
    /// Must be called before any metric is registered, since it installs the recorder.
    pub(super) async fn bind(config: &Config) -> Result<Self, Error> {
        let Some(admin) = &config.admin else {
            return Ok(Self::default());
        };
        install_recorder();
        let Some(requested) = admin.listen else {
            return Ok(Self::default());
        };
        let build_error = |error| {
            Error::Node(format!(
                "cannot listen on {requested}: {error}; change `admin.listen`"
            ))
        };
        let listener = TcpListener::bind(requested).await.map_err(build_error)?;
        let address = listener.local_addr().map_err(build_error)?;
        Ok(Self {
            address: Some(address),
            listener: Mutex::new(Some(listener)),
            ..Self::default()
        })
    }
}

impl Shared {
    fn get_health(&self) -> Health {
        let jobs = self.context.list_handles();
        let is_responsive = |job: &Arc<JobHandle>| job.get_health(Instant::now()).is_responsive;
        Health {
            alive: jobs.iter().all(is_responsive),
            ready: self.session.has_lease() && !self.supervisor.stopping.is_cancelled(),
        }
    }

    fn get_admin(self: &Arc<Self>) -> Arc<Admin> {
        let start = || {
            let token = self.config.admin.as_ref().and_then(|it| it.token.clone());
            let node = Arc::downgrade(self);
            let metrics = self.context.metrics.clone();
            let admin = Admin::new(
                self.create_control(CountLimits::NODE),
                metrics,
                token,
                move || Some(node.upgrade()?.get_health()),
            );
            self.spawn_until_stop(admin.clone().refresh_periodically());
            admin
        };
        self.admin_server.admin.get_or_init(start).clone()
    }

    /// Starts the status refresh and serves `admin.listen`, if they are configured.
    pub(super) async fn serve_admin(self: &Arc<Self>) {
        let admin = self.config.admin.as_ref().map(|_| self.get_admin());
        let listener = self.admin_server.listener.lock().take();
        let (Some(admin), Some(listener), Some(address)) =
            (admin, listener, self.admin_server.address)
        else {
            return;
        };
        tracing::info!("the dashboard is at http://{address}");
        let routes = admin
            .build_router()
            .into_make_service_with_connect_info::<SocketAddr>();
        let server = axum::serve(listener, routes)
            .with_graceful_shutdown(self.stopped.clone().cancelled_owned());
        if let Err(error) = server.await {
            tracing::error!(%error, "the admin server failed");
        }
    }
}

impl Node {
    /// The dashboard, `/metrics`, `/healthz` and `/readyz`, to mount at any path of an axum service.
    ///
    /// Set `admin.token`. Without one it answers only requests from this host, which it can tell
    /// only in a service made by `into_make_service_with_connect_info::<SocketAddr>`.
    ///
    /// ```no_run
    /// # async fn serve() -> anyhow::Result<()> {
    /// let node = nacos_partition::start().await?;
    /// let app: axum::Router = axum::Router::new().nest("/jobs", node.admin_router());
    /// # Ok(())
    /// # }
    /// ```
    pub fn admin_router<S>(&self) -> Router<S> {
        self.0.get_admin().build_router()
    }

    /// The dashboard's bound address, if `admin.listen` is set. For port 0 it has the assigned
    /// port.
    pub fn admin_addr(&self) -> Option<SocketAddr> {
        self.0.admin_server.address
    }
}
