//! The audit reports each kind of violation in a modified history.

use nacos_partition_tests::Db;
use nacos_partition_tests::cluster::{
    Effect, Failover, FaultEffect, FaultWindow, HandlerCall, History, Job, Violation,
};

use crate::{create_cluster, join_nodes, process_rows};

on_dialects!([sqlite]: audit_detects_repeat_and_loss_in_real_cluster);

const MAIL: usize = 0;
const SETTLE: usize = 1;
const FIRST_POST: usize = 2;
const SECOND_POST: usize = 3;
const FIRST_SUMMARY: usize = 5;

/// Builds a valid history of node 0, whose call `n` lasts from `100 n` to `100 n + 50`.
fn build_valid_history() -> History {
    use Job::*;
    let entries = [
        (Mail, 1, 0),
        (Settle, 1, 0),
        (Post, 1, 0),
        (Post, 2, 0),
        (Accrue, 1, 1),
        (Summary, 0, 1),
        (Accrue, 1, 2),
        (Summary, 0, 2),
    ];
    let call = |((job, key, round), start)| HandlerCall {
        job,
        key,
        group: 0,
        round,
        token: 5,
        attempt: 1,
        node: 0,
        start,
        end: start + 50,
        finished: true,
    };
    let calls: Vec<HandlerCall> = entries
        .into_iter()
        .zip((0..).step_by(100))
        .map(call)
        .collect();
    let transactional = calls.iter().filter(|call| call.job.is_transactional());
    History {
        rows: [
            (Mail, vec![1]),
            (Settle, vec![1]),
            (Post, vec![1, 2]),
            (Accrue, vec![1]),
        ]
        .into(),
        effects: transactional
            .map(|&HandlerCall { job, round, .. }| Effect { job, round, key: 1 })
            .collect(),
        calls,
        ..History::default()
    }
}

fn find_violations(modify: impl FnOnce(&mut History)) -> Vec<Violation> {
    let mut history = build_valid_history();
    modify(&mut history);
    history.audit().violations.into_keys().collect()
}

/// Audits a history in which node 1 repeats a call `delay` after its start. `fault` gives the
/// effect and the node of a fault during the first call.
fn audit_repeated_call(
    call_index: usize,
    delay: i64,
    token: i64,
    fault: Option<(FaultEffect, usize)>,
) -> Vec<Violation> {
    find_violations(|history| {
        let first = history.calls[call_index];
        let (start, end) = (first.start + delay, first.end + delay);
        history.calls.push(HandlerCall {
            node: 1,
            token,
            start,
            end,
            ..first
        });
        let (start, end) = (first.start + 5, first.start + 6);
        let fault = fault.map(|(effect, node)| FaultWindow {
            effect,
            nodes: vec![node],
            start,
            end,
        });
        history.fault_windows.extend(fault);
    })
}

#[test]
fn valid_history_has_no_violations() {
    assert_eq!(find_violations(|_| ()), []);
    assert_eq!(build_valid_history().audit().round_count, 2);
}

#[test]
fn row_without_effect_is_reported_as_lost() {
    assert_eq!(
        find_violations(|history| history.calls[MAIL].finished = false),
        [Violation::Lost]
    );
    for effect in [0, 1] {
        assert_eq!(
            find_violations(|history| _ = history.effects.remove(effect)),
            [Violation::Lost]
        );
    }
}

#[test]
fn repeated_database_effect_is_violation_despite_freeze() {
    let violations = find_violations(|history| {
        history.effects.push(history.effects[0]);
        history.fault_windows.push(FaultWindow {
            effect: FaultEffect::Freeze,
            nodes: vec![0],
            start: 0,
            end: 1000,
        });
    });
    assert_eq!(violations, [Violation::EffectRepeated]);
}

#[test]
fn repeated_call_is_allowed_only_after_fault_on_first_node() {
    assert_eq!(
        audit_repeated_call(MAIL, 60, 6, None),
        [Violation::CallRepeated]
    );
    assert_eq!(
        audit_repeated_call(MAIL, 60, 6, Some((FaultEffect::LeaseLost, 1))),
        [Violation::CallRepeated]
    );
    assert_eq!(
        audit_repeated_call(MAIL, 60, 6, Some((FaultEffect::LeaseLost, 0))),
        []
    );
    assert_eq!(
        audit_repeated_call(MAIL, 60, 6, Some((FaultEffect::ConnectionLost, 0))),
        [Violation::CallRepeated]
    );
    assert_eq!(
        audit_repeated_call(SETTLE, 60, 6, Some((FaultEffect::ConnectionLost, 0))),
        []
    );
}

