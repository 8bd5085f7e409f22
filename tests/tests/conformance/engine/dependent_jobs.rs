//! `run_until_done` with handlers that insert work for their own job or for another.

use futures_util::future::join_all;

use crate::support::*;

job!(
    stage_a(i64),
    filter = "status = 'stage_a'",
    set = "status = 'done'"
);
job!(
    stage_b(i64),
    filter = "status = 'stage_b'",
    set = "status = 'done'"
);
job!(
    stage_c(i64),
    filter = "status = 'stage_c'",
    set = "status = 'done'"
);

on_every_database!(
    run_until_done_waits_for_consumer_in_either_name_order,
    run_until_done_waits_for_chain_of_three_jobs,
    run_until_done_waits_for_rows_that_a_job_inserts_for_itself,
    run_until_done_waits_for_consumers_on_another_node,
);

/// Runs three rows through `stages`: each call inserts a row for the next stage, with a lower id.
/// Asserts that every row is done when any node's `run_until_done` returns.
async fn assert_stages_finish(db: &Db, stages: &'static [&'static str], node_count: usize) {
    let first_id = 100 * (stages.len() as i64 - 1);
    let status = format!("'{}'", stages[0]);
    db.insert_series(
        "orders",
        first_id..=first_id + 2,
        &[("id", "n"), ("status", &status)],
    )
    .await;
    let mut names = stages.to_vec();
    names.sort_unstable();
    names.dedup();
    let job = Job::from_names(db, &names).with_script(move |call| {
        let next_stage = stages.get(stages.len() - call.get_id() as usize / 100);
        let id = call.get_id() - 100;
        let insert = next_stage.map(|stage| {
            Sql(format!(
                "INSERT INTO orders (id, status) VALUES ({id}, '{stage}')"
            ))
        });
        [WaitForRelease, Sleep(300)]
            .into_iter()
            .chain(insert)
            .collect()
    });
    // A single node then finds inserted rows only because `run_until_done` looks for them.
    let job = job.with_job_setting(if node_count == 1 {
        "poll = '1h'"
    } else {
        "poll = '1s'"
    });
    let nodes = job.start_cluster(node_count).await;
    job.release();
    let row_count = 3 * stages.len();
    join_all(nodes.iter().map(async |node| {
        node.finish().await;
        let statuses = db.query_strings("SELECT status FROM orders").await;
        assert_eq!(statuses, vec!["done"; row_count], "{stages:?}");
    }))
    .await;
    assert_eq!(job.get_calls().len(), row_count);
}

async fn run_until_done_waits_for_consumer_in_either_name_order(db: Db) {
    create_empty_orders(&db).await;
    for stages in [&["stage_a", "stage_b"], &["stage_b", "stage_a"]] {
        db.exec("DELETE FROM orders").await;
        assert_stages_finish(&db, stages, 1).await;
    }
}

async fn run_until_done_waits_for_chain_of_three_jobs(db: Db) {
    create_empty_orders(&db).await;
    assert_stages_finish(&db, &["stage_c", "stage_b", "stage_a"], 1).await;
}

async fn run_until_done_waits_for_rows_that_a_job_inserts_for_itself(db: Db) {
    create_empty_orders(&db).await;
    assert_stages_finish(&db, &["stage_a"; 4], 1).await;
}

async fn run_until_done_waits_for_consumers_on_another_node(db: Db) {
    create_empty_orders(&db).await;
    assert_stages_finish(&db, &["stage_c", "stage_b", "stage_a"], 2).await;
}
