//! `after`.

use super::*;

job!(interest(Order), manual);
job!(fees(Order), manual);
job!(statements(Order), after = "interest, fees");
job!(tax(Order), after = "interest");
job!(tax_filing(Order), after = "tax");
job!(tax_report(Order), after = "interest, tax_filing");
job!(chain_start(Order), every = "1h");
job!(chain_middle(Order), after = "chain_start");
job!(chain_end(Order), after = "chain_middle");
job!(cycle_a(Order), after = "cycle_b");
job!(cycle_b(Order), after = "cycle_a");
job!(after_unknown(Order), after = "no_such_job");
job!(unscheduled(Order));
job!(after_unscheduled(Order), after = "unscheduled");

on_every_database!(
    dependent_round_waits_until_every_parent_round_is_complete,
    failed_night_stays_separate_when_one_parent_depends_on_another,
    retention_keeps_rounds_until_the_dependent_job_has_consumed_them,
    retention_keeps_a_triggered_round_until_its_parent_is_complete,
    run_until_done_follows_a_chain_of_jobs,
    new_dependent_job_ignores_past_rounds_and_repeats_no_triggered_one,
    invalid_after_is_refused,
);

fn list_scheduled_times(job: &Job) -> Vec<SystemTime> {
    let calls = job.get_calls_for(1).into_iter();
    calls
        .map(|call| call.context.scheduled_at().unwrap())
        .collect()
}

async fn dependent_round_waits_until_every_parent_round_is_complete(db: Db) {
    create_orders(&db, 1..=2).await;
    let (interest, is_broken) = park_calls(Job::new(&db, "interest"), |call| {
        call.get_id() == 2 && call.context.round().unwrap().number != 2
    });
    let statements = Job::new(&db, "statements");
    let fees = Job::new(&db, "fees");
    let _nodes = [
        statements.start().await,
        interest.start().await,
        fees.start().await,
    ];
    for index in 0..3 {
        trigger_night(&db, "interest", index).await;
    }
    wait_for_history(&db, "interest", &[[1, 1, 1, 0], [2, 2, 0, 0], [3, 1, 1, 0]]).await;
    let status = run_command(&db, &["status", "statements"]).await;
    assert_contains_all(
        &status,
        &[
            "round 1 of interest, which has 1 parked",
            "the next round of fees",
        ],
    );
    assert!(statements.get_calls().is_empty());

    for index in 0..3 {
        trigger_night(&db, "fees", index).await;
    }
    statements.wait_for_call_count(2).await;
    assert_eq!(list_scheduled_times(&statements), [get_night_time(1)]);
    run_command(&db, &["skip", "interest", "--round", "3", "2"]).await;
    statements.wait_for_call_count(4).await;
    is_broken.store(false, SeqCst);
    run_command(&db, &["retry", "interest", "--round", "1"]).await;
    wait_for_history(
        &db,
        "statements",
        &[[1, 2, 0, 0], [2, 2, 0, 0], [3, 2, 0, 0]],
    )
    .await;
    assert_eq!(
        list_scheduled_times(&statements),
        [1, 2, 0].map(get_night_time)
    );
}

/// Makes `interest` park row 2 in its first round.
fn park_first_night(db: &Db) -> (Job, Arc<AtomicBool>) {
    park_calls(Job::new(db, "interest"), |call| {
        call.get_id() == 2 && call.context.round().unwrap().number == 1
    })
}

async fn failed_night_stays_separate_when_one_parent_depends_on_another(db: Db) {
    create_orders(&db, 1..=2).await;
    let (interest, is_broken) = park_first_night(&db);
    let taxes = Job::from_names(&db, &["tax", "tax_filing"]);
    let report = Job::new(&db, "tax_report");
    let _nodes = [
        report.start().await,
        taxes.start().await,
        interest.start().await,
    ];
    for index in 0..2 {
        trigger_night(&db, "interest", index).await;
    }
    report.wait_for_call_count(2).await;
    is_broken.store(false, SeqCst);
    run_command(&db, &["retry", "interest", "--round", "1"]).await;
    report.wait_for_call_count(4).await;
    assert_eq!(list_scheduled_times(&report), [1, 0].map(get_night_time));
}

