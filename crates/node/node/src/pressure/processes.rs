//! Enforces the limits on processes where no cgroup does: for an environment's processes with its containers, and for
//! tasks without one.

use std::collections::BTreeMap;
use std::time::Duration;

use tarpan_driver_api::{Drivers, ProcessCount, ProcessLimits};
use tokio::time::{Instant, sleep};

use crate::NodeConfig;
use crate::allocations::Allocations;

const PAUSE: Duration = Duration::from_secs(2);

/// The processes of one allocation, by task.
struct ProcessUsage {
    environment: String,
    tasks: Vec<ProcessCount>,
}

impl ProcessUsage {
    fn total(&self, with_containers: bool) -> u64 {
        self.tasks.iter().filter(|task| with_containers || !task.is_container).map(|task| task.processes).sum()
    }
}

pub(crate) async fn watch_processes(config: &NodeConfig, drivers: &dyn Drivers, allocations: &Allocations) {
    let mut pause = PAUSE;
    loop {
        allocations.until_busy().await;
        sleep(pause).await;
        let began = Instant::now();
        let counts = drivers.count_processes().await;
        pause = PAUSE.max(4 * began.elapsed());
        if counts.is_empty() {
            continue;
        }
        let mut cells = allocations.all();
        // Abandoned allocations are stopping already.
        cells.retain(|cell| !cell.state().progress.abandoned);
        let usages = cells.iter().map(|cell| cell.state()).map(|state| ProcessUsage {
            environment: state.assignment.job.namespace.to_string(),
            tasks: (0..state.progress.tasks.len())
                .filter_map(|task| counts.get(&state.run_id(task)).copied())
                .collect(),
        });
        for (at, why) in victims(&usages.collect::<Vec<_>>(), config.processes, config.container_processes) {
            tracing::warn!(alloc = %cells[at].id, "{why}");
            cells[at].update(|state| super::fail(state, &why));
        }
    }
}

/// The allocations to stop: those with a task over its limit, and then the largest of each environment until that is
/// within its limit.
fn victims(usages: &[ProcessUsage], limits: ProcessLimits, of_containers: ProcessLimits) -> Vec<(usize, String)> {
    let (mut victims, mut environments) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    let limit_of = |task: &ProcessCount| if task.is_container { of_containers.task } else { limits.task };
    for (at, usage) in usages.iter().enumerate() {
        match usage.tasks.iter().find(|task| !task.is_limited && task.processes > limit_of(task)) {
            Some(task) => {
                let (processes, limit) = (task.processes, limit_of(task));
                let why = format!("A task has {processes} processes and threads, and max_task_processes is {limit}");
                victims.push((at, why));
            }
            None => environments.entry(&usage.environment).or_default().push(at),
        }
    }
    for mut allocs in environments.into_values() {
        for (with_containers, limit) in [(true, of_containers.environment), (false, limits.environment)] {
            let own = |at: &usize| usages[*at].total(with_containers);
            allocs.sort_by_key(own);
            let mut total: u64 = allocs.iter().map(own).sum();
            while let Some(at) = allocs.pop_if(|_| total > limit) {
                let own = own(&at);
                let why = format!(
                    "The allocation has {own} of its environment's {total} processes and threads on this node, and \
                     max_environment_processes is {limit}"
                );
                victims.push((at, why));
                total -= own;
            }
        }
    }
    victims
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_those_who_pass_a_limit_are_stopped() {
        let usage = |(environment, processes, is_limited): (&str, u64, bool)| ProcessUsage {
            environment: environment.to_owned(),
            tasks: vec![ProcessCount { processes, is_limited, is_container: false }],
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
        let limits = ProcessLimits { task: 100, environment: 170, all: 1000 };
        let stopped = victims(&usages.map(usage), limits, limits);
        assert_eq!(stopped.iter().map(|(at, _)| *at).collect::<Vec<_>>(), [0, 4, 5]);
    }

    #[test]
    fn containers_do_not_draw_on_the_agents_own_limits() {
        let stopped = |tasks: &[(u64, bool)]| {
            let usage = |&(processes, is_container): &(u64, bool)| ProcessUsage {
                environment: String::new(),
                tasks: vec![ProcessCount { processes, is_limited: false, is_container }],
            };
            let [own, kernel] = [100, 1000].map(|task| ProcessLimits { task, environment: task * 3 / 2, all: 9000 });
            let stopped = victims(&tasks.iter().map(usage).collect::<Vec<_>>(), own, kernel);
            stopped.into_iter().map(|(at, _)| at).collect::<Vec<_>>()
        };
        assert!(stopped(&[(900, true), (500, true), (100, false)]).is_empty());
        assert_eq!(stopped(&[(900, true), (90, false), (80, false)]), [1]);
        assert_eq!(stopped(&[(900, true), (550, true), (100, false)]), [0]);
        assert_eq!(stopped(&[(1001, true)]), [0]);
    }
}
