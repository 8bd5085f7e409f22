//! Handlers that take a connection: their writes commit with the completion, or not at all.

use std::time::Duration;

use crate::support::*;

transactional!(
    SET = [set_postgres, set_mysql, set_sqlite](Order),
    filter = "status = 'new'",
    set = "status = 'done'"
);
transactional!(
    ONCE = [once_postgres, once_mysql, once_sqlite](Order),
    filter = "status = 'new'",
    once
);
transactional!(
    DELETE = [delete_postgres, delete_mysql, delete_sqlite](i64),
    filter = "status = 'new'",
    delete
);
transactional!(
    HANDLER_COMPLETES = [
        self_completing_postgres,
        self_completing_mysql,
        self_completing_sqlite
    ](Order),
    filter = "status = 'new'",
    handler_completes
);
transactional!(
    ROUND = [round_postgres, round_mysql, round_sqlite](Order),
    every = "1h"
);

transactional!(
    STILL_MATCHING = [still_matching_postgres, still_matching_mysql, still_matching_sqlite](Vec<Order>),
    filter = "status = 'new'",
    set = "status = CASE id WHEN 3 THEN 'new' ELSE 'done' END"
);
transactional!(
    COMPUTED = [computed_postgres, computed_mysql, computed_sqlite](Order),
    filter = "status = 'new' AND id NOT IN (SELECT -id FROM effects)",
    set = "status = 'done'",
    columns = "id, amount + (SELECT COUNT(*) FROM effects) AS amount"
);

#[partitioned_job(
    table = "orders",
    key = "id",
    filter = "account IS NULL",
    set = "account = extract(epoch FROM 'now'::timestamptz) * 1e6"
)]
async fn record_time(_id: i64, _tx: &mut sqlx::PgConnection) {}

/// The `set` job, for other test modules.
pub fn build_set_job(db: &Db) -> Job {
    SET.for_database(db)
}

on_every_database!(
    set_commits_each_effect_once,
    once_commits_each_effect_once,
    delete_commits_each_effect_once,
    handler_completes_commits_each_effect_once,
    round_commits_each_effect_once,
    later_commits_and_park_rolls_back,
    handler_receives_current_values_of_edited_row,
    rollback_ignored_by_handler_does_not_complete_row,
    nested_transaction_commits_only_with_outer_transaction,
    handler_cancelled_during_statement_commits_no_effect,
    concurrency_above_max_connections_handles_each_row_once,
    transaction_longer_than_lease_evicts_no_node,
    set_violating_constraint_parks_only_its_row_after_one_call,
    set_leaving_row_matching_rolls_back_handler_and_parks_only_that_row,
    computed_columns_are_read_inside_the_transaction,
);
on_servers!(transaction_of_evicted_node_does_not_commit);
nacos_partition_tests::on_databases!([postgres]: completion_with_missing_table_is_retried_and_not_parked);
nacos_partition_tests::on_databases!([postgres, pgbouncer]: deallocated_prepared_statements_repeat_no_effect, now_literal_is_evaluated_in_each_transaction, table_with_rule_on_completion_is_rejected_at_startup);
on_servers!(deadlock_ignored_by_handler_does_not_complete_row);

/// Two nodes run 40 rows, of which 16 fail once, in four ways, after writing their effect.
async fn assert_each_effect_commits_once(
    db: &Db,
    jobs: JobsByDialect,
    completion_sql: Option<&'static str>,
) {
    create_orders(db, 1..=40).await;
    let job = jobs
        .for_database(db)
        .with_short_backoff()
        .with_script(move |call| {
            let completion =
                completion_sql.map(|sql| Sql(format!("{sql} WHERE id = {}", call.get_id())));
            let failure = match (call.previous_call_count, call.get_id() % 10) {
                (0, 1) => Some(Fail("no".into())),
                (0, 2) => Some(Panic("no")),
                (0, 3) => Some(Return(Outcome::retry("no"))),
                (0, 4) => Some(Sql("SELECT * FROM missing".into())),
                _ => None,
            };
            completion.into_iter().chain(failure).collect()
        });
    let (node, _second_node) = tokio::join!(job.start(), job.start());
    node.finish().await;
    assert_eq!(select_effects(db).await, collect_ids(1..=40));
    assert_eq!(job.get_calls().len(), 56);
}

async fn set_commits_each_effect_once(db: Db) {
    assert_each_effect_commits_once(&db, SET, None).await;
    assert_eq!(
        select_order_ids(&db, "status = 'done'").await,
        collect_ids(1..=40)
    );
}

