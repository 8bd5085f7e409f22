//! A user's tests of their own jobs, through `testing::Trial`.

use std::collections::BTreeMap;
use std::time::Duration;

use nacos_partition::Outcome::{Done, Later};
use nacos_partition::{Error, testing::Trial};
use nacos_partition::{JobContext, Key, Outcome, RoundSummary, State, partitioned_job};
use sqlx::{SqliteConnection, SqlitePool};
use tempfile::TempDir;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// `script` says what the row's handler does.
#[derive(sqlx::FromRow)]
struct Task {
    id: i64,
    script: String,
}

async fn run_script(
    task: Task,
    context: JobContext,
    tx: &mut SqliteConnection,
) -> sqlx::Result<Outcome> {
    let effect = sqlx::query("INSERT INTO effects VALUES (?)").bind(task.id);
    effect.execute(tx).await?;
    Ok(match task.script.as_str() {
        "fail once" if context.attempt() == 1 => Outcome::retry("busy"),
        "park" => Outcome::park("invalid"),
        "later" => Later(DAY),
        _ => Done,
    })
}

#[partitioned_job(
    table = "tasks",
    key = "id",
    filter = "open",
    set = "open = FALSE",
    rate = "1/h"
)]
async fn close_task(
    task: Task,
    context: JobContext,
    tx: &mut SqliteConnection,
) -> sqlx::Result<Outcome> {
    run_script(task, context, tx).await
}

#[partitioned_job(
    table = "tasks",
    key = "id",
    filter = "open",
    delete,
    ordered_by = "account"
)]
async fn delete_in_order(
    task: Task,
    context: JobContext,
    tx: &mut SqliteConnection,
) -> sqlx::Result<Outcome> {
    run_script(task, context, tx).await
}

#[partitioned_job(table = "tasks", key = "id", filter = "open", cron = "0 0 29 2 *", timezone = "UTC", after_round = record_round)]
async fn run_scheduled(
    task: Task,
    context: JobContext,
    tx: &mut SqliteConnection,
) -> sqlx::Result<Outcome> {
    run_script(task, context, tx).await
}

async fn record_round(summary: RoundSummary, tx: &mut SqliteConnection) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO rounds VALUES (?)").bind(summary.done as i64);
    insert.execute(tx).await.map(drop)
}

#[partitioned_job(table = "tasks", key = "id")]
fn reject_configured_id(id: i64, State(rejected_id): State<i64>) -> Result<(), String> {
    if id == rejected_id {
        Err("rejected".into())
    } else {
        Ok(())
    }
}

struct Db {
    url: String,
    pool: SqlitePool,
    _directory: TempDir,
}

impl Db {
    /// Tasks with these accounts and scripts, numbered from 1. Those named "closed" do not match the filter.
    async fn create(tasks: &[(i64, &str)]) -> Self {
        let directory = TempDir::new().unwrap();
        let url = format!("sqlite://{}/test.db?mode=rwc", directory.path().display());
        let pool = SqlitePool::connect(&url).await.unwrap();
        let tables = "CREATE TABLE tasks (id INTEGER PRIMARY KEY AUTOINCREMENT, account INTEGER, script TEXT, open BOOLEAN);
                      CREATE TABLE effects (id INTEGER); CREATE TABLE rounds (done INTEGER)";
        sqlx::raw_sql(tables).execute(&pool).await.unwrap();
        for (account, script) in tasks {
            let insert = sqlx::query("INSERT INTO tasks VALUES (NULL, ?1, ?2, ?2 <> 'closed')");
            insert
                .bind(account)
                .bind(script)
                .execute(&pool)
                .await
                .unwrap();
        }
        Self {
            url,
            pool,
            _directory: directory,
        }
    }

    async fn run_trial(&self, job: &str) -> BTreeMap<Key, Outcome> {
        let trial = tokio::time::timeout(Duration::from_secs(90), Trial::new(job, &self.url).run());
        trial
            .await
            .expect("the trial ends within the timeout")
            .unwrap()
    }

    async fn select_ints(&self, sql: &'static str) -> Vec<i64> {
        sqlx::query_scalar(sql).fetch_all(&self.pool).await.unwrap()
    }

