//! Fills a new column and exits. Start it on more machines to go faster, or again after a crash:
//! each copy waits until the whole table is done, and fails if rows were parked.

use anyhow::Result;
use indicatif::ProgressBar;
use nacos_partition::{Config, State, partitioned_job};
use sqlx::{SqliteConnection, SqlitePool};

const SCHEMA_SQL: &str = "
    CREATE TABLE users (id INTEGER PRIMARY KEY, email TEXT, domain TEXT);
    WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000)
    INSERT INTO users SELECT i, 'user' || i || '@Example.COM', NULL FROM n";

#[derive(sqlx::FromRow)]
struct User {
    id: i64,
    email: String,
}

#[partitioned_job(
    table = "users",
    key = "id",
    filter = "domain IS NULL",
    handler_completes,
    rate = "2000/s" // Limits the load on the application's database.
)]
async fn fill_domain(
    users: Vec<User>,
    progress: State<ProgressBar>,
    tx: &mut SqliteConnection,
) -> sqlx::Result<()> {
    for user in &users {
        sqlx::query("UPDATE users SET domain = ? WHERE id = ?")
            .bind(user.email.rsplit('@').next().map(str::to_lowercase))
            .bind(user.id)
            .execute(&mut *tx)
            .await?;
    }
    progress.inc(users.len() as u64);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let url = format!("sqlite://{}/app.db?mode=rwc", directory.path().display());
    let pool = SqlitePool::connect(&url).await?;
    sqlx::raw_sql(SCHEMA_SQL).execute(&pool).await?;

    let backlog = sqlx::query_scalar("SELECT COUNT(*) FROM users WHERE domain IS NULL");
    let progress = ProgressBar::new(backlog.fetch_one(&pool).await?);
    let node = nacos_partition::builder()
        .config(Config::for_database(&url)?)
        .state(progress.clone())
        .only(["fill_domain"]); // Not the application's other jobs.
    node.start().await?.run_until_done().await?;
    progress.finish();

    let filled = sqlx::query_scalar("SELECT COUNT(*) FROM users WHERE domain = 'example.com'");
    let filled: i64 = filled.fetch_one(&pool).await?;
    println!("{filled} users filled");
    assert_eq!(filled, 3000);
    Ok(())
}

#[test]
fn backfill_fills_every_row_and_exits() -> Result<()> {
    main()
}
