//! Jobs slow down while their database is overloaded, and recover by themselves.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use nacos_partition::Config;
use nacos_partition::control::{IdleReason, Signal, SignalState, ThrottleStatus};
use nacos_partition_tests::{Connection, Fault, PASSWORD, Proxy, Server, USERNAME};

use crate::support::*;

job!(
    throttled(Vec<i64>),
    filter = "status = 'new'",
    set = "status = 'done'",
    batch_size = 20
);
job!(unthrottled(Vec<i64>));
job!(behind_slow_network(i64));
job!(behind_stalled_network(i64));

on_every_database!(query_pauses_jobs_from_their_start_and_shows_its_error);

/// Rows per second.
const MIN_RATE: f64 = 200.0;

/// Waits until the statuses of the job `throttled`, over all nodes, meet `condition`.
async fn wait_for_statuses(node: &RunningNode, condition: impl Fn(&[ThrottleStatus]) -> bool) {
    let (control, mut previous) = (node.control(), Vec::new());
    wait_until("the throttle's status is as expected", async || {
        sleep_millis(200).await;
        let job = control.get_job_status("throttled").await.unwrap().jobs;
        let statuses = Vec::from_iter(job[0].members.iter().flat_map(|it| it.throttle.clone()));
        if statuses != previous {
            println!("{statuses:?}");
        }
        previous = statuses;
        condition(&previous)
    })
    .await;
}

/// Waits until `signal` holds the job to its minimum rate, in `database` alone.
async fn wait_for_minimum_rate(node: &RunningNode, signal: Signal, database: Option<&str>) {
    wait_for_statuses(node, |statuses| {
        let get_rate = |status: &ThrottleStatus| {
            let is_high = (status.signals.iter())
                .any(|it| (it.signal, it.state) == (signal, SignalState::High));
            let is_match = is_high && status.database.as_deref() == database;
            Some(status.limit.filter(|_| is_match)?.rows_per_second)
        };
        statuses.iter().map(get_rate).sum::<Option<f64>>() == Some(MIN_RATE)
    })
    .await;
}

async fn wait_for_unknown_signal(node: &RunningNode, signal: Signal, problem: &str) {
    wait_for_statuses(node, |statuses| {
        let mut signals = statuses.iter().flat_map(|it| &it.signals);
        signals.any(|it| {
            (it.signal, it.state) == (signal, SignalState::Unknown)
                && it.problem.as_ref().unwrap().contains(problem)
        })
    })
    .await;
}

/// Inserts `row_count` orders, and asserts that 400 are done at no more than the minimum rate.
async fn assert_minimum_rate(db: &Db, row_count: i64) {
    let started_at = Instant::now();
    insert_orders(db, 1..=row_count).await;
    let count_done = || db.query_int("SELECT COUNT(*) FROM orders WHERE status = 'done'");
    wait_until("400 rows are done", async || count_done().await >= 400).await;
    let done_count = count_done().await as f64;
    let limit = MIN_RATE * (started_at.elapsed().as_secs_f64() + 0.5);
    assert!(done_count <= limit, "{done_count} rows, expected {limit}");
}

