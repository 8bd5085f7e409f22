//! The context of a handler call.

use std::sync::Arc;
use std::time::SystemTime;

use crate::model::Key;
use tokio_util::sync::CancellationToken;
use url::form_urlencoded::byte_serialize;

/// One pass of a scheduled job over its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Round {
    /// Increases by one with each round of the job.
    pub number: u64,
    /// When the round was due, however late it ran.
    pub scheduled_at: SystemTime,
}

impl Round {
    /// Builds a round for a test, such as for [`JobContext::with_round`].
    pub const fn new(number: u64, scheduled_at: SystemTime) -> Self {
        Self {
            number,
            scheduled_at,
        }
    }
}

/// The first argument of an `after_round` function: the cluster-wide totals of the round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RoundSummary {
    /// The round that finished.
    pub round: Round,
    /// How many rows were done.
    pub done: u64,
    /// How many rows are parked. [`JobContext::parked_keys`] lists them.
    pub parked: u64,
}

impl RoundSummary {
    /// Builds a summary for a test that calls an `after_round` function directly.
    ///
    /// ```
    /// use nacos_partition::{Round, RoundSummary};
    ///
    /// let round = Round::new(7, std::time::UNIX_EPOCH);
    /// let summary = RoundSummary::new(round, 995, 5);
    /// assert_eq!((summary.round.number, summary.done, summary.parked), (7, 995, 5));
    /// ```
    pub const fn new(round: Round, done: u64, parked: u64) -> Self {
        Self {
            round,
            done,
            parked,
        }
    }
}

/// The part of a context that many calls share.
#[derive(Clone, Debug)]
pub(crate) struct ContextScope {
    pub job: &'static str,
    pub table: Arc<str>,
    pub database: Option<Arc<str>>,
    /// Whether the job has `shards`, so that `database` is part of a row's identity.
    pub is_sharded: bool,
    pub node: Arc<str>,
    pub round: Option<Round>,
    pub fencing_token: u64,
    /// The number of times that the ledger of an unscheduled job has been reset.
    pub reset_count: u64,
    /// Whether the job deletes rows outside rounds, and the server can give their keys to new ones.
    pub repeats_keys: bool,
    pub is_dry_run: bool,
}

/// A handler's argument that describes the current call. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct JobContext {
    scope: Arc<ContextScope>,
    key: Option<Key>,
    attempt: u32,
    cancel: Arc<CancellationToken>,
    parked_keys: Option<Arc<[Key]>>,
}

impl JobContext {
    /// `key` is the first row's, and `None` for `after_round`.
    pub(crate) fn new(
        scope: Arc<ContextScope>,
        key: Option<Key>,
        attempt: u32,
        cancel: impl Into<Arc<CancellationToken>>,
    ) -> Self {
        Self {
            scope,
            key,
            attempt,
            cancel: cancel.into(),
            parked_keys: None,
        }
    }

