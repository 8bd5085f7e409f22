//! A line fitted to a job's recent backlog counts: their trend, and a steady value for estimates.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Count;

const WINDOW: Duration = Duration::from_secs(30);
/// Counts over a shorter time give no trend.
const MIN_SPAN: Duration = Duration::from_secs(3);
/// The line lags after a real jump, so it may differ from the latest estimate by only this part.
const MAX_CORRECTION: f64 = 0.05;
/// A smaller backlog, or one that is counted more often, is shown as it was counted.
const MIN_EXTRAPOLATED_ROWS: u64 = 1_000;
const MIN_EXTRAPOLATED_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct BacklogTrend(VecDeque<(Instant, f64)>);

impl BacklogTrend {
    pub fn add_count(&mut self, count: Count, now: Instant) {
        self.0.retain(|(at, _)| now - *at <= WINDOW);
        match count {
            Count::Exact(rows) | Count::Estimate(rows) => self.0.push_back((now, rows as f64)),
            Count::AtLeast(_) | Count::Unknown => self.0.clear(),
        }
    }

    /// The change of the backlog, in rows per second.
    pub fn get_slope(&self) -> Option<f64> {
        let (slope, _) = self.fit_line(self.0.back()?.0)?;
        // Adding 0 turns -0.0 into 0.0.
        Some((slope * 10.0).round() / 10.0 + 0.0)
    }

    /// Replaces `latest`, if it is an estimate, with the value of the line at `now`.
    pub fn smooth_count(&self, latest: Count, now: Instant) -> Count {
        match (latest, self.fit_line(now)) {
            (Count::Estimate(rows), Some((_, value))) => {
                let (rows, limit) = (rows as f64, rows as f64 * MAX_CORRECTION);
                Count::Estimate(value.clamp(rows - limit, rows + limit).round() as u64)
            }
            _ => latest,
        }
    }

    /// Advances `latest`, if it is exact, along the trend to `now`, where counts are too far apart to be steady.
    pub fn extrapolate_count(&self, latest: Count, now: Instant) -> Count {
        let mut times = self.0.iter().rev().map(|(time, _)| *time);
        let (Count::Exact(rows @ MIN_EXTRAPOLATED_ROWS..), Some(last), Some(previous)) =
            (latest, times.next(), times.next())
        else {
            return latest;
        };
        match self.get_slope() {
            Some(slope) if slope != 0.0 && last - previous >= MIN_EXTRAPOLATED_INTERVAL => {
                let change = slope * (now - last).as_secs_f64();
                Count::Estimate((rows as f64 + change).round() as u64)
            }
            _ => latest,
        }
    }

    /// The slope of the least-squares line, and its value at `now`.
    fn fit_line(&self, now: Instant) -> Option<(f64, f64)> {
        if self.0.back()?.0 - self.0.front()?.0 < MIN_SPAN {
            return None;
        }
        let get_mean = |term: &dyn Fn(f64, f64) -> f64| {
            let terms = self
                .0
                .iter()
                .map(|(at, rows)| term(-(now - *at).as_secs_f64(), *rows));
            terms.sum::<f64>() / self.0.len() as f64
        };
        let (mean_time, mean_rows) = (get_mean(&|time, _| time), get_mean(&|_, rows| rows));
        let slope = get_mean(&|time, rows| (time - mean_time) * (rows - mean_rows))
            / get_mean(&|time, _| (time - mean_time).powi(2));
        Some((slope, mean_rows - slope * mean_time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noisy_estimates_give_steady_value_and_slope() {
        let (start, mut trend) = (Instant::now(), BacklogTrend::default());
        for second in 0..60 {
            let (now, expected) = (start + Duration::from_secs(second), 100_000 - 40 * second);
            let count = Count::Estimate(expected - 900 + second % 2 * 1800);
            trend.add_count(count, now);
            assert_eq!(trend.get_slope().is_some(), second >= 3);
            if second >= 30 {
                let rows = trend.smooth_count(count, now).get_rows().unwrap();
                assert!(rows.abs_diff(expected) < 100, "{rows} at {second}");
                assert_eq!(trend.get_slope(), Some(-40.0));
            }
        }
    }

    #[test]
    fn exact_counts_that_are_cached_fall_steadily() {
        let (start, mut trend) = (Instant::now(), BacklogTrend::default());
        let mut latest = Count::Unknown;
        for second in 0..60 {
            let (now, rows) = (start + Duration::from_secs(second), 25_000 - 40 * second);
            if second % 10 == 0 {
                latest = Count::Exact(rows);
                trend.add_count(latest, now);
            }
            let expected = if second < 10 {
                latest
            } else {
                Count::Estimate(rows)
            };
            assert_eq!(trend.extrapolate_count(latest, now), expected);
        }
    }

    #[test]
    fn exact_counts_and_large_jumps_are_not_smoothed_away() {
        let (start, mut trend) = (Instant::now(), BacklogTrend::default());
        let now = start + Duration::from_secs(20);
        for second in 0..20 {
            trend.add_count(Count::Exact(0), start + Duration::from_secs(second));
        }
        trend.add_count(Count::Estimate(100_000), now);
        assert_eq!(
            trend.smooth_count(Count::Estimate(100_000), now),
            Count::Estimate(95_000)
        );
        assert_eq!(trend.smooth_count(Count::Exact(7), now), Count::Exact(7));
        trend.add_count(Count::Unknown, now);
        assert_eq!(trend.get_slope(), None);
    }
}
