//! The conditions and lookups that several kinds of statement share.

use super::{Sql, SqlDialect, TableSchema, UserSql, sql};
use crate::model::{Key, MIX_OFFSET, MIX_PRIME, Partitioner, RowSelection, Share};

/// The first field of [`TableSchema::build_retry_state_lookup`].
const STATE_WAITING: i64 = 0;
pub(crate) const STATE_DUE: i64 = 1;
pub(crate) const STATE_STOPPED: i64 = 2;

/// Keeps the planner from choosing an index, or estimating a row count, by `condition`.
pub(crate) fn build_planner_barrier(condition: &Sql) -> Sql {
    sql!("CASE WHEN {condition} THEN TRUE ELSE FALSE END", condition)
}

impl TableSchema {
    /// Whether the row is due and matches the job's `filter`.
    pub fn build_filter(&self) -> Sql {
        let filter = self.build_user_filter();
        match &self.due {
            Some(due) => sql!(
                "({is_due} AND {filter})",
                is_due = due.build_condition(),
                filter
            ),
            None => filter,
        }
    }

    /// The job's `filter` alone, followed by a line break in case it ends in a comment.
    pub fn build_user_filter(&self) -> Sql {
        match &self.spec.filter {
            Some(filter) => sql!("({filter}\n)", filter = UserSql(filter)),
            None => "TRUE".into(),
        }
    }

    /// `condition`, which the key's index serves, and the filter.
    pub fn append_filter(&self, condition: &Sql) -> Sql {
        let filter = build_planner_barrier(&self.build_filter());
        sql!("{condition} AND {filter}", condition, filter)
    }

