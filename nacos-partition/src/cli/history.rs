//! `history` as text.

use super::text::{format_table, format_time, get_variant_name};
use crate::control::{RoundList, RoundRecord};

pub(super) fn format_rounds(list: &RoundList) -> String {
    if list.rounds.is_empty() {
        return "No round has run yet.".into();
    }
    let header = [
        "ROUND",
        "SCHEDULED",
        "STARTED",
        "ENDED",
        "TRIGGER",
        "DONE",
        "PARKED",
        "SKIPPED",
    ];
    let format_line = |round: &RoundRecord| {
        let format_count = |count: u64| round.ended_at.map_or("-".into(), |_| count.to_string());
        [
            round.number.to_string(),
            format_time(Some(round.scheduled_at)),
            format_time(round.started_at),
            format_time(round.ended_at),
            get_variant_name(round.cause),
            format_count(round.done),
            format_count(round.parked),
            format_count(round.skipped),
        ]
    };
    let table = format_table("", header, list.rounds.iter().map(format_line));
    match list.has_more {
        true => table + "There are more; raise --limit to see them.",
        false => table,
    }
}
