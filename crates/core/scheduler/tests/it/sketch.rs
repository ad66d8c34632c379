//! Nodes and jobs written in a few words, such as `count=3 canary=1`. A later word overrides an earlier one.
//!
//! The scheduler's tests, its benchmark and the cluster simulation all describe their fixtures this way.

use std::{fmt::Debug, net::Ipv4Addr, str::FromStr};

use tarpan_driver_spec::DriverKind;
use tarpan_model::{
    id::{JobKey, NodeId},
    job::*,
    node::{DriverInfo, HostNetwork, HostVolume, NodeInfo},
    resources::Amount,
    time::Nanos,
};

fn parse<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap_or_else(|error| panic!("{text:?}: {error:?}"))
}

/// A word without a value is switched on.
fn settings(words: &str) -> impl Iterator<Item = (&str, &str)> {
    words.split_whitespace().map(|word| word.split_once('=').unwrap_or((word, "true")))
}

/// Ids sort as the names do, so ties go to the first in the alphabet.
pub fn node(name: &str, words: &str) -> NodeInfo {
    let mut id = [0; 16];
    id[..name.len()].copy_from_slice(name.as_bytes());
    let working = DriverInfo { detected: true, healthy: true, ..DriverInfo::default() };
    let network = |name: &str, host: usize| HostNetwork {
        name: name.into(),
        device: "eth0".into(),
        address: Ipv4Addr::new(10, 0, 0, host as u8).into(),
        reserved_ports: Vec::new(),
        is_fallback: false,
    };
    let mut node = NodeInfo {
        format: tarpan_model::cluster::Format::CURRENT,
        id: NodeId::from_u128(u128::from_be_bytes(id)),
        name: name.into(),
        datacenter: "dc1".into(),
        pool: "default".into(),
        drivers: [(DriverKind::RawExec, working.clone())].into(),
        total: Amount { cpu: 4000, memory_mb: 4000, disk_mb: 100_000 },
        cores: (0..4).collect(),
        core_mhz: 1000,
        networks: vec![network("default", 1)],
        min_dynamic_port: 20_000,
        max_dynamic_port: 32_000,
        ..NodeInfo::default()
    };
    for (key, value) in settings(words) {
        match key {
            "cpu" => node.total.cpu = parse(value),
            "mem" => node.total.memory_mb = parse(value),
            "disk" => node.total.disk_mb = parse(value),
            "reserved_mem" => node.reserved.memory_mb = parse(value),
            "dc" => node.datacenter = value.into(),
            "pool" => node.pool = value.into(),
            "class" => node.class = value.into(),
            "rack" | "zone" => drop(node.meta.insert(key.into(), value.into())),
            "docker" => {
                drop(node.drivers.insert(DriverKind::Docker, DriverInfo { healthy: parse(value), ..working.clone() }))
            }
            "bridge" => node.bridge = parse(value),
            "network" => node.networks.push(network(value, node.networks.len() + 1)),
            "reserved_port" => node.reserved_ports.push(parse(value)),
            "dynamic_ports" => node.max_dynamic_port = node.min_dynamic_port + parse::<u16>(value) - 1,
            "volume" | "read_only_volume" => {
                node.host_volumes.insert(value.into(), HostVolume { path: "/srv".into(), read_only: key != "volume" });
            }
            _ => panic!("a node has no setting {key:?}"),
        }
    }
    node
}

/// `web`, or `prod:web` outside the default namespace.
pub fn key(name: &str) -> JobKey {
    let (namespace, id) = name.split_once(':').unwrap_or(("default", name));
    JobKey::new(namespace, id)
}

