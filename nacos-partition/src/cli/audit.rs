//! `audit` as text.

use super::text::{format_table, format_time, get_variant_name};
use crate::control::{AuditEntry, AuditList};
use crate::model::join_parts;

pub(super) fn format_audit_list(list: &AuditList) -> String {
    if list.entries.is_empty() {
        return "No action is recorded.".into();
    }
    let header = ["TIME", "SOURCE", "USER", "HOST", "COMMAND", "RESULT"];
    let format_line = |entry: &AuditEntry| {
        let words = [&entry.action, &entry.job]
            .into_iter()
            .chain(&entry.arguments);
        [
            format_time(Some(entry.at)),
            get_variant_name(entry.source.channel),
            entry.source.user.clone().unwrap_or("-".into()),
            entry.source.host.clone().unwrap_or("-".into()),
            join_parts(words.cloned()),
            match &entry.outcome {
                Some(outcome) if outcome.is_ok => outcome.message.clone(),
                Some(outcome) => format!("failed: {}", outcome.message),
                None => "unknown".into(),
            },
        ]
    };
    let table = format_table("", header, list.entries.iter().map(format_line));
    match list.has_more {
        true => table + "There are more; raise --limit to see them.",
        false => table,
    }
}
