//! `update`, `migrate`, `restart`, `reschedule` and `disconnect`.
//!
//! A block is merged over the one that it inherits, setting by setting. Only the merged result is checked.

use tarpan_model::job::{
    DelayFunction, Disconnect, HealthCheck, JobType, MigrateStrategy, ReschedulePolicy, RestartMode, RestartPolicy,
    UpdateStrategy,
};
use tarpan_model::time::Nanos;

use super::only_for;
use crate::reader::{Reader, is_empty};

const DEFAULT_UPDATE: UpdateStrategy = UpdateStrategy {
    stagger: Nanos::seconds(30),
    max_parallel: 1,
    health_check: HealthCheck::Checks,
    min_healthy_time: Nanos::seconds(10),
    healthy_deadline: Nanos::minutes(5),
    progress_deadline: Nanos::minutes(10),
    auto_revert: false,
    auto_promote: false,
    canary: 0,
};

fn update(r: &mut Reader, base: Option<&UpdateStrategy>) -> UpdateStrategy {
    let base = base.unwrap_or(&DEFAULT_UPDATE);
    UpdateStrategy {
        stagger: r.duration("Stagger").unwrap_or(base.stagger),
        max_parallel: r.count("MaxParallel").unwrap_or(base.max_parallel),
        health_check: r.word("HealthCheck").unwrap_or(base.health_check),
        min_healthy_time: r.duration("MinHealthyTime").unwrap_or(base.min_healthy_time),
        healthy_deadline: r.duration("HealthyDeadline").unwrap_or(base.healthy_deadline),
        progress_deadline: r.duration("ProgressDeadline").unwrap_or(base.progress_deadline),
        auto_revert: r.flag_or("AutoRevert", base.auto_revert),
        auto_promote: r.flag_or("AutoPromote", base.auto_promote),
        canary: r.count("Canary").unwrap_or(base.canary),
    }
}

/// The job's own block. In a job that was read back from a server this is a summary, whose zeros mean "not set".
pub fn job_update(r: &mut Reader, kind: JobType) -> Option<UpdateStrategy> {
    const LEFT_OUT_OF_SUMMARY: [&str; 3] = ["MinHealthyTime", "HealthyDeadline", "ProgressDeadline"];
    let read = |r: &mut Reader| {
        if LEFT_OUT_OF_SUMMARY.iter().all(|key| r.peek(key) == 0) {
            r.discard(&LEFT_OUT_OF_SUMMARY);
            if is_empty(r.peek("Stagger")) {
                r.discard(&["Stagger"]);
            }
            if kind.is_batch() && is_empty(r.peek("MaxParallel")) {
                r.discard(&["HealthCheck"]);
                return None;
            }
        }
        Some(update(r, None))
    };
    r.block("Update", read).flatten()
}

pub fn update_summary(written: Option<&UpdateStrategy>, kind: JobType) -> UpdateStrategy {
    match *written.unwrap_or(&DEFAULT_UPDATE) {
        UpdateStrategy { stagger, max_parallel, .. } if max_parallel > 0 && !kind.is_batch() => {
            UpdateStrategy { stagger, max_parallel, ..UpdateStrategy::default() }
        }
        _ => UpdateStrategy::default(),
    }
}

pub fn group_update(r: &mut Reader, base: Option<&UpdateStrategy>, kind: JobType) -> Option<UpdateStrategy> {
    if kind.is_batch() {
        let written = !is_empty(&r.take("Update")) || base.is_some();
        only_for(r, "an update block", kind, !written);
        return None;
    }
    Some(r.block_or_empty("Update", |r| {
        let update = update(r, base);
        let UpdateStrategy { min_healthy_time, healthy_deadline, progress_deadline, .. } = update;
        r.require(!update.stagger.is_zero(), "stagger cannot be 0");
        r.require(update.canary > 0 || !update.auto_promote, "auto_promote needs a canary");
        r.require(
            min_healthy_time < healthy_deadline,
            format_args!(
                "min_healthy_time ({min_healthy_time}) must be shorter than healthy_deadline ({healthy_deadline})"
            ),
        );
        r.require(
            progress_deadline.is_zero() || healthy_deadline < progress_deadline,
            format_args!(
                "healthy_deadline ({healthy_deadline}) must be shorter than progress_deadline ({progress_deadline})"
            ),
        );
        update
    }))
}

