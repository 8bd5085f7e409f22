use super::fixture::*;

fn build_batch_job(row_count: i64, is_transactional: bool) -> Fixture {
    Fixture::with_rows(1..=row_count, |config| {
        config.settings.batch_size = row_count as usize;
        config.is_transactional = is_transactional;
    })
}

/// The id and the attempt count of each failure record in the next commit.
fn commit_failures(fixture: &mut Fixture) -> Vec<(i64, u32)> {
    fixture.now += millis(10);
    let failures = fixture.accept_commit().plan.failed;
    failures
        .iter()
        .map(|failure| (get_id(&failure.key), failure.attempts))
        .collect()
}

/// Runs a call whose handler succeeds, and whose transaction ends with `report`.
fn run_transaction(fixture: &mut Fixture, report: CommitReport) -> CompletionPlan {
    let (Call { mut batch, epoch }, now) = (fixture.start_call().unwrap(), fixture.now);
    let (rows, plan) =
        fixture
            .engine
            .plan_transaction(&batch, &epoch, &Reply::All(Outcome::Done), now);
    fixture
        .engine
        .finish_transaction(&mut batch, rows, report, now);
    plan
}

#[test]
fn failing_batch_is_halved_until_only_the_failing_row_uses_an_attempt() {
    let (mut fixture, mut calls) = (build_batch_job(4, false), Vec::new());
    while let Some(call) = fixture.start_call() {
        calls.push(call.get_ids());
        let outcome = if call.get_ids().contains(&2) {
            Outcome::retry("bad")
        } else {
            Outcome::Done
        };
        fixture.finish_call(call, reply_all(outcome));
    }
    assert_eq!(calls, [&[1, 2, 3, 4][..], &[1, 2], &[1], &[2], &[3, 4]]);
    assert_eq!(commit_failures(&mut fixture), [(2, 1)]);
}

#[test]
fn cancelled_batch_commits_its_successes_and_uses_no_attempt() {
    let mut fixture = build_batch_job(2, false);
    let call = fixture.start_call().unwrap();
    let reply = Reply::Each(vec![Outcome::Done, Outcome::retry("cancelled")]);
    fixture.finish_call(call, HandlerResult::Cancelled(reply));
    assert_eq!(commit_failures(&mut fixture), []);
    assert_eq!(fixture.get_outcomes(), [(1, Outcome::Done)]);
    fixture.now += millis(100);
    fixture.answer_key_read(
        Requester::Fetcher(FetchReason::Revisit),
        [2],
        build_id_page([2]),
    );
    assert_eq!(fixture.run_calls(), [[2]]);
}

#[test]
fn rows_rolled_back_with_a_failing_row_are_requeued() {
    let mut fixture = build_batch_job(3, true);
    let call = fixture.start_call().unwrap();
    let reply = Reply::Each(vec![
        Outcome::Done,
        Outcome::retry("bad"),
        Outcome::Later(millis(5)),
    ]);
    fixture.finish_call(call, HandlerResult::Replied(reply));
    assert_eq!(commit_failures(&mut fixture), [(2, 1)]);
    assert_eq!(fixture.start_call().unwrap().get_ids(), [1, 3]);
}

#[test]
fn committed_transaction_releases_its_rows_without_the_completer() {
    let mut fixture = build_batch_job(2, true);
    let plan = run_transaction(&mut fixture, CommitReport::default());
    assert_eq!((plan.node, plan.done.len()), (NODE, 2));
    assert_eq!(
        (fixture.get_in_flight_count(), fixture.get_outcomes().len()),
        (0, 2)
    );
    assert_eq!(fixture.take_commit(), None);
}

#[test]
fn rejected_transaction_is_halved_and_its_rejected_row_is_parked() {
    let mut fixture = build_batch_job(2, true);
    for row_count in [2, 1] {
        let report = CommitReport {
            rejected: vec![(1.into(), "no".into())],
            is_rolled_back: true,
            ..Default::default()
        };
        assert_eq!(run_transaction(&mut fixture, report).done.len(), row_count);
    }
    run_transaction(&mut fixture, CommitReport::default());
    fixture.accept_commit();
    assert_eq!(
        fixture.get_outcomes(),
        [(1, Outcome::park("no")), (2, Outcome::Done)]
    );
}

#[test]
fn calls_alternate_between_new_rows_and_retries() {
    let mut fixture = Fixture::new(|_| {});
    let rows = [
        build_row(1),
        build_row(2),
        build_failed_row(3, 1),
        build_failed_row(4, 1),
    ];
    fixture.answer_scan(build_page(rows, false));
    assert_eq!(fixture.run_calls(), [[3], [1], [4], [2]]);
}

#[test]
fn rate_limits_the_batch_size_and_delays_the_next_call() {
    let mut fixture = Fixture::with_rows(1..=8, |config| {
        config.settings.batch_size = 8;
        config.settings.rate = Some(Rate { per_second: 2.0 });
    });
    assert_eq!(fixture.run_calls(), [[1, 2]]);
    assert_eq!(
        fixture.engine.get_readiness(fixture.now),
        Readiness::DelayedUntil(fixture.now + millis(1000))
    );
}

#[test]
fn rows_with_defects_fail_without_a_handler_call() {
    let mut fixture = Fixture::new(|_| {});
    let defects = [
        (1, RowDefect::QueryError("zero".into())),
        (2, RowDefect::TooLarge("large".into())),
    ];
    let rows = defects.map(|(id, defect)| ScannedRow {
        defect: Some(defect),
        ..build_row(id)
    });
    fixture.answer_scan(build_page(rows, false));
    assert!(fixture.start_call().is_none());
    fixture.accept_commit();
    assert_eq!(
        fixture.get_outcomes(),
        [(1, Outcome::retry("zero")), (2, Outcome::park("large"))]
    );
}
