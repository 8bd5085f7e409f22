//! `every`, `cron`, `missed` and `after_round`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nacos_partition::RoundSummary;

use crate::support::*;

const PERIOD: Duration = Duration::from_millis(400);

job!(
    every_400ms(Order),
    filter = "status = 'new'",
    every = "400ms",
    after_round = record_summary
);
job!(
    missed_all(Order),
    every = "400ms",
    missed = "all",
    after_round = record_summary
);
job!(
    accrue(Order),
    every = "400ms",
    set = "amount = amount + 1",
    after_round = record_summary
);
job!(
    expire(Order),
    filter = "status = 'new'",
    every = "1h",
    delete
);
job!(hourly(Order), every = "1h", after_round = record_summary);
job!(every_2s(Order), every = "2s", after_round = record_summary);
job!(
    each_second(Order),
    cron = "* * * * * ?",
    timezone = "Asia/Shanghai",
    after_round = record_summary
);
job!(new_year(Order), cron = "0 0 1 1 *", timezone = "UTC");
job!(
    past_year(Order),
    cron = "0 0 9 ? * 2 2020",
    timezone = "GMT+8"
);
job!(
    quartz_weekday(Order),
    cron = "0 0 9 ? 1 2#1 2099",
    timezone = "GMT+8"
);
job!(
    numbered_weekday(Order),
    cron = "0 0 9 * * 2",
    timezone = "UTC"
);
job!(
    unknown_timezone(Order),
    cron = "0 9 * * *",
    timezone = "Mars/Olympus"
);
job!(
    summed_postgres(Order),
    every = "1h",
    backoff = "10ms..10ms",
    after_round = sum_postgres
);
job!(
    summed_mysql(Order),
    every = "1h",
    backoff = "10ms..10ms",
    after_round = sum_mysql
);
job!(
    summed_sqlite(Order),
    every = "1h",
    backoff = "10ms..10ms",
    after_round = sum_sqlite
);

fn record_summary(summary: RoundSummary, State(mock): State<MockHandler>) {
    mock.record_round(summary);
}

/// Inserts the count of done rows into `effects`, and fails on the first call.
async fn insert_done_count(
    summary: RoundSummary,
    mut tx: Tx<'_>,
    mock: MockHandler,
) -> anyhow::Result<()> {
    tx.exec(format!("INSERT INTO effects VALUES ({})", summary.done))
        .await?;
    anyhow::ensure!(mock.record_round(summary) > 0, "not yet");
    Ok(())
}

macro_rules! sum_on {
    ($name:ident, $driver:ident, $connection:ident) => {
        async fn $name(
            summary: RoundSummary,
            tx: &mut sqlx::$connection,
            State(mock): State<MockHandler>,
        ) -> anyhow::Result<()> {
            insert_done_count(summary, Tx::$driver(tx), mock).await
        }
    };
}

sum_on!(sum_postgres, Postgres, PgConnection);
sum_on!(sum_mysql, MySql, MySqlConnection);
sum_on!(sum_sqlite, Sqlite, SqliteConnection);

on_every_database!(
    each_matching_row_is_handled_once_per_round_across_cluster,
    set_is_applied_once_per_round,
    scheduled_job_deletes_matching_rows,
    interrupted_round_resumes,
    slow_round_delays_next_round,
    rounds_continue_when_node_lifetime_is_shorter_than_period,
    only_latest_missed_round_runs_by_default,
    missed_all_runs_every_round,
    after_round_counts_done_and_parked_rows_and_next_round_retries_parked,
    postponed_row_keeps_round_open,
    empty_table_completes_round,
    after_round_writes_commit_once_with_round_close,
    cron_rounds_are_scheduled_at_matching_times,
    cron_job_does_not_run_before_scheduled_time,
    cron_job_whose_year_has_passed_starts_and_drains,
    ambiguous_weekday_and_unknown_timezone_are_rejected,
);

