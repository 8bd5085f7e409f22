//! What operators see of closed rounds, and their commands on them.

use jiff::Timestamp;

use super::shards::{LocatedKey, ShardList};
use super::{ActionResult, RowCommand, StoredJob, run_query};
use crate::Error;
use crate::db::DbResult;
use crate::model::{Key, RoundNumber};
use crate::storage::{FailedRow, FailedRowRange, FailureStatus, ParkedFilter, RoundFilter, Table};

/// `status` names at most this many rounds of each job in `after`.
const MAX_LISTED_ROUNDS: usize = 3;

impl StoredJob {
    pub fn check_has_rounds(&self) -> Result<(), Error> {
        match self.spec.kind.is_scheduled() {
            true => Ok(()),
            false => Err(self
                .build_error("it has no schedule, and so no rounds; it handles rows continuously")),
        }
    }

    pub fn is_round_open(&self, number: RoundNumber) -> bool {
        (self.record.round.list_issued_rounds()).any(|round| round.number == number)
    }

    /// Fails unless the round has closed in the job, or in one of its shards with failed rows.
    pub async fn check_round_is_closed(
        &self,
        list: &ShardList,
        number: RoundNumber,
    ) -> Result<(), Error> {
        self.check_has_rounds()?;
        let shards = list.iter_failed().filter(|it| it.shard.is_some());
        for job in Vec::from_iter([self].into_iter().chain(shards)) {
            let read = job
                .database
                .get_jobs()
                .list_rounds(job.id, RoundFilter::Number(number));
            if !run_query("read the history", read).await?.is_empty() {
                return Ok(());
            }
        }
        let problem = match self.is_round_open(number) {
            true => "is still open, so omit `--round`",
            false => "is not in its history; `history` lists the rounds",
        };
        Err(self.build_error(format!("round {} {problem}", number.0)))
    }

    /// The failed rows of the open round, and then those under closed rounds.
    pub async fn list_failed_rows(
        &self,
        table: &Table,
        status: FailureStatus,
        round: Option<RoundNumber>,
        range: FailedRowRange<'_>,
        limit: u32,
    ) -> DbResult<Vec<FailedRow>> {
        let is_open = round.map_or(!self.is_between_rounds(), |number| {
            self.is_round_open(number)
        });
        let mut rows = match is_open {
            true => {
                table
                    .get_inspector()
                    .list_failed_rows(status, range, limit)
                    .await?
            }
            false => Vec::new(),
        };
        if self.spec.kind.is_scheduled() && status != FailureStatus::Retrying {
            let filter = ParkedFilter {
                round,
                key: None,
                is_skipped: Some(status == FailureStatus::Skipped),
            };
            let limit = limit - rows.len() as u32;
            rows.extend(
                table
                    .get_rounds()
                    .list_parked_rows(filter, range, limit)
                    .await?,
            );
        }
        for row in &mut rows {
            row.shard.clone_from(&self.shard);
        }
        Ok(rows)
    }

    /// What keeps the rounds of a job with `after` from starting.
    pub(super) async fn list_awaited_rounds(&self) -> DbResult<Vec<String>> {
        let jobs = self.database.get_jobs();
        let mut awaited = Vec::new();
        for parent in jobs.read_parents(&self.spec, &self.record.round).await? {
            let name = &parent.name;
            if parent.rounds.is_empty() {
                awaited.push(format!("the next round of {name}"));
            }
            let incomplete = parent.rounds.iter().filter(|round| !round.is_complete());
            awaited.extend(incomplete.take(MAX_LISTED_ROUNDS).map(|round| {
                let number = round.number.0;
                match round.parked {
                    0 => format!("round {number} of {name}, which is open"),
                    count => format!("round {number} of {name}, which has {count} parked row(s)"),
                }
            }));
        }
        Ok(awaited)
    }

