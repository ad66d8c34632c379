//! What a restore, or a node that takes no orders, has left open about a job.

use tarpan_model::cluster::SyncStatus;
use tarpan_wire::recovery::Unsettled;

use super::{Findings, JobFacts, counted};

pub(super) fn find(facts: &JobFacts, findings: &mut Findings) {
    if facts.awaits_inventories {
        let message = "The state was restored, and nothing is placed while the nodes say what they run.";
        findings.of_job("recovering", message.into(), "Wait a few seconds.");
    }
    for alloc in facts.allocs.iter().filter(|alloc| alloc.is_live()) {
        if let Some(node) = facts.nodes.get(&alloc.node_id).filter(|node| node.sync_status != SyncStatus::Synced) {
            let message =
                format!("Node {:?} takes no orders from this server, so what runs there is not known.", node.info.name);
            findings.of_alloc("node-not-heard", alloc, message, "See `tarpan operator recovery status`.");
        }
    }
    let Some(job) = &facts.unsettled else { return };
    let (release, stop) =
        (format!("`tarpan operator recovery release {}`", job.id), format!("`tarpan job stop {}`", job.id));
    let surplus = counted(job.surplus.len() as u64, "allocation");
    let (message, remedy) = match job.state {
        Unsettled::Held => (
            format!("{} may have run after the state that was restored, and is held.", counted(job.held, "allocation")),
            format!("Run it with {release}, or drop it with {stop}."),
        ),
        Unsettled::Unknown => (
            format!(
                "The state that was restored does not know this job. It runs on in {surplus}, with no replacements."
            ),
            format!("Keep it with {release}, or end it with {stop}."),
        ),
        Unsettled::Surplus => (
            format!("It has {surplus} from after the state that was restored, kept until others do the work."),
            "Wait, or end one now with `tarpan alloc stop`.".to_owned(),
        ),
    };
    findings.of_job(job.state.as_str(), message, remedy);
}
