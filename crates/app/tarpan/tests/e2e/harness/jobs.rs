//! Writes small jobs, submits them, and finds their allocations.

use std::path::PathBuf;

use serde_json::Value;
use tarpan_testkit::{ChildGuard, wait_for};

use super::{Agent, Cli};

/// A script that leaves its pid for [`Agent::task_pid`] and sleeps.
pub const SLEEPER: &str = "echo $$ >$NOMAD_TASK_DIR/pid; exec sleep 600";

/// A small `raw_exec` task that runs a shell script, with `more` inside its block.
/// The script writes its variables as `$NAME`; a `${name}` is interpolated as in any job file.
pub fn shell_task(name: &str, script: &str, more: &str) -> String {
    let script = Value::from(script);
    format!(
        r#"task "{name}" {{
  driver = "raw_exec"
  config {{
    command = "/bin/sh"
    args    = ["-c", {script}]
  }}
  resources {{
    cpu    = 10
    memory = 32
  }}
  {more}
}}"#
    )
}

/// A job of type `kind` whose one group and one task are both called `main`.
pub fn shell_job(name: &str, kind: &str, script: &str) -> String {
    format!("job \"{name}\" {{\ntype = \"{kind}\"\ngroup \"main\" {{\n{}\n}}\n}}\n", shell_task("main", script, ""))
}

/// An allocation as the list of its job showed it.
#[derive(Clone, Debug)]
pub struct Alloc {
    pub id: String,
    pub stub: Value,
}

impl Agent {
    /// Submits a job file with `tarpan job run -detach`.
    #[track_caller]
    pub fn run_job(&self, source: &str) {
        let mut command = self.command(Cli::Tarpan, &["job", "run", "-detach", "-"]);
        ChildGuard::spawn_with_input(&mut command, source.as_bytes()).wait().success();
    }

    /// All allocations of a job in the default namespace.
    #[track_caller]
    pub fn allocs(&self, job: &str) -> Vec<Alloc> {
        let stubs = self.list(&format!("/v1/job/{job}/allocations"));
        stubs.into_iter().map(|stub| Alloc { id: stub["ID"].as_str().unwrap().into(), stub }).collect()
    }

    /// Waits until exactly `count` allocations of a job have this client status.
    #[track_caller]
    pub fn wait_for_allocs(&self, job: &str, status: &str, count: usize) -> Vec<Alloc> {
        wait_for(&format!("{count} {status} allocations of {job}"), || {
            let mut allocs = self.allocs(job);
            allocs.retain(|alloc| alloc.stub["ClientStatus"] == status);
            (allocs.len() == count).then_some(allocs)
        })
    }

    #[track_caller]
    pub fn wait_for_alloc(&self, job: &str, status: &str) -> Alloc {
        self.wait_for_allocs(job, status, 1).remove(0)
    }

    /// The directory of an allocation that runs on this agent.
    pub fn alloc_dir(&self, alloc: &Alloc) -> PathBuf {
        self.data_dir().join("alloc").join(&alloc.id)
    }

    /// Waits for the pid that a task has written to `local/pid`, as [`SLEEPER`] does.
    #[track_caller]
    pub fn task_pid(&self, alloc: &Alloc, task: &str) -> u32 {
        let file = self.alloc_dir(alloc).join(task).join("local/pid");
        wait_for(&format!("a pid in {file:?}"), || {
            std::fs::read_to_string(&file).ok()?.strip_suffix('\n')?.parse().ok()
        })
    }

    /// Waits until the catalogue lists a service, and gives `host:port` of its first instance.
    #[track_caller]
    pub fn service_address(&self, name: &str) -> String {
        let instances = self.wait_for_json(&format!("/v1/service/{name}"), "an instance", |all| all[0].is_object());
        format!("{}:{}", instances[0]["Address"].as_str().unwrap(), instances[0]["Port"])
    }

    /// Every allocation with its tasks' events, to explain a failed test.
    pub(super) fn describe_allocs(&self) -> String {
        let allocs = super::api::json_at(&self.harness_address(), "/v1/allocations?namespace=*").unwrap_or_default();
        let mut text = String::new();
        for alloc in allocs.as_array().into_iter().flatten().take(20) {
            text += &format!(
                "{} {} desired {}, {}\n",
                alloc["ID"], alloc["Name"], alloc["DesiredStatus"], alloc["ClientStatus"]
            );
            for (task, state) in alloc["TaskStates"].as_object().into_iter().flatten() {
                for event in state["Events"].as_array().into_iter().flatten() {
                    text += &format!("  {task}: {} {}\n", event["Type"], event["DisplayMessage"]);
                }
            }
        }
        text
    }
}
