use std::time::Duration;

use super::{SqlDialect, TransactionLimits};
use crate::model::{Key, KeyKind, NodeId, Partitioner, RoundNumber, RowSelection, Share, TimeKind};
use crate::sql::snapshot::{assert_snapshots, create_column};
use crate::sql::{Script, Sql};

#[test]
fn dialect_sql_matches_snapshots() {
    assert_snapshots("dialect", |table, snapshot| {
        let (dialect, node, timeout) = (table.dialect, NodeId(-255), Duration::from_millis(1500));
        let (name, filter) = (&table.quoted_name, &table.build_filter());
        snapshot.add("identifier", dialect.quote_identifier("a\"b`c"));
        snapshot.add("text", dialect.quote_text("it's \\ \0"));
        snapshot.add("JSON", dialect.quote_json(&["é"]));
        for kind in [
            KeyKind::Unsigned,
            KeyKind::Text,
            KeyKind::Bytes,
            KeyKind::Uuid,
            KeyKind::Decimal,
            KeyKind::Time(TimeKind::Instant),
        ] {
            if dialect == SqlDialect::Sqlite && kind.is_encoded() {
                continue;
            }
            let column = create_column(dialect, "id", kind);
            let condition = dialect.build_in_condition(&column, [&kind.create_example_key()]);
            snapshot.add(
                &format!("{kind:?} key"),
                Script::from(condition)
                    .with(dialect.build_stored_key(&column))
                    .with(dialect.build_column_output(&column)),
            );
        }
        let keys = Vec::from_iter((1..=32).map(Key::Int));
        snapshot.add(
            "dense keys",
            table.key.build_list_condition(&Vec::from_iter(&keys), true),
        );
        snapshot.add("collation key", dialect.build_collation_key(&"c".into()));
        snapshot.add("group minimum", table.key.build_group_minimum_query(name));

        let rows = dialect.build_insert_rows(&["1".into(), "2".into()], true, Sql::clone);
        snapshot.add("insert", dialect.build_insert_ignore(&rows));
        snapshot.add("delete", dialect.build_delete(name, "PRIMARY", filter));
        snapshot.add(
            "limited delete",
            dialect.build_limited_delete("t", "a, b", filter, 9),
        );
        let update = table.build_change(&"TRUE".into()).unwrap();
        snapshot.add(
            "update",
            dialect
                .build_checked_update(&update, filter)
                .unwrap_or(update),
        );

        snapshot.add(
            "table",
            dialect.build_table_query("Orders", &["Orders".into()]),
        );
        snapshot.add("columns", dialect.build_columns_query("shop", "orders"));
        snapshot.add_optional("local time", dialect.build_local_time_query("shop"));
        snapshot.add_optional(
            "generated local time",
            dialect.build_generated_local_time_query("shop"),
        );
        snapshot.add_optional(
            "write interceptors",
            dialect.build_write_interceptor_query("shop", "orders"),
        );
        snapshot.add_optional("storage id", dialect.build_storage_id_query("", "orders"));

        let mut script = dialect.build_begin(Some(TransactionLimits {
            node,
            idle_timeout: timeout,
            statement_timeout: Some(timeout),
        }));
        dialect.push_handler_settings(&mut script);
        dialect.push_library_settings(&mut script);
        dialect.push_lock_wait(&mut script, false);
        dialect.push_lock_wait(&mut script, true);
        dialect.push_session_restore(&mut script);
        snapshot.add("transaction", script);
        snapshot.add(
            "timed query",
            dialect.build_timed_query(&"SELECT 1".into(), timeout),
        );
        snapshot.add(
            "setup",
            Sql::join(dialect.build_session_setup(Some("GMT+8"), true), ";\n"),
        );
        snapshot.add(
            "setup of the library's sessions",
            Sql::join(dialect.build_session_setup(None, false), ";\n"),
        );
        if let Some(session) = dialect.get_session_sql() {
            snapshot.add_optional("initialization", session.build_initialization());
            snapshot.add("token", session.build_token_query(uuid::Uuid::max()));
            snapshot.add("session lookup", session.build_session_lookup("token"));
            snapshot.add("termination", session.build_termination(9, "token"));
            snapshot.add("node sessions", session.build_node_sessions_query(node));
            snapshot.add(
                "node session termination",
                session.build_node_session_termination(9, node),
            );
            snapshot.add("server", session.build_server_query());
            snapshot.add(
                "reset",
                session.build_reset(true).with(session.build_reuse_check(5)),
            );
        }
    });
}

#[test]
fn shared_conditions_match_snapshots() {
    assert_snapshots("conditions", |mut table, snapshot| {
        table.spec.kind = crate::model::JobKind::Scheduled(None);
        let selection = RowSelection {
            round: RoundNumber(3),
            round_end: Some(Key::Int(90)),
            is_rerun: false,
            ignores_key_range: false,
            max_key: Some(Key::Int(80)),
            share: Some(Share {
                partitioner: Partitioner::Hash,
                count: 8,
                slots: 2..4,
                bounds: None,
            }),
            includes_waiting: true,
        };
        snapshot.add("round", table.build_round_condition(&selection));
        snapshot.add("share", table.build_share_condition(&selection));
        snapshot.add(
            "not in ledger",
            table.build_not_in_ledger_condition(&selection),
        );
        snapshot.add("not failed", table.build_not_failed_condition(&selection));
        snapshot.add("retry state", table.build_retry_state_lookup());
        snapshot.add(
            "stored keys",
            table.build_stored_keys_condition([&Key::Int(-1)]),
        );
    });
}
