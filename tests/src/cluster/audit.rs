//! Checks the guarantees against the recorded handler calls. It shares no logic with the library.

use std::collections::{BTreeMap, BTreeSet};

use super::{Effect, FaultEffect, HandlerCall, History, Job, Micros};

/// The default `concurrency`: this many calls of a job can be past their last check at a freeze.
const CONCURRENCY: usize = 16;

/// A handler that has run for this long survives a stall or a restart of the database.
const PROTECTED_CALL_DURATION: Micros = 1_000_000;

/// The number of crashes after which a row must be parked.
pub(super) const MAX_CRASH_COUNT: usize = 8;

/// A kind of violation of the guarantees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    /// A row has no effect.
    Lost,
    /// A database effect committed more than once.
    EffectRepeated,
    /// A handler was called again, although no fault affected the node of the previous call.
    CallRepeated,
    /// Two handlers ran concurrently on a row or a group.
    Overlap,
    /// A group's rows, or a job's rounds and their `after_round`, ran out of order.
    Order,
    /// A row's fencing token decreased, or did not increase with a change of node.
    Token,
    /// A round's `after_round` is missing or repeated, or received a wrong count.
    Summary,
    /// A stall or a restart of the database cancelled or repeated a long-running handler.
    Interrupted,
    /// A crashing row is not parked or caused too many crashes, or another row is parked.
    Parking,
    /// The last call for a changed row did not receive its last values.
    StaleValues,
}

/// The result of the audit.
#[derive(Debug, Default)]
pub struct AuditReport {
    /// A description of each violation, by kind. Empty if the guarantees held.
    pub violations: BTreeMap<Violation, Vec<String>>,
    /// The number of repeated calls that the guarantees allow.
    pub allowed_repeat_count: usize,
    /// The number of calls that a freeze exempts from the checks of overlap, order and tokens.
    pub frozen_call_count: usize,
    /// The number of long-running calls that a stall or a restart of the database reached.
    pub protected_call_count: usize,
    /// The number of closed rounds.
    pub round_count: i64,
}

impl AuditReport {
    fn add_violation(&mut self, violation: Violation, description: String) {
        self.violations
            .entry(violation)
            .or_default()
            .push(description);
    }

    /// Describes the first three violations of each kind.
    pub fn describe_violations(&self) -> Vec<String> {
        let kinds = self.violations.iter();
        kinds
            .flat_map(|(kind, descriptions)| {
                descriptions
                    .iter()
                    .take(3)
                    .map(move |description| format!("{kind:?}: {description}"))
            })
            .collect()
    }
}

impl History {
    /// Checks a cluster that has finished its rows.
    pub fn audit(&self) -> AuditReport {
        let mut audit_report = AuditReport::default();
        self.check_rounds(&mut audit_report);
        self.check_effects(&mut audit_report);
        let frozen = self.find_frozen_calls();
        audit_report.frozen_call_count = frozen.len();
        self.check_repeats(&frozen, &mut audit_report);
        self.check_intervals(&frozen, &mut audit_report);
        self.check_protected_calls(&mut audit_report);
        self.check_parking(&mut audit_report);
        self.check_changed_mails(&mut audit_report);
        audit_report
    }

    fn check_rounds(&self, audit_report: &mut AuditReport) {
        let filter_effects = |job| self.effects.iter().filter(move |effect| effect.job == job);
        // The last round may still be open.
        let closed = filter_effects(Job::Summary).map(|effect| effect.round);
        let followed = filter_effects(Job::Accrue).map(|effect| effect.round - 1);
        audit_report.round_count = closed.chain(followed).max().unwrap_or(0);
        for round in 1..=audit_report.round_count {
            let summaries = filter_effects(Job::Summary).filter(|effect| effect.round == round);
            let counts: Vec<i64> = summaries.map(|effect| effect.key).collect();
            if counts != [self.rows[&Job::Accrue].len() as i64] {
                audit_report.add_violation(
                    Violation::Summary,
                    format!("round {round} has the counts {counts:?}"),
                );
            }
        }
    }

    fn check_effects(&self, audit_report: &mut AuditReport) {
        let mut effects = BTreeSet::new();
        for effect in &self.effects {
            if !effects.insert(*effect) {
                audit_report.add_violation(Violation::EffectRepeated, format!("{effect:?}"));
            }
        }
        let external_calls = self
            .calls
            .iter()
            .filter(|call| call.finished && !call.job.is_transactional());
        effects.extend(external_calls.map(
            |&HandlerCall {
                 job, round, key, ..
             }| Effect { job, round, key },
        ));
        for (&job, keys) in &self.rows {
            for round in if job == Job::Accrue {
                1..=audit_report.round_count
            } else {
                0..=0
            } {
                let expected = keys
                    .iter()
                    .filter(|key| !self.crashing_rows.contains(&(job, **key)))
                    .map(|&key| Effect { job, round, key });
                for effect in expected.filter(|effect| !effects.contains(effect)) {
                    audit_report.add_violation(Violation::Lost, format!("{effect:?}"));
                }
            }
        }
    }

