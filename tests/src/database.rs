//! A new database for each test, with one interface for all three dialects.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ColumnIndex, Connection as _, Decode, Executor, Row};
use sqlx::{MySqlConnection, PgConnection, SqliteConnection};
use tempfile::TempDir;
use url::Url;

use crate::{WAIT_TIMEOUT, get_service_address};

/// Turns each `async fn case(db: Db)` into the tests `case::sqlite`, `case::postgres`,
/// `case::pgbouncer` and `case::mysql`.
///
/// Write `on_every_database!(case, another_case);` beside the functions.
#[macro_export]
macro_rules! on_every_database {
    ($($case:ident),+ $(,)?) => {
        $crate::on_databases!([sqlite, postgres, pgbouncer, mysql]: $($case),+);
    };
}

/// Like [`on_every_database!`], for some of them: `on_databases!([postgres, pgbouncer]: case);`.
#[macro_export]
macro_rules! on_databases {
    ($names:tt: $($case:ident),+ $(,)?) => {
        $($crate::on_databases!(@case $case $names);)+
    };
    (@case $case:ident [$($name:ident),+]) => {
        mod $case {
            $($crate::on_databases!(@$name $case);)+
        }
    };
    (@sqlite $case:ident) => {
        #[tokio::test(flavor = "multi_thread")]
        async fn sqlite() {
            $crate::Db::new($crate::Dialect::Sqlite).await.run_case(super::$case).await
        }
    };
    (@postgres $case:ident) => {
        #[tokio::test(flavor = "multi_thread")]
        #[ignore = "needs PostgreSQL: run tests/run"]
        async fn postgres() {
            $crate::Db::new($crate::Dialect::Postgres).await.run_case(super::$case).await
        }
    };
    (@pgbouncer $case:ident) => {
        #[tokio::test(flavor = "multi_thread")]
        #[ignore = "needs PgBouncer: run tests/run --wide"]
        async fn pgbouncer() {
            $crate::Db::create_on_server(&$crate::get_service_address("TEST_PGBOUNCER_URL")).await.run_case(super::$case).await
        }
    };
    (@mysql $case:ident) => {
        #[tokio::test(flavor = "multi_thread")]
        #[ignore = "needs MySQL: run tests/run"]
        async fn mysql() {
            $crate::Db::new($crate::Dialect::MySql).await.run_case(super::$case).await
        }
    };
}

/// The metadata tables, without the prefix `nacos_partition_`.
pub const TABLES: [&str; 12] = [
    "version",
    "jobs",
    "ledger",
    "failures",
    "rounds",
    "parked",
    "triggers",
    "audit",
    "evictions",
    "claims",
    "nodes",
    "leases",
];

/// A kind of database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// PostgreSQL.
    Postgres,
    /// MySQL or MariaDB.
    MySql,
    /// SQLite.
    Sqlite,
}

impl Dialect {
    fn from_url(url: &str) -> Self {
        match url.split(':').next() {
            Some("postgres" | "postgresql") => Self::Postgres,
            Some("mysql" | "mariadb") => Self::MySql,
            Some("sqlite") => Self::Sqlite,
            scheme => panic!("{scheme:?} is not the scheme of a database URL"),
        }
    }
}

tokio::task_local! {
    /// By URL.
    static IDLE_CONNECTIONS: RefCell<HashMap<String, Connection>>;
}

/// Lets the `SELECT`s within `future` share connections. A new one for each poll of a condition
/// would cost the server more than the nodes under test do.
pub(crate) fn reuse_connections<F: Future>(future: F) -> impl Future<Output = F::Output> {
    IDLE_CONNECTIONS.scope(RefCell::default(), future)
}

/// An empty, private database, removed when its last clone is dropped.
///
/// Each call opens a connection if it needs one, so it works after a restart of the server.
#[derive(Clone, Debug)]
pub struct Db {
    url: String,
    storage: Arc<Storage>,
}

#[derive(Debug)]
enum Storage {
    File { _directory: TempDir },
    Server { url: String, name: String },
}

impl Db {
    /// Creates a database on the shared server of that kind, or in a temporary file.
    pub async fn new(dialect: Dialect) -> Self {
        match dialect {
            Dialect::Postgres => {
                Self::create_on_server(&get_service_address("TEST_POSTGRES_URL")).await
            }
            Dialect::MySql => Self::create_on_server(&get_service_address("TEST_MYSQL_URL")).await,
            Dialect::Sqlite => {
                let directory = TempDir::new().expect("a temporary directory");
                let file = directory.path().join("test.db");
                std::fs::write(&file, "").expect("an empty database file");
                Self {
                    url: format!("sqlite://{}", file.display()),
                    storage: Arc::new(Storage::File {
                        _directory: directory,
                    }),
                }
            }
        }
    }

