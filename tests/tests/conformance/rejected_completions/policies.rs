//! PostgreSQL policies that let a row be read but not locked.

use url::Url;

use super::transactional::build_set_job;
use crate::support::*;

on_databases!([postgres]:
    unlockable_row_is_parked_while_locked_row_waits,
    unlockable_row_is_parked_in_a_round,
    unlockable_row_is_parked_without_transactional_handler_call,
);

/// Runs `job` on orders 1 to 5 as an account that may not update order 2, while another
/// transaction locks order 4. Returns the ids that the handler received.
async fn run_with_policy(db: &Db, job: Job) -> Vec<i64> {
    create_orders(db, 1..=5).await;
    let account = format!("user_{:08x}", fastrand::u32(..));
    db.exec(&format!(
        "CREATE USER {account} PASSWORD 'limited';
         GRANT ALL ON SCHEMA public TO {account};
         GRANT ALL ON orders, effects TO {account};
         ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
         CREATE POLICY read_all ON orders FOR SELECT USING (TRUE);
         CREATE POLICY update_some ON orders FOR UPDATE USING (id <> 2)"
    ))
    .await;
    let mut url = Url::parse(db.get_url()).unwrap();
    url.set_username(&account).unwrap();
    url.set_password(Some("limited")).unwrap();
    let job = job
        .with_url(url.as_str())
        .with_job_setting("row_security = true");

    let mut application = db.open_connection().await;
    application
        .exec("BEGIN; SELECT id FROM orders WHERE id = 4 FOR UPDATE")
        .await;
    let node = job.start().await;
    wait_for_pending_ids(db, &[2, 4]).await;
    wait_for_row_count(db, "nacos_partition_failures WHERE n = 2", 1).await;
    sleep_millis(300).await;
    let errors = select_parked_errors(db).await;
    assert_eq!(errors.len(), 1);
    assert_contains_all(&errors[0], &["row-level security policy", "UPDATE"]);

    application.exec("COMMIT").await;
    wait_for_pending_ids(db, &[2]).await;
    node.stop().await;
    db.exec(&format!("DROP OWNED BY {account}; DROP USER {account}"))
        .await;
    job.get_handled_ids()
}

async fn unlockable_row_is_parked_while_locked_row_waits(db: Db) {
    let handled_ids = run_with_policy(&db, Job::new(&db, "checked_set")).await;
    assert_eq!(handled_ids, [1, 2, 3, 4, 5]);
}

async fn unlockable_row_is_parked_in_a_round(db: Db) {
    let handled_ids = run_with_policy(&db, Job::new(&db, "checked_round")).await;
    assert_eq!(handled_ids, [1, 2, 3, 4, 5]);
}

async fn unlockable_row_is_parked_without_transactional_handler_call(db: Db) {
    assert_eq!(run_with_policy(&db, build_set_job(&db)).await, [1, 3, 4, 5]);
}
