//! Pages of parked, retrying and skipped rows.

use std::sync::Arc;

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::shards::ShardList;
use super::{StoredJob, run_query};
use crate::Error;
use crate::model::{MAX_KEY_BYTES, RoundNumber};
use crate::storage::{Databases, FailedRow, FailedRowPosition, FailedRowRange, FailureStatus};

const DEFAULT_PAGE_SIZE: u32 = 100;
const MAX_PAGE_SIZE: u32 = 100_000;
/// The longest key, in hexadecimal.
const MAX_SEARCH_BYTES: usize = 2 * MAX_KEY_BYTES;

/// Which rows [`Control::list_failed_rows`](crate::Control::list_failed_rows) lists.
#[derive(Clone, Debug, Deserialize)]
#[must_use]
pub struct FailedRowQuery {
    pub(crate) state: FailureStatus,
    pub(crate) job: Option<String>,
    pub(crate) shard: Option<String>,
    pub(crate) round: Option<u64>,
    pub(crate) search: Option<String>,
    pub(crate) after: Option<String>,
    pub(crate) limit: Option<u32>,
}

/// One page of failed rows, by job and shard. Within a shard, retrying rows are in the order of
/// their next attempt. The others are in that of their keys, the open round's first and then those
/// of each closed round, newest first.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FailedRowPage {
    /// The database's clock.
    pub now: i64,
    /// The state of all `rows`.
    pub state: FailureStatus,
    /// At most the query's limit.
    pub rows: Vec<FailedRowEntry>,
    /// Whether another page follows.
    #[serde(rename = "more")]
    pub has_more: bool,
    /// The cursor of that page, for [`FailedRowQuery::with_cursor`].
    #[serde(rename = "next")]
    pub next_cursor: Option<String>,
    /// Why some tables or databases are not listed.
    pub problems: Vec<String>,
}

/// A failed row, and its job.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FailedRowEntry {
    /// The job's name.
    pub job: String,
    /// Its failure record.
    #[serde(flatten)]
    pub row: FailedRow,
}

/// The last row of a page. Rows that leave the list before it do not shift the next page.
#[derive(Serialize, Deserialize)]
struct PageCursor {
    job: String,
    shard: Option<String>,
    round: Option<u64>,
    next_at: Option<i64>,
    key: String,
}

impl FailedRowQuery {
    /// The first 100 rows in `state`, of all jobs.
    pub fn new(state: FailureStatus) -> Self {
        Self {
            state,
            job: None,
            shard: None,
            round: None,
            search: None,
            after: None,
            limit: None,
        }
    }

    /// Only the rows of `job`.
    pub fn with_job(mut self, job: impl Into<String>) -> Self {
        self.job = Some(job.into());
        self
    }

    /// Only this shard of the job, or its shards in this database.
    pub fn with_shard(mut self, shard: impl Into<String>) -> Self {
        self.shard = Some(shard.into());
        self
    }

    /// Only the rows of this round of the job.
    pub fn with_round(mut self, round: u64) -> Self {
        self.round = Some(round);
        self
    }

    /// Only the rows whose key contains `text`.
    pub fn with_search(mut self, text: impl Into<String>) -> Self {
        self.search = Some(text.into());
        self
    }

    /// The page at [`FailedRowPage::next_cursor`] of the same query.
    pub fn with_cursor(mut self, cursor: impl Into<String>) -> Self {
        self.after = Some(cursor.into());
        self
    }

    /// The size of a page, from 1 to 100,000.
    pub fn with_limit(mut self, limit: u32) -> Self {
        self.limit = Some(limit);
        self
    }

