//! What an allocation holds, in the present shape and in the older one that Nomad's tools still read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarpan_model::{
    alloc::Allocation,
    id::TaskName,
    job::{self, Lifecycle, Task},
    resources::{Amount, ReservedPort},
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct AllocatedResources {
    pub tasks: BTreeMap<TaskName, TaskResources>,
    pub task_lifecycles: BTreeMap<TaskName, Option<Lifecycle>>,
    pub shared: SharedResources,
}

impl From<&Allocation> for AllocatedResources {
    fn from(alloc: &Allocation) -> Self {
        let group = alloc.task_group();
        let tasks = group.map_or(&[][..], |group| &group.tasks);
        let network = group.and_then(|group| group.network());
        Self {
            tasks: tasks.iter().map(|task| (task.name.clone(), TaskResources::new(task, tasks, alloc))).collect(),
            task_lifecycles: tasks.iter().map(|task| (task.name.clone(), task.lifecycle)).collect(),
            shared: SharedResources {
                disk_mb: alloc.reservation.amount.disk_mb,
                networks: network.map(|network| Network::new(network, &alloc.reservation.ports)).into_iter().collect(),
                ports: alloc.reservation.ports.iter().map(PortMapping::from).collect(),
            },
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TaskResources {
    #[serde(rename = "Cpu")]
    pub cpu: TaskCpu,
    pub memory: TaskMemory,
}

impl TaskResources {
    fn new(task: &Task, siblings: &[Task], alloc: &Allocation) -> Self {
        let held = &alloc.reservation;
        let reserved_cores: Vec<_> = held.cores.iter().filter(|c| c.task == task.name).map(|c| c.core).collect();
        // Whole cores account for whatever the allocation holds beyond its tasks' MHz.
        let by_mhz: u64 = siblings.iter().map(|task| u64::from(task.resources.cpu)).sum();
        let core_mhz = held.amount.cpu.saturating_sub(by_mhz).checked_div(held.cores.len() as u64).unwrap_or(0);
        let cpu_shares = u64::from(task.resources.cpu) + core_mhz * reserved_cores.len() as u64;
        Self {
            cpu: TaskCpu { cpu_shares, reserved_cores },
            memory: TaskMemory { memory_mb: task.resources.memory_mb.into(), memory_max_mb: alloc.memory_max_mb(task) },
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TaskCpu {
    /// In MHz.
    #[serde(rename = "CpuShares")]
    pub cpu_shares: u64,
    pub reserved_cores: Vec<u16>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TaskMemory {
    #[serde(rename = "MemoryMB")]
    pub memory_mb: u64,
    #[serde(rename = "MemoryMaxMB")]
    pub memory_max_mb: i64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SharedResources {
    #[serde(rename = "DiskMB")]
    pub disk_mb: u64,
    pub networks: Vec<Network>,
    pub ports: Vec<PortMapping>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct PortMapping {
    pub label: String,
    pub value: u16,
    /// 0 if the port is not mapped.
    pub to: i32,
    #[serde(rename = "HostIP")]
    pub host_ip: String,
}

impl From<&ReservedPort> for PortMapping {
    fn from(port: &ReservedPort) -> Self {
        let to = port.to.map_or(0, i32::from);
        Self { label: port.label.to_string(), value: port.value, to, host_ip: port.host_ip.to_string() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Network {
    pub mode: String,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub device: String,
    #[serde(rename = "CIDR", skip_serializing_if = "crate::is_default")]
    pub cidr: String,
    #[serde(rename = "IP")]
    pub ip: String,
    pub reserved_ports: Vec<job::Port>,
    pub dynamic_ports: Vec<job::Port>,
}

impl Network {
    fn new(asked: &job::Network, held: &[ReservedPort]) -> Self {
        let given = |ports: &[job::Port]| {
            let with_value = |port: &job::Port| {
                let value = held.iter().find(|held| *held.label == port.label)?.value;
                Some(job::Port { value, ..port.clone() })
            };
            ports.iter().filter_map(with_value).collect()
        };
        Self {
            mode: asked.mode.to_string(),
            ip: held.first().map(|port| port.host_ip.to_string()).unwrap_or_default(),
            reserved_ports: given(&asked.reserved_ports),
            dynamic_ports: given(&asked.dynamic_ports),
            ..Self::default()
        }
    }
}

/// The older shape, for a task or a whole allocation.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Resources {
    #[serde(rename = "CPU")]
    pub cpu: u64,
    pub cores: usize,
    #[serde(rename = "MemoryMB")]
    pub memory_mb: u64,
    #[serde(rename = "MemoryMaxMB")]
    pub memory_max_mb: i64,
    #[serde(rename = "DiskMB")]
    pub disk_mb: u64,
    pub networks: Vec<Network>,
}

impl From<&TaskResources> for Resources {
    fn from(task: &TaskResources) -> Self {
        Self {
            cpu: task.cpu.cpu_shares,
            cores: task.cpu.reserved_cores.len(),
            memory_mb: task.memory.memory_mb,
            memory_max_mb: task.memory.memory_max_mb,
            ..Self::default()
        }
    }
}

impl From<&SharedResources> for Resources {
    fn from(shared: &SharedResources) -> Self {
        Self { disk_mb: shared.disk_mb, networks: shared.networks.clone(), ..Self::default() }
    }
}

impl From<Amount> for Resources {
    fn from(Amount { cpu, memory_mb, disk_mb }: Amount) -> Self {
        Self { cpu, memory_mb, disk_mb, ..Self::default() }
    }
}
