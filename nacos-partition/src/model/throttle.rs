//! What a node reports about the signals of a database, and about the limit that they cause.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A measure of a database's load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Signal {
    /// The lag of the slowest replica, in milliseconds.
    ReplicaLag,
    /// The number of sessions that are running a statement.
    ActiveSessions,
    /// The duration of a trivial statement, in milliseconds.
    Latency,
    /// The result of `throttle.query`, rounded up.
    Query,
}

/// Why a signal is not healthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SignalState {
    /// It is above its limit. Replica lag is also high while it rises fast enough to pass it.
    High,
    /// It cannot be read.
    Unknown,
}

/// A signal that is not healthy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SignalStatus {
    /// Which signal it is.
    pub signal: Signal,
    /// Whether it is high or unknown.
    pub state: SignalState,
    /// Set if it is high, in the signal's unit.
    pub value: Option<u64>,
    /// Set if it is high, in the signal's unit.
    pub limit: Option<u64>,
    /// Why it cannot be read.
    pub problem: Option<String>,
}

/// The rate to which a node limits a job in one database.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ThrottleLimit {
    /// The signal that caused it. The limit outlasts the signal while the job speeds up again.
    pub signal: Signal,
    /// Zero while `throttle.query` pauses the job.
    pub rows_per_second: f64,
}

/// How one node throttles a job in one database.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ThrottleStatus {
    /// The `NAME` of `[databases.NAME]`, or `None` for `[database]`.
    pub database: Option<String>,
    /// `None` while the job runs at full speed.
    pub limit: Option<ThrottleLimit>,
    /// The signals that are not healthy.
    pub signals: Vec<SignalStatus>,
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ReplicaLag => "replica lag",
            Self::ActiveSessions => "the number of active sessions",
            Self::Latency => "statement latency",
            Self::Query => "the result of `throttle.query`",
        })
    }
}

impl fmt::Display for SignalStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signal = self.signal;
        let Some((value, limit)) = self.value.zip(self.limit) else {
            let problem = self.problem.as_deref().unwrap_or_default();
            return write!(f, "{signal} is unknown: {problem}");
        };
        let trend = if value <= limit { " and rising" } else { "" };
        match signal {
            Signal::ReplicaLag | Signal::Latency => {
                let [value, limit] = [value, limit].map(Duration::from_millis);
                write!(f, "{signal} is {value:.1?}{trend} (limit {limit:.1?})")
            }
            _ => write!(f, "{signal} is {value} (limit {limit})"),
        }
    }
}

impl ThrottleStatus {
    /// Describes the limit and its cause, if there is one.
    pub(crate) fn format_limit(&self) -> Option<String> {
        let ThrottleLimit {
            signal,
            rows_per_second,
        } = self.limit?;
        let effect = match signal {
            Signal::Query => "paused by the throttle".into(),
            _ => format!("throttled to {rows_per_second:.0} rows/s"),
        };
        let cause = match self.signals.iter().find(|it| it.signal == signal) {
            Some(status) => status.to_string(),
            None => format!("{signal} was high"),
        };
        Some(format!("{effect}{}: {cause}", self.format_location()))
    }

    pub(crate) fn format_location(&self) -> String {
        (self.database.as_ref()).map_or_default(|name| format!(" in database `{name}`"))
    }
}
