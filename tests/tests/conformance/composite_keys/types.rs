//! Each column type as a key, as a part of one, and as `ordered_by`.

use std::collections::BTreeSet;

use nacos_partition_tests::Dialect::{MySql, Postgres, Sqlite};

use super::*;

/// Each table has a job with a ledger, and one with `set`.
macro_rules! table_jobs {
    ($table:tt, $key:tt: $once:ident, $set:ident) => {
        keyed_job!($once(Vec<Key>), table = $table, key = $key, batch_size = 7);
        keyed_job!(
            $set(Key),
            table = $table,
            key = $key,
            filter = "status = 0",
            set = "status = 1"
        );
    };
}

table_jobs!("singles", "a": singles_once, singles_set);
table_jobs!("pairs", "a, b": pairs_once, pairs_set);
table_jobs!("reversed", "a, b": reversed_once, reversed_set);
keyed_job!(pairs_round(Key), table = "pairs", key = "a, b", manual);
keyed_job!(
    pairs_by_a(Key),
    table = "pairs",
    key = "a, b",
    filter = "b <= 2",
    once,
    ordered_by = "a"
);
keyed_job!(
    pairs_by_b(Key),
    table = "pairs",
    key = "a, b",
    filter = "b <= 2",
    once,
    ordered_by = "b"
);

macro_rules! transactional_jobs {
    ($connection:ty: $($name:ident($input:ty) on $filter:tt $set:tt),+) => {$(
        #[partitioned_job(table = "reversed", key = "a, b", filter = $filter, set = $set)]
        async fn $name(
            keys: $input,
            _tx: &mut $connection,
            context: JobContext,
            State(mock): State<MockHandler>,
        ) {
            mock.record(keys, context);
        }
    )+};
    ($connection:ty: $single:ident, $batch:ident) => {
        transactional_jobs!($connection:
            $single(Key) on "status = 1 AND b = 1" "status = 2",
            $batch(Vec<Key>) on "status = 1 AND b > 1" "status = 2");
    };
}

transactional_jobs!(sqlx::PgConnection: pair_postgres, pairs_postgres);
transactional_jobs!(sqlx::MySqlConnection: pair_mysql, pairs_mysql);
transactional_jobs!(sqlx::SqliteConnection: pair_sqlite, pairs_sqlite);

on_every_database!(each_key_type_is_handled_once_and_in_the_order_of_the_database);
nacos_partition_tests::on_databases!([mysql]: enum_label_added_at_run_time_is_handled);

/// More than a list of keys has groups before it takes another form.
const ROWS_PER_VALUE: i64 = 70;

/// A column type, and its values in ascending order: each as a literal, and as its key displays.
type TypeCase = (&'static str, &'static [(&'static str, &'static str)]);

const DECIMALS: TypeCase = (
    "DECIMAL(20,0)",
    &[
        ("-99999999999999999999", "-99999999999999999999"),
        ("9", "9"),
        ("99999999999999999998", "99999999999999999998"),
        ("99999999999999999999", "99999999999999999999"),
    ],
);
const LABELS: &[(&str, &str)] = &[
    ("'z'", "z"),
    ("'it''s'", "it's"),
    ("'2'", "2"),
    ("'a'", "a"),
];
const DATES: TypeCase = (
    "DATE",
    &[
        ("'1999-12-31'", "1999-12-31"),
        ("'2000-01-10'", "2000-01-10"),
    ],
);
const DATE_TIMES: &[(&str, &str)] = &[
    ("'2026-03-29 02:30:00'", "2026-03-29T02:30:00"),
    ("'2026-03-29 02:30:00.000010'", "2026-03-29T02:30:00.00001"),
];

/// The first two are the same time on the clocks of Berlin.
const POSTGRES_INSTANTS: &[(&str, &str)] = &[
    ("'0044-03-15 00:00+00 BC'", "0044-03-15T00:00:00 BCZ"),
    ("'2026-10-25 00:30+00'", "2026-10-25T00:30:00Z"),
    ("'2026-10-25 01:30+00'", "2026-10-25T01:30:00Z"),
    ("'infinity'", "infinityZ"),
];
const MYSQL_INSTANTS: &[(&str, &str)] = &[
    ("'2026-10-25 00:30:00'", "2026-10-25T00:30:00Z"),
    ("'2026-10-25 01:15:00.5'", "2026-10-25T01:15:00.5Z"),
    ("'2026-10-25 01:30:00'", "2026-10-25T01:30:00Z"),
    ("'2026-11-01 00:00:00'", "2026-11-01T00:00:00Z"),
];
const VARIANTS: &[(&str, &str)] = &[("'text'", "text"), ("X'00ff'", "00ff"), ("X'ff00'", "ff00")];

