//! Keeps running exactly the checks that an allocation's services have now.
//!
//! The allocation's state changes only when a status does, so a steady check costs the servers nothing.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tarpan_model::service::{CheckResult, CheckStatus, ServiceInstance};
use tarpan_model::task_state::TaskEventType;
use tarpan_model::time::Timestamp;
use tokio::time::{Instant, sleep};

use super::probe::Probe;
use super::tally::Tally;
use crate::agent::Node;
use crate::alloc::{AllocState, Cell};
use crate::task::Order;

/// The last run of each check, by its id.
#[derive(Default)]
pub(crate) struct LatestResults(Mutex<HashMap<String, CheckResult>>);

impl LatestResults {
    pub fn applied_to(&self, mut services: Vec<ServiceInstance>) -> Vec<ServiceInstance> {
        let latest = self.0.lock();
        for check in services.iter_mut().flat_map(|service| &mut service.checks) {
            if let Some(newer) = latest.get(&check.id).filter(|newer| newer.time > check.time) {
                check.clone_from(newer);
            }
        }
        services
    }
}

pub(crate) async fn check(node: &Node, cell: &Cell) {
    let listener = cell.listen();
    let mut handles: Vec<(Arc<Probe>, AbortHandle)> = Vec::new();
    let mut running = FuturesUnordered::new();
    loop {
        // Cancel-safe: the checks live in `running`, not in the future that polls it.
        let state = tokio::select! {
            state = listener.recv() => state,
            Some(_) = running.next() => continue,
        };
        let Some(state) = state else { return };
        for (probe, handle) in handles.extract_if(.., |(probe, _)| !is_offered(&state, probe)) {
            handle.abort();
            cell.latest_checks.0.lock().remove(&probe.id);
        }
        for probe in &state.offers.probes {
            if !handles.iter().any(|(known, _)| Arc::ptr_eq(known, probe)) {
                let (repeating, handle) = abortable(repeat(node, cell, probe.clone()));
                running.push(repeating);
                handles.push((probe.clone(), handle));
            }
        }
    }
}

/// A probe that was withdrawn and offered again is another one, though its id is the same.
fn is_offered(state: &AllocState, probe: &Arc<Probe>) -> bool {
    state.offers.probes.iter().any(|offered| Arc::ptr_eq(offered, probe))
}

async fn repeat(node: &Node, cell: &Cell, probe: Arc<Probe>) {
    let find = |state: &AllocState| {
        state.progress.services.iter().flat_map(|one| &one.checks).find(|one| one.id == probe.id).cloned()
    };
    let Some(mut result) = find(&cell.state()) else { return };
    let is_unconfirmed = || cell.state().progress.restarts.awaits_first_pass(&probe.id);
    let first_status = if is_unconfirmed() { CheckStatus::Pending } else { result.status };
    let (mut tally, began) = (Tally::new(&probe.check, first_status), Instant::now());
    loop {
        let outcome = Box::pin(probe.run(node, cell)).await;
        let is_restart_due = tally.record(outcome.status, began.elapsed());
        let (status, has_changed) = match is_unconfirmed() {
            true if tally.status > CheckStatus::Warning => (result.status, false),
            true => (tally.status, true),
            false => (tally.status, tally.status != result.status),
        };
        result =
            CheckResult { status, output: outcome.output, status_code: outcome.code, time: Timestamp::now(), ..result };
        cell.latest_checks.0.lock().insert(probe.id.clone(), result.clone());
        if has_changed || is_restart_due {
            cell.update(|state| publish(state, &probe, has_changed.then_some(&result), is_restart_due));
        }
        sleep(tally.pause(began.elapsed())).await;
    }
}

fn publish(state: &mut AllocState, probe: &Arc<Probe>, changed: Option<&CheckResult>, is_restart_due: bool) {
    if !is_offered(state, probe) {
        return;
    }
    let mut shown = state.progress.services.iter_mut().flat_map(|service| &mut service.checks);
    if let Some((shown, result)) = shown.find(|shown| shown.id == probe.id).zip(changed) {
        shown.clone_from(result);
        state.progress.restarts.note_pass(&probe.id);
    }
    for (number, task) in state.progress.tasks.iter_mut().enumerate() {
        if is_restart_due && probe.restarts.is_none_or(|only| only == number) {
            let why = format!("healthcheck: check {:?} unhealthy", probe.check.name);
            task.order(Order::RestartAsFailure, TaskEventType::RestartSignaled, why);
        }
    }
}
