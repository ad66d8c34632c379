//! Decides which of the host's paths a sandbox must not show, and which directories to cover for that.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub struct HiddenPaths {
    /// The agent's own paths, with their links resolved. None lies below another.
    own: Vec<PathBuf>,
    /// Files of the host's in whose place the sandbox has others.
    replaced: Vec<PathBuf>,
}

impl HiddenPaths {
    /// A directory that is or holds one of the `system` ones, as with `-config /etc`, is not the agent's own.
    pub fn resolve(paths: &[PathBuf], system: &[PathBuf]) -> Self {
        let not_yet_made = |path: &Path| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        let real = paths.iter().filter_map(|path| path.canonicalize().ok().or_else(|| not_yet_made(path)));
        let own = outermost(real.filter(|path| !system.iter().any(|dir| dir.starts_with(path))).collect());
        Self { own, replaced: Vec::new() }
    }

    pub fn with_replaced(&self, replaced: Vec<PathBuf>) -> Self {
        Self { own: self.own.clone(), replaced }
    }

    /// `NAME.ANYTHING` beside a hidden file is hidden too: that is how backups and rotated logs are named.
    pub fn contains(&self, path: &Path) -> bool {
        self.replaced.iter().any(|file| file == path)
            || self.own.iter().any(|hidden| {
                match path.as_os_str().as_bytes().strip_prefix(hidden.as_os_str().as_bytes()) {
                    Some([]) => true,
                    Some([b'.', ..]) => !hidden.is_dir(),
                    _ => false,
                }
            })
    }

    pub fn below<'a>(&'a self, dir: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        self.own.iter().chain(&self.replaced).filter(move |hidden| hidden.starts_with(dir) && *hidden != dir)
    }

    /// The directories in `dir`, or itself, that must not be shown as they are. For a file that is its parent, since a
    /// mount on the file itself would vanish when the host replaces the file.
    pub fn covers(&self, dir: &Path) -> Vec<PathBuf> {
        let covers = self.below(dir).filter_map(|path| if path.is_dir() { Some(&**path) } else { path.parent() });
        outermost(covers.map(Path::to_owned).collect())
    }
}

fn outermost(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.sort();
    paths.dedup_by(|later, earlier| later.starts_with(earlier));
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_is_covered_itself_and_a_file_by_its_parent() {
        let scratch = tarpan_testkit::Scratch::new();
        let (config, key) = (scratch.write("etc/agent.d/a.hcl", ""), scratch.write("etc/keys/key", ""));
        std::os::unix::fs::symlink(key, scratch.join("link")).unwrap();
        let paths = [config, scratch.join("etc/agent.d"), scratch.join("link"), scratch.join("etc")];
        let hidden = HiddenPaths::resolve(&paths, &[scratch.join("etc")]);
        assert_eq!(hidden.covers(&scratch.join("etc")), ["etc/agent.d", "etc/keys"].map(|dir| scratch.join(dir)));
        let names = ["etc/keys/key", "etc/keys/key.bak", "etc/keys/keyboard", "etc/agent.d.other", "etc"];
        assert_eq!(names.map(|name| hidden.contains(&scratch.join(name))), [true, true, false, false, false]);
        let hidden = hidden.with_replaced(vec![scratch.join("etc/hosts")]);
        assert_eq!(hidden.covers(&scratch.join("etc")), [scratch.join("etc")]);
        assert_eq!(["etc/hosts", "etc/hosts.deny"].map(|name| hidden.contains(&scratch.join(name))), [true, false]);
    }
}