fn get_calls_in_round(job: &Job, summary: &RoundSummary) -> Vec<Call> {
    let calls = job.get_calls().into_iter();
    calls
        .filter(|call| call.context.round() == Some(summary.round))
        .collect()
}

/// Asserts that round numbers are consecutive, each round handled exactly `ids`, and none
/// overlapped.
#[track_caller]
fn assert_complete_rounds(job: &Job, ids: &[i64]) {
    let rounds = job.get_rounds();
    assert!(!rounds.is_empty(), "no round has closed");
    for (summary, closed) in &rounds {
        let calls = get_calls_in_round(job, summary);
        let mut handled: Vec<i64> = calls.iter().map(Call::get_id).collect();
        handled.sort_unstable();
        assert_eq!(handled, ids, "{summary:?}");
        assert!(
            calls
                .iter()
                .all(|call| call.ended_at.is_some_and(|ended| ended <= *closed))
        );
    }
    for pair in rounds.windows(2) {
        let ((earlier, closed), (later, _)) = (&pair[0], &pair[1]);
        assert_eq!(later.round.number, earlier.round.number + 1);
        assert!(
            get_calls_in_round(job, later)
                .iter()
                .all(|call| call.started_at >= *closed)
        );
    }
}

fn get_scheduled_times(job: &Job) -> Vec<SystemTime> {
    job.get_rounds()
        .iter()
        .map(|(summary, _)| summary.round.scheduled_at)
        .collect()
}

fn get_round_intervals(job: &Job) -> Vec<Duration> {
    get_scheduled_times(job)
        .windows(2)
        .map(|pair| pair[1].duration_since(pair[0]).unwrap())
        .collect()
}

async fn each_matching_row_is_handled_once_per_round_across_cluster(db: Db) {
    create_orders(&db, 1..=40).await;
    db.exec("UPDATE orders SET status = 'closed' WHERE id > 30")
        .await;
    let job = Job::new(&db, "every_400ms").with_script(|_| vec![Sleep(5)]);
    let nodes = job.start_cluster(3).await;
    job.wait_for_round_count(job.get_rounds().len() + 2).await;
    nodes[0].stop().await;
    job.wait_for_round_count(job.get_rounds().len() + 2).await;
    drop(nodes);

    assert_complete_rounds(&job, &collect_ids(1..=30));
    assert!(
        job.get_rounds()
            .iter()
            .all(|(summary, _)| (summary.done, summary.parked) == (30, 0))
    );
    assert!(
        get_round_intervals(&job)
            .iter()
            .all(|interval| !interval.is_zero() && interval.as_millis() % PERIOD.as_millis() == 0)
    );
    for Call { context, .. } in job.get_calls_for(7) {
        let round = context.round().unwrap();
        assert_eq!(
            context.idempotency_key(),
            format!("orders:every_400ms:7@{}", round.number)
        );
        assert_eq!(context.scheduled_at(), Some(round.scheduled_at));
    }
    let ledger_row_count = db
        .query_int("SELECT COUNT(*) FROM nacos_partition_ledger WHERE job <> 0")
        .await;
    assert!(
        ledger_row_count <= 60,
        "the ledger grew with the rounds, to {ledger_row_count} rows"
    );
}

async fn set_is_applied_once_per_round(db: Db) {
    create_orders(&db, 1..=10).await;
    let job = Job::new(&db, "accrue");
    let node = job.start().await;
    job.wait_for_round_count(3).await;
    node.stop().await;
    assert_complete_rounds(&job, &collect_ids(1..=10));
    let expected: Vec<i64> = (1..=10)
        .map(|id| 10 + job.get_calls_for(id).len() as i64)
        .collect();
    assert_eq!(
        db.query_ints("SELECT amount FROM orders ORDER BY id").await,
        expected
    );
}

