//! A process that uses the Redis lock, for tests that run several, or kill or freeze one.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Parser;
use nacos_partition::redis_lock::RedisLock;
use nacos_partition_tests::WAIT_TIMEOUT;
use tokio::io::{AsyncBufReadExt, BufReader};

#[derive(Parser)]
struct Arguments {
    name: String,
    ttl_ms: u64,
    #[arg(value_delimiter = ',')]
    urls: Vec<String>,
    /// Increment the number in this file 50 times. Without it, hold the lock until input ends.
    #[arg(long)]
    count_in: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Arguments {
        name,
        ttl_ms,
        urls,
        count_in,
    } = Arguments::parse();
    let locks = RedisLock::connect(urls).await?;
    let ttl = Duration::from_millis(ttl_ms);
    let acquire = async || {
        locks
            .acquire(&name, ttl, WAIT_TIMEOUT)
            .await?
            .context("timed out waiting for the lock")
    };

    if let Some(file) = count_in {
        for _ in 0..50 {
            let guard = acquire().await?;
            let count: u32 = std::fs::read_to_string(&file)?.parse()?;
            tokio::time::sleep(Duration::from_millis(2)).await;
            std::fs::write(&file, (count + 1).to_string())?;
            ensure!(guard.release().await, "the lock was lost");
        }
    } else {
        let guard = acquire().await?;
        println!("acquired");
        BufReader::new(tokio::io::stdin())
            .lines()
            .next_line()
            .await?;
        println!(
            "held: {}, released: {}",
            guard.is_held(),
            guard.release().await
        );
    }
    Ok(())
}
