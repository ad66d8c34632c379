//! Derives which services an allocation registers, and the probes for their checks.
//!
//! A task's services are registered while it serves. A group's are registered while the task that they name serves, or
//! else while any main task does and none is restarting for a template. A check keeps its result for as long as it
//! stays registered and unchanged.

use std::net::IpAddr;
use std::sync::Arc;

use md5::{Digest, Md5};
use tarpan_model::Index;
use tarpan_model::job::{AddressMode, Check, CheckType, Service};
use tarpan_model::node::HostNetwork;
use tarpan_model::service::{CheckResult, CheckStatus, ServiceInstance};

use super::address::{Addresses, UnknownPort};
use super::probe::{Probe, Target};
use crate::alloc::{AllocState, lifecycle};
use crate::env::Env;
use crate::machine::Machine;
use crate::restarts;

#[derive(Debug, Clone, Default)]
pub(crate) struct Registrations {
    /// What they were derived from.
    inputs: Option<Inputs>,
    pub(super) probes: Vec<Arc<Probe>>,
}

#[derive(Debug, Clone, PartialEq)]
struct Inputs {
    revision: Index,
    canary: bool,
    address: Option<IpAddr>,
    serving: Vec<bool>,
    is_main_task_down: bool,
}

pub(crate) fn reconcile(machine: &Machine, state: &mut AllocState) {
    if state.is_shutting_down() || !state.confirmed {
        state.progress.services.clear();
        state.registrations = Registrations::default();
        return;
    }
    // The previous agent's registrations stay until its tasks are adopted, so the catalogue sees no gap.
    if state.progress.tasks.iter().any(|task| task.awaits_adoption()) {
        return;
    }
    if state.progress.tasks.iter().any(|task| task.holds_services) {
        // The next run may have another address or environment. Until then the checks are paused, and keep their
        // results.
        state.registrations = Registrations::default();
        return;
    }
    let serving: Vec<bool> = state.progress.tasks.iter().map(|task| task.is_serving(state)).collect();
    let inputs = Inputs {
        revision: state.assignment.job_revision,
        canary: state.assignment.canary,
        address: state.progress.address,
        serving,
        is_main_task_down: restarts::is_main_task_down(state),
    };
    if state.registrations.inputs.as_ref() == Some(&inputs) {
        return;
    }

    let assignment = &state.assignment;
    let mut builder = Builder { machine, state, services: Vec::new(), probes: Vec::new() };
    let any_main = assignment.tasks().zip(&inputs.serving).any(|(task, serving)| *serving && task.lifecycle.is_none());
    // No task starts if the variables exceed a limit, but the node's values may have grown since.
    let of_group = std::cell::LazyCell::new(|| {
        crate::env::of_group(machine, state)
            .inspect_err(|error| tracing::warn!(alloc = %assignment.id, %error, "cannot offer a group's services"))
    });
    for service in &assignment.group().services {
        let named = assignment
            .number_of(&service.task_name)
            .filter(|number| lifecycle::is_long_running(assignment.task(*number)));
        if named.map_or(any_main && !inputs.is_main_task_down, |number| inputs.serving[number])
            && let Ok(env) = &*of_group
        {
            builder.add(service, None, env);
        }
    }
    for (number, (task, record)) in state.tasks().enumerate().filter(|(number, _)| inputs.serving[*number]) {
        if let Some(active_run) = &record.active_run {
            task.services.iter().for_each(|service| builder.add(service, Some(number), &active_run.env));
        }
    }
    let Builder { services, probes, .. } = builder;
    state.progress.services = services;
    state.registrations = Registrations { inputs: Some(inputs), probes };
}

struct Builder<'a> {
    machine: &'a Machine,
    state: &'a AllocState,
    services: Vec<ServiceInstance>,
    probes: Vec<Arc<Probe>>,
}

