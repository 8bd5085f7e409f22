//! Behind a proxy whose replica has stopped, so that a read from it would return finished rows.

use nacos_partition_tests::{ServerKind, SplittingProxy, SplittingRule};

use super::*;
use crate::migrations::tools::spawn_configured_command;

job!(routed_once(Order));
job!(routed_rounds(i64), manual);

/// `routed_set` takes the orders up to this id, and the transactional job the others.
const LAST_NEW_ID: i64 = 40;
const LAST_ID: i64 = 60;

async fn create_mixed_orders(db: &Db) {
    create_orders(db, 1..=LAST_ID).await;
    let update = format!("UPDATE orders SET status = 'paid' WHERE id > {LAST_NEW_ID}");
    db.exec(&update).await;
}

/// Runs each kind of job and the command through `url`, on two nodes. One handler times out in
/// `sleep_sql`, so its session must be terminated before its row can be locked again.
async fn assert_each_row_runs_once(db: &Db, url: &str, sleep_sql: &'static str) {
    let transactional = RECORDING.for_database(db).get_name();
    let names = ["routed_set", "routed_once", "routed_rounds", transactional];
    let job = (Job::from_names(db, &names).with_url(url))
        .with_short_backoff()
        .with_setting(&format!("jobs.{transactional}.timeout = '1s'"))
        .with_script(move |call| {
            let is_slow = call.context.job() == transactional && call.is_first_call_for(LAST_ID);
            Vec::from_iter(is_slow.then(|| Sql(sleep_sql.into())))
        });
    let nodes = job.start_cluster(2).await;
    let run_command = async |arguments: &[&str]| {
        let command = spawn_configured_command(&job.build_toml(), arguments);
        command.wait_for_success().await
    };
    run_command(&["trigger", "routed_rounds"]).await;
    wait_for_row_count(db, "nacos_partition_rounds", 1).await;
    nodes[0].finish().await;

    let history = run_command(&["history", "routed_rounds", "--json"]).await;
    let history: serde_json::Value = serde_json::from_str(&history).unwrap();
    assert_eq!(history["rounds"][0]["done"], LAST_ID, "{history}");
    for (name, last_id) in names.into_iter().zip([LAST_NEW_ID, LAST_ID, LAST_ID]) {
        let mut calls = job.get_calls();
        calls.retain(|call| call.context.job() == name);
        let mut ids = Vec::from_iter(calls.iter().map(Call::get_id));
        ids.sort_unstable();
        assert_eq!(ids, collect_ids(1..=last_id), "{name}");
    }
    assert_eq!(
        select_effects(db).await,
        collect_ids(LAST_NEW_ID + 1..=LAST_ID)
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MySQL: run tests/run"]
async fn mysql_reads_reach_the_primary_or_startup_refuses() {
    use SplittingRule::*;
    let (primary, replica) = Server::start_mysql_with_replica().await;
    let mut cases = Vec::new();
    for rule in [
        ProxySql,
        MaxScale,
        Aliyun,
        AliyunWithTransactionSplitting,
        PreparedStatements,
    ] {
        let db = Db::create_on_server(primary.get_url()).await;
        create_mixed_orders(&db).await;
        cases.push((rule, db));
    }
    let first = &cases[0].1;
    let account_sql = "CREATE USER application; GRANT ALL ON `test\\_%`.* TO application";
    first.exec(account_sql).await;
    wait_for_replication(first, &replica).await;
    stop_mysql_replication(&replica).await;

    for (rule, db) in &cases {
        let mut url = Url::parse(db.get_url()).unwrap();
        url.set_username("application").unwrap();
        url.set_password(None).unwrap();
        let proxy = SplittingProxy::start(url.as_str(), replica.get_url(), *rule).await;
        if *rule == PreparedStatements {
            let job = Job::new(db, "routed_set").with_url(proxy.get_url());
            assert_contains_all(&job.get_startup_error().await, &["proxy", "replica"]);
            assert_eq!(db.query_strings("SHOW TABLES LIKE 'nacos%'").await, [""; 0]);
            continue;
        }
        let sleep_sql = "SELECT 1 FROM effects WHERE SLEEP(600) = 0 LIMIT 1 FOR UPDATE";
        assert_each_row_runs_once(db, proxy.get_url(), sleep_sql).await;
        assert_eq!(proxy.take_diverted_statements(), [""; 0], "{rule:?}");

        let mut application = Connection::open(proxy.get_url()).await;
        let stale_ids = application.query_strings("SELECT id FROM orders WHERE status = 'new'");
        assert_eq!(stale_ids.await.len() as i64, LAST_NEW_ID, "{rule:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and pgpool-II: run tests/run"]
async fn postgres_reads_reach_the_primary_or_startup_refuses() {
    let (primary, replica) = Server::start_postgres_with_replica().await;
    let db = Db::create_on_server(primary.get_url()).await;
    create_mixed_orders(&db).await;
    wait_for_replication(&db, &replica).await;
    let mut standby = Connection::open(replica.get_url()).await;
    standby.exec("SELECT pg_wal_replay_pause()").await;
    let start_pgpool = async |setting| {
        let arguments = [primary.get_url(), replica.get_url(), setting];
        Server::start_with(ServerKind::Pgpool, &arguments).await
    };

    let pgpool = start_pgpool("allow_sql_comments = on").await;
    let job = Job::new(&db, "routed_set").with_url(&replace_server(&db, &pgpool));
    assert_contains_all(&job.get_startup_error().await, &["proxy", "replica"]);
    let tables = "SELECT tablename FROM pg_tables WHERE tablename LIKE 'nacos%'";
    assert_eq!(db.query_strings(tables).await, [""; 0]);

    let pgpool = start_pgpool("").await;
    let url = replace_server(&db, &pgpool);
    assert_each_row_runs_once(&db, &url, "SELECT pg_sleep(600)").await;
    let mut application = Connection::open(&url).await;
    let stale_ids = application.query_strings("SELECT id FROM orders WHERE status = 'new'");
    assert_eq!(stale_ids.await.len() as i64, LAST_NEW_ID);
}
