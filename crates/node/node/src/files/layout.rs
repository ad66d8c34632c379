//! The directory of one allocation, and the paths in it that a job may name.
//!
//! Invariant: no task can write in the top directory, so its entries (`alloc`, and one for each task) can be trusted.
//! Nothing below them can.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use tarpan_files::run_blocking;
use tarpan_host::remove_tree_async;
use tarpan_model::id::{AllocId, TaskName};

use super::beneath::handle_path;
use super::{Disk, Ownership, Root, allow_missing, real_path};

const SHARED: &str = "alloc";
const SECRETS: &str = "secrets";
const MAX_LISTED: usize = 100_000;
const REMOVED_AT_ONCE: usize = 1000;

#[derive(Debug, Clone)]
pub(crate) struct AllocDir(PathBuf);

impl AllocDir {
    pub fn new(parent: &Path, id: AllocId) -> Self {
        Self(parent.join(id.to_string()))
    }

    /// The allocations that have a directory in `parent`.
    pub fn list(parent: &Path) -> impl Iterator<Item = AllocId> {
        fs::read_dir(parent)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
    }

    /// Removes it, and the secrets of whatever tasks it has. May be dropped and repeated.
    pub async fn remove(&self) -> io::Result<()> {
        let dir = self.0.clone();
        let unmounted = run_blocking(move || {
            let tasks = fs::read_dir(dir).into_iter().flatten().flatten();
            tasks.map(|task| tarpan_host::unmount_secrets(&task.path().join(SECRETS))).fold(Ok(()), Result::and)
        });
        unmounted.await.flatten().and(remove_tree_async(self.0.clone()).await)
    }

    /// Removes all but what a successor would [inherit](Self::inherit). Only once no task runs in it.
    pub async fn remove_all_but_sticky(&self) -> io::Result<()> {
        loop {
            let dir = self.0.clone();
            let (files, dirs) = run_blocking(move || remove_loose_files(&dir)).await??;
            if files == 0 && dirs.is_empty() {
                return Ok(());
            }
            for dir in dirs {
                remove_tree_async(dir).await?;
            }
        }
    }

    /// Whether a task of this name can have a directory.
    pub fn fits(task: &str) -> bool {
        !matches!(task, "" | "." | ".." | SHARED) && !task.contains(['/', '\0'])
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn task(&self, task: &str) -> PathBuf {
        self.0.join(task)
    }

    pub fn shared(&self) -> PathBuf {
        self.0.join(SHARED)
    }

    pub fn secrets(&self, task: &str) -> PathBuf {
        self.task(task).join(SECRETS)
    }

    /// Creates the missing directories. Call only before any task has run.
    pub fn create(&self, tasks: &[TaskName]) -> io::Result<()> {
        make(&self.0, 0o700)?;
        let shared = (self.0.join(SHARED), ["data", "logs"]);
        for (dir, names) in tasks.iter().map(|task| (self.task(task), ["local", SECRETS])).chain([shared]) {
            // A task may run as any user. It is the top directory that keeps others out.
            make(&dir, 0o777)?;
            make(&dir.join("tmp"), 0o1777)?;
            names.iter().try_for_each(|name| make(&dir.join(name), 0o777))?;
        }
        Ok(())
    }

    /// Takes over the data of a finished allocation, in place of the empty directories that `create` made. What a
    /// later allocation has already filled stays as it is.
    pub fn inherit(&self, from: &Self, tasks: &[TaskName]) -> io::Result<()> {
        for kept in
            tasks.iter().map(|task| Path::new(task.as_str()).join("local")).chain([Path::new(SHARED).join("data")])
        {
            let old = from.0.join(&kept);
            // A task may have put a link there, which a driver would then mount.
            if old.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                match fs::rename(old, self.0.join(&kept)) {
                    Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
                    moved => moved?,
                }
            }
        }
        Ok(())
    }

