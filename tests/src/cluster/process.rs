//! One node process, with its own proxy to each server.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::ops::Range;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::watch;

use super::{Cluster, HandlerCall, Job, Micros, get_current_micros, journal};
use crate::{Dialect, Proxy, get_service_address, run_with_timeout, wait_until};

/// A service in a Nacos server.
#[derive(Clone, Debug)]
pub struct Nacos {
    /// The server's `host:port`.
    pub address: String,
    /// The service's name.
    pub service: String,
    /// The user name and password, if the server requires authentication.
    pub login: Option<(String, String)>,
}

impl Nacos {
    /// A new service on the server at `host:port`.
    pub fn new(address: &str) -> Self {
        Self {
            address: address.to_owned(),
            service: format!("test-{:016x}", fastrand::u64(..)),
            login: None,
        }
    }

    /// A new service on the server of `TEST_NACOS_ADDR`.
    pub fn without_login() -> Self {
        Self::new(&get_service_address("TEST_NACOS_ADDR"))
    }

    /// A new service on the server of `TEST_NACOS_AUTH_ADDR`.
    pub fn with_login() -> Self {
        Self {
            login: Some((
                get_service_address("TEST_NACOS_USERNAME"),
                get_service_address("TEST_NACOS_PASSWORD"),
            )),
            ..Self::new(&get_service_address("TEST_NACOS_AUTH_ADDR"))
        }
    }
}

/// The node's view of its first job. A process prints it as JSON whenever it changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// The node's id, which changes when it is evicted. Empty while it has none.
    pub id: String,
    /// The ids of the members.
    pub members: BTreeSet<String>,
    /// The number of slots.
    pub count: u32,
    /// The node's own slots.
    pub own: Option<Range<u32>>,
}

/// A running or ended `cluster node`.
#[derive(Debug)]
pub struct Process {
    /// Its proxy to Nacos.
    pub nacos: Proxy,
    database: Option<Proxy>,
    number: usize,
    /// The path of its configuration, journal and log, without the extension.
    path_stem: PathBuf,
    child: Child,
    /// The process exits when this closes, so it cannot outlive a test that is killed.
    _stdin: Option<ChildStdin>,
    status: watch::Receiver<Status>,
    pub(super) ended: Option<Micros>,
}

impl Process {
    pub(super) async fn spawn(cluster: &Cluster, number: usize) -> Self {
        let path_stem = cluster.get_directory().join(number.to_string());
        let nacos = Proxy::start(&cluster.nacos.address).await;
        let database = match cluster.db.get_dialect() {
            Dialect::Sqlite => None,
            _ => Some(Proxy::start(cluster.db.get_url()).await),
        };
        let url = database
            .as_ref()
            .map_or(cluster.db.get_url(), Proxy::get_url);
        let (address, service) = (nacos.get_url(), &cluster.nacos.service);
        let (username, password) = cluster.nacos.login.clone().unwrap_or_default();
        let config = format!(
            "[nacos]\nserver_addr = {address:?}\nservice = {service:?}\n\
             username = {username:?}\npassword = {password:?}\n\
             [database]\nurl = {url:?}\n"
        );
        fs::write(path_stem.with_extension("toml"), config).expect("the configuration is written");
        File::create(path_stem.with_extension("journal")).expect("a journal file");
        // Linux schedules CPU time by session, and each server also runs in its own session.
        let mut child = Command::new("setsid")
            .arg(&cluster.program)
            .arg("node")
            .arg(path_stem.with_extension("journal"))
            .args(&cluster.only)
            .current_dir(cluster.get_directory())
            .env("NACOS_PARTITION_CONFIG", path_stem.with_extension("toml"))
            .envs(cluster.environment.iter().cloned())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(path_stem.with_extension("log")).expect("a log file"))
            .kill_on_drop(true)
            .spawn()
            .expect("the node's program runs");
        let mut lines = BufReader::new(child.stdout.take().expect("stdout is piped")).lines();
        let (publisher, status) = watch::channel(Status::default());
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                publisher.send_replace(serde_json::from_str(&line).expect("a status"));
            }
        });
        let _stdin = child.stdin.take();
        Self {
            nacos,
            database,
            number,
            path_stem,
            child,
            _stdin,
            status,
            ended: None,
        }
    }

    pub(super) async fn wait_until_joined(&self) {
        let mut status = self.status.clone();
        let joined = run_with_timeout(
            "a node joins",
            status.wait_for(|status| !status.id.is_empty()),
        )
        .await;
        assert!(joined.is_ok(), "a node did not start: {}", self.read_log());
    }

    /// Its proxy to the database.
    pub fn get_database_proxy(&self) -> &Proxy {
        self.database.as_ref().expect("SQLite has no network")
    }

    /// Delivers its next `COMMIT` to the database, and waits until the reply has been dropped.
    pub fn drop_commit_reply(&self) -> impl Future<Output = ()> {
        let proxy = self.get_database_proxy();
        let before = proxy.get_dropped_reply_count();
        // With a byte of each protocol's framing, these do not match READ COMMITTED.
        let postgres = proxy.get_url().starts_with("postgres");
        proxy.drop_reply_to(if postgres { "COMMIT\0" } else { "\x03COMMIT" });
        wait_until("a reply is lost", async move || {
            proxy.get_dropped_reply_count() > before
        })
    }

    /// The last status that it printed.
    pub fn get_status(&self) -> Status {
        self.status.borrow().clone()
    }

    /// The contents of its log.
    pub fn read_log(&self) -> String {
        fs::read_to_string(self.path_stem.with_extension("log")).expect("the log is readable")
    }

    /// The calls of its handlers so far.
    pub fn read_calls(&self) -> Vec<HandlerCall> {
        let text = fs::read_to_string(self.path_stem.with_extension("journal"));
        let end = self.ended.unwrap_or(Micros::MAX);
        journal::parse_calls(&text.expect("the journal is readable"), self.number, end)
    }

    /// The keys of the calls of `job` that began at `since` or later.
    pub fn read_recent_keys(&self, job: Job, since: Micros) -> Vec<i64> {
        let text = fs::read_to_string(self.path_stem.with_extension("journal"));
        journal::parse_recent_keys(&text.expect("the journal is readable"), job, since)
    }

    /// Sends a signal, named without `SIG`.
    pub(super) async fn send_signal(&self, name: &str) {
        let id = self.child.id().expect("the process runs").to_string();
        let sent = Command::new("kill").args(["-s", name, &id]).status().await;
        assert!(sent.expect("kill runs").success());
    }

    pub(super) fn kill(&mut self) {
        self.child.start_kill().expect("the process runs");
    }

    pub(super) fn has_exited(&mut self) -> bool {
        let status = self.child.try_wait();
        status
            .expect("the process is a child of the test")
            .is_some()
    }

    pub(super) async fn wait_for_exit(&mut self) -> ExitStatus {
        let status = run_with_timeout("a node exits", self.child.wait()).await;
        self.ended = Some(get_current_micros());
        status.expect("the process is a child of the test")
    }
}
