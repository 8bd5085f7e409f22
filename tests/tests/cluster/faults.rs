//! One fault at a time, at a chosen moment.

use std::time::Duration;

use nacos_partition_tests::cluster::{Cluster, FaultEffect, Job, Nacos};
use nacos_partition_tests::{Db, Fault, Server, ServerKind, wait_until};

use crate::{
    PROGRAM, assert_guarantees_held, create_cluster, find_nodes_by_keys, get_node_ids, join_nodes,
    process_rows, wait_for_call,
};

on_dialects!([postgres, mysql]:
    node_frozen_in_transaction_commits_nothing_and_rejoins,
    node_disconnected_from_database_is_replaced_and_rejoins,
    row_reset_to_pending_after_lost_commit_reply_is_handled_again,
);

async fn node_frozen_in_transaction_commits_nothing_and_rejoins(db: Db) {
    let mut cluster = create_cluster(db, &[Job::Settle]).await;
    join_nodes(&mut cluster, 2).await;
    cluster.insert_rows(Job::Settle, 7..=7, -1).await;
    let frozen = wait_for_call(&cluster, 7).await;
    let (other, id) = (1 - frozen, cluster[frozen].get_status().id);
    cluster.freeze(frozen).await;
    cluster.release_handlers();
    process_rows(&cluster, Job::Settle, 8..=100).await;
    cluster.wait_until_completed(Job::Settle, "id = 7").await;
    assert_eq!(find_nodes_by_keys(&cluster, 8..=100), [other]);

    cluster.resume(frozen).await;
    cluster.wait_for_members(&[0, 1]).await;
    cluster.close_fault_windows();
    assert_ne!(cluster[frozen].get_status().id, id);
    process_rows(&cluster, Job::Settle, 101..=200).await;
    assert_eq!(find_nodes_by_keys(&cluster, 101..=200), [0, 1]);
    // Stopping waits until the frozen call has ended.
    cluster.stop(frozen).await;
    assert_eq!(
        cluster
            .query_int("SELECT COUNT(*) FROM effects WHERE id = 7")
            .await,
        1
    );
    assert_eq!(
        assert_guarantees_held(&cluster).await.allowed_repeat_count,
        1
    );
}

async fn node_disconnected_from_database_is_replaced_and_rejoins(db: Db) {
    let mut cluster = create_cluster(db, &[Job::Mail]).await;
    join_nodes(&mut cluster, 2).await;
    cluster.insert_rows(Job::Mail, 1..=1, -1).await;
    let disconnected = wait_for_call(&cluster, 1).await;
    cluster.open_fault_window(FaultEffect::LeaseLost, &[disconnected]);
    cluster[disconnected]
        .get_database_proxy()
        .set_fault(Fault::BlackHole);
    process_rows(&cluster, Job::Mail, 2..=100).await;
    wait_until("the row starts again", async || {
        find_nodes_by_keys(&cluster, 1..=1) == [0, 1]
    })
    .await;
    cluster.release_handlers();
    cluster.wait_until_completed(Job::Mail, "id = 1").await;
    assert_eq!(crate::nacos::list_healthy_ports(&cluster).await.len(), 2);

    cluster[disconnected]
        .get_database_proxy()
        .set_fault(Fault::Pass);
    cluster.wait_for_members(&[0, 1]).await;
    cluster.close_fault_windows();
    process_rows(&cluster, Job::Mail, 101..=200).await;
    assert_eq!(find_nodes_by_keys(&cluster, 101..=200), [0, 1]);
    // The audit also checks that the first call of row 1 was cancelled before the second began.
    assert_eq!(
        assert_guarantees_held(&cluster).await.allowed_repeat_count,
        1
    );
}

async fn row_reset_to_pending_after_lost_commit_reply_is_handled_again(db: Db) {
    let mut cluster = create_cluster(db.clone(), &[Job::Mail]).await;
    join_nodes(&mut cluster, 1).await;
    cluster.insert_rows(Job::Mail, 1..=1, -1).await;
    wait_for_call(&cluster, 1).await;
    let lost = cluster[0].drop_commit_reply();
    cluster.release_handlers();
    lost.await;
    assert_eq!(db.query_int("SELECT done FROM mails").await, 1);

    db.exec("UPDATE mails SET done = 0").await;
    cluster.wait_until_completed(Job::Mail, "id = 1").await;
    assert_eq!(cluster.read_calls().len(), 2);
}

async fn database_outage_evicts_no_node_and_loses_no_row(kind: ServerKind) {
    let mut server = Server::start(kind).await;
    let db = Db::create_on_server(server.get_url()).await;
    let jobs = [Job::Mail, Job::Settle];
    let mut cluster = Cluster::new(PROGRAM, db, Nacos::without_login(), &jobs).await;
    join_nodes(&mut cluster, 3).await;
    let before = get_node_ids(&cluster);
    for job in jobs {
        cluster.insert_rows(job, 1..=300, 200).await;
    }
    wait_for_call(&cluster, 100).await;
    cluster.open_fault_window(FaultEffect::LeaseLost, &[0, 1, 2]);
    server.kill().await;
    // 1.5 times the default lease.
    tokio::time::sleep(Duration::from_secs(6)).await;
    server.restart().await;
    for job in jobs {
        cluster.wait_until_completed(job, "id > 0").await;
    }
    cluster.wait_for_members(&[0, 1, 2]).await;
    assert_eq!(get_node_ids(&cluster), before);
    assert_guarantees_held(&cluster).await;
}

mod database_outage_evicts_no_node_and_loses_no_row {
    use super::ServerKind;

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs servers: run tests/run"]
    async fn postgres() {
        super::database_outage_evicts_no_node_and_loses_no_row(ServerKind::Postgres).await;
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs servers: run tests/run"]
    async fn mysql() {
        super::database_outage_evicts_no_node_and_loses_no_row(ServerKind::MySql).await;
    }
}
