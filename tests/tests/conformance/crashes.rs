//! What a node does with the records that crashed processes have left. The cluster tests crash real ones.

use crate::support::*;

job!(
    crashing(Vec<i64>),
    filter = "status = 'new'",
    set = "status = 'done'",
    batch_size = 5
);
job!(bystander(i64));

on_every_database!(
    second_eviction_makes_nodes_record_each_attempt_before_its_call,
    suspect_runs_alone_on_its_node_and_a_row_at_the_limit_is_parked,
);

/// Inserts the claim of a node that has no lease, and waits until it has been deleted.
async fn simulate_eviction(db: &Db) {
    db.exec(
        "INSERT INTO nacos_partition_claims (job, node, claim) SELECT id, 1, \
         '{\"fingerprint\":0,\"active\":false,\"share\":null,\"carried\":[],\"quiet\":0}' \
         FROM nacos_partition_jobs",
    )
    .await;
    wait_for_row_count(db, "nacos_partition_claims WHERE node = 1", 0).await;
}

async fn second_eviction_makes_nodes_record_each_attempt_before_its_call(db: Db) {
    create_empty_orders(&db).await;
    let job = Job::new(&db, "crashing").with_script(|_| vec![WaitForRelease]);
    let _node = job.start().await;
    simulate_eviction(&db).await;
    insert_orders(&db, 1..=1).await;
    job.wait_for_call(1).await;
    assert_eq!(
        db.query_int("SELECT COUNT(*) FROM nacos_partition_failures")
            .await,
        0
    );

    // Evictions within half a second count as one. The third shows that the second has been read.
    sleep_millis(600).await;
    simulate_eviction(&db).await;
    simulate_eviction(&db).await;
    insert_orders(&db, 2..=2).await;
    job.wait_for_call(2).await;
    let recorded = "SELECT n FROM nacos_partition_failures WHERE crashes = 1";
    assert_eq!(db.query_ints(recorded).await, [2]);
    job.release();
    wait_for_pending_ids(&db, &[]).await;
    wait_for_row_count(&db, "nacos_partition_failures", 0).await;
    assert_eq!(job.get_attempts(2), [1]);
}

async fn suspect_runs_alone_on_its_node_and_a_row_at_the_limit_is_parked(db: Db) {
    create_empty_orders(&db).await;
    let job = Job::from_names(&db, &["crashing", "bystander"]).with_script(|_| vec![Sleep(100)]);
    job.drain().await;
    insert_orders(&db, 1..=100).await;
    for (id, crash_count) in [(1, 1), (2, 2), (3, 3), (4, 4)] {
        db.exec(&format!(
            "INSERT INTO nacos_partition_failures \
             (job, n, b, attempts, pauses, crashes, next_at, error, failed_at) \
             SELECT id, {id}, {empty}, 0, 0, {crash_count}, 0, '', 0 FROM nacos_partition_jobs \
             WHERE definition LIKE '%\"crashing\"%'",
            empty = choose_for_dialect(&db, ["''", "''", "x''"])
        ))
        .await;
    }
    assert_eq!(job.drain_and_count_parked().await, 1);
    assert_contains_all(&select_parked_errors(&db).await[0], &["crashed repeatedly"]);
    assert_eq!(select_order_ids(&db, "status = 'new'").await, [4]);

    let calls = job.get_calls();
    let find_call = |id| {
        let is_match =
            |call: &Call| call.context.job() == "crashing" && call.get_ids().contains(&id);
        calls.iter().position(is_match)
    };
    assert_eq!(calls[find_call(1).unwrap()].get_ids(), [1]);
    assert_eq!(find_call(4), None);
    for index in [2, 3].map(|id| find_call(id).unwrap()) {
        let (earlier, later) = (&calls[..index], &calls[index + 1..]);
        assert!(earlier.iter().all(|call| call.ended_before(&calls[index])));
        assert!(later.iter().all(|call| calls[index].ended_before(call)));
    }
}
