//! Drivers, networks and a firewall that act on the [`World`](super::World) alone.
//!
//! A task's config is its script:
//!
//! | Key | Meaning |
//! |---|---|
//! | `exits` | Each run ends by itself after 300 ms, with the next of these codes. Later runs go on until stopped |
//! | `max_runs` | How often it may be started; 1 without the key |
//! | `needs_files` | Paths below the allocation's directory, each with how its text begins |
//! | `needs_env` | Variables, each with its value |
//! | `writes` | A path below the allocation's directory, in which it writes `written` |

use std::collections::BTreeMap;
use std::future::pending;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::Value;
use tarpan_driver_api::*;
use tarpan_driver_spec::{DriverKind, Signal};
use tarpan_model::time::{Nanos, Timestamp};
use tokio::time::sleep;

use super::world::{Run, World};
use super::{Shared, step};
use crate::task::outcome::system_time;

const RUN_TIME: Nanos = Nanos::millis(300);
const STOP_TIME: Nanos = Nanos::millis(100);
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(super) struct FakeDrivers(Shared);

impl FakeDrivers {
    pub fn new(world: Shared) -> Self {
        Self(world)
    }

    /// The agent can die before the effect, and after it without having heard of it.
    fn effect<'a, T: Send + 'a>(
        &'a self,
        [before, after]: [&'static str; 2],
        effect: impl FnOnce(&mut World) -> T + Send + 'a,
    ) -> DriverFuture<'a, T> {
        Box::pin(async move {
            step(before).await;
            let outcome = effect(&mut self.0.lock());
            step(after).await;
            Ok(outcome)
        })
    }
}

fn unused<'a, T: Send + 'a>() -> DriverFuture<'a, T> {
    Box::pin(async { Err(DriverError::Refused("the simulation has no use for this call".to_owned())) })
}

fn exit_at(at: Timestamp, status: ExitStatus) -> (Timestamp, TaskExit) {
    (at, TaskExit { status, oom_killed: false, at: system_time(at) })
}

fn started(run: &Run) -> Started {
    Started { at: system_time(run.started_at), pid: None, container_id: None, network: None }
}

/// Why this task must not be started now, after `earlier_runs` of it.
fn objection(world: &World, spec: &TaskSpec, earlier_runs: usize) -> Option<String> {
    let pairs = |key| spec.config.get(key).and_then(Value::as_object).into_iter().flatten();
    let is_same_task = |run: &&Run| run.spec.alloc_id == spec.alloc_id && run.spec.name == spec.name;
    let shares_port =
        |run: &&Run| run.spec.alloc_id != spec.alloc_id && !spec.ports.is_empty() && run.spec.ports == spec.ports;
    if world.started.contains(&spec.id) {
        return Some("has run before under this id".to_owned());
    }
    if let Some(other) = world.running().find(|run| is_same_task(run) || shares_port(run)) {
        return Some(format!("would run beside {}", other.spec.id));
    }
    if earlier_runs as u64 >= spec.config.get("max_runs").and_then(Value::as_u64).unwrap_or(1) {
        return Some(format!("has run {earlier_runs} times already"));
    }
    for (path, wanted) in pairs("needs_files") {
        let found = std::fs::read_to_string(spec.dirs.alloc_root.join(path));
        if !found.as_ref().is_ok_and(|text| text.starts_with(wanted.as_str().unwrap())) {
            return Some(format!("finds {found:?} in {path}, not {wanted}"));
        }
    }
    let mut variables = pairs("needs_env");
    let lacking = variables.find(|(name, wanted)| spec.env.get(*name).map(String::as_str) != wanted.as_str());
    lacking.map(|(name, wanted)| format!("finds {:?} in ${name}, not {wanted}", spec.env.get(name)))
}