    /// The job's name.
    pub fn job(&self) -> &'static str {
        self.scope.job
    }

    /// The table that holds the row, with its schema unless that is the default. For a job with
    /// `shards` this is the row's shard, and in `after_round` the logical name.
    pub fn table(&self) -> &str {
        &self.scope.table
    }

    /// The `NAME` of the `[databases.NAME]` that holds the row, or `None` for `[database]`.
    pub fn database(&self) -> Option<&str> {
        self.scope.database.as_deref()
    }

    /// The attempt number, starting at 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The id of the node that runs this call.
    pub fn node(&self) -> &str {
        &self.scope.node
    }

    /// The current round, if the job has a schedule.
    pub fn round(&self) -> Option<Round> {
        self.scope.round
    }

    /// When the current round was due. Compute dates such as "yesterday" from this, not from the
    /// clock, since a round can run late.
    pub fn scheduled_at(&self) -> Option<SystemTime> {
        self.scope.round.map(|round| round.scheduled_at)
    }

    /// In `after_round`, the keys of the rows that are parked under the round. In a handler, none.
    pub fn parked_keys(&self) -> &[Key] {
        self.parked_keys.as_deref().unwrap_or_default()
    }

    /// Identifies this unit of work, so that another service can detect a duplicate. It is the same
    /// on every attempt and every node.
    ///
    /// | Call | Format | Example |
    /// |---|---|---|
    /// | a row | `table:job:key` | `orders:settle:42` |
    /// | a row in a round | `table:job:key@round` | `accounts:accrue:42@7` |
    /// | a row of a shard | `database.table:job:key` | `ds_0.orders_03:settle:42` |
    /// | `after_round` | `table:job@round` | `accounts:accrue@7` |
    /// | a row, after the job's history was dropped `n` times | `table:job:key@n` | `orders:archive:42@1` |
    ///
    /// The key is written as [`Key`] displays it, and a composite one as its parts with commas between
    /// them. Each part is form-urlencoded, so the result is unambiguous and fits an HTTP header.
    ///
    /// Outside rounds, a row that comes to match `filter` again gets the same value again: append
    /// a version column to tell those times apart. In a batch this names the first row only; use
    /// [`idempotency_key_of`](Self::idempotency_key_of).
    ///
    /// # Panics
    ///
    /// In a job with `delete` and no rounds, if the server gives the keys of deleted rows to new ones:
    /// an `AUTO_INCREMENT` key on MySQL 5.7, or a SQLite `INTEGER PRIMARY KEY` without
    /// `AUTOINCREMENT`. The other service would drop those rows as duplicates. The call then fails
    /// with that reason, and its row stays in the table.
    pub fn idempotency_key(&self) -> String {
        self.format_idempotency_key(self.key.as_ref())
    }

    /// The [`idempotency_key`](Self::idempotency_key) of one row of a batch.
    pub fn idempotency_key_of(&self, key: impl Into<Key>) -> String {
        self.format_idempotency_key(Some(&key.into()))
    }

    fn format_idempotency_key(&self, key: Option<&Key>) -> String {
        assert!(
            !self.scope.repeats_keys,
            "`idempotency_key` is not unique in table `{}`, whose new rows can get the keys of \
             deleted ones; on SQLite, declare the key `AUTOINCREMENT`; on MySQL 5.7, add a UUID \
             column and send that",
            self.table()
        );
        let encode = |part: &str| String::from_iter(byte_serialize(part.as_bytes()));
        let table = match self.database().filter(|_| self.scope.is_sharded) {
            Some(database) => &format!("{database}.{}", self.table()),
            None => self.table(),
        };
        let mut parts = vec![encode(table), encode(self.scope.job)];
        parts.extend(key.map(|key| {
            let values = key.parts().iter().map(|part| encode(&part.to_string()));
            Vec::from_iter(values).join(",")
        }));
        let name = parts.join(":");
        match self.scope.round {
            Some(round) => format!("{name}@{}", round.number),
            None if self.scope.reset_count > 0 => format!("{name}@{}", self.scope.reset_count),
            None => name,
        }
    }

    /// A number that never decreases for a row, and increases when the row moves to another node. A
    /// store that keeps the highest token seen for the row can reject a former owner's late write.
    pub fn fencing_token(&self) -> u64 {
        self.scope.fencing_token
    }

    /// Whether this call is part of [`Builder::dry_run`](crate::Builder::dry_run). The handler's
    /// transaction is then rolled back, and it must omit its other effects itself.
    pub fn is_dry_run(&self) -> bool {
        self.scope.is_dry_run
    }

    /// Whether this call is cancelled. A non-async `fn` cannot be interrupted, so a long-running
    /// one should check this periodically and return.
    pub fn is_cancelled(&self) -> bool {
        self.cancel.is_cancelled()
    }

    /// Waits until [`is_cancelled`](Self::is_cancelled).
    pub async fn cancelled(&self) {
        self.cancel.cancelled().await;
    }
}

/// For unit tests that call a handler directly.
impl JobContext {
    /// Makes [`is_dry_run`](Self::is_dry_run) true.
    ///
    /// ```
    /// assert!(nacos_partition::JobContext::for_test("settle", 42).with_dry_run().is_dry_run());
    /// ```
    #[must_use]
    pub fn with_dry_run(mut self) -> Self {
        Arc::make_mut(&mut self.scope).is_dry_run = true;
        self
    }

