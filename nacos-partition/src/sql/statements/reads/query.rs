//! The statements that read a page of rows in key order.

use std::borrow::Cow;

use super::select_list::{SelectList, build_assertion};
use super::tenants::build_tenant_output;
use crate::model::{Key, Projection, RowQuery, RowSelection, ScanRequest, SeekPlan};
use crate::sql::{Sql, TableKey, TableSchema, build_planner_barrier, sql};

/// A row whose selected values are larger than this in total is parked unread.
pub(crate) const MAX_ROW_BYTES: usize = 32 << 20;

/// The error text with which PostgreSQL aborts a read. It is never shown.
const LARGE_ROW: &str = "nacos-partition: large row, reading sizes first";

/// Up to this fraction of the slots, listing the owned keys is cheaper than a range scan.
const MAX_LISTED_SHARE: f64 = 1.0 / 8.0;

/// The purpose of a read, which decides its plan and how it avoids rows that raise errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// By any index, with a statement timeout.
    Seek(SeekPlan),
    /// A range of the key's index.
    Window,
    /// On PostgreSQL, like `Window` with a statement timeout in place of an upper bound.
    OpenWindow,
    /// Like `Window`, whether or not rows match `filter`.
    Sample,
    /// The rows of `ordered_by` groups, by any index.
    Groups,
    /// Listed keys, with their failure records.
    Fetch,
    /// Listed keys. Evaluates `filter` even on rows where it is recorded to have raised an error.
    Sweep,
}

/// What a statement does with a row whose size exceeds a limit.
#[derive(Clone, Copy)]
pub(crate) enum SizeCheck {
    /// Omits a row above [`MAX_ROW_BYTES`].
    Omit,
    /// Fails before it sends a row above this many bytes.
    FailAbove(usize),
}

/// A read in key order. Its conditions contain no user SQL, and cannot raise an error.
#[derive(Clone, Debug)]
pub(crate) struct Query {
    pub access: Access,
    /// The condition that an index serves.
    pub range: Sql,
    /// Arithmetic on the key, which is evaluated before `filter`.
    pub key_condition: Sql,
    /// Lookups in the metadata tables, which are evaluated after `filter`.
    pub metadata_condition: Sql,
    /// Whether `metadata_condition` accepts rows that wait for a retry.
    pub includes_waiting: bool,
    pub is_descending: bool,
    pub limit: usize,
    pub projection: Projection,
}

impl Query {
    pub fn new(access: Access, range: Sql, limit: usize, projection: Projection) -> Self {
        Self {
            access,
            range,
            key_condition: "TRUE".into(),
            metadata_condition: "TRUE".into(),
            includes_waiting: true,
            is_descending: false,
            limit,
            projection,
        }
    }

    pub fn for_seek(
        table: &TableSchema,
        request: &ScanRequest,
        after: Option<&Key>,
        plan: SeekPlan,
    ) -> Self {
        let in_round = table.build_round_condition(&request.selection);
        let [start, until] = table.get_share_bounds(&request.selection);
        let keys = table.build_range_condition(after.or(start.as_ref()), until.as_ref());
        let range = Sql::join([keys, in_round], " AND ");
        let mut query = Self::new(Access::Seek(plan), range, request.limit, Projection::Keys);
        query.is_descending = request.query == RowQuery::SeekLast;
        query.restrict_to(table, &request.selection)
    }

    /// Reads the keys above `after`, up to and including `until`.
    pub fn for_window(
        table: &TableSchema,
        request: &ScanRequest,
        after: Option<&Key>,
        until: Option<&Key>,
    ) -> Self {
        let [_, share_end] = table.get_share_bounds(&request.selection);
        let range = match list_owned_keys(table, request, after, until) {
            Some(keys) => table.build_keys_condition(&keys),
            None => table.build_range_condition(after, until.or(share_end.as_ref())),
        };
        let key_range = table.get_selected_range(&request.selection);
        let range = table.append_key_range(range, &key_range.select_open_ends(after, until));
        Self::new(Access::Window, range, request.limit, request.projection)
            .restrict_to(table, &request.selection)
    }

    pub fn for_fetch(
        table: &TableSchema,
        selection: &RowSelection,
        keys: &[Key],
        projection: Projection,
    ) -> Self {
        let range = table.build_keys_condition(keys);
        let has_bounds = selection
            .share
            .as_ref()
            .is_some_and(|it| it.bounds.is_some());
        let in_share = has_bounds.then(|| table.build_share_condition(selection));
        let conditions = in_share
            .into_iter()
            .chain([table.build_round_condition(selection)]);
        Self {
            key_condition: Sql::join(conditions, " AND "),
            metadata_condition: table.build_not_in_ledger_condition(selection),
            ..Self::new(Access::Fetch, range, keys.len() + 1, projection)
        }
    }

