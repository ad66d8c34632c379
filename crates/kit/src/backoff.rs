//! Delays between retries: growing, capped, and spread so that many callers do not retry together.

use std::time::Duration;

/// Capped exponential backoff with jitter.
///
/// Jitter is applied after the cap, so delays stay spread however long the failure lasts.
/// The default starts at 3 s and grows by a fifth each time, up to 2 min, ±10 %.
///
/// ```
/// use std::time::Duration;
/// use tarpan_kit::Backoff;
///
/// let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(3)).with_jitter(0.0);
/// assert_eq!([(); 4].map(|()| backoff.next_delay().as_secs()), [1, 2, 3, 3]);
/// backoff.reset();
/// assert_eq!(backoff.next_delay().as_secs(), 1);
/// ```
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    cap: Duration,
    factor: f64,
    jitter: f64,
    failures: u32,
}

impl Backoff {
    /// Starts at `first` and doubles up to `cap`, ±10 %.
    pub const fn new(first: Duration, cap: Duration) -> Self {
        Self { first, cap, factor: 2.0, jitter: 0.1, failures: 0 }
    }

    /// Sets the growth per failure. Less than 1 counts as 1.
    #[must_use]
    pub const fn with_factor(mut self, factor: f64) -> Self {
        self.factor = factor.max(1.0);
        self
    }

    /// Sets the fraction, from 0 to 1, by which a delay may be shorter or longer.
    #[must_use]
    pub const fn with_jitter(mut self, share: f64) -> Self {
        self.jitter = if share > 0.0 { share.min(1.0) } else { 0.0 };
        self
    }

    /// Counts a failure and returns how long to wait before the next attempt.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.delay(self.failures);
        self.failures = self.failures.saturating_add(1);
        delay
    }

    /// The delay after failure number `earlier_failures + 1`, for callers that keep their own count.
    pub fn delay(&self, earlier_failures: u32) -> Duration {
        let growth = self.factor.powf(earlier_failures.into()).min(f64::MAX);
        let capped = (self.first.as_secs_f64() * growth).min(self.cap.as_secs_f64());
        let spread = 1.0 + self.jitter * (2.0 * fastrand::f64() - 1.0);
        Duration::try_from_secs_f64(capped * spread).unwrap_or(self.cap)
    }

    /// Forgets the failures so far.
    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_secs(3), Duration::from_secs(120)).with_factor(1.2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_reaches_its_cap_at_the_22nd_failure() {
        let backoff = Backoff::default().with_jitter(0.0);
        assert_eq!(backoff.delay(0), Duration::from_secs(3));
        assert!(backoff.delay(20) < Duration::from_secs(120));
        assert_eq!(backoff.delay(21), Duration::from_secs(120));
    }

    #[test]
    fn jitter_still_spreads_delays_at_the_cap() {
        fastrand::seed(1);
        let delays: Vec<f64> = (0..200).map(|_| Backoff::default().delay(u32::MAX).as_secs_f64()).collect();
        assert!(delays.iter().all(|delay| (108.0..=132.0).contains(delay)));
        assert!(delays.iter().any(|delay| *delay < 112.0) && delays.iter().any(|delay| *delay > 128.0));
    }

    #[test]
    fn extreme_settings_give_a_delay() {
        assert_eq!(Backoff::new(Duration::ZERO, Duration::MAX).delay(u32::MAX), Duration::ZERO);
        let odd = Backoff::new(Duration::MAX, Duration::MAX).with_factor(f64::NAN).with_jitter(f64::NAN);
        assert_eq!(odd.delay(9), Duration::MAX);
    }
}
