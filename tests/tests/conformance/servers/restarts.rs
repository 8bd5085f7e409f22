//! Once-jobs across a restart of MySQL. Only 5.7 then reuses keys: see `tests/run --mysql`.

use nacos_partition_tests::{Server, ServerKind};

use crate::support::*;

job!(greet_member(i64) in "members");
job!(greet_visit(i64) in "visits");

/// Together, they leave the checkpoint of a node that was killed before its next sample.
const SAVE_CHECKPOINT: &str =
    "CREATE TABLE saved (mark TEXT); INSERT INTO saved SELECT mark FROM nacos_partition_jobs";
const RESTORE_CHECKPOINT: &str = "UPDATE nacos_partition_jobs SET mark = (SELECT mark FROM saved)";

async fn insert_members(db: &Db, phones: std::ops::RangeInclusive<i64>) {
    for phone in phones {
        db.exec(&format!("INSERT INTO members (phone) VALUES ({phone})"))
            .await;
    }
}

/// Creates the rows 1 to 20, and returns the job that has handled them.
async fn create_greeted_members(db: &Db) -> Job {
    db.exec("CREATE TABLE members (id BIGINT AUTO_INCREMENT PRIMARY KEY, phone BIGINT)")
        .await;
    insert_members(db, 101..=120).await;
    let job = Job::new(db, "greet_member");
    job.drain().await;
    job
}

