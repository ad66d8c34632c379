//! How long a failed allocation waits for its replacement, and what the replacement remembers of it.

use tarpan_model::{
    alloc::{AllocRecord, Reschedule},
    job::{DelayFunction, ReschedulePolicy},
    time::{Nanos, Timestamp},
    validate::MOST_RESCHEDULES,
};

/// How many earlier failures are remembered when no limit needs them counted.
const REMEMBERED: usize = 5;

/// The wait after a failure at `failed_at`, given the failures before it. A long enough run starts the series anew.
pub(super) fn delay(policy: &ReschedulePolicy, earlier: &[Reschedule], failed_at: Timestamp) -> Nanos {
    let cap = if policy.max_delay > Nanos::ZERO { policy.max_delay } else { Nanos(i64::MAX) };
    let grown = match (policy.delay_function, earlier) {
        (_, [.., last]) if failed_at - last.time > cap => Nanos::ZERO,
        (DelayFunction::Exponential, [.., last]) => last.delay + last.delay,
        (DelayFunction::Fibonacci, [.., before, last]) if before.delay <= last.delay => before.delay + last.delay,
        _ => Nanos::ZERO,
    };
    grown.min(cap).max(policy.delay)
}

/// The failures that lead to the replacement of `failed`, if it is placed `now` after a wait of `delay`.
pub(super) fn history(
    policy: &ReschedulePolicy,
    failed: &AllocRecord,
    delay: Nanos,
    now: Timestamp,
) -> Vec<Reschedule> {
    let earlier = &failed.lineage().reschedules;
    // Each replacement copies them, and a stored job may allow any number.
    let earlier = &earlier[earlier.len().saturating_sub(MOST_RESCHEDULES - 1)..];
    let first_remembered = earlier.len().saturating_sub(REMEMBERED);
    let counts = |event: &Reschedule| !policy.unlimited && now - event.time < policy.interval;
    let kept = earlier.iter().enumerate().filter(|(at, event)| *at >= first_remembered || counts(event));
    let this = Reschedule { time: now, previous_alloc: failed.id, previous_node: failed.node_id, delay };
    kept.map(|(_, event)| *event).chain([this]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The waits, in seconds, of allocations that each fail after running for one of `runs`.
    fn waits(delay_function: DelayFunction, runs: &[i64]) -> Vec<i64> {
        let (base, max_delay) = (Nanos::seconds(5), Nanos::seconds(30));
        let policy = ReschedulePolicy { delay: base, max_delay, delay_function, unlimited: true, ..Default::default() };
        let (mut alloc, mut now) = (AllocRecord::default(), Timestamp(0));
        let mut fail = |run: &i64| {
            now = now + Nanos::seconds(*run);
            let wait = delay(&policy, &alloc.lineage().reschedules, now);
            now = now + wait;
            alloc.lineage_mut().reschedules = history(&policy, &alloc, wait, now);
            assert!(alloc.lineage().reschedules.len() <= REMEMBERED + 1);
            wait.0 / Nanos::seconds(1).0
        };
        runs.iter().map(&mut fail).collect()
    }

    #[test]
    fn the_failures_that_are_counted_are_bounded() {
        let policy = ReschedulePolicy { attempts: u32::MAX, interval: Nanos(i64::MAX), ..Default::default() };
        let mut alloc = AllocRecord::default();
        alloc.lineage_mut().reschedules = vec![Reschedule::default(); 3 * MOST_RESCHEDULES];
        assert_eq!(history(&policy, &alloc, Nanos::ZERO, Timestamp(1)).len(), MOST_RESCHEDULES);
    }

    #[test]
    fn waits_grow_to_the_cap_and_start_anew_after_a_long_run() {
        let runs = [1, 1, 1, 1, 1, 1, 1, 31, 1, 1];
        assert_eq!(waits(DelayFunction::Constant, &runs), [5; 10]);
        assert_eq!(waits(DelayFunction::Exponential, &runs), [5, 10, 20, 30, 30, 30, 30, 5, 10, 20]);
        assert_eq!(waits(DelayFunction::Fibonacci, &runs), [5, 5, 10, 15, 25, 30, 30, 5, 5, 10]);
    }
}
