//! The handler of most jobs: it records each call, and follows the test's script.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nacos_partition::{JobContext, Key, Outcome, RoundSummary};
use nacos_partition_tests::{Connection, wait_until};
use sqlx::types::Uuid;
use tokio::sync::watch;

use super::Tx;

/// A row with a negative amount cannot be decoded.
#[derive(sqlx::FromRow)]
pub struct Order {
    pub id: i64,
    #[sqlx(try_from = "i64")]
    pub amount: u32,
}

/// One action of the handler. After the last step, it returns `Outcome::Done` for its rows.
pub enum Step {
    /// Waits for [`MockHandler::release`].
    WaitForRelease,
    /// Waits until it is cancelled.
    WaitForCancellation,
    /// Sleeps for this many milliseconds.
    Sleep(u64),
    /// Runs a statement, in the handler's transaction if it has one.
    Sql(String),
    /// Runs a statement in the handler's transaction, and ignores its error.
    SqlIgnoringError(String),
    /// Runs a statement after the handler's own `begin`.
    Nested {
        sql: String,
        commit: bool,
    },
    Panic(&'static str),
    /// Returns an error.
    Fail(String),
    /// Returns this for every row.
    Return(Outcome),
    /// Returns these for a batch.
    ReturnEach(Vec<Outcome>),
}

#[derive(Clone, Debug)]
pub struct Call {
    pub keys: Vec<Key>,
    /// The first row's amount, if the handler takes rows.
    pub amount: Option<u32>,
    pub context: JobContext,
    /// The number of earlier calls of this job with the same first key.
    pub previous_call_count: usize,
    pub started_at: Instant,
    /// When it returned, panicked or was dropped.
    pub ended_at: Option<Instant>,
}

impl Call {
    pub fn get_ids(&self) -> Vec<i64> {
        self.keys
            .iter()
            .map(|key| key.to_string().parse().unwrap())
            .collect()
    }

    pub fn get_id(&self) -> i64 {
        self.get_ids()[0]
    }

    /// Whether this is the first call for that row.
    pub fn is_first_call_for(&self, id: i64) -> bool {
        self.get_id() == id && self.previous_call_count == 0
    }

    pub fn ended_before(&self, other: &Self) -> bool {
        self.ended_at
            .is_some_and(|ended_at| ended_at <= other.started_at)
    }
}

/// A handler's first argument.
pub trait Input {
    type Reply;
    fn into_keys_and_amount(self) -> (Vec<Key>, Option<u32>);
    fn build_reply(outcomes: Vec<Outcome>) -> Self::Reply;
}

macro_rules! inputs {
    ($($type:ty),+ => $rows:expr) => {$(
        impl Input for $type {
            type Reply = Outcome;
            fn into_keys_and_amount(self) -> (Vec<Key>, Option<u32>) {
                let rows: fn(Self) -> _ = $rows;
                rows(self)
            }
            fn build_reply(mut outcomes: Vec<Outcome>) -> Outcome {
                outcomes.remove(0)
            }
        }
    )+};
}

inputs!(Order => |order| (vec![order.id.into()], Some(order.amount)));
inputs!(Key => |key| (vec![key], None));
inputs!(i8, i16, i32, i64, u8, u16, u32, u64, String, Vec<u8>, Uuid => |key| (vec![key.into()], None));

macro_rules! batches {
    ($($type:ty),+) => {$(
        impl Input for Vec<$type> {
            type Reply = Vec<Outcome>;
            fn into_keys_and_amount(self) -> (Vec<Key>, Option<u32>) {
                (self.into_iter().flat_map(|row| row.into_keys_and_amount().0).collect(), None)
            }
            fn build_reply(outcomes: Vec<Outcome>) -> Vec<Outcome> {
                outcomes
            }
        }
    )+};
}

batches!(Order, i64, Key);

pub type Script = dyn Fn(&Call) -> Vec<Step> + Send + Sync;

#[derive(Clone)]
pub struct MockHandler {
    url: Arc<str>,
    pub(super) script: Arc<Script>,
    calls: Arc<Mutex<Vec<Call>>>,
    counts: Arc<Mutex<BTreeMap<(&'static str, Key), usize>>>,
    rounds: Arc<Mutex<Vec<(RoundSummary, Instant)>>>,
    released: watch::Sender<bool>,
}

/// Records the end of a call, whether it returns, panics or is cancelled.
pub struct CallGuard<'a>(&'a MockHandler, usize);

impl Drop for CallGuard<'_> {
    fn drop(&mut self) {
        self.0.calls.lock().unwrap()[self.1].ended_at = Some(Instant::now());
    }
}

impl MockHandler {
    pub(super) fn new(url: &str) -> Self {
        Self {
            url: url.into(),
            script: Arc::new(|_| Vec::new()),
            calls: Arc::default(),
            counts: Arc::default(),
            rounds: Arc::default(),
            released: watch::Sender::new(false),
        }
    }

