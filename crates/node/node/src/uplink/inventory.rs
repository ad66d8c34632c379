//! Sends the node's allocations to a server whose state is older than the node's.

use std::collections::BTreeMap;
use std::sync::Arc;

use tarpan_link::{LinkError, Outbox, Up, in_parts, shorten_texts};
use tarpan_model::alloc::{AllocRecord, DesiredStatus};
use tarpan_model::job::Job;

use crate::alloc::AllocState;
use crate::allocations::Allocations;

/// Each message is one command for the server's writer.
const ALLOCS_PER_MESSAGE: usize = 64;

pub(super) async fn send(allocations: &Allocations, outbox: &Outbox<Up>) -> Result<(), LinkError> {
    let mut versions = BTreeMap::<_, (Arc<Job>, Vec<AllocRecord>)>::new();
    for state in allocations.all().iter().map(|cell| cell.state()) {
        let job = &state.assignment.job;
        let version = versions.entry((job.key(), job.job_modify_index)).or_insert_with(|| (job.clone(), Vec::new()));
        version.1.push(record(&state));
    }
    for (job, allocs) in versions.into_values() {
        let parts = in_parts(allocs, |record| shorten_texts(&mut record.observed));
        for allocs in parts.iter().flat_map(|part| part.chunks(ALLOCS_PER_MESSAGE)) {
            outbox.send(Up::Inventory { job: job.clone(), allocs: allocs.to_vec() }).await?;
        }
    }
    outbox.send(Up::InventoryEnd).await
}

/// The servers' last record of an allocation, updated with its current state.
fn record(state: &AllocState) -> AllocRecord {
    let (mut record, report) = (state.assignment.record.clone(), state.report());
    let is_given_up = state.progress.forgotten || record.status().is_terminal();
    if is_given_up && !report.observed.status.is_terminal() && record.desired == DesiredStatus::Run {
        record.desired = DesiredStatus::Stop;
    }
    (record.observed, record.health) = (report.observed, report.health);
    record
}
