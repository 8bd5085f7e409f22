//! Long handlers and open transactions of a node whose lease lapses.

use nacos_partition_tests::{Connection, Fault, Proxy};

use crate::support::*;

job!(
    stalled(i64),
    filter = "status = 'new'",
    set = "status = 'done'"
);

on_servers!(
    long_call_outlasts_an_outage_of_all_nodes,
    long_call_of_an_evicted_node_is_reserved_while_its_other_rows_are_taken_over,
);
on_databases!([sqlite]: long_call_outlasts_a_locked_lease_file);
on_servers!(claims_are_deleted_while_another_claim_is_locked);
on_databases!([postgres, mysql]: server_ends_the_transaction_of_a_node_cut_off_at_its_registration);
on_databases!([mysql]: failed_write_of_a_cut_off_node_does_not_keep_its_claims);

/// A renewal is acknowledged before the next is sent, so two further ones prove the reservation.
async fn wait_for_reservation(leases: &mut Connection) {
    let query = "SELECT counter FROM nacos_partition_leases WHERE reserved IS NOT NULL";
    let mut counters = std::collections::BTreeSet::new();
    run_with_timeout("the call is reserved", async {
        while counters.len() < 3 {
            counters.extend(leases.query_strings(query).await);
            sleep_millis(50).await;
        }
    })
    .await;
}

async fn start_long_call(db: &Db, url: &str) -> (Job, RunningNode) {
    create_orders(db, 1..=1).await;
    let job = Job::new(db, "stalled").with_first_call(1, || vec![WaitForRelease]);
    let node = job.clone().with_url(url).start().await;
    job.wait_for_call(1).await;
    (job, node)
}

async fn assert_call_completes_once(db: &Db, job: &Job) {
    assert!(
        job.get_calls_for(1)[0].ended_at.is_none(),
        "the call was cancelled"
    );
    job.release();
    wait_for_pending_ids(db, &[]).await;
    assert_eq!(job.get_calls_for(1).len(), 1);
}

async fn long_call_outlasts_an_outage_of_all_nodes(db: Db) {
    let proxy = Proxy::start(db.get_url()).await;
    let (job, _node) = start_long_call(&db, proxy.get_url()).await;
    wait_for_reservation(&mut db.open_connection().await).await;
    for fault in [Fault::BlackHole, Fault::Reset] {
        proxy.set_fault(fault);
        sleep_millis(3500).await;
    }
    proxy.set_fault(Fault::Pass);
    assert_call_completes_once(&db, &job).await;
}

async fn long_call_outlasts_a_locked_lease_file(db: Db) {
    let (job, _node) = start_long_call(&db, db.get_url()).await;
    let file_url = db.get_url().split('?').next().unwrap();
    let mut leases = Connection::open(&format!("{file_url}-leases")).await;
    wait_for_reservation(&mut leases).await;
    leases.exec("BEGIN IMMEDIATE").await;
    sleep_millis(5000).await;
    leases.exec("ROLLBACK").await;
    assert_call_completes_once(&db, &job).await;
}

async fn long_call_of_an_evicted_node_is_reserved_while_its_other_rows_are_taken_over(db: Db) {
    let proxy = Proxy::start(db.get_url()).await;
    let (job, _evicted) = start_long_call(&db, proxy.get_url()).await;
    wait_for_reservation(&mut db.open_connection().await).await;
    proxy.set_fault(Fault::Reset);
    insert_orders(&db, 2..=6).await;
    let _survivor = job.start().await;
    wait_for_pending_ids(&db, &[1]).await;
    assert_eq!(job.get_calls_for(1).len(), 1);

    // The node learns of its eviction, cancels the call and ends the reservation.
    proxy.set_fault(Fault::Pass);
    wait_for_pending_ids(&db, &[]).await;
    let calls = job.get_calls_for(1);
    assert!(
        calls.len() == 2 && calls[0].ended_before(&calls[1]),
        "{calls:?}"
    );
    wait_for_row_count(&db, "nacos_partition_leases WHERE counter < 0", 0).await;
}

