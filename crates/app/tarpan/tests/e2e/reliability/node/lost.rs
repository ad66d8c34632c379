//! Batch work that allows no reschedule, on a node that stays away until it is lost.

use serde_json::json;
use tarpan_testkit::{Signal, wait_until};

use super::{NEVER_AGAIN, RunCountingTask, end};
use crate::harness::Agent;

#[test]
fn lost_batch_work_is_in_doubt_unless_its_node_saw_it_succeed() {
    let timing = "server {\nmin_heartbeat_ttl = \"2s\"\nheartbeat_grace = \"3s\"\n}";
    let server = Agent::setup().server_only().config(timing).start();
    let mut node = Agent::setup().client_of(&server).start();
    let [done, killed] =
        ["done", "killed"].map(|name| RunCountingTask::start(&server, &node, name, "batch", NEVER_AGAIN, ""));
    let is_in_doubt = |name: &str| server.get(&format!("/v1/job/{name}/why")).to_string().contains("in-doubt");
    node.kill();
    done.finish();
    end(killed.pid, Signal::KILL);
    wait_until("both are in doubt", || is_in_doubt("done") && is_in_doubt("killed"));

    node.restart();
    assert_eq!(done.ends_after_one_run(&server), "complete");
    super::wait_for_task_event(&server, &killed.alloc, "Signal: 9");
    assert_eq!((is_in_doubt("done"), is_in_doubt("killed"), server.allocs("killed").len()), (false, true, 1));
    server.put("/v1/job/killed/evaluate", &json!({"JobID": "killed", "EvalOptions": {"ForceReschedule": true}}));
    wait_until("it runs again", || killed.runs() == 2);
}