    fn check_repeats(&self, frozen: &BTreeSet<&HandlerCall>, audit_report: &mut AuditReport) {
        for sequence in group_calls(&self.calls, |call| Some((call.job, call.key, call.round))) {
            for (first, repeat) in sequence.iter().zip(&sequence[1..]) {
                let allows_repeat =
                    |effect| effect != FaultEffect::ConnectionLost || first.job.is_transactional();
                // A call that was frozen just before its start begins after the call that replaced
                // it.
                if self
                    .find_fault_effects(first, repeat.start)
                    .any(allows_repeat)
                    || frozen.contains(repeat)
                    || self.is_repeat_after_failover(first, repeat)
                    || (first.job == Job::Mail
                        && first.group != repeat.group
                        && self.changed_mails.contains_key(&first.key))
                {
                    audit_report.allowed_repeat_count += 1;
                } else {
                    audit_report.add_violation(
                        Violation::CallRepeated,
                        format!("{first:?}, then {repeat:?}"),
                    );
                }
            }
        }
    }

    fn check_intervals(&self, frozen: &BTreeSet<&HandlerCall>, audit_report: &mut AuditReport) {
        let unfrozen: Vec<HandlerCall> = self
            .calls
            .iter()
            .copied()
            .filter(|call| !frozen.contains(call))
            .collect();
        let mut check =
            |sequences: &[Vec<&HandlerCall>],
             violation,
             is_valid: &dyn Fn(&HandlerCall, &HandlerCall) -> bool| {
                for (first, next) in sequences
                    .iter()
                    .flat_map(|sequence| sequence.iter().zip(&sequence[1..]))
                {
                    if !is_valid(first, next) {
                        audit_report.add_violation(violation, format!("{first:?}, then {next:?}"));
                    }
                }
            };
        let rows = group_calls(&unfrozen, |call| Some((call.job, call.key)));
        let groups = group_calls(&unfrozen, |call| {
            (call.job == Job::Post).then_some(call.group)
        });
        let undone_tokens = self.find_undone_tokens();
        for sequences in [&rows, &groups] {
            check(sequences, Violation::Overlap, &|first, next| {
                first.end <= next.start
            });
            check(sequences, Violation::Token, &|first, next| {
                first.token < next.token
                    || (first.token, first.node) == (next.token, next.node)
                    || undone_tokens
                        .get(&(first.job, first.node, first.token))
                        .is_some_and(|snapshot| *snapshot <= next.start)
            });
        }
        check(&groups, Violation::Order, &|first, next| {
            first.key <= next.key || self.is_undone(first, next)
        });

        // From the first start to the last end of each round's rows, and of its `after_round`.
        let mut spans = BTreeMap::new();
        let is_undone = |call: &HandlerCall| {
            let mut failovers = self.failovers.iter();
            failovers
                .any(|failover| failover.snapshot <= call.end && call.start <= failover.restart)
        };
        for call in unfrozen
            .iter()
            .filter(|call| call.round > 0 && !is_undone(call))
        {
            let span = spans
                .entry((call.round, call.job))
                .or_insert((call.start, call.end));
            *span = (span.0.min(call.start), span.1.max(call.end));
        }
        for ((first, (_, end)), (next, (start, _))) in spans.iter().zip(spans.iter().skip(1)) {
            if start < end {
                audit_report.add_violation(
                    Violation::Order,
                    format!("{next:?} began at {start}, before {first:?} ended"),
                );
            }
        }
    }

    fn check_protected_calls(&self, audit_report: &mut AuditReport) {
        let is_long = |call: &&HandlerCall| call.end - call.start >= PROTECTED_CALL_DURATION;
        for call in self.calls.iter().filter(is_long) {
            for fault in &self.fault_windows {
                let is_protected = match fault.effect {
                    FaultEffect::DatabaseStall => true,
                    FaultEffect::DatabaseRestart => !call.job.is_transactional(),
                    _ => false,
                };
                let protected_time = call.start + PROTECTED_CALL_DURATION..=call.end;
                if !is_protected || !protected_time.contains(&fault.start) {
                    continue;
                }
                audit_report.protected_call_count += 1;
                let is_repeat = |other: &HandlerCall| {
                    (other.job, other.key, other.round) == (call.job, call.key, call.round)
                        && (call.start + 1..=fault.end).contains(&other.start)
                };
                if (!call.finished && call.end <= fault.end) || self.calls.iter().any(is_repeat) {
                    let description = format!("{call:?} by {fault:?}");
                    audit_report.add_violation(Violation::Interrupted, description);
                }
            }
        }
    }