async fn scheduled_job_deletes_matching_rows(db: Db) {
    create_orders(&db, 1..=5).await;
    db.exec("UPDATE orders SET status = 'paid' WHERE id = 3")
        .await;
    let job = Job::new(&db, "expire");
    job.drain().await;
    assert_eq!(select_order_ids(&db, "TRUE").await, [3]);

    insert_orders(&db, 6..=6).await;
    job.drain().await;
    assert_eq!(
        job.get_handled_ids(),
        [1, 2, 4, 5],
        "a new row waits for the next round"
    );
}

async fn interrupted_round_resumes(db: Db) {
    create_orders(&db, 1..=10).await;
    let job = Job::new(&db, "hourly")
        .with_setting("node.shutdown_grace = '0s'")
        .with_first_call(4, || vec![WaitForCancellation]);
    let node = job.start().await;
    job.wait_for_call(4).await;
    wait_for_row_count(&db, "nacos_partition_ledger WHERE job <> 0", 9).await;
    node.stop().await;
    assert!(job.get_rounds().is_empty());

    insert_orders(&db, 11..=11).await;
    job.drain().await;
    assert_complete_rounds(&job, &[1, 2, 3, 4, 4, 5, 6, 7, 8, 9, 10]);
    assert_eq!(
        job.get_rounds()
            .iter()
            .map(|(summary, _)| summary.done)
            .collect::<Vec<_>>(),
        [10]
    );
}

async fn slow_round_delays_next_round(db: Db) {
    create_orders(&db, 1..=4).await;
    let job = Job::new(&db, "every_400ms").with_first_call(1, || vec![Sleep(1200)]);
    let nodes = job.start_cluster(2).await;
    job.wait_for_round_count(2).await;
    drop(nodes);
    assert_complete_rounds(&job, &collect_ids(1..=4));
}

async fn rounds_continue_when_node_lifetime_is_shorter_than_period(db: Db) {
    create_orders(&db, 1..=3).await;
    let job = Job::new(&db, "every_2s");
    let restart = async || {
        let _node = job.start().await;
        sleep_millis(700).await;
        job.get_rounds().len() >= 2
    };
    wait_until("a second round has ended", restart).await;
    assert_complete_rounds(&job, &[1, 2, 3]);
    assert!(
        get_round_intervals(&job)[0] >= Duration::from_secs(2),
        "a restart must not open a round before it is due"
    );
}

/// Runs a round, runs no node for four periods, and runs one until the schedule has caught up.
/// Returns the start and end of the downtime.
async fn miss_rounds(db: &Db, job: &Job) -> (SystemTime, SystemTime) {
    create_orders(db, 1..=3).await;
    job.drain().await;
    let stopped_at = SystemTime::now();
    tokio::time::sleep(4 * PERIOD).await;
    let restarted_at = SystemTime::now();
    let node = job.start().await;
    wait_until("the schedule has caught up", async || {
        get_scheduled_times(job).last() > Some(&(restarted_at - PERIOD))
    })
    .await;
    node.stop().await;
    assert_complete_rounds(job, &[1, 2, 3]);
    (stopped_at, restarted_at)
}

async fn only_latest_missed_round_runs_by_default(db: Db) {
    let job = Job::new(&db, "every_400ms");
    let (stopped_at, restarted_at) = miss_rounds(&db, &job).await;
    assert!(
        !get_scheduled_times(&job)
            .iter()
            .any(|time| (stopped_at..restarted_at - PERIOD).contains(time)),
        "{:?}",
        get_round_intervals(&job)
    );
}

async fn missed_all_runs_every_round(db: Db) {
    let job = Job::new(&db, "missed_all");
    miss_rounds(&db, &job).await;
    let intervals = get_round_intervals(&job);
    assert!(
        intervals.len() >= 4 && intervals.iter().all(|interval| *interval == PERIOD),
        "{intervals:?}"
    );
}

