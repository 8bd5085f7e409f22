//! `from_key` and `to_key`.

use nacos_partition::control::{Count, RowSet, RowState};

use super::*;

job!(ranged_once(Order), from_key = 2_001, to_key = "2100");
job!(ranged_rounds(Order), manual, to_key = 4);
job!(ranged_keys(Key) in "items");

#[partitioned_job(table = "pairs", key = "tenant, name")]
async fn ranged_pairs(key: Key, State(mock): State<MockHandler>, context: JobContext) {
    mock.record(key, context);
}

on_every_database!(
    widened_once_job_handles_each_remaining_row_once,
    failed_row_outside_the_range_keeps_its_attempts,
    open_round_follows_the_range_and_keeps_failed_rows,
    range_applies_to_text_and_composite_keys,
);
on_databases!([sqlite]: resume_directly_after_tune_keeps_to_the_new_range);
on_servers!(range_applies_to_uuid_date_and_enum_keys);

async fn widened_once_job_handles_each_remaining_row_once(db: Db) {
    create_orders(&db, 1..=5000).await;
    let job = Job::new(&db, "ranged_once");
    job.drain().await;
    assert_eq!(job.get_handled_ids(), collect_ids(2001..=2100));

    let nodes = job.start_cluster(2).await;
    let control = connect_control(&job).await;
    wait_for_setting(&control, &job, ("to_key", "2100", SettingSource::Attribute)).await;
    let wait_for_backlog = async |expected| {
        wait_until(&format!("the backlog is {expected}"), async || {
            read_job_status(&control, &job).await.rows.backlog == Count::Exact(expected)
        })
        .await;
    };
    wait_for_backlog(0).await;
    let explanation = control.explain_row("ranged_once", 7, None).await.unwrap();
    assert_eq!(explanation.state, RowState::NotWork);
    assert_contains_all(
        &explanation.reason,
        &["outside", "from_key=2001 to_key=2100"],
    );

    control.pause_job("ranged_once", "to count").await.unwrap();
    tune_job(&control, &job, &[("from_key", "none"), ("to_key", "3000")]).await;
    wait_for_backlog(2900).await;
    control.resume_job("ranged_once").await.unwrap();
    job.wait_for_call_count(3000).await;
    tune_job(&control, &job, &[("to_key", "none")]).await;
    job.wait_for_call_count(5000).await;
    nodes[0].finish().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=5000));
}

async fn resume_directly_after_tune_keeps_to_the_new_range(db: Db) {
    create_empty_orders(&db).await;
    let job = Job::new(&db, "tuned");
    job.drain().await;
    let control = connect_control(&job).await;
    control.pause_job("tuned", "to narrow").await.unwrap();
    insert_orders(&db, 1..=500).await;
    let node = job.start().await;
    tune_job(&control, &job, &[("to_key", "3")]).await;
    control.resume_job("tuned").await.unwrap();
    job.wait_for_call_count(3).await;
    node.finish().await;
    assert_eq!(job.get_handled_ids(), [1, 2, 3]);
}

async fn failed_row_outside_the_range_keeps_its_attempts(db: Db) {
    create_orders(&db, 1..=2).await;
    let job = Job::new(&db, "tuned")
        .with_job_setting("backoff = '1h'")
        .with_first_call(2, || vec![Fail("declined".into())]);
    let node = job.start().await;
    let control = node.control();
    wait_for_row_count(&db, "nacos_partition_failures", 1).await;
    tune_job(&control, &job, &[("to_key", "1")]).await;
    wait_for_setting(&control, &job, ("to_key", "1", SettingSource::Tune)).await;

    let make_due = "UPDATE nacos_partition_failures SET next_at = 0";
    db.exec(make_due).await;
    wait_for_row_count(&db, "nacos_partition_failures WHERE next_at > 0", 1).await;
    assert_eq!(job.get_attempts(2), [1]);
    tune_job(&control, &job, &[("to_key", "2")]).await;
    wait_for_setting(&control, &job, ("to_key", "2", SettingSource::Tune)).await;
    db.exec(make_due).await;
    wait_for_pending_ids(&db, &[]).await;
    assert_eq!(job.get_attempts(2), [1, 2]);
}

