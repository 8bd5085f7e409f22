//! The conditions of `from_key` and `to_key`.

use super::{Comparison, Sql, TableSchema};
use crate::model::{Key, KeyRange, RowSelection};

impl TableSchema {
    /// The range that new statements use.
    pub fn get_key_range(&self) -> KeyRange {
        self.key_range.lock().clone().unwrap_or_default()
    }

    /// Returns whether `range` differs from the previous one.
    pub fn set_key_range(&self, range: KeyRange) -> bool {
        let mut current = self.key_range.lock();
        let has_changed = current
            .as_ref()
            .map_or(range.is_bounded(), |it| *it != range);
        if has_changed {
            *current = Some(range);
        }
        has_changed
    }

    /// Whether any statement so far may have been limited to a range.
    pub fn has_had_key_range(&self) -> bool {
        self.key_range.lock().is_some()
    }

    /// The range that limits `selection`. The rows that `retry --round` names run wherever they are.
    pub fn get_selected_range(&self, selection: &RowSelection) -> KeyRange {
        match selection.is_rerun || selection.ignores_key_range {
            true => KeyRange::default(),
            false => self.get_key_range(),
        }
    }

    /// Whether each part for a MySQL `ENUM` is one of its labels. Any other would sort above them all.
    pub fn has_known_labels(&self, range: &KeyRange) -> bool {
        let bounds = range.from.iter().chain(&range.to);
        let mut parts = bounds.flat_map(|bound| self.key.columns.iter().zip(bound.parts()));
        parts.all(|(column, part)| match &column.comparison {
            Comparison::Enum(labels) => labels.lock().contains(&part.to_string()),
            _ => true,
        })
    }

    /// `condition` and the bounds of `range`. A composite key is compared in ascending order of the
    /// `key` option, whatever the order of its index.
    pub fn append_key_range(&self, condition: Sql, range: &KeyRange) -> Sql {
        let bounds = [(">=", &range.from), ("<=", &range.to)].into_iter();
        let bounds = bounds.filter_map(|(operator, bound)| {
            let bound = bound.as_ref()?;
            Some(
                self.key
                    .with_listed_order()
                    .build_comparison(operator, bound),
            )
        });
        Sql::join(std::iter::once(condition).chain(bounds), " AND ")
    }
}

impl KeyRange {
    /// The bounds for the ends that a window leaves open. Of two bounds on one end, an index scan
    /// may use the wider.
    pub(crate) fn select_open_ends(self, after: Option<&Key>, until: Option<&Key>) -> Self {
        Self {
            from: self.from.filter(|_| after.is_none()),
            to: self.to.filter(|_| until.is_none()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{JobRecord, KeyKind, Projection, RowQuery, ScanRequest};
    use crate::sql::snapshot::assert_snapshots;
    use crate::sql::statements::metadata::commands::build_tuning_update;
    use crate::sql::statements::reads::count::CountQuery;
    use crate::sql::statements::reads::keys::build_offset_select;
    use crate::sql::statements::reads::query::Query;
    use crate::sql::statements::writes::failures::build_postponement;

    #[test]
    fn key_range_statements_match_snapshots() {
        assert_snapshots("key_range", |table, snapshot| {
            let range = KeyRange {
                from: Some(Key::Int(10)),
                to: Some(Key::Int(90)),
            };
            assert!(!table.set_key_range(KeyRange::default()) && !table.has_had_key_range());
            assert!(table.set_key_range(range.clone()) && !table.set_key_range(range.clone()));
            let mut request = ScanRequest {
                selection: JobRecord::default().select_all_work(KeyKind::Int),
                query: RowQuery::SeekLast,
                limit: 50,
                projection: Projection::Keys,
            };
            let (after, until) = (Key::Int(20), Key::Int(70));
            snapshot.add("work", table.build_round_condition(&request.selection));
            let first_window = Query::for_window(&table, &request, None, Some(&until));
            snapshot.add("first window", first_window.range);
            let last_window = Query::for_window(&table, &request, Some(&after), None);
            snapshot.add("last window", last_window.range);
            snapshot.add(
                "window end",
                build_offset_select(&table, None, None, 50, &range),
            );
            let backlog = CountQuery::for_backlog(&table, &request.selection, false);
            snapshot.add("backlog", backlog.build_count(100));
            snapshot.add("postponement", build_postponement(&table, &[&after]));
            let values = [("to_key".into(), "it's".into())].into();
            snapshot.add(
                "tune",
                build_tuning_update(table.dialect, table.job_id, 3, &values),
            );
            request.selection.is_rerun = true;
            snapshot.add("re-run", table.build_round_condition(&request.selection));
        });
    }
}
