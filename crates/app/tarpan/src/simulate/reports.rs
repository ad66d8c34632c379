//! What a simulated node says about itself and its allocations. No I/O.
//!
//! Every task starts and is healthy at once, and runs until the servers stop it.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use tarpan_driver_spec::DriverKind;
use tarpan_link::Work;
use tarpan_model::Index;
use tarpan_model::alloc::{AllocRecord, AllocReport, ClientStatus, DesiredStatus, HealthVerdict, Observed};
use tarpan_model::id::{AllocId, GroupName, JobKey, NodeId, TaskName};
use tarpan_model::node::{DriverInfo, HostNetwork, NodeInfo};
use tarpan_model::resources::Amount;
use tarpan_model::task_state::{TaskPhase, TaskState};
use tarpan_model::time::Timestamp;

const RACKS: u32 = 20;

pub fn info(number: u32, total: Amount, datacenter: &str, pool: &str, rng: &mut fastrand::Rng) -> NodeInfo {
    let name = format!("simulated-{number}");
    let attributes = [
        ("driver.raw_exec", "1"),
        ("kernel.name", "linux"),
        ("nomad.service_discovery", "true"),
        ("tarpan.simulated", "true"),
        ("unique.hostname", &name),
    ];
    // Loopback, so that nothing that reads the node's address is sent to somebody else's machine.
    let address = Ipv4Addr::from_bits(Ipv4Addr::new(127, 1, 0, 1).to_bits() + number).into();
    let raw_exec = DriverInfo { detected: true, healthy: true, description: "Simulated".into() };
    NodeInfo {
        format: tarpan_model::cluster::Format::CURRENT,
        id: NodeId::random(rng),
        datacenter: datacenter.into(),
        pool: pool.into(),
        attributes: attributes.map(|(key, value)| (key.into(), value.into())).into(),
        meta: [("rack".into(), format!("r{}", number % RACKS))].into(),
        drivers: [(DriverKind::RawExec, raw_exec)].into(),
        total,
        networks: vec![HostNetwork {
            name: HostNetwork::DEFAULT.into(),
            device: "lo".into(),
            address,
            reserved_ports: Vec::new(),
            is_fallback: false,
        }],
        min_dynamic_port: 20_000,
        max_dynamic_port: 32_000,
        name,
        ..NodeInfo::default()
    }
}

/// All that is kept of a job version: the names of each group's tasks.
type TaskNames = Vec<(GroupName, Vec<TaskName>)>;

/// What one connection has been sent. A job version comes only once, so it is kept while an allocation refers to it.
#[derive(Default)]
pub struct SimulatedAllocs {
    jobs: HashMap<(JobKey, Index), Arc<TaskNames>>,
    allocs: HashMap<AllocId, Arc<TaskNames>>,
}

impl SimulatedAllocs {
    pub fn answer(&mut self, work: Work, now: Timestamp) -> Vec<AllocReport> {
        for job in &work.jobs {
            let task_names = job
                .task_groups
                .iter()
                .map(|group| (group.name.clone(), group.tasks.iter().map(|task| task.name.clone()).collect()));
            self.jobs.entry((job.key(), job.job_modify_index)).or_insert_with(|| Arc::new(task_names.collect()));
        }
        let mut reports = Vec::new();
        for alloc in &work.allocs {
            if let Some(task_names) = self.jobs.get(&(alloc.job_key.clone(), alloc.job_revision)) {
                reports.extend(report(alloc, task_names, now));
                self.allocs.insert(alloc.id, task_names.clone());
            }
        }
        if !work.removed.is_empty() {
            for id in &work.removed {
                self.allocs.remove(id);
            }
            self.jobs.retain(|_, task_names| Arc::strong_count(task_names) > 1);
        }
        reports
    }
}

fn report(alloc: &AllocRecord, task_names: &TaskNames, now: Timestamp) -> Option<AllocReport> {
    let wanted = alloc.desired == DesiredStatus::Run;
    let known =
        wanted && alloc.status() == ClientStatus::Running && (alloc.health.is_some() || alloc.deployment_id.is_none());
    if known || alloc.status().is_terminal() {
        return None;
    }
    let (status, phase) =
        if wanted { (ClientStatus::Running, TaskPhase::Running) } else { (ClientStatus::Complete, TaskPhase::Dead) };
    let (_, names) = task_names.iter().find(|(group, _)| *group == alloc.group)?;
    let tasks = names.iter().map(|name| TaskState {
        name: name.clone(),
        phase,
        started_at: alloc.observed.tasks.first().and_then(|task| task.started_at).or(Some(now)),
        finished_at: (!wanted).then_some(now),
        ..TaskState::default()
    });
    Some(AllocReport {
        id: alloc.id,
        observed: Observed { status, tasks: tasks.collect(), ..Observed::default() },
        health: wanted.then_some(HealthVerdict { healthy: true, time: now }),
        deployment_id: alloc.deployment_id,
    })
}