/// A job with one task in each group. `group=db` turns to that group; before it, the words are about one called `app`.
pub fn job(name: &str, words: &str) -> Job {
    let JobKey { namespace, id } = key(name);
    let kind = settings(words).find(|(key, _)| *key == "type").map(|(_, kind)| parse(kind)).unwrap_or_default();
    let mut job = Job {
        namespace,
        id,
        kind,
        priority: 50,
        datacenters: vec!["*".into()],
        node_pool: "default".into(),
        task_groups: vec![group("app", kind)],
        ..Job::default()
    };
    let mut at = 0;
    for (key, value) in settings(words) {
        match key {
            "type" => {}
            "priority" => job.priority = parse(value),
            "dc" => job.datacenters = value.split(',').map(Into::into).collect(),
            "pool" => job.node_pool = value.into(),
            "all_at_once" => job.all_at_once = parse(value),
            "depends_on" => job.depends_on.push(Dependency { job: value.into() }),
            "job_constraint" => job.constraints.push(constraint(value)),
            "cron" => {
                job.periodic = Some(Periodic { enabled: true, spec: value.replace('_', " "), ..Periodic::default() })
            }
            "parameterized" => job.parameterized_job = Some(Default::default()),
            "time_zone" => job.periodic.as_mut().unwrap().time_zone = value.into(),
            "prohibit_overlap" => job.periodic.as_mut().unwrap().prohibit_overlap = parse(value),
            "group" => {
                at = job.task_groups.iter().position(|group| group.name == value).unwrap_or_else(|| {
                    job.task_groups.push(group(value, kind));
                    job.task_groups.len() - 1
                });
            }
            "without" => {
                job.task_groups.retain(|group| group.name != value);
                at = 0;
            }
            _ => set_in_group(&mut job.task_groups[at], key, value),
        }
    }
    job
}

/// Nomad's defaults, except that a task asks for 100 MHz and 100 MB.
fn group(name: &str, kind: JobType) -> TaskGroup {
    let (min_healthy_time, healthy_deadline) = (Nanos::seconds(10), Nanos::minutes(5));
    let resources = Resources { cpu: 100, memory_mb: 100, ..Resources::default() };
    let reschedule = |delay, attempts, delay_function| ReschedulePolicy {
        attempts,
        interval: Nanos::hours(24),
        delay: Nanos::seconds(delay),
        delay_function,
        max_delay: Nanos::hours(1),
        unlimited: attempts == 0,
    };
    TaskGroup {
        name: name.into(),
        count: 1,
        tasks: vec![Task { name: "main".into(), driver: DriverKind::RawExec, resources, ..Task::default() }],
        ephemeral_disk: EphemeralDisk { size_mb: 300, ..EphemeralDisk::default() },
        update: (!kind.is_batch()).then(|| UpdateStrategy {
            max_parallel: 1,
            min_healthy_time,
            healthy_deadline,
            progress_deadline: Nanos::minutes(10),
            ..UpdateStrategy::default()
        }),
        migrate: (kind == JobType::Service).then(|| MigrateStrategy {
            max_parallel: 1,
            min_healthy_time,
            healthy_deadline,
            ..MigrateStrategy::default()
        }),
        reschedule_policy: match kind {
            JobType::Service => Some(reschedule(30, 0, DelayFunction::Exponential)),
            JobType::Batch => Some(reschedule(5, 1, DelayFunction::Constant)),
            JobType::System | JobType::SysBatch => None,
        },
        ..TaskGroup::default()
    }
}