    pub(crate) async fn read_page(
        &self,
        databases: &Arc<Databases>,
    ) -> Result<FailedRowPage, Error> {
        let (limit, cursor) = self.check_arguments().map_err(Error::Argument)?;
        let mut jobs = match &self.job {
            Some(label) => vec![StoredJob::find_by_label(databases, label).await?],
            None => StoredJob::list_all(databases).await?,
        };
        jobs.retain(|job| cursor.as_ref().is_none_or(|it| it.job <= job.label));
        let clock = databases.get_default().get_inspector().read_clock();
        let mut page = FailedRowPage {
            now: run_query("read the clock", clock).await?,
            state: self.state,
            rows: Vec::new(),
            has_more: false,
            next_cursor: None,
            problems: Vec::new(),
        };
        let listings = Vec::from_iter(
            jobs.iter()
                .map(|job| job.list_shards(self.shard.as_deref())),
        );
        for (job, list) in jobs.iter().zip(try_join_all(listings).await?) {
            let cursor = cursor.as_ref().filter(|it| it.job == job.label);
            self.append_job_rows(job, &list, cursor, limit + 1, &mut page)
                .await?;
        }
        page.has_more = page.rows.len() > limit as usize;
        page.rows.truncate(limit as usize);
        let last_row = page.rows.last().filter(|_| page.has_more);
        page.next_cursor = last_row.map(|FailedRowEntry { job, row }| {
            let cursor = PageCursor {
                job: job.clone(),
                shard: row.shard.clone(),
                round: row.round,
                next_at: row.next_at,
                key: row.key.clone(),
            };
            serde_json::to_string(&cursor).expect("a cursor is valid JSON")
        });
        Ok(page)
    }

    /// Returns the size of the page, and its cursor.
    fn check_arguments(&self) -> Result<(u32, Option<PageCursor>), String> {
        let limit = self.limit.unwrap_or(DEFAULT_PAGE_SIZE);
        if !(1..=MAX_PAGE_SIZE).contains(&limit) {
            return Err(format!(
                "`limit` is {limit}, and must be from 1 to {MAX_PAGE_SIZE}"
            ));
        }
        if self
            .search
            .as_ref()
            .is_some_and(|it| it.len() > MAX_SEARCH_BYTES)
        {
            return Err(format!(
                "`search` is longer than the limit of {MAX_SEARCH_BYTES} bytes"
            ));
        }
        if self.job.is_none() && (self.round.is_some() || self.shard.is_some()) {
            return Err("`round` and `shard` need a job".into());
        }
        let cursor = self.after.as_deref().map(serde_json::from_str).transpose();
        let cursor = cursor.map_err(|_| "`after` is not the cursor of an earlier page")?;
        Ok((limit, cursor))
    }

    /// Appends the rows of `job` after `cursor`, until `page` has `limit` rows.
    async fn append_job_rows(
        &self,
        job: &StoredJob,
        list: &ShardList,
        cursor: Option<&PageCursor>,
        limit: u32,
        page: &mut FailedRowPage,
    ) -> Result<(), Error> {
        let round = self.round.map(RoundNumber::from);
        if let Some(number) = round.filter(|number| !job.is_round_open(*number)) {
            job.check_round_is_closed(list, number).await?;
        }
        let format_problem = |problem| job.build_error(problem).to_string();
        page.problems
            .extend(list.list_problems().into_iter().map(format_problem));
        let mut shards = Vec::from_iter(list.iter());
        if let Some(cursor) = cursor {
            let index = shards.iter().position(|it| it.shard == cursor.shard);
            let problem =
                "the shard of the cursor `after` cannot be read; list from the first page";
            shards.drain(..index.ok_or_else(|| job.build_error(problem))?);
        }
        for shard in shards {
            let remaining_count = limit - page.rows.len() as u32;
            if remaining_count == 0 || !shard.may_have_failures {
                continue;
            }
            let table = match shard.resolve_table().await {
                // A table that was dropped must not fail the list for other tables.
                Err(error @ Error::Job { .. }) if self.job.is_none() || shard.shard.is_some() => {
                    page.problems.push(error.to_string());
                    continue;
                }
                table => table?,
            };
            let after = match cursor.filter(|it| it.shard == shard.shard) {
                Some(cursor) => Some(FailedRowPosition {
                    round: cursor.round.map(RoundNumber::from),
                    next_at: cursor.next_at,
                    key: shard.parse_key(&table, &cursor.key.as_str().into())?,
                }),
                None => None,
            };
            let range = FailedRowRange {
                search: self
                    .search
                    .as_deref()
                    .map(str::trim)
                    .filter(|it| !it.is_empty()),
                after: after.as_ref(),
            };
            let read = shard.list_failed_rows(&table, self.state, round, range, remaining_count);
            for row in run_query("read the failed rows", read).await? {
                let job = job.label.clone();
                page.rows.push(FailedRowEntry { job, row });
            }
        }
        Ok(())
    }
}
