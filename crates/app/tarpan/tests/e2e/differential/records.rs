//! The records that need no task.

use serde_json::json;

use super::session::Session;

pub fn namespaces(session: &mut Session) {
    let capabilities = json!({"EnabledTaskDrivers": ["docker"], "DisabledNetworkModes": ["bridge"]});
    let team = json!({"Name": "team", "Description": "d", "Meta": {"a": "b"}, "Capabilities": capabilities});
    session.put("/v1/namespace", team);
    // As Terraform's provider sends it.
    let blank = json!({
        "Name": "other", "Description": "", "Quota": "", "Capabilities": null, "NodePoolConfiguration": null,
        "VaultConfiguration": null, "ConsulConfiguration": null, "Meta": {}, "CreateIndex": 0, "ModifyIndex": 0,
    });
    session.put("/v1/namespace/other", blank);
    session.put("/v1/namespace/bad", json!({"Name": "no spaces"}));
    session.put("/v1/namespace", json!({"Name": "no spaces"}));
    for path in ["namespace/team", "namespace/default", "namespace/none", "namespaces", "namespaces?prefix=t"] {
        session.get(&format!("/v1/{path}"));
    }
    for name in ["other", "other", "default"] {
        session.delete(&format!("/v1/namespace/{name}"));
    }
}

pub fn pools(session: &mut Session) {
    // As Terraform's provider sends it.
    session.put("/v1/node/pools", json!({"Name": "gpu", "NodeIdentityTTL": "24h0m0s"}));
    session.put("/v1/node/pool/edge", json!({"Name": "edge", "Description": "d", "Meta": {"a": "b"}}));
    session.put("/v1/node/pool/brief", json!({"Name": "brief", "NodeIdentityTTL": "90m"}));
    session.put("/v1/node/pool/all", json!({"Name": "all"}));
    for path in ["pool/gpu", "pool/brief", "pool/none", "pools", "pools?per_page=1", "pool/none/nodes"] {
        session.get(&format!("/v1/node/{path}"));
    }
    for name in ["gpu", "gpu", "default"] {
        session.delete(&format!("/v1/node/pool/{name}"));
    }
}

pub fn variables(session: &mut Session) {
    let index = session.put("/v1/var/app/db", json!({"Items": {"user": "u"}}))["ModifyIndex"].clone();
    session.put("/v1/var/app/db?cas=0", json!({"Items": {"user": "v"}}));
    session.put("/v1/var/app/db", json!({"Items": {}}));
    session.put("/v1/var/a.b", json!({"Items": {"user": "v"}}));
    for path in ["var/app/db", "var/none", "vars", "vars?prefix=none", "vars?namespace=*"] {
        session.get(&format!("/v1/{path}"));
    }
    session.delete("/v1/var/app/db?cas=1");
    let (answer, _) = session.send("DELETE", &format!("/v1/var/app/db?cas={index}"), "");
    session.record("DELETE /v1/var/app/db at its index".to_owned(), json!({"status": answer.status}));
    session.delete("/v1/var/none");

    let lock = json!({"Items": {"a": "b"}, "Lock": {"TTL": "1m", "LockDelay": "10s"}});
    let held = session.put("/v1/var/leader?lock-acquire", lock.clone());
    session.put("/v1/var/leader?lock-acquire", lock);
    session.get("/v1/var/leader");
    session.put("/v1/var/leader?lock-renew", json!({"Lock": {"ID": held["Lock"]["ID"]}}));
    session.put("/v1/var/leader?lock-release", json!({"Lock": {"ID": held["Lock"]["ID"]}, "Items": {"a": "c"}}));
    session.put("/v1/var/leader?lock-release", json!({"Lock": {"ID": held["Lock"]["ID"]}}));
    session.put("/v1/var/lost?namespace=none", json!({"Items": {"user": "v"}}));
}

pub fn cluster(session: &mut Session) {
    const SCHEDULER: &str = "/v1/operator/scheduler/configuration";
    let before = session.get(SCHEDULER);
    // As Terraform's provider sends it.
    let config =
        json!({"SchedulerAlgorithm": "spread", "MemoryOversubscriptionEnabled": false, "PreemptionConfig": {}});
    session.put(SCHEDULER, config.clone());
    session.get(SCHEDULER);
    session.put(&format!("{SCHEDULER}?cas=1"), config);
    session.put(SCHEDULER, json!({"SchedulerAlgorithm": "none"}));
    session.put(SCHEDULER, before["SchedulerConfig"].clone());
    for path in ["regions", "status/leader", "status/peers", "jobs?index=x", "jobs?filter=%3D", "jobs?region=none"] {
        session.get(&format!("/v1/{path}"));
    }
    session.get("/v1/operator/upgrade-check/vault-workload-identity");
    session.put("/v1/system/reconcile/summaries", json!(null));
    session.call("PUT", "/v1/jobs", "{");
    session.put("/v1/jobs", json!({}));
    session.delete("/v1/jobs");
}
