//! The circuit breaker's effect on calls, and the prober.

use super::fixture::*;

const PROBER: Requester = Requester::Prober;

/// Row 1 has failed and opened the breaker. A scan has then queued rows 2 and 3 again.
fn build_with_open_breaker() -> Fixture {
    let mut fixture = Fixture::with_rows(1..=3, |config| config.settings.failure_threshold = 1);
    fixture.run_call(Outcome::retry("503"));
    assert!(fixture.is_circuit_open());
    fixture.accept_commit();
    fixture.answer_scan(build_id_page(2..=3));
    fixture
}

#[test]
fn open_breaker_delays_each_call() {
    let mut fixture = build_with_open_breaker();
    assert_eq!(
        fixture.engine.get_readiness(fixture.now),
        Readiness::DelayedUntil(fixture.now + millis(10))
    );
    fixture.now += millis(10);
    assert_eq!(fixture.run_call(Outcome::retry("503")), Some(vec![2]));
    fixture.now += millis(10);
    assert!(fixture.start_call().is_none());
}

#[test]
fn every_outcome_except_retry_closes_the_breaker() {
    for outcome in [
        Outcome::Done,
        Outcome::Later(millis(5)),
        Outcome::park("no"),
        Outcome::retry("503"),
    ] {
        let mut fixture = build_with_open_breaker();
        fixture.now += millis(10);
        fixture.run_call(outcome.clone()).unwrap();
        assert_eq!(
            fixture.is_circuit_open(),
            matches!(outcome, Outcome::Retry(_)),
            "{outcome:?}"
        );
    }
}

#[test]
fn closed_breaker_sends_no_probe() {
    let mut fixture = Fixture::with_rows(1..=3, |_| {});
    fixture.run_call(Outcome::retry("503"));
    assert!(fixture.take_operation(PROBER).is_none());
}

#[test]
fn last_row_runs_first_and_its_success_queues_its_neighbors() {
    let mut fixture = build_with_open_breaker();
    assert_eq!(fixture.expect_read(PROBER).query, RowQuery::SeekLast);
    fixture.respond(PROBER, build_id_page([900]));
    fixture.now += millis(10);
    assert_eq!(fixture.run_call(Outcome::Done), Some(vec![900]));

    let request = fixture.expect_read(PROBER);
    assert!(request.query == RowQuery::SeekLast && request.limit >= 1024);
    fixture.respond(PROBER, build_id_page(898..=899));
    assert_eq!(fixture.run_calls(), [[899], [898], [2], [3]]);
}

#[test]
fn next_probe_follows_the_failure_of_the_previous_one_at_a_larger_offset() {
    let mut fixture = build_with_open_breaker();
    fixture.expect_read(PROBER);
    for (id, offset) in [(900, 64), (67, 128)] {
        fixture.respond(PROBER, build_id_page([id]));
        assert!(fixture.take_operation(PROBER).is_none());
        fixture.now += millis(50);
        assert_eq!(fixture.run_call(Outcome::retry("503")), Some(vec![id]));
        fixture.now += millis(10);
        fixture.accept_commit();
        assert_eq!(
            fixture.expect_read(PROBER).query,
            RowQuery::OffsetWindow {
                after: Some(3.into()),
                offset
            }
        );
    }
}