async fn open_round_follows_the_range_and_keeps_failed_rows(db: Db) {
    create_orders(&db, 1..=8).await;
    let job = Job::new(&db, "ranged_rounds")
        .with_job_setting("from_key = 3")
        .with_job_setting("backoff = '1h'")
        .with_first_call(4, || vec![Fail("declined".into())]);
    let node = job.start().await;
    let control = node.control();
    control.trigger_round("ranged_rounds").await.unwrap();
    // Row 4 holds the round open, so the rows below the range's old start join it.
    wait_for_row_count(&db, "nacos_partition_failures", 1).await;
    tune_job(&control, &job, &[("from_key", "1"), ("to_key", "3")]).await;
    wait_for_row_count(
        &db,
        "nacos_partition_rounds WHERE done = 3 AND parked = 1",
        1,
    )
    .await;
    assert_eq!(job.get_handled_ids(), [1, 2, 3, 4]);

    control
        .retry_rows("ranged_rounds", RowSet::all().with_round(1))
        .await
        .unwrap();
    wait_for_row_count(
        &db,
        "nacos_partition_rounds WHERE done = 4 AND parked = 0",
        1,
    )
    .await;
    tune_job(&control, &job, &[("to_key", "none")]).await;
    wait_for_setting(&control, &job, ("to_key", "none", SettingSource::Tune)).await;
    assert_eq!(job.get_handled_ids(), [1, 2, 3, 4, 4]);
    control.trigger_round("ranged_rounds").await.unwrap();
    wait_for_row_count(&db, "nacos_partition_rounds WHERE done = 8", 1).await;
}

/// Runs the once-job `name` with these bounds, which are TOML, and returns its keys as text.
async fn drain_range(db: &Db, name: &'static str, from_key: &str, to_key: &str) -> Vec<String> {
    let job = Job::new(db, name)
        .with_job_setting(&format!("from_key = {from_key}"))
        .with_job_setting(&format!("to_key = {to_key}"));
    job.drain().await;
    let mut keys = Vec::from_iter(job.get_calls().iter().map(|call| call.keys[0].to_string()));
    keys.sort();
    keys
}

async fn range_applies_to_text_and_composite_keys(db: Db) {
    db.exec(
        "CREATE TABLE items (id VARCHAR(20) PRIMARY KEY);
         INSERT INTO items VALUES ('a'), ('b'), ('c''d'), ('e'), ('f');
         CREATE TABLE pairs (tenant BIGINT NOT NULL, name VARCHAR(20) NOT NULL, PRIMARY KEY (name, tenant));
         INSERT INTO pairs VALUES (1, 'a'), (1, 'z'), (2, 'a'), (2, 'z'), (10, 'a'), (10, 'z')",
    )
    .await;
    assert_eq!(
        drain_range(&db, "ranged_keys", "'b'", "\"c'd\"").await,
        ["b", "c'd"]
    );
    assert_eq!(
        drain_range(&db, "ranged_keys", "'none'", "\"e' OR 'a' = 'a\"").await,
        ["a", "e"]
    );
    // The order is that of the `key` option, which differs from that of the index.
    let keys = drain_range(&db, "ranged_pairs", "[1, 'b']", "'10 a'").await;
    assert_eq!(keys, ["1 z", "10 a", "2 a", "2 z"]);
}

async fn range_applies_to_uuid_date_and_enum_keys(db: Db) {
    let is_postgres = db.get_dialect() == Dialect::Postgres;
    let uuids = [1, 2, 3].map(|digit| format!("0000000{digit}-0000-4000-8000-000000000000"));
    let mut cases = vec![
        (
            "DATE",
            ["2027-01-09", "2027-01-10", "2027-02-01"],
            "'2027-13-45'",
        ),
        (
            if is_postgres {
                "level"
            } else {
                "ENUM('low', 'mid', 'high')"
            },
            ["low", "mid", "high"],
            "'highest'",
        ),
    ];
    if is_postgres {
        db.exec("CREATE TYPE level AS ENUM ('low', 'mid', 'high')")
            .await;
        cases.push(("UUID", uuids.each_ref().map(String::as_str), "7"));
    }
    for (key_type, keys, invalid) in cases {
        let rows = keys.map(|key| format!("('{key}')")).join(", ");
        db.exec(&format!(
            "CREATE TABLE items (id {key_type} PRIMARY KEY); INSERT INTO items VALUES {rows}"
        ))
        .await;
        let job = Job::new(&db, "ranged_keys").with_job_setting(&format!("to_key = {invalid}"));
        assert_contains_all(
            &job.get_startup_error().await,
            &["`to_key` is not a value of the key"],
        );
        let bound = format!("'{}'", keys[1]);
        assert_eq!(
            drain_range(&db, "ranged_keys", &bound, &bound).await,
            [keys[1]]
        );
        assert_eq!(
            drain_range(&db, "ranged_keys", &bound, "'none'").await,
            [keys[2]]
        );
        db.exec("DROP TABLE items; DELETE FROM nacos_partition_ledger WHERE job <> 0")
            .await;
    }
}
