//! Applies a task's restart policy. Knows nothing of clocks or processes.

use serde::{Deserialize, Serialize};
use tarpan_model::job::{RestartMode, RestartPolicy};
use tarpan_model::time::{Nanos, Timestamp};

/// Each restart is work for the node and the servers, so only this many per interval may have less than
/// [`LEAST_LATER_DELAY`].
const QUICK_RESTARTS: u32 = 10;
const LEAST_LATER_DELAY: Nanos = Nanos::seconds(1);

/// The restarts used up in the policy's present interval.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Attempts {
    since: Timestamp,
    count: u32,
}

/// Why a task that has failed is not restarted. The texts are those of its event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NoRestart {
    #[error("Policy allows no restarts")]
    NotAllowed,
    #[error("Exceeded allowed attempts {attempts} in interval {interval} and mode is \"fail\"")]
    AttemptsExceeded { attempts: u32, interval: Nanos },
    #[error("Error was unrecoverable")]
    Unrecoverable,
    #[error("This node cannot run it now")]
    Displaced,
}

impl Attempts {
    /// Applies a step of the clock.
    pub fn shift(&mut self, step: Nanos) {
        self.since = self.since + step;
    }

    /// Why [`Self::next`] has just given a delay.
    pub fn reason(&self, policy: &RestartPolicy) -> &'static str {
        if self.count <= policy.attempts {
            "Restart within policy"
        } else {
            "Exceeded allowed attempts, applying a delay"
        }
    }

    /// Counts a failure, and gives the delay before the next start or the reason for none.
    /// `jitter`, from 0 to 1, adds up to a quarter to the policy's delay.
    pub fn next(&mut self, policy: &RestartPolicy, now: Timestamp, jitter: f64) -> Result<Nanos, NoRestart> {
        if self.count == 0 || now >= self.since + policy.interval {
            *self = Self { since: now, count: 0 };
        }
        self.count = self.count.saturating_add(1);
        let delay = policy.delay + Nanos((policy.delay.0 as f64 * jitter / 4.0) as i64);
        let delay = if self.count > QUICK_RESTARTS { delay.max(LEAST_LATER_DELAY) } else { delay };
        match policy.mode {
            _ if self.count <= policy.attempts => Ok(delay),
            RestartMode::Delay => Ok((self.since + policy.interval - now).max(delay)),
            RestartMode::Fail if policy.attempts == 0 => Err(NoRestart::NotAllowed),
            RestartMode::Fail => {
                Err(NoRestart::AttemptsExceeded { attempts: policy.attempts, interval: policy.interval })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answers(attempts: u32, mode: RestartMode, failures: &[i64]) -> Vec<String> {
        let policy = RestartPolicy {
            attempts,
            interval: Nanos::seconds(60),
            delay: Nanos::seconds(4),
            mode,
            render_templates: false,
        };
        let mut used = Attempts::default();
        let answer = |at: &i64| {
            used.next(&policy, Timestamp::from_unix_seconds(*at), 1.0)
                .map_or_else(|why| why.to_string(), |delay| delay.to_string())
        };
        failures.iter().map(answer).collect()
    }

    #[test]
    fn attempts_are_counted_per_interval() {
        let exceeded = "Exceeded allowed attempts 2 in interval 1m0s and mode is \"fail\"";
        assert_eq!(answers(2, RestartMode::Fail, &[100, 110, 120]), ["5s", "5s", exceeded]);
        assert_eq!(answers(2, RestartMode::Fail, &[100, 110, 160, 170, 180]), ["5s", "5s", "5s", "5s", exceeded]);
        assert_eq!(answers(0, RestartMode::Fail, &[100]), ["Policy allows no restarts"]);
    }

    #[test]
    fn restarts_without_a_delay_do_not_become_a_busy_loop() {
        let policy = RestartPolicy { attempts: u32::MAX, interval: Nanos::seconds(5), ..RestartPolicy::default() };
        let (mut used, mut now, mut restarts) = (Attempts::default(), Timestamp(0), 0);
        while now < Timestamp::from_unix_seconds(60) && restarts < 1000 {
            (now, restarts) = (now + used.next(&policy, now, 0.0).unwrap(), restarts + 1);
        }
        assert_eq!(restarts, 180);
    }

    #[test]
    fn delay_mode_waits_out_the_interval() {
        assert_eq!(answers(1, RestartMode::Delay, &[100, 110, 161, 220]), ["5s", "50s", "5s", "5s"]);
    }
}
