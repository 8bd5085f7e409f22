//! `retry --round`, `skip --round` and `trigger --at`.

use nacos_partition::RoundSummary;

use super::*;
use crate::migrations::fixture::load_fixture_without_nodes;

transactional!(
    NIGHTLY = [nightly_postgres, nightly_mysql, nightly_sqlite](Order),
    manual,
    after_round = record_summary
);
job!(on_request(Order), manual);
job!(on_request_in_batches(Vec<Order>), manual, batch_size = 500);
job!(on_request_in_order(Order), manual, ordered_by = "account");
job!(
    on_request_with_set(Order),
    manual,
    set = "amount = amount + 1",
    deadline = "1ms"
);
job!(on_request_by_code(String) in "codes", manual);
job!(distant(Order), cron = "0 0 1 1 *", timezone = "UTC");

on_every_database!(
    rerun_handles_only_the_parked_rows_with_their_round_context,
    rerun_of_listed_keys_leaves_the_others_parked,
    interrupted_rerun_resumes_and_repeats_no_done_row,
    rerun_includes_rows_that_a_parked_row_blocked,
    rerun_of_a_rejected_completion_calls_no_handler,
    rerun_works_with_text_keys,
    round_and_rerun_count_the_keys_of_ledger_blocks,
    queued_triggers_run_in_time_order_and_never_twice,
    future_trigger_is_refused_before_the_first_round_is_planned,
    forget_drops_rounds_and_their_parked_rows,
    rows_parked_by_format_1_can_be_rerun,
);

fn record_summary(summary: RoundSummary, State(mock): State<MockHandler>) {
    mock.record_round(summary);
}

async fn rerun_handles_only_the_parked_rows_with_their_round_context(db: Db) {
    const FAILED_IDS: [i64; 5] = [200, 400, 600, 800, 1000];
    create_orders(&db, 1..=1000).await;
    let (job, is_broken) = park_calls(NIGHTLY.for_database(&db), |call| call.get_id() % 200 == 0);
    let (name, _nodes) = (job.get_name(), job.start_cluster(2).await);
    // Each hundred transactions have a timeout of their own, for a loaded machine.
    let wait_for_calls = async |hundreds: std::ops::RangeInclusive<usize>| {
        for hundred in hundreds {
            job.wait_for_call_count(100 * hundred).await;
        }
    };
    trigger_night(&db, name, 0).await;
    wait_for_calls(1..=10).await;
    wait_for_history(&db, name, &[[1, 995, 5, 0]]).await;
    is_broken.store(false, SeqCst);
    trigger_night(&db, name, 1).await;
    wait_for_calls(11..=20).await;
    wait_for_history(&db, name, &[[1, 995, 5, 0], [2, 1000, 0, 0]]).await;
    assert_eq!(list_parked_ids(&db, name, "1").await, FAILED_IDS);

    let call_count = job.get_calls().len();
    run_command(&db, &["retry", name, "--round", "1"]).await;
    wait_for_history(&db, name, &[[1, 1000, 0, 0], [2, 1000, 0, 0]]).await;
    let calls = job.get_calls().split_off(call_count);
    assert_eq!(calls.len(), FAILED_IDS.len());
    for call in calls {
        assert_eq!(call.context.scheduled_at(), Some(get_night_time(0)));
        assert_eq!(
            call.context.idempotency_key(),
            format!("orders:{name}:{}@1", call.get_id())
        );
    }
    assert_contains_all(
        &run_command(&db, &["retry", name, "--round", "1"]).await,
        &["0 row(s)"],
    );
    assert_eq!(
        select_effects(&db).await,
        Vec::from_iter((1..=1000).flat_map(|id| [id, id]))
    );
    assert_eq!(
        job.get_rounds().len(),
        2,
        "a re-run must not call `after_round`"
    );
}

/// Runs round 1 of `job`, in which the even ids of 1 to 6 are parked, and then mends the cause.
async fn park_even_rows(db: &Db, job: Job) -> (Job, RunningNode) {
    create_orders(db, 1..=6).await;
    let (job, is_broken) = park_calls(job, |call| call.get_id() % 2 == 0);
    let node = job.start().await;
    trigger_night(db, job.get_name(), 0).await;
    wait_for_history(db, job.get_name(), &[[1, 3, 3, 0]]).await;
    is_broken.store(false, SeqCst);
    (job, node)
}

