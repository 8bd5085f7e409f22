//! Keys of every width, sign and kind, through the scan, the failure records and the completion.

use sqlx::types::Uuid;

use crate::support::*;

job!(key_i8(i8) in "key_i8");
job!(key_u8(u8) in "key_u8");
job!(key_i16(i16) in "key_i16");
job!(key_u16(u16) in "key_u16");
job!(key_i32(i32) in "key_i32");
job!(key_u32(u32) in "key_u32");
job!(key_i64(i64) in "things");
job!(key_u64(u64) in "things");
job!(key_text(String) in "things");
job!(key_bytes(Vec<u8>) in "things");
job!(key_uuid(Uuid) in "things");
job!(key_any(Key) in "things", filter = "done = 0", set = "done = 1");

/// PostgreSQL is given the keys of a transaction as a parameter, which is an array for a batch.
macro_rules! prepared {
    ($name:ident($input:ty)) => {
        #[partitioned_job(table = "things", key = "id", filter = "done = 1", set = "done = 2")]
        async fn $name(
            keys: $input,
            _tx: &mut sqlx::PgConnection,
            context: JobContext,
            State(mock): State<MockHandler>,
        ) {
            mock.record(keys, context);
        }
    };
}

prepared!(key_prepared(Key));
prepared!(keys_prepared(Vec<Key>));

on_every_database!(
    narrow_integer_keys_at_range_limits_are_handled,
    signed_keys_at_64_bit_limits_are_handled,
    unsigned_keys_at_range_limits_are_handled,
    text_keys_with_special_characters_are_handled,
    text_keys_with_case_insensitive_collation_are_handled,
    binary_keys_with_arbitrary_bytes_are_handled,
    uuid_keys_are_handled,
    key_that_overflows_handler_type_fails_only_its_row,
    key_above_length_limit_is_logged_and_does_not_block_other_rows,
    null_key_is_refused_at_startup,
);

fn encode_hex(bytes: &[u8]) -> String {
    Key::from(bytes).to_string()
}

fn build_text_literal(db: &Db, text: &str) -> String {
    let hex = encode_hex(text.as_bytes());
    choose_for_dialect(
        db,
        [
            format!("convert_from('\\x{hex}', 'UTF8')"),
            format!("CONVERT(X'{hex}' USING utf8mb4)"),
            format!("CAST(X'{hex}' AS TEXT)"),
        ],
    )
}

fn build_bytes_literal(db: &Db, bytes: &[u8]) -> String {
    let hex = encode_hex(bytes);
    choose_for_dialect(
        db,
        [
            format!("'\\x{hex}'"),
            format!("X'{hex}'"),
            format!("X'{hex}'"),
        ],
    )
}

async fn create_table(db: &Db, table: &str, column: &str) {
    db.exec(&format!(
        "CREATE TABLE {table} (id {column} PRIMARY KEY, done INT NOT NULL DEFAULT 0)"
    ))
    .await;
}

async fn insert_keys(db: &Db, table: &str, literals: impl IntoIterator<Item = String>) {
    let rows: Vec<String> = literals
        .into_iter()
        .map(|literal| format!("({literal})"))
        .collect();
    db.exec(&format!(
        "INSERT INTO {table} (id) VALUES {}",
        rows.join(",")
    ))
    .await;
}

