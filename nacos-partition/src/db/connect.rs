//! Opening connections, each with the same session settings whatever the server's defaults.

use std::time::{Duration, Instant};

use secrecy::ExposeSecret;
use sqlx::ConnectOptions;

use super::primary::{Primary, ServerState};
use super::session::Session;
use super::{DbConnection, DbError, DbResult, Driver, Generation};
use crate::config::{DatabaseConfig, PoolOptions, SESSION_VARIABLES_PARAM};
use crate::model::ErrorKind;
use crate::sql::statements::metadata::server::LEASE_FILE_SETUP;
use crate::sql::{Script, SessionSql, Sql, SqlDialect, UserSql, sql};

/// Not `Debug`: sqlx's options print the password.
#[derive(Clone)]
enum Options {
    #[cfg(feature = "postgres")]
    Postgres(sqlx::postgres::PgConnectOptions),
    #[cfg(feature = "mysql")]
    MySql(sqlx::mysql::MySqlConnectOptions),
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::sqlite::SqliteConnectOptions),
}

#[derive(Clone)]
pub(crate) struct Connector {
    options: Options,
    /// Sets the URL's `sessionVariables`, which then count as the values at login.
    session_variables: Option<Sql>,
    /// Run on each new connection, and again after each reset.
    setup: Vec<Sql>,
    pub(super) session_sql: Option<SessionSql>,
    /// See [`DbConnection::nest_transactions`].
    nests_transactions: bool,
    /// `None` if connections do not expire.
    pub max_age: Option<Duration>,
    /// Shared by all connectors that derive from one.
    primary: Primary,
}

impl Connector {
    pub fn new(url: &str) -> DbResult<Self> {
        Self::from_options(url, None)
    }

    pub fn for_database(config: &DatabaseConfig) -> DbResult<Self> {
        let url = config.url.expose_secret();
        let mut connector = Self::from_options(url, config.pool_options.as_ref())?;
        let is_server = connector.get_driver() != Driver::Sqlite;
        connector.max_age = is_server.then_some(config.max_connection_age);
        Ok(connector)
    }

    fn from_options(url: &str, pool_options: Option<&PoolOptions>) -> DbResult<Self> {
        fn parse_options<T: ConnectOptions>(
            url: &str,
            pool_options: Option<&PoolOptions>,
        ) -> sqlx::Result<T> {
            let options = pool_options.and_then(|options| options.downcast_ref().cloned());
            options.map_or_else(|| url.parse(), Ok)
        }
        // Statement logging is off throughout: the statements hold keys and error text.
        let options = match url.split(':').next().unwrap_or_default() {
            #[cfg(feature = "postgres")]
            "postgres" => {
                let options: sqlx::postgres::PgConnectOptions = parse_options(url, pool_options)?;
                // PgBouncer rejects this start-up parameter.
                Options::Postgres(options.extra_float_digits(None).disable_statement_logging())
            }
            #[cfg(feature = "mysql")]
            "mysql" => {
                let options: sqlx::mysql::MySqlConnectOptions = parse_options(url, pool_options)?;
                // A filter's `||` has the same meaning as in the server's command-line client.
                let options = options.pipes_as_concat(false).found_rows(true);
                Options::MySql(options.disable_statement_logging())
            }
            #[cfg(feature = "sqlite")]
            "sqlite" => {
                let options: sqlx::sqlite::SqliteConnectOptions = parse_options(url, pool_options)?;
                let options = options.busy_timeout(Duration::from_millis(8));
                Options::Sqlite(options.row_buffer_size(1024).disable_statement_logging())
            }
            scheme => {
                let advice = format!("enable the `{scheme}` feature of nacos-partition");
                return Err(DbError::Setup(advice));
            }
        };
        let query = url.split_once('?').map_or("", |(_, query)| query);
        let session_variables = url::form_urlencoded::parse(query.as_bytes())
            .find(|(name, _)| name == SESSION_VARIABLES_PARAM && url.starts_with("mysql:"))
            .map(|(_, text)| sql!("SET {assignments}", assignments = UserSql(&text)));
        Ok(Self {
            options,
            session_variables,
            max_age: None,
            primary: Primary::default(),
            setup: Vec::new(),
            session_sql: None,
            nests_transactions: false,
        })
    }

    pub fn get_driver(&self) -> Driver {
        match self.options {
            #[cfg(feature = "postgres")]
            Options::Postgres(_) => Driver::Postgres,
            #[cfg(feature = "mysql")]
            Options::MySql(_) => Driver::MySql,
            #[cfg(feature = "sqlite")]
            Options::Sqlite(_) => Driver::Sqlite,
        }
    }

    /// Adds the session settings of the library's connections, or of the handlers'.
    pub fn with_session(
        &self,
        dialect: SqlDialect,
        zone: Option<&str>,
        for_handlers: bool,
    ) -> Self {
        Self {
            setup: dialect.build_session_setup(zone, for_handlers),
            session_sql: dialect.get_session_sql(),
            nests_transactions: for_handlers,
            ..self.clone()
        }
    }

    pub(super) fn append_setup(&self, script: Script) -> Script {
        self.setup.iter().fold(script, Script::with)
    }

