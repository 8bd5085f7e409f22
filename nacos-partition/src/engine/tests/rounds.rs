use super::fixture::*;
use crate::model::{RoundCause, RoundEntry};

const LEADER: Requester = Requester::Leader;
const PERIOD_MILLIS: i64 = 10_000;

/// A job that runs every ten seconds. Its round 1 was due at time 0, and is in `stage`.
pub fn build_scheduled_job(missed: Missed, stage: RoundStage) -> Fixture {
    let mut fixture = Fixture::new(|config| {
        let schedule = ParsedSchedule::new(Schedule::Every(millis(PERIOD_MILLIS as u64)));
        config.schedule = Some((schedule.unwrap(), missed));
        config.spec.kind = JobKind::Scheduled(None);
    });
    fixture.record.phase = Phase(5);
    fixture.record.round = RoundState {
        number: RoundNumber(1),
        stage,
        served_until: Some(0),
        next_at: Some(PERIOD_MILLIS),
        ..Default::default()
    };
    fixture.read_cluster();
    fixture
}

/// Answers the maintenance tasks, and returns the next operation on the round.
fn take_round_operation(fixture: &mut Fixture) -> Option<Operation> {
    loop {
        match fixture.take_operation(LEADER)? {
            Operation::InspectTable(_) | Operation::CheckKeys | Operation::Sweep(..) => {
                fixture.respond(LEADER, Response::Finished)
            }
            operation => return Some(operation),
        }
    }
}

#[track_caller]
fn answer_record(fixture: &mut Fixture, database_time: i64) {
    let operation = take_round_operation(fixture);
    assert!(
        matches!(operation, Some(Operation::ReadJobRecord)),
        "{operation:?}"
    );
    fixture.respond(
        LEADER,
        Response::JobRecord(fixture.record.clone(), database_time),
    );
}

/// Returns the round that is opened at `database_time`, if any.
fn open_next_round(fixture: &mut Fixture, database_time: i64) -> Option<RoundState> {
    answer_record(fixture, database_time);
    let mut operation = take_round_operation(fixture)?;
    if matches!(
        operation,
        Operation::DeleteOldRounds(RoundNumber(2), Phase(5))
    ) {
        fixture.respond(LEADER, Response::RowCount(0));
        operation = take_round_operation(fixture)?;
    }
    match operation {
        Operation::OpenRound(Phase(5), round, _) => Some(round),
        other => panic!("expected a round to open, got {other:?}"),
    }
}

/// Answers a closing round's reads with one parked row and nine done rows.
fn expect_closure(fixture: &mut Fixture) -> RoundClosure {
    answer_record(fixture, 0);
    let failed = FailedUnits {
        parked: vec![3],
        waiting: Vec::new(),
    };
    answer_operation!(fixture, LEADER, Operation::ListFailedUnits(_, WaitingRows::All) => Response::FailedUnits(failed));
    answer_operation!(fixture, LEADER, Operation::CountDoneRows(RoundNumber(1)) => Response::RowCount(9));
    match fixture.take_operation(LEADER) {
        Some(Operation::CloseRound(closure)) => closure,
        other => panic!("expected the round to close, got {other:?}"),
    }
}

#[test]
fn next_round_opens_when_the_database_clock_reaches_its_time() {
    let mut fixture = build_scheduled_job(Missed::Latest, RoundStage::Closed);
    assert_eq!(open_next_round(&mut fixture, 9000), None);
    assert!(fixture.take_operation(Requester::Scheduler).is_none());
    fixture.now += millis(999);
    assert!(take_round_operation(&mut fixture).is_none());
    fixture.now += millis(1);
    let round = open_next_round(&mut fixture, 10_000).unwrap();
    assert_eq!(
        (round.number, round.stage),
        (RoundNumber(2), RoundStage::Open)
    );
    assert_eq!((round.scheduled_at, round.next_at), (10_000, Some(20_000)));
}

#[test]
fn missed_option_selects_among_overdue_rounds() {
    for (missed, scheduled_at) in [(Missed::Latest, 30_000), (Missed::All, 10_000)] {
        let mut fixture = build_scheduled_job(missed, RoundStage::Closed);
        assert_eq!(
            open_next_round(&mut fixture, 35_000).unwrap().scheduled_at,
            scheduled_at
        );
    }
}

