//! Closing rounds, their history, and what is waiting to open the next.

use std::collections::BTreeSet;

use crate::db::{DbError, DbResult, Row};
use crate::model::{
    JobId, JobRecord, JobRole, JobSpec, Key, ParentCursor, ParentRounds, Projection, RoundAgenda,
    RoundEntry, RoundNumber, RoundStage, RoundState, RowQuery, RowSelection, ScanRequest,
    UnfinishedRows, find_release,
};
use crate::sql::Sql;
use crate::sql::statements::metadata::rounds;
pub(crate) use crate::sql::statements::metadata::rounds::{RoundArchive, RoundFilter};
use crate::sql::statements::reads::query::Query;
use crate::storage::database::decode_json;
use crate::storage::jobs::{JobStore, RoundStore};

const UNTRIED_PAGE_SIZE: usize = 2000;

impl JobStore<'_> {
    /// Newest first.
    pub async fn list_rounds(
        self,
        job: JobId,
        filter: RoundFilter<'_>,
    ) -> DbResult<Vec<RoundEntry>> {
        let decode_entry = |row: &Row| {
            Ok(RoundEntry {
                number: RoundNumber(row.get_i64(0)?),
                scheduled_at: row.get_i64(1)?,
                started_at: row.get_optional(2, Row::get_i64)?,
                ended_at: Some(row.get_i64(3)?),
                cause: decode_json(row, 4)?,
                done: row.get_i64(5)?.cast_unsigned(),
                parked: row.get_i64(6)?.cast_unsigned(),
                skipped: row.get_i64(7)?.cast_unsigned(),
            })
        };
        let rows = self
            .read_rows(rounds::build_entries_query(job, &filter))
            .await?;
        rows.iter().map(decode_entry).collect()
    }

    /// The jobs in the `after` of `spec`, with their rounds that `state` has not consumed.
    pub async fn read_parents(
        self,
        spec: &JobSpec,
        state: &RoundState,
    ) -> DbResult<Vec<ParentRounds>> {
        if spec.after.is_empty() {
            return Ok(Vec::new());
        }
        // Read before the history, so that a round which closes in between is in one of them.
        let jobs = self.list_jobs().await?;
        let mut parents = self.read_unconsumed_rounds(&jobs, spec, state).await?;
        // The rounds of a single parent need no pairing.
        for parent in parents.iter_mut().filter(|_| spec.after.len() > 1) {
            if let Some(job) = find_parent(&jobs, spec, &parent.name) {
                parent.deferred_times = self.read_deferred_times(&jobs, job).await?;
            }
        }
        Ok(parents)
    }

    /// The scheduled times of the rounds that `job` or one of its ancestors has not consumed.
    async fn read_deferred_times(
        self,
        jobs: &[StoredJob],
        job: &StoredJob,
    ) -> DbResult<BTreeSet<i64>> {
        let (mut times, mut visited, mut stack) = (BTreeSet::new(), Vec::new(), vec![job]);
        while let Some((id, spec, record)) = stack.pop() {
            if visited.contains(id) {
                continue;
            }
            visited.push(*id);
            for parent in self
                .read_unconsumed_rounds(jobs, spec, &record.round)
                .await?
            {
                times.extend(parent.rounds.iter().map(|round| round.scheduled_at));
                stack.extend(find_parent(jobs, spec, &parent.name));
            }
        }
        Ok(times)
    }

    async fn read_unconsumed_rounds(
        self,
        jobs: &[StoredJob],
        spec: &JobSpec,
        state: &RoundState,
    ) -> DbResult<Vec<ParentRounds>> {
        let mut parents = Vec::new();
        for name in &spec.after {
            let mut parent = ParentRounds {
                name: name.clone(),
                cursor: state.parent_cursors.get(name).cloned().unwrap_or_default(),
                ..ParentRounds::default()
            };
            if let Some((id, _, JobRecord { round, .. })) = find_parent(jobs, spec, name) {
                let filter = RoundFilter::Unconsumed(&parent.cursor);
                parent.rounds = self.list_rounds(*id, filter).await?;
                parent.next_at = round.next_at;
                if round.number > round.get_closed_number()
                    && parent.rounds.iter().all(|it| it.number != round.number)
                    && round.number > parent.cursor.position
                {
                    parent.rounds.insert(0, round.build_entry(0));
                }
            }
            parents.push(parent);
        }
        Ok(parents)
    }

    pub async fn read_agenda(
        self,
        job: JobId,
        spec: &JobSpec,
        state: &RoundState,
    ) -> DbResult<RoundAgenda> {
        let query = rounds::build_agenda_query(job, state.get_closed_number());
        let row = self
            .read_rows(query)
            .await?
            .pop()
            .ok_or(DbError::MISSING_ROW)?;
        let mut agenda = RoundAgenda {
            trigger_at: row.get_optional(0, Row::get_i64)?,
            release: find_release(&self.read_parents(spec, state).await?),
            parked_count: row.get_optional(2, Row::get_i64)?.map(i64::cast_unsigned),
            ..RoundAgenda::default()
        };
        if let Some(number) = row.get_optional(1, Row::get_i64)? {
            let filter = RoundFilter::Number(RoundNumber(number));
            agenda.rerun = self.list_rounds(job, filter).await?.pop();
        }
        if let Some(release) = &mut agenda.release {
            let filter = RoundFilter::ScheduledAt(release.scheduled_at);
            release.is_duplicate = !self.list_rounds(job, filter).await?.is_empty();
        }
        Ok(agenda)
    }
}

