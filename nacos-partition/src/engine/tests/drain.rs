use super::fixture::*;

const WAITER: Requester = Requester::DrainWaiter;

fn answer_record(fixture: &mut Fixture) {
    let response = Response::JobRecord(fixture.record.clone(), 0);
    answer_operation!(fixture, WAITER, Operation::ReadJobRecord => response);
}

/// Requests a drain, and answers its scan of the table with `ids`.
fn begin_drain(fixture: &mut Fixture, retry_wait: RetryWait, ids: &[i64]) {
    fixture.send_event(Event::DrainRequested(retry_wait));
    answer_record(fixture);
    let selection = fixture.expect_read(WAITER).selection;
    assert!(selection.share.is_none() && selection.includes_waiting);
    fixture.respond(WAITER, build_id_page(ids.to_vec()));
}

fn take_result(fixture: &mut Fixture) -> Option<DrainResult> {
    match fixture.take_command(|command| matches!(command, Command::FinishDrain(_)))? {
        Command::FinishDrain(result) => Some(result),
        _ => None,
    }
}

/// Reports `parked` rows, and returns the result's parked count and whether it has seen work.
#[track_caller]
fn finish_drain(fixture: &mut Fixture, parked: &[Unit]) -> (u64, bool) {
    let failed = FailedUnits {
        parked: parked.into(),
        waiting: Vec::new(),
    };
    answer_operation!(fixture, WAITER, Operation::ListFailedUnits(..) => Response::FailedUnits(failed));
    answer_operation!(fixture, WAITER, Operation::InspectTable(_) => Response::Finished);
    answer_record(fixture);
    match take_result(fixture) {
        Some(DrainResult::Drained {
            parked_count,
            has_seen_work,
        }) => (parked_count, has_seen_work),
        other => panic!("expected a drained job, got {other:?}"),
    }
}

#[test]
fn table_without_work_is_drained_with_its_parked_count() {
    let mut fixture = Fixture::new(|_| {});
    begin_drain(&mut fixture, RetryWait::Wait, &[]);
    assert_eq!(finish_drain(&mut fixture, &[4, 5]), (2, false));
}

#[test]
fn unfinished_rows_are_checked_again_until_they_are_gone() {
    let mut fixture = Fixture::new(|_| {});
    begin_drain(&mut fixture, RetryWait::Wait, &[1, 2]);
    fixture.answer_key_read(WAITER, 1..=2, build_id_page([2]));
    fixture.answer_key_read(
        Requester::Fetcher(FetchReason::Revisit),
        [2],
        build_id_page([]),
    );
    assert!(fixture.take_operation(WAITER).is_none());
    fixture.now += millis(40);
    answer_record(&mut fixture);
    fixture.answer_key_read(WAITER, [2], build_id_page([]));
    assert_eq!(finish_drain(&mut fixture, &[]), (0, true));
}

#[test]
fn row_that_waits_for_a_retry_is_unfinished_unless_retries_are_skipped() {
    for (retry_wait, is_finished) in [(RetryWait::Wait, false), (RetryWait::Skip, true)] {
        let mut fixture = Fixture::new(|_| {});
        begin_drain(&mut fixture, retry_wait, &[1]);
        let row = ScannedRow {
            retry_state: Some(RetryState::default()),
            ..build_row(1)
        };
        fixture.answer_key_read(WAITER, [1], build_page([row], false));
        assert_eq!(fixture.take_operation(WAITER).is_some(), is_finished);
    }
}

#[test]
fn rows_behind_a_parked_group_head_are_not_awaited() {
    let mut fixture = Fixture::new(|config| config.spec.ordered_by = Some("account".into()));
    begin_drain(&mut fixture, RetryWait::Wait, &[2]);
    fixture.answer_key_read(WAITER, [2], build_id_page([2]));
    let failed = FailedUnits {
        parked: vec![2],
        waiting: Vec::new(),
    };
    answer_operation!(fixture, WAITER, Operation::ListFailedUnits(..) => Response::FailedUnits(failed));
    assert_eq!(finish_drain(&mut fixture, &[2]), (1, false));
}

#[test]
fn check_starts_only_when_the_local_rows_have_committed() {
    let mut fixture = Fixture::with_rows([1], |_| {});
    fixture.send_event(Event::DrainRequested(RetryWait::Wait));
    fixture.run_calls();
    assert!(fixture.take_operation(WAITER).is_none());
    fixture.accept_commit();
    answer_record(&mut fixture);
}

#[test]
fn failed_read_does_not_end_the_wait() {
    let mut fixture = Fixture::new(|_| {});
    begin_drain(&mut fixture, RetryWait::Wait, &[1]);
    fixture.answer_key_read(WAITER, [1], Response::Failed);
    assert_eq!(take_result(&mut fixture), None);
    fixture.now += millis(40);
    answer_record(&mut fixture);
    fixture.answer_key_read(WAITER, [1], build_id_page([]));
}

#[test]
fn paused_job_ends_the_wait_with_its_reason() {
    let mut fixture = Fixture::new(|_| {});
    fixture.record.pause_reason = Some("truncated".into());
    fixture.send_event(Event::DrainRequested(RetryWait::Wait));
    answer_record(&mut fixture);
    assert_eq!(
        take_result(&mut fixture),
        Some(DrainResult::Paused("truncated".into()))
    );
}

#[test]
fn job_that_pauses_during_the_check_is_not_drained() {
    let mut fixture = Fixture::new(|_| {});
    begin_drain(&mut fixture, RetryWait::Wait, &[]);
    answer_operation!(fixture, WAITER, Operation::ListFailedUnits(..) => Response::FailedUnits(FailedUnits::default()));
    answer_operation!(fixture, WAITER, Operation::InspectTable(_) => Response::Finished);
    fixture.record.pause_reason = Some("row security".into());
    answer_record(&mut fixture);
    assert_eq!(
        take_result(&mut fixture),
        Some(DrainResult::Paused("row security".into()))
    );
}

#[test]
fn scheduled_job_is_drained_when_its_open_round_closes() {
    let mut fixture = super::rounds::build_scheduled_job(Missed::Latest, RoundStage::Open);
    fixture.send_event(Event::DrainRequested(RetryWait::Wait));
    answer_record(&mut fixture);
    assert_eq!(take_result(&mut fixture), None);
    (fixture.record.round.stage, fixture.record.round.parked) = (RoundStage::Closed, 3);
    fixture.now += millis(40);
    answer_record(&mut fixture);
    assert_eq!(
        take_result(&mut fixture),
        Some(DrainResult::Drained {
            parked_count: 3,
            has_seen_work: true
        })
    );
}