/// On 5.7, asserts that `job` pauses with `words`, and does what its message asks for the rows from `phone`.
async fn resolve_pause(db: &Db, job: &Job, words: &str, phone: i64) {
    if !is_mysql_5_7(db).await {
        return;
    }
    let node = job.start().await;
    let result = run_with_timeout("the run ends", node.run_until_done()).await;
    let message = result.unwrap_err().to_string();
    assert_contains_all(&message, &["MySQL 5.7 has restarted", words]);
    db.exec(&format!(
        "UPDATE members SET id = phone WHERE phone >= {phone}; \
         ALTER TABLE members AUTO_INCREMENT = 1; \
         UPDATE nacos_partition_jobs SET paused = NULL"
    ))
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MySQL: run tests/run"]
async fn mysql_restart_does_not_make_new_rows_count_as_done() {
    let mut server = Server::start(ServerKind::MySql).await;
    let db = Db::create_on_server(server.get_url()).await;
    let job = create_greeted_members(&db).await;

    // A node finds that the highest rows are gone, before the restart.
    db.exec("DELETE FROM members WHERE id > 17").await;
    job.drain().await;
    server.restart().await;
    insert_members(&db, 201..=203).await;
    job.drain().await;
    assert_eq!(job.get_calls().len(), 23);

    // No node runs between the delete and the inserts. The second delete takes all 8 highest sampled rows.
    for (condition, phones, key, call_count) in [
        ("phone > 201", 301..=302, "up to 20", 25),
        ("id > 9", 401..=402, "up to 11", 27),
    ] {
        db.exec(&format!("DELETE FROM members WHERE {condition}"))
            .await;
        server.restart().await;
        insert_members(&db, phones.clone()).await;
        resolve_pause(&db, &job, key, *phones.start()).await;
        job.drain().await;
        assert_eq!(job.get_calls().len(), call_count);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MySQL: run tests/run"]
async fn mysql_restart_loses_no_row_that_equals_a_deleted_one() {
    let mut server = Server::start(ServerKind::MySql).await;
    let db = Db::create_on_server(server.get_url()).await;
    db.exec("CREATE TABLE visits (id BIGINT AUTO_INCREMENT PRIMARY KEY, page INT)")
        .await;
    db.exec("INSERT INTO visits (page) VALUES (1), (2), (3), (4)")
        .await;
    let insert = "INSERT INTO visits (page) VALUES (NULL)";
    db.exec(insert).await;
    let job = Job::new(&db, "greet_visit");
    job.drain().await;
    if is_mysql_5_7(&db).await {
        // Each overflow of the function's counter adds a second to the start's id, and is no restart.
        // The job measures the start to within a second, so only the second overflow is checked.
        let overflow = "DO BENCHMARK(1 << 24, UUID_SHORT())";
        db.exec(&format!(
            "{overflow}; UPDATE nacos_partition_jobs SET mark = NULL"
        ))
        .await;
        job.drain().await;
        db.exec(overflow).await;
        job.drain().await;
        // The next start must be later than that id.
        sleep_millis(3000).await;
    }
    db.exec("DELETE FROM visits WHERE page IS NULL").await;
    server.restart().await;
    db.exec(insert).await;

    let node = job.start().await;
    let result = run_with_timeout("the run ends", node.run_until_done()).await;
    if is_mysql_5_7(&db).await {
        let message = result.unwrap_err().to_string();
        assert_contains_all(&message, &["MySQL 5.7 has restarted", "up to 5"]);
    } else {
        result.unwrap();
        assert_eq!(job.get_calls().len(), 6);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MySQL: run tests/run"]
async fn mysql_restart_loses_no_key_that_was_handled_after_the_last_sample() {
    let mut server = Server::start(ServerKind::MySql).await;
    let db = Db::create_on_server(server.get_url()).await;
    let job = create_greeted_members(&db).await;
    db.exec(SAVE_CHECKPOINT).await;
    insert_members(&db, 201..=201).await;
    job.drain().await;
    db.exec(RESTORE_CHECKPOINT).await;

    db.exec("DELETE FROM members WHERE phone = 201").await;
    server.restart().await;
    insert_members(&db, 301..=301).await;
    resolve_pause(&db, &job, "up to 21", 301).await;
    job.drain().await;
    assert_eq!(job.get_calls().len(), 22);

    // A new row does not inherit the record of a parked one either.
    let job = job.with_script(|call| match call.previous_call_count {
        0 => vec![Return(Outcome::park("invalid"))],
        _ => Vec::new(),
    });
    insert_members(&db, 401..=401).await;
    assert_eq!(job.drain_and_count_parked().await, 1);
    db.exec("DELETE FROM members WHERE phone = 401").await;
    server.restart().await;
    let job = job.with_script(|_| Vec::new());
    insert_members(&db, 501..=501).await;
    resolve_pause(&db, &job, "up to 302", 501).await;
    job.drain().await;
    assert_eq!(job.get_calls().len(), 24);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MySQL: run tests/run"]
async fn mysql_restart_pauses_no_job_whose_newest_row_follows_the_last_sample() {
    let mut server = Server::start(ServerKind::MySql).await;
    let db = Db::create_on_server(server.get_url()).await;
    let job = create_greeted_members(&db).await;
    db.exec(SAVE_CHECKPOINT).await;
    let (node, mut row_count) = (job.start().await, 20);
    // A read stores no row that the node's own sample already has.
    wait_until("a read has stored the highest row", async || {
        row_count += 1;
        insert_members(&db, 100 + row_count..=100 + row_count).await;
        job.wait_for_call(row_count).await;
        let query = format!(
            "SELECT COUNT(*) FROM nacos_partition_ledger WHERE job = 0 AND first_key = {row_count}"
        );
        db.query_int(&query).await == 1 || !is_mysql_5_7(&db).await
    })
    .await;
    node.finish().await;
    db.exec(RESTORE_CHECKPOINT).await;

    server.restart().await;
    insert_members(&db, 1..=1).await;
    job.drain().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=row_count + 1));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MySQL: run tests/run"]
async fn mysql_restart_under_running_nodes_pauses_no_job_and_loses_no_row() {
    let mut server = Server::start(ServerKind::MySql).await;
    let db = Db::create_on_server(server.get_url()).await;
    let job = create_greeted_members(&db).await;
    let job = job.with_script(|call| match call.get_id() {
        25 if call.previous_call_count == 0 => {
            vec![WaitForRelease, Return(Outcome::park("the row is missing"))]
        }
        23..=24 if call.previous_call_count == 0 => vec![WaitForRelease],
        _ => Vec::new(),
    });
    // No call is cancelled during a restart.
    let job = job.with_setting("node.lease = '30s'");
    db.exec("ALTER TABLE members ADD COLUMN note INT").await;
    let nodes = job.start_cluster(2).await;
    db.exec("ALTER TABLE members DROP COLUMN note").await;

    insert_members(&db, 201..=201).await;
    wait_for_row_count(&db, "nacos_partition_ledger WHERE n = 21", 1).await;
    server.restart().await;
    insert_members(&db, 202..=202).await;
    wait_for_row_count(&db, "nacos_partition_ledger WHERE n = 22", 1).await;

    // On 5.7, new rows get the keys of two of three running calls. Row 23 is in the sample.
    insert_members(&db, 203..=205).await;
    job.wait_for_call_count(25).await;
    if is_mysql_5_7(&db).await {
        let sampled = r#"nacos_partition_jobs WHERE mark LIKE '%["23",%'"#;
        wait_for_row_count(&db, sampled, 1).await;
    }
    db.exec("DELETE FROM members WHERE id >= 24").await;
    server.restart().await;
    insert_members(&db, 301..=302).await;
    if is_mysql_5_7(&db).await {
        let checked = "nacos_partition_jobs WHERE mark->'$.server_start_id' = UUID_SHORT() >> 24";
        wait_for_row_count(&db, checked, 1).await;
    }
    job.release();
    nodes[0].finish().await;
    let expected = match is_mysql_5_7(&db).await {
        true => [21, 22, 23, 24, 24, 25, 25],
        false => [21, 22, 23, 24, 25, 26, 27],
    };
    assert_eq!(job.get_handled_ids()[20..], expected);
}
