//! The connection to the Docker engine, and the calls that tasks and networks share.
//!
//! Invariant: a container that lacks this node's label is treated as if it did not exist, and so is never touched. The
//! one exception is those that this node made under an id that it has lost.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::time::Duration;

use bollard::errors::Error;
use bollard::models::{
    ContainerCreateBody, ContainerInspectResponse, ContainerStateStatusEnum, ContainerSummary, SystemVersion,
};
use bollard::query_parameters::{
    CreateContainerOptions, ListContainersOptions, RemoveContainerOptions, StopContainerOptions,
};
use bollard::{Docker, body_full};
use bytes::Bytes;
use futures_util::{Stream, TryFutureExt};
use parking_lot::Mutex;
use serde_json::Value;
use tarpan_driver_api::{DriverError, TaskId};
use tokio::sync::Notify;

use super::container::TASK_LABEL;

const NODE_LABEL: &str = "tarpan.node_id";
/// The API that requests are written for; an engine that has dropped it gets the oldest that it has.
const API: (u32, u32) = (1, 41);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Engine {
    endpoint: String,
    node_id: String,
    /// The client as it was made, and the API version agreed on.
    connection: Mutex<Option<(Docker, String)>>,
    /// Notified when the engine fails to answer.
    pub unresponsive: Notify,
}

/// The HTTP status with which the engine refused.
pub fn status(error: &Error) -> Option<u16> {
    match error {
        Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

/// A call to the engine that failed. Its message is the engine's own, or else that of the root cause.
#[derive(Debug, thiserror::Error)]
#[error("{}", reason(.0))]
pub struct EngineError(pub Error);

fn reason(error: &Error) -> String {
    match error {
        Error::DockerResponseServerError { message: text, .. } | Error::DockerStreamError { error: text } => {
            text.clone()
        }
        _ => {
            let root = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source()).last();
            root.map(ToString::to_string).unwrap_or_default()
        }
    }
}

pub fn cannot(what: &str) -> impl FnOnce(Error) -> DriverError {
    move |error| DriverError::cannot(what, EngineError(error))
}

pub fn label<'a>(container: &'a ContainerInspectResponse, name: &str) -> Option<&'a str> {
    container.config.as_ref()?.labels.as_ref()?.get(name).map(String::as_str)
}

pub fn is_running(container: &ContainerInspectResponse) -> bool {
    container.state.as_ref().is_some_and(|state| state.running == Some(true))
}

pub fn never_started(container: &ContainerInspectResponse) -> bool {
    container.state.as_ref().is_none_or(|state| state.status == Some(ContainerStateStatusEnum::CREATED))
}

pub fn pid(container: &ContainerInspectResponse) -> Option<u32> {
    u32::try_from(container.state.as_ref()?.pid?).ok().filter(|pid| *pid > 0)
}

fn api_version(engine: &SystemVersion) -> String {
    let parse = |text: &Option<String>| {
        let (major, minor) = text.as_ref()?.split_once('.')?;
        major.parse().ok().zip(minor.parse().ok())
    };
    let (major, minor) =
        API.max(parse(&engine.min_api_version).unwrap_or(API)).min(parse(&engine.api_version).unwrap_or(API));
    format!("v{major}.{minor}")
}

