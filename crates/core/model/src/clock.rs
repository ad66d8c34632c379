//! Distinguishes elapsed time from a step of the wall clock.
//!
//! Stored times are wall times, so that people can read them, but they are counted from a machine's uptime, which
//! nobody can set. An [`Anchor`] ties the two together. When the wall clock is stepped, whoever owns stored times moves
//! them and their anchor by the step, in one change. Invariant: the distance from a stored time to the present is the
//! time that has passed since.

use std::{fs, sync::LazyLock};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::{
    Index,
    time::{Nanos, Timestamp},
};

/// A smaller difference between two clocks is left alone.
pub const TOLERANCE: Nanos = Nanos::seconds(1);
const KEPT_STEPS: usize = 64;

/// One run of one machine. Uptimes can be compared only within it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Boot(pub u64);

static THIS_BOOT: LazyLock<Boot> = LazyLock::new(|| {
    let Ok(id) = fs::read("/proc/sys/kernel/random/boot_id") else { return Boot(fastrand::u64(1..)) };
    // A time namespace has an uptime of its own.
    let offsets = fs::read("/proc/self/timens_offsets").unwrap_or_default();
    // FNV-1a, since the value is stored and must be the same in every release.
    let mix = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    Boot(id.iter().chain(&offsets).fold(0xcbf2_9ce4_8422_2325, mix))
});

/// A machine's clocks at one moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reading {
    pub boot: Boot,
    pub uptime: Nanos,
    pub wall: Timestamp,
}

/// How long this machine has been up, with the time for which it was suspended. Not for decisions, which get the time
/// as an argument.
pub fn uptime() -> Nanos {
    let time = clock_gettime(ClockId::Boottime);
    Nanos::seconds(time.tv_sec) + Nanos(time.tv_nsec)
}

impl Reading {
    /// Not for decisions, which get the time as an argument.
    pub fn now() -> Self {
        loop {
            let (before, wall, uptime) = (uptime(), Timestamp::now(), uptime());
            // A pause between two clocks would look like a step.
            if uptime - before < Nanos::millis(50) {
                return Self { boot: *THIS_BOOT, uptime, wall };
            }
        }
    }

    pub fn anchor(&self) -> Anchor {
        Anchor { boot: self.boot, origin: self.wall - self.uptime }
    }
}

/// When a machine booted, by the wall clock that some stored times were taken from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Anchor {
    pub boot: Boot,
    pub origin: Timestamp,
}

impl Anchor {
    /// How far the wall clock has been set since. `None` on another machine, or after a reboot.
    pub fn step_to(&self, reading: &Reading) -> Option<Nanos> {
        (self.boot == reading.boot).then(|| beyond_tolerance(reading.anchor().origin - self.origin))
    }

    /// The present, as the stored times count it.
    pub fn time(&self, reading: &Reading) -> Timestamp {
        if self.boot == reading.boot { self.origin + reading.uptime } else { reading.wall }
    }
}

/// Zero for a difference that is too small to be a step.
pub fn beyond_tolerance(difference: Nanos) -> Nanos {
    if difference.0.saturating_abs() < TOLERANCE.0 { Nanos::ZERO } else { difference }
}

/// The clock of a cluster's stored times, which is its leader's.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Clock {
    pub anchor: Anchor,
    /// When this record was written.
    pub noted_at: Timestamp,
    /// The latest few, oldest first.
    steps: Vec<ClockStep>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
struct ClockStep {
    index: Index,
    by: Nanos,
}

impl Clock {
    /// The present, as the stored times count it. Not for decisions, which get the time as an argument.
    pub fn now(&self) -> Timestamp {
        self.anchor.time(&Reading::now())
    }

    pub fn note_step(&mut self, index: Index, by: Nanos) {
        if self.steps.len() >= KEPT_STEPS {
            // Rows between the two oldest steps are then corrected by both.
            let oldest = self.steps.remove(0);
            self.steps[0].by = self.steps[0].by + oldest.by;
        }
        self.steps.push(ClockStep { index, by });
    }

    pub fn has_stepped_since(&self, index: Index) -> bool {
        self.steps.last().is_some_and(|step| step.index > index)
    }

    /// A time that was written at `index` and not moved since, by the present clock.
    pub fn corrected(&self, time: Timestamp, index: Index) -> Timestamp {
        self.steps.iter().rev().take_while(|step| step.index > index).fold(time, |time, step| time + step.by)
    }
}

/// A follower's estimate of the leader's clock: bounds on its own machine's [`Anchor::origin`] by that clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ClockEstimate {
    pub earliest: Timestamp,
    pub latest: Timestamp,
}

impl ClockEstimate {
    /// The leader's clock showed `time` at some moment between two uptimes of this machine.
    pub fn of(time: Timestamp, from: Nanos, until: Nanos) -> Self {
        Self { earliest: time - until, latest: time - from }
    }

    /// The intersection of both. If they disagree, the leader's clock has changed and the newer one counts.
    pub fn narrowed(self, newer: Self) -> Self {
        let both = Self { earliest: self.earliest.max(newer.earliest), latest: self.latest.min(newer.latest) };
        if both.earliest <= both.latest { both } else { newer }
    }

    /// By how much, at least, this machine's wall clock is ahead of the leader's.
    pub fn skew(&self, reading: &Reading) -> Nanos {
        let own = reading.anchor().origin;
        beyond_tolerance(own - own.min(self.latest).max(self.earliest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(uptime: i64, wall: i64) -> Reading {
        Reading { boot: Boot(1), uptime: Nanos::seconds(uptime), wall: Timestamp::from_unix_seconds(wall) }
    }

    #[test]
    fn a_step_is_distinguished_from_elapsed_time_within_one_boot() {
        let anchor = reading(10, 1010).anchor();
        assert_eq!(anchor.step_to(&reading(500, 1500)), Some(Nanos::ZERO));
        assert_eq!(anchor.step_to(&reading(500, 1200)), Some(Nanos::seconds(-300)));
        assert_eq!(anchor.time(&reading(500, 1200)).unix_seconds(), 1500);
        assert_eq!(anchor.step_to(&Reading { boot: Boot(2), ..reading(500, 1200) }), None);
    }

    #[test]
    fn a_time_is_corrected_by_the_steps_after_it_even_once_they_are_merged() {
        let mut clock = Clock::default();
        (1..=100).for_each(|index| clock.note_step(index * 10, Nanos(1)));
        assert_eq!([5, 985, 1000].map(|index| clock.corrected(Timestamp(0), index).0), [100, 2, 0]);
    }

    #[test]
    fn estimates_narrow_until_one_disagrees() {
        let seen = |time, from, until| {
            ClockEstimate::of(Timestamp::from_unix_seconds(time), Nanos::seconds(from), Nanos::seconds(until))
        };
        let vague = seen(1100, 0, 100);
        assert_eq!(vague.skew(&reading(200, 1250)), Nanos::ZERO);
        let sharp = vague.narrowed(seen(1150, 150, 150));
        assert_eq!(sharp.narrowed(vague).skew(&reading(200, 1250)), Nanos::seconds(50));
        assert_eq!(sharp.narrowed(seen(5000, 160, 160)).skew(&reading(200, 1250)), Nanos::seconds(-3790));
    }
}
