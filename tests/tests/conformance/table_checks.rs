//! Tables and key changes under which a job would omit rows are refused, or pause a running job.

use url::Url;

use crate::support::*;

job!(mail_order(Order));
job!(
    ship_order(Order),
    filter = "status = 'new'",
    set = "status = 'done'"
);
job!(purge_order(Order), filter = "status = 'new'", delete);
job!(mail_item(Key) in "items");
job!(ship_item(Key) in "items", filter = "done = 0", set = "done = 1");
job!(audit_item(Key) in "items", every = "1h");

on_databases!([postgres, pgbouncer]:
    inheritance_parent_is_refused_with_child_name,
    child_attached_during_handler_keeps_its_rows_and_pauses_job,
    declarative_partitions_are_handled,
    swap_to_partitioned_table_pauses_job_and_keeps_history,
);
on_databases!([postgres]:
    row_security_is_refused_until_accepted,
    row_security_enabled_under_running_job_pauses_it_and_keeps_history,
);
on_databases!([sqlite]: once_job_on_reusable_rowid_is_refused);
on_every_database!(
    key_type_change_with_failure_records_is_refused_until_forget,
    key_name_change_is_refused_only_with_failure_records,
    key_type_change_in_open_round_is_refused_until_forget,
);

const CREATE_CHILD: &str = "CREATE TABLE old_orders () INHERITS (orders);
    INSERT INTO old_orders (id) SELECT generate_series(6, 15)";

async fn wait_for_pause_reason(db: &Db) -> String {
    let paused_jobs = "nacos_partition_jobs WHERE paused IS NOT NULL";
    wait_for_row_count(db, paused_jobs, 1).await;
    let sql = format!("SELECT paused FROM {paused_jobs}");
    db.query_strings(&sql).await.remove(0)
}

async fn run_forget(job: &Job) {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("Nacos.toml"), job.build_toml()).unwrap();
    let output = tokio::process::Command::new(std::env::var("CARGO_BIN_EXE_command").unwrap())
        .args(["forget", job.get_name(), "--yes"])
        .current_dir(&directory)
        .output();
    let output = run_with_timeout("`forget` exits", output).await.unwrap();
    assert!(output.status.success(), "{output:?}");
}

async fn inheritance_parent_is_refused_with_child_name(db: Db) {
    create_orders(&db, 1..=10).await;
    db.exec(CREATE_CHILD).await;
    for name in ["mail_order", "ship_order", "purge_order"] {
        let error = Job::new(&db, name).get_startup_error().await;
        assert_contains_all(&error, &[name, "`old_orders`", "NO INHERIT"]);
    }
    db.exec("ALTER TABLE old_orders NO INHERIT orders").await;
    let job = Job::new(&db, "ship_order");
    job.drain().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=10));
}

async fn child_attached_during_handler_keeps_its_rows_and_pauses_job(db: Db) {
    create_empty_orders(&db).await;
    for name in ["purge_order", "ship_order"] {
        insert_orders(&db, 7..=7).await;
        let job = Job::new(&db, name).with_first_call(7, || vec![WaitForRelease]);
        let node = job.start().await;
        job.wait_for_call(7).await;
        db.exec(CREATE_CHILD).await;
        job.release();
        wait_for_row_count(&db, "ONLY orders WHERE status = 'new'", 0).await;
        let reason = wait_for_pause_reason(&db).await;
        assert_contains_all(&reason, &["`old_orders`", &format!("resume {name}")]);
        drop(node);
        let pending_rows = "SELECT COUNT(*) FROM old_orders WHERE status = 'new'";
        assert_eq!(db.query_int(pending_rows).await, 10, "{name}");
        db.exec("DROP TABLE old_orders; UPDATE nacos_partition_jobs SET paused = NULL")
            .await;
    }
}

async fn declarative_partitions_are_handled(db: Db) {
    db.exec(
        "CREATE TABLE orders (id BIGINT PRIMARY KEY, status TEXT DEFAULT 'new', \
           amount BIGINT DEFAULT 10) PARTITION BY RANGE (id);
         CREATE TABLE low_orders PARTITION OF orders FOR VALUES FROM (1) TO (11);
         CREATE TABLE high_orders PARTITION OF orders DEFAULT",
    )
    .await;
    insert_orders(&db, 1..=20).await;
    for name in ["mail_order", "ship_order"] {
        let job = Job::new(&db, name);
        job.drain().await;
        assert_eq!(job.get_handled_ids(), collect_ids(1..=20));
    }
    assert_eq!(select_order_ids(&db, "status = 'done'").await.len(), 20);
}

