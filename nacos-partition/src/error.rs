//! Why a node could not start, or a run did not finish.

use std::fmt;

use crate::config::ConfigError;

/// An error from starting or running a node. Its message names the cause and the fix, and never
/// holds a password. `Debug` prints the same message, so `?` in `main` reads well.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// `Nacos.toml` or an environment override is missing or wrong.
    #[error("{0}")]
    Config(ConfigError),
    /// Nacos could not be reached, or refused this node.
    #[error("{0}")]
    Nacos(String),
    /// The database could not be reached, or cannot be used.
    #[error("{0}")]
    Database(String),
    /// A job does not fit its table, its state or its history.
    #[error("job `{job}`: {problem}")]
    #[non_exhaustive]
    Job {
        /// The job's name.
        job: String,
        /// What is wrong, and what to do.
        problem: String,
    },
    /// [`run_until_done`](crate::Node::run_until_done) ended with rows that are parked.
    #[error(
        "job `{job}` ended with {rows} parked row(s); list them with `nacos-partition parked {job}`"
    )]
    #[non_exhaustive]
    Parked {
        /// The job's name.
        job: String,
        /// How many rows are parked.
        rows: u64,
    },
    /// An argument of a [`Control`](crate::Control) method is invalid.
    #[error("{0}")]
    Argument(String),
    /// There is no job to run, or the process could not provide a thread, signal or port.
    #[error("{0}")]
    Node(String),
}

impl Error {
    /// Builds an [`Error::Parked`], such as for a test of the code that handles it.
    pub fn parked(job: &str, rows: u64) -> Self {
        let job = job.into();
        Self::Parked { job, rows }
    }

    /// Builds an [`Error::Job`].
    pub fn job(job: &str, problem: impl Into<String>) -> Self {
        Self::Job {
            job: job.into(),
            problem: problem.into(),
        }
    }

    /// The message without the job's name, for where that is already shown.
    pub(crate) fn into_problem(self) -> String {
        match self {
            Self::Job { problem, .. } => problem,
            other => other.to_string(),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Self::Config(error)
    }
}
