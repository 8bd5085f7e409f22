//! The jobs, their tables, and the command as an operator runs it.

use std::process::Stdio;
use std::sync::{Arc, Mutex};

use nacos_partition::{Config, Node, Outcome, State, partitioned_job};
use nacos_partition_tests::cluster::Status;
use nacos_partition_tests::{Db, run_with_timeout, wait_until};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::watch;

/// A handler fails with the row's `fault`, unless that is empty.
#[derive(sqlx::FromRow)]
struct Order {
    id: i64,
    fault: String,
}

/// The keys whose handlers have succeeded.
#[derive(Clone, Default)]
pub struct HandledKeys {
    keys: Arc<Mutex<Vec<i64>>>,
    gate: watch::Sender<bool>,
}

impl HandledKeys {
    pub fn get_keys(&self) -> Vec<i64> {
        self.keys.lock().unwrap().clone()
    }

    /// Unblocks the handlers of `gated`, including future calls.
    pub fn release_handlers(&self) {
        self.gate.send_replace(true);
    }

    fn record_outcome(&self, order: Order, failure: fn(String) -> Outcome) -> Outcome {
        if !order.fault.is_empty() {
            return failure(order.fault);
        }
        self.keys.lock().unwrap().push(order.id);
        Outcome::Done
    }
}

#[partitioned_job(
    table = "orders",
    key = "id",
    filter = "status = 'new'",
    set = "status = 'done'"
)]
async fn settle(order: Order, State(handled): State<HandledKeys>) -> Outcome {
    handled.record_outcome(order, Outcome::Park)
}

#[partitioned_job(
    table = "orders",
    key = "id",
    filter = "status = 'new'",
    set = "status = 'done'",
    backoff = "1h"
)]
async fn long_backoff(order: Order, State(handled): State<HandledKeys>) -> Outcome {
    handled.record_outcome(order, Outcome::Retry)
}

#[partitioned_job(
    table = "orders",
    key = "id",
    filter = "status = 'new'",
    set = "status = 'done'",
    ordered_by = "account"
)]
async fn in_order(order: Order, State(handled): State<HandledKeys>) -> Outcome {
    handled.record_outcome(order, Outcome::Park)
}

#[partitioned_job(table = "orders", key = "id")]
async fn archive(order: Order, State(handled): State<HandledKeys>) -> Outcome {
    handled.record_outcome(order, Outcome::Park)
}

#[partitioned_job(table = "orders", key = "id", every = "1h", backoff = "1h")]
async fn hourly(order: Order, State(handled): State<HandledKeys>) -> Outcome {
    handled.record_outcome(order, Outcome::Retry)
}

/// Records each row without a fault, and blocks until [`HandledKeys::release_handlers`].
#[partitioned_job(
    table = "orders",
    key = "id",
    filter = "status = 'new'",
    set = "status = 'done'",
    backoff = "1h"
)]
async fn gated(order: Order, State(handled): State<HandledKeys>) -> Outcome {
    let outcome = handled.record_outcome(order, Outcome::Retry);
    if matches!(outcome, Outcome::Done) {
        let mut gate = handled.gate.subscribe();
        gate.wait_for(|open| *open).await.unwrap();
    }
    outcome
}

/// The `cluster` binary also defines this job, without `ordered_by`.
#[partitioned_job(
    table = "mails",
    key = "id",
    filter = "done = 0",
    set = "done = 1",
    ordered_by = "grp"
)]
async fn mail(_id: i64) {}

/// Metrics are process-wide, so only the tests of metrics run this job.
#[partitioned_job(
    table = "orders",
    key = "id",
    filter = "status = 'new'",
    set = "status = 'done'"
)]
async fn measured(order: Order, State(handled): State<HandledKeys>) -> Outcome {
    handled.record_outcome(order, Outcome::Park)
}

/// Parks each row with its key as the error.
#[partitioned_job(table = "tags", key = "name")]
async fn tag(name: String) -> Outcome {
    Outcome::Park(name)
}

#[partitioned_job(table = "events", key = "id")]
async fn relay(_id: sqlx::types::Uuid) {}

pub struct Cluster {
    pub db: Db,
    pub handled: HandledKeys,
    pub directory: TempDir,
}

