//! Gives each environment a user id that no other environment and no user of the host has.
//!
//! Invariant: an id is never given to a second environment, since files may still have it. It follows from the
//! environment's name unless another took it first, so it is nearly always the same on every node.

use std::fs::{self, DirBuilder};
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

/// Above the ranges of `useradd`, subordinate ids, systemd and SSSD, and below 2^31, which some programs misread.
const USUAL_IDS: RangeInclusive<u32> = 2_100_000_000..=2_100_999_999;
/// For an agent in a container that has only 65,536 ids. Neither `useradd` nor systemd gives these out.
const LOW_IDS: RangeInclusive<u32> = 60_706..=61_183;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EnvironmentUsers {
    /// Holds a symbolic link for each id that is taken, to the name of its environment. Made when first needed.
    pub dir: PathBuf,
    pub ids: RangeInclusive<u32>,
}

impl EnvironmentUsers {
    pub fn new(data_dir: &Path) -> Self {
        let is_usable = fs::read_to_string("/proc/self/uid_map").map_or(true, |map| maps(&map, &USUAL_IDS));
        Self { dir: data_dir.join("users"), ids: if is_usable { USUAL_IDS } else { LOW_IDS } }
    }

    /// The environment's user id, which is allocated if it has none yet. Blocks.
    pub fn id_of(&self, environment: &str) -> io::Result<u32> {
        let (first, last) = (*self.ids.start(), *self.ids.end());
        let digest = ring::digest::digest(&ring::digest::SHA256, environment.as_bytes());
        let hash = u32::from_be_bytes(digest.as_ref().first_chunk().copied().unwrap_or_default());
        let start = first + hash % last.saturating_sub(first).saturating_add(1);
        for id in (start..=last).chain(first..start) {
            if self.owner(id, environment)?.is_some_and(|owner| owner.as_os_str() == environment) {
                return Ok(id);
            }
        }
        Err(io::Error::other(format!(
            "the user ids from {first} to {last} are all taken; widen them with dynamic_user_min and dynamic_user_max \
             in the agent's client.users"
        )))
    }

    /// Whether an id has ever been given to this environment. Blocks.
    pub fn is_of(&self, id: u32, environment: &str) -> bool {
        fs::read_link(self.dir.join(id.to_string())).is_ok_and(|owner| owner.as_os_str() == environment)
    }

    /// The environment that has an id, which `claimant` gets if it is free. `None` for one of the host's users.
    fn owner(&self, id: u32, claimant: &str) -> io::Result<Option<PathBuf>> {
        let link = self.dir.join(id.to_string());
        match fs::read_link(&link) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            owner => return owner.map(Some),
        }
        if id == super::User::NOBODY || tarpan_sys::find_user(&id.to_string())?.is_some() {
            return Ok(None);
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        match symlink(claimant, &link) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => fs::read_link(link).map(Some),
        }
    }
}

/// Whether a `uid_map` has all of these ids.
fn maps(map: &str, ids: &RangeInclusive<u32>) -> bool {
    map.lines().any(|line| {
        let numbers: Vec<u64> = line.split_whitespace().flat_map(str::parse).collect();
        let [first, _, count] = numbers[..] else { return false };
        first <= u64::from(*ids.start()) && u64::from(*ids.end()) < first + count
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_two_environments_get_one_id_and_each_keeps_its_own() {
        let scratch = tarpan_testkit::Scratch::new();
        let users = EnvironmentUsers { dir: scratch.join("users"), ids: 2_100_000_000..=2_100_000_003 };
        let ids = || ["a", "b", "c", "d"].map(|name| users.id_of(name).unwrap());
        assert_eq!(BTreeSet::from(ids()), users.ids.clone().collect());
        assert_eq!(ids(), ids());
        assert!(users.id_of("e").unwrap_err().to_string().contains("dynamic_user_max"));
    }

    #[test]
    fn a_user_of_the_host_keeps_its_id() {
        let scratch = tarpan_testkit::Scratch::new();
        assert!(EnvironmentUsers { dir: scratch.join("users"), ids: 0..=0 }.id_of("a").is_err());
    }

    #[test]
    fn a_container_may_lack_the_usual_ids() {
        assert!(maps("  0  0 4294967295\n", &USUAL_IDS) && !maps("0 100000 65536\n", &USUAL_IDS));
    }
}
