//! A node that uses only the public API. It logs to standard error and prints its status.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use nacos_partition::Node;
use nacos_partition_tests::cluster::{Journal, Status};
use tracing_subscriber::EnvFilter;

#[derive(clap::Args)]
pub struct Options {
    /// The file that records handler calls
    journal: PathBuf,
    /// The jobs to run
    #[arg(required = true)]
    jobs: Vec<String>,
}

#[tokio::main]
pub async fn run(options: Options) -> anyhow::Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    let logger = tracing_subscriber::fmt().with_env_filter(filter);
    logger.with_ansi(false).with_writer(io::stderr).init();
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(1);
    });

    let node = nacos_partition::builder()
        .state(&*Box::leak(Box::new(Journal::open(&options.journal))))
        .only(options.jobs.iter().map(String::as_str))
        .start()
        .await?;
    // The signal handler is installed first, so a test that has read a status can send SIGTERM.
    tokio::select! {
        biased;
        stopped = node.run_until_signal() => Ok(stopped?),
        failed = print_status(&node, &options.jobs[0]) => failed,
    }
}

async fn print_status(node: &Node, job: &str) -> anyhow::Result<()> {
    let mut printed = Status::default();
    loop {
        let slots = node.slots(job).unwrap_or_default();
        let status = Status {
            id: node.id().map(|id| id.to_string()).unwrap_or_default(),
            members: slots
                .members()
                .map(|(member, _)| member.id.to_string())
                .collect(),
            count: slots.count(),
            own: slots.own(),
        };
        if status != printed {
            println!("{}", serde_json::to_string(&status)?);
            printed = status;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
