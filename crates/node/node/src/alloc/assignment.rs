//! An allocation as the servers assigned it, validated once so that looking up its group and tasks cannot fail.

use std::ops::Deref;

use tarpan_driver_api::{Dns, Port};
use tarpan_model::alloc::{Allocation, Observed};
use tarpan_model::id::TaskName;
use tarpan_model::job::{Network, NetworkMode, Task, TaskGroup};

use crate::env::Env;
use crate::files::AllocDir;

/// Tasks are numbered in name order, so a number is stable across versions of the job.
#[derive(Debug, PartialEq)]
pub(crate) struct Assignment {
    alloc: Allocation,
    group: usize,
    tasks: Vec<usize>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum InvalidAssignment {
    #[error("its job has no such group")]
    NoGroup,
    #[error("a task cannot be named {0:?}")]
    TaskName(TaskName),
}

impl Assignment {
    pub fn new(mut alloc: Allocation) -> Result<Self, InvalidAssignment> {
        // The node's own observations are newer than the servers' copy. Only the status is kept, since the servers may
        // have given the allocation up.
        alloc.observed = Observed { status: alloc.status(), ..Observed::default() };
        alloc.metrics = None;
        let mut groups = alloc.job.task_groups.iter().enumerate();
        let (group, found) = groups.find(|(_, group)| group.name == alloc.group).ok_or(InvalidAssignment::NoGroup)?;
        if let Some(task) = found.tasks.iter().find(|task| !AllocDir::fits(&task.name)) {
            return Err(InvalidAssignment::TaskName(task.name.clone()));
        }
        let mut tasks: Vec<usize> = (0..found.tasks.len()).collect();
        tasks.sort_by_key(|position| &found.tasks[*position].name);
        Ok(Self { alloc, group, tasks })
    }

    pub fn group(&self) -> &TaskGroup {
        &self.alloc.job.task_groups[self.group]
    }

    pub fn task(&self, number: usize) -> &Task {
        &self.group().tasks[self.tasks[number]]
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        (0..self.tasks.len()).map(|number| self.task(number))
    }

    pub fn task_names(&self) -> Vec<TaskName> {
        self.tasks().map(|task| task.name.clone()).collect()
    }

    pub fn number_of(&self, task: &str) -> Option<usize> {
        self.tasks().position(|candidate| candidate.name == task)
    }

    pub fn cores_of(&self, task: &TaskName) -> Vec<u16> {
        self.reservation.cores.iter().filter(|held| held.task == *task).map(|held| held.core).collect()
    }

    pub fn cpu_mhz_of(&self, task: &Task, core_mhz: u64) -> u64 {
        u64::from(task.resources.cpu).max(core_mhz.saturating_mul(task.resources.cores.into()))
    }

    /// `None` if the allocation uses the host's network.
    pub fn own_network(&self) -> Option<&Network> {
        self.group().network().filter(|network| network.mode != NetworkMode::Host)
    }

    pub fn ports(&self) -> Vec<Port> {
        let ports = self.reservation.ports.iter();
        ports
            .map(|it| Port { label: it.label.to_string(), host_ip: it.host_ip, host_port: it.value, to: it.to })
            .collect()
    }

    /// Its network's `dns` block, interpolated.
    pub fn dns(&self, env: &Env) -> Option<Dns> {
        let dns = self.group().network()?.dns.as_ref()?;
        Some(Dns {
            servers: env.expand_all(&dns.servers),
            searches: env.expand_all(&dns.searches),
            options: env.expand_all(&dns.options),
        })
    }

    pub fn skips_shutdown_delay(&self) -> bool {
        self.transition.no_shutdown_delay == Some(true)
    }
}

impl Deref for Assignment {
    type Target = Allocation;

    fn deref(&self) -> &Allocation {
        &self.alloc
    }
}
