//! Metadata tables that are dropped or truncated, and the volume that leases write to a binlog.

use std::time::Instant;

use nacos_partition_tests::{Server, ServerKind};
use sqlx::{Connection as _, MySqlConnection, Row};

use crate::migrations::tools::*;
use crate::support::*;

job!(loss_once(i64));
job!(
    loss_set(i64),
    filter = "status = 'new'",
    set = "status = 'done'"
);
job!(loss_skip(i64), existing = "skip");
job!(loss_round(i64), every = "24h");
job!(loss_delete(i64), filter = "status = 'expired'", delete);

on_databases!([sqlite, postgres, mysql]:
    running_jobs_recover_from_loss_of_any_table_but_ledger,
    restarted_jobs_recover_from_loss_of_any_table_but_ledger,
    ledger_loss_pauses_running_once_job_and_no_other,
    history_loss_between_runs_pauses_once_job_and_no_other,
    new_job_skips_existing_rows_after_history_loss,
    job_row_loss_does_not_skip_pending_rows,
    ledger_loss_pauses_open_round,
    ledger_loss_between_rounds_needs_no_operator,
    job_row_loss_pauses_scheduled_job,
    resume_of_operator_pause_does_not_accept_ledger_loss,
    fencing_token_rises_after_job_row_loss,
    parked_row_runs_again_after_failures_table_is_dropped,
);
on_every_database!(forget_accepts_ledger_loss);

#[derive(Clone, Copy, Debug)]
enum Loss {
    Drop,
    Truncate,
}

async fn inject_loss(db: &Db, loss: Loss, tables: &[&str]) {
    for table in tables {
        let verb = match (loss, db.get_dialect()) {
            (Loss::Drop, _) => "DROP TABLE",
            (Loss::Truncate, Dialect::Sqlite) => "DELETE FROM",
            (Loss::Truncate, _) => "TRUNCATE TABLE",
        };
        let statement = format!("{verb} nacos_partition_{table}");
        connect_to_table(db, table).await.exec(&statement).await;
    }
}

fn list_losses_without_ledger() -> impl Iterator<Item = (Loss, &'static str)> {
    let tables = TABLES.into_iter().filter(|table| *table != "ledger");
    tables.flat_map(|table| [(Loss::Drop, table), (Loss::Truncate, table)])
}

/// Waits until `loss_once` and `loss_set` have committed `row_count` rows.
async fn wait_for_completions(db: &Db, row_count: i64) {
    wait_for_row_count(db, "orders WHERE status = 'done'", row_count).await;
    wait_for_row_count(db, "nacos_partition_ledger WHERE job <> 0", row_count).await;
}

/// Runs a node, which must end with the error of a job that is paused for the loss of `table`.
async fn assert_paused(job: &Job, table: &str) {
    let node = job.start().await;
    let result = run_with_timeout("the run ends", node.run_until_done()).await;
    assert_contains_all(
        &result.unwrap_err().to_string(),
        &[
            &format!("nacos_partition_{table} was dropped or truncated"),
            &format!("`nacos-partition resume {}`", job.get_name()),
        ],
    );
}

async fn running_jobs_recover_from_loss_of_any_table_but_ledger(db: Db) {
    create_empty_orders(&db).await;
    let (once, set) = (Job::new(&db, "loss_once"), Job::new(&db, "loss_set"));
    let nodes = [once.start().await, set.start().await];
    // No job reads these two, so a running node does not recreate them.
    let losses =
        list_losses_without_ledger().filter(|(_, it)| !["audit", "evictions"].contains(it));
    for (id, (loss, table)) in (1..).zip(losses) {
        let old_ids = nodes.each_ref().map(|node| node.id());
        inject_loss(&db, loss, &[table]).await;
        // A row that is in flight when its node loses its lease or claim runs again.
        let has_recovered = async || match table {
            "claims" | "nodes" | "leases" => (nodes.iter().zip(old_ids))
                .all(|(node, old_id)| node.id().is_some() && node.id() != old_id),
            _ => {
                let query = "SELECT COUNT(*) FROM nacos_partition_jobs, nacos_partition_version \
                             WHERE NOT EXISTS (SELECT 1 FROM nacos_partition_failures, \
                             nacos_partition_rounds, nacos_partition_parked, nacos_partition_triggers)";
                let counts = db.open_connection().await.try_query_strings(query).await;
                counts.is_ok_and(|counts| counts == ["2"])
            }
        };
        wait_until(&format!("recovery from {loss:?} {table}"), has_recovered).await;
        insert_orders(&db, id..=id).await;
        wait_for_completions(&db, id).await;
        assert_eq!(once.get_handled_ids(), collect_ids(1..=id), "{table}");
        assert_eq!(set.get_handled_ids(), collect_ids(1..=id), "{table}");
    }
}

