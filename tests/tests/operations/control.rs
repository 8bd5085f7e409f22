//! `Control`: actions on several keys, pages of failed rows, and the audit list.

use nacos_partition::control::{
    ActionChannel, CheckLevel, Count, FailedRowQuery, FailureStatus, RowSet,
};
use nacos_partition::{Config, Control, Outcome, partitioned_job};
use nacos_partition_tests::{Db, on_every_database, wait_until};
use serde_json::json;

use crate::fixture::{Cluster, assert_contains};

on_every_database!(
    action_on_several_keys_changes_all_rows_or_none,
    pages_list_each_row_once_while_rows_leave,
    composite_keys_are_grouped_searched_and_paged,
    rows_under_closed_rounds_are_paged_and_unskipped,
    audit_list_has_each_source_and_is_bounded,
    tables_are_checked_and_created_without_node,
);

#[partitioned_job(table = "order_lines", key = "tenant, code")]
async fn park_line(_key: (i64, String)) -> Outcome {
    Outcome::Park("no stock".into())
}

#[partitioned_job(table = "orders", key = "id", manual)]
async fn park_in_round(_id: i64) -> Outcome {
    Outcome::Park("no rate".into())
}

/// The keys of all pages of `query`, with two rows on a page.
async fn list_keys(control: &Control, query: FailedRowQuery) -> Vec<String> {
    let (mut query, mut keys) = (query.with_limit(2), Vec::new());
    loop {
        let page = control.list_failed_rows(query.clone()).await.unwrap();
        keys.extend(page.rows.into_iter().map(|entry| entry.row.key));
        match page.next_cursor {
            Some(cursor) => query = query.with_cursor(cursor),
            None => return keys,
        }
    }
}

async fn wait_for_row_count(control: &Control, state: FailureStatus, expected: usize) {
    wait_until("the rows have failed", async || {
        let page = control.list_failed_rows(FailedRowQuery::new(state)).await;
        page.unwrap().rows.len() == expected
    })
    .await;
}

fn select_parked() -> FailedRowQuery {
    FailedRowQuery::new(FailureStatus::Parked)
}

fn select_skipped() -> FailedRowQuery {
    FailedRowQuery::new(FailureStatus::Skipped)
}

async fn action_on_several_keys_changes_all_rows_or_none(db: Db) {
    let cluster = Cluster::new(db, 3).await;
    cluster.set_handler_error("TRUE", "broken").await;
    let node = cluster.start(&["settle"]).await;
    let control = node.control();
    wait_for_row_count(&control, FailureStatus::Parked, 3).await;
    node.shutdown().await;
    cluster.set_handler_error("TRUE", "").await;
    cluster.insert_orders(4..=4).await;

    cluster
        .assert_rejected(&["skip", "settle", "1", "9"], "row 9 is not work")
        .await;
    cluster
        .assert_rejected(&["retry", "settle", "1", "4"], "row 4 is not parked")
        .await;
    cluster
        .assert_rejected(&["unskip", "settle", "1"], "row 1 is not skipped")
        .await;
    for (rows, expected) in [
        (RowSet::from_keys([0; 0]), "either keys or `all`"),
        (RowSet::from_keys(0..1001), "limit of 1000"),
        (RowSet::from_keys([(1, 2)]), "not a value of the key column"),
        (RowSet::all(), "needs keys or a round"),
    ] {
        let error = control.skip_rows("settle", rows).await.unwrap_err();
        assert_contains(&error.to_string(), expected);
    }
    assert_eq!(list_keys(&control, select_parked()).await, ["1", "2", "3"]);

    let result = cluster
        .run_json(&["skip", "settle", "1", "4", "1", "2"])
        .await;
    assert_eq!(result["row_count"], 3);
    assert_eq!(list_keys(&control, select_skipped()).await, ["1", "2", "4"]);
    cluster
        .run_expecting_success(&["unskip", "settle", "1", "4"])
        .await;
    assert_eq!(list_keys(&control, select_parked()).await, ["1", "3"]);
    cluster.run_until_parked("settle").await;
    assert_eq!(cluster.handled.get_keys(), [4]);

    let result = control
        .retry_rows("settle", RowSet::from_keys([1, 2, 3]))
        .await;
    assert_eq!(result.unwrap().row_count, Some(3));
    // A count that exceeds its timeout is not exact.
    wait_until("the backlog is 3", async || {
        let status = control.get_job_status("settle").await.unwrap();
        status.jobs[0].rows.backlog == Count::Exact(3)
    })
    .await;
    cluster.run_until_done(&["settle"]).await;
    assert_eq!(cluster.handled.get_keys().len(), 4);
}

