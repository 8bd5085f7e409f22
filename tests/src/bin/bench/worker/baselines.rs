//! Hand-written alternatives to the library. None retries a failure or survives a lost connection.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use nacos_partition_tests::get_service_address;
use serde::Deserialize;
use sqlx::postgres::PgPoolOptions;
use sqlx::types::Uuid;
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, PgConnection, PgPool};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{
    Assignment, Job, Order, counters, handle, handle_uuid, insert_payout, insert_payouts,
    sleep_for_key,
};

const SELECT: &str = "SELECT id, user_id, amount, status, note FROM orders WHERE status = 'paid'";
const SETTLE: &str = "UPDATE orders SET status = 'settled' WHERE id = ANY($1)";
const SETTLE_ONE: &str = "UPDATE orders SET status = 'settled' WHERE id = $1";
/// Rows in flight in a process, as in a node.
const CONCURRENCY: usize = 16;
const IDLE_DELAY: Duration = Duration::from_millis(50);

/// Runs each loop as a separate task, after the start command.
async fn serve_all<F>(loops: impl IntoIterator<Item = F>) -> Result<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    counters::serve(async {
        let mut tasks = JoinSet::from_iter(loops);
        while let Some(ended) = tasks.join_next().await {
            ended??;
        }
        Ok(())
    })
    .await
}

async fn connect_pool(url: &str, size: usize) -> Result<PgPool> {
    let options = PgPoolOptions::new().test_before_acquire(false);
    let options = options
        .min_connections(size as u32)
        .max_connections(size as u32);
    Ok(options.connect(url).await?)
}

pub async fn run_skip_locked(
    url: &str,
    batch: usize,
    connections: usize,
    inserts_payouts: bool,
) -> Result<()> {
    let postgres = url.starts_with("postgres");
    // A keyset cursor lets each page skip the dead index entries of earlier pages.
    let last_key = if postgres { "$1" } else { "?" };
    let select: Arc<str> =
        format!("{SELECT} AND id > {last_key} ORDER BY id LIMIT {batch} FOR UPDATE SKIP LOCKED")
            .into();
    if postgres {
        let all = try_join_all((0..connections).map(|_| PgConnection::connect(url))).await?;
        serve_all(all.into_iter().map(|connection| {
            run_postgres_loop(connection, select.clone(), batch, inserts_payouts)
        }))
        .await
    } else {
        let mut all = try_join_all((0..connections).map(|_| MySqlConnection::connect(url))).await?;
        for connection in &mut all {
            // No gap locks; and MariaDB would turn a list of 1,000 keys into a subquery.
            let session_settings = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
                          /*M! SET in_predicate_conversion_threshold = 0 */";
            connection.execute(session_settings).await?;
        }
        serve_all(
            all.into_iter()
                .map(|connection| run_mysql_loop(connection, select.clone(), batch)),
        )
        .await
    }
}

async fn run_postgres_loop(
    mut connection: PgConnection,
    select: Arc<str>,
    batch: usize,
    inserts_payouts: bool,
) -> Result<()> {
    let mut last_key = 0;
    loop {
        let mut tx = connection.begin().await?;
        let page = sqlx::query_as(AssertSqlSafe(select.clone())).bind(last_key);
        let mut orders: Vec<Order> = page.fetch_all(&mut *tx).await?;
        last_key = orders.last().map_or(0, |order| order.id);
        let ids: Vec<i64> = orders.iter().map(|order| order.id).collect();
        if ids.is_empty() {
            tx.rollback().await?;
            sleep(IDLE_DELAY).await;
            continue;
        }
        match (inserts_payouts, batch) {
            (false, _) => orders.into_iter().for_each(handle),
            (true, 1) => insert_payout(orders.remove(0), &mut tx).await?,
            (true, _) => insert_payouts(orders, &mut tx).await?,
        }
        let settle = match ids[..] {
            [id] => sqlx::query(SETTLE_ONE).bind(id),
            _ => sqlx::query(SETTLE).bind(ids),
        };
        settle.execute(&mut *tx).await?;
        tx.commit().await?;
    }
}