async fn restarted_jobs_recover_from_loss_of_any_table_but_ledger(db: Db) {
    create_orders(&db, 1..=1).await;
    let job = Job::new(&db, "loss_once");
    job.drain().await;
    for (id, (loss, table)) in (2..).zip(list_losses_without_ledger()) {
        inject_loss(&db, loss, &[table]).await;
        insert_orders(&db, id..=id).await;
        job.drain().await;
        assert_eq!(job.get_handled_ids(), collect_ids(1..=id), "{table}");
    }
}

async fn ledger_loss_pauses_running_once_job_and_no_other(db: Db) {
    for tables in [&["ledger"][..], &TABLES] {
        for loss in [Loss::Drop, Loss::Truncate] {
            let db = Db::new(db.get_dialect()).await;
            create_orders(&db, 1..=5).await;
            let once = Job::new(&db, "loss_once").with_job_setting("poll = '10ms'");
            let set = Job::new(&db, "loss_set");
            let _nodes = [once.start().await, set.start().await];
            wait_for_completions(&db, 5).await;

            inject_loss(&db, loss, tables).await;
            insert_orders(&db, 6..=6).await;
            wait_for_pending_ids(&db, &[]).await;
            sleep_millis(1000).await;
            assert_paused(&once, "ledger").await;
            assert_eq!(once.get_handled_ids(), collect_ids(1..=5), "{loss:?}");

            run_command(&db, &["resume", "loss_once"]).await;
            once.wait_for_call_count(11).await;
        }
    }
}

async fn history_loss_between_runs_pauses_once_job_and_no_other(db: Db) {
    for (loss, tables) in [
        (Loss::Drop, &["ledger"][..]),
        (Loss::Truncate, &["ledger"]),
        (Loss::Drop, &["jobs", "ledger"]),
        (Loss::Truncate, &TABLES),
    ] {
        let db = Db::new(db.get_dialect()).await;
        create_orders(&db, 1..=5).await;
        let once = Job::new(&db, "loss_once");
        once.drain().await;
        inject_loss(&db, loss, tables).await;
        // The node that repairs the tables does not know the once-job.
        let set = Job::new(&db, "loss_set");
        set.drain().await;
        assert_eq!(set.get_handled_ids(), collect_ids(1..=5));
        assert_paused(&once, "ledger").await;
        assert_eq!(once.get_handled_ids(), collect_ids(1..=5), "{tables:?}");

        run_command(&db, &["resume", "loss_once"]).await;
        once.drain().await;
        assert_eq!(once.get_calls().len(), 10);
    }
}

async fn new_job_skips_existing_rows_after_history_loss(db: Db) {
    create_orders(&db, 1..=5).await;
    Job::new(&db, "loss_set").drain().await;
    inject_loss(&db, Loss::Truncate, &TABLES).await;
    let job = Job::new(&db, "loss_skip");
    assert_paused(&job, "ledger").await;
    insert_orders(&db, 6..=6).await;
    run_command(&db, &["resume", "loss_skip"]).await;
    job.drain().await;
    assert_eq!(job.get_handled_ids(), [6]);
}

async fn job_row_loss_does_not_skip_pending_rows(db: Db) {
    create_empty_orders(&db).await;
    let job = Job::new(&db, "loss_skip");
    job.drain().await;
    insert_orders(&db, 1..=2).await;
    inject_loss(&db, Loss::Truncate, &["jobs"]).await;
    job.drain().await;
    assert_eq!(job.get_handled_ids(), [1, 2]);
}

async fn ledger_loss_pauses_open_round(db: Db) {
    create_orders(&db, 1..=5).await;
    let job = Job::new(&db, "loss_round")
        .with_job_setting("backoff = '1h..1h'")
        .with_first_call(5, || vec![Fail("unavailable".into())]);
    let _node = job.start().await;
    wait_for_row_count(&db, "nacos_partition_ledger WHERE job <> 0", 4).await;
    wait_for_row_count(&db, "nacos_partition_failures", 1).await;
    inject_loss(&db, Loss::Truncate, &["ledger"]).await;
    sleep_millis(1000).await;
    assert_paused(&job, "ledger").await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=5));
}

async fn ledger_loss_between_rounds_needs_no_operator(db: Db) {
    create_orders(&db, 1..=2).await;
    let job = Job::new(&db, "loss_round");
    job.drain().await;
    let node = job.start().await;
    inject_loss(&db, Loss::Truncate, &["ledger"]).await;
    run_command(&db, &["trigger", "loss_round"]).await;
    job.wait_for_call_count(4).await;
    node.finish().await;
    assert_eq!(job.get_handled_ids(), [1, 1, 2, 2]);
}

async fn job_row_loss_pauses_scheduled_job(db: Db) {
    create_orders(&db, 1..=2).await;
    let job = Job::new(&db, "loss_round");
    job.drain().await;
    inject_loss(&db, Loss::Truncate, &TABLES).await;
    assert_paused(&job, "jobs").await;
    assert_eq!(job.get_handled_ids(), [1, 2]);
    run_command(&db, &["resume", "loss_round"]).await;
    job.drain().await;
    assert_eq!(job.get_handled_ids(), [1, 1, 2, 2]);
}

