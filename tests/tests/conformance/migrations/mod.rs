//! Creating the metadata tables, and opening those of each released format.

pub mod fixture;
mod format_2;
mod old_nodes;
mod publications;
pub mod tools;

use futures_util::future::join_all;

use crate::schema::Account;
use crate::support::*;
use fixture::{assert_jobs_continue, load_fixture, load_fixture_without_nodes, select_history};
use tools::*;

on_every_database!(
    node_upgrades_format_1_and_jobs_continue,
    migrate_command_upgrades_format_1_and_jobs_continue,
    printed_steps_upgrade_format_1_and_jobs_continue,
    thirty_nodes_upgrade_concurrently,
);
on_databases!([sqlite, postgres, mysql]:
    upgrade_interrupted_after_any_statement_resumes,
    creation_interrupted_after_any_statement_resumes,
    other_commands_refuse_format_1_and_change_nothing,
);
on_databases!([postgres, mysql]:
    node_without_ddl_rights_names_migrate_command,
    upgrade_behind_table_lock_does_not_block_other_sessions,
    printed_steps_start_after_given_step,
);

async fn node_upgrades_format_1_and_jobs_continue(db: Db) {
    load_fixture(&db).await;
    assert_jobs_continue(&db).await;
}

async fn migrate_command_upgrades_format_1_and_jobs_continue(db: Db) {
    load_fixture(&db).await;
    let history = select_history(&db).await;
    assert_contains_all(
        &run_command(&db, &["migrate"]).await,
        &["now have format 2"],
    );
    assert_contains_all(&run_command(&db, &["migrate"]).await, &["already"]);
    assert_eq!(select_history(&db).await, history);
    assert_jobs_continue(&db).await;
}

async fn printed_steps_upgrade_format_1_and_jobs_continue(db: Db) {
    load_fixture(&db).await;
    db.exec(&run_command(&db, &["schema", "--upgrade"]).await)
        .await;
    // The printed steps leave SQLite's lease file to the first node.
    if db.get_dialect() != Dialect::Sqlite {
        assert_contains_all(&run_command(&db, &["migrate"]).await, &["already"]);
    }
    assert_jobs_continue(&db).await;
}

async fn printed_steps_start_after_given_step(db: Db) {
    load_fixture_without_nodes(&db).await;
    let script = run_command(&db, &["schema", "--upgrade"]).await;
    let (first_steps, _) = script.split_once("-- Format 2, step 4").unwrap();
    db.exec(first_steps).await;
    assert_contains_all(&get_command_error(&db, &["status"]).await, &["step 4"]);
    db.exec(&run_command(&db, &["schema", "--upgrade", "3"]).await)
        .await;
    assert_contains_all(&run_command(&db, &["migrate"]).await, &["already"]);
}

async fn thirty_nodes_upgrade_concurrently(db: Db) {
    load_fixture_without_nodes(&db).await;
    db.insert_series("legacy_orders", 11..=20, &[("id", "n")])
        .await;
    let job = Job::new(&db, "legacy_backfill").with_setting("database.max_connections = 6");
    // A long lease, so that an overloaded machine evicts no node and repeats no row.
    let job = job.with_setting("node.lease = '60s'");
    let nodes = join_all((0..30).map(|_| job.start())).await;
    job.wait_for_call_count(10).await;
    join_all(nodes.iter().map(RunningNode::stop)).await;
    assert_eq!(job.get_handled_ids(), collect_ids(11..=20));
    assert_eq!(select_schema(&db).await, select_new_schema(&db).await);
}

/// The columns and the version row of a newly created database of the same kind as `db`.
async fn select_new_schema(db: &Db) -> Vec<String> {
    let new_db = Db::new(db.get_dialect()).await;
    run_command(&new_db, &["migrate"]).await;
    select_schema(&new_db).await
}

/// Every prefix of the printed statements that ends with a change.
async fn list_script_prefixes(db: &Db, arguments: &[&str]) -> Vec<String> {
    let script = run_command(db, arguments).await;
    let (mut prefix, mut prefixes) = (String::new(), Vec::new());
    for statement in script.split_inclusive(';') {
        prefix.push_str(statement);
        let changes = ["CREATE", "ALTER", "INSERT", "UPDATE", "COMMIT"];
        if changes
            .iter()
            .any(|verb| statement.trim().starts_with(verb))
        {
            prefixes.push(prefix.clone());
        }
    }
    assert!(prefixes.len() >= 6, "{script}");
    prefixes
}

