//! Finds the paths of a task that a container mounts. The mount of a file stays with that file, and never shows another
//! that takes its name.

use serde_json::Map;
use tarpan_driver_spec::{DriverConfig, MountKind, Networking};
use tarpan_model::job::Task;

use crate::env;
use crate::files::TaskPath;
use crate::provision::TaskCx;

/// Those in its own directory or the shared one, whichever task of the group mounts them.
pub(super) fn paths(cx: &TaskCx<'_>) -> Vec<TaskPath> {
    let (dir, mut paths) = (&cx.cell.dir, Vec::new());
    for task in cx.assignment().tasks().filter(|task| task.driver.spec().networking == Networking::Container) {
        for source in sources(cx, task).unwrap_or_default() {
            let from_another_task = || {
                let path = dir.task(&task.name).join(&source);
                dir.task_path(&cx.task().name, false, &path.to_string_lossy())
            };
            paths.extend(dir.task_path(&task.name, true, &source).or_else(|_| from_another_task()));
        }
    }
    paths
}

/// `None` if it mounts nothing, or its config is invalid.
fn sources(cx: &TaskCx<'_>, task: &Task) -> Option<Vec<String>> {
    // Other keys may need variables that only its templates set.
    let keys = task.config.iter().filter(|(key, _)| matches!(key.as_str(), "volumes" | "mount" | "mounts"));
    let keys: Map<_, _> = keys.map(|(key, value)| (key.clone(), value.clone())).collect();
    if keys.is_empty() {
        return None;
    }
    let mut config = env::of_task(&cx.machine, &cx.state_of_this_version(), task).ok()?.expand_config(&keys).ok()?;
    config.insert("image".to_owned(), "any".into());
    let DriverConfig::Docker(config) = task.driver.parse_config(&config).ok()? else { return None };
    let mounts = config.mounts.into_iter().filter_map(|mount| match mount.kind {
        MountKind::Bind { source, .. } => Some(source),
        MountKind::Volume { .. } | MountKind::Tmpfs { .. } => None,
    });
    Some(config.volumes.into_iter().map(|volume| volume.source).chain(mounts).collect())
}
