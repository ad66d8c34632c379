//! What it costs a pass to compare two versions of a job.

use serde_json::Value;
use tarpan_model::{
    Labels,
    job::{Job, Network, Task},
};

/// About what one side adds to the cost of [`tarpan_model::job_update::is_destructive`].
pub(crate) fn steps_to_compare(job: &Job, group: &str) -> usize {
    let Some(group) = job.group(group) else { return 0 };
    let of_labels =
        |labels: &Labels| labels.iter().map(|(key, text)| 4 + (key.len() + text.len()) / 128).sum::<usize>();
    let of_task = |task: &Task| {
        let (mut steps, mut values) = (10, Vec::from_iter(task.config.values()));
        while let Some(value) = values.pop() {
            steps += 1 + value.as_str().map_or(0, |text| text.len() / 256);
            match value {
                Value::Array(items) => values.extend(items),
                Value::Object(entries) => values.extend(entries.values()),
                _ => {}
            }
        }
        steps += task.templates.iter().map(|it| 2 + it.embedded_tmpl.len() / 256).sum::<usize>();
        steps + of_labels(&task.env) + of_labels(&task.meta) + 4 * (task.artifacts.len() + task.volume_mounts.len())
    };
    let ports = group.networks.iter().flat_map(Network::ports).map(|port| 8 + port.label.len() / 32);
    let parts = group.tasks.iter().map(of_task).chain(ports).sum::<usize>();
    of_labels(&job.meta) + of_labels(&group.meta) + group.volumes.len() + parts
}
