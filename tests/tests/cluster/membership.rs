//! Joins, stops and unusual node environments while rows are running.

use std::time::{Duration, Instant};

use nacos_partition_tests::cluster::{Job, get_current_micros};
use nacos_partition_tests::{Db, Server, wait_until};

use crate::{
    LEASE_VARIABLE, PORT_VARIABLE, assert_each_row_ran_once, create_cluster, find_nodes_by_keys,
    get_node_ids, join_nodes, process_rows, wait_for_call,
};

on_dialects!([postgres, mysql, sqlite]:
    rolling_restart_finishes_started_rows_without_waiting_for_lease,
    join_delays_only_running_row,
);
on_dialects!([postgres, mysql]: clock_skew_starts_no_round_early_and_evicts_no_node);
on_dialects!([postgres]: processes_with_same_address_handle_disjoint_rows, blocked_handler_threads_do_not_expire_lease);

async fn rolling_restart_finishes_started_rows_without_waiting_for_lease(db: Db) {
    let mut cluster = create_cluster(db, &[Job::Mail]).await;
    // Longer than `WAIT_TIMEOUT`.
    cluster.set_env(LEASE_VARIABLE, "2m");
    cluster.set_env("NACOS_PARTITION_JOBS__MAIL__CONCURRENCY", 4);
    join_nodes(&mut cluster, 3).await;
    for old in 0..3 {
        let first = old as i64 * 24 + 1;
        cluster
            .insert_rows(Job::Mail, first..=first + 23, 700)
            .await;
        wait_until("the node has a running call", async || {
            cluster[old].read_calls().iter().any(|call| !call.finished)
        })
        .await;
        cluster.stop(old).await;
        join_nodes(&mut cluster, 1).await;
    }
    cluster.wait_until_completed(Job::Mail, "id > 0").await;
    for call in cluster.read_calls() {
        assert!(call.finished && call.attempt == 1, "{call:?}");
    }
    assert_each_row_ran_once(&cluster).await;
}

async fn join_delays_only_running_row(db: Db) {
    let mut cluster = create_cluster(db, &[Job::Mail]).await;
    cluster.set_env(PORT_VARIABLE, 9001);
    join_nodes(&mut cluster, 1).await;
    cluster.insert_rows(Job::Mail, 1..=1, -1).await;
    wait_for_call(&cluster, 1).await;
    // The higher port gets slot 1, and so the running row.
    cluster.set_env(PORT_VARIABLE, 9002);
    join_nodes(&mut cluster, 1).await;
    process_rows(&cluster, Job::Mail, 2..=100).await;
    assert_eq!(find_nodes_by_keys(&cluster, 3..=3), [1]);
    assert_eq!(
        cluster
            .query_int("SELECT done FROM mails WHERE id = 1")
            .await,
        0
    );

    cluster.release_handlers();
    cluster.wait_until_completed(Job::Mail, "id = 1").await;
    assert_each_row_ran_once(&cluster).await;
}

async fn processes_with_same_address_handle_disjoint_rows(db: Db) {
    let mut cluster = create_cluster(db, &[Job::Mail]).await;
    cluster.set_env(PORT_VARIABLE, 9001);
    join_nodes(&mut cluster, 2).await;
    process_rows(&cluster, Job::Mail, 1..=200).await;
    assert_eq!(
        [0, 1].map(|node| cluster[node].read_calls().len()),
        [100, 100]
    );

    // The first to stop deregisters the instance of both.
    cluster.stop(0).await;
    process_rows(&cluster, Job::Mail, 201..=300).await;
    assert_each_row_ran_once(&cluster).await;
}

async fn clock_skew_starts_no_round_early_and_evicts_no_node(db: Db) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/services/faketime");
    let preload = tokio::process::Command::new(script).output().await.unwrap();
    assert!(preload.status.success(), "{preload:?}");

    let mut cluster = create_cluster(db, &[Job::Accrue]).await;
    cluster.insert_rows(Job::Accrue, 1..=10, 0).await;
    let started_at = Instant::now();
    cluster.set_env(PORT_VARIABLE, 9002);
    join_nodes(&mut cluster, 1).await;
    let unskewed_id = cluster[0].get_status().id;
    // The lower port gets slot 0, which opens and closes the rounds.
    cluster.set_env(PORT_VARIABLE, 9001);
    cluster.set_env(
        "LD_PRELOAD",
        String::from_utf8(preload.stdout).unwrap().trim(),
    );
    cluster.set_env("FAKETIME", "+3m");
    cluster.set_env("FAKETIME_DONT_FAKE_MONOTONIC", 1);
    join_nodes(&mut cluster, 1).await;
    let node_ids = get_node_ids(&cluster);

    let closed_rounds_sql = format!(
        "SELECT COUNT(*) FROM effects WHERE job = {}",
        Job::Summary as i64
    );
    let before = cluster.query_int(&closed_rounds_sql).await;
    wait_until("rounds close", async || {
        cluster.query_int(&closed_rounds_sql).await >= before + 3
    })
    .await;
    assert!(
        cluster[1].read_calls()[0].start > get_current_micros() + 60_000_000,
        "the clock is not ahead"
    );
    assert_eq!(
        (&get_node_ids(&cluster), &node_ids[0]),
        (&node_ids, &unskewed_id)
    );

    // If node 1 had scheduled the next round by its own clock, this would exceed `WAIT_TIMEOUT`.
    cluster.stop(1).await;
    let before = cluster.query_int(&closed_rounds_sql).await;
    wait_until("two more rounds have closed", async || {
        cluster.query_int(&closed_rounds_sql).await >= before + 2
    })
    .await;
    cluster.stop(0).await;
    let mut history = cluster.read_history().await;
    for call in history.calls.iter_mut().filter(|call| call.node == 1) {
        (call.start, call.end) = (call.start - 180_000_000, call.end - 180_000_000);
    }
    let audit_report = history.audit();
    assert!(
        audit_report.violations.is_empty(),
        "{:#?}",
        audit_report.describe_violations()
    );
    assert!(Duration::from_secs(2) * (audit_report.round_count as u32 - 1) <= started_at.elapsed());
}

async fn blocked_handler_threads_do_not_expire_lease(db: Db) {
    let mut cluster = create_cluster(db, &[Job::Block, Job::Plain]).await;
    join_nodes(&mut cluster, 2).await;
    let before = get_node_ids(&cluster);
    cluster.insert_rows(Job::Plain, 1..=8, 6000).await;
    cluster.insert_rows(Job::Block, 1..=4, 6000).await;
    for job in [Job::Block, Job::Plain] {
        cluster.wait_until_completed(job, "id > 0").await;
    }
    assert_eq!(get_node_ids(&cluster), before);
    assert_each_row_ran_once(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs servers: run tests/run"]
async fn three_nodes_share_two_pgbouncer_connections() {
    let pooler = Server::start_two_connection_pooler().await;
    let db = Db::create_on_server(pooler.get_url()).await;
    let mut cluster = create_cluster(db, &[Job::Settle, Job::Mail]).await;
    join_nodes(&mut cluster, 3).await;
    cluster.insert_rows(Job::Settle, 1..=1000, 0).await;
    process_rows(&cluster, Job::Mail, 1..=1000).await;
    cluster.wait_until_completed(Job::Settle, "id > 0").await;
    assert_eq!(find_nodes_by_keys(&cluster, 1..=1000), [0, 1, 2]);
    assert_each_row_ran_once(&cluster).await;
}
