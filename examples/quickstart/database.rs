//! The run's own database: a temporary SQLite file, or a new schema on the user's server.

use anyhow::{Context, Result, bail};
use sqlx::{AssertSqlSafe, Connection, Row};
use sqlx::{MySqlConnection, PgConnection, SqliteConnection};
use tempfile::TempDir;
use tokio::sync::Mutex;
use url::Url;

pub struct Database {
    /// A URL that resolves table names to this run's schema or file.
    pub url: String,
    /// The function in `node.rs` that takes this kind of connection.
    pub job: &'static str,
    /// The location of the tables, for display.
    pub location: String,
    driver: Mutex<Driver>,
    storage: Storage,
}

enum Driver {
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
    MySql(MySqlConnection),
}

enum Storage {
    Directory(TempDir),
    Schema { drop_sql: String },
}

impl Database {
    pub async fn create(server: Option<&str>, name: &str) -> Result<Self> {
        let Some(server) = server else {
            return Self::create_on_sqlite().await;
        };
        let url = Url::parse(server).context("--database is not a URL")?;
        let database = match url.scheme() {
            "postgres" | "postgresql" => Self::create_on_postgres(url, name).await,
            "mysql" | "mariadb" => Self::create_on_mysql(url, name).await,
            _ => bail!("--database takes a postgres:// or mysql:// URL; leave it out for SQLite"),
        };
        database.context("could not create a schema; check --database and its account's rights")
    }

    async fn create_on_sqlite() -> Result<Self> {
        let directory = TempDir::new()?;
        let file = directory.path().join("shop.db");
        let url = format!("sqlite://{}?mode=rwc", file.display());
        Ok(Self {
            driver: Driver::Sqlite(SqliteConnection::connect(&url).await?).into(),
            url,
            job: "settle_on_sqlite",
            location: "a temporary SQLite file".into(),
            storage: Storage::Directory(directory),
        })
    }

    async fn create_on_postgres(mut url: Url, name: &str) -> sqlx::Result<Self> {
        // The last search path overrides any that the URL already has.
        url.query_pairs_mut()
            .append_pair("options[search_path]", name);
        let mut driver = Driver::Postgres(PgConnection::connect(url.as_str()).await?);
        driver.execute_sql(&format!("CREATE SCHEMA {name}")).await?;
        Ok(Self {
            url: url.into(),
            job: "settle_on_postgres",
            location: format!("the new PostgreSQL schema {name}"),
            driver: driver.into(),
            storage: Storage::Schema {
                drop_sql: format!("DROP SCHEMA {name} CASCADE"),
            },
        })
    }

    async fn create_on_mysql(mut url: Url, name: &str) -> sqlx::Result<Self> {
        let mut driver = Driver::MySql(MySqlConnection::connect(url.as_str()).await?);
        driver
            .execute_sql(&format!("CREATE SCHEMA {name}; USE {name}"))
            .await?;
        url.set_path(name);
        Ok(Self {
            url: url.into(),
            job: "settle_on_mysql",
            location: format!("the new MySQL schema {name}"),
            driver: driver.into(),
            storage: Storage::Schema {
                drop_sql: format!("DROP SCHEMA {name}"),
            },
        })
    }

    pub async fn create_tables(&self) -> Result<()> {
        self.execute_sql(
            "CREATE TABLE quickstart_orders (id BIGINT PRIMARY KEY, amount BIGINT, status VARCHAR(10));
             CREATE TABLE quickstart_payouts (order_id BIGINT, amount BIGINT, node BIGINT)",
        )
        .await?;
        Ok(())
    }

    pub async fn insert_orders(&self, count: u64) -> Result<()> {
        let order = |id| format!("({id}, {}, 'paid')", fastrand::u32(100..10_000));
        let orders = (1..=count).map(order).collect::<Vec<_>>().join(", ");
        self.execute_sql(&format!("INSERT INTO quickstart_orders VALUES {orders}"))
            .await?;
        Ok(())
    }

    /// Counts the rows of `source`: a table name and an optional `WHERE` clause.
    pub async fn count_rows(&self, source: &str) -> Result<u64> {
        let count = self
            .execute_sql(&format!("SELECT COUNT(*) FROM {source}"))
            .await?;
        Ok(count.context("COUNT(*) returned no row")?.try_into()?)
    }

    pub async fn remove(self) -> Result<()> {
        let mut driver = self.driver.into_inner();
        match self.storage {
            Storage::Schema { drop_sql } => {
                driver.execute_sql(&drop_sql).await.context(drop_sql)?;
            }
            Storage::Directory(directory) => {
                if let Driver::Sqlite(connection) = driver {
                    connection.close().await?;
                }
                directory.close()?;
            }
        }
        Ok(())
    }

    async fn execute_sql(&self, sql: &str) -> sqlx::Result<Option<i64>> {
        self.driver.lock().await.execute_sql(sql).await
    }
}

impl Driver {
    /// Runs statements, and returns the first integer that they select.
    async fn execute_sql(&mut self, sql: &str) -> sqlx::Result<Option<i64>> {
        let sql = sqlx::raw_sql(AssertSqlSafe(sql));
        let first = match self {
            Self::Sqlite(c) => sql.fetch_all(c).await?.first().map(|row| row.try_get(0)),
            Self::Postgres(c) => sql.fetch_all(c).await?.first().map(|row| row.try_get(0)),
            Self::MySql(c) => sql.fetch_all(c).await?.first().map(|row| row.try_get(0)),
        };
        first.transpose()
    }
}
