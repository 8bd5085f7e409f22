//! `retry`, `skip` and `unskip`. Each checks all of its keys before it changes a row.

use serde::{Deserialize, Deserializer};

use super::shards::{LocatedKey, ShardList, format_names};
use super::{ActionResult, StoredJob, run_query};
use crate::model::RoundNumber;
use crate::storage::{FailedRow, FailureStatus};
use crate::{Error, Key};

const MAX_KEY_COUNT: usize = 1000;
const ROUND_IS_OVER: &str =
    "its round is over, so name one with `--round N`; `parked` shows each row's round";

/// The rows that an action applies to. If one of its keys is refused, no row is changed.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct RowSet {
    #[serde(deserialize_with = "deserialize_keys")]
    pub(crate) keys: Vec<Key>,
    #[serde(rename = "all")]
    pub(crate) is_all: bool,
    pub(crate) round: Option<u64>,
    pub(crate) shard: Option<String>,
}

fn deserialize_keys<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Key>, D::Error> {
    let texts = Vec::<String>::deserialize(deserializer)?;
    Ok(texts.into_iter().map(Key::from).collect())
}

impl RowSet {
    /// From 1 to 1,000 keys. Give a composite key as a tuple. Any key may also be given as the text
    /// that lists show.
    pub fn from_keys(keys: impl IntoIterator<Item: Into<Key>>) -> Self {
        let keys = keys.into_iter().map(Into::into).collect();
        Self {
            keys,
            ..Self::default()
        }
    }

    /// Every row that the action can apply to. Only a retry accepts this without a round.
    pub fn all() -> Self {
        Self {
            is_all: true,
            ..Self::default()
        }
    }

    /// The rows are stored under this closed round.
    pub fn with_round(mut self, round: u64) -> Self {
        self.round = Some(round);
        self
    }

    /// The rows are in this shard, or in the shards of this database.
    pub fn with_shard(mut self, shard: impl Into<String>) -> Self {
        self.shard = Some(shard.into());
        self
    }
}

/// That row, in its shard and round.
impl From<&FailedRow> for RowSet {
    fn from(row: &FailedRow) -> Self {
        Self {
            round: row.round,
            shard: row.shard.clone(),
            ..Self::from_keys([row.key.as_str()])
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RowCommand {
    Retry,
    Skip,
    Unskip,
}

impl RowCommand {
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Retry => "retry",
            Self::Skip => "skip",
            Self::Unskip => "unskip",
        }
    }
}

impl StoredJob {
    pub async fn update_rows(
        &self,
        command: RowCommand,
        rows: &RowSet,
    ) -> Result<ActionResult, Error> {
        let key_count = rows.keys.len();
        if rows.is_all == (key_count > 0) {
            return Err(self.build_error("give either keys or `all`"));
        } else if key_count > MAX_KEY_COUNT {
            let problem = format!("{key_count} keys exceed the limit of {MAX_KEY_COUNT}");
            return Err(self.build_error(problem));
        }
        let list = self.list_shards(rows.shard.as_deref()).await?;
        match rows.round.map(RoundNumber::from) {
            Some(round) => {
                self.update_round_rows(command, &list, round, &rows.keys)
                    .await
            }
            None if !rows.is_all => self.update_keys(command, &list, &rows.keys).await,
            None if command == RowCommand::Retry => self.retry_all(&list).await,
            None => {
                Err(self.build_error(format!("`{}` needs keys or a round", command.get_name())))
            }
        }
    }

