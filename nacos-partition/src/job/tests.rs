//! Calls annotated functions through their descriptors, as a worker does.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use parking_lot::Mutex;
use sqlx::{Connection, SqliteConnection};
use uuid::Uuid;

use super::*;
use crate::db::{DbConnection, Driver};
use crate::model::{Backoff, Key, Missed, Outcome, Rate, Reply, Schedule};
use crate::partitioned_job;

type Log = Arc<Mutex<Vec<String>>>;

#[derive(Debug, sqlx::FromRow)]
struct Order {
    id: i64,
    item: String,
}

fn find_job(name: &str) -> &'static Descriptor {
    let mut jobs = list_registered_jobs().into_iter();
    jobs.find(|job| job.name == name && job.module == module_path!())
        .unwrap()
}

fn build_handler(name: &str) -> Handler {
    (find_job(name).handler)()
}

fn build_key_items<K: Into<Key>>(keys: impl IntoIterator<Item = K>) -> Vec<Item> {
    keys.into_iter()
        .map(|key| Item {
            key: key.into(),
            row: None,
        })
        .collect()
}

async fn connect_sqlite() -> DbConnection {
    DbConnection::Sqlite(SqliteConnection::connect("sqlite::memory:").await.unwrap())
}

async fn query_items(select: &'static str) -> Vec<Item> {
    let rows = connect_sqlite()
        .await
        .query(select)
        .await
        .unwrap()
        .rows
        .into_iter();
    rows.map(|row| Item {
        key: row.get_i64(0).unwrap().into(),
        row: Some(row),
    })
    .collect()
}

async fn execute_run(run: PreparedCall<'_>) -> Reply {
    match run {
        PreparedCall::Async(future) => future.await,
        PreparedCall::Blocking(call) => call(),
    }
}

fn prepare_call<'a>(
    name: &str,
    items: &'a [Item],
    states: &'a States,
    connection: Option<&'a mut DbConnection>,
) -> PreparedCall<'a> {
    let context = JobContext::for_test("job", 1).with_attempt(3);
    build_handler(name)
        .prepare_call(CallInput {
            items,
            context,
            states,
            connection,
        })
        .unwrap()
}

async fn call_handler(name: &str, items: &[Item]) -> Reply {
    execute_run(prepare_call(name, items, &States::default(), None)).await
}

fn build_retry_reply(reason: &str) -> Reply {
    Reply::All(Outcome::retry(reason))
}

fn build_park_reply(reason: &str) -> Reply {
    Reply::All(Outcome::park(reason))
}

#[partitioned_job(table = "shop.orders", key = "id")]
async fn r#loop(_: u8) {}

#[test]
fn omitted_options_are_unset() {
    let job = find_job("loop");
    assert_eq!(
        (job.has_explicit_name, job.table, job.key),
        (false, "shop.orders", "id")
    );
    assert_eq!(
        (job.completion, job.schedule, job.missed),
        (Completion::Ledger, None, Missed::Latest)
    );
    assert_eq!(
        [
            job.filter,
            job.columns,
            job.ordered_by,
            job.backoff,
            job.rate
        ],
        [None; 5]
    );
    assert_eq!(
        [job.concurrency, job.batch_size, job.max_attempts],
        [None; 3]
    );
    assert_eq!((job.poll, job.timeout, job.partition), (None, None, None));
    assert!(!job.skip_existing && job.repeat_if_changed.is_none() && job.after_round.is_none());
}

#[partitioned_job(
    name = "tuned",
    table = "orders",
    key = "id",
    columns = "id, item",
    filter = "dirty",
    set = "dirty = 0",
    repeat_if_changed,
    ordered_by = "item",
    cron = "0 2 * * *",
    timezone = "UTC",
    missed = "all",
    concurrency = 2,
    batch_size = 3,
    max_attempts = 4,
    poll = "250ms",
    max_delay = "2m",
    max_lag = "3m",
    timeout = "1h 30m",
    backoff = "2s..1m",
    rate = "0.5/min"
)]
async fn every_option(_: Vec<Order>) {}

#[test]
fn descriptor_contains_each_option() {
    let job = find_job("tuned");
    assert!(job.has_explicit_name && job.repeat_if_changed == Some(true));
    assert_eq!(
        [job.columns, job.filter, job.ordered_by],
        ["id, item", "dirty", "item"].map(Some)
    );
    assert_eq!(
        (job.completion, job.missed),
        (Completion::Set("dirty = 0"), Missed::All)
    );
    assert_eq!(
        job.schedule,
        Some(Schedule::Cron {
            expression: "0 2 * * *",
            timezone: "UTC"
        })
    );
    assert_eq!(
        [job.concurrency, job.batch_size, job.max_attempts],
        [2, 3, 4].map(Some)
    );
    assert_eq!(job.poll, Some(Duration::from_millis(250)));
    assert_eq!(job.max_lag, Some(Duration::from_mins(3)));
    assert_eq!(job.max_delay, Some(Duration::from_mins(2)));
    assert_eq!(job.timeout, Some(Duration::from_secs(5400)));
    let (first, max) = (Duration::from_secs(2), Duration::from_secs(60));
    assert_eq!(job.backoff.unwrap().parse(), Ok(Backoff { first, max }));
    assert_eq!(
        job.rate.unwrap().parse(),
        Ok(Rate {
            per_second: 0.5 / 60.0
        })
    );
}

