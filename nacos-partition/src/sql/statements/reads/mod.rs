//! Statements that scan, count and inspect a job's table.

pub(crate) mod checks;
pub(crate) mod count;
pub(crate) mod due;
pub(crate) mod failed_rows;
pub(crate) mod filter_guard;
pub(crate) mod indexes;
pub(crate) mod inspection;
pub(crate) mod keys;
pub(crate) mod query;
pub(crate) mod select_list;
pub(crate) mod sorted_indexes;
pub(crate) mod status;
pub(crate) mod tenants;
#[cfg(test)]
mod tests;