async fn run_mysql_loop(
    mut connection: MySqlConnection,
    select: Arc<str>,
    batch: usize,
) -> Result<()> {
    let placeholders = vec!["?"; batch].join(",");
    let update = "UPDATE orders FORCE INDEX (PRIMARY) SET status = 'settled'";
    let update: Arc<str> = format!("{update} WHERE id IN ({placeholders})").into();
    let mut last_key = 0;
    loop {
        let mut tx = connection.begin().await?;
        let page = sqlx::query_as(AssertSqlSafe(select.clone())).bind(last_key);
        let orders: Vec<Order> = page.fetch_all(&mut *tx).await?;
        last_key = orders.last().map_or(0, |order| order.id);
        if orders.is_empty() {
            tx.rollback().await?;
            sleep(IDLE_DELAY).await;
            continue;
        }
        // A short page repeats its keys, so that one prepared statement serves every page.
        let ids = orders.iter().map(|order| order.id).cycle().take(batch);
        let settle = ids.fold(sqlx::query(AssertSqlSafe(update.clone())), |query, id| {
            query.bind(id)
        });
        orders.into_iter().for_each(handle);
        settle.execute(&mut *tx).await?;
        tx.commit().await?;
    }
}

/// The lower bound of modulo partitioning: each process reads its own keys, a page at a time, and
/// settles them. It has no membership, and requires keys without gaps.
pub async fn run_bare_modulo(assignment: &Assignment) -> Result<()> {
    let mut connection = PgConnection::connect(&assignment.url).await?;
    let own_keys = (assignment.index as i64 + 1..=assignment.rows).step_by(assignment.processes);
    let own_keys = Vec::from_iter(own_keys);
    let select = "SELECT id, user_id, amount, status, note FROM orders \
                  WHERE id = ANY($1) AND CASE WHEN status = 'paid' THEN true END";
    counters::serve(async {
        for ids in own_keys.chunks(4096) {
            let page = sqlx::query_as(select).bind(ids);
            page.fetch_all(&mut connection)
                .await?
                .into_iter()
                .for_each(handle);
            sqlx::query(SETTLE)
                .bind(ids)
                .execute(&mut connection)
                .await?;
        }
        Ok(())
    })
    .await
}

/// `SKIP LOCKED` over UUID keys, 1,000 rows a transaction.
pub async fn run_skip_locked_uuids(url: &str) -> Result<()> {
    let mut connection = PgConnection::connect(url).await?;
    counters::serve(async {
        let select = format!("{SELECT} AND id > $1 ORDER BY id LIMIT 1000 FOR UPDATE SKIP LOCKED");
        let (select, mut last_key) = (Arc::<str>::from(select), Uuid::nil());
        loop {
            let mut tx = connection.begin().await?;
            let page = sqlx::query_as(AssertSqlSafe(select.clone())).bind(last_key);
            let orders: Vec<Order<Uuid>> = page.fetch_all(&mut *tx).await?;
            let ids: Vec<Uuid> = orders.iter().map(|order| order.id).collect();
            last_key = ids.last().copied().unwrap_or_default();
            orders.into_iter().for_each(handle_uuid);
            sqlx::query(SETTLE).bind(&ids).execute(&mut *tx).await?;
            tx.commit().await?;
            if ids.is_empty() {
                sleep(IDLE_DELAY).await;
            }
        }
    })
    .await
}

/// Every process reads the pending keys and competes for a lock on each.
pub async fn run_redis_lock(url: &str) -> Result<()> {
    let pool = connect_pool(url, CONCURRENCY).await?;
    let servers = get_service_address("TEST_REDIS_URLS");
    let server = servers.split(',').next().context("no Redis server")?;
    let redis = redis::Client::open(server)?
        .get_multiplexed_async_connection()
        .await?;
    let release = redis::Script::new(
        "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end",
    );
    let reread: Arc<str> = format!("{SELECT} AND id = $1").into();
    let settle = async |id: i64| -> Result<()> {
        let (mut redis, token) = (redis.clone(), fastrand::u64(..));
        let name = format!(
            "{}:{id}",
            pool.connect_options().get_database().unwrap_or_default()
        );
        let mut lock = redis::cmd("SET");
        lock.arg(&name).arg(token).arg("NX").arg("PX").arg(30_000);
        if lock.query_async(&mut redis).await? {
            let mut connection = pool.acquire().await?;
            let reread = sqlx::query_as(AssertSqlSafe(reread.clone())).bind(id);
            if let Some(order) = reread.fetch_optional(&mut *connection).await? {
                handle(order);
                sqlx::query(SETTLE_ONE)
                    .bind(id)
                    .execute(&mut *connection)
                    .await?;
            }
            drop(connection);
            release
                .key(&name)
                .arg(token)
                .invoke_async::<()>(&mut redis)
                .await?;
        }
        Ok(())
    };
    counters::serve(async {
        loop {
            // A random tenth of a large page, so that the processes rarely contend for a row.
            let page = "SELECT id FROM orders WHERE status = 'paid' ORDER BY id LIMIT 5000";
            let mut ids: Vec<i64> = sqlx::query_scalar(page).fetch_all(&pool).await?;
            if ids.is_empty() {
                sleep(IDLE_DELAY).await;
            }
            fastrand::shuffle(&mut ids);
            let sample = stream::iter(ids).take(500).map(Ok);
            sample.try_for_each_concurrent(CONCURRENCY, &settle).await?;
        }
    })
    .await
}

