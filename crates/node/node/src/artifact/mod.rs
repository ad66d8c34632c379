//! Fetches a task's artifacts.
//!
//! Invariant: everything is fetched, checked and unpacked in a staging directory that no task can reach, within the
//! node's limits. Only then is it moved into the task's directory, through [`Root`], so neither an archive nor a link
//! that the task made can redirect a write.

mod archive;
mod checksum;
mod git;
mod http;
mod install;
mod memory;
mod source;
mod staging;
#[cfg(test)]
mod tests;
mod turns;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tarpan_files::run_blocking;
use tarpan_host::remove_tree_async;
use tarpan_kit::CancellationToken;
use tarpan_model::id::{AllocId, Namespace};
use tarpan_model::job::{Artifact, ArtifactMode};

use self::memory::{MAX_WINDOW_BYTES, USUAL_WINDOW_BYTES, needs_larger_window};
pub(crate) use self::source::redacted;
use self::source::{HttpSource, Source};
use self::staging::Staging;
pub(crate) use self::staging::{clear_staging, downloads};
pub(crate) use self::turns::ArtifactTurns;
use crate::NodeConfig;
use crate::egress::EgressPolicy;
use crate::env::Env;
use crate::files::{Ownership, Root, TaskPath};

/// How deep the directories of one artifact may be nested.
const MAX_DEPTH: usize = 256;

fn refuse<T>(why: impl Into<String>) -> io::Result<T> {
    Err(io::Error::other(why.into()))
}

/// The allocation that an artifact is for, and what it may use.
#[derive(Clone, Copy)]
pub(crate) struct Fetcher<'a> {
    pub config: &'a NodeConfig,
    pub alloc: AllocId,
    pub environment: &'a Namespace,
    pub turns: &'a ArtifactTurns,
    pub egress: &'a EgressPolicy,
}

impl Fetcher<'_> {
    async fn unpack(self, work: impl FnOnce() -> io::Result<()> + Send + 'static) -> io::Result<()> {
        let turn = self.turns.unpacking.take(self.environment.clone()).await;
        run_blocking(move || {
            let _turn = turn;
            work()
        })
        .await?
    }

    /// An xz file can ask for a larger window in any block, so one that does is unpacked again from the start.
    async fn unpack_and_install(self, download: Arc<Download>) -> io::Result<()> {
        let first = download.clone();
        match self.unpack(move || unpack_and_install(&first, USUAL_WINDOW_BYTES)).await {
            Err(error) if needs_larger_window(&error) => remove_tree_async(download.staging.tree()).await?,
            delivered => return delivered,
        }
        let turn = self.turns.large_windows.take(self.environment.clone()).await;
        let again = self.unpack(move || {
            let _turn = turn;
            unpack_and_install(&download, MAX_WINDOW_BYTES)
        });
        match again.await {
            Err(error) if needs_larger_window(&error) => refuse(format!(
                "it needs more memory to unpack than the limit of {} MiB for a window",
                MAX_WINDOW_BYTES >> 20
            )),
            delivered => delivered,
        }
    }
}

/// Dropping it stops the work.
pub(crate) async fn fetch(
    fetcher: Fetcher<'_>,
    wanted: &Artifact,
    env: &Env,
    task_path: TaskPath,
    owner: Ownership,
) -> io::Result<()> {
    let source = Source::parse(&env.expand(&wanted.getter_source), env.expand_pairs(&wanted.getter_options))?;
    let (staging, limits, mode) =
        (Staging::new(fetcher.config, fetcher.alloc)?, fetcher.config.artifacts, wanted.getter_mode);
    let stop = CancellationToken::new();
    let _stop_when_dropped = stop.clone().drop_guard();
    match source {
        Source::Git(_) if mode == ArtifactMode::File => {
            refuse("a repository is a directory, so its mode cannot be \"file\"")
        }
        Source::Git(source) => {
            if let Ok(url) = source.address.parse() {
                fetcher.egress.permit_url(&url).await?;
            }
            let turn = fetcher.turns.cloning.take(fetcher.environment.clone()).await;
            within(limits.git_timeout, git::clone(&source, wanted.getter_insecure, &staging, limits.http_max_bytes))
                .await?;
            drop(turn);
            fetcher
                .unpack(move || install::tree(&staging.tree(), source.subdir.as_deref(), &task_path, owner, &stop))
                .await
        }
        Source::Http(source) => {
            if mode == ArtifactMode::Dir && source.format.is_none_or(|format| !format.holds_many()) {
                return refuse(
                    "mode \"dir\" needs an archive; name its kind with the option archive, or use mode \"any\"",
                );
            }
            let headers = env.expand_pairs(&wanted.getter_headers);
            let client = http::Client::new(wanted.getter_insecure, headers, fetcher.egress.clone())?;
            let fetching = async {
                client.download(&source, &staging.download(), limits.http_max_bytes).await?;
                let download = Download { source, staging, mode, limits, stop, task_path, owner };
                fetcher.unpack_and_install(Arc::new(download)).await
            };
            within(limits.http_timeout, fetching).await
        }
    }
}

/// A limit of zero means no limit.
async fn within(limit: Duration, work: impl Future<Output = io::Result<()>>) -> io::Result<()> {
    let limit = if limit.is_zero() { Duration::MAX } else { limit };
    tokio::time::timeout(limit, work)
        .await
        .unwrap_or_else(|_| refuse(format!("it took longer than the node's limit of {limit:?}")))
}

/// A downloaded file, and how to install it.
struct Download {
    source: HttpSource,
    staging: Arc<Staging>,
    mode: ArtifactMode,
    limits: crate::ArtifactLimits,
    stop: CancellationToken,
    task_path: TaskPath,
    owner: Ownership,
}

/// Unpacks a download if it is an archive, and moves it to its destination.
fn unpack_and_install(download: &Download, max_window: u64) -> io::Result<()> {
    let Download { ref source, ref staging, mode, limits, ref stop, ref task_path, owner } = *download;
    let mut file = staging.download();
    if let Some(format) = source.format {
        let tree = staging.tree();
        fs::create_dir(&tree)?;
        archive::unpack(format, &file, &Root::open(&tree)?, archive::Budget::new(limits, stop.clone()), max_window)?;
        if format.holds_many() && mode != ArtifactMode::File {
            return install::tree(&tree, source.subdir.as_deref(), task_path, owner, stop);
        }
        file = only_file(&tree, stop)?;
    }
    let target = match mode {
        ArtifactMode::File => task_path.relative.clone(),
        ArtifactMode::Any | ArtifactMode::Dir => task_path.relative.join(source.file_name()?),
    };
    install::file(&file, &task_path.root()?, &target, owner)
}

fn only_file(tree: &Path, stop: &CancellationToken) -> io::Result<PathBuf> {
    let (mut count, mut last) = (0_u64, None);
    install::visit(tree, stop, |path, kind| {
        if !kind.is_dir() {
            (count, last) = (count + 1, kind.is_file().then(|| tree.join(path)));
        }
        Ok(())
    })?;
    last.filter(|_| count == 1).map_or_else(|| refuse("mode \"file\" needs an archive that holds exactly one file"), Ok)
}