async fn once_commits_each_effect_once(db: Db) {
    assert_each_effect_commits_once(&db, ONCE, None).await;
    assert_eq!(
        select_order_ids(&db, "status = 'new'").await,
        collect_ids(1..=40)
    );
}

async fn delete_commits_each_effect_once(db: Db) {
    assert_each_effect_commits_once(&db, DELETE, None).await;
    assert_eq!(db.query_int("SELECT COUNT(*) FROM orders").await, 0);
}

async fn handler_completes_commits_each_effect_once(db: Db) {
    assert_each_effect_commits_once(
        &db,
        HANDLER_COMPLETES,
        Some("UPDATE orders SET status = 'sent', amount = amount + 1"),
    )
    .await;
    assert_eq!(
        select_order_ids(&db, "status = 'sent' AND amount = 11").await,
        collect_ids(1..=40)
    );
}

async fn round_commits_each_effect_once(db: Db) {
    assert_each_effect_commits_once(&db, ROUND, None).await;
}

async fn later_commits_and_park_rolls_back(db: Db) {
    create_orders(&db, 1..=3).await;
    for jobs in [ONCE, SET] {
        let job = jobs.for_database(&db).with_script(|call| {
            match (call.get_id(), call.previous_call_count) {
                (1, 0) => vec![Return(Outcome::Later(Duration::from_millis(10)))],
                (2, _) => vec![Return(Outcome::park("no"))],
                _ => vec![],
            }
        });
        assert_eq!(job.drain_and_count_parked().await, 1);
        assert_eq!(select_effects(&db).await, [1, 1, 3]);
        assert_eq!(job.get_attempts(1), [1, 1]);
        db.exec("DELETE FROM effects").await;
    }
}

async fn handler_receives_current_values_of_edited_row(db: Db) {
    create_orders(&db, 1..=3).await;
    for jobs in [ONCE, SET] {
        // All three rows have been fetched by the time the first one's handler edits the others.
        let job = jobs
            .for_database(&db)
            .with_job_setting("concurrency = 1")
            .with_first_call(1, || {
                let edits = ["status = 'paid' WHERE id = 2", "amount = 99 WHERE id = 3"];
                edits
                    .map(|edit| Sql(format!("UPDATE orders SET {edit}")))
                    .into()
            });
        job.drain().await;
        assert_eq!(job.get_handled_ids(), [1, 3]);
        assert_eq!(job.get_calls_for(3)[0].amount, Some(99));
        assert_eq!(select_order_ids(&db, "status = 'paid'").await, [2]);

        db.exec("UPDATE orders SET status = 'new', amount = 10")
            .await;
    }
    let once = ONCE.for_database(&db);
    once.drain().await;
    assert_eq!(
        once.get_handled_ids(),
        [2],
        "a row that did not match `filter` is not in the ledger"
    );
}

async fn rollback_ignored_by_handler_does_not_complete_row(db: Db) {
    create_orders(&db, 1..=3).await;
    // Only a deadlock makes MySQL roll back by itself, and that has its own case.
    let abort = choose_for_dialect(
        &db,
        [
            "SELECT 1 / 0",
            "ROLLBACK",
            "INSERT OR ROLLBACK INTO orders (id) VALUES (1)",
        ],
    );
    for jobs in [ONCE, SET] {
        let steps = move || {
            vec![
                SqlIgnoringError(abort.into()),
                SqlIgnoringError("INSERT INTO effects VALUES (-1)".into()),
            ]
        };
        let job = jobs
            .for_database(&db)
            .with_short_backoff()
            .with_first_call(2, steps);
        job.drain().await;
        assert_eq!(job.get_handled_ids(), [1, 2, 2, 3]);
        assert_eq!(select_effects(&db).await, [1, 2, 3]);
        db.exec("DELETE FROM effects").await;
    }
}

