//! Adds a day's interest to each open account at 02:00 every night, exactly once, and then writes
//! the statements. One account fails, and is accrued for that night once its data is corrected.

use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};
use nacos_partition::{Config, JobContext, Outcome, RoundSummary, partitioned_job, testing::Trial};
use sqlx::{SqliteConnection, SqlitePool};

const SCHEMA_SQL: &str = "
    CREATE TABLE accounts (id INTEGER PRIMARY KEY, cents INTEGER, basis_points INTEGER, open BOOLEAN);
    INSERT INTO accounts VALUES
        (1, 1000000, 365, TRUE), (2, 5000000, 730, TRUE), (3, 1000000, 365, FALSE), (4, 900000, NULL, TRUE);
    CREATE TABLE incidents (round INTEGER, account TEXT);
    CREATE TABLE statements (account INTEGER, day TEXT, cents INTEGER)";

#[derive(sqlx::FromRow)]
struct Account {
    id: i64,
    cents: i64,
    basis_points: Option<i64>,
}

#[partitioned_job(
    table = "accounts",
    key = "id",
    filter = "open",
    cron = "0 2 * * *",
    timezone = "Asia/Shanghai",
    missed = "all", // After an outage, every missed round runs.
    deadline = "2h", // Accounts that still fail then are parked under the round.
    after_round = report_parked_accounts
)]
async fn accrue(account: Account, tx: &mut SqliteConnection) -> Result<Outcome> {
    let Some(rate) = account.basis_points else {
        return Ok(Outcome::park("the account has no interest rate"));
    };
    sqlx::query("UPDATE accounts SET cents = cents + ? WHERE id = ?")
        .bind(account.cents * rate / 10_000 / 365)
        .bind(account.id)
        .execute(tx)
        .await?;
    Ok(Outcome::Done)
}

async fn report_parked_accounts(
    summary: RoundSummary,
    context: JobContext,
    tx: &mut SqliteConnection,
) -> Result<()> {
    for key in context.parked_keys() {
        sqlx::query("INSERT INTO incidents VALUES (?, ?)")
            .bind(i64::try_from(summary.round.number)?)
            .bind(key.to_string())
            .execute(&mut *tx)
            .await?;
    }
    Ok(())
}

/// Has one round for each night on which every account has accrued.
#[partitioned_job(table = "accounts", key = "id", filter = "open", after = "accrue")]
async fn write_statement(
    account: Account,
    context: JobContext,
    tx: &mut SqliteConnection,
) -> Result<()> {
    // The night's time, however late this runs.
    let night = context.scheduled_at().context("the job has no rounds")?;
    sqlx::query("INSERT INTO statements VALUES (?, date(?, 'unixepoch', '+8 hours'), ?)")
        .bind(account.id)
        .bind(night.duration_since(UNIX_EPOCH)?.as_secs_f64())
        .bind(account.cents)
        .execute(tx)
        .await?;
    Ok(())
}

/// Runs the rounds of `write_statement` that are due, and returns every statement's balance.
async fn write_due_statements(url: &str, pool: &SqlitePool) -> Result<Vec<i64>> {
    let builder = nacos_partition::builder().config(Config::for_database(url)?);
    builder
        .only(["write_statement"])
        .start()
        .await?
        .run_until_done()
        .await?;
    let balances = sqlx::query_scalar("SELECT cents FROM statements ORDER BY account");
    Ok(balances.fetch_all(pool).await?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let url = format!("sqlite://{}/bank.db?mode=rwc", directory.path().display());
    let pool = SqlitePool::connect(&url).await?;
    sqlx::raw_sql(SCHEMA_SQL).execute(&pool).await?;
    // A job with `after` follows the rounds that close after its first start.
    write_due_statements(&url, &pool).await?;

    // A service would keep a node running and wait for the schedule. A trial runs one round now.
    Trial::new("accrue", &url).run().await?;
    let incident = sqlx::query_as("SELECT * FROM incidents");
    let (round, account): (u64, String) = incident.fetch_one(&pool).await?;
    println!("round {round}: account {account} is parked, so the statements wait");
    assert_eq!((round, account.as_str()), (1, "4"));
    assert!(write_due_statements(&url, &pool).await?.is_empty());

    let correction = sqlx::query("UPDATE accounts SET basis_points = 365 WHERE id = 4");
    correction.execute(&pool).await?;
    // An operator would run `nacos-partition retry accrue --round 1`.
    Trial::new("accrue", &url).retry_round(round).run().await?;
    let balances = write_due_statements(&url, &pool).await?;
    println!("round {round} is complete; the statements show {balances:?}");
    assert_eq!(balances, [1_000_100, 5_001_000, 900_090]);
    Ok(())
}

#[test]
fn failed_account_accrues_once_and_releases_the_statements() -> Result<()> {
    main()
}