    pub async fn handle<I: Input>(
        &self,
        input: I,
        context: JobContext,
        tx: Option<Tx<'_>>,
    ) -> anyhow::Result<I::Reply> {
        let (call, _guard) = self.record(input, context);
        self.run_script(call, tx).await.map(I::build_reply)
    }

    /// Records a call without running the script, for a handler with its own body.
    pub fn record(&self, input: impl Input, context: JobContext) -> (Call, CallGuard<'_>) {
        let (keys, amount) = input.into_keys_and_amount();
        let mut calls = self.calls.lock().unwrap();
        let mut counts = self.counts.lock().unwrap();
        let count = counts.entry((context.job(), keys[0].clone())).or_default();
        let previous_call_count = std::mem::replace(count, *count + 1);
        let call = Call {
            keys,
            amount,
            context,
            previous_call_count,
            started_at: Instant::now(),
            ended_at: None,
        };
        calls.push(call.clone());
        (call, CallGuard(self, calls.len() - 1))
    }

    async fn run_script(&self, call: Call, mut tx: Option<Tx<'_>>) -> anyhow::Result<Vec<Outcome>> {
        if let Some(tx) = &mut tx {
            let rows: Vec<String> = call.keys.iter().map(|key| format!("({key})")).collect();
            tx.exec(format!("INSERT INTO effects VALUES {}", rows.join(",")))
                .await?;
        }
        for step in (self.script)(&call) {
            match (step, &mut tx) {
                (Step::WaitForRelease, _) => {
                    drop(self.released.subscribe().wait_for(|open| *open).await?)
                }
                (Step::WaitForCancellation, _) => std::future::pending().await,
                (Step::Sleep(millis), _) => tokio::time::sleep(Duration::from_millis(millis)).await,
                (Step::Sql(sql), None) => Connection::open(&self.url).await.exec(&sql).await,
                (Step::Sql(sql), Some(tx)) => tx.exec(sql).await?,
                (Step::SqlIgnoringError(sql), Some(tx)) => drop(tx.exec(sql).await),
                (Step::Nested { sql, commit }, Some(tx)) => tx.exec_nested(sql, commit).await?,
                (Step::SqlIgnoringError(_) | Step::Nested { .. }, None) => {
                    panic!("the job has no transaction")
                }
                (Step::Panic(message), _) => panic!("{message}"),
                (Step::Fail(message), _) => anyhow::bail!(message),
                (Step::Return(outcome), _) => return Ok(vec![outcome; call.keys.len()]),
                (Step::ReturnEach(outcomes), _) => return Ok(outcomes),
            }
        }
        Ok(vec![Outcome::Done; call.keys.len()])
    }

    /// Unblocks every [`Step::WaitForRelease`], including future ones.
    pub fn release(&self) {
        self.released.send_replace(true);
    }

    /// All calls, sorted by start time.
    pub fn get_calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    pub fn get_calls_for(&self, id: i64) -> Vec<Call> {
        let (calls, key) = (self.calls.lock().unwrap(), Key::from(id));
        calls
            .iter()
            .filter(|call| call.keys.contains(&key))
            .cloned()
            .collect()
    }

    /// The attempt number of each call for the row.
    pub fn get_attempts(&self, id: i64) -> Vec<u32> {
        self.get_calls_for(id)
            .iter()
            .map(|call| call.context.attempt())
            .collect()
    }

    /// The id of every row of every call, sorted.
    pub fn get_handled_ids(&self) -> Vec<i64> {
        let mut ids: Vec<i64> = self.get_calls().iter().flat_map(Call::get_ids).collect();
        ids.sort_unstable();
        ids
    }

    pub async fn wait_for_call_count(&self, count: usize) {
        let description = format!("{count} calls have begun");
        wait_until(&description, async || {
            self.calls.lock().unwrap().len() >= count
        })
        .await;
    }

    /// Waits for the row's first call.
    pub async fn wait_for_call(&self, id: i64) -> Call {
        wait_until(&format!("row {id} is called"), async || {
            !self.get_calls_for(id).is_empty()
        })
        .await;
        self.get_calls_for(id).remove(0)
    }

    /// Records a call of `after_round`, and returns the number of earlier calls.
    pub fn record_round(&self, summary: RoundSummary) -> usize {
        let mut rounds = self.rounds.lock().unwrap();
        rounds.push((summary, Instant::now()));
        rounds.len() - 1
    }

    /// Each call of `after_round`, with its time.
    pub fn get_rounds(&self) -> Vec<(RoundSummary, Instant)> {
        self.rounds.lock().unwrap().clone()
    }

    pub async fn wait_for_round_count(&self, count: usize) {
        wait_until(&format!("{count} rounds have ended"), async || {
            self.get_rounds().len() >= count
        })
        .await;
    }
}