async fn deadlock_ignored_by_handler_does_not_complete_row(db: Db) {
    create_orders(&db, 1..=2).await;
    db.exec("CREATE TABLE stock (id INT PRIMARY KEY, taken INT); INSERT INTO stock VALUES (1, 0), (2, 0)").await;
    let build_update = |id: i64| format!("UPDATE stock SET taken = taken + 1 WHERE id = {id}");
    let job = SET
        .for_database(&db)
        .with_short_backoff()
        .with_script(move |call| {
            vec![
                Sql(build_update(call.get_id())),
                WaitForRelease,
                SqlIgnoringError(build_update(3 - call.get_id())),
            ]
        });
    let node = job.start().await;
    let unlocked = match is_mysql_5_7(&db).await {
        true => {
            "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; SELECT id FROM stock WHERE taken = 0"
        }
        false => "SELECT id FROM stock FOR UPDATE SKIP LOCKED",
    };
    wait_until("each handler holds a row", async || {
        db.query_ints(unlocked).await.is_empty()
    })
    .await;
    job.release();
    node.finish().await;
    assert!(
        job.get_calls().len() > 2,
        "one handler was the victim, and ran again"
    );
    assert_eq!(select_effects(&db).await, [1, 2]);
    assert_eq!(db.query_ints("SELECT taken FROM stock").await, [2, 2]);
}

async fn nested_transaction_commits_only_with_outer_transaction(db: Db) {
    create_orders(&db, 1..=3).await;
    let job = SET
        .for_database(&db)
        .with_job_setting("concurrency = 1")
        .with_short_backoff()
        .with_script(|call| {
            let sql = format!("INSERT INTO effects VALUES ({})", 100 + call.get_id());
            let mut steps = vec![Nested {
                sql,
                commit: call.get_id() != 2,
            }];
            steps.extend(
                call.is_first_call_for(1)
                    .then(|| Fail("after the inner commit".into())),
            );
            steps
        });
    job.drain().await;
    assert_eq!(select_effects(&db).await, [1, 2, 3, 101, 103]);
    assert_eq!(job.get_handled_ids(), [1, 1, 2, 3]);
}

async fn handler_cancelled_during_statement_commits_no_effect(db: Db) {
    create_orders(&db, 1..=10).await;
    let blocking_query = choose_for_dialect(
        &db,
        [
            "SELECT pg_sleep(600)",
            "SELECT SLEEP(600)",
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n",
        ],
    );
    let job = SET
        .for_database(&db)
        .with_job_setting("concurrency = 1")
        .with_job_setting("timeout = '1s'")
        .with_short_backoff();
    let job = job.with_first_call(2, move || vec![Sql(blocking_query.into())]);
    job.drain().await;
    assert_eq!(select_effects(&db).await, collect_ids(1..=10));
    assert_eq!(job.get_attempts(2)[..2], [1, 2]);
}

async fn concurrency_above_max_connections_handles_each_row_once(db: Db) {
    create_orders(&db, 1..=100).await;
    let names = [SET.for_database(&db).get_name(), "archive"];
    let jobs = Job::from_names(&db, &names)
        .with_setting("database.max_connections = 6")
        .with_job_setting("concurrency = 64");
    let jobs = jobs
        .with_job_setting("max_attempts = 1")
        .with_script(|_| vec![Sleep(5)]);
    jobs.drain().await;
    assert_eq!(select_effects(&db).await, collect_ids(1..=100));
    assert_eq!(jobs.get_calls().len(), 200);
}

async fn transaction_longer_than_lease_evicts_no_node(db: Db) {
    create_empty_orders(&db).await;
    let job = SET
        .for_database(&db)
        .with_setting("database.max_connections = 6")
        .with_first_call(1, || vec![Sleep(5000)]);
    let nodes = job.start_cluster(2).await;
    let names: Vec<String> = nodes.iter().map(RunningNode::get_name).collect();
    insert_orders(&db, 1..=40).await;
    wait_for_pending_ids(&db, &[]).await;
    assert_eq!(
        nodes.iter().map(RunningNode::get_name).collect::<Vec<_>>(),
        names
    );
    assert_eq!(job.get_handled_ids(), collect_ids(1..=40));
    assert_eq!(select_effects(&db).await, collect_ids(1..=40));
}

async fn set_violating_constraint_parks_only_its_row_after_one_call(db: Db) {
    db.exec(
        "CREATE TABLE orders (id BIGINT PRIMARY KEY, status VARCHAR(20) DEFAULT 'new', amount BIGINT DEFAULT 10,
           CONSTRAINT never_two CHECK (id <> 2 OR status = 'new'));
         CREATE TABLE effects (id BIGINT)",
    )
    .await;
    enforce_check_on_mysql_5_7(&db, "orders", "never_two", "id <> 2 OR status = 'new'").await;
    insert_orders(&db, 1..=5).await;
    for job in [SET.for_database(&db), Job::new(&db, "settle")] {
        let job = job
            .with_short_backoff()
            .with_job_setting("max_attempts = 3");
        assert_eq!(job.drain_and_count_parked().await, 1);
        assert_eq!(job.get_handled_ids(), collect_ids(1..=5));
        assert_eq!(select_order_ids(&db, "status = 'done'").await, [1, 3, 4, 5]);
        db.exec("UPDATE orders SET status = 'new'").await;
    }
    assert_eq!(select_effects(&db).await, [1, 3, 4, 5]);
    let errors = select_parked_errors(&db).await;
    assert_eq!(errors.len(), 2);
    for error in errors {
        assert_contains_all(&error, &["never_two"]);
    }
}