async fn resume_of_operator_pause_does_not_accept_ledger_loss(db: Db) {
    create_orders(&db, 1..=2).await;
    let job = Job::new(&db, "loss_once");
    job.drain().await;
    run_command(&db, &["pause", "loss_once"]).await;
    inject_loss(&db, Loss::Truncate, &["ledger"]).await;
    run_command(&db, &["resume", "loss_once"]).await;
    assert_paused(&job, "ledger").await;
    assert_eq!(job.get_handled_ids(), [1, 2]);
}

async fn forget_accepts_ledger_loss(db: Db) {
    create_orders(&db, 1..=2).await;
    let job = Job::new(&db, "loss_once");
    job.drain().await;
    inject_loss(&db, Loss::Truncate, &["ledger"]).await;
    let status = run_command(&db, &["status"]).await;
    assert_contains_all(&status, &["nacos_partition_ledger was dropped"]);
    run_command(&db, &["forget", "loss_once", "--yes"]).await;
    job.drain().await;
    assert_eq!(job.get_handled_ids(), [1, 1, 2, 2]);
}

async fn fencing_token_rises_after_job_row_loss(db: Db) {
    create_orders(&db, 1..=1).await;
    let job = Job::new(&db, "loss_set");
    job.drain().await;
    inject_loss(&db, Loss::Truncate, &TABLES).await;
    insert_orders(&db, 2..=2).await;
    job.drain().await;
    let calls = job.get_calls();
    assert!(calls[1].context.fencing_token() > calls[0].context.fencing_token());
}

async fn parked_row_runs_again_after_failures_table_is_dropped(db: Db) {
    create_orders(&db, 1..=2).await;
    let park = || vec![Return(Outcome::park("invalid"))];
    let job = Job::new(&db, "loss_set").with_first_call(2, park);
    let _node = job.start().await;
    wait_for_row_count(&db, "nacos_partition_failures", 1).await;
    wait_for_pending_ids(&db, &[2]).await;
    inject_loss(&db, Loss::Drop, &["failures"]).await;
    wait_for_pending_ids(&db, &[]).await;
    assert_eq!(job.get_handled_ids(), [1, 2, 2]);
}

async fn select_binlog_size(db: &Db) -> f64 {
    let mut connection = MySqlConnection::connect(db.get_url()).await.unwrap();
    let files = sqlx::raw_sql("SHOW BINARY LOGS").fetch_all(&mut connection);
    let files = files.await.unwrap();
    let sizes = files.iter().map(|file| file.get_unchecked::<u64, _>(1));
    sizes.sum::<u64>() as f64
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MySQL: run tests/run"]
async fn idle_node_writes_at_most_70_mb_of_binlog_a_day() {
    const COUNTER: &str = "SELECT counter FROM nacos_partition_leases";
    const SECONDS_PER_DAY: f64 = 86_400.0;
    // One in each sixth of the default lease of 4 s.
    const RENEWALS_PER_DAY: f64 = SECONDS_PER_DAY * 6.0 / 4.0;
    let arguments = ["--log-bin=binlog", "--binlog-format=ROW", "--server-id=1"];
    let server = Server::start_with(ServerKind::MySql, &arguments).await;
    let db = Db::create_on_server(server.get_url()).await;
    create_empty_orders(&db).await;
    let names = ["loss_once", "loss_set", "loss_round", "loss_delete"];
    let _node = Job::from_names(&db, &names).start().await;
    wait_for_row_count(&db, "nacos_partition_nodes WHERE stats <> '{}'", 1).await;
    let closed_round = r#"nacos_partition_jobs WHERE rounds LIKE '%"number":1,"stage":"closed"%'"#;
    wait_for_row_count(&db, closed_round, 1).await;
    sleep_millis(1000).await;

    let started_at = Instant::now();
    let (first_counter, first_size) = (db.query_int(COUNTER).await, select_binlog_size(&db).await);
    let has_renewed = async || db.query_int(COUNTER).await >= first_counter + 15;
    wait_until("the lease is renewed 15 times", has_renewed).await;
    let bytes = select_binlog_size(&db).await - first_size;
    let renewal_count = (db.query_int(COUNTER).await - first_counter) as f64;
    let bytes_per_renewal = bytes / renewal_count;
    // A slow machine only lowers the measured rate.
    let measured_rate = renewal_count / started_at.elapsed().as_secs_f64() * SECONDS_PER_DAY;
    let megabytes = bytes_per_renewal * measured_rate.max(RENEWALS_PER_DAY) / 1e6;
    println!("{bytes_per_renewal:.0} bytes a renewal, {megabytes:.1} MB a day");
    assert!(bytes > 0.0 && megabytes <= 70.0, "{megabytes} MB a day");
}
