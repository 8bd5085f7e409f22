//! Creates and upgrades the metadata tables, which `sql::statements::metadata::migrations` defines.

mod migrate;
mod plan;
mod publication;

pub(crate) use crate::sql::statements::metadata::migrations::VERSION;
