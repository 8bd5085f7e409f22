//! A node's sessions at the server: their number, their reuse and their settings.

#[path = "connections/account.rs"]
pub mod account;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nacos_partition_tests::{Fault, Proxy, Server, ServerKind};

use crate::support::*;
use account::Account;

transactional!(
    BULK = [bulk_postgres, bulk_mysql, bulk_sqlite](i64),
    filter = "status = 'new'",
    set = "status = 'done'"
);
transactional!(
    URGENT = [urgent_postgres, urgent_mysql, urgent_sqlite](i64),
    filter = "status = 'urgent'",
    set = "status = 'done'"
);
job!(
    connectionless(i64),
    filter = "status = 'new'",
    set = "status = 'done'"
);
job!(poll_a(i64), filter = "status = 'a'", delete);
job!(poll_b(i64), filter = "status = 'b'", delete);
job!(poll_c(i64), filter = "status = 'c'", delete);

on_databases!([postgres, mysql]:
    exclusive_table_lock_keeps_sessions_within_the_limit_and_uses_no_attempts,
    share_table_lock_is_reported_and_uses_no_attempts,
    share_table_lock_is_retried_without_reconnecting,
    timed_out_handlers_statements_count_against_the_session_limit,
    nodes_at_the_servers_connection_limit_finish_and_release_sessions,
    idle_node_with_several_polling_jobs_holds_at_most_five_sessions,
    urgent_job_alternates_with_a_bulk_job_at_the_pool,
);

const LOCK_WAIT_MESSAGE: &str = "waiting for a database lock";

/// Makes each call sleep until the returned flag is cleared, so that rows remain for a test.
fn throttle_calls(job: Job) -> (Job, Arc<AtomicBool>) {
    let is_throttled = Arc::new(AtomicBool::new(true));
    let flag = is_throttled.clone();
    let script = move |_: &Call| Vec::from_iter(flag.load(Ordering::Relaxed).then_some(Sleep(300)));
    (job.with_script(script), is_throttled)
}

async fn wait_for_lock_wait_in_status(node: &RunningNode) {
    let url = format!("http://{}/api/status", node.admin_addr().unwrap());
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    wait_until("the status shows the lock wait", async || {
        let response = client.get(&url).send().await.unwrap();
        response.text().await.unwrap().contains(LOCK_WAIT_MESSAGE)
    })
    .await;
}

/// Runs three transactional nodes through a table lock that `lock_sql` takes.
async fn assert_survives_table_lock(db: &Db, lock_sql: &str) {
    let logs = Logs::capture(Level::WARN);
    create_empty_orders(db).await;
    let mut account = Account::create(db).await;
    let (job, is_throttled) = throttle_calls(BULK.for_database(db).with_url(&account.url));
    let job = job
        .with_setting("database.max_connections = 8")
        .with_setting("admin.listen = '127.0.0.1:0'")
        .with_job_setting("max_attempts = 1");
    let nodes = job.start_cluster(3).await;
    let mut application = db.open_connection().await;
    if lock_sql.ends_with("READ") {
        // MySQL grants this lock only while no writer is active, which could be after the last
        // row. One message therefore inserts the rows and takes the lock.
        let rows = Vec::from_iter((1..=600).map(|id| format!("({id})"))).join(",");
        let sql = format!("INSERT INTO orders (id) VALUES {rows}; {lock_sql}");
        application.exec(&sql).await;
    } else {
        insert_orders(db, 1..=600).await;
        job.wait_for_call_count(9).await;
        application.exec(lock_sql).await;
    }
    is_throttled.store(false, Ordering::Relaxed);
    let peak_count = account.measure_peak_sessions(8000).await;
    assert!(peak_count <= 3 * 8, "{peak_count} sessions");
    logs.wait_for_line(&[job.get_name(), LOCK_WAIT_MESSAGE])
        .await;
    wait_for_lock_wait_in_status(&nodes[0]).await;

    drop(application);
    nodes[0].finish().await;
    assert_eq!(select_effects(db).await, collect_ids(1..=600));
}

fn get_share_lock_sql(db: &Db) -> &'static str {
    let postgres = "BEGIN; LOCK TABLE orders IN SHARE MODE";
    choose_for_dialect(db, [postgres, "LOCK TABLES orders READ", ""])
}

async fn exclusive_table_lock_keeps_sessions_within_the_limit_and_uses_no_attempts(db: Db) {
    let lock_sql = ["BEGIN; LOCK TABLE orders", "LOCK TABLES orders WRITE", ""];
    assert_survives_table_lock(&db, choose_for_dialect(&db, lock_sql)).await;
}

async fn share_table_lock_is_reported_and_uses_no_attempts(db: Db) {
    assert_survives_table_lock(&db, get_share_lock_sql(&db)).await;
}

