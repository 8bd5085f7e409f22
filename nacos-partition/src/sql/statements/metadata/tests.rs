//! A snapshot of each statement.

use super::migrations::{ddl, inspection, steps, tables};
use super::{catalog, claims, jobs, leases, server};
use crate::cluster::{Claim, ClaimWrite, NodeProfile, NodeReport, Renewal, Reservation};
use crate::model::{JobId, NodeId, Phase, RoundNumber, RoundState};
use crate::sql::snapshot::assert_snapshots;
use crate::sql::{Script, Sql, SqlDialect};

const NODE: NodeId = NodeId(255);
const JOBS: [JobId; 2] = [JobId(7), JobId(8)];

fn build_script(statements: impl IntoIterator<Item = Sql>) -> Script {
    statements.into_iter().fold(Script::default(), Script::with)
}

/// Asserts that the statement at `index` contains `expected`, and returns the script.
fn check_index((script, index): (Script, usize), expected: &str) -> Script {
    let statement = script.as_str().split(";\n").nth(index).unwrap();
    assert!(statement.contains(expected), "{statement}");
    script
}

#[test]
fn lease_statements_match_snapshots() {
    assert_snapshots("leases", |table, snapshot| {
        let dialect = table.dialect;
        let profile = NodeProfile {
            lease_ms: 5000,
            address: None,
            weight: 1.0,
            view: None,
        };
        snapshot.add(
            "insert",
            leases::build_lease_insert(dialect, NODE, &profile, &Default::default()),
        );
        let reservation = Reservation {
            fingerprint: 1,
            duration_ms: 30_000,
            units: vec![5],
            ages_secs: vec![2],
        };
        let build_report = |reservations| NodeReport {
            profile: profile.clone(),
            stats: Default::default(),
            reservations,
        };
        let reports = [[].into(), [(JOBS[0], reservation)].into()].map(build_report);
        for report in reports.into_iter().map(Some).chain([None]) {
            let renewal = Renewal { counter: 3, report };
            snapshot.add(
                "renewal",
                leases::build_renewal(dialect, NODE, &renewal, &Default::default()),
            );
        }
        let (script, [.., index]) = leases::build_eviction(dialect, NODE, 3);
        snapshot.add(
            "evict",
            check_index((script, index), "nacos_partition_nodes"),
        );
        snapshot.add(
            "record eviction",
            super::evictions::build_eviction_insert(dialect, NODE, 9, &Default::default()),
        );
        snapshot.add(
            "evictions",
            super::evictions::build_evictions_select(dialect),
        );
        snapshot.add("delete", leases::build_lease_delete(dialect, NODE));
    });
}

#[test]
fn claim_statements_match_snapshots() {
    assert_snapshots("claims", |table, snapshot| {
        let dialect = table.dialect;
        let claim = Claim {
            drained_phase: Phase(2),
            ..Claim::new(1)
        };
        let rows = JOBS.map(|job| (job, claim.clone()));
        snapshot.add("insert", claims::build_claims_insert(dialect, NODE, &rows));
        let writes = rows.map(|(job, claim)| ClaimWrite {
            job,
            sequence: 4,
            claim,
        });
        let (script, indexes) = claims::build_claims_update(dialect, NODE, &writes);
        snapshot.add("update", check_index((script, indexes[1]), "job = 8"));
        snapshot.add("jobs", claims::build_claimed_jobs_query(NODE));
        snapshot.add("delete", claims::build_claims_delete(dialect, NODE, &JOBS));
        snapshot.add(
            "evict",
            claims::build_evicted_claims_delete(dialect, NODE, &JOBS),
        );
        for jobs in [&JOBS[..], &[]] {
            let (script, [index, _]) = claims::build_snapshot_queries(dialect, jobs);
            snapshot.add("read", check_index((script, index), "_claims"));
        }
    });
}