    /// Reads the unfinished rows of `groups`, in which `None` is the group of NULL.
    pub fn for_groups(
        table: &TableSchema,
        selection: &RowSelection,
        groups: &[Option<&Key>],
        limit: usize,
    ) -> Self {
        let column = table.group.as_ref().expect("the job has `ordered_by`");
        let mut alternatives = Vec::new();
        if groups.iter().any(Option::is_some) {
            let values = groups.iter().copied().flatten();
            alternatives.push(table.dialect.build_in_condition(column, values));
        }
        if groups.contains(&None) {
            alternatives.push(sql!("{column} IS NULL", column = column.sql));
        }
        let conditions = [
            sql!("({in_groups})", in_groups = Sql::join(alternatives, " OR ")),
            table.build_after_condition(None),
            table.build_round_condition(selection),
        ];
        let range = Sql::join(conditions, " AND ");
        let metadata = [
            table.build_not_in_ledger_condition(selection),
            table.build_no_failure_condition(" AND np.skipped = 1"),
        ];
        Self {
            metadata_condition: Sql::join(metadata, " AND "),
            ..Self::new(Access::Groups, range, limit, Projection::Keys)
        }
    }

    pub(super) fn restrict_to(self, table: &TableSchema, selection: &RowSelection) -> Self {
        let key = [
            table.build_share_condition(selection),
            table.build_round_condition(selection),
        ];
        let metadata = [
            table.build_not_in_ledger_condition(selection),
            table.build_not_failed_condition(selection),
        ];
        Self {
            key_condition: Sql::join(key, " AND "),
            metadata_condition: Sql::join(metadata, " AND "),
            includes_waiting: selection.includes_waiting,
            ..self
        }
    }

    /// This window or fetch of `selection`, for rows that are known to have no ledger entry.
    pub fn skip_ledger_lookup(&self, table: &TableSchema, selection: &RowSelection) -> Self {
        let is_window = self.access == Access::Window;
        let conditions = [table.build_unrecorded_condition(selection)]
            .into_iter()
            .chain(is_window.then(|| table.build_not_failed_condition(selection)));
        Self {
            metadata_condition: Sql::join(conditions, " AND "),
            ..self.clone()
        }
    }

    pub fn with_range(&self, range: Sql, limit: usize, projection: Projection) -> Self {
        Self {
            range,
            limit,
            projection,
            ..self.clone()
        }
    }

    /// The part of `range` that follows `last_key` in the query's order.
    pub fn build_remaining_range(&self, table: &TableSchema, last_key: &Key) -> Sql {
        let operator = if self.is_descending { "<" } else { ">" };
        let bound = self
            .get_sort_key(table)
            .build_comparison(operator, last_key);
        Sql::join([&self.range, &bound], " AND ")
    }