fn start(world: &mut World, spec: &TaskSpec) -> Started {
    if let Some(run) = world.runs.get(&spec.id) {
        return started(run);
    }
    let earlier_runs = world.started.iter().filter(|id| id.run_of(&spec.alloc_id, &spec.name).is_some()).count();
    let objection = objection(world, spec, earlier_runs).map(|why| format!("{} {why}", spec.id));
    if let Some(fault) = objection.or_else(|| world.missing_for(spec)) {
        world.fault(fault);
    }
    if let Some(path) = spec.config.get("writes").and_then(Value::as_str) {
        std::fs::write(spec.dirs.alloc_root.join(path), "written").unwrap();
    }
    let now = world.reading().wall;
    let code = spec.config.get("exits").and_then(|codes| codes.get(earlier_runs)?.as_i64());
    let exit = code.map(|code| exit_at(now + RUN_TIME, ExitStatus::Code(code as i32)));
    world.note(format_args!("{} starts", spec.id));
    world.started.insert(spec.id.clone());
    let needed = spec.config.get("needs_files").and_then(Value::as_object).into_iter().flatten();
    let read = |path: &str| std::fs::read_to_string(spec.dirs.alloc_root.join(path)).unwrap_or_default();
    let found = needed.map(|(path, _)| (path.clone(), read(path))).collect();
    started(world.runs.entry(spec.id.clone()).or_insert(Run { spec: spec.clone(), started_at: now, exit, found }))
}

impl Driver for FakeDrivers {
    fn fingerprint(&self) -> BoxFuture<'_, Fingerprint> {
        Box::pin(async { Fingerprint::healthy([]) })
    }

    fn wait_for_change(&self, _: Health) -> BoxFuture<'_, ()> {
        Box::pin(pending())
    }

    /// It loses track of no task, so it has no orphans.
    fn stop_orphans<'a>(&'a self, _: &'a Path, _: &'a [String]) -> DriverFuture<'a, ()> {
        Box::pin(async { Ok(()) })
    }

    fn start<'a>(&'a self, task: &'a TaskSpec, _: ProgressReporter<'a>) -> DriverFuture<'a, Started> {
        self.effect(["before a task starts", "after a task starts"], |world| start(world, task))
    }

    fn recover<'a>(&'a self, id: &'a TaskId) -> DriverFuture<'a, Option<Started>> {
        self.effect(["before a task is looked up", "after a task is looked up"], |world| {
            world.runs.get(id).map(started)
        })
    }

    fn list(&self) -> DriverFuture<'_, Vec<TaskId>> {
        self.effect(["before tasks are listed", "after tasks are listed"], |world| world.runs.keys().cloned().collect())
    }

    fn wait<'a>(&'a self, id: &'a TaskId) -> DriverFuture<'a, TaskExit> {
        Box::pin(async move {
            loop {
                let (now, exit) = {
                    let world = self.0.lock();
                    (world.reading().wall, world.runs.get(id).ok_or_else(|| DriverError::UnknownTask(id.clone()))?.exit)
                };
                if let Some((_, exit)) = exit.filter(|(at, _)| *at <= now) {
                    step("when a task has ended").await;
                    return Ok(exit);
                }
                sleep(POLL).await;
            }
        })
    }

    fn stop<'a>(&'a self, id: &'a TaskId, _: Option<Signal>, _: Duration) -> DriverFuture<'a, TaskExit> {
        let signalled = self.effect(["before a task is signalled", "after a task is signalled"], |world| {
            let exit = exit_at(world.reading().wall + STOP_TIME, ExitStatus::Signal(2));
            if let Some(run) = world.runs.get_mut(id) {
                run.exit.get_or_insert(exit);
            }
        });
        Box::pin(async move { signalled.await.and(self.wait(id).await) })
    }

    fn destroy<'a>(&'a self, id: &'a TaskId) -> DriverFuture<'a, ()> {
        self.effect(["before a task is destroyed", "after a task is destroyed"], |world| drop(world.runs.remove(id)))
    }

    fn signal<'a>(&'a self, _: &'a TaskId, _: Signal) -> DriverFuture<'a, ()> {
        unused()
    }

    fn exec<'a>(&'a self, _: &'a TaskId, _: ExecRequest) -> DriverFuture<'a, ExecSession> {
        unused()
    }

    fn usage<'a>(&'a self, _: &'a TaskId) -> DriverFuture<'a, ResourceUsage> {
        unused()
    }

    fn storage<'a>(&'a self, _: &'a TaskId, _: u64) -> DriverFuture<'a, Storage> {
        unused()
    }
}