/// Each process reads its own residue class, queries Nacos before each row, and settles whole
/// pages.
pub async fn run_nacos_query(assignment: &Assignment) -> Result<()> {
    #[derive(Deserialize)]
    struct List {
        hosts: Vec<Host>,
    }
    #[derive(Deserialize)]
    struct Host {
        port: usize,
    }

    let Assignment {
        index,
        processes,
        service: name,
        ..
    } = assignment;
    let pool = connect_pool(&assignment.url, 1).await?;
    let http = reqwest::Client::builder().no_proxy().build()?;
    let instance = format!(
        "http://{}/nacos/v1/ns/instance",
        get_service_address("TEST_NACOS_ADDR")
    );
    // The port is only an identifier: Nacos does not probe an ephemeral instance.
    let port = index + 1;
    let registration = format!("{instance}?serviceName={name}&ip=127.0.0.1&port={port}");
    let register = async || http.post(&registration).send().await?.error_for_status();
    let list = format!("{instance}/list?serviceName={name}&healthyOnly=true");
    let owns = async |id: i64| -> Result<bool> {
        let mut hosts = http.get(&list).send().await?.json::<List>().await?.hosts;
        hosts.sort_by_key(|host| host.port);
        Ok(hosts.len() == *processes && hosts[id as usize % processes].port == port)
    };
    register().await?;
    let select: Arc<str> = format!(
        "{SELECT} AND CASE WHEN id % {processes} = {index} THEN true END \
         AND id > $1 ORDER BY id LIMIT 1000"
    )
    .into();
    counters::serve(async {
        let mut last_key = 0;
        loop {
            register().await?;
            let page = sqlx::query_as(AssertSqlSafe(select.clone())).bind(last_key);
            let orders: Vec<Order> = page.fetch_all(&pool).await?;
            last_key = orders.last().map_or(0, |order| order.id);
            if orders.is_empty() {
                sleep(IDLE_DELAY).await;
            }
            let checks = stream::iter(orders).map(async |order| {
                let id = order.id;
                anyhow::Ok(owns(id).await?.then(|| handle(order)).map(|()| id))
            });
            let ids: Vec<Option<i64>> = checks.buffer_unordered(CONCURRENCY).try_collect().await?;
            let ids = Vec::from_iter(ids.into_iter().flatten());
            sqlx::query(SETTLE).bind(ids).execute(&pool).await?;
        }
    })
    .await
}

/// The upper bound for a sleeping job: the same keys at the same concurrency, taken from a counter.
pub async fn run_sleeps(job: Job, assignment: &Assignment) -> Result<()> {
    let &Assignment {
        index,
        processes,
        rows,
        ..
    } = assignment;
    let next = Arc::new(AtomicI64::new(index as i64 + 1));
    let concurrency = if job == Job::Uneven { 64 } else { CONCURRENCY };
    let run_loop = move |_| run_sleep_loop(job, index, next.clone(), processes as i64, rows);
    serve_all((0..concurrency).map(run_loop)).await
}

/// The ideal time for three nodes: no handler is idle while a key is left.
pub async fn run_balanced_sleeps(job: Job, last_key: i64) -> Result<()> {
    let next = Arc::new(AtomicI64::new(1));
    let run_loop = move |task| run_sleep_loop(job, task / CONCURRENCY, next.clone(), 1, last_key);
    serve_all((0..3 * CONCURRENCY).map(run_loop)).await
}

async fn run_sleep_loop(
    job: Job,
    node_index: usize,
    next_key: Arc<AtomicI64>,
    step: i64,
    last_key: i64,
) -> Result<()> {
    loop {
        let key = next_key.fetch_add(step, Relaxed);
        if key > last_key {
            return Ok(());
        }
        sleep_for_key(job, key, node_index).await;
        counters::record(key);
    }
}
