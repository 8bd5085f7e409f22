//! Exponential back-off, for every retry in the library.

use std::time::Duration;

/// A delay that doubles with each consecutive failure, from `first` up to `max`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Backoff {
    pub first: Duration,
    pub max: Duration,
}

impl Backoff {
    /// For a database operation that failed.
    pub const DATABASE: Self = Self::new(Duration::from_millis(20), Duration::from_secs(1));

    pub const fn new(first: Duration, max: Duration) -> Self {
        Self { first, max }
    }

    /// The delay after `failure_count` consecutive failures, which is zero after none.
    pub fn get_delay(self, failure_count: u32) -> Duration {
        let Some(exponent) = failure_count.checked_sub(1) else {
            return Duration::ZERO;
        };
        let seconds = self.first.as_secs_f64() * 2f64.powi(exponent.min(63) as i32);
        Duration::from_secs_f64(seconds.min(self.max.as_secs_f64()))
    }

    /// Subtracts a random part of up to a half, so that rows that failed together are spread out.
    pub fn get_jittered_delay(self, failure_count: u32, random: &mut fastrand::Rng) -> Duration {
        self.get_delay(failure_count)
            .mul_f64(1.0 - random.f64() / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delay_doubles_up_to_max() {
        let delays = [0, 1, 2, 3, 7, u32::MAX].map(|n| Backoff::DATABASE.get_delay(n).as_millis());
        assert_eq!(delays, [0, 20, 40, 80, 1000, 1000]);
    }

    #[test]
    fn jitter_subtracts_at_most_half() {
        let mut random = fastrand::Rng::with_seed(1);
        let draw_delay = |_| {
            Backoff::DATABASE
                .get_jittered_delay(9, &mut random)
                .as_millis()
        };
        let delays: Vec<u128> = (0..200).map(draw_delay).collect();
        assert!(delays.iter().all(|delay| (500..=1000).contains(delay)));
        assert!(delays.iter().any(|delay| *delay < 600));
    }
}
