//! Keys of several columns, in every mode and command.

mod backlogs;
mod nulls;
mod types;

use nacos_partition::testing::Trial;
use serde_json::Value;

use crate::migrations::tools::{get_command_error, run_command};
use crate::support::*;

/// Like `job!`, with the table and the key among the options.
macro_rules! keyed_job {
    ($name:ident($input:ty), $($option:tt)+) => {
        #[partitioned_job($($option)+)]
        async fn $name(
            input: $input,
            State(mock): State<MockHandler>,
            context: JobContext,
        ) -> anyhow::Result<<$input as Input>::Reply> {
            mock.handle(input, context, None).await
        }
    };
}
use keyed_job;

macro_rules! line_job {
    ($name:ident($input:ty) $(, $($option:tt)+)?) => {
        keyed_job!($name($input), table = "order_lines", key = "tenant, code" $(, $($option)+)?);
    };
}

line_job!(
    lines_set((i64, String)),
    filter = "status = 0 AND amount > 0",
    set = "status = 1"
);
line_job!(lines_delete(Key), filter = "status = 1", delete);
line_job!(lines_once(Key), existing = "skip");
line_job!(lines_manual(Key), manual);
line_job!(
    lines_ordered(Key),
    filter = "status = 0",
    set = "status = 1",
    ordered_by = "tenant"
);
keyed_job!(
    lines_by_number(Key),
    table = "order_lines",
    key = "tenant, amount",
    filter = "status = 0",
    set = "status = 1"
);
keyed_job!(lines_by_tenant(Key), table = "order_lines", key = "tenant");
keyed_job!(
    lines_by_repeated_column(Key),
    table = "order_lines",
    key = "tenant, code, TENANT"
);
keyed_job!(
    lines_by_nine_columns(Key),
    table = "wide",
    key = "a, b, c, d, e, f, g, h, i"
);
keyed_job!(
    time_partitioned(Key),
    table = "events",
    key = "id, created_at",
    filter = "status = 0",
    set = "status = 1"
);

keyed_job!(
    time_partitioned_by_due(Key),
    table = "events",
    key = "id, created_at",
    filter = "status = 1",
    delete,
    due = "created_at",
    fair_by = "tenant"
);

macro_rules! task_job {
    ($name:ident($input:ty), $($option:tt)+) => {
        keyed_job!($name($input), table = "tasks", key = "tenant, due_at, id", filter = "kind = 'mail'",
            due = "due_at", due_unit = "s", fair_by = "tenant", $($option)+);
    };
}

task_job!(tasks_once(Key), once);
task_job!(tasks_round(Key), every = "1h");
task_job!(tasks_ordered(Key), once, ordered_by = "id");
task_job!(tasks_batch(Vec<Key>), delete);

impl Input for (i64, String) {
    type Reply = Outcome;

    fn into_keys_and_amount(self) -> (Vec<Key>, Option<u32>) {
        (vec![self.into()], None)
    }

    fn build_reply(mut outcomes: Vec<Outcome>) -> Outcome {
        outcomes.remove(0)
    }
}

on_every_database!(
    tuple_handler_repeats_changed_row_and_rejected_completion_blocks_no_other,
    commands_take_one_argument_for_each_part,
    groups_run_in_listed_order_under_descending_index,
    nodes_divide_integer_parts_as_owner_of_says,
    once_job_skips_existing_rows_and_detects_refilled_table,
    key_without_matching_index_or_with_null_part_is_refused,
    due_and_fair_by_on_key_columns_run_each_due_row_once_in_each_mode,
);
on_servers!(table_partitioned_by_time_is_drained);

/// `amount` is the second column of another unique index.
async fn create_lines(db: &Db, rows: &str) {
    db.exec(&format!(
        "CREATE TABLE order_lines (tenant BIGINT NOT NULL, code VARCHAR(20), amount BIGINT NOT NULL,
           status INT NOT NULL DEFAULT 0, CHECK (status = 0 OR amount <> 666));
         CREATE UNIQUE INDEX by_code ON order_lines (tenant, code DESC);
         CREATE UNIQUE INDEX by_amount ON order_lines (amount, tenant);
         INSERT INTO order_lines (tenant, code, amount) VALUES {rows}"
    ))
    .await;
    enforce_check_on_mysql_5_7(
        db,
        "order_lines",
        "is_allowed",
        "status = 0 OR amount <> 666",
    )
    .await;
}

