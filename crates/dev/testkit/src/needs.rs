//! Lets a test say what it needs of the machine.
//!
//! Invariant: no test is skipped silently. It is recorded by name with the reason, and with `CI=true` it fails.

use std::env;
use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

/// Something that not every machine has.
#[derive(Clone, Copy, Debug)]
pub enum Need {
    /// The tests run as root.
    Root,
    /// A Docker engine is reachable, and there is a `busybox` to make images from.
    Docker,
    /// `TARPAN_JOB_CORPUS` names a folder of job files.
    Corpus,
    /// The standard CNI plugins are installed.
    Cni,
    /// An outside program, as [`find_program`] looks for it.
    Program(&'static str),
}

/// Skips the test, by returning from it, unless the machine has everything listed.
///
/// ```ignore
/// needs!(Root, Docker, Corpus, Cni, Program("nomad"));
/// ```
#[macro_export]
macro_rules! needs {
    ($($need:ident $(($argument:expr))?),+ $(,)?) => {{
        fn here() {}
        if $crate::should_skip(::std::any::type_name_of_val(&here), &[$($crate::Need::$need $(($argument))?),+]) {
            return $crate::Skipped::skipped();
        }
    }};
}

/// What a test returns when it is skipped.
pub trait Skipped {
    fn skipped() -> Self;
}

impl Skipped for () {
    fn skipped() {}
}

impl<E> Skipped for Result<(), E> {
    fn skipped() -> Self {
        Ok(())
    }
}

/// Whether the test must be skipped. `marker` is the path of a function declared inside it.
pub fn should_skip(marker: &str, needs: &[Need]) -> bool {
    let reasons: Vec<String> = needs.iter().filter_map(|need| need.unmet_reason()).collect();
    if reasons.is_empty() {
        return false;
    }
    let line = format!("{}: {}\n", test_name(marker), reasons.join("; "));
    assert!(env::var_os("CI").is_none_or(|ci| ci != "true"), "with CI=true no test may be skipped: {line}");
    let recorded = match env::var_os("TARPAN_SKIPPED") {
        Some(path) => {
            OpenOptions::new().create(true).append(true).open(path).and_then(|mut list| list.write_all(line.as_bytes()))
        }
        // Not `eprint!`: the test runner hides what a passing test prints that way.
        None => std::io::stderr().write_all(format!("skipped {line}").as_bytes()),
    };
    recorded.expect("record the test that is skipped");
    true
}

fn test_name(marker: &str) -> &str {
    marker.trim_end_matches("::here").trim_end_matches("::{{closure}}")
}

impl Need {
    fn unmet_reason(self) -> Option<String> {
        match self {
            Need::Root => (!is_root()).then(|| "needs root".into()),
            Need::Docker if !*DOCKER_IS_REACHABLE => Some("needs a Docker engine that `docker version` reaches".into()),
            Need::Docker => Need::Program("busybox").unmet_reason(),
            Need::Corpus => find_corpus().is_none().then(|| "needs a folder of job files in TARPAN_JOB_CORPUS".into()),
            Need::Cni => find_cni().is_none().then(|| "needs the CNI plugins (containernetworking-plugins)".into()),
            Need::Program(name) => find_program(name).is_none().then(|| format!("needs the program `{name}`")),
        }
    }
}

static DOCKER_IS_REACHABLE: LazyLock<bool> = LazyLock::new(|| {
    find_program("docker").is_some_and(|docker| {
        let status = Command::new(docker).arg("version").stdout(Stdio::null()).stderr(Stdio::null()).status();
        status.is_ok_and(|status| status.success())
    })
});

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Looks in the tools folder (`TARPAN_TOOLS`, or `.tools` in the workspace) as `NAME/bin/NAME` and `bin/NAME`,
/// then on `PATH`, then in the `sbin` folders.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let tools = env::var_os("TARPAN_TOOLS")
        .map_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../.tools"), PathBuf::from);
    let path = env::var_os("PATH").unwrap_or_default();
    [tools.join(name).join("bin"), tools.join("bin")]
        .into_iter()
        .chain(env::split_paths(&path))
        .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
        .map(|folder| folder.join(name))
        .find(|file| file.metadata().is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0))
}

/// The path of a program that the test has said it needs.
pub fn program(name: &str) -> PathBuf {
    find_program(name).unwrap_or_else(|| panic!("no `{name}` here; begin the test with needs!(Program({name:?}))"))
}

fn find_corpus() -> Option<PathBuf> {
    env::var_os("TARPAN_JOB_CORPUS").map(PathBuf::from).filter(|folder| folder.is_dir())
}

/// The folder of real job files, after `needs!(Corpus)`.
pub fn corpus_dir() -> PathBuf {
    find_corpus().expect("no corpus here; begin the test with needs!(Corpus)")
}

fn find_cni() -> Option<PathBuf> {
    ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"]
        .into_iter()
        .map(PathBuf::from)
        .find(|folder| folder.join("bridge").is_file())
}

/// The folder of the CNI plugins, after `needs!(Cni)`.
pub fn cni_dir() -> PathBuf {
    find_cni().expect("no CNI plugins here; begin the test with needs!(Cni)")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Scratch, run};

    /// Runs the test below in a process of its own, where the program that it needs is missing.
    fn run_without_the_program(ci: &str, list: &Path) -> crate::ProcessOutput {
        run(Command::new(env::current_exe().unwrap())
            .args(["--exact", "needs::tests::wants_a_program"])
            .env("WANT_A_MISSING_PROGRAM", "1")
            .env("CI", ci)
            .env("TARPAN_SKIPPED", list))
    }

    #[test]
    fn wants_a_program() {
        let name = if env::var_os("WANT_A_MISSING_PROGRAM").is_some() { "not-installed" } else { "sh" };
        needs!(Program(name));
        assert!(program(name).is_file());
    }

    #[test]
    fn a_skipped_test_is_named_and_fails_in_ci() {
        let scratch = Scratch::new();
        let list = scratch.join("skipped");
        run_without_the_program("", &list).success();
        assert_eq!(
            std::fs::read_to_string(&list).unwrap(),
            "tarpan_testkit::needs::tests::wants_a_program: needs the program `not-installed`\n"
        );
        assert!(run_without_the_program("true", &list).failure().contains("no test may be skipped"));
    }
}
