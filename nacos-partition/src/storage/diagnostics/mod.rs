//! Reads that check a job at start-up, or describe it to an operator.

pub(super) mod count;
mod estimate;
mod indexes;
pub(super) mod inspection;
mod key_checks;
pub(super) mod row_state;
mod sampling;
mod startup_checks;
pub(super) mod status;
mod tenant_index;
mod time_zone;

pub(crate) use tenant_index::MISSING_TENANT_INDEX;

pub(super) use time_zone::format_setup_error;