impl Engine {
    pub fn new(endpoint: Option<String>, node_id: String) -> Self {
        let endpoint = endpoint.or_else(|| std::env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty()));
        let endpoint = endpoint.unwrap_or_else(|| "unix:///var/run/docker.sock".to_owned());
        Self { endpoint, node_id, connection: Mutex::new(None), unresponsive: Notify::new() }
    }

    pub fn node_id(&self) -> &str {
        &self.node_id
    }

    /// Asks the engine for its version, and negotiates the API version again.
    pub async fn connect(&self) -> Result<SystemVersion, DriverError> {
        let connect = async {
            let docker = Docker::connect_with_host(&self.endpoint)?;
            let version = docker.clone().with_timeout(RESPONSE_TIMEOUT).version().await?;
            *self.connection.lock() = Some((docker, api_version(&version)));
            Ok(version)
        };
        connect.await.map_err(cannot(&format!("reach a Docker engine at {}", self.endpoint)))
    }

    pub async fn client(&self) -> Result<Docker, DriverError> {
        self.client_sending(None, None).await
    }

    /// The body of the answer to a GET of `path`, as it arrives. bollard gives a plain body only for an export.
    pub fn get(&self, path: String) -> impl Stream<Item = Result<Bytes, Error>> {
        let client = self.client_sending(Some(path), None).map_err(|error| Error::from(std::io::Error::other(error)));
        client.map_ok(|docker| docker.export_container("unused")).try_flatten_stream()
    }

    /// bollard sends no API version, so it is added here. `own_path` and `body` replace those of each request.
    async fn client_sending(&self, own_path: Option<String>, body: Option<Bytes>) -> Result<Docker, DriverError> {
        let (docker, version) = loop {
            if let Some(connection) = self.connection.lock().clone() {
                break connection;
            }
            self.connect().await?;
        };
        Ok(docker.with_request_modifier(move |mut request| {
            let uri = request.uri();
            let path = own_path.as_deref().or(uri.path_and_query().map(|path| path.as_str()));
            if let (Some(scheme), Some(host), Some(path)) = (uri.scheme(), uri.authority(), path)
                && let Ok(versioned) = format!("{scheme}://{host}/{version}{path}").parse()
            {
                *request.uri_mut() = versioned;
            }
            // bollard writes standard base64. The engine reads base64url, and takes what it cannot read for no login.
            if let Some(login) = request.headers_mut().get_mut("X-Registry-Auth")
                && let Ok(text) = login.to_str()
                && let Ok(url_safe) = text.replace('+', "-").replace('/', "_").parse()
            {
                *login = url_safe;
            }
            if let Some(body) = &body {
                *request.body_mut() = body_full(body.clone());
            }
            request
        }))
    }

    pub async fn inspect(&self, name: &str) -> Result<Option<ContainerInspectResponse>, DriverError> {
        match self.client().await?.inspect_container(name, None).await {
            Ok(container) => {
                Ok(Some(container).filter(|container| label(container, NODE_LABEL) == Some(&self.node_id)))
            }
            Err(error) if status(&error) == Some(404) => Ok(None),
            Err(error) => Err(cannot("inspect the container")(error)),
        }
    }

    /// For callers that have another way if the engine hangs.
    pub async fn inspect_with_timeout(&self, name: &str) -> Result<Option<ContainerInspectResponse>, DriverError> {
        let found = tokio::time::timeout(RESPONSE_TIMEOUT, self.inspect(name)).await;
        let found = found.unwrap_or_else(|late| Err(DriverError::cannot("inspect the container", late)));
        found.inspect_err(|_| self.unresponsive.notify_one())
    }

    /// Creates and starts a container, or does whichever of the two is left. `body` is the API's own JSON, since
    /// bollard's types lack fields that older engines need.
    pub async fn run(&self, name: &str, mut body: Value) -> Result<ContainerInspectResponse, DriverError> {
        body["Labels"][NODE_LABEL] = self.node_id.as_str().into();
        let options = CreateContainerOptions { name: Some(name.to_owned()), ..Default::default() };
        let creator = self.client_sending(None, Some(body.to_string().into())).await?;
        let unstarted = match creator.create_container(Some(options), ContainerCreateBody::default()).await {
            Ok(_) => true,
            Err(error) if status(&error) == Some(409) => match self.inspect(name).await? {
                Some(container) => never_started(&container),
                None => return Err(cannot("create the container")(error)),
            },
            Err(error) => return Err(cannot("create the container")(error)),
        };
        if unstarted {
            self.client().await?.start_container(name, None).await.map_err(cannot("start the container"))?;
        }
        self.inspect(name)
            .await?
            .ok_or_else(|| DriverError::Failed("the container was removed as it started".to_owned()))
    }

    /// Kills and removes a container, with its unnamed volumes. Returns its last description.
    pub async fn remove(&self, name: &str) -> Result<Option<ContainerInspectResponse>, DriverError> {
        let (mut tries, mut removed) = (0, None);
        while let Some(container) = self.inspect(name).await?
            && let Some(id) = container.id.clone()
        {
            removed = Some(container);
            let options = RemoveContainerOptions { force: true, v: true, link: false };
            match self.client().await?.remove_container(&id, Some(options)).await {
                // Someone is removing it already.
                Err(error) if status(&error) == Some(409) && tries < 50 => {
                    tokio::time::sleep(Duration::from_millis(200)).await
                }
                Err(error) if status(&error) != Some(404) => return Err(cannot("remove the container")(error)),
                _ => break,
            }
            tries += 1;
        }
        Ok(removed)
    }

    /// Stops and removes the containers of any other node that ran one of the `unrecorded` allocations in `alloc_dir`.
    /// One agent at a time holds that directory, so such a node is this one, before it lost its id.
    pub async fn remove_predecessors(&self, alloc_dir: &Path, unrecorded: &[String]) -> Result<(), DriverError> {
        if unrecorded.is_empty() {
            return Ok(());
        }
        let filters = HashMap::from([("label".to_owned(), vec![NODE_LABEL.to_owned()])]);
        let options = ListContainersOptions { all: true, filters: Some(filters), ..Default::default() };
        let docker = self.client().await?;
        let containers = docker.list_containers(Some(options)).await.map_err(cannot("list containers"))?;
        let ours = containers.iter().filter(|container| ran_here(container, alloc_dir, unrecorded));
        let nodes = ours.filter_map(|container| listed_label(container, NODE_LABEL));
        let nodes: BTreeSet<_> = nodes.filter(|node| *node != self.node_id).collect();
        let theirs =
            containers.iter().filter(|it| listed_label(it, NODE_LABEL).is_some_and(|node| nodes.contains(&node)));
        let removals = theirs.filter_map(|container| container.id.as_deref()).map(async |id| {
            tracing::warn!(container = id, "stopping a container whose record is lost");
            let _ = docker.stop_container(id, Some(StopContainerOptions { t: Some(5), signal: None })).await;
            match docker.remove_container(id, Some(RemoveContainerOptions { force: true, v: true, link: false })).await
            {
                Err(error) if status(&error) != Some(404) => {
                    Err(cannot("remove a container whose record is lost")(error))
                }
                _ => Ok(()),
            }
        });
        futures_util::future::join_all(removals.collect::<Vec<_>>()).await.into_iter().collect()
    }

    /// The values of a label, over this node's containers.
    pub async fn label_values(&self, name: &str) -> Result<Vec<String>, DriverError> {
        let filters = HashMap::from([("label".to_owned(), vec![format!("{NODE_LABEL}={}", self.node_id)])]);
        let options = ListContainersOptions { all: true, filters: Some(filters), ..Default::default() };
        let containers =
            self.client().await?.list_containers(Some(options)).await.map_err(cannot("list containers"))?;
        Ok(containers.into_iter().filter_map(|container| container.labels?.remove(name)).collect())
    }
}

