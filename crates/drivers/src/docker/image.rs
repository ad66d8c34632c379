//! Makes sure that the engine has a task's image: found, loaded from a file, or pulled.

use std::time::{Duration, Instant};

use bollard::auth::DockerCredentials;
use bollard::query_parameters::{CreateImageOptions, ImportImageOptions};
use bollard::{Docker, body_try_stream};
use futures_util::{StreamExt, TryStreamExt};
use tarpan_model::driver::{DockerConfig, DockerPlugin};
use tokio::time::timeout;
use tokio_util::io::ReaderStream;

use super::engine::{cannot, reason, status};
use super::janitor::Janitor;
use super::{auth, mounts};
use crate::{DriverError, Progress, TaskDirs};

const REPORT_EVERY: Duration = Duration::from_secs(30);

pub fn name(config: &DockerConfig) -> &str {
    config.image.strip_prefix("https://").unwrap_or(&config.image)
}

/// The repository, and the digest or tag.
fn split(image: &str) -> (&str, &str) {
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

pub async fn provide(
    docker: &Docker,
    config: &DockerConfig,
    plugin: &DockerPlugin,
    dirs: &TaskDirs,
    janitor: &Janitor,
    progress: Progress<'_>,
) -> Result<(), DriverError> {
    let image = name(config);
    // The name becomes part of a URL's path.
    if !image.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c)) || image.contains("..") {
        return Err(DriverError::Refused(format!("{image:?} is not the name of an image")));
    }
    let before = find(docker, image).await?;
    let may_use_local = !config.force_pull && before.is_some();
    if may_use_local && split(image).1 != "latest" {
        return Ok(());
    }
    if let Some(file) = &config.load {
        progress(format!("Loading image from {file}"));
        return load(docker, file, dirs).await;
    }
    progress("Downloading image".to_owned());
    let pull_with = async |credentials| pull(docker, image, credentials, plugin.pull_activity_timeout, progress).await;
    let attempts = async {
        let (had_credentials, first) = match auth::credentials(image, config.auth.as_ref(), plugin).await {
            Ok(credentials) => (credentials.is_some(), pull_with(credentials).await),
            Err(error) => (true, Err(error.to_string())),
        };
        if first.is_err() && had_credentials && config.auth_soft_fail { pull_with(None).await } else { first }
    };
    let limit = config.image_pull_timeout.unwrap_or(plugin.image_pull_timeout);
    match timeout(limit, attempts)
        .await
        .unwrap_or_else(|_| Err(format!("it took longer than image_pull_timeout, {limit:?}")))
    {
        Err(why) if may_use_local => {
            progress(format!("Using the local copy of {image}, because it cannot be pulled: {why}"))
        }
        Err(why) => return Err(DriverError::cannot(format_args!("pull the image {image}"), why)),
        Ok(()) => {
            if let Some(id) = find(docker, image).await?.filter(|id| Some(id) != before.as_ref()) {
                janitor.pulled(&id).await;
            }
        }
    }
    Ok(())
}

async fn pull(
    docker: &Docker,
    image: &str,
    credentials: Option<DockerCredentials>,
    patience: Duration,
    progress: Progress<'_>,
) -> Result<(), String> {
    let (repository, tag) = split(image);
    let options =
        CreateImageOptions { from_image: Some(repository.to_owned()), tag: Some(tag.to_owned()), ..Default::default() };
    let mut steps = docker.create_image(Some(options), None, credentials).boxed();
    let (mut layers, mut done, mut reported) = (0, 0, Instant::now());
    while let Some(step) =
        timeout(patience, steps.next()).await.map_err(|_| format!("nothing arrived for {patience:?}"))?
    {
        match step.map_err(|error| reason(&error))?.status.as_deref() {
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

async fn load(docker: &Docker, file: &str, dirs: &TaskDirs) -> Result<(), DriverError> {
    let what = format!("load an image from local/{file}");
    let path = mounts::inside_allocation(&dirs.local().join(file.trim_start_matches('/')), dirs)
        .filter(|path| path.is_file())
        .ok_or_else(|| DriverError::cannot(&what, "the allocation has no such file"))?;
    // A task may have put a pipe there since, whose opening would hold a thread.
    let mut options = tokio::fs::File::options();
    let archive = options
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW)
        .open(path)
        .await
        .map_err(|error| DriverError::cannot(&what, error))?;
    let body = body_try_stream(ReaderStream::with_capacity(archive, 1 << 18));
    let options = ImportImageOptions { quiet: true, ..Default::default() };
    let docker = docker.clone().with_timeout(Duration::from_secs(3600));
    docker
        .import_image(options, body, None)
        .boxed()
        .try_for_each(|_| std::future::ready(Ok(())))
        .await
        .map_err(cannot(&what))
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
