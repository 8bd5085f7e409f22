//! Integrates the density of matching rows over a range of keys, from a few samples.

/// The range is divided in at least this many strata, and as many intervals are then bisected.
const INTERVAL_COUNT: u128 = 16;

struct Sample {
    position: i128,
    /// For each part of the count, its matching rows per possible key.
    densities: Vec<f64>,
}

pub(super) struct CountEstimator {
    pending_positions: Vec<i128>,
    bisection_count: u128,
    /// In the order of their positions.
    samples: Vec<Sample>,
}

impl CountEstimator {
    /// The positions between `first` and `last` stay the same while those two move. Otherwise
    /// each insert would draw new samples, and with them a new sampling error.
    pub fn new(first: i128, last: i128) -> Self {
        let width = (last.abs_diff(first) / (2 * INTERVAL_COUNT)).next_power_of_two();
        let width = width.cast_signed();
        // An offset in each stratum keeps a periodic backlog from aliasing.
        let get_position = |stratum: i128| {
            let hash = xxhash_rust::xxh64::xxh64(&stratum.to_le_bytes(), 0);
            stratum * width + (width as f64 * (hash as f64 / u64::MAX as f64)) as i128
        };
        let strata = first.div_euclid(width)..=last.div_euclid(width);
        let inner = strata
            .map(get_position)
            .filter(|it| first < *it && *it < last);
        Self {
            pending_positions: inner.chain([first, last]).collect(),
            bisection_count: 0,
            samples: Vec::new(),
        }
    }

    /// A backlog is mostly one range of keys, and bisection converges on its bounds.
    pub fn poll_position(&mut self) -> Option<i128> {
        if let Some(position) = self.pending_positions.pop() {
            return Some(position);
        }
        let get_error = |[a, b]: &[Sample; 2]| {
            let differences = a
                .densities
                .iter()
                .zip(&b.densities)
                .map(|(a, b)| (a - b).abs());
            (b.position - a.position - 1) as f64 * differences.sum::<f64>()
        };
        let intervals = self.samples.array_windows();
        let worst = intervals.max_by(|a, b| get_error(a).total_cmp(&get_error(b)))?;
        self.bisection_count += 1;
        (self.bisection_count <= INTERVAL_COUNT && get_error(worst) >= 1.0)
            .then(|| worst[0].position.midpoint(worst[1].position))
    }

    pub fn add_sample(&mut self, position: i128, densities: Vec<f64>) {
        let index = self.samples.partition_point(|it| it.position < position);
        self.samples.insert(
            index,
            Sample {
                position,
                densities,
            },
        );
    }

    /// The number of rows of the part at `index`.
    pub fn integrate_part(&self, index: usize) -> f64 {
        let get_area = |[a, b]: &[Sample; 2]| {
            (b.position - a.position) as f64 * a.densities[index].midpoint(b.densities[index])
        };
        self.samples.array_windows().map(get_area).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimate_rows(last: i128, is_match: impl Fn(i128) -> bool) -> f64 {
        let mut estimator = CountEstimator::new(1, last);
        while let Some(position) = estimator.poll_position() {
            let match_count = (position..position + 256)
                .filter(|key| is_match(*key))
                .count();
            estimator.add_sample(position, vec![match_count as f64 / 256.0]);
        }
        estimator.integrate_part(0)
    }

    #[test]
    fn contiguous_backlog_is_estimated_within_one_sample() {
        let estimate = estimate_rows(10_000_000, |key| key > 7_600_000);
        assert!((estimate - 2_400_000.0).abs() < 256.0, "{estimate}");
    }

    #[test]
    fn scattered_backlog_has_steady_estimate_while_table_grows() {
        let is_match =
            |key: i128| xxhash_rust::xxh64::xxh64(&key.to_le_bytes(), 1).is_multiple_of(20);
        let estimates =
            Vec::from_iter((0..40).map(|second| estimate_rows(500_000 + 40 * second, is_match)));
        for [previous, estimate] in estimates.array_windows() {
            assert!((estimate - previous).abs() < 600.0, "{estimates:?}");
            assert!((estimate - 25_000.0).abs() < 3_000.0, "{estimates:?}");
        }
    }

    #[test]
    fn periodic_backlog_does_not_alias() {
        let estimate = estimate_rows(1 << 24, |key| key % 8192 < 4096);
        assert!(
            (estimate / f64::from(1 << 23) - 1.0).abs() < 0.3,
            "{estimate}"
        );
    }
}