fn list_keys(job: &Job) -> Vec<String> {
    let keys = job.get_calls().into_iter().flat_map(|call| call.keys);
    keys.map(|key| key.to_string()).collect()
}

fn list_sorted_keys(job: &Job) -> Vec<String> {
    let mut keys = list_keys(job);
    keys.sort();
    keys
}

async fn tuple_handler_repeats_changed_row_and_rejected_completion_blocks_no_other(db: Db) {
    create_lines(
        &db,
        "(1, 'a,b', 1), (1, 'c', 666), (1, 'd', 2), (2, 'a', 3), (2, 'b', 4)",
    )
    .await;
    let job = Job::new(&db, "lines_set")
        .with_short_backoff()
        .with_job_setting("max_attempts = 1")
        .with_script(|call| {
            match call.keys[0] == (2, "b").into() && call.previous_call_count == 0 {
                true => vec![Sql(
                    "UPDATE order_lines SET amount = 5 WHERE amount = 4".into()
                )],
                false => Vec::new(),
            }
        });
    assert_eq!(job.drain_and_count_parked().await, 1);
    let mut keys = Vec::from_iter(
        job.get_calls()
            .iter()
            .map(|it| it.context.idempotency_key()),
    );
    keys.sort();
    let expected = ["1,a%2Cb", "1,c", "1,d", "2,a", "2,b", "2,b"];
    assert_eq!(
        keys,
        expected.map(|key| format!("order_lines:lines_set:{key}"))
    );

    let mock = MockHandler::clone(&Job::new(&db, "lines_delete"));
    let trial = Trial::new("lines_delete", db.get_url()).state(mock).run();
    let outcomes = run_with_timeout("the trial ends", trial).await.unwrap();
    assert_eq!(
        (outcomes.len(), &outcomes[&(1, "a,b").into()]),
        (4, &Outcome::Done)
    );
    assert_eq!(db.query_ints("SELECT amount FROM order_lines").await, [666]);
}

async fn commands_take_one_argument_for_each_part(db: Db) {
    create_lines(&db, "(-1, 'a b', 1), (1, 'c', 2), (2, 'd', 3), (2, 'e', 4)").await;
    let park_first_calls = |call: &Call| match call.previous_call_count {
        0 if call.keys[0] != (2, "e").into() => vec![Return(Outcome::park("no"))],
        _ => Vec::new(),
    };
    let job = Job::new(&db, "lines_manual").with_script(park_first_calls);
    let _node = job.start().await;
    run_command(&db, &["trigger", "lines_manual"]).await;
    wait_for_row_count(
        &db,
        "nacos_partition_rounds WHERE parked = 3 AND done = 1",
        1,
    )
    .await;
    let list = run_command(&db, &["parked", "lines_manual", "--json"]).await;
    let list: Value = serde_json::from_str(&list).unwrap();
    assert_eq!(list["rows"][0]["key"], "-1 'a b'");
    let explanation = run_command(&db, &["explain", "lines_manual", "-1", "a b"]).await;
    assert_contains_all(&explanation, &["-1 'a b'", "parked"]);
    let error = get_command_error(&db, &["explain", "lines_manual", "1"]).await;
    assert_contains_all(&error, &["`tenant, code`", "2 parts"]);
    run_command(&db, &["skip", "lines_manual", "--round", "1", "2", "d"]).await;
    run_command(
        &db,
        &[
            "retry",
            "lines_manual",
            "--round",
            "1",
            "-1",
            "a b",
            "1",
            "c",
        ],
    )
    .await;
    wait_for_row_count(
        &db,
        "nacos_partition_rounds WHERE done = 3 AND skipped = 1",
        1,
    )
    .await;
    let expected = ["-1 'a b'", "-1 'a b'", "1 c", "1 c", "2 d", "2 e"];
    assert_eq!(list_sorted_keys(&job), expected);
}