    /// Readies a task's directory for a start. An earlier run may have removed parts of it, or put links in their
    /// place.
    pub fn ready_task(&self, task: &str, secrets_mb: u32) -> io::Result<()> {
        for dir in [self.task(task).join("local"), self.secrets(task)] {
            if !dir.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                allow_missing(fs::remove_file(&dir))?;
                make(&dir, 0o777)?;
            }
        }
        tarpan_host::mount_secrets(&self.secrets(task), secrets_mb.into()).map(drop)
    }

    /// Destroys the secrets of a finished task.
    pub async fn drop_secrets(&self, disk: &Disk, task: &str) -> io::Result<()> {
        let dir = self.secrets(task);
        let unmounting = disk.run(move || {
            let outcome = tarpan_host::unmount_secrets(&dir);
            let is_on_disk = fs::read_dir(&dir).is_ok_and(|mut entries| entries.next().is_some());
            Ok((outcome, is_on_disk.then_some(dir)))
        });
        match unmounting.await? {
            (outcome, Some(dir)) => outcome.and(remove_tree_async(dir).await),
            (outcome, None) => outcome,
        }
    }

    /// Finds a path that a caller of the API names, from the top directory.
    pub fn locate(&self, path: &str) -> io::Result<File> {
        Root::open(&self.0)?.locate(Path::new(path.trim_start_matches('/')))
    }

    /// Whether a located file lies in any task's secrets, by whatever name it was reached.
    pub fn is_secret(&self, located: &File) -> io::Result<bool> {
        let real = real_path(located)?;
        let mut parts = real.strip_prefix(&self.0).map_err(io::Error::other)?.iter();
        Ok(parts.next().is_some_and(|top| top != SHARED) && parts.next().is_some_and(|second| second == SECRETS))
    }

    /// The entries of a located directory that start with `prefix`, by name.
    pub fn entries(located: &File, prefix: &str) -> io::Result<Vec<(String, fs::Metadata)>> {
        let entries: Vec<_> = fs::read_dir(handle_path(located))?.flatten().take(MAX_LISTED + 1).collect();
        if entries.len() > MAX_LISTED {
            let why = format!("it has more than the limit of {MAX_LISTED} entries for a listing");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        let named = |entry: fs::DirEntry| {
            let name =
                Some(entry.file_name().to_string_lossy().into_owned()).filter(|name| name.starts_with(prefix))?;
            Some((name, entry.metadata().ok()?))
        };
        let mut entries: Vec<_> = entries.into_iter().filter_map(named).collect();
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(entries)
    }

    /// Where `path` points for a task, after interpolation. It may start in the task's directory, or be absolute as
    /// the task sees it. `own_root` says that the task sees its own directory as `/`, with the shared one in it.
    pub fn task_path(&self, task: &str, own_root: bool, path: &str) -> io::Result<TaskPath> {
        let outside = || io::Error::new(io::ErrorKind::PermissionDenied, "the path leads out of the task's directory");
        let (mut parts, rest) = match Path::new(path).strip_prefix(&self.0) {
            Ok(rest) => (Vec::new(), rest),
            Err(_) => (vec![task.as_ref()], Path::new(path)),
        };
        for part in rest.components() {
            match part {
                Component::Normal(name) if own_root && name == SHARED && parts == [task] => parts = vec![name],
                Component::Normal(name) => parts.push(name),
                Component::ParentDir => drop(parts.pop().ok_or_else(outside)?),
                Component::RootDir | Component::CurDir | Component::Prefix(_) => {}
            }
        }
        match parts.split_first() {
            Some((top, below)) if *top == task || *top == SHARED => {
                Ok(TaskPath { base: self.0.join(top), relative: below.iter().collect() })
            }
            _ => Err(outside()),
        }
    }
}

/// Takes a batch of the entries beside the sticky directories, and removes the files among them. Returns their number,
/// and the directories.
fn remove_loose_files(alloc_dir: &Path) -> io::Result<(usize, Vec<PathBuf>)> {
    let beside_sticky = |top: fs::DirEntry| {
        let sticky = if top.file_name() == SHARED { "data" } else { "local" };
        fs::read_dir(top.path()).into_iter().flatten().flatten().filter(move |entry| entry.file_name() != sticky)
    };
    let (mut files, mut dirs) = (0, Vec::new());
    for entry in fs::read_dir(alloc_dir)?.flatten().flat_map(beside_sticky).take(REMOVED_AT_ONCE) {
        if entry.file_type()?.is_dir() {
            dirs.push(entry.path());
        } else {
            fs::remove_file(entry.path())?;
            files += 1;
        }
    }
    Ok((files, dirs))
}

fn make(dir: &Path, mode: u32) -> io::Result<()> {
    match fs::DirBuilder::new().mode(mode).create(dir) {
        Ok(()) => {
            // Set the mode again because of the umask, and by descriptor, since a running sibling task may have put a
            // link here.
            let flags = rustix::fs::OFlags::DIRECTORY | rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::CLOEXEC;
            File::from(rustix::fs::open(dir, flags, rustix::fs::Mode::empty())?)
                .set_permissions(Permissions::from_mode(mode))
        }
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error),
    }
}

/// A path in a task's own directory or in the shared one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TaskPath {
    base: PathBuf,
    pub relative: PathBuf,
}

impl TaskPath {
    /// What [`Self::relative`] starts from.
    pub fn root(&self) -> io::Result<Root> {
        Root::open(&self.base)
    }

