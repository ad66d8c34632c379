//! Decides what is mounted into a container.
//!
//! Invariant: unless the node enables volumes, a job mounts only what lies, with links resolved, in its allocation.

use std::path::{Component, Path, PathBuf};

use serde_json::{Value, json};
use tarpan_driver_api::{DriverError, Propagation, TaskDirs, TaskSpec};
use tarpan_driver_spec::{DockerConfig, DockerMount, DockerPlugin, MountKind};

use super::pins::Pin;

/// How a mount's source is protected from another task, which could put a link into its path while the container
/// starts.
pub enum SourceProtection {
    /// There is no other task, or no container starts yet.
    Unneeded,
    /// By a pin in this directory.
    Pinned(PathBuf),
    /// The agent cannot pin, so only what no other task can replace may be mounted.
    IrreplaceableOnly,
}

/// The mount sources that lie in its allocation.
pub struct Sources {
    pub protection: SourceProtection,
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
        let path = host_path(Path::new(source), "mount", dirs, plugin)?;
        // A job that may name any path gains nothing by swapping one.
        if plugin.volumes_enabled {
            return Ok(path);
        }
        let path = PathBuf::from(path);
        let real = |dir: &Path| inside_allocation(dir, dirs);
        let is_irreplaceable = real(&dirs.shared()).is_some_and(|shared| path == shared)
            || real(&dirs.task).is_some_and(|own| path.starts_with(own));
        // Whoever can write there can turn that task's `local` into a link.
        if !is_irreplaceable && path.parent() == dirs.alloc_root.canonicalize().ok().as_deref() {
            return Err(needs_volumes(format!("cannot mount {source:?}, which is all of another task's directory")));
        }
        let dir = match &self.protection {
            SourceProtection::Pinned(dir) => dir,
            SourceProtection::IrreplaceableOnly if !is_irreplaceable => {
                return Err(needs_volumes(format!(
                    "cannot mount {source:?}, which another task could replace with a link, as the agent is not root \
                     on the engine's machine"
                )));
            }
            SourceProtection::IrreplaceableOnly | SourceProtection::Unneeded => {
                return Ok(path.to_string_lossy().into_owned());
            }
        };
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
    // Not the root itself: whoever can write there can turn `alloc` into a link.
    real.parent()?.starts_with(dirs.alloc_root.canonicalize().ok()?).then_some(real)
}

fn needs_volumes(what: String) -> DriverError {
    DriverError::Refused(format!(
        "{what}; to allow that, set volumes {{ enabled = true }} in the agent's docker plugin config"
    ))
}

/// A relative source starts at the task's directory, in which `alloc` is the shared one, as it is for templates.
/// `action` says what the path is wanted for.
pub fn host_path(source: &Path, action: &str, dirs: &TaskDirs, plugin: &DockerPlugin) -> Result<String, DriverError> {
    let shared = source.strip_prefix(".").unwrap_or(source).strip_prefix("alloc");
    let path = shared.map_or_else(|_| dirs.task.join(source), |below| dirs.shared().join(below));
    let path = match inside_allocation(&path, dirs) {
        Some(real) => real,
        None if plugin.volumes_enabled => path,
        None => {
            return Err(needs_volumes(format!(
                "cannot {action} {source:?}, which leads outside the allocation's directory"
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
            "VolumeOptions": {
                "NoCopy": no_copy,
                "Labels": labels,
                "DriverConfig": {"Name": driver, "Options": driver_options},
            },
        }),
        MountKind::Tmpfs { size, mode } => json!({"Type": "tmpfs", "TmpfsOptions": {"SizeBytes": size, "Mode": mode}}),
    };
    (entry["Target"], entry["ReadOnly"]) = (mount.target.as_str().into(), mount.readonly.into());
    Ok(entry)
}

#[cfg(test)]
mod tests {
    use tarpan_testkit::Scratch;

    use super::*;

    #[test]
    fn without_pins_only_what_no_other_task_can_replace_is_mounted() {
        let scratch = Scratch::new();
        for file in ["real/main/local/file", "real/other/local/file", "real/alloc/data/file"] {
            scratch.write(file, "");
        }
        std::os::unix::fs::symlink("../../alloc/data", scratch.join("real/main/local/link")).unwrap();
        std::os::unix::fs::symlink("real", scratch.join("linked")).unwrap();
        for root in [scratch.join("real"), scratch.join("linked")] {
            let dirs = TaskDirs { task: root.join("main"), alloc_root: root };
            let add = |protection, source| {
                let added = Sources { protection, pins: Vec::new() }.add(source, true, &dirs, &DockerPlugin::default());
                added.map_err(|error| error.to_string())
            };
            for source in [".", "local/file", "local/new", "alloc", "../alloc"] {
                add(SourceProtection::IrreplaceableOnly, source).unwrap();
            }
            for source in ["alloc/data", "alloc/new", "../other/local", "local/link"] {
                assert!(
                    add(SourceProtection::IrreplaceableOnly, source).unwrap_err().contains("replace with a link"),
                    "{source}"
                );
                add(SourceProtection::Unneeded, source).unwrap();
            }
            assert!(add(SourceProtection::Unneeded, "../other").unwrap_err().contains("all of another task's"));
        }
    }
}
