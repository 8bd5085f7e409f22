//! How much of a job's backlog is done, and when the rest will be.

use serde::Serialize;

use super::{Count, MemberStatus, RowStats, StoredJob};

/// How far a job with a backlog has come.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Progress {
    /// The rows that have been handled, according to `basis`.
    pub done: u64,
    /// `done` and the backlog.
    pub total: u64,
    /// `done` as a part of `total`, rounded down to a tenth.
    pub percent: f64,
    /// Where `done` comes from.
    pub basis: ProgressBasis,
}

/// The source of a number of done rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ProgressBasis {
    /// The ledger of a once-job, or of the open round.
    Ledger,
    /// The counters of the running nodes, since each started. Other jobs store no history.
    Nodes,
}

/// The rows of `count`, unless it is only a lower bound.
fn get_total(count: Count) -> Option<u64> {
    count
        .get_rows()
        .filter(|_| !matches!(count, Count::AtLeast(_)))
}

pub(super) fn compute_progress(
    job: &StoredJob,
    rows: &RowStats,
    members: &[MemberStatus],
) -> Option<Progress> {
    let backlog = get_total(rows.backlog).filter(|backlog| *backlog > 0)?;
    let (done, basis) = match job.spec.kind.uses_ledger() {
        true => (get_total(rows.done)?, ProgressBasis::Ledger),
        false if members.is_empty() => return None,
        false => (members.iter().map(|it| it.done).sum(), ProgressBasis::Nodes),
    };
    let total = done + backlog;
    let percent = (done as f64 * 1000.0 / total as f64).floor() / 10.0;
    Some(Progress {
        done,
        total,
        percent,
        basis,
    })
}

/// The milliseconds that the working `members` need for `backlog`, at their mean rates.
pub(super) fn compute_time_left(backlog: Count, members: &[MemberStatus]) -> Option<u64> {
    let backlog = get_total(backlog).filter(|backlog| *backlog > 0)?;
    let working = members.iter().filter(|member| member.is_working());
    let rate: f64 = working.map(|member| member.mean_rate).sum();
    (rate > 0.0).then(|| (backlog as f64 / rate * 1000.0) as u64)
}
