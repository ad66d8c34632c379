//! What the servers need to break cycles of restarts: which services restart a task, and which a restart has withdrawn.
//!
//! Invariant: an instance is reported as withdrawn in the same report in which it leaves the catalogue, and until it is
//! back or the restart has failed.

use std::collections::BTreeSet;

use tarpan_model::id::ServiceName;
use tarpan_model::restart::ServiceDependencies;
use tarpan_model::service::{CheckStatus, ServiceInstance};

use crate::alloc::{AllocCell, AllocState, lifecycle};

/// Records the services that the task's restart templates list, if restarting it can withdraw a service.
pub(crate) fn note_upstreams(cell: &AllocCell, number: usize, upstreams: BTreeSet<ServiceName>) {
    let state = cell.state();
    let task = state.assignment.task(number);
    let backs_group_service = state.assignment.group().services.iter().any(|service| {
        let named = state
            .assignment
            .number_of(&service.task_name)
            .filter(|it| lifecycle::is_long_running(state.assignment.task(*it)));
        named.map_or(task.lifecycle.is_none(), |named| named == number)
    });
    let has_services = backs_group_service || !task.services.is_empty();
    let upstreams = Some(upstreams).filter(|upstreams| has_services && !upstreams.is_empty());
    if state.progress.restarts.dependencies.upstreams.get(&task.name) != upstreams.as_ref() {
        cell.update(|state| {
            let known = &mut state.progress.restarts.dependencies.upstreams;
            match upstreams {
                Some(upstreams) => known.insert(task.name.clone(), upstreams),
                None => known.remove(&task.name),
            };
        });
    }
}

/// The instances that would count as withdrawn if they left now.
pub(crate) fn listed_during_restart(state: &AllocState) -> Vec<ServiceInstance> {
    let restarts = &state.progress.restarts;
    let is_tracked = restarts.is_under_way() && !restarts.dependencies.upstreams.is_empty();
    if is_tracked { state.progress.services.clone() } else { Vec::new() }
}

/// `before` is what [`listed_during_restart`] returned before the services were recomputed.
pub(crate) fn note_withdrawn(state: &mut AllocState, before: Vec<ServiceInstance>) {
    let is_gone_for_good = state.is_shutting_down() || !state.confirmed || state.progress.restarts.has_failed();
    let (listed, withdrawn) = (&state.progress.services, &mut state.progress.restarts.dependencies.withdrawn);
    if is_gone_for_good {
        return withdrawn.clear();
    }
    for instance in before.into_iter().filter(|old| !listed.iter().any(|new| new.id == old.id)) {
        if !withdrawn.iter().any(|known| known.id == instance.id) {
            withdrawn.push(instance);
        }
    }
    let is_healthy = |instance: &ServiceInstance| instance.status() <= CheckStatus::Warning;
    withdrawn.retain(|old| !listed.iter().any(|new| new.id == old.id && (is_healthy(new) || !is_healthy(old))));
}

pub(super) fn has_withdrawn(state: &AllocState) -> bool {
    !state.progress.restarts.dependencies.withdrawn.is_empty()
}

pub(crate) fn report_dependencies(state: &AllocState) -> Option<Box<ServiceDependencies>> {
    let dependencies = &state.progress.restarts.dependencies;
    (!dependencies.upstreams.is_empty()).then(|| Box::new(dependencies.clone()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tarpan_model::service::CheckResult;

    use super::*;
    use crate::alloc::fixture;

    /// Whether a passing instance counts as withdrawn after it has left, and then come back with each status.
    fn stays_withdrawn(failure: Option<&str>, statuses: &[CheckStatus]) -> bool {
        let instance = |status| ServiceInstance {
            checks: vec![CheckResult { status, ..CheckResult::default() }],
            ..ServiceInstance::default()
        };
        let mut state = fixture::state(json!({"Tasks": [{"Name": "main"}]}));
        let restarts = json!({"current": {"failure": failure}, "dependencies": {"upstreams": {"main": ["db"]}}});
        state.progress.restarts = serde_json::from_value(restarts).unwrap();
        state.progress.services = vec![instance(CheckStatus::Passing)];
        for listed in [Vec::new()].into_iter().chain(statuses.iter().map(|status| vec![instance(*status)])) {
            let before = listed_during_restart(&state);
            state.progress.services = listed;
            note_withdrawn(&mut state, before);
        }
        has_withdrawn(&state)
    }

    #[test]
    fn an_instance_is_withdrawn_until_it_is_healthy_or_the_restart_fails() {
        use CheckStatus::{Critical, Passing, Pending};
        assert!(stays_withdrawn(None, &[]) && stays_withdrawn(None, &[Pending, Critical]));
        assert!(!stays_withdrawn(None, &[Pending, Passing]) && !stays_withdrawn(Some("crash"), &[]));
    }

    #[test]
    fn a_check_that_fails_after_it_has_passed_is_a_real_change() {
        assert!(!stays_withdrawn(None, &[CheckStatus::Passing, CheckStatus::Critical]));
    }
}
