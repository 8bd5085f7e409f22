//! The default check for rows that change during their handler.

use nacos_partition::testing::Trial;
use sqlx::{ColumnIndex, Decode, FromRow, Row, Type};

use crate::support::*;

#[derive(FromRow)]
struct Renamed {
    #[sqlx(flatten)]
    order: Order,
    #[sqlx(rename = "account", default)]
    _owner: Option<i64>,
}

/// Panics on a value of another type.
struct Manual(Order);

impl<'r, R: Row> FromRow<'r, R> for Manual
where
    &'r str: ColumnIndex<R>,
    i64: Decode<'r, R::Database> + Type<R::Database>,
{
    fn from_row(row: &'r R) -> sqlx::Result<Self> {
        let (id, amount) = (row.get("id"), row.get::<i64, _>("amount") as u32);
        Ok(Self(Order { id, amount }))
    }
}

/// Ignores every decoding error.
struct Lenient(Order);

impl<'r, R: Row> FromRow<'r, R> for Lenient
where
    &'r str: ColumnIndex<R>,
    i64: Decode<'r, R::Database> + Type<R::Database>,
{
    fn from_row(row: &'r R) -> sqlx::Result<Self> {
        let get_value = |name| row.try_get::<i64, _>(name).unwrap_or_default();
        let (id, amount) = (get_value("id"), get_value("amount") as u32);
        Ok(Self(Order { id, amount }))
    }
}

/// Implemented for each driver's row, as hand-written types usually are. No test value makes it
/// fail on `amount`.
struct Concrete(Order);

macro_rules! impl_concrete {
    ($($row:ty),+) => {$(
        impl FromRow<'_, $row> for Concrete {
            fn from_row(row: &$row) -> sqlx::Result<Self> {
                let id = row.try_get("id")?;
                let amount = row.try_get::<i64, _>("amount").unwrap_or_default() as u32;
                Ok(Self(Order { id, amount }))
            }
        }
    )+};
}

impl_concrete!(
    sqlx::postgres::PgRow,
    sqlx::mysql::MySqlRow,
    sqlx::sqlite::SqliteRow
);

struct Pair(Order);

impl<'r, R: Row> FromRow<'r, R> for Pair
where
    (i64, i64): FromRow<'r, R>,
{
    fn from_row(row: &'r R) -> sqlx::Result<Self> {
        let (id, amount) = <(i64, i64)>::from_row(row)?;
        let amount = amount as u32;
        Ok(Self(Order { id, amount }))
    }
}

macro_rules! order_inputs {
    ($($type:ty => $field:tt),+) => {$(
        impl Input for $type {
            type Reply = Outcome;
            fn into_keys_and_amount(self) -> (Vec<Key>, Option<u32>) {
                self.$field.into_keys_and_amount()
            }
            fn build_reply(outcomes: Vec<Outcome>) -> Outcome {
                Order::build_reply(outcomes)
            }
        }
    )+};
}

order_inputs!(Renamed => order, Manual => 0, Lenient => 0, Concrete => 0, Pair => 0);

macro_rules! set_job {
    ($name:ident($input:ty) $(, $($option:tt)+)?) => {
        job!($name($input), filter = "status = 'new'", set = "status = 'done'" $(, $($option)+)?);
    };
}

set_job!(changed_struct(Order));
set_job!(changed_batch(Vec<Order>), batch_size = 1000);
set_job!(changed_group(Order), ordered_by = "status");
set_job!(changed_round(Order), every = "1h");
set_job!(changed_renamed(Renamed));
set_job!(changed_manual(Manual));
set_job!(changed_lenient(Lenient));
set_job!(changed_concrete(Concrete));
set_job!(changed_tuple(Pair), columns = "id, amount, account");
set_job!(changed_ignored(Order), repeat_if_changed = false);
set_job!(
    changed_volatile(Renamed),
    columns = "id, amount + 0 AS amount, CASE WHEN RANDOM() > 0.5 THEN id END AS account"
);
set_job!(
    changed_volatile_mysql(Renamed),
    columns = "id, amount + 0 AS amount, CAST(UUID_SHORT() % 1000 AS SIGNED) AS account"
);
job!(changed_delete(Order), filter = "status = 'new'", delete);
job!(
    changed_key(i64),
    filter = "status = 'new' AND amount > 0",
    set = "status = 'done'"
);
job!(
    changed_value(i64),
    filter = "status = 'new' AND (val IS NULL OR id > 0)",
    set = "status = 'done'"
);

