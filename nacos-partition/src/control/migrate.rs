//! Creating and upgrading the library's tables without starting a node.

use super::{Control, run_on_service};
use crate::storage::Database;
use crate::{Config, Error};

impl Control {
    /// Creates or upgrades the library's tables in `[databases.NAME]`, or in `[database]` for
    /// `None`. Returns whether they had to be changed. It waits for locks and for nodes of an older
    /// format to stop, and logs why.
    pub async fn migrate_database(config: &Config, name: Option<&str>) -> Result<bool, Error> {
        Self::run_migrations(config, name, |reason| tracing::warn!("{reason}")).await
    }

    pub(crate) async fn run_migrations(
        config: &Config,
        name: Option<&str>,
        report_wait: fn(&str),
    ) -> Result<bool, Error> {
        let config = match name {
            None => config.database.clone(),
            Some(name) => config.databases.get(name).cloned().ok_or_else(|| {
                Error::Argument(format!("the configuration has no [databases.{name}]"))
            })?,
        };
        run_on_service(async move {
            let database = Database::connect(&config, false).await?;
            let result = database
                .get_migrator()
                .run_migrations(false, &report_wait)
                .await;
            database.close().await;
            result.map_err(|error| Error::Database(error.to_string()))
        })
        .await
    }
}