fn set_in_group(group: &mut TaskGroup, key: &str, value: &str) {
    let TaskGroup { update, migrate, reschedule_policy, disconnect, tasks, networks, .. } = group;
    let (update, reschedule, task) = (update.as_mut(), reschedule_policy.as_mut(), &mut tasks[0]);
    let replacing = Disconnect { replace: true, ..Disconnect::default() };
    match key {
        "count" => group.count = parse(value),
        "cpu" => task.resources.cpu = parse(value),
        "mem" => task.resources.memory_mb = parse(value),
        "cores" => (task.resources.cpu, task.resources.cores) = (0, parse(value)),
        "disk" => group.ephemeral_disk.size_mb = parse(value),
        "sticky" => group.ephemeral_disk.sticky = parse(value),
        "driver" => task.driver = parse(value),
        // What the task is and does. Changing either replaces its allocations.
        "image" | "takes" => drop(task.env.insert(key.into(), value.into())),
        "kill_timeout" => task.kill_timeout = parse(value),
        "max_parallel" => update.unwrap().max_parallel = parse(value),
        "canary" => update.unwrap().canary = parse(value),
        "auto_promote" => update.unwrap().auto_promote = parse(value),
        "auto_revert" => update.unwrap().auto_revert = parse(value),
        "progress_deadline" => update.unwrap().progress_deadline = parse(value),
        "migrate" => migrate.as_mut().unwrap().max_parallel = parse(value),
        "delay" => reschedule.unwrap().delay = parse(value),
        "attempts" => {
            let policy = reschedule.unwrap();
            (policy.attempts, policy.unlimited) = (parse(value), false);
        }
        "lost_after" => disconnect.get_or_insert(replacing).lost_after = parse(value),
        "replace" => disconnect.get_or_insert(replacing).replace = parse(value),
        "reconcile" => disconnect.get_or_insert(replacing).reconcile = parse(value),
        "stop_on_client_after" => disconnect.get_or_insert(replacing).stop_on_client_after = Some(parse(value)),
        "constraint" => group.constraints.push(constraint(value)),
        "affinity" => {
            let (weight, rest) = value.split_once(',').unwrap();
            let Constraint { left, right, operator } = constraint(rest);
            group.affinities.push(Affinity { left, right, operator, weight: parse(weight) });
        }
        "spread" => {
            let mut parts = value.split(',');
            let attribute = property(parts.next().unwrap());
            let targets = parts.map(|part| part.split_once(':').unwrap());
            let spread_target =
                targets.map(|(value, percent)| SpreadTarget { value: value.into(), percent: parse(percent) });
            group.spreads.push(Spread { attribute, weight: 50, spread_target: spread_target.collect() });
        }
        "volume" | "read_only_volume" | "per_alloc_volume" => {
            let (read_only, per_alloc) = (key == "read_only_volume", key == "per_alloc_volume");
            let request = VolumeRequest { source: value.into(), read_only, per_alloc, ..VolumeRequest::default() };
            group.volumes.insert(value.into(), request);
        }
        "mode" | "port" | "shared_port" => {
            networks.resize_with(1, Network::default);
            set_in_network(&mut networks[0], key, value);
        }
        _ => panic!("a job has no setting {key:?}"),
    }
}

/// A port is `label`, `label:80` or `label:80@network`.
fn set_in_network(network: &mut Network, key: &str, value: &str) {
    if key == "mode" {
        network.mode = parse(value);
        return;
    }
    let (port, host_network) = value.split_once('@').unwrap_or((value, "default"));
    let (label, number) = port.split_once(':').unwrap_or((port, "0"));
    let ports = if number == "0" { &mut network.dynamic_ports } else { &mut network.reserved_ports };
    let (label, host_network) = (label.into(), host_network.into());
    ports.push(Port { label, value: parse(number), to: 0, host_network, ignore_collision: key == "shared_port" });
}

/// `rack,=,r1`, `rack,distinct_property,2` or `distinct_hosts`.
fn constraint(text: &str) -> Constraint {
    match text.splitn(3, ',').collect::<Vec<_>>()[..] {
        [operator] => Constraint { operator: parse(operator), ..Constraint::default() },
        [left, operator, ref right @ ..] => {
            Constraint { left: property(left), operator: parse(operator), right: right.concat() }
        }
        [] => unreachable!("splitting yields at least one part"),
    }
}

fn property(name: &str) -> String {
    match name {
        "name" => "${node.unique.name}".into(),
        "dc" => "${node.datacenter}".into(),
        _ => format!("${{meta.{name}}}"),
    }
}
