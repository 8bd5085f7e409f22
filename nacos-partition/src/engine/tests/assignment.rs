//! Changes of the lease, the share and the job's record while rows are queued or running.

use super::fixture::*;
use crate::cluster::{Claim, ClusterEvent};

fn has_cancelled_handlers(fixture: &mut Fixture) -> bool {
    fixture
        .take_command(|command| matches!(command, Command::CancelHandlers { .. }))
        .is_some()
}

#[test]
fn lapsed_lease_cancels_handlers_once_and_starts_nothing_until_it_is_renewed() {
    let mut fixture = Fixture::with_rows(1..=2, |_| {});
    fixture.renew_lease(millis(100));
    let call = fixture.start_call().unwrap();
    assert!(!has_cancelled_handlers(&mut fixture));
    assert_eq!(
        fixture.engine.get_next_deadline(),
        Some(fixture.now + millis(100))
    );

    fixture.now += millis(100);
    assert!(
        fixture.start_call().is_none(),
        "the check must not depend on a poll"
    );
    assert!(has_cancelled_handlers(&mut fixture));
    assert!(!has_cancelled_handlers(&mut fixture));
    fixture.finish_call(call, HandlerResult::Interrupted);
    assert!(fixture.take_operation(Requester::Scheduler).is_none());

    fixture.renew_lease(millis(3000));
    fixture.answer_scan(build_id_page(1..=2));
    assert_eq!(fixture.run_calls(), [[1], [2]]);
}

#[test]
fn eviction_cancels_handlers_and_drops_the_queue() {
    let mut fixture = Fixture::with_rows([1], |_| {});
    fixture
        .engine
        .handle_cluster_event(ClusterEvent::Evicted, fixture.now);
    assert!(has_cancelled_handlers(&mut fixture));
    fixture.renew_lease(millis(3000));
    assert!(fixture.start_call().is_none());
}

#[test]
fn running_row_outside_the_new_share_is_claimed_until_it_commits() {
    let mut fixture = Fixture::with_rows(1..=4, |_| {});
    let call = fixture.start_call().unwrap();
    fixture.add_node(NodeId(20));
    assert_eq!(fixture.get_own_claim().in_flight_units, [1]);
    fixture.answer_scan(build_id_page(1..=4));
    assert_eq!(fixture.run_calls(), [[2], [4]]);
    fixture.finish_call(call, reply_all(Outcome::Done));
    fixture.accept_commit();
    fixture.read_cluster();
    assert_eq!(fixture.get_own_claim().in_flight_units, []);
}

#[test]
fn paused_job_starts_nothing_and_scans_again_when_it_is_resumed() {
    let mut fixture = Fixture::with_rows([1], |_| {});
    fixture.record.pause_reason = Some("maintenance".into());
    fixture.read_cluster();
    assert!(
        fixture.start_call().is_none() && fixture.take_operation(Requester::Scheduler).is_none()
    );
    fixture.record.pause_reason = None;
    fixture.read_cluster();
    fixture.answer_scan(build_id_page([1]));
    assert_eq!(fixture.run_calls(), [[1]]);
}

#[test]
fn stop_completes_when_the_running_row_has_committed() {
    let mut fixture = Fixture::with_rows(1..=2, |_| {});
    let call = fixture.start_call().unwrap();
    fixture.send_event(Event::StopRequested);
    answer_operation!(fixture, Requester::Leader, _ => Response::Finished);
    assert!(fixture.start_call().is_none() && !has_cancelled_handlers(&mut fixture));
    fixture.send_event(Event::GraceExpired);
    assert!(has_cancelled_handlers(&mut fixture));
    fixture.finish_call(call, HandlerResult::Cancelled(Reply::All(Outcome::Done)));
    assert!(!fixture.engine.is_stopped());
    fixture.accept_commit();
    assert!(fixture.engine.is_stopped());
}

#[test]
fn engine_that_is_not_polled_for_a_lease_is_unresponsive() {
    let fixture = Fixture::with_rows([], |_| {});
    let is_responsive = |delay| {
        fixture
            .engine
            .get_health(fixture.now + millis(delay))
            .is_responsive
    };
    assert_eq!([3999, 4000].map(is_responsive), [true, false]);
}

#[test]
fn grant_wakes_the_executors_for_rows_that_stayed_queued() {
    let mut fixture = Fixture::with_rows(1..=2, |_| {});
    let other_fingerprint = Claim {
        is_active: false,
        in_flight_units: vec![9],
        ..Claim::new(1)
    };
    fixture.other_claims.insert(NodeId(20), other_fingerprint);
    fixture.read_cluster();
    assert_eq!(fixture.engine.get_readiness(fixture.now), Readiness::NoRows);
    fixture.engine.take_wakeups();
    fixture.other_claims.clear();
    fixture.read_cluster();
    assert_eq!(fixture.engine.take_wakeups().executor_count, 2);
}

#[test]
fn claim_that_a_failover_has_lost_is_written_again() {
    let mut fixture = Fixture::with_rows([1], |_| {});
    let claim = std::mem::replace(&mut fixture.own_claim, Claim::new(0));
    fixture.read_cluster();
    assert_eq!(fixture.own_claim, claim);
    assert!(
        fixture.start_call().is_none(),
        "another node may have run the queued row"
    );
    fixture.answer_scan(build_id_page([1]));
    assert_eq!(fixture.run_calls(), [[1]]);
}
