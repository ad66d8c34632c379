//! Which changes to a job need new allocations, and which a running allocation can take in place.
//!
//! Invariant: every field is named here, so a new one does not compile until it has been put on one side.

use std::collections::BTreeMap;

use crate::job::{Job, Network, Port, Task, TaskGroup};

/// Going from `old` to `new` replaces the allocations of `group`, wherever they are.
///
/// A change of constraints, datacenters or pool is not counted: it replaces only those on nodes that it rules out.
pub fn is_destructive(old: &Job, new: &Job, group: &str) -> bool {
    let (Some(before), Some(after)) = (old.group(group), new.group(group)) else { return true };
    let TaskGroup {
        tasks,
        ephemeral_disk,
        networks,
        volumes,
        // Compared below, as the tasks see them.
        meta: _,
        restart_policy: _,
        // Taken in place.
        name: _,
        count: _,
        update: _,
        migrate: _,
        constraints: _,
        scaling: _,
        disconnect: _,
        reschedule_policy: _,
        affinities: _,
        spreads: _,
        services: _,
        shutdown_delay: _,
    } = before;
    if *ephemeral_disk != after.ephemeral_disk
        || *volumes != after.volumes
        || in_order(networks) != in_order(&after.networks)
        || tasks.len() != after.tasks.len()
    {
        return true;
    }
    // What all tasks inherit is compared once. A task that sets such a key itself is asked about it again below.
    let inherited = [[&before.meta, &old.meta], [&after.meta, &new.meta]];
    let inherits = |side: usize, key: &String| inherited[side].iter().find_map(|meta| meta.get(key));
    let keys = inherited.iter().flatten().flat_map(|meta| meta.keys());
    let changed_keys: Vec<_> = keys.filter(|key| inherits(0, key) != inherits(1, key)).collect();
    let by_name: BTreeMap<_, _> = after.tasks.iter().map(|task| (&task.name, task)).collect();
    tasks.iter().any(|task| {
        by_name.get(&task.name).is_none_or(|changed| {
            let sees = |side: usize, key: &String| [task, changed][side].meta.get(key).or_else(|| inherits(side, key));
            let mut keys = changed_keys.iter().copied().chain(task.meta.keys()).chain(changed.meta.keys());
            differs_apart_from_meta(task, changed) || keys.any(|key| sees(0, key) != sees(1, key))
        })
    })
}

/// The change to this task alone replaces its allocation.
pub fn task_is_destructive(old: &Task, new: &Task) -> bool {
    old.meta != new.meta || differs_apart_from_meta(old, new)
}

fn differs_apart_from_meta(old: &Task, new: &Task) -> bool {
    let Task {
        driver,
        user,
        config,
        env,
        templates,
        resources,
        restart_policy,
        dispatch_payload,
        lifecycle,
        log_config,
        artifacts,
        volume_mounts,
        identity,
        meta: _,
        // Taken in place.
        name: _,
        services: _,
        constraints: _,
        affinities: _,
        kill_timeout: _,
        leader: _,
        shutdown_delay: _,
        kill_signal: _,
        actions: _,
    } = old;
    (driver, user, config, env, templates) != (&new.driver, &new.user, &new.config, &new.env, &new.templates)
        || (resources, dispatch_payload, lifecycle) != (&new.resources, &new.dispatch_payload, &new.lifecycle)
        || (artifacts, volume_mounts, identity) != (&new.artifacts, &new.volume_mounts, &new.identity)
        || restart_policy.render_templates != new.restart_policy.render_templates
        || log_config.disabled != new.log_config.disabled
}

/// The order in which ports are written means nothing.
fn in_order(networks: &[Network]) -> Vec<Network> {
    let mut networks = networks.to_vec();
    for ports in networks.iter_mut().flat_map(|network| [&mut network.reserved_ports, &mut network.dynamic_ports]) {
        ports.sort_by(|a: &Port, b| a.label.cmp(&b.label));
    }
    networks
}

#[cfg(test)]
mod tests {
    use crate::{
        job::{Affinity, Constraint, Service, Spread, Template},
        time::Nanos,
    };

    use super::*;

    fn job() -> Job {
        let ports = ["a", "b"].map(|label| Port { label: label.into(), ..Port::default() });
        let group = TaskGroup {
            name: "g".into(),
            networks: vec![Network { dynamic_ports: ports.into(), ..Network::default() }],
            tasks: ["a", "b"].map(|name| Task { name: name.into(), ..Task::default() }).into(),
            meta: [("shadowed".into(), "group".into())].into(),
            ..TaskGroup::default()
        };
        Job { task_groups: vec![group], ..Job::default() }
    }

    fn task(job: &mut Job) -> &mut Task {
        &mut job.task_groups[0].tasks[0]
    }

    fn check(destructive: bool, changes: &[fn(&mut Job)]) {
        for (number, change) in changes.iter().enumerate() {
            let mut changed = job();
            change(&mut changed);
            assert_ne!(changed, job());
            assert_eq!(is_destructive(&job(), &changed, "g"), destructive, "change {number}");
        }
    }

    #[test]
    fn what_a_process_is_started_with_is_destructive() {
        check(
            true,
            &[
                |job| job.meta.extend([("a".into(), "b".into())]),
                |job| job.task_groups[0].meta.clear(),
                |job| task(job).meta.extend([("shadowed".into(), "task".into())]),
                |job| job.task_groups[0].ephemeral_disk.sticky = true,
                |job| job.task_groups[0].networks[0].dynamic_ports[0].to = 80,
                |job| job.task_groups[0].tasks.truncate(1),
                |job| task(job).name = "c".into(),
                |job| task(job).env.extend([("a".into(), "b".into())]),
                |job| task(job).resources.memory_max_mb = 100,
                |job| task(job).templates.push(Template::default()),
                |job| task(job).log_config.disabled = true,
                |job| task(job).restart_policy.render_templates = true,
            ],
        );
    }

    #[test]
    fn the_rest_is_taken_in_place() {
        check(
            false,
            &[
                |job| job.priority = 60,
                |job| task(job).meta.extend([("shadowed".into(), "group".into())]),
                |job| {
                    let meta = std::mem::take(&mut job.task_groups[0].meta);
                    job.task_groups[0].tasks.iter_mut().for_each(|task| task.meta = meta.clone());
                },
                |job| job.meta.extend([("shadowed".into(), "job".into())]),
                |job| job.affinities.push(Affinity::default()),
                |job| job.task_groups[0].count = 7,
                |job| job.task_groups[0].spreads.push(Spread::default()),
                |job| job.task_groups[0].constraints.push(Constraint::default()),
                |job| job.task_groups[0].tasks.reverse(),
                |job| job.task_groups[0].networks[0].dynamic_ports.reverse(),
                |job| task(job).services.push(Service::default()),
                |job| task(job).kill_timeout = Nanos::seconds(1),
                |job| task(job).log_config.max_files = 3,
                |job| task(job).restart_policy.attempts = 7,
            ],
        );
    }
}