async fn after_round_counts_done_and_parked_rows_and_next_round_retries_parked(db: Db) {
    create_orders(&db, 1..=5).await;
    let job = Job::new(&db, "every_400ms").with_first_call(2, || vec![Return(Outcome::park("no"))]);
    let _node = job.start().await;
    job.wait_for_round_count(2).await;
    let counts: Vec<_> = job
        .get_rounds()
        .iter()
        .map(|(summary, _)| (summary.done, summary.parked))
        .collect();
    assert_eq!(counts[..2], [(4, 1), (5, 0)]);
}

async fn postponed_row_keeps_round_open(db: Db) {
    create_orders(&db, 1..=3).await;
    let job = Job::new(&db, "every_400ms")
        .with_job_setting("deadline = '1h'")
        .with_first_call(2, || vec![Return(Outcome::Later(2 * PERIOD))]);
    let _node = job.start().await;
    job.wait_for_round_count(1).await;
    let (first, _) = job.get_rounds()[0];
    assert_eq!((first.done, get_calls_in_round(&job, &first).len()), (3, 4));
}

async fn empty_table_completes_round(db: Db) {
    create_empty_orders(&db).await;
    let job = Job::new(&db, "hourly");
    job.drain().await;
    let counts: Vec<_> = job
        .get_rounds()
        .iter()
        .map(|(summary, _)| (summary.done, summary.parked))
        .collect();
    assert_eq!(counts, [(0, 0)]);
}

async fn after_round_writes_commit_once_with_round_close(db: Db) {
    create_orders(&db, 1..=12).await;
    let job = JobsByDialect(["summed_postgres", "summed_mysql", "summed_sqlite"]).for_database(&db);
    job.start_cluster(2).await[0].finish().await;
    assert_eq!(
        job.get_rounds().len(),
        2,
        "`after_round` must run twice, because its first call fails"
    );
    assert_eq!(select_effects(&db).await, [12]);
    assert_eq!(job.get_handled_ids(), collect_ids(1..=12));
}

async fn cron_rounds_are_scheduled_at_matching_times(db: Db) {
    create_orders(&db, 1..=3).await;
    let job = Job::new(&db, "each_second");
    let started = SystemTime::now();
    let node = job.start().await;
    job.wait_for_round_count(2).await;
    node.stop().await;
    assert_complete_rounds(&job, &[1, 2, 3]);
    for time in get_scheduled_times(&job) {
        assert_eq!(time.duration_since(UNIX_EPOCH).unwrap().subsec_nanos(), 0);
        assert!((started..SystemTime::now()).contains(&time));
    }
}

async fn cron_job_does_not_run_before_scheduled_time(db: Db) {
    create_orders(&db, 1..=3).await;
    let job = Job::new(&db, "new_year");
    job.drain().await;
    assert!(job.get_calls().is_empty());
}

async fn cron_job_whose_year_has_passed_starts_and_drains(db: Db) {
    create_orders(&db, 1..=3).await;
    let job = Job::new(&db, "past_year");
    job.drain().await;
    assert!(job.get_calls().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn startup_logs_quartz_reading_and_next_firings() {
    let db = Db::new(Dialect::Sqlite).await;
    create_empty_orders(&db).await;
    let logs = Logs::capture(tracing::Level::WARN);
    Job::new(&db, "quartz_weekday").drain().await;
    let words = [
        "quartz_weekday",
        "as MON#1",
        "Mon 2099-01-05 09:00:00+08:00",
    ];
    logs.wait_for_line(&words).await;
}

async fn ambiguous_weekday_and_unknown_timezone_are_rejected(db: Db) {
    create_empty_orders(&db).await;
    assert_contains_all(
        &Job::new(&db, "numbered_weekday").get_startup_error().await,
        &["numbered_weekday", "Quartz", "MON"],
    );
    assert_contains_all(
        &Job::new(&db, "unknown_timezone").get_startup_error().await,
        &["unknown_timezone", "Mars/Olympus"],
    );
}
