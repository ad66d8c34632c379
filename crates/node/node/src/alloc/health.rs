//! Evaluates an allocation's health for a deployment or a migration.
//!
//! Invariant: a verdict is a function of one state and the time. Skipping states changes nothing, the deadline is
//! extended only for time in which the agent did not run, and a timer runs only while a verdict is pending.

use tarpan_model::alloc::HealthVerdict;
use tarpan_model::clock::Reading;
use tarpan_model::job::{HealthCheck, OnUpdate};
use tarpan_model::service::{CheckResult, CheckStatus};
use tarpan_model::task_state::TaskEventType;
use tarpan_model::time::{Nanos, Timestamp};

use super::state::HealthTracking;
use super::{AllocCell, AllocState, ShutdownCause, Stage, lifecycle};

#[derive(Debug, Clone, Copy)]
struct HealthPolicy {
    with_checks: bool,
    min_healthy_time: Nanos,
    deadline: Nanos,
}

impl HealthPolicy {
    /// The longest interval between two updates of the state while a verdict is pending and the agent runs.
    fn tick(&self) -> Nanos {
        Nanos(self.deadline.0 / 10).max(Nanos::millis(250))
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Evaluation {
    Healthy,
    /// The event message for each task at fault, by task number.
    Unhealthy(Vec<(usize, String)>),
    /// Unless something changes, a verdict is due then.
    Due(Timestamp),
}

fn policy(state: &AllocState) -> Option<HealthPolicy> {
    let group = state.assignment.group();
    let (mode, min_healthy_time, deadline) = match state.assignment.deployment_id {
        _ if state.assignment.job.kind.is_batch() => return None,
        Some(_) => group.update.as_ref().map(|u| (u.health_check, u.min_healthy_time, u.healthy_deadline))?,
        None => group.migrate.as_ref().map(|m| (m.health_check, m.min_healthy_time, m.healthy_deadline))?,
    };
    (mode != HealthCheck::Manual).then_some(HealthPolicy {
        with_checks: mode == HealthCheck::Checks,
        min_healthy_time,
        deadline,
    })
}

/// `None` while there is nothing to evaluate.
fn evaluate(state: &AllocState, now: Timestamp) -> Option<Evaluation> {
    let tracking = state.progress.health_tracking.filter(|tracking| tracking.verdict.is_none())?;
    let policy = policy(state).filter(|_| state.progress.shutdown_cause != Some(ShutdownCause::Stopped))?;
    let tasks = || state.tasks().enumerate().filter(|(_, (task, _))| !lifecycle::is_poststop(task));

    let ended = tasks().filter_map(|(number, (task, record))| match record.state.failed {
        true => Some((number, "Unhealthy because of failed task".to_owned())),
        false
            if record.is_dead()
                && lifecycle::is_long_running(task)
                && !lifecycle::is_in_earlier_round(state, record) =>
        {
            Some((number, "Unhealthy because of dead task".to_owned()))
        }
        false => None,
    });
    let ended: Vec<_> = ended.collect();
    if !ended.is_empty() {
        return Some(Evaluation::Unhealthy(ended));
    }

    // Until a new agent has adopted its tasks, it knows only their saved state.
    let is_state_unknown = !state.confirmed || tasks().any(|(_, (_, record))| record.awaits_adoption());
    if is_state_unknown {
        return None;
    }
    let services = state.progress.services.iter().filter(|_| policy.with_checks);
    let checks = || services.clone().flat_map(|service| service.checks.iter().map(move |check| (service, check)));
    let all_started = tasks().all(|(_, (_, record))| record.is_serving(state) || record.is_dead());
    let passing = all_started && !state.is_shutting_down() && checks().all(|(_, check)| is_tolerated(check));
    let starts = tasks().filter_map(|(_, (_, record))| record.state.started_at);
    let passes = checks().filter(|(_, check)| check.on_update != OnUpdate::Ignore).map(|(_, check)| check.time);
    let healthy_at = starts.chain(passes).fold(tracking.began, Timestamp::max) + policy.min_healthy_time;
    let deadline = tracking.began + policy.deadline + tracking.deadline_extension;
    if passing && (healthy_at <= deadline || healthy_at <= now) {
        return Some(if healthy_at <= now { Evaluation::Healthy } else { Evaluation::Due(healthy_at) });
    }
    if now < deadline {
        return Some(Evaluation::Due(deadline));
    }

    let HealthPolicy { deadline, min_healthy_time, .. } = policy;
    let faults = tasks().filter(|(_, (_, record))| !record.is_dead()).filter_map(|(number, (task, record))| {
        let mut own = checks().filter(|(service, _)| service.task.as_ref().is_none_or(|name| *name == task.name));
        let why = match own.find(|(_, check)| !is_tolerated(check)) {
            _ if !record.is_running() => format!("Task not running by healthy_deadline of {deadline}"),
            Some((_, check)) => format!("Check {:?} not passing by healthy_deadline of {deadline}", check.name),
            None if passing => {
                format!("Task not healthy for min_healthy_time of {min_healthy_time} by healthy_deadline of {deadline}")
            }
            None => return None,
        };
        Some((number, why))
    });
    Some(Evaluation::Unhealthy(faults.collect()))
}

pub(crate) fn is_tolerated(check: &CheckResult) -> bool {
    match check.status {
        CheckStatus::Passing => true,
        CheckStatus::Warning => check.on_update != OnUpdate::RequireHealthy,
        CheckStatus::Critical => check.on_update == OnUpdate::Ignore,
        CheckStatus::Pending => false,
    }
}

/// Starts tracking when the allocation is set up or joins another deployment, and records a verdict that is due. That
/// way a failure and its verdict reach the servers in one report.
pub(super) fn reconcile(state: &mut AllocState, now: Timestamp) {
    let deployment = state.assignment.deployment_id;
    let is_set_up = state.progress.stage != Stage::Waiting;
    if is_set_up && state.progress.health_tracking.is_none_or(|tracking| tracking.deployment != deployment) {
        state.progress.health_tracking = Some(HealthTracking { deployment, began: now, ..HealthTracking::default() });
    }
    let healthy = match evaluate(state, now) {
        None | Some(Evaluation::Due(_)) => return,
        Some(Evaluation::Healthy) => true,
        Some(Evaluation::Unhealthy(faults)) => {
            for (number, why) in faults.into_iter().filter(|_| deployment.is_some()) {
                state.task_mut(number).note_at(TaskEventType::AllocUnhealthy, why, now);
            }
            false
        }
    };
    if let Some(tracking) = &mut state.progress.health_tracking {
        tracking.verdict = Some(HealthVerdict { healthy, time: now });
    }
}

/// Extends the deadline if the agent has been paused since the last change, or has just started.
pub(super) fn extend_deadline(state: &mut AllocState, reading: &Reading) {
    let (last, policy) = (state.changed_at.replace(reading.uptime), policy(state));
    let Some((tracking, policy)) =
        state.progress.health_tracking.as_mut().filter(|it| it.verdict.is_none()).zip(policy)
    else {
        return;
    };
    let more = match last.map(|last| reading.uptime - last - policy.tick()) {
        Some(late) if late > policy.tick() => late,
        Some(_) => Nanos::ZERO,
        // A new agent does not know how long the downtime was, so it leaves time for one full attempt.
        None => {
            reading.wall + policy.tick() + policy.min_healthy_time
                - (tracking.began + policy.deadline + tracking.deadline_extension)
        }
    };
    tracking.deadline_extension = tracking.deadline_extension + more.max(Nanos::ZERO);
}

/// Triggers an update whenever a verdict falls due with no other change. Returns when the cell is destroyed.
pub(crate) async fn track(cell: &AllocCell) {
    let listener = cell.listen();
    let mut wait: Option<Nanos> = None;
    loop {
        let changed = match wait {
            Some(wait) => tokio::time::timeout(wait.to_std(), listener.recv()).await,
            None => Ok(listener.recv().await),
        };
        match changed {
            Ok(Some(state)) => {
                let now = crate::clock::now();
                let tick = policy(&state).map_or(Nanos::ZERO, |policy| policy.tick());
                wait = evaluate(&state, now).map(|evaluation| match evaluation {
                    Evaluation::Due(due) => tick.min(due - now),
                    Evaluation::Healthy | Evaluation::Unhealthy(_) => Nanos::ZERO,
                });
            }
            Ok(None) => return,
            Err(_) => cell.update(|_| ()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;
    use tarpan_model::alloc::{Allocation, DesiredStatus};
    use tarpan_model::id::DeploymentId;
    use tarpan_model::service::ServiceInstance;

    use super::*;
    use crate::alloc::{Assignment, fixture};

    /// Times are in nanoseconds: healthy after 10, deadline at 100.
    fn tracked(mode: &str) -> AllocState {
        let mut alloc = fixture::alloc(json!({
            "Update": {"HealthCheck": mode, "MinHealthyTime": 10, "HealthyDeadline": 100},
            "Tasks": [
                {"Name": "init", "Lifecycle": {"Hook": "prestart"}},
                {"Name": "main"},
                {"Name": "tidy", "Lifecycle": {"Hook": "poststop"}},
            ],
        }));
        alloc.deployment_id = Some(DeploymentId::from_u128(1));
        let mut state = fixture::state_of(alloc);
        reconcile(&mut state, Timestamp(0));
        fixture::finish(&mut state, "init", false);
        state
    }

    fn start(state: &mut AllocState, at: i64) {
        fixture::start(state, "main", Timestamp(at));
    }

    fn check(state: &mut AllocState, status: CheckStatus, on_update: OnUpdate, at: i64) {
        let check = CheckResult { name: "up".into(), status, on_update, time: Timestamp(at), ..CheckResult::default() };
        state.progress.services = vec![ServiceInstance { checks: vec![check], ..ServiceInstance::default() }];
    }

    fn reassign(state: &mut AllocState, change: impl FnOnce(&mut Allocation)) {
        let mut alloc = Allocation::clone(&state.assignment);
        change(&mut alloc);
        state.assignment = Arc::new(Assignment::new(alloc).unwrap());
    }

    fn due(at: i64) -> Option<Evaluation> {
        Some(Evaluation::Due(Timestamp(at)))
    }

    fn unhealthy(why: &str) -> Option<Evaluation> {
        Some(Evaluation::Unhealthy(vec![(1, why.to_owned())]))
    }

    #[test]
    fn each_start_begins_the_wait_anew_until_the_deadline() {
        let mut state = tracked("task_states");
        check(&mut state, CheckStatus::Critical, OnUpdate::RequireHealthy, 0);
        assert_eq!(evaluate(&state, Timestamp(1)), due(100));
        assert_eq!(evaluate(&state, Timestamp(100)), unhealthy("Task not running by healthy_deadline of 100ns"));
        start(&mut state, 5);
        assert_eq!(evaluate(&state, Timestamp(6)), due(15));
        assert_eq!(evaluate(&state, Timestamp(15)), Some(Evaluation::Healthy));
        start(&mut state, 95);
        assert_eq!(evaluate(&state, Timestamp(96)), due(100));
        assert!(matches!(evaluate(&state, Timestamp(100)), Some(Evaluation::Unhealthy(_))));
    }

    #[test]
    fn checks_must_pass_without_a_break_unless_they_are_ignored() {
        let mut state = tracked("checks");
        start(&mut state, 5);
        for (status, on_update, expected) in [
            (CheckStatus::Passing, OnUpdate::RequireHealthy, 30),
            (CheckStatus::Warning, OnUpdate::RequireHealthy, 100),
            (CheckStatus::Warning, OnUpdate::IgnoreWarnings, 30),
            (CheckStatus::Critical, OnUpdate::Ignore, 15),
            (CheckStatus::Pending, OnUpdate::Ignore, 100),
            (CheckStatus::Critical, OnUpdate::IgnoreWarnings, 100),
        ] {
            check(&mut state, status, on_update, 20);
            assert_eq!(evaluate(&state, Timestamp(6)), due(expected), "{status} {on_update}");
        }
        assert_eq!(
            evaluate(&state, Timestamp(100)),
            unhealthy("Check \"up\" not passing by healthy_deadline of 100ns")
        );
    }

    #[test]
    fn an_ended_task_is_unhealthy_at_once_but_a_stop_gives_no_verdict() {
        let mut state = tracked("checks");
        fixture::finish(&mut state, "main", true);
        assert_eq!(evaluate(&state, Timestamp(1)), unhealthy("Unhealthy because of failed task"));
        fixture::finish(&mut state, "main", false);
        assert_eq!(evaluate(&state, Timestamp(1)), unhealthy("Unhealthy because of dead task"));
        reassign(&mut state, |alloc| alloc.desired = DesiredStatus::Stop);
        state.progress.shutdown_cause = lifecycle::shutdown_cause(&state);
        assert_eq!(evaluate(&state, Timestamp(1)), None);
        assert_eq!(evaluate(&tracked("manual"), Timestamp(500)), None);
    }

    #[test]
    fn only_another_deployment_moves_the_deadline_or_clears_the_verdict() {
        let mut state = tracked("checks");
        reassign(&mut state, |alloc| alloc.desired_index = 9);
        reconcile(&mut state, Timestamp(50));
        assert_eq!(evaluate(&state, Timestamp(50)), due(100));
        start(&mut state, 50);
        reconcile(&mut state, Timestamp(60));
        assert_eq!(state.report().health, Some(HealthVerdict { healthy: true, time: Timestamp(60) }));

        reassign(&mut state, |alloc| alloc.deployment_id = Some(DeploymentId::from_u128(2)));
        reconcile(&mut state, Timestamp(200));
        assert_eq!((state.report().health, evaluate(&state, Timestamp(200))), (None, due(210)));
    }
}
