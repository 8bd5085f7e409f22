//! Starts, polls and stops the worker processes of one trial.

use std::net::TcpListener;
use std::ops::RangeBounds;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use nacos_partition_tests::WAIT_TIMEOUT;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::{sleep, timeout};

use crate::trial::{BenchmarkVariant, Trial};
use crate::usage;
use crate::worker::{self, Assignment, Method, Peer};

pub type Counters = worker::counters::Counters<i64>;

impl Counters {
    /// A percentile of the delays of the timed rows that have these keys, in milliseconds.
    pub fn compute_delay_percentile(&self, keys: impl RangeBounds<i64>, percent: usize) -> f64 {
        let delays = self.due_delays.lock().unwrap();
        let selected = delays.iter().filter(|(key, _)| keys.contains(key));
        let mut micros = Vec::from_iter(selected.map(|(_, micros)| *micros));
        micros.sort_unstable();
        micros[(micros.len() * percent).div_ceil(100) - 1] as f64 / 1000.0
    }
}

/// The timeout of a whole drain, and the timeout without progress.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(300);
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

pub struct WorkerGroup(Vec<Worker>);

struct Worker {
    child: Child,
    replies: Lines<BufReader<ChildStdout>>,
    admin_port: Option<u16>,
}

fn build_peer_command(action: &str, peer: Peer, url: &str) -> Result<Command> {
    let program = match peer {
        Peer::River => "peers-river",
        _ => "peers",
    };
    let mut command = Command::new(std::env::current_exe()?.with_file_name(program));
    command
        .args([action, &format!("{peer:?}")])
        .env("DATABASE_URL", url);
    Ok(command)
}

/// Installs a queue's schema, and adds a job for each staged row that is pending.
pub async fn enqueue(peer: Peer, url: &str) -> Result<()> {
    let status = build_peer_command("enqueue", peer, url)?.status().await;
    ensure!(
        status.context("running tests/peers")?.success(),
        "could not enqueue the jobs of {peer:?}"
    );
    Ok(())
}

impl Worker {
    fn spawn(assignment: &Assignment) -> Result<Self> {
        let mut command = match assignment.method {
            Method::Peer(peer) => build_peer_command("work", peer, &assignment.url)?,
            _ => Command::new(std::env::current_exe()?),
        };
        command.env(
            worker::ASSIGNMENT_VARIABLE,
            serde_json::to_string(assignment)?,
        );
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        let mut child = command.spawn()?;
        let replies = BufReader::new(
            child
                .stdout
                .take()
                .context("the worker's stdout is not piped")?,
        )
        .lines();
        Ok(Self {
            child,
            replies,
            admin_port: assignment.admin_port,
        })
    }

    async fn send(&mut self, line: &str) -> Result<()> {
        let input = self
            .child
            .stdin
            .as_mut()
            .context("the worker's stdin is not piped")?;
        input
            .write_all(line.as_bytes())
            .await
            .context("a worker has exited")
    }

    async fn read_reply(&mut self) -> Result<Counters> {
        let line = timeout(WAIT_TIMEOUT, self.replies.next_line())
            .await
            .context("timed out waiting for a worker's reply")??;
        Ok(serde_json::from_str(&line.context("a worker has exited")?)?)
    }
}