async fn swap_to_partitioned_table_pauses_job_and_keeps_history(db: Db) {
    create_orders(&db, 1..=3).await;
    let job = Job::new(&db, "mail_order")
        .with_first_call(3, || vec![Return(Outcome::park("invalid address"))]);
    let node = job.start().await;
    wait_for_row_count(&db, "nacos_partition_ledger WHERE job <> 0", 2).await;
    wait_for_row_count(&db, "nacos_partition_failures", 1).await;
    db.exec(
        "CREATE TABLE new_orders (LIKE orders INCLUDING ALL) PARTITION BY RANGE (id);
         ALTER TABLE orders RENAME TO old_orders; ALTER TABLE new_orders RENAME TO orders;
         ALTER TABLE orders ATTACH PARTITION old_orders DEFAULT",
    )
    .await;
    insert_orders(&db, 4..=5).await;
    let reason = wait_for_pause_reason(&db).await;
    assert_contains_all(
        &reason,
        &["partitioned", "restart all nodes", "resume mail_order"],
    );
    // Longer than the interval of the sweeps.
    sleep_millis(2500).await;
    node.stop().await;

    db.exec("UPDATE nacos_partition_jobs SET paused = NULL")
        .await;
    assert_eq!(job.drain_and_count_parked().await, 1);
    assert_eq!(job.get_handled_ids(), collect_ids(1..=5));
}

/// Creates an account that policies apply to, and returns its name and URL.
async fn create_tenant_account(db: &Db) -> (String, String) {
    let name = format!("tenant_{:08x}", fastrand::u32(..));
    db.exec(&format!(
        "CREATE USER {name} PASSWORD 'tenant'; GRANT ALL ON SCHEMA public TO {name};
         GRANT ALL ON orders TO {name}"
    ))
    .await;
    let mut url = Url::parse(db.get_url()).unwrap();
    url.set_username(&name).unwrap();
    url.set_password(Some("tenant")).unwrap();
    (name, url.into())
}

async fn row_security_is_refused_until_accepted(db: Db) {
    create_orders(&db, 1..=50).await;
    let (account, url) = create_tenant_account(&db).await;
    let job = Job::new(&db, "ship_order").with_url(&url);
    db.exec(
        "ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
         CREATE POLICY other_role ON orders TO pg_monitor USING (TRUE)",
    )
    .await;
    let remedy = "`row_security = true` in `[jobs.ship_order]`";
    let error = job.get_startup_error().await;
    assert_contains_all(&error, &["no policy", "all rows are hidden", remedy]);

    db.exec("CREATE POLICY tenant_rows ON orders USING (id <= 5)")
        .await;
    let error = job.get_startup_error().await;
    assert_contains_all(&error, &["(policies: `tenant_rows`)", "BYPASSRLS", remedy]);
    assert!(job.get_calls().is_empty());

    let accepting_job = job.clone().with_job_setting("row_security = true");
    accepting_job.drain().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=5));

    db.exec(&format!("ALTER USER {account} BYPASSRLS")).await;
    job.drain().await;
    assert_eq!(job.get_handled_ids(), collect_ids(1..=50));
    db.exec(&format!("DROP OWNED BY {account}; DROP USER {account}"))
        .await;
}

async fn row_security_enabled_under_running_job_pauses_it_and_keeps_history(db: Db) {
    create_orders(&db, 1..=10).await;
    let (account, url) = create_tenant_account(&db).await;
    let job = Job::new(&db, "mail_order")
        .with_url(&url)
        .with_first_call(3, || vec![Return(Outcome::park("invalid address"))]);
    let node = job.start().await;
    wait_for_row_count(&db, "nacos_partition_ledger WHERE job <> 0", 9).await;
    wait_for_row_count(&db, "nacos_partition_failures", 1).await;
    db.exec("ALTER TABLE orders ENABLE ROW LEVEL SECURITY")
        .await;
    let reason = wait_for_pause_reason(&db).await;
    assert_contains_all(&reason, &["row-level security", "resume mail_order"]);
    // Longer than the interval of the sweeps, which must not take hidden rows for deleted ones.
    sleep_millis(2500).await;
    drop(node);

    db.exec(
        "ALTER TABLE orders DISABLE ROW LEVEL SECURITY;
         UPDATE nacos_partition_jobs SET paused = NULL",
    )
    .await;
    assert_eq!(job.drain_and_count_parked().await, 1);
    assert_eq!(job.get_handled_ids(), collect_ids(1..=10));
    db.exec(&format!("DROP OWNED BY {account}; DROP USER {account}"))
        .await;
}

