use super::fixture::*;

const READER: Requester = Requester::GroupReader;

/// A row's group is the tens digit of its id.
fn build_grouped_page(ids: &[i64], is_truncated: bool) -> Response<i64> {
    let build_grouped_row = |&id: &i64| {
        let group = Some(Key::from(id / 10));
        ScannedRow {
            unit: Key::get_group_unit(group.as_ref()),
            group,
            ..build_row(id)
        }
    };
    build_page(ids.iter().map(build_grouped_row), is_truncated)
}

fn build_ordered_job(ids: &[i64]) -> Fixture {
    let mut fixture = Fixture::new(|config| config.spec.ordered_by = Some("account".into()));
    fixture.answer_scan(build_grouped_page(ids, false));
    fixture
}

/// Asserts that the heads of `groups` are read, and returns the read's limit.
#[track_caller]
fn answer_heads(fixture: &mut Fixture, groups: &[i64], response: Response<i64>) -> usize {
    let request = fixture.expect_read(READER);
    assert_eq!(
        request.query,
        RowQuery::GroupHeads(groups.iter().map(|&group| Some(group.into())).collect())
    );
    fixture.respond(READER, response);
    request.limit
}

#[test]
fn successor_is_read_only_after_the_outcome_of_the_head_has_committed() {
    let mut fixture = build_ordered_job(&[11, 12]);
    assert!(fixture.start_call().is_none());
    answer_heads(&mut fixture, &[1], build_grouped_page(&[11], false));
    assert_eq!(fixture.run_calls(), [[11]]);
    assert!(fixture.take_operation(READER).is_none());
    fixture.accept_commit();
    answer_heads(&mut fixture, &[1], build_grouped_page(&[12], false));
    assert_eq!(fixture.run_calls(), [[12]]);
}

#[test]
fn head_that_waits_for_a_retry_blocks_only_its_group() {
    let mut fixture = build_ordered_job(&[12, 21]);
    let mut heads = build_grouped_page(&[11, 21], false);
    if let Response::Page(page) = &mut heads {
        page.rows[0].retry_state = Some(RetryState::default());
    }
    answer_heads(&mut fixture, &[1, 2], heads);
    assert_eq!(fixture.run_calls(), [[21]]);
    assert!(fixture.take_operation(READER).is_none());
}

#[test]
fn groups_that_a_truncated_search_missed_are_searched_with_a_higher_limit() {
    let mut fixture = build_ordered_job(&[11, 21, 31]);
    let first_limit = answer_heads(&mut fixture, &[1, 2, 3], build_grouped_page(&[11], true));
    let second_limit = answer_heads(&mut fixture, &[2, 3], build_grouped_page(&[21, 31], false));
    assert!(second_limit > first_limit);
    assert_eq!(fixture.run_calls(), [[11], [21], [31]]);
}

#[test]
fn expired_head_that_is_no_longer_work_is_replaced_by_its_successor() {
    let mut fixture = build_ordered_job(&[11, 12]);
    answer_heads(&mut fixture, &[1], build_grouped_page(&[11], false));
    fixture.now += millis(1000);
    assert!(fixture.start_call().is_none());
    fixture.answer_key_read(Requester::Refresher, [11], build_id_page([]));
    answer_heads(&mut fixture, &[1], build_grouped_page(&[12], false));
    assert_eq!(fixture.run_calls(), [[12]]);
}

#[test]
fn group_of_an_interrupted_head_is_read_again_after_a_delay() {
    let mut fixture = build_ordered_job(&[11]);
    answer_heads(&mut fixture, &[1], build_grouped_page(&[11], false));
    let call = fixture.start_call().unwrap();
    fixture.finish_call(call, HandlerResult::Interrupted);
    assert!(fixture.take_operation(READER).is_none());
    fixture.now += millis(100);
    answer_heads(&mut fixture, &[1], build_grouped_page(&[11], false));
    assert_eq!(fixture.run_calls(), [[11]]);
}
