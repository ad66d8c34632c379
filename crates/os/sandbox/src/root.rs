//! Builds the root of an `exec` task: its own directory, with the host's programs bound into it read-only.
//!
//! Invariant: mount points are made and used only after the host's root is out of reach, so no link that a task left
//! in its directory can lead a mount, or a new directory, outside it. Nothing of the agent's own is shown.
//! Runs in the task's new mount namespace.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags as Attr, MountFlags, MountPropagationFlags, MoveMountFlags,
    OpenTreeFlags, UnmountFlags,
};

use crate::hidden::HiddenPaths;
use crate::resolver::{NSSWITCH, RESOLV_CONF, nsswitch_with_own_resolver};
use crate::{LaunchResult, Mount, OrCannot, Propagation, SandboxSpec};

const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];
/// Through these, root without capabilities could still change the host.
const KERNEL_CONTROLS: [&str; 5] = ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs"];

const WRITABLE: Attr = Attr::MOUNT_ATTR_NOSUID.union(Attr::MOUNT_ATTR_NODEV);
const READ_ONLY: Attr = WRITABLE.union(Attr::MOUNT_ATTR_RDONLY);
/// The device can still be written to, but the owner and mode of its node, which is the host's, cannot be changed.
const DEVICE: Attr = READ_ONLY.difference(Attr::MOUNT_ATTR_NODEV);

/// A mount or a link that is copied from the host, and placed after the root has changed.
enum RootEntry {
    Mount(DetachedMount),
    Link(PathBuf),
}

/// A mount that is not attached anywhere.
struct DetachedMount {
    fd: OwnedFd,
    /// Flags that a kernel before 5.12 can set only once the mount is attached.
    flags_left: Option<Attr>,
    /// What goes on top of it, by relative path. They are placed from its descriptor, which no link can mislead.
    inner: Vec<(PathBuf, RootEntry)>,
}

pub fn enter(sandbox: &SandboxSpec) -> LaunchResult {
    let umask = rustix::process::umask(Mode::from_raw_mode(0o022));
    if let Some(hostname) = &sandbox.hostname {
        rustix::system::sethostname(hostname.as_bytes()).or_cannot("set the hostname")?;
    }
    let hidden = HiddenPaths::resolve(&sandbox.hidden, &sandbox.system);
    let volume = |wanted: &dyn Fn(Propagation) -> bool| {
        let mounts = sandbox.mounts.iter().filter(|mount| wanted(mount.propagation));
        let trees = mounts.map(|mount| {
            let tree = DetachedMount::of(&mount.host_path, if mount.read_only { READ_ONLY } else { WRITABLE });
            let tree = tree.and_then(|tree| Ok(DetachedMount { inner: masks(&hidden, mount)?, ..tree }));
            Ok((mount, tree.or_cannot(format_args!("mount {:?}", mount.host_path))?))
        });
        trees.collect::<LaunchResult<Vec<_>>>()
    };
    // A copy propagates mounts as its source does at that moment, so the order of these steps sets each volume's mode.
    let mut volumes = volume(&|mode| mode == Propagation::Bidirectional)?;
    mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
        .or_cannot("detach from the host's mounts")?;
    volumes.extend(volume(&|mode| mode == Propagation::HostToTask)?);
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .or_cannot("detach from the host's mounts")?;
    volumes.extend(volume(&|mode| mode == Propagation::Private)?);
    volumes.sort_by_key(|(mount, _)| mount.task_path.components().count());

    // A mount on one of the host's files would vanish when the host replaces that file, as a DHCP client does.
    let left_out = hidden.with_replaced(sandbox.files.keys().cloned().collect());
    let mut items = Vec::new();
    for dir in &sandbox.system {
        share(sandbox, &left_out, dir, &mut items).or_cannot(format_args!("share {dir:?} with the task"))?;
    }
    let mut files = sandbox.nobody.map(tarpan_host::database_with_nobody_as).unwrap_or_default();
    let resolv_conf = Path::new(RESOLV_CONF);
    if has_own_resolver(sandbox)
        && let Ok(of_host) = fs::read_to_string(NSSWITCH)
    {
        files.insert(NSSWITCH.into(), nsswitch_with_own_resolver(&of_host));
    }
    let resolver_of_host = fs::read_to_string(resolv_conf);
    files.retain(|path, _| !has_own_file(sandbox, path));
    files.extend(sandbox.files.clone());
    let devices = DEVICES.map(|device| (device, DetachedMount::of(Path::new(device), DEVICE)));
    let proc = DetachedMount::new_file_system("proc", &[], WRITABLE).or_cannot("make /proc")?;
    let sysfs = DetachedMount::new_file_system("sysfs", &[], READ_ONLY).or_cannot("make /sys")?;

    change_root(&sandbox.root).or_cannot("make the task's directory its root")?;
    for (path, item) in items {
        item.place(&path).or_cannot(format_args!("share {path:?} with the task"))?;
    }
    // It links to a place that is not shared, such as NetworkManager's.
    if let Ok(text) = resolver_of_host
        && !resolv_conf.exists()
    {
        files.entry(resolv_conf.into()).or_insert(text);
    }
    if fs::create_dir("/tmp").is_ok() {
        fs::set_permissions("/tmp", fs::Permissions::from_mode(0o1777)).or_cannot("make /tmp")?;
    }
    make_dev(devices).or_cannot("make /dev")?;
    for (index, (path, text)) in files.iter().enumerate() {
        overlay_file(path, text, &format!("/dev/.file{index}")).or_cannot(format_args!("write {path:?}"))?;
    }
    for (mount, tree) in volumes {
        tree.attach(&mount.task_path).or_cannot(format_args!("mount a volume on {:?}", mount.task_path))?;
    }
    sysfs.attach(Path::new("/sys")).or_cannot("mount /sys")?;
    // Last, because its links to open descriptors lead out of the root.
    proc.attach(Path::new("/proc")).or_cannot("mount /proc")?;
    for path in KERNEL_CONTROLS.map(Path::new).into_iter().filter(|path| path.exists()) {
        DetachedMount::of(path, READ_ONLY)
            .and_then(|tree| tree.attach(path))
            .or_cannot(format_args!("protect {path:?}"))?;
    }
    rustix::process::umask(umask);
    Ok(())
}

