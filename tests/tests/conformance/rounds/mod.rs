//! `deadline`, `manual`, `after`, and the commands on closed rounds.

mod deadlines;
mod dependencies;
mod reruns;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::Value;

use crate::migrations::tools::{get_command_error, run_command};
use crate::support::*;

/// Consecutive nights, as `trigger --at` takes them.
const NIGHTS: [&str; 4] = [
    "2026-01-01T02:00:00+08:00",
    "2026-01-02T02:00:00+08:00",
    "2026-01-03T02:00:00+08:00",
    "2026-01-04T02:00:00+08:00",
];

fn get_night_time(index: usize) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_767_204_000) + Duration::from_hours(24 * index as u64)
}

async fn trigger_night(db: &Db, job: &str, index: usize) {
    run_command(db, &["trigger", job, "--at", NIGHTS[index]]).await;
}

async fn read_json(db: &Db, arguments: &[&str]) -> Value {
    serde_json::from_str(&run_command(db, &[arguments, &["--json"]].concat()).await).unwrap()
}

/// The number and the done, parked and skipped counts of each closed round, oldest first.
async fn read_history(db: &Db, job: &str) -> Vec<[u64; 4]> {
    let history = read_json(db, &["history", job, "--limit", "2000"]).await;
    let rounds = history["rounds"].as_array().unwrap().iter().rev();
    rounds
        .filter(|round| !round["ended_at"].is_null())
        .map(|round| ["number", "done", "parked", "skipped"].map(|it| round[it].as_u64().unwrap()))
        .collect()
}

async fn wait_for_history(db: &Db, job: &str, expected: &[[u64; 4]]) {
    wait_until(
        &format!("the history of {job} is {expected:?}"),
        async || {
            let closed_count = db
                .query_int("SELECT COUNT(*) FROM nacos_partition_rounds")
                .await;
            closed_count >= expected.len() as i64 && read_history(db, job).await == expected
        },
    )
    .await;
}

async fn list_parked_ids(db: &Db, job: &str, round: &str) -> Vec<i64> {
    let list = read_json(db, &["parked", job, "--round", round]).await;
    let rows = list["rows"].as_array().unwrap().iter();
    rows.map(|row| row["key"].as_str().unwrap().parse().unwrap())
        .collect()
}

/// Makes `job` park the calls that meet `condition`, while the returned flag is set.
fn park_calls(job: Job, condition: fn(&Call) -> bool) -> (Job, Arc<AtomicBool>) {
    let is_broken = Arc::new(AtomicBool::new(true));
    let flag = is_broken.clone();
    let job = job.with_script(move |call| match flag.load(SeqCst) && condition(call) {
        true => vec![Return(Outcome::park("no interest rate"))],
        false => Vec::new(),
    });
    (job, is_broken)
}
