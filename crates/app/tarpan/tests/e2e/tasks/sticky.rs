//! Sticky data outlasts chains of replacements, and collection on the node and on the server.

use serde_json::json;
use tarpan_testkit::{wait_for, wait_until};

use super::{IDLE, block};
use crate::harness::{Agent, Alloc, shell_task};

/// The disk always counts as too full.
const EAGER_COLLECTION: &str = "client { gc_disk_usage_threshold = 0.0001, gc_interval = \"50ms\", gc_max_allocs = 1 }";

/// Writes its version to the diary. It stops once `local/go` exists, and is rescheduled only by hand.
fn diary_job(version: u32) -> String {
    let script = format!(
        "echo {version} | tee -a local/diary >>../alloc/data/diary; \
         trap 'until [ -e local/go ]; do sleep 0.02; done; echo end >>local/diary; exit' INT; {IDLE}"
    );
    let group = [
        block("ephemeral_disk", &["sticky = true"]),
        block("restart", &["attempts = 0"]),
        block("reschedule", &["delay = \"1h\"", "delay_function = \"constant\"", "unlimited = true"]),
        block("update", &["min_healthy_time = \"10ms\""]),
        shell_task("main", &script, "kill_timeout = \"30s\""),
    ];
    block("job \"diary\"", &[&block("group \"main\"", &[&group.concat()])])
}

impl Agent {
    #[track_caller]
    fn start_diary(&self, node: &Agent) -> Alloc {
        self.run_job(&diary_job(0));
        let first = self.only_alloc("diary");
        node.task_pid(&first, "main");
        self.wait_for_json("/v1/job/diary/deployment", "its success", |it| it["Status"] == "successful");
        first
    }

    #[track_caller]
    fn replacement_of(&self, alloc: &Alloc) -> Alloc {
        let is_replaced = |it: &serde_json::Value| it["NextAllocation"].as_str().is_some_and(|id| !id.is_empty());
        let replaced = self.wait_for_json(&format!("/v1/allocation/{}", alloc.id), "a replacement", is_replaced);
        wait_for("the replacement", || self.allocs("diary").into_iter().find(|it| replaced["NextAllocation"] == *it.id))
    }

    fn allow_to_stop(&self, alloc: &Alloc) {
        std::fs::write(self.alloc_dir(alloc).join("main/local/go"), "").unwrap();
    }

    #[track_caller]
    fn wait_for_status(&self, alloc: &Alloc, status: &str) {
        self.wait_for_json(&format!("/v1/allocation/{}", alloc.id), status, |it| it["ClientStatus"] == status);
    }
}

#[test]
fn sticky_data_passes_over_replacements_that_never_started() {
    let agent = Agent::setup().config(EAGER_COLLECTION).start();
    let first = agent.start_diary(&agent);
    let mut last = first.clone();
    for version in 1..=3 {
        agent.run_job(&diary_job(version));
        last = agent.replacement_of(&last);
    }
    agent.tarpan(&["system", "gc"]).success();
    agent.allow_to_stop(&first);
    agent.task_pid(&last, "main");
    agent.allow_to_stop(&last);
    agent.wait_for_alloc_file(&last, "main/local/diary", "0\nend\n3\n");
    agent.wait_for_alloc_file(&last, "alloc/data/diary", "0\n3\n");
    wait_until("the emptied directory is collected", || !agent.alloc_dir(&first).exists());
}

#[test]
fn sticky_data_is_not_collected_until_no_replacement_can_come() {
    let mut agent = Agent::setup().config(EAGER_COLLECTION).start();
    let crash = |agent: &Agent, alloc: &Alloc| {
        agent.put(&format!("/v1/client/allocation/{}/signal", alloc.id), &json!({ "Signal": "SIGKILL" }));
        agent.wait_for_status(alloc, "failed");
    };
    let first = agent.start_diary(&agent);
    crash(&agent, &first);
    agent.kill();
    agent.restart();

    // The collector takes the oldest first, so by then it has passed over the sticky one.
    agent.run_job(&super::job("other", "batch", &shell_task("main", "true", "")));
    let other = agent.wait_for_alloc("other", "complete");
    wait_until("the other directory is collected", || !agent.alloc_dir(&other).exists());
    agent.tarpan(&["system", "gc"]).success();
    assert_eq!(agent.alloc_file(&first, "alloc/data/diary"), "0\n");
    let refusal = agent.request("GET", &format!("/v1/client/allocation/{}/gc", first.id), "");
    assert!(refusal.body.contains("keeps sticky data"), "{}", refusal.body);

    agent.tarpan(&["job", "eval", "-force-reschedule", "-detach", "diary"]).success();
    let second = agent.replacement_of(&first);
    agent.wait_for_alloc_file(&second, "alloc/data/diary", "0\n0\n");
    agent.wait_for_status(&second, "running");
    crash(&agent, &second);
    agent.delete("/v1/job/diary");
    wait_until("the data of the stopped job is collected", || !agent.alloc_dir(&second).exists());
}

#[test]
fn the_server_keeps_an_allocation_whose_sticky_data_has_not_been_taken() {
    let server = Agent::setup().server_only().start();
    let mut node = Agent::setup().client_of(&server).start();
    let first = server.start_diary(&node);
    server.put(&format!("/v1/client/allocation/{}/signal", first.id), &json!({ "Signal": "SIGKILL" }));
    server.wait_for_status(&first, "failed");

    node.kill();
    let mut last = first.clone();
    for version in 1..=2 {
        server.run_job(&diary_job(version));
        last = server.replacement_of(&last);
    }
    server.tarpan(&["system", "gc"]).success();
    let is_known = || server.allocs("diary").iter().any(|alloc| alloc.id == first.id);
    assert!(is_known());
    node.restart();
    server.wait_for_status(&last, "running");
    node.allow_to_stop(&last);
    node.wait_for_alloc_file(&last, "alloc/data/diary", "0\n2\n");
    server.tarpan(&["system", "gc"]).success();
    assert!(!is_known());
}
