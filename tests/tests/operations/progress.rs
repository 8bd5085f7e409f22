//! Progress, time left, each node's part of the backlog, and nodes that are down, in `status`.

use nacos_partition::control::{Count, JobStatus, Liveness, ProgressBasis, RowDivision};
use nacos_partition::{Control, Node};
use nacos_partition_tests::{Db, on_databases, on_every_database, wait_until};
use serde_json::json;

use crate::fixture::{Cluster, assert_contains};

on_every_database!(
    backlog_is_divided_by_each_nodes_share,
    killed_node_is_listed_as_down_for_one_hour,
);
on_databases!([postgres, mysql]:
    blocks_and_ranges_give_each_nodes_part_and_row_owner,
);
on_databases!([sqlite]:
    progress_time_left_and_trend_follow_rate,
);

async fn wait_for_job(
    control: &Control,
    name: &str,
    condition: impl Fn(&JobStatus) -> bool,
) -> JobStatus {
    let (mut latest, mut latest_text) = (None, String::new());
    wait_until(
        &format!("the status of {name} is as expected"),
        async || {
            let job = control.get_job_status(name).await.unwrap().jobs.remove(0);
            let text = format!("{job:?}");
            if text != latest_text {
                println!("{text}");
            }
            latest_text = text;
            condition(latest.insert(job))
        },
    )
    .await;
    latest.unwrap()
}

/// The parts of `job` once they are those of `keys` under [`Node::owner_of`].
async fn wait_for_parts(node: &Node, job: &str, keys: &[i64]) -> JobStatus {
    wait_for_job(&node.control(), job, |status| {
        let owners = keys.iter().filter_map(|key| node.owner_of(job, *key));
        let owners = Vec::from_iter(owners.map(|owner| owner.id.to_string()));
        let count_keys = |node: &String| owners.iter().filter(|it| *it == node).count() as u64;
        status.slots == 3
            && status
                .members
                .iter()
                .all(|it| it.backlog == Count::Exact(count_keys(&it.node)))
    })
    .await
}

async fn backlog_is_divided_by_each_nodes_share(db: Db) {
    let (cluster, jobs) = (Cluster::new(db, 0).await, ["settle", "in_order"]);
    cluster.register(&jobs).await;
    for job in jobs {
        cluster.run_expecting_success(&["pause", job]).await;
    }
    let columns = [("id", "n * n"), ("account", "n % 7")];
    cluster.db.insert_series("orders", 1..=30, &columns).await;
    let first = cluster.start(&jobs).await;
    cluster.configure(cluster.db.get_url(), "[node]\nweight = 2");
    let second = cluster.start(&jobs).await;

    // SQL computes the slots of `settle`, and cannot compute those of a group.
    for (job, keys) in [
        ("settle", Vec::from_iter((1..=30).map(|n| n * n))),
        ("in_order", (1..=30).map(|n| n % 7).collect()),
    ] {
        let status = wait_for_parts(&first, job, &keys).await;
        let parts = status.members.iter().map(|member| member.backlog);
        assert_eq!(parts.sum::<Count>(), Count::Exact(30));
    }
    tokio::join!(first.shutdown(), second.shutdown());
}

/// Stores the claims of two nodes that do not run, so that the backlog and its division stay fixed.
async fn blocks_and_ranges_give_each_nodes_part_and_row_owner(db: Db) {
    let cluster = Cluster::new(db, 0).await;
    let node = cluster.start(&["settle", "tag"]).await;
    node.shutdown().await;
    let status = "CASE WHEN n > 10000 AND n % 2048 >= 1024 OR n > 60000 THEN 'new' ELSE 'done' END";
    cluster
        .db
        .insert_series("orders", 1..=100_000, &[("id", "n"), ("status", status)])
        .await;
    cluster
        .db
        .exec("INSERT INTO tags VALUES ('a'), ('m'), ('x')")
        .await;
    for (slot, bounds) in [json!({ "until": "m" }), json!({ "after": "m" })]
        .into_iter()
        .enumerate()
    {
        let profile = json!({ "lease_ms": 100, "weight": 1.0, "label": { "instance": slot } });
        cluster
            .db
            .exec(&format!(
                "INSERT INTO nacos_partition_nodes VALUES ({slot}, 0, '{profile}', '{{}}'); \
             INSERT INTO nacos_partition_leases (id, counter) VALUES ({slot}, 1)"
            ))
            .await;
        for (name, partitioner, bounds, boundaries) in [
            ("settle", json!({ "blocks": 1024 }), None, json!([])),
            ("tag", json!({ "ranges": 1 }), Some(bounds), json!(["m"])),
        ] {
            let slots = json!({ "start": slot, "end": slot + 1 });
            let claim = json!({
                "fingerprint": 1, "active": true, "carried": [], "quiet": 0,
                "share": { "spread": partitioner, "count": 2, "slots": slots, "bounds": bounds },
                "proposal": { "sequence": 1, "partitioner": partitioner, "boundaries": boundaries },
            });
            cluster.db.exec(&format!(
                "INSERT INTO nacos_partition_claims (job, node, claim) SELECT id, {slot}, '{claim}' \
                 FROM nacos_partition_jobs WHERE definition LIKE '%\"name\":\"{name}\"%'"
            )).await;
        }
    }

    let control = node.control();
    let is_close = |rows: u64, expected| rows.abs_diff(expected) < 1500;
    let job = wait_for_job(&control, "settle", |job| {
        let parts = Vec::from_iter(job.members.iter().map(|member| member.backlog));
        matches!(parts[..], [Count::Estimate(a), Count::Estimate(b)] if is_close(a, 20_000) && is_close(b, 45_000))
    })
    .await;
    assert_eq!(job.division, RowDivision::Blocks);
    let job = wait_for_job(&control, "tag", |job| job.rows.backlog == Count::Exact(3)).await;
    assert_eq!(
        Vec::from_iter(job.members.iter().map(|it| it.backlog)),
        [2, 1].map(Count::Exact)
    );
    for (key, member) in ["m", "x"].into_iter().zip(&job.members) {
        let row = control.explain_row("tag", key, None).await.unwrap();
        assert_eq!(row.owner.unwrap().node, member.node);
    }
}

