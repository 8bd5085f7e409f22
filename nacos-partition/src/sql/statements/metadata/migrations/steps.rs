//! The numbered steps from format 1 to the current format.

use super::tables::{
    AUDIT, EVICTIONS, FAILURES, JOBS, LEASES, LEDGER, MetadataTable, NODES, PARKED, ROUNDS,
    TRIGGERS, VERSION_TABLE,
};

/// Step `n` is at index `n - 1`. Only append: `nacos_partition_version.step` stores the number.
/// The first 24 lead to format 2.
pub(crate) const STEPS: &[Step] = &[
    Step::AddColumn(&VERSION_TABLE, "step"),
    Step::CreateTable(&LEASES),
    // From here a format-1 node can neither join, renew its lease nor read the cluster. If its row
    // remains, newer nodes see a lease that is not renewed, and evict it as any other.
    Step::DropColumn(&NODES, "counter"),
    Step::AddColumn(&FAILURES, "handled_version"),
    Step::AddColumn(&VERSION_TABLE, "history_lost"),
    Step::InsertLedgerMarkers,
    Step::AddColumn(&JOBS, "evicted_at"),
    Step::AddColumn(&JOBS, "record_until"),
    Step::AddColumn(&FAILURES, "crashes"),
    Step::AddColumn(&FAILURES, "recorder"),
    Step::CreateTable(&ROUNDS),
    Step::CreateTable(&PARKED),
    Step::CreateTable(&TRIGGERS),
    Step::AddColumn(&JOBS, "requests"),
    Step::AddColumn(&JOBS, "root"),
    Step::AddColumn(&LEDGER, "key_width"),
    Step::AddColumn(&LEDGER, "key_count"),
    Step::AddColumn(&LEDGER, "first_key"),
    Step::AddColumn(&LEDGER, "last_key"),
    Step::AddColumn(&LEDGER, "content"),
    Step::CreateTable(&AUDIT),
    Step::CreateTable(&EVICTIONS),
    Step::AddColumn(&JOBS, "alerts"),
    Step::AddColumn(&JOBS, "tuning"),
];

pub(crate) const STEP_COUNT: i64 = STEPS.len() as i64;

/// One statement. MySQL commits DDL before the step's number is stored, so a step must be either
/// visible in the catalog or idempotent.
#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    /// Creates the table in its current form.
    CreateTable(&'static MetadataTable),
    /// Adds the column as its table declares it.
    AddColumn(&'static MetadataTable, &'static str),
    DropColumn(&'static MetadataTable, &'static str),
    InsertLedgerMarkers,
}

impl Step {
    /// The table whose structure changes, or `None` for a step that writes only rows.
    pub fn get_altered_table(&self) -> Option<&'static MetadataTable> {
        match self {
            Self::CreateTable(table) | Self::AddColumn(table, _) | Self::DropColumn(table, _) => {
                Some(table)
            }
            Self::InsertLedgerMarkers => None,
        }
    }
}

/// The steps after `completed_step`, with their numbers.
pub(crate) fn list_steps_after(completed_step: i64) -> impl Iterator<Item = (i64, &'static Step)> {
    (1..)
        .zip(STEPS)
        .filter(move |(number, _)| *number > completed_step)
}
