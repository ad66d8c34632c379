//! Why allocations whose templates have changed have not restarted.

use tarpan_model::{alloc::Allocation, restart::RestartPhase};

use super::{Findings, JobFacts, counted, live_by_group, quoted};

pub(super) fn find(facts: &JobFacts, findings: &mut Findings) {
    let live = live_by_group(facts);
    for group in &facts.job.task_groups {
        let name = &group.name;
        let members = || live.get(name).into_iter().flatten();
        let count = |is_so: fn(&Allocation) -> bool| members().filter(|alloc| is_so(alloc)).count() as u64;
        let waiting = count(|alloc| alloc.waiting_restart().is_some());
        let restarting = count(|alloc| alloc.has_restart_turn());
        let failed = count(|alloc| alloc.restart_phase() == Some(RestartPhase::Failed));
        match facts.restart_halts.get(name) {
            Some(halt) if waiting + failed > 0 => {
                let message = format!(
                    "Restarts of group {name:?} for a changed template are halted, with {} waiting, because allocation \
                     {} did not come back. {}",
                    counted(waiting, "allocation"),
                    halt.alloc.short(),
                    quoted(&halt.failure)
                );
                let remedy = "Correct the variable or service that the template reads, or run a new version of the \
                    job. They also go on once that allocation or its replacement is healthy.";
                findings.add("restarts-halted", Some(name.clone()), Some(halt.alloc), message, remedy.into());
            }
            _ if waiting + restarting > 0 => {
                let message = format!(
                    "Group {name:?} is restarting for a changed template: {restarting} under way, {waiting} waiting."
                );
                let remedy = "Wait. They go `update.max_parallel` at a time, and each must be healthy before the next.";
                findings.of_group("restarting", name, message, remedy);
            }
            _ => {}
        }
    }
}
