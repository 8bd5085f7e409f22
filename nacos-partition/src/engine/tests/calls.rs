//! Long calls during a lapse of the lease.

use super::fixture::*;

fn take_spared_indexes(fixture: &mut Fixture) -> Option<Vec<usize>> {
    match fixture.take_command(|command| matches!(command, Command::CancelHandlers { .. }))? {
        Command::CancelHandlers { spared_indexes } => Some(spared_indexes),
        _ => None,
    }
}

/// Row 1 has run for 400 ms and row 2 for 100 ms.
fn start_two_calls(configure: impl FnOnce(&mut EngineConfig)) -> (Fixture, [Call; 2]) {
    let mut fixture = Fixture::with_rows(1..=2, configure);
    let calls = [300, 100].map(|age| {
        let call = fixture.start_call().unwrap();
        fixture.now += millis(age);
        call
    });
    (fixture, calls)
}

#[test]
fn reserved_call_outlasts_a_lapse_by_the_shorter_of_30_seconds_and_the_timeout() {
    for (timeout, expected) in [(300_000, 30_000), (5000, 5000)] {
        let (mut fixture, _calls) = start_two_calls(|it| it.settings.timeout = millis(timeout));
        let reservation = fixture.engine.list_reservation(fixture.now).unwrap();
        assert_eq!(
            (reservation.units, reservation.duration_ms),
            (vec![1], expected)
        );
        fixture.renew_lease(millis(3000));
        fixture.now += millis(3000);
        assert_eq!(take_spared_indexes(&mut fixture), Some(vec![1]));
        fixture.now += millis(expected - 1);
        assert_eq!(take_spared_indexes(&mut fixture), None);
        fixture.now += millis(1);
        assert_eq!(take_spared_indexes(&mut fixture), Some(vec![]));
    }
}

#[test]
fn call_is_not_spared_if_the_renewal_that_lists_it_has_not_succeeded() {
    let (mut fixture, _calls) = start_two_calls(|_| {});
    fixture.renew_lease(millis(3000));
    fixture.engine.list_reservation(fixture.now).unwrap();
    fixture.now += millis(3000);
    assert_eq!(take_spared_indexes(&mut fixture), Some(vec![]));
}

#[test]
fn unlisted_call_brings_the_next_renewal_forward() {
    let (mut fixture, [first, second]) = start_two_calls(|_| {});
    let get_delay = |it: &Fixture| it.engine.get_health(it.now).listing_deadline - it.now;
    assert_eq!(get_delay(&fixture), millis(250));
    fixture.engine.list_reservation(fixture.now);
    assert_eq!(get_delay(&fixture), millis(550));
    fixture.finish_call(first, reply_all(Outcome::Done));
    fixture.finish_call(second, reply_all(Outcome::Done));
    assert_eq!(get_delay(&fixture), millis(650));
    assert_eq!(fixture.engine.list_reservation(fixture.now), None);
}
