//! Reads snapshots and a node's saved state for the command line, which links neither a server nor a node.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};
use tarpan_api::snapshot_file;
use tarpan_cli::StoredData;
use tarpan_wire::alloc::Allocation;

pub const READERS: StoredData = StoredData {
    snapshot_state: |file, filter| Ok(snapshot_file::dump(&snapshot_file::read(file)?.1, filter)?),
    redact_snapshot: |file| Ok(snapshot_file::redact(file)?),
    client_state,
};

/// `path` is a data directory, or a node's `state_dir`.
fn client_state(path: &Path) -> Result<Value> {
    let state_dir = [path.join("client"), path.to_owned()].into_iter().find(|dir| dir.join("identity").is_file());
    let state_dir = state_dir.with_context(|| {
        format!("{path:?} holds no node's state that this user can read; name a client's data_dir or state_dir")
    })?;
    let mut allocations = Map::new();
    for saved in tarpan_node::saved_allocations(&state_dir)? {
        let mut alloc = serde_json::to_value(Allocation::new(&saved, "", None))?;
        alloc["Job"] = serde_json::to_value(&saved.job)?;
        let tasks = alloc["TaskStates"].as_object().into_iter().flatten();
        let tasks: Map<_, _> = tasks.map(|(name, state)| (name.clone(), json!({ "RemoteState": state }))).collect();
        let entry = json!({"Alloc": alloc, "DeployStatus": alloc["DeploymentStatus"], "Tasks": tasks});
        allocations.insert(saved.id.to_string(), entry);
    }
    Ok(json!({ "Allocations": allocations }))
}
