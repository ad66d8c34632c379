//! Decides how much of the engine's disk an environment's images may take, and measures what they do take.
//!
//! The rule: above the disk's floor, a quarter as much stays free as the images take. So one environment has at most
//! four fifths of the space, and another that has few images can still fetch one.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bollard::Docker;
use parking_lot::Mutex;
use tarpan_host::{DiskCapacity, SizeCounter, TreeSize, is_root};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the engine's disk has no room: {what} take {taken} {unit}, so {needed} must stay free, and {free} of {total} are"
)]
pub struct QuotaExceeded {
    what: &'static str,
    unit: &'static str,
    taken: u64,
    needed: u64,
    free: u64,
    total: u64,
}

/// `None` if the disk has enough free space for images that use `taken`. `what` names them in the message.
pub fn check_quota(disk: [DiskCapacity; 2], taken: TreeSize, what: &'static str) -> Option<QuotaExceeded> {
    let amounts = [(taken.bytes, 1 << 20, "MB"), (taken.files, 1, "inodes")];
    disk.into_iter().zip(amounts).find_map(|(DiskCapacity { free, total, floor, .. }, (taken, unit, name))| {
        // The engine's figures count a layer once for each image that has it.
        let taken = taken.min(total.saturating_sub(free));
        let needed = floor + taken / 4;
        (taken > 0 && free < needed).then(|| {
            let [taken, needed] = [taken, needed].map(|amount| amount.div_ceil(unit));
            let (free, total) = (free / unit, total / unit);
            QuotaExceeded { what, unit: name, taken, needed, free, total }
        })
    })
}

/// Whether no environment can be past its quota, whatever it has.
pub fn has_ample_space(disk: [DiskCapacity; 2]) -> bool {
    check_quota(disk, TreeSize { bytes: u64::MAX, files: u64::MAX }, "").is_none()
}

pub fn is_short_without([bytes, inodes]: [DiskCapacity; 2], taken: TreeSize) -> bool {
    bytes.free.saturating_add(taken.bytes) < bytes.reserve || inodes.free.saturating_add(taken.files) < inodes.reserve
}

/// The environments that are pulling.
#[derive(Default)]
pub struct ActivePulls(Mutex<HashMap<String, Weak<PullBaseline>>>);

/// The most that was free since an environment's pulls began. The engine does not tell what a pull has unpacked, so all
/// that has gone since is attributed to them.
#[derive(Default)]
pub struct PullBaseline(Mutex<TreeSize>);

impl ActivePulls {
    pub fn join(&self, environment: &str) -> Arc<PullBaseline> {
        let mut pulls = self.0.lock();
        pulls.retain(|_, pulling| pulling.strong_count() > 0);
        let pulling = pulls.get(environment).and_then(Weak::upgrade).unwrap_or_default();
        pulls.insert(environment.to_owned(), Arc::downgrade(&pulling));
        pulling
    }

    pub fn is_idle(&self) -> bool {
        self.0.lock().values().all(|pulling| pulling.strong_count() == 0)
    }

    pub fn has_others(&self, environment: &str) -> bool {
        self.0.lock().iter().any(|(other, pulling)| other != environment && pulling.strong_count() > 0)
    }
}

