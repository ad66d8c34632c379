//! The engine's calls that find, pull and load an image.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use bollard::auth::DockerCredentials;
use bollard::query_parameters::{CreateImageOptions, ImportImageOptions, TagImageOptions};
use bollard::{Docker, body_try_stream};
use futures_util::{StreamExt, TryStreamExt};
use rustix::fs::OFlags;
use tarpan_driver_api::{DriverError, ProgressReporter, TaskDirs, blocking};
use tarpan_driver_spec::{DockerConfig, DockerPlugin};
use tokio::time::timeout;

use super::error::FetchError;
use super::{archive, auth};
use crate::engine::{cannot, status};
use crate::{mounts, pins};

const REPORT_EVERY: Duration = Duration::from_secs(30);

fn name(config: &DockerConfig) -> &str {
    config.image.strip_prefix("https://").unwrap_or(&config.image)
}

/// The name becomes part of a URL's path.
pub fn checked_name(config: &DockerConfig) -> Result<&str, DriverError> {
    let image = name(config);
    if !image.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c)) || image.contains("..") {
        return Err(DriverError::Refused(format!("{image:?} is not the name of an image")));
    }
    if image.starts_with(archive::LOADED) {
        return Err(DriverError::Refused(format!(
            "{image:?} is a name of the node's; use the one in the image's archive"
        )));
    }
    Ok(image)
}

pub fn is_latest(image: &str) -> bool {
    split(image).1 == "latest"
}

/// The repository, and the digest or tag.
pub fn split(image: &str) -> (&str, &str) {
    let (named, digest) = image.split_once('@').map_or((image, None), |(named, digest)| (named, Some(digest)));
    let (repository, tag) = named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((named, "latest"));
    (repository, digest.unwrap_or(tag))
}

/// The image's id, if the engine has it.
pub async fn find(docker: &Docker, image: &str) -> Result<Option<String>, DriverError> {
    match docker.inspect_image(image).await {
        Ok(found) => Ok(found.id),
        Err(error) if status(&error) == Some(404) => Ok(None),
        Err(error) => Err(cannot(&format!("look for the image {image}"))(error)),
    }
}

pub async fn tag_if_missing(docker: &Docker, id: &str, image: &str) -> Result<(), DriverError> {
    if find(docker, image).await?.is_some() {
        return Ok(());
    }
    let (repository, tag) = split(image);
    let name = TagImageOptions { repo: Some(repository.to_owned()), tag: Some(tag.to_owned()) };
    docker.tag_image(id, Some(name)).await.map_err(cannot(&format!("tag the image {image}")))
}

/// The engine cancels a pull when its caller disconnects.
pub async fn pull(
    docker: &Docker,
    config: &DockerConfig,
    plugin: &DockerPlugin,
    progress: ProgressReporter<'_>,
) -> Result<(), FetchError> {
    let (image, idle_timeout) = (name(config), plugin.pull_activity_timeout);
    let (had_credentials, first) = match auth::credentials(image, config.auth.as_ref(), plugin).await {
        Ok(credentials) => (credentials.is_some(), pull_with(docker, image, credentials, idle_timeout, progress).await),
        Err(error) => (true, Err(error.into())),
    };
    if first.is_err() && had_credentials && config.auth_soft_fail {
        return pull_with(docker, image, None, idle_timeout, progress).await;
    }
    first
}

async fn pull_with(
    docker: &Docker,
    image: &str,
    credentials: Option<DockerCredentials>,
    idle_timeout: Duration,
    progress: ProgressReporter<'_>,
) -> Result<(), FetchError> {
    let (repository, tag) = split(image);
    let options =
        CreateImageOptions { from_image: Some(repository.to_owned()), tag: Some(tag.to_owned()), ..Default::default() };
    let mut steps = docker.create_image(Some(options), None, credentials).boxed();
    let (mut layers, mut done, mut reported) = (0, 0, Instant::now());
    while let Some(step) = timeout(idle_timeout, steps.next()).await.map_err(|_| FetchError::Stalled(idle_timeout))? {
        match step?.status.as_deref() {
            Some("Pulling fs layer") => layers += 1,
            Some("Pull complete") => done += 1,
            _ => {}
        }
        if reported.elapsed() >= REPORT_EVERY {
            progress(format!("Downloading image: {done} of {layers} layers are in place"));
            reported = Instant::now();
        }
    }
    Ok(())
}

/// An archive in the task's `local/`.
pub fn open(file: &str, dirs: &TaskDirs) -> Result<File, FetchError> {
    let path = mounts::inside_allocation(&dirs.local().join(file.trim_start_matches('/')), dirs)
        .filter(|path| path.is_file())
        .ok_or(FetchError::ArchiveNotFound)?;
    // A task may have put a pipe there since, whose opening would hold a thread.
    pins::open_without_links(&path, OFlags::RDONLY | OFlags::NONBLOCK)
        .map_err(|error| FetchError::Archive(error.into()))
}

/// Returns the tags, or else the ids, of the images that it has loaded, even if it then failed.
pub async fn load(docker: &Docker, file: File, environment: String) -> (BTreeSet<String>, Result<(), FetchError>) {
    let (sender, mut chunks) = tokio::sync::mpsc::channel(2);
    let renaming = blocking(move || {
        archive::rename(file, &environment, &sender)
            .inspect_err(|error| drop(sender.blocking_send(Err(error.kind().into()))))
    });
    let body = body_try_stream(futures_util::stream::poll_fn(move |cx| chunks.poll_recv(cx)));
    let options = ImportImageOptions { quiet: true, ..Default::default() };
    let (docker, mut tags) = (docker.clone().with_timeout(Duration::from_secs(3600)), BTreeSet::new());
    let steps = docker.import_image(options, body, None).boxed().try_for_each(|step| {
        let lines = step.stream.iter().flat_map(|text| text.lines());
        tags.extend(lines.filter_map(|line| Some(line.strip_prefix("Loaded image")?.split_once(": ")?.1.to_owned())));
        std::future::ready(Ok(()))
    });
    let loaded = match tokio::join!(renaming, steps) {
        // With a broken pipe it is the engine that has given up.
        (Ok(Err(error)), _) if error.kind() != io::ErrorKind::BrokenPipe => Err(FetchError::Archive(error)),
        (_, loaded) => loaded.map_err(FetchError::from),
    };
    (tags, loaded)
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn a_port_is_not_a_tag() {
        assert_eq!(split("host:5000/app"), ("host:5000/app", "latest"));
        assert_eq!(split("host:5000/app:1"), ("host:5000/app", "1"));
        assert_eq!(split("app:1@sha256:abc"), ("app", "sha256:abc"));
    }
}
