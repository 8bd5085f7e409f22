//! The database operations: each sends statements from `sql`, and decodes their results.
//!
//! [`Database`] and [`Table`] hold the state. Operations belong to small views that borrow one of
//! them, such as `table.get_ledger()`.

mod alerts;
mod audit;
mod catalog;
mod claims;
mod commands;
mod completion;
mod database;
mod databases;
mod diagnostics;
mod evictions;
mod failures;
mod jobs;
mod key_decoding;
mod key_range;
mod leases;
mod ledger;
mod lock;
pub(crate) mod migrations;
mod prepared_statements;
mod round_commands;
mod rounds;
mod row_source;
mod shard_checks;
mod shard_rounds;
mod signals;
mod table;
mod transaction;

pub(crate) use crate::sql::statements::metadata::round_commands::ParkedFilter;
pub(crate) use crate::sql::statements::reads::failed_rows::{FailedRowPosition, FailedRowRange};
pub use audit::{ActionChannel, ActionOutcome, ActionSource, AuditEntry};
pub(crate) use database::{Database, STARTUP_TIMEOUT};
pub(crate) use databases::Databases;
pub(crate) use diagnostics::MISSING_TENANT_INDEX;
pub(crate) use diagnostics::inspection::MetadataState;
pub use diagnostics::{
    count::Count,
    row_state::{ConditionValue, FilterCondition},
    status::{FailedRow, FailureStatus},
};
pub(crate) use evictions::EvictedNode;
pub(crate) use jobs::JobRow;
pub(crate) use rounds::{RoundArchive, RoundFilter};
pub(crate) use row_source::{ComparedColumns, DryRunCursor};
pub(crate) use shard_checks::{check_distinct_tables, check_shard_columns};
pub(crate) use signals::Replicas;
pub(crate) use table::Table;
pub(crate) use transaction::HandlerTransaction;

/// Defines a view of `$owner`, and the method `$accessor` that returns it. Its methods take `self`
/// by value, so that their futures borrow only the owner.
macro_rules! define_view {
    ($(#[$doc:meta])+ $view:ident = $owner:ident::$accessor:ident) => {
        $(#[$doc])+
        #[derive(Clone, Copy)]
        pub(crate) struct $view<'a>(&'a $owner);

        impl $owner {
            pub fn $accessor(&self) -> $view<'_> {
                $view(self)
            }
        }

        impl std::ops::Deref for $view<'_> {
            type Target = $owner;

            fn deref(&self) -> &$owner {
                self.0
            }
        }
    };
}
use define_view;