impl WorkerGroup {
    /// Starts the processes, and waits until all are ready.
    pub async fn start(trial: &Trial, url: &str) -> Result<Self> {
        let service = format!("bench-{:016x}", fastrand::u64(..));
        let free_port = || anyhow::Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port());
        let workers = (0..trial.processes).map(|index| {
            Worker::spawn(&Assignment {
                method: trial.method,
                url: url.into(),
                service: service.clone(),
                index,
                processes: trial.processes,
                rows: trial.table.rows,
                admin_port: (trial.variant == BenchmarkVariant::Admin)
                    .then(free_port)
                    .transpose()?,
            })
        });
        let mut workers = Self(workers.collect::<Result<_>>()?);
        workers.read_replies().await?;
        if let Method::Library(_) = trial.method {
            // A node reports the members shortly before it has read their claims.
            sleep(Duration::from_millis(300)).await;
        }
        Ok(workers)
    }

    async fn send(&mut self, line: &str) -> Result<()> {
        try_join_all(self.0.iter_mut().map(|worker| worker.send(line)))
            .await
            .map(drop)
    }

    async fn read_replies(&mut self) -> Result<Counters> {
        let all_counters = try_join_all(self.0.iter_mut().map(Worker::read_reply)).await?;
        let total = all_counters.into_iter().reduce(|a, b| Counters {
            row_count: a.row_count + b.row_count,
            checksum: a.checksum + b.checksum,
            untimed_call_count: a.untimed_call_count + b.untimed_call_count,
            first_micros: a.first_micros.min(b.first_micros),
            last_micros: a.last_micros.max(b.last_micros),
            due_delays: [a.due_delays, b.due_delays]
                .map(|it| it.into_inner().unwrap())
                .concat()
                .into(),
        });
        total.context("no workers")
    }

    pub async fn start_work(&mut self) -> Result<()> {
        self.send("go\n").await
    }

    /// The number of rows that each process has handled.
    pub async fn read_row_counts(&mut self) -> Result<Vec<i64>> {
        self.send("\n").await?;
        let replies = try_join_all(self.0.iter_mut().map(Worker::read_reply)).await?;
        Ok(replies.iter().map(|counters| counters.row_count).collect())
    }

    /// Waits until `count` reaches `target`. The poll interval shrinks with the estimated time
    /// left.
    pub async fn wait_for_count(
        &mut self,
        target: i64,
        count: fn(&Counters) -> i64,
    ) -> Result<Counters> {
        let started_at = Instant::now();
        let (mut last_count, mut last_progress_at) = (0, started_at);
        loop {
            self.send("\n").await?;
            let counters = self.read_replies().await?;
            let current_count = count(&counters);
            if current_count >= target {
                return Ok(counters);
            } else if current_count > last_count {
                (last_count, last_progress_at) = (current_count, Instant::now());
            }
            ensure!(
                last_progress_at.elapsed() < STALL_TIMEOUT,
                "no progress for {STALL_TIMEOUT:?} at {current_count} of {target} rows"
            );
            ensure!(
                started_at.elapsed() < DRAIN_TIMEOUT,
                "timed out after {DRAIN_TIMEOUT:?} at {current_count} of {target} rows"
            );
            let remaining = started_at.elapsed().as_secs_f64() * (target - current_count) as f64
                / (current_count + 1) as f64;
            sleep(Duration::from_secs_f64((remaining / 4.0).clamp(0.003, 0.1))).await;
        }
    }

    /// Ends one process with `SIGKILL`. Its counters are no longer included.
    pub async fn kill_one(&mut self) -> Result<()> {
        let index = fastrand::usize(..self.0.len());
        Ok(self.0.remove(index).child.kill().await?)
    }

    /// The highest peak memory of any one process, in MB.
    pub fn read_peak_memory(&self) -> Result<f64> {
        self.0.iter().try_fold(0.0, |max_memory: f64, worker| {
            Ok(max_memory.max(usage::read_peak_memory(
                worker.child.id().context("a worker has exited")?,
            )?))
        })
    }

    /// Stops the processes gracefully, and returns their summed counters.
    pub async fn stop(mut self) -> Result<Counters> {
        for port in self.0.iter().filter_map(|worker| worker.admin_port) {
            let http = reqwest::Client::builder()
                .no_proxy()
                .timeout(WAIT_TIMEOUT)
                .build()?;
            let page = http
                .get(format!("http://127.0.0.1:{port}/metrics"))
                .send()
                .await?;
            ensure!(
                page.text().await?.contains("noop"),
                "/metrics does not mention the job `noop`"
            );
        }
        self.0
            .iter_mut()
            .for_each(|worker| drop(worker.child.stdin.take()));
        let counters = self.read_replies().await?;
        for worker in &mut self.0 {
            ensure!(
                timeout(WAIT_TIMEOUT, worker.child.wait()).await??.success(),
                "a worker failed"
            );
        }
        Ok(counters)
    }
}