#[test]
fn trigger_opens_a_round_immediately_and_keeps_the_schedule() {
    let mut fixture = build_scheduled_job(Missed::Latest, RoundStage::Closed);
    assert_eq!(open_next_round(&mut fixture, 1000), None);
    fixture.record.is_triggered = true;
    fixture.read_cluster();
    let round = open_next_round(&mut fixture, 1001).unwrap();
    assert_eq!((round.scheduled_at, round.next_at), (1001, Some(10_000)));
}

#[test]
fn old_ledger_rows_are_deleted_before_a_round_opens() {
    let mut fixture = build_scheduled_job(Missed::Latest, RoundStage::Closed);
    answer_record(&mut fixture, 10_000);
    answer_operation!(fixture, LEADER, Operation::DeleteOldRounds(..) => Response::RowCount(500));
    assert!(open_next_round(&mut fixture, 10_000).is_some());
}

#[test]
fn open_round_starts_closing_when_no_node_has_work() {
    let mut fixture = build_scheduled_job(Missed::Latest, RoundStage::Open);
    answer_record(&mut fixture, 0);
    answer_operation!(fixture, LEADER, Operation::ReadRows(_) => build_id_page([1]));
    fixture.answer_key_read(LEADER, [1], build_id_page([1]));
    assert!(take_round_operation(&mut fixture).is_none());
    fixture.now += millis(160);
    answer_record(&mut fixture, 0);
    fixture.answer_key_read(LEADER, [1], build_id_page([]));
    answer_operation!(fixture, LEADER, Operation::UpdateRound(Phase(5), RoundState { stage: RoundStage::Closing, .. }) => Response::Finished);
    assert!(
        fixture
            .take_command(|command| matches!(command, Command::RefreshCluster))
            .is_some()
    );
}

#[test]
fn round_is_checked_from_its_start_after_the_primary_has_changed() {
    let mut fixture = build_scheduled_job(Missed::Latest, RoundStage::Open);
    answer_record(&mut fixture, 0);
    answer_operation!(fixture, LEADER, Operation::ReadRows(_) => build_id_page([1]));
    fixture
        .engine
        .handle_event(Event::PrimaryChanged, fixture.now);
    fixture.answer_key_read(LEADER, [1], build_id_page([]));
    answer_record(&mut fixture, 0);
    let query = fixture.expect_read(LEADER).query;
    assert!(
        matches!(query, RowQuery::Seek { after: None, .. }),
        "{query:?}"
    );
}

#[test]
fn round_closes_only_after_every_node_has_reported_its_phase() {
    let mut fixture = build_scheduled_job(Missed::Latest, RoundStage::Open);
    fixture.add_node(NodeId(20));
    (fixture.record.round.stage, fixture.record.phase) = (RoundStage::Closing, Phase(6));
    fixture.read_cluster();
    answer_record(&mut fixture, 0);
    assert!(take_round_operation(&mut fixture).is_none());

    fixture
        .other_claims
        .get_mut(&NodeId(20))
        .unwrap()
        .drained_phase = Phase(6);
    fixture.read_cluster();
    let RoundClosure { record, done, .. } = expect_closure(&mut fixture);
    assert_eq!((record.phase, done), (Phase(6), 9));
}

#[test]
fn node_reports_the_closing_phase_only_without_rows_in_flight() {
    let mut fixture = build_scheduled_job(Missed::Latest, RoundStage::Open);
    fixture.answer_scan(build_id_page([1]));
    fixture.run_calls();
    (fixture.record.round.stage, fixture.record.phase) = (RoundStage::Closing, Phase(6));
    fixture.read_cluster();
    assert_ne!(fixture.get_own_claim().drained_phase, Phase(6));
    assert_eq!(fixture.accept_commit().plan.round, RoundNumber(1));
    fixture.read_cluster();
    assert_eq!(fixture.get_own_claim().drained_phase, Phase(6));
}

#[test]
fn row_that_failed_during_closing_reopens_the_round() {
    let mut fixture = build_scheduled_job(Missed::Latest, RoundStage::Closing);
    answer_record(&mut fixture, 0);
    let failed = FailedUnits {
        parked: Vec::new(),
        waiting: vec![3],
    };
    answer_operation!(fixture, LEADER, Operation::ListFailedUnits(..) => Response::FailedUnits(failed));
    answer_operation!(fixture, LEADER, Operation::UpdateRound(_, RoundState { stage: RoundStage::Open, .. }) => Response::Finished);
}

