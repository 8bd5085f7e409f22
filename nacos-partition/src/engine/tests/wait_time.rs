//! The ages of the oldest waiting and running rows.

use super::fixture::*;
use crate::engine::scan::DueCursor;

/// The waiting and the running age, in milliseconds.
fn get_ages(fixture: &mut Fixture) -> [Option<u64>; 2] {
    fixture.take_command(|_| false);
    let stats = fixture.engine.get_stats(fixture.now);
    [stats.oldest_waiting_ms, stats.oldest_running_ms]
}

/// Runs and commits `row_count` rows, in 200 ms.
fn run_rows(fixture: &mut Fixture, row_count: usize) {
    for _ in 0..row_count {
        fixture.run_call(Outcome::Done).unwrap();
    }
    fixture.now += millis(200);
    fixture.accept_commit();
}

#[test]
fn backlog_ages_although_the_handlers_empty_the_queue() {
    let mut fixture = Fixture::new(|_| {});
    for page in 0..50 {
        let rows = (0..10).map(|index| build_row(10 * page + index));
        fixture.answer_scan(build_page(rows, true));
        assert_eq!(get_ages(&mut fixture)[0], Some(200 * page as u64));
        run_rows(&mut fixture, 10);
    }
    fixture.answer_scan(build_id_page([]));
    assert_eq!(get_ages(&mut fixture), [None, None]);
}

#[test]
fn steady_arrivals_do_not_age_although_the_queue_is_never_empty() {
    let mut fixture = Fixture::with_rows(0..4, |_| {});
    run_rows(&mut fixture, 2);
    for first_id in (4..200).step_by(2) {
        fixture.answer_scan(build_id_page(first_id - 2..first_id + 2));
        let age = get_ages(&mut fixture)[0].unwrap();
        assert!(age <= 1000, "{age} ms at row {first_id}");
        run_rows(&mut fixture, 2);
    }
}

#[test]
fn rows_age_behind_a_hung_call() {
    let mut fixture = Fixture::with_rows(1..=2, |config| config.settings.concurrency = 1);
    let _call = fixture.start_call().unwrap();
    assert_eq!(get_ages(&mut fixture), [Some(0), Some(0)]);
    fixture.now += millis(3000);
    fixture.answer_scan(build_id_page(1..=2));
    assert_eq!(get_ages(&mut fixture), [Some(3000), Some(3000)]);
}

#[test]
fn due_row_ages_from_its_due_time() {
    let mut fixture = Fixture::new(|config| {
        config.spec.due = Some(DueSpec {
            column: "due_at".into(),
            delay: Duration::ZERO,
            unit: None,
        });
    });
    let head = Requester::DueScheduler(DueCursor::Head);
    for (due_micros, expected) in [(-60_000_000, Some(60_000)), (1000, None)] {
        fixture.now += millis(200);
        fixture.take_operation(head).unwrap();
        let page = DuePage {
            rows: vec![(due_micros, build_row(1))],
            threshold: 0,
            is_truncated: false,
        };
        fixture.respond(head, Response::DuePage(page));
        assert_eq!(get_ages(&mut fixture)[0], expected);
    }
}