    /// Creates a database on the server at this URL: a private one, or `TEST_PGBOUNCER_URL`.
    pub async fn create_on_server(server: &str) -> Self {
        let name = format!("test_{:016x}", fastrand::u64(..));
        Connection::open(server)
            .await
            .exec(&format!("CREATE DATABASE {name}"))
            .await;
        let mut url = Url::parse(server).expect("the server's URL is valid");
        url.set_path(&name);
        Self {
            url: url.into(),
            storage: Arc::new(Storage::Server {
                url: server.to_owned(),
                name,
            }),
        }
    }

    /// Runs `case`, and keeps the database until it returns, even if it drops its own handle.
    pub async fn run_case(self, case: impl AsyncFnOnce(Self)) {
        case(self.clone()).await;
    }

    /// The URL of this database.
    pub fn get_url(&self) -> &str {
        &self.url
    }

    /// The dialect of this database.
    pub fn get_dialect(&self) -> Dialect {
        Dialect::from_url(&self.url)
    }

    /// Whether it is reached through the PgBouncer of `TEST_PGBOUNCER_URL`.
    pub fn is_pooled(&self) -> bool {
        matches!(&*self.storage, Storage::Server { url, .. } if *url == get_service_address("TEST_PGBOUNCER_URL"))
    }

    /// Opens a new connection, which can hold a transaction open: `exec("BEGIN")`.
    pub async fn open_connection(&self) -> Connection {
        Connection::open(&self.url).await
    }

    /// Runs statements, separated by semicolons.
    pub async fn exec(&self, sql: &str) {
        self.query_strings(sql).await;
    }

    /// The one integer that a query returns.
    pub async fn query_int(&self, sql: &str) -> i64 {
        match self.query_ints(sql).await[..] {
            [value] => value,
            ref values => panic!("expected one row, got {values:?}: {sql}"),
        }
    }

    /// The first column of each row, as integers.
    pub async fn query_ints(&self, sql: &str) -> Vec<i64> {
        let parse = |text: &String| {
            text.parse()
                .unwrap_or_else(|_| panic!("{text:?} is not an integer: {sql}"))
        };
        self.query_strings(sql).await.iter().map(parse).collect()
    }

    /// The first column of each row, of any type, as text. A null reads `NULL`.
    pub async fn query_strings(&self, sql: &str) -> Vec<String> {
        let idle = IDLE_CONNECTIONS.try_with(|idle| idle.borrow_mut().remove(&self.url));
        let is_reusable = idle.is_ok() && sql.starts_with("SELECT");
        let release = async |connection: Connection| match is_reusable {
            true => drop(
                IDLE_CONNECTIONS.with(|it| it.borrow_mut().insert(self.url.clone(), connection)),
            ),
            false => connection.close().await,
        };
        if let Ok(Some(mut connection)) = idle
            && is_reusable
            && let Ok(values) = connection.try_query_strings(sql).await
        {
            release(connection).await;
            return values;
        }
        let mut connection = self.open_connection().await;
        let values = connection.query_strings(sql).await;
        release(connection).await;
        values
    }

    /// Inserts a row for each `n` of the range, in one statement:
    /// `insert_series("orders", 1..=1000, &[("id", "n"), ("status", "'new'")])`.
    pub async fn insert_series(
        &self,
        table: &str,
        range: RangeInclusive<i64>,
        columns: &[(&str, &str)],
    ) {
        let (first, last) = range.into_inner();
        let numbers = match self.get_dialect() {
            Dialect::Postgres => format!("SELECT generate_series(({first})::bigint, {last}) AS n"),
            // MySQL has no series, and limits recursion.
            Dialect::MySql | Dialect::Sqlite => {
                format!(
                    "SELECT {first} + i AS n FROM ({}) offsets",
                    build_sequence_query(last - first)
                )
            }
        };
        let (names, values): (Vec<_>, Vec<_>) = columns.iter().copied().unzip();
        let (names, values) = (names.join(", "), values.join(", "));
        self.exec(&format!(
            "INSERT INTO {table} ({names}) SELECT {values} FROM ({numbers}) numbers ORDER BY n"
        ))
        .await;
    }
}