    /// A first attempt outside any round, with fencing token 1. Its table and node are `test`.
    ///
    /// ```
    /// use nacos_partition::JobContext;
    ///
    /// let context = JobContext::for_test("settle", 42).with_attempt(3);
    /// assert_eq!(context.attempt(), 3);
    /// assert_eq!(context.idempotency_key(), "test:settle:42");
    /// ```
    pub fn for_test(job: &'static str, key: impl Into<Key>) -> Self {
        let scope = ContextScope {
            job,
            table: "test".into(),
            database: None,
            is_sharded: false,
            node: "test".into(),
            round: None,
            fencing_token: 1,
            reset_count: 0,
            repeats_keys: false,
            is_dry_run: false,
        };
        Self::new(
            Arc::new(scope),
            Some(key.into()),
            1,
            CancellationToken::new(),
        )
    }

    /// Sets the [`attempt`](Self::attempt).
    #[must_use]
    pub fn with_attempt(mut self, attempt: u32) -> Self {
        self.attempt = attempt;
        self
    }

    /// Sets the [`parked_keys`](Self::parked_keys).
    #[must_use]
    pub fn with_parked_keys(mut self, keys: impl IntoIterator<Item: Into<Key>>) -> Self {
        self.parked_keys = Some(keys.into_iter().map(Into::into).collect());
        self
    }

    /// Sets the [`round`](Self::round), and with it [`scheduled_at`](Self::scheduled_at).
    ///
    /// ```
    /// use std::time::{Duration, UNIX_EPOCH};
    /// use nacos_partition::{JobContext, Round};
    ///
    /// let night = UNIX_EPOCH + Duration::from_secs(1_799_344_800);
    /// let context = JobContext::for_test("accrue", 42).with_round(Round::new(7, night));
    /// assert_eq!(context.scheduled_at(), Some(night));
    /// assert_eq!(context.idempotency_key(), "test:accrue:42@7");
    /// ```
    #[must_use]
    pub fn with_round(mut self, round: Round) -> Self {
        Arc::make_mut(&mut self.scope).round = Some(round);
        self
    }

    /// Sets the [`database`](Self::database) and the [`table`](Self::table) of a sharded job.
    ///
    /// ```
    /// let context = nacos_partition::JobContext::for_test("settle", 42);
    /// let context = context.with_shard(Some("ds_0"), "orders_03");
    /// assert_eq!(context.idempotency_key(), "ds_0.orders_03:settle:42");
    /// ```
    #[must_use]
    pub fn with_shard(mut self, database: Option<&str>, table: &str) -> Self {
        let scope = Arc::make_mut(&mut self.scope);
        (scope.database, scope.table) = (database.map(Into::into), table.into());
        scope.is_sharded = true;
        self
    }

    /// Sets the [`fencing_token`](Self::fencing_token).
    #[must_use]
    pub fn with_fencing_token(mut self, token: u64) -> Self {
        Arc::make_mut(&mut self.scope).fencing_token = token;
        self
    }

    /// Cancels this context and its clones.
    pub fn cancel(&self) {
        self.cancel.cancel();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUND: Round = Round::new(7, SystemTime::UNIX_EPOCH);

    #[test]
    fn idempotency_key_has_documented_format() {
        let mut context = JobContext::for_test("accrue", -42);
        assert_eq!(context.idempotency_key(), "test:accrue:-42");
        context = context.with_round(ROUND);
        assert_eq!(context.idempotency_key(), "test:accrue:-42@7");
        assert_eq!(
            context.idempotency_key_of(vec![0, 255]),
            "test:accrue:00ff@7"
        );
        assert_eq!(context.idempotency_key_of(""), "test:accrue:@7");
        context.key = None;
        assert_eq!(context.idempotency_key(), "test:accrue@7");
    }

    #[test]
    fn idempotency_key_ignores_attempt_and_owner() {
        let first = JobContext::for_test("settle", 1);
        let later = first.clone().with_attempt(9).with_fencing_token(5);
        assert_eq!(first.idempotency_key(), later.idempotency_key());
        assert_eq!((first.fencing_token(), later.fencing_token()), (1, 5));
    }

    #[test]
    fn idempotency_key_escapes_separators() {
        let context = JobContext::for_test("a:b", "c@7 %é\n");
        assert_eq!(context.idempotency_key(), "test:a%3Ab:c%407+%25%C3%A9%0A");
    }

    #[tokio::test]
    async fn cancellation_propagates_to_clones() {
        let context = JobContext::for_test("settle", 1);
        let clone = context.clone();
        assert!(!clone.is_cancelled());
        context.cancel();
        assert!(clone.is_cancelled());
        clone.cancelled().await;
    }
}
