use super::fixture::*;

const REFRESHER: Requester = Requester::Refresher;

#[test]
fn row_starts_until_900_milliseconds_after_its_read_was_sent() {
    let mut fixture = Fixture::new(|_| {});
    fixture.expect_scan();
    fixture.now += millis(400);
    fixture.respond(Requester::Scheduler, build_id_page(1..=2));
    fixture.now += millis(500);
    assert_eq!(fixture.run_call(Outcome::Done), Some(vec![1]));
    fixture.now += millis(1);
    assert_eq!(fixture.run_call(Outcome::Done), None);
    assert_eq!(fixture.engine.get_readiness(fixture.now), Readiness::NoRows);
}

#[test]
fn refresh_drops_finished_rows_and_keeps_the_order_of_the_others() {
    let mut fixture = Fixture::with_rows([4, 1, 3, 2], |_| {});
    fixture.now += millis(1000);
    assert!(fixture.start_call().is_none());
    fixture.engine.take_wakeups();
    fixture.answer_key_read(REFRESHER, [4, 1, 3, 2], build_id_page([1, 2, 4]));
    assert!(fixture.engine.take_wakeups().executor_count >= 3);
    assert_eq!(fixture.run_calls(), [[4], [1], [2]]);
    assert_eq!(get_done_ids(&fixture.accept_commit()), [1, 2, 4]);
}

#[test]
fn refreshed_row_has_its_new_payload() {
    let mut fixture = Fixture::with_rows([1], |_| {});
    fixture.now += millis(1000);
    assert!(fixture.start_call().is_none());
    let row = ScannedRow {
        row: Some(99),
        ..build_row(1)
    };
    fixture.answer_key_read(REFRESHER, [1], build_page([row], false));
    assert_eq!(fixture.start_call().unwrap().batch.items[0].row, Some(99));
}

#[test]
fn refresh_keeps_the_limit_of_a_halved_batch() {
    let mut fixture = Fixture::with_rows(1..=4, |config| config.settings.batch_size = 4);
    fixture.run_call(Outcome::retry("503"));
    fixture.now += millis(1000);
    assert!(fixture.start_call().is_none());
    fixture.answer_key_read(REFRESHER, 1..=4, build_id_page(1..=4));
    assert_eq!(fixture.run_calls(), [[1, 2], [3, 4]]);
}

#[test]
fn rows_that_a_failed_or_truncated_refresh_omits_are_read_again() {
    let mut fixture = Fixture::with_rows(1..=2, |_| {});
    fixture.now += millis(1000);
    assert!(fixture.start_call().is_none());
    fixture.answer_key_read(REFRESHER, 1..=2, Response::Failed);
    assert!(fixture.start_call().is_none());
    fixture.answer_key_read(REFRESHER, 1..=2, build_page([build_row(1)], true));
    assert_eq!(fixture.run_calls(), [[1]]);
    fixture.answer_key_read(REFRESHER, [2], build_id_page([2]));
    assert_eq!(fixture.run_calls(), [[2]]);
}

#[test]
fn slow_refreshes_shrink_to_one_row_and_then_let_it_start() {
    let mut fixture = Fixture::with_rows(1..=32, |_| {});
    fixture.now += millis(1000);
    for row_count in [32, 4, 1] {
        assert!(fixture.start_call().is_none());
        assert_eq!(
            fixture.expect_read(REFRESHER).query,
            RowQuery::Keys(build_keys(1..=row_count))
        );
        fixture.now += millis(2000);
        fixture.respond(REFRESHER, build_id_page(1..=row_count));
    }
    assert_eq!(fixture.run_calls(), [[1]]);

    // One fast read restores the limit on the age.
    fixture.answer_key_read(REFRESHER, [2], build_id_page([2]));
    fixture.now += millis(1000);
    assert!(fixture.start_call().is_none());
}

#[test]
fn refresh_that_was_sent_before_a_pause_queues_nothing() {
    let mut fixture = Fixture::with_rows([1], |_| {});
    fixture.now += millis(1000);
    assert!(fixture.start_call().is_none());
    fixture.expect_read(REFRESHER);
    for pause_reason in [Some("maintenance".into()), None] {
        fixture.record.pause_reason = pause_reason;
        fixture.read_cluster();
    }
    fixture.respond(REFRESHER, build_id_page([1]));
    assert_eq!(fixture.engine.get_readiness(fixture.now), Readiness::NoRows);
}

#[test]
fn rows_of_a_transactional_job_do_not_expire() {
    let mut fixture = Fixture::with_rows([1], |config| config.is_transactional = true);
    fixture.now += Duration::from_mins(1);
    assert!(fixture.start_call().is_some());
}
