//! A row above the size limit is parked unread.

use crate::support::*;

const MAX_ROW_BYTES: usize = 32 << 20;

job!(large_plain(Order), filter = "status = 'new'", delete);
job!(
    large_omitted(Order),
    columns = "id, amount, substr(part_1, 1, 9) AS summary",
    filter = "status = 'new'",
    delete
);
transactional!(
    LARGE = [large_postgres, large_mysql, large_sqlite](Order),
    filter = "status = 'new'",
    delete
);
transactional!(
    LARGE_BATCH = [large_batch_postgres, large_batch_mysql, large_batch_sqlite](Vec<Order>),
    columns = "orders.*",
    filter = "status = 'new'",
    delete
);

on_every_database!(
    row_above_size_limit_is_parked_unread,
    batch_of_large_rows_is_bounded_in_bytes,
    dropping_a_large_column_does_not_stop_the_job,
);
on_databases!([postgres]: compressed_jsonb_is_measured_uncompressed);

/// Has three large columns, since MariaDB's default packet limit is 16 MiB for one value.
async fn create_large_orders(db: &Db, row_count: i64) {
    create_orders(db, 1..=row_count).await;
    let column_type = choose_for_dialect(db, ["TEXT", "LONGTEXT", "TEXT"]);
    for index in 1..=3 {
        db.exec(&format!(
            "ALTER TABLE orders ADD part_{index} {column_type}"
        ))
        .await;
    }
}

async fn enlarge_rows(db: &Db, condition: &str, row_bytes: usize) {
    let pair_count = row_bytes.div_ceil(6);
    let value = match db.get_dialect() {
        Dialect::Sqlite => format!("hex(zeroblob({pair_count}))"),
        _ => format!("repeat('00', {pair_count})"),
    };
    db.exec(&format!(
        "UPDATE orders SET part_1 = {value}, part_2 = {value}, part_3 = {value} WHERE {condition}"
    ))
    .await;
}

async fn row_above_size_limit_is_parked_unread(db: Db) {
    create_large_orders(&db, 1).await;
    enlarge_rows(&db, "id = 1", MAX_ROW_BYTES + 1).await;
    for job in [Job::new(&db, "large_plain"), LARGE.for_database(&db)] {
        insert_orders(&db, 2..=100).await;
        assert_eq!(job.drain_and_count_parked().await, 1);
        assert_eq!(job.get_handled_ids(), collect_ids(2..=100));
    }
    let attempts = "SELECT attempts FROM nacos_partition_failures";
    assert_eq!(db.query_ints(attempts).await, [1, 1]);
    for error in select_parked_errors(&db).await {
        assert_contains_all(&error, &["the row has 335544", "the limit is 33554432"]);
    }
    // Only the selected values count.
    let job = Job::new(&db, "large_omitted");
    job.drain().await;
    assert_eq!(job.get_handled_ids(), [1]);
}

async fn batch_of_large_rows_is_bounded_in_bytes(db: Db) {
    create_large_orders(&db, 8).await;
    enlarge_rows(&db, "id > 1", 5 << 20).await;
    enlarge_rows(&db, "id = 1", MAX_ROW_BYTES - 1000).await;
    let job = LARGE_BATCH.for_database(&db);
    job.drain().await;
    assert_eq!(select_effects(&db).await, collect_ids(1..=8));
    // The queue is refilled while it holds at most 8 MiB, by pages of about 8 MiB.
    assert!(job.get_calls().iter().all(|call| call.keys.len() <= 4));
}

async fn dropping_a_large_column_does_not_stop_the_job(db: Db) {
    create_large_orders(&db, 1).await;
    db.exec("DELETE FROM orders").await;
    for (id, job) in (1..).zip([Job::new(&db, "large_plain"), LARGE.for_database(&db)]) {
        let job = job.with_job_setting("max_attempts = 1");
        let node = job.start().await;
        db.exec(&format!("ALTER TABLE orders DROP COLUMN part_{id}"))
            .await;
        insert_orders(&db, id..=id).await;
        node.finish().await;
        assert_eq!(job.get_attempts(id), [1]);
    }
}

async fn compressed_jsonb_is_measured_uncompressed(db: Db) {
    create_orders(&db, 1..=3).await;
    db.exec(&format!(
        "ALTER TABLE orders ADD document JSONB;
         UPDATE orders SET document = to_jsonb(repeat('x', {MAX_ROW_BYTES})) WHERE id = 2"
    ))
    .await;
    let stored_bytes = db
        .query_int("SELECT max(pg_column_size(document)) FROM orders")
        .await;
    assert!(stored_bytes < 1 << 20);
    let job = Job::new(&db, "large_plain");
    assert_eq!(job.drain_and_count_parked().await, 1);
    assert_eq!(job.get_handled_ids(), [1, 3]);
}
