//! A job's rounds.

use serde::Serialize;

use super::{StoredJob, run_query};
use crate::Error;
use crate::model::{RoundCause, RoundEntry};
use crate::storage::RoundFilter;

/// The latest rounds of a job.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RoundList {
    /// The database's clock.
    pub now: i64,
    /// Newest first.
    pub rounds: Vec<RoundRecord>,
    /// Whether `limit` truncated the result.
    #[serde(rename = "more")]
    pub has_more: bool,
}

/// One round. Its counts are 0 until it first closes.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RoundRecord {
    /// Starts at 1.
    pub number: u64,
    /// The time that it was scheduled for.
    pub scheduled_at: i64,
    /// `None` for a round that format 1 opened.
    pub started_at: Option<i64>,
    /// `None` until it first closes.
    pub ended_at: Option<i64>,
    /// Why it was opened.
    #[serde(rename = "trigger")]
    pub cause: RoundCause,
    /// Rows that were handled.
    pub done: u64,
    /// Rows that are parked under it.
    pub parked: u64,
    /// Rows that were skipped.
    pub skipped: u64,
}

impl RoundRecord {
    pub(super) fn from_entry(entry: &RoundEntry) -> Self {
        Self {
            number: entry.number.0.cast_unsigned(),
            scheduled_at: entry.scheduled_at,
            started_at: entry.started_at,
            ended_at: entry.ended_at,
            cause: entry.cause,
            done: entry.done,
            parked: entry.parked,
            skipped: entry.skipped,
        }
    }
}

impl StoredJob {
    pub async fn list_rounds(&self, limit: u32) -> Result<RoundList, Error> {
        self.check_has_rounds()?;
        let filter = RoundFilter::Latest(limit.saturating_add(1));
        let read = self.database.get_jobs().list_rounds(self.id, filter);
        let mut rounds = run_query("read the history", read).await?;
        for round in self.record.round.list_issued_rounds() {
            if rounds.first().is_none_or(|it| it.number < round.number) {
                let entry = RoundEntry {
                    number: round.number,
                    scheduled_at: round.scheduled_at,
                    started_at: round.started_at,
                    cause: round.cause,
                    ..RoundEntry::default()
                };
                rounds.insert(0, entry);
            }
        }
        Ok(RoundList {
            now: run_query("read the clock", self.database.get_inspector().read_clock()).await?,
            has_more: rounds.len() > limit as usize,
            rounds: rounds
                .iter()
                .take(limit as usize)
                .map(RoundRecord::from_entry)
                .collect(),
        })
    }
}
