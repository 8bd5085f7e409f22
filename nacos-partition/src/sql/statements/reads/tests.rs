use std::time::Duration;

use super::query::{Access, Query, SizeCheck};
use super::select_list::SelectList;
use super::sorted_indexes::IndexOrder;
use super::*;
use crate::model::{
    DueRequest, DueSpec, DueStart, DueUnit, JobKind, Key, KeyKind, Partitioner, Projection,
    RoundNumber, RowQuery, RowSelection, ScanRequest, SeekPlan, Share,
};
use crate::sql::snapshot::{assert_snapshots, create_column};
use crate::sql::{DueColumn, DueType, Sql, SqlDialect};

fn create_selection() -> RowSelection {
    RowSelection {
        round: RoundNumber(3),
        round_end: None,
        is_rerun: false,
        ignores_key_range: false,
        max_key: Some(Key::Int(900)),
        share: Some(Share {
            partitioner: Partitioner::Modulo,
            count: 8,
            slots: 2..3,
            bounds: None,
        }),
        includes_waiting: true,
    }
}

fn create_columns(columns: &[(&str, &str)]) -> Vec<(String, String)> {
    columns
        .iter()
        .map(|&(name, column_type)| (name.into(), column_type.into()))
        .collect()
}

#[test]
fn scan_statements_match_snapshots() {
    assert_snapshots("reads_scans", |mut table, snapshot| {
        let (selection, keys) = (create_selection(), Vec::from_iter((1..10).map(Key::Int)));
        let mut request = ScanRequest {
            selection: selection.clone(),
            query: RowQuery::Keys(Vec::new()),
            limit: 100,
            projection: Projection::Keys,
        };
        let (after, filter) = (keys.first(), table.build_filter());
        let create_window =
            |until: i128| Query::for_window(&table, &request, after, Some(&Key::Int(until)));
        let (window, owned_keys) = (create_window(5000), create_window(20));
        let seek = Query::for_seek(&table, &request, after, SeekPlan::FilterIndex);
        request.query = RowQuery::SeekLast;
        let last = Query::for_seek(&table, &request, None, SeekPlan::KeyOrder);
        let fetch = Query::for_fetch(&table, &selection, &keys[..2], Projection::Keys);
        for (name, query) in [
            ("window", &window),
            ("window of owned keys", &owned_keys),
            ("seek", &seek),
            ("seek last", &last),
            ("fetch", &fetch),
        ] {
            snapshot.add(
                name,
                query.build_select(&table, &filter, None, SizeCheck::Omit),
            );
        }
        snapshot.add(
            "remaining range",
            last.build_remaining_range(&table, &keys[4]),
        );
        snapshot.add(
            "key at offset",
            keys::build_offset_select(&table, after, None, 50, &Default::default()),
        );
        snapshot.add("lowest keys", keys::build_end_select(&table, 2, false));
        snapshot.add("highest keys", keys::build_end_select(&table, 2, true));
        snapshot.add(
            "filter errors",
            filter_guard::build_filter_error_condition(&window),
        );
        snapshot.add(
            "exclude 2 keys",
            filter_guard::build_excluding_filter(&table, &keys[..2], filter.clone()),
        );
        snapshot.add(
            "exclude 9 keys",
            filter_guard::build_excluding_filter(&table, &keys, filter.clone()),
        );
        snapshot.add(
            "case filter",
            filter_guard::build_case_filter(&table, &fetch),
        );

        table.spec.kind = JobKind::Once;
        table.group = Some(create_column(table.dialect, "account", KeyKind::Text));
        let groups = Query::for_groups(&table, &selection, &[Some(&Key::from("a")), None], 64);
        snapshot.add(
            "groups",
            groups.build_select(&table, &filter, None, SizeCheck::Omit),
        );
        snapshot.add(
            "group heads",
            groups.build_group_heads_select(&table, &filter),
        );
    });
}

