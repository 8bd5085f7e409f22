//! The handlers that [`Job`] describes, with default settings unless stated.

use std::hint::black_box;
use std::path::Path;
use std::time::Duration;

use nacos_partition::{JobContext, RoundSummary, State, partitioned_job};
use nacos_partition_tests::cluster::{
    ABORT_MS, Job, Journal, MIN_END_TIME_MS, RELEASE_FILE, STACK_OVERFLOW_MS, get_current_micros,
};
use sqlx::{AssertSqlSafe, Executor, MySqlConnection, PgConnection, RawSql, SqliteConnection};

type JournalState = State<&'static Journal>;

#[derive(sqlx::FromRow)]
struct Row {
    id: i64,
    grp: i64,
    ms: i64,
}

fn overflow_stack(depth: i64) -> i64 {
    match black_box([depth; 128])[0] {
        i64::MAX => 0,
        _ => black_box(overflow_stack(depth + 1)) + 1,
    }
}

impl Row {
    async fn simulate_work(&self) {
        let millis = match self.ms {
            ABORT_MS => std::process::abort(),
            STACK_OVERFLOW_MS => overflow_stack(0),
            MIN_END_TIME_MS.. => self.ms - get_current_micros() / 1000,
            millis => millis,
        };
        while self.ms < 0 && !Path::new(RELEASE_FILE).exists() {
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        if millis > 0 {
            tokio::time::sleep(Duration::from_millis(millis.unsigned_abs())).await;
        }
    }

    async fn handle(self, job: Job, journal: &Journal, context: JobContext) {
        let finish = journal.begin(job, self.id, self.grp, &context);
        self.simulate_work().await;
        finish();
    }

    fn handle_blocking(self, job: Job, journal: &Journal, context: JobContext) {
        let finish = journal.begin(job, self.id, self.grp, &context);
        std::thread::sleep(Duration::from_millis(self.ms.unsigned_abs()));
        finish();
    }
}

#[partitioned_job(table = "mails", key = "id", filter = "done = 0", set = "done = 1")]
async fn mail(row: Row, State(journal): JournalState, context: JobContext) {
    row.handle(Job::Mail, journal, context).await;
}

#[partitioned_job(table = "mails", key = "id", filter = "done = 0", set = "done = 1")]
async fn batch(rows: Vec<Row>, State(journal): JournalState, context: JobContext) {
    let begin = |row: &Row| journal.begin(Job::Batch, row.id, row.grp, &context);
    let finishers: Vec<_> = rows.iter().map(begin).collect();
    for row in &rows {
        row.simulate_work().await;
    }
    finishers.into_iter().for_each(|finish| finish());
}

#[partitioned_job(table = "payments", key = "id")]
async fn archive(row: Row, State(journal): JournalState, context: JobContext) {
    row.handle(Job::Archive, journal, context).await;
}

#[partitioned_job(
    table = "entries",
    key = "id",
    filter = "done = 0",
    set = "done = 1",
    ordered_by = "grp"
)]
async fn post(row: Row, State(journal): JournalState, context: JobContext) {
    row.handle(Job::Post, journal, context).await;
}

#[partitioned_job(table = "mails", key = "id", filter = "done = 0", set = "done = 1")]
async fn block(row: Row, State(journal): JournalState, context: JobContext) {
    row.handle_blocking(Job::Block, journal, context);
}

#[partitioned_job(table = "payments", key = "id", filter = "done = 0", set = "done = 1")]
fn plain(row: Row, State(journal): JournalState, context: JobContext) {
    row.handle_blocking(Job::Plain, journal, context);
}

/// Builds the insert of an effect, unprepared so that it passes through PgBouncer.
fn build_effect_insert(job: Job, key: i64, context: &JobContext) -> RawSql {
    let round = context.round().map_or(0, |round| round.number);
    let sql = format!(
        "INSERT INTO effects VALUES ({}, {round}, {key})",
        job as i64
    );
    sqlx::raw_sql(AssertSqlSafe(sql))
}

macro_rules! transactional_jobs {
    ($Connection:ident: $settle:ident, $accrue:ident, $summary:ident) => {
        #[partitioned_job(table = "payments", key = "id", filter = "done = 0", set = "done = 1")]
        async fn $settle(
            row: Row,
            State(journal): JournalState,
            context: JobContext,
            tx: &mut $Connection,
        ) -> sqlx::Result<()> {
            let finish = journal.begin(Job::Settle, row.id, 0, &context);
            tx.execute(build_effect_insert(Job::Settle, row.id, &context))
                .await?;
            row.simulate_work().await;
            finish();
            Ok(())
        }

        // The default `deadline` of 2 s would park the rows that a fault has failed.
        #[partitioned_job(
            table = "accounts", key = "id", every = "2s", deadline = "1h", after_round = $summary
        )]
        async fn $accrue(
            row: Row,
            State(journal): JournalState,
            context: JobContext,
            tx: &mut $Connection,
        ) -> sqlx::Result<()> {
            let finish = journal.begin(Job::Accrue, row.id, 0, &context);
            tx.execute(build_effect_insert(Job::Accrue, row.id, &context))
                .await?;
            row.simulate_work().await;
            finish();
            Ok(())
        }

        async fn $summary(
            summary: RoundSummary,
            State(journal): JournalState,
            context: JobContext,
            tx: &mut $Connection,
        ) -> sqlx::Result<()> {
            let finish = journal.begin(Job::Summary, 0, 0, &context);
            tx.execute(build_effect_insert(
                Job::Summary,
                summary.done.cast_signed(),
                &context,
            ))
            .await?;
            tokio::time::sleep(Duration::from_millis(100)).await;
            finish();
            Ok(())
        }
    };
}

transactional_jobs!(PgConnection: settle_postgres, accrue_postgres, summary_postgres);
transactional_jobs!(MySqlConnection: settle_mysql, accrue_mysql, summary_mysql);
transactional_jobs!(SqliteConnection: settle_sqlite, accrue_sqlite, summary_sqlite);
