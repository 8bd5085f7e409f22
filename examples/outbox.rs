//! Relays an outbox table to a message broker. Each aggregate's events go in order, also when one
//! has to be sent again, while other aggregates continue.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use nacos_partition::{Config, JobContext, State, partitioned_job};
use sqlx::SqlitePool;

const SCHEMA_SQL: &str = "
    CREATE TABLE outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, aggregate TEXT, payload TEXT);
    CREATE INDEX outbox_by_aggregate ON outbox (aggregate, id);
    INSERT INTO outbox (aggregate, payload) VALUES
        ('order-1', 'placed'), ('order-2', 'placed'), ('order-1', 'paid'),
        ('order-1', 'shipped'), ('order-2', 'cancelled')";

#[derive(sqlx::FromRow)]
struct Event {
    aggregate: String,
    payload: String,
}

#[partitioned_job(
    table = "outbox",
    key = "id",
    filter = "TRUE",
    delete,
    ordered_by = "aggregate",
    backoff = "100ms..1m"
)]
async fn relay(event: Event, broker: State<Broker>, context: JobContext) -> Result<()> {
    // A crash can repeat a message, so consumers get an id to deduplicate by.
    broker.publish(&context.idempotency_key(), event)
}

/// A mock of Kafka or RocketMQ that rejects one message once.
#[derive(Clone, Default)]
struct Broker(Arc<Mutex<Topics>>);

#[derive(Default)]
struct Topics {
    messages: BTreeMap<String, Vec<String>>,
    has_failed: bool,
}

impl Broker {
    fn publish(&self, id: &str, event: Event) -> Result<()> {
        let mut topics = self.0.lock().unwrap();
        let fails = event.payload == "paid" && !std::mem::replace(&mut topics.has_failed, true);
        let status = if fails { "rejected" } else { "sent" };
        println!("{id}  {} {}: {status}", event.aggregate, event.payload);
        ensure!(!fails, "the broker is busy");
        let messages = topics.messages.entry(event.aggregate).or_default();
        messages.push(event.payload);
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let url = format!("sqlite://{}/shop.db?mode=rwc", directory.path().display());
    let pool = SqlitePool::connect(&url).await?;
    sqlx::raw_sql(SCHEMA_SQL).execute(&pool).await?;

    let broker = Broker::default();
    let node = nacos_partition::builder()
        .config(Config::for_database(&url)?)
        .state(broker.clone());
    node.start().await?.run_until_done().await?;

    let row_count = sqlx::query_scalar::<_, i64>("SELECT COUNT(*) FROM outbox");
    assert_eq!(row_count.fetch_one(&pool).await?, 0);
    let topics = broker.0.lock().unwrap();
    assert_eq!(topics.messages["order-1"], ["placed", "paid", "shipped"]);
    assert_eq!(topics.messages["order-2"], ["placed", "cancelled"]);
    Ok(())
}

#[test]
fn rejected_event_keeps_its_order_in_aggregate() -> Result<()> {
    main()
}
