//! Long handlers while the whole database stalls.

use std::time::Duration;

use nacos_partition_tests::cluster::{Cluster, FaultEffect, Job, Nacos};
use nacos_partition_tests::{Db, Server, ServerKind, wait_until};

use crate::{PROGRAM, assert_each_row_ran_once, join_nodes};

const JOBS: [Job; 2] = [Job::Mail, Job::Settle];

/// Ten 10 s handlers of each job run through a stall that ends before them, and ten more through
/// one that ends after them.
async fn assert_stalls_repeat_no_handler(kind: ServerKind, node_count: usize) {
    let mut server = Server::start(kind).await;
    let db = Db::create_on_server(server.get_url()).await;
    let mut cluster = Cluster::new(PROGRAM, db, Nacos::without_login(), &JOBS).await;
    join_nodes(&mut cluster, node_count).await;
    let nodes = cluster.get_live_nodes();
    for (last_key, stall_millis) in [(10, 3200), (20, 20_000)] {
        for job in JOBS {
            cluster
                .insert_rows(job, last_key - 9..=last_key, 10_000)
                .await;
        }
        wait_until("all rows have started", async || {
            cluster.read_calls().len() >= JOBS.len() * last_key as usize
        })
        .await;
        // Twice the promised second, because an overloaded machine delays renewals.
        tokio::time::sleep(Duration::from_secs(2)).await;
        cluster.open_fault_window(FaultEffect::DatabaseStall, &nodes);
        server.freeze().await;
        tokio::time::sleep(Duration::from_millis(stall_millis)).await;
        server.resume().await;
        for job in JOBS {
            cluster.wait_until_completed(job, "id > 0").await;
        }
        cluster.wait_for_members(&nodes).await;
        cluster.close_fault_windows();
        assert_each_row_ran_once(&cluster).await;
    }
}

macro_rules! stall_tests {
    ($($name:ident: $kind:ident, $node_count:literal;)+) => {
        mod database_stall_cancels_and_repeats_no_long_handler {$(
            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs servers: run tests/run"]
            async fn $name() {
                super::assert_stalls_repeat_no_handler(super::ServerKind::$kind, $node_count).await;
            }
        )+}
    };
}

stall_tests! {
    postgres_one_node: Postgres, 1;
    postgres_three_nodes: Postgres, 3;
    mysql_one_node: MySql, 1;
    mysql_three_nodes: MySql, 3;
}
