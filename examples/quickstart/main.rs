//! Three node processes settle a table of orders. One is killed in the middle of a transaction,
//! another joins, and an audit counts the orders that were lost or paid twice.
//!
//! `node.rs` is the application code. The other modules run and display the demonstration.

mod cluster;
mod database;
mod node;
mod screen;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use clap::Parser;

use cluster::Cluster;
use database::Database;

const ORDER_COUNT: u64 = 1500;

/// Settles orders on three nodes, kills one, adds another and audits the result.
#[derive(Parser)]
#[command(name = "quickstart")]
struct Flags {
    /// A PostgreSQL or MySQL server to use instead of a temporary SQLite file. The run creates its
    /// own schema there, and drops it at the end
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// A Nacos server to register in. Without one, the nodes discover each other in the database
    #[arg(long, value_name = "HOST:PORT")]
    nacos: Option<String>,
    /// The user name, if Nacos requires authentication
    #[arg(long, value_name = "NAME", requires_all = ["nacos", "nacos_password"])]
    nacos_username: Option<String>,
    /// The password of --nacos-username
    #[arg(long, value_name = "PASSWORD", requires = "nacos_username")]
    nacos_password: Option<String>,
    /// Serve node 1's dashboard here, such as 127.0.0.1:9090. In a terminal it stays until Ctrl-C
    #[arg(long, value_name = "IP:PORT")]
    dashboard: Option<SocketAddr>,
    /// Run as this node.
    #[arg(long, hide = true)]
    node: Option<i64>,
}

/// Runs the demonstration, or one of its nodes if `--node` is given.
#[tokio::main]
pub async fn main() -> Result<()> {
    let flags = Flags::parse();
    if let Some(number) = flags.node {
        return node::run(number).await;
    }
    let name = format!("quickstart_{:08x}", fastrand::u32(..));
    let database = Database::create(flags.database.as_deref(), &name).await?;
    let mut cluster = Cluster::new(&flags, &name, &database);
    let result = tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
        result = run_demo(&mut cluster, &database) => result,
    };
    if let (Ok(()), Some(address), true) = (&result, flags.dashboard, screen::is_terminal()) {
        println!("\nThe dashboard stays at http://{address} until you press Ctrl-C.");
        tokio::signal::ctrl_c().await?;
    }
    cluster.stop().await;
    result.and(database.remove().await)
}

async fn run_demo(cluster: &mut Cluster<'_>, database: &Database) -> Result<()> {
    database.create_tables().await?;
    for _ in 0..3 {
        cluster.start_node()?;
    }
    cluster
        .wait_until("all 3 nodes have a slot", Cluster::has_converged)
        .await?;
    database.insert_orders(ORDER_COUNT).await?;
    cluster.announce(&format!(
        "{ORDER_COUNT} orders arrive. Each node settles those whose id mod 3 is its slot."
    ));

    cluster
        .wait_until("a handler blocks in its transaction", |cluster| {
            cluster.get_blocked_order_id().is_some()
        })
        .await?;
    let order = cluster.get_blocked_order_id().unwrap_or_default();
    cluster.kill(node::NODE_TO_KILL).await?;
    cluster.announce(&format!(
        "Killed node {}. It had written the payout for order {order}, and not committed.",
        node::NODE_TO_KILL
    ));
    let killed_at = Instant::now();
    cluster
        .wait_until("both surviving nodes have a slot", Cluster::has_converged)
        .await?;
    cluster.announce(&format!(
        "Its lease expired. After {:.1} s the other two divide the table by id mod 2.",
        killed_at.elapsed().as_secs_f64()
    ));

    let join_time = Instant::now() + Duration::from_secs(1);
    cluster
        .wait_until("a second has passed", |_| Instant::now() > join_time)
        .await?;
    cluster.start_node()?;
    cluster
        .wait_until("node 4 has a slot", Cluster::has_converged)
        .await?;
    cluster.announce("Node 4 joined. The table is divided by id mod 3 again.");

    // The audit runs even after a timeout, to report the orders that were not settled.
    let finished = cluster
        .wait_until("every order is settled", Cluster::is_done)
        .await;
    cluster.freeze_screen();
    audit_payouts(database, order).await.and(finished)
}

/// Counts lost and repeated payouts from the tables alone, which have no unique constraint that
/// would reject a second payout.
async fn audit_payouts(database: &Database, interrupted_order_id: u64) -> Result<()> {
    let payouts = database.count_rows("quickstart_payouts").await?;
    let paid_out = "quickstart_orders WHERE id IN (SELECT order_id FROM quickstart_payouts)";
    let settled = format!("{paid_out} AND status = 'settled'");
    let lost = ORDER_COUNT - database.count_rows(&settled).await?;
    let repeated = payouts - database.count_rows(paid_out).await?;
    let retried = format!("quickstart_payouts WHERE order_id = {interrupted_order_id}");
    let retried = database.count_rows(&retried).await?;

    println!("\nAudit of {ORDER_COUNT} orders");
    println!("  payouts        {payouts} ({retried} for order {interrupted_order_id})");
    println!("  rows lost      {lost}");
    println!("  rows repeated  {repeated}");
    ensure!(
        lost == 0 && repeated == 0,
        "audit failed: {lost} rows lost, {repeated} rows repeated"
    );
    println!("Every order was paid out exactly once.");
    Ok(())
}
