use super::fixture::*;

fn apply_settings(fixture: &mut Fixture, change: impl FnOnce(&mut JobSettings)) {
    let mut options = JobOptions {
        settings: fixture.engine.get_settings().clone(),
        has_default_poll: false,
        schedule: None,
        key_range: KeyRange::default(),
    };
    change(&mut options.settings);
    fixture.engine.apply_options(&options, fixture.now);
}

#[test]
fn new_rate_replaces_the_wait_of_the_old_one() {
    let mut fixture = Fixture::with_rows(1..=5, |config| {
        config.settings.rate = Some(Rate { per_second: 0.001 });
    });
    assert_eq!(fixture.run_calls(), [[1]]);
    apply_settings(&mut fixture, |it| it.rate = Some(Rate { per_second: 2.0 }));
    assert_eq!(fixture.run_calls(), [[2]]);
    fixture.now += millis(500);
    assert_eq!(fixture.run_calls(), [[3]]);
    apply_settings(&mut fixture, |it| it.rate = None);
    assert_eq!(fixture.run_calls(), [[4], [5]]);
}

#[test]
fn executor_above_the_new_concurrency_starts_no_row() {
    let mut fixture = Fixture::with_rows(1..=2, |_| {});
    apply_settings(&mut fixture, |it| it.concurrency = 1);
    for (index, is_started) in [(2, false), (1, true)] {
        let epoch = fixture
            .engine
            .start_batch(&mut Batch::new(Some(index)), fixture.now);
        assert_eq!(epoch.is_some(), is_started);
    }
}

#[test]
fn longer_timeout_extends_a_reservation_only_after_its_renewal() {
    let mut fixture = Fixture::with_rows([1], |config| config.settings.timeout = millis(2000));
    let _call = fixture.start_call().unwrap();
    fixture.now += millis(500);
    apply_settings(&mut fixture, |it| it.timeout = millis(20_000));
    let get_time = |fixture: &Fixture| fixture.engine.pipeline.calls.get_reservation_time();
    let reservation = fixture.engine.list_reservation(fixture.now).unwrap();
    assert_eq!(
        (reservation.duration_ms, get_time(&fixture)),
        (20_000, millis(2000))
    );
    fixture.renew_lease(millis(4000));
    assert_eq!(get_time(&fixture), millis(20_000));

    apply_settings(&mut fixture, |it| it.timeout = millis(1000));
    fixture.engine.list_reservation(fixture.now);
    assert_eq!(get_time(&fixture), millis(1000));
}

#[test]
fn drain_check_does_not_finish_on_a_page_of_the_previous_key_range() {
    use crate::engine::drain::{DrainCheck, DrainProgress};
    let mut fixture = Fixture::new(|_| {});
    let config = &fixture.engine.pipeline.config;
    let mut check = DrainCheck::new(config, &fixture.record, RetryWait::Wait);
    check.begin_step(config, fixture.now);
    fixture.engine.handle_key_range_change(fixture.now);
    let config = &fixture.engine.pipeline.config;
    let progress = check.handle_response(config, build_id_page([]), fixture.now);
    assert!(matches!(progress, DrainProgress::Scanning));
    check.begin_step(config, fixture.now);
    let progress = check.handle_response(config, build_id_page([]), fixture.now);
    assert!(matches!(progress, DrainProgress::Finished));
}
