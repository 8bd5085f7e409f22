use std::time::Duration;

use super::prepared::PreparedStatements;
use super::{
    checkpoint, completion, failures, isolation, ledger, ledger_entries, lock, prepared,
    transaction,
};
use crate::model::{
    BatchNumber, Failure, JobKind, Key, KeyKind, NodeId, RoundNumber, RowAction, WaitingRows,
};
use crate::sql::snapshot::{Snapshot, assert_snapshots, create_column};
use crate::sql::{Script, SqlDialect, TableSchema, TransactionLimits};

const KEYS: [&Key; 2] = [&Key::Int(1), &Key::Int(2)];
const NODE: NodeId = NodeId(255);
const ROUND: RoundNumber = RoundNumber(3);
const LIMITS: TransactionLimits = TransactionLimits {
    node: NODE,
    idle_timeout: Duration::from_secs(30),
    statement_timeout: Some(Duration::from_secs(30)),
};

fn build_script<T>(push_statements: impl FnOnce(&mut Script) -> T) -> Script {
    let mut script = Script::default();
    push_statements(&mut script);
    script
}

/// Adds the statements that depend on the job's kind, filter and triggers.
fn add_job_statements(name: &str, table: &TableSchema, snapshot: &mut Snapshot) {
    let mut add = |part, script| snapshot.add(&format!("{name}: {part}"), script);
    let locks = build_script(|it| transaction::push_locks(table, it, ROUND, &KEYS));
    add(
        "locks",
        locks.with(lock::append_filter_lock(table, &"SELECT 1".into())),
    );
    add(
        "unlocked rows",
        lock::build_unlocked_select(table, &KEYS).into(),
    );
    for (part, guard) in [
        ("change", None),
        ("change if matching", Some(&"TRUE".into())),
    ] {
        add(
            part,
            build_script(|it| completion::push_change(table, it, &KEYS, guard)),
        );
    }
    if table.dialect == SqlDialect::Postgres {
        let statements = PreparedStatements::new(table, true, Duration::MAX);
        let mut script = statements.build_prepare(&[]);
        script.push(statements.build_lock_call(table, ROUND, &KEYS, LIMITS));
        statements.push_completion(table, &mut script, &KEYS, NODE);
        add("prepared", script);
    }
}

fn assert_filter_scanners(mut table: TableSchema) {
    for filter in [
        "f(a)",
        "a = '('",
        r"a = '\' OR f(a)",
        "a < 'Today'",
        "a -- 'now'",
    ] {
        table.spec.filter = Some(filter.into());
        let plan_ttl = PreparedStatements::new(&table, false, Duration::MAX).plan_ttl;
        assert_eq!(plan_ttl.is_zero(), filter == "a < 'Today'", "{filter}");
        assert_eq!(
            lock::locks_before_filter(&table),
            filter.contains("f(a)"),
            "{filter}"
        );
    }
}

/// Adds the statements that differ on MySQL 5.7.
fn add_mysql_5_7_statements(mut table: TableSchema, snapshot: &mut Snapshot) {
    (table.server.is_mysql_5_7, table.server.lacks_index_hint) = (true, true);
    let build_probe = |keys| lock::build_lock_probe(&table, keys, Duration::from_millis(10));
    snapshot.add("5.7: row probe", build_probe(&KEYS));
    snapshot.add("5.7: table probe", build_probe(&[]));
    snapshot.add("5.7: lock", lock::build_lock(&table, &KEYS, true));
    snapshot.add("5.7: delete", ledger::build_delete(&table, ROUND, &KEYS));
    snapshot.add_optional(
        "5.7: storage id",
        checkpoint::build_storage_id_query(&table),
    );
    let restart = Script::from(checkpoint::build_newest_row_query(table.job_id))
        .with(checkpoint::build_newest_row_upsert(
            &table,
            7,
            KEYS[1],
            &[1, 2],
        ))
        .with(checkpoint::build_failures_above_delete(&table, KEYS[1]))
        .with(checkpoint::build_excluded_above_condition(
            &table, ROUND, KEYS[1],
        ));
    snapshot.add("5.7: restart", restart);
}

#[test]
fn completion_sql_matches_snapshots() {
    assert_snapshots("completion", |mut table, snapshot| {
        let dialect = table.dialect;
        snapshot.add("begin", completion::build_begin(dialect, LIMITS));
        snapshot.add(
            "fence",
            completion::build_fence(&table, NODE, BatchNumber(9)),
        );
        snapshot.add("lock", lock::build_lock(&table, &KEYS, true));
        let check = build_script(|it| completion::push_deferred_check(dialect, it));
        snapshot.add(
            "deferred check and commit",
            completion::build_commit(dialect, check),
        );
        snapshot.add("rollback", completion::build_rollback(dialect));
        snapshot.add(
            "encoding test",
            isolation::build_encoding_test(dialect, &['é']),
        );
        snapshot.add(
            "before handler",
            build_script(|it| transaction::push_savepoint(dialect, it)),
        );
        snapshot.add(
            "after handler",
            transaction::build_fence(&table, NODE, Duration::from_millis(28_500)).0,
        );

        snapshot.add_optional("probe", isolation::build_probe(&table, &KEYS, 512));

        if dialect == SqlDialect::MySql {
            add_mysql_5_7_statements(table.clone(), snapshot);
        }
        add_job_statements("set", &table, snapshot);
        assert_filter_scanners(table.clone());
        table.spec.kind = JobKind::Once;
        add_job_statements("once", &table, snapshot);
        table.spec.kind = JobKind::Continuous(RowAction::Delete);
        table.spec.filter = Some("is_due(id)".into());
        table.may_ignore_writes = true;
        add_job_statements("delete with function and trigger", &table, snapshot);

        if dialect == SqlDialect::Postgres {
            let (row_version, query) = prepared::build_row_version(&table);
            snapshot.add("row version privilege", query);
            snapshot.add("role lock timeouts", prepared::ROLE_LOCK_TIMEOUTS_QUERY);
            table.row_version = Some(row_version);
            let statements = PreparedStatements::new(&table, false, Duration::MAX);
            snapshot.add("prepared begin", statements.build_begin(LIMITS));
            snapshot.add("prepared lookup", statements.build_lookup(LIMITS));
            let script = statements.build_prepare(&[format!("np_take_{}", statements.id)]);
            let call = statements.build_lock_call(&table, ROUND, &KEYS[..1], LIMITS);
            snapshot.add("prepared again, for one row", script.with(call));
        }
    });
}

