//! Reading stored data with no agent: a snapshot's records, a snapshot without its keys, and a node's saved state.

use std::fs;

use serde_json::{Value, json};
use tarpan_api::snapshot_file;

use crate::harness::{Agent, Cli, SLEEPER, shell_job};

#[test]
fn stored_data_is_printed_and_a_redacted_snapshot_has_no_key() {
    let agent = Agent::setup().closed().start();
    let tarpan = agent.console(Cli::Tarpan);
    let printed = |line: &str| serde_json::from_str::<Value>(&tarpan.ok(line)).unwrap();
    for job in ["web", "db"] {
        agent.run_job(&shell_job(job, "service", SLEEPER));
    }
    let alloc = agent.wait_for_alloc("web", "running").id;
    agent.put("/v1/var/db", &json!({"Items": {"password": "hunter2"}}));
    let token = agent.put("/v1/acl/token", &json!({"Type": "management"}));

    let saved = printed("operator client-state data")["Allocations"][&alloc].take();
    assert_eq!([&saved["Alloc"]["Job"]["ID"], &saved["Tasks"]["main"]["RemoteState"]["State"]], ["web", "running"]);
    tarpan.expect("operator client-state config", 1, &["holds no node's state"]);

    tarpan.ok("operator snapshot save whole.snap");
    let state = printed("operator snapshot state whole.snap");
    assert_eq!(
        [&state["Variables"][0]["Path"], &state["ACLTokens"][0]["AccessorID"]],
        [&json!("db"), &token["AccessorID"]]
    );
    assert_eq!(state["Nodes"][0]["ID"], agent.node_id());
    assert!(["hunter2", token["SecretID"].as_str().unwrap()].iter().all(|it| !state.to_string().contains(it)));
    let filtered = printed("operator snapshot state -filter JobID==web whole.snap");
    assert_eq!((filtered["Allocs"].as_array().unwrap().len(), &filtered["Nodes"]), (1, &json!([])));
    tarpan.expect("operator snapshot state -filter Jbo==web whole.snap", 1, &["Jbo"]);

    let whole = fs::read(agent.scratch.join("whole.snap")).unwrap();
    let key = snapshot_file::decode(&whole).unwrap().keys().next().unwrap().material.clone();
    let has_key = |file: &[u8]| tarpan_wire::snapshot::unpack(file).unwrap().1.windows(key.len()).any(|it| it == key);
    assert!(has_key(&whole));
    agent.scratch.write("later.snap", &whole);
    tarpan.expect("operator snapshot redact later.snap", 0, &["Snapshot redacted"]);
    assert_eq!(printed("operator snapshot state later.snap"), state);
    tarpan.ok("operator snapshot save -redact at-once.snap");
    for file in ["later.snap", "at-once.snap"] {
        assert!(!has_key(&fs::read(agent.scratch.join(file)).unwrap()), "{file}");
        tarpan.expect(&format!("operator snapshot restore {file}"), 1, &["it was redacted"]);
    }
}