pub fn migrate(r: &mut Reader, base: Option<&MigrateStrategy>) -> MigrateStrategy {
    let UpdateStrategy { max_parallel, health_check, min_healthy_time, healthy_deadline, .. } = DEFAULT_UPDATE;
    let default = MigrateStrategy { max_parallel, health_check, min_healthy_time, healthy_deadline };
    let base = base.unwrap_or(&default);
    MigrateStrategy {
        max_parallel: r.count("MaxParallel").unwrap_or(base.max_parallel),
        health_check: r.word("HealthCheck").unwrap_or(base.health_check),
        min_healthy_time: r.duration("MinHealthyTime").unwrap_or(base.min_healthy_time),
        healthy_deadline: r.duration("HealthyDeadline").unwrap_or(base.healthy_deadline),
    }
}

pub fn group_migrate(r: &mut Reader, base: Option<&MigrateStrategy>, kind: JobType) -> Option<MigrateStrategy> {
    if kind != JobType::Service {
        let written = !is_empty(&r.take("Migrate")) || base.is_some();
        only_for(r, "a migrate block", kind, !written);
        return None;
    }
    Some(r.block_or_empty("Migrate", |r| {
        let migrate = migrate(r, base);
        r.require(migrate.health_check != HealthCheck::Manual, "health_check must be \"checks\" or \"task_states\"");
        at_least(r, "healthy_deadline", migrate.healthy_deadline, migrate.min_healthy_time);
        migrate
    }))
}

fn restart(r: &mut Reader, base: &RestartPolicy) -> RestartPolicy {
    RestartPolicy {
        attempts: r.count("Attempts").unwrap_or(base.attempts),
        interval: r.duration("Interval").unwrap_or(base.interval),
        delay: r.duration("Delay").unwrap_or(base.delay),
        mode: r.word("Mode").unwrap_or(base.mode),
        render_templates: r.flag_or("RenderTemplates", base.render_templates),
    }
}

fn restart_problems(policy: &RestartPolicy) -> impl Iterator<Item = String> {
    let RestartPolicy { attempts, interval, delay, mode, .. } = *policy;
    let fits = delay.0.saturating_mul(attempts.into()) <= interval.0;
    let faults = [
        (attempts == 0 && mode == RestartMode::Delay).then(|| "mode \"delay\" needs at least one attempt".to_owned()),
        (interval < Nanos::seconds(5)).then(|| format!("interval must be at least 5s, not {interval}")),
        (!fits).then(|| format!("{attempts} attempts, {delay} apart, do not fit in an interval of {interval}")),
    ];
    faults.into_iter().flatten()
}

pub fn group_restart(r: &mut Reader, kind: JobType) -> RestartPolicy {
    let (attempts, interval) = if kind.is_batch() { (3, Nanos::hours(24)) } else { (2, Nanos::minutes(30)) };
    let default = RestartPolicy { attempts, interval, delay: Nanos::seconds(15), ..RestartPolicy::default() };
    r.block_or_empty("RestartPolicy", |r| {
        let policy = restart(r, &default);
        restart_problems(&policy).for_each(|problem| r.invalid(problem));
        policy
    })
}

/// Nomad does not check a task's own block, and job files in use rely on that, so its problems are warnings.
pub fn task_restart(r: &mut Reader, of_group: &RestartPolicy) -> RestartPolicy {
    r.block_or_empty("RestartPolicy", |r| {
        let policy = restart(r, of_group);
        restart_problems(&policy).filter(|_| policy != *of_group).for_each(|problem| r.warn(problem));
        policy
    })
}

pub fn at_least(r: &Reader, name: &str, length: Nanos, least: Nanos) {
    r.require(length >= least, format_args!("{name} must be at least {least}, not {length}"));
}