/// Every row fails once, so that its key also goes through the failure records.
fn build_jobs_that_fail_once(db: &Db, names: &[&'static str]) -> Job {
    Job::from_names(db, names)
        .with_short_backoff()
        .with_script(|call| match call.context.attempt() {
            1 => vec![Fail("first attempt fails".into())],
            _ => vec![],
        })
}

/// The keys of one job's calls at one attempt, as text and sorted.
fn get_handled_keys(jobs: &Job, name: &str, attempt: u32) -> Vec<String> {
    let calls = jobs.get_calls().into_iter();
    let calls =
        calls.filter(|call| call.context.job() == name && call.context.attempt() == attempt);
    sort_as_strings(calls.map(|call| call.keys[0].clone()))
}

fn sort_as_strings(keys: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    let mut keys: Vec<String> = keys.into_iter().map(|key| key.to_string()).collect();
    keys.sort();
    keys
}

/// Runs a once-job that takes typed keys, and a `set` job, on two nodes.
async fn assert_keys_are_handled(
    db: &Db,
    column: &str,
    typed: &'static str,
    rows: Vec<(String, Key)>,
) {
    create_table(db, "things", column).await;
    let jobs = build_jobs_that_fail_once(db, &[typed, "key_any"]);
    let nodes = jobs.start_cluster(2).await;
    let (literals, keys): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    insert_keys(db, "things", literals).await;
    nodes[0].finish().await;
    assert_eq!(get_handled_keys(&jobs, typed, 1), sort_as_strings(&keys));
    assert_eq!(get_handled_keys(&jobs, typed, 2), sort_as_strings(&keys));
    assert_eq!(jobs.get_calls().len(), 4 * keys.len());
    assert_eq!(
        db.query_int("SELECT COUNT(*) FROM things WHERE done = 0")
            .await,
        0
    );
    if db.get_dialect() == Dialect::Postgres {
        for name in ["key_prepared", "keys_prepared"] {
            let job = Job::new(db, name);
            job.drain().await;
            let handled = job.get_calls().into_iter().flat_map(|call| call.keys);
            assert_eq!(sort_as_strings(handled), sort_as_strings(&keys));
            db.exec("UPDATE things SET done = done - 1").await;
        }
    }
}

fn build_integer_rows(keys: &[i128]) -> Vec<(String, Key)> {
    keys.iter()
        .map(|key| (key.to_string(), Key::Int(*key)))
        .collect()
}

async fn narrow_integer_keys_at_range_limits_are_handled(db: Db) {
    let widths: [(_, _, _, i64, i64); 6] = [
        (
            "key_i8",
            "SMALLINT",
            "TINYINT",
            i8::MIN.into(),
            i8::MAX.into(),
        ),
        ("key_u8", "SMALLINT", "TINYINT UNSIGNED", 0, u8::MAX.into()),
        (
            "key_i16",
            "SMALLINT",
            "SMALLINT",
            i16::MIN.into(),
            i16::MAX.into(),
        ),
        ("key_u16", "INT", "SMALLINT UNSIGNED", 0, u16::MAX.into()),
        ("key_i32", "INT", "INT", i32::MIN.into(), i32::MAX.into()),
        ("key_u32", "BIGINT", "INT UNSIGNED", 0, u32::MAX.into()),
    ];
    for (table, standard, mysql, ..) in widths {
        create_table(
            &db,
            table,
            choose_for_dialect(&db, [standard, mysql, standard]),
        )
        .await;
    }
    let jobs = build_jobs_that_fail_once(&db, &widths.map(|width| width.0));
    let nodes = jobs.start_cluster(2).await;
    let keys = |min, max| sort_as_strings([min, min + 1, 7, max - 1, max]);
    for (table, .., min, max) in widths {
        insert_keys(&db, table, keys(min, max)).await;
    }
    nodes[0].finish().await;
    for (table, .., min, max) in widths {
        assert_eq!(get_handled_keys(&jobs, table, 2), keys(min, max), "{table}");
    }
    assert_eq!(jobs.get_calls().len(), 60);
}

async fn signed_keys_at_64_bit_limits_are_handled(db: Db) {
    let (min, max) = (i64::MIN.into(), i64::MAX.into());
    assert_keys_are_handled(
        &db,
        "BIGINT",
        "key_i64",
        build_integer_rows(&[min, min + 1, -3, -2, -1, 0, 1, max - 1, max]),
    )
    .await;
}

async fn unsigned_keys_at_range_limits_are_handled(db: Db) {
    let (half, max) = (1 << 63, u64::MAX.into());
    let (column, keys) = match db.get_dialect() {
        Dialect::MySql => (
            "BIGINT UNSIGNED",
            vec![0, 1, half - 1, half, half + 1, max - 1, max],
        ),
        _ => ("BIGINT", vec![0, 1, half - 1]),
    };
    assert_keys_are_handled(&db, column, "key_u64", build_integer_rows(&keys)).await;
}

async fn text_keys_with_special_characters_are_handled(db: Db) {
    let keys = [
        "",
        " a",
        "a",
        "A",
        "it's",
        "\\",
        "\\'; --",
        "\"",
        "?",
        "$1",
        "%",
        "{1,2}",
        "NULL",
        "007",
        "7",
        "line\nbreak",
        "订单",
        "🦀",
    ];
    let column = choose_for_dialect(&db, ["TEXT", "VARCHAR(50) COLLATE utf8mb4_bin", "TEXT"]);
    assert_keys_are_handled(
        &db,
        column,
        "key_text",
        keys.map(|key| (build_text_literal(&db, key), key.into()))
            .into(),
    )
    .await;
}

async fn text_keys_with_case_insensitive_collation_are_handled(db: Db) {
    // These sort in one order by their bytes, and in another in the index.
    let keys = ["a", "B", "c", "D", "é", "F", "_", "Z"];
    let column = choose_for_dialect(
        &db,
        [
            "CHAR(5) COLLATE \"en-x-icu\"",
            "CHAR(5) CHARACTER SET latin1",
            "TEXT COLLATE NOCASE",
        ],
    );
    assert_keys_are_handled(
        &db,
        column,
        "key_text",
        keys.map(|key| (build_text_literal(&db, key), key.into()))
            .into(),
    )
    .await;
}

async fn binary_keys_with_arbitrary_bytes_are_handled(db: Db) {
    let keys: [&[u8]; 8] = [
        b"",
        b"\0",
        b"\0\0",
        b"a",
        b"a ",
        b"'\\",
        b"\xff",
        b"\xff\xfe\0",
    ];
    let column = choose_for_dialect(&db, ["BYTEA", "VARBINARY(16)", "BLOB"]);
    assert_keys_are_handled(
        &db,
        column,
        "key_bytes",
        keys.map(|key| (build_bytes_literal(&db, key), key.into()))
            .into(),
    )
    .await;
}

async fn uuid_keys_are_handled(db: Db) {
    let keys = [
        0,
        1,
        1 << 64,
        0x0123_4567_89ab_4def_8123_4567_89ab_cdef,
        u128::MAX,
    ]
    .map(Uuid::from_u128);
    let row = |key: Uuid| match db.get_dialect() {
        Dialect::Postgres => (format!("'{key}'"), key.into()),
        _ => (build_bytes_literal(&db, key.as_bytes()), key.into()),
    };
    assert_keys_are_handled(
        &db,
        choose_for_dialect(&db, ["UUID", "BINARY(16)", "BLOB"]),
        "key_uuid",
        keys.map(row).into(),
    )
    .await;
}

async fn key_that_overflows_handler_type_fails_only_its_row(db: Db) {
    create_table(&db, "key_i8", "BIGINT").await;
    insert_keys(&db, "key_i8", sort_as_strings([1, 2, 300])).await;
    let job = Job::new(&db, "key_i8").with_job_setting("max_attempts = 1");
    assert_eq!(job.drain_and_count_parked().await, 1);
    assert_eq!(job.get_handled_ids(), [1, 2]);
    assert_contains_all(&select_parked_errors(&db).await[0], &["300", "i8"]);
}

async fn key_above_length_limit_is_logged_and_does_not_block_other_rows(db: Db) {
    create_table(
        &db,
        "things",
        choose_for_dialect(&db, ["TEXT", "VARCHAR(2100) CHARACTER SET ascii", "TEXT"]),
    )
    .await;
    let keys = [
        "a".to_owned(),
        "b".repeat(2000),
        "c".repeat(2001),
        "d".to_owned(),
    ];
    insert_keys(&db, "things", keys.iter().map(|key| format!("'{key}'"))).await;
    let logs = Logs::capture(Level::WARN);
    let job = Job::new(&db, "key_text");
    let _node = job.start().await;
    wait_for_row_count(&db, "nacos_partition_ledger WHERE job <> 0", 3).await;
    logs.wait_for_line(&["key_text", "2001 bytes", "2000"])
        .await;
    assert_eq!(
        get_handled_keys(&job, "key_text", 1),
        sort_as_strings([&keys[0], &keys[1], &keys[3]])
    );
}

async fn null_key_is_refused_at_startup(db: Db) {
    db.exec("CREATE TABLE things (id BIGINT UNIQUE); INSERT INTO things VALUES (1), (NULL)")
        .await;
    assert_contains_all(
        &Job::new(&db, "key_i64").get_startup_error().await,
        &["key_i64", "`id`", "NULL"],
    );
}
