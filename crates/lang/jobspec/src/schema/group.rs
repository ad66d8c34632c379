//! The `group` block and what it holds, apart from tasks and services.

use serde_json::Value as Json;

use super::Kind::*;
use super::job::{AFFINITY, CONSTRAINT, SPREAD};
use super::service::SERVICE;
use super::task::{SECRET, TASK, VAULT};
use super::{Block, Field, append, block, each, finished, hcl_only, label, newer, opt, take_list, zero};
use crate::error::BlockError;
use crate::limits::check_size;

pub static GROUP: Block = finished(
    &[
        label("Name"),
        opt("Count", "count", Int),
        opt("Constraints", "constraint", Many(&CONSTRAINT)),
        opt("Affinities", "affinity", Many(&AFFINITY)),
        opt("Tasks", "task", Many(&TASK)),
        opt("Spreads", "spread", Many(&SPREAD)),
        opt("Volumes", "volume", Keyed(&VOLUME)),
        opt("RestartPolicy", "restart", One(&RESTART)),
        opt("Disconnect", "disconnect", One(&DISCONNECT)),
        opt("ReschedulePolicy", "reschedule", One(&RESCHEDULE)),
        opt("EphemeralDisk", "ephemeral_disk", One(&EPHEMERAL_DISK)),
        opt("Update", "update", One(&UPDATE)),
        opt("Migrate", "migrate", One(&MIGRATE)),
        opt("Networks", "network", Many(&NETWORK)),
        opt("Meta", "meta", TextMap),
        opt("Services", "service", Many(&SERVICE)),
        opt("ShutdownDelay", "shutdown_delay", Duration),
        opt("StopAfterClientDisconnect", "stop_after_client_disconnect", Duration),
        opt("MaxClientDisconnect", "max_client_disconnect", Duration),
        opt("Scaling", "scaling", One(&GROUP_SCALING)),
        opt("Consul", "consul", One(&CONSUL)),
        opt("PreventRescheduleOnLost", "prevent_reschedule_on_lost", Bool),
        newer("MaxRunDuration", "max_run_duration", Duration),
        Field { lenient: true, ..hcl_only("vault", Many(&VAULT)) },
        hcl_only("secret", Many(&SECRET)),
    ],
    |group| {
        let (mut vaults, secrets) = (take_list(group, "vault"), take_list(group, "secret"));
        copy_into_tasks(each(&mut group["Tasks"]).collect(), vaults.pop(), &secrets)?;
        Ok((!vaults.is_empty()).then(|| "only the last vault block of this group counts".to_owned()))
    },
);

/// Copies a job's or a group's `vault` and `secret` blocks into its tasks.
pub fn copy_into_tasks(tasks: Vec<&mut Json>, vault: Option<Json>, secrets: &[Json]) -> Result<(), BlockError> {
    let size: usize = vault.iter().chain(secrets).map(|block| block.to_string().len()).sum();
    check_size(size.saturating_mul(tasks.len()).saturating_mul(16))?;
    for task in tasks {
        if let (Some(vault), Json::Null) = (&vault, &task["Vault"]) {
            task["Vault"] = vault.clone();
        }
        append(&mut task["Secrets"], secrets.iter().cloned());
    }
    Ok(())
}

pub static UPDATE: Block = block(&[
    opt("Stagger", "stagger", Duration),
    opt("MaxParallel", "max_parallel", Int),
    opt("HealthCheck", "health_check", Text),
    opt("MinHealthyTime", "min_healthy_time", Duration),
    opt("HealthyDeadline", "healthy_deadline", Duration),
    opt("ProgressDeadline", "progress_deadline", Duration),
    opt("Canary", "canary", Int),
    opt("AutoRevert", "auto_revert", Bool),
    opt("AutoPromote", "auto_promote", Bool),
]);

pub static MIGRATE: Block = block(&[
    opt("MaxParallel", "max_parallel", Int),
    opt("HealthCheck", "health_check", Text),
    opt("MinHealthyTime", "min_healthy_time", Duration),
    opt("HealthyDeadline", "healthy_deadline", Duration),
]);

pub static RESTART: Block = block(&[
    opt("Interval", "interval", Duration),
    opt("Attempts", "attempts", Int),
    opt("Delay", "delay", Duration),
    opt("Mode", "mode", Text),
    opt("RenderTemplates", "render_templates", Bool),
]);