impl Builder<'_> {
    fn add(&mut self, service: &Service, owner: Option<usize>, env: &Env) {
        let (state, assignment) = (self.state, &self.state.assignment);
        let info = self.machine.info();
        let addresses = Addresses {
            ports: &assignment.reservation.ports,
            host: info.network(HostNetwork::DEFAULT).map(|network| network.address),
            alloc: state.progress.address,
            driver: owner.and_then(|number| state.task(number).active_run.as_ref()?.network.as_ref()),
        };
        let (name, label, fixed) =
            (env.expand(&service.name), env.expand(&service.port_label), env.expand(&service.address));
        let locate = |mode, label: &str| {
            let (ip, port) = addresses.resolve(mode, label)?;
            let is_fixed = !fixed.is_empty() && mode == AddressMode::Auto;
            Ok::<_, UnknownPort>((if is_fixed { fixed.clone() } else { ip.to_string() }, port))
        };
        let task = owner.map(|number| assignment.task(number).name.clone());
        let part = task.as_ref().map_or_else(|| format!("group-{}", assignment.group().name), ToString::to_string);
        let mut id = format!("_nomad-task-{}-{part}-{name}-{label}", assignment.id);
        if self.services.iter().any(|earlier| earlier.id == id) {
            id = format!("{id}-{}", self.services.len());
        }

        let mut checks = Vec::new();
        for (position, check) in service.checks.iter().enumerate() {
            let own_label = env.expand(&check.port_label);
            let label = if own_label.is_empty() { &label } else { &own_label };
            // A check that names no mode goes to the host, unless its port is one that only the service's mode reaches.
            let is_reserved = assignment.reservation.ports.iter().any(|port| port.label == label.as_str());
            let mode = match check.address_mode {
                AddressMode::Auto if fixed.is_empty() && is_reserved => AddressMode::Host,
                AddressMode::Auto => service.address_mode,
                mode => mode,
            };
            let named = [&check.task_name, &service.task_name].into_iter().find_map(|name| assignment.number_of(name));
            let target = match (check.kind, locate(mode, label)) {
                (CheckType::Script, _) => {
                    let first_main = || assignment.tasks().position(|task| task.lifecycle.is_none());
                    Target::Script { task: owner.or(named).or_else(first_main).unwrap_or_default() }
                }
                (_, Ok((host, port))) => Target::Socket { host, port },
                (_, Err(error)) => Target::NoAddress(error.to_string()),
            };
            let restarts = owner.or(assignment.number_of(&check.task_name));
            checks.push(self.check(format!("{id} {position}"), expand(check, env), target, restarts));
        }
        let (address, port) = locate(service.address_mode, &label).unwrap_or_else(|error| {
            // Only interpolation can produce an invalid port. The instance is listed as failing, with the cause.
            let check = Check { name: "port".to_owned(), ..Check::default() };
            checks.push(self.check(id.clone(), check, Target::NoAddress(error.to_string()), None));
            (String::new(), 0)
        });
        let tags =
            if assignment.canary && !service.canary_tags.is_empty() { &service.canary_tags } else { &service.tags };
        let meta =
            if assignment.canary && !service.canary_meta.is_empty() { &service.canary_meta } else { &service.meta };
        let (tags, meta) = (env.expand_all(tags), env.expand_pairs(meta));
        self.services.push(ServiceInstance {
            id,
            name: name.into(),
            task,
            provider: service.provider,
            address,
            port,
            tags,
            meta,
            checks,
        });
    }

    /// Adds a probe, and returns its latest result.
    fn check(&mut self, position_key: String, check: Check, target: Target, restarts: Option<usize>) -> CheckResult {
        let spec = rmp_serde::to_vec(&(&position_key, &check, &target)).unwrap_or_default();
        let id = hex::encode(Md5::digest(spec));
        let mut results = self.state.progress.services.iter().flat_map(|service| &service.checks);
        let result = results.find(|result| result.id == id).cloned().unwrap_or_else(|| CheckResult {
            id: id.clone(),
            name: check.name.clone(),
            status: check.initial_status.parse().unwrap_or(CheckStatus::Pending),
            on_update: check.on_update,
            output: "waiting to run".to_owned(),
            status_code: None,
            time: crate::clock::now(),
        });
        let running = self.state.registrations.probes.iter().find(|probe| probe.id == id).cloned();
        self.probes.push(running.unwrap_or_else(|| Arc::new(Probe { id, check, target, restarts })));
        result
    }
}

/// A script's command is expanded when it runs, in the environment of its task.
fn expand(check: &Check, env: &Env) -> Check {
    Check {
        name: env.expand(&check.name),
        path: env.expand(&check.path),
        protocol: env.expand(&check.protocol),
        method: env.expand(&check.method),
        body: env.expand(&check.body),
        header: check.header.iter().map(|(name, values)| (env.expand(name), env.expand_all(values))).collect(),
        initial_status: env.expand(&check.initial_status),
        tls_server_name: env.expand(&check.tls_server_name),
        grpc_service: env.expand(&check.grpc_service),
        ..check.clone()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tarpan_model::alloc::Allocation;

    use tarpan_model::time::Timestamp;

    use super::*;
    use crate::alloc::{Assignment, ShutdownCause, fixture};
    use crate::task::StopRequest;

    #[test]
    fn services_follow_their_tasks_and_a_promotion_keeps_check_results() {
        let (_dir, machine) = fixture::machine();
        let mut alloc = fixture::alloc(json!({
            "Services": [{
                "Name": "${NOMAD_JOB_NAME}-web", "PortLabel": "80",
                "Tags": ["live"], "CanaryTags": ["canary"], "Checks": [{}],
            }],
            "Tasks": [
                {"Name": "main"},
                {"Name": "side", "Lifecycle": {"Hook": "prestart", "Sidecar": true}, "Services": [{"Name": "metrics"}]},
            ],
        }));
        alloc.canary = true;
        let mut state = fixture::state_of(alloc);
        let registered = |state: &mut AllocState| {
            reconcile(&machine, state);
            let services = state.progress.services.iter();
            services.map(|one| format!("{} {:?} {}", one.name, one.tags, one.status())).collect::<Vec<_>>().join(", ")
        };
        assert_eq!(registered(&mut state), "");
        fixture::start(&mut state, "side", Timestamp(1));
        assert_eq!(registered(&mut state), "metrics [] passing");
        fixture::start(&mut state, "main", Timestamp(1));
        assert_eq!(registered(&mut state), "job-web [\"canary\"] pending, metrics [] passing");

        state.progress.services[0].checks[0].status = CheckStatus::Passing;
        let mut promoted = Allocation::clone(&state.assignment);
        promoted.canary = false;
        state.assignment = Arc::new(Assignment::new(promoted).unwrap());
        assert_eq!(registered(&mut state), "job-web [\"live\"] passing, metrics [] passing");

        state.task_mut(0).stop_request = Some(StopRequest::Restart);
        assert_eq!(registered(&mut state), "metrics [] passing");
        state.task_mut(0).stop_request = None;
        assert_eq!(registered(&mut state), "job-web [\"live\"] pending, metrics [] passing");
        state.progress.shutdown_cause = Some(ShutdownCause::Stopped);
        assert_eq!(registered(&mut state), "");
    }
}
