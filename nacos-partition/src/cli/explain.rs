//! `explain` as text.

use super::text::{align_columns, format_due_time, format_relative_time, get_variant_name};
use crate::control::{Explanation, RowOwner, RowState};
use crate::status::format_duration;

fn format_owner(owner: &RowOwner) -> String {
    let RowOwner {
        node,
        slot,
        slot_count,
        ..
    } = owner;
    let address = owner
        .address
        .map_or(String::new(), |it| format!(" at {it}"));
    format!(
        "{}{address}, slot {slot} of {slot_count}",
        format_node(node, owner.host.as_deref())
    )
}

fn format_node(id: &str, host: Option<&str>) -> String {
    host.map_or(format!("node {id}"), |host| format!("node {id} on {host}"))
}

fn format_state(explanation: &Explanation) -> String {
    match (explanation.state, &explanation.running) {
        (_, Some(call)) => {
            let node = format_node(&call.node, call.host.as_deref());
            format!(
                "running for {} in {node}",
                format_duration(call.duration_ms)
            )
        }
        (RowState::Locked, _) => "locked by another transaction".into(),
        (RowState::Blocked, _) => "blocked by its group".into(),
        (RowState::NextRound, _) => "waiting for the next round".into(),
        (state, _) => get_variant_name(state).replace('_', " "),
    }
}

/// Joins the lines of SQL that its author has wrapped.
fn format_sql(sql: &str) -> String {
    Vec::from_iter(sql.lines().map(str::trim)).join(" ")
}

pub(super) fn format_explanation(explanation: &Explanation) -> String {
    let pending = if explanation.is_pending { "yes" } else { "no" };
    let owner = explanation
        .owner
        .as_ref()
        .map_or("none".into(), format_owner);
    let mut lines = vec![
        ("row", format!("{} of {}", explanation.key, explanation.job)),
        ("state", format_state(explanation)),
        ("work", format!("{pending}: {}", explanation.reason)),
        ("owner", owner),
    ];
    if let Some(shard) = &explanation.shard {
        lines.insert(1, ("shard", shard.clone()));
    }
    lines.extend(
        explanation
            .filter
            .as_deref()
            .map(|it| ("filter", format_sql(it))),
    );
    for condition in &explanation.conditions {
        let error = condition
            .error
            .as_ref()
            .map_or_default(|it| format!(": {it}"));
        let (value, sql) = (
            get_variant_name(condition.value),
            format_sql(&condition.sql),
        );
        lines.push(("", format!("{value:5}  {sql}{error}")));
    }
    if let Some(error) = &explanation.read_error {
        lines.push(("read error", error.clone()));
    }
    if let Some(reason) = &explanation.pause_reason {
        lines.push(("job paused", reason.clone()));
    }
    if let Some(key) = &explanation.blocking_key {
        lines.push(("behind", format!("row {key} of its group")));
    }
    if let Some(row) = &explanation.failure {
        let failed_at = format_relative_time(row.failed_at, explanation.now);
        let next_attempt = match row.next_at {
            Some(at) => format_due_time(at, explanation.now),
            None => "when an operator retries it".into(),
        };
        lines.extend([
            (
                "attempts",
                format!("{}, the last {failed_at}", row.attempts),
            ),
            ("last error", row.error.clone()),
            ("next try", next_attempt),
        ]);
    }
    let lines = lines.into_iter().map(|(name, value)| [name.into(), value]);
    align_columns("", lines)
}
