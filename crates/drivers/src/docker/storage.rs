//! Finds what a container keeps on its engine's disk, and takes along when it is removed.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use bollard::Docker;
use bollard::models::MountPoint;
use bollard::query_parameters::InspectContainerOptions;

use super::engine::cannot;
use crate::{DriverError, Storage, TaskId, is_root, pids, procfs};

/// Its writable layer, its unnamed volumes, and the engine's copy of its output if the job has lifted the limit on that.
pub async fn of(docker: &Docker, id: &TaskId) -> Result<Storage, DriverError> {
    let inspect = async |size| {
        let container = docker.inspect_container(id.as_str(), Some(InspectContainerOptions { size })).await;
        container.map_err(cannot("measure the container"))
    };
    let container = inspect(false).await?;
    let layer = container.graph_driver.and_then(|mut driver| driver.data.remove("UpperDir")).filter(|_| is_root());
    // The engine's own figure is second best: it takes holes for data, and does not tell the number of files.
    let layer_bytes = if layer.is_some() { None } else { inspect(true).await?.size_rw };
    let log_options = container.host_config.and_then(|host| host.log_config?.config).unwrap_or_default();
    let log = container.log_path.filter(|_| !log_options.contains_key("max-size"));
    let log_bytes = log.and_then(|path| fs::metadata(path).ok()).map_or(0, |log| log.len());
    let volumes = container.mounts.into_iter().flatten().filter(is_unnamed_volume).filter_map(|mount| mount.source);
    Ok(Storage {
        dirs: volumes.chain(layer).map(PathBuf::from).collect(),
        bytes: layer_bytes.and_then(|bytes| u64::try_from(bytes).ok()).unwrap_or(0).saturating_add(log_bytes),
    })
}

/// The deleted files that it holds open on `device`, and in its writable layer if that is there too.
pub fn unlinked_bytes(main_process: i32, device: u64, holds_layer: bool) -> u64 {
    let layer = fs::metadata(format!("/proc/{main_process}/root")).ok().map(|root| root.dev());
    let processes = pids::of_container(main_process);
    let devices = layer.filter(|layer| holds_layer && *layer != device).into_iter().chain([device]);
    devices.map(|device| procfs::unlinked_bytes(processes.iter().copied(), device)).sum()
}

/// The engine makes up a name of 64 hex digits for it.
fn is_unnamed_volume(mount: &MountPoint) -> bool {
    mount.name.as_ref().is_some_and(|name| name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
