//! Corrects an allocation's timestamps when the node's wall clock is stepped, or the agent does not run for a while.
//!
//! Invariant: before any change, all timestamps in the state are shifted to the current wall clock, so the difference
//! between two of them is elapsed time. The anchor is saved with them, so this holds across a restart of the agent.

use tarpan_model::clock::Reading;
use tarpan_model::time::{Nanos, Timestamp};

use super::{AllocState, Progress, health};

pub(super) fn adjust_to_clock(state: &mut AllocState, reading: &Reading) {
    let progress = &mut state.progress;
    let measured = progress.anchor.step_to(reading);
    if measured != Some(Nanos::ZERO) {
        // After a reboot, all that is known is that time has not run backwards.
        let events = progress.tasks.iter().filter_map(|task| task.state.events.last());
        let at_least = || events.map(|event| reading.wall - event.time).fold(Nanos::ZERO, Nanos::min);
        let step = measured.unwrap_or_else(at_least);
        move_times(progress, step);
        progress.anchor = reading.anchor();
    }
    health::extend_deadline(state, reading);
}

fn move_times(progress: &mut Progress, step: Nanos) {
    let shift = |time: &mut Timestamp| *time = *time + step;
    for task in &mut progress.tasks {
        task.attempts.shift(step);
        let state = &mut task.state;
        let times = [&mut task.restart_at, &mut state.last_restart, &mut state.started_at, &mut state.finished_at];
        times.into_iter().flatten().for_each(shift);
        state.events.iter_mut().for_each(|event| shift(&mut event.time));
    }
    progress.services.iter_mut().flat_map(|service| &mut service.checks).for_each(|check| shift(&mut check.time));
    progress.restarts.shift(step);
    if let Some(tracking) = &mut progress.health_tracking {
        shift(&mut tracking.began);
        tracking.verdict.iter_mut().for_each(|verdict| shift(&mut verdict.time));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tarpan_model::clock::Boot;
    use tarpan_model::id::DeploymentId;
    use tarpan_model::job::{RestartMode, RestartPolicy};
    use tarpan_model::restart::RestartPhase;

    use super::*;
    use crate::alloc::fixture;

    /// The verdict after one change for each pair of uptime and clock offset. The task starts at `start`, if ever.
    fn verdict(readings: impl IntoIterator<Item = (i64, i64)>, start: Option<i64>) -> Option<bool> {
        let (wait, deadline) = (Nanos::seconds(10).0, Nanos::seconds(100).0);
        let update = json!({"HealthCheck": "task_states", "MinHealthyTime": wait, "HealthyDeadline": deadline});
        let mut alloc = fixture::alloc(json!({"Update": update, "Tasks": [{"Name": "main"}]}));
        alloc.deployment_id = Some(DeploymentId::from_u128(1));
        let mut state = fixture::state_of(alloc);
        for (uptime, set_by) in readings {
            let wall = Timestamp::from_unix_seconds(1_000_000 + uptime + set_by);
            adjust_to_clock(&mut state, &Reading { boot: Boot(1), uptime: Nanos::seconds(uptime), wall });
            if start == Some(uptime) {
                fixture::start(&mut state, "main", wall);
            }
            health::reconcile(&mut state, wall);
        }
        state.report().health.map(|verdict| verdict.healthy)
    }

    #[test]
    fn a_step_neither_hastens_nor_delays_a_verdict() {
        for step in [7200, -7200] {
            assert_eq!(verdict([(0, 0), (9, step)], Some(0)), None);
            assert_eq!(verdict([(0, 0), (9, step), (10, step)], Some(0)), Some(true));
            let until = |end| (0..=end).map(move |uptime| (uptime, if uptime > 5 { step } else { 0 }));
            assert_eq!([99, 100].map(|end| verdict(until(end), None)), [None, Some(false)]);
        }
    }

    #[test]
    fn a_restart_keeps_its_delay_and_its_interval_across_a_step() {
        let policy =
            RestartPolicy { attempts: 1, interval: Nanos::minutes(1), mode: RestartMode::Fail, ..Default::default() };
        for step in [7200, -7200] {
            let mut state = fixture::state_of(fixture::alloc(json!({"Tasks": [{"Name": "main"}]})));
            let at = |uptime, set_by| {
                let wall = Timestamp::from_unix_seconds(1_000_000 + uptime + set_by);
                Reading { boot: Boot(1), uptime: Nanos::seconds(uptime), wall }
            };
            adjust_to_clock(&mut state, &at(0, 0));
            state.task_mut(0).attempts.next(&policy, at(0, 0).wall, 0.0).unwrap();
            state.task_mut(0).restart_at = Some(at(15, 0).wall);
            adjust_to_clock(&mut state, &at(5, step));
            assert_eq!(state.task(0).restart_at, Some(at(15, step).wall));
            let may_restart = |uptime| { state.task(0).attempts }.next(&policy, at(uptime, step).wall, 0.0).is_ok();
            assert_eq!([59, 60].map(may_restart), [false, true]);
        }
    }

    #[test]
    fn a_step_during_a_restart_is_not_taken_for_a_crash() {
        let mut state = fixture::state(json!({"Count": 2, "Update": {"MaxParallel": 1}, "Tasks": [{"Name": "main"}]}));
        fixture::start(&mut state, "main", Timestamp(0));
        let restarts = json!({"current": {"tasks": [0], "attempts": [state.task(0).attempts]}});
        state.progress.restarts = serde_json::from_value(restarts).unwrap();
        move_times(&mut state.progress, Nanos::hours(2));
        crate::restarts::reconcile(&mut state);
        assert_eq!(state.report().observed.restart.unwrap().phase, RestartPhase::UnderWay);
    }

    #[test]
    fn time_for_which_the_agent_was_paused_does_not_count_against_the_deadline() {
        assert_eq!(verdict([(0, 0), (500, 0)], None), None);
        assert_eq!(verdict([(0, 0), (500, 0), (505, 0), (515, 0)], Some(505)), Some(true));
        assert_eq!(verdict([0].into_iter().chain(500..600).map(|uptime| (uptime, 0)), None), Some(false));
    }
}
