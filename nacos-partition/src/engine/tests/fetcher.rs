//! The fetcher, and the retry poller that gives it keys.

use super::fixture::*;

const POLLER: Requester = Requester::RetryPoller;
const DUE: Requester = Requester::Fetcher(FetchReason::Due);
const SCAN: Requester = Requester::Fetcher(FetchReason::Scan);

fn build_due_failures(ids: impl IntoIterator<Item = i64>) -> Response<i64> {
    Response::DueFailures(DueFailures {
        keys: build_keys(ids),
        ..Default::default()
    })
}

#[test]
fn keys_of_a_seek_are_fetched_one_page_at_a_time_as_the_queue_empties() {
    let mut fixture =
        Fixture::with_rows(1..=40, |config| config.projection = Projection::Rows(1000));
    assert!(fixture.start_call().is_none());
    fixture.answer_key_read(SCAN, 1..=32, build_id_page(1..=32));
    assert!(fixture.take_operation(SCAN).is_none());
    fixture.run_calls();
    assert_eq!(fixture.expect_read(SCAN).projection, Projection::Rows(1000));
}

#[test]
fn keys_that_a_failed_or_truncated_read_omits_are_fetched_again() {
    let mut fixture =
        Fixture::with_rows(1..=3, |config| config.projection = Projection::Rows(1000));
    fixture.answer_key_read(SCAN, 1..=3, Response::Failed);
    fixture.answer_key_read(SCAN, 1..=3, build_page([build_row(1)], true));
    fixture.answer_key_read(SCAN, 2..=3, build_id_page([3]));
    assert!(fixture.take_operation(SCAN).is_none());
    assert_eq!(fixture.run_calls(), [[1], [3]]);
}

#[test]
fn row_that_finished_during_a_read_is_not_queued_again() {
    let mut fixture = Fixture::with_rows([1], |_| {});
    fixture.now += millis(150);
    fixture.expect_scan();
    fixture.run_calls();
    fixture.accept_commit();
    fixture.respond(Requester::Scheduler, build_id_page(1..=2));
    assert_eq!(fixture.run_calls(), [[2]]);
}

#[test]
fn due_rows_are_queued_and_records_of_finished_rows_are_cleared() {
    let mut fixture = Fixture::new(|_| {});
    answer_operation!(fixture, POLLER, Operation::ReadDueFailures(None) => build_due_failures(1..=3));
    let mut postponed = build_failed_row(3, 1);
    postponed.retry_state.as_mut().unwrap().is_due = false;
    fixture.answer_key_read(
        DUE,
        1..=3,
        build_page([build_failed_row(1, 1), postponed], false),
    );
    answer_operation!(fixture, DUE, Operation::ClearFailures(keys) if keys == build_keys([2]) => Response::Finished);
    assert_eq!(fixture.run_calls(), [[1]]);
}

#[test]
fn due_rows_that_are_queued_or_belong_to_another_node_are_not_fetched() {
    let mut fixture = Fixture::new(|_| {});
    fixture.add_node(NodeId(20));
    fixture.answer_scan(build_id_page([2]));
    answer_operation!(fixture, POLLER, Operation::ReadDueFailures(None) => build_due_failures(1..=4));
    fixture.answer_key_read(DUE, [4], build_id_page([4]));
}

#[test]
fn full_page_of_due_rows_is_continued_immediately() {
    let mut fixture = Fixture::new(|_| {});
    let due = DueFailures {
        cursor: Some((5, 9.into())),
        ..Default::default()
    };
    answer_operation!(fixture, POLLER, Operation::ReadDueFailures(None) => Response::DueFailures(due));
    answer_operation!(fixture, POLLER, Operation::ReadDueFailures(Some((5, Key::Int(9)))) => build_due_failures([]));
    assert!(fixture.take_operation(POLLER).is_none());
}

#[test]
fn retry_poll_follows_the_next_due_time_and_runs_every_second_while_rows_wait() {
    for (next_due_in, delay) in [(None, 5000), (Some(300), 300), (Some(9000), 1000)] {
        let mut fixture = Fixture::new(|_| {});
        let due = DueFailures {
            next_due_in: next_due_in.map(millis),
            ..Default::default()
        };
        answer_operation!(fixture, POLLER, Operation::ReadDueFailures(None) => Response::DueFailures(due));
        fixture.now += millis(delay - 1);
        assert!(fixture.take_operation(POLLER).is_none());
        fixture.now += millis(1);
        assert!(fixture.take_operation(POLLER).is_some());
    }
}

#[test]
fn postponed_row_schedules_a_retry_poll_for_its_due_time() {
    let mut fixture = Fixture::with_rows([1], |_| {});
    answer_operation!(fixture, POLLER, Operation::ReadDueFailures(None) => build_due_failures([]));
    fixture.run_call(Outcome::Later(millis(30)));
    assert_eq!(fixture.accept_commit().plan.failed[0].attempts, 0);
    assert!(fixture.take_operation(POLLER).is_none());
    fixture.now += millis(30);
    assert!(fixture.take_operation(POLLER).is_some());
}
