//! The metadata tables and their migrations. `docs/architecture.md` describes each column.
//!
//! To change the stored format, edit `tables.rs` and append a step to `steps.rs`.

pub(crate) mod ddl;
pub(crate) mod inspection;
#[cfg(feature = "cli")]
pub(crate) mod schema_script;
pub(crate) mod steps;
pub(crate) mod tables;

/// The format that this release reads. All steps between two releases share one version.
pub(crate) const VERSION: i64 = 2;