/// Takes a file or directory of the host. A directory in which the task has a volume or files of its own is taken
/// entry by entry, so that those fit in between.
fn share(
    sandbox: &SandboxSpec,
    hidden: &HiddenPaths,
    path: &Path,
    items: &mut Vec<(PathBuf, RootEntry)>,
) -> io::Result<()> {
    let Ok(on_host) = path.symlink_metadata() else { return Ok(()) };
    if hidden.contains(path) || has_own_file(sandbox, path) {
        return Ok(());
    }
    let own = in_root(sandbox, path);
    let has_own_entries =
        || own.symlink_metadata().is_ok_and(|m| m.is_dir()) && fs::read_dir(&own).is_ok_and(|mut d| d.next().is_some());
    let needs_mount_point = || {
        let mut points = sandbox.mounts.iter().map(|mount| &mount.task_path).chain(sandbox.files.keys());
        points.any(|point| point.starts_with(path) && point.symlink_metadata().is_err())
    };
    if on_host.is_dir() && (has_own_entries() || needs_mount_point()) {
        public_entries(path)?.iter().try_for_each(|entry| share(sandbox, hidden, entry, items))
    } else {
        items.extend(clone_entry(hidden, path)?.map(|item| (path.to_owned(), item)));
        Ok(())
    }
}

/// Copies a file or directory, without what is hidden. `None` if the host has just removed it.
fn clone_entry(hidden: &HiddenPaths, path: &Path) -> io::Result<Option<RootEntry>> {
    let covers = hidden.covers(path);
    let item = if path.is_symlink() {
        fs::read_link(path).map(RootEntry::Link)
    } else if covers == [path] {
        cover(hidden, path)
    } else {
        let inner = covers.iter().map(|dir| Ok((relative(dir, path), cover(hidden, dir)?)));
        let inner = inner.collect::<io::Result<_>>()?;
        DetachedMount::of(path, READ_ONLY).map(|tree| RootEntry::Mount(DetachedMount { inner, ..tree }))
    };
    match item {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        item => item.map(Some),
    }
}

/// A directory to stand in for `dir`, with those of its entries that are not hidden.
fn cover(hidden: &HiddenPaths, dir: &Path) -> io::Result<RootEntry> {
    let mut tree = DetachedMount::empty()?;
    let entries = if hidden.contains(dir) { Vec::new() } else { public_entries(dir)? };
    for entry in entries.iter().filter(|entry| !hidden.contains(entry)) {
        tree.inner.extend(clone_entry(hidden, entry)?.map(|item| (relative(entry, dir), item)));
    }
    Ok(RootEntry::Mount(tree))
}

fn relative(path: &Path, base: &Path) -> PathBuf {
    path.strip_prefix(base).unwrap_or(path).to_owned()
}

/// None of a directory that is closed to other users, since the one that takes its place is open to all.
fn public_entries(dir: &Path) -> io::Result<Vec<PathBuf>> {
    if dir.metadata()?.permissions().mode() & 0o005 != 0o005 {
        return Ok(Vec::new());
    }
    fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect()
}

fn in_root(sandbox: &SandboxSpec, path: &Path) -> PathBuf {
    sandbox.root.join(relative(path, Path::new("/")))
}

/// Mount points that an earlier run left are empty.
fn has_own_file(sandbox: &SandboxSpec, path: &Path) -> bool {
    in_root(sandbox, path).symlink_metadata().is_ok_and(|own| own.is_file() && own.len() > 0)
}