async fn groups_run_in_listed_order_under_descending_index(db: Db) {
    create_lines(&db, "(1, 'c', 1), (1, 'a', 2), (1, 'b', 3), (1, 'd', 4)").await;
    let job =
        Job::new(&db, "lines_ordered").with_script(|call| match call.keys[0] == (1, "b").into() {
            true => vec![Return(Outcome::park("no"))],
            false => Vec::new(),
        });
    let _node = job.start().await;
    wait_for_row_count(&db, "nacos_partition_failures", 1).await;
    run_command(&db, &["skip", "lines_ordered", "1", "b"]).await;
    wait_for_row_count(&db, "order_lines WHERE status = 1", 3).await;
    assert_eq!(list_keys(&job), ["1 a", "1 b", "1 c", "1 d"]);
}

async fn nodes_divide_integer_parts_as_owner_of_says(db: Db) {
    let limits = format!("({}, 'a', {}), (-5, 'b', -7)", i64::MAX, i64::MIN + 1);
    create_lines(&db, &limits).await;
    let columns = [
        ("tenant", "n % 2"),
        ("code", "n"),
        ("amount", "1000 + n % 300 + n % 2 * 400"),
    ];
    db.insert_series("order_lines", 1..=300, &columns).await;
    db.exec("UPDATE order_lines SET status = 2").await;
    let job = Job::new(&db, "lines_by_number").with_capacity_for(200);
    let nodes = job.start_cluster(3).await;
    db.exec("UPDATE order_lines SET status = 0").await;
    wait_for_row_count(&db, "order_lines WHERE status = 1", 302).await;
    let calls = job.get_calls();
    assert_eq!(calls.len(), 302);
    for node in &nodes {
        let is_on_node = |call: &&Call| call.context.node() == node.get_name();
        assert!(calls.iter().filter(is_on_node).count() > 60);
    }
    for call in calls {
        let owner = nodes[0].owner_of(job.get_name(), call.keys[0].clone());
        assert_eq!(owner.unwrap().id.to_string(), call.context.node());
    }
}

async fn once_job_skips_existing_rows_and_detects_refilled_table(db: Db) {
    create_lines(&db, "(1, 'a b', 1), (2, 'a', 2), (3, 'a', 3)").await;
    let job = Job::new(&db, "lines_once");
    job.drain().await;
    db.exec("INSERT INTO order_lines VALUES (1, 'b', 4, 0)")
        .await;
    job.drain().await;
    assert_eq!(list_keys(&job), ["1 b"]);
    db.exec(
        "DELETE FROM order_lines; INSERT INTO order_lines VALUES (1, 'a b', 8, 0), (2, 'a', 9, 0)",
    )
    .await;
    let _node = job.start().await;
    wait_for_row_count(
        &db,
        "nacos_partition_jobs WHERE paused LIKE '%refilled%'",
        1,
    )
    .await;
}

async fn key_without_matching_index_or_with_null_part_is_refused(db: Db) {
    create_lines(&db, "(1, NULL, 1)").await;
    db.exec("CREATE TABLE wide (a INT, b INT, c INT, d INT, e INT, f INT, g INT, h INT, i INT)")
        .await;
    let cases: [(_, &[_]); 4] = [
        (
            "lines_by_tenant",
            &[
                "`tenant`",
                "key = \"amount, tenant\"",
                "key = \"tenant, code\"",
                "by_code",
            ],
        ),
        ("lines_by_repeated_column", &["`tenant` twice"]),
        ("lines_by_nine_columns", &["9 columns", "limit is 8"]),
        ("lines_once", &["`tenant, code`", "NULL"]),
    ];
    for (name, expected) in cases {
        assert_contains_all(&Job::new(&db, name).get_startup_error().await, expected);
    }
}