async fn rerun_of_listed_keys_leaves_the_others_parked(db: Db) {
    let (job, _node) = park_even_rows(&db, Job::new(&db, "on_request")).await;
    for (arguments, expected) in [
        (["--round", "1", "2", "3"].as_slice(), "row 3 is not parked"),
        (&["--round", "9"], "not in its history"),
        (&["2"], "--round N"),
    ] {
        let error = get_command_error(&db, &[&["retry", "on_request"], arguments].concat()).await;
        assert_contains_all(&error, &[expected]);
    }
    run_command(&db, &["skip", "on_request", "--round", "1", "6"]).await;
    run_command(&db, &["retry", "on_request", "--round", "1", "4"]).await;
    wait_for_history(&db, "on_request", &[[1, 4, 1, 1]]).await;
    assert_eq!(list_parked_ids(&db, "on_request", "1").await, [2]);
    run_command(&db, &["retry", "on_request", "--round", "1"]).await;
    wait_for_history(&db, "on_request", &[[1, 5, 0, 1]]).await;
    assert_eq!(job.get_handled_ids(), [1, 2, 2, 3, 4, 4, 5, 6]);
}

async fn interrupted_rerun_resumes_and_repeats_no_done_row(db: Db) {
    let (_, node) = park_even_rows(&db, Job::new(&db, "on_request")).await;
    node.stop().await;
    run_command(&db, &["retry", "on_request", "--round", "1"]).await;
    trigger_night(&db, "on_request", 1).await;
    let job = Job::new(&db, "on_request")
        .with_setting("node.shutdown_grace = '0s'")
        .with_first_call(4, || vec![WaitForCancellation]);
    let node = job.start().await;
    job.wait_for_call(4).await;
    wait_for_row_count(&db, "nacos_partition_ledger WHERE job <> 0", 2).await;
    node.stop().await;
    assert_eq!(
        job.get_handled_ids(),
        [2, 4, 6],
        "a later round ran beside the re-run"
    );
    job.drain().await;
    assert_eq!(
        read_history(&db, "on_request").await,
        [[1, 6, 0, 0], [2, 6, 0, 0]]
    );
    assert_eq!(job.get_handled_ids(), [1, 2, 2, 3, 4, 4, 4, 5, 6, 6]);
}

async fn rerun_includes_rows_that_a_parked_row_blocked(db: Db) {
    const NAME: &str = "on_request_in_order";
    create_orders(&db, 1..=8).await;
    db.exec("UPDATE orders SET account = id % 2").await;
    let (job, is_broken) = park_calls(Job::new(&db, NAME), |call| call.get_id() == 4);
    let _node = job.start().await;
    trigger_night(&db, NAME, 0).await;
    wait_for_history(&db, NAME, &[[1, 5, 3, 0]]).await;
    let error = get_command_error(&db, &["retry", NAME, "--round", "1", "6"]).await;
    assert_contains_all(&error, &["ordered_by"]);
    is_broken.store(false, SeqCst);
    run_command(&db, &["retry", NAME, "--round", "1"]).await;
    wait_for_history(&db, NAME, &[[1, 8, 0, 0]]).await;
    assert_eq!(
        Vec::from_iter(job.get_calls()[6..].iter().map(Call::get_id)),
        [4, 6, 8]
    );
}

async fn rerun_of_a_rejected_completion_calls_no_handler(db: Db) {
    const NAME: &str = "on_request_with_set";
    db.exec(
        "CREATE TABLE orders (id BIGINT PRIMARY KEY, status VARCHAR(20) DEFAULT 'new', \
         amount BIGINT DEFAULT 10, account BIGINT, CHECK (amount <= account));
         INSERT INTO orders (id, account) VALUES (1, 99), (2, 10)",
    )
    .await;
    enforce_check_on_mysql_5_7(&db, "orders", "is_covered", "amount <= account").await;
    let job = Job::new(&db, NAME);
    let _node = job.start().await;
    trigger_night(&db, NAME, 0).await;
    wait_for_history(&db, NAME, &[[1, 1, 1, 0]]).await;
    db.exec("UPDATE orders SET account = 99").await;
    run_command(&db, &["retry", NAME, "--round", "1"]).await;
    wait_for_history(&db, NAME, &[[1, 2, 0, 0]]).await;
    assert_eq!(job.get_handled_ids(), [1, 2]);
    assert_eq!(select_order_ids(&db, "amount = 11").await, [1, 2]);
}

async fn round_and_rerun_count_the_keys_of_ledger_blocks(db: Db) {
    create_orders(&db, 1..=2000).await;
    let job = Job::new(&db, "on_request_in_batches").with_script(|call| {
        let get_outcome = |id: &i64| match id % 2 {
            0 => Outcome::park("no interest rate"),
            _ => Outcome::Done,
        };
        let ids = call.get_ids();
        let mut steps = Vec::from_iter(ids.contains(&2000).then_some(WaitForRelease));
        steps.push(ReturnEach(ids.iter().map(get_outcome).collect()));
        steps
    });
    let (name, node) = (job.get_name(), job.start().await);
    trigger_night(&db, name, 0).await;
    let blocked_ids = job.wait_for_call(2000).await.get_ids();
    let done_count = 1000 - blocked_ids.iter().filter(|id| *id % 2 == 1).count();
    wait_until("`status` counts the open round's done rows", async || {
        read_json(&db, &["status", name]).await["jobs"][0]["round"]["done"]["rows"] == done_count
    })
    .await;
    job.release();
    wait_for_history(&db, name, &[[1, 1000, 1000, 0]]).await;
    node.stop().await;

    let job = Job::new(&db, name);
    let _node = job.start().await;
    run_command(&db, &["retry", name, "--round", "1"]).await;
    wait_for_history(&db, name, &[[1, 2000, 0, 0]]).await;
    assert_eq!(job.get_handled_ids(), Vec::from_iter((2..=2000).step_by(2)));
}

