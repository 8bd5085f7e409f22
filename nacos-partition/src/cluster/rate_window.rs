//! A node's mean rate on one job, from which `status` computes the time left.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(30);

/// The times at which the number of done rows was seen to change. The rate stays the same between
/// them, so that it does not make an idle node write its report.
#[derive(Default)]
pub(super) struct RateWindow(VecDeque<(Instant, u64)>);

impl RateWindow {
    /// Returns the rows done per second over the last [`WINDOW`], or since the previous change.
    pub fn add_sample(&mut self, done_count: u64, now: Instant) -> f64 {
        if self.0.back().is_none_or(|(_, count)| *count != done_count) {
            self.0.push_back((now, done_count));
            while self.0.len() > 2 && now - self.0[0].0 > WINDOW {
                self.0.pop_front();
            }
        }
        let [(start, first), (end, last)] = [self.0[0], self.0[self.0.len() - 1]];
        match end > start {
            true => (last - first) as f64 / (end - start).as_secs_f64(),
            false => 0.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rate_is_constant_between_changes_and_excludes_earlier_idle_time() {
        let (start, mut window) = (Instant::now(), RateWindow::default());
        let mut add_sample =
            |second, count| window.add_sample(count, start + Duration::from_secs(second));
        assert_eq!(add_sample(0, 0), 0.0);
        assert_eq!(add_sample(2, 100), 50.0);
        assert_eq!(add_sample(3, 100), 50.0);
        assert_eq!(add_sample(4, 120), 30.0);
        assert_eq!(add_sample(104, 130), 0.1);
        assert_eq!(add_sample(105, 170), 40.0);
    }
}