type StoredJob = (JobId, JobSpec, JobRecord);

fn find_parent<'a>(jobs: &'a [StoredJob], child: &JobSpec, name: &str) -> Option<&'a StoredJob> {
    let [parent] = child.find_parents(name, jobs, |(_, spec, _)| spec)[..] else {
        return None;
    };
    // A job that has lost its shards again has its later rounds in its earlier row.
    let get_number = |job: &StoredJob| job.2.round.get_highest_number();
    let is_ahead =
        |job: &&StoredJob| parent.1.is_successor_of(&job.1) && get_number(job) > get_number(parent);
    jobs.iter().find(is_ahead).or(Some(parent))
}

impl RoundStore<'_> {
    /// Empty for a shard, which `after` never involves: each read would scan the rows of all shards.
    pub(super) async fn list_related_jobs(self) -> DbResult<Vec<StoredJob>> {
        match self.spec.role {
            JobRole::Shard(_) => Ok(Vec::new()),
            _ => self.database.get_jobs().list_jobs().await,
        }
    }

    /// At start-up. Makes a job that is new in `after` count from its next closure, and moves a
    /// round that format 1 closed into the history.
    pub async fn initialize_rounds(self) -> DbResult<()> {
        loop {
            let (record, _) = self.read_job_record().await?;
            let mut round = record.round.clone();
            let jobs = self.list_related_jobs().await?;
            for (_, spec, other) in &jobs {
                if self.spec.is_counterpart_of(spec) {
                    round.continue_from(&other.round);
                }
            }
            round
                .parent_cursors
                .retain(|name, _| self.spec.after.contains(name));
            for name in &self.spec.after {
                let parent = find_parent(&jobs, &self.spec, name);
                let position = parent.map(|(.., record)| record.round.get_closed_number());
                round
                    .parent_cursors
                    .entry(name.clone())
                    .or_insert(ParentCursor {
                        position: position.unwrap_or_default(),
                        pending: Vec::new(),
                    });
            }
            let is_current = if round.stage == RoundStage::Closed
                && round.started_at.is_none()
                && round.scheduled_at != 0
            {
                let archive = RoundArchive {
                    phase: record.phase,
                    entry: &round.build_entry(round.done),
                    rows: &self.list_unfinished_rows(&record).await?,
                    next_state: &round.build_closed_state(round.done, round.parked),
                };
                self.close_round(&archive).await?
            } else {
                round == record.round || self.update_round(record.phase, &round).await?
            };
            if is_current {
                return Ok(());
            }
        }
    }

    /// Returns whether the job was still in the archive's phase.
    pub async fn close_round(self, archive: &RoundArchive<'_>) -> DbResult<bool> {
        let mut script = self.dialect.build_begin(None);
        let index = rounds::push_round_close(&self, &mut script, archive);
        Ok(self.database.writes.run(script.with("COMMIT")).await?[index].affected_rows == 1)
    }

    /// Returns the number of parked records that exceeded the bound for their row.
    pub async fn prune_history(self, latest: RoundNumber) -> DbResult<u64> {
        let retained = self.list_retained_rounds().await?;
        let (script, index) = rounds::build_history_prune(&self, latest, &retained);
        Ok(self.database.writes.run(script).await?[index].affected_rows)
    }

    /// The job's rounds that a dependent job has not consumed, and those that `trigger --at` ran
    /// ahead of the job's own parents, which would otherwise release them a second time.
    async fn list_retained_rounds(self) -> DbResult<Vec<RoundNumber>> {
        let store = self.database.get_jobs();
        let (jobs, mut retained) = (self.list_related_jobs().await?, Vec::new());
        for (id, spec, record) in &jobs {
            for (name, cursor) in &record.round.parent_cursors {
                if find_parent(&jobs, spec, name).is_some_and(|(id, ..)| *id == self.job_id) {
                    let filter = RoundFilter::Unconsumed(cursor);
                    let entries = store.list_rounds(self.job_id, filter).await?;
                    // The limit bounds the history if the dependent job never runs again.
                    let newest = entries.iter().take(rounds::MAX_ROUND_COUNT);
                    retained.extend(newest.map(|entry| entry.number));
                }
            }
            if *id == self.job_id && !spec.after.is_empty() {
                let parents = store
                    .read_unconsumed_rounds(&jobs, spec, &record.round)
                    .await?;
                let awaited = parents.iter().flat_map(|parent| &parent.rounds);
                let times = BTreeSet::from_iter(awaited.map(|entry| entry.scheduled_at));
                let filter = RoundFilter::Latest(u32::MAX);
                let mut entries = store.list_rounds(self.job_id, filter).await?;
                entries.retain(|entry| times.contains(&entry.scheduled_at));
                retained.extend(entries.iter().map(|entry| entry.number));
            }
        }
        Ok(retained)
    }

    /// No node may have a row of the round in flight.
    pub async fn list_unfinished_rows(self, record: &JobRecord) -> DbResult<UnfinishedRows> {
        let selection = self.select_all_work(record);
        // A row that has failed stays under its round, also if the key range has been narrowed since.
        let whole_table = RowSelection {
            ignores_key_range: true,
            ..selection.clone()
        };
        let list_keys = async |condition: &'static str| {
            let rows = self
                .get_failures()
                .list_work(&whole_table, &Sql::from(condition))
                .await?;
            DbResult::Ok(Vec::from_iter(rows.into_iter().map(|row| row.key)))
        };
        Ok(UnfinishedRows {
            failed: list_keys("skipped = 0").await?,
            skipped: list_keys("skipped = 1").await?,
            blocked: match record.round.has_blocked_rows {
                true => self.list_untried_keys(&selection).await?,
                false => Vec::new(),
            },
        })
    }

    /// The rows that are work, and have no failure record.
    async fn list_untried_keys(self, selection: &RowSelection) -> DbResult<Vec<Key>> {
        let request = ScanRequest {
            selection: RowSelection {
                includes_waiting: false,
                ..selection.clone()
            },
            query: RowQuery::Keys(Vec::new()),
            limit: UNTRIED_PAGE_SIZE,
            projection: Projection::Keys,
        };
        let mut keys = Vec::new();
        loop {
            let query = Query::for_window(&self, &request, keys.last(), None);
            let page = self.get_page_reader().read_page(&query).await?;
            keys.extend(page.rows.into_iter().map(|row| row.key));
            if !page.is_truncated {
                keys.retain(Key::fits_metadata_tables);
                return Ok(keys);
            }
        }
    }
}