    fn check_parking(&self, audit_report: &mut AuditReport) {
        let mut crashing_keys = Vec::from_iter(self.crashing_rows.iter().map(|(_, key)| *key));
        crashing_keys.sort_unstable();
        if self.parked_keys != crashing_keys {
            let description = format!("parked {:?}, expected {crashing_keys:?}", self.parked_keys);
            audit_report.add_violation(Violation::Parking, description);
        }
        for row in &self.crashing_rows {
            let calls = self
                .calls
                .iter()
                .filter(|call| (call.job, call.key) == *row);
            let crash_count = calls.count();
            if crash_count > MAX_CRASH_COUNT {
                let description = format!("{row:?} caused {crash_count} crashes");
                audit_report.add_violation(Violation::Parking, description);
            }
        }
    }

    fn check_changed_mails(&self, audit_report: &mut AuditReport) {
        let get_changed_key = |call: &HandlerCall| {
            (call.job == Job::Mail && self.changed_mails.contains_key(&call.key))
                .then_some(call.key)
        };
        for calls in group_calls(&self.calls, get_changed_key) {
            let last_call = calls[calls.len() - 1];
            let last_value = self.changed_mails[&last_call.key];
            if last_call.group != last_value || !last_call.finished {
                let description = format!("{last_call:?}, expected group {last_value}");
                audit_report.add_violation(Violation::StaleValues, description);
            }
        }
    }

    /// Whether a failover between the two calls left the row of `later` without a completion.
    fn is_undone(&self, earlier: &HandlerCall, later: &HandlerCall) -> bool {
        self.failovers.iter().any(|failover| {
            earlier.start <= failover.end
                && failover.snapshot <= later.start
                && failover.pending_rows.contains(&(later.job, later.key))
        })
    }

    /// A failover undoes completions, and its outage can cancel the calls that start just after it.
    fn is_repeat_after_failover(&self, first: &HandlerCall, repeat: &HandlerCall) -> bool {
        let mut failovers = self.failovers.iter();
        self.is_undone(first, repeat)
            || (!first.finished
                && failovers
                    .any(|failover| (failover.restart..=failover.end).contains(&first.start)))
    }

    /// The tokens that may have been drawn by a commit that was undone, with the snapshot's time.
    /// A node first uses such a token after the snapshot, and at the latest in the job's first call
    /// after the restart.
    fn find_undone_tokens(&self) -> BTreeMap<(Job, usize, i64), Micros> {
        let mut tokens = BTreeMap::new();
        for calls in group_calls(&self.calls, |call| Some((call.job, call.node))) {
            for failover in &self.failovers {
                let (before, after) =
                    calls.split_at(calls.partition_point(|call| call.start < failover.snapshot));
                let count = after.partition_point(|call| call.start <= failover.restart) + 1;
                let node_existed = |call: &HandlerCall| failover.nodes.contains(&call.node);
                for call in after.iter().take(count).filter(|call| node_existed(call)) {
                    if before.last().is_none_or(|last| last.token != call.token) {
                        tokens.insert((call.job, call.node, call.token), failover.snapshot);
                    }
                }
            }
        }
        tokens
    }

    /// The effects of the faults on the node of `call`, between the call's start and `end`.
    fn find_fault_effects(
        &self,
        call: &HandlerCall,
        end: Micros,
    ) -> impl Iterator<Item = FaultEffect> {
        let fault_windows = self.fault_windows.iter();
        fault_windows
            .filter(move |fault| fault.start <= end && call.start <= fault.end)
            .filter(|fault| fault.nodes.contains(&call.node))
            .map(|fault| fault.effect)
    }

    /// The calls that were running at a freeze, or may have been about to start.
    fn find_frozen_calls(&self) -> BTreeSet<&HandlerCall> {
        let mut frozen = BTreeSet::new();
        for fault in self
            .fault_windows
            .iter()
            .filter(|fault| fault.effect == FaultEffect::Freeze)
        {
            let is_later =
                |call: &HandlerCall| fault.nodes.contains(&call.node) && call.end >= fault.start;
            for calls in group_calls(&self.calls, |call| is_later(call).then_some(call.job)) {
                let started_count = calls.partition_point(|call| call.start <= fault.end);
                frozen.extend(calls.into_iter().take(started_count + CONCURRENCY));
            }
        }
        frozen
    }
}

/// Groups calls by `group_key`, each group sorted by start time.
fn group_calls<K: Ord>(
    calls: &[HandlerCall],
    group_key: impl Fn(&HandlerCall) -> Option<K>,
) -> Vec<Vec<&HandlerCall>> {
    let mut selected: Vec<&HandlerCall> = calls
        .iter()
        .filter(|call| group_key(call).is_some())
        .collect();
    selected.sort_by_key(|call| (group_key(call), call.start));
    selected
        .chunk_by(|a, b| group_key(a) == group_key(b))
        .map(<[_]>::to_vec)
        .collect()
}
