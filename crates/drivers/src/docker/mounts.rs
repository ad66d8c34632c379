//! Decides what is mounted into a container.
//!
//! Invariant: unless the node enables volumes, a job mounts only what lies, with links resolved, in its allocation.

use std::path::{Component, Path, PathBuf};

use serde_json::{Value, json};
use tarpan_model::driver::{DockerConfig, DockerMount, DockerPlugin, MountKind};

use super::pins::Pin;
use crate::{DriverError, Propagation, TaskDirs, TaskSpec};

/// The mount sources that lie in its allocation.
pub struct Sources {
    /// Where they are to be pinned. `None` if they are not.
    pub pin_dir: Option<PathBuf>,
    pub pins: Vec<Pin>,
}

impl Sources {
    /// The path that the engine is given for a source. The engine makes one that is missing if `may_make`.
    fn add(
        &mut self,
        source: &str,
        may_make: bool,
        dirs: &TaskDirs,
        plugin: &DockerPlugin,
    ) -> Result<String, DriverError> {
        let path = host_path(Path::new(source), dirs, plugin)?;
        // A job that may name any path gains nothing by a trick.
        if plugin.volumes_enabled {
            return Ok(path);
        }
        // Who can write there can turn that task's `local` into a link.
        let path = PathBuf::from(path);
        if path.parent() == Some(&dirs.alloc_root) && path != dirs.task && path != dirs.shared() {
            return Err(needs_volumes(format!("cannot mount {source:?}, which is all of another task's directory")));
        }
        let Some(dir) = &self.pin_dir else { return Ok(path.to_string_lossy().into_owned()) };
        let pin = Pin { source: path, point: dir.join(self.pins.len().to_string()), may_make };
        let point = pin.point.to_string_lossy().into_owned();
        self.pins.push(pin);
        Ok(point)
    }
}

/// The path with its links resolved, if it lies below the allocation's root. Its last parts need not exist.
pub fn inside_allocation(path: &Path, dirs: &TaskDirs) -> Option<PathBuf> {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    let mut real = existing.canonicalize().ok()?;
    for part in path.strip_prefix(existing).ok()?.components() {
        let Component::Normal(name) = part else { return None };
        real.push(name);
    }
    // Not the root itself: who can write there can turn `alloc` into a link.
    real.parent()?.starts_with(dirs.alloc_root.canonicalize().ok()?).then_some(real)
}

fn needs_volumes(what: String) -> DriverError {
    DriverError::Refused(format!(
        "{what}; to allow that, set volumes {{ enabled = true }} in the agent's docker plugin config"
    ))
}

/// A relative source starts at the task's directory, in which `alloc` is the shared one, as it is for templates.
fn host_path(source: &Path, dirs: &TaskDirs, plugin: &DockerPlugin) -> Result<String, DriverError> {
    let shared = source.strip_prefix(".").unwrap_or(source).strip_prefix("alloc");
    let path = shared.map_or_else(|_| dirs.task.join(source), |below| dirs.shared().join(below));
    let path = match inside_allocation(&path, dirs) {
        Some(real) => real,
        None if plugin.volumes_enabled => path,
        None => {
            return Err(needs_volumes(format!(
                "cannot mount {source:?}, which leads outside the allocation's directory"
            )));
        }
    };
    Ok(path.to_string_lossy().into_owned())
}

fn bind<'a>(
    source: &str,
    target: &str,
    options: impl IntoIterator<Item = Option<&'a str>>,
) -> Result<String, DriverError> {
    if let Some(path) = [source, target].into_iter().find(|path| path.contains(':')) {
        return Err(DriverError::Refused(format!("cannot mount {path:?}: the engine takes no colon in a path")));
    }
    let options = options.into_iter().flatten().collect::<Vec<_>>().join(",");
    Ok(if options.is_empty() { format!("{source}:{target}") } else { format!("{source}:{target}:{options}") })
}

/// The API's `Binds`. `generated` are files of the driver's, with their places in the container.
pub fn binds(
    task: &TaskSpec,
    config: &DockerConfig,
    plugin: &DockerPlugin,
    generated: &[(PathBuf, String)],
    sources: &mut Sources,
) -> Result<Vec<String>, DriverError> {
    let (dirs, label) = (&task.dirs, plugin.selinux_label.as_deref());
    let in_container = |path: &Path| Path::new("/").join(path).to_string_lossy().into_owned();
    let mut binds = Vec::new();
    let mut taken: Vec<String> = config.mounts.iter().map(|mount| mount.target.clone()).collect();
    for volume in &config.volumes {
        let source = match (&config.volume_driver, volume.source.contains('/')) {
            (Some(_), false) if plugin.volumes_enabled => volume.source.clone(),
            (Some(_), false) => {
                return Err(needs_volumes(format!("cannot mount the named volume {:?}", volume.source)));
            }
            _ => sources.add(&volume.source, true, dirs, plugin)?,
        };
        let own_label =
            volume.options.iter().flat_map(|options| options.split(',')).any(|o| o.eq_ignore_ascii_case("z"));
        binds.push(bind(&source, &volume.target, [volume.options.as_deref(), label.filter(|_| !own_label)])?);
        taken.push(volume.target.clone());
    }
    for mount in &task.mounts {
        let propagation = match mount.propagation {
            Propagation::Private => None,
            Propagation::HostToTask => Some("rslave"),
            Propagation::Bidirectional => Some("rshared"),
        };
        let options = [mount.read_only.then_some("ro"), propagation, mount.selinux_label.as_deref()];
        binds.push(bind(&mount.host_path.to_string_lossy(), &in_container(&mount.task_path), options)?);
        taken.push(in_container(&mount.task_path));
    }
    // What the job mounts in one of these places wins.
    let free = |target: &str| !taken.iter().any(|other| Path::new(other) == Path::new(target));
    for (source, target) in [(dirs.shared(), "/alloc"), (dirs.local(), "/local"), (dirs.secrets(), "/secrets")] {
        if free(target) {
            binds.push(bind(&sources.add(&source.to_string_lossy(), true, dirs, plugin)?, target, [label])?);
        }
    }
    for (source, target) in generated.iter().filter(|(_, target)| free(target)) {
        binds.push(bind(&source.to_string_lossy(), target, [label])?);
    }
    Ok(binds)
}

/// An entry of the API's `Mounts`.
pub fn mount(
    mount: &DockerMount,
    dirs: &TaskDirs,
    plugin: &DockerPlugin,
    sources: &mut Sources,
) -> Result<Value, DriverError> {
    let mut entry = match &mount.kind {
        MountKind::Bind { source, propagation } => json!({
            "Type": "bind",
            "Source": sources.add(source, false, dirs, plugin)?,
            "BindOptions": {"Propagation": propagation},
        }),
        MountKind::Volume { .. } if !plugin.volumes_enabled => {
            return Err(needs_volumes(format!("cannot mount one of the engine's volumes on {:?}", mount.target)));
        }
        MountKind::Volume { name, no_copy, labels, driver, driver_options } => json!({
            "Type": "volume",
            "Source": name,
            "VolumeOptions": {"NoCopy": no_copy, "Labels": labels, "DriverConfig": {"Name": driver, "Options": driver_options}},
        }),
        MountKind::Tmpfs { size, mode } => json!({"Type": "tmpfs", "TmpfsOptions": {"SizeBytes": size, "Mode": mode}}),
    };
    (entry["Target"], entry["ReadOnly"]) = (mount.target.as_str().into(), mount.readonly.into());
    Ok(entry)
}
