//! The physical tables of a job. A job without `shards` and `database` is its own only shard, so
//! that each command is written once.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};

use super::shares::load_shares;
use super::{ActionResult, StoredJob, run_query};
use crate::Error;
use crate::db::run_with_timeout;
use crate::model::{JobRole, Key, ShardName};
use crate::storage::Table;

/// The number of shards that a command reads concurrently.
pub(crate) const SHARD_CONCURRENCY: usize = 4;
/// Client timeout for connecting to a database and listing its shards.
const LISTING_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_LISTED_NAMES: usize = 4;

/// The shards of a job in one database.
pub(crate) struct ShardGroup {
    /// `None` for `[database]`.
    pub database: Option<String>,
    /// The number of selected shards, including those that are missing from `shards`.
    pub shard_count: usize,
    pub shards: Vec<StoredJob>,
    /// Why shards are missing.
    pub problem: Option<String>,
}

pub(crate) struct ShardList(pub Vec<ShardGroup>);

impl ShardList {
    pub fn iter(&self) -> impl Iterator<Item = &StoredJob> + Clone {
        self.0.iter().flat_map(|group| &group.shards)
    }

    /// Omits the shards that have neither failure records nor rows under closed rounds.
    pub fn iter_failed(&self) -> impl Iterator<Item = &StoredJob> {
        self.iter().filter(|shard| shard.may_have_failures)
    }

    /// Includes the shards that cannot be read.
    pub fn count_shards(&self) -> usize {
        self.0.iter().map(|group| group.shard_count).sum()
    }

    pub fn list_problems(&self) -> Vec<String> {
        Vec::from_iter(self.0.iter().filter_map(|group| group.problem.clone()))
    }
}

/// A key, and the one shard that contains it.
pub(crate) struct LocatedKey<'a> {
    pub shard: &'a StoredJob,
    pub table: Arc<Table>,
    pub key: Key,
}

impl StoredJob {
    /// The job's shards, or those that `selector` names: one shard, or one database.
    pub async fn list_shards(&self, selector: Option<&str>) -> Result<ShardList, Error> {
        self.list_shards_within(selector, LISTING_TIMEOUT).await
    }

    /// All shards, with the nodes' shares of each.
    pub(super) async fn list_claimed_shards(&self, timeout: Duration) -> Result<ShardList, Error> {
        let mut list = self.list_shards_within(None, timeout).await?;
        let mut loads = Vec::new();
        for group in list.0.iter_mut().filter(|_| self.needs_backlog) {
            loads.push(tokio::time::timeout(
                timeout,
                load_shares(&mut group.shards),
            ));
        }
        // After a failure, the nodes' parts of those shards are unknown.
        join_all(loads).await;
        Ok(list)
    }

    async fn list_shards_within(
        &self,
        selector: Option<&str>,
        timeout: Duration,
    ) -> Result<ShardList, Error> {
        let JobRole::Root(layout) = &self.spec.role else {
            if selector.is_some() {
                return Err(self.build_error("it has no shards, so omit `--shard`"));
            }
            return Ok(ShardList(vec![ShardGroup {
                database: None,
                shard_count: 1,
                shards: vec![self.clone()],
                problem: None,
            }]));
        };
        let names = layout.list_shards(&self.spec.table);
        let is_selected = |name: &&ShardName| {
            selector.is_none_or(|it| name.database.as_deref() == Some(it) || name.to_string() == it)
        };
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for name in names.iter().filter(is_selected) {
            groups.entry(name.database.clone()).or_default().push(name);
        }
        if let (Some(selector), true) = (selector, groups.is_empty()) {
            return Err(self.build_error(format!(
                "`{selector}` is not one of its shards or databases; its shards are {}",
                format_names(&names)
            )));
        }
        let mut reads = Vec::new();
        for (database, names) in groups {
            reads.push(self.read_shard_group(database, names, timeout));
        }
        Ok(ShardList(join_all(reads).await))
    }

    async fn read_shard_group(
        &self,
        database: Option<String>,
        names: Vec<&ShardName>,
        timeout: Duration,
    ) -> ShardGroup {
        let read = async { Ok(self.read_shards(database.as_deref(), &names).await) };
        let result = run_with_timeout(timeout, read).await;
        let result = result.unwrap_or_else(|error| Err(format_database_error(&database, error)));
        let (shards, problem) = result.unwrap_or_else(|problem| (Vec::new(), Some(problem)));
        ShardGroup {
            database,
            shard_count: names.len(),
            shards,
            problem,
        }
    }

    /// Also returns a problem if some of `names` have no row in `nacos_partition_jobs`.
    async fn read_shards(
        &self,
        database_name: Option<&str>,
        names: &[&ShardName],
    ) -> Result<(Vec<Self>, Option<String>), String> {
        let database = self.databases.connect(database_name).await;
        let database = database.map_err(Error::into_problem)?;
        let format_error = |error| format_database_error(&database.config.name, error);
        let jobs = database.get_jobs();
        let stored = jobs.list_shards(self.id).await.map_err(format_error)?;
        let failed_ids = database
            .get_inspector()
            .list_failed_shards(self.id)
            .await
            .map_err(format_error)?;
        let mut stored: HashMap<_, _> = (stored.into_iter())
            .map(|shard| (shard.1.table.clone(), shard))
            .collect();
        let (mut shards, mut missing) = (Vec::new(), Vec::new());
        for &name in names {
            match stored.remove(&name.table) {
                None => missing.push(name),
                Some((id, spec, record)) => shards.push(Self {
                    databases: self.databases.clone(),
                    database: database.clone(),
                    id,
                    label: self.label.clone(),
                    shard: Some(name.to_string()),
                    may_have_failures: failed_ids.contains(&id),
                    needs_backlog: self.needs_backlog,
                    shares: Vec::new(),
                    settings_reports: Default::default(),
                    key_range: self.key_range.clone(),
                    spec,
                    record,
                }),
            }
        }
        let problem = (!missing.is_empty()).then(|| {
            let (names, key) = (format_names(&missing), database.config.format_key("url"));
            format!("no node has started shard(s) {names} in the database that `{key}` names")
        });
        Ok((shards, problem))
    }