impl Networks for FakeDrivers {
    fn available(&self) -> bool {
        true
    }

    fn attributes(&self) -> BoxFuture<'_, BTreeMap<String, String>> {
        Box::pin(async { BTreeMap::new() })
    }

    fn create<'a>(&'a self, spec: &'a NetworkSpec) -> DriverFuture<'a, AllocNetwork> {
        self.effect(["before a network is made", "after a network is made"], |world| {
            // One that is made anew gets another address.
            let [.., high, low] = world.steps.len().to_be_bytes();
            let network = AllocNetwork {
                ip: IpAddr::from([172, 26, high, low]),
                gateway: IpAddr::from([172, 26, 255, 1]),
                interface: "eth0".to_owned(),
                hostname: spec.alloc_id.clone(),
                dns: None,
                namespace: spec.alloc_id.clone().into(),
                holder: None,
            };
            world.networks.entry(spec.alloc_id.clone()).or_insert(network).clone()
        })
    }

    fn find<'a>(&'a self, alloc_id: &'a str) -> BoxFuture<'a, Option<AllocNetwork>> {
        Box::pin(async move { self.0.lock().networks.get(alloc_id).cloned() })
    }

    fn list(&self) -> Vec<String> {
        self.0.lock().networks.keys().cloned().collect()
    }

    fn keep_rules_in_place(&self) -> BoxFuture<'_, ()> {
        Box::pin(pending())
    }

    fn remap<'a>(&'a self, _: &'a str, _: Vec<Port>) -> DriverFuture<'a, ()> {
        unused()
    }

    fn isolate<'a>(&'a self, _: &'a str, _: &'a str) -> DriverFuture<'a, ()> {
        Box::pin(async { Ok(()) })
    }

    fn destroy<'a>(&'a self, alloc_id: &'a str) -> DriverFuture<'a, ()> {
        let steps = ["before a network is removed", "after a network is removed"];
        self.effect(steps, move |world| drop(world.networks.remove(alloc_id)))
    }
}

impl Firewall for FakeDrivers {
    fn is_on(&self) -> bool {
        true
    }

    fn set_ports(&self, owner: &str, ports: Vec<HostPort>) -> bool {
        self.0.lock().ports.insert(owner.to_owned(), ports.clone()) != Some(ports)
    }

    fn publish<'a>(&'a self, owner: &'a str, ports: Vec<HostPort>) -> BoxFuture<'a, ()> {
        Box::pin(async move { _ = self.set_ports(owner, ports) })
    }

    fn keep_in_place(&self) -> BoxFuture<'_, ()> {
        Box::pin(pending())
    }

    fn leads_to_loopback(&self) -> bool {
        false
    }

    fn permit(&self, _: &str, _: IpAddr) -> io::Result<()> {
        Ok(())
    }

    fn closes(&self, _: SocketAddr) -> bool {
        false
    }
}

impl Drivers for FakeDrivers {
    fn get(&self, _: DriverKind) -> Arc<dyn Driver> {
        Arc::new(self.clone())
    }

    fn networks(&self) -> &dyn Networks {
        self
    }

    fn firewall(&self) -> &dyn Firewall {
        self
    }

    fn count_processes(&self) -> BoxFuture<'_, BTreeMap<TaskId, ProcessCount>> {
        Box::pin(async { BTreeMap::new() })
    }

    fn shut_down(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}