#[test]
fn job_statements_match_snapshots() {
    assert_snapshots("jobs", |table, snapshot| {
        let (dialect, job, number) = (table.dialect, table.job_id, RoundNumber(3));
        snapshot.add("list", jobs::build_jobs_query(dialect));
        snapshot.add("shards", jobs::build_shards_query(dialect, Some(job)));
        snapshot.add("record", jobs::build_record_query(&table));
        snapshot.add("history", jobs::build_history_query(job, number));
        snapshot.add("registration", jobs::build_registration_query(&table));
        for (is_lost, reason) in [(false, None), (true, Some("it's lost"))] {
            let insert = jobs::build_job_insert(&table, number, is_lost, reason);
            snapshot.add("insert", insert);
        }
        snapshot.add("insert marker", jobs::build_marker_insert(dialect, job));
        snapshot.add("restore marker", jobs::build_marker_restore(dialect, job));
        snapshot.add("definition", jobs::build_definition_update(&table));
        snapshot.add("hashing", jobs::build_hashing_update(job));
        snapshot.add("pause", jobs::build_pause(dialect, job, "it's late"));
        snapshot.add(
            "reset",
            jobs::build_table_reset_pause(&table, "reset", &[1]),
        );
        let (phase, round) = (Phase(2), RoundState::default());
        let update = jobs::build_round_update(dialect, job, phase, &round, "");
        snapshot.add("update round", update);
        let open = super::rounds::build_round_open(&table, phase, &round, true);
        snapshot.add("open round", check_index(open, "phase + 1"));
        let (script, indexes) = jobs::build_token_increments(dialect, &JOBS);
        snapshot.add("tokens", check_index((script, indexes[1]), "SELECT token"));
    });
}

#[cfg(feature = "cli")]
#[test]
fn round_statements_match_snapshots() {
    use super::{round_commands, rounds, shard_rounds};
    use crate::model::{Key, ParentCursor, UnfinishedRows};

    assert_snapshots("rounds", |table, snapshot| {
        let (job, phase, number) = (table.job_id, Phase(2), RoundNumber(7));
        let rerun = RoundState {
            suspended: Some(Box::default()),
            ..RoundState::default()
        };
        let open = rounds::build_round_open(&table, phase, &rerun, false);
        snapshot.add("open re-run", check_index(open, "phase + 1"));
        let archive = rounds::RoundArchive {
            phase,
            entry: &rerun.build_entry(9),
            rows: &UnfinishedRows {
                failed: vec![Key::Int(1)],
                skipped: Vec::new(),
                blocked: vec![Key::Int(2)],
            },
            next_state: &RoundState::default(),
        };
        let mut script = crate::sql::Script::default();
        let index = rounds::push_round_close(&table, &mut script, &archive);
        snapshot.add("close", check_index((script, index), "phase + 1"));
        let prune = rounds::build_history_prune(&table, number, &[RoundNumber(3)]);
        snapshot.add("prune", check_index(prune, "HAVING"));
        snapshot.add(
            "shard totals",
            shard_rounds::build_sum_query(table.dialect, &JOBS, &[number]),
        );
        snapshot.add(
            "shard keys",
            shard_rounds::build_parked_keys_query(&JOBS, number),
        );
        snapshot.add(
            "root counts",
            shard_rounds::build_counts_update(job, number, Default::default()),
        );
        snapshot.add("agenda", rounds::build_agenda_query(job, number));
        let cursor = ParentCursor {
            position: number,
            pending: vec![RoundNumber(3)],
        };
        snapshot.add(
            "parent rounds",
            rounds::build_entries_query(job, &rounds::RoundFilter::Unconsumed(&cursor)),
        );
        let retry = round_commands::build_state_update(&table, number, &[], rounds::REQUESTED);
        snapshot.add("retry --round", check_index(retry, "SET state"));
        snapshot.add(
            "trigger --at",
            round_commands::build_trigger_insert(table.dialect, job, 1000),
        );
        snapshot.add(
            "parked",
            round_commands::ParkedFilter::default().build_select(&table, Default::default(), 10),
        );
    });
}