/// Whether its `resolv.conf` is another than the host's.
fn has_own_resolver(sandbox: &SandboxSpec) -> bool {
    let path = Path::new(RESOLV_CONF);
    sandbox.files.contains_key(path)
        || has_own_file(sandbox, path)
        || sandbox.mounts.iter().any(|mount| mount.task_path == path)
}

/// What to mount over the agent's files in a volume that holds them.
fn masks(hidden: &HiddenPaths, volume: &Mount) -> io::Result<Vec<(PathBuf, RootEntry)>> {
    // A mount in such a volume would show on the host.
    if volume.propagation == Propagation::Bidirectional {
        return Ok(Vec::new());
    }
    let source = volume.host_path.canonicalize()?;
    let mask = |path: &PathBuf| {
        // A device cannot be opened on such a mount.
        let tree =
            if path.is_dir() { DetachedMount::empty() } else { DetachedMount::of(Path::new("/dev/null"), READ_ONLY) };
        Ok((relative(path, &source), RootEntry::Mount(tree?)))
    };
    hidden.below(&source).filter(|path| path.exists()).map(mask).collect()
}

fn change_root(root: &Path) -> io::Result<()> {
    DetachedMount::of(root, WRITABLE)?.attach(root)?;
    std::env::set_current_dir(root)?;
    rustix::process::pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")
}

fn make_dev(devices: [(&str, io::Result<DetachedMount>); 6]) -> io::Result<()> {
    let sealed = MountFlags::NOSUID | MountFlags::NODEV;
    for (path, kind, flags, options) in [
        ("/dev", "tmpfs", sealed, c"mode=755,size=16m,nr_inodes=4k"),
        ("/dev/shm", "tmpfs", sealed, c"mode=1777,size=64m,nr_inodes=64k"),
        ("/dev/pts", "devpts", MountFlags::NOSUID, c"newinstance,ptmxmode=0666,mode=0620"),
    ] {
        fs::create_dir_all(path)?;
        mount::mount(kind, path, kind, flags, options)?;
    }
    devices.into_iter().try_for_each(|(path, tree)| tree?.attach(Path::new(path)))?;
    DEVICE_LINKS.into_iter().try_for_each(|(path, target)| symlink(target, path))
}

fn overlay_file(path: &Path, text: &str, backing: &str) -> io::Result<()> {
    fs::write(backing, text)?;
    DetachedMount::of(Path::new(backing), READ_ONLY)?.attach(path)
}

fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

impl RootEntry {
    fn place(self, path: &Path) -> io::Result<()> {
        match self {
            Self::Mount(tree) => tree.attach(path),
            Self::Link(_) if path.symlink_metadata().is_ok() => Ok(()),
            Self::Link(target) => make_parent(path).and_then(|()| symlink(target, path)),
        }
    }
}

impl DetachedMount {
    fn of(path: &Path, flags: Attr) -> io::Result<Self> {
        let copy = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
        let fd = mount::open_tree(CWD, path, copy)?;
        match tarpan_sys::restrict_mount_tree(fd.as_fd(), flags) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NOSYS) => {
                Ok(Self { fd, flags_left: Some(flags), inner: Vec::new() })
            }
            result => result.map(|()| Self { fd, flags_left: None, inner: Vec::new() }),
        }
    }

    /// An empty directory that can hold mount points.
    fn empty() -> io::Result<Self> {
        Self::new_file_system("tmpfs", &[("mode", "755"), ("size", "4m")], WRITABLE)
    }

    fn new_file_system(kind: &str, options: &[(&str, &str)], flags: Attr) -> io::Result<Self> {
        let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
        options.iter().try_for_each(|(name, value)| mount::fsconfig_set_string(&context, *name, *value))?;
        mount::fsconfig_create(&context)?;
        let fd = mount::fsmount(context, FsMountFlags::FSMOUNT_CLOEXEC, flags | Attr::MOUNT_ATTR_NOEXEC)?;
        Ok(Self { fd, flags_left: None, inner: Vec::new() })
    }

    fn attach(self, path: &Path) -> io::Result<()> {
        let mut how = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
        if FileType::from_raw_mode(rustix::fs::fstat(&self.fd)?.st_mode).is_dir() {
            fs::create_dir_all(path)?;
            how |= MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
        } else if path.symlink_metadata().is_err() {
            make_parent(path)?;
            let flags = OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            rustix::fs::open(path, flags, Mode::from_raw_mode(0o644))?;
        }
        mount::move_mount(&self.fd, "", CWD, path, how)?;
        if let Some(flags) = self.flags_left {
            // The three flags in use have the same values in both interfaces.
            mount::mount_remount(path, MountFlags::BIND | MountFlags::from_bits_retain(flags.bits()), "")?;
        }
        for (path, item) in self.inner {
            rustix::process::fchdir(&self.fd)?;
            item.place(&path)?;
            std::env::set_current_dir("/")?;
        }
        Ok(())
    }
}