    /// Applies `command` to `keys` under `round`, or to all its rows if `keys` is empty.
    pub(super) async fn update_round_rows(
        &self,
        command: RowCommand,
        list: &ShardList,
        round: RoundNumber,
        keys: &[Key],
    ) -> Result<ActionResult, Error> {
        if command == RowCommand::Retry && self.spec.ordered_by.is_some() && !keys.is_empty() {
            return Err(self.build_error(
                "its rows run in the order of `ordered_by`, so omit the keys; `skip --round` \
                 leaves a row out",
            ));
        }
        self.check_round_is_closed(list, round).await?;
        let rows = self.locate_parked_keys(command, list, round, keys).await?;
        let (mut row_count, mut problems) = (0, list.list_problems());
        for group in &list.0 {
            for shard in &group.shards {
                let own_rows = rows.iter().filter(|row| std::ptr::eq(row.shard, shard));
                let own_keys = Vec::from_iter(own_rows.map(|row| row.key.clone()));
                if own_keys.is_empty() && !(keys.is_empty() && shard.may_have_failures) {
                    continue;
                }
                let update = async {
                    let table = shard.resolve_table().await?;
                    let (store, step) = (table.get_rounds(), "update the parked rows");
                    match command {
                        RowCommand::Retry => {
                            run_query(step, store.request_rerun(round, &own_keys)).await
                        }
                        RowCommand::Skip => {
                            run_query(step, store.skip_parked_rows(round, &own_keys)).await
                        }
                        RowCommand::Unskip => {
                            run_query(step, store.unskip_rows(round, &own_keys)).await
                        }
                    }
                };
                match update.await {
                    Ok(count) => row_count += count,
                    Err(error) if shard.shard.is_none() => return Err(error),
                    Err(error @ Error::Job { .. }) => problems.push(error.into_problem()),
                    Err(error) => {
                        problems.push(format!("shard {}: {error}", shard.get_shard_name()));
                        break;
                    }
                }
            }
        }
        if !self.spec.role.is_whole() {
            let wake = self.database.get_jobs().wake_leader(self.id);
            run_query("refresh the job's history", wake).await?;
        }
        let (subject, round) = (format!("{row_count} row(s) of {}", self.label), round.0);
        let message = match command {
            RowCommand::Retry => {
                let note = self.get_open_round_note();
                self.append_paused_note(format!("{subject} will run again for round {round}{note}"))
            }
            RowCommand::Skip => format!("{subject} are skipped in round {round}"),
            RowCommand::Unskip => format!("{subject} are parked again under round {round}"),
        };
        self.build_result(message, Some(row_count), &problems)
    }

    /// Fails unless each of `keys` is stored under `round`, in a state that `command` accepts.
    async fn locate_parked_keys<'a>(
        &self,
        command: RowCommand,
        list: &'a ShardList,
        round: RoundNumber,
        keys: &[Key],
    ) -> Result<Vec<LocatedKey<'a>>, Error> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let (rows, _) = self.locate_keys(list, keys, false).await?;
        let (is_skipped, state, option) = match command {
            RowCommand::Unskip => (Some(true), "skipped", " --skipped"),
            _ => (None, "parked or skipped", ""),
        };
        for LocatedKey { shard, table, key } in &rows {
            let filter = ParkedFilter {
                round: Some(round),
                key: Some(key),
                is_skipped,
            };
            if run_query("read the row", table.get_rounds().count_parked_rows(filter)).await? == 0 {
                let key = table.key.kind.format_key(key);
                return Err(shard.build_error(format!(
                    "row {key} is not {state} under round {0}, or is running again \
                     now; `parked{option} --round {0}` lists the rows",
                    round.0
                )));
            }
        }
        Ok(rows)
    }

    pub async fn trigger_round_at(&self, text: &str) -> Result<ActionResult, Error> {
        self.check_has_rounds()?;
        let time = text
            .parse::<Timestamp>()
            .ok()
            .filter(|it| it.as_millisecond() > 0);
        let time = time.ok_or_else(|| {
            self.build_error(format!(
                "`{text}` is not a time after 1970 with an offset, such as 2027-01-08T02:00:00+08:00"
            ))
        })?;
        let (scheduled_at, round) = (time.as_millisecond(), &self.record.round);
        let now = run_query("read the clock", self.database.get_inspector().read_clock()).await?;
        if scheduled_at > now {
            return Err(self.build_error(format!(
                "{text} is in the future; `--at` sets the `scheduled_at` of a round that starts now"
            )));
        }
        let filter = RoundFilter::ScheduledAt(scheduled_at);
        let read = self.database.get_jobs().list_rounds(self.id, filter);
        let closed = run_query("read the history", read)
            .await?
            .pop()
            .map(|it| it.number);
        let open = round
            .list_issued_rounds()
            .find(|it| it.scheduled_at == scheduled_at);
        if let Some(RoundNumber(number)) = closed.or(open.map(|it| it.number)) {
            return Err(self.build_error(format!(
                "round {number} was scheduled at {text}, and another would handle its rows twice; \
                 `retry --round {number}` runs its parked rows"
            )));
        }
        run_query(
            "trigger a round",
            self.database
                .get_jobs()
                .queue_trigger(self.id, scheduled_at),
        )
        .await?;
        let (label, note) = (&self.label, self.get_open_round_note());
        let message = format!("{label} will start a round for {time}{note}");
        Ok(ActionResult::new(self.append_paused_note(message)))
    }

    pub(super) fn get_open_round_note(&self) -> &'static str {
        match self.is_between_rounds() {
            true => "",
            false => " after the open one",
        }
    }
}