/// The exit code and output of one run of the command.
#[derive(Debug)]
pub struct CommandOutput {
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Cluster {
    /// Creates the orders 1 to `rows`, an empty table of tags, and a `Nacos.toml`.
    pub async fn new(db: Db, rows: i64) -> Self {
        db.exec(
            "CREATE TABLE orders (id BIGINT PRIMARY KEY, account BIGINT NOT NULL DEFAULT 0, \
             status VARCHAR(10) NOT NULL DEFAULT 'new', fault VARCHAR(200) NOT NULL DEFAULT ''); \
             CREATE TABLE tags (name VARCHAR(100) PRIMARY KEY)",
        )
        .await;
        let cluster = Self {
            db,
            handled: HandledKeys::default(),
            directory: TempDir::new().unwrap(),
        };
        if rows > 0 {
            cluster.insert_orders(1..=rows).await;
        }
        cluster.configure(cluster.db.get_url(), "");
        cluster
    }

    pub async fn insert_orders(&self, ids: std::ops::RangeInclusive<i64>) {
        self.db.insert_series("orders", ids, &[("id", "n")]).await;
    }

    pub async fn set_handler_error(&self, condition: &str, fault: &str) {
        self.db
            .exec(&format!(
                "UPDATE orders SET fault = '{fault}' WHERE {condition}"
            ))
            .await;
    }

    /// Rewrites `Nacos.toml`, which later nodes and commands read.
    pub fn configure(&self, url: &str, extra_settings: &str) {
        let text = format!("[database]\nurl = '{url}'\n{extra_settings}");
        std::fs::write(self.directory.path().join("Nacos.toml"), text).unwrap();
    }

    pub async fn try_start(&self, jobs: &[&'static str]) -> Result<Node, nacos_partition::Error> {
        let text = std::fs::read_to_string(self.directory.path().join("Nacos.toml")).unwrap();
        let builder = nacos_partition::builder().config(text.parse::<Config>()?);
        builder
            .state(self.handled.clone())
            .only(jobs.iter().copied())
            .start()
            .await
    }

    pub async fn start(&self, jobs: &[&'static str]) -> Node {
        self.try_start(jobs).await.unwrap()
    }

    /// Runs a node with `jobs` until they have no work left.
    pub async fn run_until_done(&self, jobs: &[&'static str]) {
        self.start(jobs).await.run_until_done().await.unwrap();
    }

    /// Creates `table`, and runs its job in another program, which is killed when it is dropped.
    pub async fn spawn_external_node(&self, job: &str, table: &str) -> Child {
        let columns =
            "id BIGINT PRIMARY KEY, grp BIGINT DEFAULT 0, ms BIGINT DEFAULT 0, done INT DEFAULT 0";
        self.db
            .exec(&format!("CREATE TABLE {table} ({columns})"))
            .await;
        let mut child = Command::new(env!("CARGO_BIN_EXE_cluster"))
            .args(["node", "journal", job])
            .current_dir(&self.directory)
            .kill_on_drop(true)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        wait_until("the other program has joined", async || {
            let line = lines.next_line().await.unwrap().expect("it runs");
            !serde_json::from_str::<Status>(&line).unwrap().id.is_empty()
        })
        .await;
        child
    }

    /// Registers the jobs in the database, and leaves no node running.
    pub async fn register(&self, jobs: &[&'static str]) {
        self.start(jobs).await.shutdown().await;
    }

    pub async fn wait_for_handled_count(&self, calls: usize) {
        wait_until("the rows are handled", async || {
            self.handled.get_keys().len() >= calls
        })
        .await;
    }

    pub fn build_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_command"));
        command
            .args(arguments)
            .current_dir(&self.directory)
            .kill_on_drop(true);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub async fn run_with_input(&self, arguments: &[&str], input: &str) -> CommandOutput {
        let mut child = self.build_command(arguments).spawn().unwrap();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(input.as_bytes())
            .await
            .unwrap();
        let output = run_with_timeout("the command ends", child.wait_with_output())
            .await
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        CommandOutput {
            exit_code: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    pub async fn run(&self, arguments: &[&str]) -> CommandOutput {
        self.run_with_input(arguments, "").await
    }

    /// The output of a command that must succeed.
    pub async fn run_expecting_success(&self, arguments: &[&str]) -> String {
        let run = self.run(arguments).await;
        assert_eq!(run.exit_code, 0, "{arguments:?}: {run:#?}");
        run.stdout
    }

    /// Runs a command that must exit with 1 and print `expected` to standard error.
    pub async fn assert_rejected(&self, arguments: &[&str], expected: &str) {
        let run = self.run(arguments).await;
        assert!(
            run.exit_code == 1 && run.stderr.contains(expected),
            "{arguments:?}: {run:#?}"
        );
    }

    pub async fn run_json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(
            &self
                .run_expecting_success(&[&["--json"], arguments].concat())
                .await,
        )
        .unwrap()
    }

    /// Waits until the job's status meets `condition`, and returns it.
    pub async fn wait_for_job_status(
        &self,
        job: &str,
        condition: impl Fn(&Value) -> bool,
    ) -> Value {
        let mut status = Value::Null;
        wait_until("the job's status is as expected", async || {
            let read = self.run_json(&["status", job]).await["jobs"][0].take();
            if read != status {
                println!("{read}");
            }
            status = read;
            condition(&status)
        })
        .await;
        status
    }
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(
        text.contains(expected),
        "{expected:?} is missing from:\n{text}"
    );
}
