//! Sends a login code while every handler of a newsletter is busy. Two jobs split one table, so
//! urgent rows have their own scan and their own handlers.

use anyhow::Result;
use nacos_partition::{Config, State, partitioned_job};
use sqlx::SqlitePool;
use tokio::sync::watch;

const SCHEMA_SQL: &str = "
    CREATE TABLE mails (id INTEGER PRIMARY KEY, urgent BOOLEAN NOT NULL, sent BOOLEAN NOT NULL);
    WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000)
    INSERT INTO mails SELECT i, FALSE, FALSE FROM n";

/// A mock of a mail server that accepts no bulk mail until it has an urgent one.
type MailServer = watch::Sender<Deliveries>;

#[derive(Default)]
struct Deliveries {
    has_bulk_request: bool,
    mail_ids: Vec<i64>,
}

#[partitioned_job(
    table = "mails",
    key = "id",
    filter = "NOT sent AND urgent",
    set = "sent = TRUE"
)]
async fn send_urgent(id: i64, server: State<MailServer>) {
    server.send_modify(|deliveries| deliveries.mail_ids.push(id));
}

#[partitioned_job(
    table = "mails",
    key = "id",
    filter = "NOT sent AND NOT urgent",
    set = "sent = TRUE",
    rate = "2000/s"
)]
async fn send_bulk(id: i64, server: State<MailServer>) -> Result<()> {
    server.send_modify(|deliveries| deliveries.has_bulk_request = true);
    let mut updates = server.subscribe();
    updates.wait_for(|state| !state.mail_ids.is_empty()).await?;
    server.send_modify(|deliveries| deliveries.mail_ids.push(id));
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let url = format!("sqlite://{}/mail.db?mode=rwc", directory.path().display());
    let pool = SqlitePool::connect(&url).await?;
    sqlx::raw_sql(SCHEMA_SQL).execute(&pool).await?;

    let server = MailServer::default();
    let builder = nacos_partition::builder().config(Config::for_database(&url)?);
    let node = builder.state(server.clone()).start().await?;

    let mut updates = server.subscribe();
    updates.wait_for(|state| state.has_bulk_request).await?;
    let login_code = sqlx::query("INSERT INTO mails VALUES (1001, TRUE, FALSE)");
    login_code.execute(&pool).await?;
    node.run_until_done().await?;

    let pending_count = sqlx::query_scalar::<_, i64>("SELECT COUNT(*) FROM mails WHERE NOT sent");
    assert_eq!(pending_count.fetch_one(&pool).await?, 0);
    let first_id = server.borrow().mail_ids[0];
    println!("mail {first_id} was inserted last and sent first");
    assert_eq!(first_id, 1001);
    Ok(())
}

#[test]
fn urgent_row_is_sent_while_bulk_handlers_are_blocked() -> Result<()> {
    main()
}
