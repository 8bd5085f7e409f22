//! The `[database]` and the `[databases.NAME]` of a node or a command.

use std::collections::BTreeMap;
use std::sync::Arc;

use secrecy::ExposeSecret;
use tokio::sync::OnceCell;

use super::{Database, STARTUP_TIMEOUT};
use crate::Error;
use crate::cluster::{InstanceId, NodeLabel};
use crate::config::{Config, DatabaseConfig};
use crate::db::{Connector, run_with_timeout};
use crate::model::ErrorKind;

/// Holds at most one [`Database`] for each name, so that all users share its `max_connections`.
pub(crate) struct Databases {
    default: Arc<Database>,
    named: BTreeMap<String, (DatabaseConfig, OnceCell<Arc<Database>>)>,
    has_handler_pool: bool,
}

impl Databases {
    /// Connects to `[database]`, and creates nothing. The others are connected on first use.
    pub async fn new(config: &Config, has_handler_pool: bool) -> Result<Self, Error> {
        let named = config.databases.iter();
        let named = named.map(|(name, config)| (name.clone(), (config.clone(), OnceCell::new())));
        let mut default = Database::connect(&config.database, has_handler_pool).await?;
        default.node_label = NodeLabel {
            host: whoami::hostname().ok(),
            instance: InstanceId(uuid::Uuid::new_v4().as_u64_pair().1),
        };
        Ok(Self {
            default: Arc::new(default),
            named: named.collect(),
            has_handler_pool,
        })
    }

    pub fn get_default(&self) -> &Arc<Database> {
        &self.default
    }

    /// Returns `[databases.name]`, or `[database]` for `None`. A failed attempt is not cached.
    /// It creates nothing: a node must call [`Database::prepare_schema`] before it runs jobs there.
    pub async fn connect(&self, name: Option<&str>) -> Result<Arc<Database>, Error> {
        let Some(name) = name else {
            return Ok(self.default.clone());
        };
        let (config, database) = self.named.get(name).ok_or_else(|| {
            Error::Database(format!(
                "database `{name}`: the configuration has no [databases.{name}]"
            ))
        })?;
        let connect = async || {
            let mut database = Database::connect(config, self.has_handler_pool).await?;
            database.node_label = self.default.node_label.clone();
            Ok(Arc::new(database))
        };
        database.get_or_try_init(connect).await.cloned()
    }

    /// Whether a connection to `[databases.name]` fails because no server answers, and not
    /// because the server rejects the account.
    pub async fn is_unreachable(&self, name: &str) -> bool {
        let config = self.named.get(name).map(|(config, _)| config);
        let Some(Ok(connector)) = config.map(|it| Connector::new(it.url.expose_secret())) else {
            return false;
        };
        let connect = async { connector.connect().await?.close().await };
        let result = run_with_timeout(STARTUP_TIMEOUT, connect).await;
        result.is_err_and(|error| error.get_kind() == ErrorKind::ConnectionLost)
    }

    pub async fn close(&self) {
        let named = self
            .named
            .values()
            .filter_map(|(_, database)| database.get());
        futures_util::future::join_all(named.chain([&self.default]).map(|it| it.close())).await;
    }
}