#[partitioned_job(table = "orders", key = "id", filter = "status = 'new'", delete)]
fn changed_blocking(order: Order, State(mock): State<MockHandler>, context: JobContext) {
    let call = mock.handle(order, context, None);
    tokio::runtime::Handle::current().block_on(call).unwrap();
}

on_every_database!(
    trial_reports_changed_row_as_later_and_leaves_it_pending,
    only_row_whose_compared_column_changed_runs_again,
    edits_in_large_batches_repeat_only_the_changed_rows,
    edit_of_any_column_type_is_detected,
    dropped_compared_column_does_not_stop_the_job,
    column_added_while_the_node_runs_is_compared,
    changed_row_is_completed_without_a_repeat_once_the_check_is_disabled,
    handler_that_writes_its_own_row_pauses_the_job_before_any_repeat,
    row_that_keeps_changing_backs_off_and_uses_no_attempt,
    rejected_row_runs_again_only_after_an_edit_of_a_compared_column,
);

/// Runs `job` on new rows 1 to 3. The first call for each row makes the assignment at its index.
async fn run_with_edits(db: &Db, job: Job, assignments: [&str; 3]) -> Job {
    let assignments = assignments.map(String::from);
    let job = job.with_short_backoff().with_script(move |call| {
        let build_edit = |id: i64| {
            let assignment = &assignments[id as usize - 1];
            Sql(format!("UPDATE orders SET {assignment} WHERE id = {id}"))
        };
        let edits = call.get_ids().into_iter().map(build_edit);
        edits.filter(|_| call.previous_call_count == 0).collect()
    });
    job.drain().await;
    assert_eq!(select_order_ids(db, "status = 'new'").await, [0; 0]);
    job
}

async fn only_row_whose_compared_column_changed_runs_again(db: Db) {
    create_empty_orders(&db).await;
    let volatile = [
        "changed_volatile",
        "changed_volatile_mysql",
        "changed_volatile",
    ];
    for (name, expected) in [
        ("changed_struct", &[1, 2, 2, 3][..]),
        ("changed_group", &[1, 2, 2, 3]),
        ("changed_round", &[1, 2, 2, 3]),
        ("changed_delete", &[1, 2, 2, 3]),
        ("changed_blocking", &[1, 2, 2, 3]),
        ("changed_manual", &[1, 2, 2, 3]),
        ("changed_tuple", &[1, 2, 2, 3]),
        ("changed_key", &[1, 2, 2, 3]),
        (choose_for_dialect(&db, volatile), &[1, 2, 2, 3]),
        ("changed_renamed", &[1, 2, 2, 3, 3]),
        ("changed_lenient", &[1, 2, 2, 3, 3]),
        ("changed_concrete", &[1, 2, 2, 3, 3]),
        ("changed_ignored", &[1, 2, 3]),
    ] {
        insert_orders(&db, 1..=3).await;
        let edits = ["amount = 10", "amount = 99", "account = 0"];
        let job = run_with_edits(&db, Job::new(&db, name), edits).await;
        assert_eq!(job.get_handled_ids(), expected, "{name}");
        if let [_, second] = &job.get_calls_for(2)[..] {
            assert_eq!(second.amount.unwrap_or(99), 99, "{name}");
            assert_eq!(second.context.attempt(), 1, "{name}");
        }
        db.exec("DELETE FROM orders").await;
    }
}

async fn edits_in_large_batches_repeat_only_the_changed_rows(db: Db) {
    create_orders(&db, 1..=5000).await;
    let job = Job::new(&db, "changed_batch")
        .with_short_backoff()
        .with_script(|call| match call.get_ids().contains(&4000) {
            true => vec![Sql(format!(
                "UPDATE orders SET amount = CASE id WHEN 4000 THEN 99 ELSE amount END, account = 1 \
                 WHERE id >= {}",
                call.get_id()
            ))],
            false => Vec::new(),
        });
    job.drain().await;
    let mut expected = collect_ids(1..=5000);
    expected.insert(4000, 4000);
    assert_eq!(job.get_handled_ids(), expected);
}

