//! `tune`: settings that are stored in the database, for the whole cluster.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{ActionResult, Control};
use crate::Error;
use crate::status::StoredJob;

/// A change of the values that [`Control::tune`] stores for a job.
///
/// ```
/// use nacos_partition::control::Tuning;
///
/// let slower = Tuning::from_iter([("rate", "500/s"), ("concurrency", "4")]);
/// let only_rate = Tuning::reset().with_value("rate", "500/s");
/// ```
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tuning {
    values: BTreeMap<String, String>,
    reset: bool,
}

impl Tuning {
    /// Removes every tuned value, so that the job's other sources apply again.
    pub fn reset() -> Self {
        Self {
            reset: true,
            ..Self::default()
        }
    }

    /// Sets the option `name` to `value`, which is written as in `Nacos.toml` without quotes. An
    /// empty `value` removes the tuned one.
    #[must_use]
    pub fn with_value(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.values.insert(name.into(), value.into());
        self
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Tuning {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(values: I) -> Self {
        let add_value = |tuning: Self, (name, value)| tuning.with_value(name, value);
        values.into_iter().fold(Self::default(), add_value)
    }
}

impl Control {
    /// Changes tuning options or the schedule of `job` on every node, within 2 s. The values are
    /// stored, and override the attribute, `Nacos.toml` and the Nacos config item. It returns when
    /// every node has applied them, or after 5 s with a message that says otherwise.
    ///
    /// # Errors
    ///
    /// [`Error::Job`] if a name or a value is invalid for the job. Nothing is then changed.
    pub async fn tune(&self, job: &str, tuning: Tuning) -> Result<ActionResult, Error> {
        let Tuning { values, reset } = tuning;
        let assignments = values.iter().map(|(name, value)| format!("{name}={value}"));
        let arguments = reset
            .then(|| "--reset".into())
            .into_iter()
            .chain(assignments);
        let arguments = arguments.collect();
        let tune = move |job: StoredJob| async move { job.tune_job(&values, reset).await };
        self.run_action(job, "tune", arguments, tune).await
    }
}