pub fn reschedule(r: &mut Reader, base: Option<&ReschedulePolicy>, kind: JobType) -> ReschedulePolicy {
    let default = if kind.is_batch() {
        ReschedulePolicy { attempts: 1, interval: Nanos::hours(24), delay: Nanos::seconds(5), ..Default::default() }
    } else {
        ReschedulePolicy::UNLIMITED
    };
    let base = base.unwrap_or(&default);
    ReschedulePolicy {
        attempts: r.count("Attempts").unwrap_or(base.attempts),
        interval: r.duration("Interval").unwrap_or(base.interval),
        delay: r.duration("Delay").unwrap_or(base.delay),
        delay_function: r.word("DelayFunction").unwrap_or(base.delay_function),
        max_delay: r.duration("MaxDelay").unwrap_or(base.max_delay),
        unlimited: r.flag_or("Unlimited", base.unlimited),
    }
}

pub fn group_reschedule(r: &mut Reader, base: Option<&ReschedulePolicy>, kind: JobType) -> Option<ReschedulePolicy> {
    if kind.is_per_node() {
        let written = !is_empty(&r.take("ReschedulePolicy")) || base.is_some();
        only_for(r, "a reschedule block", kind, !written);
        return None;
    }
    Some(r.block_or_empty("ReschedulePolicy", |r| {
        let policy = reschedule(r, base, kind);
        if policy.is_enabled() {
            check_reschedule(r, &policy);
        }
        policy
    }))
}

fn check_reschedule(r: &Reader, policy: &ReschedulePolicy) {
    let ReschedulePolicy { attempts, interval, delay, delay_function, max_delay, unlimited } = *policy;
    at_least(r, "delay", delay, Nanos::seconds(1));
    if unlimited && delay < Nanos::seconds(5) {
        r.warn("with a delay under 5s and no limit, a task that cannot start anywhere keeps the scheduler busy");
    }
    if delay_function != DelayFunction::Constant {
        at_least(r, "max_delay", max_delay, delay);
    }
    if unlimited {
        r.require(attempts == 0, format_args!("unlimited is on, and attempts is {attempts}; turn one of them off"));
        return;
    }
    at_least(r, "interval", interval, Nanos::seconds(15));
    let needed = time_for_attempts(policy);
    r.require(
        needed <= interval,
        format_args!(
            "{attempts} attempts with these delays take {needed}, and do not fit in an interval of {interval}"
        ),
    );
}

/// The interval that Nomad asks for: the last delay of a growing policy, and every delay once it has stopped growing.
fn time_for_attempts(policy: &ReschedulePolicy) -> Nanos {
    let (mut previous, mut delay) = (Nanos::ZERO, policy.delay);
    for left in (1..policy.attempts).rev().take(100) {
        let level = Nanos(delay.0.saturating_mul(i64::from(left) + 1));
        (previous, delay) = match policy.delay_function {
            DelayFunction::Constant => return level,
            DelayFunction::Exponential if delay == policy.max_delay => return level,
            DelayFunction::Exponential => (delay, (delay + delay).min(policy.max_delay)),
            DelayFunction::Fibonacci => (delay, (delay + previous).min(policy.max_delay)),
        };
    }
    delay
}

pub fn disconnect(r: &mut Reader, kind: JobType) -> Option<Disconnect> {
    r.no_effect("MaxClientDisconnect", "write disconnect { lost_after = … }");
    r.no_effect("StopAfterClientDisconnect", "write disconnect { stop_on_client_after = … }");
    r.no_effect("PreventRescheduleOnLost", "write disconnect { replace = false }");
    r.block("Disconnect", |r| {
        let disconnect = Disconnect {
            lost_after: r.duration("LostAfter").unwrap_or_default(),
            replace: r.flag_or("Replace", true),
            reconcile: r.word("Reconcile").unwrap_or_default(),
            stop_on_client_after: r.duration("StopOnClientAfter").filter(|after| !after.is_zero()),
        };
        if disconnect.stop_on_client_after.is_some() {
            r.require(disconnect.lost_after.is_zero(), "set lost_after or stop_on_client_after, not both");
            only_for(r, "stop_on_client_after", kind, !kind.is_per_node());
        }
        disconnect
    })
}
