//! Changing a job's settings while it runs.

use std::time::Instant;

use super::JobEngine;
use super::admission::RateLimiter;
use super::retry::RetryPolicy;
use crate::model::{JobOptions, JobSettings};

impl<R> JobEngine<R> {
    pub fn get_settings(&self) -> &JobSettings {
        &self.pipeline.config.settings
    }

    /// Calls that have started are not affected. If this is a root, each shard must then get the
    /// same `options`, and call [`share_limits`](Self::share_limits) again.
    pub fn apply_options(&mut self, options: &JobOptions, now: Instant) {
        let pipeline = &mut self.pipeline;
        let config = &mut pipeline.config;
        let (settings, schedule) = options.build_engine_options(config.position.map(|it| it.count));
        config.schedule = schedule;
        let previous = std::mem::replace(&mut config.settings, settings);
        config.settings.key_range_revision = previous.key_range_revision;
        let settings = &config.settings;

        if settings.rate != previous.rate && !config.is_shard() {
            pipeline.rate_limiter = RateLimiter::new(settings.rate, now);
            if let Some(share) = pipeline.assignment.ownership.get_share() {
                pipeline.rate_limiter.set_share(share, now);
            }
        }
        if (settings.poll, settings.max_delay) != (previous.poll, previous.max_delay) {
            let limit = now + settings.poll;
            self.scheduler.limit_delays(settings.max_delay, limit);
            if let Some(due_scheduler) = &mut self.due_scheduler {
                due_scheduler.limit_delays(limit);
            }
        }
        pipeline.retry_policy = RetryPolicy::new(settings, config.seed);
        pipeline.page_sizer.apply_settings(settings);
        for (_, row) in pipeline.queue.iter_rows_mut() {
            // A row has a lower limit after a crash, or in a part of a batch that has failed.
            if row.batch_limit > settings.batch_size
                || (row.batch_limit == previous.batch_size && row.crash_count == 0)
            {
                row.batch_limit = settings.batch_size;
            }
        }
        // The leader plans its rounds again.
        pipeline.assignment.revision += 1;
        pipeline.wakeups.driver = true;
        pipeline.wake_all_executors();
    }

    /// Call once new reads use another `from_key` or `to_key`.
    pub fn handle_key_range_change(&mut self, now: Instant) {
        self.pipeline.config.settings.key_range_revision += 1;
        self.pipeline.drop_queued_rows(now);
    }
}
