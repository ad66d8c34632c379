//! Makes the weights and reservations of tasks hold across the top groups, of which processes and containers each have
//! their own.
//!
//! Invariant: all that is written follows from what the groups below hold, so the keeper and any agent may do it at any
//! time. No top group weighs more than the kernel's default, so the machine's other services keep their share.

use std::path::Path;

use super::{Cgroup, PARENT, ROOT, children, number, set, sum_of_children};

/// The top group of containers, where the engine makes their groups.
pub const CONTAINERS: &str = "tarpan-containers";
/// The same, where systemd does.
pub const CONTAINERS_SLICE: &str = "tarpan.slice";
const TOPS: [&str; 3] = [PARENT, CONTAINERS, CONTAINERS_SLICE];

/// How a version of cgroups writes CPU weights.
struct WeightScale {
    file: &'static str,
    least: u64,
    default: u64,
}

const SHARES: WeightScale = WeightScale { file: "cpu.shares", least: 2, default: 1024 };
const WEIGHT: WeightScale = WeightScale { file: "cpu.weight", least: 1, default: 100 };

/// To be called when a task has come or gone.
pub fn balance() {
    if let Some(root) = ROOT.as_ref() {
        root.balance();
    }
}

impl Cgroup {
    fn balance(&self) {
        match self {
            Self::V1 { cpu: None, .. } => {}
            Self::V1 { cpu: Some(root), .. } => balance_weights(root, &SHARES),
            Self::V2(root) => {
                balance_weights(root, &WEIGHT);
                TOPS.iter().for_each(|top| pass_reservations_up(&root.join(top)));
            }
        }
    }
}

/// The kernel protects no more of a group's memory than of its parent's.
pub(super) fn pass_reservations_up(group: &Path) {
    set_if_changed(group, "memory.low", sum_of_children(group, "memory.low"));
}

fn balance_weights(root: &Path, scale: &WeightScale) {
    let tops = TOPS.map(|top| root.join(top));
    // With one kind of task there is nothing to compare, and its groups need not be read.
    let is_mixed = tops.iter().filter(|top| children(top).next().is_some()).count() > 1;
    let sums = tops.each_ref().map(|top| if is_mixed { sum_of_children(top, scale.file) } else { 0 });
    for (top, weight) in tops.iter().zip(in_proportion(sums, scale)) {
        set_if_changed(top, scale.file, weight);
    }
}

/// The largest sum gets the default weight, as does a group without tasks.
fn in_proportion(sums: [u64; 3], scale: &WeightScale) -> [u64; 3] {
    let most = sums.into_iter().max().unwrap_or(0);
    sums.map(|sum| match sum {
        0 => scale.default,
        _ => ((sum * scale.default + most / 2) / most).max(scale.least),
    })
}

fn set_if_changed(group: &Path, file: &str, value: u64) {
    if number(group, file).is_some_and(|old| old != value) {
        let _ = set(group, file, Some(value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn top_groups_weigh_as_their_tasks_do_and_no_more_than_the_default() {
        assert_eq!(in_proportion([100, 4000, 0], &SHARES), [26, 1024, 1024]);
        assert_eq!(in_proportion([300, 0, 150], &WEIGHT), [100, 100, 50]);
        assert_eq!(in_proportion([2, 262_144, 0], &SHARES), [2, 1024, 1024]);
        assert_eq!(in_proportion([0; 3], &WEIGHT), [100; 3]);
    }

    #[test]
    fn on_version_2_weights_and_reservations_reach_the_top() {
        let root = tarpan_testkit::Scratch::new();
        for (group, weight, low) in [
            ("tarpan", 1, 0),
            ("tarpan/@a", 30, 4096),
            ("tarpan/@b", 10, 8192),
            ("tarpan.slice", 1, 0),
            ("tarpan.slice/tarpan-a.slice", 160, 4096),
        ] {
            root.write(format!("{group}/cpu.weight"), format!("{weight}\n"));
            root.write(format!("{group}/memory.low"), format!("{low}\n"));
        }
        Cgroup::V2(root.path().into()).balance();
        let of = |top| ["cpu.weight", "memory.low"].map(|file| number(&root.join(top), file).unwrap());
        assert_eq!([of("tarpan"), of("tarpan.slice")], [[25, 12_288], [100, 4096]]);
    }
}