    /// A group runs in the order of the `key` option, whatever the order of the key's index.
    fn get_sort_key<'a>(&self, table: &'a TableSchema) -> Cow<'a, TableKey> {
        match self.access {
            Access::Groups => Cow::Owned(table.key.with_listed_order()),
            _ => Cow::Borrowed(&table.key),
        }
    }

    /// `select_list` is required unless the query reads only keys.
    pub fn build_select(
        &self,
        table: &TableSchema,
        filter: &Sql,
        select_list: Option<&SelectList>,
        size_check: SizeCheck,
    ) -> Sql {
        let (key_condition, metadata) = (&self.key_condition, &self.metadata_condition);
        let size = select_list.and_then(|list| list.size.as_ref());
        let size_condition = match (size, self.projection, size_check) {
            (Some(size), Projection::Rows(_), SizeCheck::Omit) => {
                sql!("{size} <= {MAX_ROW_BYTES}", size, MAX_ROW_BYTES)
            }
            (Some(size), Projection::Rows(_), SizeCheck::FailAbove(max_bytes)) => {
                let is_large = sql!("{size} > {max_bytes}", size, max_bytes);
                build_assertion(table.dialect, &is_large, LARGE_ROW)
            }
            _ => "TRUE".into(),
        };
        let (source, condition) = match self.access {
            Access::Seek(_) | Access::Groups => {
                let barrier = build_planner_barrier(&Sql::join([key_condition, metadata], " AND "));
                (&table.only_name, Sql::join([filter, &barrier], " AND "))
            }
            _ => {
                let is_work = Sql::join([key_condition, filter, metadata], " AND ");
                let condition = build_guarded_condition(&is_work, &size_condition);
                (&table.build_indexed_table(), condition)
            }
        };
        let order = self.get_sort_key(table).build_order(self.is_descending);
        let (range, order) = match self.access {
            // No planner folds this sort key, and no index can supply its order.
            Access::Seek(SeekPlan::FilterIndex) => {
                let key = &table.key.columns[0].sql;
                let sort_key = build_planner_barrier(&sql!("{key} = {key}", key));
                let order = Sql::join([sort_key, order], ", ");
                (&build_planner_barrier(&self.range), order)
            }
            _ => (&self.range, order),
        };
        sql!(
            "SELECT {outputs} FROM {source} WHERE {range} AND {condition} \
             ORDER BY {order} LIMIT {limit}",
            outputs = self.build_outputs(table, select_list),
            source,
            range,
            condition,
            order,
            limit = self.limit,
        )
    }

    /// The library's columns come last, so that a tuple still reads the user's by position.
    pub(super) fn build_outputs(
        &self,
        table: &TableSchema,
        select_list: Option<&SelectList>,
    ) -> Sql {
        let alias = |value: &Sql, name: &'static str| sql!("{value} AS {name}", value, name);
        let mut outputs = Vec::new();
        match self.projection {
            Projection::Keys => {}
            Projection::Sizes(_) => {
                let size = select_list.and_then(|list| list.size.as_ref());
                outputs.push(alias(size.unwrap_or(&"0".into()), "np_size"));
            }
            Projection::Rows(_) => {
                let columns = select_list.map(|list| list.columns.clone());
                outputs.push(columns.unwrap_or_else(|| table.build_column_list()));
                let version = table.row_version.as_ref();
                outputs.extend(version.map(|it| alias(it, "np_row_version")));
            }
        }
        if table.selects_digest(self.projection) {
            let version = table.get_digest().map(|digest| digest.version.clone());
            outputs.push(alias(&version.unwrap_or("0".into()), "np_digest"));
        }
        outputs.push(alias(&table.build_key_output(), "np_key"));
        if let Some(group) = &table.group {
            let unit = match group.kind.has_collation() {
                true => table.dialect.build_collation_key(&group.sql),
                false => "NULL".into(),
            };
            outputs.push(alias(&table.dialect.build_column_output(group), "np_group"));
            outputs.push(alias(&unit, "np_unit"));
        }
        if let Some(column) = &table.tenant {
            outputs.push(alias(&build_tenant_output(table, column), "np_tenant"));
        }
        if self.access == Access::Fetch {
            outputs.push(alias(&table.build_retry_state_lookup(), "np_tries"));
        }
        Sql::join(outputs, ", ")
    }

    /// Selects the lowest key of each group among the rows of [`for_groups`](Self::for_groups),
    /// and the number of those rows.
    pub fn build_group_heads_select(&self, table: &TableSchema, filter: &Sql) -> Sql {
        let key = self.get_sort_key(table);
        let group = table.group.as_ref().expect("the job has `ordered_by`");
        let rows = sql!(
            "SELECT {columns}, {group} FROM {source} WHERE {range} AND {filter} \
             AND {metadata} ORDER BY {order} LIMIT {limit}",
            columns = key.build_subquery_columns(),
            order = key.build_order(false),
            group = group.build_subquery_output(&"np_group".into()),
            source = table.only_name,
            range = self.range,
            filter,
            metadata = build_planner_barrier(&self.metadata_condition),
            limit = self.limit,
        );
        key.build_group_minimum_query(&rows)
    }
}

/// `guard AND condition`, which evaluates `condition` only if `guard` is true.
pub(crate) fn build_guarded_condition(guard: &Sql, condition: &Sql) -> Sql {
    sql!(
        "CASE WHEN {guard} THEN {condition} ELSE FALSE END",
        guard,
        condition
    )
}

/// Every key of the share that a window could hold, if they are few and the share is small.
fn list_owned_keys(
    table: &TableSchema,
    request: &ScanRequest,
    after: Option<&Key>,
    until: Option<&Key>,
) -> Option<Vec<Key>> {
    let (Key::Int(after), Key::Int(until)) = (after?, until?) else {
        return None;
    };
    let share = request.selection.share.as_ref()?;
    let expected_count = until.saturating_sub(*after) as f64 * share.get_fraction();
    if !table.can_partition_in_sql()
        || share.partitioner.is_contiguous()
        || expected_count > 2.0 * request.limit as f64
        || share.get_fraction() > MAX_LISTED_SHARE
    {
        return None;
    }
    let units = (after + 1..=*until).filter(|unit| share.contains_unit(*unit));
    Some(Vec::from_iter(units.map(Key::Int))).filter(|keys| !keys.is_empty())
}