async fn share_table_lock_is_retried_without_reconnecting(db: Db) {
    let logs = Logs::capture(Level::WARN);
    create_orders(&db, 1..=200).await;
    let account = Account::create(&db).await;
    let proxy = Proxy::start(&account.url).await;
    let job = Job::new(&db, "connectionless")
        .with_url(proxy.get_url())
        .with_job_setting("max_attempts = 1")
        .with_script(|_| vec![WaitForRelease]);
    let node = job.start().await;
    job.wait_for_call_count(1).await;

    let mut application = db.open_connection().await;
    application.exec(get_share_lock_sql(&db)).await;
    job.release();
    logs.wait_for_line(&[job.get_name(), LOCK_WAIT_MESSAGE])
        .await;
    proxy.start_recording();
    let count_in_requests = |text: &str| proxy.get_recorded_requests().matches(text).count();
    // On MySQL 5.7 the lock probe fails before the transaction begins.
    let attempt_text = match is_mysql_5_7(&db).await {
        true => "WHERE FALSE",
        false => "SET batch",
    };
    wait_until("the completion is retried 6 times", async || {
        count_in_requests(attempt_text) >= 6
    })
    .await;
    // Each login sends the account's name once. Under load, the read pool may grow.
    let login_count = count_in_requests(&account.name);
    assert!(login_count < 4, "{login_count} new connections");

    drop(application);
    node.finish().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=200));
}

fn get_sleep_sql(db: &Db) -> &'static str {
    // MySQL's `SLEEP` reports an interruption as an error only in a query that reads a table.
    let mysql = "SELECT 1 FROM effects WHERE SLEEP(60) = 0 LIMIT 1";
    choose_for_dialect(db, ["SELECT pg_sleep(60)", mysql, ""])
}

async fn timed_out_handlers_statements_count_against_the_session_limit(db: Db) {
    create_orders(&db, 1..=30).await;
    let mut account = Account::create(&db).await;
    let sleep_sql = get_sleep_sql(&db);
    let job = (BULK.for_database(&db).with_url(&account.url))
        .with_setting("database.max_connections = 8")
        .with_job_setting("timeout = '300ms'")
        .with_short_backoff()
        .with_script(move |call| {
            Vec::from_iter((call.previous_call_count == 0).then(|| Sql(sleep_sql.into())))
        });
    let node = job.start().await;
    job.wait_for_call_count(1).await;
    let peak_count = account.measure_peak_sessions(3000).await;
    assert!(peak_count <= 8, "{peak_count} sessions");
    node.finish().await;
    assert_eq!(select_effects(&db).await, collect_ids(1..=30));
}

async fn nodes_at_the_servers_connection_limit_finish_and_release_sessions(db: Db) {
    create_empty_orders(&db).await;
    let mut account = Account::create(&db).await;
    let job = (BULK.for_database(&db).with_url(&account.url))
        .with_job_setting("max_attempts = 1")
        .with_script(|_| vec![Sleep(20)]);
    let _nodes = job.start_cluster(3).await;
    // The nodes would open 20 each.
    account.set_connection_limit(22).await;
    insert_orders(&db, 1..=600).await;
    wait_for_pending_ids(&db, &[]).await;
    assert_eq!(select_effects(&db).await, collect_ids(1..=600));
    account.wait_for_session_count_at_most(3 * 5).await;
}

async fn idle_node_with_several_polling_jobs_holds_at_most_five_sessions(db: Db) {
    create_orders(&db, 1..=20).await;
    let mut account = Account::create(&db).await;
    let names = [
        BULK.for_database(&db).get_name(),
        "poll_a",
        "poll_b",
        "poll_c",
    ];
    let jobs = Job::from_names(&db, &names)
        .with_url(&account.url)
        .with_job_setting("poll = '150ms'")
        .with_script(|_| vec![WaitForRelease]);
    let _node = jobs.start().await;
    jobs.wait_for_call_count(8).await;
    assert!(account.measure_peak_sessions(0).await > 8);
    jobs.release();
    wait_for_pending_ids(&db, &[]).await;
    account.wait_for_session_count_at_most(5).await;
}

