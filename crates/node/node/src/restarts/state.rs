//! The saved state of the restarts that an allocation's templates cause, and the decisions based on it. No I/O, no
//! timers.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tarpan_model::job::{HealthCheck, OnUpdate, UpdateStrategy};
use tarpan_model::restart::{RestartPhase, RestartReport, RestartTurnRequest, ServiceDependencies};
use tarpan_model::service::{CheckResult, CheckStatus};
use tarpan_model::task_state::TaskEventType;
use tarpan_model::time::{Nanos, Timestamp};

use crate::alloc::{AllocState, is_tolerated, lifecycle};
use crate::task::{Attempts, StopRequest};

const CAUSE: &str = "Template with change_mode restart re-rendered";
/// For batch work, which has no `update` block.
const DEFAULT_HEALTHY_DEADLINE: Nanos = Nanos::minutes(5);

/// It is saved by field name, so a new field needs a default.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Restarts {
    request: RestartTurnRequest,
    /// The tasks that need a restart, by number.
    pending: BTreeMap<usize, Pending>,
    current: Option<Box<Current>>,
    pub(super) dependencies: ServiceDependencies,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Pending {
    /// The run that has the old files. Any later run has the new ones.
    run: u64,
    lists_itself: bool,
    splay: Nanos,
}

/// A restart after which the allocation has not been healthy yet.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Current {
    tasks: BTreeSet<usize>,
    /// Those of all tasks when the restart began. A crash changes them.
    attempts: Vec<Attempts>,
    /// The checks that are still shown with their result from before the restart.
    unconfirmed: BTreeSet<String>,
    failure: Option<String>,
}

impl Restarts {
    pub(super) fn is_open(&self) -> bool {
        !self.pending.is_empty() || self.is_under_way()
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.current.is_some()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.current.as_ref().is_some_and(|current| current.failure.is_some())
    }

    pub(super) fn splay(&self) -> Nanos {
        self.pending.values().map(|pending| pending.splay).max().unwrap_or_default()
    }

    /// Whether the check's failures are still hidden: its task is starting, and must stay listed.
    pub fn awaits_first_pass(&self, check: &str) -> bool {
        self.current.as_ref().is_some_and(|current| current.unconfirmed.contains(check))
    }

    /// Applies a step of the clock. The tasks' own attempts are shifted too, and must still compare equal.
    pub fn shift(&mut self, step: Nanos) {
        self.current.iter_mut().flat_map(|current| &mut current.attempts).for_each(|attempts| attempts.shift(step));
    }

    pub fn note_pass(&mut self, check: &str) {
        if let Some(current) = &mut self.current {
            current.unconfirmed.remove(check);
        }
    }
}

/// Records that a running task needs a restart. `id` is random.
pub(crate) fn request(state: &mut AllocState, number: usize, lists_itself: bool, splay: Nanos, id: u32) {
    if !state.task(number).is_serving(state) {
        return;
    }
    if !lifecycle::is_long_running(state.assignment.task(number)) {
        return restart_task(state, number, lists_itself);
    }
    let run = state.task(number).run;
    let restarts = &mut state.progress.restarts;
    restarts.request = match restarts.request {
        _ if restarts.pending.is_empty() => RestartTurnRequest { id, changes: 0 },
        RestartTurnRequest { id, changes } => RestartTurnRequest { id, changes: changes.wrapping_add(1) },
    };
    let is_new = restarts.pending.insert(number, Pending { run, lists_itself, splay }).is_none();
    if is_new && !may_begin(state) {
        let message = "Template re-rendered; the task waits for its turn to restart";
        state.task_mut(number).note(TaskEventType::HookMessage, message);
    }
}

fn restart_task(state: &mut AllocState, number: usize, lists_itself: bool) {
    let task = state.task_mut(number);
    task.request_stop(StopRequest::Restart, TaskEventType::RestartSignaled, CAUSE);
    // Leaving the catalogue and coming back would change the template again, and so on for ever.
    task.holds_services = lists_itself && task.stop_request == Some(StopRequest::Restart);
}

