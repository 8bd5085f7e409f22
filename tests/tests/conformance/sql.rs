//! The user's SQL and names mean what they do in the database's own shell.

use crate::support::*;

job!(
    either(Order),
    filter = "status = 'new' OR status = 'late' -- and no other",
    set = "status = 'done' -- for good"
);
job!(
    marks(Order),
    filter = "status IN ('why?', '$1', '5%', 'a;b', 'it''s')",
    set = "status = '? $2 % ;'"
);
job!(reserved(i64) in "order", filter = "id > 1", delete);
job!(in_schema(i64) in "conformance_sales.Orders", filter = "id > 1", delete);
job!(in_main(i64) in "main.Orders", filter = "id > 1", delete);
job!(
    correlated(Order),
    filter = "status = 'new' AND EXISTS (SELECT 1 FROM effects e WHERE e.id = orders.id)",
    set = "status = 'done'"
);
job!(unnamed(Order), name = "known-as");

#[partitioned_job(
    table = "orders",
    key = "id",
    columns = "amount * 2 AS amount, id + 100 AS shifted"
)]
async fn doubled((amount, id): (i64, i64), State(mock): State<MockHandler>, context: JobContext) {
    mock.record(
        Order {
            id,
            amount: amount as u32,
        },
        context,
    );
}

#[partitioned_job(
    table = "orders",
    key = "account",
    filter = "status = 'new'",
    set = "status = 'done'"
)]
async fn by_account(account: i64, State(mock): State<MockHandler>, context: JobContext) {
    mock.record(account, context);
}

#[partitioned_job(table = "things", key = "id")]
async fn wide((id, body): (i64, String), State(mock): State<MockHandler>, context: JobContext) {
    mock.record(
        Order {
            id,
            amount: body.len() as u32,
        },
        context,
    );
}

job!(unindexed_postgres(i64), filter = "status = 'late'", delete);
job!(unindexed_mysql(i64), filter = "status = 'late'", delete);
job!(unindexed_sqlite(i64), filter = "status = 'late'", delete);
job!(matches_all(i64), filter = "TRUE", delete, rate = "1/h");

on_databases!([sqlite, postgres, mysql]: startup_logs_missing_index_only_for_a_large_table);
on_every_database!(
    a_filter_may_hold_or_and_end_in_a_comment,
    placeholders_inside_strings_stay_text,
    a_filter_may_look_at_another_table,
    a_table_may_be_named_by_a_reserved_word,
    a_table_may_be_qualified_and_capitalised,
    columns_chooses_what_the_handler_reads,
    rows_of_a_megabyte_arrive_whole,
    any_unique_column_may_be_the_key,
    name_replaces_the_name_of_the_function,
);

async fn a_filter_may_hold_or_and_end_in_a_comment(db: Db) {
    create_orders(&db, 1..=6).await;
    db.exec("UPDATE orders SET status = 'late' WHERE id > 2; UPDATE orders SET status = 'paid' WHERE id > 4").await;
    // If the OR escaped into the library's own conditions, row 3 would be finished with the others.
    let job = Job::new(&db, "either").with_first_call(3, || vec![Return(Outcome::park("no"))]);
    assert_eq!(job.drain_and_count_parked().await, 1);
    assert_eq!(job.get_handled_ids(), collect_ids(1..=4));
    assert_eq!(select_order_ids(&db, "status = 'done'").await, [1, 2, 4]);
}

async fn placeholders_inside_strings_stay_text(db: Db) {
    create_empty_orders(&db).await;
    db.exec("INSERT INTO orders (id, status) VALUES (1, 'why?'), (2, '$1'), (3, '5%'), (4, 'a;b'), (5, 'it''s'), (6, '55')").await;
    let job = Job::new(&db, "marks");
    job.drain().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=5));
    assert_eq!(
        select_order_ids(&db, "status = '? $2 % ;'").await,
        collect_ids(1..=5)
    );
}

async fn a_filter_may_look_at_another_table(db: Db) {
    create_orders(&db, 1..=5).await;
    db.exec("INSERT INTO effects VALUES (2), (4)").await;
    let job = Job::new(&db, "correlated");
    job.drain().await;
    assert_eq!(job.get_handled_ids(), [2, 4]);
    assert_eq!(select_order_ids(&db, "status = 'done'").await, [2, 4]);
}

