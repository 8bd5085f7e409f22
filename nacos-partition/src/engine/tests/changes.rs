use std::ops::RangeInclusive;

use super::fixture::*;

/// Runs and commits the rows `ids`, of which those up to `last_changed_id` have changed.
fn commit_rows(fixture: &mut Fixture, ids: RangeInclusive<i64>, last_changed_id: i64) {
    for _ in ids {
        fixture.run_call(Outcome::Done).unwrap();
    }
    fixture.now += millis(10);
    let done = fixture.take_commit().unwrap().plan.done;
    let changed = done.iter().filter(|it| get_id(&it.key) <= last_changed_id);
    fixture.send_event(Event::CommitFinished(CommitResult::Committed(
        CommitReport {
            recorded: changed.map(|row| row.build_change()).collect(),
            ..Default::default()
        },
    )));
}

/// Has `row_count` queued rows, and no pending read of due rows.
fn build_fixture(row_count: i64, repeat_if_changed: bool) -> Fixture {
    let mut fixture = Fixture::with_rows(1..=row_count, |config| {
        config.spec.repeat_if_changed = repeat_if_changed;
        config.settings.backoff.first = millis(10);
    });
    fixture.take_operation(Requester::RetryPoller).unwrap();
    let response = Response::DueFailures(Default::default());
    fixture.respond(Requester::RetryPoller, response);
    fixture
}

#[test]
fn job_pauses_only_if_nearly_all_of_twenty_or_more_rows_change_by_default() {
    for (row_count, changed_count, is_explicit, expected) in [
        (20, 20, false, true),
        (22, 20, false, true),
        (23, 20, false, false),
        (19, 19, false, false),
        (20, 20, true, false),
    ] {
        let mut fixture = build_fixture(row_count, is_explicit);
        commit_rows(&mut fixture, 1..=row_count, changed_count);
        let operation = fixture.take_operation(Requester::RetryPoller);
        let is_paused = matches!(operation, Some(Operation::PauseJob(_)));
        assert_eq!(is_paused, expected, "{changed_count} of {row_count}");
    }
}

#[test]
fn changed_rows_are_not_retried_until_the_queued_rows_have_run() {
    let mut fixture = build_fixture(10, false);
    commit_rows(&mut fixture, 1..=5, 5);
    fixture.now += millis(100);
    assert!(fixture.take_operation(Requester::RetryPoller).is_none());
    commit_rows(&mut fixture, 6..=10, 10);
    let operation = fixture.take_operation(Requester::RetryPoller);
    assert!(matches!(operation, Some(Operation::ReadDueFailures(_))));
}

#[test]
fn row_with_rejected_completion_runs_again_only_if_its_digest_differs() {
    for (version, runs_again) in [(2 << 32 | 7, false), (0, false), (1 << 32 | 8, true)] {
        let (mut fixture, mut row) = (Fixture::new(|_| {}), build_failed_row(1, 1));
        row.retry_state.as_mut().unwrap().handled_version = Some(1 << 32 | 7);
        row.version = version;
        fixture.answer_scan(build_page([row], false));
        assert_eq!(fixture.start_call().is_some(), runs_again, "{version:x}");
    }
}

#[test]
fn changed_row_runs_again_unless_the_job_now_compares_no_column() {
    for (version, is_transactional, runs_again) in
        [(7, false, true), (0, false, false), (0, true, true)]
    {
        let mut fixture = Fixture::new(|config| config.is_transactional = is_transactional);
        let mut row = build_failed_row(1, 0);
        row.retry_state.as_mut().unwrap().handled_version = Some(crate::model::CHANGED_VERSION);
        row.version = version;
        fixture.answer_scan(build_page([row], false));
        let is_started = fixture.start_call().is_some();
        assert_eq!(is_started, runs_again, "{version}, {is_transactional}");
    }
}