fn list_type_cases(dialect: Dialect) -> Vec<TypeCase> {
    match dialect {
        Postgres => vec![
            DECIMALS,
            DATES,
            ("label", LABELS),
            (
                "TIME",
                &[("'00:00:00.5'", "00:00:00.5"), ("'24:00'", "24:00:00")],
            ),
            ("TIMESTAMP", DATE_TIMES),
            ("TIMESTAMPTZ", POSTGRES_INSTANTS),
            ("BYTEA", &[("''", ""), (r"'\xff00'", "ff00")]),
            (
                "CHAR(5) COLLATE \"C\"",
                &[("'B,\"'", "B,\""), ("'NULL'", "NULL"), ("'é'", "é")],
            ),
        ],
        MySql => vec![
            DECIMALS,
            DATES,
            ("ENUM('z', 'it''s', '2', 'a')", LABELS),
            (
                "TIME(1)",
                &[
                    ("'-10:00:00'", "-10:00:00"),
                    ("'100:00:00.5'", "100:00:00.5"),
                ],
            ),
            ("DATETIME(6)", DATE_TIMES),
            // Without a default, MySQL 5.7 would set it at each update.
            ("TIMESTAMP(3) DEFAULT '2000-01-01'", MYSQL_INSTANTS),
            ("VARBINARY(4)", &[("''", ""), ("X'ff00'", "ff00")]),
            (
                "VARCHAR(5) CHARACTER SET latin1",
                &[("'a'", "a"), ("'é'", "é"), ("'Z'", "Z")],
            ),
        ],
        Sqlite => vec![
            ("DECIMAL(20,0)", &[("-5", "-5"), ("9", "9"), ("10", "10")]),
            (
                "DATETIME",
                &[
                    ("1700000000", "1700000000"),
                    ("'2027-01-08 10:00'", "2027-01-08 10:00"),
                ],
            ),
            ("UUID", VARIANTS),
            ("uuid_text", VARIANTS),
            ("TEXT COLLATE NOCASE", &[("'a'", "a"), ("'B'", "B")]),
        ],
    }
}

async fn each_key_type_is_handled_once_and_in_the_order_of_the_database(db: Db) {
    let dialect = db.get_dialect();
    if dialect == MySql {
        load_berlin_zone(&db).await;
    }
    for case in list_type_cases(dialect) {
        check_type(&Db::new(dialect).await, case).await;
    }
}

/// A test server has no time zone tables. These are the rules for 2026, which other tests leave alone.
async fn load_berlin_zone(db: &Db) {
    db.exec(
        "INSERT IGNORE INTO mysql.time_zone VALUES (4242, 'N');
         INSERT IGNORE INTO mysql.time_zone_transition_type
           VALUES (4242, 0, 3600, 0, 'CET'), (4242, 1, 7200, 1, 'CEST');
         INSERT IGNORE INTO mysql.time_zone_transition VALUES (4242, 1774746000, 1), (4242, 1792890000, 0);
         INSERT IGNORE INTO mysql.time_zone_name VALUES ('Europe/Busingen', 4242)",
    )
    .await;
}

async fn create_tables(db: &Db, (column_type, values): TypeCase) {
    if db.get_dialect() == Postgres {
        db.exec("CREATE TYPE label AS ENUM ('z', 'it''s', '2', 'a')")
            .await;
    }
    for (table, index) in [
        ("singles", "a"),
        ("pairs", "a, b"),
        ("reversed", "b, a DESC"),
    ] {
        db.exec(&format!(
            "CREATE TABLE {table} (a {column_type} NOT NULL, b INT NOT NULL, status INT NOT NULL DEFAULT 0);
             CREATE UNIQUE INDEX {table}_key ON {table} ({index})"
        ))
        .await;
        let last = if table == "singles" {
            1
        } else {
            ROWS_PER_VALUE
        };
        let rows = values
            .iter()
            .flat_map(|(a, _)| (1..=last).map(move |b| format!("({a}, {b})")));
        let rows = Vec::from_iter(rows).join(",");
        db.exec(&format!("INSERT INTO {table} (a, b) VALUES {rows}"))
            .await;
    }
}

