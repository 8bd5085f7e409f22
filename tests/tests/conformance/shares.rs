//! The assignment of rows to nodes.

use nacos_partition::Config;

use crate::support::*;

job!(by_modulo(i64), partition = "modulo");
job!(by_hash(i64), partition = "hash");

on_every_database!(
    consecutive_keys_go_to_slot_key_mod_count,
    joins_and_graceful_stops_repeat_no_row,
    running_row_stays_on_its_node_while_rest_of_share_moves,
    skewed_keys_enable_hashing_permanently,
    partition_option_overrides_skew_detection,
    text_keys_are_distributed_over_nodes,
    weights_divide_the_rows_in_proportion,
    weight_change_in_file_is_applied_and_zero_drains_node,
    job_is_shared_only_by_nodes_that_run_it,
);

fn count_calls_on_node(job: &Job, node: &RunningNode, predicate: impl Fn(&Call) -> bool) -> usize {
    let name = node.get_name();
    job.get_calls()
        .iter()
        .filter(|call| call.context.node() == name && predicate(call))
        .count()
}

fn is_hashed(node: &RunningNode, job: &Job) -> bool {
    node.slots(job.get_name()).unwrap().is_hashed()
}

async fn consecutive_keys_go_to_slot_key_mod_count(db: Db) {
    create_empty_orders(&db).await;
    let job = Job::new(&db, "settle").with_capacity_for(200);
    let nodes = job.start_cluster(3).await;
    insert_orders(&db, -150..=149).await;
    wait_for_pending_ids(&db, &[]).await;
    assert_eq!(job.get_handled_ids(), collect_ids(-150..=149));
    for node in &nodes {
        let slots = node.slots("settle").unwrap();
        let own = slots.own().unwrap();
        assert_eq!((slots.count(), own.len(), slots.is_hashed()), (3, 1, false));
        for id in (-150..150_i64).filter(|id| id.rem_euclid(3) == i64::from(own.start)) {
            assert_eq!(job.get_calls_for(id)[0].context.node(), node.get_name());
            assert_eq!(
                nodes[0].owner_of("settle", id).map(|member| member.id),
                node.id()
            );
        }
    }
    assert!(nodes[0].owner_of("archive", 1).is_none());
}

async fn joins_and_graceful_stops_repeat_no_row(db: Db) {
    create_orders(&db, 1..=100).await;
    let jobs = Job::from_names(&db, &["archive", "settle"])
        .with_job_setting("concurrency = 4")
        .with_script(|_| vec![Sleep(20)]);
    let mut node = jobs.start().await;
    for first in [101, 201, 301] {
        let next = jobs.start().await;
        insert_orders(&db, first..=first + 99).await;
        let is_working = async || count_calls_on_node(&jobs, &next, |_| true) > 10;
        wait_until("the new node is working", is_working).await;
        node.stop().await;
        node = next;
    }
    node.finish().await;
    assert_eq!(
        jobs.get_handled_ids(),
        (1..=400).flat_map(|id| [id, id]).collect::<Vec<_>>()
    );
    assert!(
        jobs.get_calls()
            .iter()
            .all(|call| call.context.attempt() == 1)
    );
}

async fn running_row_stays_on_its_node_while_rest_of_share_moves(db: Db) {
    create_orders(&db, 1..=2).await;
    let job = Job::new(&db, "settle")
        .with_capacity_for(50)
        .with_script(|call| Vec::from_iter((call.get_id() <= 2).then_some(WaitForRelease)));
    let first = job.start().await;
    job.wait_for_call_count(2).await;
    let nodes = [first, job.start().await];
    job.wait_for_member_count(&nodes, 2).await;
    insert_orders(&db, 3..=42).await;
    wait_for_pending_ids(&db, &[1, 2]).await;
    assert_eq!(count_calls_on_node(&job, &nodes[1], |_| true), 20);
    job.release();
    nodes[1].finish().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=42));
}

async fn skewed_keys_enable_hashing_permanently(db: Db) {
    create_empty_orders(&db).await;
    db.insert_series(
        "orders",
        1..=2000,
        &[("id", "n * 4194304"), ("status", "'draft'")],
    )
    .await;
    let job = Job::new(&db, "settle").with_capacity_for(600);
    let nodes = job.start_cluster(4).await;
    wait_until("every node hashes", async || {
        nodes.iter().all(|node| is_hashed(node, &job))
    })
    .await;
    db.exec("UPDATE orders SET status = 'new'").await;
    wait_for_row_count(&db, "orders WHERE status = 'done'", 2000).await;
    assert_eq!(job.get_calls().len(), 2000);
    let shares: Vec<usize> = nodes
        .iter()
        .map(|node| count_calls_on_node(&job, node, |_| true))
        .collect();
    assert!(shares.iter().all(|share| *share <= 575), "{shares:?}");
    drop(nodes);

    db.exec("DELETE FROM orders").await;
    assert!(is_hashed(&job.start_cluster(1).await[0], &job));
}