/// Replaces `items` with a table that has rows with the SQL literals `keys`.
async fn create_items(db: &Db, key_declaration: &str, keys: &[&str]) {
    db.exec(&format!(
        "DROP TABLE IF EXISTS items; CREATE TABLE items (id {key_declaration}, done INT DEFAULT 0);
         INSERT INTO items (id) VALUES ({})",
        keys.join("), (")
    ))
    .await;
}

async fn create_integer_items(db: &Db) {
    create_items(db, "BIGINT PRIMARY KEY", &["1", "2"]).await;
}

async fn create_uuid_items(db: &Db) {
    let key_type = choose_for_dialect(db, ["UUID", "CHAR(36)", "TEXT"]);
    let keys = [
        "'a0000000-0000-4000-8000-000000000001'",
        "'a0000000-0000-4000-8000-000000000002'",
    ];
    create_items(db, &format!("{key_type} PRIMARY KEY"), &keys).await;
}

async fn once_job_on_reusable_rowid_is_refused(db: Db) {
    let job = Job::new(&db, "mail_item");
    for declaration in [
        "INTEGER PRIMARY KEY",
        "integer primary key /* AUTOINCREMENT */",
    ] {
        create_items(&db, declaration, &["1"]).await;
        let error = job.get_startup_error().await;
        assert_contains_all(&error, &["`id INTEGER PRIMARY KEY AUTOINCREMENT`"]);
    }
    // Other modes keep no key after its row is done, or beyond one round.
    Job::new(&db, "ship_item").drain().await;
    assert_eq!(db.query_ints("SELECT done FROM items").await, [1]);

    create_items(&db, "INTEGER PRIMARY KEY AUTOINCREMENT", &["1"]).await;
    job.drain().await;
    db.exec("DELETE FROM items; INSERT INTO items DEFAULT VALUES")
        .await;
    job.drain().await;
    assert_eq!(job.get_handled_ids(), [1, 2]);
}

/// Leaves a failure record for the row with key 1.
async fn park_first_item(db: &Db) {
    create_integer_items(db).await;
    let job = Job::new(db, "ship_item").with_first_call(1, || vec![Return(Outcome::park("no"))]);
    assert_eq!(job.drain_and_count_parked().await, 1);
}

async fn replace_in_definition(db: &Db, old: &str, new: &str) {
    db.exec(&format!(
        "UPDATE nacos_partition_jobs SET definition = REPLACE(definition, '{old}', '{new}')"
    ))
    .await;
}

async fn key_type_change_with_failure_records_is_refused_until_forget(db: Db) {
    park_first_item(&db).await;
    create_uuid_items(&db).await;
    let job = Job::new(&db, "ship_item");
    let error = job.get_startup_error().await;
    assert_contains_all(
        &error,
        &["failure records", "(integer)", "forget ship_item"],
    );

    // A definition from before the key's type was recorded.
    replace_in_definition(&db, r#""key_type":"integer","#, "").await;
    let error = job.get_startup_error().await;
    assert_contains_all(&error, &["unrecorded type", "forget ship_item"]);

    run_forget(&job).await;
    job.drain().await;
    assert_eq!(db.query_ints("SELECT done FROM items").await, [1, 1]);
}

async fn key_name_change_is_refused_only_with_failure_records(db: Db) {
    park_first_item(&db).await;
    replace_in_definition(&db, r#""key":"id""#, r#""key":"serial""#).await;
    let job = Job::new(&db, "ship_item");
    for status in ["next_at = NULL", "next_at = 0", "skipped = 1"] {
        db.exec(&format!("UPDATE nacos_partition_failures SET {status}"))
            .await;
        let error = job.get_startup_error().await;
        assert_contains_all(&error, &["`serial`", "`id`", "forget ship_item"]);
    }
    db.exec("DELETE FROM nacos_partition_failures").await;
    job.drain().await;
    assert_eq!(job.get_handled_ids(), [1]);
}

async fn key_type_change_in_open_round_is_refused_until_forget(db: Db) {
    create_integer_items(&db).await;
    let old_job = Job::new(&db, "audit_item").with_first_call(2, || vec![Fail("busy".into())]);
    let node = old_job.with_job_setting("backoff = '1h'").start().await;
    wait_for_row_count(&db, "nacos_partition_ledger WHERE job <> 0", 1).await;
    wait_for_row_count(&db, "nacos_partition_failures", 1).await;
    drop(node);

    create_uuid_items(&db).await;
    let job = Job::new(&db, "audit_item");
    let error = job.get_startup_error().await;
    assert_contains_all(&error, &["open round", "(integer)", "forget audit_item"]);

    // The round's upper bound is still the integer 2, which would exclude both rows.
    run_forget(&job).await;
    job.drain().await;
    assert_eq!(job.get_calls().len(), 2);
}
