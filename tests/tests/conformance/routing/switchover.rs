//! Connections that stay open to a server that is no longer the primary.

use nacos_partition::Config;
use nacos_partition::control::Control;
use nacos_partition_tests::Proxy;

use super::*;
use crate::connections::account::Account;

nacos_partition_tests::on_databases!([postgres, mysql]:
    expired_connections_are_replaced_and_the_lease_outlasts_refused_logins,
);

/// The ids of the sessions of the account `name`, on the server of `connection`.
async fn list_sessions(connection: &mut Connection, db: &Db, name: &str) -> Vec<String> {
    let sql = [
        format!("SELECT pid FROM pg_stat_activity WHERE usename = '{name}'"),
        format!("SELECT id FROM information_schema.processlist WHERE user = '{name}'"),
        String::new(),
    ];
    connection.query_strings(&choose_for_dialect(db, sql)).await
}

/// The address moves to the promoted replica, while the old primary stays up with its sessions, and
/// with rows that the new one then completes. The job has a shard in each of two databases.
async fn assert_connections_move(old: Server, new: Server) {
    let proxy = Proxy::start(old.get_url()).await;
    let mut databases = Vec::new();
    for _ in 0..2 {
        let db = Db::create_on_server(old.get_url()).await;
        create_orders(&db, 1..=5).await;
        let account = Account::create(&db).await;
        let mut url = Url::parse(proxy.get_url()).unwrap();
        url.set_username(&account.name).unwrap();
        url.set_path(Url::parse(db.get_url()).unwrap().path());
        databases.push((db, account.name, url));
    }
    let (db, is_postgres) = (&databases[0].0, old.get_url().starts_with("postgres"));
    // The long lease keeps the calls running on a slow machine.
    let job = (Job::new(db, "routed_set").with_url(databases[0].2.as_str()))
        .with_setting(&format!("databases.ds_1.url = '{}'", databases[1].2))
        .with_setting("node.lease = '20s'")
        .with_job_setting("shards = 'orders, ds_1.orders'")
        .with_script(|_| vec![WaitForRelease]);
    let node = job.start().await;
    job.wait_for_call_count(10).await;
    let config: Config = job.build_toml().parse().unwrap();
    let control = Control::connect(&config).await.unwrap();
    let read_pause_reason = async || {
        let status = control.get_job_status("routed_set").await.ok()?;
        status.jobs[0].paused.clone()
    };
    assert_eq!(read_pause_reason().await, None);

    let mut old_session = Connection::open(old.get_url()).await;
    let mut new_session = Connection::open(new.get_url()).await;
    if is_postgres {
        let demotion = "ALTER SYSTEM SET default_transaction_read_only = on";
        old_session.exec(demotion).await;
        old_session.exec("SELECT pg_reload_conf()").await;
        wait_for_replication(db, &new).await;
        new_session.exec("SELECT pg_promote()").await;
    } else {
        old_session.exec("SET GLOBAL read_only = 1").await;
        wait_for_replication(db, &new).await;
        stop_mysql_replication(&new).await;
    }
    proxy.set_target(new.get_url());

    job.release();
    for (db, ..) in &databases {
        let mut application = Connection::open(&replace_server(db, &new)).await;
        application
            .exec("INSERT INTO orders (id) VALUES (6), (7)")
            .await;
        wait_until("the orders are done on the new primary", async || {
            let pending = application.query_strings("SELECT id FROM orders WHERE status = 'new'");
            pending.await.is_empty()
        })
        .await;
    }
    // This client only reads, so none of its statements fails.
    node.control()
        .pause_job("routed_set", "moved")
        .await
        .unwrap();
    wait_until("the status is that of the new primary", async || {
        read_pause_reason()
            .await
            .is_some_and(|it| it.contains("moved"))
    })
    .await;
    control.close().await;
    for (db, account, _) in &databases {
        wait_until("the old primary has no session of the node", async || {
            list_sessions(&mut old_session, db, account)
                .await
                .is_empty()
        })
        .await;
    }
    if is_postgres {
        let listeners = "SELECT pid FROM pg_stat_activity WHERE query LIKE 'LISTEN%'";
        wait_until("both listeners are on the new primary", async || {
            new_session.query_strings(listeners).await.len() == 2
        })
        .await;
    }
    let expected = Vec::from_iter((1..=7).flat_map(|id| [id, id]));
    assert_eq!(job.get_handled_ids(), expected);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn postgres_connections_leave_a_demoted_primary() {
    let (primary, replica) = Server::start_postgres_with_replica().await;
    assert_connections_move(primary, replica).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MySQL: run tests/run"]
async fn mysql_connections_leave_a_demoted_primary() {
    let (primary, replica) = Server::start_mysql_with_replica().await;
    assert_connections_move(primary, replica).await;
}

async fn expired_connections_are_replaced_and_the_lease_outlasts_refused_logins(db: Db) {
    create_empty_orders(&db).await;
    let mut account = Account::create(&db).await;
    let job = (Job::new(&db, "routed_set").with_url(&account.url))
        .with_setting("database.max_connection_age = '1s'");
    let _node = job.start().await;
    let mut monitor = db.open_connection().await;
    let first_sessions = list_sessions(&mut monitor, &db, &account.name).await;
    assert!(first_sessions.len() >= 2, "{first_sessions:?}");
    wait_until("every session has been replaced", async || {
        let sessions = list_sessions(&mut monitor, &db, &account.name).await;
        sessions.iter().all(|id| !first_sessions.contains(id))
    })
    .await;
    insert_orders(&db, 1..=3).await;
    wait_for_pending_ids(&db, &[]).await;

    // A statement that times out under load ends its connection, so the attempt is repeated.
    let read_counter = || db.query_int("SELECT MAX(counter) FROM nacos_partition_leases");
    let mut id = 3;
    wait_until(
        "the node has worked while logins were refused",
        async || {
            id += 1;
            account.set_connection_limit(1).await;
            // Four renewals take longer than the maximum age.
            let counter = read_counter().await;
            let attempt = tokio::time::timeout(std::time::Duration::from_secs(15), async {
                wait_until("the lease is renewed", async || {
                    read_counter().await >= counter + 4
                })
                .await;
                insert_orders(&db, id..=id).await;
                job.wait_for_call(id).await;
            });
            let has_worked = attempt.await.is_ok();
            account.set_connection_limit(100).await;
            if !has_worked {
                wait_for_pending_ids(&db, &[]).await;
                sleep_millis(3000).await;
            }
            has_worked
        },
    )
    .await;
}
