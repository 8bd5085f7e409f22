//! Starting nodes for a job, and stopping them when the test ends.

use std::ops::Deref;
use std::sync::Arc;

use futures_util::future::join_all;
use nacos_partition::{Builder, Config, Error, Node};
use nacos_partition_tests::{Db, PASSWORD, run_with_timeout, wait_until};

use super::{Call, MockHandler, Step, choose_for_dialect, log};

/// The names of one transactional job on PostgreSQL, MySQL and SQLite.
#[derive(Clone, Copy)]
pub struct JobsByDialect(pub [&'static str; 3]);

impl JobsByDialect {
    pub fn for_database(self, db: &Db) -> Job {
        Job::new(db, choose_for_dialect(db, self.0))
    }
}

/// The configuration that nodes are started with. Clones share their record of calls.
#[derive(Clone)]
pub struct Job {
    names: Vec<&'static str>,
    url: String,
    settings: Vec<String>,
    mock: MockHandler,
}

impl Deref for Job {
    type Target = MockHandler;

    fn deref(&self) -> &MockHandler {
        &self.mock
    }
}

impl Job {
    pub fn new(db: &Db, name: &'static str) -> Self {
        Self::from_names(db, &[name])
    }

    /// Jobs that run on the same nodes.
    pub fn from_names(db: &Db, names: &[&'static str]) -> Self {
        log::install();
        Self {
            names: names.into(),
            url: db.get_url().into(),
            settings: Vec::new(),
            mock: MockHandler::new(db.get_url()),
        }
    }

    pub fn get_name(&self) -> &'static str {
        self.names[0]
    }

    /// Sets the function that returns the handler's steps for each call.
    pub fn with_script(
        mut self,
        script: impl Fn(&Call) -> Vec<Step> + Send + Sync + 'static,
    ) -> Self {
        self.mock.script = Arc::new(script);
        self
    }

    /// Runs `steps` in the first call for row `id`.
    pub fn with_first_call(
        self,
        id: i64,
        steps: impl Fn() -> Vec<Step> + Send + Sync + 'static,
    ) -> Self {
        self.with_script(move |call| {
            if call.is_first_call_for(id) {
                steps()
            } else {
                Vec::new()
            }
        })
    }

    /// Adds a line of `Nacos.toml`, such as `node.weight = 2`.
    pub fn with_setting(mut self, line: &str) -> Self {
        self.settings.push(line.into());
        self
    }

    /// Adds a line under `[jobs.NAME]`.
    pub fn with_job_setting(mut self, line: &str) -> Self {
        self.settings
            .extend(self.names.iter().map(|name| format!("jobs.{name}.{line}")));
        self
    }

    /// Lets `row_count` rows run at once, so that they are no backlog for idle nodes to take.
    pub fn with_capacity_for(self, row_count: usize) -> Self {
        self.with_job_setting(&format!("concurrency = {row_count}"))
    }

    /// Retries a failed row after 10 ms.
    pub fn with_short_backoff(self) -> Self {
        self.with_job_setting("backoff = '10ms..10ms'")
    }

    /// Replaces the database URL.
    pub fn with_url(mut self, url: &str) -> Self {
        self.url = url.into();
        self
    }

    pub fn build_toml(&self) -> String {
        format!(
            "database.url = '{}'\n{}",
            self.url,
            self.settings.join("\n")
        )
    }

    pub fn create_builder(&self) -> Builder {
        self.create_builder_with(self.build_toml().parse().unwrap())
    }

    pub fn create_builder_with(&self, config: Config) -> Builder {
        nacos_partition::builder()
            .config(config)
            .state(self.mock.clone())
            .only(self.names.clone())
    }

    pub async fn start(&self) -> RunningNode {
        RunningNode::start(self.create_builder()).await
    }

    /// Starts `count` nodes concurrently, and waits until each reports them all as members.
    pub async fn start_cluster(&self, count: usize) -> Vec<RunningNode> {
        let nodes = join_all((0..count).map(|_| self.start())).await;
        self.wait_for_member_count(&nodes, count).await;
        nodes
    }

    pub async fn wait_for_member_count(&self, nodes: &[RunningNode], count: usize) {
        let has_member_count = |node: &RunningNode, name| {
            node.slots(name)
                .is_some_and(|slots| slots.members().len() == count)
        };
        let has_converged = async || {
            nodes
                .iter()
                .all(|node| self.names.iter().all(|name| has_member_count(node, name)))
        };
        wait_until(&format!("every node sees {count} members"), has_converged).await;
    }

    /// Runs one node until no work is left.
    pub async fn drain(&self) {
        self.start().await.finish().await;
    }

    /// Like [`drain`](Self::drain), and returns how many rows ended parked.
    pub async fn drain_and_count_parked(&self) -> u64 {
        match run_with_timeout("the job is done", self.start().await.run_until_done()).await {
            Err(Error::Parked { job, rows, .. }) if job == self.get_name() => rows,
            other => panic!("expected parked rows, got {other:?}"),
        }
    }

    /// The message of the error that start-up must fail with.
    pub async fn get_startup_error(&self) -> String {
        RunningNode::get_startup_error(self.create_builder()).await
    }
}

/// A node that is shut down when it is dropped.
pub struct RunningNode(Node);

impl Deref for RunningNode {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

impl RunningNode {
    pub async fn start(builder: Builder) -> Self {
        Self(
            run_with_timeout("the node has started", builder.start())
                .await
                .unwrap(),
        )
    }

    /// Returns the start-up error's message. Asserts that `Debug` prints the same, without the
    /// password.
    pub async fn get_startup_error(builder: Builder) -> String {
        let Err(error) = run_with_timeout("start-up ends", builder.start())
            .await
            .map(Self)
        else {
            panic!("expected a start-up error, but the node started");
        };
        let message = error.to_string();
        assert_eq!(format!("{error:?}"), message);
        let printed = format!("{:?}", anyhow::Error::from(error));
        assert!(!printed.contains(PASSWORD), "{printed}");
        message
    }

    /// The node's id, as a handler's context gives it.
    pub fn get_name(&self) -> String {
        self.id().expect("the node holds a lease").to_string()
    }

    pub async fn finish(&self) {
        run_with_timeout("the job is done", self.run_until_done())
            .await
            .unwrap();
    }

    pub async fn stop(&self) {
        run_with_timeout("the node has stopped", self.shutdown()).await;
    }
}

impl Drop for RunningNode {
    fn drop(&mut self) {
        let node = self.0.clone();
        let stopping = std::thread::spawn(move || node.shutdown_blocking());
        // A failed test may have left a handler waiting.
        if !std::thread::panicking() {
            stopping.join().unwrap();
        }
    }
}