impl PullBaseline {
    /// Returns once the pulls exceed the quota.
    pub async fn until_too_large(&self, dir: &Path) -> QuotaExceeded {
        loop {
            if let Some(why) = self.check(DiskCapacity::of_disk(dir)) {
                return why;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn check(&self, disk @ [bytes, inodes]: [DiskCapacity; 2]) -> Option<QuotaExceeded> {
        let mut most = self.0.lock();
        *most = TreeSize { bytes: most.bytes.max(bytes.free), files: most.files.max(inodes.free) };
        let taken = TreeSize { bytes: most.bytes - bytes.free, files: most.files - inodes.free };
        check_quota(disk, taken, "this environment's downloads")
    }
}

/// Remembers the size of each layer, which never changes.
#[derive(Default)]
pub struct LayerSizes(Mutex<HashMap<PathBuf, TreeSize>>);

impl LayerSizes {
    /// The engine's own figure is second best: it counts neither inodes nor the blocks that small files waste.
    pub async fn size_of(&self, docker: &Docker, images: Vec<String>) -> TreeSize {
        let (mut layers, mut size) = (BTreeSet::new(), TreeSize::default());
        for id in images {
            let Ok(image) = docker.inspect_image(&id).await else { continue };
            let data = image.graph_driver.map(|driver| driver.data).filter(|_| is_root()).unwrap_or_default();
            let dirs: Vec<_> = ["UpperDir", "LowerDir"].iter().filter_map(|key| data.get(*key)).collect();
            if dirs.is_empty() {
                size.bytes = size.bytes.saturating_add(image.size.map_or(0, i64::unsigned_abs));
            }
            layers.extend(dirs.iter().flat_map(|dirs| dirs.split(':')).map(PathBuf::from));
        }
        self.0.lock().retain(|layer, _| layer.exists());
        for layer in layers {
            let of_layer = self.measure(layer).await.unwrap_or_default();
            size = TreeSize { bytes: size.bytes.saturating_add(of_layer.bytes), files: size.files + of_layer.files };
        }
        size
    }

    async fn measure(&self, layer: PathBuf) -> Option<TreeSize> {
        if let Some(size) = self.0.lock().get(&layer) {
            return Some(*size);
        }
        let mut count = SizeCounter::new(vec![layer.clone()]);
        while !count.is_done() {
            count = count.advance().await.ok()?;
        }
        self.0.lock().insert(layer, count.so_far());
        Some(count.so_far())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1 << 20;

    /// Its floor is 100 MB and 1,000 inodes.
    fn disk(free_mb: u64, free_inodes: u64) -> [DiskCapacity; 2] {
        [DiskCapacity::of_bytes(free_mb * MB, 10_000 * MB), DiskCapacity::of_inodes(free_inodes, 100_000)]
    }

    #[test]
    fn images_leave_a_quarter_of_what_they_take_above_the_floor() {
        let fits = |disk, mb: u64, files| check_quota(disk, TreeSize { bytes: mb * MB, files }, "they").is_none();
        assert!(fits(disk(2000, 90_000), 7600, 10) && !fits(disk(1999, 90_000), 7600, 10));
        assert!(fits(disk(9000, 11_000), 1, 40_000) && !fits(disk(9000, 10_999), 1, 40_000));
        assert!(fits(disk(200, 90_000), 400, 10), "for an environment that has little");
        assert!(fits(disk(0, 0), 0, 0) && !fits(disk(99, 90_000), 1, 0));
        assert!(fits([disk(9000, 0)[0], DiskCapacity::of_inodes(0, 0)], 1, 1_000_000));
        assert!(
            has_ample_space(disk(2080, 90_000))
                && !has_ample_space(disk(2079, 90_000))
                && !has_ample_space(disk(9000, 20_000))
        );
    }

    #[test]
    fn an_environments_pulls_count_together_from_the_most_that_was_free() {
        let pulls = ActivePulls::default();
        let first = pulls.join("a");
        assert_eq!([4000, 8100, 1700].map(|free| first.check(disk(free, 90_000))), [None, None, None]);
        assert!(!pulls.has_others("a") && pulls.has_others("b"));
        assert_eq!(pulls.join("b").check(disk(1600, 90_000)), None);
        let why = pulls.join("a").check(disk(1600, 90_000)).unwrap().to_string();
        assert!(why.ends_with("take 6500 MB, so 1725 must stay free, and 1600 of 10000 are"), "{why}");
        drop(first);
        assert_eq!(pulls.join("a").check(disk(1600, 90_000)), None);
    }
}
