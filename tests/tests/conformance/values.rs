//! A handler receives the values that `sqlx::query_as` returns on a default connection.

#[path = "values/column_types.rs"]
mod column_types;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use sqlx::types::chrono::{DateTime, NaiveDateTime, Utc};
use sqlx::{AssertSqlSafe, Connection, FromRow};

use crate::support::*;
use column_types::{DecodedRow, MYSQL_COLUMNS, POSTGRES_COLUMNS, POSTGRES_TYPES, SQLITE_COLUMNS};

/// The rows that the handlers have received, by key.
#[derive(Clone, Default)]
struct ReceivedRows(Arc<Mutex<BTreeMap<i64, DecodedRow>>>);

/// Defines a job that records its rows in [`ReceivedRows`].
macro_rules! recording_job {
    ($name:ident($($connection:ident)?) $(, $($option:tt)+)?) => {
        #[partitioned_job(table = "samples", key = "id", max_attempts = 1 $(, $($option)+)?)]
        async fn $name(
            row: DecodedRow,
            $(_connection: &mut sqlx::$connection,)?
            State(received): State<ReceivedRows>,
        ) {
            let previous = received.0.lock().unwrap().insert(row.id, row);
            assert!(previous.is_none(), "the row was handled twice");
        }
    };
}

recording_job!(values_plain());
recording_job!(values_postgres(PgConnection));
recording_job!(values_mysql(MySqlConnection));
recording_job!(values_sqlite(SqliteConnection));
recording_job!(
    values_compared(),
    filter = "done = 0",
    set = "done = 1",
    repeat_if_changed
);
recording_job!(values_float_text(), columns = "id, ratio::text AS ratio");
recording_job!(
    values_float_text_in_transaction(PgConnection),
    columns = "id, ratio::text AS ratio"
);

#[derive(FromRow)]
struct Times {
    id: i64,
    paid_at: DateTime<Utc>,
    renamed: DateTime<Utc>,
    local_now: NaiveDateTime,
    utc_now: NaiveDateTime,
    note: String,
}

#[partitioned_job(
    table = "samples",
    key = "id",
    max_attempts = 1,
    filter = "TIMESTAMPDIFF(HOUR, UTC_TIMESTAMP(), NOW()) = 8",
    delete,
    columns = "samples.*, COALESCE(NULL, paid_at) renamed, /* a, b */ NOW() AS local_now, # c, d
               CONCAT('it\\'s, ', \"(\") AS note, UTC_TIMESTAMP() AS utc_now -- e, f"
)]
async fn values_local_clock(times: Times, State(mock): State<MockHandler>, context: JobContext) {
    assert_eq!(times.paid_at.to_rfc3339(), "2024-05-01T10:00:00+00:00");
    assert_eq!(times.renamed, times.paid_at);
    assert_eq!((times.local_now - times.utc_now).num_hours(), 8);
    assert_eq!(times.note, "it's, (");
    mock.record(times.id, context);
}

#[partitioned_job(table = "samples", key = "id", max_attempts = 1, concurrency = 1)]
async fn values_statement_counts(
    (id, _ratio): (i64, f32),
    connection: &mut sqlx::MySqlConnection,
    State(mock): State<MockHandler>,
    context: JobContext,
) -> anyhow::Result<()> {
    let sql = "SHOW SESSION STATUS WHERE Variable_name IN ('Com_stmt_prepare', 'Com_stmt_close')";
    let rows = sqlx::Executor::fetch_all(connection, sqlx::raw_sql(sql)).await?;
    let counts: Vec<String> = rows.iter().map(|row| sqlx::Row::get(row, 1)).collect();
    assert_ne!(counts[0], "0");
    assert_eq!(counts[0], counts[1]);
    mock.record(id, context);
    Ok(())
}

job!(values_unsigned_key(u32) in "samples", filter = "done = 0", set = "done = 1", repeat_if_changed);

on_every_database!(every_column_type_matches_query_as);
on_databases!([postgres]: float_text_is_exact_when_the_server_rounds_by_default);
on_databases!([mysql]:
    timestamp_is_utc_while_now_is_local,
    unsigned_keys_are_read_from_binary_rows,
    prepared_statements_are_closed,
);

/// Creates `samples` with one column for each type, and one row for each value.
/// Returns the column and the literal of each row.
async fn create_samples(db: &Db) -> BTreeMap<i64, (String, String)> {
    if db.get_dialect() == Dialect::Postgres {
        db.exec(POSTGRES_TYPES).await;
    }
    let columns = choose_for_dialect(db, [POSTGRES_COLUMNS, MYSQL_COLUMNS, SQLITE_COLUMNS]);
    let (mut definitions, mut inserts) = (String::new(), String::new());
    let mut samples = BTreeMap::new();
    for (index, (column_type, literals)) in columns.iter().enumerate() {
        definitions += &format!(", c{index} {column_type}");
        for literal in *literals {
            let id = samples.len() as i64 + 1;
            inserts += &format!("INSERT INTO samples (id, c{index}) VALUES ({id}, {literal});");
            samples.insert(
                id,
                (format!("c{index}"), format!("{column_type} {literal}")),
            );
        }
    }
    let session = choose_for_dialect(db, ["", "SET sql_mode = '';", ""]);
    db.exec(&format!(
        "{session} CREATE TABLE samples (id BIGINT PRIMARY KEY, done INT DEFAULT 0{definitions});
         {inserts}"
    ))
    .await;
    samples
}