#[test]
fn select_lists_match_snapshots() {
    assert_snapshots("reads_select_lists", |mut table, snapshot| {
        table.spec.columns =
            Some("*, /* a, b */ concat(note, ',') AS label, due_at -- c, d".into());
        table.row_version = Some("xmin".into());
        let items = select_list::split_select_list(&table);
        assert_eq!(
            Vec::from_iter(items.iter().map(Sql::as_str)),
            ["*", "concat(note, ',') AS label", "due_at"]
        );
        snapshot.add(
            "describe",
            select_list::build_item_select(&table, &items[1]),
        );
        snapshot.add_optional(
            "session check",
            select_list::get_session_check(table.dialect),
        );
        let columns = [
            create_columns(&[("id", "INT8"), ("body", "JSON")]),
            create_columns(&[("label", "TEXT")]),
            create_columns(&[("due_at", "TIMESTAMP")]),
        ];
        let list = SelectList::new(
            &table,
            &Vec::from_iter(items.into_iter().zip(columns)),
            false,
        );
        snapshot.add_optional("setting", list.setting);
        snapshot.add("null row", list.build_null_row_select(&table));
        for (name, projection, size_check) in [
            ("sizes", Projection::Sizes(1), SizeCheck::Omit),
            ("omit large rows", Projection::Rows(1), SizeCheck::Omit),
            (
                "fail on large rows",
                Projection::Rows(1),
                SizeCheck::FailAbove(4096),
            ),
        ] {
            let query = Query::new(Access::Sample, "TRUE".into(), 8, projection);
            snapshot.add(
                name,
                query.build_select(&table, &"TRUE".into(), Some(&list), size_check),
            );
        }
    });
}

#[test]
fn startup_statements_match_snapshots() {
    assert_snapshots("reads_checks", |mut table, snapshot| {
        for (subject, statement) in checks::build_job_checks(&table, true) {
            snapshot.add(subject, statement);
        }
        snapshot.add("null keys", checks::build_null_key_select(&table));
        snapshot.add(
            "explain",
            indexes::build_explain(&table, &table.build_filter()),
        );
        let columns = create_columns(&[("id", "int"), ("due_at", "date"), ("status", "text")]);
        for filter in [
            "status = 'paid'",
            "status = 'due_at' -- paid",
            "status = 'paid' AND id > 0 AND due_at < NOW()",
        ] {
            table.spec.filter = Some(filter.into());
            snapshot.add_optional(filter, indexes::build_filter_index(&table, &columns));
        }
    });
}

#[test]
fn due_statements_match_snapshots() {
    assert_snapshots("reads_due", |mut table, snapshot| {
        let dialect = table.dialect;
        let column_types: &[_] = match dialect {
            SqlDialect::Postgres => &["bigint", "timestamp", "timestamptz"],
            SqlDialect::Sqlite => &["bigint", "text"],
            _ => &["bigint", "datetime", "timestamp"],
        };
        let spec = DueSpec {
            column: "due_at".into(),
            delay: Duration::from_mins(15),
            unit: None,
        };
        let mut request = DueRequest {
            selection: create_selection(),
            start: DueStart::After(1_700_000_000_123_000, Key::Int(5)),
            before: Some(1_800_000_000_000_000),
            lookahead: Duration::from_millis(450),
            limit: 100,
        };
        for &column_type in column_types {
            let value_type = DueType::from_column(dialect, column_type, None)
                .unwrap_or(DueType::Unix(DueUnit::Seconds));
            let has_zone = matches!(column_type, "timestamp");
            let due = DueColumn::new(
                dialect,
                &table.quoted_name,
                "due_at",
                value_type,
                &spec,
                has_zone,
            );
            snapshot.add(column_type, due.build_condition());
            table.due = Some(due);
        }
        table.spec.filter = Some("status = 'paid' AND amount > 0 AND gone IS NULL".into());
        let due = table.due.as_ref().unwrap();
        let query = Query::for_due_rows(&table, due, &request);
        snapshot.add(
            "listing",
            query.build_due_select(&table, due, &table.build_user_filter()),
        );
        (request.start, request.before) = (DueStart::Age(Duration::from_secs(5)), None);
        snapshot.add(
            "recent range",
            Query::for_due_rows(&table, due, &request).range,
        );
        let columns = create_columns(&[("amount", "int"), ("gone", "date"), ("status", "int")]);
        snapshot.add_optional("index", indexes::build_filter_index(&table, &columns));
        if !dialect.is_mysql_family() {
            snapshot.add("index check", IndexOrder::Due.build_explain(&table));
        }
    });
}

#[test]
fn extracted_names_are_unquoted_and_exclude_strings_and_comments() {
    let names = checks::extract_names(
        "o.\"Due \"\"At\" < [a.b] + `C` + 'd' -- e",
        SqlDialect::Sqlite,
    );
    assert_eq!(names, ["o", "due \"at", "a.b", "c"]);
}