    pub fn build_keys_condition<'a>(&self, keys: impl IntoIterator<Item = &'a Key>) -> Sql {
        self.key.build_list_condition(&Vec::from_iter(keys), false)
    }

    /// Selects this job's rows for `keys` in a metadata table.
    pub fn build_stored_keys_condition<'a>(&self, keys: impl IntoIterator<Item = &'a Key>) -> Sql {
        let (job, (column, unused)) = (self.job_id, self.get_stored_key_column());
        let keys = Sql::join(
            keys.into_iter()
                .map(|key| self.build_stored_key_literal(key)),
            ",",
        );
        sql!(
            "job = {job} AND {unused} AND {column} IN ({keys})",
            job,
            unused,
            column,
            keys
        )
    }

    /// Keys above `after`, or all keys.
    pub fn build_after_condition(&self, after: Option<&Key>) -> Sql {
        match after {
            Some(after) => self.key.build_comparison(">", after),
            None => self.key.build_not_null_condition(),
        }
    }

    /// The upper bounds of `selection`, and the job's key range.
    pub fn build_round_condition(&self, selection: &RowSelection) -> Sql {
        let build_bound = |bound| self.key.build_comparison("<=", bound);
        let in_round = match &selection.round_end {
            _ if !self.spec.kind.is_scheduled() => "TRUE".into(),
            Some(key) => build_bound(key),
            None => "FALSE".into(),
        };
        let in_round = self.append_key_range(in_round, &self.get_selected_range(selection));
        match &selection.max_key {
            Some(key) => sql!("{in_round} AND {bound}", in_round, bound = build_bound(key)),
            None => in_round,
        }
    }

    /// The keys that the share of `selection` is above, and ends with, if it is a range.
    pub fn get_share_bounds(&self, selection: &RowSelection) -> [Option<Key>; 2] {
        let bounds = selection.share.as_ref().and_then(|it| it.bounds.as_ref());
        bounds.map_or([None, None], |it| it.parse_keys(self.key.kind))
    }

    /// Keys above `after`, up to and including `until`.
    pub fn build_range_condition(&self, after: Option<&Key>, until: Option<&Key>) -> Sql {
        match (after, until) {
            (Some(after), Some(until)) => self.key.build_range(after, until),
            (None, Some(until)) => {
                let bound = self.key.build_comparison("<=", until);
                Sql::join([self.build_after_condition(None), bound], " AND ")
            }
            (_, None) => self.build_after_condition(after),
        }
    }

    /// The dispatcher's arithmetic in SQL, whose `%` keeps the sign, or the share's bounds.
    pub fn build_share_condition(&self, selection: &RowSelection) -> Sql {
        if let bounds @ ([Some(_), _] | [_, Some(_)]) = &self.get_share_bounds(selection) {
            return self.build_range_condition(bounds[0].as_ref(), bounds[1].as_ref());
        }
        let is_partial = |share: &&Share| self.can_partition_in_sql() && share.get_fraction() < 1.0;
        let Some(share) = selection.share.as_ref().filter(is_partial) else {
            return "TRUE".into();
        };
        let (salt, block_size) = match share.partitioner {
            Partitioner::Hash => (Some(0), 1),
            Partitioner::Rehash(salt) => (Some(salt), 1),
            Partitioner::Blocks(size) => (None, i128::from(size)),
            Partitioner::Modulo | Partitioner::Ranges(_) => (None, 1),
        };
        let [count, first, end] =
            [share.count, share.slots.start, share.slots.end].map(|it| i128::from(it) * block_size);
        let modulo = self.dialect.get_modulo_operator();
        let position = match salt {
            None => {
                // As a 32-bit literal, the modulus would make PostgreSQL add in 32 bits.
                let is_narrow = self.dialect == SqlDialect::Postgres && count >= 1 << 30;
                let (key, cast) = (
                    &self.key.columns[0].sql,
                    if is_narrow { "::int8" } else { "" },
                );
                sql!(
                    "({key} {modulo} {count}{cast} + {count}) {modulo} {count}",
                    modulo,
                    key,
                    count,
                    cast
                )
            }
            Some(salt) => sql!(
                "{x} * ({x} + {offset}) {modulo} {MIX_PRIME} {modulo} {count}",
                modulo,
                x = sql!("({residue})", residue = self.key.build_residue()),
                offset = MIX_OFFSET + i128::from(salt),
                MIX_PRIME,
                count
            ),
        };
        match end - first {
            1 => sql!("{position} = {first}", position, first),
            _ => sql!(
                "{position} BETWEEN {first} AND {last}",
                position,
                first,
                last = end - 1
            ),
        }
    }

    /// `value` from the row of `metadata_table` that belongs to the user's current row, or NULL.
    /// `condition` is empty or starts with ` AND`. With stale statistics, PostgreSQL would
    /// evaluate `EXISTS` by hashing the whole table.
    pub fn build_metadata_lookup(
        &self,
        value: impl Into<Sql>,
        metadata_table: &'static str,
        condition: impl Into<Sql>,
    ) -> Sql {
        let (value, condition) = (value.into(), condition.into());
        let (job, (column, unused)) = (self.job_id, self.get_stored_key_column());
        let key = self.key.build_stored_value();
        sql!(
            "(SELECT {value} FROM nacos_partition_{metadata_table} np WHERE np.job = {job} \
             AND np.{unused} AND np.{column} = {key}{condition})",
            value,
            metadata_table,
            job,
            unused,
            column,
            key,
            condition
        )
    }

    /// `value` from the row's failure record, or NULL. The first test runs once per statement, so
    /// a job without failures does no lookup per row.
    pub fn build_failure_lookup(&self, value: impl Into<Sql>, condition: impl Into<Sql>) -> Sql {
        let (job, lookup) = (
            self.job_id,
            self.build_metadata_lookup(value, "failures", condition),
        );
        sql!(
            "(CASE WHEN (SELECT 1 FROM nacos_partition_failures WHERE job = {job} LIMIT 1) = 1 \
             THEN {lookup} END)",
            job,
            lookup
        )
    }

    /// Rows without a failure record that meets `condition`.
    pub fn build_no_failure_condition(&self, condition: &'static str) -> Sql {
        sql!(
            "{failure} IS NULL",
            failure = self.build_failure_lookup("1", condition)
        )
    }

    /// Rows that no failure record excludes from `selection`.
    pub fn build_not_failed_condition(&self, selection: &RowSelection) -> Sql {
        self.build_no_failure_condition(match selection.includes_waiting {
            true => " AND np.next_at IS NULL",
            false => "",
        })
    }

    /// The row's retry state as comma-separated integers. `CONCAT_WS` omits a NULL `handled_version`.
    pub fn build_retry_state_lookup(&self) -> Sql {
        let now = self.dialect.get_now_expression();
        let fields = sql!(
            "CONCAT_WS(',', CASE WHEN np.next_at <= {now} THEN {STATE_DUE} \
             WHEN np.next_at IS NULL THEN {STATE_STOPPED} ELSE {STATE_WAITING} END, \
             np.attempts, np.pauses, np.crashes, np.recorder, np.handled_version)",
            now,
            STATE_DUE,
            STATE_STOPPED,
            STATE_WAITING
        );
        self.build_failure_lookup(fields, "")
    }

    /// The fence: selects a row unless `node`, an id or a parameter, was evicted.
    pub fn build_claim_query(&self, node: impl super::builder::SqlFragment) -> Sql {
        sql!(
            "SELECT 1 FROM nacos_partition_claims WHERE job = {job} AND node = {node}",
            job = self.job_id,
            node
        )
    }
}
