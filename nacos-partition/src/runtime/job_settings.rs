//! Passes changed options to a job's engines, tables and executors.

use std::sync::Arc;
use std::time::Instant;

use super::JobHandle;
use crate::model::{JobOptions, JobSettings, SettingsReport, TunedValues};
use crate::storage::Table;

impl JobHandle {
    /// The current settings. `prepared.config.settings` keeps those of start-up.
    pub fn get_settings(&self) -> JobSettings {
        self.with_engine(|engine| engine.get_settings().clone())
    }

    /// What `tune` has stored, once the session has read the job's row.
    pub fn get_tuned_values(&self) -> Option<TunedValues> {
        self.with_engine(|engine| Some(engine.get_stored_record()?.tuned_values.clone()))
    }

    /// The job's table, or that of a shard whose database is reachable.
    pub fn find_reachable_table(&self) -> Option<&Table> {
        let Some(shards) = &self.shards else {
            return Some(&self.prepared.table);
        };
        let has_lease = |it: &&Arc<Self>| it.with_engine(|engine| engine.has_lease(Instant::now()));
        Some(&shards.list_attached().find(has_lease)?.prepared.table)
    }

    pub fn set_settings_report(&self, report: SettingsReport) {
        *self.settings_report.lock() = report;
    }

    /// Applies `options` to this job or root, and to its shards.
    pub fn apply_options(&self, options: JobOptions) {
        let mut current = self.options.lock();
        *current = Arc::new(options);
        self.update_engine(&current);
        for shard in self.shards.iter().flat_map(|it| it.list_attached()) {
            self.update_shard(shard, &current);
        }
        // Each executor checks `concurrency` and `rate` again.
        self.signals.executor.notify_waiters();
    }

    /// Adds a shard to this root. Call once its session has joined, and before its driver starts.
    pub fn attach_shard(&self, shard: &Arc<Self>) {
        // The lock orders this with `apply_options`, so that a late shard misses no change.
        let options = self.options.lock();
        if let (Some(shards), Some(_)) = (&self.shards, &shard.prepared.shard) {
            self.update_shard(shard, &options);
            shards.attach_shard(shard);
        }
    }

    fn update_shard(&self, shard: &Self, options: &JobOptions) {
        self.with_engine(|root| shard.with_engine(|engine| engine.share_limits(root)));
        shard.update_engine(options);
    }

    fn update_engine(&self, options: &JobOptions) {
        let table = &self.prepared.table;
        let range = (self.shards.is_none()).then(|| {
            options
                .key_range
                .parse_keys(table.key.kind, &table.spec.key)
        });
        // The range is valid for another shard, so only a difference between shards can fail here.
        let range = range.and_then(|it| it.map_err(|error| self.report_error(error)).ok());
        let has_new_range = range.is_some_and(|range| table.set_key_range(range));
        self.with_engine(|engine| {
            engine.apply_options(options, Instant::now());
            if has_new_range {
                engine.handle_key_range_change(Instant::now());
            }
        });
    }
}
