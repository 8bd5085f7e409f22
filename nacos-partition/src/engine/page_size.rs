//! How many rows a job reads at once: enough to keep its handlers busy, in bounded memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::model::JobSettings;

/// The most bytes of rows in one read, and about the most in the queue.
pub(crate) const PAGE_BYTES: usize = 8 << 20;

pub(super) const MAX_PAGE_ROWS: usize = 4096;

/// When more jobs than this have rows in memory, they share this many jobs' limits.
const FULL_BUDGET_JOB_COUNT: usize = 2;

/// Shared by the jobs of one node. It counts those that have rows in memory.
#[derive(Clone, Default)]
pub(crate) struct MemoryBudget(Arc<AtomicUsize>);

pub(super) struct PageSizer {
    /// Follows the speed of the handlers.
    row_count: usize,
    min_row_count: usize,
    /// Grows with each accepted outcome, so that few handlers run before a completion has worked.
    slow_start_limit: usize,
    /// For a shard, the `row_count` that any shard of its job has last reached.
    job_row_count: Arc<AtomicUsize>,
    row_bytes: usize,
    budget: MemoryBudget,
    has_reservation: bool,
    memory_divisor: usize,
}

fn compute_min_row_count(settings: &JobSettings) -> usize {
    (2 * settings.get_row_capacity()).clamp(32, MAX_PAGE_ROWS.max(settings.batch_size))
}

impl PageSizer {
    pub fn new(settings: &JobSettings, budget: MemoryBudget) -> Self {
        let row_count = compute_min_row_count(settings);
        Self {
            row_count,
            min_row_count: row_count,
            slow_start_limit: row_count,
            job_row_count: Arc::default(),
            row_bytes: 0,
            budget,
            has_reservation: false,
            memory_divisor: 1,
        }
    }

    pub fn apply_settings(&mut self, settings: &JobSettings) {
        self.min_row_count = compute_min_row_count(settings);
        self.row_count = self.row_count.max(self.min_row_count);
        self.slow_start_limit = self.slow_start_limit.max(self.min_row_count);
    }

    /// Lets a shard grow its pages at once to the size that the handler has sustained on others.
    pub fn share_row_count(&mut self, root: &Self) {
        self.job_row_count = root.job_row_count.clone();
    }

    pub fn get_page_size(&self) -> usize {
        let row_count = self
            .row_count
            .min(self.get_max_rows().max(self.min_row_count));
        row_count
            .min(self.get_max_bytes() / self.row_bytes.max(1))
            .max(1)
    }

    /// Pages below a sixteenth of the maximum would cost more time than they save memory.
    pub fn get_max_rows(&self) -> usize {
        (MAX_PAGE_ROWS / self.memory_divisor.min(16)).min(self.slow_start_limit)
    }

    /// The most rows of the current size that a page may have.
    pub fn get_row_budget(&self) -> usize {
        (self.get_max_rows()).min(self.get_max_bytes() / self.row_bytes.max(1))
    }

    pub fn get_max_bytes(&self) -> usize {
        PAGE_BYTES / self.memory_divisor
    }

    /// Call before queueing rows of about `row_bytes` each.
    pub fn reserve_memory(&mut self, row_bytes: usize) {
        let added_count = usize::from(!std::mem::replace(&mut self.has_reservation, true));
        let job_count = self.budget.0.fetch_add(added_count, Ordering::Relaxed) + added_count;
        self.row_bytes = row_bytes;
        self.memory_divisor = job_count.div_ceil(FULL_BUDGET_JOB_COUNT);
    }

    pub fn release_memory(&mut self) {
        if std::mem::take(&mut self.has_reservation) {
            self.budget.0.fetch_sub(1, Ordering::Relaxed);
        }
    }

    pub fn record_accepted_outcomes(&mut self, count: usize) {
        self.slow_start_limit = (self.slow_start_limit + 4 * count).min(MAX_PAGE_ROWS);
    }

    /// Sizes the next page by how long the queue stayed full after a full page.
    pub fn adapt_to_wait(&mut self, wait_time: Duration) {
        if wait_time < Duration::from_millis(40) {
            let job_row_count = self.job_row_count.load(Ordering::Relaxed);
            self.slow_start_limit = self.slow_start_limit.max(job_row_count);
            self.row_count = (self.row_count * 4)
                .clamp(job_row_count, self.slow_start_limit.max(self.min_row_count));
        } else if wait_time > Duration::from_millis(400) {
            self.row_count = (self.row_count / 2).max(self.min_row_count);
        } else {
            return;
        }
        self.job_row_count.store(self.row_count, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_fast_sizer(budget: &MemoryBudget) -> PageSizer {
        let mut sizer = PageSizer::new(&JobSettings::default(), budget.clone());
        sizer.record_accepted_outcomes(MAX_PAGE_ROWS);
        (0..8).for_each(|_| sizer.adapt_to_wait(Duration::ZERO));
        sizer
    }

    #[test]
    fn page_grows_only_after_outcomes_are_accepted() {
        let mut sizer = PageSizer::new(&JobSettings::default(), MemoryBudget::default());
        sizer.adapt_to_wait(Duration::ZERO);
        assert_eq!(sizer.get_page_size(), 32);
        sizer.record_accepted_outcomes(32);
        sizer.adapt_to_wait(Duration::ZERO);
        assert_eq!(sizer.get_page_size(), 128);
        sizer.adapt_to_wait(Duration::from_secs(1));
        assert_eq!(sizer.get_page_size(), 64);
    }

    #[test]
    fn shard_reaches_the_page_size_of_its_job_after_one_page() {
        let budget = MemoryBudget::default();
        let mut shard = PageSizer::new(&JobSettings::default(), budget.clone());
        shard.share_row_count(&build_fast_sizer(&budget));
        assert_eq!(shard.get_page_size(), 32);
        shard.adapt_to_wait(Duration::ZERO);
        assert_eq!(shard.get_page_size(), MAX_PAGE_ROWS);
    }

    #[test]
    fn busy_jobs_of_one_node_share_the_memory_budget() {
        let budget = MemoryBudget::default();
        let mut sizers: Vec<PageSizer> = (0..4).map(|_| build_fast_sizer(&budget)).collect();
        sizers
            .iter_mut()
            .for_each(|sizer| sizer.reserve_memory(PAGE_BYTES / 100));
        assert_eq!(
            (sizers[1].get_page_size(), sizers[3].get_page_size()),
            (100, 50)
        );
        sizers[..2].iter_mut().for_each(PageSizer::release_memory);
        sizers[3].reserve_memory(0);
        assert_eq!(sizers[3].get_page_size(), MAX_PAGE_ROWS);
    }
}
