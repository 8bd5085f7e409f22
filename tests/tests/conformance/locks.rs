//! The application's own transactions, concurrent with a running job.

use nacos_partition_tests::{Fault, Proxy};

use crate::support::*;
use crate::transactions;

on_servers!(
    locked_row_delays_only_its_own_completion,
    locked_row_delays_only_its_own_transactional_handler,
    completion_does_not_deadlock_with_application_transaction,
    once_job_does_not_wait_for_row_lock,
);
on_every_database!(completion_blocked_by_write_transaction_commits_after_it);
on_databases!([postgres]: lock_wait_at_startup_does_not_outlive_its_client);

const LOCK_ORDER_7_SQL: &str = "BEGIN; UPDATE orders SET amount = 99 WHERE id = 7";

async fn locked_row_delays_only_its_own_completion(db: Db) {
    create_empty_orders(&db).await;
    for name in ["settle", "purge"] {
        db.exec("DELETE FROM orders").await;
        insert_orders(&db, 1..=50).await;
        let mut application = db.open_connection().await;
        application
            .exec("BEGIN; UPDATE orders SET account = 99 WHERE id = 7")
            .await;
        let job = Job::new(&db, name).with_job_setting("max_attempts = 1");
        let node = job.start().await;
        wait_for_pending_ids(&db, &[7]).await;
        insert_orders(&db, 51..=60).await;
        wait_for_pending_ids(&db, &[7]).await;

        application.exec("COMMIT").await;
        node.finish().await;
        assert_eq!(job.get_handled_ids(), collect_ids(1..=60), "{name}");
        wait_for_pending_ids(&db, &[]).await;
    }
}

async fn locked_row_delays_only_its_own_transactional_handler(db: Db) {
    create_orders(&db, 1..=20).await;
    let mut application = db.open_connection().await;
    application.exec(LOCK_ORDER_7_SQL).await;
    let job = transactions::build_set_job(&db)
        .with_job_setting("concurrency = 1")
        .with_job_setting("max_attempts = 1");
    let node = job.start().await;
    wait_for_pending_ids(&db, &[7]).await;
    assert_eq!(job.get_handled_ids(), collect_ids_except(1..=20, &[7]));

    application.exec("COMMIT").await;
    node.finish().await;
    assert_eq!(job.get_calls_for(7)[0].amount, Some(99));
    assert_eq!(select_effects(&db).await, collect_ids(1..=20));
}

async fn completion_does_not_deadlock_with_application_transaction(db: Db) {
    create_orders(&db, 1..=100).await;
    let job = Job::new(&db, "in_batches").with_script(|_| vec![WaitForRelease]);
    let node = job.start().await;
    job.wait_for_call(100).await;
    // A completion that locked row 1 and waited for row 100 would close a cycle with this.
    let mut application = db.open_connection().await;
    application
        .exec("BEGIN; UPDATE orders SET account = 99 WHERE id = 100")
        .await;
    job.release();
    for id in 1..100 {
        application
            .exec(&format!("UPDATE orders SET account = 99 WHERE id = {id}"))
            .await;
        sleep_millis(2).await;
    }
    application.exec("COMMIT").await;
    node.finish().await;
    assert_eq!(
        select_order_ids(&db, "status = 'done' AND account = 99").await,
        collect_ids(1..=100)
    );
    assert_eq!(job.get_handled_ids(), collect_ids(1..=100));
}

async fn once_job_does_not_wait_for_row_lock(db: Db) {
    create_orders(&db, 1..=20).await;
    let mut application = db.open_connection().await;
    application.exec(LOCK_ORDER_7_SQL).await;
    let job = Job::new(&db, "archive");
    job.drain().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=20));
}

async fn completion_blocked_by_write_transaction_commits_after_it(db: Db) {
    create_orders(&db, 1..=10).await;
    let job = Job::new(&db, "settle")
        .with_job_setting("max_attempts = 1")
        .with_script(|_| vec![WaitForRelease]);
    let node = job.start().await;
    job.wait_for_call_count(10).await;
    let mut application = db.open_connection().await;
    application
        .exec("BEGIN; UPDATE orders SET account = 99")
        .await;
    job.release();
    sleep_millis(500).await;
    application.exec("COMMIT").await;
    node.finish().await;
    assert_eq!(
        select_order_ids(&db, "status = 'done' AND account = 99").await,
        collect_ids(1..=10)
    );
    assert_eq!(job.get_handled_ids(), collect_ids(1..=10));
}

/// A backend that waits for a lock does not notice a closed socket.
async fn lock_wait_at_startup_does_not_outlive_its_client(db: Db) {
    create_orders(&db, 1..=1).await;
    let mut application = db.open_connection().await;
    application.exec("BEGIN; LOCK TABLE orders").await;
    let proxy = Proxy::start(db.get_url()).await;
    let job = Job::new(&db, "settle").with_url(proxy.get_url());
    let waiters = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'";
    tokio::join!(job.get_startup_error(), async {
        wait_for_row_count(&db, waiters, 1).await;
        proxy.set_fault(Fault::Reset);
    });
    wait_for_row_count(&db, waiters, 0).await;
}