#[test]
fn failure_sql_matches_snapshots() {
    assert_snapshots("failures", |table, snapshot| {
        let retry = Failure {
            version: 0,
            key: Key::Int(5),
            attempts: 2,
            repeat_count: 1,
            delay: Some(Duration::MAX),
            error: "it's".into(),
            handled_version: Some(u64::MAX),
        };
        let parked = Failure {
            delay: None,
            handled_version: None,
            ..retry.clone()
        };
        let records = [&retry, &parked].into_iter();
        snapshot.add(
            "updates",
            build_script(|it| failures::push_updates(&table, it, &KEYS, records)),
        );
        snapshot.add(
            "sweep delete",
            failures::build_sweep_delete(&table, &KEYS, 1000),
        );
        let attempts = crate::model::Attempts {
            keys: vec![Key::Int(5)],
            crash_count: 1,
            recorder: 9,
        };
        snapshot.add(
            "attempts",
            failures::build_attempts_upsert(&table, &attempts),
        );
        snapshot.add(
            "cancel attempt",
            failures::build_attempt_cancellation(&table, KEYS[0], 9),
        );
        snapshot.add("delay reset", failures::build_delay_reset(&table));
        snapshot.add("next due", failures::build_next_due_query(&table));
        for cursor in [None, Some(&(1000, Key::Int(5)))] {
            snapshot.add("due", failures::build_due_query(&table, cursor, 10));
        }
        for rows in [WaitingRows::None, WaitingRows::NotDue, WaitingRows::All] {
            snapshot.add_optional(
                &format!("waiting {rows:?}"),
                failures::build_waiting_condition(&table, rows),
            );
        }
    });
}

#[test]
fn ledger_sql_matches_snapshots() {
    assert_snapshots("ledger", |mut table, snapshot| {
        let (dialect, job, keys) = (table.dialect, table.job_id, KEYS.map(Key::clone));
        snapshot.add(
            "insert ignoring duplicates",
            ledger::build_insert(&table, ROUND, &KEYS, true),
        );
        snapshot.add("delete", ledger::build_delete(&table, ROUND, &KEYS));
        snapshot.add(
            "old rounds",
            ledger::build_old_rounds_delete(dialect, job, ROUND, Some(crate::model::Phase(2))),
        );
        snapshot.add("count", ledger::build_count_query(job, ROUND));
        snapshot.add(
            "existence",
            ledger::build_existence_condition(&table, &keys),
        );

        let entries = crate::model::encode_entries((1..=128).chain([5000]).collect());
        let mut insert = Script::default();
        ledger_entries::push_insert(&table, &mut insert, ROUND, &entries, false);
        snapshot.add("entries insert", insert);
        snapshot.add(
            "entries delete",
            ledger_entries::build_delete(&table, ROUND, &Vec::from_iter(&entries)),
        );
        snapshot.add(
            "entries in a range",
            ledger_entries::build_range_query(&table, ROUND, [5000, 9000], 10),
        );
        snapshot.add(
            "entries page",
            ledger_entries::build_page_query(&table, ROUND, Some((0, &[12, 1])), 10),
        );

        snapshot.add("checkpoint", checkpoint::build_query(job));
        snapshot.add(
            "checkpoint update",
            checkpoint::build_update(&table, &[1], true),
        );
        snapshot.add(
            "empty table",
            checkpoint::build_empty_table_delete(&table, "ledger"),
        );
        let [above, done] = checkpoint::build_reuse_conditions(&table, ROUND, KEYS[1]);
        snapshot.add("key reuse", Script::from(above).with(done));
        snapshot.add(
            "sample",
            checkpoint::build_sample_query(&table, &keys, ["note"].into_iter()),
        );

        let column = create_column(dialect, "id", KeyKind::Text);
        table.key = crate::sql::TableKey::new(dialect, &table.quoted_name, vec![column]);
        let (key, condition) = (Key::Text("a".into()), ledger::build_round_condition(ROUND));
        snapshot.add(
            "text insert",
            ledger::build_insert(&table, ROUND, &[&key], false),
        );
        snapshot.add("existing rows", ledger::build_existing_rows_insert(&table));
        snapshot.add(
            "page",
            ledger::build_stored_keys_query(&table, "ledger", &condition, Some(&key)),
        );
    });
}