    async fn update_keys(
        &self,
        command: RowCommand,
        list: &ShardList,
        keys: &[Key],
    ) -> Result<ActionResult, Error> {
        let (mut rows, _) = self.locate_keys(list, keys, false).await?;
        for row in &mut rows {
            row.key = check_row(command, row).await?;
        }
        let (mut row_count, mut problems) = (0, Vec::new());
        for shard_rows in Vec::from_iter(rows.chunk_by(|a, b| std::ptr::eq(a.shard, b.shard))) {
            let LocatedKey { shard, table, .. } = &shard_rows[0];
            let mut keys = Vec::from_iter(shard_rows.iter().map(|row| row.key.clone()));
            keys.sort();
            keys.dedup();
            let (store, step) = (
                table.get_failures(),
                format!("{} the rows", command.get_name()),
            );
            let result = match command {
                RowCommand::Retry => run_query(&step, store.retry_rows(&keys)).await,
                RowCommand::Skip => run_query(&step, store.skip_rows(&keys)).await,
                RowCommand::Unskip => run_query(&step, store.unskip_rows(&keys)).await,
            };
            match result {
                Ok(count) => row_count += count,
                Err(error) if row_count == 0 => return Err(error),
                Err(error) => problems.push(format!("shard {}: {error}", shard.get_shard_name())),
            }
        }
        let subject = match &rows[..] {
            [LocatedKey { shard, table, key }] => {
                format!(
                    "row {} of {}",
                    table.key.kind.format_key(key),
                    shard.format_label()
                )
            }
            _ => format!("{row_count} row(s) of {}", self.label),
        };
        let verb = if rows.len() == 1 { "is" } else { "are" };
        let message = match command {
            RowCommand::Retry => {
                let paused = rows
                    .iter()
                    .find(|row| row.shard.record.pause_reason.is_some());
                let job = paused.map_or(self, |row| row.shard);
                job.append_paused_note(format!("{subject} will be tried again"))
            }
            RowCommand::Skip => format!("{subject} {verb} skipped; `unskip` undoes that"),
            RowCommand::Unskip => format!("{subject} {verb} no longer skipped"),
        };
        self.build_result(message, Some(row_count), &problems)
    }

    async fn retry_all(&self, list: &ShardList) -> Result<ActionResult, Error> {
        let mut problems = list.list_problems();
        if problems.is_empty() && list.iter().all(Self::is_between_rounds) {
            return Err(self.build_error(ROUND_IS_OVER));
        }
        let (mut row_count, mut closed) = (0, Vec::new());
        for group in &list.0 {
            for shard in &group.shards {
                if !shard.may_have_failures {
                    continue;
                } else if shard.is_between_rounds() {
                    closed.push(shard.get_shard_name());
                    continue;
                }
                let retry = shard.database.get_jobs().retry_all(shard.id);
                let step = format!("retry the rows of {}", shard.get_shard_name());
                match run_query(&step, retry).await {
                    Ok(count) => row_count += count,
                    Err(error) if shard.shard.is_none() => return Err(error),
                    Err(error) => {
                        problems.push(error.into_problem());
                        break;
                    }
                }
            }
        }
        let label = &self.label;
        let mut message =
            self.append_paused_note(format!("{row_count} row(s) of {label} will be tried again"));
        if !closed.is_empty() {
            let names = format_names(&closed);
            message +=
                &format!("; the round is over in shard(s) {names}, whose rows need `--round N`");
        }
        self.build_result(message, Some(row_count), &problems)
    }
}

/// Fails unless `command` applies to `row`. Returns the key as it is stored, which under a
/// collation may differ from the given one.
async fn check_row(command: RowCommand, row: &LocatedKey<'_>) -> Result<Key, Error> {
    let LocatedKey { shard, table, key } = row;
    let (stored_key, problem) = match command {
        RowCommand::Skip if shard.is_between_rounds() => (None, ""),
        RowCommand::Skip => {
            let read = table.get_failures().find_work_key(key, &shard.record);
            let problem = "is not work, so there is nothing to skip; `explain` shows why";
            (run_query("read the row", read).await?, problem)
        }
        RowCommand::Retry | RowCommand::Unskip => {
            let failure =
                run_query("read the row", table.get_inspector().read_failure(key)).await?;
            let (is_accepted, problem) = match command {
                RowCommand::Retry => (
                    failure.is_some(),
                    "is not parked, retrying or skipped; `explain` shows its state",
                ),
                _ => (
                    failure.is_some_and(|row| row.state == FailureStatus::Skipped),
                    "is not skipped; `explain` shows its state",
                ),
            };
            (is_accepted.then(|| key.clone()), problem)
        }
    };
    stored_key.ok_or_else(|| match shard.is_between_rounds() {
        true => shard.build_error(ROUND_IS_OVER),
        false => shard.build_error(format!("row {} {problem}", table.key.kind.format_key(key))),
    })
}