async fn query_rows(db: &Db, columns: &str) -> Vec<DecodedRow> {
    let sql = AssertSqlSafe(format!("SELECT {columns} FROM samples ORDER BY id"));
    macro_rules! query_as {
        ($connection:ident) => {{
            let mut connection = sqlx::$connection::connect(db.get_url()).await.unwrap();
            let mut transaction = connection.begin().await.unwrap();
            let query = sqlx::query_as(sql).persistent(!db.is_pooled());
            query.fetch_all(&mut *transaction).await.unwrap()
        }};
    }
    match db.get_dialect() {
        // PgBouncer refuses the start-up parameter of a default connection, unless it ignores it.
        Dialect::Postgres if db.is_pooled() => {
            let options: sqlx::postgres::PgConnectOptions = db.get_url().parse().unwrap();
            let options = options.extra_float_digits(None);
            let mut connection = sqlx::PgConnection::connect_with(&options).await.unwrap();
            let mut transaction = connection.begin().await.unwrap();
            let query = sqlx::query_as(sql).persistent(false);
            query.fetch_all(&mut *transaction).await.unwrap()
        }
        Dialect::Postgres => query_as!(PgConnection),
        Dialect::MySql => query_as!(MySqlConnection),
        Dialect::Sqlite => query_as!(SqliteConnection),
    }
}

async fn run_job(job: Job) -> BTreeMap<i64, DecodedRow> {
    let received = ReceivedRows::default();
    let node = RunningNode::start(job.create_builder().state(received.clone())).await;
    node.finish().await;
    std::mem::take(&mut received.0.lock().unwrap())
}

async fn every_column_type_matches_query_as(db: Db) {
    let samples = create_samples(&db).await;
    let expected_rows = query_rows(&db, "*").await;
    assert_eq!(expected_rows.len(), samples.len());
    for row in &expected_rows {
        let (column, sample) = &samples[&row.id];
        let is_decoded = row.values.keys().any(|(name, _)| name == column);
        assert!(is_decoded, "no Rust type in the test decodes {sample}");
    }
    let transactional =
        choose_for_dialect(&db, ["values_postgres", "values_mysql", "values_sqlite"]);
    let mut differences = Vec::new();
    for timezone in ["UTC", "+08:00"] {
        for name in ["values_plain", transactional, "values_compared"] {
            let job =
                Job::new(&db, name).with_setting(&format!("database.timezone = '{timezone}'"));
            let received = run_job(job).await;
            for expected in &expected_rows {
                let sample = &samples[&expected.id].1;
                for (key, value) in &expected.values {
                    let actual = received[&expected.id].values.get(key);
                    if actual != Some(value) {
                        differences.push(format!(
                            "{name} at {timezone}, {sample}, {key:?}: {actual:?}, expected {value}"
                        ));
                    }
                }
            }
        }
        db.exec("UPDATE samples SET done = 0; DELETE FROM nacos_partition_ledger WHERE job <> 0")
            .await;
    }
    let first = differences[..differences.len().min(20)].join("\n");
    assert!(differences.is_empty(), "{first}");
}

async fn float_text_is_exact_when_the_server_rounds_by_default(db: Db) {
    let database = &db.query_strings("SELECT current_database()").await[0];
    db.exec(&format!(
        "ALTER DATABASE {database} SET extra_float_digits = 0;
         CREATE TABLE samples (id BIGINT PRIMARY KEY, ratio FLOAT8);
         INSERT INTO samples VALUES (1, 0.30000000000000004)"
    ))
    .await;
    let expected = query_rows(&db, "id, ratio::text AS ratio").await.remove(0);
    assert!(format!("{:?}", expected.values).contains("0.30000000000000004"));
    for name in ["values_float_text", "values_float_text_in_transaction"] {
        let received = run_job(Job::new(&db, name)).await;
        assert_eq!(received[&1].values, expected.values, "{name}");
    }
}

async fn timestamp_is_utc_while_now_is_local(db: Db) {
    db.exec(
        "CREATE TABLE samples (id BIGINT PRIMARY KEY, paid_at TIMESTAMP NULL);
         INSERT INTO samples VALUES (1, '2024-05-01 10:00:00')",
    )
    .await;
    let job = Job::new(&db, "values_local_clock").with_setting("database.timezone = '+08:00'");
    job.drain().await;
    assert_eq!(job.get_handled_ids(), [1]);
}

async fn unsigned_keys_are_read_from_binary_rows(db: Db) {
    db.exec(
        "CREATE TABLE samples (id INT UNSIGNED PRIMARY KEY, done INT DEFAULT 0);
         INSERT INTO samples (id) VALUES (1), (2147483648), (4294967295)",
    )
    .await;
    let job = Job::new(&db, "values_unsigned_key");
    job.drain().await;
    assert_eq!(job.get_handled_ids(), [1, 2_147_483_648, 4_294_967_295]);
}

async fn prepared_statements_are_closed(db: Db) {
    db.exec("CREATE TABLE samples (id BIGINT PRIMARY KEY, ratio FLOAT)")
        .await;
    db.insert_series("samples", 1..=5, &[("id", "n"), ("ratio", "n")])
        .await;
    let job = Job::new(&db, "values_statement_counts");
    job.drain().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=5));
}
