//! The two statements of a handler's transaction that PostgreSQL keeps prepared.
//!
//! Planning them for each row would cost as much as running them. They are prepared in SQL, under
//! names made from their text, so a session that a pooler shares holds the right ones or none.

use std::time::Duration;

use super::{completion, lock};
use crate::model::{Key, NodeId, RoundNumber};
use crate::sql::SqlDialect::Postgres;
use crate::sql::lexer::tokenize;
use crate::sql::statements::reads::query::build_guarded_condition;
use crate::sql::{
    LOCK_TIMEOUT, STILL_MATCHING, Script, Sql, TableSchema, TransactionLimits, postgres, sql,
};

/// A statement is prepared again after this time, since a plan for a small table is slow on a large one.
const PLAN_TTL: Duration = Duration::from_secs(2);

/// The error text with which the server aborts the completion of an evicted node.
pub(crate) const EVICTED: &str = "nacos-partition: this node was evicted";

/// Selects the role's bounds on a lock wait, in milliseconds. One is below its `statement_timeout`,
/// so that a lock wait is reported as such.
pub(crate) const ROLE_LOCK_TIMEOUTS_QUERY: &str = "SELECT greatest(setting::int8 / CASE name \
    WHEN 'lock_timeout' THEN 1 ELSE 2 END, 1) FROM pg_settings \
    WHERE name IN ('lock_timeout', 'statement_timeout') AND setting <> '0'";

/// Returns an expression that changes with each update of a row, and a query that selects a row
/// if the account may read it.
pub(crate) fn build_row_version(table: &TableSchema) -> (Sql, Sql) {
    let (table, name) = (
        &table.quoted_name,
        Postgres.quote_text(table.quoted_name.as_str()),
    );
    let query = sql!(
        "SELECT WHERE has_column_privilege({name}, 'xmin', 'SELECT')",
        name
    );
    (sql!("{table}.xmin", table), query)
}

pub(crate) struct PreparedStatements {
    /// The suffix of both names.
    pub id: u64,
    pub plan_ttl: Duration,
    is_batch: bool,
    /// Whether `lock` is the transaction's first statement, so that it can apply the limits too.
    is_lock_first: bool,
    /// Whether a separate statement must check that the rows no longer match the filter.
    needs_recheck: bool,
    /// The role's bound on a lock wait, or the highest that PostgreSQL accepts.
    pub role_lock_timeout: Duration,
    lock: Sql,
    completion: Sql,
}

impl PreparedStatements {
    pub fn new(table: &TableSchema, is_batch: bool, role_lock_timeout: Duration) -> Self {
        let locks_before_filter = lock::locks_before_filter(table);
        // A subquery in `RETURNING` would see the table as it was, and an ignored write returns nothing.
        let needs_recheck =
            table.may_still_match() && (locks_before_filter || table.may_ignore_writes);
        let lock = build_lock(table, is_batch);
        let completion = build_completion(table, is_batch, needs_recheck);
        let text = sql!("{lock}\0{completion}", lock, completion);
        // These literals are evaluated when a statement is prepared.
        let has_time_literal = tokenize(text.as_str(), Postgres)
            .any(|token| token.is_string_starting_with(&["now", "today", "tomorrow", "yesterday"]));
        Self {
            id: xxhash_rust::xxh64::xxh64(text.as_str().as_bytes(), 0),
            plan_ttl: if has_time_literal {
                Duration::ZERO
            } else {
                PLAN_TTL
            },
            is_batch,
            is_lock_first: !locks_before_filter && !table.spec.kind.uses_ledger(),
            needs_recheck,
            role_lock_timeout: role_lock_timeout.min(Duration::from_millis(i32::MAX as u64)),
            lock,
            completion,
        }
    }

    /// Begins a transaction on a session that has the statements.
    pub fn build_begin(&self, limits: TransactionLimits) -> Script {
        postgres::build_begin((!self.is_lock_first).then_some(limits))
            .with(self.build_lock_timeout())
    }

    /// Begins a transaction, which pins a pooler's session, and selects the names that it has prepared.
    pub fn build_lookup(&self, limits: TransactionLimits) -> Script {
        postgres::build_begin(Some(limits)).with(sql!(
            "SELECT name FROM pg_prepared_statements WHERE name IN ('np_take_{id}', 'np_finish_{id}')",
            id = self.id
        ))
    }

    /// Follows [`build_lookup`](Self::build_lookup), which selected `prepared_names`.
    pub fn build_prepare(&self, prepared_names: &[String]) -> Script {
        let mut script = Script::from(self.build_lock_timeout());
        // In this order, a session that can lock rows can complete them.
        let statements = [("finish", &self.completion), ("take", &self.lock)]
            .map(|(role, text)| (sql!("np_{role}_{id}", role, id = self.id), text));
        for (name, _) in statements.iter().rev() {
            if prepared_names.iter().any(|it| it == name.as_str()) {
                script.push(sql!("DEALLOCATE {name}", name));
            }
        }
        for (name, text) in statements {
            script.push(sql!("PREPARE {name} AS {text}", name, text));
        }
        script
    }