async fn claims_are_deleted_while_another_claim_is_locked(db: Db) {
    create_empty_orders(&db).await;
    let (job, proxy) = (Job::new(&db, "stalled"), Proxy::start(db.get_url()).await);
    let nodes = [
        job.start().await,
        job.clone().with_url(proxy.get_url()).start().await,
    ];
    job.wait_for_member_count(&nodes, 2).await;
    // It stands for the claim of a node that commits outcomes all the time.
    db.exec("INSERT INTO nacos_partition_claims (job, node, claim) VALUES (1, 1, '{}')")
        .await;
    let mut holder = db.open_connection().await;
    holder
        .exec("BEGIN; UPDATE nacos_partition_claims SET batch = 1 WHERE job = 1 AND node = 1")
        .await;

    proxy.set_fault(Fault::Reset);
    insert_orders(&db, 1..=6).await;
    wait_for_pending_ids(&db, &[]).await;
    nodes[0].stop().await;
    wait_for_row_count(&db, "nacos_partition_claims WHERE job <> 1", 0).await;
}

job!(stalled_second(i64));

async fn failed_write_of_a_cut_off_node_does_not_keep_its_claims(db: Db) {
    create_empty_orders(&db).await;
    let job = Job::from_names(&db, &["stalled", "stalled_second"]);
    let proxy = Proxy::start(db.get_url()).await;
    let first = job.clone().with_url(proxy.get_url());
    // No slow renewal may give the node another id before it is cut off.
    let nodes = [first.with_setting("node.lease = '8s'").start().await];
    job.wait_for_member_count(&nodes, 1).await;
    let [job_id, node_id] = db
        .query_ints(
            "SELECT id FROM nacos_partition_jobs WHERE definition LIKE '%stalled_second%' \
             UNION ALL SELECT MAX(node) FROM nacos_partition_claims",
        )
        .await[..]
    else {
        panic!("expected one job and one node");
    };
    let mut holder = db.open_connection().await;
    let claim = format!("nacos_partition_claims WHERE job = {job_id} AND node = {node_id}");
    holder
        .exec(&format!("BEGIN; SELECT 1 FROM {claim} FOR UPDATE"))
        .await;

    // The join makes the first node write both claims in one transaction, whose second update fails.
    let _survivor = job.start().await;
    let waiting_updates = format!(
        "information_schema.processlist WHERE db = DATABASE() \
         AND info LIKE 'UPDATE nacos_partition_claims SET seq%{job_id} AND node = {node_id}%'"
    );
    wait_for_row_count(&db, &waiting_updates, 1).await;
    proxy.set_fault(Fault::BlackHole);
    wait_for_row_count(&db, &waiting_updates, 0).await;
    holder.exec("ROLLBACK").await;

    insert_orders(&db, 1..=6).await;
    wait_for_pending_ids(&db, &[]).await;
    proxy.set_fault(Fault::Pass);
}

job!(stalled_skip(i64), existing = "skip");

async fn server_ends_the_transaction_of_a_node_cut_off_at_its_registration(db: Db) {
    create_orders(&db, 1..=3).await;
    let (job, proxy) = (
        Job::new(&db, "stalled_skip"),
        Proxy::start(db.get_url()).await,
    );
    proxy.drop_reply_to("INTO nacos_partition_jobs");
    let cut_off = tokio::spawn(
        job.clone()
            .with_url(proxy.get_url())
            .create_builder()
            .start(),
    );
    wait_until("the job's row is inserted", async || {
        proxy.get_dropped_reply_count() > 0
    })
    .await;
    proxy.set_fault(Fault::BlackHole);

    // A start fails for as long as the uncommitted row is locked.
    let mut node = None;
    wait_until("another node starts", async || {
        node = job.create_builder().start().await.ok();
        node.is_some()
    })
    .await;
    insert_orders(&db, 4..=4).await;
    job.wait_for_call(4).await;
    assert_eq!(job.get_calls().len(), 1);
    node.unwrap().shutdown().await;
    cut_off.abort();
}