async fn completion_with_missing_table_is_retried_and_not_parked(db: Db) {
    create_orders(&db, 1..=3).await;
    db.exec(
        "CREATE FUNCTION write_audit() RETURNS trigger LANGUAGE plpgsql AS
           $$ BEGIN INSERT INTO audit VALUES (NEW.id); RETURN NEW; END $$;
         CREATE TRIGGER audited AFTER UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION write_audit()",
    )
    .await;
    let job = SET
        .for_database(&db)
        .with_short_backoff()
        .with_job_setting("max_attempts = 1000");
    let node = job.start().await;
    wait_for_row_count(&db, "nacos_partition_failures", 3).await;
    db.exec("CREATE TABLE audit (id BIGINT)").await;
    wait_for_pending_ids(&db, &[]).await;
    node.stop().await;
    assert_eq!(select_effects(&db).await, [1, 2, 3]);
}

async fn set_leaving_row_matching_rolls_back_handler_and_parks_only_that_row(db: Db) {
    create_orders(&db, 1..=8).await;
    assert_eq!(
        STILL_MATCHING
            .for_database(&db)
            .drain_and_count_parked()
            .await,
        1
    );
    assert_eq!(select_effects(&db).await, collect_ids_except(1..=8, &[3]));
    assert_eq!(select_order_ids(&db, "status = 'new'").await, [3]);
    assert_contains_all(&select_parked_errors(&db).await[0], &["`set`", "`filter`"]);
}

async fn computed_columns_are_read_inside_the_transaction(db: Db) {
    create_orders(&db, 1..=3).await;
    let job = COMPUTED
        .for_database(&db)
        .with_job_setting("concurrency = 1");
    job.drain().await;
    let amounts = job.get_calls().into_iter().map(|call| call.amount);
    assert_eq!(Vec::from_iter(amounts.flatten()), [10, 11, 12]);
}

async fn transaction_of_evicted_node_does_not_commit(db: Db) {
    create_orders(&db, 1..=1).await;
    for jobs in [ONCE, SET] {
        // Only this transaction sees the claim gone, so nothing but the fence can stop it.
        let evict = || vec![Sql("DELETE FROM nacos_partition_claims".into())];
        let job = jobs.for_database(&db).with_first_call(1, evict);
        job.drain().await;
        assert_eq!(job.get_attempts(1), [1, 1]);
        assert_eq!(select_effects(&db).await, [1]);
        db.exec("DELETE FROM effects").await;
    }
}

async fn deallocated_prepared_statements_repeat_no_effect(db: Db) {
    create_orders(&db, 1..=5).await;
    let job = SET
        .for_database(&db)
        .with_job_setting("concurrency = 1")
        .with_short_backoff();
    let job = job.with_script(|call| match (call.get_id(), call.previous_call_count) {
        (2, 0) => vec![Sql("DEALLOCATE ALL".into()), Fail("roll back".into())],
        (4, 0) => vec![Sql("DEALLOCATE ALL".into())],
        _ => vec![],
    });
    job.drain().await;
    assert_eq!(select_effects(&db).await, collect_ids(1..=5));
    assert_eq!(job.get_attempts(3), [1]);
}

async fn now_literal_is_evaluated_in_each_transaction(db: Db) {
    create_orders(&db, 1..=5).await;
    Job::new(&db, "record_time")
        .with_job_setting("concurrency = 1")
        .drain()
        .await;
    assert_eq!(
        db.query_int("SELECT COUNT(DISTINCT account) FROM orders")
            .await,
        5
    );
}

async fn table_with_rule_on_completion_is_rejected_at_startup(db: Db) {
    create_orders(&db, 1..=1).await;
    db.exec("CREATE RULE logged AS ON DELETE TO orders DO ALSO INSERT INTO effects VALUES (0)")
        .await;
    assert_contains_all(
        &DELETE.for_database(&db).get_startup_error().await,
        &["`delete`", "rules"],
    );
}