async fn rerun_works_with_text_keys(db: Db) {
    const NAME: &str = "on_request_by_code";
    db.exec("CREATE TABLE codes (id VARCHAR(20) PRIMARY KEY); INSERT INTO codes VALUES ('a'), ('it''s')").await;
    let (job, is_broken) = park_calls(Job::new(&db, NAME), |_| true);
    let _node = job.start().await;
    trigger_night(&db, NAME, 0).await;
    wait_for_history(&db, NAME, &[[1, 0, 2, 0]]).await;
    is_broken.store(false, SeqCst);
    run_command(&db, &["retry", NAME, "--round", "1", "it's"]).await;
    wait_for_history(&db, NAME, &[[1, 1, 1, 0]]).await;
    assert_eq!(job.get_calls()[2].keys, [Key::from("it's")]);
}

async fn queued_triggers_run_in_time_order_and_never_twice(db: Db) {
    create_orders(&db, 1..=1).await;
    let job = Job::new(&db, "distant");
    job.drain().await;
    for index in [2, 0, 1, 0] {
        trigger_night(&db, "distant", index).await;
    }
    job.drain().await;
    let times = Vec::from_iter(
        job.get_calls()
            .iter()
            .map(|call| call.context.scheduled_at()),
    );
    assert_eq!(times, [0, 1, 2].map(|index| Some(get_night_time(index))));
    for (time, expected) in [
        (NIGHTS[1], "retry --round 2"),
        ("2999-01-01T00:00:00Z", "in the future"),
        ("2026-01-01 02:00", "with an offset"),
    ] {
        let error = get_command_error(&db, &["trigger", "distant", "--at", time]).await;
        assert_contains_all(&error, &[expected]);
    }
    let history = run_command(&db, &["history", "distant"]).await;
    assert_contains_all(&history, &["2025-12-31T18:00:00Z", "operator"]);
}

async fn future_trigger_is_refused_before_the_first_round_is_planned(db: Db) {
    create_orders(&db, 1..=1).await;
    let job = Job::new(&db, "distant").with_setting("node.weight = 0");
    job.start().await.stop().await;
    let arguments = ["trigger", "distant", "--at", "2999-01-01T00:00:00Z"];
    assert_contains_all(
        &get_command_error(&db, &arguments).await,
        &["in the future"],
    );
}

async fn forget_drops_rounds_and_their_parked_rows(db: Db) {
    let (job, node) = park_even_rows(&db, Job::new(&db, "on_request")).await;
    node.stop().await;
    run_command(&db, &["retry", "on_request", "--round", "1"]).await;
    run_command(&db, &["forget", "on_request", "--yes"]).await;
    job.drain().await;
    assert_eq!(job.get_calls().len(), 6);
    assert!(read_history(&db, "on_request").await.is_empty());
    assert_contains_all(
        &run_command(&db, &["parked", "on_request"]).await,
        &["No row"],
    );
}

async fn rows_parked_by_format_1_can_be_rerun(template: Db) {
    for (stage, done_count, expected_ids) in
        [("open", 6, [8, 9, 10, 7].as_slice()), ("closed", 0, &[7])]
    {
        let db = Db::new(template.get_dialect()).await;
        load_fixture_without_nodes(&db).await;
        // The schedule's position moves to the year 2255, so that no second round is due.
        db.exec(&format!(
            "UPDATE nacos_partition_jobs SET rounds = REPLACE(REPLACE(rounds, 'open', '{stage}'), \
             'until\":1', 'until\":9');
             INSERT INTO nacos_partition_failures SELECT id, 7, b, 1, 0, NULL, 0, 'no rate', 1 \
             FROM nacos_partition_jobs, nacos_partition_ledger WHERE job = id AND round_no = 1 AND n = 1"
        ))
        .await;
        let job = Job::new(&db, "legacy_accrue").with_job_setting("concurrency = 1");
        assert_eq!(job.drain_and_count_parked().await, 1);
        run_command(&db, &["retry", "legacy_accrue", "--round", "1"]).await;
        job.drain().await;
        assert_eq!(
            Vec::from_iter(job.get_calls().iter().map(Call::get_id)),
            expected_ids
        );
        let done_count = done_count + expected_ids.len() as u64;
        assert_eq!(
            read_history(&db, "legacy_accrue").await,
            [[1, done_count, 0, 0]]
        );
    }
}
