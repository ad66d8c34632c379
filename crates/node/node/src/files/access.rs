//! Who may enter an allocation's directory.
//!
//! Invariant: the top directory admits only the agent and the allocation's ACL users, which are those that its
//! `raw_exec` tasks run as. Sandboxes and containers get their directories as mounts and never pass through it, so what
//! lies below can be open to any user that they run as. Where there are ACL users, each task's directory admits only
//! that task's user.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use parking_lot::Mutex;
use rustix::fs::{AtFlags, Gid, Uid, XattrFlags};
use rustix::io::Errno;
use tarpan_host::{TreeWalk, WalkEntry};
use tarpan_model::id::TaskName;

use super::{AllocDir, allow_missing};

/// The kernel's form of an access control list: a version, then a tag, permissions and an id for each entry.
const ACL: &str = "system.posix_acl_access";
const ACL_VERSION: u32 = 2;
const OWNER: u16 = 0x01;
const NAMED_USER: u16 = 0x02;
const GROUP: u16 = 0x04;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;

/// Tasks start concurrently, and each reads, extends and writes the list.
static CHANGING_ACL: Mutex<()> = Mutex::new(());

impl AllocDir {
    /// Whether it has the permissions that an earlier release gave it.
    pub fn is_open_to_all(&self) -> bool {
        self.path().metadata().is_ok_and(|top| top.mode() & 0o007 != 0)
    }

    /// Restricts it to the agent, the users already in its ACL, and these.
    pub fn admit_only(&self, mut acl_users: BTreeSet<u32>) -> io::Result<()> {
        let _alone = CHANGING_ACL.lock();
        acl_users.extend(named_users(self.path()));
        acl_users.remove(&rustix::process::geteuid().as_raw());
        if acl_users.is_empty() {
            return fs::set_permissions(self.path(), Permissions::from_mode(0o700));
        }
        let named = acl_users.into_iter().map(|uid| (NAMED_USER, 5_u16, uid));
        let rest = [(GROUP, 0, u32::MAX), (MASK, 5, u32::MAX), (OTHERS, 0, u32::MAX)];
        let mut list = ACL_VERSION.to_le_bytes().to_vec();
        for (tag, permissions, id) in [(OWNER, 7, u32::MAX)].into_iter().chain(named).chain(rest) {
            list.extend([&tag.to_le_bytes()[..], &permissions.to_le_bytes(), &id.to_le_bytes()].concat());
        }
        match rustix::fs::setxattr(self.path(), ACL, &list, XattrFlags::empty()) {
            Err(Errno::NOTSUP) => Err(io::Error::other(
                "a raw_exec task with a `user` needs POSIX ACLs on the file system of alloc_dir; turn them on, as \
                 with acltype=posix on ZFS",
            )),
            outcome => Ok(outcome?),
        }
    }

    /// Closes the directories of these tasks to all but their owners.
    pub fn close_tasks(&self, tasks: &[TaskName]) -> io::Result<()> {
        tasks
            .iter()
            .try_for_each(|task| allow_missing(fs::set_permissions(self.task(task), Permissions::from_mode(0o700))))
    }

    pub fn give_task_to(&self, task: &str, uid: u32) -> io::Result<()> {
        allow_missing(chown(self.task(task), Some(uid), None))
    }

    /// The id that [`Self::record_user`] has recorded, if it has been called.
    pub fn recorded_user(&self) -> io::Result<u32> {
        Ok(self.path().metadata()?.gid())
    }

    /// Records the user that its `exec` tasks run as. It is stored as the top directory's group, which grants no access
    /// and survives the loss of the node's state.
    pub fn record_user(&self, id: u32) -> io::Result<()> {
        chown(self.path(), None, Some(id))
    }
}

fn named_users(dir: &Path) -> Vec<u32> {
    let mut list = vec![0; 1 << 16];
    let length = rustix::fs::getxattr(dir, ACL, &mut list[..]).unwrap_or(0);
    let (entries, _) = list.get(4..length).unwrap_or_default().as_chunks::<8>();
    let named = entries.iter().filter(|entry| entry.starts_with(&NAMED_USER.to_le_bytes()));
    named.map(|&[.., a, b, c, d]| u32::from_le_bytes([a, b, c, d])).collect()
}

/// Changes the owner and group `from` to `to` on everything below a directory. Call only while no task runs in it.
pub(crate) fn change_owner(dir: &Path, from: u32, to: u32) -> io::Result<()> {
    // A task may have removed it, or put a link in its place.
    if !dir.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        return Ok(());
    }
    let mut walk = TreeWalk::new(dir)?;
    while let Some(step) = walk.next() {
        // An entry that the walk cannot enter is another mount.
        let Ok(WalkEntry::File(name, _) | WalkEntry::Leave(name)) = step else { continue };
        let found = rustix::fs::statat(walk.dir()?, &name, AtFlags::SYMLINK_NOFOLLOW)?;
        let uid = (found.st_uid == from).then_some(Uid::from_raw(to));
        let gid = (found.st_gid == from).then_some(Gid::from_raw(to));
        if uid.is_some() || gid.is_some() {
            rustix::fs::chownat(walk.dir()?, &name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?;
        }
    }
    Ok(())
}