#[test]
fn fault_outside_call_interval_does_not_allow_repeat() {
    for (start, end) in [(0, 99), (161, 999)] {
        let violations = find_violations(|history| {
            history.calls.push(HandlerCall {
                start: 160,
                end: 170,
                ..history.calls[SETTLE]
            });
            history.fault_windows.push(FaultWindow {
                effect: FaultEffect::LeaseLost,
                nodes: vec![0],
                start,
                end,
            });
        });
        assert_eq!(violations, [Violation::CallRepeated]);
    }
}

#[test]
fn overlap_is_allowed_only_after_freeze() {
    assert_eq!(
        audit_repeated_call(MAIL, 10, 6, Some((FaultEffect::LeaseLost, 0))),
        [Violation::Overlap]
    );
    assert_eq!(
        audit_repeated_call(MAIL, 10, 6, Some((FaultEffect::Freeze, 0))),
        []
    );
    assert_eq!(
        find_violations(|history| history.calls[SECOND_POST].start = 210),
        [Violation::Overlap]
    );
}

#[test]
fn resumed_node_is_exempt_for_at_most_concurrency_calls() {
    let audit_stale_calls = |call_count: i64| {
        find_violations(|history| {
            let (start, end, nodes) = (-20, -10, vec![1]);
            history.fault_windows.push(FaultWindow {
                effect: FaultEffect::Freeze,
                nodes,
                start,
                end,
            });
            let stale = |n| HandlerCall {
                node: 1,
                token: 4,
                start: 60 + n,
                end: 60 + n,
                ..history.calls[MAIL]
            };
            history
                .calls
                .extend(Vec::from_iter((0..call_count).map(stale)));
        })
    };
    assert_eq!(audit_stale_calls(16), []);
    assert_eq!(
        audit_stale_calls(17),
        [Violation::CallRepeated, Violation::Token]
    );
}

#[test]
fn token_that_does_not_increase_on_node_change_is_violation() {
    for token in [4, 5] {
        assert_eq!(
            audit_repeated_call(MAIL, 60, token, Some((FaultEffect::LeaseLost, 0))),
            [Violation::Token]
        );
    }
}

#[test]
fn out_of_order_rows_and_rounds_are_violations() {
    let swapped = find_violations(|history| {
        (
            history.calls[FIRST_POST].key,
            history.calls[SECOND_POST].key,
        ) = (2, 1)
    });
    assert_eq!(swapped, [Violation::Order]);
    assert_eq!(
        find_violations(|history| history.calls[FIRST_SUMMARY].start = 440),
        [Violation::Order]
    );
    assert_eq!(
        find_violations(|history| history.calls[FIRST_SUMMARY].end = 610),
        [Violation::Order]
    );
}

#[test]
fn missing_or_miscounted_summary_is_violation() {
    assert_eq!(
        find_violations(|history| _ = history.effects.remove(2)),
        [Violation::Summary]
    );
    assert_eq!(
        find_violations(|history| history.effects[2].key = 9),
        [Violation::Summary]
    );
}

/// Audits a history in which a call has run for `duration` when the database's fault starts, and
/// is then cancelled or not, and repeated.
fn audit_interrupted_call(
    call_index: usize,
    effect: FaultEffect,
    duration: i64,
    finished: bool,
) -> Vec<Violation> {
    find_violations(|history| {
        let first = history.calls[call_index];
        history.calls[call_index].end = first.start + duration + 10;
        history.calls[call_index].finished = finished;
        history.calls.push(HandlerCall {
            start: first.start + duration + 20,
            end: first.start + duration + 30,
            ..first
        });
        history.fault_windows.push(FaultWindow {
            effect,
            nodes: vec![0],
            start: first.start + duration,
            end: first.start + duration + 40,
        });
    })
}

#[test]
fn database_outage_may_interrupt_only_short_handlers() {
    use FaultEffect::{DatabaseRestart, DatabaseStall};
    for (call_index, effect, duration, expected) in [
        (
            MAIL,
            DatabaseStall,
            1_000_000,
            &[Violation::Interrupted][..],
        ),
        (SETTLE, DatabaseStall, 1_000_000, &[Violation::Interrupted]),
        (MAIL, DatabaseRestart, 1_000_000, &[Violation::Interrupted]),
        (SETTLE, DatabaseRestart, 1_000_000, &[]),
        (MAIL, DatabaseStall, 999_999, &[]),
    ] {
        for finished in [false, true] {
            let violations = audit_interrupted_call(call_index, effect, duration, finished);
            assert_eq!(violations, expected, "{call_index} {effect:?} {duration}");
        }
    }
}

