//! A row whose handler ends its process, while a supervisor restarts the nodes.

use nacos_partition_tests::Db;
use nacos_partition_tests::cluster::{ABORT_MS, Job, STACK_OVERFLOW_MS};

use crate::{assert_guarantees_held, create_cluster, join_nodes};

on_dialects!([postgres, mysql, sqlite]:
    aborting_row_is_parked_on_three_nodes,
    aborting_row_of_transactional_handler_is_parked,
);
on_dialects!([postgres, sqlite]: aborting_row_is_parked_on_single_node);
on_dialects!([postgres]: row_that_overflows_stack_is_parked, aborting_row_of_batch_is_parked);

async fn aborting_row_is_parked_on_three_nodes(db: Db) {
    assert_only_crashing_row_is_parked(db, Job::Mail, 3, ABORT_MS).await;
}

async fn aborting_row_is_parked_on_single_node(db: Db) {
    assert_only_crashing_row_is_parked(db, Job::Mail, 1, ABORT_MS).await;
}

async fn row_that_overflows_stack_is_parked(db: Db) {
    assert_only_crashing_row_is_parked(db, Job::Mail, 3, STACK_OVERFLOW_MS).await;
}

async fn aborting_row_of_batch_is_parked(db: Db) {
    assert_only_crashing_row_is_parked(db, Job::Batch, 3, ABORT_MS).await;
}

async fn aborting_row_of_transactional_handler_is_parked(db: Db) {
    assert_only_crashing_row_is_parked(db, Job::Settle, 3, ABORT_MS).await;
}

/// Row 50 of 300 has `crash_ms` as its `ms`.
async fn assert_only_crashing_row_is_parked(db: Db, job: Job, node_count: usize, crash_ms: i64) {
    let mut cluster = create_cluster(db.clone(), &[job]).await;
    join_nodes(&mut cluster, node_count).await;
    let rows = (1..=300).map(|key| (key, if key == 50 { crash_ms } else { 20 }));
    db.exec(&job.build_insert(db.get_dialect(), rows)).await;

    let crash_count = cluster.supervise_until_parked(50).await;
    assert!((1..=8).contains(&crash_count), "{crash_count} crashes");
    cluster.wait_until_completed(job, "id <> 50").await;
    assert_eq!(cluster.read_parked_keys().await, [50]);
    assert_guarantees_held(&cluster).await;
}