pub(crate) fn takes_turns(state: &AllocState) -> bool {
    state.assignment.job.restart_limit(state.assignment.group()).is_some()
}

/// False until a restarted agent has adopted the tasks, and once the allocation is shutting down.
pub(super) fn is_known(state: &AllocState) -> bool {
    state.confirmed && !state.is_shutting_down() && !state.progress.tasks.iter().any(|task| task.awaits_adoption())
}

/// Whether it gets no traffic, so that a restart costs no capacity.
fn is_out_of_service(state: &AllocState) -> bool {
    let services = &state.progress.services;
    let no_main_task = !state.tasks().any(|(task, record)| task.lifecycle.is_none() && record.is_serving(state));
    no_main_task || (!services.is_empty() && services.iter().all(|service| service.status() > CheckStatus::Warning))
}

pub(super) fn may_begin(state: &AllocState) -> bool {
    let is_granted = state.assignment.restart_turn.is_some_and(|turn| turn.grants(state.progress.restarts.request));
    is_granted || !takes_turns(state) || is_out_of_service(state)
}

pub(super) fn is_held(state: &AllocState) -> bool {
    state.assignment.restart_turn.is_some_and(|turn| turn.holds(state.progress.restarts.request))
}

/// Whether newer data has come for an allocation that is not healthy yet. It restarts again within its current turn.
pub(super) fn may_try_again(state: &AllocState) -> bool {
    let restarts = &state.progress.restarts;
    !restarts.pending.is_empty() && (restarts.has_failed() || !takes_turns(state) || healthy_runs(state).is_none())
}

/// Requests the pending restarts, if there still are any.
pub(super) fn begin(state: &mut AllocState) {
    let pending = std::mem::take(&mut state.progress.restarts.pending);
    if pending.is_empty() {
        return;
    }
    let mut current = state.progress.restarts.current.take().unwrap_or_default();
    current.failure = None;
    current.attempts = state.progress.tasks.iter().map(|task| task.attempts).collect();
    for (number, Pending { lists_itself, .. }) in pending {
        restart_task(state, number, lists_itself);
        current.tasks.insert(number);
        if lists_itself {
            let passing = checks(state).filter(|check| check.status <= CheckStatus::Warning);
            current.unconfirmed.extend(passing.map(|check| check.id.clone()));
        }
    }
    state.progress.restarts.current = Some(current);
}

fn checks(state: &AllocState) -> impl Iterator<Item = &CheckResult> {
    state.progress.services.iter().flat_map(|service| &service.checks)
}

pub(super) fn policy(state: &AllocState) -> UpdateStrategy {
    let default = || UpdateStrategy { healthy_deadline: DEFAULT_HEALTHY_DEADLINE, ..UpdateStrategy::default() };
    state.assignment.group().update.clone().unwrap_or_else(default)
}

fn failing_check(state: &AllocState) -> Option<&CheckResult> {
    let with_checks = policy(state).health_check != HealthCheck::TaskStates;
    let is_unconfirmed = |check: &CheckResult| {
        check.on_update != OnUpdate::Ignore && state.progress.restarts.awaits_first_pass(&check.id)
    };
    checks(state).find(|check| with_checks && (!is_tolerated(check) || is_unconfirmed(check)))
}

/// The tasks' start times, while the allocation is healthy. They change if a task has restarted in between.
pub(super) fn healthy_runs(state: &AllocState) -> Option<Vec<Option<Timestamp>>> {
    let tasks = || state.tasks().filter(|(task, _)| !lifecycle::is_poststop(task)).map(|(_, record)| record);
    let is_healthy = is_known(state)
        && tasks().all(|record| record.is_serving(state) || record.is_dead())
        && failing_check(state).is_none();
    is_healthy.then(|| tasks().map(|record| record.state.started_at).collect())
}