async fn upgrade_interrupted_after_any_statement_resumes(db: Db) {
    let expected_schema = select_new_schema(&db).await;
    for prefix in list_script_prefixes(&db, &["schema", "--upgrade"]).await {
        let db = Db::new(db.get_dialect()).await;
        load_fixture_without_nodes(&db).await;
        let history = select_history(&db).await;
        // Closing the connection rolls back an open transaction, as a killed process does.
        db.exec(&prefix).await;
        run_command(&db, &["migrate"]).await;
        assert_eq!(select_schema(&db).await, expected_schema, "{prefix}");
        assert_eq!(select_history(&db).await, history, "{prefix}");
        let marker_count = "SELECT COUNT(*) FROM nacos_partition_ledger WHERE job = 0";
        assert_eq!(db.query_int(marker_count).await, 5, "{prefix}");
    }
}

async fn creation_interrupted_after_any_statement_resumes(db: Db) {
    let expected_schema = select_new_schema(&db).await;
    for prefix in list_script_prefixes(&db, &["schema"]).await {
        let db = Db::new(db.get_dialect()).await;
        db.exec(&prefix).await;
        run_command(&db, &["migrate"]).await;
        assert_eq!(select_schema(&db).await, expected_schema, "{prefix}");
    }
}

async fn other_commands_refuse_format_1_and_change_nothing(db: Db) {
    load_fixture(&db).await;
    let before = (select_schema(&db).await, select_history(&db).await);
    for arguments in [
        &["status"][..],
        &["parked"],
        &["resume", "legacy_notify"],
        &["forget", "legacy_backfill", "--yes"],
    ] {
        let error = get_command_error(&db, arguments).await;
        assert_contains_all(&error, &["format 1", "`nacos-partition migrate`"]);
        assert_eq!(error.trim().lines().count(), 1, "{error}");
    }
    let doctor = spawn_command(&db, &["doctor"]).wait_for_exit().await;
    let report = String::from_utf8(doctor.stdout).unwrap();
    assert_contains_all(&report, &["format 1", "`nacos-partition migrate`"]);
    let after = (select_schema(&db).await, select_history(&db).await);
    assert_eq!(after, before);
}

async fn node_without_ddl_rights_names_migrate_command(db: Db) {
    load_fixture_without_nodes(&db).await;
    create_empty_orders(&db).await;
    let account = Account::create(&db).await;
    let new_tables = [
        "leases",
        "rounds",
        "parked",
        "triggers",
        "audit",
        "evictions",
    ];
    let format_1_tables = TABLES.iter().filter(|table| !new_tables.contains(table));
    account.grant_tables(format_1_tables).await;
    let name = account.get_name();
    db.exec(&format!("GRANT SELECT ON legacy_orders TO {name}"))
        .await;
    let job = account.create_job("legacy_backfill");
    assert_contains_all(
        &job.get_startup_error().await,
        &["format 1", "DDL rights", "`nacos-partition migrate`"],
    );

    run_command(&db, &["migrate"]).await;
    assert_contains_all(&job.get_startup_error().await, &["nacos_partition_"]);
    account.grant_tables(&TABLES).await;
    db.insert_series("legacy_orders", 11..=11, &[("id", "n")])
        .await;
    job.drain().await;
    assert_eq!(job.get_handled_ids(), [11]);
    account.remove().await;
}

async fn upgrade_behind_table_lock_does_not_block_other_sessions(db: Db) {
    const READ: &str = "SELECT COUNT(*) FROM nacos_partition_failures";
    load_fixture_without_nodes(&db).await;
    let mut reader = db.open_connection().await;
    reader.exec(&format!("BEGIN; {READ}")).await;
    let mut command = spawn_command(&db, &["migrate"]);
    command.wait_for_message(&["step 4", "lock"]).await;
    // These reads span a later attempt, behind which they would queue without its lock timeout.
    for _ in 0..8 {
        assert_eq!(
            run_with_timeout("the read ends", db.query_int(READ)).await,
            3
        );
        sleep_millis(250).await;
    }
    reader.exec("COMMIT").await;
    command.wait_for_success().await;
    assert_eq!(select_schema(&db).await, select_new_schema(&db).await);
}
