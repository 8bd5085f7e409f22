//! Formats values and tables for a terminal.

use jiff::Timestamp;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::status::format_duration;

/// Escapes control characters, so that keys and errors from users' rows cannot inject terminal
/// sequences or lines.
pub(super) fn escape_control_chars(text: &str) -> String {
    let escape_char = |c: char| {
        if c.is_control() {
            c.escape_default().to_string()
        } else {
            c.into()
        }
    };
    text.chars().map(escape_char).collect()
}

/// Aligns the cells of each line in columns.
pub(super) fn align_columns<const N: usize>(
    indent: &str,
    lines: impl IntoIterator<Item = [String; N]>,
) -> String {
    let lines: Vec<_> = lines
        .into_iter()
        .map(|line| line.map(|cell| escape_control_chars(&cell)))
        .collect();
    let widths: [usize; N] = std::array::from_fn(|index| {
        lines
            .iter()
            .map(|line| line[index].width())
            .max()
            .unwrap_or(0)
    });
    let pad_cell =
        |(cell, width): (&String, usize)| format!("{cell}{}", " ".repeat(width + 2 - cell.width()));
    let join_cells = |line: &[String; N]| line.iter().zip(widths).map(pad_cell).collect::<String>();
    lines
        .iter()
        .map(|line| format!("{indent}{}\n", join_cells(line).trim_end()))
        .collect()
}

/// [`align_columns`] with a header row. Empty if `lines` is empty.
pub(super) fn format_table<const N: usize>(
    indent: &str,
    header: [&str; N],
    lines: impl ExactSizeIterator<Item = [String; N]>,
) -> String {
    let header = (lines.len() > 0).then(|| header.map(String::from));
    align_columns(indent, header.into_iter().chain(lines))
}

/// The serialized name of an enum variant.
pub(super) fn get_variant_name(variant: impl Serialize) -> String {
    let value = serde_json::to_value(variant).unwrap_or_default();
    value.as_str().unwrap_or_default().to_owned()
}

/// Formats Unix milliseconds in UTC.
pub(super) fn format_time(time: Option<i64>) -> String {
    let time = time.and_then(|millis| Timestamp::from_millisecond(millis).ok());
    time.map_or("-".into(), |time| time.to_string())
}

/// Formats `at` relative to `now`, both in milliseconds: "3m 5s ago", "in 2h".
pub(super) fn format_relative_time(at: i64, now: i64) -> String {
    let duration = format_duration(at.abs_diff(now));
    if at > now {
        format!("in {duration}")
    } else {
        format!("{duration} ago")
    }
}

/// Like [`format_relative_time`], but returns "now" if `at` is not in the future.
pub(super) fn format_due_time(at: i64, now: i64) -> String {
    if at > now {
        format_relative_time(at, now)
    } else {
        "now".into()
    }
}