/// Keeps `count` sessions running `sql` until `condition` has finished.
async fn run_sessions(url: &str, count: usize, sql: &str, condition: impl Future<Output = ()>) {
    let run_session = async |_| Connection::open(url).await.exec(sql).await;
    tokio::select! {
        _ = join_all((0..count).map(run_session)) => panic!("`{sql}` has ended"),
        () = condition => {}
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn lagging_postgres_replica_slows_a_job_to_the_minimum_rate() {
    let (primary, mut replica) = Server::start_postgres_with_replica().await;
    let db = Db::create_on_server(primary.get_url()).await;
    create_empty_orders(&db).await;
    let job = Job::from_names(&db, &["throttled", "unthrottled"])
        .with_setting("throttle = { max_replica_lag = '1s', max_active_sessions = 60 }")
        .with_setting("jobs.unthrottled.throttle = false");
    let nodes = job.start_cluster(2).await;
    let mut session = Connection::open(replica.get_url()).await;
    session.exec("SELECT pg_wal_replay_pause()").await;
    wait_for_minimum_rate(&nodes[0], Signal::ReplicaLag, None).await;
    assert_minimum_rate(&db, 30_000).await;
    // After a rebalancing, the nodes' parts of the rate are not equal.
    let control = nodes[0].control();
    wait_until("an idle reason names the limit", async || {
        let status = control.get_job_status("throttled").await.unwrap();
        let words = ["throttled to", "replica lag is", "(limit 1.0s)"];
        let mut idle_statuses = status.jobs[0].members.iter().flat_map(|it| &it.idle);
        idle_statuses.any(|idle| {
            println!("{idle:?}");
            idle.reason == IdleReason::Throttled && words.iter().all(|it| idle.message.contains(it))
        })
    })
    .await;

    // At the minimum rate, the exempt job would exceed the timeout.
    wait_until("the exempt job is done", async || {
        let calls = job.get_calls();
        let calls = calls.iter().filter(|it| it.context.job() == "unthrottled");
        calls.map(|call| call.get_ids().len()).sum::<usize>() >= 30_000
    })
    .await;

    session.exec("SELECT pg_wal_replay_resume()").await;
    wait_for_pending_ids(&db, &[]).await;
    wait_for_statuses(&nodes[0], <[_]>::is_empty).await;

    // The primary goes on reporting the last lag of a replica that does not reply.
    replica.freeze().await;
    wait_for_minimum_rate(&nodes[0], Signal::ReplicaLag, None).await;
    replica.resume().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn postgres_signals_need_pg_monitor_and_follow_an_edited_limit() {
    let (primary, _replica) = Server::start_postgres_with_replica().await;
    let db = Db::create_on_server(primary.get_url()).await;
    create_empty_orders(&db).await;
    db.exec(&format!(
        "CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'; GRANT ALL ON SCHEMA public TO app; \
         GRANT ALL ON orders TO app"
    ))
    .await;
    let job = Job::new(&db, "throttled").with_url(&db.get_url().replacen(USERNAME, "app", 1));
    let file = tempfile::NamedTempFile::new().unwrap();
    let write_limit = |count: u32| {
        let setting = format!("throttle.max_active_sessions = {count}");
        std::fs::write(&file, job.clone().with_setting(&setting).build_toml()).unwrap();
    };
    write_limit(50);
    let node = RunningNode::start(job.create_builder_with(Config::from_file(&file).unwrap())).await;
    for signal in [Signal::ReplicaLag, Signal::ActiveSessions] {
        wait_for_unknown_signal(&node, signal, "pg_monitor").await;
    }
    insert_orders(&db, 1..=100).await;
    wait_for_pending_ids(&db, &[]).await;

    db.exec("GRANT pg_monitor TO app").await;
    wait_for_statuses(&node, <[_]>::is_empty).await;
    write_limit(10);
    let is_throttled = wait_for_minimum_rate(&node, Signal::ActiveSessions, None);
    run_sessions(db.get_url(), 11, "SELECT pg_sleep(300)", is_throttled).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MySQL: run tests/run"]
async fn lagging_mysql_replica_slows_only_the_shards_of_its_database() {
    let (primary, replica) = Server::start_mysql_with_replica().await;
    let lagging = Db::create_on_server(primary.get_url()).await;
    let healthy = Db::create_on_server(primary.get_url()).await;
    let (lagging_url, replica_url) = (lagging.get_url(), replica.get_url());
    create_empty_orders(&lagging).await;
    create_empty_orders(&healthy).await;
    let job = Job::new(&healthy, "throttled")
        .with_setting(&format!("databases.ds_0.url = '{lagging_url}'"))
        .with_job_setting("shards = 'ds_0.orders, orders'")
        .with_setting(&format!("throttle.replicas = ['ds_0={replica_url}']"))
        .with_setting("throttle.max_replica_lag = '1s'");
    let node = job.start().await;
    let mut session = Connection::open(replica_url).await;
    session.exec("FLUSH TABLES WITH READ LOCK").await;
    wait_for_minimum_rate(&node, Signal::ReplicaLag, Some("ds_0")).await;
    assert_minimum_rate(&lagging, 5_000).await;
    // At the minimum rate, this would exceed the timeout.
    insert_orders(&healthy, 1..=20_000).await;
    wait_for_row_count(&healthy, "orders WHERE status = 'new'", 0).await;

    session.exec("UNLOCK TABLES").await;
    wait_for_pending_ids(&lagging, &[]).await;
    wait_for_statuses(&node, <[_]>::is_empty).await;
    let role = if is_mysql_5_7(&healthy).await {
        "SLAVE"
    } else {
        "REPLICA"
    };
    session.exec(&format!("STOP {role}")).await;
    wait_for_unknown_signal(&node, Signal::ReplicaLag, "replication is not running").await;

    // The default limit of `Threads_running` applies to both databases.
    let are_throttled = wait_for_statuses(&node, |statuses| {
        let limits = statuses.iter().filter_map(|it| it.limit);
        (limits.map(|it| it.signal)).eq([Signal::ActiveSessions; 2])
    });
    run_sessions(primary.get_url(), 101, "DO SLEEP(300)", are_throttled).await;
}

async fn query_pauses_jobs_from_their_start_and_shows_its_error(db: Db) {
    create_orders(&db, 1..=100).await;
    db.exec("CREATE TABLE flags (stop INT); INSERT INTO flags VALUES (1)")
        .await;
    let job = Job::new(&db, "throttled")
        .with_setting("throttle.query = 'SELECT stop > 0 FROM flags -- set by on-call'");
    let node = job.start().await;
    wait_for_statuses(&node, |statuses| {
        let limit = statuses.first().and_then(|it| it.limit);
        limit.is_some_and(|it| (it.signal, it.rows_per_second) == (Signal::Query, 0.0))
    })
    .await;
    db.exec("ALTER TABLE flags RENAME TO renamed").await;
    wait_for_unknown_signal(&node, Signal::Query, "flags").await;
    assert!(job.get_calls().is_empty());

    db.exec("DELETE FROM renamed; ALTER TABLE renamed RENAME TO flags")
        .await;
    wait_for_pending_ids(&db, &[]).await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=100));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn lasting_latency_slows_a_job_until_it_ends() {
    check_latency_limit(
        "behind_slow_network",
        Fault::Delay(Duration::from_millis(300)),
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn statements_that_time_out_slow_a_job_until_they_return() {
    check_latency_limit("behind_stalled_network", Fault::BlackHole).await;
}

async fn check_latency_limit(name: &'static str, fault: Fault) {
    let db = Db::new(Dialect::Postgres).await;
    create_orders(&db, 1..=10).await;
    let (proxy, logs) = (Proxy::start(db.get_url()).await, Logs::capture(Level::INFO));
    // The query makes the node read the signals each second, also while it is idle.
    let job = (Job::new(&db, name).with_url(proxy.get_url()))
        .with_setting("node.lease = '60s'")
        .with_setting("throttle.query = 'SELECT 0'");
    let _node = job.start().await;
    job.wait_for_call_count(10).await;
    // One more reading, in case the first was slow.
    sleep_millis(1500).await;
    proxy.set_fault(fault);
    let cause = "throttled to 200 rows/s: statement latency is";
    logs.wait_for_line(&[job.get_name(), cause]).await;
    proxy.set_fault(Fault::Pass);
    logs.wait_for_line(&[job.get_name(), "no longer throttled"])
        .await;
}
