//! Makes Docker images from this machine's own programs, so that tests need no registry.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use crate::lock::Lock;
use crate::{ProcessOutput, Scratch, program, run};

/// Runs the `docker` command line.
#[track_caller]
pub fn docker(args: &[&str]) -> ProcessOutput {
    run(Command::new(program("docker")).args(args))
}

/// The name of an image that has all of busybox in `/bin` (`sh`, `sleep`, `httpd`, `nc`, `wget` and more) and runs
/// `sh` by default. It is made on first use, shared by all tests, and kept.
pub fn busybox_image() -> &'static str {
    const NAME: &str = "tarpan-test-busybox:1";
    let _lock = Lock::take(NAME);
    if !exists(NAME) {
        import(NAME, &[], &[r#"CMD ["sh"]"#]);
    }
    NAME
}

/// An image under a name that a job file asks for. It is removed on drop, unless the engine had it before.
/// A second test that wants the same name waits until this is dropped.
#[derive(Debug)]
pub struct StubImage {
    name: String,
    is_ours: bool,
    _lock: Lock,
}

impl StubImage {
    /// An image of busybox and `programs`, with their libraries. `changes` are Dockerfile lines such as `CMD ["sh"]`.
    pub fn new(name: &str, programs: &[&str], changes: &[&str]) -> StubImage {
        let lock = Lock::take(name);
        let is_ours = !exists(name);
        if is_ours {
            import(name, programs, changes);
        }
        StubImage { name: name.into(), is_ours, _lock: lock }
    }

    /// Redis on port 6379, as its official image starts it. Needs `Program("redis-server")`.
    pub fn redis(name: &str) -> StubImage {
        StubImage::new(
            name,
            &["redis-server"],
            &[r#"CMD ["redis-server", "--protected-mode", "no"]"#, "WORKDIR /tmp", "EXPOSE 6379"],
        )
    }
}

impl Drop for StubImage {
    fn drop(&mut self) {
        if self.is_ours {
            docker(&["image", "rm", "--force", &self.name]);
        }
    }
}

/// The ids of the containers, running or not, that mount something from a test's own folder.
pub fn containers_under(folder: &Path) -> Vec<String> {
    let prefix = format!("{}/", folder.display());
    let list = docker(&["ps", "--all", "--no-trunc", "--format", "{{.ID}} {{.Mounts}}"]).stdout;
    list.lines()
        .filter_map(|line| line.split_once(' '))
        .filter(|(_, mounts)| mounts.contains(&prefix))
        .map(|(id, _)| id.into())
        .collect()
}

/// Removes the containers that [`containers_under`] lists.
pub fn remove_containers_under(folder: &Path) {
    for id in containers_under(folder) {
        docker(&["rm", "--force", "--volumes", &id]);
    }
}

fn exists(name: &str) -> bool {
    docker(&["image", "inspect", name]).status.success()
}

fn import(name: &str, programs: &[&str], changes: &[&str]) {
    let scratch = Scratch::new();
    let root = scratch.join("root");
    scratch.write("root/etc/passwd", "root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n");
    scratch.write("root/etc/group", "root:x:0:\nnogroup:x:65534:\n");
    fs::create_dir(root.join("tmp")).expect("make /tmp");
    fs::set_permissions(root.join("tmp"), Permissions::from_mode(0o1777)).expect("open /tmp");
    for name in programs.iter().chain(&["busybox"]) {
        copy_program(name, &root);
    }
    for applet in run(Command::new(program("busybox")).arg("--list")).success().lines() {
        let link = root.join("bin").join(applet);
        if !link.exists() {
            symlink("busybox", link).expect("link an applet");
        }
    }
    let archive = scratch.join("root.tar");
    run(Command::new("tar").args(["--owner=0", "--group=0", "-C"]).arg(&root).arg("-cf").arg(&archive).arg("."))
        .success();
    let changes = ["ENV PATH=/bin"].iter().chain(changes).flat_map(|change| ["--change", change]);
    run(Command::new(program("docker")).arg("import").args(changes).arg(&archive).arg(name)).success();
}

/// Copies a program to `/bin`, its loader to where the program expects it, and its libraries to `/lib`.
fn copy_program(name: &str, root: &Path) {
    let copy = |from: &Path, to: &Path| {
        let to = root.join(to);
        fs::create_dir_all(to.parent().expect("a file in a folder")).expect("make a folder of the image");
        fs::copy(from, to).unwrap_or_else(|error| panic!("cannot copy {from:?} into the image: {error}"));
    };
    let file = program(name);
    copy(&file, &Path::new("bin").join(name));
    // `ldd` fails for a static program, which has nothing to list.
    for line in run(Command::new("ldd").arg(&file)).stdout.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [library, "=>", path, _] if !library.starts_with('/') => {
                copy(Path::new(path), &Path::new("lib").join(library))
            }
            [loader, ..] if loader.starts_with('/') => copy(Path::new(loader), Path::new(&loader[1..])),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::needs;

    #[test]
    fn a_stub_image_runs_its_program_and_is_removed() {
        needs!(Docker, Program("redis-server"));
        let name = "tarpan-test-stub:1";
        let image = StubImage::redis(name);
        let version = docker(&["run", "--rm", "--network=none", name, "sh", "-c", "redis-server --version"]).success();
        assert!(version.starts_with("Redis server"), "{version}");
        drop(image);
        assert!(!exists(name));
    }
}