    pub fn read(&self, limit: u64) -> io::Result<Vec<u8>> {
        self.root()?.read(&self.relative, limit)
    }

    pub fn write(&self, mut content: &[u8], mode: u32, owner: Ownership) -> io::Result<()> {
        self.root()?.write(&self.relative, &mut content, mode, owner)
    }

    /// See [`Root::overwrite`].
    pub fn overwrite(&self, content: &[u8], mode: u32, owner: Ownership) -> io::Result<()> {
        self.root()?.overwrite(&self.relative, content, mode, owner)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_job_names_paths_in_its_task_or_the_shared_directory_only() {
        let dir = AllocDir("/data/a1".into());
        let task_path = |own_root, path| {
            dir.task_path("web", own_root, path).ok().map(|task_path| task_path.base.join(task_path.relative))
        };
        for (own_root, path, expected) in [
            (false, "local/x", Some("/data/a1/web/local/x")),
            (false, "/data/a1/web/secrets/x", Some("/data/a1/web/secrets/x")),
            (false, "/data/a1/alloc/x", Some("/data/a1/alloc/x")),
            (false, "../alloc/data/x", Some("/data/a1/alloc/data/x")),
            (false, "/etc/passwd", Some("/data/a1/web/etc/passwd")),
            (false, "alloc/x", Some("/data/a1/web/alloc/x")),
            (true, "/alloc/x", Some("/data/a1/alloc/x")),
            (true, "/local/./a/../x", Some("/data/a1/web/local/x")),
            (true, "../other/secrets/x", None),
            (false, "/data/a1/../a2/web/x", None),
            (false, "local/../../../x", None),
            (false, "..", None),
        ] {
            assert_eq!(task_path(own_root, path), expected.map(PathBuf::from), "{path}");
        }
    }

    #[test]
    fn a_secret_is_known_by_any_name() {
        let parent = tempfile::tempdir().unwrap();
        let dir = AllocDir(parent.path().canonicalize().unwrap().join("a"));
        dir.create(&["web".into()]).unwrap();
        fs::write(dir.secrets("web").join("key"), "").unwrap();
        fs::write(dir.task("web").join("local/secrets"), "").unwrap();
        symlink("../../web/secrets", dir.path().join("alloc/data/link")).unwrap();
        let is_secret = |path| dir.is_secret(&dir.locate(path).unwrap()).unwrap();
        assert!(
            is_secret("/web/secrets/key") && is_secret("alloc/data/link/key") && is_secret("web/tmp/../secrets/key")
        );
        assert!(!is_secret("web/local/secrets"));
    }

    #[test]
    fn a_directory_without_end_is_not_listed() {
        let dir = tempfile::tempdir().unwrap();
        // Links are much quicker to make than files, and a file can have 65,000.
        for number in 0..=MAX_LISTED {
            let (first, name) =
                (dir.path().join((number / 50_000 * 50_000).to_string()), dir.path().join(number.to_string()));
            if first == name { fs::write(name, "") } else { fs::hard_link(first, name) }.unwrap();
        }
        let error = AllocDir::entries(&File::open(dir.path()).unwrap(), "").unwrap_err();
        assert!(error.to_string().contains("limit of 100000 entries"), "{error}");
    }

    #[tokio::test]
    async fn only_sticky_data_is_left_for_a_successor() {
        let parent = tempfile::tempdir().unwrap();
        let dir = AllocDir(parent.path().join("a"));
        dir.create(&["web".into()]).unwrap();
        let files = ["web/local/f", "alloc/data/f", "web/tmp/f", "web/data", "alloc/local", "alloc/logs/f"];
        files.iter().for_each(|file| fs::write(dir.path().join(file), "").unwrap());
        symlink("local", dir.task("web").join("link")).unwrap();
        dir.remove_all_but_sticky().await.unwrap();
        assert_eq!(files.map(|file| dir.path().join(file).exists()), [true, true, false, false, false, false]);
    }

    #[test]
    fn a_link_in_place_of_a_directory_is_not_inherited() {
        let parent = tempfile::tempdir().unwrap();
        let (old, new, tasks) = (AllocDir(parent.path().join("a")), AllocDir(parent.path().join("b")), ["web".into()]);
        old.create(&tasks).unwrap();
        new.create(&tasks).unwrap();
        fs::write(old.path().join("alloc/data/kept"), "").unwrap();
        fs::remove_dir(old.task("web").join("local")).unwrap();
        symlink(parent.path(), old.task("web").join("local")).unwrap();
        new.inherit(&old, &tasks).unwrap();
        assert!(new.path().join("alloc/data/kept").exists());
        assert!(new.task("web").join("local").symlink_metadata().unwrap().is_dir());
    }
}
