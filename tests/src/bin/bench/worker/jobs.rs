//! The library's worker: a node that uses the public API, with default settings except for the
//! attributes.

use std::sync::OnceLock;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use nacos_partition::{JobContext, Outcome, Round, RoundSummary, partitioned_job};
use nacos_partition_tests::{get_service_address, wait_until};
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use sqlx::types::Uuid;

use super::counters::{self, COUNTERS};
use super::{Assignment, Order, handle, handle_uuid, insert_payout, insert_payouts, sleep_for_key};
use crate::fairness::LARGE_TENANT;
use crate::table::{FAILING_NOTE, GROUP_COUNT, LONG_NOTE, SLOW_NOTE};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Job {
    Noop,
    /// `Noop` with `repeat_if_changed = false`.
    NoopUnchecked,
    /// `Noop` with `[throttle] enabled = false`.
    Unthrottled,
    /// `Noop` with this many shards.
    Sharded(i64),
    BareKey,
    BareKeyUnchecked,
    Uuid,
    CompositeKey,
    Plain,
    Batch,
    Once,
    Rounds,
    Pay,
    PayBatch,
    Uneven,
    Steady,
    Ordered,
    Failing,
    Unindexed,
    Due,
    Fair,
    /// `Noop`, except that some handlers take 15 s.
    LongCalls,
    /// A scheduled job, and one that runs `after` it.
    Chain,
    /// 50 jobs, each with its own table.
    FiftyTables,
    /// The first 20 of those.
    TwentyTables,
    /// `Steady`, and 5 times slower on the first node.
    SlowNode,
    /// `Steady`, except that every third key takes this many milliseconds.
    SlowShare(u64),
    /// `Noop`, except that some rows take 200 ms.
    SlowRows,
}

/// This process's job, and its index among the nodes.
static NODE: OnceLock<(Job, usize)> = OnceLock::new();

async fn sleep_for_order(order: &Order) {
    let &(job, node_index) = NODE.get().expect("it is set before the node starts");
    sleep_for_key(job, order.id, node_index).await;
}

impl Job {
    pub fn get_names(self) -> &'static [&'static str] {
        match self {
            Self::Noop | Self::Unthrottled | Self::Sharded(_) => &["noop"],
            Self::NoopUnchecked => &["noop_unchecked"],
            Self::BareKey => &["bare_key"],
            Self::BareKeyUnchecked => &["bare_key_unchecked"],
            Self::LongCalls => &["long_calls"],
            Self::Chain => &["parent", "dependent"],
            Self::Uuid => &["noop_by_uuid"],
            Self::CompositeKey => &["composite_key"],
            Self::Plain => &["plain"],
            Self::Batch => &["batch"],
            Self::Once => &["once"],
            Self::Rounds => &["rounds"],
            Self::Pay => &["pay_row"],
            Self::PayBatch => &["pay_batch"],
            Self::Uneven => &["uneven"],
            Self::Steady | Self::SlowNode | Self::SlowShare(_) => &["steady"],
            Self::SlowRows => &["slow_rows"],
            Self::Ordered => &["ordered"],
            Self::Failing => &["failing"],
            Self::Due => &["due"],
            Self::Fair => &["fair"],
            Self::Unindexed => &["unindexed"],
            Self::FiftyTables => PARTS,
            Self::TwentyTables => &PARTS[..20],
        }
    }
}

/// A job that settles paid orders, with more options in the brackets.
macro_rules! settle_job {
    ([$($options:tt)*] $($handler:tt)*) => {
        #[partitioned_job(
            table = "orders", key = "id", filter = "status = 'paid'", set = "status = 'settled'",
            $($options)*
        )]
        $($handler)*
    };
}

settle_job! { [] async fn noop(order: Order) {
    handle(order);
}}

settle_job! { [repeat_if_changed = false] async fn noop_unchecked(order: Order) {
    handle(order);
}}

settle_job! { [] async fn bare_key(id: i64) {
    counters::record(id);
}}