async fn table_partitioned_by_time_is_drained(db: Db) {
    let columns = "tenant INT, status INT NOT NULL DEFAULT 0, PRIMARY KEY (id, created_at)";
    db.exec(&match db.get_dialect() {
        Dialect::Postgres => format!(
            "CREATE TABLE events (id BIGINT, created_at TIMESTAMPTZ, {columns}) PARTITION BY RANGE (created_at);
             CREATE TABLE old PARTITION OF events FOR VALUES FROM (MINVALUE) TO ('2027-01-01');
             CREATE TABLE new PARTITION OF events DEFAULT"
        ),
        _ => format!(
            "CREATE TABLE events (id BIGINT, created_at DATETIME(3), {columns})
             PARTITION BY RANGE COLUMNS (created_at)
             (PARTITION old VALUES LESS THAN ('2027-01-01'), PARTITION new VALUES LESS THAN (MAXVALUE))"
        ),
    })
    .await;
    for time in ["'2026-06-01 12:00:00.25'", "'2999-06-01 12:00:00'"] {
        let columns = [("id", "n"), ("created_at", time), ("tenant", "n % 3")];
        db.insert_series("events", 1..=400, &columns).await;
    }
    let job = Job::new(&db, "time_partitioned");
    job.drain().await;
    assert_eq!(job.get_calls().len(), 800);
    assert_eq!(db.query_int("SELECT SUM(status) FROM events").await, 800);

    // All due times are equal, so each listing continues after a key.
    let job = Job::new(&db, "time_partitioned_by_due");
    job.drain().await;
    assert_eq!(job.get_calls().len(), 400);
    assert_eq!(db.query_int("SELECT COUNT(*) FROM events").await, 400);

    // It has the order of the due times, but it also holds the finished rows.
    db.exec("CREATE INDEX by_time ON events (created_at, id)")
        .await;
    assert_contains_all(
        &create_suggested_indexes(&db).await,
        &["no index serves `due`", "no index serves `fair_by`"],
    );
}

/// Runs each `CREATE INDEX` that `doctor` prints, asserts that it then prints none, and returns its first report.
async fn create_suggested_indexes(db: &Db) -> String {
    let report = run_command(db, &["doctor"]).await;
    for statement in report.lines().filter(|line| line.contains("CREATE INDEX")) {
        db.exec(statement).await;
    }
    let second_report = run_command(db, &["doctor"]).await;
    assert!(!second_report.contains("CREATE INDEX"), "{second_report}");
    report
}

/// The tenant and the due time are parts of the key, whose index has another order than `key`.
async fn due_and_fair_by_on_key_columns_run_each_due_row_once_in_each_mode(db: Db) {
    let names = ["tasks_once", "tasks_round", "tasks_ordered", "tasks_batch"];
    db.exec(
        "CREATE TABLE tasks (tenant VARCHAR(9) NOT NULL, id INT NOT NULL, due_at BIGINT NOT NULL,
           kind TEXT, PRIMARY KEY (id, due_at, tenant))",
    )
    .await;
    // The due rows have one time, and span two listings.
    let columns = [
        ("tenant", "CASE WHEN n % 100 = 0 THEN 'a b' ELSE 'z' END"),
        ("id", "n"),
        ("due_at", "CASE WHEN n > 1100 THEN 4000000000 ELSE 1000 END"),
        ("kind", "'mail'"),
    ];
    db.insert_series("tasks", 1..=1200, &columns).await;
    let expected = Vec::from_iter((1..=1100).map(|id| {
        let tenant = if id % 100 == 0 { "a b" } else { "z" };
        Key::from((tenant, 1000, id))
    }));
    for name in names {
        let job = Job::new(&db, name);
        let trial = Trial::new(name, db.get_url()).state(MockHandler::clone(&job));
        let outcomes = run_with_timeout("the trial ends", trial.run()).await;
        assert_eq!(outcomes.unwrap().len(), expected.len(), "{name}");
        let mut keys = Vec::from_iter(job.get_calls().into_iter().flat_map(|call| call.keys));
        keys.sort_by_key(|key| key.parts()[2].clone());
        assert_eq!(keys, expected, "{name}");
        // The other modes run with the indexes.
        if name == "tasks_once" {
            job.drain().await;
            create_suggested_indexes(&db).await;
        }
    }
    assert_eq!(db.query_int("SELECT MIN(id) FROM tasks").await, 1101);
}