#[partitioned_job(
    table = "t",
    key = "id",
    filter = "f",
    once,
    existing = "skip",
    partition = "hash"
)]
async fn ledger_job(_: i64) {}

#[partitioned_job(table = "t", key = "id", every = "10m", delete, partition = "modulo")]
async fn delete_job(_: i64) {}

#[partitioned_job(table = "t", key = "id", filter = "f", handler_completes)]
async fn handler_completes_job(_: i64) {}

#[test]
fn descriptor_contains_each_completion_mode() {
    let jobs @ [ledger_job, delete_job, _] =
        ["ledger_job", "delete_job", "handler_completes_job"].map(find_job);
    assert_eq!(
        jobs.map(|job| job.completion),
        [Completion::Ledger, Completion::Delete, Completion::Handler]
    );
    assert_eq!(
        jobs.map(|job| job.partition),
        [Some(Partition::Hash), Some(Partition::Modulo), None]
    );
    assert!(ledger_job.skip_existing);
    assert_eq!(
        delete_job.schedule,
        Some(Schedule::Every(Duration::from_secs(600)))
    );
}

#[partitioned_job(table = "t", key = "id")]
async fn one_row(order: Order) -> Outcome {
    Outcome::park(format!("{} {}", order.id, order.item))
}

#[partitioned_job(table = "t", key = "id")]
fn many_rows(orders: Vec<Order>) -> Vec<Outcome> {
    orders
        .into_iter()
        .map(|order| Outcome::Park(order.item))
        .collect()
}

#[tokio::test]
async fn handler_receives_rows_in_order() {
    let items = query_items("SELECT 1 AS id, 'tea' AS item UNION ALL SELECT 2, 'jam'").await;
    assert_eq!(
        call_handler("one_row", &items[1..]).await,
        build_park_reply("2 jam")
    );
    assert_eq!(
        call_handler("many_rows", &items).await,
        Reply::Each(["tea", "jam"].map(Outcome::park).into())
    );
}

#[tokio::test]
async fn undecodable_row_of_batch_fails_individually() {
    let items = query_items("SELECT 1 AS id, 'tea' AS item UNION ALL SELECT 2, 5").await;
    let handler = build_handler("many_rows");
    handler.check_item(&items[0]).unwrap();
    let error = handler.check_item(&items[1]).unwrap_err().to_string();
    assert!(error.contains("item"), "{error}");
}

#[cfg(feature = "postgres")]
#[partitioned_job(table = "t", key = "id")]
async fn only_postgres(_: (i64, Vec<String>)) {}

#[cfg(all(feature = "postgres", feature = "mysql"))]
#[partitioned_job(table = "t", key = "id")]
async fn only_mysql(_: Vec<(sqlx::mysql::types::MySqlTime,)>) {}

#[cfg(all(feature = "postgres", feature = "mysql"))]
#[tokio::test]
async fn row_type_supports_only_dialects_that_decode_it() {
    let supports = |name| {
        [Driver::Postgres, Driver::MySql, Driver::Sqlite]
            .map(|driver| build_handler(name).supports_driver(driver))
    };
    assert_eq!(supports("only_postgres"), [true, false, false]);
    assert_eq!(supports("only_mysql"), [false, true, false]);
    assert_eq!(supports("one_row"), [true; 3]);
    assert_eq!(supports("loop"), [true; 3]);
    let error = build_handler("only_postgres")
        .check_item(&query_items("SELECT 1").await[0])
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("cannot be read from this database")
    );
}

#[test]
fn key_outside_handler_type_is_an_error() {
    let decode = |key: Key| build_handler("loop").check_item(&Item { key, row: None });
    decode(255.into()).unwrap();
    for (key, named) in [
        (256.into(), "integer key 256"),
        ((-1).into(), "integer key -1"),
        ("7".into(), "text key 7"),
    ] {
        let error = decode(key).unwrap_err().to_string();
        assert!(error.contains(named) && error.contains("`u8`"), "{error}");
    }
}

#[partitioned_job(table = "t", key = "id")]
async fn park_uuids(ids: Vec<Uuid>) -> Vec<Outcome> {
    ids.iter().map(Outcome::park).collect()
}

