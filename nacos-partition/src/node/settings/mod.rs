//! Keeps the jobs' settings current with the file, the Nacos config item and `tune`.

mod layers;
mod sources;

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

pub(super) use layers::JobLayers;
pub(super) use sources::ItemSource;

use super::Shared;
use super::prepare::Preparer;
use crate::config::{Config, ConfigItem, ThrottleConfig};
use crate::db::run_with_timeout;
use crate::model::{KeyRange, SettingsReport, TunedValues};
use crate::runtime::JobHandle;
use sources::{SourceState, format_rejection, log_new_problems, watch_file};

/// How often changes are looked for. That needs no I/O, since the session reads the tuned values.
const CHECK_INTERVAL: Duration = Duration::from_millis(200);

const KEY_RANGE_CHECK_TIMEOUT: Duration = Duration::from_secs(1);

/// A rejected change is validated again this often, since a database error may have caused that.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// A node writes its problems with each job's statistics.
const MAX_PROBLEM_CHARS: usize = 600;

/// The file and the config item, as they were last read.
type SharedSources = (SourceState<Config>, SourceState<ConfigItem>);

/// Applies the changes of one job's settings.
struct JobTracker<'a> {
    job: &'a JobHandle,
    preparer: &'a Preparer,
    accepted: JobLayers,
    /// Those that were last validated.
    tuned_values: TunedValues,
    errors: Vec<String>,
    retry_at: Instant,
}

/// Never returns.
pub(super) async fn watch_settings(
    shared: &Shared,
    item_source: Option<ItemSource>,
    weight: &watch::Sender<f64>,
    throttle: &watch::Sender<ThrottleConfig>,
) {
    let (startup, preparer) = (&shared.config, &shared.preparer);
    let file = SourceState::create_channel(startup.clone());
    let item = SourceState::create_channel(preparer.item.clone());
    let apply_changes = async {
        let (mut file, mut item) = (file.subscribe(), item.subscribe());
        let mut trackers =
            Vec::from_iter(shared.jobs.iter().map(|it| JobTracker::new(it, preparer)));
        loop {
            let sources = (
                file.borrow_and_update().clone(),
                item.borrow_and_update().clone(),
            );
            let new_weight = sources.0.content.node.weight;
            weight.send_if_modified(|it| std::mem::replace(it, new_weight) != new_weight);
            let mut limits = sources.1.content.override_throttle(&sources.0.content);
            limits.query.clone_from(&startup.throttle.query);
            throttle.send_replace(limits);
            for tracker in &mut trackers {
                tracker.apply_changes(&sources).await;
            }
            while file.has_changed().is_ok_and(|it| !it) && item.has_changed().is_ok_and(|it| !it) {
                sleep(CHECK_INTERVAL).await;
                for tracker in &mut trackers {
                    if tracker.needs_check() {
                        tracker.apply_changes(&sources).await;
                    }
                }
            }
        }
    };
    let watch_item = async {
        if let Some(source) = item_source {
            source.watch_item(&item).await;
        }
    };
    tokio::join!(watch_file(startup, &file), watch_item, apply_changes);
}

impl<'a> JobTracker<'a> {
    fn new(job: &'a JobHandle, preparer: &'a Preparer) -> Self {
        let tuned_values = job.prepared.tuned_values.clone();
        let accepted = preparer.build_layers(job.prepared.descriptor, &tuned_values);
        Self {
            job,
            preparer,
            accepted: accepted.expect("start-up has built the same layers"),
            tuned_values,
            errors: Vec::new(),
            retry_at: Instant::now(),
        }
    }

    fn needs_check(&self) -> bool {
        self.job
            .get_tuned_values()
            .is_some_and(|it| it != self.tuned_values)
            || (!self.errors.is_empty() && self.retry_at <= Instant::now())
    }

    async fn apply_changes(&mut self, (file, item): &SharedSources) {
        let (job, name) = (self.job, self.job.get_name());
        if let Some(tuned_values) = job.get_tuned_values() {
            self.tuned_values = tuned_values;
        }
        let descriptor = job.prepared.descriptor;
        let errors =
            match JobLayers::new(descriptor, &file.content, &item.content, &self.tuned_values) {
                Ok(latest) => self.apply_layers(&latest).await,
                // A newer release has stored an option that this one lacks.
                Err(error) => vec![error.to_string()],
            };
        let errors = Vec::from_iter(errors.iter().map(format_rejection));
        log_new_problems(Some(name), &self.errors, &errors);
        (self.errors, self.retry_at) = (errors, Instant::now() + RETRY_INTERVAL);

        let layer = self.accepted.merge_layers();
        let values = layer.list_values();
        let problems = file
            .problems
            .iter()
            .chain(&item.problems)
            .chain(&self.errors);
        job.set_settings_report(SettingsReport {
            values: (values.map(|(name, text, source)| (name.into(), (text.into(), source))))
                .collect(),
            problems: (problems.map(|it| it.chars().take(MAX_PROBLEM_CHARS).collect())).collect(),
        });
    }

    /// Returns the errors of the layers that it has not applied.
    async fn apply_layers(&mut self, latest: &JobLayers) -> Vec<String> {
        let (job, previous) = (self.job, self.accepted.clone());
        let spec = &job.prepared.table.spec;
        let current_range = &previous
            .build_options(spec)
            .map_or_default(|it| it.key_range);
        let validate = |layers: JobLayers| async move {
            let options = layers.build_options(spec).map_err(|it| it.to_string())?;
            match options.key_range == *current_range {
                true => Ok(()),
                false => check_key_range(job, &options.key_range).await,
            }
        };
        let errors = self.accepted.accept_changes(latest, validate).await;
        if self.accepted != previous
            && let Ok(options) = self.preparer.build_options(&self.accepted, spec)
        {
            log_changes(job.get_name(), &previous, &self.accepted);
            let now = jiff::Timestamp::now().as_millisecond();
            if let Some(warning) =
                (options.schedule.as_ref()).and_then(|it| it.0.build_warning(now))
            {
                tracing::warn!(job = job.get_name(), "the cron expression {warning}");
            }
            job.apply_options(options);
        }
        errors
    }
}

async fn check_key_range(job: &JobHandle, range: &KeyRange<String>) -> Result<(), String> {
    let format_error = |cause| format!("could not check `from_key` and `to_key`: {cause}");
    let table = job.find_reachable_table();
    let table = table.ok_or_else(|| format_error("no shard is reachable".into()))?;
    let result = run_with_timeout(KEY_RANGE_CHECK_TIMEOUT, table.check_key_range(range)).await;
    result
        .map_err(|error| format_error(error.to_string()))?
        .map(drop)
}

fn log_changes(job: &str, previous: &JobLayers, current: &JobLayers) {
    let [previous, current] = [previous, current].map(JobLayers::merge_layers);
    let [previous, current] = [&previous, &current].map(|it| Vec::from_iter(it.list_values()));
    for (name, text, source) in current.iter().filter(|it| !previous.contains(it)) {
        tracing::info!(job, %source, "setting changed: {name} = {text}");
    }
    for (name, ..) in previous
        .iter()
        .filter(|old| current.iter().all(|new| new.0 != old.0))
    {
        tracing::info!(job, "setting changed: {name} is back at its default");
    }
}
