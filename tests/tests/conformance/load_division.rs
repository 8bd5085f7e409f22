//! Divisions that follow the load: blocks for a large backlog, and rebalancing.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use crate::support::*;

const ROW_COUNT: usize = 30_000;

macro_rules! backlog_job {
    ($name:ident, $key:tt $(, $($option:tt)+)?) => {
        #[partitioned_job(table = "items", key = $key, concurrency = 2 $(, $($option)+)?)]
        async fn $name(
            keys: Vec<Key>,
            State(mock): State<MockHandler>,
            context: JobContext,
        ) -> anyhow::Result<Vec<Outcome>> {
            mock.handle(keys, context, None).await
        }
    };
}

backlog_job!(visit_items, "id");
backlog_job!(finish_items, "id", filter = "done = 0", set = "done = 1");
backlog_job!(
    finish_tenant_items,
    "tenant, id",
    filter = "done = 0",
    set = "done = 1"
);
job!(adaptive(i64), concurrency = 2);
job!(fixed(i64), concurrency = 2, partition = "modulo");

on_every_database!(
    dense_integers_are_divided_in_blocks_until_the_backlog_ends,
    sparse_integers_are_divided_in_blocks,
    text_keys_are_divided_in_ranges,
    composite_keys_are_divided_in_ranges,
    idle_nodes_take_a_blocked_nodes_rows_unless_partition_is_set,
);
nacos_partition_tests::on_databases!([postgres, pgbouncer]: uuids_are_divided_in_ranges);

/// Drains a backlog on three nodes, whose handlers start once they have divided it in blocks.
async fn drain_in_blocks(
    db: &Db,
    name: &'static str,
    key_definition: &str,
    columns: &[(&str, &str)],
) -> (Job, Vec<RunningNode>) {
    let table = format!("CREATE TABLE items (done INT NOT NULL DEFAULT 0, {key_definition})");
    db.exec(&table).await;
    let job = Job::new(db, name).with_script(|_| vec![WaitForRelease]);
    let nodes = job.start_cluster(3).await;
    db.insert_series("items", 1..=ROW_COUNT as i64, columns)
        .await;
    let has_blocks = |node: &RunningNode| node.slots(name).unwrap().has_blocks();
    wait_until("blocks are used", async || nodes.iter().all(has_blocks)).await;
    job.release();
    let count_rows = || {
        job.get_calls()
            .iter()
            .map(|it| it.keys.len())
            .sum::<usize>()
    };
    wait_until("every row is handled", async || count_rows() >= ROW_COUNT).await;
    let has_usual_division = |node: &RunningNode| {
        let slots = node.slots(name).unwrap();
        !slots.has_blocks() && slots.count() == 3
    };
    let has_ended = async || nodes.iter().all(has_usual_division);
    wait_until("the usual division returns", has_ended).await;

    let list_rows = |call: Call| {
        let node = call.context.node().to_string();
        call.keys.into_iter().map(move |key| (key, node.clone()))
    };
    let mut rows = Vec::from_iter(job.get_calls().into_iter().flat_map(list_rows));
    rows.sort();
    assert_eq!(rows.len(), ROW_COUNT);
    assert!(rows.array_windows().all(|[a, b]| a.0 != b.0));
    assert_eq!(BTreeSet::from_iter(rows.iter().map(|it| &it.1)).len(), 3);
    // A hash gives two neighbours in three different nodes. It may divide the backlog's last third.
    let change_count = rows.array_windows().filter(|[a, b]| a.1 != b.1).count();
    assert!(change_count < ROW_COUNT * 4 / 10, "{change_count}");
    (job, nodes)
}

async fn dense_integers_are_divided_in_blocks_until_the_backlog_ends(db: Db) {
    let columns = [("id", "n - 15000")];
    let (job, nodes) = drain_in_blocks(&db, "visit_items", "id INT PRIMARY KEY", &columns).await;
    let uses_modulo = |node: &RunningNode| {
        let slots = node.slots(job.get_name()).unwrap();
        !slots.has_blocks() && !slots.is_hashed()
    };
    wait_until("modulo returns", async || nodes.iter().all(uses_modulo)).await;
    db.insert_series("items", 20_001..=20_030, &[("id", "n")])
        .await;
    for id in 20_001..=20_030 {
        let call = job.wait_for_call(id).await;
        let is_caller = |node: &&RunningNode| node.get_name() == call.context.node();
        let slots = nodes.iter().find(is_caller).unwrap().slots(job.get_name());
        assert_eq!(i64::from(slots.unwrap().own().unwrap().start), id % 3);
    }
}

async fn sparse_integers_are_divided_in_blocks(db: Db) {
    // They end at the highest `BIGINT`, beyond which the last block reaches.
    let columns = [(
        "id",
        "9223372036854775807 - (n - 1) * 4194304 * 977 - (n - 1) % 7",
    )];
    drain_in_blocks(&db, "finish_items", "id BIGINT PRIMARY KEY", &columns).await;
}

async fn text_keys_are_divided_in_ranges(db: Db) {
    let columns = [("id", "CONCAT('it''s ', n + 100000)")];
    drain_in_blocks(&db, "visit_items", "id VARCHAR(20) PRIMARY KEY", &columns).await;
}

async fn composite_keys_are_divided_in_ranges(db: Db) {
    let key = "tenant INT NOT NULL, id BIGINT NOT NULL, PRIMARY KEY (tenant, id)";
    let columns = [("tenant", "n % 4"), ("id", "n")];
    drain_in_blocks(&db, "finish_tenant_items", key, &columns).await;
}

async fn uuids_are_divided_in_ranges(db: Db) {
    let columns = [("id", "md5(n::text)::uuid")];
    drain_in_blocks(&db, "finish_items", "id uuid PRIMARY KEY", &columns).await;
}

async fn idle_nodes_take_a_blocked_nodes_rows_unless_partition_is_set(db: Db) {
    create_empty_orders(&db).await;
    let blocked_node = Arc::new(OnceLock::<String>::new());
    let is_blocked = {
        let node = blocked_node.clone();
        move |call: &Call| node.get().is_some_and(|it| it == call.context.node())
    };
    let jobs = Job::from_names(&db, &["adaptive", "fixed"])
        .with_script(move |call| Vec::from_iter(is_blocked(call).then_some(WaitForRelease)));
    let nodes = jobs.start_cluster(3).await;
    blocked_node.set(nodes[1].get_name()).unwrap();
    insert_orders(&db, 1..=300).await;
    let count_calls = |job| {
        let calls = jobs.get_calls().into_iter();
        calls.filter(|call| call.context.job() == job).count()
    };
    // Fewer waiting rows than its concurrency are not a backlog.
    let have_moved = async || count_calls("adaptive") >= 299 && count_calls("fixed") >= 202;
    wait_until("the other nodes have taken the waiting rows", have_moved).await;
    assert_eq!(count_calls("fixed"), 202);
    jobs.release();
    nodes[0].finish().await;
    let each_twice = Vec::from_iter((1..=300).flat_map(|id| [id, id]));
    assert_eq!(jobs.get_handled_ids(), each_twice);
}