pub static RESCHEDULE: Block = block(&[
    opt("Attempts", "attempts", Int),
    opt("Interval", "interval", Duration),
    opt("Delay", "delay", Duration),
    opt("DelayFunction", "delay_function", Text),
    opt("MaxDelay", "max_delay", Duration),
    opt("Unlimited", "unlimited", Bool),
]);

static DISCONNECT: Block = block(&[
    opt("LostAfter", "lost_after", Duration),
    opt("StopOnClientAfter", "stop_on_client_after", Duration),
    opt("Replace", "replace", Bool),
    opt("Reconcile", "reconcile", Text),
]);

static EPHEMERAL_DISK: Block =
    block(&[opt("Sticky", "sticky", Bool), opt("Migrate", "migrate", Bool), opt("SizeMB", "size", Int)]);

pub static CONSUL: Block = block(&[
    zero("Namespace", "namespace", Text),
    zero("Cluster", "cluster", Text),
    zero("Partition", "partition", Text),
]);

static VOLUME: Block = block(&[
    label("Name"),
    zero("Type", "type", Text),
    zero("Source", "source", Text),
    zero("ReadOnly", "read_only", Bool),
    zero("Sticky", "sticky", Bool),
    zero("AccessMode", "access_mode", Text),
    zero("AttachmentMode", "attachment_mode", Text),
    opt("MountOptions", "mount_options", One(&MOUNT_OPTIONS)),
    zero("PerAlloc", "per_alloc", Bool),
]);

static MOUNT_OPTIONS: Block = block(&[zero("FSType", "fs_type", Text), opt("MountFlags", "mount_flags", Texts)]);

pub static NETWORK: Block = finished(
    &[
        zero("Mode", "mode", Text),
        zero("Device", "device", Text),
        zero("CIDR", "cidr", Text),
        zero("IP", "ip", Text),
        opt("DNS", "dns", One(&DNS)),
        opt("ReservedPorts", "reserved_ports", Many(&PORT)),
        opt("DynamicPorts", "port", Many(&PORT)),
        zero("Hostname", "hostname", Text),
        opt("MBits", "mbits", Int),
        opt("CNI", "cni", One(&block(&[opt("Args", "args", TextMap)]))),
    ],
    |network| {
        for port in each(&mut network["DynamicPorts"].take()).map(Json::take) {
            let fixed = port["Value"].as_i64().is_some_and(|number| number > 0);
            append(&mut network[if fixed { "ReservedPorts" } else { "DynamicPorts" }], [port]);
        }
        Ok(None)
    },
);

static DNS: Block =
    block(&[opt("Servers", "servers", Texts), opt("Searches", "searches", Texts), opt("Options", "options", Texts)]);

static PORT: Block = block(&[
    label("Label"),
    zero("Value", "static", Int),
    zero("To", "to", Int),
    zero("HostNetwork", "host_network", Text),
    zero("IgnoreCollision", "ignore_collision", Bool),
]);

const fn scaling(max: Field, kind: Field) -> [Field; 10] {
    [
        opt("Min", "min", Int),
        max,
        opt("Policy", "policy", Free),
        opt("Enabled", "enabled", Bool),
        kind,
        zero("ID", "", Text),
        zero("Namespace", "", Text),
        opt("Target", "", TextMap),
        zero("CreateIndex", "", Int),
        zero("ModifyIndex", "", Int),
    ]
}

static GROUP_SCALING: Block =
    finished(&scaling(opt("Max", "max", Int).required(), zero("Type", "type", Text)), |policy| {
        if policy["Type"] != "" && policy["Type"] != "horizontal" {
            return Err(BlockError::GroupScalingType);
        }
        policy["Type"] = "horizontal".into();
        Ok(None)
    });

pub static TASK_SCALING: Block = finished(&scaling(opt("Max", "max", Int), label("Type")), |policy| {
    policy["Type"] = match policy["Type"].as_str().map(str::to_lowercase).as_deref() {
        Some("cpu") => "vertical_cpu".into(),
        Some("mem") => "vertical_mem".into(),
        _ => return Err(BlockError::TaskScalingLabel),
    };
    Ok(None)
});