    /// The same settings for SQLite's lease file, which is created if it is missing.
    pub fn with_lease_file(mut self, path: &str) -> Self {
        self.setup.push(LEASE_FILE_SETUP.into());
        match (&mut self.options, path) {
            #[cfg(feature = "sqlite")]
            (Options::Sqlite(options), path) => {
                *options = options.clone().filename(path).create_if_missing(true);
            }
            #[cfg(any(feature = "postgres", feature = "mysql"))]
            _ => {}
        }
        self
    }

    #[cfg(feature = "postgres")]
    pub fn get_postgres_options(&self) -> Option<&sqlx::postgres::PgConnectOptions> {
        match &self.options {
            Options::Postgres(options) => Some(options),
            #[cfg(any(feature = "mysql", feature = "sqlite"))]
            _ => None,
        }
    }

    pub async fn connect(&self) -> DbResult<DbConnection> {
        let mut conn = match &self.options {
            #[cfg(feature = "postgres")]
            Options::Postgres(options) => DbConnection::Postgres(options.connect().await?),
            #[cfg(feature = "mysql")]
            Options::MySql(options) => DbConnection::MySql(options.connect().await?),
            #[cfg(feature = "sqlite")]
            Options::Sqlite(options) => DbConnection::Sqlite(options.connect().await?),
        };
        let initialization = self.session_sql.and_then(SessionSql::build_initialization);
        let variables = self.session_variables.iter();
        for statement in variables.chain(&initialization).chain(&self.setup) {
            conn.query(statement).await?;
        }
        if self.nests_transactions {
            conn.nest_transactions().await?;
        }
        Ok(conn)
    }

    /// Reads a MySQL-like server's version and its comment as the `mysql` client would: without
    /// session settings, and in one statement.
    pub async fn read_plain_version_text(&self) -> DbResult<String> {
        match &self.options {
            #[cfg(feature = "mysql")]
            Options::MySql(options) => {
                use futures_util::TryStreamExt;
                let options = options.clone().no_engine_substitution(false);
                let options = options.timezone(None).set_names(false);
                let mut conn = DbConnection::MySql(options.connect().await?);
                let query = crate::sql::statements::metadata::server::MYSQL_VERSION_QUERY;
                // `DbConnection::query` would add the prefix for proxies, which is a second statement.
                let first = conn.send_sql(query.into()).try_next().await?;
                let row = first.and_then(|it| it.right());
                let row = row.ok_or(DbError::MISSING_ROW)?;
                conn.close().await?;
                Ok(format!("{} {}", row.get_text(0)?, row.get_text(1)?))
            }
            #[cfg(any(feature = "postgres", feature = "sqlite"))]
            _ => Ok(String::new()),
        }
    }

    /// Changes when a connection finds that the primary is read-only or another server.
    pub fn get_generation(&self) -> Generation {
        self.primary.get_generation()
    }

    #[cfg(feature = "postgres")]
    pub async fn wait_for_generation_after(&self, generation: Generation) {
        self.primary.wait_for_generation_after(generation).await;
    }

    /// Returns the generation of `conn`, or [`DbError::NotPrimary`].
    pub(super) async fn check_server(&self, conn: &mut DbConnection) -> DbResult<Generation> {
        let sent_in = self.get_generation();
        let Some(sql) = self.session_sql else {
            return Ok(sent_in);
        };
        let row = conn.query(sql.build_server_query()).await?.into_row()?;
        self.primary
            .record_server(ServerState::decode(&row)?, sent_in)
    }

    /// Like [`check_server`](Self::check_server), and also checks where MySQL's prepared reads go.
    async fn check_new_connection(&self, conn: &mut DbConnection) -> DbResult<Generation> {
        let generation = self.check_server(conn).await?;
        let Some(sql) = self
            .session_sql
            .filter(|_| self.get_driver() == Driver::MySql)
        else {
            return Ok(generation);
        };
        match conn.load_rows(sql.build_server_query(), usize::MAX).await {
            Ok((rows, _)) => {
                let (row, _) = rows.first().ok_or(DbError::MISSING_ROW)?;
                match self.primary.is_current(&ServerState::decode(row)?) {
                    true => Ok(generation),
                    false => Err(DbError::NotPrimary),
                }
            }
            // Prepared statements are not allowed, and only a handler's rows need them.
            Err(error) if error.get_kind() == ErrorKind::Rejected => Ok(generation),
            Err(error) => Err(error),
        }
    }

    /// Connects to the primary, and reads the token by which another connection can terminate this session.
    pub(super) async fn open_session(&self) -> DbResult<Session> {
        let mut conn = self.connect().await?;
        let generation = self.check_new_connection(&mut conn).await?;
        let mut token = None;
        if let Some(sql) = self.session_sql {
            let query = sql.build_token_query(uuid::Uuid::new_v4());
            match conn.query(query).await {
                Ok(result) => token = result.rows.first().map(|row| row.get_text(0)).transpose()?,
                // Only the server's timeouts then end the session's abandoned statements.
                Err(error) if error.get_kind() == ErrorKind::Rejected => {}
                Err(error) => return Err(error),
            }
        }
        // With `autocommit = 0`, MySQL's query opens no transaction because it reads no table.
        let now = Instant::now();
        Ok(Session {
            conn,
            token,
            generation,
            checked_at: now,
            expires_at: self.max_age.map(|max_age| now + max_age),
        })
    }
}
