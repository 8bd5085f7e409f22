//! The faults that concern a single row.

use std::ops::{Range, RangeInclusive};

use nacos_partition_tests::cluster::{ABORT_MS, Job, get_current_micros};
use nacos_partition_tests::wait_until;

use super::load::RESIDUE_CLASS_COUNT;
use super::recovery::poll_until;
use super::trial::Trial;

impl Trial {
    /// Inserts rows whose handlers, with and without a connection, return at a time in `millis`
    /// from now. Returns their keys once they have started.
    pub async fn start_long_handlers(
        &mut self,
        millis: Range<u64>,
    ) -> Vec<(Job, RangeInclusive<i64>)> {
        let end_time = get_current_micros() / 1000 + self.random.u64(millis).cast_signed();
        let (row_counts, assignment) = (
            [(Job::Mail, 6), (Job::Settle, 2)],
            format!("ms = {end_time}"),
        );
        let rows = self
            .load
            .insert_updated_rows(&row_counts, &assignment)
            .await;
        for (job, keys) in &rows {
            self.wait_for_calls(*job, keys.clone()).await;
        }
        rows
    }

    pub async fn insert_crashing_row(&mut self) {
        let key = self.insert_mail(&format!("ms = {ABORT_MS}")).await;
        let crash_count = self.cluster.supervise_until_parked(key).await;
        self.crash_counts.push(crash_count);
    }

    /// The unique index on `tag` and `done` rejects a row's completion, until another row changes.
    pub async fn reject_completion(&mut self) {
        self.update_mails("tag = 0 WHERE id = 1").await;
        let key = self.insert_mail("tag = 0").await;
        let sql = format!(
            "SELECT n FROM nacos_partition_failures WHERE n = {key} AND handled_version IS NOT NULL"
        );
        poll_until("the rejection is recorded", async || {
            !self.cluster.query_ints(&sql).await.is_empty()
        })
        .await;
        self.sleep_random_millis(0..1200).await;
        self.update_mails("tag = NULL WHERE id = 1").await;
        self.wait_until_completed(Job::Mail, &format!("id = {key}"))
            .await;
        self.update_mails("tag = NULL WHERE tag = 0").await;
    }

    /// Changes a column that the handler reads in one running row, and an unread one in another.
    pub async fn change_running_rows(&mut self) {
        let rows = self
            .load
            .insert_updated_rows(&[(Job::Mail, 2)], "ms = 600")
            .await;
        let (changed_key, tagged_key) = rows[0].1.clone().into_inner();
        self.wait_for_calls(Job::Mail, tagged_key..=tagged_key)
            .await;
        self.update_mails(&format!("tag = id WHERE id = {tagged_key}"))
            .await;
        // The second change, if any, is made during the repeated call.
        let change_count = if self.random.u8(..4) == 0 { 2 } else { 1 };
        for call_count in 1..=change_count {
            let keys = changed_key..=changed_key;
            let sql = format!("SELECT done FROM mails WHERE id = {changed_key}");
            poll_until("the row starts again or is completed", async || {
                self.has_calls(Job::Mail, keys.clone(), call_count)
                    || self.cluster.query_int(&sql).await == 1
            })
            .await;
            self.update_mails(&format!(
                "grp = grp + 1 WHERE id = {changed_key} AND done = 0"
            ))
            .await;
        }
        let sql = format!("SELECT grp FROM mails WHERE id = {changed_key}");
        let last_value = self.cluster.query_int(&sql).await;
        self.changed_mails.insert(changed_key, last_value);
    }

    async fn insert_mail(&self, assignment: &str) -> i64 {
        let rows = self.load.insert_updated_rows(&[(Job::Mail, 1)], assignment);
        *rows.await[0].1.start()
    }

    async fn update_mails(&self, clauses: &str) {
        let sql = format!("UPDATE mails SET {clauses}");
        self.cluster.query_ints(&sql).await;
    }

    async fn wait_for_calls(&self, job: Job, keys: RangeInclusive<i64>) {
        poll_until(&format!("{job:?} has started {keys:?}"), async || {
            self.has_calls(job, keys.clone(), 1)
        })
        .await;
    }

    /// Whether the live nodes have started each of `keys` at least `call_count` times.
    fn has_calls(&self, job: Job, mut keys: RangeInclusive<i64>, call_count: usize) -> bool {
        // Parsing whole journals would stall the proxies, which run on this thread. A call can begin
        // before its row's commit is acknowledged, but not before an earlier tick's.
        let previous_key = keys.start() - RESIDUE_CLASS_COUNT;
        let since = self
            .load
            .get_commit_time(job, previous_key)
            .filter(|_| previous_key > 0)
            .unwrap_or(0);
        let nodes = self.cluster.get_live_nodes().into_iter();
        let started_keys: Vec<i64> = nodes
            .flat_map(|node| self.cluster[node].read_recent_keys(job, since))
            .collect();
        keys.all(|key| {
            started_keys
                .iter()
                .filter(|started| **started == key)
                .count()
                >= call_count
        })
    }

    /// Locks an unfinished row as the application until the adjacent rows are done, then updates
    /// those too. That deadlocks with any completion that holds them and waits for the locked row.
    pub async fn hold_lock(&mut self, job: Job) {
        let (table, mut key) = (job.get_table_name(), 0);
        let mut application = self.db.open_connection().await;
        wait_until("an unfinished row is locked", async || {
            key = *self.load.insert_updated_rows(&[(job, 1)], "ms = 250").await[0]
                .1
                .start();
            let lock =
                format!("ROLLBACK; BEGIN; SELECT done FROM {table} WHERE id = {key} FOR UPDATE");
            application.query_strings(&lock).await == ["0"]
        })
        .await;
        let adjacent_rows = format!("id BETWEEN {} AND {}", key - 12, key + 12);
        while self.load.get_max_key(job) <= key + 12 {
            self.load.insert_updated_rows(&[], "").await;
        }
        self.wait_until_completed(job, &format!("{adjacent_rows} AND id <> {key}"))
            .await;
        let update = format!("UPDATE {table} SET tag = id WHERE {adjacent_rows}; COMMIT");
        if let Err(error) = application.try_query_strings(&update).await {
            self.errors
                .push(format!("the application's transaction failed: {error}"));
        }
    }
}
