//! Amounts of CPU, memory and disk, and what one allocation holds on its node.

use std::{net::IpAddr, ops};

use serde::{Deserialize, Serialize};

use crate::{
    id::{TaskName, Text},
    is_default,
    job::{Hook, Task, TaskGroup},
};

/// Addition and subtraction saturate.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Amount {
    /// In MHz.
    pub cpu: u64,
    pub memory_mb: u64,
    pub disk_mb: u64,
}

impl Amount {
    /// What an allocation of `group` needs at its peak, where a reserved core counts as `core_mhz`.
    ///
    /// Tasks that never run at the same time, such as a prestart task and the main ones, share their reservation.
    pub fn of_group(group: &TaskGroup, core_mhz: u64) -> Self {
        let sum = |wanted: fn(&Task) -> bool| {
            group.tasks.iter().filter(|task| wanted(task)).fold(Self::default(), |sum, task| {
                let memory_mb = u64::from(task.resources.memory_mb) + u64::from(task.resources.secrets_mb);
                sum + Self { cpu: task.resources.cpu.into(), memory_mb, disk_mb: 0 }
            })
        };
        let before = sum(|task| task.lifecycle.is_some_and(|l| l.hook == Hook::Prestart));
        let during = sum(|task| task.lifecycle.is_none_or(|l| l.sidecar || l.hook == Hook::Poststart));
        let after = sum(|task| task.lifecycle.is_some_and(|l| l.hook == Hook::Poststop));
        let cores: u64 = group.tasks.iter().map(|task| u64::from(task.resources.cores)).sum();
        Self {
            cpu: before.cpu.max(during.cpu).max(after.cpu).saturating_add(cores.saturating_mul(core_mhz)),
            memory_mb: before.memory_mb.max(during.memory_mb).max(after.memory_mb),
            disk_mb: group.ephemeral_disk.size_mb.into(),
        }
    }

    fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            cpu: combine(self.cpu, other.cpu),
            memory_mb: combine(self.memory_mb, other.memory_mb),
            disk_mb: combine(self.disk_mb, other.disk_mb),
        }
    }
}

impl ops::Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl ops::Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}

/// What an allocation holds on its node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reservation {
    pub amount: Amount,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<ReservedPort>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cores: Vec<ReservedCore>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReservedPort {
    pub label: Text,
    pub host_ip: IpAddr,
    /// The port on the host.
    pub value: u16,
    /// The port inside the task's network, if the job maps it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub to: Option<u16>,
    /// The job set `ignore_collision`, so the port is not held against others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReservedCore {
    pub task: TaskName,
    pub core: u16,
}
