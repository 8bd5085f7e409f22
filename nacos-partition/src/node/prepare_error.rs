//! The error of a job's start-up checks.

use crate::config::ConfigError;
use crate::db::DbError;
use crate::model::ShardError;

/// Why a job cannot start.
#[derive(Debug, thiserror::Error)]
pub(super) enum PrepareError {
    #[error(transparent)]
    Database(#[from] DbError),
    #[error(transparent)]
    Setting(#[from] ConfigError),
    #[error(transparent)]
    Shards(#[from] ShardError),
    /// The job does not fit its handler, its table or its history.
    #[error("{0}")]
    Mismatch(String),
    #[error("the database did not answer; is table `{0}` locked?")]
    Timeout(&'static str),
}
