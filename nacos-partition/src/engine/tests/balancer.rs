use super::fixture::*;
use crate::cluster::Claim;

const OTHER: NodeId = NodeId(20);
const LARGE_BACKLOG: usize = 1_000;

/// The first of two nodes. The other follows its division, and has `load`.
fn start_cluster(key_kind: KeyKind, load: Load) -> Fixture {
    let mut fixture = Fixture::new(|config| {
        (config.key_kind, config.large_backlog) = (key_kind, Some(LARGE_BACKLOG));
        config.settings.concurrency = 2;
    });
    fixture.add_node(OTHER);
    follow_division(&mut fixture, load);
    fixture
}

fn follow_division(fixture: &mut Fixture, load: Load) {
    // One read writes the proposal, and the next finds it.
    fixture.read_cluster();
    let share = fixture.engine.get_slots().get_share_of(OTHER);
    let claim = Claim {
        share,
        load,
        ..Claim::new(0)
    };
    fixture.other_claims.insert(OTHER, claim);
    fixture.read_cluster();
}

/// Polls the engine every 50 ms for `duration`, and returns the proposal in its claim.
fn advance_time(fixture: &mut Fixture, duration: Duration) -> Option<Division> {
    for _ in 0..duration.as_millis() / 50 {
        fixture.take_command(|_| false);
        fixture.read_cluster();
        fixture.now += millis(50);
    }
    fixture.get_own_claim().proposal.clone()
}

fn build_even_ids(count: i64) -> impl Iterator<Item = i64> {
    (0..count).map(|index| 2 * index)
}

#[test]
fn a_backlog_is_rebalanced_only_beside_an_idle_node_and_withdrawn_when_all_are_idle() {
    let mut fixture = start_cluster(KeyKind::Int, Load::Backlog);
    fixture.answer_scan(build_id_page(build_even_ids(20)));
    assert_eq!(advance_time(&mut fixture, millis(3_000)), None);
    assert_eq!(fixture.get_own_claim().load, Load::Backlog);

    follow_division(&mut fixture, Load::Idle);
    let division = advance_time(&mut fixture, millis(200)).unwrap();
    assert!(matches!(division.partitioner, Partitioner::Rehash(_)));
    let slots = fixture.engine.get_slots();
    assert_eq!((slots.own(), slots.count()), (Some(0..2), 7));

    // The other node has not followed yet, and then has the backlog.
    assert!(advance_time(&mut fixture, millis(2_000)).is_some());
    follow_division(&mut fixture, Load::Backlog);
    while let Some(operation) = fixture.take_operation(Requester::Scheduler) {
        let response = match operation {
            Operation::ReadHighestKey => Response::HighestKey(None),
            _ => build_id_page([]),
        };
        fixture.respond(Requester::Scheduler, response);
    }
    assert!(advance_time(&mut fixture, millis(2_000)).is_some());
    follow_division(&mut fixture, Load::Idle);
    assert!(advance_time(&mut fixture, millis(900)).is_some());
    assert_eq!(advance_time(&mut fixture, millis(300)), None);
    assert_eq!(
        fixture.engine.get_slots().get_partitioner(),
        Partitioner::Modulo
    );
}

#[test]
fn a_node_that_is_always_busy_does_not_keep_a_division() {
    let mut fixture = start_cluster(KeyKind::Int, Load::Idle);
    fixture.answer_scan(build_id_page(build_even_ids(20)));
    assert!(advance_time(&mut fixture, millis(1_400)).is_some());
    follow_division(&mut fixture, Load::Busy);
    assert!(advance_time(&mut fixture, millis(2_000)).is_some());
    assert_eq!(advance_time(&mut fixture, millis(2_500)), None);
}

#[test]
fn a_short_backlog_keeps_the_usual_division() {
    let mut fixture = start_cluster(KeyKind::Int, Load::Idle);
    fixture.answer_scan(build_id_page(build_even_ids(20)));
    assert_eq!(advance_time(&mut fixture, millis(900)), None);
    assert_eq!(fixture.run_calls().len(), 20);
    assert_eq!(advance_time(&mut fixture, millis(3_000)), None);
    assert_eq!(fixture.get_own_claim().load, Load::Idle);
}

