//! Errors and pause reasons with characters that the database's encoding lacks.

use serde_json::json;

use super::{ADMIN_LISTEN, send_command};
use crate::support::*;
use nacos_partition_tests::{Connection, get_service_address};

const TEXT: &str = "café 支付\0失败";

on_databases!([postgres, mysql]: latin1_database_stores_errors_and_pause_reasons);
on_databases!([postgres]: chinese_encoding_keeps_the_characters_that_it_has);
on_every_database!(utf8_database_stores_errors_and_pause_reasons);

/// Recreates the empty database with another encoding.
async fn set_postgres_encoding(db: &Db, encoding: &str) {
    let name = db
        .query_strings("SELECT current_database()")
        .await
        .remove(0);
    let mut server = Connection::open(&get_service_address("TEST_POSTGRES_URL")).await;
    server
        .exec(&format!("DROP DATABASE {name} WITH (FORCE)"))
        .await;
    let options = format!("ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0");
    server
        .exec(&format!("CREATE DATABASE {name} {options}"))
        .await;
}

async fn assert_text_is_stored_as(db: &Db, expected: &str) {
    create_orders(db, 1..=3).await;
    let job = Job::new(db, "checked_set")
        .with_setting(ADMIN_LISTEN)
        .with_first_call(2, || vec![Return(Outcome::park(TEXT))]);
    let node = job.start().await;
    wait_for_row_count(db, "nacos_partition_failures", 1).await;
    wait_for_pending_ids(db, &[2]).await;
    assert_eq!(select_parked_errors(db).await, [expected]);
    assert_eq!(job.get_handled_ids(), [1, 2, 3]);

    let pause = json!({ "job": job.get_name(), "action": "pause", "reason": TEXT });
    send_command(&node, pause).await;
    let reasons = db
        .query_strings("SELECT paused FROM nacos_partition_jobs")
        .await;
    assert_eq!(reasons, [expected]);
}

async fn latin1_database_stores_errors_and_pause_reasons(db: Db) {
    if db.get_dialect() == Dialect::Postgres {
        set_postgres_encoding(&db, "LATIN1").await;
        assert_text_is_stored_as(&db, "café ?????").await;
    } else {
        db.exec("ALTER DATABASE CHARACTER SET latin1").await;
        assert_text_is_stored_as(&db, TEXT).await;
    }
}

async fn chinese_encoding_keeps_the_characters_that_it_has(db: Db) {
    set_postgres_encoding(&db, "EUC_CN").await;
    assert_text_is_stored_as(&db, "café 支付?失败").await;
}

async fn utf8_database_stores_errors_and_pause_reasons(db: Db) {
    let expected = choose_for_dialect(&db, ["café 支付\u{fffd}失败", TEXT, TEXT]);
    assert_text_is_stored_as(&db, expected).await;
}