settle_job! { [repeat_if_changed = false] async fn bare_key_unchecked(id: i64) {
    counters::record(id);
}}

settle_job! { [] async fn long_calls(order: Order) {
    if order.note == LONG_NOTE {
        COUNTERS.untimed_call_count.fetch_add(1, Relaxed);
        tokio::time::sleep(Duration::from_secs(15)).await;
    } else {
        handle(order);
    }
}}

settle_job! { [fair_by = "user_id"] async fn fair(order: Order) {
    if order.user_id == LARGE_TENANT {
        handle(order);
    } else {
        COUNTERS.untimed_call_count.fetch_add(1, Relaxed);
    }
}}

settle_job! { [] async fn noop_by_uuid(order: Order<Uuid>) {
    handle_uuid(order);
}}

#[partitioned_job(
    table = "orders",
    key = "user_id, id",
    filter = "status = 'paid'",
    set = "status = 'settled'"
)]
async fn composite_key(order: Order) {
    handle(order);
}

settle_job! { [] fn plain(order: Order) {
    handle(order);
}}

settle_job! { [] async fn batch(orders: Vec<Order>) {
    orders.into_iter().for_each(handle);
}}

settle_job! { [] async fn pay_row(order: Order, tx: &mut PgConnection) -> sqlx::Result<()> {
    insert_payout(order, tx).await
}}

settle_job! { [batch_size = 100]
async fn pay_batch(orders: Vec<Order>, tx: &mut PgConnection) -> sqlx::Result<()> {
    insert_payouts(orders, tx).await
}}

settle_job! { [concurrency = 64] async fn uneven(order: Order) {
    sleep_for_order(&order).await;
    handle(order);
}}

settle_job! { [] async fn steady(order: Order) {
    sleep_for_order(&order).await;
    handle(order);
}}

settle_job! { [] async fn slow_rows(order: Order) {
    if order.note == SLOW_NOTE {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    handle(order);
}}

settle_job! { [ordered_by = "user_id"] async fn ordered(order: Order) {
    static LATEST: [AtomicI64; GROUP_COUNT] = [const { AtomicI64::new(0) }; GROUP_COUNT];
    let latest = &LATEST[order.user_id as usize];
    sleep_for_order(&order).await;
    // A row that runs out of order is not counted, which fails the audit.
    if latest.swap(order.id, Relaxed) < order.id {
        handle(order);
    }
}}

settle_job! { [backoff = "1h"] async fn failing(order: Order) -> Outcome {
    if order.note == FAILING_NOTE {
        COUNTERS.untimed_call_count.fetch_add(1, Relaxed);
        // The circuit breaker opens if all of a node's rows fail, so half succeed on each of 1, 2
        // or 3 nodes.
        return match order.id % 4 {
            0 | 1 => Outcome::Retry("this row always fails".into()),
            _ => Outcome::Done,
        };
    }
    handle(order);
    Outcome::Done
}}

#[partitioned_job(
    table = "orders",
    key = "id",
    filter = "status = 'disputed'",
    set = "status = 'settled'"
)]
async fn unindexed(order: Order) {
    handle(order);
}

#[partitioned_job(table = "orders", key = "id")]
async fn once(order: Order) {
    handle(order);
}

/// Only the first round that finds rows is counted.
#[partitioned_job(table = "orders", key = "id", every = "1s")]
async fn rounds(order: Order, context: JobContext) {
    static FIRST: OnceLock<Option<Round>> = OnceLock::new();
    if *FIRST.get_or_init(|| context.round()) == context.round() {
        handle(order);
    } else {
        COUNTERS.untimed_call_count.fetch_add(1, Relaxed);
    }
}

#[partitioned_job(table = "orders", key = "id", every = "3s", after_round = record_parent_end)]
async fn parent(_order: Order) {}

async fn record_parent_end(
    _summary: RoundSummary,
    context: JobContext,
    tx: &mut PgConnection,
) -> sqlx::Result<()> {
    insert_round_event(true, &context, tx).await
}