async fn deletes_from(db: &Db, table: &str, job: &'static str) {
    db.exec(&format!(
        "CREATE TABLE {table} (id BIGINT PRIMARY KEY); INSERT INTO {table} VALUES (1), (2), (3)"
    ))
    .await;
    let job = Job::new(db, job);
    job.drain().await;
    assert_eq!(job.get_handled_ids(), [2, 3]);
    assert_eq!(db.query_ints(&format!("SELECT id FROM {table}")).await, [1]);
}

async fn a_table_may_be_named_by_a_reserved_word(db: Db) {
    deletes_from(
        &db,
        choose_for_dialect(&db, ["\"order\"", "`order`", "\"order\""]),
        "reserved",
    )
    .await;
}

async fn a_table_may_be_qualified_and_capitalised(db: Db) {
    if db.get_dialect() == Dialect::Sqlite {
        return deletes_from(&db, "main.Orders", "in_main").await;
    }
    db.exec("DROP SCHEMA IF EXISTS conformance_sales; CREATE SCHEMA conformance_sales")
        .await;
    deletes_from(&db, "conformance_sales.Orders", "in_schema").await;
    db.exec("DROP TABLE conformance_sales.Orders; DROP SCHEMA conformance_sales")
        .await;
}

async fn columns_chooses_what_the_handler_reads(db: Db) {
    create_orders(&db, 1..=2).await;
    let job = Job::new(&db, "doubled");
    job.drain().await;
    assert_eq!(job.get_handled_ids(), [101, 102]);
    assert_eq!(job.get_calls()[0].amount, Some(20));
}

async fn rows_of_a_megabyte_arrive_whole(db: Db) {
    let (column, body) = choose_for_dialect(
        &db,
        [
            ("TEXT", "repeat('x', 1000000)"),
            ("MEDIUMTEXT", "REPEAT('x', 1000000)"),
            ("TEXT", "hex(zeroblob(500000))"),
        ],
    );
    db.exec(&format!(
        "CREATE TABLE things (id BIGINT PRIMARY KEY, body {column})"
    ))
    .await;
    db.insert_series("things", 1..=40, &[("id", "n"), ("body", body)])
        .await;
    let job = Job::new(&db, "wide");
    job.drain().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=40));
    assert!(
        job.get_calls()
            .iter()
            .all(|call| call.amount == Some(1_000_000))
    );
}

async fn any_unique_column_may_be_the_key(db: Db) {
    create_empty_orders(&db).await;
    db.exec("CREATE UNIQUE INDEX one_each ON orders (account)")
        .await;
    db.insert_series("orders", 1..=3, &[("id", "n"), ("account", "100 - n")])
        .await;
    let job = Job::new(&db, "by_account");
    job.drain().await;
    assert_eq!(job.get_handled_ids(), [97, 98, 99]);
    assert_eq!(select_order_ids(&db, "status = 'done'").await, [1, 2, 3]);
}

async fn name_replaces_the_name_of_the_function(db: Db) {
    create_orders(&db, 1..=1).await;
    assert_contains_all(
        &Job::new(&db, "unnamed").get_startup_error().await,
        &["unnamed"],
    );
    let job = Job::new(&db, "known-as");
    job.drain().await;
    assert_eq!(job.get_calls()[0].context.job(), "known-as");
}

async fn startup_logs_missing_index_only_for_a_large_table(db: Db) {
    // The log is shared with this test's runs on other databases, so the job has one name for each.
    let name = choose_for_dialect(
        &db,
        ["unindexed_postgres", "unindexed_mysql", "unindexed_sqlite"],
    );
    let logs = Logs::capture(Level::WARN);
    let start_and_list_advice = async || {
        drop(Job::new(&db, name).start().await);
        logs.find_lines(&[name, "no index serves `filter`"])
    };
    create_orders(&db, 1..=100).await;
    assert!(start_and_list_advice().await.is_empty());
    insert_orders(&db, 101..=50_000).await;
    let advice = start_and_list_advice().await;
    assert_eq!(advice.len(), 1);
    let statement = &advice[0][advice[0].find("CREATE INDEX").unwrap()..];
    db.exec(statement.split(';').next().unwrap()).await;
    assert_eq!(start_and_list_advice().await, advice);

    drop(Job::new(&db, "matches_all").start().await);
    let advice = logs.find_lines(&["matches_all", "no index serves"]);
    assert!(advice.is_empty(), "{advice:?}");
}