    /// Selects the key and the row version of those of `keys` that match the filter, and applies
    /// `limits`. It runs under the role's `statement_timeout` and the caller's timeout.
    pub fn build_lock_call(
        &self,
        table: &TableSchema,
        round: RoundNumber,
        keys: &[&Key],
        limits: TransactionLimits,
    ) -> Sql {
        let (id, mut keys) = (self.id, self.quote_keys(table, keys));
        if table.uses_ledger_blocks() {
            keys = sql!("{keys}, {round}", keys, round);
        }
        let limits = Sql::join(postgres::build_limit_values(limits), ", ");
        sql!("EXECUTE np_take_{id}({limits}, {keys})", id, keys, limits)
    }

    /// Completes `keys`, or fails with [`EVICTED`] or [`STILL_MATCHING`]. As the server makes the
    /// checks, the commit can follow in the same message.
    pub fn push_completion(
        &self,
        table: &TableSchema,
        script: &mut Script,
        keys: &[&Key],
        node: NodeId,
    ) {
        let (id, argument) = (self.id, self.quote_keys(table, keys));
        script.push(sql!(
            "EXECUTE np_finish_{id}({node}, {argument})",
            id,
            argument,
            node
        ));
        if self.needs_recheck {
            let query = completion::build_matching_query(table, keys);
            let check = postgres::build_assertion(&sql!("EXISTS ({query})", query), STILL_MATCHING);
            script.push(sql!("SELECT {check}", check));
        }
    }

    /// Applies until the rows are locked.
    fn build_lock_timeout(&self) -> Sql {
        postgres::build_lock_timeout(self.role_lock_timeout.min(LOCK_TIMEOUT))
    }

    /// An argument for each of the key's columns.
    fn quote_keys(&self, table: &TableSchema, keys: &[&Key]) -> Sql {
        match keys {
            [key] if !self.is_batch => {
                let parts = table.key.columns.iter().zip(key.parts());
                Sql::join(
                    parts.map(|(column, part)| Postgres.quote_value(column, part)),
                    ", ",
                )
            }
            _ => Sql::join(table.key.quote_arrays(keys), ", "),
        }
    }
}

/// A parameter for each of the key's columns, numbered from `first`.
fn list_parameters(table: &TableSchema, first: usize) -> Vec<Sql> {
    let numbers = (first..).take(table.key.columns.len());
    numbers.map(|number| sql!("${number}", number)).collect()
}

fn build_keys_condition(table: &TableSchema, is_batch: bool, first_parameter: usize) -> Sql {
    let parameters = list_parameters(table, first_parameter);
    match is_batch {
        true => table.key.build_array_condition(&parameters),
        false => sql!(
            "({columns}) = ({parameters})",
            columns = table.key.build_column_list(),
            parameters = Sql::join(parameters, ", ")
        ),
    }
}

fn build_lock(table: &TableSchema, is_batch: bool) -> Sql {
    let keys = build_keys_condition(table, is_batch, 4);
    // A join with the list could come after `filter`, which may raise an error on another row.
    let condition = match is_batch && table.key.columns.len() > 1 {
        true => {
            let filter = build_guarded_condition(&keys, &table.build_filter());
            Sql::join([keys, filter], " AND ")
        }
        false => table.append_filter(&keys),
    };
    let condition = table.exclude_block_keys(condition, "$5");
    // The settings are part of this statement: separate ones would cost 10% of the throughput.
    let limits = postgres::build_limit_expressions(&["$1", "$2", "$3"].map(Sql::from));
    // The table lock is already held when this restores the role's `lock_timeout` for the handler.
    let select = sql!(
        "SELECT {key}, {version} FROM {table} \
         WHERE (SELECT {limits} || set_config('lock_timeout', NULL, true)) IS NOT NULL AND {condition}",
        key = table.build_key_output(),
        version = table.row_version.clone().unwrap_or("0".into()),
        table = table.quoted_name,
        limits = Sql::join(limits, " || "),
        condition
    );
    lock::append_filter_lock(table, &select)
}

fn build_completion(table: &TableSchema, is_batch: bool, needs_recheck: bool) -> Sql {
    let is_evicted = sql!(
        "NOT EXISTS ({claim})",
        claim = table.build_claim_query("$1")
    );
    let fence = postgres::build_assertion(&is_evicted, EVICTED);
    match table.build_change(&build_keys_condition(table, is_batch, 2)) {
        Some(change) if table.may_still_match() && !needs_recheck => {
            let check = postgres::build_assertion(&table.build_filter(), STILL_MATCHING);
            sql!(
                "WITH np_set AS ({change} RETURNING {check}) SELECT {fence}",
                change,
                check,
                fence
            )
        }
        Some(change) => sql!("WITH np_set AS ({change}) SELECT {fence}", change, fence),
        None => sql!(
            "SELECT {fence}, {unused}::text",
            fence,
            unused = Sql::join(list_parameters(table, 2), "::text, ")
        ),
    }
}