async fn retention_keeps_rounds_until_the_dependent_job_has_consumed_them(db: Db) {
    create_orders(&db, 1..=2).await;
    let (interest, is_broken) = park_first_night(&db);
    let (fees, statements) = (Job::new(&db, "fees"), Job::new(&db, "statements"));
    statements.drain().await;
    let _nodes = [interest.start().await, fees.start().await];
    let trigger_parents = async |index| {
        trigger_night(&db, "interest", index).await;
        trigger_night(&db, "fees", index).await;
    };
    trigger_parents(0).await;
    wait_for_row_count(&db, "nacos_partition_rounds", 2).await;
    db.exec("UPDATE nacos_partition_rounds SET ended_at = ended_at - 2678400000")
        .await;
    is_broken.store(false, SeqCst);
    run_command(&db, &["retry", "interest", "--round", "1"]).await;
    // The retention is applied between the second round and the third.
    trigger_parents(1).await;
    trigger_parents(2).await;
    wait_for_row_count(&db, "nacos_partition_rounds WHERE round_no = 3", 2).await;

    let _node = statements.start().await;
    wait_until("the last night has a dependent round", async || {
        list_scheduled_times(&statements).contains(&get_night_time(2))
    })
    .await;
    assert_eq!(
        list_scheduled_times(&statements),
        [0, 1, 2].map(get_night_time)
    );
    run_command(&db, &["trigger", "fees"]).await;
    wait_for_history(&db, "fees", &[[2, 2, 0, 0], [3, 2, 0, 0], [4, 2, 0, 0]]).await;
}

async fn retention_keeps_a_triggered_round_until_its_parent_is_complete(db: Db) {
    create_orders(&db, 1..=2).await;
    let ((interest, _), tax) = (park_first_night(&db), Job::new(&db, "tax"));
    let _nodes = [tax.start().await, interest.start().await];
    trigger_night(&db, "interest", 0).await;
    trigger_night(&db, "tax", 0).await;
    wait_for_row_count(&db, "nacos_partition_rounds", 2).await;
    db.exec("UPDATE nacos_partition_rounds SET ended_at = ended_at - 2678400000")
        .await;
    // The retention is applied between the second round and the third.
    for index in 1..3 {
        trigger_night(&db, "interest", index).await;
    }
    tax.wait_for_call_count(6).await;
    run_command(&db, &["skip", "interest", "--round", "1"]).await;
    trigger_night(&db, "interest", 3).await;
    tax.wait_for_call_count(8).await;
    assert_eq!(list_scheduled_times(&tax), [0, 1, 2, 3].map(get_night_time));
}

async fn run_until_done_follows_a_chain_of_jobs(db: Db) {
    create_orders(&db, 1..=1).await;
    let names = ["chain_start", "chain_middle", "chain_end"];
    let job = Job::from_names(&db, &names);
    job.drain().await;
    assert_eq!(
        Vec::from_iter(job.get_calls().iter().map(|call| call.context.job())),
        names
    );
    let times = list_scheduled_times(&job);
    assert_eq!(times, [times[0]; 3]);
}

async fn new_dependent_job_ignores_past_rounds_and_repeats_no_triggered_one(db: Db) {
    create_orders(&db, 1..=1).await;
    let (parent, child) = (Job::new(&db, "chain_start"), Job::new(&db, "chain_middle"));
    parent.drain().await;
    child.drain().await;
    assert!(child.get_calls().is_empty());
    trigger_night(&db, "chain_middle", 0).await;
    for index in 0..2 {
        trigger_night(&db, "chain_start", index).await;
    }
    parent.drain().await;
    let _node = child.start().await;
    wait_for_history(&db, "chain_middle", &[[1, 1, 0, 0], [2, 1, 0, 0]]).await;
    assert_eq!(list_scheduled_times(&child), [0, 1].map(get_night_time));
}

async fn invalid_after_is_refused(db: Db) {
    create_empty_orders(&db).await;
    for (name, expected) in [
        ("cycle_a", "cycle_a -> cycle_b -> cycle_a"),
        ("after_unknown", "`no_such_job`"),
        ("after_unscheduled", "has no rounds"),
    ] {
        assert_contains_all(&Job::new(&db, name).get_startup_error().await, &[expected]);
    }
}
