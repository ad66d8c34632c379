//! All that a node does for a task, with real processes and containers.

mod artifacts;
mod corpus;
mod example;
mod faults;
mod inside;
mod life_cycle;
mod limits;
mod names;
mod networks;
mod services;
mod sticky;
mod templates;

use serde_json::{Value, json};
use tarpan_testkit::{program, wait_for, wait_until};

use crate::harness::{Agent, Alloc};

/// The end of a script that stays, and runs its traps promptly.
const IDLE: &str = "echo $$ >$NOMAD_TASK_DIR/pid; while :; do sleep 600 & wait; done";

/// A job whose one group, `main`, holds `body` and is never rescheduled. Its tasks restart only if they say so.
fn job(name: &str, kind: &str, body: &str) -> String {
    let update = if kind == "service" { "update {\nmin_healthy_time = \"10ms\"\n}" } else { "" };
    format!(
        r#"job "{name}" {{
  type = "{kind}"
  {update}
  group "main" {{
    restart {{
      attempts = 0
    }}
    reschedule {{
      attempts  = 0
      unlimited = false
    }}
    {body}
  }}
}}"#
    )
}

/// A block with one setting a line.
fn block(head: &str, lines: &[&str]) -> String {
    format!("{head} {{\n{}\n}}\n", lines.join("\n"))
}

/// The end of a script that serves `local/` at the port `http`. Needs `Program("busybox")`.
pub fn serve_local() -> String {
    format!("echo $$ >local/pid; exec {} httpd -f -p $NOMAD_ADDR_http -h local", program("busybox").display())
}

impl Agent {
    #[track_caller]
    fn only_alloc(&self, job: &str) -> Alloc {
        wait_for(&format!("an allocation of {job}"), || self.allocs(job).pop())
    }

    #[track_caller]
    fn task_state(&self, alloc: &Alloc, task: &str) -> Value {
        self.get(&format!("/v1/allocation/{}", alloc.id))["TaskStates"][task].take()
    }

    /// A line for each event: `Type: message`.
    #[track_caller]
    fn task_events(&self, alloc: &Alloc, task: &str) -> String {
        let state = self.task_state(alloc, task);
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let events = state["Events"].as_array().into_iter().flatten();
        events.map(|event| format!("{}: {}\n", text(&event["Type"]), text(&event["DisplayMessage"]))).collect()
    }

    #[track_caller]
    fn wait_for_task_event(&self, alloc: &Alloc, task: &str, text: &str) {
        wait_until(&format!("an event of {task} with {text:?}"), || self.task_events(alloc, task).contains(text));
    }

    /// Waits for a job's task `main` to fail, and checks that its events name the cause.
    #[track_caller]
    fn assert_task_fails(&self, job: &str, cause: &str) {
        let events = self.task_events(&self.wait_for_alloc(job, "failed"), "main");
        assert!(events.contains(cause), "no {cause:?} in:\n{events}");
    }

    /// Empty if it does not exist.
    fn alloc_file(&self, alloc: &Alloc, path: &str) -> String {
        std::fs::read_to_string(self.alloc_dir(alloc).join(path)).unwrap_or_default()
    }

    #[track_caller]
    fn wait_for_alloc_file(&self, alloc: &Alloc, path: &str, content: &str) {
        let mut seen = None;
        wait_until(&format!("{path} holds {content:?}"), || {
            let now = self.alloc_file(alloc, path);
            if seen.replace(now.clone()).is_none_or(|before| before != now) {
                eprintln!("{path} holds {now:?}");
            }
            now == content
        });
    }

    #[track_caller]
    pub(crate) fn set_variable(&self, path: &str, items: Value) {
        self.put(&format!("/v1/var/{path}"), &json!({ "Path": path, "Items": items }));
    }

    #[track_caller]
    fn stop_and_wait(&self, job: &str, alloc: &Alloc) {
        self.delete(&format!("/v1/job/{job}"));
        self.wait_for_json(&format!("/v1/allocation/{}", alloc.id), "its end", |now| now["ClientStatus"] == "complete");
    }

    #[track_caller]
    fn wait_for_instances(&self, service_and_query: &str, count: usize) -> Value {
        let path = format!("/v1/service/{service_and_query}");
        self.wait_for_json(&path, &format!("{count} instances"), |all| all.as_array().map(Vec::len) == Some(count))
    }
}