    /// Finds the shard of each of `keys`, by its row or its failure records. Fails if a key is in
    /// several shards, or in none of several. Unless `accepts_problems`, it also fails if a shard
    /// cannot be read, since the key may be in that one too; otherwise it returns the problems.
    pub async fn locate_keys<'a>(
        &self,
        list: &'a ShardList,
        keys: &[Key],
        accepts_problems: bool,
    ) -> Result<(Vec<LocatedKey<'a>>, Vec<String>), Error> {
        let is_single = list.count_shards() == 1;
        let mut searches = Vec::new();
        for shard in list.iter() {
            searches.push(shard.search_keys(keys, is_single));
        }
        let mut results = stream::iter(searches).buffered(SHARD_CONCURRENCY);
        let (mut matches, mut problems) = (Vec::new(), list.list_problems());
        let mut errors = Vec::new();
        while let Some(result) = results.next().await {
            match result {
                Ok(found) => matches.extend(found),
                Err(error) => errors.push(error),
            }
            // Each further shard of a database that went down would wait for its own timeout.
            if errors.len() >= SHARD_CONCURRENCY {
                break;
            }
        }
        match errors.into_iter().next() {
            Some(error) if matches.is_empty() => return Err(error),
            error => problems.extend(error.map(Error::into_problem)),
        }
        for (index, text) in keys.iter().enumerate() {
            let found = matches.iter().filter(|(other, _)| *other == index);
            let names = Vec::from_iter(found.map(|(_, it)| it.shard.get_shard_name()));
            let unreadable = problems.join("; ");
            return Err(self.build_error(match (&names[..], problems.is_empty()) {
                ([_], true) => continue,
                ([_], false) if accepts_problems => continue,
                ([name], false) => format!(
                    "row {text} is in {name}, and may be in a shard that cannot be read; add \
                     `--shard {name}` if that is the row ({unreadable})"
                ),
                ([], true) => format!("row {text} is in none of its shards"),
                ([], false) => format!("row {text} is in no shard that can be read: {unreadable}"),
                (names, _) => format!(
                    "row {text} is in {} shards; choose one with `--shard`: {}",
                    names.len(),
                    format_names(names)
                ),
            }));
        }
        Ok((matches.into_iter().map(|(_, it)| it).collect(), problems))
    }

    /// Those of `keys` that this shard contains, or all if `is_single`, each with its index.
    async fn search_keys(
        &self,
        keys: &[Key],
        is_single: bool,
    ) -> Result<Vec<(usize, LocatedKey<'_>)>, Error> {
        let (table, mut found) = (Arc::new(self.resolve_table().await?), Vec::new());
        let keys: Result<Vec<_>, _> = keys.iter().map(|key| self.parse_key(&table, key)).collect();
        let (keys, step) = (keys?, format!("look up a key in {}", self.get_shard_name()));
        // Bisection, so that a shard with none of the keys costs one statement.
        let mut ranges = vec![(0, keys.len())];
        while let Some((start, end)) = ranges.pop() {
            let lookup = table.get_inspector().has_any_key(&keys[start..end]);
            if !is_single && !run_query(&step, lookup).await? {
                continue;
            } else if end - start > 1 {
                let middle = start.midpoint(end);
                ranges.extend([(middle, end), (start, middle)]);
            } else {
                let (shard, table, key) = (self, table.clone(), keys[start].clone());
                found.push((start, LocatedKey { shard, table, key }));
            }
        }
        Ok(found)
    }

    /// Appends `problems` to `message`, as an error: the command has had only a partial effect.
    pub(super) fn build_result(
        &self,
        message: String,
        row_count: Option<u64>,
        problems: &[String],
    ) -> Result<ActionResult, Error> {
        match problems {
            [] => Ok(ActionResult { message, row_count }),
            problems => Err(self.build_error(format!(
                "{message}. Some shards were not reached, so repeat the command for them: {}",
                problems.join("; ")
            ))),
        }
    }
}

fn format_database_error(name: &Option<String>, error: crate::db::DbError) -> String {
    match name {
        Some(name) => format!("database `{name}`: {error}"),
        None => format!("[database]: {error}"),
    }
}

/// The first few of `names`, and the number of the others.
pub(crate) fn format_names(names: &[impl ToString]) -> String {
    let listed = names.iter().take(MAX_LISTED_NAMES);
    let listed = Vec::from_iter(listed.map(ToString::to_string)).join(", ");
    match names.len().saturating_sub(MAX_LISTED_NAMES) {
        0 => listed,
        other_count => format!("{listed} and {other_count} more"),
    }
}
