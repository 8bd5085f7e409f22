//! `status` as text.

use super::text::{
    align_columns, escape_control_chars, format_due_time, format_relative_time, format_table,
    format_time, get_variant_name,
};
use crate::status::{
    DatabaseStatus, JobStatus, MemberStatus, NodeStatus, Progress, ProgressBasis, RoundStatus,
    RowDivision, Status, format_duration,
};

pub(super) fn format_status(status: &Status) -> String {
    if status.jobs.is_empty() {
        return "No job has started in this database yet.".into();
    }
    let mut sections = vec![format_jobs(status), format_nodes(status)];
    sections.extend(
        status
            .jobs
            .iter()
            .map(|job| format_details(job, status.now)),
    );
    sections.join("\n")
}

fn format_jobs(status: &Status) -> String {
    let header = [
        "JOB",
        "TABLE",
        "STATE",
        "BACKLOG",
        "DONE",
        "TIME LEFT",
        "ROWS/S",
        "RETRYING",
        "PARKED",
        "SKIPPED",
    ];
    let format_line = |job: &JobStatus| {
        [
            job.name.clone(),
            job.table.clone(),
            get_variant_name(job.state),
            job.rows.backlog.to_string(),
            job.progress
                .as_ref()
                .map_or("-".into(), |it| format!("{:.1}%", it.percent)),
            job.time_left_ms.map_or("-".into(), format_duration),
            format!("{:.1}", job.rate),
            job.rows.retrying.to_string(),
            job.rows.parked.to_string(),
            job.rows.skipped.to_string(),
        ]
    };
    format_table("", header, status.jobs.iter().map(format_line))
}

fn format_nodes(status: &Status) -> String {
    if status.nodes.is_empty() {
        return "No node is running.\n".into();
    }
    let header = ["NODE", "HOST", "ADDRESS", "STATE", "JOINED", "NACOS"];
    let format_line = |node: &NodeStatus| {
        let nacos = node.reaches_nacos.map(|is_reachable| {
            if is_reachable {
                "reachable"
            } else {
                "unreachable"
            }
        });
        [
            node.id.clone(),
            node.host.clone().unwrap_or("-".into()),
            node.address
                .map_or("-".into(), |address| address.to_string()),
            match node.down_since {
                Some(at) => format!("down since {}", format_time(Some(at - at % 1000))),
                None => get_variant_name(node.state),
            },
            format_relative_time(node.joined_at, status.now),
            nacos
                .unwrap_or(if node.address.is_some() {
                    "-"
                } else {
                    "not used"
                })
                .into(),
        ]
    };
    format_table("", header, status.nodes.iter().map(format_line))
}

fn format_details(job: &JobStatus, now: i64) -> String {
    let title = match (job.slots, job.division) {
        (0, _) => "no node has a slot".into(),
        (slots, _) if !job.rows.databases.is_empty() => {
            let shard_count: usize = job.rows.databases.iter().map(|it| it.shards).sum();
            format!("{shard_count} shard(s) divided among {slots} slot(s)")
        }
        (slots, RowDivision::Modulo) => format!("{} mod {slots}", job.divided_by),
        (slots, RowDivision::Blocks) => {
            format!("blocks of {} divided among {slots} slot(s)", job.divided_by)
        }
        (slots, RowDivision::Rebalanced) => format!("rebalanced among {slots} slot(s)"),
        (slots, RowDivision::Hash) => format!("hash({}) mod {slots}", job.divided_by),
    };
    let failure = job
        .rows
        .failures
        .iter()
        .find(|row| row.attempts > 0)
        .or(job.rows.failures.first());
    let notes = [
        job.paused
            .as_ref()
            .map(|reason| format!("paused: {reason}")),
        job.rows
            .problem
            .as_ref()
            .map(|problem| format!("problem: {problem}")),
        job.progress
            .as_ref()
            .map(|progress| format_progress(progress, job.trend)),
        job.round.as_ref().map(|round| format_round(round, now)),
        failure.map(|row| {
            format!(
                "row {}{} is {}: {}",
                row.key,
                row.shard
                    .as_ref()
                    .map_or(String::new(), |shard| format!(" in {shard}")),
                get_variant_name(row.state),
                row.error
            )
        }),
    ];
    let notes = notes
        .into_iter()
        .flatten()
        .chain(list_signal_notes(job))
        .chain(super::settings::list_setting_notes(job));
    let notes = align_columns("  ", notes.map(|note| [note]));
    let header = [
        "SLOTS",
        "NODE",
        "HOST",
        "BACKLOG",
        "ROWS/S",
        "IN FLIGHT",
        "DONE",
        "FAILED",
        "DOING",
    ];
    let members = format_table("  ", header, job.members.iter().map(format_member));
    let title = escape_control_chars(&format!("{}: {title}", job.name));
    let header = [
        "DATABASE", "SHARDS", "BACKLOG", "RETRYING", "PARKED", "STATE",
    ];
    let databases = format_table("  ", header, job.rows.databases.iter().map(format_database));
    format!("{title}\n{notes}{databases}{members}")
}