/// Audits a history in which node 1 repeats a call at 1000 with `token`, after a failover to a
/// snapshot from the time `snapshot`.
fn audit_repeat_after_failover(
    call_index: usize,
    snapshot: i64,
    is_pending: bool,
    token: i64,
) -> Vec<Violation> {
    find_violations(|history| {
        let first = history.calls[call_index];
        history.calls.push(HandlerCall {
            node: 1,
            token,
            start: 1000,
            end: 1050,
            ..first
        });
        history.failovers.push(Failover {
            nodes: vec![0, 1],
            snapshot,
            restart: 900,
            end: 1100,
            pending_rows: is_pending
                .then_some((first.job, first.key))
                .into_iter()
                .collect(),
        });
    })
}

#[test]
fn failover_allows_repeat_only_of_undone_completion() {
    for call_index in [MAIL, FIRST_POST] {
        assert_eq!(audit_repeat_after_failover(call_index, 800, true, 6), []);
    }
    assert_eq!(
        audit_repeat_after_failover(MAIL, 800, false, 6),
        [Violation::CallRepeated]
    );
    assert_eq!(
        audit_repeat_after_failover(FIRST_POST, 800, false, 6),
        [Violation::CallRepeated, Violation::Order]
    );
}

#[test]
fn failover_allows_token_reuse_only_if_first_used_after_snapshot() {
    assert_eq!(audit_repeat_after_failover(MAIL, -10, true, 5), []);
    assert_eq!(
        audit_repeat_after_failover(MAIL, 800, true, 5),
        [Violation::Token]
    );
}

fn audit_crashing_row(crash_count: usize, parked_keys: &[i64]) -> Vec<Violation> {
    find_violations(|history| {
        history.rows.insert(Job::Mail, vec![1, 2]);
        history.crashing_rows.insert((Job::Mail, 2));
        history.parked_keys = parked_keys.to_vec();
        for node in 1..=crash_count {
            let start = 1000 * node as i64;
            history.calls.push(HandlerCall {
                key: 2,
                node,
                token: start,
                start,
                end: start + 1,
                finished: false,
                ..history.calls[MAIL]
            });
            history.fault_windows.push(FaultWindow {
                effect: FaultEffect::LeaseLost,
                nodes: vec![node],
                start,
                end: start + 1,
            });
        }
    })
}

#[test]
fn only_crashing_row_must_be_parked_within_eight_crashes() {
    assert_eq!(audit_crashing_row(8, &[2]), []);
    assert_eq!(audit_crashing_row(9, &[2]), [Violation::Parking]);
    assert_eq!(audit_crashing_row(8, &[]), [Violation::Parking]);
    assert_eq!(audit_crashing_row(8, &[1, 2]), [Violation::Parking]);
}

/// Audits a history in which the mail's first call received 0, and later calls `repeated_values`.
fn audit_changed_mail(last_value: Option<i64>, repeated_values: &[i64]) -> Vec<Violation> {
    find_violations(|history| {
        history
            .changed_mails
            .extend(last_value.map(|value| (1, value)));
        for (&group, start) in repeated_values.iter().zip((1000..).step_by(100)) {
            history.calls.push(HandlerCall {
                group,
                start,
                end: start + 50,
                ..history.calls[MAIL]
            });
        }
    })
}

#[test]
fn changed_row_must_end_with_one_call_on_last_values() {
    assert_eq!(audit_changed_mail(Some(2), &[1, 2]), []);
    assert_eq!(audit_changed_mail(Some(2), &[]), [Violation::StaleValues]);
    assert_eq!(audit_changed_mail(Some(2), &[1]), [Violation::StaleValues]);
    assert_eq!(
        audit_changed_mail(Some(2), &[2, 2]),
        [Violation::CallRepeated]
    );
}

/// Neither fault opens a fault window or changes the values that the handler receives.
#[test]
fn repeat_after_unrelated_edit_or_rejected_completion_is_violation() {
    assert_eq!(audit_changed_mail(None, &[0]), [Violation::CallRepeated]);
}

async fn audit_detects_repeat_and_loss_in_real_cluster(db: Db) {
    let mut cluster = create_cluster(db.clone(), &[Job::Settle]).await;
    join_nodes(&mut cluster, 1).await;
    process_rows(&cluster, Job::Settle, 1..=5).await;
    db.exec(
        "UPDATE payments SET done = 0 WHERE id = 3; INSERT INTO payments VALUES (6, 0, 0, 1, NULL)",
    )
    .await;
    cluster.wait_until_completed(Job::Settle, "id = 3").await;
    let violations = Vec::from_iter(cluster.read_history().await.audit().violations.into_keys());
    assert_eq!(
        violations,
        [
            Violation::Lost,
            Violation::EffectRepeated,
            Violation::CallRepeated
        ]
    );
}
