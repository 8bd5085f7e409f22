//! `shards`, `database` and `[databases.NAME]`.

mod composite_keys;
mod deploys;
mod forget;
mod limits;
mod modes;
mod outages;
mod refusals;
mod rounds;
mod settings;

use nacos_partition::RoundSummary;
use nacos_partition_tests::get_service_address;
use serde_json::Value;

use crate::migrations::tools::spawn_configured_command;
use crate::support::*;

const EXPRESSION: &str = "ds_${0..1}.orders_${0..1}";
const SHARDS: [&str; 4] = [
    "ds_0.orders_0",
    "ds_0.orders_1",
    "ds_1.orders_0",
    "ds_1.orders_1",
];

job!(
    sharded_set(Order),
    shards = "ds_${0..1}.orders_${0..1}",
    filter = "status = 'new'",
    set = "status = 'done'"
);
job!(sharded_once(Order), shards = "ds_${0..1}.orders_${0..1}");
job!(
    sharded_rounds(Order),
    shards = "ds_${0..1}.orders_${0..1}",
    manual,
    after_round = record_summary
);

fn record_summary(summary: RoundSummary, State(mock): State<MockHandler>) {
    mock.record_round(summary);
}

/// `ds_0`, which is also the default database, and `ds_1`.
struct Databases([Db; 2]);

impl Databases {
    /// Gives each database `orders`, `effects` and two shards, all empty.
    async fn create(default: Db) -> Self {
        let other = match default.is_pooled() {
            true => Db::create_on_server(&get_service_address("TEST_PGBOUNCER_URL")).await,
            false => Db::new(default.get_dialect()).await,
        };
        for db in [&default, &other] {
            create_empty_orders(db).await;
            db.exec(&["orders_0", "orders_1"].map(build_create_table).join(";"))
                .await;
        }
        Self([default, other])
    }

    /// The database and the table of a shard such as `ds_0.orders_1`.
    fn locate_shard<'a>(&self, shard: &'a str) -> (&Db, &'a str) {
        let (database, table) = shard.split_once('.').unwrap();
        (&self.0[usize::from(database == "ds_1")], table)
    }

    /// Inserts the same ids into each of `shards`.
    async fn insert_rows(&self, shards: &[&str], ids: std::ops::RangeInclusive<i64>) {
        for shard in shards {
            let (db, table) = self.locate_shard(shard);
            db.insert_series(table, ids.clone(), &[("id", "n"), ("account", "n % 2")])
                .await;
        }
    }

    /// Waits until each of `shards` has `count` rows that meet `condition`.
    async fn wait_for_rows(&self, shards: &[&str], condition: &str, count: i64) {
        for shard in shards {
            let (db, table) = self.locate_shard(shard);
            wait_for_row_count(db, &format!("{table} WHERE {condition}"), count).await;
        }
    }

    fn create_job(&self, name: &'static str) -> Job {
        self.configure_job(Job::new(&self.0[0], name), self.0[1].get_url())
    }

    /// Adds both databases to the configuration of `job`, with `ds_1` at `second_url`.
    fn configure_job(&self, job: Job, second_url: &str) -> Job {
        job.with_setting(&format!("databases.ds_0.url = '{}'", self.0[0].get_url()))
            .with_setting(&format!("databases.ds_1.url = '{second_url}'"))
    }
}

fn build_create_table(table: &str) -> String {
    format!(
        "CREATE TABLE {table} (id BIGINT PRIMARY KEY, status VARCHAR(20) NOT NULL DEFAULT 'new', \
         amount BIGINT NOT NULL DEFAULT 10, account BIGINT)"
    )
}

fn get_shard(call: &Call) -> String {
    let database = call.context.database().unwrap_or("default");
    format!("{database}.{}", call.context.table())
}

/// The shard and the id of each row of `calls`, sorted.
fn list_rows(calls: &[Call]) -> Vec<(String, i64)> {
    let list_call_rows =
        |call: &Call| Vec::from_iter(call.get_ids().into_iter().map(|id| (get_shard(call), id)));
    let mut rows = Vec::from_iter(calls.iter().flat_map(list_call_rows));
    rows.sort();
    rows
}

/// Each of `ids` in each of `shards`, sorted.
fn build_rows(shards: &[&str], ids: impl IntoIterator<Item = i64> + Clone) -> Vec<(String, i64)> {
    let pair =
        |shard: &&str| Vec::from_iter(ids.clone().into_iter().map(|id| (shard.to_string(), id)));
    let mut rows = Vec::from_iter(shards.iter().flat_map(pair));
    rows.sort();
    rows
}

/// Runs `nacos-partition COMMAND JOB OPTIONS..` with the configuration of `job`.
async fn run_command(job: &Job, command: &str, options: &[&str]) -> String {
    let arguments = [&[command, job.get_name()], options].concat();
    let command = spawn_configured_command(&job.build_toml(), &arguments);
    command.wait_for_success().await
}

/// Waits until the closed rounds have these numbers and done and parked counts, oldest first.
async fn wait_for_history(job: &Job, expected: &[[u64; 3]]) {
    wait_until(&format!("the history is {expected:?}"), async || {
        let history = run_command(job, "history", &["--json"]).await;
        let history: Value = serde_json::from_str(&history).unwrap();
        let rounds = history["rounds"].as_array().unwrap().iter().rev();
        rounds
            .filter(|round| !round["ended_at"].is_null())
            .map(|round| ["number", "done", "parked"].map(|it| round[it].as_u64().unwrap()))
            .eq(expected.iter().copied())
    })
    .await;
}

/// The round number and the done and parked counts of each call of `after_round`.
fn list_summaries(job: &Job) -> Vec<[u64; 3]> {
    let summaries = job.get_rounds().into_iter();
    Vec::from_iter(summaries.map(|(it, _)| [it.round.number, it.done, it.parked]))
}