async fn pages_list_each_row_once_while_rows_leave(db: Db) {
    let cluster = Cluster::new(db, 12).await;
    cluster.set_handler_error("TRUE", "broken").await;
    cluster
        .db
        .exec("INSERT INTO tags VALUES ('a%b'), ('axb'), ('it''s')")
        .await;
    let node = cluster.start(&["archive", "long_backoff", "tag"]).await;
    let control = node.control();
    wait_for_row_count(&control, FailureStatus::Parked, 15).await;
    wait_for_row_count(&control, FailureStatus::Retrying, 12).await;
    node.shutdown().await;

    let order_keys = Vec::from_iter((1..=12).map(|id| id.to_string()));
    let keys = list_keys(&control, select_parked()).await;
    assert_eq!(keys[..12], order_keys);
    assert_eq!(keys[12..], ["a%b", "axb", "it's"]);
    let mut keys = list_keys(&control, FailedRowQuery::new(FailureStatus::Retrying)).await;
    keys.sort_by_key(|key| key.parse::<i64>().unwrap());
    assert_eq!(keys, order_keys);
    for (text, expected) in [("2", &["2", "12"][..]), ("%", &["a%b"]), ("'s", &["it's"])] {
        assert_eq!(
            list_keys(&control, select_parked().with_search(text)).await,
            expected
        );
    }

    let page = cluster
        .run_json(&["parked", "archive", "--limit", "2"])
        .await;
    cluster
        .run_expecting_success(&["skip", "archive", "1", "2"])
        .await;
    let cursor = page["next"].as_str().unwrap();
    let page = cluster
        .run_json(&["parked", "archive", "--after", cursor])
        .await;
    assert_eq!(page["rows"][0]["key"], "3");
    cluster
        .assert_rejected(&["parked", "--after", "3"], "not the cursor")
        .await;
}

async fn composite_keys_are_grouped_searched_and_paged(db: Db) {
    let cluster = Cluster::new(db, 0).await;
    let schema = "CREATE TABLE order_lines (tenant BIGINT NOT NULL, code VARCHAR(20) NOT NULL, \
        PRIMARY KEY (tenant, code)); \
        INSERT INTO order_lines VALUES (7, 'A 1'), (7, 'B'), (8, 'A 1'), (9, 'C')";
    cluster.db.exec(schema).await;
    let control = cluster.run_until_parked("park_line").await;

    let keys = list_keys(&control, select_parked()).await;
    assert_eq!(keys, ["7 'A 1'", "7 B", "8 'A 1'", "9 C"]);
    assert_eq!(
        list_keys(&control, select_parked().with_search("7 A")).await,
        keys[..1]
    );
    assert_eq!(
        list_keys(&control, select_parked().with_search("A 1"))
            .await
            .len(),
        2
    );
    cluster
        .assert_rejected(&["skip", "park_line", "7", "B", "9"], "each of the 2 parts")
        .await;
    cluster
        .run_expecting_success(&["skip", "park_line", "7", "A 1", "9", "C"])
        .await;
    assert_eq!(
        list_keys(&control, select_skipped()).await,
        ["7 'A 1'", "9 C"]
    );
    for rows in [RowSet::from_keys([(7, "A 1")]), RowSet::from_keys(["9 C"])] {
        control.unskip_rows("park_line", rows).await.unwrap();
    }
    assert_eq!(list_keys(&control, select_parked()).await, keys);
}

async fn rows_under_closed_rounds_are_paged_and_unskipped(db: Db) {
    let (cluster, job) = (Cluster::new(db, 3).await, "park_in_round");
    let node = cluster.start(&[job]).await;
    let control = node.control();
    for round in 1..=2 {
        control.trigger_round(job).await.unwrap();
        wait_until("the round has closed", async || {
            let rounds = control.list_rounds(job, 1).await.unwrap().rounds;
            rounds
                .first()
                .is_some_and(|it| it.number == round && it.parked == 3)
        })
        .await;
    }
    node.shutdown().await;
    assert_eq!(
        list_keys(&control, select_parked()).await,
        ["1", "2", "3", "1", "2", "3"]
    );

    control
        .skip_rows(job, RowSet::all().with_round(1))
        .await
        .unwrap();
    let page = control
        .list_failed_rows(select_skipped().with_search("2"))
        .await;
    control
        .unskip_rows(job, RowSet::from(&page.unwrap().rows[0].row))
        .await
        .unwrap();
    let round = control.list_rounds(job, 2).await.unwrap().rounds.remove(1);
    assert_eq!([round.parked, round.skipped], [1, 2]);
    cluster
        .assert_rejected(
            &["unskip", job, "--round", "2", "1"],
            "not skipped under round 2",
        )
        .await;
    assert_eq!(
        cluster.run_json(&["unskip", job, "--round", "1"]).await["row_count"],
        2
    );
}

