//! The conditions that select one page of failure records, or of rows under closed rounds.

use crate::model::{Key, KeyKind, PART_SEPARATOR, RoundNumber};
use crate::sql::{Sql, TableSchema, sql};

/// Which of a job's failed rows a list has, besides their state.
#[derive(Clone, Copy, Default)]
pub(crate) struct FailedRowRange<'a> {
    /// A key, or a part of its text.
    pub search: Option<&'a str>,
    pub after: Option<&'a FailedRowPosition>,
}

/// The last row of the previous page.
pub(crate) struct FailedRowPosition {
    /// Set for a row under a closed round. Those follow the failure records, newest round first.
    pub round: Option<RoundNumber>,
    /// Set for a retrying row. Those are in the order of this time.
    pub next_at: Option<i64>,
    pub key: Key,
}

impl FailedRowRange<'_> {
    /// The condition on `nacos_partition_parked` if `is_archived`, else on the failure records.
    pub fn build_condition(self, table: &TableSchema, is_archived: bool) -> Sql {
        let after = self.after.map(|it| it.build_condition(table, is_archived));
        let search = self.search.map(|text| build_search_condition(table, text));
        let conditions = [after, search].map(|it| it.unwrap_or("TRUE".into()));
        Sql::join(conditions, " AND ")
    }
}

impl FailedRowPosition {
    fn build_condition(&self, table: &TableSchema, is_archived: bool) -> Sql {
        let (column, unused) = table.get_stored_key_column();
        let key = table.build_stored_key_literal(&self.key);
        let is_later = sql!("{unused} AND {column} > {key}", unused, column, key);
        match (self.round, self.next_at) {
            (Some(_), _) if !is_archived => "FALSE".into(),
            (None, _) if is_archived => "TRUE".into(),
            (Some(round), _) => sql!(
                "(round_no < {round} OR round_no = {round} AND {is_later})",
                round,
                is_later
            ),
            (None, Some(time)) => sql!(
                "next_at >= {time} AND (next_at > {time} OR {is_later})",
                time,
                is_later
            ),
            (None, None) => is_later,
        }
    }
}

/// The key that `text` spells in any form, and the keys whose text contains it.
fn build_search_condition(table: &TableSchema, text: &str) -> Sql {
    let (dialect, kind) = (table.dialect, table.key.kind);
    let (stored_text, mut patterns) = match kind {
        KeyKind::Int | KeyKind::Unsigned => (dialect.build_decimal_bytes("n"), vec![text.into()]),
        KeyKind::Uuid | KeyKind::Bytes => {
            let digits = text.replace('-', "").to_ascii_lowercase();
            (dialect.build_hex_bytes("b"), vec![digits.into_bytes()])
        }
        KeyKind::Composite(_) => {
            // A space separates two parts, or is within one.
            let parts = shlex::split(text).unwrap_or_default();
            let parts = Vec::from_iter(parts.into_iter().map(String::into_bytes));
            ("b".into(), vec![parts.join(&PART_SEPARATOR), text.into()])
        }
        _ => ("b".into(), vec![text.into()]),
    };
    let is_key = kind
        .parse_key(text)
        .map(|key| table.build_stored_keys_condition([&key]));
    patterns.retain(|pattern| !pattern.is_empty());
    let searches = patterns
        .iter()
        .map(|it| dialect.build_bytes_search(&stored_text, it));
    let conditions = searches.chain([is_key.unwrap_or("FALSE".into())]);
    sql!("({any})", any = Sql::join(conditions, " OR "))
}