#[cfg(feature = "cli")]
#[test]
fn operator_statements_match_snapshots() {
    use count::CountQuery;
    use status::FailureStatus::{Parked, Retrying};
    assert_snapshots("reads_diagnostics", |mut table, snapshot| {
        let (selection, key) = (create_selection(), Key::Int(5));
        let ledger = CountQuery::for_ledger(&table, selection.round);
        for (name, query) in [
            (
                "backlog",
                &CountQuery::for_backlog(&table, &selection, false),
            ),
            (
                "guarded backlog",
                &CountQuery::for_backlog(&table, &selection, true),
            ),
            ("parked", &CountQuery::for_failures(&table, Parked)),
            ("ledger", &ledger),
        ] {
            snapshot.add(name, query.build_count(10_000));
        }
        let mut divided = CountQuery::for_failures(&table, Parked);
        divided.part_conditions = vec!["n < 5".into(), "n < 9".into()];
        snapshot.add("parts", divided.build_count(10_000));
        snapshot.add(
            "condition",
            inspection::build_condition_select(&table, &key, &"(a = 1)".into()),
        );
        snapshot.add("sample", ledger.build_sample(Some(&key), false, 256));
        snapshot.add("last sample", ledger.build_sample(None, true, 256));
        snapshot.add("clock", status::build_clock_select(table.dialect));
        snapshot.add(
            "listed calls",
            status::build_reservations_select(table.dialect),
        );
        let retrying = status::build_status_condition(&table, Retrying);
        snapshot.add(
            "retrying rows",
            status::build_failures_select(&retrying, 10),
        );
        for (round, next_at) in [(None, None), (None, Some(9)), (Some(selection.round), None)] {
            let key = key.clone();
            let range = failed_rows::FailedRowRange {
                search: Some("12"),
                after: Some(&failed_rows::FailedRowPosition {
                    round,
                    next_at,
                    key,
                }),
            };
            snapshot.add("page", range.build_condition(&table, round.is_some()));
        }
        snapshot.add("hexadecimal key", table.dialect.build_hex_bytes("b"));
        snapshot.add("defects", inspection::build_defect_condition(&table));
        let filter = table.build_filter();
        snapshot.add(
            "row facts",
            inspection::build_row_facts_select(&table, selection.round, &key, &filter),
        );
        for (privilege, probe) in inspection::build_privilege_probes("nacos_partition_jobs", "id") {
            snapshot.add(privilege, probe);
        }
        table.group = Some(create_column(table.dialect, "account", KeyKind::Text));
        let columns = create_columns(&[("account", "text")]);
        snapshot.add_optional("group index", indexes::build_group_index(&table, &columns));
    });
}

#[test]
fn tenant_statements_match_snapshots() {
    use std::ops::Bound;

    use crate::model::{TenantQuery, TenantRequest};
    assert_snapshots("reads_tenants", |mut table, snapshot| {
        let dialect = table.dialect;
        table.tenant = Some(create_column(dialect, "tenant", KeyKind::Text));
        let columns = create_columns(&[("status", "varchar"), ("tenant", "varchar")]);
        let spec = DueSpec {
            column: "due_at".into(),
            delay: Duration::ZERO,
            unit: None,
        };
        let value_type = DueType::Unix(DueUnit::Seconds);
        let due = DueColumn::new(
            dialect,
            &table.quoted_name,
            "due_at",
            value_type,
            &spec,
            false,
        );
        for (value, due) in [(None, None), (Some(Key::from("acme")), Some(due))] {
            table.due = due;
            let upper = value.clone().map_or(Bound::Unbounded, Bound::Excluded);
            let lower = value.as_ref().map(|_| Key::from("abc"));
            let after = Some((9_000_000, Key::Int(5)));
            for (name, query) in [
                ("tenants", TenantQuery::Tenants { upper, lower }),
                ("rows", TenantQuery::Rows { value, after }),
            ] {
                let request = TenantRequest {
                    selection: create_selection(),
                    query,
                    limit: 32,
                };
                let filter = table.build_user_filter();
                snapshot.add(
                    name,
                    tenants::build_tenant_select(&table, &request, &filter, Some("fair")),
                );
            }
            snapshot.add(
                "index",
                indexes::build_sorted_index(&table, IndexOrder::Tenant, &columns),
            );
        }
    });
}
