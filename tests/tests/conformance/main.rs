//! The library's guarantees about rows, handlers and start-up, on every database.
//!
//! Nodes run inside this process, and are driven through the public API alone.

#[macro_use]
mod support;

mod alerts;
mod backfills;
mod batches;
mod changed_rows;
mod changes;
mod completions;
mod composite_keys;
mod connections;
mod context;
mod crashes;
mod dry_runs;
mod due_times;
mod engine;
mod failures;
mod fairness;
mod invalid_rows;
mod keys;
mod ledger_blocks;
mod load_division;
mod locks;
mod logs;
mod metadata_tables;
mod migrations;
mod modes;
mod ordering;
mod outage;
mod pools;
mod rate_and_poll;
mod rejected_completions;
mod rounds;
mod routing;
mod schedules;
mod schema;
mod servers;
mod settings;
mod shards;
mod shares;
mod sql;
mod stalls;
mod startup;
mod table_checks;
mod table_resets;
mod throttle;
mod transactions;
mod trials;
mod values;
