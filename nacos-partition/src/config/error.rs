//! Configuration errors.

use std::fmt;

pub(super) type Result<T, E = ConfigError> = std::result::Result<T, E>;

/// An invalid configuration.
///
/// The message names the line or environment variable, the key and the fix. It never quotes a
/// value, since any value may be a misplaced password.
#[derive(Clone, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub(super) fn new(origin: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self(format!("{origin}: {problem}"))
    }
}

// `main` prints a returned error through `Debug`.
impl fmt::Debug for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An invalid value. The message continues a sentence that begins with the key.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ValueError(String);

impl<T: AsRef<str>> From<T> for ValueError {
    fn from(problem: T) -> Self {
        Self(problem.as_ref().into())
    }
}