async fn urgent_job_alternates_with_a_bulk_job_at_the_pool(db: Db) {
    create_orders(&db, 1..=1000).await;
    db.exec("UPDATE orders SET status = 'urgent' WHERE id <= 10")
        .await;
    let (bulk, urgent) = (
        BULK.for_database(&db).get_name(),
        URGENT.for_database(&db).get_name(),
    );
    // This limit leaves one connection for handlers.
    let jobs = Job::from_names(&db, &[bulk, urgent])
        .with_setting("database.max_connections = 6")
        .with_setting(&format!("jobs.{bulk}.concurrency = 64"))
        .with_setting(&format!("jobs.{urgent}.concurrency = 1"))
        .with_script(|_| vec![WaitForRelease, Sleep(10)]);
    let _node = jobs.start().await;
    jobs.wait_for_call_count(1).await;
    sleep_millis(500).await;
    jobs.release();
    wait_for_row_count(&db, "orders WHERE status = 'urgent'", 0).await;

    let calls = jobs.get_calls();
    let is_urgent = |index: &usize| calls[*index].context.job() == urgent;
    let urgent_indexes: Vec<usize> = (0..calls.len()).filter(is_urgent).collect();
    let mut gaps: Vec<usize> = urgent_indexes.windows(2).map(|w| w[1] - w[0] - 1).collect();
    gaps.sort_unstable();
    let median_gap = gaps[gaps.len() / 2];
    assert!(median_gap <= 4, "bulk calls between urgent calls: {gaps:?}");
}

/// Runs two rows. The handler of row 1 evaluates `settings_sql`, and that of row 2 exceeds the
/// account's statement timeout. Returns the value of `settings_sql`.
async fn run_under_role_timeouts(db: &Db, account: &Account, settings_sql: &str) -> String {
    let statements = [
        format!("UPDATE orders SET settings = {settings_sql} WHERE id = 1"),
        get_sleep_sql(db).to_owned(),
    ];
    db.exec("ALTER TABLE orders ADD settings TEXT").await;
    let job = (BULK.for_database(db).with_url(&account.url))
        .with_job_setting("max_attempts = 1")
        .with_script(move |call| vec![Sql(statements[call.get_id() as usize - 1].clone())]);
    assert_eq!(job.drain_and_count_parked().await, 1);
    assert_eq!(select_order_ids(db, "status = 'new'").await, [2]);
    let settings = db
        .query_strings("SELECT settings FROM orders WHERE id = 1")
        .await;
    settings[0].clone()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn postgres_role_timeouts_apply_to_handlers() {
    let db = Db::new(Dialect::Postgres).await;
    create_orders(&db, 1..=2).await;
    let account = Account::create(&db).await;
    let mut values = Vec::new();
    for (name, value) in [
        ("statement_timeout", "2500ms"),
        ("lock_timeout", "7s"),
        ("idle_in_transaction_session_timeout", "1min"),
    ] {
        let role = &account.name;
        db.exec(&format!("ALTER ROLE {role} SET {name} = '{value}'"))
            .await;
        values.push(format!("current_setting('{name}')"));
    }
    let settings_sql = format!("concat_ws(' ', {})", values.join(", "));
    let settings = run_under_role_timeouts(&db, &account, &settings_sql).await;
    assert_eq!(settings, "2500ms 7s 1min");
    assert_contains_all(&select_parked_errors(&db).await[0], &["statement timeout"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MySQL: run tests/run"]
async fn mysql_timeouts_and_safe_updates_apply_to_handlers_and_do_not_block_claim_deletion() {
    let server = Server::start(ServerKind::MySql).await;
    let db = Db::create_on_server(server.get_url()).await;
    create_orders(&db, 1..=2).await;
    let account = Account::create(&db).await;
    let is_mariadb = db.query_strings("SELECT VERSION()").await[0].contains("MariaDB");
    db.exec(&match is_mariadb {
        true => format!("ALTER USER {} WITH MAX_STATEMENT_TIME 2.5", account.name),
        false => "SET GLOBAL max_execution_time = 2500".into(),
    })
    .await;
    db.exec(
        "SET GLOBAL wait_timeout = 200, GLOBAL lock_wait_timeout = 70,
         GLOBAL innodb_lock_wait_timeout = 90, GLOBAL sql_safe_updates = ON",
    )
    .await;
    let settings_sql = "CONCAT_WS(' ', @@wait_timeout, @@lock_wait_timeout, \
        @@innodb_lock_wait_timeout, @@sql_safe_updates + 0)";
    let settings = run_under_role_timeouts(&db, &account, settings_sql).await;
    assert_eq!(settings, "200 70 90 1");
    assert_contains_all(&select_parked_errors(&db).await[0], &["exceeded"]);
    wait_for_row_count(&db, "nacos_partition_claims", 0).await;

    let proxy = Proxy::start(&account.url).await;
    let job = BULK.for_database(&db).with_url(&account.url);
    let nodes = [
        job.start().await,
        job.clone().with_url(proxy.get_url()).start().await,
    ];
    job.wait_for_member_count(&nodes, 2).await;
    proxy.set_fault(Fault::Reset);
    wait_for_row_count(&db, "nacos_partition_claims", 1).await;
    insert_orders(&db, 3..=100).await;
    wait_for_pending_ids(&db, &[2]).await;
}
