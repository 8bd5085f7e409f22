//! Statements that count rows up to a limit, or sample them for an estimate.

use super::filter_guard::build_filter_or_failed;
use super::query::build_guarded_condition;
use super::status::FailureStatus;
use crate::model::{Key, KeyKind, RoundNumber, RowSelection};
use crate::sql::statements::writes::ledger::KEY_COUNT;
use crate::sql::{Column, Comparison, Sql, TableKey, TableSchema, sql};

/// The rows of `source` within `scope` that meet `condition`.
pub(crate) struct CountQuery {
    source: Sql,
    /// An index yields `scope` in the order of this key.
    pub key: TableKey,
    scope: Sql,
    condition: Sql,
    /// The number that each row adds to the count.
    weight: &'static str,
    /// The count is divided by the first of these that a row meets. A last part has the other rows.
    pub part_conditions: Vec<Sql>,
}

impl CountQuery {
    /// The rows that are work, and neither parked nor skipped. If `is_guarded`, it does not
    /// evaluate `filter` on rows where that is recorded to have raised an error.
    pub fn for_backlog(table: &TableSchema, selection: &RowSelection, is_guarded: bool) -> Self {
        let in_round = table.build_round_condition(selection);
        let is_pending = sql!(
            "{not_in_ledger} AND {stopped} IS NULL",
            not_in_ledger = table.build_not_in_ledger_condition(selection),
            stopped = table.build_metadata_lookup("1", "failures", " AND np.next_at IS NULL"),
        );
        let condition = if is_guarded {
            let guard = Sql::join([in_round, is_pending], " AND ");
            build_guarded_condition(&guard, &build_filter_or_failed(table, false))
        } else {
            Sql::join([in_round, table.build_filter(), is_pending], " AND ")
        };
        Self {
            source: table.only_name.clone(),
            key: table.key.clone(),
            scope: table.append_key_range(
                table.build_after_condition(None),
                &table.get_selected_range(selection),
            ),
            condition,
            weight: "1",
            part_conditions: Vec::new(),
        }
    }

    pub fn for_failures(table: &TableSchema, status: FailureStatus) -> Self {
        let source = "nacos_partition_failures";
        Self::for_metadata(table, source, "TRUE".into(), status.get_condition())
    }

    pub fn for_ledger(table: &TableSchema, round: RoundNumber) -> Self {
        let scope = sql!("round_no = {round}", round);
        let mut query = Self::for_metadata(table, "nacos_partition_ledger", scope.clone(), "TRUE");
        if table.key.is_integer() {
            query.scope = sql!("job = {job} AND {scope}", job = table.job_id, scope);
            query.weight = KEY_COUNT;
        }
        query
    }

    fn for_metadata(
        table: &TableSchema,
        source: &'static str,
        scope: Sql,
        condition: &'static str,
    ) -> Self {
        let (job, (column, unused)) = (table.job_id, table.get_stored_key_column());
        let kind = match table.key.is_integer() {
            true => KeyKind::Int,
            false => KeyKind::Bytes,
        };
        let column = Column {
            name: column.into(),
            sql: column.into(),
            kind,
            comparison: Comparison::Plain,
        };
        Self {
            source: source.into(),
            key: TableKey::new(table.dialect, &source.into(), vec![column]),
            scope: sql!("job = {job} AND {scope} AND {unused}", job, scope, unused),
            condition: condition.into(),
            weight: "1",
            part_conditions: Vec::new(),
        }
    }

    fn build_part_index(&self) -> Sql {
        let conditions = self.part_conditions.iter().enumerate();
        let cases = conditions.map(|(index, it)| sql!("WHEN {it} THEN {index}", it, index));
        match self.part_conditions.len() {
            0 => "0".into(),
            last => sql!(
                "CASE {cases} ELSE {last} END",
                cases = Sql::join(cases, " "),
                last
            ),
        }
    }

    /// Selects each part of the first `limit` rows, with their number and the sum of their weights.
    pub fn build_count(&self, limit: u64) -> Sql {
        sql!(
            "SELECT np_part, COUNT(*), SUM(np_weight) FROM (SELECT {part} AS np_part, \
             {weight} AS np_weight FROM {source} WHERE {scope} AND {condition} LIMIT {limit}) np_rows \
             GROUP BY np_part",
            part = self.build_part_index(),
            weight = self.weight,
            source = self.source,
            scope = self.scope,
            condition = self.condition,
            limit
        )
    }

    /// Selects the first keys that are at least `start`, each with its weight if it meets the
    /// condition, and its part.
    pub fn build_sample(&self, start: Option<&Key>, is_descending: bool, limit: usize) -> Sql {
        let range = match start {
            Some(start) => self.key.build_comparison(">=", start),
            None => "TRUE".into(),
        };
        sql!(
            "SELECT {output} AS np_key, CASE WHEN {condition} THEN {weight} ELSE 0 END, {part} \
             FROM {source} WHERE {scope} AND {range} ORDER BY {order} LIMIT {limit}",
            weight = self.weight,
            part = self.build_part_index(),
            output = self.key.build_output(),
            condition = self.condition,
            source = self.source,
            scope = self.scope,
            range,
            order = self.key.build_order(is_descending),
            limit
        )
    }
}