async fn partition_option_overrides_skew_detection(db: Db) {
    create_empty_orders(&db).await;
    db.insert_series("orders", 1..=300, &[("id", "n * 1024")])
        .await;
    // `archive` has no `partition` option, so it shows when the nodes have detected the skew.
    let jobs = Job::from_names(&db, &["archive", "by_modulo", "by_hash"]);
    let nodes = jobs.start_cluster(2).await;
    assert!(nodes[0].slots("by_hash").unwrap().is_hashed());
    wait_until("the skew is detected", async || is_hashed(&nodes[0], &jobs)).await;
    assert!(!nodes[0].slots("by_modulo").unwrap().is_hashed());
    nodes[0].finish().await;
    assert_eq!(jobs.get_calls().len(), 900);
}

async fn text_keys_are_distributed_over_nodes(db: Db) {
    db.exec("CREATE TABLE things (id VARCHAR(20) PRIMARY KEY)")
        .await;
    let job = Job::new(&db, "key_text").with_capacity_for(600);
    let nodes = job.start_cluster(3).await;
    db.insert_series("things", 1..=1500, &[("id", "CONCAT('user-', n)")])
        .await;
    job.wait_for_call_count(1500).await;
    for Call { keys, context, .. } in job.get_calls() {
        let owner = nodes[0].owner_of("key_text", keys[0].clone()).unwrap();
        assert_eq!(owner.id.to_string(), context.node());
    }
    assert!(
        nodes
            .iter()
            .all(|node| count_calls_on_node(&job, node, |_| true) <= 575)
    );
}

async fn weights_divide_the_rows_in_proportion(db: Db) {
    create_empty_orders(&db).await;
    let job = Job::new(&db, "settle").with_capacity_for(200);
    let start_with_weight = async |weight: u32| {
        job.clone()
            .with_setting(&format!("node.weight = {weight}"))
            .start()
            .await
    };
    let nodes = [
        start_with_weight(1).await,
        start_with_weight(3).await,
        start_with_weight(0).await,
    ];
    job.wait_for_member_count(&nodes, 2).await;
    insert_orders(&db, 1..=200).await;
    wait_for_pending_ids(&db, &[]).await;
    assert_eq!(
        nodes
            .each_ref()
            .map(|node| count_calls_on_node(&job, node, |_| true)),
        [50, 150, 0]
    );
}

async fn weight_change_in_file_is_applied_and_zero_drains_node(db: Db) {
    create_empty_orders(&db).await;
    let job = Job::new(&db, "settle").with_capacity_for(100);
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("Nacos.toml");
    let write_weight = |weight: u32| {
        std::fs::write(
            &file,
            job.clone()
                .with_setting(&format!("node.weight = {weight}"))
                .build_toml(),
        )
        .unwrap()
    };
    write_weight(1);
    let nodes = [
        RunningNode::start(job.create_builder_with(Config::from_file(&file).unwrap())).await,
        job.start().await,
    ];
    job.wait_for_member_count(&nodes, 2).await;

    for (weight, slots, first, share) in [(0, 1, 1, 0), (2, 3, 61, 40)] {
        write_weight(weight);
        let has_converged = async || {
            nodes
                .iter()
                .all(|node| node.slots("settle").unwrap().count() == slots)
        };
        wait_until("the slots follow the weight", has_converged).await;
        insert_orders(&db, first..=first + 59).await;
        wait_for_pending_ids(&db, &[]).await;
        assert_eq!(
            count_calls_on_node(&job, &nodes[0], |call| call.get_id() >= first),
            share
        );
    }
}

async fn job_is_shared_only_by_nodes_that_run_it(db: Db) {
    create_orders(&db, 1..=20).await;
    let (archive, settle) = (Job::new(&db, "archive"), Job::new(&db, "settle"));
    let nodes = [archive.start().await, settle.start().await];
    wait_for_pending_ids(&db, &[]).await;
    archive.wait_for_call_count(20).await;
    assert_eq!(nodes[0].slots("archive").unwrap().count(), 1);
    assert_eq!(nodes[1].slots("settle").unwrap().count(), 1);
}