fn listed_label(container: &ContainerSummary, name: &str) -> Option<String> {
    container.labels.as_ref()?.get(name).cloned()
}

/// The path alone proves nothing: an agent in a container, or on another machine, may have the same.
fn ran_here(container: &ContainerSummary, alloc_dir: &Path, unrecorded: &[String]) -> bool {
    let task = TaskId::from_stored(listed_label(container, TASK_LABEL).unwrap_or_default());
    let sources = || container.mounts.iter().flatten().filter_map(|mount| mount.source.as_ref());
    let is_mounted = |alloc: &String| sources().any(|source| Path::new(source).starts_with(alloc_dir.join(alloc)));
    unrecorded.iter().any(|alloc| task.is_of(alloc) && is_mounted(alloc))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_is_a_predecessors_only_if_its_allocation_was_found_here() {
        let container = serde_json::json!({
            "Labels": {TASK_LABEL: TaskId::new("a1", "web", 0).as_str()},
            "Mounts": [{"Source": "/data/alloc/a1/web/local"}],
        });
        let container = serde_json::from_value(container).unwrap();
        let is_ours = |dir: &str, found: &str| ran_here(&container, Path::new(dir), &[found.to_owned()]);
        assert!(is_ours("/data/alloc", "a1"));
        assert!(!is_ours("/data/alloc", "b2") && !is_ours("/other/alloc", "a1"));
    }

    #[test]
    fn the_api_version_is_one_that_the_engine_has() {
        let agreed = |oldest: &str, newest: &str| {
            api_version(&SystemVersion {
                min_api_version: Some(oldest.into()),
                api_version: Some(newest.into()),
                ..Default::default()
            })
        };
        assert_eq!(
            [agreed("1.12", "1.40"), agreed("1.24", "1.50"), agreed("1.44", "1.52")],
            ["v1.40", "v1.41", "v1.44"]
        );
    }
}
