//! What differs between the state and the nodes, and an operator's decisions about it.

use std::collections::BTreeMap;

use tarpan_model::{
    cluster::{JobHold, SyncStatus},
    id::JobKey,
};
use tarpan_state::{JobEntry, command::ReleaseJob};
use tarpan_wire::recovery::{AcceptRequest, AwaitedNode, Recovery, ReleaseRequest, Stranger, Unsettled, UnsettledJob};

use crate::{
    error::{Error, Result},
    reply::Reply,
    request::Request,
};

/// Strangers (nodes that dial and take no orders) are not part of the state, so this is not a blocking query.
pub async fn status(request: Request) -> Result<Reply> {
    let state = request.snapshot()?;
    let awaited = state.nodes().filter(|node| node.sync_status == SyncStatus::AwaitingInventory);
    Reply::json(&Recovery {
        cluster_id: state.cluster_id().unwrap_or_default(),
        format: state.format().0,
        gathering: state.awaits_inventories(),
        strangers: request.control()?.mismatched_nodes().iter().map(shown).collect(),
        awaited: awaited.map(|node| AwaitedNode { id: node.id(), name: node.info.name.clone() }).collect(),
        jobs: state.recovering_jobs().filter_map(unsettled).collect(),
    })
}

pub async fn accept(request: Request) -> Result<Reply> {
    let control = request.control()?;
    let mut listed: BTreeMap<_, _> = control.mismatched_nodes().into_iter().map(|it| (it.id, it)).collect();
    let find = |id| listed.remove(&id).ok_or_else(|| Error::invalid(format!("no node {id} is waiting to be accepted")));
    let strangers = request.body::<AcceptRequest>()?.node_ids.into_iter().map(find).collect::<Result<Vec<_>>>()?;
    if strangers.is_empty() {
        return Err(Error::invalid(
            "name at least one node that has a certificate or a join token, if those are needed",
        ));
    }
    control.accept(&strangers).await?;
    Reply::written(&strangers.iter().map(shown).collect::<Vec<_>>(), request.snapshot()?.index())
}

pub async fn release(request: Request) -> Result<Reply> {
    let ReleaseRequest { job_id, namespace } = request.body()?;
    let key = JobKey::new(namespace.unwrap_or_else(|| request.namespace()), job_id);
    let ((), index) = request.submit(ReleaseJob(key)).await?;
    Reply::done(index)
}

fn shown(stranger: &tarpan_control::MismatchedNode) -> Stranger {
    let (reason, remedy) = (stranger.mismatch.to_string(), stranger.mismatch.remedy().to_owned());
    Stranger { id: stranger.id, name: stranger.name.clone(), reason, remedy, needs_token: !stranger.is_proven }
}

/// `None` while nothing of the job is held back or surplus.
pub(crate) fn unsettled(entry: &JobEntry) -> Option<UnsettledJob> {
    let record = entry.record()?;
    let surplus: Vec<_> = record.recovery.as_ref()?.surplus.iter().copied().collect();
    let (state, held) = match record.hold() {
        _ if entry.waits_for_release() => (Unsettled::Held, record.queued.values().sum()),
        _ if entry.is_undecided() => (Unsettled::Unknown, 0),
        Some(JobHold::MayHaveRun) | None if !surplus.is_empty() => (Unsettled::Surplus, 0),
        _ => return None,
    };
    Some(UnsettledJob { id: record.key.id.clone(), namespace: record.key.namespace.clone(), state, held, surplus })
}
