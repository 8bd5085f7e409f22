//! Jobs that end, and the history that keeps a once-job from repeating.

use crate::support::*;

job!(track_thing(i64) in "things");
job!(handle_new_orders(Order), existing = "skip");

on_every_database!(
    run_until_done_waits_for_the_whole_cluster,
    run_until_done_returns_on_an_empty_table,
    run_until_done_fails_on_rows_that_another_node_parked,
    existing_skip_excludes_only_rows_present_at_first_start,
    ledger_sweep_removes_only_entries_of_deleted_rows,
    renamed_once_job_is_refused_and_repeats_no_row,
    once_job_with_changed_key_or_table_is_refused,
);

async fn run_until_done_waits_for_the_whole_cluster(db: Db) {
    create_empty_orders(&db).await;
    let job = Job::new(&db, "settle").with_first_call(7, || vec![WaitForRelease]);
    let nodes = job.start_cluster(2).await;
    insert_orders(&db, 1..=20).await;
    let blocked_call = job.wait_for_call(7).await;
    let idle_node = nodes
        .iter()
        .find(|node| node.get_name() != blocked_call.context.node())
        .unwrap();
    let release = async {
        wait_for_pending_ids(&db, &[7]).await;
        sleep_millis(600).await;
        job.release();
    };
    let finish = async {
        idle_node.finish().await;
        assert_eq!(
            select_order_ids(&db, "status = 'done'").await,
            collect_ids(1..=20)
        );
    };
    tokio::join!(release, finish);
}

async fn run_until_done_returns_on_an_empty_table(db: Db) {
    create_empty_orders(&db).await;
    Job::from_names(&db, &["archive", "settle"]).drain().await;
    assert_eq!(
        db.query_int("SELECT COUNT(*) FROM nacos_partition_claims")
            .await,
        0,
        "it shuts the node down"
    );
}

async fn run_until_done_fails_on_rows_that_another_node_parked(db: Db) {
    create_empty_orders(&db).await;
    let job = Job::new(&db, "archive").with_script(|call| {
        Vec::from_iter((call.get_id() <= 4).then(|| Return(Outcome::park("invalid"))))
    });
    let nodes = job.start_cluster(2).await;
    insert_orders(&db, 1..=10).await;
    let error = run_with_timeout("the job is done", nodes[0].run_until_done())
        .await
        .unwrap_err();
    assert!(matches!(&error, Error::Parked { rows: 4, .. }), "{error}");
    assert_contains_all(&error.to_string(), &["archive", "4 parked"]);
}

async fn existing_skip_excludes_only_rows_present_at_first_start(db: Db) {
    create_orders(&db, 11..=20).await;
    let job = Job::new(&db, "handle_new_orders");
    let nodes = job.start_cluster(2).await;
    insert_orders(&db, 21..=22).await;
    job.wait_for_call_count(2).await;
    drop(nodes);

    insert_orders(&db, 23..=23).await;
    insert_orders(&db, 5..=5).await;
    job.drain().await;
    assert_eq!(job.get_handled_ids(), [5, 21, 22, 23]);
}

async fn ledger_sweep_removes_only_entries_of_deleted_rows(db: Db) {
    create_orders(&db, 1..=100).await;
    let job = Job::new(&db, "welcome");
    job.drain().await;
    db.exec("DELETE FROM orders WHERE id <= 60; UPDATE orders SET status = 'old' WHERE id <= 80")
        .await;
    let node = job.start().await;
    wait_for_row_count(&db, "nacos_partition_ledger WHERE job <> 0", 40).await;

    db.exec("UPDATE orders SET status = 'new'").await;
    node.finish().await;
    assert_eq!(
        job.get_handled_ids(),
        collect_ids(1..=100),
        "rows that only stopped matching keep their ledger entries"
    );
}

async fn renamed_once_job_is_refused_and_repeats_no_row(db: Db) {
    create_orders(&db, 1..=5).await;
    Job::new(&db, "welcome").drain().await;
    // As if an earlier build, whose function had a name that this one lacks, had done that.
    db.exec("UPDATE nacos_partition_jobs SET definition = REPLACE(definition, 'welcome', 'greet')")
        .await;

    let renamed_job = Job::new(&db, "archive");
    for _ in 0..2 {
        assert_contains_all(
            &renamed_job.get_startup_error().await,
            &["archive", "name = \"greet\"", "forget"],
        );
    }
    assert!(renamed_job.get_calls().is_empty());

    let named_job = Job::new(&db, "known-as");
    named_job.drain().await;
    assert_eq!(
        named_job.get_handled_ids(),
        collect_ids(1..=5),
        "an explicit name says that the job is new"
    );
}

async fn once_job_with_changed_key_or_table_is_refused(db: Db) {
    db.exec("CREATE TABLE things (id BIGINT PRIMARY KEY); INSERT INTO things VALUES (1)")
        .await;
    let job = Job::new(&db, "track_thing");
    job.drain().await;
    // As if an earlier build had used another key, and then also another table.
    let build_definition_update = |old: &str, new: &str| {
        format!(
            "UPDATE nacos_partition_jobs SET definition = REPLACE(definition, '{old}', '{new}')"
        )
    };
    db.exec(&build_definition_update("\"id\"", "\"serial\""))
        .await;
    assert_contains_all(&job.get_startup_error().await, &["`serial`", "forget"]);
    db.exec(&build_definition_update("things", "old_things"))
        .await;
    db.exec("UPDATE nacos_partition_jobs SET id = 1; UPDATE nacos_partition_ledger SET job = 1")
        .await;
    assert_contains_all(
        &job.get_startup_error().await,
        &["`old_things`", "existing = \"skip\""],
    );
    assert_eq!(job.get_handled_ids(), [1]);
}
