//! The shared servers of `tests/with-services`, and private servers that a test may stop or kill.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use url::Url;

use crate::Connection;

/// The account on every private PostgreSQL, MySQL and [`ServerKind::NacosAuth`] server.
pub const USERNAME: &str = "tester";
/// The password of [`USERNAME`].
pub const PASSWORD: &str = "s3cret-for-tests";

/// Reads a variable that `tests/with-services` exports, such as `TEST_NACOS_ADDR`.
pub fn get_service_address(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run tests/run"))
}

/// A kind of server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerKind {
    /// PostgreSQL.
    Postgres,
    /// A streaming standby. It takes the URL of a private PostgreSQL server.
    PostgresReplica,
    /// PgBouncer in transaction mode. It takes the URL of a PostgreSQL server, whose account is
    /// the only one that it knows, and then lines of `pgbouncer.ini`.
    PgBouncer,
    /// pgpool-II, which prefers the standby for reads. It takes the URLs of a private primary and
    /// its standby, and then lines of `pgpool.conf`.
    Pgpool,
    /// MariaDB, or MySQL under `--wide` or `TEST_MYSQL_VERSION`.
    MySql,
    /// MariaDB in every run.
    MariaDb,
    /// A Galera cluster of one MariaDB node.
    Galera,
    /// r-nacos without authentication.
    Nacos,
    /// r-nacos that requires [`USERNAME`] and [`PASSWORD`].
    NacosAuth,
    /// Redis.
    Redis,
    /// Redis that accepts only TLS. Its arguments must name its certificate files.
    RedisTls,
    /// A Redis Sentinel. It takes lines of `sentinel.conf`.
    RedisSentinel,
}

/// A server that is private to one test. Dropping it removes the server and its data.
#[derive(Debug)]
pub struct Server {
    script: Option<ServerScript>,
    url: String,
}

impl Server {
    /// Starts a server and waits until it responds.
    pub async fn start(kind: ServerKind) -> Self {
        Self::start_with(kind, &[]).await
    }

    /// Starts a server with more command-line arguments; for r-nacos, `RNACOS_NAME=value`.
    pub async fn start_with(kind: ServerKind, arguments: &[&str]) -> Self {
        let name = match kind {
            ServerKind::Postgres => "postgres",
            ServerKind::PostgresReplica => "postgres-replica",
            ServerKind::PgBouncer => "pgbouncer",
            ServerKind::Pgpool => "pgpool",
            ServerKind::MySql => "mysql",
            ServerKind::MariaDb => "mariadb",
            ServerKind::Galera => "galera",
            ServerKind::Nacos => "nacos",
            ServerKind::NacosAuth => "nacos-auth",
            ServerKind::Redis => "redis",
            ServerKind::RedisTls => "redis-tls",
            ServerKind::RedisSentinel => "redis-sentinel",
        };
        let mut child = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/services/server"))
            .arg(name)
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("tests/services/server runs");
        let replies = BufReader::new(child.stdout.take().expect("stdout is piped"));
        let (script, url) = ServerScript { child, replies }.read_reply().await;
        Self {
            script: Some(script),
            url,
        }
    }

    /// Starts a PgBouncer that has two connections to each database of `TEST_POSTGRES_URL`.
    pub async fn start_two_connection_pooler() -> Self {
        let postgres = get_service_address("TEST_POSTGRES_URL");
        Self::start_with(ServerKind::PgBouncer, &[&postgres, "default_pool_size = 2"]).await
    }

    /// Starts a PostgreSQL primary, and a replica that streams from it.
    pub async fn start_postgres_with_replica() -> (Self, Self) {
        let primary = Self::start(ServerKind::Postgres).await;
        let replica = Self::start_with(ServerKind::PostgresReplica, &[primary.get_url()]).await;
        (primary, replica)
    }

    /// Starts a MariaDB or MySQL primary, and a replica that applies its whole binary log.
    pub async fn start_mysql_with_replica() -> (Self, Self) {
        let (primary, replica) = tokio::join!(
            Self::start_with(ServerKind::MySql, &["--server-id=1", "--log-bin=binlog"]),
            Self::start_with(ServerKind::MySql, &["--server-id=2"])
        );
        let port = Url::parse(primary.get_url()).expect("a valid URL").port();
        let port = port.expect("the URL has a port");
        let mut connection = Connection::open(replica.get_url()).await;
        let version = connection.query_strings("SELECT VERSION()").await;
        let has_old_syntax = version[0].contains("MariaDB") || version[0].starts_with("5.7.");
        let (change, prefix, options, role) = match has_old_syntax {
            true => ("MASTER", "MASTER", "", "SLAVE"),
            false => (
                "REPLICATION SOURCE",
                "SOURCE",
                ", SOURCE_SSL = 1",
                "REPLICA",
            ),
        };
        let sql = format!(
            "CHANGE {change} TO {prefix}_HOST = '127.0.0.1', {prefix}_PORT = {port}, \
             {prefix}_USER = '{USERNAME}', {prefix}_PASSWORD = '{PASSWORD}'{options}; START {role}"
        );
        connection.exec(&sql).await;
        (primary, replica)
    }

    /// The server's URL with its account; for r-nacos, `host:port`.
    pub fn get_url(&self) -> &str {
        &self.url
    }

    /// Shuts the server down gracefully.
    pub async fn stop(&mut self) {
        self.send_command("stop").await;
    }

    /// Ends the server with `SIGKILL`.
    pub async fn kill(&mut self) {
        self.send_command("kill").await;
    }

    /// Stops the server if it runs, and starts it on the same port and data.
    pub async fn restart(&mut self) {
        self.stop().await;
        self.send_command("start").await;
    }

    /// Suspends all of the server's processes with `SIGSTOP`.
    pub async fn freeze(&mut self) {
        self.send_command("freeze").await;
    }

    /// Continues a frozen server.
    pub async fn resume(&mut self) {
        self.send_command("resume").await;
    }

    /// Copies the server's data, and freezes the server during the copy.
    pub async fn take_snapshot(&mut self) {
        for command in ["freeze", "snapshot", "resume"] {
            self.send_command(command).await;
        }
    }

    /// Kills the server and starts it on the last snapshot, which undoes all later commits.
    pub async fn restart_from_snapshot(&mut self) {
        for command in ["kill", "restore", "start"] {
            self.send_command(command).await;
        }
    }

    async fn send_command(&mut self, command: &str) {
        let mut script = self
            .script
            .take()
            .expect("the previous command was awaited");
        let stdin = script.child.stdin.as_mut().expect("stdin is piped");
        writeln!(stdin, "{command}").expect("tests/services/server reads its input");
        self.script = Some(script.read_reply().await.0);
    }
}

/// A running `tests/services/server`.
#[derive(Debug)]
struct ServerScript {
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl ServerScript {
    async fn read_reply(mut self) -> (Self, String) {
        let read = tokio::task::spawn_blocking(move || {
            let line = (&mut self.replies).lines().next()?.ok()?;
            Some((self, line))
        });
        let reply = read.await.expect("reading does not panic");
        reply.expect("the server failed: its log is on standard error")
    }
}

impl Drop for ServerScript {
    fn drop(&mut self) {
        // `wait` closes standard input first, which tells the script to clean up.
        let _ = self.child.wait();
    }
}
