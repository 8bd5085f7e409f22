//! Builds the engine's configuration from a job's attribute, its settings and its table.

use std::time::Duration;

use crate::engine::{EngineConfig, MemoryBudget, PAGE_BYTES};
use crate::job::{Descriptor, Handler, Partition};
use crate::model::{
    JobRole, JobSettings, LARGE_BACKLOG_ROWS, Missed, ParsedSchedule, Partitioner, Projection,
    RowAction,
};
use crate::sql::Sql;
use crate::storage::Table;

pub(super) fn build_engine_config(
    descriptor: &Descriptor,
    handler: &Handler,
    table: &Table,
    settings: JobSettings,
    schedule: Option<(ParsedSchedule, Missed)>,
    lease: Duration,
    memory_budget: MemoryBudget,
) -> EngineConfig {
    let is_transactional = handler.requirements.connection.is_some();
    // A transaction reads its rows itself, unless their versions can show that they are unchanged.
    let projection = match is_transactional {
        true if table.has_row_versions() => Projection::Rows(PAGE_BYTES),
        true if !handler.takes_keys => Projection::Sizes(PAGE_BYTES),
        false if !handler.takes_keys || table.spec.repeat_if_changed => {
            Projection::Rows(PAGE_BYTES)
        }
        _ => Projection::Keys,
    };
    EngineConfig {
        id: table.job_id,
        spec: table.spec.clone(),
        settings,
        schedule,
        key_kind: table.key.kind,
        partitioner: match descriptor.partition {
            // SQL can compute only the hashed slot of a composite key.
            _ if table.key.columns.len() > 1 => Some(Partitioner::Hash),
            Some(Partition::Modulo) => Some(Partitioner::Modulo),
            Some(Partition::Hash) => Some(Partitioner::Hash),
            None => None,
        },
        large_backlog: descriptor.partition.is_none().then_some(LARGE_BACKLOG_ROWS),
        fingerprint: compute_fingerprint(descriptor, table),
        projection,
        is_transactional,
        lease,
        position: None,
        memory_budget,
        seed: fastrand::u64(..),
    }
}

/// Nodes with different fingerprints would disagree on what a unit is, or on when a row is done.
fn compute_fingerprint(descriptor: &Descriptor, table: &Table) -> u64 {
    const HASH_VERSION: u8 = 1;
    let kind = &table.spec.kind;
    let action = match kind.get_action() {
        None => "ledger",
        Some(RowAction::Update(_)) => "set",
        Some(RowAction::Delete) => "delete",
        Some(RowAction::ByHandler) => "handler",
    };
    let is_hashed = descriptor.partition.map(|it| it == Partition::Hash);
    let (key, is_scheduled) = (&table.key.name, kind.is_scheduled());
    let group = table.group.as_ref().map_or("", |group| &group.name);
    // The order of a composite key's index decides which keys a range has.
    let index = Sql::join(table.key.list_index_columns().map(|(_, sql)| sql), ",");
    let key = if table.key.columns.len() > 1 {
        &format!("{key}\0{}", index.as_str())
    } else {
        key
    };
    let text = format!("{HASH_VERSION}\0{key}\0{group}\0{action}\0{is_scheduled}\0{is_hashed:?}");
    // A shard takes its rounds and its pause from the root.
    let seed = matches!(table.spec.role, JobRole::Shard(_));
    xxhash_rust::xxh64::xxh64(text.as_bytes(), seed.into())
}
