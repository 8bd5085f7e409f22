//! A web service that runs its jobs in the same process. A request inserts a row, a job handles
//! it, and the server and the jobs stop together.

use std::time::Duration;

use anyhow::{Context, Result};
use axum::{Router, extract, http::StatusCode, routing::post};
use nacos_partition::{Config, Node, State, partitioned_job};
use sqlx::SqlitePool;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

const SCHEMA_SQL: &str = "CREATE TABLE users (id INTEGER PRIMARY KEY AUTOINCREMENT, email TEXT)";

/// A mock mail service.
type Mailer = mpsc::Sender<String>;

#[derive(sqlx::FromRow)]
struct User {
    email: String,
}

/// Greets each new user once. The table needs no status column.
#[partitioned_job(table = "users", key = "id", existing = "skip")]
async fn welcome(user: User, mailer: State<Mailer>) -> Result<()> {
    Ok(mailer.send(user.email).await?)
}

async fn sign_up(extract::State(pool): extract::State<SqlitePool>, email: String) -> StatusCode {
    let insert = sqlx::query("INSERT INTO users (email) VALUES (?)").bind(email);
    match insert.execute(&pool).await {
        Ok(_) => StatusCode::CREATED,
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// Serves until Ctrl-C, `SIGTERM` or `Node::shutdown`. Started jobs and requests then finish.
async fn serve(listener: TcpListener, pool: SqlitePool, node: Node) -> Result<()> {
    let app = Router::new().route("/users", post(sign_up));
    let jobs_stopped = async move {
        if let Err(error) = node.run_until_signal().await {
            eprintln!("{error}");
        }
    };
    let server = axum::serve(listener, app.with_state(pool));
    Ok(server.with_graceful_shutdown(jobs_stopped).await?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let url = format!("sqlite://{}/app.db?mode=rwc", directory.path().display());
    let pool = SqlitePool::connect(&url).await?;
    sqlx::raw_sql(SCHEMA_SQL).execute(&pool).await?;
    let old_user = sqlx::query("INSERT INTO users (email) VALUES ('old@example.com')");
    old_user.execute(&pool).await?;

    let (mailer, mut inbox): (Mailer, _) = mpsc::channel(16);
    let node = nacos_partition::builder()
        .config(Config::for_database(&url)?)
        .state(mailer)
        .start()
        .await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let users = format!("http://{}/users", listener.local_addr()?);
    let server = tokio::spawn(serve(listener, pool, node.clone()));

    // Simulates a client request, and then a shutdown.
    let client = reqwest::Client::builder().no_proxy().build()?;
    let reply = client.post(users).body("new@example.com").send().await?;
    println!("POST /users: {}", reply.error_for_status()?.status());
    let mail = tokio::time::timeout(Duration::from_secs(90), inbox.recv()).await?;
    let mail = mail.context("the mail channel is closed")?;
    println!("welcomed {mail}");
    node.shutdown().await;
    server.await??;
    println!("the jobs and the server have stopped");
    assert_eq!(mail, "new@example.com");
    assert!(inbox.is_empty());
    Ok(())
}

#[test]
fn new_user_is_welcomed_and_server_stops_with_jobs() -> Result<()> {
    main()
}