#[tokio::test]
async fn uuid_key_decodes_from_every_representation() {
    let id = Uuid::from_u128(0xfeed);
    let items = build_key_items([
        Key::from(id),
        id.to_string().into(),
        id.as_bytes().to_vec().into(),
    ]);
    assert_eq!(
        call_handler("park_uuids", &items).await,
        Reply::Each(vec![Outcome::park(id); 3])
    );
}

#[partitioned_job(table = "t", key = "id")]
fn log_arguments(
    id: i64,
    a: JobContext,
    State(log): State<Log>,
    word: State<&'static str>,
    b: JobContext,
) {
    log.lock()
        .push(format!("{id} {} {} {}", *word, a.attempt(), b.attempt()));
}

#[tokio::test]
async fn blocking_handler_receives_arguments_and_runs_lazily() {
    let (log, mut states, requirements) = (
        Log::default(),
        States::default(),
        build_handler("log_arguments").requirements,
    );
    states.insert(log.clone());
    assert_eq!(requirements.find_missing_state(&states), Some("&str"));
    states.insert("hello");
    assert_eq!(requirements.find_missing_state(&states), None);

    let items = build_key_items([7]);
    let run = prepare_call("log_arguments", &items, &states, None);
    assert!(matches!(run, PreparedCall::Blocking(_)) && log.lock().is_empty());
    assert_eq!(execute_run(run).await, Reply::All(Outcome::Done));
    assert_eq!(*log.lock(), ["7 hello 3 3"]);
}

#[partitioned_job(table = "t", key = "id", every = "1m", after_round = record_summary)]
async fn insert_row(id: i64, tx: &mut SqliteConnection) -> sqlx::Result<()> {
    sqlx::query("INSERT INTO seen VALUES (?)")
        .bind(id)
        .execute(tx)
        .await
        .map(drop)
}

async fn record_summary(
    summary: RoundSummary,
    tx: &mut SqliteConnection,
    State(offset): State<i64>,
) -> anyhow::Result<()> {
    Ok(insert_row(i64::try_from(summary.done)? + offset, tx).await?)
}

#[tokio::test]
async fn handler_and_hook_write_through_supplied_connection() {
    let (mut conn, mut states) = (connect_sqlite().await, States::default());
    conn.query("CREATE TABLE seen (n INTEGER UNIQUE)")
        .await
        .unwrap();
    assert_eq!(
        build_handler("insert_row").requirements.connection,
        Some(Driver::Sqlite)
    );
    let reply = execute_run(prepare_call(
        "insert_row",
        &build_key_items([7]),
        &states,
        Some(&mut conn),
    ))
    .await;
    assert_eq!(reply, Reply::All(Outcome::Done));

    let hook = find_job("insert_row").after_round.unwrap()();
    assert_eq!(hook.requirements.find_missing_state(&states), Some("i64"));
    states.insert(2_i64);
    let summary = RoundSummary::new(Round::new(1, SystemTime::UNIX_EPOCH), 40, 0);
    let unique_violation =
        "error returned from database: (code: 2067) UNIQUE constraint failed: seen.n";
    for expected in [
        Reply::All(Outcome::Done),
        build_retry_reply(unique_violation),
    ] {
        let run = hook.prepare_call(
            summary,
            JobContext::for_test("insert_row", 0),
            &states,
            Some(&mut conn),
        );
        assert_eq!(execute_run(run).await, expected);
    }

    let seen = conn
        .query("SELECT n FROM seen ORDER BY n")
        .await
        .unwrap()
        .rows;
    assert_eq!(
        seen.iter()
            .map(|row| row.get_i64(0).unwrap())
            .collect::<Vec<_>>(),
        [7, 42]
    );
}

#[partitioned_job(table = "t", key = "id")]
async fn fails_with_context(_: i64) -> anyhow::Result<()> {
    Err(std::io::Error::other("disk full"))
        .context("saving")
        .context("archiving")
}

#[partitioned_job(table = "t", key = "id")]
fn fails_boxed(_: i64) -> Result<Outcome, Box<dyn Error + Send + Sync>> {
    Err("no stock".into())
}

#[tokio::test]
async fn handler_error_becomes_retry_with_cause_chain() {
    assert_eq!(
        call_handler("fails_with_context", &build_key_items([1])).await,
        build_retry_reply("archiving: saving: disk full")
    );
    assert_eq!(
        call_handler("fails_boxed", &build_key_items([1])).await,
        build_retry_reply("no stock")
    );
}

#[partitioned_job(table = "t", key = "id")]
async fn return_two_outcomes(_: Vec<i64>) -> Vec<Outcome> {
    vec![Outcome::Done; 2]
}

#[tokio::test]
async fn wrong_outcome_count_fails_whole_batch() {
    for rows in [1, 3] {
        let reason =
            format!("the handler must return one outcome for each row, but returned 2 for {rows}");
        assert_eq!(
            call_handler("return_two_outcomes", &build_key_items(0..rows)).await,
            build_retry_reply(&reason)
        );
    }
}