/// Builds a query whose column `i` runs from 0 to `last`, one decimal digit at a time.
fn build_sequence_query(last: i64) -> String {
    let digits = (0..10).map(|digit| format!("SELECT {digit} AS d"));
    let digits = digits.collect::<Vec<_>>().join(" UNION ALL ");
    let tens = if last < 10 {
        "SELECT 0 AS i".to_owned()
    } else {
        build_sequence_query(last / 10)
    };
    format!(
        "SELECT i * 10 + d AS i FROM ({tens}) tens, ({digits}) digits WHERE tens.i * 10 + d <= {last}"
    )
}

impl Drop for Storage {
    fn drop(&mut self) {
        let Self::Server { url, name } = self else {
            return;
        };
        // Blocking on the test's runtime would panic here. Errors are ignored: the server may have
        // stopped.
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let runtime = tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build();
                let removal =
                    async { tokio::time::timeout(WAIT_TIMEOUT, drop_database(url, name)).await };
                let _ = runtime.expect("a runtime").block_on(removal);
            });
        });
    }
}

async fn drop_database(server: &str, name: &str) -> sqlx::Result<()> {
    let mut connection = Connection::try_open(server).await?;
    if Dialect::from_url(server) == Dialect::Postgres {
        connection
            .try_query_strings(&format!("DROP DATABASE {name} WITH (FORCE)"))
            .await?;
    } else {
        // An open transaction would block the drop.
        let sessions_sql =
            format!("SELECT id FROM information_schema.processlist WHERE db = '{name}'");
        for id in connection.try_query_strings(&sessions_sql).await? {
            let _ = connection.try_query_strings(&format!("KILL {id}")).await;
        }
        connection
            .try_query_strings(&format!("DROP DATABASE {name}"))
            .await?;
    }
    connection.close().await;
    Ok(())
}

/// One connection. Dropping it rolls back its open transaction.
#[derive(Debug)]
pub struct Connection(Driver);

#[derive(Debug)]
enum Driver {
    Postgres(PgConnection),
    MySql(MySqlConnection),
    Sqlite(SqliteConnection),
}

impl Connection {
    /// Connects to any database URL.
    pub async fn open(url: &str) -> Self {
        Self::try_open(url)
            .await
            .expect("the database accepts a connection")
    }

    /// Like [`open`](Self::open), for a test that expects a failure.
    pub async fn try_open(url: &str) -> sqlx::Result<Self> {
        Ok(Self(match Dialect::from_url(url) {
            Dialect::Postgres => Driver::Postgres(PgConnection::connect(url).await?),
            Dialect::MySql => Driver::MySql(MySqlConnection::connect(url).await?),
            Dialect::Sqlite => {
                let options = url
                    .parse::<SqliteConnectOptions>()?
                    .busy_timeout(WAIT_TIMEOUT);
                Driver::Sqlite(SqliteConnection::connect_with(&options).await?)
            }
        }))
    }

    /// Runs statements, separated by semicolons.
    pub async fn exec(&mut self, sql: &str) {
        self.query_strings(sql).await;
    }

    /// The first column of each row, of any type, as text. A null reads `NULL`.
    pub async fn query_strings(&mut self, sql: &str) -> Vec<String> {
        self.try_query_strings(sql)
            .await
            .unwrap_or_else(|error| panic!("{error}: {sql}"))
    }

    /// Like [`query_strings`](Self::query_strings), for a test that expects a failure.
    pub async fn try_query_strings(&mut self, sql: &str) -> sqlx::Result<Vec<String>> {
        // Unprepared statements return every type as text, and pass through PgBouncer.
        let sql = sqlx::raw_sql(AssertSqlSafe(sql));
        match &mut self.0 {
            Driver::Postgres(connection) => connection
                .fetch_all(sql)
                .await?
                .iter()
                .map(decode_first_column)
                .collect(),
            Driver::MySql(connection) => connection
                .fetch_all(sql)
                .await?
                .iter()
                .map(decode_first_column)
                .collect(),
            Driver::Sqlite(connection) => connection
                .fetch_all(sql)
                .await?
                .iter()
                .map(decode_first_column)
                .collect(),
        }
    }

    async fn close(self) {
        let _ = match self.0 {
            Driver::Postgres(connection) => connection.close().await,
            Driver::MySql(connection) => connection.close().await,
            Driver::Sqlite(connection) => connection.close().await,
        };
    }
}

fn decode_first_column<R: Row>(row: &R) -> sqlx::Result<String>
where
    usize: ColumnIndex<R>,
    String: for<'r> Decode<'r, R::Database>,
{
    let value: Option<String> = row.try_get_unchecked(0)?;
    Ok(value.unwrap_or_else(|| "NULL".to_owned()))
}
