//! `parked` as text.

use super::text::{escape_control_chars, format_relative_time, format_table, get_variant_name};
use crate::control::{FailedRowEntry, FailedRowPage};
use crate::model::join_parts;

pub(super) fn format_page(page: &FailedRowPage) -> String {
    if page.rows.is_empty() {
        let scope = if page.problems.is_empty() {
            ""
        } else {
            " in the tables that could be read"
        };
        return format!("No row is {}{scope}.", get_variant_name(page.state));
    }
    let header = ["JOB", "KEY", "ATTEMPTS", "FAILED", "ERROR"];
    let format_line = |FailedRowEntry { job, row }: &FailedRowEntry| {
        let failed_at = format_relative_time(row.failed_at, page.now);
        let shard = row.shard.as_ref().map(|shard| format!(" --shard {shard}"));
        let round = row.round.map(|round| format!(" --round {round}"));
        [
            [
                job.clone(),
                shard.unwrap_or_default(),
                round.unwrap_or_default(),
            ]
            .concat(),
            row.key.clone(),
            row.attempts.to_string(),
            failed_at,
            row.error.clone(),
        ]
    };
    let table = format_table("", header, page.rows.iter().map(format_line));
    match &page.next_cursor {
        Some(cursor) => format!(
            "{table}There are more; raise --limit, or add --after {}",
            escape_control_chars(&join_parts([cursor.clone()]))
        ),
        None => table,
    }
}
