//! The limit on the number of nodes that share a database.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::Error;
use crate::cluster::Peer;
use crate::db::run_with_timeout;
use crate::storage::{Database, STARTUP_TIMEOUT};

/// Every node reads every other's view of the cluster, so the cost grows with the cube of this.
const MAX_NODE_COUNT: usize = 256;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Refuses a node above `MAX_NODE_COUNT`. Only leases that are seen to be renewed count: it takes a running
/// node to evict the others, so a crash loop could otherwise shut every node out for good.
pub(super) async fn check_node_limit(database: &Database) -> Result<(), Error> {
    let first = read_leases(database).await?;
    if first.len() < MAX_NODE_COUNT {
        return Ok(());
    }
    let longest = first.iter().map(|peer| peer.lease).max();
    let deadline = Instant::now() + longest.unwrap_or_default().min(STARTUP_TIMEOUT);
    let seen: BTreeSet<_> = first.iter().map(|peer| (peer.id, peer.counter)).collect();
    let is_renewed = |peer: &&Peer| !seen.contains(&(peer.id, peer.counter));
    while Instant::now() < deadline {
        sleep(POLL_INTERVAL).await;
        let peers = read_leases(database).await?;
        if peers.iter().filter(is_renewed).count() >= MAX_NODE_COUNT {
            return Err(Error::Database(format!(
                "{MAX_NODE_COUNT} nodes use this database already, which is the limit; run fewer, \
                 with more `concurrency`"
            )));
        }
    }
    Ok(())
}

async fn read_leases(database: &Database) -> Result<Vec<Peer>, Error> {
    let peers = run_with_timeout(STARTUP_TIMEOUT, database.get_leases().read_peers()).await;
    peers.map_err(Error::from_database_step("read the leases"))
}
