//! One worker process.

mod baselines;
pub mod counters;
mod jobs;

use std::hint::black_box;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::table::TIMED_NOTE;

pub use jobs::Job;

/// The environment variable that makes this program a worker. It holds an [`Assignment`] as JSON.
pub const ASSIGNMENT_VARIABLE: &str = "BENCH_WORKER";

/// A method of processing the rows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Method {
    Library(Job),
    SkipLocked {
        batch: usize,
        connections: usize,
        inserts_payouts: bool,
    },
    SkipLockedUuids,
    BareModulo,
    RedisLock,
    NacosQuery,
    /// The sleeps of this job's handler, with no database.
    Sleeps(Job),
    /// Like `Sleeps`, in one process whose three simulated nodes take keys from one counter.
    BalancedSleeps(Job),
    /// Run by the benchmark itself, with no worker.
    BareUpdate,
    /// Run by `tests/peers`, which takes the variant's name as an argument.
    Peer(Peer),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Peer {
    Graphile,
    GraphileUnbatched,
    /// Like `Graphile`, polling often for jobs with a `run_at`.
    GraphileDelayed,
    Apalis,
    River,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub method: Method,
    pub url: String,
    pub service: String,
    pub index: usize,
    pub processes: usize,
    pub rows: i64,
    pub admin_port: Option<u16>,
}

#[derive(sqlx::FromRow)]
struct Order<Key = i64> {
    id: Key,
    user_id: i64,
    amount: i64,
    status: String,
    note: String,
}

impl<Key> Order<Key> {
    /// Keeps the compiler from skipping the other columns.
    fn into_key(self) -> Key {
        black_box((self.user_id, self.amount, self.status, self.note));
        self.id
    }
}

fn handle(order: Order) {
    let due_micros = if order.note == TIMED_NOTE {
        order.amount
    } else {
        0
    };
    counters::record_due_row(order.into_key(), due_micros);
}

fn handle_uuid(order: Order<sqlx::types::Uuid>) {
    counters::record((order.into_key().as_u128() as u32).into());
}

/// The transactional handler: one insert.
async fn insert_payout(order: Order, tx: &mut sqlx::PgConnection) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO payouts VALUES ($1, $2)");
    insert.bind(order.id).bind(order.amount).execute(tx).await?;
    handle(order);
    Ok(())
}

/// The transactional batch handler: one insert for all its rows.
async fn insert_payouts(orders: Vec<Order>, tx: &mut sqlx::PgConnection) -> sqlx::Result<()> {
    let (ids, amounts): (Vec<_>, Vec<_>) =
        orders.iter().map(|order| (order.id, order.amount)).unzip();
    let insert = sqlx::query("INSERT INTO payouts SELECT * FROM unnest($1::int8[], $2::int8[])");
    insert.bind(ids).bind(amounts).execute(tx).await?;
    orders.into_iter().for_each(handle);
    Ok(())
}

/// The handler of the jobs that sleep, on the node with this index.
async fn sleep_for_key(job: Job, key: i64, node_index: usize) {
    let millis = match job {
        Job::Uneven if key % 100 == 0 => 1000,
        Job::SlowNode if node_index == 0 => 50,
        Job::SlowShare(millis) if key % 3 == 0 => millis,
        _ => 10,
    };
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

pub async fn run(assignment: Assignment) -> Result<()> {
    match assignment.method {
        Method::Library(job) => jobs::run(job, &assignment).await?,
        Method::SkipLocked {
            batch,
            connections,
            inserts_payouts,
        } => {
            baselines::run_skip_locked(&assignment.url, batch, connections, inserts_payouts)
                .await?;
        }
        Method::SkipLockedUuids => baselines::run_skip_locked_uuids(&assignment.url).await?,
        Method::BareModulo => baselines::run_bare_modulo(&assignment).await?,
        Method::RedisLock => baselines::run_redis_lock(&assignment.url).await?,
        Method::NacosQuery => baselines::run_nacos_query(&assignment).await?,
        Method::Sleeps(job) => baselines::run_sleeps(job, &assignment).await?,
        Method::BalancedSleeps(job) => baselines::run_balanced_sleeps(job, assignment.rows).await?,
        method @ (Method::BareUpdate | Method::Peer(_)) => {
            anyhow::bail!("{method:?} does not run in this program's workers")
        }
    }
    counters::print();
    Ok(())
}
