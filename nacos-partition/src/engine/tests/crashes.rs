//! Recording attempts, and running suspects alone.

use super::fixture::*;
use crate::cluster::{ClusterEvent, StartPermission};
use crate::engine::queue::QueueKind;

/// The fixture's own recorder id is 1.
fn build_crashed_row(id: i64, crash_count: u8, recorder: u32) -> ScannedRow<i64> {
    let mut row = build_failed_row(id, 0);
    let state = row.retry_state.as_mut().unwrap();
    (state.crash_count, state.recorder) = (crash_count, recorder);
    row
}

#[track_caller]
fn accept_record(fixture: &mut Fixture, ids: impl IntoIterator<Item = i64>, crash_count: u8) {
    let expected = Attempts {
        keys: build_keys(ids),
        crash_count,
        recorder: 1,
    };
    answer_operation!(fixture, Requester::CrashDetector, Operation::RecordAttempts(attempts) if attempts == expected => Response::Finished);
}

#[track_caller]
fn accept_cancellation(fixture: &mut Fixture, id: i64) {
    assert!(fixture.engine.get_health(fixture.now).has_suspect);
    answer_operation!(fixture, Requester::CrashDetector, Operation::CancelAttempt(key, 1) if get_id(&key) == id => Response::Finished);
}

fn set_permission(fixture: &mut Fixture, permission: StartPermission) {
    let event = ClusterEvent::PermissionChanged(permission);
    fixture.engine.handle_cluster_event(event, fixture.now);
}

#[test]
fn attempts_are_recorded_before_their_calls_only_after_repeated_evictions() {
    let mut fixture = Fixture::with_rows(1..=3, |_| {});
    assert!(fixture.take_operation(Requester::CrashDetector).is_none());
    assert_eq!(fixture.run_call(Outcome::Done), Some(vec![1]));
    fixture.record.records_attempts = true;
    fixture.read_cluster();
    assert!(fixture.start_call().is_none());
    accept_record(&mut fixture, 2..=3, 1);
    assert_eq!(fixture.run_calls(), [[2], [3]]);
    let done = fixture.accept_commit().plan.done;
    assert_eq!(
        done.iter().filter(|row| row.retry_state.is_some()).count(),
        2
    );
}

#[test]
fn rows_of_one_crash_run_outside_batches() {
    let mut fixture = Fixture::new(|it| (it.settings.batch_size, it.settings.concurrency) = (5, 2));
    fixture.answer_scan(build_page(
        [1, 2, 3].map(|id| build_crashed_row(id, 1, 9)),
        false,
    ));
    accept_record(&mut fixture, 1..=2, 2);
    assert_eq!(fixture.run_calls(), [[1], [2]]);
    accept_record(&mut fixture, [3], 2);
}

#[test]
fn suspect_runs_only_with_the_exclusive_permission_and_no_other_call() {
    let mut fixture = Fixture::new(|_| {});
    let rows = [build_row(1), build_crashed_row(2, 2, 9), build_row(3)];
    fixture.answer_scan(build_page(rows, false));
    let call = fixture.start_call().unwrap();
    assert!(fixture.engine.get_health(fixture.now).has_suspect);
    set_permission(&mut fixture, StartPermission::Exclusive);
    assert!(fixture.take_operation(Requester::CrashDetector).is_none());
    fixture.finish_call(call, reply_all(Outcome::Done));
    accept_record(&mut fixture, [2], 3);
    assert_eq!(fixture.run_calls(), [[2]]);
    accept_cancellation(&mut fixture, 2);
    assert!(!fixture.engine.get_health(fixture.now).has_suspect);
    set_permission(&mut fixture, StartPermission::Shared);
    assert_eq!(fixture.run_calls(), [[3]]);
}

#[test]
fn row_is_parked_at_the_crash_limit_unless_this_process_recorded_the_last_attempt() {
    let mut fixture = Fixture::new(|_| {});
    let rows = [(1, 9), (2, 1)].map(|(id, it)| build_crashed_row(id, MAX_CRASH_COUNT, it));
    fixture.answer_scan(build_page(rows, false));
    set_permission(&mut fixture, StartPermission::Exclusive);
    accept_record(&mut fixture, [2], MAX_CRASH_COUNT);
    assert_eq!(fixture.run_calls(), [[2]]);
    fixture.accept_commit();
    let expected = [(1, Outcome::park(CRASH_ERROR)), (2, Outcome::Done)];
    assert_eq!(fixture.get_outcomes(), expected);
}

#[test]
fn next_suspect_waits_until_the_record_of_the_previous_one_is_cancelled() {
    for result in [HandlerResult::Interrupted, reply_all(Outcome::Done)] {
        let mut fixture = Fixture::new(|_| {});
        fixture.answer_scan(build_page(
            [1, 2].map(|id| build_crashed_row(id, 2, 9)),
            false,
        ));
        set_permission(&mut fixture, StartPermission::Exclusive);
        accept_record(&mut fixture, [1], 3);
        let call = fixture.start_call().unwrap();
        assert!(fixture.take_operation(Requester::CrashDetector).is_none());
        fixture.finish_call(call, result);
        accept_cancellation(&mut fixture, 1);
        accept_record(&mut fixture, [2], 3);
    }
}

#[test]
fn call_that_outlasts_its_timeout_does_not_keep_a_suspect_from_running() {
    let mut fixture =
        Fixture::new(|it| (it.settings.timeout, it.is_transactional) = (millis(500), true));
    let rows = [build_row(1), build_crashed_row(2, 2, 9)];
    fixture.answer_scan(build_page(rows, false));
    let _blocked_call = fixture.start_call().unwrap();
    set_permission(&mut fixture, StartPermission::Exclusive);
    assert!(fixture.take_operation(Requester::CrashDetector).is_none());
    fixture.now += millis(501);
    accept_record(&mut fixture, [2], 3);

    let _blocked_suspect = fixture.start_call().unwrap();
    fixture.now += millis(501);
    assert!(fixture.take_operation(Requester::CrashDetector).is_none());
    assert!(!fixture.engine.get_health(fixture.now).has_suspect);
}

#[test]
fn recording_continues_after_its_time_until_the_node_is_idle() {
    let mut fixture = Fixture::with_rows([1], |_| {});
    let first_call = fixture.start_call().unwrap();
    for records_attempts in [true, false] {
        fixture.record.records_attempts = records_attempts;
        fixture.read_cluster();
        assert!(fixture.take_operation(Requester::CrashDetector).is_none());
    }
    fixture.now += millis(200);
    fixture.answer_scan(build_id_page([2]));
    accept_record(&mut fixture, [2], 1);
    fixture.finish_call(first_call, reply_all(Outcome::Done));
    assert_eq!(fixture.run_calls(), [[2]]);
    fixture.accept_commit();

    fixture.now += millis(200);
    fixture.answer_scan(build_id_page([3]));
    assert_eq!(fixture.run_calls(), [[3]]);
}

#[test]
fn recorded_rows_keep_their_order_and_limit_the_scan_after_a_refresh() {
    let mut fixture = Fixture::with_rows(1..=20, |_| {});
    fixture.record.records_attempts = true;
    fixture.read_cluster();
    accept_record(&mut fixture, 1..=20, 1);
    fixture.now += millis(1000);
    assert!(fixture.start_call().is_none());
    let page = build_page((1..=20).map(|id| build_crashed_row(id, 1, 1)), false);
    fixture.answer_key_read(Requester::Refresher, 1..=20, page);
    assert!(!fixture.engine.pipeline.needs_rows(QueueKind::New));
    assert_eq!(fixture.run_calls().concat(), Vec::from_iter(1..=20));
}
