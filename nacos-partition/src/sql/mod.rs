//! The text of every statement. Nothing here does I/O or reads a clock.

mod builder;
mod column;
mod conditions;
mod dialect;
mod due_column;
mod filter_conditions;
mod key_range;
mod ledger_lookup;
pub(crate) mod lexer;
pub(crate) mod row_digest;
mod script;
#[cfg(test)]
mod snapshot;
pub(crate) mod statements;
mod table_key;
mod table_schema;

pub(crate) use builder::{Fragment, Sql, UserSql, sql};
pub(crate) use column::{Column, Comparison};
pub(crate) use conditions::{STATE_DUE, STATE_STOPPED, build_planner_barrier};
pub(crate) use dialect::{
    LIBRARY_IDLE_TIMEOUT, LOCK_TIMEOUT, STILL_MATCHING, SessionSql, SqlDialect, TransactionLimits,
    postgres, routing,
};
pub(crate) use due_column::{DueColumn, DueOperand, DueType};
pub(crate) use filter_conditions::split_conditions;
pub(crate) use script::Script;
pub(crate) use table_key::{SortColumn, TableKey};
pub(crate) use table_schema::{DigestSlot, TableSchema};
