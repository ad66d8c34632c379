//! Decides when a disk is running out, and which allocation to evict. Knows nothing of files or clocks.
//!
//! Invariant: nothing is evicted for a disk that something else has filled. Either the victim is filling it, or the
//! disk is nearly full and the excess of the victim or its environment would free enough, or the victim holds files of
//! unknown size.

use std::collections::BTreeMap;
use std::time::Duration;

use tarpan_host::{DiskCapacity, TreeSize};
use tarpan_model::id::Namespace;

const MB: u64 = 1 << 20;
/// An allocation may have a file for each 4 KiB of its `ephemeral_disk`.
const FILES_PER_MB: u64 = MB / 4096;
/// Growth matters if it would use up what is free within this time.
const HORIZON: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Resource {
    Bytes,
    Inodes,
}

impl Resource {
    fn of(self, size: TreeSize) -> u64 {
        match self {
            Self::Bytes => size.bytes,
            Self::Inodes => size.files,
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Space {
    pub bytes: DiskCapacity,
    pub inodes: DiskCapacity,
    /// A task has been refused for lack of room on it.
    pub has_refused_task: bool,
}

/// How much something has grown, and in what time.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Growth {
    pub by: TreeSize,
    pub within: Duration,
}

impl Growth {
    /// The part of it that one allocation accounts for.
    pub fn part(self, before: TreeSize, now: TreeSize) -> Self {
        let bytes = now.bytes.saturating_sub(before.bytes).min(self.by.bytes);
        Self { by: TreeSize { bytes, files: now.files.saturating_sub(before.files).min(self.by.files) }, ..self }
    }

    fn uses_up(self, resource: Resource, free: u64) -> bool {
        u128::from(resource.of(self.by)) * HORIZON.as_millis() > u128::from(free) * self.within.as_millis()
    }
}

/// What an allocation has on a disk.
#[derive(Debug, Clone)]
pub(super) struct DiskUsage {
    pub environment: Namespace,
    pub used: TreeSize,
    /// If false, `used` is a partial count.
    pub is_counted: bool,
    pub size_mb: u64,
    pub growth: Growth,
    /// It or a predecessor has been evicted, and kept its sticky data.
    pub was_evicted: bool,
    /// It has held files whose size cannot be seen, in two counts in a row.
    pub hides_files: bool,
}

impl DiskUsage {
    fn excess(&self, resource: Resource) -> u64 {
        let per_mb = if resource == Resource::Bytes { MB } else { FILES_PER_MB };
        resource.of(self.used).saturating_sub(self.size_mb.saturating_mul(per_mb))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Victim {
    /// Its position among the usages.
    pub at: usize,
    /// An eviction that kept the sticky data was not enough.
    pub loses_sticky_data: bool,
    /// Its hidden files are freed when it stops, so its other files can stay.
    pub is_for_hidden_files: bool,
    resource: Resource,
}

/// A resource that is running out.
#[derive(Clone, Copy)]
struct Shortage {
    resource: Resource,
    free: u64,
    /// What is missing from the reserve.
    shortfall: u64,
    /// With less than this free, the disk is nearly full. A smaller excess is not worth an eviction.
    floor: u64,
    has_refused_task: bool,
}

impl Shortage {
    fn is_nearly_full(self) -> bool {
        self.free < self.floor
    }

    fn victim(self, usages: &[DiskUsage]) -> Option<Victim> {
        let excess = |at: &usize| usages[*at].excess(self.resource);
        let furthest_over = |least: u64, is_suspect: &dyn Fn(&DiskUsage) -> bool| {
            (0..usages.len()).filter(|at| excess(at) >= least.max(1) && is_suspect(&usages[*at])).max_by_key(excess)
        };
        // An allocation that is still being counted may be the real cause, so then the victim's excess must cover the
        // shortfall alone.
        let is_counted = usages.iter().all(|usage| usage.is_counted);
        let least = if is_counted { self.floor } else { self.floor.max(self.shortfall) };
        let mut at = furthest_over(least, &|usage| usage.growth.uses_up(self.resource, self.free));
        if at.is_none() && self.is_nearly_full() {
            at = if is_counted {
                let at_fault = self.environment_at_fault(usages, self.shortfall);
                furthest_over(0, &|usage| Some(&usage.environment) == at_fault)
                    .or_else(|| furthest_over(least, &|usage| usage.was_evicted))
            } else {
                furthest_over(least, &|_| true)
            };
        } else if at.is_none() && self.has_refused_task && is_counted {
            // Anyone can ask for an image that is too large, so an eviction requires an excess as large as the whole
            // reserve.
            let at_fault = self.environment_at_fault(usages, self.free + self.shortfall);
            at = furthest_over(0, &|usage| Some(&usage.environment) == at_fault);
        }
        let hiding = || usages.iter().position(|usage| usage.hides_files && is_counted && self.is_nearly_full());
        let (at, is_for_hidden_files) = at.map(|at| (at, false)).or_else(|| Some((hiding()?, true)))?;
        let loses_sticky_data = usages[at].was_evicted && self.is_nearly_full() && !is_for_hidden_files;
        Some(Victim { at, loses_sticky_data, resource: self.resource, is_for_hidden_files })
    }

    /// The environment with the largest excess, if that is at least `least`.
    fn environment_at_fault(self, usages: &[DiskUsage], least: u64) -> Option<&Namespace> {
        let mut sums = BTreeMap::<_, u64>::new();
        for usage in usages {
            let sum = sums.entry(&usage.environment).or_default();
            *sum = sum.saturating_add(usage.excess(self.resource));
        }
        sums.into_iter().filter(|(_, sum)| *sum >= least).max_by_key(|(_, sum)| *sum).map(|(name, _)| name)
    }
}

impl Space {
    fn shortages(&self) -> impl Iterator<Item = Shortage> {
        [(Resource::Bytes, self.bytes), (Resource::Inodes, self.inodes)].into_iter().filter_map(|(resource, supply)| {
            let (DiskCapacity { free, reserve, floor, .. }, has_refused_task) = (supply, self.has_refused_task);
            (free < reserve).then(|| Shortage { resource, free, shortfall: reserve - free, floor, has_refused_task })
        })
    }

    pub fn is_short(&self) -> bool {
        self.shortages().next().is_some()
    }

    pub fn is_nearly_full(&self) -> bool {
        self.shortages().any(Shortage::is_nearly_full)
    }

    pub fn growth_since(&self, before: &Self, within: Duration) -> Growth {
        let bytes = before.bytes.free.saturating_sub(self.bytes.free);
        Growth { by: TreeSize { bytes, files: before.inodes.free.saturating_sub(self.inodes.free) }, within }
    }

    /// Whether it is short, and will soon be full at this rate of growth.
    pub fn is_filling(&self, growth: Growth) -> bool {
        self.shortages().any(|shortage| growth.uses_up(shortage.resource, shortage.free))
    }

    pub fn victim(&self, usages: &[DiskUsage]) -> Option<Victim> {
        self.shortages().find_map(|shortage| shortage.victim(usages))
    }

    pub fn explain(&self, victim: Victim, usages: &[DiskUsage]) -> String {
        let DiskUsage { used, size_mb, .. } = usages[victim.at];
        if victim.is_for_hidden_files {
            "The node has run out of disk, and the allocation holds files whose size cannot be seen, as in a socket or \
             an io_uring"
                .to_owned()
        } else if victim.resource == Resource::Bytes {
            let (free, total, used) = (self.bytes.free / MB, self.bytes.total / MB, used.bytes.div_ceil(MB));
            format!(
                "The node is running out of disk ({free} of {total} MB are free), and the allocation uses {used} MB \
                 where its ephemeral_disk is {size_mb} MB"
            )
        } else {
            let (DiskCapacity { free, total, .. }, used, allowed) = (self.inodes, used.files, size_mb * FILES_PER_MB);
            format!(
                "The node is running out of inodes ({free} of {total} are free), and the allocation has {used} files \
                 where its ephemeral_disk of {size_mb} MB allows {allowed}"
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its reserve is 4,096 MB and 50,000 inodes, and its floor 512 MB and 10,000.
    fn space(free_mb: u64, free_inodes: u64) -> Space {
        Space {
            bytes: DiskCapacity::of_bytes(free_mb * MB, 1_000_000 * MB),
            inodes: DiskCapacity::of_inodes(free_inodes, 1_000_000),
            has_refused_task: false,
        }
    }

    /// Of an allocation with the default size of 300 MB.
    fn usage(environment: &str, used_mb: u64) -> DiskUsage {
        DiskUsage {
            environment: environment.into(),
            used: TreeSize { bytes: used_mb * MB, files: 10 },
            is_counted: true,
            size_mb: 300,
            growth: Growth::default(),
            was_evicted: false,
            hides_files: false,
        }
    }

    fn growing(used_mb: u64, mb_per_second: u64) -> DiskUsage {
        let growth = Growth { by: TreeSize { bytes: mb_per_second * MB, files: 0 }, within: Duration::from_secs(1) };
        DiskUsage { growth, ..usage("growing", used_mb) }
    }

    fn victim(free_mb: u64, usages: &[DiskUsage]) -> Option<usize> {
        space(free_mb, 900_000).victim(usages).map(|victim| victim.at)
    }

    #[test]
    fn a_disk_is_short_only_when_little_is_free_by_share_and_by_amount() {
        assert!(!space(4096, 50_000).is_short() && space(4095, 50_000).is_short() && space(4096, 49_999).is_short());
        assert!(!Space { bytes: DiskCapacity::of_bytes(5, 100), ..Space::default() }.is_short());
    }

    #[test]
    fn nothing_is_evicted_for_a_disk_that_something_else_has_filled() {
        let mut databases = vec![usage("a", 400); 10];
        databases.push(growing(400, 1));
        for free_mb in [4090, 3000, 511, 1, 0] {
            assert_eq!(victim(free_mb, &databases), None, "{free_mb}");
        }
        assert_eq!(victim(3000, &[usage("a", 50_000)]), None, "the disk is steady");
    }

    #[test]
    fn one_that_is_about_to_fill_the_disk_is_stopped_before_a_larger_one() {
        assert_eq!(victim(3000, &[usage("a", 50_000), growing(2000, 51)]), Some(1));
        assert_eq!(victim(3000, &[usage("a", 50_000), growing(2000, 49)]), None);
        assert_eq!(victim(100, &[usage("a", 50_000), growing(2000, 2)]), Some(1));
        assert_eq!(victim(5000, &[growing(9000, 1000)]), None);
        assert_eq!(victim(0, &[DiskUsage { size_mb: 9000, ..growing(9000, 1000) }]), None);
    }

    #[test]
    fn growth_counts_only_as_far_as_the_disk_has_shrunk() {
        let of_disk = space(2990, 9).growth_since(&space(3000, 9), Duration::from_secs(1));
        let part = of_disk.part(TreeSize { bytes: 0, files: 0 }, TreeSize { bytes: 900 * MB, files: 900 });
        assert_eq!((part.by.bytes, part.by.files), (10 * MB, 0));
        assert!(!space(2990, 900_000).is_filling(of_disk) && space(590, 900_000).is_filling(of_disk));
    }

    #[test]
    fn a_full_disk_is_relieved_by_the_environment_whose_excess_is_enough() {
        let usages = [usage("a", 3000), usage("b", 1800), usage("b", 1900), usage("b", 1700)];
        assert_eq!([victim(0, &usages), victim(0, &usages[..3]), victim(512, &usages)], [Some(2), None, None]);
        let many_files = DiskUsage { used: TreeSize { bytes: 0, files: 130_000 }, ..usage("c", 0) };
        let usages = [usage("a", 9000), many_files];
        assert_eq!([space(0, 900_000), space(900_000, 0)].map(|it| it.victim(&usages).unwrap().at), [0, 1]);
    }

    #[test]
    fn while_a_count_goes_on_a_victim_must_be_enough_by_itself() {
        let uncounted = DiskUsage { is_counted: false, ..usage("hog", 200) };
        for neighbour in [usage("a", 310), growing(2000, 100), DiskUsage { was_evicted: true, ..usage("a", 2000) }] {
            assert_eq!(victim(0, &[uncounted.clone(), neighbour]), None);
        }
        assert_eq!(victim(0, &[uncounted.clone(), usage("a", 3000), usage("a", 3000)]), None);
        assert_eq!(victim(0, &[usage("a", 310), DiskUsage { used: usage("", 4396).used, ..uncounted }]), Some(1));
    }

    #[test]
    fn one_that_hides_files_is_the_last_resort_on_a_full_disk() {
        let hiding = || DiskUsage { hides_files: true, ..usage("a", 1) };
        assert_eq!([511, 512].map(|free_mb| victim(free_mb, &[usage("b", 400), hiding()])), [Some(1), None]);
        assert_eq!(victim(0, &[usage("b", 9000), hiding()]), Some(0));
        assert_eq!(victim(0, &[DiskUsage { is_counted: false, ..usage("b", 1) }, hiding()]), None);
    }

    #[test]
    fn a_steady_disk_is_relieved_if_it_is_short_and_has_cost_a_task_its_start() {
        let victim = |free_mb, usage| Space { has_refused_task: true, ..space(free_mb, 900_000) }.victim(&[usage]);
        assert!(victim(600, usage("a", 50_000)).is_some());
        assert!(victim(4090, usage("a", 4000)).is_none() && victim(4096, usage("a", 50_000)).is_none());
        assert!(!victim(600, DiskUsage { was_evicted: true, ..usage("a", 50_000) }).unwrap().loses_sticky_data);
    }

    #[test]
    fn sticky_data_goes_only_if_an_eviction_has_left_the_disk_full() {
        let loses = |free_mb, usage| space(free_mb, 900_000).victim(&[usage]).map(|victim| victim.loses_sticky_data);
        let again = |usage| DiskUsage { was_evicted: true, ..usage };
        assert_eq!(loses(0, growing(9000, 100)), Some(false));
        assert_eq!(loses(3000, again(growing(9000, 100))), Some(false));
        assert_eq!(loses(3000, again(usage("a", 9000))), None);
        assert_eq!(loses(0, again(usage("a", 400))), None);
        assert_eq!(loses(0, again(usage("a", 900))), Some(true));
    }
}
