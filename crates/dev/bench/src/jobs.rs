//! The jobs that the scenarios run.

use serde_json::{Value, json};

/// What a task's process is once it has started, so that its memory is not counted as the agent's.
pub const TASK_PROCESS: &str = "sleep 86400";

/// For simulated nodes, which start nothing.
pub fn placeholders(name: &str, count: u32) -> Value {
    sleepers(name, count, "true")
}

pub fn sized(mut job: Value, cpu: u32, memory_mb: u32) -> Value {
    job["TaskGroups"][0]["Tasks"][0]["Resources"] = json!({ "CPU": cpu, "MemoryMB": memory_mb });
    job
}

pub fn spread_over_racks(mut job: Value) -> Value {
    job["Spreads"] = json!([{ "Attribute": "${meta.rack}", "Weight": 100 }]);
    job
}

pub fn in_namespace(mut job: Value, namespace: &str) -> Value {
    job["Namespace"] = namespace.into();
    job
}

/// A service of `count` small `raw_exec` tasks that run the shell command `first`, then sleep. It has no deployments.
pub fn sleepers(name: &str, count: u32, first: &str) -> Value {
    json!({
        "ID": name,
        "Type": "service",
        "TaskGroups": [{
            "Name": "main",
            "Count": count,
            "Update": { "MaxParallel": 0 },
            "EphemeralDisk": { "SizeMB": 10 },
            "Tasks": [{
                "Name": "main",
                "Driver": "raw_exec",
                "Config": { "command": "/bin/sh", "args": ["-c", format!("{first}; exec {TASK_PROCESS}")] },
                "Resources": { "CPU": 10, "MemoryMB": 64 },
                "LogConfig": { "MaxFiles": 1, "MaxFileSizeMB": 1 },
            }],
        }],
    })
}