#[partitioned_job(table = "orders", key = "id", after = "parent")]
async fn dependent(order: Order, context: JobContext, tx: &mut PgConnection) -> sqlx::Result<()> {
    insert_round_event(false, &context, tx).await?;
    handle(order);
    Ok(())
}

/// Records the current time under the round's `scheduled_at`, which a dependent round inherits.
async fn insert_round_event(
    is_parent: bool,
    context: &JobContext,
    tx: &mut PgConnection,
) -> sqlx::Result<()> {
    let now = counters::get_current_micros();
    let scheduled_at = context.round().expect("the job has rounds").scheduled_at;
    let scheduled_at = scheduled_at
        .duration_since(UNIX_EPOCH)
        .expect("it is after 1970");
    let insert = sqlx::query("INSERT INTO round_events VALUES ($1, $2, $3)");
    let insert = insert
        .bind(scheduled_at.as_millis() as i64)
        .bind(is_parent)
        .bind(now);
    insert.execute(tx).await.map(drop)
}

macro_rules! parts {
    ($($name:ident $table:tt)*) => {
        const PARTS: &[&str] = &[$($table),*];
        $(
            #[partitioned_job(
                table = $table, key = "id", filter = "status = 'paid'", set = "status = 'settled'"
            )]
            async fn $name(order: Order) {
                handle(order);
            }
        )*
    };
}

parts! {
    part_0 "part_0" part_1 "part_1" part_2 "part_2" part_3 "part_3" part_4 "part_4"
    part_5 "part_5" part_6 "part_6" part_7 "part_7" part_8 "part_8" part_9 "part_9"
    part_10 "part_10" part_11 "part_11" part_12 "part_12" part_13 "part_13" part_14 "part_14"
    part_15 "part_15" part_16 "part_16" part_17 "part_17" part_18 "part_18" part_19 "part_19"
    part_20 "part_20" part_21 "part_21" part_22 "part_22" part_23 "part_23" part_24 "part_24"
    part_25 "part_25" part_26 "part_26" part_27 "part_27" part_28 "part_28" part_29 "part_29"
    part_30 "part_30" part_31 "part_31" part_32 "part_32" part_33 "part_33" part_34 "part_34"
    part_35 "part_35" part_36 "part_36" part_37 "part_37" part_38 "part_38" part_39 "part_39"
    part_40 "part_40" part_41 "part_41" part_42 "part_42" part_43 "part_43" part_44 "part_44"
    part_45 "part_45" part_46 "part_46" part_47 "part_47" part_48 "part_48" part_49 "part_49"
}

pub async fn run(job: Job, assignment: &Assignment) -> Result<()> {
    NODE.get_or_init(|| (job, assignment.index));
    let mut config = format!(
        "[nacos]\nserver_addr = {:?}\nservice = {:?}\n[database]\nurl = {:?}\n",
        get_service_address("TEST_NACOS_ADDR"),
        assignment.service,
        assignment.url,
    );
    if let Some(port) = assignment.admin_port {
        config += &format!("[admin]\nlisten = \"127.0.0.1:{port}\"\n");
    }
    if job == Job::Unthrottled {
        config += "[throttle]\nenabled = false\n";
    }
    if let Job::Sharded(shard_count) = job {
        config += &format!("[jobs.noop]\nshards = 'orders_${{1..{shard_count}}}'\n");
    }
    let builder = nacos_partition::builder().config(config.parse()?);
    let node = builder
        .only(job.get_names().iter().copied())
        .start()
        .await?;
    let has_converged = |name: &&str| {
        let slots = node.slots(name);
        slots.is_some_and(|slots| {
            slots.members().len() == assignment.processes && slots.own().is_some()
        })
    };
    wait_until("every node is a member", async || {
        job.get_names().iter().all(has_converged)
    })
    .await;
    counters::serve(async { Ok(()) }).await?;
    // The table does not show a once-job's pending rows, so the audit relies on this call.
    if job == Job::Once {
        node.run_until_done().await?;
    } else {
        node.shutdown().await;
    }
    Ok(())
}
