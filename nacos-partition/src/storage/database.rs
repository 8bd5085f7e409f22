//! The connection pools of a node or a command.

mod identification;
mod server_identity;

use std::fmt::Display;
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::diagnostics::format_setup_error;
use crate::Error;
use crate::cluster::NodeLabel;
use crate::config::DatabaseConfig;
use crate::db::{Connector, DbError, DbResult, Driver, Pool, Purpose, Row, run_with_timeout};
use crate::sql::statements::metadata::server::{SQLITE_FILE_QUERY, ServerTraits};
use crate::sql::{Sql, SqlDialect};
use identification::connect_to_supported_server;

/// Client timeout of each short statement during start-up.
pub(crate) const STARTUP_TIMEOUT: Duration = Duration::from_secs(8);

/// The user's database, with a pool for each purpose so that none can starve another.
pub(crate) struct Database {
    pub config: DatabaseConfig,
    pub driver: Driver,
    pub connector: Connector,
    pub(super) dialect: SqlDialect,
    pub(super) server_traits: ServerTraits,
    /// The server's own time zone, unless the configuration names one.
    pub(super) server_zone: Option<String>,
    /// The start-up queries over a whole schema that found nothing, which further shards omit.
    pub(super) passed_schema_checks: Mutex<Vec<Sql>>,
    /// Stored with the lease.
    pub(super) node_label: NodeLabel,
    /// Renews the lease.
    pub(super) lease: Pool,
    /// Reads the leases, which SQLite keeps in a file of their own.
    pub(super) nodes: Pool,
    /// Reads and writes claims.
    pub(super) control: Pool,
    pub reads: Pool,
    pub writes: Pool,
    /// For handlers' transactions.
    pub handlers: Pool,
}

impl Database {
    /// Creates or upgrades the metadata tables.
    pub async fn prepare_schema(&self) -> Result<(), Error> {
        let config = &self.config;
        let conn = run_with_timeout(STARTUP_TIMEOUT, self.control.acquire()).await;
        let conn = conn.map_err(|error| build_error(config, format_setup_error(config, &error)))?;
        conn.release();
        let migration = self.get_migrator().prepare_schema().await;
        migration.map_err(|error| build_error(config, error))
    }

    /// Connects, refuses an unsupported server, and creates nothing.
    pub async fn connect(config: &DatabaseConfig, has_handler_pool: bool) -> Result<Self, Error> {
        let url_key = config.format_key("url");
        let build_connect_error = |error: DbError| {
            let advice = format!("check `{url_key}` and that the database is up");
            build_error(config, format!("{error}; {advice}"))
        };
        let connector = Connector::for_database(config).map_err(build_connect_error)?;
        let server = run_with_timeout(STARTUP_TIMEOUT, ServerProperties::read_from(&connector));
        let server = server.await.map_err(build_connect_error)?;
        let server = server.map_err(|reason| build_error(config, reason))?;
        if server.is_read_only {
            let problem = format!("it is read-only; point `{url_key}` at the primary");
            return Err(build_error(config, problem));
        }
        let (dialect, timezone) = (server.dialect, config.timezone.as_deref());
        let library = connector.with_session(dialect, timezone, false);
        let handlers = connector.with_session(dialect, timezone, true);

        // The lease, the claims and the wake-up listener have one connection each.
        let shared_count = config.max_connections - 3;
        let reader_count = if has_handler_pool {
            (shared_count / 5).max(1)
        } else {
            shared_count / 2
        };
        let control = Pool::new(library.clone());
        let create_pool = |size, purpose| control.create_dependent(library.clone(), size, purpose);
        let (lease, nodes, writer_count, handler_count) = match server.file.as_deref() {
            None => (
                create_pool(1, Purpose::Coordination),
                control.clone(),
                reader_count,
                shared_count - 2 * reader_count,
            ),
            Some("") => {
                let problem = "an in-memory database cannot be shared; name a file";
                return Err(build_error(config, problem));
            }
            // A handler's transaction blocks every other write to the file, but not to this one.
            Some(file) => {
                let leases = library.clone().with_lease_file(&format!("{file}-leases"));
                (Pool::new(leases.clone()), Pool::new(leases), 1, 1)
            }
        };
        Ok(Self {
            config: config.clone(),
            driver: connector.get_driver(),
            connector,
            dialect,
            server_traits: server.traits,
            server_zone: timezone.is_none().then_some(server.zone),
            passed_schema_checks: Mutex::default(),
            node_label: NodeLabel::default(),
            lease,
            nodes,
            reads: create_pool(reader_count, Purpose::Statements),
            writes: create_pool(writer_count, Purpose::Statements),
            handlers: control.create_dependent(handlers, handler_count.max(1), Purpose::Handlers),
            control,
        })
    }