#[test]
fn failed_after_round_is_repeated_after_a_back_off() {
    let mut fixture = build_scheduled_job(Missed::Latest, RoundStage::Closing);
    for attempt in 1..=2 {
        assert_eq!(expect_closure(&mut fixture).attempt, attempt);
        fixture.respond(LEADER, Response::Failed);
        fixture.now += millis(499);
        assert!(take_round_operation(&mut fixture).is_none());
        fixture.now += millis(501);
    }
}

#[test]
fn slow_maintenance_does_not_starve_the_rounds() {
    let mut fixture = build_scheduled_job(Missed::Latest, RoundStage::Closed);
    assert!(matches!(
        fixture.take_operation(LEADER),
        Some(Operation::InspectTable(_))
    ));
    // Every other maintenance task is due by now.
    fixture.now += millis(10_000);
    fixture.respond(LEADER, Response::Finished);
    assert!(matches!(
        fixture.take_operation(LEADER),
        Some(Operation::ReadJobRecord)
    ));
}

#[test]
fn closing_sequence_does_not_continue_after_an_eviction() {
    let mut fixture = build_scheduled_job(Missed::Latest, RoundStage::Closing);
    answer_record(&mut fixture, 0);
    let failed = FailedUnits {
        parked: Vec::new(),
        waiting: Vec::new(),
    };
    answer_operation!(fixture, LEADER, Operation::ListFailedUnits(..) => Response::FailedUnits(failed));
    assert!(fixture.take_operation(LEADER).is_some());
    // Another node may close the round before this one leads again.
    fixture
        .engine
        .handle_cluster_event(crate::cluster::ClusterEvent::Evicted, fixture.now);
    fixture.renew_lease(millis(3000));
    fixture.read_cluster();
    fixture.respond(LEADER, Response::RowCount(9));
    let operation = take_round_operation(&mut fixture);
    assert!(
        matches!(operation, Some(Operation::ReadJobRecord)),
        "{operation:?}"
    );
}

#[test]
fn waiting_row_does_not_reopen_an_overdue_round() {
    let mut fixture = build_scheduled_job(Missed::Latest, RoundStage::Closing);
    fixture.record.round.is_overdue = true;
    answer_record(&mut fixture, PERIOD_MILLIS);
    let failed = FailedUnits {
        parked: Vec::new(),
        waiting: vec![3],
    };
    answer_operation!(fixture, LEADER, Operation::ListFailedUnits(..) => Response::FailedUnits(failed));
    answer_operation!(fixture, LEADER, Operation::CountDoneRows(_) => Response::RowCount(9));
}

#[test]
fn rerun_precedes_a_due_round_and_restores_the_latest() {
    let mut fixture = build_scheduled_job(Missed::Latest, RoundStage::Closed);
    let entry = RoundEntry {
        scheduled_at: -5,
        ..RoundEntry::default()
    };
    fixture.record.agenda.rerun = Some(entry);
    let round = open_next_round(&mut fixture, PERIOD_MILLIS).unwrap();
    assert_eq!((round.number, round.scheduled_at), (RoundNumber(0), -5));
    assert_eq!(round.build_closed_state(3, 0), fixture.record.round);
}

#[test]
fn queued_trigger_waits_only_for_a_schedule_that_has_not_passed_its_time() {
    for (trigger_at, expected) in [
        (-5, (-5, RoundCause::Operator)),
        (20_000, (10_000, RoundCause::Schedule)),
    ] {
        let mut fixture = build_scheduled_job(Missed::All, RoundStage::Closed);
        fixture.record.agenda.trigger_at = Some(trigger_at);
        let round = open_next_round(&mut fixture, 35_000).unwrap();
        assert_eq!((round.scheduled_at, round.cause), expected);
    }
}

#[test]
fn finished_check_is_not_reused_when_its_phase_recurs() {
    let mut fixture = build_scheduled_job(Missed::Latest, RoundStage::Open);
    for _ in 0..2 {
        answer_record(&mut fixture, 0);
        answer_operation!(fixture, LEADER, Operation::ReadRows(_) => build_id_page([]));
        answer_operation!(fixture, LEADER, Operation::UpdateRound(..) => Response::Finished);
        fixture.now += millis(40);
    }
}
