//! The ways to start a node.

use std::path::PathBuf;

use super::Node;
use super::launch::launch_node;
use crate::Error;
use crate::config::{Config, PoolOptions};
use crate::db::describe_pool_options;
use crate::job::States;
use crate::runtime::TrialSink;
use crate::threads::{SERVICE, block_on};

/// Starts a node that runs every linked job, as `Nacos.toml` configures it.
///
/// # Errors
///
/// If the configuration is wrong, Nacos or the database cannot be reached, or a job does not fit
/// its table. Nothing is then left registered.
///
/// Once polled, the start goes on if this future is dropped.
pub async fn start() -> Result<Node, Error> {
    builder().start().await
}

/// [`start`], for a program without an async runtime.
pub fn start_blocking() -> Result<Node, Error> {
    builder().start_blocking()
}

/// Begins a node that needs state, a configuration of its own, or only some of the jobs.
pub fn builder() -> Builder {
    Builder::default()
}

/// The settings of a node that has not started. Made by [`builder`].
#[derive(Default)]
#[must_use = "call `start`"]
pub struct Builder {
    config: Option<Config>,
    config_file: Option<PathBuf>,
    pool_options: Option<PoolOptions>,
    pub(super) states: States,
    pub(super) only: Option<Vec<String>>,
    /// Set by `testing::Trial`, which collects the outcomes.
    pub(crate) trial_sink: Option<TrialSink>,
    /// The closed round whose parked rows a trial runs.
    #[cfg(feature = "testing")]
    pub(crate) trial_rerun: Option<u64>,
}

impl Builder {
    /// Gives `value` to handlers that take [`State<T>`](crate::State). There is one for each type.
    pub fn state<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        self.states.insert(value);
        self
    }

    /// Uses `config` instead of reading `Nacos.toml`.
    pub fn config(mut self, config: Config) -> Self {
        self.config = Some(config);
        self
    }

    /// Reads this file instead of `Nacos.toml`. With [`pool`](Self::pool), it needs no `database.url`.
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        (self.config, self.config_file) = (None, Some(path.into()));
        self
    }

    /// Connects to `[database]` with the options of the application's `PgPool`, `MySqlPool` or
    /// `SqlitePool`, in place of `url`, `username` and `password`. `Nacos.toml` is then optional.
    ///
    /// The node opens its own connections, up to `database.max_connections`, and takes none of the
    /// pool's. It does not run the pool's `after_connect`.
    pub fn pool<DB: sqlx::Database>(mut self, pool: sqlx::Pool<DB>) -> Self {
        self.pool_options = Some(pool.connect_options());
        self
    }

    pub(super) fn load_config(&mut self) -> Result<Config, Error> {
        let mut config = match self.config.take() {
            Some(config) => config,
            None => Config::load_from(self.config_file.take(), self.pool_options.is_some())?,
        };
        if let Some(options) = self.pool_options.take() {
            let problem = "`builder().pool(..)` takes a PgPool, MySqlPool or SqlitePool, whose \
                           feature of nacos-partition must be enabled";
            let url = describe_pool_options(&options).ok_or(Error::Database(problem.into()))?;
            (config.database.url, config.database.pool_options) = (url.into(), Some(options));
        }
        Ok(config)
    }

    /// Runs only the named jobs, also if the configuration disables them.
    pub fn only(mut self, jobs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.only = Some(jobs.into_iter().map(Into::into).collect());
        self
    }

    /// Checks the configuration and the jobs, registers, and starts the workers. See [`start`].
    pub async fn start(self) -> Result<Node, Error> {
        // The node's sockets must not belong to the caller's runtime, which may end or be blocked.
        let started = SERVICE.spawn(launch_node(self)).await;
        started.unwrap_or_else(|error| Err(Error::Node(format!("could not start: {error}"))))
    }

    /// [`start`](Self::start), for a program without an async runtime.
    pub fn start_blocking(self) -> Result<Node, Error> {
        block_on(self.start())
    }
}
