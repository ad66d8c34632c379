//! The limit on open files.

use std::sync::LazyLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The soft limit on open files that this process began with, which tasks get.
pub static OPEN_FILES: LazyLock<Option<u64>> = LazyLock::new(|| getrlimit(Resource::Nofile).current);

/// Lets this process open as many files as its hard limit allows. Tasks keep the limit that it began with.
pub fn raise_open_file_limit() {
    LazyLock::force(&OPEN_FILES);
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
