//! One node: the job, and the code that starts it.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::Result;
use nacos_partition::{Node, State, partitioned_job};
use sqlx::{MySqlConnection, PgConnection, SqliteConnection};
use tokio::io::AsyncReadExt;
use tracing_subscriber::EnvFilter;

/// Environment variables that hold the contents of `Nacos.toml` and the name of the job to run.
pub const CONFIG_VARIABLE: &str = "QUICKSTART_CONFIG";
pub const JOB_VARIABLE: &str = "QUICKSTART_JOB";

/// The node that will be killed.
pub const NODE_TO_KILL: i64 = 2;

#[derive(sqlx::FromRow)]
struct Order {
    id: i64,
    amount: i64,
}

// An application has one kind of database, so it would write this function without a macro.
macro_rules! settle {
    ($name:ident, $connection:ty, $values:literal) => {
        /// The payout and the order's new status commit atomically.
        // The rate limit makes the progress visible.
        #[partitioned_job(
            table = "quickstart_orders",
            key = "id",
            filter = "status = 'paid'",
            set = "status = 'settled'",
            rate = "180/s"
        )]
        async fn $name(order: Order, node: State<i64>, tx: &mut $connection) -> sqlx::Result<()> {
            sqlx::query(concat!("INSERT INTO quickstart_payouts VALUES ", $values))
                .bind(order.id)
                .bind(order.amount)
                .bind(*node)
                .execute(tx)
                .await?;
            if *node == NODE_TO_KILL {
                hang_on_call_150(order.id).await;
            }
            Ok(())
        }
    };
}

settle!(settle_on_sqlite, SqliteConnection, "(?, ?, ?)");
settle!(settle_on_postgres, PgConnection, "($1, $2, $3)");
settle!(settle_on_mysql, MySqlConnection, "(?, ?, ?)");

/// Runs until standard input closes, so that no node outlives the quickstart.
pub async fn run(number: i64) -> Result<()> {
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::from_default_env())
        .with_ansi(false)
        .init();
    let job = std::env::var(JOB_VARIABLE)?;
    let node = nacos_partition::builder()
        .config(std::env::var(CONFIG_VARIABLE)?.parse()?)
        .state(number)
        .only([&job])
        .start()
        .await?;
    let reporter = tokio::spawn(report_slot(node.clone(), job));
    tokio::io::stdin().read_to_end(&mut Vec::new()).await?;
    reporter.abort();
    node.shutdown().await;
    Ok(())
}

async fn report_slot(node: Node, job: String) {
    while let Some(slots) = node.slots(&job) {
        match slots.own() {
            Some(own) => println!("slot {} {}", own.start, slots.count()),
            None => println!("slot none"),
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Blocks the 150th call, so that the node is killed inside an open transaction.
async fn hang_on_call_150(order_id: i64) {
    static CALLS: AtomicU32 = AtomicU32::new(1);
    if CALLS.fetch_add(1, Ordering::Relaxed) == 150 {
        println!("blocked {order_id}");
        std::future::pending().await
    }
}