/// Answers the first scan with a full page, and the balancer's listing with `row_count` keys.
fn list_backlog(fixture: &mut Fixture, row_count: i64, build_key: impl Fn(i64) -> Key) {
    let build_rows = |ids: std::ops::Range<i64>| ids.map(|id| build_row(build_key(id)));
    fixture.answer_scan(build_page(build_rows(0..64), true));
    let request = fixture.expect_read(Requester::Balancer);
    assert_eq!(
        (request.selection.share, request.limit),
        (None, LARGE_BACKLOG)
    );
    let is_truncated = row_count as usize == LARGE_BACKLOG;
    let page = build_page(build_rows(64..64 + row_count), is_truncated);
    fixture.respond(Requester::Balancer, page);
}

#[test]
fn only_a_large_backlog_is_divided_in_blocks_which_the_scan_skips_through() {
    let mut fixture = start_cluster(KeyKind::Int, Load::Backlog);
    list_backlog(&mut fixture, LARGE_BACKLOG as i64 - 1, Key::from);
    assert_eq!(advance_time(&mut fixture, millis(500)), None);

    let mut fixture = start_cluster(KeyKind::Int, Load::Backlog);
    list_backlog(&mut fixture, LARGE_BACKLOG as i64, Key::from);
    let highest_key = Response::HighestKey(Some(Key::from(1_000_000)));
    answer_operation!(fixture, Requester::Balancer, Operation::ReadHighestKey => highest_key);
    let division = advance_time(&mut fixture, millis(100)).unwrap();
    assert_eq!(
        (division.partitioner, division.reductions.len()),
        (Partitioner::Blocks(1024), 0)
    );

    follow_division(&mut fixture, Load::Backlog);
    // The pass under modulo may take one more step.
    let mut answer_scan = || fixture.answer_scan(build_page((1020..1024).map(build_row), true));
    assert!((0..3).any(|_| matches!(answer_scan().query, RowQuery::Seek { after: None, .. })));
    let (RowQuery::Seek { after, .. } | RowQuery::Window { after, .. }) =
        fixture.expect_scan().query
    else {
        panic!("expected a step of the scan");
    };
    assert_eq!(after, Some(Key::from(2047)));

    // Where the blocks are empty, ever more rows of any node are read at once.
    let mut limits = Vec::new();
    for id in (1..=3).map(|index| index * 1_000_000) {
        fixture.respond(Requester::Scheduler, build_id_page([]));
        limits.push(fixture.answer_scan(build_page([build_row(id)], true)).limit);
        fixture.expect_scan();
    }
    assert_eq!(limits, [4, 16, 32], "the last is the page size");
}

#[test]
fn a_range_lists_earlier_rows_as_in_flight_and_keeps_other_nodes_failures() {
    let build_key = |id: i64| Key::from(format!("{id:05}"));
    let mut fixture = start_cluster(KeyKind::Text, Load::Backlog);
    list_backlog(&mut fixture, LARGE_BACKLOG as i64, build_key);
    let fetch = Requester::Fetcher(FetchReason::Scan);
    if fixture.take_operation(fetch).is_some() {
        fixture.respond(
            fetch,
            build_page((0..64).map(|id| build_row(build_key(id))), false),
        );
    }
    let unit = fixture.start_call().unwrap().batch.items[0].key.get_unit();
    // The first stride reaches the table's end.
    fixture.expect_read(Requester::Balancer);
    fixture.respond(Requester::Balancer, build_id_page([]));
    advance_time(&mut fixture, millis(100));
    follow_division(&mut fixture, Load::Backlog);
    let claim = fixture.get_own_claim();
    let bounds = claim.share.as_ref().unwrap().bounds.as_ref().unwrap();
    assert_eq!(
        (bounds.after.as_deref(), bounds.until.as_deref()),
        (None, Some("00563"))
    );
    assert_eq!(claim.in_flight_units, [unit]);

    let due = DueFailures {
        keys: vec![build_key(900)],
        cursor: None,
        next_due_in: None,
    };
    fixture.respond(Requester::RetryPoller, Response::DueFailures(due));
    let fetch = Requester::Fetcher(FetchReason::Due);
    fixture.expect_read(fetch);
    fixture.respond(fetch, build_id_page([]));
    assert!(fixture.take_operation(fetch).is_none());
}
