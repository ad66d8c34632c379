//! Enforces the limits on processes where no cgroup does: for an environment's containers, and for tasks without one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tarpan_drivers::{ProcessCount, ProcessLimits};
use tokio::time::{Instant, sleep};

use crate::agent::Node;

const PAUSE: Duration = Duration::from_secs(2);

/// The processes of one allocation, by task.
struct Usage {
    environment: String,
    tasks: Vec<ProcessCount>,
}

impl Usage {
    fn total(&self) -> u64 {
        self.tasks.iter().map(|task| task.processes).sum()
    }
}

pub(crate) async fn watch_processes(node: Arc<Node>) {
    let mut pause = PAUSE;
    loop {
        node.roster.until_busy().await;
        sleep(pause).await;
        let began = Instant::now();
        let counts = node.drivers.count_processes().await;
        pause = PAUSE.max(4 * began.elapsed());
        if counts.is_empty() {
            continue;
        }
        let mut cells = node.roster.all();
        // Those are about to be gone.
        cells.retain(|cell| !cell.state().progress.abandoned);
        let usages = cells.iter().map(|cell| cell.state()).map(|state| Usage {
            environment: state.plan.job.namespace.to_string(),
            tasks: (0..state.progress.tasks.len())
                .filter_map(|task| counts.get(&state.run_id(task)).copied())
                .collect(),
        });
        for (at, why) in victims(&usages.collect::<Vec<_>>(), node.config().processes) {
            tracing::warn!(alloc = %cells[at].id, "{why}");
            cells[at].update(|state| super::fail(state, &why));
        }
    }
}

/// Those with a task past its limit, and then the largest of each environment until that is within its own.
fn victims(usages: &[Usage], limits: ProcessLimits) -> Vec<(usize, String)> {
    let (mut victims, mut environments) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (at, usage) in usages.iter().enumerate() {
        match usage.tasks.iter().find(|task| !task.is_limited && task.processes > limits.task) {
            Some(ProcessCount { processes, .. }) => {
                let limit = limits.task;
                let why = format!("A task has {processes} processes and threads, and max_task_processes is {limit}");
                victims.push((at, why));
            }
            None => environments.entry(&usage.environment).or_default().push((usage.total(), at)),
        }
    }
    for mut allocs in environments.into_values() {
        allocs.sort_unstable();
        let (mut total, limit): (u64, _) = (allocs.iter().map(|(own, _)| own).sum(), limits.environment);
        while let Some((own, at)) = allocs.pop().filter(|_| total > limit) {
            let why = format!(
                "The allocation has {own} of its environment's {total} processes and threads on this node, and \
                 max_environment_processes is {limit}"
            );
            victims.push((at, why));
            total -= own;
        }
    }
    victims
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_those_who_pass_a_limit_are_stopped() {
        let usage = |(environment, processes, is_limited): (&str, u64, bool)| Usage {
            environment: environment.to_owned(),
            tasks: vec![ProcessCount { processes, is_limited }],
        };
        let usages = [
            ("loose", 101, false),
            ("loose", 100, false),
            ("own-limit", 150, true),
            ("crowd", 90, true),
            ("crowd", 100, true),
            ("crowd", 95, true),
            ("crowd", 80, true),
        ];
        let stopped = victims(&usages.map(usage), ProcessLimits { task: 100, environment: 170, all: 1000 });
        assert_eq!(stopped.iter().map(|(at, _)| *at).collect::<Vec<_>>(), [0, 4, 5]);
    }
}
