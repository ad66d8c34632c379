//! Fetches a task's artifacts.
//!
//! Invariant: everything is fetched, checked and unpacked in a staging directory that no task can reach, within the
//! node's limits. Only then is it moved into the task's directory, through [`Root`], so neither an archive nor a link
//! that the task made can redirect a write.

mod archive;
mod bucket;
mod checksum;
mod credentials;
mod download;
mod encoding;
mod git;
mod http;
mod install;
mod netrc;
mod staging;
#[cfg(test)]
mod tests;
mod turns;

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::HeaderMap;
use tarpan_artifact_spec::{Digest, Download, Format, Location, Service, Source, SourceError};
use tarpan_files::run_blocking;
use tarpan_host::remove_tree_async;
use tarpan_kit::CancellationToken;
use tarpan_model::id::{AllocId, Namespace};
use tarpan_model::job::{Artifact, ArtifactMode};

use self::archive::memory::{MAX_WINDOW_BYTES, USUAL_WINDOW_BYTES, needs_larger_window};
use self::archive::{Attributes, Budget, Stoppable, Tree};
pub use self::credentials::{ArtifactCredentials, BucketAccess, GcsLogin, NetrcFile, S3Login};
use self::download::{Downloader, Fetched};
use self::netrc::Netrc;
use self::staging::Staging;
pub(crate) use self::staging::{clear_staging, downloads};
pub(crate) use self::turns::ArtifactTurns;
use crate::egress::EgressPolicy;
use crate::env::Env;
use crate::files::{Ownership, TaskPath};
use crate::{ArtifactLimits, NodeConfig};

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
    fn netrc_files(self) -> Vec<PathBuf> {
        self.config.artifact_credentials.netrc_files(self.environment)
    }

    async fn unpack(self, work: impl FnOnce() -> io::Result<()> + Send + 'static) -> io::Result<()> {
        let turn = self.turns.unpacking.take(self.environment.clone()).await;
        run_blocking(move || {
            let _turn = turn;
            work()
        })
        .await?
    }

    /// An xz file can ask for a larger window in any block, so one that does is unpacked again from the start.
    async fn unpack_and_install(self, source: Arc<Download>, delivery: Arc<Delivery>) -> io::Result<()> {
        let first = (source.clone(), delivery.clone());
        match self.unpack(move || first.1.unpack_and_install(&first.0, USUAL_WINDOW_BYTES)).await {
            Err(error) if needs_larger_window(&error) => remove_tree_async(delivery.staging.tree()).await?,
            delivered => return delivered,
        }
        let turn = self.turns.large_windows.take(self.environment.clone()).await;
        let again = self.unpack(move || {
            let _turn = turn;
            delivery.unpack_and_install(&source, MAX_WINDOW_BYTES)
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
    let (mode, limits) = (wanted.getter_mode, fetcher.config.artifacts);
    let source = Source::parse(&env.expand(&wanted.getter_source), env.expand_pairs(&wanted.getter_options), mode);
    let source = source.map_err(|error| match error {
        SourceError::Unsupported(_) => io::Error::other(format!("Tarpan does not support {error}")),
        error => io::Error::other(error),
    })?;
    let (staging, stop) = (Staging::new(fetcher.config, fetcher.alloc)?, CancellationToken::new());
    let _stop_when_dropped = stop.clone().drop_guard();
    let delivery = Arc::new(Delivery { staging, mode, limits, stop, task_path, owner });
    match source {
        Source::Git(source) => {
            if let Ok(url) = source.address.parse() {
                fetcher.egress.permit_url(&url).await?;
            }
            let netrc = Netrc::load(fetcher.netrc_files()).await?;
            let turn = fetcher.turns.cloning.take(fetcher.environment.clone()).await;
            let cloning = git::clone(&source, wanted.getter_insecure, &netrc, &delivery.staging, limits.http_max_bytes);
            within(limits.git_timeout, cloning).await?;
            drop(turn);
            fetcher.unpack(move || delivery.install_tree(source.subdir.as_deref(), &HashMap::new())).await
        }
        Source::Download(source) => {
            let limit = match &source.location {
                Location::Http(_) => limits.http_timeout,
                Location::Bucket(object) if object.service == Service::Gcs => limits.gcs_timeout,
                Location::Bucket(_) => limits.s3_timeout,
            };
            let headers = http::headers(env.expand_pairs(&wanted.getter_headers))?;
            let client = http::Client::new(wanted.getter_insecure, fetcher.egress.clone(), limits.http_max_bytes)?;
            within(limit, Box::pin(download(fetcher, source.into(), headers, client, delivery))).await
        }
    }
}

async fn download(
    fetcher: Fetcher<'_>,
    source: Arc<Download>,
    headers: HeaderMap,
    client: http::Client,
    delivery: Arc<Delivery>,
) -> io::Result<()> {
    let Delivery { staging, stop, mode, .. } = &*delivery;
    let mut downloader = Downloader { fetcher, source: &source, headers, client, staging, stop };
    let expected = downloader.checksum().await?;
    let Fetched::File { is_encoded } = downloader.fetch(*mode).await? else {
        return fetcher.unpack(move || delivery.install_tree(source.subdir.as_deref(), &HashMap::new())).await;
    };
    if is_encoded || expected.is_some() {
        let (delivery, format) = (delivery.clone(), source.format);
        fetcher.unpack(move || delivery.decode_and_verify(is_encoded, format, expected)).await?;
    }
    fetcher.unpack_and_install(source, delivery).await
}

/// A limit of zero means no limit.
async fn within(limit: Duration, work: impl Future<Output = io::Result<()>>) -> io::Result<()> {
    let limit = if limit.is_zero() { Duration::MAX } else { limit };
    tokio::time::timeout(limit, work)
        .await
        .unwrap_or_else(|_| refuse(format!("it took longer than the node's limit of {limit:?}")))
}

/// Where an artifact is staged, and where it goes. Its methods block.
struct Delivery {
    staging: Arc<Staging>,
    mode: ArtifactMode,
    limits: ArtifactLimits,
    stop: CancellationToken,
    task_path: TaskPath,
    owner: Ownership,
}

impl Delivery {
    fn decode_and_verify(&self, is_encoded: bool, format: Option<Format>, expected: Option<Digest>) -> io::Result<()> {
        if is_encoded {
            encoding::decode(&self.staging, format, self.limits.http_max_bytes, &self.stop)?;
        }
        let Some(expected) = expected else { return Ok(()) };
        checksum::verify(Stoppable(File::open(self.staging.download())?, self.stop.clone()), &expected)
    }

    /// Unpacks a download if it is an archive, and moves it to its destination.
    fn unpack_and_install(&self, source: &Download, max_window: u64) -> io::Result<()> {
        let mut file = self.staging.download();
        if let Some(format) = source.format {
            let mut tree = Tree::create(&self.staging.tree(), Budget::new(self.limits, self.stop.clone()))?;
            archive::unpack(format, &file, &mut tree, max_window)?;
            if format.holds_many() && self.mode != ArtifactMode::File {
                return self.install_tree(source.subdir.as_deref(), &tree.into_dirs());
            }
            file = only_file(&install::find(&self.staging.tree(), source.subdir.as_deref())?, &self.stop)?;
        }
        let destination = &self.task_path.relative;
        let target = match self.mode {
            ArtifactMode::File => destination.clone(),
            ArtifactMode::Any | ArtifactMode::Dir => destination.join(source.file_name().map_err(io::Error::other)?),
        };
        install::file(&file, &self.task_path.root()?, &target, self.owner)
    }

    fn install_tree(&self, subdir: Option<&str>, dirs: &HashMap<u64, Attributes>) -> io::Result<()> {
        install::tree(&install::find(&self.staging.tree(), subdir)?, dirs, &self.task_path, self.owner, &self.stop)
    }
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
