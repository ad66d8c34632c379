//! Finds what a container keeps on its engine's disk, all of which is removed with it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bollard::Docker;
use bollard::models::MountPoint;
use bollard::query_parameters::InspectContainerOptions;
use tarpan_driver_api::{DriverError, Storage, TaskId};
use tarpan_host::deleted_files::{self, ScanTarget};
use tarpan_host::is_root;
use tarpan_sandbox::cgroup::container;

use super::engine::cannot;

/// Its writable layer, its unnamed volumes, and the engine's copy of its output.
pub async fn of(docker: &Docker, id: &TaskId, engine_dir: &Path) -> Result<Storage, DriverError> {
    let inspect = async |size| {
        let container = docker.inspect_container(id.as_str(), Some(InspectContainerOptions { size })).await;
        container.map_err(cannot("measure the container"))
    };
    let container = inspect(false).await?;
    let layer = container.graph_driver.and_then(|mut driver| driver.data.remove("UpperDir")).filter(|_| is_root());
    // The engine's own figure is second best: it counts holes as data, and does not give the number of files.
    let layer_bytes = if layer.is_some() { None } else { inspect(true).await?.size_rw };
    let output = container.id.map(|id| engine_dir.join("containers").join(id));
    let volumes = container.mounts.into_iter().flatten().filter(is_unnamed_volume).filter_map(|mount| mount.source);
    Ok(Storage {
        dirs: volumes.chain(layer).map(PathBuf::from).chain(output).collect(),
        bytes: layer_bytes.and_then(|bytes| u64::try_from(bytes).ok()).unwrap_or(0),
        hides_files: false,
    })
}

/// The deleted files that it holds on `disk`, and in its writable layer if that is there too.
pub fn deleted_files(main_process: i32, disk: u64, holds_layer: bool) -> Storage {
    let layer = fs::metadata(format!("/proc/{main_process}/root")).ok().filter(|_| holds_layer).map(|root| root.dev());
    deleted_files::held_by(container::members(main_process), ScanTarget { disk, layer, counts_mapped: true }).into()
}

/// The engine makes up a name of 64 hex digits for it.
fn is_unnamed_volume(mount: &MountPoint) -> bool {
    mount.name.as_ref().is_some_and(|name| name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
