//! PostgreSQL finds the rejected rows of a batch on the server.

use nacos_partition_tests::Proxy;

use super::create_checked_orders;
use crate::support::*;

job!(
    probed_batch(Vec<i64>),
    filter = "status = 'new'",
    set = "status = 'done'",
    batch_size = 2000
);
// `found` is also a variable of PL/pgSQL.
job!(
    probed_text_keys(Vec<Key>),
    filter = "status = 'new'",
    set = "status = $$done$$, found = found + 1 -- it's a comment",
    batch_size = 2000
);

on_databases!([postgres, pgbouncer]:
    many_rejections_take_few_round_trips,
    many_deferred_violations_take_few_round_trips,
    text_keys_and_dollar_quotes_take_few_round_trips,
);
on_databases!([postgres]: rejections_are_found_without_plpgsql);

/// Expects every 100th of 2,000 rows to be parked with `expected_cause`. Returns the number of
/// rollbacks to a savepoint, of which a search by the client sends at least one for each.
async fn drain_and_count_rollbacks(db: &Db, job_name: &'static str, expected_cause: &str) -> usize {
    let proxy = Proxy::start(db.get_url()).await;
    proxy.start_recording();
    let job = Job::new(db, job_name)
        .with_url(proxy.get_url())
        .with_job_setting("max_attempts = 1");
    assert_eq!(job.drain_and_count_parked().await, 20);
    let pending = "SELECT amount FROM orders WHERE status = 'new' ORDER BY amount";
    assert_eq!(
        db.query_ints(pending).await,
        Vec::from_iter((100..=2000).step_by(100))
    );
    for error in select_parked_errors(db).await {
        assert_contains_all(&error, &[expected_cause]);
    }
    proxy
        .get_recorded_requests()
        .matches("ROLLBACK TO SAVEPOINT")
        .count()
}

async fn create_rejected_orders(db: &Db, condition: &str) {
    create_checked_orders(db, 2000, condition).await;
    db.exec("UPDATE orders SET amount = id").await;
}

async fn many_rejections_take_few_round_trips(db: Db) {
    create_rejected_orders(&db, "id % 100 = 0").await;
    let rollback_count = drain_and_count_rollbacks(&db, "probed_batch", "stays_new").await;
    assert!(rollback_count < 20, "{rollback_count}");
}

async fn many_deferred_violations_take_few_round_trips(db: Db) {
    create_rejected_orders(&db, "FALSE").await;
    db.exec(
        "CREATE FUNCTION reject() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'frozen'; END $$;
         CREATE CONSTRAINT TRIGGER reject AFTER UPDATE ON orders DEFERRABLE INITIALLY DEFERRED
           FOR EACH ROW WHEN (OLD.id % 100 = 0) EXECUTE FUNCTION reject()",
    )
    .await;
    let rollback_count = drain_and_count_rollbacks(&db, "probed_batch", "frozen").await;
    assert!(rollback_count < 20, "{rollback_count}");
}

async fn text_keys_and_dollar_quotes_take_few_round_trips(db: Db) {
    create_rejected_orders(&db, "amount % 100 = 0").await;
    db.exec(r#"ALTER TABLE orders ADD found INT DEFAULT 0, ALTER id TYPE VARCHAR(20) USING '$$''"\,' || id"#).await;
    let rollback_count = drain_and_count_rollbacks(&db, "probed_text_keys", "stays_new").await;
    assert!(rollback_count < 20, "{rollback_count}");
    // The probe's own updates were rolled back.
    assert_eq!(db.query_int("SELECT SUM(found) FROM orders").await, 1980);
}

async fn rejections_are_found_without_plpgsql(db: Db) {
    create_rejected_orders(&db, "id % 100 = 0").await;
    db.exec("DROP EXTENSION plpgsql").await;
    let rollback_count = drain_and_count_rollbacks(&db, "probed_batch", "stays_new").await;
    assert!(rollback_count >= 20, "{rollback_count}");
}