#[cfg(feature = "cli")]
#[test]
fn command_statements_match_snapshots() {
    use super::commands;
    use super::migrations::schema_script::build_schema_script;
    use crate::model::{JobRecord, Key};
    use crate::sql::statements::reads::status;

    assert_snapshots("commands", |table, snapshot| {
        let (dialect, job, keys) = (table.dialect, table.job_id, [5, 6].map(Key::Int));
        snapshot.add("resume", commands::build_resume(job));
        snapshot.add("trigger", commands::build_trigger(job));
        snapshot.add(
            "retry --all",
            check_index(commands::build_retry_all(dialect, job), "next_at = 0"),
        );
        snapshot.add(
            "retry",
            check_index(commands::build_rows_retry(&table, &keys), "next_at = 0"),
        );
        snapshot.add(
            "failed shards",
            status::build_failed_shards_select(dialect, job),
        );
        snapshot.add("key lookup", status::build_key_lookup(&table, &keys));
        snapshot.add("skip", commands::build_rows_skip(&table, &keys));
        let unskip = commands::build_rows_unskip(&table, &keys);
        snapshot.add("unskip", check_index(unskip, "skipped = 0"));
        snapshot.add(
            "audit insert",
            super::audit::build_entry_insert(dialect, job, 3, &"entry"),
        );
        snapshot.add(
            "audit update",
            super::audit::build_entry_update(dialect, job, 3, &"entry"),
        );
        snapshot.add("audit", super::audit::build_entries_select(Some(job), 10));
        let reset = commands::build_history_reset(dialect, job, &JobRecord::default());
        snapshot.add("forget", check_index(reset, "phase + 1"));
        for (name, step, is_subscriber) in [
            ("schema", None, false),
            ("schema --upgrade", Some(0), false),
            ("schema --upgrade --subscriber", Some(0), true),
        ] {
            if dialect == SqlDialect::Postgres || !is_subscriber {
                let statements = build_schema_script(dialect, step, is_subscriber);
                snapshot.add(name, build_script(statements));
            }
        }
    });
}

#[test]
fn migration_statements_match_snapshots() {
    assert_snapshots("migrations", |table, snapshot| {
        let dialect = table.dialect;
        snapshot.add("columns", inspection::build_columns_query(dialect));
        snapshot.add("exists", inspection::build_existence_probe(&tables::JOBS));
        for flag in [false, true] {
            snapshot.add("version", inspection::build_version_query(flag));
            if dialect == SqlDialect::Postgres {
                snapshot.add("publications", inspection::build_publications_query(flag));
            }
        }
        for is_lost in [None, Some(true), Some(false)] {
            snapshot.add("insert", ddl::build_version_insert(dialect, is_lost));
        }
        snapshot.add("history loss", ddl::build_history_loss_update(2));
        snapshot.add("evict", ddl::build_format_1_eviction(NODE, 3));
        let steps = steps::STEPS.iter().map(|it| ddl::build_step(dialect, it));
        let statements = steps.chain([ddl::build_step_update(1)]);
        snapshot.add(
            "steps",
            build_script(ddl::build_transaction(dialect, statements)),
        );
    });
}

#[test]
fn catalog_queries_match_snapshots() {
    assert_snapshots("catalog", |table, snapshot| {
        let (job, round) = (table.job_id, RoundNumber(3));
        snapshot.add(
            "ledger key",
            catalog::build_ledger_key_query(table.dialect, job, round),
        );
        snapshot.add("failure key", catalog::build_failure_key_query(job));
        if table.dialect == SqlDialect::Postgres {
            snapshot.add(
                "partitioned",
                catalog::build_partitioned_table_query(&table),
            );
            snapshot.add("children", catalog::build_children_query(&table));
            snapshot.add("policies", catalog::build_policies_query(&table));
        } else if table.dialect == SqlDialect::Sqlite {
            snapshot.add("rowid", catalog::build_rowid_table_query(&table));
        } else if table.dialect == SqlDialect::MySql {
            snapshot.add(
                "auto increment",
                catalog::build_auto_increment_query(&table),
            );
        }
        snapshot.add("null row", server::build_null_row_query(&"SELECT 2".into()));
    });
}

#[cfg(feature = "postgres")]
#[test]
fn notify_escapes_its_payload() {
    let statement = server::build_notify("jobs", "it's");
    let payload = SqlDialect::Postgres.quote_text("it's").into_string();
    assert_eq!(statement.as_str(), format!("NOTIFY jobs, {payload}"));
    assert!(!statement.as_str().contains("it's"));
}