async fn edit_of_any_column_type_is_detected(db: Db) {
    let postgres = [
        ["json", r#"'{"a": 1}'"#, r#"'{"a": 2}'"#],
        ["float8", "0.3", "0.1::float8 + 0.2::float8"],
        ["bytea", "''", r"'\x00'"],
        ["int8", "1", "4294967296"],
        [
            "timestamptz",
            "'2026-01-01'",
            "'2026-01-01 00:00:00.000001'",
        ],
        ["text[]", "'{}'", "'{NULL}'"],
    ];
    let mysql = [
        ["JSON", r#"'{"a": 1}'"#, r#"'{"a": 2}'"#],
        ["FLOAT", "1234567", "1234568"],
        ["BLOB", "''", "X'00'"],
        ["VARCHAR(9) COLLATE utf8mb4_general_ci", "'a'", "'A'"],
        ["BIT(8)", "0", "1"],
        ["POINT", "POINT(0, 0)", "POINT(0, 1)"],
    ];
    let sqlite = [
        ["TEXT COLLATE NOCASE", "'a'", "'A'"],
        ["REAL", "0.3", "0.1 + 0.2"],
        ["BLOB", "X'0001'", "X'0002'"],
        ["TEXT", "'a' || char(0, 1)", "'a' || char(0, 2)"],
        ["BLOB", "1", "'1'"],
        ["TEXT", "''", "'NULL'"],
    ];
    create_empty_orders(&db).await;
    for [data_type, old, new] in choose_for_dialect(&db, [postgres, mysql, sqlite]) {
        db.exec(&format!("ALTER TABLE orders ADD COLUMN val {data_type}"))
            .await;
        insert_orders(&db, 1..=3).await;
        db.exec(&format!("UPDATE orders SET val = {old}")).await;
        let edits = [old, new, "NULL"].map(|value| format!("val = {value}"));
        let edits = edits.each_ref().map(String::as_str);
        let job = run_with_edits(&db, Job::new(&db, "changed_value"), edits).await;
        assert_eq!(job.get_handled_ids(), [1, 2, 2, 3, 3], "{data_type}");
        db.exec("DELETE FROM orders; ALTER TABLE orders DROP COLUMN val")
            .await;
    }
}

async fn dropped_compared_column_does_not_stop_the_job(db: Db) {
    create_orders(&db, 1..=1).await;
    let job = Job::new(&db, "changed_renamed");
    let node = job.start().await;
    wait_for_pending_ids(&db, &[]).await;
    db.exec("ALTER TABLE orders DROP COLUMN account").await;
    insert_orders(&db, 2..=2).await;
    node.finish().await;
    assert_eq!(job.get_handled_ids(), [1, 2]);
}

async fn column_added_while_the_node_runs_is_compared(db: Db) {
    create_orders(&db, 1..=1).await;
    db.exec("ALTER TABLE orders DROP COLUMN account").await;
    let job = Job::new(&db, "changed_renamed")
        .with_short_backoff()
        .with_first_call(2, || {
            vec![Sql("UPDATE orders SET account = 7 WHERE id = 2".into())]
        });
    let node = job.start().await;
    wait_for_pending_ids(&db, &[]).await;
    db.exec("ALTER TABLE orders ADD COLUMN account BIGINT")
        .await;
    insert_orders(&db, 2..=2).await;
    node.finish().await;
    assert_eq!(job.get_handled_ids(), [1, 2, 2]);
}

async fn changed_row_is_completed_without_a_repeat_once_the_check_is_disabled(db: Db) {
    create_orders(&db, 1..=1).await;
    let old_job = Job::new(&db, "changed_struct")
        .with_job_setting("backoff = '1h..2h'")
        .with_script(build_own_row_update);
    let node = old_job.start().await;
    wait_for_row_count(&db, "nacos_partition_failures WHERE pauses = 1", 1).await;
    node.stop().await;
    // The second job inherits the record, as a new version of the first would.
    let new_job = Job::new(&db, "changed_ignored");
    db.exec("UPDATE orders SET status = 'held'").await;
    new_job.drain().await;
    db.exec(
        "UPDATE nacos_partition_failures SET next_at = 0,
           job = (SELECT id FROM nacos_partition_jobs WHERE definition LIKE '%changed_ignored%');
         UPDATE orders SET status = 'new'",
    )
    .await;
    new_job.drain().await;
    assert_eq!(new_job.get_handled_ids(), [0; 0]);
    assert_eq!(select_order_ids(&db, "status = 'done'").await, [1]);
}

fn build_own_row_update(call: &Call) -> Vec<Step> {
    let id = call.get_id();
    vec![Sql(format!(
        "UPDATE orders SET amount = amount + 1 WHERE id = {id}"
    ))]
}

async fn handler_that_writes_its_own_row_pauses_the_job_before_any_repeat(db: Db) {
    create_orders(&db, 1..=40).await;
    let job = Job::new(&db, "changed_struct")
        .with_job_setting("concurrency = 4")
        .with_script(build_own_row_update);
    let node = job.start().await;
    let result = run_with_timeout("the job pauses", node.run_until_done()).await;
    let message = result.unwrap_err().to_string();
    assert_contains_all(&message, &["paused", "`repeat_if_changed = false`"]);
    assert_eq!(select_order_ids(&db, "amount > 11").await, [0; 0]);
}

async fn row_that_keeps_changing_backs_off_and_uses_no_attempt(db: Db) {
    create_orders(&db, 1..=1).await;
    let job = Job::new(&db, "changed_struct")
        .with_job_setting("backoff = '20ms..1h'")
        .with_job_setting("max_attempts = 1")
        .with_script(build_own_row_update);
    let _node = job.start().await;
    // Jitter subtracts at most half of the fifth delay, 320 ms.
    let condition = "pauses >= 5 AND attempts = 0 AND next_at - failed_at >= 160";
    wait_for_row_count(
        &db,
        &format!("nacos_partition_failures WHERE {condition}"),
        1,
    )
    .await;
}

async fn rejected_row_runs_again_only_after_an_edit_of_a_compared_column(db: Db) {
    db.exec(
        "CREATE TABLE orders (id BIGINT PRIMARY KEY, status VARCHAR(20), amount BIGINT,
           account BIGINT, CHECK (status = 'new' OR amount + account > 10));
         INSERT INTO orders VALUES (1, 'new', 10, 0), (2, 'new', 10, 0)",
    )
    .await;
    enforce_check_on_mysql_5_7(
        &db,
        "orders",
        "is_funded",
        "status = 'new' OR amount + account > 10",
    )
    .await;
    let job = Job::new(&db, "changed_struct")
        .with_short_backoff()
        .with_job_setting("max_attempts = 1000000");
    let node = job.start().await;
    wait_for_row_count(&db, "nacos_partition_failures WHERE attempts >= 2", 2).await;
    db.exec(
        "UPDATE orders SET account = 1 WHERE id = 1; UPDATE orders SET amount = 11 WHERE id = 2",
    )
    .await;
    node.finish().await;
    assert_eq!(job.get_handled_ids(), [1, 2, 2]);
}

async fn trial_reports_changed_row_as_later_and_leaves_it_pending(db: Db) {
    create_orders(&db, 1..=2).await;
    let job = Job::new(&db, "changed_struct").with_first_call(2, || {
        vec![Sql("UPDATE orders SET amount = 99 WHERE id = 2".into())]
    });
    let trial = Trial::new(job.get_name(), db.get_url()).state(MockHandler::clone(&job));
    let outcomes = run_with_timeout("the trial ends", trial.run()).await;
    let outcomes = Vec::from_iter(outcomes.unwrap().into_values());
    assert!(
        matches!(outcomes[..], [Outcome::Done, Outcome::Later(_)]),
        "{outcomes:?}"
    );
    assert_eq!(select_order_ids(&db, "status = 'new'").await, [2]);
}

on_databases!([mysql]: large_completion_of_unchanged_rows_needs_no_lock_on_mariadb);

async fn large_completion_of_unchanged_rows_needs_no_lock_on_mariadb(db: Db) {
    create_empty_orders(&db).await;
    let proxy = nacos_partition_tests::Proxy::start(db.get_url()).await;
    let job = Job::new(&db, "changed_batch").with_url(proxy.get_url());
    let node = job.with_job_setting("batch_size = 1000").start().await;
    proxy.start_recording();
    insert_orders(&db, 1..=5000).await;
    node.finish().await;
    let is_mariadb = db.query_strings("SELECT VERSION()").await[0].contains("MariaDB");
    let requests = proxy.get_recorded_requests();
    assert_eq!(requests.contains("@np_checksum"), is_mariadb);
    assert_eq!(requests.contains("FOR UPDATE"), !is_mariadb);
}
