//! Validates and stores the values of `tune`.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::settings::find_inherited_value;
use super::{ActionResult, StoredJob, run_query};
use crate::Error;
use crate::config::{ConfigError, Layer};
use crate::model::{SettingSource, TunedValues};

/// How long `tune` waits for the nodes to report its values.
const REPORT_TIMEOUT: Duration = Duration::from_secs(5);
const REPORT_POLL_INTERVAL: Duration = Duration::from_millis(200);

impl StoredJob {
    pub async fn tune_job(
        &self,
        values: &TunedValues,
        is_reset: bool,
    ) -> Result<ActionResult, Error> {
        if values.is_empty() && !is_reset {
            return Err(
                self.build_error("give at least one option and its value, or reset them all")
            );
        }
        let (store, mut record) = (self.database.get_jobs(), self.record.clone());
        let tuned_values = loop {
            if is_reset {
                record.tuned_values.clear();
            }
            let tuned_values = self
                .merge_tuned_values(&record.tuned_values, values)
                .await?;
            let update = store.update_tuned_values(self.id, record.request_count, &tuned_values);
            if run_query("store the settings", update).await? {
                break tuned_values;
            }
            // Another operator has changed the job since it was read.
            let stored = run_query("read the job", store.find_job(self.id)).await?;
            (_, _, record) = stored.ok_or_else(|| self.build_error("its row has been deleted"))?;
        };
        let assignments = tuned_values
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        let mut message = match Vec::from_iter(assignments).join(" ") {
            list if list.is_empty() => format!("{} has no tuned values", self.label),
            list => format!("{} is tuned to {list}", self.label),
        };
        // A `resume` or `trigger` that follows must not start rows under the previous range or rate.
        let reports = timeout(REPORT_TIMEOUT, self.wait_for_reports(&tuned_values));
        if reports.await.is_err() {
            message += "; not every node has applied the change yet, so check `status`";
        }
        Ok(ActionResult::new(message))
    }

    /// Returns once each node of the job reports `tuned_values`.
    async fn wait_for_reports(&self, tuned_values: &TunedValues) {
        loop {
            let reports = self.database.get_inspector().read_reports().await;
            let have_all_applied = reports.is_ok_and(|reports| {
                reports.values().all(|jobs| match jobs.get(&self.id) {
                    Some(stats) => stats.settings.has_tuned_values(tuned_values),
                    // A node that has just joined has yet to report its jobs.
                    None => !jobs.is_empty(),
                })
            });
            if have_all_applied {
                return;
            }
            sleep(REPORT_POLL_INTERVAL).await;
        }
    }

    /// Applies `changes` to `stored`, and validates the result as a node would.
    async fn merge_tuned_values(
        &self,
        stored: &TunedValues,
        changes: &TunedValues,
    ) -> Result<TunedValues, Error> {
        let build_error = |error: ConfigError| self.build_error(error.to_string());
        let [stored, changes] = [stored, changes]
            .map(|values| Layer::from_values(&self.spec.name, SettingSource::Tune, values));
        let changes = changes.map_err(build_error)?;
        let tuned = Layer::merge_layers([&stored.map_err(build_error)?, &changes]);
        // The validity of a tuned value depends on no other option of the lower layers.
        let mut inherited =
            TunedValues::from_iter(["timezone", "from_key", "to_key"].into_iter().filter_map(
                |name| {
                    let text = find_inherited_value(&self.settings_reports, name)?;
                    Some((name.into(), text.into()))
                },
            ));
        // A stored `cron` was validated with its zone, which is unknown while no node runs.
        let has_option = |layer: &Layer, name| layer.list_values().any(|it| it.0 == name);
        if has_option(&tuned, "cron")
            && !has_option(&changes, "cron")
            && !has_option(&changes, "timezone")
        {
            inherited.insert("timezone".into(), "UTC".into());
        }
        let inherited = Layer::from_values(&self.spec.name, SettingSource::File, inherited);
        let merged = Layer::merge_layers([&inherited.map_err(build_error)?, &tuned]);
        let range = merged
            .build_options(&self.spec)
            .map_err(build_error)?
            .key_range;
        let is_bound = |(name, text, _): (_, &str, _)| {
            matches!(name, "from_key" | "to_key") && !text.is_empty()
        };
        if range.is_bounded() && changes.list_values().any(is_bound) {
            let list = self.list_shards(None).await?;
            let Some(shard) = list.iter().next() else {
                let problem = "no shard is reachable, so `from_key` and `to_key` cannot be checked";
                return Err(self.build_error(problem));
            };
            let table = shard.resolve_table().await?;
            let result = run_query("check the key range", table.check_key_range(&range)).await?;
            result.map_err(|problem| self.build_error(problem))?;
        }
        let values = tuned.list_values();
        Ok(values
            .map(|(name, text, _)| (name.into(), text.into()))
            .collect())
    }
}
