//! Processes divide a table by key modulo the slot count.

use std::ops::RangeInclusive;

use nacos_partition_tests::cluster::{Cluster, Job};
use nacos_partition_tests::{Db, wait_until};

use crate::nacos::list_healthy_ports;
use crate::{PORT_VARIABLE, assert_each_row_ran_once, create_cluster, join_nodes, process_rows};

on_dialects!([postgres, mysql, sqlite]:
    processes_redivide_by_modulo_after_join_stop_and_kill,
    job_from_another_crate_runs,
);
on_dialects!([sqlite]: log_reports_jobs_slot_and_membership_changes, graceful_stop_deregisters_instance);

async fn assert_divided(cluster: &Cluster, count: u32, keys: RangeInclusive<i64>) {
    cluster.wait_for_members(&cluster.get_live_nodes()).await;
    process_rows(cluster, Job::Mail, keys.clone()).await;
    let calls = cluster.read_calls();
    for call in calls.iter().filter(|call| keys.contains(&call.key)) {
        let status = cluster[call.node].get_status();
        let slot = call.key as u32 % count;
        assert_eq!(
            (status.count, status.own),
            (count, Some(slot..slot + 1)),
            "{call:?}"
        );
    }
    assert_eq!(calls.len() as i64, *keys.end());
}

async fn processes_redivide_by_modulo_after_join_stop_and_kill(db: Db) {
    let mut cluster = create_cluster(db, &[Job::Mail]).await;
    cluster.start(3).await;
    assert_divided(&cluster, 3, 1..=300).await;
    cluster.start(1).await;
    assert_divided(&cluster, 4, 301..=600).await;
    cluster.stop(0).await;
    assert_divided(&cluster, 3, 601..=900).await;
    cluster.kill(&[1]).await;
    assert_divided(&cluster, 2, 901..=1200).await;
    assert_each_row_ran_once(&cluster).await;
}

async fn job_from_another_crate_runs(db: Db) {
    let mut cluster = create_cluster(db, &[]).await;
    cluster.only = vec!["greet".into()];
    cluster.insert_rows(Job::Mail, 1..=20, 0).await;
    cluster.start(2).await;
    let get_greeted_keys = |cluster: &Cluster| {
        let logs = cluster[0].read_log() + &cluster[1].read_log();
        let keys = logs
            .lines()
            .filter_map(|line| line.strip_prefix("greeted ")?.parse().ok());
        let mut keys: Vec<i64> = keys.collect();
        keys.sort_unstable();
        keys
    };
    wait_until("all rows are greeted", async || {
        get_greeted_keys(&cluster).len() >= 20
    })
    .await;
    cluster.stop(0).await;
    cluster.stop(1).await;
    assert_eq!(get_greeted_keys(&cluster), Vec::from_iter(1..=20));
}

async fn log_reports_jobs_slot_and_membership_changes(db: Db) {
    let mut cluster = create_cluster(db, &[Job::Mail, Job::Archive]).await;
    let wait_for_log_line = async |cluster: &Cluster, offset: usize, words: &[&str]| {
        let matches = |line: &str| words.iter().all(|word| line.contains(word));
        wait_until(&format!("a log line contains {words:?}"), async || {
            cluster[0].read_log()[offset..].lines().any(matches)
        })
        .await;
        cluster[0].read_log().len()
    };
    join_nodes(&mut cluster, 1).await;
    wait_for_log_line(&cluster, 0, &["INFO", "mail", "mails"]).await;
    wait_for_log_line(&cluster, 0, &["INFO", "archive", "payments"]).await;
    let single_node_offset = wait_for_log_line(
        &cluster,
        0,
        &["INFO", "mail", "membership changed", "has slot", " of 1 "],
    )
    .await;
    join_nodes(&mut cluster, 1).await;
    let two_node_offset = wait_for_log_line(
        &cluster,
        single_node_offset,
        &["INFO", "mail", "membership changed", "has slot", " of 2 "],
    )
    .await;
    cluster.stop(1).await;
    wait_for_log_line(
        &cluster,
        two_node_offset,
        &["INFO", "mail", "membership changed", "has slot", " of 1 "],
    )
    .await;
}

async fn graceful_stop_deregisters_instance(db: Db) {
    let (killed, stopped) = (9001, 9002);
    let mut cluster = create_cluster(db, &[Job::Mail]).await;
    for port in [killed, stopped] {
        cluster.set_env(PORT_VARIABLE, port);
        join_nodes(&mut cluster, 1).await;
    }
    wait_until("both are listed", async || {
        list_healthy_ports(&cluster).await.len() == 2
    })
    .await;
    // An instance without heartbeats also expires, but not before one whose heartbeats stopped
    // earlier.
    cluster.kill(&[0]).await;
    cluster.stop(1).await;
    let mut ports = Vec::new();
    wait_until("the stopped node is not listed", async || {
        ports = list_healthy_ports(&cluster).await;
        !ports.contains(&stopped)
    })
    .await;
    assert!(
        ports.contains(&killed),
        "the stopped node's instance expired and was not deregistered"
    );
}
