//! Statements for leases, claims, jobs, migrations and the catalog.

pub(crate) mod alerts;
pub(crate) mod audit;
pub(crate) mod catalog;
pub(crate) mod claims;
pub(crate) mod commands;
pub(crate) mod evictions;
pub(crate) mod jobs;
pub(crate) mod leases;
pub(crate) mod location;
pub(crate) mod migrations;
pub(crate) mod round_commands;
pub(crate) mod rounds;
pub(crate) mod server;
pub(crate) mod shard_rounds;
pub(crate) mod signals;
#[cfg(test)]
mod tests;