async fn check_type(db: &Db, case @ (column_type, values): TypeCase) {
    create_tables(db, case).await;
    let [single, batch] = choose_for_dialect(
        db,
        [
            ["pair_postgres", "pairs_postgres"],
            ["pair_mysql", "pairs_mysql"],
            ["pair_sqlite", "pairs_sqlite"],
        ],
    );
    let all_rows = 1..=ROWS_PER_VALUE;
    let expectations = [
        ("singles_once", 0..=0),
        ("singles_set", 0..=0),
        ("pairs_once", all_rows.clone()),
        ("pairs_set", all_rows.clone()),
        ("pairs_round", all_rows.clone()),
        ("pairs_by_a", 1..=2),
        ("pairs_by_b", 1..=2),
        ("reversed_once", all_rows.clone()),
        ("reversed_set", all_rows),
        (single, 1..=1),
        (batch, 2..=ROWS_PER_VALUE),
    ];
    // Some keys also go through the failure records.
    let fails_once = |call: &Call| {
        let is_chosen = call.keys[0]
            .parts()
            .get(1)
            .is_none_or(|b| *b == Key::Int(3));
        is_chosen && call.context.job().ends_with("set") && call.context.attempt() == 1
    };
    let mut job = Job::from_names(db, &expectations.clone().map(|(name, _)| name))
        .with_short_backoff()
        .with_script(move |call| Vec::from_iter(fails_once(call).then(|| Fail("no".into()))));
    if db.get_dialect() != Sqlite {
        job = job.with_setting("database.timezone = 'Europe/Busingen'");
    }
    let node = job.start().await;
    run_command(db, &["trigger", "pairs_round"]).await;
    let row_count = values.len() as i64 * ROWS_PER_VALUE;
    let conditions = [
        ("reversed WHERE status = 2", row_count),
        ("pairs WHERE status = 1", row_count),
        ("singles WHERE status = 1", values.len() as i64),
        ("nacos_partition_rounds", 1),
        (
            "nacos_partition_ledger WHERE job <> 0 AND round_no = 0",
            2 * row_count + 5 * values.len() as i64,
        ),
    ];
    eprintln!("checking {column_type}");
    for (source, count) in conditions {
        wait_for_row_count(db, source, count).await;
    }
    node.stop().await;

    let calls = job.get_calls();
    let list_parts = |name| {
        let calls = calls
            .iter()
            .filter(|it| it.context.job() == name && !fails_once(it));
        let keys = calls.flat_map(|call| &call.keys);
        Vec::from_iter(keys.map(|key| {
            let b = key
                .parts()
                .get(1)
                .map_or(0, |b| b.to_string().parse().unwrap());
            (key.parts()[0].to_string(), b)
        }))
    };
    for (name, range) in expectations {
        let expected = values
            .iter()
            .flat_map(|(_, a)| range.clone().map(|b| (a.to_string(), b)));
        let mut actual = list_parts(name);
        actual.sort();
        assert_eq!(
            actual,
            Vec::from_iter(BTreeSet::from_iter(expected)),
            "{name} on {column_type}"
        );
    }
    let group = list_parts("pairs_by_b")
        .into_iter()
        .filter(|(_, b)| *b == 1);
    let order = Vec::from_iter(group.map(|(a, _)| a));
    assert_eq!(
        order,
        Vec::from_iter(values.iter().map(|it| it.1)),
        "{column_type}"
    );
}

async fn enum_label_added_at_run_time_is_handled(db: Db) {
    create_tables(&db, ("ENUM('z', 'a')", &[("'z'", "z"), ("'a'", "a")])).await;
    let job = Job::new(&db, "pairs_round");
    let _node = job.start().await;
    db.exec(
        "ALTER TABLE pairs MODIFY a ENUM('z', 'n', 'a', 'b', 'c', 'd', 'e') NOT NULL;
         INSERT INTO pairs (a, b) VALUES ('n', 1), ('d', 1), ('e', 1)",
    )
    .await;
    run_command(&db, &["trigger", "pairs_round"]).await;
    let closed = format!(
        "nacos_partition_rounds WHERE done = {}",
        2 * ROWS_PER_VALUE + 3
    );
    wait_for_row_count(&db, &closed, 1).await;
}
