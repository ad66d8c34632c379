//! A `group`: its own settings first, then the services and tasks that refer to them.

use tarpan_model::job::{EphemeralDisk, Job, JobType, Scaling, TaskGroup, VolumeRequest};

use super::placement::{self, Level};
use super::{Inherited, check_name, environment, network, only_for, policy, service, task};
use crate::reader::Reader;

pub fn read(r: &mut Reader, job: &Job, inherited: &Inherited) -> TaskGroup {
    let kind = job.kind;
    let name = r.text("Name");
    check_name(r, "the group's name", &name);
    service::consul_block(r);
    let count = r.count("Count");
    let scaling = r.block("Scaling", |r| scaling(r, count, kind));
    let (network, legacy_ports) = network::read(r);
    let mut group = TaskGroup {
        name: format!("{name:.512}").into(),
        count: count.or(scaling.as_ref().map(|scaling| scaling.min)).unwrap_or(1),
        scaling,
        update: policy::group_update(r, inherited.update.as_ref(), kind),
        migrate: policy::group_migrate(r, inherited.migrate.as_ref(), kind),
        reschedule_policy: policy::group_reschedule(r, inherited.reschedule.as_ref(), kind),
        restart_policy: policy::group_restart(r, kind),
        disconnect: policy::disconnect(r, kind),
        constraints: placement::constraints(r, Level::Group),
        affinities: placement::affinities(r, kind),
        spreads: placement::spreads(r, kind),
        ephemeral_disk: r.block_or_empty("EphemeralDisk", |r| EphemeralDisk {
            sticky: r.flag("Sticky"),
            size_mb: r.number("SizeMB", 10..=u32::MAX).unwrap_or(300),
            migrate: r.flag("Migrate"),
        }),
        meta: environment(r, "Meta"),
        networks: Vec::from_iter(network),
        shutdown_delay: r.duration("ShutdownDelay"),
        ..TaskGroup::default()
    };
    if group.ephemeral_disk.migrate {
        r.warn("ephemeral_disk: migrate keeps the data only when the replacement lands on the same node");
    }
    r.require(
        group.count <= 1 || !kind.is_per_node(),
        format_args!("a {kind} job runs once on each node, so count cannot be {}", group.count),
    );
    group.volumes = r.blocks("Volumes", |r| volume(r, &group, kind)).into_iter().map(|v| (v.name.clone(), v)).collect();

    let mut legacy_ports = legacy_ports.into_iter();
    let tasks = r.peek("Tasks").as_array().map_or(0, Vec::len);
    if !r.within_limit("tasks", tasks) {
        r.discard(&["Tasks", "Services"]);
        return group;
    }
    group.tasks = r.blocks("Tasks", |r| task::read(r, job, &group, &legacy_ports.next().unwrap_or_default()));
    r.require(!group.tasks.is_empty(), "a group needs at least one task");
    r.unique("task", group.tasks.iter().map(|task| &task.name));
    r.require(group.tasks.iter().filter(|task| task.leader).count() <= 1, "only one task can be the leader");
    if !group.tasks.is_empty() && group.tasks.iter().all(|task| task.lifecycle.is_some()) {
        r.warn("every task has a lifecycle block, so the group has no main task");
    }
    group.services = service::read_all(r, job, &group, None);
    group
}

fn scaling(r: &mut Reader, count: Option<u32>, kind: JobType) -> Scaling {
    only_for(r, "a scaling block", kind, !kind.is_per_node());
    r.discard(&["ID", "Namespace", "Target", "CreateIndex", "ModifyIndex"]);
    r.require(!r.peek("Max").is_null(), "max is missing");
    let scaling = Scaling {
        kind: r.text_or("Type", "horizontal"),
        policy: r.object("Policy"),
        min: r.count("Min").or(count).unwrap_or(1),
        max: r.count("Max").unwrap_or(u32::MAX),
        enabled: r.flag_or("Enabled", true),
    };
    let (Scaling { min, max, .. }, count) = (&scaling, count.unwrap_or(scaling.min));
    r.require(scaling.kind == "horizontal", "type must be \"horizontal\"");
    r.require((*min..=*max).contains(&count), format_args!("count ({count}) must be from min ({min}) to max ({max})"));
    scaling
}

fn volume(r: &mut Reader, group: &TaskGroup, kind: JobType) -> VolumeRequest {
    if r.peek("Type") == "csi" {
        r.unsupported("CSI volumes; use type = \"host\"");
        r.discard(&["Type", "AccessMode", "AttachmentMode", "MountOptions"]);
    }
    r.require(r.peek("Type") != "", "type is missing; write type = \"host\"");
    for key in ["AccessMode", "AttachmentMode", "MountOptions"] {
        r.no_effect(key, "a host volume is a folder that any number of tasks can mount");
    }
    let volume = VolumeRequest {
        name: r.text("Name"),
        kind: r.word("Type").unwrap_or_default(),
        source: r.required("Source"),
        read_only: r.flag("ReadOnly"),
        per_alloc: r.flag("PerAlloc"),
    };
    if volume.per_alloc {
        only_for(r, "a per_alloc volume", kind, !kind.is_per_node());
        r.require(
            group.update.as_ref().is_none_or(|update| update.canary == 0),
            "per_alloc cannot be used with canaries",
        );
    }
    volume
}
