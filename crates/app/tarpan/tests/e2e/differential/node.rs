//! A node with a system job, from its listing to its drain.

use serde_json::json;

use super::session::{Session, text};
use crate::harness::shell_job;

pub fn life(session: &mut Session) {
    session.put("/v1/system/gc", json!(null));
    let job = shell_job("everywhere", "system", "exec sleep 600");
    let request = session.registration(&job.replacen("group", "update {\nmin_healthy_time = \"10ms\"\n}\ngroup", 1));
    session.put("/v1/jobs", request);
    let alloc = session.wait_for_allocs("everywhere", "running", 1).remove(0);
    session.wait("/v1/job/everywhere", "it is stable", |job| job["Stable"] == true);
    session.get("/v1/job/everywhere");

    let id = text(&session.get("/v1/nodes")[0]["ID"]);
    let node = format!("/v1/node/{id}");
    for path in [&node, "/v1/nodes?resources=true&os=true", "/v1/node/pool/default/nodes", "/v1/client/stats"] {
        session.get(path);
    }
    session.get("/v1/node/00000000-0000-4000-8000-000000000000");
    session.call("POST", "/v1/client/metadata", r#"{"Meta": {"row": "2", "rack": null}}"#);
    session.get("/v1/client/metadata");
    session.put(&format!("{node}/evaluate"), json!(null));
    for eligibility in ["ineligible", "eligible", "perhaps"] {
        session.put(&format!("{node}/eligibility"), json!({"Eligibility": eligibility}));
    }
    session.wait_for_scheduler();

    let drain = json!({"DrainSpec": {"Deadline": 60_000_000_000_u64}, "Meta": {"message": "repair"}});
    session.put(&format!("{node}/drain"), drain);
    session.wait(&node, "the drain's end", |node| node["LastDrain"]["Status"] == "complete");
    session.wait(&format!("/v1/allocation/{alloc}"), "its end", |alloc| alloc["ClientStatus"] == "complete");
    session.get("/v1/nodes");
    session.get("/v1/job/everywhere/allocations");
    session.get("/v1/client/gc");
    session.delete("/v1/job/everywhere?purge=true");
    session.wait("/v1/allocations", "nothing is left", |allocs| {
        session.send("PUT", "/v1/system/gc", "");
        allocs[0].is_null()
    });
    session.put(&format!("{node}/purge"), json!(null));
}
