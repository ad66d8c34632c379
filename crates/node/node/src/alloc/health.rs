//! Judges an allocation's health for a deployment or a migration.
//!
//! Invariant: a verdict is a function of one state and the time. Skipping states changes nothing, the deadline moves
//! only for time in which the agent did not run, and a timer runs only while a verdict is to come.

use tarpan_model::alloc::HealthVerdict;
use tarpan_model::clock::Reading;
use tarpan_model::job::{HealthCheck, OnUpdate};
use tarpan_model::service::{CheckResult, CheckStatus};
use tarpan_model::task_state::TaskEventType;
use tarpan_model::time::{Nanos, Timestamp};

use super::state::Trial;
use super::{AllocState, Cell, Ending, Stage, lifecycle};

#[derive(Debug, Clone, Copy)]
struct Policy {
    with_checks: bool,
    min_healthy_time: Nanos,
    deadline: Nanos,
}

impl Policy {
    /// The longest that the state goes without a change while a verdict is to come and the agent runs.
    fn tick(&self) -> Nanos {
        Nanos(self.deadline.0 / 10).max(Nanos::millis(250))
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Judgement {
    Healthy,
    /// What to tell each task at fault.
    Unhealthy(Vec<(usize, String)>),
    /// Unless something changes, a verdict is due then.
    Due(Timestamp),
}

fn policy(state: &AllocState) -> Option<Policy> {
    let group = state.plan.group();
    let (mode, min_healthy_time, deadline) = match state.plan.deployment_id {
        _ if state.plan.job.kind.is_batch() => return None,
        Some(_) => group.update.as_ref().map(|u| (u.health_check, u.min_healthy_time, u.healthy_deadline))?,
        None => group.migrate.as_ref().map(|m| (m.health_check, m.min_healthy_time, m.healthy_deadline))?,
    };
    (mode != HealthCheck::Manual).then_some(Policy {
        with_checks: mode == HealthCheck::Checks,
        min_healthy_time,
        deadline,
    })
}

/// `None` while there is nothing to judge.
fn judge(state: &AllocState, now: Timestamp) -> Option<Judgement> {
    let trial = state.progress.trial.filter(|trial| trial.verdict.is_none())?;
    let policy = policy(state).filter(|_| state.progress.ending != Some(Ending::Stopped))?;
    let tasks = || state.tasks().enumerate().filter(|(_, (task, _))| !lifecycle::is_poststop(task));

    let ended = tasks().filter_map(|(number, (task, record))| match record.state.failed {
        true => Some((number, "Unhealthy because of failed task".to_owned())),
        false if record.is_dead() && lifecycle::is_lasting(task) && !lifecycle::is_behind(state, record) => {
            Some((number, "Unhealthy because of dead task".to_owned()))
        }
        false => None,
    });
    let ended: Vec<_> = ended.collect();
    if !ended.is_empty() {
        return Some(Judgement::Unhealthy(ended));
    }

    // Until it has taken its tasks up again, a new agent knows only how they were.
    let unsure = !state.confirmed || tasks().any(|(_, (_, record))| record.awaits_adoption());
    if unsure {
        return None;
    }
    let services = state.progress.services.iter().filter(|_| policy.with_checks);
    let checks = || services.clone().flat_map(|service| service.checks.iter().map(move |check| (service, check)));
    let settled = tasks().all(|(_, (_, record))| record.is_serving(state) || record.is_dead());
    let passing = settled && !state.is_ending() && checks().all(|(_, check)| is_tolerated(check));
    let starts = tasks().filter_map(|(_, (_, record))| record.state.started_at);
    let passes = checks().filter(|(_, check)| check.on_update != OnUpdate::Ignore).map(|(_, check)| check.time);
    let healthy_at = starts.chain(passes).fold(trial.began, Timestamp::max) + policy.min_healthy_time;
    let deadline = trial.began + policy.deadline + trial.excused;
    if passing && (healthy_at <= deadline || healthy_at <= now) {
        return Some(if healthy_at <= now { Judgement::Healthy } else { Judgement::Due(healthy_at) });
    }
    if now < deadline {
        return Some(Judgement::Due(deadline));
    }

    let Policy { deadline, min_healthy_time, .. } = policy;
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
    Some(Judgement::Unhealthy(faults.collect()))
}

pub(crate) fn is_tolerated(check: &CheckResult) -> bool {
    match check.status {
        CheckStatus::Passing => true,
        CheckStatus::Warning => check.on_update != OnUpdate::RequireHealthy,
        CheckStatus::Critical => check.on_update == OnUpdate::Ignore,
        CheckStatus::Pending => false,
    }
}

/// Begins tracking when the allocation is set up or joins another deployment, and records a verdict that is due.
/// A failure and its verdict so reach the servers in one report.
pub(super) fn settle(state: &mut AllocState, now: Timestamp) {
    let deployment = state.plan.deployment_id;
    let is_set_up = state.progress.stage != Stage::Waiting;
    if is_set_up && state.progress.trial.is_none_or(|trial| trial.deployment != deployment) {
        state.progress.trial = Some(Trial { deployment, began: now, ..Trial::default() });
    }
    let healthy = match judge(state, now) {
        None | Some(Judgement::Due(_)) => return,
        Some(Judgement::Healthy) => true,
        Some(Judgement::Unhealthy(faults)) => {
            for (number, why) in faults.into_iter().filter(|_| deployment.is_some()) {
                state.task_mut(number).note_at(TaskEventType::AllocUnhealthy, why, now);
            }
            false
        }
    };
    if let Some(trial) = &mut state.progress.trial {
        trial.verdict = Some(HealthVerdict { healthy, time: now });
    }
}

/// Moves the deadline if the agent has been paused since the last change, or has just started.
pub(super) fn excuse_absence(state: &mut AllocState, reading: &Reading) {
    let (last, policy) = (state.changed_at.replace(reading.uptime), policy(state));
    let Some((trial, policy)) = state.progress.trial.as_mut().filter(|it| it.verdict.is_none()).zip(policy) else {
        return;
    };
    let more = match last.map(|last| reading.uptime - last - policy.tick()) {
        Some(late) if late > policy.tick() => late,
        Some(_) => Nanos::ZERO,
        // A new agent does not know for how long there was none, and leaves time for one fair try.
        None => {
            reading.wall + policy.tick() + policy.min_healthy_time - (trial.began + policy.deadline + trial.excused)
        }
    };
    trial.excused = trial.excused + more.max(Nanos::ZERO);
}

/// Has the state settled again whenever a verdict falls due with no other change. Gives up at end of stream.
pub(crate) async fn track(cell: &Cell) {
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
                wait = judge(&state, now).map(|judgement| match judgement {
                    Judgement::Due(due) => tick.min(due - now),
                    Judgement::Healthy | Judgement::Unhealthy(_) => Nanos::ZERO,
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
    use crate::alloc::{Plan, fixture};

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
        settle(&mut state, Timestamp(0));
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

    fn replan(state: &mut AllocState, change: impl FnOnce(&mut Allocation)) {
        let mut alloc = Allocation::clone(&state.plan);
        change(&mut alloc);
        state.plan = Arc::new(Plan::new(alloc).unwrap());
    }

    fn due(at: i64) -> Option<Judgement> {
        Some(Judgement::Due(Timestamp(at)))
    }

    fn blamed(why: &str) -> Option<Judgement> {
        Some(Judgement::Unhealthy(vec![(1, why.to_owned())]))
    }

    #[test]
    fn each_start_begins_the_wait_anew_until_the_deadline() {
        let mut state = tracked("task_states");
        check(&mut state, CheckStatus::Critical, OnUpdate::RequireHealthy, 0);
        assert_eq!(judge(&state, Timestamp(1)), due(100));
        assert_eq!(judge(&state, Timestamp(100)), blamed("Task not running by healthy_deadline of 100ns"));
        start(&mut state, 5);
        assert_eq!(judge(&state, Timestamp(6)), due(15));
        assert_eq!(judge(&state, Timestamp(15)), Some(Judgement::Healthy));
        start(&mut state, 95);
        assert_eq!(judge(&state, Timestamp(96)), due(100));
        assert!(matches!(judge(&state, Timestamp(100)), Some(Judgement::Unhealthy(_))));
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
            assert_eq!(judge(&state, Timestamp(6)), due(expected), "{status} {on_update}");
        }
        assert_eq!(judge(&state, Timestamp(100)), blamed("Check \"up\" not passing by healthy_deadline of 100ns"));
    }

    #[test]
    fn an_ended_task_is_unhealthy_at_once_but_a_stop_gives_no_verdict() {
        let mut state = tracked("checks");
        fixture::finish(&mut state, "main", true);
        assert_eq!(judge(&state, Timestamp(1)), blamed("Unhealthy because of failed task"));
        fixture::finish(&mut state, "main", false);
        assert_eq!(judge(&state, Timestamp(1)), blamed("Unhealthy because of dead task"));
        replan(&mut state, |alloc| alloc.desired = DesiredStatus::Stop);
        state.progress.ending = lifecycle::ending(&state);
        assert_eq!(judge(&state, Timestamp(1)), None);
        assert_eq!(judge(&tracked("manual"), Timestamp(500)), None);
    }

    #[test]
    fn only_another_deployment_moves_the_deadline_or_clears_the_verdict() {
        let mut state = tracked("checks");
        replan(&mut state, |alloc| alloc.desired_index = 9);
        settle(&mut state, Timestamp(50));
        assert_eq!(judge(&state, Timestamp(50)), due(100));
        start(&mut state, 50);
        settle(&mut state, Timestamp(60));
        assert_eq!(state.report().health, Some(HealthVerdict { healthy: true, time: Timestamp(60) }));

        replan(&mut state, |alloc| alloc.deployment_id = Some(DeploymentId::from_u128(2)));
        settle(&mut state, Timestamp(200));
        assert_eq!((state.report().health, judge(&state, Timestamp(200))), (None, due(210)));
    }
}
