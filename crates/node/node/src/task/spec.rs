//! Builds the driver's spec for one run of a task.

use tarpan_driver_api::{LogSettings, Resources, TaskSpec};
use tarpan_model::task_state::TaskEventType;

use crate::alloc::named_user;
use crate::env::Env;
use crate::provision::task::Additions;
use crate::provision::{Failure, TaskCx};

/// Also returns the task's environment.
pub(super) fn of_run(cx: &TaskCx<'_>, additions: Additions) -> Result<(TaskSpec, Env), Failure> {
    let Additions { env, lacks_env: _, network, dns, mounts, environment_uid, hidden } = additions;
    let (info, assignment, task) = (cx.machine.info(), cx.assignment(), cx.task());
    let (job, logs) = (&assignment.job, &task.log_config);
    let labels = [
        ("job_name", job.name.clone()),
        ("job_id", job.id.to_string()),
        ("parent_job_id", job.parent_id.to_string()),
        ("task_group_name", assignment.group().name.to_string()),
        ("task_name", task.name.to_string()),
        ("namespace", job.namespace.to_string()),
        ("node_name", info.name.clone()),
        ("node_id", info.id.to_string()),
    ];
    let labels = labels.into_iter().filter(|(_, value)| !value.is_empty());
    let config = env.expand_config(&task.config);
    let blank =
        TaskSpec::new(&assignment.id.to_string(), &task.name, cx.state().task(cx.number).run, cx.cell.dir.path());
    let spec = TaskSpec {
        driver: task.driver,
        config: config.map_err(|error| Failure::permanent(TaskEventType::FailedValidation, error))?,
        environment: job.namespace.to_string(),
        env: env.vars.clone(),
        user: named_user(task, &env),
        environment_uid: environment_uid.unwrap_or(blank.environment_uid),
        hidden,
        resources: Resources {
            cpu_mhz: assignment.cpu_mhz_of(task, info.core_mhz),
            core_mhz: info.core_mhz,
            cores: assignment.cores_of(&task.name),
            memory_mb: task.resources.memory_mb.into(),
            memory_max_mb: u64::try_from(assignment.memory_max_mb(task)).unwrap_or(u64::MAX),
        },
        ports: assignment.ports(),
        mounts,
        network,
        dns,
        logs: LogSettings {
            max_files: logs.max_files,
            max_file_bytes: u64::from(logs.max_file_size_mb) << 20,
            disabled: logs.disabled,
        },
        disk_mb: assignment.group().ephemeral_disk.size_mb.into(),
        labels: labels.map(|(name, value)| (name.to_owned(), value)).collect(),
        ..blank
    };
    Ok((spec, env))
}