async fn progress_time_left_and_trend_follow_rate(db: Db) {
    let cluster = Cluster::new(db, 3000).await;
    let settings = "[jobs.archive]\nrate = '20/s'\n[jobs.settle]\nrate = '20/s'";
    cluster.configure(cluster.db.get_url(), settings);
    let node = cluster.start(&["archive", "settle"]).await;
    let control = node.control();
    for (name, basis) in [
        ("archive", ProgressBasis::Ledger),
        ("settle", ProgressBasis::Nodes),
    ] {
        // A slow count is estimated and extrapolated, and after a stall the rate has a burst.
        let is_consistent = |job: &JobStatus| {
            let (Some(progress), Some(backlog)) = (&job.progress, job.rows.backlog.get_rows())
            else {
                return false;
            };
            job.trend.is_some_and(|slope| slope < 0.0)
                && progress.total.abs_diff(progress.done + backlog) < 300
                && job.time_left_ms > Some(backlog * 1000 / 60)
        };
        let job = wait_for_job(&control, name, is_consistent).await;
        let progress = job.progress.unwrap();
        assert_eq!(progress.basis, basis);
        assert!(progress.percent < 100.0, "{progress:?}");
        let has_progress =
            |job: &JobStatus| job.progress.as_ref().is_some_and(|it| it.percent > 0.0);
        wait_for_job(&control, name, has_progress).await;
    }
    node.shutdown().await;

    let has_total = |job: &JobStatus| {
        job.progress
            .as_ref()
            .is_some_and(|it| it.total.abs_diff(3000) < 300)
    };
    let job = wait_for_job(&node.control(), "archive", has_total).await;
    assert_eq!(job.time_left_ms, None);
    assert_contains(
        &cluster.run_expecting_success(&["status"]).await,
        " rows done\n",
    );
}

async fn killed_node_is_listed_as_down_for_one_hour(db: Db) {
    let cluster = Cluster::new(db, 0).await;
    let mut killed = cluster.spawn_external_node("mail", "mails").await;
    let node = cluster.start(&["settle"]).await;
    let control = node.control();
    let before = control.get_status().await.unwrap();
    let killed_id = &before.jobs[0].members[0].node;
    killed.kill().await.unwrap();
    wait_until("the eviction is recorded", async || {
        cluster
            .db
            .query_int("SELECT COUNT(*) FROM nacos_partition_evictions")
            .await
            == 1
    })
    .await;

    let status = node.control().get_status().await.unwrap();
    let [survivor, evicted] = &status.nodes[..] else {
        panic!("{status:?}");
    };
    assert_eq!((&evicted.id, evicted.state), (killed_id, Liveness::Down));
    assert!(evicted.host.is_some() && evicted.host == survivor.host);
    assert!((evicted.joined_at..=status.now).contains(&evicted.down_since.unwrap()));
    node.shutdown().await;
    assert_contains(
        &cluster.run_expecting_success(&["status"]).await,
        "down since 20",
    );
    cluster
        .db
        .exec("UPDATE nacos_partition_evictions SET evicted_at = evicted_at - 3600000")
        .await;
    assert!(control.get_status().await.unwrap().nodes.is_empty());
}