/// The throttle's signals that are not healthy, as the first node that reports each one reads it.
fn list_signal_notes(job: &JobStatus) -> Vec<String> {
    let (mut listed, mut notes) = (Vec::new(), Vec::new());
    for throttle in job.members.iter().flat_map(|member| &member.throttle) {
        for status in &throttle.signals {
            let id = (&throttle.database, status.signal, status.state);
            if !listed.contains(&id) {
                listed.push(id);
                notes.push(format!("throttle{}: {status}", throttle.format_location()));
            }
        }
    }
    notes
}

fn format_database(database: &DatabaseStatus) -> [String; 6] {
    [
        database.name.clone().unwrap_or("[database]".into()),
        database.shards.to_string(),
        database.backlog.to_string(),
        database.retrying.to_string(),
        database.parked.to_string(),
        match (database.unreadable, database.uncounted) {
            (0, 0) => "ok".into(),
            (0, shard_count) => format!("{shard_count} shard(s) not counted in time"),
            (shard_count, _) => format!("{shard_count} shard(s) cannot be read"),
        },
    ]
}

fn format_member(member: &MemberStatus) -> [String; 9] {
    let slots = match &member.slots {
        None => "-".into(),
        Some(slots) if slots.len() == 1 => slots.start.to_string(),
        Some(slots) => format!("{}-{}", slots.start, slots.end - 1),
    };
    [
        slots,
        member
            .address
            .map_or_else(|| member.node.clone(), |address| address.to_string()),
        member.host.clone().unwrap_or("-".into()),
        member.backlog.to_string(),
        format!("{:.1}", member.rate),
        member.in_flight.to_string(),
        member.done.to_string(),
        member.failed.to_string(),
        member
            .idle
            .as_ref()
            .map_or("working", |idle| &idle.message)
            .into(),
    ]
}

fn format_progress(progress: &Progress, trend: Option<f64>) -> String {
    let Progress { done, total, .. } = progress;
    let basis = match progress.basis {
        ProgressBasis::Ledger => "",
        ProgressBasis::Nodes => " since the nodes started",
    };
    let trend =
        trend.map_or_default(|trend| format!("; the backlog changes by {trend:+.1} rows/s"));
    format!("{done} of {total} rows done{basis}{trend}")
}

fn format_round(round: &RoundStatus, now: i64) -> String {
    let RoundStatus { number, done, .. } = round;
    let scheduled = format_relative_time(round.scheduled_at, now);
    let latest = match (round.open, round.scheduled_at) {
        (true, _) if round.rerun => {
            format!("round {number} is open again for `retry --round`, {done} done")
        }
        (true, _) => format!("round {number} is open, scheduled {scheduled}, {done} done"),
        (false, 0) => "no round yet".into(),
        (false, _) => format!("round {number} is over, scheduled {scheduled}, {done} done"),
    };
    match round.next_at {
        _ if round.triggered => format!("{latest}; the next is triggered"),
        Some(at) => format!("{latest}; the next is due {}", format_due_time(at, now)),
        None if round.waits_for.is_empty() => latest,
        None => format!("{latest}; waits for {}", round.waits_for.join("; and for ")),
    }
}