pub(super) fn succeed(state: &mut AllocState) {
    if healthy_runs(state).is_some() {
        state.progress.restarts.current = None;
    }
}

pub(super) fn miss_deadline(state: &mut AllocState) {
    let deadline = policy(state).healthy_deadline;
    let down = state.tasks().find(|(task, record)| lifecycle::is_long_running(task) && !record.is_serving(state));
    let failure = match (down, failing_check(state)) {
        (Some((task, _)), _) => format!("Task {:?} was not running by healthy_deadline of {deadline}", task.name),
        (None, Some(check)) => format!("Check {:?} was not passing by healthy_deadline of {deadline}", check.name),
        (None, None) => format!("It was not healthy by healthy_deadline of {deadline}"),
    };
    fail(state, failure);
}

fn fail(state: &mut AllocState, failure: String) {
    if let Some(current) = &mut state.progress.restarts.current {
        current.failure.get_or_insert(failure);
        current.unconfirmed.clear();
    }
}

/// Drops the requests that a new run has satisfied, and records a crash, so that both reach the servers in one report.
pub(crate) fn reconcile(state: &mut AllocState) {
    let (is_shutting_down, progress) = (state.is_shutting_down(), &mut state.progress);
    progress.restarts.pending.retain(|number, pending| !is_shutting_down && progress.tasks[*number].run == pending.run);
    let Some(current) = progress.restarts.current.as_ref().filter(|current| current.failure.is_none()) else { return };
    let mut tasks = progress.tasks.iter().zip(&current.attempts);
    match tasks.find(|(record, attempts)| record.state.failed || record.attempts != **attempts) {
        Some((record, _)) => {
            let mut events = record.state.events.iter().rev();
            let cause = events.find(|it| !matches!(it.kind, TaskEventType::Restarting | TaskEventType::NotRestarting));
            let failure = format!("Task {:?} failed: {}", record.state.name, cause.map_or("", |it| &it.message));
            fail(state, failure);
        }
        None if is_shutting_down => progress.restarts.current = None,
        None => {}
    }
}

pub(crate) fn report(state: &AllocState) -> Option<Box<RestartReport>> {
    let restarts = Some(&state.progress.restarts).filter(|restarts| restarts.is_open() && takes_turns(state))?;
    Some(Box::new(match restarts.current.as_ref().map(|current| current.failure.clone()) {
        Some(Some(failure)) => RestartReport { phase: RestartPhase::Failed, failure, ..RestartReport::default() },
        Some(None) => RestartReport { phase: RestartPhase::UnderWay, ..RestartReport::default() },
        None => RestartReport {
            phase: RestartPhase::Waiting,
            request: restarts.request,
            lists_itself: restarts.pending.values().any(|pending| pending.lists_itself),
            failure: String::new(),
        },
    }))
}

/// Whether a main task is down for such a restart. It may back a service of the group that names no task.
pub(crate) fn is_main_task_down(state: &AllocState) -> bool {
    let mut tasks = state.progress.restarts.current.iter().flat_map(|current| &current.tasks);
    tasks.any(|number| {
        let record = state.task(*number);
        state.assignment.task(*number).lifecycle.is_none() && !record.is_serving(state) && !record.is_dead()
    })
}

/// The group's `shutdown_delay`, if this restart of a task has taken a service of the group out of the catalogue.
pub(crate) fn group_delay(state: &AllocState, number: usize) -> Nanos {
    let is_ours = state.progress.restarts.current.as_ref().is_some_and(|current| current.tasks.contains(&number));
    let listed = state.progress.services.iter().filter(|service| service.task.is_none()).count();
    let group = state.assignment.group();
    group
        .shutdown_delay
        .filter(|_| is_ours && !state.is_shutting_down() && listed < group.services.len())
        .unwrap_or_default()
}
