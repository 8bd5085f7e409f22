//! `builder().dry_run()`.

use std::time::{Duration, Instant};

use nacos_partition::DryRunOutcomes;

use crate::support::*;

transactional!(
    DRY_SET = [dry_set_pg, dry_set_my, dry_set_lite](Order),
    filter = "status = 'new'",
    set = "status = 'done'"
);
job!(dry_once(Vec<i64>), batch_size = 4);
job!(dry_rounds(Order), manual);
job!(dry_new_rows(Order), existing = "skip");

on_every_database!(
    dry_run_rolls_back_and_reports_each_outcome,
    dry_run_follows_history_and_range_and_takes_no_row,
);
on_databases!([postgres, mysql]:
    dry_run_stops_at_a_handler_that_commits,
);
on_databases!([sqlite]:
    dry_run_previews_the_next_round_and_no_skipped_or_crashing_row,
    dry_run_keeps_the_rate,
    dry_run_neither_upgrades_nor_repairs_tables,
);

async fn run_dry(job: &Job) -> DryRunOutcomes {
    let report = run_with_timeout("the dry run ends", job.create_builder().dry_run()).await;
    report.unwrap().jobs.remove(job.get_name()).unwrap()
}

async fn dry_run_rolls_back_and_reports_each_outcome(db: Db) {
    create_orders(&db, 1..=40).await;
    db.exec("UPDATE orders SET status = 'done' WHERE id > 38; UPDATE orders SET amount = -1 WHERE id = 5").await;
    let job = DRY_SET
        .for_database(&db)
        .with_script(|call| match call.get_id() {
            _ if !call.context.is_dry_run() => Vec::new(),
            1 => vec![Fail("declined".into())],
            2 => vec![Return(Outcome::park("closed account"))],
            3 => vec![Return(Outcome::Later(Duration::from_secs(5)))],
            4 => vec![Panic("index out of range")],
            _ => vec![Nested {
                sql: "INSERT INTO effects VALUES (-1)".into(),
                commit: true,
            }],
        });
    let report = job.create_builder().dry_run().await.unwrap();
    let expected = [
        "33 done, 1 later, 3 failed, 1 parked",
        "row 2: Park(\"closed account\")",
        "could not decode the row",
    ];
    assert_contains_all(&report.to_string(), &expected);
    assert_eq!(job.get_handled_ids(), collect_ids_except(1..=38, &[5]));
    assert_eq!(
        select_order_ids(&db, "status = 'new'").await,
        collect_ids(1..=38)
    );
    for table in [
        "effects",
        "nacos_partition_jobs",
        "nacos_partition_failures",
        "nacos_partition_ledger",
        "nacos_partition_claims",
    ] {
        assert_eq!(
            db.query_int(&format!("SELECT COUNT(*) FROM {table}")).await,
            0,
            "{table}"
        );
    }

    let _node = job.start().await;
    wait_for_pending_ids(&db, &[5]).await;
    assert_eq!(select_effects(&db).await, collect_ids_except(1..=38, &[5]));
}

async fn dry_run_stops_at_a_handler_that_commits(db: Db) {
    create_orders(&db, 1..=5).await;
    let job = DRY_SET
        .for_database(&db)
        .with_job_setting("concurrency = 1")
        .with_script(|_| vec![Sql("COMMIT".into())]);
    let error = job.create_builder().dry_run().await.unwrap_err();
    assert_contains_all(&error.to_string(), &["row 1 ended its transaction"]);
    assert_eq!(job.get_calls().len(), 1);
}

async fn dry_run_follows_history_and_range_and_takes_no_row(db: Db) {
    create_orders(&db, 1..=9000).await;
    let job = Job::new(&db, "dry_once").with_job_setting("to_key = 8500");
    let node = job.start().await;
    wait_until("the range is handled", async || {
        job.get_handled_ids().len() == 8500
    })
    .await;
    node.finish().await;
    let node = job.start().await;

    let preview = Job::new(&db, "dry_once").with_job_setting("to_key = 8510");
    for _ in 0..2 {
        let outcomes = run_dry(&preview).await;
        let mut keys = Vec::from_iter(outcomes.rows.into_iter().map(|row| row.key));
        keys.sort();
        assert_eq!(keys, Vec::from_iter((8501..=8510).map(Key::from)));
    }
    assert_eq!(
        preview.get_calls().iter().map(|call| call.keys.len()).max(),
        Some(4)
    );
    assert_eq!(node.slots("dry_once").unwrap().members().len(), 1);
    assert!(
        job.get_calls()
            .iter()
            .all(|call| !call.context.is_dry_run())
    );
}

async fn dry_run_previews_the_next_round_and_no_skipped_or_crashing_row(db: Db) {
    create_orders(&db, 1..=1200).await;
    assert_eq!(run_dry(&Job::new(&db, "dry_new_rows")).await.done, 0);
    let job = Job::new(&db, "dry_rounds");
    let node = job.start().await;
    node.control().trigger_round("dry_rounds").await.unwrap();
    node.finish().await;
    // The record of a row that is parked for crashes outlasts its round.
    db.exec(
        "INSERT INTO nacos_partition_failures (job, n, b, attempts, pauses, crashes, error, failed_at) \
         SELECT id, 8, x'', 0, 0, 4, '', 0 FROM nacos_partition_jobs",
    )
    .await;
    let outcomes = run_dry(&job).await;
    assert_eq!((outcomes.done, outcomes.rows.len()), (1199, 1000));
    assert_eq!(job.get_calls_for(8).len(), 1);
    let calls = job.get_calls_for(7);
    assert_eq!(
        Vec::from_iter(calls.iter().map(|it| it.context.round().unwrap().number)),
        [1, 2]
    );
}

async fn dry_run_keeps_the_rate(db: Db) {
    create_orders(&db, 1..=6).await;
    let started_at = Instant::now();
    let job = Job::new(&db, "dry_rounds").with_job_setting("rate = '10/s'");
    assert_eq!(run_dry(&job).await.done, 6);
    assert!(started_at.elapsed() >= Duration::from_millis(450));
}

async fn dry_run_neither_upgrades_nor_repairs_tables(db: Db) {
    create_orders(&db, 1..=1).await;
    let job = Job::new(&db, "dry_once");
    job.drain().await;
    db.exec("UPDATE nacos_partition_version SET step = step - 1")
        .await;
    let step = db
        .query_int("SELECT step FROM nacos_partition_version")
        .await;
    let error = job.create_builder().dry_run().await.unwrap_err();
    assert_contains_all(&error.to_string(), &["nacos-partition migrate"]);
    assert_eq!(
        db.query_int("SELECT step FROM nacos_partition_version")
            .await,
        step
    );

    db.exec("DROP TABLE nacos_partition_version; ALTER TABLE nacos_partition_jobs DROP tuning")
        .await;
    let read_schema = || db.query_strings("SELECT sql FROM sqlite_master WHERE type = 'table'");
    let schema = read_schema().await;
    let error = job.create_builder().dry_run().await.unwrap_err();
    assert_contains_all(&error.to_string(), &["missing: nacos_partition_version"]);
    assert_eq!(read_schema().await, schema);
}