    pub async fn close(&self) {
        let dependents = [&self.lease, &self.reads, &self.writes, &self.handlers];
        futures_util::future::join_all(dependents.map(Pool::close)).await;
        // Last, because it terminates the other pools' abandoned sessions.
        futures_util::future::join_all([&self.control, &self.nodes].map(Pool::close)).await;
    }

    pub(super) async fn read_rows(&self, select: impl Into<Sql>) -> DbResult<Vec<Row>> {
        let script = self.dialect.build_standalone(select);
        Ok(self.reads.query(script).await?.rows)
    }

    pub(super) async fn has_rows(&self, select: Sql) -> DbResult<bool> {
        Ok(!self.read_rows(select).await?.is_empty())
    }

    /// Reads by a plan of the server's choice, or fails as `ErrorKind::Timeout` after `timeout`.
    pub(super) async fn read_with_timeout(
        &self,
        timeout: Duration,
        select: &Sql,
    ) -> DbResult<Vec<Row>> {
        let mut conn = self.reads.acquire().await?;
        conn.set_interrupt_timeout(Some(timeout)).await?;
        let script = self.dialect.build_timed_query(select, timeout);
        let results = conn.run_standalone(script).await;
        // Dropping a server's connection resets and reuses it, but would close SQLite's.
        if results.is_ok() || self.driver == Driver::Sqlite {
            conn.set_interrupt_timeout(None).await?;
            conn.release();
        }
        Ok(results?.pop().unwrap_or_default().rows)
    }

    /// Returns the number of rows affected.
    pub(super) async fn execute_write(&self, statement: impl Into<Sql>) -> DbResult<u64> {
        let script = self.dialect.build_standalone(statement);
        Ok(self.writes.query(script).await?.affected_rows)
    }
}

fn build_error(config: &DatabaseConfig, problem: impl Display) -> Error {
    let url = config.get_redacted_url();
    Error::Database(match &config.name {
        Some(name) => format!("database `{name}` ({url}): {problem}"),
        None => format!("database {url}: {problem}"),
    })
}

pub(super) fn decode_json<T: DeserializeOwned>(row: &Row, index: usize) -> DbResult<T> {
    serde_json::from_str(&row.get_text(index)?).map_err(DbError::from_invalid_data)
}

/// Read on the first connection.
struct ServerProperties {
    dialect: SqlDialect,
    traits: ServerTraits,
    is_read_only: bool,
    zone: String,
    /// SQLite's file, with links resolved; empty for a database in memory.
    file: Option<String>,
}

impl ServerProperties {
    /// The inner error is the reason why the server is refused.
    async fn read_from(connector: &Connector) -> DbResult<Result<Self, String>> {
        let (mut conn, identity) = match connect_to_supported_server(connector).await? {
            Ok(server) => server,
            Err(reason) => return Ok(Err(reason)),
        };
        let dialect = identity.dialect;
        let file = match dialect {
            SqlDialect::Sqlite => Some(
                conn.query(SQLITE_FILE_QUERY)
                    .await?
                    .into_row()?
                    .get_text(0)?,
            ),
            _ => None,
        };
        let query = dialect.get_server_properties_query();
        let properties = conn.query(query).await?.into_row()?;
        conn.close().await?;
        Ok(Ok(Self {
            dialect,
            traits: identity.traits,
            is_read_only: properties.get_i64(0)? != 0,
            zone: properties.get_text(1)?,
            file,
        }))
    }
}