async fn audit_list_has_each_source_and_is_bounded(db: Db) {
    let cluster = Cluster::new(db, 0).await;
    cluster.configure(cluster.db.get_url(), "[admin]\nlisten = '127.0.0.1:0'");
    let node = cluster.start(&["settle", "archive"]).await;
    cluster
        .run_expecting_success(&["pause", "settle", "--reason", "银行 it's down"])
        .await;
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let request = client.post(format!("http://{}/api/steer", node.admin_addr().unwrap()));
    let response = request
        .json(&json!({ "job": "settle", "action": "resume" }))
        .send()
        .await;
    response.unwrap().error_for_status().unwrap();
    node.shutdown().await;
    let config = Config::from_file(cluster.directory.path().join("Nacos.toml")).unwrap();
    let control = Control::connect(&config)
        .await
        .unwrap()
        .with_user("billing");
    control
        .skip_rows("archive", RowSet::from_keys([8, 9]))
        .await
        .unwrap_err();

    let list = control.list_audit_entries(None, 10).await.unwrap();
    let [skip, resume, pause] = &list.entries[..] else {
        panic!("{list:?}");
    };
    assert_eq!(
        [skip, resume, pause].map(|it| (it.source.channel, it.outcome.as_ref().unwrap().is_ok)),
        [
            (ActionChannel::Rust, false),
            (ActionChannel::Dashboard, true),
            (ActionChannel::Command, true)
        ]
    );
    assert_eq!(skip.arguments, ["8", "9"]);
    assert_eq!(skip.source.user.as_deref(), Some("billing"));
    assert_eq!(resume.source.host.as_deref(), Some("127.0.0.1"));
    assert_eq!(pause.arguments, ["--reason", "银行 it's down"]);
    assert!(pause.source.host.is_some() && pause.source.host == skip.source.host);
    assert!(0 < pause.at && pause.at <= skip.at && skip.at <= list.now);
    let text = cluster.run_expecting_success(&["audit", "archive"]).await;
    assert_contains(
        &text,
        "skip archive 8 9  failed: job `archive`: row 8 is not work",
    );
    assert!(!text.contains("settle"), "{text}");

    cluster.insert_orders(1..=1100).await;
    let copy = format!(
        "INSERT INTO nacos_partition_audit SELECT a.job, o.id, o.id, a.entry \
         FROM nacos_partition_audit a, orders o WHERE a.recorded_at = {} AND a.entry LIKE '%--reason%'",
        pause.at
    );
    cluster.db.exec(&copy).await;
    control.resume_job("settle").await.unwrap();
    let entries = control
        .list_audit_entries(None, 2000)
        .await
        .unwrap()
        .entries;
    assert_eq!((entries.len(), entries[1000].at), (1001, 104));

    cluster.db.exec("DROP TABLE nacos_partition_audit").await;
    let error = control.pause_job("settle", "unrecorded").await.unwrap_err();
    assert_contains(
        &error.to_string(),
        "nacos_partition_audit, so nothing was changed",
    );
    assert_eq!(
        control.get_job_status("settle").await.unwrap().jobs[0].paused,
        None
    );
    control.close().await;
}

async fn tables_are_checked_and_created_without_node(db: Db) {
    let config: Config = format!("[database]\nurl = '{}'", db.get_url())
        .parse()
        .unwrap();
    let get_worst_level = async || {
        let report = Control::run_checks(&config).await.unwrap();
        report.checks.iter().map(|check| check.level).max().unwrap()
    };
    assert_eq!(get_worst_level().await, CheckLevel::Warning);
    assert_contains(
        &Control::connect(&config).await.unwrap_err().to_string(),
        "cannot be read",
    );
    for expected in [true, false] {
        assert_eq!(
            Control::migrate_database(&config, None).await.unwrap(),
            expected
        );
    }
    assert_eq!(get_worst_level().await, CheckLevel::Ok);
    let status = Control::connect(&config).await.unwrap().get_status().await;
    assert!(status.unwrap().jobs.is_empty());
}

impl Cluster {
    /// Runs a node until only parked rows of `job` are left.
    async fn run_until_parked(&self, job: &'static str) -> Control {
        let node = self.start(&[job]).await;
        assert_contains(
            &node.run_until_done().await.unwrap_err().to_string(),
            "parked row(s)",
        );
        node.control()
    }
}
