//! Inserts rows at a constant rate.

use std::cell::RefCell;
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use nacos_partition_tests::cluster::{Application, Job, Micros, get_current_micros};
use nacos_partition_tests::{Db, Dialect};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::MissedTickBehavior;

/// The time between inserts at a `rate_divisor` of 1.
const TICK: Duration = Duration::from_millis(50);

/// Keys that are congruent modulo this have one owner among 1, 2, 3 or 4 nodes.
pub const RESIDUE_CLASS_COUNT: i64 = 12;

/// The jobs that mark the rows of the three growing tables as done.
pub const INSERTED_JOBS: [Job; 3] = [Job::Mail, Job::Settle, Job::Post];

/// Inserts pause while a table has the pending rows of this many ticks, or a machine that is too
/// slow for their rate would never reach a row that a fault waits for.
const MAX_BACKLOG_TICKS: i64 = 200;

pub struct Load {
    application: Application,
    dialect: Dialect,
    rate_divisor: u8,
    /// Held during each insert.
    insert_lock: Mutex<()>,
    /// When each tick's rows had committed.
    commit_times: RefCell<Vec<Micros>>,
}

impl Load {
    pub fn new(db: &Db, rate_divisor: u8) -> Self {
        Self {
            application: Application::new(db),
            dialect: db.get_dialect(),
            rate_divisor,
            insert_lock: Mutex::default(),
            commit_times: RefCell::default(),
        }
    }

    /// Inserts rows until the future is dropped, and passes each tick's row count to `on_insert`.
    pub async fn run(&self, on_insert: impl Fn(i64)) {
        let mut ticker = tokio::time::interval(TICK * self.rate_divisor.into());
        ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let backlog_queries = INSERTED_JOBS.map(|job| {
            let row_count = get_rows_per_tick(job).expect("the job's table grows");
            let (table, offset) = (job.get_table_name(), row_count * MAX_BACKLOG_TICKS);
            format!("SELECT id FROM {table} WHERE done = 0 LIMIT 1 OFFSET {offset}")
        });
        loop {
            for query in &backlog_queries {
                while !self.application.execute(query).await.is_empty() {
                    tokio::time::sleep(5 * TICK).await;
                }
            }
            for _ in 0..20 {
                ticker.tick().await;
                self.insert_updated_rows(&[], "").await;
                on_insert(INSERTED_JOBS.into_iter().flat_map(get_rows_per_tick).sum());
            }
        }
    }

    /// Inserts one tick's rows. In the same transaction it applies the SQL `assignment` to the
    /// first rows of each job in `row_counts`, and returns their keys.
    pub async fn insert_updated_rows(
        &self,
        row_counts: &[(Job, i64)],
        assignment: &str,
    ) -> Vec<(Job, RangeInclusive<i64>)> {
        let _guard = self.pause_inserts().await;
        let tick = self.get_tick_count();
        let (mut sql, mut rows) = (self.build_inserts(tick..tick + 1), Vec::new());
        for &(job, count) in row_counts {
            let (table, max_key) = (job.get_table_name(), self.get_max_key(job));
            let keys = max_key + 1..=max_key + count;
            sql += &format!(
                "; UPDATE {table} SET {assignment} WHERE id BETWEEN {} AND {}",
                keys.start(),
                keys.end()
            );
            rows.push((job, keys));
        }
        self.execute_transaction(&sql).await;
        self.commit_times.borrow_mut().push(get_current_micros());
        rows
    }

    /// No rows are inserted until the guard is dropped.
    pub async fn pause_inserts(&self) -> MutexGuard<'_, ()> {
        self.insert_lock.lock().await
    }

    /// Repeats the inserts that a failover undid. Inserts must be paused.
    pub async fn repeat_undone_inserts(&self) {
        let max_key = self.application.execute("SELECT MAX(id) FROM mails").await;
        let max_key: i64 = max_key[0].parse().expect("the table has rows");
        let ticks = max_key / RESIDUE_CLASS_COUNT..self.get_tick_count();
        if !ticks.is_empty() {
            self.execute_transaction(&self.build_inserts(ticks)).await;
        }
    }

    /// The highest key in the job's table.
    pub fn get_max_key(&self, job: Job) -> i64 {
        self.get_tick_count() * get_rows_per_tick(job).expect("the job's table grows")
    }

    /// The commit time of a row, if this load inserted it.
    pub fn get_commit_time(&self, job: Job, key: i64) -> Option<Micros> {
        self.commit_times
            .borrow()
            .get(((key - 1) / get_rows_per_tick(job)?) as usize)
            .copied()
    }

    fn get_tick_count(&self) -> i64 {
        self.commit_times.borrow().len() as i64
    }

    async fn execute_transaction(&self, sql: &str) {
        let transaction = format!("BEGIN; {sql}; COMMIT");
        self.application.execute(&transaction).await;
    }

    fn build_inserts(&self, ticks: Range<i64>) -> String {
        let build_insert = |job: Job| {
            let count = get_rows_per_tick(job).expect("the job's table grows");
            let keys = ticks.start * count + 1..=ticks.end * count;
            let rows = keys.map(|key| (key, self.get_handler_millis(key)));
            job.build_insert(self.dialect, rows)
        };
        INSERTED_JOBS.map(build_insert).join(";")
    }

    /// Some handlers are slow, so that rows are running during hand-overs. At a lower rate they
    /// take longer, so that a fault finds about as many running.
    fn get_handler_millis(&self, key: i64) -> i64 {
        let rate_divisor = i64::from(self.rate_divisor);
        match key * 8 % 37 < rate_divisor {
            true => 250,
            false => 10 * rate_divisor,
        }
    }
}

/// For mails, one row per residue class.
fn get_rows_per_tick(job: Job) -> Option<i64> {
    match job.get_table_name() {
        "mails" => Some(RESIDUE_CLASS_COUNT),
        "payments" | "entries" => Some(2),
        _ => None,
    }
}