    async fn select_effects(&self) -> Vec<i64> {
        self.select_ints("SELECT id FROM effects ORDER BY id").await
    }

    async fn select_round_counts(&self) -> Vec<i64> {
        self.select_ints("SELECT done FROM rounds").await
    }
}

fn build_outcomes<const N: usize>(rows: [(i64, Outcome); N]) -> BTreeMap<Key, Outcome> {
    rows.map(|(id, outcome)| (id.into(), outcome)).into()
}

#[tokio::test]
async fn each_matching_row_reports_its_outcome_and_only_successes_commit() {
    let db = Db::create(&[
        (0, "ok"),
        (0, "fail once"),
        (0, "park"),
        (0, "later"),
        (0, "closed"),
    ])
    .await;
    let expected = [
        (1, Done),
        (2, Outcome::retry("busy")),
        (3, Outcome::park("invalid")),
        (4, Later(DAY)),
    ];
    assert_eq!(db.run_trial("close_task").await, build_outcomes(expected));
    assert_eq!(db.select_effects().await, [1, 4]);
    assert_eq!(
        db.select_ints("SELECT id FROM tasks WHERE open").await,
        [2, 3, 4]
    );
}

#[tokio::test]
async fn second_run_retries_immediately_and_skips_done_and_parked_rows() {
    let db = Db::create(&[(0, "ok"), (0, "fail once"), (0, "park")]).await;
    db.run_trial("close_task").await;
    assert_eq!(
        db.run_trial("close_task").await,
        build_outcomes([(2, Done)])
    );
    assert_eq!(db.run_trial("close_task").await, build_outcomes([]));
    assert_eq!(db.select_effects().await, [1, 2]);
}

#[tokio::test]
async fn failed_row_blocks_its_group_until_next_run() {
    let db = Db::create(&[
        (1, "ok"),
        (1, "fail once"),
        (1, "ok"),
        (2, "ok"),
        (2, "ok"),
        (3, "park"),
        (3, "ok"),
    ])
    .await;
    let first = [
        (1, Done),
        (2, Outcome::retry("busy")),
        (4, Done),
        (5, Done),
        (6, Outcome::park("invalid")),
    ];
    assert_eq!(db.run_trial("delete_in_order").await, build_outcomes(first));
    assert_eq!(
        db.run_trial("delete_in_order").await,
        build_outcomes([(2, Done), (3, Done)])
    );
    assert_eq!(db.select_ints("SELECT id FROM tasks").await, [6, 7]);
}

#[tokio::test]
async fn each_run_of_scheduled_job_completes_one_round() {
    let db = Db::create(&[(0, "ok"), (0, "closed"), (0, "ok")]).await;
    for _ in 0..2 {
        assert_eq!(
            db.run_trial("run_scheduled").await,
            build_outcomes([(1, Done), (3, Done)])
        );
    }
    assert_eq!(db.select_effects().await, [1, 1, 3, 3]);
    assert_eq!(db.select_round_counts().await, [2, 2]);
}

#[tokio::test]
async fn failed_row_leaves_round_open_for_next_run() {
    let db = Db::create(&[(0, "ok"), (0, "fail once")]).await;
    let first = [(1, Done), (2, Outcome::retry("busy"))];
    assert_eq!(db.run_trial("run_scheduled").await, build_outcomes(first));
    assert!(db.select_round_counts().await.is_empty());
    assert_eq!(
        db.run_trial("run_scheduled").await,
        build_outcomes([(2, Done)])
    );
    assert_eq!(db.select_effects().await, [1, 2]);
    assert_eq!(db.select_round_counts().await, [2]);
}

#[tokio::test]
async fn trial_without_handler_state_is_refused() {
    let db = Db::create(&[(0, "ok"), (0, "ok")]).await;
    let result_without_state = Trial::new("reject_configured_id", &db.url).run().await;
    assert!(
        matches!(&result_without_state, Err(Error::Job { problem, .. }) if problem.contains("State<i64>")),
        "{result_without_state:?}"
    );
    let result_with_state = Trial::new("reject_configured_id", &db.url)
        .state(2_i64)
        .run()
        .await;
    assert_eq!(
        result_with_state.unwrap(),
        build_outcomes([(1, Done), (2, Outcome::retry("rejected"))])
    );
}
