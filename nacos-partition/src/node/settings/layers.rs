//! The layers of one job's settings that the node has accepted.

use crate::config::{Config, ConfigError, ConfigItem, Layer};
use crate::job::Descriptor;
use crate::model::{JobOptions, JobSpec, SettingSource, TunedValues};

/// The attribute, the file, the config item and `tune`, in this order.
#[derive(Clone, PartialEq)]
pub(in crate::node) struct JobLayers([Layer; LAYER_COUNT]);

const LAYER_COUNT: usize = 4;

impl JobLayers {
    pub fn new(
        job: &Descriptor,
        file: &Config,
        item: &ConfigItem,
        tuned_values: &TunedValues,
    ) -> Result<Self, ConfigError> {
        Ok(Self([
            Layer::from_values(job.name, SettingSource::Attribute, job.list_options())?,
            file.get_job_layer(job.name),
            item.get_job_layer(job.name),
            Layer::from_values(job.name, SettingSource::Tune, tuned_values)?,
        ]))
    }

    pub fn merge_layers(&self) -> Layer {
        Layer::merge_layers(&self.0)
    }

    pub fn build_options(&self, job: &JobSpec) -> Result<JobOptions, ConfigError> {
        self.merge_layers().build_options(job)
    }

    /// Takes the layers of `latest` that pass `validate`, and returns the errors of the others. So an
    /// invalid change in one source holds back no other source.
    pub(super) async fn accept_changes<F: Future<Output = Result<(), String>>>(
        &mut self,
        latest: &Self,
        validate: impl Fn(Self) -> F,
    ) -> Vec<String> {
        if self == latest || validate(latest.clone()).await.is_ok() {
            self.clone_from(latest);
            return Vec::new();
        }
        let mut errors = Vec::new();
        for index in (0..LAYER_COUNT).rev() {
            if self.0[index] != latest.0[index] {
                let mut candidate = self.clone();
                candidate.0[index].clone_from(&latest.0[index]);
                match validate(candidate.clone()).await {
                    Ok(()) => *self = candidate,
                    Err(error) => errors.push(error),
                }
            }
        }
        errors
    }
}
