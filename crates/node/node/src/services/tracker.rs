//! Turns the outcomes of one check into its status, its interval and its restarts. Times count from its first run.
//!
//! Until a new check first passes it runs more often than its interval, so a service is found as soon as it is up.

use std::time::Duration;

use tarpan_model::job::{Check, CheckType};
use tarpan_model::service::CheckStatus;

const LEAST_INTERVAL: Duration = Duration::from_millis(10);
const DEFAULT_INTERVAL: Duration = Duration::from_secs(10);
/// For this long after its first run, a failure is taken to mean that the service is still starting.
const STARTING: Duration = Duration::from_secs(1);

pub(super) struct CheckTracker<'a> {
    check: &'a Check,
    pub status: CheckStatus,
    is_warming_up: bool,
    passes: u32,
    failures: u32,
    grace_from: Duration,
    failing_since: Option<Duration>,
}

impl<'a> CheckTracker<'a> {
    pub fn new(check: &'a Check, status: CheckStatus) -> Self {
        let is_warming_up = status != CheckStatus::Passing;
        Self { check, status, is_warming_up, passes: 0, failures: 0, grace_from: Duration::ZERO, failing_since: None }
    }

    fn interval(&self) -> Duration {
        if self.check.interval.0 > 0 { self.check.interval.to_std().max(LEAST_INTERVAL) } else { DEFAULT_INTERVAL }
    }

    /// How long to wait after a run that ended at `now`.
    pub fn pause(&self, now: Duration) -> Duration {
        let least = if self.check.kind == CheckType::Script { 10 * LEAST_INTERVAL } else { LEAST_INTERVAL / 2 };
        if self.is_warming_up { (now / 4).max(least).min(self.interval()) } else { self.interval() }
    }

    /// Records an outcome, and returns whether `check_restart` is due.
    pub fn record(&mut self, outcome: CheckStatus, now: Duration) -> bool {
        if outcome == CheckStatus::Critical {
            if self.is_warming_up && now < STARTING.min(self.interval()) {
                return false;
            }
            (self.passes, self.failures) = (0, self.failures.saturating_add(1));
            let Check { failures_before_critical, failures_before_warning, .. } = *self.check;
            if self.failures >= failures_before_critical {
                self.status = CheckStatus::Critical;
            } else if failures_before_warning > 0 && self.failures >= failures_before_warning && !self.is_warming_up {
                self.status = CheckStatus::Warning;
            }
        } else {
            (self.passes, self.failures, self.is_warming_up) = (self.passes.saturating_add(1), 0, false);
            if self.passes >= self.check.success_before_passing {
                self.status = outcome;
            }
        }
        self.is_restart_due(now)
    }

    /// Measured in time, as `limit` intervals, so the extra runs of a new check do not bring a restart sooner.
    fn is_restart_due(&mut self, now: Duration) -> bool {
        let Some(restart) = self.check.check_restart.as_ref().filter(|restart| restart.limit > 0) else { return false };
        let is_failing =
            self.status == CheckStatus::Critical || (self.status == CheckStatus::Warning && !restart.ignore_warnings);
        if !is_failing || now < self.grace_from.saturating_add(restart.grace.to_std()) {
            self.failing_since = None;
            return false;
        }
        let is_due = now - *self.failing_since.get_or_insert(now) >= self.interval().saturating_mul(restart.limit - 1);
        if is_due {
            (self.grace_from, self.failing_since) = (now, None);
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use tarpan_model::job::CheckRestart;
    use tarpan_model::time::Nanos;

    use super::*;

    /// One outcome every ten seconds, as letters. A capital status means that a restart was due.
    fn statuses(check: Check, outcomes: &str) -> String {
        let check = Check { interval: Nanos::seconds(10), ..check };
        let mut tracker = CheckTracker::new(&check, CheckStatus::Pending);
        let all = [
            ('p', CheckStatus::Passing),
            ('w', CheckStatus::Warning),
            ('c', CheckStatus::Critical),
            ('-', CheckStatus::Pending),
        ];
        let step = |(outcome, turn): (char, u64)| {
            let restart = tracker
                .record(all.iter().find(|(letter, _)| *letter == outcome).unwrap().1, Duration::from_secs(10 * turn));
            let letter = all.iter().find(|(_, status)| *status == tracker.status).unwrap().0;
            if restart { letter.to_ascii_uppercase() } else { letter }
        };
        outcomes.chars().zip(0..).map(step).collect()
    }

    #[test]
    fn thresholds_count_outcomes_in_a_row() {
        assert_eq!(statuses(Check::default(), "ccpwcp"), "-cpwcp");
        let with_thresholds = Check {
            success_before_passing: 2,
            failures_before_warning: 2,
            failures_before_critical: 3,
            ..Check::default()
        };
        assert_eq!(statuses(with_thresholds, "ppcpcccpp"), "-ppppwccp");
    }

    #[test]
    fn a_restart_needs_the_limit_after_the_grace() {
        let restarting = |ignore_warnings| Check {
            check_restart: Some(CheckRestart { limit: 2, grace: Nanos::seconds(20), ignore_warnings }),
            ..Check::default()
        };
        assert_eq!(statuses(restarting(false), "ccccccc"), "-ccCccC");
        assert_eq!(statuses(restarting(false), "ppcpww"), "ppcpwW");
        assert_eq!(statuses(restarting(true), "ppwwcc"), "ppwwcC");
    }

    #[test]
    fn a_new_check_runs_more_often_until_it_first_passes() {
        let check = Check { interval: Nanos::seconds(10), ..Check::default() };
        let mut tracker = CheckTracker::new(&check, CheckStatus::Pending);
        assert_eq!([0, 400, 90_000].map(|at| tracker.pause(Duration::from_millis(at)).as_millis()), [5, 100, 10_000]);
        tracker.record(CheckStatus::Passing, Duration::ZERO);
        assert_eq!(tracker.pause(Duration::ZERO), Duration::from_secs(10));
    }
}
